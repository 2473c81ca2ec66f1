// SPDX-License-Identifier: MIT
/*
 * The completion thread polls. A blocking wait on one event would hold up every other stream, and a CUDA host
 * function is slower, stalls its stream, and is skipped after an error.
 */
#include <stdlib.h>
#include <sys/prctl.h>

#include "channel/completion.h"
#include "base/thread.h"

/* A stream of jobs should not pay for a wake-up each. */
#define LINGER (500 * GS_US)

TAILQ_HEAD(jobs, gs_job);

static struct {
	pthread_mutex_t mutex; /* all of this, and the last store to a channel's counts */
	pthread_cond_t submitted, finished;
	struct jobs incoming;
	pthread_t thread;
	bool running, stopping, registered;
} completion = {
	.mutex = PTHREAD_MUTEX_INITIALIZER,
	.submitted = PTHREAD_COND_INITIALIZER,
	.finished = PTHREAD_COND_INITIALIZER,
	.incoming = TAILQ_HEAD_INITIALIZER(completion.incoming),
};

struct gs_job *gs_job_new(struct gpushare_channel *channel, size_t count, bool publishes)
{
	struct gs_job *job = malloc(sizeof(*job) + count * sizeof(*job->moves));

	if (!job)
		return NULL;
	*job = (struct gs_job){ .channel = channel, .publishes = publishes, .count = count };
	channel->jobs++;
	channel->publish_jobs += publishes;
	return job;
}

void gs_job_free(struct gs_job *job)
{
	struct gpushare_channel *channel = job->channel;

	if (job->fence)
		gs_backend()->fence_free(job->fence);
	pthread_mutex_lock(&completion.mutex);
	channel->publish_jobs -= job->publishes;
	/*
	 * A receive that waited for our releases may have a final answer now. One whose own fence has
	 * failed must not wake itself.
	 */
	if (!--channel->jobs && job->was_submitted &&
	    (channel->ring.mode == GPUSHARE_LATEST || atomic_load(&channel->ring.header->ending)))
		gs_ring_wake(&channel->ring, GPUSHARE_CONSUMER);
	pthread_cond_broadcast(&completion.finished);
	pthread_mutex_unlock(&completion.mutex);
	free(job);
}

/* After failed GPU work no slot is written any more, but no result can be trusted either. */
static void finish(struct gs_job *job, int failure)
{
	struct gpushare_channel *channel = job->channel;

	for (size_t i = 0; i < job->count; i++) {
		struct gs_move move = job->moves[i];
		int err;

		if (failure && move.action == GS_PUBLISH)
			move.action = GS_ABANDON;
		if (failure && (move.action == GS_RELEASE || move.action == GS_REPLY))
			move.action = GS_REQUEUE;
		err = gs_channel_move(channel, move);
		if (job->publishes && (err || failure))
			channel->job_error = err ? err : failure;
	}
	gs_job_free(job);
}

/* Returns whether any job was done. */
static bool run_pass(struct jobs *jobs, uint64_t pass)
{
	const struct gs_job *behind = NULL;
	struct gs_job *job, *next;
	bool progress = false;

	for (job = TAILQ_FIRST(jobs); job; job = next) {
		int done = 0;

		next = TAILQ_NEXT(job, link);
		/* A stream runs in order, so there is no need to ask about its later events. */
		if (!(job->publishes && job->channel->blocked_in_pass == pass) &&
		    !(behind && behind->stream == job->stream && behind->channel == job->channel)) {
			done = job->fence ? gs_backend()->fence_query(job->fence) : 1;
			behind = done ? behind : job;
		}
		if (done) {
			TAILQ_REMOVE(jobs, job, link);
			finish(job, done < 0 ? done : 0);
			progress = true;
		} else if (job->publishes) {
			job->channel->blocked_in_pass = pass;
		}
	}
	return progress;
}

static void *run(void *unused)
{
	struct jobs jobs = TAILQ_HEAD_INITIALIZER(jobs);
	int64_t last_news = gs_now();
	static uint64_t pass;

	pthread_setname_np(pthread_self(), "gpushare-gpu");
	prctl(PR_SET_TIMERSLACK, 1000UL);
	gs_backend()->allow_during_capture();
	for (;;) {
		bool news, stopping;

		pthread_mutex_lock(&completion.mutex);
		while (TAILQ_EMPTY(&jobs) && TAILQ_EMPTY(&completion.incoming) &&
		       !completion.stopping && gs_now() - last_news > LINGER)
			pthread_cond_wait(&completion.submitted, &completion.mutex);
		news = !TAILQ_EMPTY(&completion.incoming);
		TAILQ_CONCAT(&jobs, &completion.incoming, link);
		stopping = completion.stopping && TAILQ_EMPTY(&jobs);
		pthread_mutex_unlock(&completion.mutex);
		if (stopping)
			return unused;
		if (run_pass(&jobs, ++pass) || news)
			last_news = gs_now();
		else
			gs_nap(gs_now() - last_news);
	}
}

/*
 * A program may exit right after its last publish or release: that message must still go out, and
 * that one must not be delivered again. CUDA is then torn down, and the completion thread must be out of it.
 */
static void stop_at_exit(void)
{
	bool running;

	pthread_mutex_lock(&completion.mutex);
	running = completion.running;
	completion.stopping = running;
	pthread_cond_signal(&completion.submitted);
	pthread_mutex_unlock(&completion.mutex);
	if (running)
		pthread_join(completion.thread, NULL);
}

int gs_completion_submit(struct gs_job *job)
{
	int err = 0;

	pthread_mutex_lock(&completion.mutex);
	if (!completion.registered)
		completion.registered = !atexit(stop_at_exit);
	if (!completion.registered)
		err = gs_fail_memory();
	else if (completion.stopping)
		err = gs_fail(ECANCELED, "the process is exiting");
	else if (!completion.running)
		err = gs_thread_start(&completion.thread, run, NULL);
	if (!err) {
		completion.running = true;
		job->was_submitted = true;
		TAILQ_INSERT_TAIL(&completion.incoming, job, link);
		pthread_cond_signal(&completion.submitted);
	}
	pthread_mutex_unlock(&completion.mutex);
	return err;
}

void gs_completion_wait(_Atomic uint32_t *jobs)
{
	pthread_mutex_lock(&completion.mutex);
	while (*jobs)
		pthread_cond_wait(&completion.finished, &completion.mutex);
	pthread_mutex_unlock(&completion.mutex);
}

/* The parent's jobs are forgotten: their events are not ours to free. */
static void reset_in_child(void)
{
	pthread_cond_init(&completion.submitted, NULL);
	pthread_cond_init(&completion.finished, NULL);
	TAILQ_INIT(&completion.incoming);
	completion.running = false;
	completion.stopping = false;
}

__attribute__((constructor)) static void add_fork_hook(void)
{
	static struct gs_fork_hook hook = { .mutex = &completion.mutex,
					    .in_child = reset_in_child };

	gs_fork_add_hook(&hook);
}
