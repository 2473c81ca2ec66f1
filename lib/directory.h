/* SPDX-License-Identifier: MIT */
/* Names. Needs the pool lock. */
#ifndef GS_DIRECTORY_H
#define GS_DIRECTORY_H

#include "table.h"

/* Modulo GS_BUCKETS, the bucket of @name. */
uint32_t gs_name_hash(const struct gpushare_pool *pool, const char *name);
/* The record that has @name, published or not, or 0. */
uint32_t gs_directory_find(struct gpushare_pool *pool, const char *name);
void gs_directory_link(struct gpushare_pool *pool, uint32_t index);
/* Does nothing if the record is not in the directory. */
void gs_directory_unlink(struct gpushare_pool *pool, uint32_t index);

/* Whether its name alone keeps a record alive. */
static inline bool gs_record_is_kept(const struct gs_record *record)
{
	return (record->flags & (GS_LINKED | GPUSHARE_UNPUBLISHED | GPUSHARE_TEMPORARY)) ==
	       GS_LINKED;
}

#endif
