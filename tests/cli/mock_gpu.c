// SPDX-License-Identifier: MIT
/*
 * Wraps three library calls, so that the command's reports can be tested with no GPU. There are
 * two GPUs, the second on NUMA node 1 and unable to pin, and every pool lists the entries below.
 */
#include <stdio.h>
#include <string.h>

#include <gpushare.h>

typedef int visit_fn(const struct gpushare_object_info *, const struct gpushare_holder *, size_t,
		     void *);

int __wrap_gpushare_gpu_count(void);
int __wrap_gpushare_gpu_get_info(int device, struct gpushare_gpu_info *info);
int __wrap_gpushare_pool_list(struct gpushare_pool *pool, visit_fn *visit, void *context);

int __wrap_gpushare_gpu_count(void)
{
	return 2;
}

int __wrap_gpushare_gpu_get_info(int device, struct gpushare_gpu_info *info)
{
	*info = (struct gpushare_gpu_info){
		.memory = 8ULL << 30,
		.node = device,
		.can_pin = device == 0,
	};
	snprintf(info->name, sizeof(info->name), "Mock %d", device);
	memset(info->uuid, 0xa0 + device, sizeof(info->uuid));
	return 0;
}

int __wrap_gpushare_pool_list(struct gpushare_pool *pool, visit_fn *visit, void *context)
{
	static const struct {
		const char *name;
		uint32_t kind, flags, gibibytes;
		uint8_t gpu;
	} entries[] = {
		{ "", GPUSHARE_KIND_BOOKING, 0, 2, 0xa0 },
		{ "", GPUSHARE_KIND_BOOKING, 0, 1, 0xa0 },
		{ "", GPUSHARE_KIND_BOOKING, GPUSHARE_EXCLUSIVE, 0, 0xa1 },
		{ "", GPUSHARE_KIND_BOOKING, GPUSHARE_UNPUBLISHED, 7, 0 },
		{ "weights", GPUSHARE_KIND_OBJECT, GPUSHARE_ON_GPU, 4, 0xa0 },
	};
	int result = 0;

	(void)pool;
	for (int i = 0; !result && i < (int)(sizeof(entries) / sizeof(*entries)); i++) {
		struct gpushare_holder holder = { .pid = 100 + i, .command = "job" };
		struct gpushare_object_info info = {
			.ref.serial = i,
			.kind = entries[i].kind,
			.flags = entries[i].flags,
			.size = (uint64_t)entries[i].gibibytes << 30,
		};

		snprintf(info.name, sizeof(info.name), "%s", entries[i].name);
		memset(info.gpu_uuid, entries[i].gpu, sizeof(info.gpu_uuid));
		result = visit(&info, &holder, 1, context);
	}
	return result;
}
