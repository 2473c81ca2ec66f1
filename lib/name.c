// SPDX-License-Identifier: MIT
/* Reaching objects: publishing, opening and removing names, and passing references. */
#include "directory.h"
#include "object.h"
#include "recovery.h"
#include "text.h"
#include "wait.h"

uint32_t gs_find_live(struct gpushare_pool *pool, const char *name, uint32_t *dead)
{
	uint32_t index = gs_directory_find(pool, name);

	*dead = index ? gs_dead_keeper_of(pool, index) : 0;
	return *dead ? 0 : index;
}

/* Takes the pool lock and returns the record that has @name once the dead are gone, or 0. */
static int lock_and_find(struct gpushare_pool *pool, const char *name)
{
	for (;;) {
		uint32_t index, dead;
		int err = gs_lock(pool);

		if (err)
			return err;
		index = gs_find_live(pool, name, &dead);
		if (!dead)
			return index;
		err = gs_unlock(pool, 0);
		if (!err)
			err = gs_recover(pool, dead);
		if (err)
			return err;
	}
}

/* Frees a name, and returns a hold whose release frees the memory if nobody else has one. */
static int evict(struct gpushare_pool *pool, uint32_t index)
{
	gs_directory_unlink(pool, index);
	return gs_hold_new(pool, index, pool->self, true);
}

/*
 * With the pool lock. Returns the hold on what it replaced, or 0. Does nothing but set *@dead if
 * that client goes first.
 */
static int publish(struct gpushare_pool *pool, uint32_t index, uint32_t *dead)
{
	struct gs_record *record = gs_record(pool, index);
	int replaced = 0;

	if (!(record->flags & GPUSHARE_UNPUBLISHED))
		return 0;
	if (record->name[0] && !(record->flags & GS_LINKED)) {
		uint32_t rival = gs_find_live(pool, record->name, dead);

		if (*dead)
			return 0;
		if (rival && !(record->flags & GPUSHARE_REPLACE))
			return gs_fail(EEXIST,
				       "cannot publish \"%.255s\": another object took the name",
				       record->name);
		if (rival && gs_record(pool, rival)->kind != record->kind)
			return gs_fail(EEXIST,
				       "cannot replace \"%.255s\": it is %s; remove it first",
				       record->name, gs_kind_name(gs_record(pool, rival)->kind));
		if (rival)
			replaced = evict(pool, rival);
		gs_directory_link(pool, index);
	}
	gs_set32(pool, &record->flags, record->flags & ~GPUSHARE_UNPUBLISHED);
	gs_set32(pool, &record->creator, 0);
	return replaced;
}

int gpushare_object_publish(struct gpushare_object *object)
{
	struct gpushare_pool *pool = object->pool;
	uint32_t dead;
	int replaced;

	if (object->published)
		return 0;
	do {
		dead = 0;
		replaced = gs_object_lock(object);
		if (!replaced)
			replaced = gs_unlock(pool, publish(pool, object->ref.index, &dead));
		if (!replaced && dead)
			replaced = gs_recover(pool, dead);
		if (replaced < 0)
			return replaced;
	} while (dead);
	object->published = true;
	gs_event_signal(&pool->control->changed);
	if (replaced)
		gs_release(pool, replaced);
	return 0;
}

int gpushare_pool_remove(struct gpushare_pool *pool, const char *name)
{
	const struct gs_record *record;
	struct gs_ring ring;
	int index, hold = gs_name_check(name);

	if (hold)
		return hold;
	gpushare_pool_collect(pool);
	index = lock_and_find(pool, name);
	if (index < 0)
		return index;
	record = index ? gs_record(pool, index) : NULL;
	if (!record || record->flags & GPUSHARE_UNPUBLISHED)
		return gs_unlock(pool, gs_fail(ENOENT, "cannot remove \"%s\": %s has no such name",
					       name, gs_pool_name(pool)));
	hold = evict(pool, index);
	/* Before the commit: once the name is gone, nobody else could end it for its waiters. */
	if (hold > 0 && gs_record_has_ring(record) && !gs_ring_attach(pool, record, &ring))
		gs_ring_end(&ring);
	hold = gs_unlock(pool, hold);
	return hold < 0 ? hold : gs_release(pool, hold);
}

/* Holds record @index, lets the pool lock go, and maps it. */
static int bind_and_unlock(struct gpushare_object *object, uint32_t index, uint32_t kind,
			   uint32_t flags)
{
	struct gpushare_pool *pool = object->pool;
	uint32_t found = gs_record(pool, index)->kind;
	struct gs_binding binding = { 0 };
	int err;

	if (found != kind)
		err = gs_fail(EINVAL, "it is %s, not %s", gs_kind_name(found), gs_kind_name(kind));
	else
		err = gs_object_hold(object, index, &binding);
	err = gs_unlock(pool, err);
	if (!err)
		err = gs_object_map(object, &binding, flags & GPUSHARE_READ_ONLY, false);
	if (err)
		gs_object_unbind(object);
	return err;
}

