/* SPDX-License-Identifier: MIT */
/* The thread that moves slots on once the GPU is done with them. One a process, started on need. */
#ifndef GS_CHANNEL_COMPLETION_H
#define GS_CHANNEL_COMPLETION_H

#include "channel/channel.h"

struct gs_job {
	TAILQ_ENTRY(gs_job) link;
	struct gpushare_channel *channel;
	struct gs_fence *fence; /* NULL for a publish that only waits its turn */
	void *stream;
	size_t count;
	struct gs_move moves[]; /* all publishes, or none */
};

struct gs_job *gs_job_new(struct gpushare_channel *channel, size_t count);
void gs_job_free(struct gs_job *job);

/* Takes the job, unless it fails. A channel's publishes are made in the order given. */
int gs_completion_submit(struct gs_job *job);
/* Takes one job off the channel's counts. The channel may be freed as soon as they are 0. */
void gs_completion_count_off(struct gpushare_channel *channel, bool is_publish);
/* Waits until one of a channel's counts of jobs is 0, and the completion thread has let go of the channel. */
void gs_completion_wait(_Atomic uint32_t *jobs);

#endif
