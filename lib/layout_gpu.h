/* SPDX-License-Identifier: MIT */
/* The part of the control file that the keeper and bookings use. It starts as zeros. */
#ifndef GS_LAYOUT_GPU_H
#define GS_LAYOUT_GPU_H

#include <stdint.h>

struct gs_gpu_state {
	uint32_t keeper;
};

#endif
