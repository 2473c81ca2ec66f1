/* SPDX-License-Identifier: MIT */
#ifndef SUPPORT_H
#define SUPPORT_H

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>
#include <gpushare.h>

#define UNUSED __attribute__((unused))
#define assert_ok(call) assert_int_equal((intptr_t)(call) == -1 ? errno : 0, 0)
#define assert_gpushare(call) assert_string_equal((call) < 0 ? gpushare_last_error() : "", "")

extern struct gpushare_pool *pool;

/* Group fixtures, for /dev/gpushare. Closing audits the pool. */
int open_pool(void **state);
int close_pool(void **state);

/* Published, and gone once it is closed. */
struct gpushare_object *make_object(const char *name, uint64_t size);

/* The command, in a process of its own, must read these bytes from the object. */
void assert_others_read(const char *name, const void *bytes, size_t size);

#endif
