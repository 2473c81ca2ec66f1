/* SPDX-License-Identifier: MIT */
/*
 * A view is this process's mapping of one extent, and the unit of pinning. The handles that use it
 * hold the extent, and each lets go of the view before its hold, so no pin outlasts the memory.
 */
#ifndef GS_VIEW_H
#define GS_VIEW_H

#include "fork.h"
#include "seam.h"

struct gs_extent {
	uint64_t serial; /* of its record */
	uint64_t offset, size;
	uint8_t gpu_uuid[16];
	bool on_gpu;
};

struct gs_view {
	LIST_ENTRY(gs_view) link; /* this and users: under the pool's mutex */
	uint64_t users;
	struct gs_extent extent;
	bool read_only;
	char *base; /* a device pointer for GPU memory */
	_Atomic uint32_t gpu_epoch; /* gs_process_epoch while the GPU can reach it */
	struct gs_gpumem *gpumem; /* gpumem.c's */
};

/*
 * Finds or makes a view. For GPU memory @make says to allocate it, and @read_only is part of the
 * mapping as it is on the host.
 */
int gs_view_get(struct gpushare_pool *pool, const struct gs_extent *extent, bool read_only,
		bool make, struct gs_view **view);
/* A view of @size bytes of @fd that belongs to no pool. */
int gs_view_raw(int fd, uint64_t size, bool read_only, struct gs_view **view);
/* First waits for the GPU if that can reach the view. @pool is NULL for a raw view. */
void gs_view_put(struct gpushare_pool *pool, struct gs_view *view);

int gs_view_pin(struct gs_view *view, void *stream);

static inline bool gs_view_on_gpu(const struct gs_view *view)
{
	return atomic_load_explicit(&view->gpu_epoch, memory_order_acquire) == gs_process_epoch;
}

void gs_views_reset_in_child(void);
void gs_views_revoke(struct gpushare_pool *pool);

#endif
