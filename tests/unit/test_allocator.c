// SPDX-License-Identifier: MIT
/*
 * Seeded random operations, compared with a model that knows only names, handles and which 2 MiB
 * blocks hold something.
 */
#include <inttypes.h>

#include "harness.h"

#define BLOCK (2 * MIB)
#define NAMES 48
#define HANDLES 48
#define EDGE 512
#define NO_BLOCK UINT64_MAX

struct model {
	uint64_t size, offset, seed;
	int references; /* handles, and the name if it has one; 0 marks a free entry */
};

static uint64_t capacity;
static struct model models[NAMES + HANDLES + 1];
static struct model *named[NAMES];
static struct {
	struct gpushare_object *object;
	struct model *model;
} handles[HANDLES];

/* Only an object's ends are written, as that is where a neighbour would overlap it. */
static uint64_t edge_of(uint64_t size)
{
	return size / 2 < EDGE ? size / 2 : EDGE;
}

static void check_bytes(const struct gpushare_object *object, const struct model *model)
{
	const char *data = gpushare_object_data(object);
	uint64_t edge = edge_of(model->size);

	assert_int_equal(gpushare_object_size(object), model->size);
	assert_true(is_filled(data, edge, model->seed));
	assert_true(is_filled(data + model->size - edge, edge, ~model->seed));
}

/* The longest run of blocks that no object touches, leaving out @spare_block too. */
static uint64_t longest_gap(uint64_t spare_block)
{
	uint64_t blocks = capacity / BLOCK, run = 0, longest = 0;
	bool *taken = calloc(blocks, sizeof(*taken));

	must(taken);
	for (const struct model *model = models; model < models + COUNT(models); model++)
		for (uint64_t at = 0; model->references && at < model->size; at += BLOCK)
			taken[(model->offset + at) / BLOCK] = true;
	for (uint64_t block = 0; block < blocks; block++) {
		run = taken[block] || block == spare_block ? 0 : run + 1;
		longest = run > longest ? run : longest;
	}
	free(taken);
	return longest * BLOCK;
}

static void check_place(const struct model *new)
{
	/* An object that spanned a block shared with others would span two registrations. */
	assert_true(new->offset % BLOCK == 0 || new->offset % BLOCK + new->size <= BLOCK);
	for (const struct model *model = models; model < models + COUNT(models); model++)
		if (model != new && model->references)
			assert_true(model->offset + model->size <= new->offset ||
				    new->offset + new->size <= model->offset);
}

static void close_handle(size_t handle)
{
	if (!handles[handle].object)
		return;
	check_bytes(handles[handle].object, handles[handle].model);
	gpushare_object_close(handles[handle].object);
	handles[handle].model->references--;
	handles[handle].object = NULL;
}

static void rename_model(size_t name, struct model *model)
{
	if (named[name])
		named[name]->references--;
	named[name] = model;
	if (model)
		model->references++;
}

/* A @name of NAMES or more makes an unnamed object. */
static void create_one(size_t handle, size_t name, uint64_t seed)
{
	struct gpushare_object_options options = { .flags = name < NAMES ? GPUSHARE_REPLACE : 0 };
	uint64_t size = 1 + random_below(1ULL << (6 + random_below(18))), edge = edge_of(size);
	struct model *model = models;
	struct gpushare_object *object;
	char *data;
	int result;

	result = gpushare_object_create(pool, name < NAMES ? text("%zu", name) : NULL, size,
					&options, &object);
	if (result) {
		gives(result, -ENOSPC);
		assert_true(longest_gap(NO_BLOCK) < size);
		return;
	}
	while (model->references)
		model++;
	*model = (struct model){ size, object_info(object).offset, seed, 1 };
	check_place(model);
	data = gpushare_object_data(object);
	assert_true(is_zero(data, edge) && is_zero(data + size - edge, edge));
	fill(data, edge, seed);
	fill(data + size - edge, edge, ~seed);
	ok(gpushare_object_publish(object));
	if (name < NAMES)
		rename_model(name, model);
	handles[handle].object = object;
	handles[handle].model = model;
}

static void open_one(size_t handle, size_t name)
{
	if (!named[name]) {
		assert_absent(text("%zu", name));
		return;
	}
	handles[handle].object =
		open_object(text("%zu", name), handle % 2 ? GPUSHARE_READ_ONLY : 0);
	handles[handle].model = named[name];
	named[name]->references++;
}

static void compare_counts(void)
{
	struct gpushare_pool_info info = pool_info();
	uint64_t alive = 0, spare_block = NO_BLOCK;

	for (size_t i = 0; i < COUNT(models); i++)
		alive += models[i].references > 0;
	assert_int_equal(info.objects, alive);
	/* The client may keep one empty slab, anywhere. */
	while (info.largest_free != longest_gap(spare_block))
		assert_true(++spare_block < capacity / BLOCK);
}

static void run_model(uint64_t pool_size, uint64_t steps)
{
	remake_pool(pool_size);
	capacity = pool_info().size;
	for (uint64_t step = 0; step < steps; step++) {
		size_t handle = random_below(HANDLES), name = random_below(NAMES);

		set_context("step %" PRIu64, step);
		close_handle(handle);
		switch (random_below(4)) {
		case 0:
			open_one(handle, name);
			break;
		case 1:
			gives(gpushare_pool_remove(pool, text("%zu", name)),
			      named[name] ? 0 : -ENOENT);
			rename_model(name, NULL);
			break;
		default:
			create_one(handle, random_below(2 * NAMES), step);
		}
		compare_counts();
		if (step % 64 == 0)
			audit();
	}
	for (size_t handle = 0; handle < HANDLES; handle++)
		close_handle(handle);
}

TEST(a_roomy_pool_follows_the_model, ON_ALL)
{
	run_model(POOL_SIZE, quick ? 500 : 5000);
}

TEST(a_tight_pool_follows_the_model, ON_SPARSE)
{
	run_model(20 * MIB, quick ? 500 : 5000);
}

TEST(small_objects_share_blocks, ON_ALL)
{
	for (int i = 0; i < 1000; i++)
		put(text("%d", i), 1000, i);
	assert_true(pool_info().largest_free >= pool_info().size - BLOCK);
}

TEST(short_lived_objects_of_both_small_sizes_keep_their_slabs, ON_SPARSE)
{
	uint64_t before = committed();

	for (int round = 0; round < 3; round++) {
		gpushare_object_close(create(NULL, 100, 0));
		gpushare_object_close(create(NULL, 10000, 0));
		assert_in_range(committed() - before, 4 * MIB, 5 * MIB);
	}
	assert_int_equal(pool_info().used, 0);
}
