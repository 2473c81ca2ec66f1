// SPDX-License-Identifier: MIT
/* An object's life: made, published, opened, replaced, removed. */
#include <sys/wait.h>

#include "harness.h"

static const uint64_t sizes[] = { 1,	       255,	256,	     257,	 4095,
				  4096,	       4097,	100000,	     MIB,	 MIB + 1,
				  2 * MIB - 1, 2 * MIB, 2 * MIB + 1, 7 * MIB + 3 };

static void read_all_sizes(long unused)
{
	(void)unused;
	for (size_t i = 0; i < COUNT(sizes); i++)
		assert_stored(text("%zu", i), sizes[i], i);
}

TEST(another_process_sees_exact_sizes_and_bytes, ON_ALL)
{
	for (size_t i = 0; i < COUNT(sizes); i++) {
		struct gpushare_object *object = publish(text("%zu", i), sizes[i], 0, i);
		uintptr_t address = (uintptr_t)gpushare_object_data(object);

		assert_int_equal(address % (sizes[i] >= 4096 ? 4096 : 256), 0);
		gpushare_object_close(object);
	}
	join(spawn(read_all_sizes, 0));
}

static void overwrite(long seed)
{
	struct gpushare_object *object = open_object("a", 0);

	fill(gpushare_object_data(object), gpushare_object_size(object), seed);
	gpushare_object_close(object);
}

TEST(a_write_shows_in_every_process, ON_ALL)
{
	struct gpushare_object *object = publish("a", 3 * MIB, 0, 1);
	struct gpushare_object *view = open_object("a", GPUSHARE_READ_ONLY);

	join(spawn(overwrite, 2));
	assert_filled(object, 3 * MIB, 2);
	assert_filled(view, 3 * MIB, 2);
	gpushare_object_close(view);
	gpushare_object_close(object);
}

TEST(an_object_may_be_empty, ON_ALL)
{
	put("empty", 0, 0);
	assert_stored("empty", 0, 0);
	gpushare_object_close(open_object("empty", GPUSHARE_READ_ONLY));
}

TEST(reused_memory_reads_as_zeros, ON_ALL)
{
	for (size_t i = 0; i < COUNT(sizes); i++) {
		/* The neighbour keeps a small object's slab alive. */
		put("neighbour", sizes[i], 1);
		for (int round = 0; round < 2; round++)
			gpushare_object_close(publish(NULL, sizes[i], 0, 2));
		assert_stored("neighbour", sizes[i], 1);
		ok(gpushare_pool_remove(pool, "neighbour"));
	}
}

TEST(ram_is_taken_at_creation_and_given_back, ON_SPARSE)
{
	uint64_t before = committed();
	struct gpushare_object *object = create("a", 64 * MIB, 0);

	assert_true(committed() >= before + 64 * MIB);
	assert_int_equal(pool_info().used, 64 * MIB);
	gpushare_object_close(object);
	assert_true(committed() < before + 2 * MIB);
}

TEST(an_object_is_hidden_until_published, ON_ALL)
{
	struct gpushare_object *object = create("a", 100, 0), *rival;
	struct gpushare_object_info draft;

	assert_false(gpushare_object_is_published(object));
	assert_absent("a");
	draft = listed("a").info;
	assert_true(draft.flags & GPUSHARE_UNPUBLISHED);
	gives(gpushare_object_open_ref(pool, &draft.ref, 0, &rival), -ENOENT);
	says(gpushare_object_create(pool, "a", 100, NULL, &rival), -EEXIST, "\"a\"");
	gpushare_object_close(object);
	assert_int_equal(pool_info().objects, 0);

	object = publish("a", 100, 0, 1);
	assert_true(gpushare_object_is_published(object));
	gpushare_object_close(object);
	gives(gpushare_object_create(pool, "a", 100, NULL, &rival), -EEXIST);
	assert_stored("a", 100, 1);
}

