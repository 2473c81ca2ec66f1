/* SPDX-License-Identifier: MIT */
/*
 * Ending holds, one's own and those of the dead, and freeing what they kept alive. It is one
 * routine, and it can be killed and run again at any point. Call these without the pool lock.
 */
#ifndef GS_RECOVERY_H
#define GS_RECOVERY_H

#include "pool.h"

/* Ends a hold of ours. If the record is left to dead holders alone, recovers them. */
int gs_release(struct gpushare_pool *pool, uint32_t hold);

/* Ends all that client @id holds and frees its slot. It is dead, or it is us, leaving. */
int gs_recover(struct gpushare_pool *pool, uint32_t id);

/* Recovers every dead client. */
int gs_sweep(struct gpushare_pool *pool);
/* The same, and waits for memory that others are giving back, their own or the dead's. */
int gs_settle(struct gpushare_pool *pool);
/* A sweep, unless someone did it a moment ago. For paths that are right without it. */
int gs_sweep_if_due(struct gpushare_pool *pool);

/*
 * With the pool lock: a dead client whose recovery may free record @index or its name, or 0.
 */
uint32_t gs_dead_keeper_of(struct gpushare_pool *pool, uint32_t index);

#endif
