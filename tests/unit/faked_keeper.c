// SPDX-License-Identifier: MIT
/* Objects in GPU memory and the real keeper, which holds memfds in place of the driver's fds. */
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>

#include "../../lib/journal.h"
#include "fake_cuda.h"
#include "fake_memory.h"
#include "keepers.h"

#define SIZE (64 * KIB)

static const struct gpushare_object_options on_gpu = { .flags = GPUSHARE_ON_GPU };

static void kill_keeper(void)
{
	must(has_keeper() && !kill(keeper().pid, SIGKILL));
	eventually(!has_keeper());
}

static const char *socket_file(void)
{
	return text("%s/.gpushare-keeper-%016jx", scratch, (uintmax_t)keeper().nonce);
}

static struct gpushare_object *publish_on_gpu(const char *name, uint32_t flags, uint64_t seed)
{
	struct gpushare_object *object = create(name, SIZE, flags | GPUSHARE_ON_GPU);

	must(!gpushare_object_data(object) && is_zero(bytes_of(object), SIZE));
	fill(bytes_of(object), SIZE, seed);
	ok(gpushare_object_publish(object));
	return object;
}

static void put_on_gpu(const char *name, uint64_t seed)
{
	gpushare_object_close(publish_on_gpu(name, 0, seed));
}

static void assert_on_gpu(const char *name, uint64_t seed)
{
	struct gpushare_object *object = open_object(name, GPUSHARE_READ_ONLY);

	must(is_filled(bytes_of(object), SIZE, seed));
	gpushare_object_close(object);
}

static void create_and_hang(long flags)
{
	publish_on_gpu("a", flags, 1);
	hang(0);
}

static void open_and_hang(long unused)
{
	open_object("a", 0);
	hang(unused);
}

static struct child start(void (*body)(long), long argument)
{
	struct child child = spawn(body, argument);

	hear(child);
	return child;
}

TEST(memory_outlives_its_creator_and_goes_when_removed, ON_ALL)
{
	kill_child(start(create_and_hang, 0));
	assert_on_gpu("a", 1);
	put_on_gpu("b", 2);
	assert_int_equal(keeper_fds(FAKE_MEMORY_NAME), 2);
	ok(gpushare_pool_remove(pool, "a"));
	assert_int_equal(keeper_fds(FAKE_MEMORY_NAME), 1);
	assert_on_gpu("b", 2);
	ok(gpushare_pool_remove(pool, "b"));
	assert_false(has_keeper());
	assert_int_equal(count_files(scratch), 2 + (backing == GPUSHARE_BACKING_SHARED));
}

TEST(memory_goes_though_every_holder_is_killed_and_nobody_looks, ON_ALL)
{
	struct child creator = start(create_and_hang, 0), holder = start(open_and_hang, 0);

	ok(gpushare_pool_remove(pool, "a"));
	assert_int_equal(keeper_fds(FAKE_MEMORY_NAME), 1);
	kill_child(creator);
	kill_child(holder);
	eventually(!has_keeper());

	kill_child(start(create_and_hang, GPUSHARE_TEMPORARY));
	eventually(!has_keeper());
	eventually(pool_info().clients == 1);
}

TEST(killed_keeper_harms_no_holder_and_later_opens_say_why, ON_ALL)
{
	struct gpushare_object *held = publish_on_gpu("a", 0, 1), *object;

	put_on_gpu("b", 2);
	kill_keeper();
	must(is_filled(bytes_of(held), SIZE, 1));
	says(gpushare_object_open(pool, "b", 0, 0, &object), -EOWNERDEAD, "keeper");

	put_on_gpu("c", 3);
	assert_on_gpu("c", 3);
	says(gpushare_object_open(pool, "b", 0, 0, &object), -EOWNERDEAD, "create it again");
	if (backing == GPUSHARE_BACKING_SHARED)
		assert_int_equal(count_files(scratch), 4);
	gpushare_object_close(held);
}

static bool is_stopped(pid_t pid)
{
	FILE *file = fopen(text("/proc/%d/stat", pid), "re");
	char state = 0;

	must(file && fscanf(file, "%*s %*s %c", &state) == 1 && !fclose(file));
	return state == 'T';
}

