// SPDX-License-Identifier: MIT
#include <string.h>

#include "backing.h"
#include "table.h"

#define GROWTH (64ULL << 10)
#define HOLDS_FOR_REMOVALS 64

/* Both kinds of entry start with a word that is 0 while free, then the link of the free list. */
struct entry {
	uint32_t in_use;
	uint32_t next_free;
};

struct shape {
	uint64_t at;
	uint64_t entry_size;
	uint32_t limit;
};

static const struct shape records = { GS_RECORDS_AT, sizeof(struct gs_record), GS_RECORDS_MAX };
static const struct shape holds = { GS_HOLDS_AT, sizeof(struct gs_hold),
				    GPUSHARE_HOLDS_MAX + HOLDS_FOR_REMOVALS };

static struct gs_table *table_of(struct gpushare_pool *pool, const struct shape *shape)
{
	return shape == &records ? &pool->control->records : &pool->control->holds;
}

static void *nowhere(struct gpushare_pool *pool, const char *why)
{
	gs_damaged(pool, why);
	return memset(&pool->nowhere, 0, sizeof(pool->nowhere));
}

static void *entry_at(struct gpushare_pool *pool, const struct shape *shape, uint32_t index)
{
	const struct gs_table *table = table_of(pool, shape);
	void *entry = NULL;

	if (index && index <= table->high && index < table->committed && index <= shape->limit)
		entry = gs_control_at(pool, shape->at + index * shape->entry_size,
				      shape->entry_size);
	return entry ? entry : nowhere(pool, "an index is out of range");
}

struct gs_record *gs_record_or_free(struct gpushare_pool *pool, uint32_t index)
{
	return entry_at(pool, &records, index);
}

struct gs_hold *gs_hold_or_free(struct gpushare_pool *pool, uint32_t index)
{
	return entry_at(pool, &holds, index);
}

struct gs_record *gs_record(struct gpushare_pool *pool, uint32_t index)
{
	struct gs_record *record = gs_record_or_free(pool, index);

	return record->kind ? record : nowhere(pool, "a free record is still referred to");
}

struct gs_hold *gs_hold(struct gpushare_pool *pool, uint32_t index)
{
	struct gs_hold *hold = gs_hold_or_free(pool, index);

	if (!hold->record || hold->client > GPUSHARE_CLIENTS_MAX)
		return nowhere(pool, "a hold is malformed");
	return hold;
}

struct gs_record *gs_record_by_ref(struct gpushare_pool *pool, const struct gpushare_ref *ref)
{
	struct gs_record *record;

	if (!ref->index || ref->index > pool->control->records.high)
		return NULL;
	record = gs_record_or_free(pool, ref->index);
	if (!record->kind || record->serial != ref->serial || record->flags & GS_DYING)
		return NULL;
	return record;
}

static int check_counts(struct gpushare_pool *pool, const struct shape *shape)
{
	const struct gs_table *table = table_of(pool, shape);

	if (table->count > table->high || table->high > shape->limit ||
	    (table->high && table->high >= table->committed) ||
	    table->committed > shape->limit + GROWTH)
		return gs_damaged(pool, "a table's counts are wrong");
	return 0;
}

bool gs_tables_are_sane(struct gpushare_pool *pool)
{
	return !check_counts(pool, &records) && !check_counts(pool, &holds);
}

/* Sees to it that there is memory for @wanted more entries. */
static int make_room(struct gpushare_pool *pool, const struct shape *shape, uint32_t wanted)
{
	struct gs_table *table = table_of(pool, shape);
	int err;

	if (check_counts(pool, shape))
		return -EUCLEAN;
	if (table->count + wanted < table->committed)
		return 0;
	err = gs_control_commit(pool, shape->at + table->committed * shape->entry_size, GROWTH);
	if (!err)
		gs_set32(pool, &table->committed, table->committed + GROWTH / shape->entry_size);
	return err;
}

static int take_entry(struct gpushare_pool *pool, const struct shape *shape)
{
	struct gs_table *table = table_of(pool, shape);
	uint32_t index = table->free ? table->free : table->high + 1;
	struct entry *entry;

	if (!table->free)
		gs_set32(pool, &table->high, index);
	entry = entry_at(pool, shape, index);
	if (table->free && entry->in_use)
		return gs_damaged(pool, "an entry in use is listed as free");
	if (table->free)
		gs_set32(pool, &table->free, entry->next_free);
	gs_set32(pool, &table->count, table->count + 1);
	return pool->damage ? -EUCLEAN : (int)index;
}

static void free_entry(struct gpushare_pool *pool, const struct shape *shape, uint32_t index)
{
	struct gs_table *table = table_of(pool, shape);
	struct entry *entry = entry_at(pool, shape, index);

	gs_set32(pool, &entry->in_use, 0);
	gs_set32(pool, &entry->next_free, table->free);
	gs_set32(pool, &table->free, index);
	gs_set32(pool, &table->count, table->count - 1);
}

int gs_record_new(struct gpushare_pool *pool, const struct gs_record *model)
{
	const size_t body = offsetof(struct gs_record, link);
	struct gs_control *control = pool->control;
	bool counted = model->kind != GS_KIND_SLAB;
	struct gs_record *record;
	int index;

	if (control->records.count >= GS_RECORDS_MAX ||
	    (counted && control->objects >= GPUSHARE_OBJECTS_MAX))
		return gs_fail(ENOSPC, "the pool has its limit of %d objects",
			       GPUSHARE_OBJECTS_MAX);
	index = make_room(pool, &records, 1);
	if (!index)
		index = take_entry(pool, &records);
	if (index < 0)
		return index;
	/* A roll-back needs only the two words that a free entry uses. */
	record = gs_record_or_free(pool, index);
	memcpy((char *)record + body, (const char *)model + body, sizeof(*record) - body);
	gs_set32(pool, &record->kind, model->kind);
	gs_set32(pool, &record->next, 0);
	gs_set64(pool, &control->serial, control->serial + 1);
	record->serial = control->serial;
	gs_set32(pool, &control->objects, control->objects + counted);
	if (model->kind == GPUSHARE_KIND_BOOKING)
		gs_list_push(pool, gs_record_link, &control->bookings, index);
	return index;
}

