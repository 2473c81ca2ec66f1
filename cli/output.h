/* SPDX-License-Identifier: MIT */
/* Writing a whole object out, in the way that is fastest for the kind of file. */
#ifndef CLI_OUTPUT_H
#define CLI_OUTPUT_H

#include <gpushare.h>

/* Shows progress, reports its own failure under @label, and returns the exit status. */
int output_object(struct gpushare_object *object, int fd, const char *label);

#endif
