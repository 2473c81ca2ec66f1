/* SPDX-License-Identifier: MIT */
/* One line of progress on standard error, if that is a terminal and the copy takes a while. */
#ifndef CLI_PROGRESS_H
#define CLI_PROGRESS_H

#include <stdint.h>

void progress_start(void);
/* A @total below @done stands for an unknown one. */
void progress_update(uint64_t done, uint64_t total);
void progress_clear(void);

#endif
