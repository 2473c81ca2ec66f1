/* SPDX-License-Identifier: MIT */
/* Facts about the machine. What cannot be read counts as absent. */
#ifndef CLI_SYSTEM_H
#define CLI_SYSTEM_H

#include "command.h"

#define LINE_SIZE 256

/* Reads a file's first line, less its newline. */
bool read_line(char line[LINE_SIZE], const char *path_format, ...) PRINTF(2);
bool file_exists(const char *path_format, ...) PRINTF(1);
const char *kernel_release(void);
const char *user_name(void);

bool has_nvidia_card(void);
bool requires_signed_modules(void);
/* Whether systemd-logind deletes this user's files in /dev/shm at the last logout. */
bool logout_removes_shm(void);

/* Opens the kernel's log at its start, or at its end to get only what follows. -1 if not allowed. */
int kernel_log_open(bool at_end);
/* Closes @log and returns the module's messages in it as one line to free, or NULL for none. */
char *kernel_log_read(int log);

#endif
