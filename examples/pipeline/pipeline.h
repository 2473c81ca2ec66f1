/* SPDX-License-Identifier: MIT */
/*
 * The frames stay where they are, in the object "frames". Only their indexes travel:
 *
 *	producer --ready--> dispatcher --worker0, worker1--> workers --free--> producer
 *
 * Whoever has an index owns that buffer. If a process dies with one, the channel delivers it again
 * to the process that takes its place.
 */
#ifndef PIPELINE_H
#define PIPELINE_H

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include <gpushare.h>

#define FRAME_WORDS (1024UL * 768)

struct frame {
	uint32_t words[FRAME_WORDS]; /* word i of frame number n holds n + i */
};

static inline int check(int result)
{
	if (result < 0) {
		fprintf(stderr, "%s: %s\n", program_invocation_short_name, gpushare_last_error());
		exit(1);
	}
	return result;
}

/* Returns 0 at the channel's end. */
static inline int receive(struct gpushare_channel *channel, struct gpushare_message *message)
{
	int result = gpushare_channel_receive(channel, message, 1, GPUSHARE_FOREVER);

	return result == -EPIPE ? 0 : check(result);
}

/*
 * A crash between the two calls puts one buffer out of use. In the other order it would deliver
 * the index twice, and two processes would own one buffer.
 */
static inline void pass_on(struct gpushare_channel *from, struct gpushare_message *message,
			   struct gpushare_channel *to)
{
	uint32_t index = *(uint32_t *)message->data;

	check(gpushare_channel_release(from, message, 1));
	check(gpushare_channel_send(to, &index, sizeof(index), NULL, GPUSHARE_FOREVER));
}

#endif
