// SPDX-License-Identifier: MIT
/* Making, opening and closing channels. */
#include <stdlib.h>
#include <string.h>

#include "channel/block.h"
#include "channel/completion.h"
#include "pool/names.h"
#include "pool/reclaim.h"
#include "pool/recovery.h"
#include "store/table.h"

#define LATEST_SLOTS_MIN 3

static struct gpushare_channel *new_channel(struct gpushare_pool *pool)
{
	static_assert(!offsetof(struct gpushare_channel, object),
		      "a channel starts with its object");

	return (struct gpushare_channel *)gs_object_new(pool, sizeof(struct gpushare_channel));
}

/* A handle with no role and no slot, whose tokens no other handle has given out. */
static void start_afresh(struct gpushare_channel *channel)
{
	static _Atomic uint64_t handles;
	struct gpushare_object *object = &channel->object;

	gs_port_init(&channel->port, &channel->ring,
		     object->holding.hold || !object->holding.stays_with_parent ?
			     object->store->self :
			     0,
		     object->data);
	channel->first_token = (atomic_fetch_add(&handles, 1) + 1) * 0x9e3779b97f4a7c15ULL
			       << GS_TOKEN_BITS;
	channel->epoch = gs_process_epoch;
	channel->call_count = 0;
	channel->returned = 0;
	channel->jobs = 0;
	channel->publish_jobs = 0;
	channel->job_error = 0;
	channel->dropped_count = 0;
	pthread_mutex_init(&channel->mutex, NULL);
	gs_pollfds_init(channel);
}

/* The child keeps its parent's settings, and its open blocks until it can close them. */
static void after_fork(struct gs_holding *holding)
{
	struct gpushare_channel *channel = (struct gpushare_channel *)holding;
	const struct gs_port *port = &channel->port;
	bool skips = port->skips;

	gs_pollfds_stop(channel, true);
	gs_tidier_stop(channel);
	if (port->member[GPUSHARE_PRODUCER] != GS_NO_MEMBER ||
	    port->member[GPUSHARE_CONSUMER] != GS_NO_MEMBER)
		memset(channel->claims, 0, channel->ring.payload_count * sizeof(*channel->claims));
	for (uint32_t i = 0; i < channel->call_count; i++)
		channel->contents[channel->calls[i]].call = 0;
	start_afresh(channel);
	channel->port.skips = skips;
	gs_views_after_fork(channel);
}

/* The GPU is done with all of them. */
static void give_all_back(struct gpushare_channel *channel)
{
	for (uint32_t i = 0; i < channel->dropped_count; i++)
		gs_channel_move(channel, channel->dropped[i]);
	for (uint32_t slot = 0; slot < channel->ring.slot_count; slot++) {
		uint64_t token = channel->claims[slot].token;

		if (token & GS_TOKEN_LOAN)
			gs_channel_move(channel,
					(struct gs_move){ .slot = slot, .action = GS_ABANDON });
		if (token & GS_TOKEN_MESSAGE)
			gs_channel_move(channel,
					(struct gs_move){ .slot = slot, .action = GS_REQUEUE });
	}
	while (channel->call_count)
		gs_channel_end_call(channel, channel->calls[0]);
}

/* Nobody would be left to free them. */
static void free_blocks_if_last(struct gpushare_channel *channel)
{
	const struct gs_ring *ring = &channel->ring;
	uint32_t own = (channel->port.member[GPUSHARE_PRODUCER] != GS_NO_MEMBER) +
		       (channel->port.member[GPUSHARE_CONSUMER] != GS_NO_MEMBER);

	if (!own || !gs_peek(ring->header->block_bytes) ||
	    gs_ring_count_members(ring, GPUSHARE_PRODUCER) +
			    gs_ring_count_members(ring, GPUSHARE_CONSUMER) >
		    own)
		return;
	for (uint32_t slot = 0; slot < ring->slot_count; slot++)
		gs_blocks_free_idle(channel, slot, 0);
}

