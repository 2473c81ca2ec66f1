/* SPDX-License-Identifier: MIT */
/*
 * Each test runs in a process group of its own, once for each backing that it names, on a fresh
 * pool. Afterwards the pool must pass its audit and empty completely, and the process must hold no
 * more fds, threads or shared mappings than before. cmocka's assertions work in every process.
 *
 * A binary's arguments are patterns that pick tests, such as 'queue/?*' or '*fork*'.
 *
 * GPUSHARE_TEST_DEVICE	also run on this device (512 MiB or more), which is emptied
 * GPUSHARE_TEST_QUICK	do less of the same, for emulators and sanitizers
 * GPUSHARE_TEST_SEED	the seed of random_below()
 */
#ifndef TESTS_HARNESS_H
#define TESTS_HARNESS_H

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>
#include <unistd.h>

#include <cmocka.h>
#include <gpushare.h>

#define KIB ((uint64_t)1 << 10)
#define MIB ((uint64_t)1 << 20)
#define GIB ((uint64_t)1 << 30)
#define MS ((int64_t)1000000)
#define SECOND (1000 * MS)
/* A timeout for what must happen, however loaded the machine is. */
#define PATIENCE (30 * SECOND)
/* Of a test's shared or private pool. */
#define POOL_SIZE (256 * MIB)

/* A user other than the one who runs the tests. */
#define STRANGER 65534

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* ---- harness.c: defining tests ---- */

enum {
	ON_SHARED = 1 << GPUSHARE_BACKING_SHARED,
	ON_PRIVATE = 1 << GPUSHARE_BACKING_PRIVATE,
	ON_DEVICE = 1 << GPUSHARE_BACKING_DEVICE,
	ON_SPARSE = ON_SHARED | ON_PRIVATE,
	ON_PATHS = ON_SHARED | ON_DEVICE,
	ON_ALL = ON_SPARSE | ON_DEVICE,
	UNOPENED = 1 << 3, /* pool_path is set, but the pool is neither made nor opened */
	NO_POOL = ON_SHARED | UNOPENED,
	LENGTHY = 1 << 4, /* may take hours */
};

void add_test(const char *file, const char *name, void (*body)(void), unsigned int where);

