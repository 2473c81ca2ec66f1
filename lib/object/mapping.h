/* SPDX-License-Identifier: MIT */
/*
 * This process's mapping of one extent, which is also the unit of pinning. The handles that use it
 * hold the extent, and each lets go of the mapping before its hold, so no pin outlasts the memory.
 */
#ifndef GS_OBJECT_MAPPING_H
#define GS_OBJECT_MAPPING_H

#include "gpu/backend.h"
#include "pool/fork.h"

struct gs_extent {
	uint64_t serial; /* of its record */
	uint32_t record;
	uint64_t offset, size;
	uint8_t gpu_uuid[16];
	bool on_gpu;
};

struct gs_mapping {
	LIST_ENTRY(gs_mapping) link; /* this and users: under mapping.c's mutex */
	const struct gs_store *store; /* NULL for a raw view */
	uint64_t users;
	uint32_t epoch; /* of the process that made it; a forked child may not hold what it shows */
	struct gs_extent extent;
	bool read_only;
	char *base; /* a device pointer for GPU memory */
	_Atomic uint32_t gpu_epoch; /* gs_process_epoch while the GPU can reach it */
	struct gs_gpumem *gpumem; /* gpumem.c's */
	struct gs_pieces *_Atomic pieces; /* pieces.c's */
	struct gs_cache *cache; /* cache.c's */
};

/*
 * Finds or makes a mapping. For GPU memory @make says to allocate it, and @read_only is part of the
 * mapping as it is on the host.
 */
int gs_mapping_get(struct gs_store *store, const struct gs_extent *extent, bool read_only,
		   bool make, struct gs_mapping **mapping);
/* A mapping of @size bytes of @fd that belongs to no pool. */
int gs_mapping_raw(int fd, uint64_t size, bool read_only, struct gs_mapping **mapping);
/* Another use of a mapping that the caller is using. */
void gs_mapping_share(struct gs_mapping *mapping);
/* GPU work on the caller's memory must be over. The last user unpins, which waits for the rest. */
void gs_mapping_put(struct gs_mapping *mapping);

/* Pins all of it as one registration, so that any CUDA call works on any range. */
int gs_mapping_pin(struct gs_mapping *mapping, void *stream);
/* Pins the piece that holds @offset, and gives the address of that byte in it: see pieces.h. */
int gs_mapping_pin_piece(struct gs_mapping *mapping, uint64_t offset, uint64_t ahead, void *stream,
			 char **address);
bool gs_mapping_is_pinned(const struct gs_mapping *mapping);
/* An address in it that the GPU can reach, or NULL. */
void *gs_mapping_gpu_address(const struct gs_mapping *mapping);
/* Waits for all GPU work that could be using it. */
void gs_mapping_wait(const struct gs_mapping *mapping);

/* Whether the program has CUDA contexts of its own, which some fences wait for. Never starts CUDA. */
bool gs_uses_own_contexts(void);

/* It is GPU memory, or some or all of it is pinned. */
static inline bool gs_gpu_can_reach(const struct gs_mapping *mapping)
{
	return atomic_load_explicit(&mapping->gpu_epoch, memory_order_acquire) == gs_process_epoch;
}

#endif
