// SPDX-License-Identifier: MIT
/* The test's pool, and the accounting that every test must pass. */
#include <inttypes.h>
#include <limits.h>
#include <sys/stat.h>

#include "ring/format.h"
#include "store/control.h"
#include "harness.h"
#include "internal.h"

struct gpushare_pool *pool;
const char *pool_path;
enum gpushare_backing backing;

struct census {
	struct gpushare_object_info *entries;
	size_t count, room;
};

void choose_pool_path(void)
{
	static char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/pool", scratch);
	/* Not even a faulty test may reach the user's own pool. */
	setenv("GPUSHARE_POOL", path, 1);
	if (backing == GPUSHARE_BACKING_DEVICE)
		pool_path = getenv("GPUSHARE_TEST_DEVICE");
	else
		pool_path = backing == GPUSHARE_BACKING_SHARED ? path : NULL;
}

struct gpushare_pool *open_pool(void)
{
	struct gpushare_pool *opened;

	if (pool_path)
		ok(gpushare_pool_open(pool_path, NULL, &opened));
	else
		ok(gpushare_pool_open_fd(gpushare_pool_fd(pool), &opened));
	return opened;
}

void close_pool(void)
{
	gpushare_pool_close(pool);
	pool = NULL;
}

void remake_pool(uint64_t size)
{
	struct gpushare_pool_options options = { .size = size };

	close_pool();
	if (!pool_path) {
		ok(gpushare_pool_open_private(&options, &pool));
		return;
	}
	if (!access(pool_path, F_OK))
		ok(gpushare_pool_destroy(pool_path, 0));
	ok(gpushare_pool_open(pool_path, backing == GPUSHARE_BACKING_DEVICE ? NULL : &options,
			      &pool));
}

struct gpushare_pool_info pool_info(void)
{
	struct gpushare_pool_info info;

	ok(gpushare_pool_get_info(pool, &info));
	return info;
}

/* The byte that is tried lies past any pool's end. */
bool can_punch_holes(void)
{
	return !fallocate(gpushare_pool_fd(pool), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
			  INT64_MAX / 4, 1) ||
	       errno != EOPNOTSUPP;
}

uint64_t committed(void)
{
	struct stat status;

	if (!can_punch_holes())
		skip_because("this system keeps a file's freed memory");
	must(!fstat(gpushare_pool_fd(pool), &status));
	return (uint64_t)status.st_blocks * 512;
}

static int count_entry(const struct gpushare_object_info *info,
		       const struct gpushare_holder *holders, size_t holder_count, void *context)
{
	struct census *census = context;

	(void)holders;
	if (!holder_count && info->flags & (GPUSHARE_UNPUBLISHED | GPUSHARE_REMOVED))
		fail_with("\"%s\" (flags %#x) is out of reach, yet unheld", info->name,
			  info->flags);
	if (census->count == census->room) {
		census->room = 2 * census->room + 16;
		census->entries = reallocarray(census->entries, census->room, sizeof(*info));
		must(census->entries);
	}
	census->entries[census->count++] = *info;
	return 0;
}

static struct census take_census(void)
{
	struct census census = { 0 };

	ok(gpushare_pool_list(pool, count_entry, &census));
	return census;
}

static int by_offset(const void *left, const void *right)
{
	const struct gpushare_object_info *a = left, *b = right;

	return (a->offset > b->offset) - (a->offset < b->offset);
}

void audit(void)
{
	uint64_t end = 0, bytes = 0;
	struct gpushare_pool_info info;
	struct census census = { 0 };

	assert_consistent(pool);
	/* The library's own thread may free a closed handle between the two views. */
	do {
		free(census.entries);
		info = pool_info();
		census = take_census();
	} while (pool_info().objects != info.objects);
	if (census.count)
		qsort(census.entries, census.count, sizeof(*census.entries), by_offset);
	for (size_t i = 0; i < census.count; i++) {
		const struct gpushare_object_info *entry = &census.entries[i];

		if (entry->kind == GPUSHARE_KIND_BOOKING || entry->flags & GPUSHARE_ON_GPU ||
		    !entry->size)
			continue;
		if (entry->offset < end)
			fail_with("byte %" PRIu64 " is owned twice", entry->offset);
		end = entry->offset + entry->size;
		bytes += entry->size;
	}
	assert_true(end <= info.size);
	assert_in_range(info.used, bytes, info.size);
	assert_int_equal(info.objects, census.count);
	free(census.entries);
}

