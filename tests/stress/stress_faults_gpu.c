// SPDX-License-Identifier: MIT
/* Tours of GPU memory, of the keeper from both sides, and of bookings, for faults.h. */
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "../unit/fake_cuda.h"
#include "../unit/fake_memory.h"
#include "../unit/keepers.h"
#include "faults.h"

#include "../unit/bookings.h" /* after the library's headers, whose `pool` is a parameter */

#define SIZE 64

static int not_saying(int result, const char *wrong_cause)
{
	if (result < 0 && strstr(gpushare_last_error(), wrong_cause))
		fail_with("a fault was reported as: %s", gpushare_last_error());
	return result;
}

static void store(const char *name, uint64_t seed)
{
	struct gpushare_object_options on_gpu = { .flags = GPUSHARE_ON_GPU };
	struct gpushare_object *object;
	void *bytes;

	retry(gpushare_object_create(client, name, SIZE, &on_gpu, &object));
	retry(gpushare_object_device_pointer(object, &bytes, NULL));
	fill(bytes, SIZE, seed);
	retry(gpushare_object_publish(object));
	closing(gpushare_object_close(object));
}

static void fetch(const char *name, uint64_t seed)
{
	struct gpushare_object *object;
	void *bytes;

	retry(gpushare_object_open(client, name, GPUSHARE_READ_ONLY, 0, &object));
	retry(gpushare_object_device_pointer(object, &bytes, NULL));
	assert_true(is_filled(bytes, SIZE, seed));
	closing(gpushare_object_close(object));
}

static void drop(const char *name)
{
	retry(gpushare_pool_remove(client, name));
}

static void tour_objects(void)
{
	store("a", 1);
	store("b", 2);
	fetch("a", 1);
	drop("a");
	eventually(keeper_fds(FAKE_MEMORY_NAME) == 1 && keeper_fds("socket") <= GS_LISTENERS &&
		   keeper_fds(text("%s/", scratch)) == (backing == GPUSHARE_BACKING_SHARED));
	fetch("b", 2);
	drop("b");
}

/* Every keeper falls to us, and must end by itself and leave no socket. */
static void assert_keepers_end(void)
{
	int status;

	/* A starter that misses its keeper's report may start another, which is not needed. */
	while (wait(&status) > 0)
		must(!status || (WIFEXITED(status) && (has_failed("poll") || has_failed("read"))));
	if (!has_failed("unlinkat"))
		assert_int_equal(count_files(scratch), 2 + (backing == GPUSHARE_BACKING_SHARED));
}

/* ---- The library's side ---- */

static void with_keepers(void (*tour)(void))
{
	must(!prctl(PR_SET_CHILD_SUBREAPER, 1));
	as_a_new_process(tour);
	assert_keepers_end();
}

TEST(objects, ON_ALL)
{
	fail_each_call(with_keepers, tour_objects);
}

static void tour_channel_and_files(void)
{
	struct gpushare_channel_options options = { .flags = GPUSHARE_ON_GPU };
	int fd = memfd_create("file", MFD_CLOEXEC);
	struct gpushare_channel *out, *in;
	struct gpushare_message message;
	struct gpushare_object *slots;
	uint64_t done;

	fill(board, SIZE, 1);
	retry(gpushare_channel_create(client, "c", 2, SIZE, &options, &out));
	retry(gpushare_channel_open(client, "c", 0, &in));
	retry(gpushare_channel_send(out, board, SIZE, NULL, 0));
	retry(gpushare_channel_receive(in, &message, 1, 0));
	slots = gpushare_channel_object(in);
	retry(gpushare_object_write_fd(slots, 0, gpushare_object_size(slots), fd, NULL));
	memset(message.data, 0, SIZE);
	retry(lseek(fd, 0, SEEK_SET) +
	      gpushare_object_read_fd(slots, 0, gpushare_object_size(slots), fd, &done));
	assert_true(is_filled(message.data, SIZE, 1));
	retry(gpushare_channel_release_after(in, &message, 1, NULL));
	drop("c");
	closing(gpushare_channel_close(out));
	closing(gpushare_channel_close(in));
	close(fd);
}

TEST(channels_and_files, ON_SHARED)
{
	fail_each_call(with_keepers, tour_channel_and_files);
}

