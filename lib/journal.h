/* SPDX-License-Identifier: MIT */
/*
 * The pool lock and its undo journal. Between gs_lock() and gs_unlock() code is sequential: every
 * store goes through gs_set*(), and whoever takes the lock from a dead holder rolls its
 * uncommitted stores back.
 *
 * Damage is sticky. A bad index gives a harmless blank entry, the work in hand runs on, and
 * gs_commit() and gs_unlock() then roll it back.
 */
#ifndef GS_JOURNAL_H
#define GS_JOURNAL_H

#include "pool.h"

int gs_lock(struct gpushare_pool *pool);
/* Commits if @err is 0 or more, else rolls back. Returns @err, or -EUCLEAN after damage. */
int gs_unlock(struct gpushare_pool *pool, int err);
/* The same, for a caller that has the pool's mutex and keeps it. */
int gs_lock_control(struct gpushare_pool *pool);
int gs_unlock_control(struct gpushare_pool *pool, int err);

/* Makes the stores so far permanent and keeps the lock. Returns 0 or -EUCLEAN. */
int gs_commit(struct gpushare_pool *pool);
/* Notes what is wrong with the control file, and returns -EUCLEAN. */
int gs_damaged(struct gpushare_pool *pool, const char *what);
int gs_fail_damaged(const struct gpushare_pool *pool, const char *what);
/* The @what of this thread's last -EUCLEAN. */
const char *gs_last_damage(void);

void gs_set32(struct gpushare_pool *pool, uint32_t *field, uint32_t value);
void gs_set64(struct gpushare_pool *pool, uint64_t *field, uint64_t value);
/* Each of the bits must have the other value now. */
void gs_set_bits(struct gpushare_pool *pool, uint64_t *map, uint64_t first, uint64_t count,
		 bool value);

/* The address of a range of the control file; NULL, and damage, if it lies in no area. */
void *gs_control_at(struct gpushare_pool *pool, uint64_t offset, uint64_t size);

#endif
