// SPDX-License-Identifier: MIT
#include <stdlib.h>
#include <sys/mman.h>

#include "base/map.h"
#include "object/gpumem.h"
#include "object/mapping.h"
#include "object/pieces.h"
#include "object/registration.h"

/* The driver takes registrations one at a time anyway. */
static pthread_mutex_t pin_mutex = PTHREAD_MUTEX_INITIALIZER;

/* The mappings of all pools, by key_of() */
#define BUCKETS 1024
static LIST_HEAD(, gs_mapping) mappings[BUCKETS];
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

/* Some mapping of this process has been within a GPU's reach, so the process has started CUDA. */
static _Atomic bool has_used_gpu;

static void reset_in_child(void)
{
	has_used_gpu = false;
	pthread_mutex_init(&pin_mutex, NULL);
}

__attribute__((constructor)) static void add_fork_hook(void)
{
	static struct gs_fork_hook hook = { .mutex = &mutex, .in_child = reset_in_child };

	gs_fork_add_hook(&hook);
}

/* Pairs with gs_gpu_can_reach(). */
static void note_gpu_can_reach(struct gs_mapping *mapping)
{
	has_used_gpu = true;
	atomic_store_explicit(&mapping->gpu_epoch, gs_process_epoch, memory_order_release);
}

bool gs_uses_own_contexts(void)
{
	return has_used_gpu && gs_backend()->has_met_own_context();
}

/* Host memory is known by its place, as one block after another may lie there. */
static uint64_t key_of(const struct gs_extent *extent)
{
	return extent->on_gpu ? extent->serial : extent->offset / GS_GRANULE;
}

static struct gs_mapping *find(struct gs_store *store, const struct gs_extent *extent,
			       bool read_only)
{
	struct gs_mapping *mapping;

	pthread_mutex_lock(&mutex);
	LIST_FOREACH(mapping, &mappings[key_of(extent) % BUCKETS], link) {
		if (mapping->store == store && mapping->epoch == gs_process_epoch &&
		    mapping->extent.on_gpu == extent->on_gpu &&
		    key_of(&mapping->extent) == key_of(extent) &&
		    mapping->extent.size == extent->size && mapping->read_only == read_only) {
			mapping->users++;
			break;
		}
	}
	pthread_mutex_unlock(&mutex);
	return mapping;
}

static struct gs_mapping *new_mapping(const struct gs_extent *extent, bool read_only)
{
	struct gs_mapping *mapping = calloc(1, sizeof(*mapping));

	if (mapping) {
		mapping->users = 1;
		mapping->epoch = gs_process_epoch;
		mapping->extent = *extent;
		mapping->read_only = read_only;
	}
	return mapping;
}

/* Two threads may each make a mapping of one extent. That is harmless: their addresses differ. */
int gs_mapping_get(struct gs_store *store, const struct gs_extent *extent, bool read_only,
		   bool make, struct gs_mapping **result)
{
	struct gs_mapping *mapping = find(store, extent, read_only);
	int err;

	if (mapping) {
		*result = mapping;
		return 0;
	}
	mapping = new_mapping(extent, read_only);
	if (!mapping)
		return gs_fail_memory();
	if (extent->on_gpu)
		err = gs_gpumem_attach(store, mapping, make);
	else
		err = gs_map_aligned(store->fd, store->data_at + extent->offset, extent->size,
				     read_only, &mapping->base);
	if (err) {
		free(mapping);
		return err;
	}
	mapping->store = store;
	if (extent->on_gpu)
		note_gpu_can_reach(mapping);
	pthread_mutex_lock(&mutex);
	LIST_INSERT_HEAD(&mappings[key_of(extent) % BUCKETS], mapping, link);
	pthread_mutex_unlock(&mutex);
	*result = mapping;
	return 0;
}

int gs_mapping_raw(int fd, uint64_t size, bool read_only, struct gs_mapping **result)
{
	struct gs_mapping *mapping = new_mapping(&(struct gs_extent){ .size = size }, read_only);
	int err =
		mapping ? gs_map_aligned(fd, 0, size, read_only, &mapping->base) : gs_fail_memory();

	if (err)
		free(mapping);
	else
		*result = mapping;
	return err;
}

void gs_mapping_share(struct gs_mapping *mapping)
{
	pthread_mutex_lock(&mutex);
	mapping->users++;
	pthread_mutex_unlock(&mutex);
}

static bool drop_user(struct gs_mapping *mapping)
{
	bool last;

	pthread_mutex_lock(&mutex);
	last = --mapping->users == 0;
	if (last)
		LIST_REMOVE(mapping, link);
	pthread_mutex_unlock(&mutex);
	return last;
}

void gs_mapping_put(struct gs_mapping *mapping)
{
	if (mapping->store && !drop_user(mapping))
		return;
	if (mapping->extent.on_gpu) {
		gs_gpumem_detach(mapping);
	} else {
		if (gs_gpu_can_reach(mapping))
			gs_backend()->unpin(mapping->base);
		gs_pieces_free(mapping->pieces, gs_gpu_can_reach(mapping));
		munmap(mapping->base, mapping->extent.size);
	}
	free(mapping);
}

bool gs_mapping_is_pinned(const struct gs_mapping *mapping)
{
	return !mapping->extent.on_gpu && gs_gpu_can_reach(mapping) &&
	       gs_backend()->is_pinned(mapping->base);
}

int gs_mapping_pin(struct gs_mapping *mapping, void *stream)
{
	const struct gs_backend *cuda = gs_backend();
	int err = 0;

	if (!cuda)
		return -ENODEV;
	if (mapping->extent.on_gpu)
		return gs_gpu_can_reach(mapping) ? 0 : gs_fail_gpumem_inherited();
	if (gs_mapping_is_pinned(mapping))
		return 0;
	pthread_mutex_lock(&pin_mutex);
	if (!gs_mapping_is_pinned(mapping)) {
		/* The driver would take these faults one by one, with the whole machine waiting. */
		gs_populate(mapping->base, mapping->extent.size);
		err = gs_register(mapping->base, mapping->extent.size, mapping->read_only, stream);
		if (!err)
			note_gpu_can_reach(mapping);
	}
	pthread_mutex_unlock(&pin_mutex);
	return err;
}

int gs_mapping_pin_piece(struct gs_mapping *mapping, uint64_t offset, uint64_t ahead, void *stream,
			 char **address)
{
	const struct gs_store *store = mapping->store;
	struct gs_pieces *pieces;
	int err = 0;

	pthread_mutex_lock(&pin_mutex);
	pieces = mapping->pieces;
	if (!pieces)
		err = gs_pieces_new(store->fd, store->data_at + mapping->extent.offset,
				    mapping->extent.size, mapping->read_only, &pieces);
	if (!err) {
		mapping->pieces = pieces;
		err = gs_pieces_pin(pieces, offset, ahead, stream, address);
	}
	if (!err)
		note_gpu_can_reach(mapping);
	pthread_mutex_unlock(&pin_mutex);
	return err;
}

void *gs_mapping_gpu_address(const struct gs_mapping *mapping)
{
	if (!gs_gpu_can_reach(mapping))
		return NULL;
	return (mapping->pieces ? gs_pieces_address(mapping->pieces) : NULL) ?: mapping->base;
}

void gs_mapping_wait(const struct gs_mapping *mapping)
{
	void *address = gs_mapping_gpu_address(mapping);

	if (address)
		gs_backend()->wait_all(address);
}
