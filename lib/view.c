// SPDX-License-Identifier: MIT
#include <stdlib.h>
#include <sys/mman.h>

#include "backing.h"
#include "gpumem.h"
#include "thread.h"
#include "view.h"

#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#endif

/* Below this, starting threads costs more than the page faults. */
#define POPULATE_FROM (512ULL << 20)

/* The driver takes registrations one at a time anyway. */
static pthread_mutex_t pin_mutex = PTHREAD_MUTEX_INITIALIZER;

static struct gs_view *find(struct gpushare_pool *pool, const struct gs_extent *extent,
			    bool read_only)
{
	struct gs_view *view;

	pthread_mutex_lock(&pool->mutex);
	LIST_FOREACH(view, &pool->views[extent->serial % GS_VIEW_BUCKETS], link) {
		if (view->extent.serial == extent->serial && view->extent.size == extent->size &&
		    view->extent.offset == extent->offset && view->read_only == read_only &&
		    (!extent->on_gpu || gs_view_on_gpu(view))) {
			view->users++;
			break;
		}
	}
	pthread_mutex_unlock(&pool->mutex);
	return view;
}

static struct gs_view *new_view(const struct gs_extent *extent, bool read_only)
{
	struct gs_view *view = calloc(1, sizeof(*view));

	if (view) {
		view->users = 1;
		view->extent = *extent;
		view->read_only = read_only;
	}
	return view;
}

/* Two threads may each make a view of one extent. That is harmless: their addresses differ. */
int gs_view_get(struct gpushare_pool *pool, const struct gs_extent *extent, bool read_only,
		bool make, struct gs_view **result)
{
	struct gs_view *view = find(pool, extent, read_only);
	int err;

	if (view) {
		*result = view;
		return 0;
	}
	view = new_view(extent, read_only);
	if (!view)
		return gs_fail_memory();
	if (extent->on_gpu)
		err = gs_gpumem_attach(pool, view, make);
	else
		err = gs_map_aligned(pool->fd, pool->data_at + extent->offset, extent->size,
				     read_only, &view->base);
	if (err) {
		free(view);
		return err;
	}
	view->gpu_epoch = extent->on_gpu ? gs_process_epoch : 0;
	pthread_mutex_lock(&pool->mutex);
	LIST_INSERT_HEAD(&pool->views[extent->serial % GS_VIEW_BUCKETS], view, link);
	pthread_mutex_unlock(&pool->mutex);
	*result = view;
	return 0;
}

int gs_view_raw(int fd, uint64_t size, bool read_only, struct gs_view **result)
{
	struct gs_view *view = new_view(&(struct gs_extent){ .size = size }, read_only);
	int err = view ? gs_map_aligned(fd, 0, size, read_only, &view->base) : gs_fail_memory();

	if (err)
		free(view);
	else
		*result = view;
	return err;
}

static bool drop_user(struct gpushare_pool *pool, struct gs_view *view)
{
	bool last;

	pthread_mutex_lock(&pool->mutex);
	last = --view->users == 0;
	if (last)
		LIST_REMOVE(view, link);
	pthread_mutex_unlock(&pool->mutex);
	return last;
}

void gs_view_put(struct gpushare_pool *pool, struct gs_view *view)
{
	if (gs_view_on_gpu(view))
		gs_cuda()->wait_all(view->base);
	if (pool && !drop_user(pool, view))
		return;
	if (view->extent.on_gpu) {
		gs_gpumem_detach(view);
	} else {
		if (gs_view_on_gpu(view))
			gs_cuda()->unpin(view->base);
		munmap(view->base, view->extent.size);
	}
	free(view);
}

static int populate_piece(uint64_t at, uint64_t size, void *base)
{
	madvise((char *)base + at, size, MADV_POPULATE_READ);
	return 0;
}

int gs_view_pin(struct gs_view *view, void *stream)
{
	const struct gs_cuda *cuda = gs_cuda();
	int err = 0;

	if (!cuda)
		return -ENODEV;
	if (view->extent.on_gpu)
		return gs_view_on_gpu(view) ? 0 : gs_fail_gpumem_inherited();
	if (gs_view_on_gpu(view) && cuda->is_pinned(view->base))
		return 0;
	pthread_mutex_lock(&pin_mutex);
	if (!gs_view_on_gpu(view) || !cuda->is_pinned(view->base)) {
		/* The driver would take these faults one by one, with the whole machine waiting. */
		if (view->extent.size >= POPULATE_FROM)
			gs_parallel(view->extent.size, populate_piece, view->base);
		err = cuda->pin(view->base, view->extent.size, view->read_only, stream);
		/* Pairs with gs_view_on_gpu(). */
		atomic_store_explicit(&view->gpu_epoch, err ? 0 : gs_process_epoch,
				      memory_order_release);
	}
	pthread_mutex_unlock(&pin_mutex);
	return err;
}

void gs_views_reset_in_child(void)
{
	pthread_mutex_init(&pin_mutex, NULL);
}

void gs_views_revoke(struct gpushare_pool *pool)
{
	struct gs_view *view;

	for (int i = 0; i < GS_VIEW_BUCKETS; i++)
		LIST_FOREACH(view, &pool->views[i], link)
			if (!view->extent.on_gpu)
				mprotect(view->base, view->extent.size, PROT_NONE);
}