static void await_object(long seed)
{
	struct gpushare_object *object;

	tell(parent, 0);
	ok(gpushare_object_open(pool, "late", 0, GPUSHARE_FOREVER, &object));
	assert_filled(object, 5000, seed);
	gpushare_object_close(object);
}

TEST(open_waits_for_a_name, ON_ALL)
{
	struct child child = spawn(await_object, 7);
	struct gpushare_object *object;
	int64_t start = now();

	says(gpushare_object_open(pool, "late", 0, 30 * MS, &object), -ETIMEDOUT, "late");
	assert_true(now() - start >= 30 * MS);
	interruptions(true);
	gives(gpushare_object_open(pool, "late", 0, GPUSHARE_FOREVER, &object), -EINTR);
	gives(gpushare_object_open(pool, "late", 0, INT64_MAX, &object), -EINTR);
	interruptions(false);

	hear(child);
	wait_until_asleep(child);
	put("other", 1, 1);
	gpushare_object_close(create("late", 1, 0));
	put("late", 5000, 7);
	join(child);
}

static void write_to_view(long size)
{
	struct gpushare_object *view = open_object(text("%ld", size), GPUSHARE_READ_ONLY);

	signal(SIGSEGV, SIG_DFL);
	((volatile char *)gpushare_object_data(view))[size - 1] = 1;
}

TEST(a_read_only_object_cannot_be_written, ON_ALL)
{
	int zeros = open("/dev/zero", O_RDONLY | O_CLOEXEC);

	for (uint64_t size = 300; size < 4 * MIB; size *= 100) {
		const char *name = text("%ld", (long)size);
		struct gpushare_object *object = publish(name, size, 0, 1);
		struct gpushare_object *view = open_object(name, GPUSHARE_READ_ONLY);
		uint64_t done;

		assert_true(object_info(view).flags & GPUSHARE_READ_ONLY);
		assert_true(gpushare_object_read_fd(view, 0, size, zeros, &done) < 0);
		assert_int_equal(WTERMSIG(reap(fork_child(write_to_view, size))), SIGSEGV);
		assert_filled(view, size, 1);
		fill(gpushare_object_data(object), size, 2);
		gpushare_object_close(object);
		assert_filled(view, size, 2);
		gpushare_object_close(view);
	}
	close(zeros);
}

TEST(removal_frees_the_name_now_and_the_memory_later, ON_ALL)
{
	struct gpushare_object *old = publish("a", 4 * MIB, 0, 1);

	ok(gpushare_pool_remove(pool, "a"));
	assert_true(listed("a").info.flags & GPUSHARE_REMOVED);
	assert_absent("a");
	says(gpushare_pool_remove(pool, "a"), -ENOENT, "\"a\"");
	put("a", 4 * MIB, 2);
	assert_int_equal(pool_info().used, 8 * MIB);
	assert_filled(old, 4 * MIB, 1);
	gpushare_object_close(old);
	assert_int_equal(pool_info().used, 4 * MIB);
	assert_stored("a", 4 * MIB, 2);
}

TEST(a_name_is_replaced_only_by_whole_bytes, ON_ALL)
{
	struct gpushare_object *old = publish("a", 5000, 0, 1);
	struct gpushare_object *first = create("a", 6000, GPUSHARE_REPLACE);
	struct gpushare_object *second = create("a", 7000, GPUSHARE_REPLACE);

	gpushare_object_close(create("a", 1, GPUSHARE_REPLACE));
	fill(gpushare_object_data(first), 6000, 2);
	fill(gpushare_object_data(second), 7000, 3);
	assert_stored("a", 5000, 1);
	ok(gpushare_object_publish(second));
	assert_stored("a", 7000, 3);
	ok(gpushare_object_publish(first));
	assert_stored("a", 6000, 2);
	assert_filled(old, 5000, 1);
	gpushare_object_close(old);
	gpushare_object_close(first);
	gpushare_object_close(second);
	assert_int_equal(pool_info().objects, 1);
	gpushare_object_close(publish("new", 10, GPUSHARE_REPLACE, 4));
	assert_stored("new", 10, 4);
}

