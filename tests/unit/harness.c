// SPDX-License-Identifier: MIT
/* Runs each test in a process of its own, as a cmocka test. */
#include <fnmatch.h>
#include <ftw.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "harness.h"
#include "runner.h"

#define RUNS_MAX 2048
#define TIME_LIMIT_MS (300 * 1000)
#define LENGTHY_LIMIT_MS (6 * 3600 * 1000)

struct run {
	char name[128];
	void (*body)(void);
	unsigned int where;
	enum gpushare_backing backing;
};

bool quick;
char scratch[SCRATCH_MAX];

static struct run runs[RUNS_MAX];
static size_t run_count;
static volatile sig_atomic_t interruption;
static char context[256] = "\n";
static int context_length = 1;

void add_test(const char *file, const char *name, void (*body)(void), unsigned int where)
{
	static const char *const backings[] = { "device", "shared", "private" };
	/* tests/unit/test_queue.c gives "queue". */
	const char *group = strchr(basename(file), '_') + 1;

	for (unsigned int i = 0; i < COUNT(backings); i++) {
		struct run *run = &runs[run_count];

		if (!(where & (1U << i)))
			continue;
		must(++run_count < RUNS_MAX);
		*run = (struct run){ .body = body, .where = where, .backing = i };
		snprintf(run->name, sizeof(run->name), "%.*s/%s/%s", (int)strcspn(group, "."),
			 group, name, backings[i]);
	}
}

void skip_because(const char *reason)
{
	printf("skipped: %s\n", reason);
	_exit(EXIT_SKIPPED);
}

void set_context(const char *format, ...)
{
	char line[sizeof(context) - 2];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(line, sizeof(line), format, arguments);
	va_end(arguments);
	context_length = snprintf(context, sizeof(context), "\n%s\n", line);
}

static void print_context(int signal)
{
	(void)signal;
	(void)!write(STDERR_FILENO, context, context_length);
}

static void report_hang(int signal)
{
	static const char message[] = "hung";

	(void)signal;
	(void)!write(STDERR_FILENO, message, sizeof(message) - 1);
	abort();
}

void expect_end_within(int64_t time)
{
	signal(SIGALRM, report_hang);
	alarm(time / SECOND);
}

void fail_at(const char *file, int line, const char *format, ...)
{
	va_list arguments;

	fprintf(stderr, "%s:%d: ", file, line);
	va_start(arguments, format);
	vfprintf(stderr, format, arguments);
	va_end(arguments);
	abort();
}

void check_result(long got, long wanted, const char *part, const char *call, const char *file,
		  int line)
{
	if (got != wanted)
		fail_at(file, line, "%s gave %ld, not %ld%s%s", call, got, wanted,
			got < 0 ? ": " : "", got < 0 ? gpushare_last_error() : "");
	if (got < 0 && (!*gpushare_last_error() || !strstr(gpushare_last_error(), part)))
		fail_at(file, line, "%s said \"%s\", which lacks \"%s\"", call,
			gpushare_last_error(), part);
}

/* Outside the runner a failed assertion must end the process, not jump back into cmocka. */
static void leave_cmocka(void)
{
	static const int caught[] = { SIGFPE, SIGILL, SIGSEGV, SIGBUS, SIGSYS, SIGINT, SIGTERM };

	setenv("CMOCKA_TEST_ABORT", "1", 1);
	for (size_t i = 0; i < COUNT(caught); i++)
		signal(caught[i], SIG_DFL);
	signal(SIGABRT, print_context);
}

static _Noreturn void run_body(const struct run *run)
{
	struct resources before;

	setpgid(0, 0);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	leave_cmocka();
	backing = run->backing;
	choose_pool_path();
	make_board();
	seed_random(0);
	before = resources();

	if (!(run->where & UNOPENED))
		remake_pool(POOL_SIZE);
	else if (backing == GPUSHARE_BACKING_DEVICE)
		ok(gpushare_pool_destroy(pool_path, 0));
	run->body();
	set_context("after the test's body");
	if (pool)
		empty_pool();
	close_pool();
	assert_resources(before);
	exit(0);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
	(void)status, (void)type, (void)walk;
	return remove(path);
}

/* The running test is in another process group, and its pool must not be left in RAM. */
static void note_interruption(int signal)
{
	interruption = signal;
}

static void supervise(void **state)
{
	const struct run *run = *state;
	struct pollfd ended = { .events = POLLIN };
	int status, in_time;
	pid_t pid;

	strcpy(scratch, "/dev/shm/gpushare-test.XXXXXX"); /* NOLINT: it fits */
	assert_non_null(mkdtemp(scratch));
	pid = fork();
	assert_true(pid >= 0);
	if (!pid)
		run_body(run);

	ended.fd = syscall(SYS_pidfd_open, pid, 0);
	in_time = poll(&ended, 1, run->where & LENGTHY ? LENGTHY_LIMIT_MS : TIME_LIMIT_MS);
	close(ended.fd);
	kill(-pid, SIGKILL);
	waitpid(pid, &status, 0);
	/* As the subreaper we inherit what is left, which must be gone before a device is reused. */
	while (waitpid(-pid, NULL, 0) > 0)
		continue;
	nftw(scratch, remove_entry, 8, FTW_DEPTH | FTW_PHYS);

	if (interruption)
		_exit(128 + interruption);
	if (!in_time)
		fail_msg("%s hung", run->name);
	if (WIFSIGNALED(status))
		fail_msg("%s: %s", run->name, strsignal(WTERMSIG(status)));
	if (WEXITSTATUS(status) == EXIT_SKIPPED)
		skip();
	assert_int_equal(WEXITSTATUS(status), 0);
}

static bool is_picked(const struct run *run, char **patterns)
{
	if (!*patterns)
		return true;
	for (; *patterns; patterns++)
		if (!fnmatch(*patterns, run->name, 0))
			return true;
	return false;
}

int main(int argc, char **argv)
{
	static struct CMUnitTest tests[RUNS_MAX];
	size_t count = 0, without_device = 0;

	setlinebuf(stdout);
	quick = getenv("GPUSHARE_TEST_QUICK");
	if (argc > 1 && !strcmp(argv[1], SPAWNED_OPTION)) {
		signal(SIGABRT, print_context);
		return run_spawned(argv + 2);
	}

	for (struct run *run = runs; run < runs + run_count; run++) {
		if (!is_picked(run, argv + 1))
			continue;
		if (run->backing == GPUSHARE_BACKING_DEVICE && !getenv("GPUSHARE_TEST_DEVICE"))
			without_device++;
		else
			tests[count++] =
				(struct CMUnitTest){ run->name, supervise, NULL, NULL, run };
	}
	if (without_device)
		printf("skipped: %zu tests on the device, as GPUSHARE_TEST_DEVICE is not set\n",
		       without_device);
	if (!count) {
		fprintf(stderr, "no test to run\n");
		return 2;
	}
	signal(SIGINT, note_interruption);
	signal(SIGTERM, note_interruption);
	prctl(PR_SET_CHILD_SUBREAPER, 1);
	return _cmocka_run_group_tests(basename(argv[0]), tests, count, NULL, NULL) != 0;
}
