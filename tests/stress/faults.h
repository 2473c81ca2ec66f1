/* SPDX-License-Identifier: MIT */
/*
 * Fails each system call, allocation, CUDA call and NVML call of a tour of the library in turn. A
 * call that then fails must say why and change nothing, so that it works when tried again; and
 * nothing may leak.
 */
#ifndef TESTS_FAULTS_H
#define TESTS_FAULTS_H

#include "../unit/calls.h"
#include "../unit/harness.h"

/* The tour's own client of the test's pool. */
extern struct gpushare_pool *client;

/*
 * Calls @run(@tour) on a fresh pool, twice for each call that it makes between start_failing() and
 * stop_failing(), in whichever process. The first time only that call fails. The second time later
 * calls fail too, until the tour sees an error or gets its way.
 */
void fail_each_call(void (*run)(void (*tour)(void)), void (*tour)(void));
void as_a_client(void (*tour)(void));
/* In a forked child with the client that it inherits, for what a process sets up only once. */
void as_a_new_process(void (*tour)(void));

/* No more than @most calls fail, for a process whose errors the tour does not see. */
void start_failing(long most);
void stop_failing(void);
/* While this is set, no process's calls fail or count. */
void pause_failing(bool paused);
/* For the doubles: counts a call, and returns whether it should fail. */
bool is_struck(const char *call);
/* Whether a call of this name, or any for NULL, was made to fail in this run. */
bool has_failed(const char *call);

/* Whether a call gave other than @wanted (any success, for 0) for our fault. */
bool should_retry(long result, long wanted, const char *call, const char *file, int line);
/* Ends a row of failures, and returns whether there was one. */
bool forgive(void);

#define retry_for(call, wanted)                                       \
	while (should_retry(call, wanted, #call, __FILE__, __LINE__)) \
	continue
#define retry(call) retry_for(call, 0)
#define times_out(call) retry_for(call, -ETIMEDOUT)
#define closing(call) ((call), forgive())

#endif