void gs_record_free(struct gpushare_pool *pool, uint32_t index)
{
	struct gs_control *control = pool->control;
	uint32_t kind = gs_record(pool, index)->kind;

	if (kind == GPUSHARE_KIND_BOOKING)
		gs_list_remove(pool, gs_record_link, &control->bookings, index);
	gs_set32(pool, &control->objects, control->objects - (kind != GS_KIND_SLAB));
	free_entry(pool, &records, index);
}

static void attach_hold(struct gpushare_pool *pool, uint32_t index, uint32_t record,
			uint32_t client)
{
	struct gs_hold *hold = gs_hold_or_free(pool, index);
	uint32_t slot = gs_id_slot(client);

	gs_set32(pool, &hold->record, record);
	gs_set32(pool, &hold->client, slot);
	gs_set32(pool, &hold->ticket, 0);
	atomic_store_explicit(&hold->pinned, 0, memory_order_relaxed);
	gs_list_push(pool, gs_hold_record_link, &gs_record(pool, record)->holds, index);
	gs_list_push(pool, gs_hold_client_link, &pool->control->clients[slot].holds, index);
}

static void detach_hold(struct gpushare_pool *pool, uint32_t index)
{
	struct gs_hold *hold = gs_hold(pool, index);

	gs_list_remove(pool, gs_hold_record_link, &gs_record(pool, hold->record)->holds, index);
	gs_list_remove(pool, gs_hold_client_link, &pool->control->clients[hold->client].holds,
		       index);
}

int gs_hold_new(struct gpushare_pool *pool, uint32_t record, uint32_t client, bool for_removal)
{
	uint32_t wanted = for_removal ? 1 : 1 + HOLDS_FOR_REMOVALS;
	int index;

	if ((uint64_t)pool->control->holds.count + wanted > holds.limit)
		return gs_fail(ENOSPC, "the pool has its limit of %d open handles and tickets",
			       GPUSHARE_HOLDS_MAX);
	index = make_room(pool, &holds, wanted);
	if (!index)
		index = take_entry(pool, &holds);
	if (index > 0)
		attach_hold(pool, index, record, client);
	return index;
}

void gs_hold_free(struct gpushare_pool *pool, uint32_t index)
{
	detach_hold(pool, index);
	free_entry(pool, &holds, index);
}

void gs_hold_move(struct gpushare_pool *pool, uint32_t index, uint32_t record, uint32_t client)
{
	detach_hold(pool, index);
	attach_hold(pool, index, record, client);
}

static void trim(struct gpushare_pool *pool, const struct shape *shape)
{
	struct gs_table *table = table_of(pool, shape);
	uint64_t committed = gs_min(table->committed, shape->limit + 1) * shape->entry_size;

	if (committed <= GROWTH)
		return;
	gs_set32(pool, &table->high, 0);
	gs_set32(pool, &table->free, 0);
	gs_set32(pool, &table->committed, GROWTH / shape->entry_size);
	if (!gs_commit(pool))
		gs_control_punch(pool, shape->at + GROWTH, gs_round_up(committed, GROWTH) - GROWTH);
}

void gs_tables_trim(struct gpushare_pool *pool)
{
	if (pool->control->records.count || pool->control->holds.count)
		return;
	trim(pool, &records);
	trim(pool, &holds);
}

struct gs_link *gs_record_link(struct gpushare_pool *pool, uint32_t index)
{
	return &gs_record(pool, index)->link;
}

struct gs_link *gs_hold_record_link(struct gpushare_pool *pool, uint32_t index)
{
	return &gs_hold(pool, index)->of_record;
}

struct gs_link *gs_hold_client_link(struct gpushare_pool *pool, uint32_t index)
{
	return &gs_hold(pool, index)->of_client;
}

void gs_list_push(struct gpushare_pool *pool, gs_link_of *link, uint32_t *head, uint32_t index)
{
	struct gs_link *entry = link(pool, index);

	gs_set32(pool, &entry->next, *head);
	gs_set32(pool, &entry->prev, 0);
	if (*head)
		gs_set32(pool, &link(pool, *head)->prev, index);
	gs_set32(pool, head, index);
}

void gs_list_remove(struct gpushare_pool *pool, gs_link_of *link, uint32_t *head, uint32_t index)
{
	struct gs_link entry = *link(pool, index);
	uint32_t *forward = entry.prev ? &link(pool, entry.prev)->next : head;

	if (*forward != index || entry.next == index ||
	    (entry.next && link(pool, entry.next)->prev != index))
		gs_damaged(pool, "a list is broken");
	gs_set32(pool, forward, entry.next);
	if (entry.next)
		gs_set32(pool, &link(pool, entry.next)->prev, entry.prev);
}

uint32_t gs_list_next(struct gpushare_pool *pool, gs_link_of *link, uint32_t head, uint32_t index)
{
	uint32_t next = index ? link(pool, index)->next : head;

	if (next && link(pool, next)->prev != index)
		gs_damaged(pool, "a list is broken");
	return pool->damage ? 0 : next;
}