TEST(a_temporary_object_goes_with_its_last_holder, ON_ALL)
{
	struct gpushare_object *first = publish("t", 100, GPUSHARE_TEMPORARY, 1);
	struct gpushare_object *second = open_object("t", 0);

	gpushare_object_close(first);
	assert_stored("t", 100, 1);
	gpushare_object_close(second);
	assert_absent("t");
}

static void open_shared_ref(long unused)
{
	struct gpushare_object *object;

	(void)unused;
	ok(gpushare_object_open_ref(pool, board, GPUSHARE_READ_ONLY, &object));
	assert_filled(object, 5000, 1);
	gpushare_object_close(object);
}

TEST(a_ticket_holds_an_object_on_its_way, ON_ALL)
{
	struct gpushare_object *object = publish(NULL, 5000, 0, 1);
	struct gpushare_ref second;

	gives(gpushare_pool_has_tickets(pool), 0);
	ok(gpushare_object_share(object, board));
	ok(gpushare_object_share(object, &second));
	gpushare_object_close(object);
	audit();
	/* Opening one reference twice must not use up the other's ticket. */
	join(spawn(open_shared_ref, 0));
	open_shared_ref(0);
	gives(gpushare_pool_has_tickets(pool), 1);
	ok(gpushare_object_open_ref(pool, &second, 0, &object));
	gpushare_object_close(object);
	gives(gpushare_object_open_ref(pool, &second, 0, &object), -ENOENT);
	gives(gpushare_pool_has_tickets(pool), 0);
}

TEST(a_ticket_ends_with_its_pool_handle, ON_ALL)
{
	struct gpushare_pool *other = open_pool();
	struct gpushare_object *object = publish(NULL, 5000, 0, 1);
	struct gpushare_ref ref;

	ok(gpushare_object_share(object, &ref));
	gpushare_object_close(object);
	close_pool();
	pool = other;
	gives(gpushare_object_open_ref(pool, &ref, 0, &object), -ENOENT);
}

TEST(a_reference_never_finds_another_object, ON_ALL)
{
	struct gpushare_object *object;
	struct gpushare_ref ref;

	put("a", 100, 1);
	ref = listed("a").info.ref;
	ok(gpushare_pool_remove(pool, "a"));
	put("a", 100, 2);
	gives(gpushare_object_open_ref(pool, &ref, 0, &object), -ENOENT);
	ref.index = UINT32_MAX;
	gives(gpushare_object_open_ref(pool, &ref, 0, &object), -ENOENT);
	ref = (struct gpushare_ref){ 0 };
	gives(gpushare_object_open_ref(pool, &ref, 0, &object), -ENOENT);

	ref = listed("a").info.ref;
	ref.ticket = UINT32_MAX;
	ok(gpushare_object_open_ref(pool, &ref, 0, &object));
	assert_filled(object, 100, 2);
	gpushare_object_close(object);
}

static void create_once(long index)
{
	struct gpushare_object_options options = { .flags = GPUSHARE_OPEN_OR_CREATE,
						   .timeout = PATIENCE };
	long round;

	while ((round = hear(parent)) >= 0) {
		struct gpushare_object *object;
		bool creator;

		ok(gpushare_object_create(pool, text("%ld", round), 70000, &options, &object));
		creator = !gpushare_object_is_published(object);
		if (creator) {
			usleep(index * 100);
			fill(gpushare_object_data(object), 70000, round);
			ok(gpushare_object_publish(object));
		}
		assert_filled(object, 70000, round);
		gpushare_object_close(object);
		tell(parent, creator);
	}
}

TEST(one_of_many_racers_creates, ON_ALL)
{
	struct child children[5];

	for (size_t i = 0; i < COUNT(children); i++)
		children[i] = fork_child(create_once, i);
	for (long round = 0; round < (quick ? 10 : 200); round++) {
		long creators = 0;

		for (size_t i = 0; i < COUNT(children); i++)
			tell(children[i], round);
		for (size_t i = 0; i < COUNT(children); i++)
			creators += hear(children[i]);
		assert_int_equal(creators, 1);
	}
	for (size_t i = 0; i < COUNT(children); i++) {
		tell(children[i], -1);
		join(children[i]);
	}
}

