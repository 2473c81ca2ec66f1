// SPDX-License-Identifier: MIT
#include "bitmap.h"
#include "space.h"

/* An empty object still has an address of its own. */
static uint64_t cells_for(uint64_t size)
{
	uint64_t cell = gs_cell_size(gs_size_is_coarse(size));

	return gs_max(1, gs_round_up(size, cell) / cell);
}

uint64_t gs_record_footprint(const struct gs_record *record)
{
	if (record->slab)
		return cells_for(record->size) * gs_cell_size(gs_size_is_coarse(record->size));
	return record->kind == GS_KIND_SLAB ? 0 : record->blocks * GS_BLOCK;
}

struct gs_range gs_record_blocks(struct gpushare_pool *pool, const struct gs_record *record)
{
	struct gs_range range = { record->offset / GS_BLOCK * GS_BLOCK, record->blocks * GS_BLOCK };

	if (!range.size)
		return (struct gs_range){ 0 };
	if (range.offset > pool->size || range.size > pool->size - range.offset ||
	    record->size > range.size - record->offset % GS_BLOCK) {
		gs_damaged(pool, "an object lies outside its memory");
		return (struct gs_range){ 0 };
	}
	return range;
}

struct gs_range gs_record_cells(struct gpushare_pool *pool, const struct gs_record *record)
{
	const struct gs_record *slab = gs_record(pool, record->slab);
	bool coarse = gs_size_is_coarse(record->size);
	uint64_t cell = gs_cell_size(coarse), at = record->offset - slab->offset;

	if (slab->kind != GS_KIND_SLAB || slab->cells.coarse != coarse || slab->blocks != 1 ||
	    slab->offset % GS_BLOCK || record->blocks || record->size > GS_SMALL_MAX ||
	    at >= GS_BLOCK || at % cell || record->size > GS_BLOCK - at) {
		gs_damaged(pool, "an object lies outside its slab");
		return (struct gs_range){ 0 };
	}
	return (struct gs_range){ at / cell, cells_for(record->size) };
}

void *gs_record_annex(struct gpushare_pool *pool, const struct gs_record *record, uint64_t size)
{
	struct gs_range annex = gs_annex_range(record);

	if (annex.size < size) {
		gs_damaged(pool, "an annex is too small");
		return NULL;
	}
	return gs_control_at(pool, annex.offset, annex.size);
}

static void count_use(struct gpushare_pool *pool, const struct gs_record *record, int sign)
{
	struct gs_control *control = pool->control;

	gs_set64(pool, &control->used, control->used + sign * gs_record_footprint(record));
	gs_set32(pool, &control->blocks_used, control->blocks_used + sign * record->blocks);
}

static int fail_no_blocks(struct gpushare_pool *pool, uint64_t blocks)
{
	const struct gs_control *control = pool->control;
	uint64_t total = gs_pool_blocks(pool), spare = gs_less(total, control->blocks_used);

	if (spare >= blocks)
		return gs_fail(
			ENOSPC, "%s has %s free, but at most %s in one piece; remove some objects",
			gs_pool_name(pool), GS_SIZE(spare * GS_BLOCK),
			GS_SIZE(gs_bitmap_longest(control->block_map, total, total) * GS_BLOCK));
	return gs_fail(ENOSPC, "%s has %s free of %s; %s", gs_pool_name(pool),
		       GS_SIZE(spare * GS_BLOCK), GS_SIZE(pool->size),
		       blocks > total ? "use a larger pool" : "remove some objects");
}

int gs_space_take_blocks(struct gpushare_pool *pool, struct gs_record *record)
{
	uint64_t *map = pool->control->block_map, total = gs_pool_blocks(pool);
	uint64_t first = record->offset / GS_BLOCK, blocks;

	if (record->size > pool->size)
		return fail_no_blocks(pool, total + 1);
	blocks = gs_round_up(record->offset % GS_BLOCK + gs_max(record->size, 1), GS_BLOCK) /
		 GS_BLOCK;
	if (record->flags & GPUSHARE_ADOPT) {
		if (first + blocks > total)
			return gs_fail(EINVAL, "the range ends past the pool's %s",
				       GS_SIZE(pool->size));
		if (!gs_bitmap_is_free(map, first, blocks))
			return gs_fail(EBUSY, "another object lies in the same 2 MiB blocks; "
					      "`gpushare ls` shows the offsets");
	} else {
		if (first + blocks > total || !gs_bitmap_is_free(map, first, blocks))
			first = gs_bitmap_find(map, total, blocks);
		if (first == total)
			return fail_no_blocks(pool, blocks);
		record->offset = first * GS_BLOCK;
	}
	record->blocks = blocks;
	gs_set_bits(pool, map, first, blocks, true);
	count_use(pool, record, 1);
	return 0;
}