/* A fault must not pass for a container that lacks the socket's directory. */
static void tour_from_afar(void)
{
	struct gpushare_object *object;

	pause_failing(true);
	store("a", 1);
	enter_namespaces(CLONE_NEWNET);
	pause_failing(false);
	retry(not_saying(gpushare_object_open(client, "a", 0, 0, &object), "container"));
	closing(gpushare_object_close(object));
	drop("a");
}

TEST(another_network_namespace, ON_SHARED)
{
	fail_each_call(with_keepers, tour_from_afar);
}

/* As a container's first process, which has to reap its keepers. */
static void leave_a_killed_keeper(void)
{
	pid_t pid;

	must(!prctl(PR_SET_CHILD_SUBREAPER, 1));
	store("a", 1);
	pid = keeper().pid;
	must(!kill(pid, SIGKILL));
	eventually(access(text("/proc/%d", pid), F_OK));
	drop("a");
}

static void tour_succession(void)
{
	pause_failing(true);
	leave_a_killed_keeper();
	pause_failing(false);
	store("b", 2);
	drop("b");
}

TEST(succeeding_a_killed_keeper, ON_SHARED)
{
	fail_each_call(with_keepers, tour_succession);
}

/* The socket file is cleared in passing, so only a fault may leave it behind. */
static void tour_destruction(void)
{
	char path[128];
	uint64_t nonce;

	pause_failing(true);
	snprintf(path, sizeof(path), "%s/another", scratch);
	close_pool();
	ok(gpushare_pool_open(path, NULL, &pool));
	client = pool;
	leave_a_killed_keeper();
	nonce = keeper().nonce;
	close_pool();
	pause_failing(false);
	retry(gpushare_pool_destroy(path, 0));
	must(access(path, F_OK));
	must(unlink(text("%s/.gpushare-keeper-%016jx", scratch, (uintmax_t)nonce)) ||
	     has_failed(NULL));
}

TEST(destroying_a_killed_keepers_pool, ON_SHARED)
{
	fail_each_call(with_keepers, tour_destruction);
}

/* ---- The keeper's side ---- */

/* The keeper sees no end to a row of failures, so this is it. */
#define KEEPER_FAILURES 12

/* As keeper_spawn.c starts it. */
static void be_keeper(long report)
{
	int fds[] = { fcntl(gpushare_pool_fd(pool), F_DUPFD, 10), fcntl(report, F_DUPFD, 10) };

	close_pool();
	must(dup2(fds[0], GS_KEEPER_POOL_FD) >= 0 && dup2(fds[1], GS_KEEPER_REPORT_FD) >= 0);
	start_failing(KEEPER_FAILURES);
	exit(keeper_main());
}

/* Returns whether it took office. One that does not must say why. */
static bool start_keeper(void)
{
	struct gs_keeper_report report = { 0 };
	int ends[2], status;
	bool reported;

	must(!prctl(PR_SET_CHILD_SUBREAPER, 1) && !pipe(ends));
	status = reap(fork_child(be_keeper, ends[1]));
	close(ends[1]);
	reported = read(ends[0], &report, sizeof(report)) == sizeof(report);
	close(ends[0]);
	must(reported || has_failed("write"));
	if (reported ? !report.err : has_keeper())
		return true;
	must(!reported || (report.err < 0 && *report.message && forgive()));
	must(status || wait(&status) > 0);
	must(WIFEXITED(status) && WEXITSTATUS(status) == EXIT_FAILURE);
	return false;
}

static void be_served(long tour)
{
	client = pool;
	((void (*)(void))tour)();
}

/* Failing to start is allowed. Having started, a keeper must be reachable and lose nothing. */
static void against_a_failing_keeper(void (*tour)(void))
{
	if (start_keeper())
		join(fork_child(be_served, (long)tour));
	assert_keepers_end();
}

static void tour_with_a_stranger(void)
{
	int peer;

	store("first", 3);
	peer = connect_to_keeper();
	/* It is refused or cut off, and either is an answer. */
	if (!gs_keeper_send(peer, "?", 1, (int[]){ peer, -1 }))
		must(is_readable(peer, PATIENCE));
	close(peer);
	fetch("first", 3);
	drop("first");
}

static void tour_near_and_far(void)
{
	store("a", 1);
	enter_namespaces(CLONE_NEWNET);
	fetch("a", 1);
	drop("a");
}

