/* SPDX-License-Identifier: MIT */
#ifndef DEMO_GPU_H
#define DEMO_GPU_H

#include "checksum.h"

/* Both exit on failure. */

/* Makes a context on @device and loads the kernel. */
void gpu_start(int device);
/* Sums @count words at an address that kernels can read. */
struct sums gpu_sum_words(const void *words, uint64_t count);

#endif
