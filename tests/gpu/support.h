/* SPDX-License-Identifier: MIT */
/* Checks, child processes and test data, for the GPU tests and the benchmarks. No CUDA here. */
#ifndef SUPPORT_H
#define SUPPORT_H

#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>
#include <unistd.h>

#include <gpushare.h>

#define KIB (UINT64_C(1) << 10)
#define MIB (UINT64_C(1) << 20)
#define GIB (UINT64_C(1) << 30)
#define MS INT64_C(1000000)
#define SECOND (1000 * MS)
#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))

/* A failed check ends its process with status 1, which its parent's next call on it reports. */
_Noreturn void fail_at(const char *file, int line, const char *format, ...)
	__attribute__((format(printf, 3, 4)));
#define FAIL(...) fail_at(__FILE__, __LINE__, __VA_ARGS__)
#define CHECK(condition) ((condition) ? (void)0 : FAIL("not true: %s", #condition))
#define CHECK_THAT(left, op, right)                                                    \
	({                                                                             \
		long long left_ = (long long)(left), right_ = (long long)(right);      \
		if (!(left_ op right_))                                                \
			FAIL("not true: %s: %lld %s %lld", #left, left_, #op, right_); \
	})
#define CHECK_EQ(left, right) CHECK_THAT(left, ==, right)

#define NOT_NEGATIVE(call, why)                     \
	({                                          \
		__auto_type result_ = (call);       \
		if (result_ < 0)                    \
			FAIL("%s: %s", #call, why); \
		result_;                            \
	})
/* The result of a gpushare call or a system call, which must succeed. */
#define OK(call) NOT_NEGATIVE(call, gpushare_last_error())
#define SYS(call) NOT_NEGATIVE(call, strerror(errno))

/* One end of the link between a parent and its child. */
struct process {
	pid_t pid;
	int socket;
};

/* Forks, so the child can use CUDA only if the caller has not. It dies with the calling thread. */
struct process process_start(void (*body)(struct process *parent, void *argument), void *argument);
void process_send(struct process *other, uint64_t value);
uint64_t process_receive(struct process *other);
/* A send, then a receive. */
uint64_t process_ask(struct process *other, uint64_t value);
void process_send_fd(struct process *other, int fd);
int process_receive_fd(struct process *other);
/* Waits for the child, which must succeed. */
void process_join(struct process *child);
/* SIGKILL, then waits. */
void process_kill(struct process *child);

int64_t now_ns(void);
void sleep_ns(int64_t time);

/* Zeroed memory that later children share. */
void *shared_memory(size_t size);
/* The number after @key in a file such as /proc/meminfo, in bytes if it is given in kB. */
int64_t proc_number(const char *path, const char *key);

/* Bytes that depend on @seed and on their offset, past 4 GiB too. */
void pattern_fill(void *data, uint64_t size, uint64_t seed);
/* The offset of the first wrong 8-byte word, or -1. */
int64_t pattern_mismatch(const void *data, uint64_t size, uint64_t seed);
#define CHECK_PATTERN(data, size, seed) CHECK_EQ(pattern_mismatch(data, size, seed), -1)
bool all_bytes_are(const void *data, uint64_t size, uint8_t value);

/* A published object that goes with its last holder. @name may be NULL. */
struct gpushare_object *temporary_object(struct gpushare_pool *pool, const char *name,
					 uint64_t size);
/* The same for a queue. */
struct gpushare_channel *temporary_queue(struct gpushare_pool *pool, const char *name,
					 uint32_t slots, uint64_t slot_size);

#endif
