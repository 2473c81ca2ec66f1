/* SPDX-License-Identifier: MIT */
/* The thread that moves slots on once the GPU is done with them. One a process, started on need. */
#ifndef GS_CHANNEL_COMPLETION_H
#define GS_CHANNEL_COMPLETION_H

#include "channel/channel.h"

struct gs_job {
	struct gs_chore chore; /* first: for dropped messages, until the job is submitted */
	TAILQ_ENTRY(gs_job) link;
	struct gpushare_channel *channel;
	struct gs_fence *fence; /* NULL for a publish that only waits its turn */
	void *stream;
	bool publishes; /* all of its moves do, or none */
	bool was_submitted;
	size_t count;
	struct gs_move moves[];
};

/*
 * A job is in its channel's counts from its making, so while its fence waits for the GPU too, until it
 * is freed. The channel may be freed as soon as those are 0.
 */
struct gs_job *gs_job_new(struct gpushare_channel *channel, size_t count, bool publishes);
void gs_job_free(struct gs_job *job);

/* Takes the job, unless it fails. A channel's publishes are made in the order given. */
int gs_completion_submit(struct gs_job *job);
/* Waits until one of a channel's counts of jobs is 0, and the completion thread has let go of the channel. */
void gs_completion_wait(_Atomic uint32_t *jobs);

#endif
