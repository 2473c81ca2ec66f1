// SPDX-License-Identifier: MIT
#include <stdio.h>

#include "support.h"

struct gpushare_pool *pool;

int open_pool(UNUSED void **state)
{
	assert_gpushare(gpushare_pool_open("/dev/gpushare", NULL, &pool));
	return 0;
}

int close_pool(UNUSED void **state)
{
	assert_gpushare(gpushare_pool_check(pool, NULL, NULL));
	gpushare_pool_close(pool);
	return 0;
}

struct gpushare_object *make_object(const char *name, uint64_t size)
{
	struct gpushare_object_options options = { .flags = GPUSHARE_TEMPORARY };
	struct gpushare_object *object;

	assert_gpushare(gpushare_object_create(pool, name, size, &options, &object));
	assert_gpushare(gpushare_object_publish(object));
	return object;
}

void assert_others_read(const char *name, const void *bytes, size_t size)
{
	char *seen = test_malloc(size + 1);
	char command[64];
	FILE *output;

	snprintf(command, sizeof(command), "gpushare get %s", name);
	output = popen(command, "r");
	assert_non_null(output);
	assert_int_equal(fread(seen, 1, size + 1, output), size);
	assert_int_equal(pclose(output), 0);
	assert_int_equal(memcmp(seen, bytes, size), 0);
	test_free(seen);
}
