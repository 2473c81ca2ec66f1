// SPDX-License-Identifier: MIT
/*
 * A forked child must hold what it inherits from its first instruction, though its parent may
 * close everything at once. So the parent makes the child's client before the fork, and the child
 * inherits the page that anchors it. If the fork fails, that client is simply dead.
 */
#include "channel.h"
#include "client.h"
#include "fork.h"
#include "helper.h"
#include "recovery.h"
#include "table.h"
#include "view.h"

uint32_t gs_process_epoch = 1;

static pthread_mutex_t process_mutex = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, gpushare_pool) pools;

static int copy_holds(struct gpushare_pool *pool)
{
	struct gs_holding *holding;
	int err = gs_lock_control(pool);

	if (err)
		return err;
	LIST_FOREACH(holding, &pool->holdings, link) {
		uint32_t index = holding->hold ? gs_hold(pool, holding->hold)->record : 0;
		int hold = 0;

		if (index && !(gs_record(pool, index)->flags & GPUSHARE_ON_GPU))
			hold = gs_hold_new(pool, index, pool->child, false);
		err = hold < 0 ? hold : gs_commit(pool);
		if (err)
			break;
		holding->for_child = hold;
	}
	return gs_unlock_control(pool, err);
}

static void before_fork(void)
{
	struct gpushare_pool *pool;
	int saved_errno = errno;

	pthread_mutex_lock(&process_mutex);
	LIST_FOREACH(pool, &pools, link) {
		/* Children that only exec would otherwise pile up, each with its holds. */
		bool made = gs_client_has_its_fd(pool) && !gs_sweep_if_due(pool) &&
			    !gs_client_create_anchored(pool, &pool->child, &pool->child_anchor);

		pthread_mutex_lock(&pool->mutex);
		if (!made || copy_holds(pool))
			pool->child = 0;
	}
	errno = saved_errno;
}

static void in_parent(void)
{
	struct gpushare_pool *pool;

	LIST_FOREACH(pool, &pools, link) {
		gs_anchor_drop(pool->child_anchor);
		pool->child_anchor = NULL;
		pthread_mutex_unlock(&pool->mutex);
	}
	pthread_mutex_unlock(&process_mutex);
}

static void become_child(struct gpushare_pool *pool)
{
	struct gs_holding *holding;

	pool->self = pool->child;
	pool->anchor = pool->child_anchor;
	pool->child_anchor = NULL;
	pool->spare_slabs[0] = pool->spare_slabs[1] = 0;
	if (pool->self && !gs_anchor_keep(pool->anchor)) {
		gs_client_describe(pool, pool->self);
	} else {
		/* We hold nothing, so a fault is better than touching memory that may be reused. */
		gs_anchor_drop(pool->anchor);
		pool->anchor = NULL;
		pool->self = 0;
		gs_views_revoke(pool);
	}
	LIST_FOREACH(holding, &pool->holdings, link) {
		holding->hold = pool->self ? holding->for_child : 0;
		if (holding->channel)
			gs_channel_reset_in_child(holding->channel);
	}
}

static void in_child(void)
{
	struct gpushare_pool *pool;

	gs_process_epoch++;
	gs_views_reset_in_child();
	gs_helper_reset_in_child();
	LIST_FOREACH(pool, &pools, link) {
		become_child(pool);
		pthread_mutex_unlock(&pool->mutex);
	}
	pthread_mutex_unlock(&process_mutex);
}

static int install_result;

static void install(void)
{
	install_result = pthread_atfork(before_fork, in_parent, in_child);
}

int gs_process_lock(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, install);
	if (install_result)
		return gs_fail_memory();
	pthread_mutex_lock(&process_mutex);
	return 0;
}

void gs_process_unlock(void)
{
	pthread_mutex_unlock(&process_mutex);
}

void gs_process_add_pool(struct gpushare_pool *pool)
{
	LIST_INSERT_HEAD(&pools, pool, link);
}

void gs_process_remove_pool(struct gpushare_pool *pool)
{
	LIST_REMOVE(pool, link);
}
