// SPDX-License-Identifier: MIT
/* The seam of a build without a CUDA toolkit. */
#include "error.h"
#include "seam.h"

const struct gs_cuda *gs_cuda(void)
{
	gs_error_literal("this build of gpushare has no GPU support; install the CUDA toolkit "
			 "and rebuild, or install the Python package, which needs none");
	return NULL;
}
