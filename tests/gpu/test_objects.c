// SPDX-License-Identifier: MIT
/* Host objects on the GPU: the bytes, and how long they live. */
#include "harness.h"

static struct gpushare_object *open_object(struct gpushare_pool *pool, const char *stem,
					   uint32_t flags)
{
	struct gpushare_object *object;

	OK(gpushare_object_open(pool, test_name(stem), flags, 20 * SECOND, &object));
	return object;
}

static struct gpushare_object *filled_object(struct gpushare_pool *pool, const char *stem,
					     uint64_t size, uint64_t seed)
{
	struct gpushare_object *object = temporary_object(pool, test_name(stem), size);

	pattern_fill(gpushare_object_data(object), size, seed);
	return object;
}

/* Checks by a copy and by a zero-copy kernel, which reach the pages by different tables. */
static void check_gpu_reads(struct gpushare_object *object, uint64_t seed, cudaStream_t stream)
{
	uint64_t size = gpushare_object_size(object);
	void *copy = gpu_alloc(size), *pointer;

	OK(gpushare_object_upload(object, 0, copy, size, stream));
	CHECK(gpushare_object_is_pinned(object));
	CHECK(gpu_sees_pinned(gpushare_object_data(object)));
	CHECK_GPU_PATTERN(copy, size, seed, stream);
	OK(gpushare_object_device_pointer(object, &pointer, NULL));
	CHECK_GPU_PATTERN(pointer, size, seed, stream);
	CU(cudaFree(copy));
}

static void download_pattern(struct gpushare_object *object, uint64_t seed, cudaStream_t stream)
{
	uint64_t size = gpushare_object_size(object);
	void *source = gpu_alloc(size);

	CU(kernel_fill(source, size, seed, stream));
	OK(gpushare_object_download(object, 0, source, size, stream));
	OK(gpushare_stream_synchronize(stream));
	CU(cudaFree(source));
}

/*
 * Told a seed, checks on the GPU that object "x" holds that pattern and writes the next one.
 * Told 0, closes the object.
 */
static void gpu_worker(struct process *parent, void *unused)
{
	struct gpushare_pool *pool = test_pool();
	struct gpushare_object *object = NULL;
	cudaStream_t stream = gpu_start();

	(void)unused;
	for (;;) {
		uint64_t seed = process_receive(parent);

		if (seed) {
			object = object ?: open_object(pool, "x", 0);
			check_gpu_reads(object, seed, stream);
			download_pattern(object, seed + 1, stream);
		} else {
			gpushare_object_close(object);
			object = NULL;
		}
		process_send(parent, 0);
	}
}

static void round_trip(struct gpushare_pool *pool, struct process *worker, uint64_t size)
{
	struct gpushare_object *object = filled_object(pool, "x", size, size + 1);

	process_ask(worker, size + 1);
	CHECK_PATTERN(gpushare_object_data(object), size, size + 2);
	process_ask(worker, 0);
	gpushare_object_close(object);
}

GPU_TEST(bytes_reach_another_process_gpu_and_return)
{
	static const uint64_t sizes[] = {
		1,	     255,     4096,	   4097,    MIB - 1,
		2 * MIB - 1, 2 * MIB, 2 * MIB + 1, 3000000, 64 * MIB + 3
	};
	struct process worker = process_start(gpu_worker, NULL);
	struct gpushare_pool *pool = test_pool();

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++)
		round_trip(pool, &worker, sizes[i]);
	process_kill(&worker);
}

GPU_TEST(bytes_past_4_gib)
{
	const uint64_t size = 4 * GIB + 3 * MIB + 5;
	struct gpushare_pool *pool = test_pool();
	struct gpushare_object *object;
	cudaStream_t stream = gpu_start();
	void *tail = gpu_alloc(MIB);
	char *data;

	test_needs_room(pool, size + 2 * MIB);
	if (gpu_free_memory() < size + GIB)
		test_skip("the GPU has too little memory");
	object = filled_object(pool, "x", size, 1);
	data = gpushare_object_data(object);
	check_gpu_reads(object, 1, stream);
	download_pattern(object, 2, stream);
	CHECK_PATTERN(data, size, 2);

	pattern_fill(data + size - MIB, MIB, 3);
	OK(gpushare_object_upload(object, size - MIB, tail, MIB, stream));
	CHECK_GPU_PATTERN(tail, MIB, 3, stream);
	gpushare_object_close(object);
}

static void write_inherited(struct process *parent, void *object)
{
	cudaStream_t stream = gpu_start();

	(void)parent;
	check_gpu_reads(object, 1, stream);
	download_pattern(object, 2, stream);
	gpushare_object_close(object);
}

GPU_TEST(private_pool_reaches_a_forked_child_gpu)
{
	struct gpushare_object *object;
	struct gpushare_pool *pool;
	struct process child;

	OK(gpushare_pool_open_private(NULL, &pool));
	object = filled_object(pool, "x", 5 * MIB, 1);
	child = process_start(write_inherited, object);
	process_join(&child);
	CHECK_PATTERN(gpushare_object_data(object), 5 * MIB, 2);
	OK(gpushare_pool_check(pool, NULL, NULL));
}

