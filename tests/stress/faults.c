// SPDX-License-Identifier: MIT
#include <limits.h>
#include <linux/futex.h>

#include "../unit/fake_cuda.h"
#include "faults.h"

#define NAMES_MAX 64

/* At the end of the board, so that it spans a tour's processes. */
struct plan {
	atomic_long countdown;
	atomic_bool struck, paused;
	bool lasting;
	atomic_size_t failures;
	const char *_Atomic failed[NAMES_MAX]; /* the latest; every process is a fork */
};

#define plan ((struct plan *)((char *)board + BOARD_SIZE) - 1)

struct gpushare_pool *client;

static long failures_max;
static atomic_long seconds_skipped;

bool is_struck(const char *call)
{
	long left;

	if (plan->paused)
		return false;
	left = plan->countdown--;
	if (left > 0 || (left < 0 && !(plan->lasting && plan->struck && -left < failures_max)))
		return false;
	if (!left)
		set_context("%s failed%s", call, plan->lasting ? ", and all after it" : "");
	plan->failed[plan->failures++ % NAMES_MAX] = call;
	plan->struck = true;
	return true;
}

bool has_failed(const char *call)
{
	for (size_t i = 0; i < NAMES_MAX; i++)
		if (plan->failed[i] && (!call || !strcmp(plan->failed[i], call)))
			return true;
	return false;
}

static int strike(const struct call *call)
{
	/* The kernel looks up no page for a private futex, so that has no way to fail. */
	if (!strcmp(call->name, "syscall") && call->arguments[2] & FUTEX_PRIVATE_FLAG)
		return 0;
	return call->error && is_struck(call->name) ? call->error : 0;
}

/* A creation that cannot clean up waits seconds for its own memory, so the clock skips those. */
static void skip_time(const struct call *call)
{
	if (!strcmp(call->name, "nanosleep") && plan->struck &&
	    ((const struct timespec *)call->arguments[0])->tv_nsec >= MS)
		seconds_skipped++;
	if (!strcmp(call->name, "clock_gettime"))
		((struct timespec *)call->arguments[1])->tv_sec += seconds_skipped;
}

void start_failing(long most)
{
	failures_max = most;
	intercept_calls(strike, skip_time);
	fake_fail_if(is_struck);
}

/* The clock must not go back. */
void stop_failing(void)
{
	intercept_calls(NULL, skip_time);
	fake_fail_if(NULL);
}

void pause_failing(bool paused)
{
	plan->paused = paused;
}

bool forgive(void)
{
	return atomic_exchange(&plan->struck, false);
}

bool should_retry(long result, long wanted, const char *call, const char *file, int line)
{
	bool excused = forgive();

	if (wanted ? result == wanted : result >= 0)
		return false;
	if (!excused || result >= 0 || result == -EAGAIN || !*gpushare_last_error())
		fail_at(file, line, "%s gave %ld: %s", call, result, gpushare_last_error());
	return true;
}

void as_a_client(void (*tour)(void))
{
	start_failing(LONG_MAX);
	if (pool_path)
		retry(gpushare_pool_open(pool_path, NULL, &client));
	else
		retry(gpushare_pool_open_fd(gpushare_pool_fd(pool), &client));
	tour();
	closing(gpushare_pool_close(client));
	stop_failing();
}

static void tour_and_exit(long tour)
{
	client = pool;
	start_failing(LONG_MAX);
	((void (*)(void))tour)();
	close_pool();
	/* Not _exit(), for the exit handlers: the library's, and the sanitizer's search for leaks. */
	exit(0);
}

void as_a_new_process(void (*tour)(void))
{
	join(fork_child(tour_and_exit, (long)tour));
}

void fail_each_call(void (*run)(void (*)(void)), void (*tour)(void))
{
	long runs = 0;

	for (int lasting = 0; lasting < 2; lasting++) {
		for (long call = 0; !call || plan->countdown < 0;
		     call += quick ? 1 + random_below(8) : 1) {
			struct resources before;

			remake_pool(64 * MIB);
			before = resources();
			memset(plan, 0, sizeof(*plan));
			plan->countdown = call;
			plan->lasting = lasting;
			set_context("call %ld failed%s", call, lasting ? ", and all after it" : "");
			expect_end_within(2 * PATIENCE);
			run(tour);
			empty_pool();
			assert_resources(before);
			assert_int_equal(fake_pins() + fake_fences(), 0);
			runs += plan->failures > 0;
		}
	}
	assert_true(runs > 0);
	printf("%ld failures injected\n", runs);
}
