// SPDX-License-Identifier: MIT
/* Usage: test-gpu [SUBSTRING...] */
#include "harness.h"

#include <signal.h>
#include <sys/wait.h>

#define DEVICE "/dev/gpushare"
#define TESTS_MAX 256
#define TIME_LIMIT_S 60
#define EXIT_SKIPPED 77

enum outcome {
	PASSED,
	FAILED,
	SKIPPED
};

static struct test {
	const char *name;
	void (*body)(void);
} tests[TESTS_MAX];
static size_t test_count;

void test_add(const char *name, void (*body)(void))
{
	CHECK(test_count < TESTS_MAX);
	tests[test_count++] = (struct test){ name, body };
}

void test_skip(const char *reason)
{
	printf("  %s\n", reason);
	_exit(EXIT_SKIPPED);
}

struct gpushare_pool *test_pool(void)
{
	struct gpushare_pool *pool;

	OK(gpushare_pool_open(NULL, NULL, &pool));
	return pool;
}

static struct gpushare_pool_info pool_info(struct gpushare_pool *pool)
{
	struct gpushare_pool_info info;

	OK(gpushare_pool_get_info(pool, &info));
	return info;
}

void test_needs_room(struct gpushare_pool *pool, uint64_t size)
{
	struct gpushare_pool_info info = pool_info(pool);

	if (info.available < size || info.largest_free < size)
		test_skip("the pool has too little room");
}

uint64_t pool_used(struct gpushare_pool *pool)
{
	return pool_info(pool).used;
}

const char *test_name(const char *stem)
{
	static char names[8][64];
	static unsigned int next;
	char *name = names[next++ % ARRAY_SIZE(names)];

	snprintf(name, sizeof(names[0]), "test-gpu.%d.%s", getpgrp(), stem);
	return name;
}

static void run_body(struct process *parent, void *test)
{
	(void)parent;
	SYS(setpgid(0, 0));
	alarm(TIME_LIMIT_S);
	((struct test *)test)->body();
	/* Not _exit(): the library and CUDA must get through their destructors too. */
	exit(0);
}

static void print_fault(const char *fault, void *unused)
{
	(void)unused;
	printf("  %s\n", fault);
}

static void audit(struct process *parent, void *unused)
{
	(void)parent;
	alarm(TIME_LIMIT_S);
	OK(gpushare_pool_check(test_pool(), print_fault, unused));
}

static enum outcome run_process(void (*body)(struct process *, void *), struct test *test)
{
	struct process child = process_start(body, test);
	siginfo_t end;

	/* Unreaped, the child keeps its group's id from being reused. */
	SYS(waitid(P_PID, child.pid, &end, WEXITED | WNOWAIT));
	kill(-child.pid, SIGKILL);
	SYS(waitpid(child.pid, NULL, 0));
	close(child.socket);
	if (end.si_code != CLD_EXITED) {
		printf("  %s\n", end.si_status == SIGALRM ? "timed out" : strsignal(end.si_status));
		return FAILED;
	}
	if (end.si_status == EXIT_SKIPPED)
		return SKIPPED;
	return end.si_status ? FAILED : PASSED;
}

static enum outcome run_test(struct test *test, const char *pool)
{
	enum outcome outcome = run_process(run_body, test);

	if (run_process(audit, test) != PASSED)
		outcome = FAILED;
	if (strcmp(pool, DEVICE) != 0 && gpushare_pool_destroy(pool, GPUSHARE_FORCE) < 0)
		printf("  %s\n", gpushare_last_error());
	return outcome;
}

static bool chosen(const struct test *test, char **substrings)
{
	for (char **substring = substrings; *substring; substring++)
		if (strstr(test->name, *substring))
			return true;
	return !*substrings;
}

int main(int argc, char **argv)
{
	static const char *const words[] = { "ok", "FAILED", "skipped" };
	const char *missing = gpu_missing();
	unsigned int counts[3] = { 0 };
	char pool[64] = DEVICE;

	(void)argc;
	setvbuf(stdout, NULL, _IOLBF, 0);
	if (access(DEVICE, F_OK))
		snprintf(pool, sizeof(pool), "/dev/shm/gpushare-test-gpu.%d", getpid());
	SYS(setenv("GPUSHARE_POOL", pool, 1));
	if (missing)
		printf("skipping every test: %s\n", missing);
	else
		printf("pool: %s\n", pool);

	for (struct test *test = tests; test < tests + test_count; test++) {
		int64_t start = now_ns();
		enum outcome outcome;

		if (!chosen(test, argv + 1))
			continue;
		outcome = missing ? SKIPPED : run_test(test, pool);
		counts[outcome]++;
		if (!missing)
			printf("%-7s %s (%.1f s)\n", words[outcome], test->name,
			       (double)(now_ns() - start) / SECOND);
	}
	printf("%u passed, %u failed, %u skipped\n", counts[PASSED], counts[FAILED],
	       counts[SKIPPED]);
	return counts[FAILED] != 0;
}
