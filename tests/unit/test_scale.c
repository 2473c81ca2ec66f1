// SPDX-License-Identifier: MIT
/* Many clients, many objects and large ones. tests/stress goes on to the limits. */
#include <inttypes.h>

#include "harness.h"

static void attend(long index)
{
	publish(text("%ld", index), 100, GPUSHARE_TEMPORARY, index);
	send_number(open_channel("c"), index);
	hang(0);
}

TEST(three_hundred_clients_share_a_pool, ON_ALL)
{
	static struct child children[300];
	size_t count = quick ? 20 : COUNT(children);
	struct gpushare_channel *queue;

	gpushare_channel_close(make_channel("c", GPUSHARE_QUEUE, count, 64));
	for (size_t i = 0; i < count; i++)
		hear(children[i] = fork_child(attend, i));
	queue = open_channel("c");
	audit();
	assert_int_equal(pool_info().clients, count + 1);
	assert_int_equal(listed("c").holder_count, count + 1);
	assert_int_equal(channel_info(queue).producers, count);
	for (size_t i = 0; i < count; i++) {
		assert_stored(text("%zu", i), 100, i);
		kill_child(children[i]);
		take_number(queue, i);
	}
	gpushare_channel_close(queue);
}

TEST(a_hundred_thousand_objects_are_all_found, ON_ALL)
{
	int count = quick ? 3000 : 100000;

	for (int i = 0; i < count; i++)
		put(text("layer.%d.weight", i), 8 + i % 500, i);
	assert_int_equal(pool_info().objects, count);
	for (int i = 0; i < count; i += 2)
		ok(gpushare_pool_remove(pool, text("layer.%d.weight", i)));
	for (int i = 0; i < count; i++) {
		if (i % 2)
			assert_stored(text("layer.%d.weight", i), 8 + i % 500, i);
		else
			assert_absent(text("layer.%d.weight", i));
	}
}

/* More than the 65,530 mappings that a process may have. */
TEST(a_hundred_thousand_objects_are_open_at_once, ON_SHARED)
{
	static struct gpushare_object *objects[100000];
	size_t count = quick ? 3000 : COUNT(objects);

	for (size_t i = 0; i < count; i++) {
		put(text("%zu", i), 64, i);
		objects[i] = open_object(text("%zu", i), i % 3 ? GPUSHARE_READ_ONLY : 0);
	}
	audit();
	for (size_t i = 0; i < count; i++) {
		assert_filled(objects[i], 64, i);
		gpushare_object_close(objects[i]);
	}
}

static void read_past_4_gib(long size)
{
	struct gpushare_object *object = open_object("huge", GPUSHARE_READ_ONLY);
	const char *data = gpushare_object_data(object);

	assert_int_equal(gpushare_object_size(object), size);
	assert_true(is_zero(data, MIB) && is_filled(data + 4 * GIB - MIB, size - 4 * GIB + MIB, 1));
	assert_stored("beyond", 5000, 2);
	gpushare_object_close(object);
}

TEST(sizes_and_offsets_pass_4_gib, ON_PRIVATE)
{
	uint64_t size = 4 * GIB + 3 * MIB + 5;
	struct gpushare_object *object;

	if (quick)
		skip_because("it takes 4 GiB, and GPUSHARE_TEST_QUICK is set");
	remake_pool(5 * GIB);
	if (pool_info().available < 5 * GIB)
		skip_because("less than 5 GiB of RAM is free");
	object = create("huge", size, 0);
	fill((char *)gpushare_object_data(object) + 4 * GIB - MIB, size - 4 * GIB + MIB, 1);
	ok(gpushare_object_publish(object));
	gpushare_object_close(object);
	put("beyond", 5000, 2);
	assert_true(listed("beyond").info.offset > 4 * GIB);
	join(spawn(read_past_4_gib, size));
	empty_pool();
	assert_true(committed() < 8 * MIB);
}

TEST(more_than_free_ram_is_refused_at_once, ON_SPARSE)
{
	struct gpushare_object *object;
	uint64_t ram = (uint64_t)sysconf(_SC_PHYS_PAGES) * getpagesize();

	remake_pool(4 * ram);
	/* Were this wrong, the next call would exhaust the machine. */
	assert_true(pool_info().available <= ram);
	assert_true(gpushare_object_create(pool, "a", 2 * ram, NULL, &object) < 0);
}
