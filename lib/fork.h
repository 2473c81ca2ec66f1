/* SPDX-License-Identifier: MIT */
#ifndef GS_FORK_H
#define GS_FORK_H

#include "pool.h"

/* Keeps fork() out. The first call installs the fork handlers, and only that can fail. */
int gs_process_lock(void);
void gs_process_unlock(void);

/* Both need gs_process_lock(). */
void gs_process_add_pool(struct gpushare_pool *pool);
void gs_process_remove_pool(struct gpushare_pool *pool);

/* Never 0, and different in a forked child: what is stamped with it is not inherited. */
extern uint32_t gs_process_epoch;

#endif