bool gs_space_resize(struct gpushare_pool *pool, struct gs_record *record, uint64_t blocks)
{
	uint64_t *map = pool->control->block_map;
	struct gs_range range = gs_record_blocks(pool, record);
	uint64_t first = range.offset / GS_BLOCK, old = range.size / GS_BLOCK;

	if (blocks > old && (first + blocks > gs_pool_blocks(pool) ||
			     !gs_bitmap_is_free(map, first + old, blocks - old)))
		return false;
	gs_set_bits(pool, map, first + gs_min(old, blocks),
		    gs_max(old, blocks) - gs_min(old, blocks), blocks > old);
	count_use(pool, record, -1);
	gs_set32(pool, &record->blocks, blocks);
	count_use(pool, record, 1);
	return true;
}

int gs_space_take_annex(struct gpushare_pool *pool, struct gs_record *record, uint64_t size)
{
	uint64_t *map = pool->control->heap_map, pages = gs_round_up(size, GS_PAGE) / GS_PAGE;
	uint64_t first = gs_bitmap_find(map, GS_HEAP_PAGES, pages);

	if (first == GS_HEAP_PAGES)
		return gs_fail(ENOSPC, "the pool's %s for rings is full; remove some channels",
			       GS_SIZE(GS_HEAP_PAGES * GS_PAGE));
	record->annex = first;
	record->annex_pages = pages;
	gs_set_bits(pool, map, first, pages, true);
	return 0;
}

uint32_t gs_slab_bin(struct gpushare_pool *pool, const struct gs_record *slab)
{
	bool coarse = slab->cells.coarse;
	const uint64_t *map;

	if (slab->flags & (GS_DYING | GPUSHARE_UNPUBLISHED))
		return 0;
	map = gs_record_annex(pool, slab, GS_SLAB_MAP_SIZE);
	if (!map)
		return 0;
	return gs_bitmap_longest(map, GS_BLOCK / gs_cell_size(coarse),
				 cells_for(coarse ? GS_SMALL_MAX : GS_PAGE - 1));
}

void gs_slab_refile(struct gpushare_pool *pool, uint32_t index)
{
	struct gs_record *slab = gs_record(pool, index);
	uint32_t *bins = pool->control->slab_bins[slab->cells.coarse != 0];
	uint32_t old = slab->cells.bin, bin = gs_slab_bin(pool, slab);

	if (old >= GS_SLAB_BINS)
		gs_damaged(pool, "a slab is in no known bin");
	if (old == bin || pool->damage)
		return;
	if (old)
		gs_list_remove(pool, gs_record_link, &bins[old], index);
	if (bin)
		gs_list_push(pool, gs_record_link, &bins[bin], index);
	gs_set32(pool, &slab->cells.bin, bin);
}

static void mark_cells(struct gpushare_pool *pool, const struct gs_record *record, bool in_use)
{
	struct gs_record *slab = gs_record(pool, record->slab);
	struct gs_range cells = gs_record_cells(pool, record);
	uint64_t *map = gs_record_annex(pool, slab, GS_SLAB_MAP_SIZE);

	if (!map)
		return;
	gs_set_bits(pool, map, cells.offset, cells.size, in_use);
	gs_set32(pool, &slab->cells.objects, slab->cells.objects + (in_use ? 1 : -1));
	gs_slab_refile(pool, record->slab);
}

/* The slab with the shortest run that fits, so that emptier ones can drain and be freed. */
int gs_space_take_cells(struct gpushare_pool *pool, struct gs_record *record)
{
	bool coarse = gs_size_is_coarse(record->size);
	const uint32_t *bins = pool->control->slab_bins[coarse];
	uint64_t cell = gs_cell_size(coarse), count = cells_for(record->size), bin = count;
	const struct gs_record *slab;
	const uint64_t *map;

	while (bin < GS_SLAB_BINS && !bins[bin])
		bin++;
	if (bin == GS_SLAB_BINS)
		return GS_NEEDS_SLAB;
	slab = gs_record(pool, bins[bin]);
	map = gs_record_annex(pool, slab, GS_SLAB_MAP_SIZE);
	if (!map)
		return -EUCLEAN;
	record->slab = bins[bin];
	record->offset = slab->offset + gs_bitmap_find(map, GS_BLOCK / cell, count) * cell;
	mark_cells(pool, record, true);
	count_use(pool, record, 1);
	return 0;
}

uint32_t gs_space_free(struct gpushare_pool *pool, struct gs_record *record)
{
	struct gs_range blocks = gs_record_blocks(pool, record);

	if (blocks.size)
		gs_set_bits(pool, pool->control->block_map, blocks.offset / GS_BLOCK,
			    blocks.size / GS_BLOCK, false);
	if (record->annex_pages && gs_record_annex(pool, record, 0))
		gs_set_bits(pool, pool->control->heap_map, record->annex, record->annex_pages,
			    false);
	count_use(pool, record, -1);
	if (!record->slab)
		return 0;
	mark_cells(pool, record, false);
	return gs_record(pool, record->slab)->cells.objects ? 0 : record->slab;
}
