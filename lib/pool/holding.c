// SPDX-License-Identifier: MIT
/* The handles that keep a pool open, and their holds. */
#include "pool/holding.h"
#include "pool/recovery.h"
#include "store/client.h"
#include "store/table.h"

void gs_holding_add(struct gs_holding *holding, const struct gs_holding_ops *ops)
{
	struct gpushare_pool *pool = holding->pool;

	holding->ops = ops;
	if (!pool)
		return;
	gs_pool_get(pool);
	pthread_mutex_lock(&pool->store->mutex);
	LIST_INSERT_HEAD(&pool->holdings, holding, link);
	pthread_mutex_unlock(&pool->store->mutex);
}

void gs_holding_unlist(struct gs_holding *holding)
{
	if (!holding->pool)
		return;
	pthread_mutex_lock(&holding->pool->store->mutex);
	LIST_REMOVE(holding, link);
	pthread_mutex_unlock(&holding->pool->store->mutex);
}

void gs_holding_destroy(struct gs_holding *holding)
{
	struct gpushare_pool *pool = holding->pool;

	holding->ops->free(holding);
	if (pool)
		gs_pool_put(pool);
}

void gs_holding_free(struct gs_holding *holding)
{
	gs_holding_unlist(holding);
	gs_holding_destroy(holding);
}

int gs_holding_ensure_hold(struct gs_holding *holding)
{
	struct gs_store *store = holding->pool->store;
	int hold;

	if (holding->hold)
		return 0;
	hold = gs_lock(store);
	if (hold)
		return hold;
	if (!holding->hold)
		hold = gs_hold_new(store, holding->record, store->self, false);
	if (hold > 0 && !gs_commit(store))
		holding->hold = hold;
	return gs_unlock(store, hold < 0 ? hold : 0);
}

void gs_holding_release(struct gs_holding *holding)
{
	struct gpushare_pool *pool = holding->pool;
	struct gs_store *store = pool->store;

	if (!holding->lent ||
	    !(pool->lent_own_anchor || gs_client_has_borrowers(store, store->self))) {
		gs_release(store, holding->hold);
		return;
	}
	gs_hold_close(store, holding->hold);
	if (!pool->lent_own_anchor)
		gs_hold_abandon(store, holding->hold);
	gs_ensure_keeper(store);
}

void gs_holdings_collect(struct gpushare_pool *pool)
{
	struct gs_chore *chores = NULL, **last = &chores, *next;
	struct gs_holding *holding;

	if (!pool->needs_collect || !atomic_exchange(&pool->needs_collect, false))
		return;
	pthread_mutex_lock(&pool->store->mutex);
	LIST_FOREACH(holding, &pool->holdings, link)
		if (holding->ops->collect && (*last = holding->ops->collect(holding)))
			last = &(*last)->next;
	pthread_mutex_unlock(&pool->store->mutex);
	for (; chores; chores = next) {
		next = chores->next;
		chores->run(chores);
	}
}