static void *gpu_address(struct gs_holding *holding)
{
	return gs_object_gpu_address(holding) ?:
		       gs_blocks_gpu_address((struct gpushare_channel *)holding);
}

/* What is left keeps the views' bytes, but neither the channel's name nor a role. */
static void outlive_close(struct gpushare_channel *channel)
{
	static const struct gs_holding_ops ops = { .before_fork = gs_views_before_fork,
						   .after_fork = after_fork };
	struct gs_holding *holding = &channel->object.holding;

	if (holding->hold)
		gs_hold_close(channel->object.store, holding->hold);
	channel->outlives_close = true;
	gs_holding_add(holding, &ops);
	gs_pool_put(holding->pool);
}

static void free_channel(struct gs_holding *holding)
{
	struct gpushare_channel *channel = (struct gpushare_channel *)holding;
	void *address;

	gs_pollfds_stop(channel, false);
	gs_tidier_stop(channel);
	gs_completion_wait(&channel->jobs);
	address = holding->gpu_is_done ? NULL : gpu_address(holding);
	if (address)
		gs_backend()->wait_all(address);
	holding->gpu_is_done = true;
	gs_views_unkeep(channel);
	give_all_back(channel);
	free_blocks_if_last(channel);
	gs_blocks_close(channel, true);
	gs_port_leave(&channel->port);
	if (channel->users > 1)
		outlive_close(channel);
	gs_channel_put(channel);
}

static struct gs_chore *collect(struct gs_holding *holding)
{
	return gs_channel_take_dropped((struct gpushare_channel *)holding);
}

static const struct gs_holding_ops channel_ops = { .free = free_channel,
						   .gpu_address = gpu_address,
						   .collect = collect,
						   .before_fork = gs_views_before_fork,
						   .after_fork = after_fork };

static int deliver(struct gpushare_channel *channel, int err, struct gpushare_channel **result)
{
	struct gpushare_object *object = &channel->object;

	if (!err)
		err = gs_channel_attach(channel);
	if (!err) {
		start_afresh(channel);
		err = gpushare_object_publish(object);
	}
	if (err) {
		gs_channel_discard(channel);
		return err;
	}
	/* For gs_channel_put(), as views may outlive the holding. */
	channel->users = 1;
	gs_pool_get(object->holding.pool);
	gs_holding_add(&object->holding, &channel_ops);
	*result = channel;
	return 0;
}

static int check_geometry(uint32_t slots, uint64_t slot_size, uint32_t mode)
{
	if (!gpushare_mode_name(mode))
		return gs_fail(EINVAL, "there is no channel mode %u", mode);
	if (!slots || slots > GPUSHARE_SLOTS_MAX)
		return gs_fail(EINVAL, "a channel has 1 to %d slots, not %u", GPUSHARE_SLOTS_MAX,
			       slots);
	if (mode == GPUSHARE_LATEST && slots < LATEST_SLOTS_MIN)
		return gs_fail(
			EINVAL,
			"a latest channel needs at least %d slots: one for each producer and "
			"consumer, and one more",
			LATEST_SLOTS_MIN);
	if (slot_size > GS_GRANULES_MAX * GS_GRANULE)
		return gs_fail(ENOSPC, "no pool has room for slots of %s", GS_SIZE(slot_size));
	return 0;
}

/* Of several that would replace a drained channel, one does, and the others then find the new one. */
static int create(struct gpushare_pool *pool, struct gs_record *model, bool or_open,
		  struct gpushare_channel **result)
{
	int replaces, err;

	do {
		struct gpushare_channel *channel;

		replaces =
			model->name[0] ? gs_name_has_drained_channel(pool->store, model->name) : 0;
		if (replaces < 0)
			return replaces;
		model->flags =
			(model->flags & ~GPUSHARE_REPLACE) | (replaces ? GPUSHARE_REPLACE : 0);
		channel = new_channel(pool);
		if (!channel)
			return -ENOMEM;
		err = deliver(channel,
			      gs_object_create(&channel->object, model, or_open, GPUSHARE_FOREVER),
			      result);
	} while (replaces && err == -EEXIST);
	return err;
}

