// SPDX-License-Identifier: MIT
/* An object's handle: holding, mapping, describing and closing. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "backing.h"
#include "channel.h"
#include "client.h"
#include "directory.h"
#include "gpumem.h"
#include "location.h"
#include "recovery.h"
#include "space.h"

static struct gs_extent extent_of(struct gpushare_pool *pool, const struct gs_record *record)
{
	struct gs_extent extent = { .serial = record->serial };
	struct gs_range blocks;

	if (record->flags & GPUSHARE_ON_GPU) {
		extent.on_gpu = true;
		extent.size = record->size;
		memcpy(extent.gpu_uuid, record->gpu_uuid, sizeof(extent.gpu_uuid));
		if (record->offset)
			gs_damaged(pool, "GPU memory has an offset");
		return extent;
	}
	if (record->slab) {
		gs_record_cells(pool, record);
		record = gs_record(pool, record->slab);
	}
	blocks = gs_record_blocks(pool, record);
	if (!blocks.size)
		gs_damaged(pool, "an object has no memory");
	return (struct gs_extent){ record->serial, blocks.offset, blocks.size, { 0 }, false };
}

int gs_object_hold(struct gpushare_object *object, uint32_t index, struct gs_binding *binding)
{
	struct gpushare_pool *pool = object->pool;
	struct gs_record *record = gs_record(pool, index);
	struct gs_range annex = gs_annex_range(record);
	int hold = gs_hold_new(pool, index, pool->self, false);

	if (hold < 0)
		return hold;
	*binding = (struct gs_binding){ extent_of(pool, record), annex.offset, annex.size };
	if (record->kind == GPUSHARE_KIND_CHANNEL)
		gs_ring_attach(pool, record, &object->ring);
	if (record->kind == GPUSHARE_KIND_OBJECT && gs_record_bytes(record) != record->size)
		gs_damaged(pool, "an object's shape does not match its size");
	/* The first hold on a name that is not yet published is its creator's. */
	if (record->flags & GPUSHARE_UNPUBLISHED && !gs_hold(pool, hold)->of_record.next)
		gs_set32(pool, &record->creator, hold);
	if (gs_commit(pool))
		return -EUCLEAN;
	object->holding.hold = hold;
	object->pinned_mark = &gs_hold(pool, hold)->pinned;
	object->hold_epoch = gs_process_epoch;
	object->size = record->size;
	object->offset = record->offset;
	object->ref = (struct gpushare_ref){ .serial = record->serial, .index = index };
	object->published = !(record->flags & GPUSHARE_UNPUBLISHED);
	return 0;
}

int gs_object_map(struct gpushare_object *object, const struct gs_binding *binding, bool read_only,
		  bool make)
{
	int err = gs_view_get(object->pool, &binding->extent, read_only, make, &object->view);

	if (!err)
		object->data = object->view->base + (object->offset - binding->extent.offset);
	return err;
}

void gs_object_unbind(struct gpushare_object *object)
{
	struct gpushare_pool *pool = object->pool;

	if (object->view)
		gs_view_put(pool, object->view);
	if (object->holding.hold)
		gs_release(pool, object->holding.hold);
	*object = (struct gpushare_object){ .pool = pool };
}

struct gpushare_object *gs_object_new(struct gpushare_pool *pool, size_t size)
{
	struct gpushare_object *object = calloc(1, size);

	gpushare_pool_collect(pool);
	if (object)
		object->pool = pool;
	else
		gs_error_literal("out of memory");
	return object;
}

void gs_object_enlist(struct gpushare_object *object)
{
	struct gpushare_pool *pool = object->pool;

	gs_pool_get(pool);
	pthread_mutex_lock(&pool->mutex);
	LIST_INSERT_HEAD(&pool->holdings, &object->holding, link);
	pthread_mutex_unlock(&pool->mutex);
}

int gs_object_deliver(struct gpushare_object *object, int err, struct gpushare_object **result)
{
	if (err) {
		free(object);
		return err;
	}
	gs_object_enlist(object);
	*result = object;
	return 0;
}

void gs_object_free(struct gpushare_object *object)
{
	struct gpushare_pool *pool = object->pool;

	if (pool) {
		pthread_mutex_lock(&pool->mutex);
		LIST_REMOVE(&object->holding, link);
		pthread_mutex_unlock(&pool->mutex);
	}
	if (object->holding.channel) {
		gs_channel_free(object->holding.channel);
	} else {
		gs_object_unbind(object);
		free(object);
	}
	if (pool)
		gs_pool_put(pool);
}

/* One stack for the process, taken whole: a handle may be dropped after its pool was closed. */
static _Atomic(struct gpushare_object *) dropped;

static void collect_handles(void)
{
	struct gpushare_object *object, *next;

	if (!atomic_load_explicit(&dropped, memory_order_relaxed))
		return;
	for (object = atomic_exchange(&dropped, NULL); object; object = next) {
		next = object->next_dropped;
		gs_object_free(object);
	}
}

void gpushare_object_close(struct gpushare_object *object)
{
	if (!object)
		return;
	if (object->pool)
		gpushare_pool_collect(object->pool);
	gs_object_free(object);
}

void gs_object_defer_close(struct gpushare_object *object)
{
	object->next_dropped = atomic_load(&dropped);
	while (!atomic_compare_exchange_weak(&dropped, &object->next_dropped, object))
		;
}

void gpushare_object_drop(struct gpushare_object *object)
{
	if (object && gs_view_on_gpu(object->view))
		gs_object_defer_close(object);
	else if (object)
		gs_object_free(object);
}