/* Blocks that were never written look like holes; only punching them shows that they were there. */
static void assert_no_blocks_from(off_t offset)
{
	uint64_t before = committed();

	must(!fallocate(gpushare_pool_fd(pool), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset,
			INT64_MAX / 2));
	if (committed() != before)
		fail_with("an empty pool kept %" PRIu64 " bytes of RAM", before - committed());
}

void empty_pool(void)
{
	struct gpushare_pool *next_client;
	struct gpushare_pool_info info;
	struct census census;

	gpushare_pool_collect(pool);
	audit();
	census = take_census();
	for (size_t i = 0; i < census.count; i++) {
		const struct gpushare_object_info *entry = &census.entries[i];

		if (!*entry->name || entry->flags & (GPUSHARE_UNPUBLISHED | GPUSHARE_REMOVED))
			fail_with("\"%s\" (flags %#x) was leaked", entry->name, entry->flags);
		ok(gpushare_pool_remove(pool, entry->name));
	}
	free(census.entries);
	audit();
	info = pool_info();
	assert_int_equal(info.objects, 0);
	assert_int_equal(info.used, 0);
	/* A keeper counts as a client until it has taken office. */
	eventually(pool_info().clients == 1);

	/* A client may keep one empty slab until it closes the pool. */
	ok(gpushare_pool_open_fd(gpushare_pool_fd(pool), &next_client));
	close_pool();
	pool = next_client;
	/* A larger pool may be bounded by its tmpfs or by free RAM. */
	if (info.size <= POOL_SIZE || backing == GPUSHARE_BACKING_DEVICE)
		assert_int_equal(pool_info().largest_free, info.size);
	if (backing != GPUSHARE_BACKING_DEVICE && can_punch_holes())
		assert_no_blocks_from(GS_HEAP_AT);
}

static int match_entry(const struct gpushare_object_info *info,
		       const struct gpushare_holder *holders, size_t holder_count, void *context)
{
	struct listing *listing = context;

	if (strcmp(info->name, listing->info.name))
		return 0;
	listing->matches++;
	listing->info = *info;
	listing->holder_count = holder_count;
	for (size_t i = 0; i < holder_count && i < COUNT(listing->holders); i++)
		listing->holders[i] = holders[i];
	return 0;
}

struct listing listed(const char *name)
{
	struct listing listing = { 0 };

	snprintf(listing.info.name, sizeof(listing.info.name), "%s", name);
	ok(gpushare_pool_list(pool, match_entry, &listing));
	return listing;
}

static int count_shared_mappings(void)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	char line[PATH_MAX + 128], access[8];
	int count = 0;

	must(maps);
	while (fgets(line, sizeof(line), maps))
		count += sscanf(line, "%*s %7s", access) == 1 && access[3] == 's';
	fclose(maps);
	return count;
}

/* The library starts one helper thread on need, which stays until the process ends. */
static int count_threads(void)
{
	return count_files("/proc/self/task") - has_thread_named("gpushare-gpu");
}

struct resources resources(void)
{
	return (struct resources){
		.fds = count_files("/proc/self/fd"),
		.threads = count_threads(),
		.shared_mappings = count_shared_mappings(),
	};
}

void assert_resources(struct resources before)
{
	struct resources after = resources();

	if (after.fds != before.fds || after.shared_mappings != before.shared_mappings)
		fail_with("leaked %d fds and %d shared mappings", after.fds - before.fds,
			  after.shared_mappings - before.shared_mappings);
#ifndef __SANITIZE_THREAD__ /* which starts a thread of its own */
	/* A thread is still listed for a moment after it has been joined. */
	eventually(count_threads() <= before.threads);
#endif
}
