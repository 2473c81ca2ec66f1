// SPDX-License-Identifier: MIT
/*
 * A closed handle waits in a queue behind a fence. Once that has passed, any call that comes by frees
 * it if that is quick. The rest is left to a thread, which runs only while a queue has entries.
 *
 * Two properties of CUDA shape this. Fencing a whole context breaks a graph capture in any thread, so
 * only the program's own calls make fences. And unpinning waits for the kernels that are running, so
 * only the thread and gpushare_pool_collect() unpin.
 */
#include <stdlib.h>

#include "base/thread.h"
#include "base/wait.h"
#include "gpu/backend.h"
#include "pool/fork.h"
#include "pool/reclaim.h"
#include "pool/recovery.h"

#define FENCE_POLL_INTERVAL GS_MS
/* An idle handle goes after one to two of these, unless its pool has a time of its own. */
#define IDLE_TIME (600 * GS_MS)

TAILQ_HEAD(queue, gs_holding);

/* One stack for the process, taken whole: a handle may be dropped after its pool was closed. */
static _Atomic(struct gs_holding *) dropped;

/* Held by whoever takes handles off the queues and frees them. It comes before every other lock. */
static pthread_mutex_t working = PTHREAD_MUTEX_INITIALIZER;
/* The thread is in a call that may keep the driver from answering any other. */
static _Atomic bool unpinning;
static _Atomic bool
	thread_is_busy; /* set before it reads `exiting`, which stop_at_exit() sets first */
static _Atomic bool any_fenced; /* a hint, which spares most calls the mutex */
static _Atomic uint64_t fenced_bytes; /* changed under the mutex */
static _Thread_local bool is_capturing;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER; /* all that follows */
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static struct queue fenced = TAILQ_HEAD_INITIALIZER(fenced); /* by due time, as are the next */
static struct queue slow = TAILQ_HEAD_INITIALIZER(slow); /* past their fence, left to the thread */
static struct queue idle = TAILQ_HEAD_INITIALIZER(idle);
static int64_t wakes_at; /* when the thread will next look; 0 if it is not running */
static bool exiting, exit_handler_set;

static void *run(void *unused);

/* CUDA is torn down next, and the thread must be out of it. */
static void stop_at_exit(void)
{
	pthread_mutex_lock(&mutex);
	exiting = true;
	pthread_mutex_unlock(&mutex);
	while (thread_is_busy)
		gs_nap(0);
}

/* With the mutex: sees to it that the thread looks at the queues by @time. */
static int look_by(int64_t time)
{
	pthread_t thread;
	int err;

	if (wakes_at) {
		if (wakes_at > time)
			pthread_cond_signal(&changed);
		return 0;
	}
	if (!exit_handler_set)
		exit_handler_set = !atexit(stop_at_exit);
	err = exit_handler_set ? gs_thread_start(&thread, run, NULL) : gs_fail_memory();
	if (err)
		return err;
	pthread_detach(thread);
	wakes_at = time;
	return 0;
}

/* With the mutex. The place is nearly always at the end. */
static void insert_in_order(struct queue *queue, struct gs_holding *holding)
{
	struct gs_holding *before = TAILQ_LAST(queue, queue);

	while (before && before->due > holding->due)
		before = TAILQ_PREV(before, queue, in_queue);
	if (before)
		TAILQ_INSERT_AFTER(queue, before, holding, in_queue);
	else
		TAILQ_INSERT_HEAD(queue, holding, in_queue);
}

/* Fails, and queues nothing, if there can be no thread. */
static int enqueue(struct queue *queue, struct gs_holding *holding, int64_t delay)
{
	int err;

	holding->due = gs_now() + delay;
	pthread_mutex_lock(&mutex);
	err = look_by(holding->due);
	if (!err)
		insert_in_order(queue, holding);
	if (!err && queue == &fenced)
		fenced_bytes += holding->size;
	any_fenced = !TAILQ_EMPTY(&fenced);
	pthread_mutex_unlock(&mutex);
	return err;
}

/* This and dequeue() need `working`, so that nobody else takes the entry in between. */
static struct gs_holding *first_in(struct queue *queue)
{
	struct gs_holding *holding;

	pthread_mutex_lock(&mutex);
	holding = exiting ? NULL : TAILQ_FIRST(queue);
	pthread_mutex_unlock(&mutex);
	return holding;
}

static void dequeue(struct queue *queue, struct gs_holding *holding)
{
	pthread_mutex_lock(&mutex);
	TAILQ_REMOVE(queue, holding, in_queue);
	if (queue == &fenced)
		fenced_bytes -= holding->size;
	any_fenced = !TAILQ_EMPTY(&fenced);
	pthread_mutex_unlock(&mutex);
}

