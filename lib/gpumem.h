/* SPDX-License-Identifier: MIT */
/* Objects in GPU memory. Their records and holds are like any other's; only the bytes differ. */
#ifndef GS_GPUMEM_H
#define GS_GPUMEM_H

#include "view.h"

/*
 * Maps the memory of view->extent and sets view->base. With @make, first allocates it as zeros and
 * hands it to the keeper. The caller holds the record, and no lock.
 */
int gs_gpumem_attach(struct gpushare_pool *pool, struct gs_view *view, bool make);
/* GPU work is over. In a forked child (!gs_view_on_gpu()) only host memory is freed. */
void gs_gpumem_detach(struct gs_view *view);
/*
 * The record is dying. Called with no pool lock, maybe more than once, maybe in a process with no
 * CUDA, and maybe inside gs_process_lock().
 */
void gs_gpumem_freed(struct gpushare_pool *pool, uint64_t serial);

#define gs_fail_gpumem_inherited() \
	gs_fail_fast(ENODEV, "GPU memory does not pass through fork(); open it in a new process")

#endif
