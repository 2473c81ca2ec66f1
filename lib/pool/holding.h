/* SPDX-License-Identifier: MIT */
/*
 * A holding is the part of every handle that the pool knows: its hold, which a forked child gets a
 * copy of, and what to call when the handle is freed, collected or inherited.
 */
#ifndef GS_POOL_HOLDING_H
#define GS_POOL_HOLDING_H

#include "pool/pool.h"

struct gs_holding;

/* Work that may wait for the GPU, and so is run with no mutex held. */
struct gs_chore {
	struct gs_chore *next;
	void (*run)(struct gs_chore *chore);
};

struct gs_holding_ops {
	/* Frees the handle, which is no longer listed. */
	void (*free)(struct gs_holding *holding);
	/* Readies the handle for a `free` that waits for no GPU work, if it can. May be NULL. */
	bool (*prepare_quick_free)(struct gs_holding *holding);
	/* For gs_reclaim_when_idle(): whether it was used since this was last asked. */
	bool (*was_used)(struct gs_holding *holding);
	/* An address of the handle's memory that the GPU can reach, for fences; or NULL. */
	void *(*gpu_address)(struct gs_holding *holding);
	/* Takes what finalizers left undone, if anything. Called with the store's mutex. May be NULL. */
	struct gs_chore *(*collect)(struct gs_holding *holding);
	/* Called before a fork with the store's mutex, once `for_child` is set. May be NULL. */
	void (*before_fork)(struct gs_holding *holding);
	/* Called in a forked child, once `hold` is the child's own or 0. May be NULL. */
	void (*after_fork)(struct gs_holding *holding);
};

struct gs_holding {
	const struct gs_holding_ops *ops;
	struct gpushare_pool *pool; /* NULL for a raw view of a device */

	uint32_t record;
	uint64_t size; /* of the memory that it keeps from being reused */
	_Atomic bool stays_with_parent; /* GPU memory does not pass through fork() */
	bool gpu_is_done; /* with the handle's memory, so `free` must not wait for it */

	/* Under the store's mutex */
	LIST_ENTRY(gs_holding) link;
	_Atomic uint32_t hold; /* 0 in a forked child that was given none */
	uint32_t for_child;
	bool lent; /* a forked child may depend on this hold */

	/* reclaim.c's */
	struct gs_holding *next_dropped;
	TAILQ_ENTRY(gs_holding) in_queue;
	struct gs_fence *fence;
	int64_t due;
};

/* From here to gs_holding_free() the handle keeps its pool open, and forked children inherit it. */
void gs_holding_add(struct gs_holding *holding, const struct gs_holding_ops *ops);
void gs_holding_free(struct gs_holding *holding);
/* The same in two steps. After the first, forked children no longer inherit the handle. */
void gs_holding_unlist(struct gs_holding *holding);
void gs_holding_destroy(struct gs_holding *holding);
/* Runs the chores that the `collect` operations give. */
void gs_holdings_collect(struct gpushare_pool *pool);

/* Gives a forked child a hold of its own on what it has only borrowed. */
int gs_holding_ensure_hold(struct gs_holding *holding);
/* Ends the hold, now or once the children that borrow it have gone. */
void gs_holding_release(struct gs_holding *holding);

#endif
