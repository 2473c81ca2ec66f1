// SPDX-License-Identifier: MIT
/*
 * Making objects. One step under the lock gives the record its place and its creator's hold; the
 * memory is committed outside the lock; publishing is one more step. A creator that dies between
 * them is a dead holder like any other.
 */
#include <stdio.h>
#include <string.h>

#include "backing.h"
#include "directory.h"
#include "object.h"
#include "recovery.h"
#include "space.h"
#include "text.h"
#include "wait.h"

int gs_model_init(struct gs_record *model, uint32_t kind, const char *name, uint32_t flags,
		  int device)
{
	struct gpushare_gpu_info gpu;
	int err = name ? gs_name_check(name) : 0;

	*model = (struct gs_record){ .kind = kind, .flags = flags | GPUSHARE_UNPUBLISHED };
	if (!err && name)
		memcpy(model->name, name, strlen(name) + 1);
	if (!err && flags & GPUSHARE_ON_GPU) {
		err = gpushare_gpu_get_info(device, &gpu);
		if (!err)
			memcpy(model->gpu_uuid, gpu.uuid, sizeof(gpu.uuid));
	}
	return err;
}

static int place(struct gpushare_pool *pool, struct gs_record *record)
{
	int err = 0;

	if (record->kind == GS_KIND_SLAB)
		err = gs_space_take_annex(pool, record, GS_SLAB_MAP_SIZE);
	if (record->kind == GPUSHARE_KIND_CHANNEL)
		err = gs_space_take_annex(pool, record, gs_ring_size(record));
	if (err || record->flags & GPUSHARE_ON_GPU)
		return err;
	if (record->kind == GPUSHARE_KIND_OBJECT && record->size <= GS_SMALL_MAX &&
	    !(record->flags & GPUSHARE_ADOPT))
		return gs_space_take_cells(pool, record);
	return gs_space_take_blocks(pool, record);
}

/* With the pool lock. */
static int reserve(struct gpushare_object *object, const struct gs_record *model,
		   struct gs_binding *binding)
{
	struct gpushare_pool *pool = object->pool;
	int index = gs_record_new(pool, model), err;

	if (index < 0)
		return index;
	err = place(pool, gs_record(pool, index));
	if (err)
		return err;
	if (model->name[0] && !(model->flags & GPUSHARE_REPLACE))
		gs_directory_link(pool, index);
	return gs_object_hold(object, index, binding);
}

/* Without the lock. */
static int fill(struct gpushare_object *object, const struct gs_record *model,
		const struct gs_binding *binding)
{
	const struct gs_extent *extent = &binding->extent;
	struct gpushare_pool *pool = object->pool;
	bool in_slab = extent->serial != object->ref.serial;
	int err = 0;

	if (!in_slab && !extent->on_gpu) {
		/* The dead may be keeping RAM that we are about to need. */
		gs_sweep_if_due(pool);
		err = gs_data_check_room(pool, extent->size + binding->annex_size);
	}
	if (!err && binding->annex_size)
		err = gs_control_commit(pool, binding->annex_at, binding->annex_size);
	if (!err)
		err = gs_object_map(object, binding, false, true);
	if (err || extent->on_gpu)
		return err;
	if (in_slab) {
		/* To the end of its last cell, which a dma-buf shows. */
		memset(object->data, 0,
		       gs_round_up(object->size, gs_cell_size(gs_size_is_coarse(object->size))));
		return 0;
	}
	return gs_data_fill(pool, object->view->base, extent->offset, extent->size,
			    model->flags & GPUSHARE_ADOPT || model->kind == GS_KIND_SLAB);
}

static void set_spare_slab(struct gpushare_pool *pool, bool coarse, uint32_t hold)
{
	uint32_t old;

	pthread_mutex_lock(&pool->mutex);
	old = pool->spare_slabs[coarse];
	pool->spare_slabs[coarse] = hold;
	pthread_mutex_unlock(&pool->mutex);
	if (old)
		gs_release(pool, old);
}

static int make(struct gpushare_object *object, const struct gs_record *model);

/* Leaves @slab holding a slab with room, which anyone may use from now on. */
static int make_slab(struct gpushare_object *slab, bool coarse)
{
	struct gs_record model = { .kind = GS_KIND_SLAB,
				   .flags = GPUSHARE_UNPUBLISHED,
				   .size = GS_BLOCK,
				   .cells.coarse = coarse };
	struct gpushare_pool *pool = slab->pool;
	struct gs_record *record;
	int err = make(slab, &model), spare = 0;

	if (!err)
		err = gs_lock(pool);
	if (err)
		return err;
	record = gs_record(pool, slab->ref.index);
	gs_set32(pool, &record->flags, 0);
	gs_set32(pool, &record->creator, 0);
	gs_slab_refile(pool, slab->ref.index);
	/* On a device a slab costs nothing to make, and an idle one would only split the space. */
	if (pool->backing != GPUSHARE_BACKING_DEVICE)
		spare = gs_hold_new(pool, slab->ref.index, pool->self, false);
	err = gs_unlock(pool, spare);
	if (err > 0)
		set_spare_slab(pool, coarse, spare);
	return err < 0 ? err : 0;
}

