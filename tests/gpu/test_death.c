// SPDX-License-Identifier: MIT
/* A killed process's GPU goes on writing for a while. That must never reach a slot's next user. */
#include <signal.h>

#include "harness.h"

#define SIZE MIB
#define SLOTS 2
#define SCRIBBLE 0xee
#define PATIENCE (20 * SECOND)
#define REPEATS 3

struct plan {
	enum gpushare_role role;
	bool forks;
};

/* Takes every slot and writes over them from the GPU. Sends the PID of its child, or 0. */
static void doomed_worker(struct process *parent, void *argument)
{
	const struct plan *plan = argument;
	struct gpushare_message messages[SLOTS];
	struct gpushare_channel *channel;
	struct gpushare_object *slots;
	cudaStream_t stream = gpu_start();
	pid_t child = 0;
	void *pointer;

	process_receive(parent);
	OK(gpushare_channel_open(test_pool(), test_name("queue"), 0, &channel));
	slots = gpushare_channel_object(channel);
	OK(gpushare_object_device_pointer(slots, &pointer, NULL));
	if (plan->role == GPUSHARE_PRODUCER)
		CHECK_EQ(OK(gpushare_channel_loan(channel, messages, SLOTS, 0)), SLOTS);
	else
		CHECK_EQ(OK(gpushare_channel_receive(channel, messages, SLOTS, 0)), SLOTS);
	CU(kernel_scribble(pointer, gpushare_object_size(slots), SCRIBBLE, PATIENCE, stream));
	/* Asking to release behind the stream must not hand the slot over either. */
	OK(gpushare_channel_release_after(channel, messages, 1, stream));
	while (*(volatile uint8_t *)messages[1].data != SCRIBBLE)
		sleep_ns(MS);
	if (plan->forks)
		child = SYS(fork());
	if (child || !plan->forks)
		process_send(parent, child);
	pause();
}

/* Runs recovery without a pause, so as to get a slot at the first moment that is allowed. */
static bool snatch_slot(struct gpushare_pool *pool, struct gpushare_channel *channel,
			struct gpushare_message *loan, int64_t timeout)
{
	for (int64_t end = now_ns() + timeout; now_ns() < end;) {
		struct gpushare_message again;

		OK(gpushare_pool_check(pool, NULL, NULL));
		while (gpushare_channel_receive(channel, &again, 1, 0) == 1) {
			CHECK_EQ(again.deliveries, 2);
			OK(gpushare_channel_release(channel, &again, 1));
		}
		if (gpushare_channel_loan(channel, loan, 1, 0) == 1)
			return true;
	}
	return false;
}

static void kill_a_writer(struct plan plan)
{
	struct process worker = process_start(doomed_worker, &plan);
	struct gpushare_pool *pool = test_pool();
	struct gpushare_channel *channel;
	struct gpushare_message loan;
	pid_t child;

	channel = temporary_queue(pool, test_name("queue"), SLOTS, SIZE);
	for (int i = 0; plan.role == GPUSHARE_CONSUMER && i < SLOTS; i++)
		OK(gpushare_channel_send(channel, "x", 1, NULL, 0));
	child = process_ask(&worker, 0);

	SYS(kill(worker.pid, SIGKILL));
	/* The child may keep the GPU writing, and so the slots held, for as long as it lives. */
	if (!child || !snatch_slot(pool, channel, &loan, 300 * MS)) {
		if (child)
			SYS(kill(child, SIGKILL));
		child = 0;
		CHECK(snatch_slot(pool, channel, &loan, PATIENCE));
	}
	pattern_fill(loan.data, SIZE, 1);
	sleep_ns(150 * MS);
	CHECK_PATTERN(loan.data, SIZE, 1);

	if (child)
		SYS(kill(child, SIGKILL));
	process_kill(&worker);
	CHECK(snatch_slot(pool, channel, &loan, PATIENCE));
	OK(gpushare_pool_remove(pool, test_name("queue")));
	gpushare_channel_close(channel);
	gpushare_pool_close(pool);
}

static void kill_writers(bool forks)
{
	for (int i = 0; i < REPEATS; i++)
		kill_a_writer(
			(struct plan){ i % 2 ? GPUSHARE_PRODUCER : GPUSHARE_CONSUMER, forks });
}

GPU_TEST(killed_writer_never_damages_the_next_message)
{
	kill_writers(false);
}

GPU_TEST(killed_writer_with_a_live_child_never_damages_the_next_message)
{
	kill_writers(true);
}
