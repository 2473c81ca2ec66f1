// SPDX-License-Identifier: MIT
/*
 * A libkmod that loads nothing, for the chroot of test_machine.py. It fails with $MOCK_ERRNO and
 * logs $MOCK_LOG, or else swaps /sys with /sys-next. It notes the options that it got in /options.
 */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static char handle;

static void append(const char *path, const char *text)
{
	FILE *file = text ? fopen(path, "ae") : NULL;

	if (file) {
		fputs(text, file);
		fclose(file);
	}
}

static int change_state(void)
{
	const char *error = getenv("MOCK_ERRNO");

	append("/dev/kmsg", getenv("MOCK_LOG"));
	if (error)
		return -atoi(error);
	return renameat2(AT_FDCWD, "/sys", AT_FDCWD, "/sys-next", RENAME_EXCHANGE);
}

/* The parameters that the mock has no use for are left out. */

void *kmod_new(void)
{
	return &handle;
}

void kmod_unref(void)
{
}

void kmod_set_log_priority(void)
{
}

void kmod_module_unref(void)
{
}

int kmod_module_new_from_name(void)
{
	return 0;
}

int kmod_module_new_from_path(void)
{
	return 0;
}

const char *kmod_module_get_path(void)
{
	return access("/gpushare.ko", F_OK) ? NULL : "/gpushare.ko";
}

int kmod_module_probe_insert_module(void *module, unsigned int flags, const char *options)
{
	(void)module;
	(void)flags;
	append("/options", options ?: "(saved)");
	return change_state();
}

int kmod_module_remove_module(void)
{
	return change_state();
}