#define TEST(name, where)                                         \
	static void name(void);                                   \
	__attribute__((constructor)) static void add_##name(void) \
	{                                                         \
		add_test(__FILE__, #name, name, where);           \
	}                                                         \
	static void name(void)

_Noreturn void skip_because(const char *reason);
_Noreturn void fail_at(const char *file, int line, const char *format, ...)
	__attribute__((format(printf, 3, 4)));
#define fail_with(...) fail_at(__FILE__, __LINE__, __VA_ARGS__)

/* Printed if the test fails: which round of a loop it was in. */
void set_context(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Fails the test, with its context, unless it ends or calls this again in time. Uses SIGALRM. */
void expect_end_within(int64_t time);

/* A library call must give @wanted; a failure must also leave a message that contains @text. */
void check_result(long got, long wanted, const char *text, const char *call, const char *file,
		  int line);
#define gives(call, wanted) check_result(call, wanted, "", #call, __FILE__, __LINE__)
#define ok(call) check_result(call, 0, "", #call, __FILE__, __LINE__)
#define says(call, wanted, text) check_result(call, wanted, text, #call, __FILE__, __LINE__)

/* For system calls and other set-up. */
#define must(condition) \
	((condition) ? (void)0 : fail_with("%s is false (errno: %s)", #condition, strerror(errno)))

#define eventually(condition)                                      \
	do {                                                       \
		int64_t give_up = now() + PATIENCE;                \
		while (!(condition)) {                             \
			if (now() > give_up)                       \
				fail_with("never %s", #condition); \
			usleep(500);                               \
		}                                                  \
	} while (0)

extern bool quick;
extern char scratch[]; /* a folder on a tmpfs, removed after the test */

/* ---- fixture.c: the test's pool ---- */

extern struct gpushare_pool *pool;
extern const char *pool_path; /* NULL on the private backing */
extern enum gpushare_backing backing;

/* Another client of the test's pool, in this process. */
struct gpushare_pool *open_pool(void);
/* Replaces the pool with an empty one. A device keeps its own size. */
void remake_pool(uint64_t size);
/* Closes the pool, if it is open, and sets it to NULL. */
void close_pool(void);
struct gpushare_pool_info pool_info(void);
/* The RAM that the pool's file takes up. */
uint64_t committed(void);
/* Runs recovery and the library's audit, and checks the listing against the pool's counts. */
void audit(void);
/* Removes every name, and then nothing may be left: no object, no used byte, no data block. */
void empty_pool(void);

struct listing {
	struct gpushare_object_info info;
	struct gpushare_holder holders[8];
	size_t holder_count;
	size_t matches;
};

/* The listing's entry for @name; .matches is 0 if it has none. */
struct listing listed(const char *name);

struct resources {
	int fds, threads, shared_mappings;
};

/* Counts "." and ".." too. */
int count_files(const char *path);
struct resources resources(void);
void assert_resources(struct resources before);

/* ---- process.c: other processes ---- */

struct child {
	pid_t pid;
	int link;
};

extern struct child parent;

#define BOARD_SIZE (256 * MIB)
/* Zeros at first, and shared by all the processes of a test. */
extern void *board;

/* Runs @body in a fresh program, which inherits no handle and opens the pool for itself. */
struct child spawn(void (*body)(long), long argument);
/* Runs @body in a plain fork. */
struct child fork_child(void (*body)(long), long argument);
void tell(struct child to, long value);
long hear(struct child from);
/* Tells the parent @value, then waits to be killed. */
_Noreturn void hang(long value);
/* Returns the wait status. */
int reap(struct child child);
/* Waits for the child, which must succeed. */
void join(struct child child);
/* SIGKILL; the child must not have ended in any other way. */
void kill_child(struct child child);
void stop_child(struct child child);
void continue_child(struct child child);
void wait_until_asleep(struct child child);

struct threads {
	pthread_t ids[8];
	size_t count;
};

/* Each thread's argument is its index. */
struct threads start_threads(size_t count, void *(*body)(void *));
void join_threads(struct threads threads);

/* A number from /proc/PID/status, such as "Threads". */
long process_status(pid_t pid, const char *field);
/* Makes SIGALRM interrupt this process every few milliseconds, or no longer. */
void interruptions(bool on);
/* unshare(), inside a user namespace if it takes one; skips the test if neither is allowed. */
void enter_namespaces(int flags);
/* Mounts a tmpfs that only this process and its children see. */
void mount_tmpfs(const char *where, const char *options);

/* ---- samples.c: things to test with ---- */

int64_t now(void);
void seed_random(uint64_t salt);
uint64_t random_below(uint64_t limit);
/* Formats into one of a few buffers of the thread's, which are reused in turn. */
const char *text(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Every word depends on @seed and on its place. */
void fill(void *data, uint64_t size, uint64_t seed);
bool is_filled(const void *data, uint64_t size, uint64_t seed);
bool is_zero(const void *data, uint64_t size);

/* Unpublished. */
struct gpushare_object *create(const char *name, uint64_t size, uint32_t flags);
/* Filled, published and still open. */
struct gpushare_object *publish(const char *name, uint64_t size, uint32_t flags, uint64_t seed);
/* Filled, published and closed. */
void put(const char *name, uint64_t size, uint64_t seed);
struct gpushare_object *open_object(const char *name, uint32_t flags);
struct gpushare_object_info object_info(const struct gpushare_object *object);
void assert_filled(const struct gpushare_object *object, uint64_t size, uint64_t seed);
void assert_stored(const char *name, uint64_t size, uint64_t seed);
void assert_absent(const char *name);

struct gpushare_channel *make_channel(const char *name, enum gpushare_mode mode, uint32_t slots,
				      uint64_t slot_size);
struct gpushare_channel *open_channel(const char *name);
/* Opened and joined. */
struct gpushare_channel *open_as(const char *name, enum gpushare_role role);
struct gpushare_channel_info channel_info(struct gpushare_channel *channel);

/* A numbered message carries its number in .meta, and a length and bytes that follow from it. */
void write_number(struct gpushare_message *loan, uint64_t number);
/* Fails the test if the message is torn. */
uint64_t number_of(const struct gpushare_message *message);
struct gpushare_message loan_number(struct gpushare_channel *channel, uint64_t number);
void send_number(struct gpushare_channel *channel, uint64_t number);
/* The next message, which must be @number. It is still held. */
struct gpushare_message hold_number(struct gpushare_channel *channel, uint64_t number);
/* The same, but released. */
struct gpushare_message take_number(struct gpushare_channel *channel, uint64_t number);
void assert_no_message(struct gpushare_channel *channel);
/* Exactly @count slots can be borrowed, and no two are the same. */
void assert_free_slots(struct gpushare_channel *channel, uint32_t count);
bool is_readable(int fd, int64_t timeout);

#endif