TEST(dtype_and_shape_are_kept_and_compared, ON_ALL)
{
	static const uint64_t shape[] = { 3, 5, 7 }, turned[] = { 7, 5, 3 };
	struct gpushare_object_options options = { .flags = GPUSHARE_OPEN_OR_CREATE,
						   .dtype = GPUSHARE_FLOAT32,
						   .ndim = 3,
						   .shape = shape };
	struct gpushare_object *object, *other;
	struct gpushare_object_info info;

	ok(gpushare_object_create(pool, "w", 0, &options, &object));
	gives(gpushare_object_create(pool, "w", 0, &options, &other), -EAGAIN);
	ok(gpushare_object_publish(object));
	gpushare_object_close(object);
	ok(gpushare_object_create(pool, "w", 420, &options, &object));
	info = object_info(object);
	gpushare_object_close(object);
	assert_string_equal(info.name, "w");
	assert_int_equal(info.kind, GPUSHARE_KIND_OBJECT);
	assert_int_equal(info.size, 420);
	assert_int_equal(info.dtype, GPUSHARE_FLOAT32);
	assert_int_equal(info.ndim, 3);
	assert_memory_equal(info.shape, shape, sizeof(shape));

	gives(gpushare_object_create(pool, "x", 421, &options, &other), -EINVAL);
	options.shape = turned;
	says(gpushare_object_create(pool, "w", 0, &options, &other), -EEXIST, "\"w\"");
	options.shape = shape;
	options.dtype = GPUSHARE_INT32;
	gives(gpushare_object_create(pool, "w", 0, &options, &other), -EEXIST);

	options.ndim = 0;
	ok(gpushare_object_create(pool, "scalar", 0, &options, &object));
	assert_int_equal(gpushare_object_size(object), 4);
	gpushare_object_close(object);
}

TEST(names_are_any_printable_utf8, ON_ALL)
{
	static const char *const good[] = { "a b",  "../x/y", "-rf", "%s%n", "\"\\",
					    "重み", "🙂",   "A",   "a" };
	static const char *const bad[] = {
		"",	    "a\nb",	    "\033[0m",	"\x7f",	    "\xff",
		"\xc0\xaf", "\xed\xa0\x80", "\xe9\x87", "\xc2\x9b", "\xf4\x90\x80\x80"
	};
	struct gpushare_channel *channel;
	struct gpushare_object *object;

	for (size_t i = 0; i < COUNT(good); i++)
		put(good[i], 10, i);
	for (size_t i = 0; i < COUNT(good); i++)
		assert_stored(good[i], 10, i);
	for (size_t i = 0; i < COUNT(bad); i++) {
		set_context("bad name %zu", i);
		says(gpushare_object_create(pool, bad[i], 1, NULL, &object), -EINVAL, "name");
		gives(gpushare_object_open(pool, bad[i], 0, 0, &object), -EINVAL);
		gives(gpushare_channel_create(pool, bad[i], 2, 64, NULL, &channel), -EINVAL);
		gives(gpushare_pool_remove(pool, bad[i]), -EINVAL);
	}
	gives(gpushare_object_open(pool, NULL, 0, 0, &object), -EINVAL);
	gives(gpushare_pool_remove(pool, NULL), -EINVAL);
	assert_int_equal(pool_info().objects, COUNT(good));
}

