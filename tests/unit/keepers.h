/* SPDX-License-Identifier: MIT */
/* A look at the keeper of the test's pool, and at the "GPU memory" that it holds. */
#ifndef TESTS_KEEPERS_H
#define TESTS_KEEPERS_H

#include <dirent.h>

#include "../../lib/keeper.h"
#include "harness.h"

static inline struct gs_keeper_address keeper(void)
{
	return pool->control->gpu.keeper;
}

static inline bool has_keeper(void)
{
	return gs_keeper_is_alive(pool, &pool->control->gpu.keeper);
}

/* Looks without the library, which would sweep. */
static inline int keeper_fds(const char *kind)
{
	DIR *fds = opendir(text("/proc/%u/fd", keeper().pid));
	int count = 0;

	for (const struct dirent *entry; fds && (entry = readdir(fds));) {
		char target[256] = "";

		count += readlinkat(dirfd(fds), entry->d_name, target, sizeof(target) - 1) > 0 &&
			 strstr(target, kind);
	}
	if (fds)
		closedir(fds);
	return count;
}

static inline int connect_to_keeper(void)
{
	struct gs_keeper_address address = keeper();
	int fd;

	eventually((fd = gs_keeper_connect(pool, &address)) != -EAGAIN);
	must(fd >= 0);
	return fd;
}

static inline void *bytes_of(struct gpushare_object *object)
{
	void *pointer;

	ok(gpushare_object_device_pointer(object, &pointer, NULL));
	return pointer;
}

#endif
