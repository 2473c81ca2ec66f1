/* SPDX-License-Identifier: MIT */
/* One line of progress on standard error, if that is a terminal and the copy takes a while. */
#ifndef CLI_PROGRESS_H
#define CLI_PROGRESS_H

#include <stdint.h>

/* Signals and progress are seen to between steps. A file's step has work for many threads. */
#define FILE_STEP (512ULL << 20)
#define PIPE_STEP (4ULL << 20)

void progress_start(void);
/* A @total below @done stands for an unknown one. */
void progress_update(uint64_t done, uint64_t total);
void progress_clear(void);

#endif
