/* SPDX-License-Identifier: MIT */
#ifndef GS_TEXT_H
#define GS_TEXT_H

#include <stddef.h>

/* Copies @text, writing control characters and bytes that are not UTF-8 as \xNN. */
void gs_text_escape(char *to, size_t size, const char *text);

int gs_name_check(const char *name);

#endif