GPU_TEST(copies_keep_to_their_range)
{
	struct gpushare_object *object = temporary_object(test_pool(), NULL, MIB);
	char *data = gpushare_object_data(object);
	cudaStream_t stream = gpu_start();
	void *buffer = gpu_alloc(MIB);

	CU(kernel_fill(buffer, MIB, 1, stream));
	OK(gpushare_object_download(object, 1001, buffer, 777, stream));
	CHECK(gpushare_object_download(object, 1, buffer, MIB, stream) < 0);
	CHECK(gpushare_object_download(object, UINT64_MAX, buffer, 2, stream) < 0);
	CHECK(gpushare_object_upload(object, MIB, buffer, 1, stream) < 0);
	OK(gpushare_object_upload(object, MIB, buffer, 0, stream));
	CHECK_GPU_PATTERN(buffer, MIB, 1, stream);
	CHECK(all_bytes_are(data, 1001, 0));
	CHECK_PATTERN(data + 1001, 777, 1);
	CHECK(all_bytes_are(data + 1778, MIB - 1778, 0));

	OK(gpushare_object_upload(object, 1001, (char *)buffer + 3, 777, NULL));
	OK(gpushare_stream_synchronize(NULL));
	CHECK_GPU_PATTERN((char *)buffer + 3, 777, 1, stream);
}

GPU_TEST(zero_copy_kernel_writes_are_seen_by_the_cpu)
{
	struct gpushare_object *object = temporary_object(test_pool(), NULL, 3 * MIB + 1);
	cudaStream_t stream = gpu_start();
	int device = -1;
	void *pointer;

	OK(gpushare_object_device_pointer(object, &pointer, &device));
	CHECK_EQ(device, 0);
	CU(kernel_fill(pointer, 3 * MIB + 1, 1, stream));
	CU(cudaStreamSynchronize(stream));
	CHECK_PATTERN(gpushare_object_data(object), 3 * MIB + 1, 1);
}

GPU_TEST(small_objects_stay_pinned_when_their_neighbours_close)
{
	struct gpushare_pool *pool = test_pool();
	struct gpushare_object *objects[200];
	cudaStream_t stream = gpu_start();
	uint64_t used = pool_used(pool);

	for (size_t i = 0; i < ARRAY_SIZE(objects); i++) {
		objects[i] = temporary_object(pool, NULL, 1 + i * i * 3);
		download_pattern(objects[i], i, stream);
	}
	for (size_t i = 0; i < ARRAY_SIZE(objects); i += 2)
		gpushare_object_close(objects[i]);
	for (size_t i = 1; i < ARRAY_SIZE(objects); i += 2) {
		CHECK_PATTERN(gpushare_object_data(objects[i]), 1 + i * i * 3, i);
		check_gpu_reads(objects[i], i, stream);
		gpushare_object_close(objects[i]);
	}
	CHECK_EQ(pool_used(pool), used);
}

GPU_TEST(two_handles_of_one_object_pin_and_close_apart)
{
	struct gpushare_pool *pool = test_pool();
	struct gpushare_object *first = filled_object(pool, "x", 4 * MIB, 1);
	struct gpushare_object *second = open_object(pool, "x", 0);
	struct gpushare_object *third = open_object(test_pool(), "x", 0);
	cudaStream_t stream = gpu_start();

	check_gpu_reads(first, 1, stream);
	check_gpu_reads(second, 1, stream);
	check_gpu_reads(third, 1, stream);
	gpushare_object_close(first);
	check_gpu_reads(second, 1, stream);
	gpushare_object_close(second);
	check_gpu_reads(third, 1, stream);
}

GPU_TEST(read_only_objects_upload_and_refuse_downloads)
{
	static const uint64_t sizes[] = { 300, 70000, 5 * MIB };
	struct gpushare_pool *pool = test_pool();
	cudaStream_t stream = gpu_start();
	struct gpushare_gpu_info gpu;
	void *source = gpu_alloc(256);

	OK(gpushare_gpu_get_info(0, &gpu));
	if (!gpu.can_pin_read_only)
		test_skip("this GPU cannot pin read-only memory");
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		struct gpushare_object *writer = filled_object(pool, "x", sizes[i], 1);
		struct gpushare_object *reader = open_object(pool, "x", GPUSHARE_READ_ONLY);

		check_gpu_reads(reader, 1, stream);
		CHECK(gpushare_object_download(reader, 0, source, 256, stream) < 0);
		check_gpu_reads(writer, 1, stream);
		download_pattern(writer, 2, stream);
		gpushare_object_close(writer);
		check_gpu_reads(reader, 2, stream);
		gpushare_object_close(reader);
	}
}