static void collect_messages(struct gpushare_pool *pool)
{
	struct gs_holding *holding;

	if (!pool->has_dropped_messages || !atomic_exchange(&pool->has_dropped_messages, false))
		return;
	pthread_mutex_lock(&pool->mutex);
	LIST_FOREACH(holding, &pool->holdings, link)
		if (holding->channel)
			gs_channel_collect(holding->channel);
	pthread_mutex_unlock(&pool->mutex);
}

void gpushare_pool_collect(struct gpushare_pool *pool)
{
	collect_messages(pool);
	collect_handles();
}

int gpushare_object_open_raw(const char *path, uint32_t flags, struct gpushare_object **result)
{
	bool read_only = flags & GPUSHARE_READ_ONLY;
	struct gpushare_object *object;
	struct gpushare_ioc_info device;
	struct gs_view *view = NULL;
	int fd, err = gs_check_flags(flags, GPUSHARE_READ_ONLY);

	/* For the fork handlers, which tell a child that the pin is not its own. */
	if (!err)
		err = gs_process_lock();
	if (err)
		return err;
	gs_process_unlock();
	collect_handles();

	path = path ? path : GS_DEFAULT_DEVICE;
	fd = gs_location_open(path, read_only ? O_RDONLY : O_RDWR, false, 0);
	err = fd < 0 ? fd : gs_device_get_info(fd, &device);
	if (!err)
		err = gs_view_raw(fd, device.size, read_only, &view);
	if (fd >= 0)
		close(fd);
	if (err)
		return gs_explain(err, "cannot map %s", path);
	object = calloc(1, sizeof(*object));
	if (!object) {
		gs_view_put(NULL, view);
		return gs_fail_memory();
	}
	object->view = view;
	object->data = view->base;
	object->size = device.size;
	object->published = true;
	object->raw_phys_addr = device.phys_addr;
	*result = object;
	return 0;
}

void *gpushare_object_data(const struct gpushare_object *object)
{
	return object->view->extent.on_gpu ? NULL : object->data;
}

uint64_t gpushare_object_size(const struct gpushare_object *object)
{
	return object->size;
}

int gpushare_object_is_published(const struct gpushare_object *object)
{
	return object->published;
}

uint64_t gs_record_bytes(const struct gs_record *record)
{
	uint64_t bytes = gpushare_dtype_size(record->dtype);
	bool overflow = false, empty = false;

	if (!bytes || record->ndim > GPUSHARE_DIMS_MAX)
		return UINT64_MAX;
	if (record->dtype == GPUSHARE_BYTES)
		return record->ndim ? UINT64_MAX : record->size;
	for (uint32_t i = 0; i < record->ndim; i++) {
		overflow |= __builtin_mul_overflow(bytes, gs_max(record->shape[i], 1), &bytes);
		empty |= !record->shape[i];
	}
	if (overflow || bytes > INT64_MAX)
		return UINT64_MAX;
	return empty ? 0 : bytes;
}

void gs_record_describe(struct gpushare_pool *pool, uint32_t index,
			struct gpushare_object_info *info)
{
	const struct gs_record *record = gs_record(pool, index);

	*info = (struct gpushare_object_info){
		.ref = { .serial = record->serial, .index = index },
		.size = record->size,
		.offset = record->offset,
		.kind = record->kind,
		.flags = record->flags & (GPUSHARE_TEMPORARY | GPUSHARE_ADOPT | GPUSHARE_ON_GPU |
					  GPUSHARE_EXCLUSIVE | GPUSHARE_UNPUBLISHED),
		.dtype = record->dtype,
		.ndim = record->ndim,
	};
	if (gs_record_bytes(record) != record->size || record->kind > GPUSHARE_KIND_BOOKING)
		gs_damaged(pool, "an object's description is malformed");
	memcpy(info->name, record->name, GPUSHARE_NAME_MAX);
	memcpy(info->shape, record->shape, sizeof(info->shape));
	memcpy(info->gpu_uuid, record->gpu_uuid, sizeof(info->gpu_uuid));
	if (record->name[0] && !(record->flags & (GS_LINKED | GPUSHARE_UNPUBLISHED)))
		info->flags |= GPUSHARE_REMOVED;
}

int gs_object_fail_unheld(const struct gpushare_object *object)
{
	return object->pool->self ? gs_fail_gpumem_inherited() : gs_fail_orphan();
}

int gs_object_lock(const struct gpushare_object *object)
{
	if (!object->pool)
		return gs_fail(EINVAL, "a raw view belongs to no pool");
	return object->holding.hold ? gs_lock(object->pool) : gs_object_fail_unheld(object);
}

int gpushare_object_get_info(const struct gpushare_object *object,
			     struct gpushare_object_info *info)
{
	int err = 0;

	if (object->pool) {
		err = gs_object_lock(object);
		if (err)
			return err;
		gs_record_describe(object->pool, object->ref.index, info);
		err = gs_unlock(object->pool, 0);
	} else {
		*info = (struct gpushare_object_info){ .size = object->size,
						       .kind = GPUSHARE_KIND_OBJECT };
	}
	if (object->view->read_only)
		info->flags |= GPUSHARE_READ_ONLY;
	return err;
}

int gs_object_check_range(const struct gpushare_object *object, uint64_t offset, uint64_t size,
			  bool writing)
{
	if (offset > object->size || size > object->size - offset)
		return gs_fail(ERANGE, "%ju bytes at offset %ju do not fit in an object of %ju",
			       (uintmax_t)size, (uintmax_t)offset, (uintmax_t)object->size);
	if (writing && object->view->read_only)
		return gs_fail(EACCES, "the object is open read-only");
	return 0;
}
