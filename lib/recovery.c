// SPDX-License-Identifier: MIT
#include "backing.h"
#include "client.h"
#include "directory.h"
#include "gpumem.h"
#include "recovery.h"
#include "ring.h"
#include "space.h"
#include "wait.h"

/* A sweep probes every client, so a crowded pool is swept less often. */
#define SWEEP_INTERVAL_PER_CLIENT (100 * GS_US)

/* Time to punch a few hundred GiB. Whoever takes longer may be stopped. */
#define SETTLE_TIME (3 * GS_SECOND)

static bool outlives(struct gpushare_pool *pool, const struct gs_record *record, uint32_t hold)
{
	return gs_record_is_kept(record) || record->holds != hold ||
	       gs_hold(pool, hold)->of_record.next ||
	       (record->kind == GS_KIND_SLAB && record->cells.objects);
}

/*
 * Gives a dying record's memory back to the system. That is slow, so the lock is let go: the
 * record stays ours meanwhile, and if we die, whoever recovers us does this again.
 * Returns with the lock unless it fails.
 */
static int scrub(struct gpushare_pool *pool, const struct gs_record *record)
{
	struct gs_range blocks = gs_record_blocks(pool, record), annex = gs_annex_range(record);
	uint64_t gpu_serial = record->flags & GPUSHARE_ON_GPU ? record->serial : 0;
	int err;

	if (!blocks.size && !annex.size && !gpu_serial)
		return 0;
	if (annex.size)
		gs_record_annex(pool, record, 0);
	err = gs_unlock(pool, 0);
	if (!err && blocks.size)
		err = gs_data_punch(pool, blocks.offset, blocks.size);
	if (!err && annex.size)
		err = gs_control_punch(pool, annex.offset, annex.size);
	if (!err && gpu_serial)
		gs_gpumem_freed(pool, gpu_serial);
	return err ? err : gs_lock(pool);
}

/* Ends a hold of ours. Takes over the pool lock from the caller, and lets it go. */
static int release_and_unlock(struct gpushare_pool *pool, uint32_t hold)
{
	for (;;) {
		uint32_t index = gs_hold(pool, hold)->record, emptied;
		struct gs_record *record = gs_record(pool, index);
		int err;

		if (record->creator == hold) {
			gs_directory_unlink(pool, index);
			gs_set32(pool, &record->creator, 0);
		}
		if (outlives(pool, record, hold) || pool->damage) {
			gs_hold_free(pool, hold);
			return gs_unlock(pool, 0);
		}
		gs_directory_unlink(pool, index);
		if (!(record->flags & GS_DYING))
			gs_set32(pool, &pool->control->dying, pool->control->dying + 1);
		gs_set32(pool, &record->flags, record->flags | GS_DYING);
		if (record->kind == GS_KIND_SLAB)
			gs_slab_refile(pool, index);
		if (record->kind == GPUSHARE_KIND_BOOKING)
			gs_event_signal(&pool->control->changed);
		err = scrub(pool, record);
		if (err)
			return err;

		/* An emptied slab is next in line: the hold moves there in the same step. */
		emptied = gs_space_free(pool, record);
		if (emptied)
			gs_hold_move(pool, hold, emptied, pool->self);
		else
			gs_hold_free(pool, hold);
		gs_record_free(pool, index);
		gs_set32(pool, &pool->control->dying, pool->control->dying - 1);
		if (gs_commit(pool) || !emptied) {
			gs_tables_trim(pool);
			return gs_unlock(pool, 0);
		}
	}
}

int gs_recover(struct gpushare_pool *pool, uint32_t id)
{
	struct gs_client *client = &pool->control->clients[gs_id_slot(id)];
	uint32_t state = id | GS_CLIENT_IN_USE;

	for (;;) {
		const struct gs_record *record;
		struct gs_ring ring;
		uint32_t hold, index;
		int err = gs_lock(pool);

		if (err)
			return err;
		hold = client->holds;
		if (!hold || atomic_load(&client->state) != state) {
			atomic_compare_exchange_strong(&client->state, &state, id);
			return gs_unlock(pool, 0);
		}
		index = gs_hold(pool, hold)->record;
		record = gs_record(pool, index);
		if (gs_hold(pool, hold)->client != gs_id_slot(id))
			gs_damaged(pool, "a hold is listed under the wrong client");
		/* Before the hold goes: no ring may name an id that a later client could get. */
		if (gs_record_has_ring(record) && !gs_ring_attach(pool, record, &ring))
			gs_ring_recover(&ring, id);
		gs_hold_move(pool, hold, index, pool->self);
		err = release_and_unlock(pool, hold);
		if (err)
			return err;
	}
}

uint32_t gs_dead_keeper_of(struct gpushare_pool *pool, uint32_t index)
{
	const struct gs_record *record = gs_record(pool, index);
	uint32_t hold = record->creator ? record->creator : record->holds, id;

	if (!hold || gs_record_is_kept(record))
		return 0;
	id = gs_client_in(pool, gs_hold(pool, hold)->client);
	if (!id)
		gs_damaged(pool, "a hold belongs to no client");
	return pool->damage || gs_client_is_alive(pool, id) ? 0 : id;
}

int gs_release(struct gpushare_pool *pool, uint32_t hold)
{
	struct gpushare_ref ref = { 0 };
	const struct gs_record *record;
	bool look_again;
	int err = gs_lock(pool);

	if (err)
		return err;
	ref.index = gs_hold(pool, hold)->record;
	record = gs_record(pool, ref.index);
	ref.serial = record->serial;
	look_again = !gs_record_is_kept(record) && outlives(pool, record, hold);
	err = release_and_unlock(pool, hold);

	while (!err && look_again) {
		uint32_t dead;

		err = gs_lock(pool);
		if (err)
			break;
		dead = gs_record_by_ref(pool, &ref) ? gs_dead_keeper_of(pool, ref.index) : 0;
		err = gs_unlock(pool, 0);
		if (err || !dead)
			break;
		err = gs_recover(pool, dead);
	}
	return err;
}

int gs_sweep(struct gpushare_pool *pool)
{
	uint32_t limit = gs_client_limit(pool);

	for (uint32_t slot = 0; slot < limit; slot++) {
		uint32_t id = gs_client_in(pool, slot);
		int err = id && !gs_client_is_alive(pool, id) ? gs_recover(pool, id) : 0;

		if (err)
			return err;
	}
	atomic_store_explicit(&pool->control->swept_at, gs_now(), memory_order_relaxed);
	return 0;
}

int gs_settle(struct gpushare_pool *pool)
{
	for (int64_t deadline = gs_deadline(SETTLE_TIME);;) {
		int dying = gs_sweep(pool);

		if (!dying)
			dying = gs_lock(pool);
		if (!dying)
			dying = gs_unlock(pool, pool->control->dying != 0);
		if (dying <= 0 || gs_now() > deadline)
			return dying < 0 ? dying : 0;
		nanosleep(&(struct timespec){ .tv_nsec = GS_MS }, NULL);
	}
}

int gs_sweep_if_due(struct gpushare_pool *pool)
{
	int64_t interval = gs_client_limit(pool) * SWEEP_INTERVAL_PER_CLIENT;

	return gs_is_due(&pool->control->swept_at, gs_now(), interval) ? gs_sweep(pool) : 0;
}
