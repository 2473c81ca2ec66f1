// SPDX-License-Identifier: MIT
#include "gpumem.h"

int gs_gpumem_attach(struct gpushare_pool *pool, struct gs_view *view, bool make)
{
	(void)pool, (void)view, (void)make;
	return gs_fail(ENOTSUP, "objects in GPU memory are not implemented");
}

void gs_gpumem_detach(struct gs_view *view)
{
	(void)view;
}

void gs_gpumem_freed(struct gpushare_pool *pool, uint64_t serial)
{
	(void)pool, (void)serial;
}