/* -EEXIST if the name is taken, GS_NEEDS_SLAB if no slab has room. */
static int make(struct gpushare_object *object, const struct gs_record *model)
{
	struct gpushare_pool *pool = object->pool;
	struct gs_binding binding = { 0 };
	int err = gs_lock(pool);

	if (err)
		return err;
	if (model->name[0] && !(model->flags & GPUSHARE_REPLACE) &&
	    gs_directory_find(pool, model->name))
		err = -EEXIST;
	else
		err = reserve(object, model, &binding);
	err = gs_unlock(pool, err);
	if (!err)
		err = fill(object, model, &binding);
	if (err)
		gs_object_unbind(object);
	return err;
}

static bool is_short_of_room(int err, const struct gs_record *model)
{
	return err == -ENOSPC || err == -ENOMEM || (err == -EBUSY && model->flags & GPUSHARE_ADOPT);
}

/* As make(), but sees to slabs, and takes back what the dead hold before it gives up on space. */
static int make_with_room(struct gpushare_object *object, const struct gs_record *model)
{
	struct gpushare_object slab = { .pool = object->pool };
	bool swept = false;
	int err;

	for (;;) {
		err = make(object, model);
		if (err == GS_NEEDS_SLAB) {
			gs_object_unbind(&slab);
			err = make_slab(&slab, gs_size_is_coarse(model->size));
			if (!err)
				continue;
		}
		if (!is_short_of_room(err, model) || swept)
			break;
		swept = true;
		set_spare_slab(object->pool, false, 0);
		set_spare_slab(object->pool, true, 0);
		err = gs_settle(object->pool);
		if (err)
			break;
	}
	gs_object_unbind(&slab);
	return err;
}

static void describe(const struct gs_record *record, char *text, size_t size)
{
	const char *dtype = gpushare_dtype_name(record->dtype);
	const char *mode = gpushare_mode_name(record->ring.mode);
	size_t at;

	if (record->kind == GPUSHARE_KIND_CHANNEL) {
		at = snprintf(text, size, "a %s channel of %u slots of %ju bytes",
			      mode ? mode : "?", record->ring.slots,
			      (uintmax_t)record->ring.slot_size);
	} else if (record->dtype == GPUSHARE_BYTES) {
		at = snprintf(text, size, "an object of %ju bytes", (uintmax_t)record->size);
	} else {
		at = snprintf(text, size, "an array of %s with shape (", dtype ? dtype : "?");
		for (uint32_t i = 0; i < gs_min(record->ndim, GPUSHARE_DIMS_MAX); i++)
			at += snprintf(text + at, size - at, "%s%ju", i ? ", " : "",
				       (uintmax_t)record->shape[i]);
		at += snprintf(text + at, size - at, ")");
	}
	if (record->flags & GPUSHARE_ON_GPU)
		snprintf(text + at, size - at, " on GPU-%02x%02x%02x%02x", record->gpu_uuid[0],
			 record->gpu_uuid[1], record->gpu_uuid[2], record->gpu_uuid[3]);
	else if (record->flags & GPUSHARE_ADOPT)
		snprintf(text + at, size - at, " at offset %ju", (uintmax_t)record->offset);
}

static bool matches(const struct gs_record *record, const struct gs_record *model)
{
	return record->kind == model->kind && record->size == model->size &&
	       record->dtype == model->dtype && record->ndim == model->ndim &&
	       !memcmp(record->shape, model->shape, sizeof(model->shape)) &&
	       !memcmp(&record->ring, &model->ring, sizeof(model->ring)) &&
	       !((record->flags ^ model->flags) & GPUSHARE_ON_GPU) &&
	       !memcmp(record->gpu_uuid, model->gpu_uuid, sizeof(model->gpu_uuid)) &&
	       (!(model->flags & GPUSHARE_ADOPT) || record->offset == model->offset);
}

static int fail_exists(const struct gs_record *record, const struct gs_record *model, bool or_open)
{
	char there[512], wanted[512];

	describe(record, there, sizeof(there));
	describe(model, wanted, sizeof(wanted));
	if (record->flags & GPUSHARE_UNPUBLISHED)
		return gs_fail(EEXIST, "it is being made as %s; use another name", there);
	if (or_open)
		return gs_fail(EEXIST, "it exists as %s, not %s; remove it, or use another name",
			       there, wanted);
	return gs_fail(EEXIST, "it exists as %s; remove it, or use another name", there);
}

#define TRY_AGAIN 1