/* Work that has failed will never run, which serves as well. */
static bool has_passed(struct gs_holding *holding)
{
	if (holding->fence) {
		if (!gs_backend()->fence_query(holding->fence))
			return false;
		gs_backend()->fence_free(holding->fence);
		holding->fence = NULL;
	}
	holding->gpu_is_done = true;
	return true;
}

/* With `working`, for a handle that has passed its fence. */
static bool free_if_quick(struct gs_holding *holding)
{
	bool (*prepare)(struct gs_holding * holding) = holding->ops->prepare_quick_free;

	if (holding->ops->gpu_address(holding) && !(prepare && prepare(holding)))
		return false;
	gs_holding_destroy(holding);
	return true;
}

/* With `working`. */
static void finish_fenced(void)
{
	struct gs_holding *holding;

	while ((holding = first_in(&fenced)) && has_passed(holding)) {
		dequeue(&fenced, holding);
		if (!free_if_quick(holding) && enqueue(&slow, holding, 0))
			gs_holding_destroy(holding);
	}
}

/* Returns whether @holding, which may be NULL, takes CUDA calls. A process may never make one. */
static bool prepare_thread_for(struct gs_holding *holding)
{
	if (!holding || !holding->ops->gpu_address(holding))
		return false;
	gs_backend()->allow_during_capture();
	return true;
}

/* With `working`. Returns whether there was anything to do. */
static bool finish_one_slowly(void)
{
	struct gs_holding *holding = first_in(&slow);

	if (holding) {
		dequeue(&slow, holding);
	} else {
		holding = first_in(&idle);
		if (!holding || holding->due > gs_now())
			return false;
		dequeue(&idle, holding);
		if (holding->ops->was_used(holding) && !gs_reclaim_when_idle(holding))
			return true;
	}
	unpinning = prepare_thread_for(holding);
	gs_holding_destroy(holding);
	unpinning = false;
	return true;
}

/* With the mutex. A step of the real-time clock only makes one sleep shorter or longer. */
static void sleep_until(int64_t time)
{
	time += gs_clock(CLOCK_REALTIME) - gs_now();
	pthread_cond_timedwait(&changed, &mutex,
			       &(struct timespec){ time / GS_SECOND, time % GS_SECOND });
}

/* Returns false if the thread is no longer needed. */
static bool sleep_until_due(void)
{
	bool needed;

	pthread_mutex_lock(&mutex);
	needed = !exiting && !(TAILQ_EMPTY(&fenced) && TAILQ_EMPTY(&slow) && TAILQ_EMPTY(&idle));
	if (!needed) {
		wakes_at = 0;
	} else if (TAILQ_EMPTY(&slow)) {
		wakes_at = TAILQ_EMPTY(&fenced) ? TAILQ_FIRST(&idle)->due :
						  gs_now() + FENCE_POLL_INTERVAL;
		sleep_until(wakes_at);
	}
	pthread_mutex_unlock(&mutex);
	return needed;
}

static void *run(void *unused)
{
	pthread_setname_np(pthread_self(), "gpushare-free");

	for (bool busy = true; busy || sleep_until_due();) {
		pthread_mutex_lock(&working);
		thread_is_busy = true;
		prepare_thread_for(first_in(&fenced));
		finish_fenced();
		busy = finish_one_slowly();
		thread_is_busy = false;
		pthread_mutex_unlock(&working);
	}
	return unused;
}

void gs_reclaim_later(struct gs_holding *holding)
{
	holding->next_dropped = atomic_load(&dropped);
	while (!atomic_compare_exchange_weak(&dropped, &holding->next_dropped, holding))
		;
}

bool gs_reclaim_is_due(const struct gpushare_pool *pool)
{
	return dropped || pool->needs_collect;
}

int gs_reclaim_when_idle(struct gs_holding *holding)
{
	int64_t time = holding->pool ? holding->pool->idle_time : 0;

	return enqueue(&idle, holding, time ?: IDLE_TIME);
}

void gpushare_pool_set_idle_time(struct gpushare_pool *pool, int64_t time)
{
	pool->idle_time = time > 0 ? time : 0;
}

void gpushare_set_capturing(int capturing)
{
	is_capturing = capturing;
}

void gs_reclaim_now(struct gs_holding *holding)
{
	gs_holding_unlist(holding);
	if (!pthread_mutex_trylock(&working)) {
		holding->ops->prepare_quick_free(holding);
		pthread_mutex_unlock(&working);
	}
	gs_holding_destroy(holding);
}

static void free_name(struct gs_holding *holding)
{
	if (holding->hold)
		gs_hold_close(holding->pool->store, holding->hold);
}

