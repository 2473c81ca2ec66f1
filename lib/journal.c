// SPDX-License-Identifier: MIT
#include <sys/mman.h>

#include "bitmap.h"
#include "client.h"
#include "journal.h"
#include "wait.h"

#define LOCK_SPINS 200
#define LOCK_SLICE (10 * GS_MS)
#define EXPOSE_STEP (64ULL << 10) /* a whole number of pages on every CPU */

static _Thread_local const char *last_damage = "";

const char *gs_last_damage(void)
{
	return last_damage;
}

int gs_fail_damaged(const struct gpushare_pool *pool, const char *what)
{
	last_damage = what;
	return gs_fail(EUCLEAN,
		       "%s is damaged (%s); `gpushare check` tells more, and `gpushare destroy` "
		       "clears it",
		       gs_pool_name(pool), what);
}

int gs_damaged(struct gpushare_pool *pool, const char *what)
{
	if (!pool->damage)
		pool->damage = what;
	return -EUCLEAN;
}

/*
 * The control file is mapped PROT_NONE and opened up as it is used. Otherwise mlockall(), which
 * real-time programs call, would fill in all of its holes.
 */
void *gs_control_at(struct gpushare_pool *pool, uint64_t offset, uint64_t size)
{
	static const uint64_t starts[GS_AREAS + 1] = { 0, GS_RECORDS_AT, GS_HOLDS_AT, GS_HEAP_AT,
						       GPUSHARE_CONTROL_SIZE };
	char *base = (char *)pool->control;
	int area = GS_AREA_HEAP;
	uint64_t end;

	while (offset < starts[area])
		area--;
	if (offset >= starts[area + 1] || size > starts[area + 1] - offset) {
		gs_damaged(pool, "an offset is out of range");
		return NULL;
	}
	end = offset + size - starts[area];
	if (end > pool->exposed[area]) {
		end = gs_round_up(end, EXPOSE_STEP);
		if (mprotect(base + starts[area], end, PROT_READ | PROT_WRITE)) {
			gs_damaged(pool, "this process cannot map more of it");
			return NULL;
		}
		pool->exposed[area] = end;
	}
	return base + offset;
}

static void undo(struct gpushare_pool *pool, struct gs_undo entry)
{
	uint64_t size = entry.kind == GS_UNDO_U32 ? 4 : 8;
	bool bits = entry.kind == GS_UNDO_SET_BITS || entry.kind == GS_UNDO_CLEAR_BITS;
	void *field;

	if (entry.kind < GS_UNDO_U32 || entry.kind > GS_UNDO_CLEAR_BITS || entry.at % size ||
	    entry.at < offsetof(struct gs_control, serial) ||
	    (bits && (entry.value > GS_BLOCKS_MAX || entry.bits > GS_BLOCKS_MAX))) {
		gs_damaged(pool, "its journal is malformed");
		return;
	}
	if (bits)
		size = gs_round_up(entry.value + entry.bits, 64) / 8;
	field = gs_control_at(pool, entry.at, size);
	if (!field)
		return;
	if (bits)
		gs_bitmap_fill(field, entry.value, entry.bits, entry.kind == GS_UNDO_CLEAR_BITS);
	else if (entry.kind == GS_UNDO_U32)
		*(uint32_t *)field = entry.value;
	else
		*(uint64_t *)field = entry.value;
}

/*
 * Death keeps every store that was executed, so the journal needs only the compiler's ordering:
 * the next holder gets the lock from us or from the kernel's word that we are gone.
 */
static void set_length(struct gs_control *control, uint32_t length)
{
	atomic_signal_fence(memory_order_seq_cst);
	atomic_store_explicit(&control->journal_length, length, memory_order_relaxed);
	atomic_signal_fence(memory_order_seq_cst);
}

static uint32_t get_length(struct gs_control *control)
{
	return atomic_load_explicit(&control->journal_length, memory_order_relaxed);
}

/* Repeatable: an entry is dropped only after it is undone. */
static void roll_back(struct gpushare_pool *pool)
{
	struct gs_control *control = pool->control;
	uint32_t length = get_length(control);

	if (length > GS_JOURNAL_MAX) {
		gs_damaged(pool, "its journal is too long");
		return;
	}
	while (length--) {
		undo(pool, control->journal[length]);
		set_length(control, length);
	}
}

