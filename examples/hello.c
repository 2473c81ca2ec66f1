// SPDX-License-Identifier: MIT
/*
 * Leaves a greeting in the default pool. Any process can then read it: gpushare get hello
 *
 *	cc hello.c $(pkg-config --cflags --libs gpushare)
 */
#include <stdio.h>
#include <string.h>

#include <gpushare.h>

int main(void)
{
	static const char greeting[] = "Hello from another process\n";
	struct gpushare_object_options options = { .flags = GPUSHARE_REPLACE };
	struct gpushare_object *object;
	struct gpushare_pool *pool;

	if (gpushare_pool_open(NULL, NULL, &pool) ||
	    gpushare_object_create(pool, "hello", strlen(greeting), &options, &object))
		goto fail;
	memcpy(gpushare_object_data(object), greeting, gpushare_object_size(object));
	if (gpushare_object_publish(object))
		goto fail;

	if (gpushare_object_pin(object))
		printf("shared, but not pinned: %s\n", gpushare_last_error());
	else
		puts("shared, and pinned for the GPU");

	gpushare_object_close(object);
	gpushare_pool_close(pool);
	return 0;

fail:
	fprintf(stderr, "hello: %s\n", gpushare_last_error());
	return 1;
}
