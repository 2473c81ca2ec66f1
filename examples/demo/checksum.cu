// SPDX-License-Identifier: MIT
/* The source of checksum.ptx: see `make demo-ptx`. It uses clang's builtins and no CUDA header. */
#pragma clang force_cuda_host_device begin
#include "checksum.h"
#pragma clang force_cuda_host_device end

extern "C" __attribute__((global)) void checksum(const uint64_t *words, uint64_t count,
						 struct sums *total)
{
	uint64_t block_size = __nvvm_read_ptx_sreg_ntid_x();
	uint64_t thread =
		__nvvm_read_ptx_sreg_ctaid_x() * block_size + __nvvm_read_ptx_sreg_tid_x();
	struct sums sums =
		sum_words(words, count, thread, __nvvm_read_ptx_sreg_nctaid_x() * block_size);

	__atomic_fetch_add(&total->plain, sums.plain, __ATOMIC_RELAXED);
	__atomic_fetch_add(&total->weighted, sums.weighted, __ATOMIC_RELAXED);
}