int gs_object_open(struct gpushare_object *object, const char *name, uint32_t kind, uint32_t flags,
		   int64_t timeout)
{
	int64_t deadline = timeout ? gs_deadline(timeout) : 0;
	struct gpushare_pool *pool = object->pool;
	int err = gs_name_check(name);

	if (err)
		return err;
	err = gs_check_flags(flags, GPUSHARE_READ_ONLY);
	while (!err) {
		int index = lock_and_find(pool, name);
		uint32_t armed;

		if (index < 0) {
			err = index;
			break;
		}
		if (index && !(gs_record(pool, index)->flags & GPUSHARE_UNPUBLISHED)) {
			err = bind_and_unlock(object, index, kind, flags);
			break;
		}
		armed = timeout ? gs_event_arm(&pool->control->changed) : 0;
		err = gs_unlock(pool, 0);
		if (!err && !timeout)
			err = gs_fail(ENOENT,
				      index ? "%s has it, but it is not yet published" :
					      "%s has no such name",
				      gs_pool_name(pool));
		if (!err)
			err = gs_event_wait(&pool->control->changed, armed, deadline);
	}
	return err ? gs_explain(err, "cannot open \"%s\"", name) : 0;
}

int gpushare_object_open(struct gpushare_pool *pool, const char *name, uint32_t flags,
			 int64_t timeout, struct gpushare_object **result)
{
	struct gpushare_object *object = gs_object_new(pool, sizeof(*object));

	if (!object)
		return -ENOMEM;
	return gs_object_deliver(
		object, gs_object_open(object, name, GPUSHARE_KIND_OBJECT, flags, timeout), result);
}

int gpushare_object_share(struct gpushare_object *object, struct gpushare_ref *ref)
{
	struct gpushare_pool *pool = object->pool;
	int hold = gs_object_lock(object);

	if (hold)
		return hold;
	*ref = object->ref;
	hold = gs_hold_new(pool, object->ref.index, pool->self, false);
	if (hold > 0) {
		gs_set64(pool, &pool->control->serial, pool->control->serial + 1);
		ref->ticket = hold;
		ref->ticket_serial = (uint32_t)pool->control->serial | 1U << 31;
		gs_set32(pool, &gs_hold(pool, hold)->ticket, ref->ticket_serial);
	}
	return gs_unlock(pool, hold < 0 ? hold : 0);
}

/* We hold the record by now, so the ticket is never its last hold. */
static int use_ticket(struct gpushare_pool *pool, const struct gpushare_ref *ref)
{
	const struct gs_hold *hold;
	int err = gs_lock(pool);

	if (err)
		return err;
	if (ref->ticket <= pool->control->holds.high) {
		hold = gs_hold_or_free(pool, ref->ticket);
		if (hold->record == ref->index && hold->ticket &&
		    hold->ticket == ref->ticket_serial)
			gs_hold_free(pool, ref->ticket);
	}
	return gs_unlock(pool, 0);
}

int gs_object_open_ref(struct gpushare_object *object, const struct gpushare_ref *ref,
		       uint32_t kind, uint32_t flags)
{
	struct gpushare_pool *pool = object->pool;
	int err = gs_check_flags(flags, GPUSHARE_READ_ONLY);

	while (!err) {
		const struct gs_record *record;
		uint32_t dead;

		err = gs_lock(pool);
		if (err)
			break;
		record = gs_record_by_ref(pool, ref);
		/* A listing shows it too, but only its creator may hand it out unfinished. */
		if (record && record->flags & GPUSHARE_UNPUBLISHED && !ref->ticket)
			record = NULL;
		dead = record ? gs_dead_keeper_of(pool, ref->index) : 0;
		if (record && !dead) {
			err = bind_and_unlock(object, ref->index, kind, flags);
			if (!err && ref->ticket)
				use_ticket(pool, ref);
			break;
		}
		err = gs_unlock(
			pool,
			record ?
				0 :
				gs_fail(ENOENT,
					"it is gone, or not yet published; a reference holds it only "
					"until it is first opened or its sender exits"));
		if (!err)
			err = gs_recover(pool, dead);
	}
	return err ? gs_explain(err, "cannot open %s by reference", gs_kind_name(kind)) : 0;
}

int gpushare_object_open_ref(struct gpushare_pool *pool, const struct gpushare_ref *ref,
			     uint32_t flags, struct gpushare_object **result)
{
	struct gpushare_object *object = gs_object_new(pool, sizeof(*object));

	if (!object)
		return -ENOMEM;
	return gs_object_deliver(
		object, gs_object_open_ref(object, ref, GPUSHARE_KIND_OBJECT, flags), result);
}
