/* SPDX-License-Identifier: MIT */
/* Freeing handles whose memory the GPU may still be using, without making anyone wait for it. */
#ifndef GS_POOL_RECLAIM_H
#define GS_POOL_RECLAIM_H

#include "pool/holding.h"

/* For finalizers: leaves the handle to the next gs_reclaim_poll(). Takes no lock, calls no CUDA. */
void gs_reclaim_later(struct gs_holding *holding);
/* Whether finalizers have left anything for gs_reclaim_poll(@pool) to fence. */
bool gs_reclaim_is_due(const struct gpushare_pool *pool);
/* Frees the handle once the GPU work queued so far has finished. Its name is free at once. */
void gs_reclaim_after_gpu(struct gs_holding *holding);
/* Frees a handle that the GPU cannot reach, after its `prepare_quick_free` if that need not wait. */
void gs_reclaim_now(struct gs_holding *holding);
/* Frees an unlisted handle once its `was_used` says no. Only for `prepare_quick_free` operations. */
int gs_reclaim_when_idle(struct gs_holding *holding);
/* Does what can be done without waiting for the GPU. @pool may be NULL. */
void gs_reclaim_poll(struct gpushare_pool *pool);

/* Waits for the GPU and frees all that is queued; idle handles only of @pool, unless that is NULL. */
void gs_reclaim_all(struct gpushare_pool *pool);

#endif