TEST(bad_options_change_nothing, ON_ALL)
{
	static const uint64_t overflowing[] = { 1ULL << 32, 1ULL << 32 };
	static const struct gpushare_object_options too_many = { .dtype = GPUSHARE_INT8,
								 .ndim = 2,
								 .shape = overflowing };
	static const struct gpushare_object_options bad[] = {
		{ .flags = GPUSHARE_READ_ONLY },
		{ .flags = GPUSHARE_UNPUBLISHED },
		{ .flags = 1U << 31 },
		{ .flags = GPUSHARE_REPLACE | GPUSHARE_OPEN_OR_CREATE },
		{ .dtype = 999 },
		{ .dtype = GPUSHARE_INT8, .ndim = 1 },
		{ .offset = 2 * MIB },
		{ .ndim = 1, .shape = overflowing },
		{ .reserved[3] = 1 },
	};
	struct gpushare_object *object;

	for (size_t i = 0; i < COUNT(bad); i++) {
		set_context("options %zu", i);
		gives(gpushare_object_create(pool, "a", 0, &bad[i], &object), -EINVAL);
	}
	gives(gpushare_object_create(pool, "a", 0, &too_many, &object), -EOVERFLOW);
	assert_int_equal(pool_info().objects, 0);
	put("a", 1, 1);
	gives(gpushare_object_open(pool, "a", GPUSHARE_TEMPORARY, 0, &object), -EINVAL);
}

TEST(a_full_pool_is_an_error_that_loses_nothing, ON_ALL)
{
	struct gpushare_object *all, *object;
	uint64_t size;

	remake_pool(16 * MIB);
	size = pool_info().size;
	gives(gpushare_object_create(pool, "b", size + 1, NULL, &object), -ENOSPC);
	gives(gpushare_object_create(pool, "b", UINT64_MAX, NULL, &object), -ENOSPC);
	put("a", 2 * MIB, 1);
	all = create(NULL, size - 2 * MIB, 0);
	assert_int_equal(pool_info().available, 0);
	says(gpushare_object_create(pool, "b", 1, NULL, &object), -ENOSPC, "\"b\"");
	gives(gpushare_object_create(pool, "a", 1,
				     &(struct gpushare_object_options){ .flags = GPUSHARE_REPLACE },
				     &object),
	      -ENOSPC);
	assert_stored("a", 2 * MIB, 1);
	gpushare_object_close(all);
	put("b", 1, 2);
}

TEST(objects_that_grow_side_by_side_rarely_move, ON_SPARSE)
{
	struct gpushare_object *objects[3];
	uint64_t size = 2 * MIB, moved = 0;

	remake_pool(4 * GIB);
	for (size_t i = 0; i < COUNT(objects); i++)
		objects[i] = create(NULL, size, 0);
	for (; size < 32 * MIB; size += 2 * MIB) {
		for (size_t i = 0; i < COUNT(objects); i++) {
			struct gpushare_object_info before, after;

			ok(gpushare_object_get_info(objects[i], &before));
			ok(gpushare_object_resize(objects[i], size + 2 * MIB));
			ok(gpushare_object_get_info(objects[i], &after));
			moved += before.offset == after.offset ? 0 : size;
		}
	}
	assert_in_range(moved, 1, COUNT(objects) * size);
	for (size_t i = 0; i < COUNT(objects); i++)
		gpushare_object_close(objects[i]);
}

TEST(resizing_keeps_the_bytes_and_adds_zeros, ON_ALL)
{
	static const uint64_t steps[] = { 100,	       50,	200, 5000, 3 * MIB, 9 * MIB,
					  4 * MIB + 5, 5 * MIB, 300, 0,	   70000 };
	struct gpushare_object *object = create("a", 0, 0);
	uint64_t size = 0;

	for (size_t i = 0; i < COUNT(steps); i++) {
		uint64_t kept = size < steps[i] ? size : steps[i];
		char *data;

		set_context("step %zu", i);
		ok(gpushare_object_resize(object, size = steps[i]));
		data = gpushare_object_data(object);
		assert_true(is_filled(data, kept, i - 1));
		assert_true(!size || is_zero(data + kept, size - kept));
		fill(data, size, i);
		/* A neighbour that is in the way of the next step. */
		put(text("neighbour %zu", i), size, i);
		audit();
	}
	gives(gpushare_object_resize(object, pool_info().size + 1), -ENOSPC);
	ok(gpushare_object_publish(object));
	assert_true(gpushare_object_resize(object, 1) < 0);
	gpushare_object_close(object);
	assert_stored("a", size, COUNT(steps) - 1);
	for (size_t i = 0; i < COUNT(steps); i++)
		assert_stored(text("neighbour %zu", i), steps[i], i);
}