TEST(stopped_keeper_gives_an_error_and_loses_nothing, ON_SHARED)
{
	struct gpushare_object *object;

	if (quick)
		skip_because("it waits for 10 s");
	put_on_gpu("a", 1);
	/* It must not stop with the pool lock. */
	ok(gs_lock(pool));
	must(!kill(keeper().pid, SIGSTOP));
	eventually(is_stopped(keeper().pid));
	ok(gs_unlock(pool, 0));
	says(gpushare_object_open(pool, "a", 0, 0, &object), -EIO, "does not answer");
	must(!kill(keeper().pid, SIGCONT));
	assert_on_gpu("a", 1);
}

TEST(empty_and_oversized_objects, ON_ALL)
{
	struct gpushare_object *object = create("empty", 0, GPUSHARE_ON_GPU);

	ok(gpushare_object_publish(object));
	gpushare_object_close(object);
	object = open_object("empty", 0);
	must(bytes_of(object) && !gpushare_object_size(object));
	gpushare_object_close(object);
	says(gpushare_object_create(pool, "huge", FAKE_MEMORY_MAX + 1, &on_gpu, &object), -ENOMEM,
	     "GPU is out of memory");
	assert_absent("huge");
}

TEST(keeper_takes_nothing_from_its_starter, ON_SHARED)
{
	char folder[8] = "";
	int ends[2];

	must(!pipe(ends) && !chdir(scratch));
	put_on_gpu("a", 1);
	close(ends[1]);
	assert_int_equal(read(ends[0], folder, 1), 0);
	close(ends[0]);
	must(waitpid(-1, NULL, WNOHANG) < 0 && errno == ECHILD);
	must(getsid(keeper().pid) != getsid(0) && getpgid(keeper().pid) != getpgrp());
	must(readlink(text("/proc/%u/cwd", keeper().pid), folder, sizeof(folder) - 1) == 1);
	eventually(!keeper_fds("board") && !keeper_fds("pipe") && !keeper_fds("pts"));
}

TEST(keeper_is_no_zombie_of_a_starter_that_is_init, ON_SHARED)
{
	pid_t pid;

	must(!prctl(PR_SET_CHILD_SUBREAPER, 1));
	put_on_gpu("a", 1);
	pid = keeper().pid;
	assert_int_equal(process_status(pid, "PPid"), getpid());
	ok(gpushare_pool_remove(pool, "a"));
	eventually(access(text("/proc/%d", pid), F_OK));
}

static void create_with_odd_habits(long unused)
{
	signal(SIGCHLD, SIG_IGN);
	interruptions(true);
	for (int fd = 0; fd < 3; fd++)
		close(fd);
	put_on_gpu("a", unused + 1);
}

TEST(keeper_starts_for_a_daemon_with_no_standard_streams, ON_SHARED)
{
	join(spawn(create_with_odd_habits, 0));
	assert_on_gpu("a", 1);
}

static void churn(long seed)
{
	for (int i = 0; i < (quick ? 5 : 40); i++) {
		char name[32];

		snprintf(name, sizeof(name), "%ld", seed);
		put_on_gpu(name, seed + i);
		assert_on_gpu(name, seed + i);
		ok(gpushare_pool_remove(pool, name));
	}
}

TEST(keepers_come_and_go_under_racing_creators, ON_ALL)
{
	struct child children[4];

	for (size_t i = 0; i < COUNT(children); i++)
		children[i] = spawn(churn, i);
	for (size_t i = 0; i < COUNT(children); i++)
		join(children[i]);
	eventually(pool_info().clients == 1);
}

static void churn_for_ever(long unused)
{
	tell(parent, unused);
	for (;;)
		gpushare_object_close(publish_on_gpu(NULL, 0, 1));
}

TEST(creators_killed_at_any_moment_leak_nothing, ON_SHARED)
{
	put_on_gpu("a", 1);
	for (int i = 0; i < (quick ? 5 : 60); i++) {
		struct child child = start(churn_for_ever, i);

		usleep(random_below(2000));
		kill_child(child);
	}
	eventually(keeper_fds(FAKE_MEMORY_NAME) == 1);
	assert_on_gpu("a", 1);
}

static void assert_left_behind(long object)
{
	void *pointer;

	says(gpushare_object_device_pointer((void *)object, &pointer, NULL), -ENODEV, "fork()");
	gpushare_object_close((void *)object);
}

TEST(forked_child_neither_has_the_memory_nor_frees_it, ON_ALL)
{
	struct gpushare_object *object = publish_on_gpu("a", GPUSHARE_TEMPORARY, 1);

	join(fork_child(assert_left_behind, (long)object));
	assert_on_gpu("a", 1);
	gpushare_object_close(object);
}