/* Returns whether the store may go ahead. */
static bool log_undo(struct gpushare_pool *pool, uint32_t kind, void *field, uint64_t value,
		     uint64_t bits)
{
	struct gs_control *control = pool->control;
	uint32_t length = get_length(control);

	if (length >= GS_JOURNAL_MAX)
		gs_damaged(pool, "its journal is full");
	if (pool->damage)
		return false;
	control->journal[length] =
		(struct gs_undo){ kind, (uintptr_t)field - (uintptr_t)control, value, bits };
	set_length(control, length + 1);
	return true;
}

void gs_set32(struct gpushare_pool *pool, uint32_t *field, uint32_t value)
{
	if (*field != value && log_undo(pool, GS_UNDO_U32, field, *field, 0))
		*field = value;
}

void gs_set64(struct gpushare_pool *pool, uint64_t *field, uint64_t value)
{
	if (*field != value && log_undo(pool, GS_UNDO_U64, field, *field, 0))
		*field = value;
}

void gs_set_bits(struct gpushare_pool *pool, uint64_t *map, uint64_t first, uint64_t count,
		 bool value)
{
	if (gs_bitmap_next(map, first, first + count, value) != first + count)
		gs_damaged(pool, "a map of free space is wrong");
	if (log_undo(pool, value ? GS_UNDO_SET_BITS : GS_UNDO_CLEAR_BITS, map, first, count))
		gs_bitmap_fill(map, first, count, value);
}

int gs_commit(struct gpushare_pool *pool)
{
	if (pool->damage) {
		roll_back(pool);
		return -EUCLEAN;
	}
	if (get_length(pool->control))
		set_length(pool->control, 0);
	return 0;
}

/* Its acquire pairs with the exchange in gs_unlock_control(). */
static void take_lock(struct gpushare_pool *pool)
{
	_Atomic uint32_t *lock = &pool->control->lock;
	uint32_t mine = pool->self;

	for (int spins = 0;; spins++) {
		uint32_t word = atomic_load_explicit(lock, memory_order_relaxed);
		uint32_t owner = word & GS_ID_MASK;

		if (owner && spins < LOCK_SPINS) {
			gs_relax();
			continue;
		}
		/* Our own threads queue on the mutex, so our id here is as stale as a dead one. */
		if (!owner || owner == pool->self || !gs_client_is_alive(pool, owner)) {
			if (atomic_compare_exchange_strong(lock, &word,
							   mine | (word & GS_LOCK_WAITERS)))
				return;
		} else if (atomic_compare_exchange_strong(lock, &word, word | GS_LOCK_WAITERS)) {
			gs_futex_wait(lock, word | GS_LOCK_WAITERS, LOCK_SLICE);
			mine |= GS_LOCK_WAITERS; /* others may still sleep */
		}
	}
}

int gs_lock_control(struct gpushare_pool *pool)
{
	if (!pool->self)
		return gs_fail_orphan();
	take_lock(pool);
	pool->damage = NULL;
	roll_back(pool);
	return pool->damage ? gs_negative(gs_unlock_control(pool, 0)) : 0;
}

int gs_unlock_control(struct gpushare_pool *pool, int err)
{
	if (err < 0)
		roll_back(pool);
	else
		gs_commit(pool);
	if (atomic_exchange(&pool->control->lock, 0) & GS_LOCK_WAITERS)
		gs_futex_wake(&pool->control->lock, 1);
	return pool->damage ? gs_fail_damaged(pool, pool->damage) : err;
}

int gs_lock(struct gpushare_pool *pool)
{
	int err;

	pthread_mutex_lock(&pool->mutex);
	err = gs_lock_control(pool);
	if (err)
		pthread_mutex_unlock(&pool->mutex);
	return err;
}

int gs_unlock(struct gpushare_pool *pool, int err)
{
	err = gs_unlock_control(pool, err);
	pthread_mutex_unlock(&pool->mutex);
	return err;
}
