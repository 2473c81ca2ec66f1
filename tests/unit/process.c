// SPDX-License-Identifier: MIT
/* Starting, signalling and talking to a test's other processes. */
#include <sched.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/wait.h>

#include "harness.h"
#include "runner.h"

struct child parent;
void *board;

static int board_fd;

/* The first message to a spawned program. */
struct orders {
	intptr_t body; /* relative to spawn(), as the program may load at another address */
	long argument;
	enum gpushare_backing backing;
	int board_fd;
	int pool_fd; /* -1 if the parent has no pool open */
	char scratch[SCRATCH_MAX];
};

static void map_board(void)
{
	board = mmap(NULL, BOARD_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, board_fd, 0);
	must(board != MAP_FAILED);
}

void make_board(void)
{
	board_fd = memfd_create("board", 0);
	must(board_fd >= 0 && !ftruncate(board_fd, BOARD_SIZE));
	map_board();
}

struct child spawn(void (*body)(long), long argument)
{
	struct orders orders = {
		.body = (intptr_t)body - (intptr_t)spawn,
		.argument = argument,
		.backing = backing,
		.board_fd = board_fd,
		.pool_fd = pool ? gpushare_pool_fd(pool) : -1,
	};
	char link[16], *arguments[] = { program_invocation_name, SPAWNED_OPTION, link, NULL };
	posix_spawn_file_actions_t actions;
	struct child child;
	int ends[2];

	must(!socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends));
	memcpy(orders.scratch, scratch, SCRATCH_MAX);
	must(write(ends[0], &orders, sizeof(orders)) == sizeof(orders));
	snprintf(link, sizeof(link), "%d", ends[1]);

	/* Duplicating an fd onto itself clears close-on-exec. */
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, ends[1], ends[1]);
	if (pool && !pool_path)
		posix_spawn_file_actions_adddup2(&actions, orders.pool_fd, orders.pool_fd);
	errno = posix_spawn(&child.pid, "/proc/self/exe", &actions, NULL, arguments, environ);
	must(!errno);
	posix_spawn_file_actions_destroy(&actions);
	close(ends[1]);
	child.link = ends[0];
	return child;
}

int run_spawned(char **arguments)
{
	struct orders orders;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	parent = (struct child){ getppid(), strtol(arguments[0], NULL, 10) };
	must(read(parent.link, &orders, sizeof(orders)) == sizeof(orders));
	memcpy(scratch, orders.scratch, SCRATCH_MAX);
	backing = orders.backing;
	board_fd = orders.board_fd;
	map_board();
	choose_pool_path();
	seed_random(orders.argument + 1);

	if (orders.pool_fd >= 0 && pool_path) {
		pool = open_pool();
	} else if (orders.pool_fd >= 0) {
		ok(gpushare_pool_open_fd(orders.pool_fd, &pool));
		close(orders.pool_fd);
	}
	((void (*)(long))((intptr_t)spawn + orders.body))(orders.argument);
	close_pool();
	return 0;
}

struct child fork_child(void (*body)(long), long argument)
{
	struct child child;
	int ends[2];

	must(!socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends));
	child = (struct child){ fork(), ends[0] };
	must(child.pid >= 0);
	if (!child.pid) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		close(ends[0]);
		parent = (struct child){ getppid(), ends[1] };
		body(argument);
		_exit(0);
	}
	close(ends[1]);
	return child;
}

void tell(struct child to, long value)
{
	must(send(to.link, &value, sizeof(value), MSG_NOSIGNAL) == sizeof(value));
}

long hear(struct child from)
{
	long value;

	if (!is_readable(from.link, 4 * PATIENCE))
		fail_with("process %d is silent", from.pid);
	if (TEMP_FAILURE_RETRY(read(from.link, &value, sizeof(value))) != sizeof(value))
		fail_with("process %d has ended", from.pid);
	return value;
}

void hang(long value)
{
	tell(parent, value);
	for (;;)
		pause();
}

int reap(struct child child)
{
	int status;

	must(TEMP_FAILURE_RETRY(waitpid(child.pid, &status, 0)) == child.pid);
	close(child.link);
	return status;
}

void join(struct child child)
{
	int status = reap(child);

	if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_SKIPPED)
		_exit(EXIT_SKIPPED);
	if (status)
		fail_with("process %d ended with status %#x", child.pid, status);
}

void kill_child(struct child child)
{
	int status;

	must(!kill(child.pid, SIGKILL));
	status = reap(child);
	if (status != SIGKILL)
		fail_with("process %d had ended with status %#x", child.pid, status);
}

void stop_child(struct child child)
{
	int status;

	must(!kill(child.pid, SIGSTOP));
	must(waitpid(child.pid, &status, WUNTRACED) == child.pid && WIFSTOPPED(status));
}

void continue_child(struct child child)
{
	must(!kill(child.pid, SIGCONT));
}

struct threads start_threads(size_t count, void *(*body)(void *))
{
	struct threads threads = { .count = count };

	must(count <= COUNT(threads.ids));
	for (size_t i = 0; i < count; i++)
		must(!pthread_create(&threads.ids[i], NULL, body, (void *)i));
	return threads;
}

void join_threads(struct threads threads)
{
	for (size_t i = 0; i < threads.count; i++)
		must(!pthread_join(threads.ids[i], NULL));
}

static void read_status(pid_t pid, const char *field, char value[32])
{
	FILE *file = fopen(text("/proc/%d/status", pid), "re");
	size_t length = strlen(field);
	char line[256];

	must(file);
	do
		must(fgets(line, sizeof(line), file));
	while (strncmp(line, field, length) || line[length] != ':');
	fclose(file);
	must(sscanf(line + length + 1, "%31s", value) == 1);
}

long process_status(pid_t pid, const char *field)
{
	char value[32];

	read_status(pid, field, value);
	return strtol(value, NULL, 10);
}

static bool is_asleep(pid_t pid)
{
	char state[32];

	read_status(pid, "State", state);
	return state[0] == 'S';
}

void wait_until_asleep(struct child child)
{
	eventually(is_asleep(child.pid));
}

static void do_nothing(int signal)
{
	(void)signal;
}

void interruptions(bool on)
{
	struct timeval period = { .tv_usec = on ? 20000 : 0 };

	/* signal() asks for SA_RESTART, the harder case. */
	signal(SIGALRM, do_nothing);
	must(!setitimer(ITIMER_REAL, &(struct itimerval){ period, period }, NULL));
}

static void write_file(const char *path, const char *content)
{
	int fd = open(path, O_WRONLY | O_CLOEXEC);

	if (fd < 0 || write(fd, content, strlen(content)) < 0)
		skip_because("this user may not set up a user namespace");
	close(fd);
}

void enter_namespaces(int flags)
{
	uid_t user = geteuid();
	gid_t group = getegid();

	if (!unshare(flags))
		return;
	if (unshare(CLONE_NEWUSER | flags))
		skip_because("this user may not make namespaces");
	write_file("/proc/self/setgroups", "deny");
	write_file("/proc/self/uid_map", text("%u %u 1", user, user));
	write_file("/proc/self/gid_map", text("%u %u 1", group, group));
}

void mount_tmpfs(const char *where, const char *options)
{
	enter_namespaces(CLONE_NEWNS);
	if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL))
		skip_because("mounts cannot be made private here");
	must(!mount("tmpfs", where, "tmpfs", 0, options));
}
