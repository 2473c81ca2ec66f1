/* SPDX-License-Identifier: MIT */
/* A handle on a record with memory: an object, or the slots of a channel. */
#ifndef GS_OBJECT_H
#define GS_OBJECT_H

#include "ring.h"
#include "view.h"

struct gpushare_object {
	struct gpushare_pool *pool; /* NULL for a raw view */
	struct gs_holding holding;
	_Atomic uint32_t *pinned_mark; /* in the hold that it had in process `hold_epoch` */
	uint32_t hold_epoch;
	struct gs_view *view;
	char *data;
	uint64_t size, offset;
	struct gpushare_ref ref;
	_Atomic bool published;
	uint64_t raw_phys_addr;
	struct gs_ring ring; /* a channel's */
	struct gpushare_object *next_dropped;
};

/* What a handle needs of its record, taken under the pool lock. */
struct gs_binding {
	struct gs_extent extent;
	uint64_t annex_at, annex_size;
};

/* With the pool lock: gives @object a hold on record @index. On success, commits. */
int gs_object_hold(struct gpushare_object *object, uint32_t index, struct gs_binding *binding);
/* Without it: maps a held object. */
int gs_object_map(struct gpushare_object *object, const struct gs_binding *binding, bool read_only,
		  bool make);
/* Undoes both, as far as they got. */
void gs_object_unbind(struct gpushare_object *object);

/*
 * These fill in a handle whose `pool` is set and whose other fields are zero. After a failure it
 * is the same again.
 */
int gs_object_create(struct gpushare_object *object, const struct gs_record *model, bool or_open,
		     int64_t timeout);
int gs_object_open(struct gpushare_object *object, const char *name, uint32_t kind, uint32_t flags,
		   int64_t timeout);
int gs_object_open_ref(struct gpushare_object *object, const struct gpushare_ref *ref,
		       uint32_t kind, uint32_t flags);

/* Starts a model for gs_object_create(). @name may be NULL. */
int gs_model_init(struct gs_record *model, uint32_t kind, const char *name, uint32_t flags,
		  int device);
/* With the pool lock: the record that has @name, or 0. Sets *@dead if that client goes first. */
uint32_t gs_find_live(struct gpushare_pool *pool, const char *name, uint32_t *dead);
/* The size that its dtype and shape call for, or UINT64_MAX if they make no sense. */
uint64_t gs_record_bytes(const struct gs_record *record);
/* Says why a handle did not pass through fork(). */
int gs_object_fail_unheld(const struct gpushare_object *object);
/* Takes the pool lock, if the handle has a hold. */
int gs_object_lock(const struct gpushare_object *object);
/*
 * A handle for gs_object_create() and the like, at the start of @size bytes of zeros; NULL, with a
 * message, if memory is short.
 */
struct gpushare_object *gs_object_new(struct gpushare_pool *pool, size_t size);
/* From here to gs_object_free() the handle keeps its pool open, and forked children inherit it. */
void gs_object_enlist(struct gpushare_object *object);
void gs_object_free(struct gpushare_object *object);
/* Hands the new handle to the caller, or frees it if @err says that it was not filled in. */
int gs_object_deliver(struct gpushare_object *object, int err, struct gpushare_object **result);
/* With the pool lock. */
void gs_record_describe(struct gpushare_pool *pool, uint32_t index,
			struct gpushare_object_info *info);

/* Pins the object in the context of @stream. */
int gs_object_pin(struct gpushare_object *object, void *stream);
int gs_object_check_range(const struct gpushare_object *object, uint64_t offset, uint64_t size,
			  bool writing);
/* Queues a handle for gpushare_pool_collect(). */
void gs_object_defer_close(struct gpushare_object *object);

static inline const char *gs_kind_name(uint32_t kind)
{
	if (kind == GPUSHARE_KIND_BOOKING)
		return "a booking";
	return kind == GPUSHARE_KIND_CHANNEL ? "a channel" : "an object";
}

#endif