static void hold_a(long unused)
{
	(void)unused;
	open_object("a", 0);
	hang(0);
}

static int remove_and_stop(const struct gpushare_object_info *info,
			   const struct gpushare_holder *holders, size_t count, void *context)
{
	(void)holders, (void)count, (void)context;
	ok(gpushare_pool_remove(pool, info->name));
	return 42;
}

TEST(the_listing_names_holders, ON_ALL)
{
	struct listing listing;
	struct child child;

	put("a", 100, 1);
	put("b", 100, 2);
	assert_int_equal(listed("a").holder_count, 0);
	hear(child = spawn(hold_a, 0));
	listing = listed("a");
	assert_int_equal(listing.matches, 1);
	assert_int_equal(listing.info.size, 100);
	assert_int_equal(listing.holder_count, 1);
	assert_int_equal(listing.holders[0].pid, child.pid);
	assert_true(listing.holders[0].command[0]);
	assert_false(listing.holders[0].pinned);
	kill_child(child);
	assert_int_equal(listed("a").holder_count, 0);

	gives(gpushare_pool_list(pool, remove_and_stop, NULL), 42);
	assert_int_equal(pool_info().objects, 1);
}

TEST(an_object_may_be_placed_at_an_offset, ON_SPARSE)
{
	struct gpushare_object_options options = { .flags = GPUSHARE_ADOPT, .offset = 3 * MIB };
	struct gpushare_object *object, *other;

	ok(gpushare_object_create(pool, NULL, 2 * MIB, &options, &object));
	assert_int_equal(object_info(object).offset, 3 * MIB);
	assert_true(committed() >= 4 * MIB && is_zero(gpushare_object_data(object), 2 * MIB));
	options.offset = 5 * MIB;
	gives(gpushare_object_create(pool, NULL, 1, &options, &other), -EBUSY);
	options.offset = -2 * MIB;
	gives(gpushare_object_create(pool, NULL, 4 * MIB, &options, &other), -EINVAL);
	gpushare_object_close(object);
}

TEST(device_calls_are_refused_on_other_backings, ON_SPARSE)
{

	struct gpushare_object *object = publish(NULL, 2 * MIB, 0, 1), *other;
	uint64_t address;

	assert_true(gpushare_object_phys_addr(object, &address) < 0);
	assert_true(gpushare_object_export_dmabuf(object, 0) < 0);

	if (pool_path)
		assert_true(gpushare_object_open_raw(pool_path, 0, &other) < 0);
	gpushare_object_close(object);
}

TEST(without_a_gpu_nothing_passes_for_pinned, ON_SHARED)
{
	struct gpushare_object_options on_gpu = { .flags = GPUSHARE_ON_GPU };
	struct gpushare_object *object = publish(NULL, 100, 0, 1), *other;
	void *pointer;

	if (!access("/dev/nvidiactl", F_OK))
		skip_because("NVIDIA's driver is loaded, and keeps fds and threads");
	gives(gpushare_object_pin(object), -ENODEV);
	gives(gpushare_object_device_pointer(object, &pointer, NULL), -ENODEV);
	gives(gpushare_object_upload(object, 0, board, 100, NULL), -ENODEV);
	gives(gpushare_object_download(object, 0, board, 100, NULL), -ENODEV);
	gives(gpushare_object_create(pool, "g", 100, &on_gpu, &other), -ENODEV);
	assert_false(gpushare_object_is_pinned(object));
	assert_false(listed("").holders[0].pinned);
	assert_filled(object, 100, 1);
	gpushare_object_close(object);
}
