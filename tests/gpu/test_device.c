// SPDX-License-Identifier: MIT
/* Objects and channels in GPU memory, and booking against the real NVML. */
#include "harness.h"

#define SIZE (GIB + 8)
#define SLACK (64 * MIB)
#define PATIENCE (20 * SECOND)
#define MESSAGES 300

static const struct gpushare_object_options on_gpu = { .flags = GPUSHARE_ON_GPU };

static void *pointer_of(struct gpushare_object *object)
{
	void *pointer;
	int device;

	OK(gpushare_object_device_pointer(object, &pointer, &device));
	CHECK_EQ(device, 0);
	return pointer;
}

static void await_free_memory(uint64_t bytes)
{
	for (int64_t end = now_ns() + PATIENCE; gpu_free_memory() + SLACK < bytes;
	     sleep_ns(10 * MS))
		CHECK(now_ns() < end);
}

static void creator(struct process *parent, void *argument)
{
	struct gpushare_object *object;
	cudaStream_t stream;

	(void)argument;
	process_receive(parent);
	stream = gpu_start();
	OK(gpushare_object_create(test_pool(), test_name("weights"), SIZE, &on_gpu, &object));
	CU(kernel_fill(pointer_of(object), SIZE, 1, stream));
	CU(cudaStreamSynchronize(stream));
	OK(gpushare_object_publish(object));
	process_send(parent, 0);
	pause();
}

GPU_TEST(device_object_outlives_its_creator)
{
	struct process child = process_start(creator, NULL);
	struct gpushare_pool *pool = test_pool();
	cudaStream_t stream = gpu_start();
	uint64_t before = gpu_free_memory();
	struct gpushare_object *object;

	process_ask(&child, 0);
	process_kill(&child);
	OK(gpushare_object_open(pool, test_name("weights"), 0, 0, &object));
	CHECK_GPU_PATTERN(pointer_of(object), SIZE, 1, stream);
	OK(gpushare_pool_remove(pool, test_name("weights")));
	CHECK_GPU_PATTERN(pointer_of(object), SIZE, 1, stream);
	gpushare_object_close(object);
	await_free_memory(before);
	gpushare_pool_close(pool);
}

GPU_TEST(device_object_goes_with_its_killed_holder)
{
	struct process child = process_start(creator, NULL);
	struct gpushare_pool *pool = test_pool();
	uint64_t before;

	gpu_start();
	before = gpu_free_memory();
	process_ask(&child, 0);
	OK(gpushare_pool_remove(pool, test_name("weights")));
	CHECK_THAT(gpu_free_memory(), <, before - SIZE);
	process_kill(&child);
	await_free_memory(before);
	gpushare_pool_close(pool);
}

GPU_TEST(device_objects_start_as_zeros_and_leak_nothing)
{
	static uint8_t copy[3 * MIB];
	struct gpushare_pool *pool = test_pool();
	struct gpushare_object *object;
	uint64_t before;

	gpu_start();
	before = gpu_free_memory();
	for (int i = 0; i < 100; i++) {
		uint64_t size = i % 2 ? sizeof(copy) : (size_t)i;

		OK(gpushare_object_create(pool, NULL, size, &on_gpu, &object));
		CU(cudaMemcpy(copy, pointer_of(object), size, cudaMemcpyDeviceToHost));
		CHECK(all_bytes_are(copy, size, 0));
		CU(cudaMemset(pointer_of(object), 0xee, size));
		gpushare_object_close(object);
	}
	await_free_memory(before);
	gpushare_pool_close(pool);
}

GPU_TEST(device_memory_runs_out_cleanly_and_comes_back_at_once)
{
	struct gpushare_pool *pool = test_pool();
	struct gpushare_object *object, *other;
	uint64_t most;

	gpu_start();
	most = gpu_free_memory() / 5 * 3;
	for (int i = 0; i < 2; i++) {
		OK(gpushare_object_create(pool, NULL, most, &on_gpu, &object));
		CHECK_EQ(gpushare_object_create(pool, NULL, most, &on_gpu, &other), -ENOMEM);
		CHECK(strstr(gpushare_last_error(), "out of memory"));
		gpushare_object_close(object);
	}
	CHECK_EQ(gpushare_object_create(pool, NULL, 1ULL << 62, &on_gpu, &other), -ENOMEM);
	gpushare_pool_close(pool);
}

GPU_TEST(read_only_device_object_is_mapped_read_only)
{
	CUmemLocation location = { CU_MEM_LOCATION_TYPE_DEVICE, 0 };
	unsigned long long access = 0;
	struct process child = process_start(creator, NULL);
	struct gpushare_pool *pool = test_pool();
	cudaStream_t stream = gpu_start();
	struct gpushare_object *object;

	process_ask(&child, 0);
	OK(gpushare_object_open(pool, test_name("weights"), GPUSHARE_READ_ONLY, 0, &object));
	OK(gpushare_pool_remove(pool, test_name("weights")));
	process_kill(&child);
	CHECK_GPU_PATTERN(pointer_of(object), SIZE, 1, stream);
	DRIVER(cuMemGetAccess, &access, &location, (uintptr_t)pointer_of(object));
	CHECK_EQ(access, CU_MEM_ACCESS_FLAGS_PROT_READ);
	CHECK_EQ(gpushare_object_download(object, 0, "x", 1, stream), -EACCES);
	gpushare_object_close(object);
	gpushare_pool_close(pool);
}

