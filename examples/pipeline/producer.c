// SPDX-License-Identifier: MIT
/* producer COUNT: a camera that knows nothing of CUDA. It draws each frame in place. */
#include "pipeline.h"

int main(int argc, char **argv)
{
	uint32_t count = argc > 1 ? strtoul(argv[1], NULL, 10) : 100;
	struct gpushare_channel *free_buffers, *ready;
	struct gpushare_object *object;
	struct gpushare_message message;
	struct gpushare_pool *pool;
	struct frame *frames;
	uint32_t number;

	check(gpushare_pool_open(NULL, NULL, &pool));
	check(gpushare_object_open(pool, "frames", 0, 0, &object));
	check(gpushare_channel_open(pool, "free", 0, &free_buffers));
	check(gpushare_channel_open(pool, "ready", 0, &ready));
	frames = gpushare_object_data(object);

	for (uint32_t index = 0; index < gpushare_object_size(object) / sizeof(*frames); index++)
		check(gpushare_channel_send(free_buffers, &index, sizeof(index), NULL, 0));

	for (number = 0; number < count && receive(free_buffers, &message); number++) {
		struct frame *frame = &frames[*(uint32_t *)message.data];

		for (uint32_t i = 0; i < FRAME_WORDS; i++)
			frame->words[i] = number + i;
		pass_on(free_buffers, &message, ready);
	}
	check(gpushare_channel_end(ready));
	printf("producer: %u frames\n", number);

	gpushare_channel_close(ready);
	gpushare_channel_close(free_buffers);
	gpushare_object_close(object);
	gpushare_pool_close(pool);
	return 0;
}
