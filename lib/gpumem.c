// SPDX-License-Identifier: MIT
#include <stdlib.h>
#include <unistd.h>

#include "gpumem.h"
#include "keeper.h"
#include "table.h"

/* The index of a record that we hold. Our newest holds come first. */
static int index_of(struct gpushare_pool *pool, uint64_t serial)
{
	int err = gs_lock(pool);

	if (err)
		return err;
	gs_for_each(hold, pool, gs_hold_client_link,
		    pool->control->clients[gs_id_slot(pool->self)].holds) {
		uint32_t index = gs_hold(pool, hold)->record;

		if (gs_record(pool, index)->serial == serial)
			return gs_unlock(pool, index);
	}
	return gs_unlock(pool, gs_damaged(pool, "a hold has vanished"));
}

static int create(struct gpushare_pool *pool, const struct gs_extent *extent,
		  struct gs_gpumem *memory)
{
	int index = index_of(pool, extent->serial), err;
	int fd = index < 0 ? index : gs_cuda()->memory_create(memory);

	if (fd < 0)
		return fd;
	err = gs_keeper_store(pool, index, extent->serial, fd);
	close(fd);
	if (err)
		gs_cuda()->memory_unmap(memory);
	return err;
}

static int import(struct gpushare_pool *pool, const struct gs_view *view, struct gs_gpumem *memory)
{
	int fd = gs_keeper_fetch(pool, view->extent.serial), err;

	if (fd < 0)
		return fd;
	err = gs_cuda()->memory_import(memory, fd, view->read_only);
	close(fd);
	return err;
}

int gs_gpumem_attach(struct gpushare_pool *pool, struct gs_view *view, bool make)
{
	const struct gs_cuda *cuda = gs_cuda();
	int device = cuda ? cuda->find(view->extent.gpu_uuid) : -ENODEV, err;
	struct gs_gpumem *memory;

	if (device < 0)
		return gs_explain(device, "it is in GPU memory");
	memory = malloc(sizeof(*memory));
	if (!memory)
		return gs_fail_memory();
	/* An empty object has memory too, so that it has an address and a device. */
	*memory = (struct gs_gpumem){ .device = device, .size = gs_max(view->extent.size, 1) };
	err = make ? create(pool, &view->extent, memory) : import(pool, view, memory);
	if (err) {
		free(memory);
		return err;
	}
	view->gpumem = memory;
	view->base = memory->address;
	return 0;
}

void gs_gpumem_detach(struct gs_view *view)
{
	if (gs_view_on_gpu(view))
		gs_cuda()->memory_unmap(view->gpumem);
	free(view->gpumem);
}

void gs_gpumem_freed(struct gpushare_pool *pool, uint64_t serial)
{
	gs_keeper_drop(pool, serial);
}