/* Its last message never gets past a kernel that waits. */
static void producer(struct process *parent, void *argument)
{
	cudaStream_t stream = gpu_start();
	struct gpushare_channel *channel;

	(void)argument;
	OK(gpushare_channel_open(test_pool(), test_name("stream"), PATIENCE, &channel));
	for (int i = 0; i <= MESSAGES; i++) {
		struct gpushare_message loan;

		OK(gpushare_channel_loan(channel, &loan, 1, PATIENCE));
		if (i == MESSAGES)
			gate_close(stream);
		CU(kernel_fill(loan.data, loan.length, i, stream));
		OK(gpushare_channel_publish_after(channel, &loan, 1, stream));
	}
	process_send(parent, 0);
	pause();
}

GPU_TEST(device_channel_is_ordered_on_streams_and_survives_its_producer)
{
	struct gpushare_channel_options options = { .flags = GPUSHARE_ON_GPU | GPUSHARE_TEMPORARY };
	struct process child = process_start(producer, NULL);
	unsigned long long *wrong, total;
	struct gpushare_pool *pool = test_pool();
	cudaStream_t stream = gpu_start();
	struct gpushare_channel *channel;
	struct gpushare_message message;

	wrong = gpu_alloc(sizeof(*wrong));
	CU(cudaMemsetAsync(wrong, 0, sizeof(*wrong), stream));
	OK(gpushare_channel_create(pool, test_name("stream"), 4, 3 * MIB, &options, &channel));
	for (int i = 0; i < MESSAGES; i++) {
		OK(gpushare_channel_receive(channel, &message, 1, PATIENCE));
		CU(kernel_compare(message.data, message.length, i, wrong, stream));
		OK(gpushare_channel_release_after(channel, &message, 1, stream));
	}
	process_receive(&child);
	process_kill(&child);
	CU(cudaStreamSynchronize(stream));
	CU(cudaMemcpy(&total, wrong, sizeof(total), cudaMemcpyDeviceToHost));
	CHECK_EQ(total, 0);
	CHECK_EQ(gpushare_channel_receive(channel, &message, 1, 200 * MS), -ETIMEDOUT);
	for (int i = 0; i < 4; i++)
		OK(gpushare_channel_loan(channel, &message, 1, PATIENCE));
	gpushare_channel_close(channel);
	gpushare_pool_close(pool);
}

/* The parent has used NVML. That must spoil neither NVML nor CUDA here. */
static void booked_job(struct process *parent, void *argument)
{
	struct gpushare_booking_info info;
	struct gpushare_booking *booking;
	struct gpushare_gpu_info gpu;

	(void)parent, (void)argument;
	OK(gpushare_booking_create(test_pool(), GIB, NULL, PATIENCE, &booking));
	OK(gpushare_booking_get_info(booking, &info));
	setenv("CUDA_VISIBLE_DEVICES", info.gpu, 1);
	CHECK_EQ(gpushare_gpu_count(), 1);
	OK(gpushare_gpu_get_info(0, &gpu));
	CHECK(!memcmp(gpu.uuid, info.gpu_uuid, sizeof(gpu.uuid)));
	gpushare_booking_close(booking);
}

GPU_TEST(booking_agrees_with_cuda_and_sees_unbooked_memory)
{
	struct gpushare_booking_options first = { .flags = GPUSHARE_ON_GPU };
	struct gpushare_pool *pool = test_pool();
	struct gpushare_booking *booking;
	struct process child;
	uint64_t most;
	void *memory;

	CHECK_EQ(gpushare_booking_create(pool, 1ULL << 50, NULL, PATIENCE, &booking), -ENOSPC);
	child = process_start(booked_job, NULL);
	process_join(&child);

	gpu_start();
	most = gpu_free_memory() / 5 * 3;
	memory = gpu_alloc(most);
	OK(gpushare_booking_request(pool, most, &first, &booking));
	CHECK_EQ(gpushare_booking_wait(booking, 0), -EAGAIN);
	CU(cudaFree(memory));
	OK(gpushare_booking_wait(booking, PATIENCE));
	gpushare_booking_close(booking);
	gpushare_pool_close(pool);
}

static void count_both_ways(struct process *parent, void *list)
{
	struct gpushare_booking_options options = { .flags = GPUSHARE_ON_GPU };
	struct gpushare_pool *pool = test_pool();
	struct gpushare_booking *booking;
	int count;

	(void)parent;
	setenv("CUDA_VISIBLE_DEVICES", list, 1);
	for (; !gpushare_booking_request(pool, 1, &options, &booking); options.device++)
		gpushare_booking_close(booking);
	count = gpushare_gpu_count();
	if (options.device != (count < 0 ? 0 : count))
		FAIL("\"%s\" gives CUDA %d GPUs and us %d", (char *)list, count, options.device);
}

GPU_TEST(booking_reads_cuda_visible_devices_as_cuda_does)
{
	char *lists[] = {
		"", "0", "0,-1,1", "-1,0", " 0 ", "0,", "00", "0,0", "0x", "none", "GPU-x"
	};

	for (size_t i = 0; i < ARRAY_SIZE(lists); i++) {
		struct process child = process_start(count_both_ways, lists[i]);

		process_join(&child);
	}
}