static void reuse_a_pinned_range(struct process *worker, uint64_t size)
{
	struct gpushare_pool *pool = test_pool();
	struct gpushare_object *old = filled_object(pool, "x", size, 10), *new;
	struct gpushare_object_info was, is;

	/* While the worker has it pinned, its GPU keeps the old pages and harms no new ones. */
	OK(gpushare_object_get_info(old, &was));
	process_ask(worker, 10);
	OK(gpushare_pool_remove(pool, test_name("x")));
	gpushare_object_close(old);
	new = filled_object(pool, "other", size, 20);
	process_ask(worker, 11);
	CHECK_PATTERN(gpushare_object_data(new), size, 20);
	gpushare_object_close(new);

	/* Once the range is reused, the worker's GPU must see the new pages. */
	process_ask(worker, 0);
	new = temporary_object(pool, test_name("x"), size);
	OK(gpushare_object_get_info(new, &is));
	if (size >= 2 * MIB)
		CHECK_EQ(is.offset, was.offset);
	CHECK(all_bytes_are(gpushare_object_data(new), size, 0));
	pattern_fill(gpushare_object_data(new), size, 30);
	process_ask(worker, 30);
	CHECK_PATTERN(gpushare_object_data(new), size, 31);
	process_ask(worker, 0);
	gpushare_object_close(new);
	gpushare_pool_close(pool);
}

GPU_TEST(range_is_reused_after_another_process_pinned_it)
{
	struct process worker = process_start(gpu_worker, NULL);

	reuse_a_pinned_range(&worker, 6 * MIB);
	reuse_a_pinned_range(&worker, 5000);
	process_kill(&worker);
}

GPU_TEST(killed_process_gives_up_what_it_pinned)
{
	struct process worker = process_start(gpu_worker, NULL);
	struct gpushare_pool *pool = test_pool();
	uint64_t used = pool_used(pool);

	struct gpushare_object *object = filled_object(pool, "x", 8 * MIB, 1);
	int64_t end = now_ns() + 20 * SECOND;

	process_ask(&worker, 1);
	gpushare_object_close(object);
	CHECK_THAT(pool_used(pool), >=, used + 8 * MIB);
	process_kill(&worker);
	while (pool_used(pool) != used) {
		CHECK(now_ns() < end);
		OK(gpushare_pool_check(pool, NULL, NULL));
	}
}

GPU_TEST(failed_pin_leaves_nothing_pinned)
{
	struct gpushare_object *object = filled_object(test_pool(), "x", 8 * MIB, 1);
	char *data = gpushare_object_data(object);
	cudaStream_t stream = gpu_start();

	/* The caller's own registration of a part makes CUDA refuse the whole. */
	CU(cudaHostRegister(data + 4 * MIB, 2 * MIB, cudaHostRegisterDefault));
	CHECK(gpushare_object_pin(object) < 0);
	CHECK(!gpushare_object_is_pinned(object));
	CHECK(!gpu_sees_pinned(data));
	CU(cudaGetLastError());
	CU(cudaHostUnregister(data + 4 * MIB));
	check_gpu_reads(object, 1, stream);
}

static void use_pinned_after_fork(struct process *parent, void *object)
{
	uint64_t size = gpushare_object_size(object);

	CHECK(!gpushare_object_is_pinned(object));
	CHECK_PATTERN(gpushare_object_data(object), size, 1);
	pattern_fill(gpushare_object_data(object), size, 2);
	/* CUDA does not survive a fork. */
	CHECK(gpushare_object_pin(object) < 0);
	CHECK(!gpushare_object_is_pinned(object));
	process_ask(parent, 0);
	CHECK_PATTERN(gpushare_object_data(object), size, 3);
	gpushare_object_close(object);
}

GPU_TEST(fork_after_pinning_shares_the_same_pages)
{
	struct gpushare_object *object = filled_object(test_pool(), "x", 4 * MIB, 1);
	cudaStream_t stream = gpu_start();
	struct process child;

	check_gpu_reads(object, 1, stream);
	child = process_start(use_pinned_after_fork, object);
	process_receive(&child);
	check_gpu_reads(object, 2, stream);
	download_pattern(object, 3, stream);
	process_send(&child, 0);
	process_join(&child);
	check_gpu_reads(object, 3, stream);
}

GPU_TEST(raw_view_of_a_device_pins_whole)
{
	struct gpushare_pool *pool = test_pool();
	struct gpushare_object *raw, *object;
	struct gpushare_pool_info device;
	struct gpushare_object_info info;
	cudaStream_t stream;
	void *copy;

	OK(gpushare_pool_get_info(pool, &device));
	if (device.backing != GPUSHARE_BACKING_DEVICE)
		test_skip("the module is not loaded");
	stream = gpu_start();
	copy = gpu_alloc(MIB);
	/* Only bytes that the allocator gave this test are touched. */
	object = filled_object(pool, "x", MIB, 1);
	OK(gpushare_object_get_info(object, &info));
	OK(gpushare_object_open_raw(device.path, 0, &raw));
	CHECK_EQ(gpushare_object_size(raw), device.size);
	OK(gpushare_object_upload(raw, info.offset, copy, MIB, stream));
	CHECK(gpu_sees_pinned((char *)gpushare_object_data(raw) + device.size - 1));
	CHECK_GPU_PATTERN(copy, MIB, 1, stream);
	CU(kernel_fill(copy, MIB, 2, stream));
	OK(gpushare_object_download(raw, info.offset, copy, MIB, stream));
	gpushare_object_close(raw);
	CHECK_PATTERN(gpushare_object_data(object), MIB, 2);
}
