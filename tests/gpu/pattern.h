/* SPDX-License-Identifier: MIT */
#ifndef PATTERN_H
#define PATTERN_H

/* Word @index of the test pattern: a macro, so that the CPU and the GPU share it. */
#define PATTERN_WORD(seed, index) (((index) + 1 + ((uint64_t)(seed) << 36)) * 0x9e3779b97f4a7c15ULL)

#endif