static void receive_one(long unused)
{
	struct gpushare_channel *channel = open_channel("c");

	tell(parent, unused);
	take_number(channel, 7);
	gpushare_channel_close(channel);
}

TEST(channel_slots_pass_between_processes, ON_ALL)
{
	struct gpushare_channel_options options = { .flags = GPUSHARE_ON_GPU };
	struct gpushare_channel *channel;
	struct gpushare_message loan;

	ok(gpushare_channel_create(pool, "c", 2, SIZE, &options, &channel));
	loan = loan_number(channel, 7);
	fake_stall(FAKE_STREAM(1));
	ok(gpushare_channel_publish_after(channel, &loan, 1, FAKE_STREAM(1)));
	assert_int_equal(channel_info(channel).published, 0);
	fake_resume(FAKE_STREAM(1));
	ok(gpushare_channel_flush(channel));
	join(start(receive_one, 0));
	gpushare_channel_close(channel);
}

static bool has_exited(pid_t pid)
{
	return access(text("/proc/%d/cwd", pid), F_OK);
}

TEST(keeper_ends_with_its_pool, ON_ALL)
{
	pid_t pid;

	put_on_gpu("a", 1);
	pid = keeper().pid;
	if (pool_path)
		says(gpushare_pool_destroy(pool_path, 0), -EBUSY, "open");
	assert_on_gpu("a", 1);
	remake_pool(POOL_SIZE);
	eventually(has_exited(pid));
}

TEST(keeper_of_a_pool_destroyed_by_force_stays_for_its_last_client, ON_SHARED)
{
	pid_t pid;

	put_on_gpu("a", 1);
	pid = keeper().pid;
	ok(gpushare_pool_destroy(pool_path, GPUSHARE_FORCE));
	usleep(250000);
	assert_on_gpu("a", 1);
	close_pool();
	eventually(has_exited(pid));
	assert_int_equal(count_files(scratch), 2);
}

TEST(destroying_clears_a_killed_keepers_socket, ON_SHARED)
{
	put_on_gpu("a", 1);
	kill_keeper();
	close_pool();
	ok(gpushare_pool_destroy(pool_path, 0));
	assert_int_equal(count_files(scratch), 2);
}

static void keep(long result)
{
	gives(gpushare_keeper_run(pool), result);
}

TEST(lasting_keeper_stays_until_the_pool_is_destroyed, ON_PATHS)
{
	struct child lasting = spawn(keep, 0);

	eventually(has_keeper());
	put_on_gpu("a", 1);
	ok(gpushare_pool_remove(pool, "a"));
	must(has_keeper() && (pid_t)keeper().pid == lasting.pid);
	says(gpushare_keeper_run(pool), -EBUSY, "has a keeper already");
	remake_pool(POOL_SIZE);
	join(lasting);
}

static void fill_the_keeper(long room)
{
	struct gpushare_object *object;
	int err, count = 0;

	must(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 32, room }));
	while (!(err = gpushare_object_create(pool, text("%d", count), 1, &on_gpu, &object))) {
		ok(gpushare_object_publish(object));
		gpushare_object_close(object);
		count++;
	}
	says(err, -ENFILE, "ulimit");
	assert_int_equal(count, room - 96);
	gpushare_object_close(open_object("0", 0));
}

TEST(keeper_refuses_objects_past_its_file_limit, ON_SHARED)
{
	join(spawn(fill_the_keeper, 200));
}

/* ---- Containers ---- */

static void open_from_afar(long result)
{
	struct gpushare_object *object;

	enter_namespaces(CLONE_NEWNET);
	if (result)
		says(gpushare_object_open(pool, "a", 0, 0, &object), result, GS_KEEPER_DIR);
	else
		assert_on_gpu("a", 1);
}

TEST(another_network_namespace_needs_the_sockets_directory, ON_ALL)
{
	char shared[128];

	snprintf(shared, sizeof(shared), "%s/shared", scratch);
	setenv(GS_KEEPER_DIR, shared, 1);
	says(gpushare_object_create(pool, "a", 1, &on_gpu, &(struct gpushare_object *){ 0 }),
	     -ENOENT, shared);
	must(!mkdir(shared, 0700));
	put_on_gpu("a", 1);
	join(spawn(open_from_afar, 0));
	unsetenv(GS_KEEPER_DIR);
	join(spawn(open_from_afar, -EHOSTUNREACH));
	assert_on_gpu("a", 1);
}

