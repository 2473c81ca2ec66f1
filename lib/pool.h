/* SPDX-License-Identifier: MIT */
/*
 * One process's side of a pool.
 *
 * Lock order: gs_process_lock(), a pool's mutex, then the pool lock in the control file or a
 * channel's mutex.
 */
#ifndef GS_POOL_H
#define GS_POOL_H

#include <pthread.h>
#include <sys/queue.h>

#include "error.h"
#include "layout.h"

#define GS_VIEW_BUCKETS 1024

enum gs_area {
	GS_AREA_FIXED,
	GS_AREA_RECORDS,
	GS_AREA_HOLDS,
	GS_AREA_HEAP,
	GS_AREAS
};

/* A hold of this process that a forked child gets a copy of. All under the pool's mutex. */
struct gs_holding {
	LIST_ENTRY(gs_holding) link;
	uint32_t hold; /* 0 if a fork left it behind */
	uint32_t for_child;
	struct gpushare_channel *channel; /* to reset in the child */
};

struct gpushare_pool {
	/* Fixed once open, but for a fork */
	struct gs_control *control;
	char *path;
	int fd; /* the data */
	int control_fd; /* holds no lock, so it can probe every client's */
	uint64_t data_at; /* where the data starts in fd */
	uint64_t size;
	uint64_t id;
	enum gpushare_backing backing;
	struct gpushare_ioc_info device;
	uint32_t self; /* our client id; 0 in a child that could not become a client */
	void *anchor; /* the page that keeps our lock */

	_Atomic uint64_t references;
	_Atomic bool has_dropped_messages; /* set after a channel's list grows */

	/* Under gs_process_lock() */
	LIST_ENTRY(gpushare_pool) link;
	uint32_t child;
	void *child_anchor;

	pthread_mutex_t mutex; /* the rest */
	LIST_HEAD(, gs_holding) holdings;
	LIST_HEAD(, gs_view) views[GS_VIEW_BUCKETS];
	/* By size of cell: a hold that saves remaking a slab for each short-lived object */
	uint32_t spare_slabs[2];
	uint64_t exposed[GS_AREAS]; /* bytes of each area that are mapped read-write */
	const char *damage; /* found since the pool lock was taken */
	union {
		struct gs_record record;
		struct gs_hold hold;
	} nowhere; /* what a bad index leads to */
};

void gs_pool_get(struct gpushare_pool *pool);
void gs_pool_put(struct gpushare_pool *pool);

static inline uint64_t gs_pool_blocks(const struct gpushare_pool *pool)
{
	return pool->size / GS_BLOCK;
}

static inline const char *gs_pool_name(const struct gpushare_pool *pool)
{
	return pool->path ? pool->path : "the pool";
}

#endif