int gpushare_channel_create(struct gpushare_pool *pool, const char *name, uint32_t slots,
			    uint64_t slot_size, const struct gpushare_channel_options *options,
			    struct gpushare_channel **result)
{
	static const struct gpushare_channel_options defaults;
	struct gs_record model;
	int err;

	options = options ? options : &defaults;
	err = gs_check_flags(options->flags,
			     GPUSHARE_TEMPORARY | GPUSHARE_ON_GPU | GPUSHARE_EXCLUSIVE);
	if (!err)
		err = gs_check_reserved(options->reserved, sizeof(options->reserved));
	if (!err)
		err = check_geometry(slots, slot_size, options->mode);
	if (!err)
		err = gs_model_init(&model, GPUSHARE_KIND_CHANNEL, name,
				    options->flags & ~GPUSHARE_EXCLUSIVE, options->device);
	if (err)
		return err;
	model.ring.slots = slots;
	model.ring.mode = options->mode;
	model.ring.slot_size = slot_size;
	model.size = gs_cells_size(slots, slot_size);
	model.annex_pages = gs_round_up(gs_ring_size(&model), GS_PAGE) / GS_PAGE;
	return create(pool, &model, !(options->flags & GPUSHARE_EXCLUSIVE), result);
}

int gpushare_channel_open(struct gpushare_pool *pool, const char *name, int64_t timeout,
			  struct gpushare_channel **result)
{
	GS_LIMIT_LOCK_WAITS(timeout);
	struct gpushare_channel *channel = new_channel(pool);

	if (!channel)
		return -ENOMEM;
	return deliver(channel,
		       gs_object_open(&channel->object, name, GPUSHARE_KIND_CHANNEL, 0, timeout),
		       result);
}

int gpushare_channel_open_ref(struct gpushare_pool *pool, const struct gpushare_ref *ref,
			      struct gpushare_channel **result)
{
	struct gpushare_channel *channel = new_channel(pool);

	if (!channel)
		return -ENOMEM;
	return deliver(channel, gs_object_open_ref(&channel->object, ref, GPUSHARE_KIND_CHANNEL, 0),
		       result);
}

struct gpushare_object *gpushare_channel_object(struct gpushare_channel *channel)
{
	return &channel->object;
}

int gpushare_channel_get_device(struct gpushare_channel *channel, int *device)
{
	void *pointer;

	if (!channel->object.mapping->extent.on_gpu)
		return gs_fail(EINVAL, "the channel is in host memory");
	return gs_object_check_held(&channel->object) ?:
		       gs_backend()->device_pointer(channel->object.data, NULL, &pointer, device);
}

/* Any open block may be pinned, and opening another finishes what finalizers have left. */
int gpushare_channel_may_wait_for_gpu(struct gpushare_channel *channel)
{
	struct gs_holding *holding = &channel->object.holding;

	return gs_uses_own_contexts() &&
	       (gs_object_gpu_address(holding) || channel->open_blocks || channel->dropped_count ||
		gs_reclaim_is_due(holding->pool));
}

void gpushare_channel_close(struct gpushare_channel *channel)
{
	if (channel)
		gpushare_object_close(&channel->object);
}

void gpushare_channel_drop(struct gpushare_channel *channel)
{
	if (!channel)
		return;
	if (!gpu_address(&channel->object.holding) && !channel->jobs) {
		gs_holding_free(&channel->object.holding);
		return;
	}
	gs_pollfds_stop(channel, false);
	gs_port_unsubscribe(&channel->port);
	gs_reclaim_later(&channel->object.holding);
}

int gpushare_channel_end(struct gpushare_channel *channel)
{
	if (!channel->port.self)
		return gs_object_check_held(&channel->object);
	gs_completion_wait(&channel->publish_jobs);
	return gs_ring_end(&channel->ring);
}