/* Without a fence that covers every context, or a thread, the only safe way is to wait here. */
void gs_reclaim_after_gpu(struct gs_holding *holding)
{
	void *address = holding->ops->gpu_address(holding);
	bool freed = false;

	gs_holding_unlist(holding);
	if (!address || gs_backend()->has_met_own_context() ||
	    gs_backend()->fence_all(address, &holding->fence)) {
		gs_holding_destroy(holding);
		return;
	}
	if (has_passed(holding) && !pthread_mutex_trylock(&working)) {
		freed = free_if_quick(holding);
		pthread_mutex_unlock(&working);
	}
	if (freed)
		return;
	free_name(holding);
	if (!enqueue(&fenced, holding, FENCE_POLL_INTERVAL))
		return;
	while (!has_passed(holding))
		gs_nap(FENCE_POLL_INTERVAL);
	gs_holding_destroy(holding);
}

static void for_each_dropped(void (*finish)(struct gs_holding *holding))
{
	struct gs_holding *holding = gs_hint(dropped) ? atomic_exchange(&dropped, NULL) : NULL,
			  *next;

	for (; holding; holding = next) {
		next = holding->next_dropped;
		finish(holding);
	}
}

static void start_reclaiming(struct gs_holding *holding)
{
	if (!unpinning) {
		gs_reclaim_after_gpu(holding);
		return;
	}
	free_name(holding);
	gs_reclaim_later(holding);
}

void gs_reclaim_poll(struct gpushare_pool *pool)
{
	if (is_capturing)
		return;
	if (pool && !unpinning)
		gs_holdings_collect(pool);
	for_each_dropped(start_reclaiming);
	if (gs_hint(any_fenced) && !pthread_mutex_trylock(&working)) {
		finish_fenced();
		pthread_mutex_unlock(&working);
	}
}

int gpushare_pool_throttle(struct gpushare_pool *pool, uint64_t limit, int64_t timeout)
{
	int64_t start = gs_now(), deadline = gs_deadline(timeout);

	for (;;) {
		gs_reclaim_poll(pool);
		if (fenced_bytes <= limit || is_capturing)
			return 0;
		if (gs_now() >= deadline)
			return gs_fail_fast(timeout ? ETIMEDOUT : EAGAIN,
					    "the GPU is still behind");
		if (gs_nap(gs_now() - start))
			return gs_fail_fast(EINTR, "interrupted by a signal");
	}
}

/* With `working`. Frees a queue's handles, or only those of @pool if that is not NULL. */
static void drain(struct queue *queue, const struct gpushare_pool *pool)
{
	struct gs_holding *holding, *next;

	for (holding = first_in(queue); holding; holding = next) {
		pthread_mutex_lock(&mutex);
		next = TAILQ_NEXT(holding, in_queue);
		pthread_mutex_unlock(&mutex);
		/* One that belongs to no pool goes when it has nothing left to do. */
		if (pool &&
		    (holding->pool ? holding->pool != pool : holding->ops->was_used(holding)))
			continue;
		for (int64_t start = gs_now(); !has_passed(holding);)
			gs_nap(gs_now() - start);
		dequeue(queue, holding);
		gs_holding_destroy(holding);
	}
}

void gs_reclaim_all(struct gpushare_pool *pool)
{
	for_each_dropped(gs_holding_free);
	pthread_mutex_lock(&working);
	drain(&fenced, NULL);
	drain(&slow, NULL);
	drain(&idle, pool);
	pthread_mutex_unlock(&working);
	/* The thread may have nothing left to wait for. */
	pthread_mutex_lock(&mutex);
	pthread_cond_signal(&changed);
	pthread_mutex_unlock(&mutex);
}

void gpushare_pool_collect(struct gpushare_pool *pool)
{
	gs_holdings_collect(pool);
	gs_reclaim_all(pool);
}

void gpushare_pool_drop(struct gpushare_pool *pool)
{
	if (!pool)
		return;
	pool->closed = true;
	gs_pool_put(pool);
}

void gpushare_pool_close(struct gpushare_pool *pool)
{
	if (pool)
		gpushare_pool_collect(pool);
	gpushare_pool_drop(pool);
}

/* The holds and fences are the parent's. All that is left for the child to free is its mappings. */
static void reset_in_child(void)
{
	struct gs_holding *holding;

	pthread_mutex_init(&working, NULL);
	pthread_cond_init(&changed, NULL);
	unpinning = false;
	thread_is_busy = false;
	wakes_at = 0;
	fenced_bytes = 0;
	TAILQ_CONCAT(&fenced, &slow, in_queue);
	TAILQ_CONCAT(&fenced, &idle, in_queue);
	TAILQ_FOREACH(holding, &fenced, in_queue) {
		holding->fence = NULL;
		holding->hold = 0;
		holding->size = 0;
		holding->stays_with_parent = true;
		if (holding->ops->after_fork)
			holding->ops->after_fork(holding);
	}
	any_fenced = !TAILQ_EMPTY(&fenced);
}

__attribute__((constructor)) static void add_fork_hook(void)
{
	static struct gs_fork_hook hook = { .mutex = &mutex, .in_child = reset_in_child };

	gs_fork_add_hook(&hook);
}
