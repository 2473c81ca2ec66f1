// SPDX-License-Identifier: MIT
/* Resizing an object that only its creator has seen. */
#include <string.h>

#include "backing.h"
#include "bitmap.h"
#include "object.h"
#include "recovery.h"
#include "space.h"

#define GAP_FACTOR 3ULL /* times the size of the object */
#define GAPS_PER_RUN 8

/* Takes the pool lock if the object may be resized. */
static int lock_resizable(struct gpushare_object *object)
{
	struct gpushare_pool *pool = object->pool;
	const struct gs_record *record;
	int err = gs_object_lock(object);

	if (err)
		return err;
	record = gs_record(pool, object->ref.index);
	if (record->kind != GPUSHARE_KIND_OBJECT || record->dtype != GPUSHARE_BYTES ||
	    (record->flags & (GPUSHARE_UNPUBLISHED | GPUSHARE_ADOPT | GPUSHARE_ON_GPU)) !=
		    GPUSHARE_UNPUBLISHED)
		err = gs_fail(EINVAL, "only unpublished plain bytes in host memory can be resized");
	else if (record->holds != object->holding.hold ||
		 gs_hold(pool, record->holds)->of_record.next)
		err = gs_fail(EBUSY, "it has other holders");
	return err ? gs_negative(gs_unlock(pool, err)) : 0;
}

/* Sets the size and the blocks that the record owns; -EAGAIN if they are not free. */
static int set_extent(struct gpushare_object *object, uint64_t size, uint64_t span)
{
	struct gpushare_pool *pool = object->pool;
	struct gs_record *record;
	int err = lock_resizable(object);

	if (err)
		return err;
	record = gs_record(pool, object->ref.index);
	if (!gs_space_resize(pool, record, span / GS_BLOCK))
		return gs_unlock(pool, -EAGAIN);
	gs_set64(pool, &record->size, size);
	return gs_unlock(pool, 0);
}

/* Blocks are owned before they are committed and punched before they are given up. */
static int resize_in_place(struct gpushare_object *object, uint64_t size)
{
	struct gs_extent extent = object->view->extent;
	struct gpushare_pool *pool = object->pool;
	uint64_t old = extent.size, span = gs_round_up(size, GS_BLOCK);
	struct gs_view *view;
	int err = span > old ? gs_data_check_room(pool, span - old) : 0;

	extent.size = span;
	if (!err)
		err = gs_view_get(pool, &extent, false, false, &view);
	if (err)
		return err;
	err = set_extent(object, size, gs_max(old, span));
	if (!err && span > old) {
		err = gs_data_fill(pool, view->base + old, extent.offset + old, span - old, false);
		if (err && !gs_data_punch(pool, extent.offset + old, span - old))
			set_extent(object, object->size, old);
	}
	if (err) {
		gs_view_put(pool, view);
		return err;
	}
	gs_view_put(pool, object->view);
	if (size > object->size)
		memset(view->base + object->size, 0, gs_min(size, old) - object->size);
	object->view = view;
	object->data = view->base;
	object->size = size;
	/* If this fails, the object merely owns more than it uses until it goes. */
	if (span < old && !gs_data_punch(pool, extent.offset + span, old - span))
		set_extent(object, size, span);
	return 0;
}

static void give_place(struct gpushare_pool *pool, struct gs_record *to,
		       const struct gs_record *from)
{
	gs_set64(pool, &to->size, from->size);
	gs_set64(pool, &to->offset, from->offset);
	gs_set32(pool, &to->slab, from->slab);
	gs_set32(pool, &to->blocks, from->blocks);
}

/*
 * Asks for a place with a gap on both sides. In the first place that fits, growing objects would
 * keep blocking each other; with gaps in proportion to their size, they move ever more rarely.
 * A gap splits a free run, so it takes only a small part of the longest.
 */
static int ask_for_room(struct gpushare_pool *pool, struct gs_record *model)
{
	uint64_t blocks = gs_round_up(model->size, GS_BLOCK) / GS_BLOCK, gap, first;
	const uint64_t *map = pool->control->block_map, total = gs_pool_blocks(pool);
	int err = gs_lock(pool);

	if (err)
		return err;
	gap = gs_bitmap_longest(map, total, GAP_FACTOR * blocks * GAPS_PER_RUN) / GAPS_PER_RUN;
	first = gs_bitmap_find(map, total, gap + blocks + gap);
	if (first < total)
		model->offset = (first + gap) * GS_BLOCK;
	return gs_unlock(pool, 0);
}

/* Makes a second object, copies, trades places with it and lets it go. */
static int relocate(struct gpushare_object *object, uint64_t size, bool blocked)
{
	struct gs_record model = { .kind = GPUSHARE_KIND_OBJECT,
				   .flags = GPUSHARE_UNPUBLISHED,
				   .size = size };
	struct gpushare_pool *pool = object->pool;
	struct gpushare_object other = { .pool = pool };
	int err = blocked ? ask_for_room(pool, &model) : 0;

	if (!err)
		err = gs_object_create(&other, &model, false, 0);
	if (err)
		return err;
	gpushare_copy(other.data, object->data, gs_min(size, object->size));
	err = lock_resizable(object);
	if (!err) {
		struct gs_record *mine = gs_record(pool, object->ref.index), before = *mine;
		struct gs_record *theirs = gs_record(pool, other.ref.index);
		struct gs_view *view = object->view;

		give_place(pool, mine, theirs);
		give_place(pool, theirs, &before);
		if (!gs_commit(pool)) {
			object->view = other.view;
			object->data = other.data;
			object->size = other.size;
			object->offset = other.offset;
			other.view = view;
		}
		err = gs_unlock(pool, 0);
	}
	gs_object_unbind(&other);
	return err;
}

int gpushare_object_resize(struct gpushare_object *object, uint64_t size)
{
	bool keeps_extent;
	int err = lock_resizable(object);

	/* The other holders may be forked children that are long gone. */
	if (err == -EBUSY && !gs_sweep(object->pool))
		err = lock_resizable(object);
	if (err)
		return gs_explain(err, "cannot resize the object");
	keeps_extent = gs_record(object->pool, object->ref.index)->blocks && size > GS_SMALL_MAX &&
		       size <= object->pool->size;
	err = gs_unlock(object->pool, 0);
	if (err || size == object->size)
		return err;
	if (gs_view_on_gpu(object->view))
		gs_cuda()->wait_all(object->view->base);
	err = keeps_extent ? resize_in_place(object, size) : -EAGAIN;
	/* The dead may be keeping the memory. */
	if ((err == -ENOSPC || err == -ENOMEM) && !gs_settle(object->pool))
		err = resize_in_place(object, size);
	if (err == -EAGAIN)
		err = relocate(object, size, keeps_extent);
	return err ? gs_explain(err, "cannot resize the object to %s", GS_SIZE(size)) : 0;
}
