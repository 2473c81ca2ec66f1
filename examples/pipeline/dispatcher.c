// SPDX-License-Identifier: MIT
/* dispatcher CHANNEL...: hands each frame to the worker with the least to do. */
#include "pipeline.h"

#define WORKERS_MAX 16

static uint32_t backlog(struct gpushare_channel *worker)
{
	struct gpushare_channel_info info;

	check(gpushare_channel_get_info(worker, &info));
	return info.depth + info.held;
}

int main(int argc, char **argv)
{
	struct gpushare_channel *ready, *workers[WORKERS_MAX];
	unsigned int given[WORKERS_MAX] = { 0 };
	struct gpushare_message message;
	struct gpushare_pool *pool;
	int count = argc - 1;

	if (count < 1 || count > WORKERS_MAX) {
		fprintf(stderr, "usage: dispatcher CHANNEL... (up to %d)\n", WORKERS_MAX);
		return 2;
	}
	check(gpushare_pool_open(NULL, NULL, &pool));
	check(gpushare_channel_open(pool, "ready", 0, &ready));
	for (int i = 0; i < count; i++)
		check(gpushare_channel_open(pool, argv[i + 1], 0, &workers[i]));

	while (receive(ready, &message)) {
		/* Workers that tie take turns. */
		int best = (int)(message.sequence % count);

		for (int i = 0; i < count; i++)
			if (backlog(workers[i]) < backlog(workers[best]))
				best = i;
		pass_on(ready, &message, workers[best]);
		given[best]++;
	}

	for (int i = 0; i < count; i++) {
		printf("dispatcher: %u frames to %s\n", given[i], argv[i + 1]);
		check(gpushare_channel_end(workers[i]));
		gpushare_channel_close(workers[i]);
	}
	gpushare_channel_close(ready);
	gpushare_pool_close(pool);
	return 0;
}
