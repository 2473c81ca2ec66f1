// SPDX-License-Identifier: MIT
/* Checksummed messages and objects under random SIGKILL and SIGSTOP. */
#include "harness.h"
#include "storm.h"

static void weather(struct storm storm)
{
	struct storm_totals totals = { 0 };

	/* Under an emulator a worker needs this long to get going. */
	storm.pause = quick ? 100 * MS : 4 * MS;
	do
		run_storm(&storm, &totals);
	while (!totals.kills || !totals.stops);
	print_totals(&totals);
}

TEST(ten_million_messages_pass_through_a_queue, ON_SHARED)
{
	weather((struct storm){
		.messages[GPUSHARE_QUEUE] = quick ? 100000 : 10000000,
		.producers = 3,
		.consumers = 3,
	});
}

TEST(all_modes_and_objects_run_at_once, ON_ALL)
{
	uint64_t each = quick ? 20000 : 500000;

	weather((struct storm){
		.messages = { each, each, each },
		.producers = 2,
		.consumers = 2,
		.object_workers = 2,
	});
}
