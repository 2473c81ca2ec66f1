// SPDX-License-Identifier: MIT
/* worker CHANNEL N: moves its frames by DMA to GPU N (modulo the number of GPUs). */
#include <cuda_runtime_api.h>

#include "pipeline.h"

static void check_cuda(cudaError_t error)
{
	if (error != cudaSuccess) {
		fprintf(stderr, "worker: %s\n", cudaGetErrorString(error));
		exit(1);
	}
}

/* Your kernels go here. This reads the frame back, to prove that it arrived whole. */
static int is_whole(const void *on_gpu)
{
	static struct frame copy;
	uint32_t wrong = 0;

	check_cuda(cudaMemcpy(&copy, on_gpu, sizeof(copy), cudaMemcpyDeviceToHost));
	for (uint32_t i = 0; i < FRAME_WORDS; i++)
		wrong |= copy.words[i] ^ (copy.words[0] + i);
	return !wrong;
}

int main(int argc, char **argv)
{
	struct gpushare_channel *inbox, *free_buffers;
	unsigned int count = 0, whole = 0;
	struct gpushare_object *frames;
	struct gpushare_message message;
	struct gpushare_pool *pool;
	cudaStream_t stream;
	void *on_gpu;
	int gpus;

	if (argc != 3) {
		fputs("usage: worker CHANNEL N\n", stderr);
		return 2;
	}
	check_cuda(cudaGetDeviceCount(&gpus));
	check_cuda(cudaSetDevice(atoi(argv[2]) % gpus));
	check_cuda(cudaStreamCreate(&stream));
	check_cuda(cudaMalloc(&on_gpu, sizeof(struct frame)));

	check(gpushare_pool_open(NULL, NULL, &pool));
	check(gpushare_object_open(pool, "frames", 0, 0, &frames));
	check(gpushare_object_pin(frames));
	check(gpushare_channel_open(pool, argv[1], 0, &inbox));
	check(gpushare_channel_open(pool, "free", 0, &free_buffers));

	for (; receive(inbox, &message); count++) {
		uint64_t offset = *(uint32_t *)message.data * sizeof(struct frame);

		check(gpushare_object_upload(frames, offset, on_gpu, sizeof(struct frame), stream));
		/* The producer gets the buffer back only once the GPU has read it. */
		check_cuda(cudaStreamSynchronize(stream));
		pass_on(inbox, &message, free_buffers);
		whole += is_whole(on_gpu);
	}
	printf("%s: %u frames on the GPU, %u whole\n", argv[1], count, whole);

	gpushare_channel_close(free_buffers);
	gpushare_channel_close(inbox);
	gpushare_object_close(frames);
	gpushare_pool_close(pool);
	return whole != count;
}
