// SPDX-License-Identifier: MIT
/* Runs checksum.ptx through the CUDA driver, which is opened at run time: no toolkit is needed. */
#include <dlfcn.h>
#include <err.h>
#include <stddef.h>

#include "gpu.h"

#define BLOCKS 512
#define THREADS 256

__asm__(".pushsection .rodata\n"
	"checksum_ptx: .incbin \"examples/demo/checksum.ptx\"\n"
	".byte 0\n"
	".popsection");
extern const char checksum_ptx[] __attribute__((visibility("hidden")));

static void *driver;
static void *kernel;
static uint64_t total_on_gpu;

static void *find(const char *name)
{
	void *function = dlsym(driver, name);

	if (!function)
		errx(1, "%s", dlerror());
	return function;
}

/* Calls the driver's function @name, whose parameters have the @types. */
#define CALL(name, types, ...)                                                 \
	do {                                                                   \
		int error = ((int(*) types)find(#name))(__VA_ARGS__);          \
		if (error)                                                     \
			errx(1, "%s failed with CUDA error %d", #name, error); \
	} while (0)

void gpu_start(int device)
{
	void *context;
	void *module;

	driver = dlopen("libcuda.so.1", RTLD_NOW);
	if (!driver)
		errx(1, "%s", dlerror());
	CALL(cuInit, (unsigned int), 0);
	CALL(cuDeviceGet, (int *, int), &device, device);
	CALL(cuDevicePrimaryCtxRetain, (void **, int), &context, device);
	CALL(cuCtxSetCurrent, (void *), context);
	CALL(cuModuleLoadData, (void **, const void *), &module, checksum_ptx);
	CALL(cuModuleGetFunction, (void **, void *, const char *), &kernel, module, "checksum");
	CALL(cuMemAlloc_v2, (uint64_t *, size_t), &total_on_gpu, sizeof(struct sums));
	/* A kernel's first launch is slow, and should not count against the data. */
	gpu_sum_words(NULL, 0);
}

struct sums gpu_sum_words(const void *words, uint64_t count)
{
	void *arguments[] = { &words, &count, &total_on_gpu };
	struct sums total;

	CALL(cuMemsetD8_v2, (uint64_t, unsigned char, size_t), total_on_gpu, 0, sizeof(total));
	CALL(cuLaunchKernel,
	     (void *, unsigned int, unsigned int, unsigned int, unsigned int, unsigned int,
	      unsigned int, unsigned int, void *, void **, void **),
	     kernel, BLOCKS, 1, 1, THREADS, 1, 1, 0, NULL, arguments, NULL);
	CALL(cuMemcpyDtoH_v2, (void *, uint64_t, size_t), &total, total_on_gpu, sizeof(total));
	return total;
}
