// SPDX-License-Identifier: MIT
#include <stdlib.h>
#include <string.h>

#include "client.h"
#include "object.h"
#include "recovery.h"
#include "table.h"

/* Free records are skipped in runs, but not so long that others wait for the lock. */
#define SKIP_MAX 4096

struct listing {
	struct gpushare_object_info info;
	size_t holder_count;
	struct gpushare_holder holders[GPUSHARE_CLIENTS_MAX + 1];
	uint16_t place[GPUSHARE_CLIENTS_MAX + 1]; /* by slot: in holders, if it points back */
};

static void add_holder(struct gpushare_pool *pool, struct listing *listing,
		       const struct gs_hold *hold)
{
	const struct gs_client *client = &pool->control->clients[hold->client];
	uint16_t *place = &listing->place[hold->client];
	struct gpushare_holder *holder = &listing->holders[*place];

	if (*place >= listing->holder_count || holder->client != hold->client) {
		*place = listing->holder_count++;
		holder = &listing->holders[*place];
		*holder = (struct gpushare_holder){ .client = hold->client, .pid = client->pid };
		memcpy(holder->command, client->command, sizeof(holder->command) - 1);
	}
	holder->pinned |= atomic_load_explicit(&hold->pinned, memory_order_relaxed) != 0;
}

enum step {
	FOUND = 1,
	NOT_YET,
	AT_END
};

/* With the pool lock. */
static enum step describe_next(struct gpushare_pool *pool, uint32_t *index, struct listing *listing)
{
	for (int skipped = 0; skipped < SKIP_MAX && !pool->damage; skipped++) {
		const struct gs_record *record;

		if (*index >= pool->control->records.high)
			return AT_END;
		record = gs_record_or_free(pool, ++*index);
		if (!record->kind || record->kind == GS_KIND_SLAB || record->flags & GS_DYING)
			continue;
		gs_record_describe(pool, *index, &listing->info);
		listing->holder_count = 0;
		gs_for_each(hold, pool, gs_hold_record_link, record->holds)
			add_holder(pool, listing, gs_hold(pool, hold));
		return FOUND;
	}
	return NOT_YET;
}

int gpushare_pool_list(struct gpushare_pool *pool,
		       int (*visit)(const struct gpushare_object_info *info,
				    const struct gpushare_holder *holders, size_t holder_count,
				    void *context),
		       void *context)
{
	struct listing *listing = calloc(1, sizeof(*listing));
	int result = listing ? gs_sweep(pool) : gs_fail_memory();
	uint32_t index = 0;

	while (!result) {
		int step = gs_lock(pool);

		if (!step)
			step = gs_unlock(pool, describe_next(pool, &index, listing));
		if (step == AT_END)
			break;
		if (step == FOUND)
			result = visit(&listing->info, listing->holders, listing->holder_count,
				       context);
		else if (step < 0)
			result = step;
	}
	free(listing);
	return result;
}