TEST(a_socket_in_the_keepers_place_is_never_shown_the_pool, ON_SHARED)
{
	int other = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	put_on_gpu("a", 1);
	join(spawn(open_from_afar, 0));
	snprintf(address.sun_path, sizeof(address.sun_path), "%.100s", socket_file());
	must(!unlink(address.sun_path));
	must(!bind(other, (struct sockaddr *)&address, sizeof(address)) && !listen(other, 1));
	join(spawn(open_from_afar, -EHOSTUNREACH));
	assert_false(is_readable(other, 0));
	close(other);
	assert_on_gpu("a", 1);
}

/* ---- Bad requests ---- */

/* Returns the reply, which may bring an fd only if it is 0. */
static int request(const void *message, size_t size, int proof, int memory)
{
	int peer = connect_to_keeper(), fds[GS_KEEPER_FDS] = { proof, memory };
	int32_t reply;

	must(!gs_keeper_send(peer, message, size, fds) && is_readable(peer, PATIENCE));
	must(!gs_keeper_receive(peer, &reply, sizeof(reply), fds) && (!reply || fds[0] < 0));
	gs_close_fds(fds, GS_KEEPER_FDS);
	close(peer);
	return reply;
}

TEST(only_a_read_write_fd_of_the_pool_is_proof, ON_SHARED)
{
	int weak[] = { -1,
		       open(pool_path, O_RDONLY),
		       open(pool_path, O_WRONLY),
		       open(pool_path, O_PATH),
		       memfd_create("other", 0),
		       open("/dev/null", O_RDWR) };
	struct gs_keeper_request message = { 0 };

	put_on_gpu("a", 1);
	message.serial = listed("a").info.ref.serial;
	for (size_t i = 0; i < COUNT(weak); i++)
		for (message.verb = GS_KEEPER_STORE; message.verb <= GS_KEEPER_DROP; message.verb++)
			assert_int_equal(request(&message, sizeof(message), weak[i], -1), -EACCES);
	message.verb = GS_KEEPER_FETCH;
	assert_int_equal(request(&message, sizeof(message), gpushare_pool_fd(pool), -1), 0);
	gs_close_fds(weak, COUNT(weak));
}

TEST(silent_peers_hold_nobody_up, ON_SHARED)
{
	int silent[300];

	put_on_gpu("a", 1);
	for (size_t i = 0; i < COUNT(silent); i++) {
		silent[i] = connect_to_keeper();
		assert_on_gpu("a", 1);
	}
	must(keeper_fds("socket") < 100);
	gs_close_fds(silent, COUNT(silent));
	eventually(keeper_fds("socket") == GS_LISTENERS);
}

TEST(random_messages_harm_nothing, ON_SHARED)
{
	int junk = memfd_create("junk", 0), choices[] = { -1, gpushare_pool_fd(pool), junk };
	uint64_t serial;
	int pool_fds;

	put_on_gpu("a", 1);
	eventually(!keeper_fds("pipe"));
	pool_fds = keeper_fds(pool_path);
	serial = listed("a").info.ref.serial;
	for (int i = 0; i < (quick ? 500 : 10000); i++) {
		struct gs_keeper_request message[4];
		size_t size = random_below(4) ? sizeof(*message) : random_below(sizeof(message));
		int proof = choices[random_below(3)];
		int memory = proof < 0 ? -1 : choices[random_below(3)], reply;

		set_context("message %d", i);
		fill(message, sizeof(message), random_below(UINT64_MAX));
		message->verb = random_below(4) ? random_below(5) : message->verb;
		message->index = random_below(2) ? random_below(4) : message->index;
		message->serial = random_below(2) ? random_below(4) : message->serial;
		/* A client may drop what it likes, as it may remove it. */
		message->serial += message->verb == GS_KEEPER_DROP && message->serial == serial;
		reply = request(message, size, proof, memory);
		must(reply < 0 || (size == sizeof(*message) && proof == choices[1]));
	}
	close(junk);
	eventually(!keeper_fds("junk") && keeper_fds(pool_path) == pool_fds &&
		   keeper_fds("socket") == GS_LISTENERS);
	assert_on_gpu("a", 1);
}