/* The name was taken a moment ago. Opens what has it, fails, or returns TRY_AGAIN. */
static int meet_rival(struct gpushare_object *object, const struct gs_record *model, bool or_open,
		      int64_t timeout, int64_t deadline)
{
	struct gpushare_pool *pool = object->pool;
	struct gs_binding binding = { 0 };
	const struct gs_record *record;
	uint32_t index, dead, armed = 0;
	int err = gs_lock(pool);

	if (err)
		return err;
	index = gs_find_live(pool, model->name, &dead);
	record = index ? gs_record(pool, index) : NULL;
	if (!record)
		err = TRY_AGAIN;
	else if (or_open && record->flags & GPUSHARE_UNPUBLISHED)
		armed = gs_event_arm(&pool->control->changed);
	else if (!or_open || !matches(record, model))
		err = fail_exists(record, model, or_open);
	else
		err = gs_object_hold(object, index, &binding);
	err = gs_unlock(pool, err);
	if (err < 0)
		return err;
	if (!err && !armed)
		return gs_object_map(object, &binding, false, false);

	if (dead)
		err = gs_recover(pool, dead);
	else if (armed && !timeout)
		err = gs_fail(EAGAIN, "another client is making it");
	else if (armed)
		err = gs_event_wait(&pool->control->changed, armed, deadline);
	return err < 0 ? err : TRY_AGAIN;
}

int gs_object_create(struct gpushare_object *object, const struct gs_record *model, bool or_open,
		     int64_t timeout)
{
	int64_t deadline = or_open ? gs_deadline(timeout) : 0;
	int err;

	do {
		err = make_with_room(object, model);
		if (err == -EEXIST)
			err = meet_rival(object, model, or_open, timeout, deadline);
	} while (err == TRY_AGAIN);
	if (!err)
		return 0;
	gs_object_unbind(object);
	if (!model->name[0])
		return gs_explain(err, "cannot create %s of %s", gs_kind_name(model->kind),
				  GS_SIZE(model->size));
	return gs_explain(err, "cannot create \"%s\" (%s)", model->name, GS_SIZE(model->size));
}

static int set_shape(struct gs_record *model, uint64_t size,
		     const struct gpushare_object_options *options)
{
	if (!gpushare_dtype_name(options->dtype))
		return gs_fail(EINVAL, "there is no dtype %u", options->dtype);
	if (options->ndim > GPUSHARE_DIMS_MAX)
		return gs_fail(EINVAL, "a shape has at most %d dimensions, not %u",
			       GPUSHARE_DIMS_MAX, options->ndim);
	if (options->ndim && (options->dtype == GPUSHARE_BYTES || !options->shape))
		return gs_fail(EINVAL, "dimensions need a dtype and a shape");
	model->dtype = options->dtype;
	model->ndim = options->ndim;
	model->size = size;
	for (uint32_t i = 0; i < options->ndim; i++)
		model->shape[i] = options->shape[i];
	model->size = gs_record_bytes(model);
	if (options->dtype != GPUSHARE_BYTES && model->size == UINT64_MAX)
		return gs_fail(EOVERFLOW, "the shape has too many elements");
	if (size && size != model->size)
		return gs_fail(EINVAL, "the shape takes %ju bytes, not %ju", (uintmax_t)model->size,
			       (uintmax_t)size);
	return 0;
}

static int check_options(const struct gpushare_object_options *options)
{
	const uint32_t flags = options->flags;
	int err = gs_check_flags(flags, GPUSHARE_TEMPORARY | GPUSHARE_REPLACE | GPUSHARE_ADOPT |
						GPUSHARE_OPEN_OR_CREATE | GPUSHARE_ON_GPU);

	if (err)
		return err;
	if (flags & GPUSHARE_REPLACE && flags & GPUSHARE_OPEN_OR_CREATE)
		return gs_fail(EINVAL, "an object cannot be both replaced and opened");
	if (flags & GPUSHARE_ADOPT && flags & GPUSHARE_ON_GPU)
		return gs_fail(EINVAL, "GPU memory has no offset to adopt");
	if (options->offset && !(flags & GPUSHARE_ADOPT))
		return gs_fail(EINVAL, "an offset needs GPUSHARE_ADOPT");
	if (options->offset % GS_PAGE)
		return gs_fail(EINVAL, "the offset %ju is not a multiple of 4 KiB",
			       (uintmax_t)options->offset);
	return gs_check_reserved(options->reserved, sizeof(options->reserved));
}

int gpushare_object_create(struct gpushare_pool *pool, const char *name, uint64_t size,
			   const struct gpushare_object_options *options,
			   struct gpushare_object **result)
{
	static const struct gpushare_object_options defaults;
	struct gpushare_object *object;
	struct gs_record model;
	int err;

	options = options ? options : &defaults;
	err = check_options(options);
	if (!err)
		err = gs_model_init(&model, GPUSHARE_KIND_OBJECT, name,
				    options->flags & ~GPUSHARE_OPEN_OR_CREATE, options->device);
	if (!err)
		err = set_shape(&model, size, options);
	if (err)
		return err;
	model.offset = options->offset;
	object = gs_object_new(pool, sizeof(*object));
	if (!object)
		return -ENOMEM;
	err = gs_object_create(object, &model, options->flags & GPUSHARE_OPEN_OR_CREATE,
			       options->timeout);
	return gs_object_deliver(object, err, result);
}