TEST(the_keeper_starts_and_serves, ON_ALL)
{
	fail_each_call(against_a_failing_keeper, tour_objects);
}

TEST(the_keeper_turns_a_stranger_away, ON_PRIVATE)
{
	fail_each_call(against_a_failing_keeper, tour_with_a_stranger);
}

TEST(the_keeper_serves_another_network_namespace, ON_SHARED)
{
	fail_each_call(against_a_failing_keeper, tour_near_and_far);
}

static void create_and_hang(long unused)
{
	create(NULL, SIZE, GPUSHARE_ON_GPU);
	hang(unused);
}

static void tour_patrol(void)
{
	struct child victim;

	store("a", 1);
	hear(victim = fork_child(create_and_hang, 0));
	kill_child(victim);
	pause_failing(false);
	eventually(keeper_fds(FAKE_MEMORY_NAME) == 1);
	pause_failing(true);
	fetch("a", 1);
	drop("a");
}

static void against_a_failing_patrol(void (*tour)(void))
{
	pause_failing(true);
	against_a_failing_keeper(tour);
}

TEST(the_keeper_sweeps_for_the_dead, ON_PRIVATE)
{
	fail_each_call(against_a_failing_patrol, tour_patrol);
}

static const char *failing_call;

static int fail_while_asked(const struct call *call)
{
	atomic_long *failures = board;

	if (*failures < 0 || strcmp(call->name, failing_call))
		return 0;
	++*failures;
	return call->error;
}

static void keep_and_fail(long result)
{
	intercept_calls(fail_while_asked, NULL);
	gives(gpushare_keeper_run(pool), result);
}

/* A nap of a millisecond bounds the number of tries, however fast or loaded the machine is. */
TEST(a_keeper_that_stays_short_does_not_spin, ON_SHARED)
{
	static const char *const calls[] = { "accept4", "ppoll" };
	atomic_long *failures = board;

	for (size_t i = 0; i < COUNT(calls); i++) {
		int64_t start = now();
		struct child child;
		int peer;

		failing_call = calls[i];
		*failures = 0;
		child = fork_child(keep_and_fail, 0);
		eventually(has_keeper());
		peer = connect_to_keeper();
		eventually(*failures >= 200);
		must(now() - start >= 199 * MS);
		*failures = LONG_MIN;
		close(peer);
		client = pool;
		store("a", 1);
		fetch("a", 1);
		remake_pool(POOL_SIZE);
		join(child);
	}
}

/* ---- Bookings ---- */

static void tour_bookings(void)
{
	struct gpushare_booking_options second = options_for(1, 1), sole = options_for(0, 0);
	struct gpushare_booking *first, *other, *waiting;
	int fd;

	retry(gpushare_booking_create(client, 50 * GIB, &second, 0, &other));
	retry(gpushare_booking_create(client, 50 * GIB, NULL, 0, &first));
	retry(fd = gpushare_booking_hold(first));
	retry(gpushare_booking_request(client, 0, &sole, &waiting));
	times_out(gpushare_booking_wait(waiting, 1));
	closing(gpushare_booking_close(first));
	retry(gpushare_booking_wait(waiting, 0));
	closing(gpushare_booking_close(waiting));
	closing(gpushare_booking_close(other));
	close(fd);
}

/* A fault must not pass for a GPU that is not there. */
static void tour_mig(void)
{
	struct gpushare_booking_options second = options_for(1, 1);
	struct gpushare_booking *booking;

	setenv("CUDA_VISIBLE_DEVICES", "MIG-02000000,MIG-01000000", 1);
	retry(not_saying(gpushare_booking_create(client, GIB, &second, 0, &booking), "no GPU"));
	closing(gpushare_booking_close(booking));
}

static void with_two_gpus(void (*tour)(void))
{
	bool (**fails)(const char *) = dlsym(load_fake(), "fake_nvml_fails");

	write_gpus(text("%ju %ju\n%ju %ju\n", GPU(80, 80), GPU(80, 80)));
	*fails = is_struck;
	as_a_new_process(tour);
}

TEST(bookings, ON_ALL)
{
	fail_each_call(with_two_gpus, tour_bookings);
}

TEST(bookings_on_mig_instances, ON_SHARED)
{
	fail_each_call(with_two_gpus, tour_mig);
}
