// SPDX-License-Identifier: MIT
/* check and destroy */
#include <errno.h>

#include "command.h"
#include "text.h"

static bool force;

static void report_fault(const char *fault, void *faults)
{
	++*(size_t *)faults;
	if (want_json) {
		json_string(NULL, fault);
	} else {
		put_printable(stdout, fault);
		putchar('\n');
	}
}

static int check(char **operands)
{
	struct gpushare_pool *pool = NULL;
	size_t faults = 0;
	int error;
	int status;

	(void)operands;
	if (want_json) {
		json_open(NULL, '{');
		json_open("faults", '[');
	}
	error = gpushare_pool_open(NULL, NULL, &pool) ?:
			gpushare_pool_check(pool, report_fault, &faults);
	if (want_json) {
		if (error && !faults)
			json_string(NULL, gpushare_last_error());
		json_close(']');
		json_bool("consistent", !error);
		json_close('}');
	} else if (!error) {
		puts("The pool is consistent.");
	}
	fflush(stdout);
	status = error ? fail_library() : 0;
	gpushare_pool_close(pool);
	return status;
}

const struct command check_command = {
	.name = "check",
	.synopsis = "[--json]",
	.summary = "Recover what dead processes held, and audit the pool",
	.details = "Prints each fault, and exits with 1 if there is any.",
	.flags = { JSON_SWITCH },
	.run = check,
};

static int destroy(char **operands)
{
	int error = gpushare_pool_destroy(NULL, force ? GPUSHARE_FORCE : 0);

	(void)operands;
	return !error || (force && error == -ENOENT) ? 0 : fail_library();
}

const struct command destroy_command = {
	.name = "destroy",
	.synopsis = "[--force]",
	.summary = "Delete a shared pool, or empty a device's",
	.details = "Works on a damaged pool too. Refused while a process has the pool open.",
	.flags = { SWITCH("force", 'f', &force,
			  "delete a shared pool that is in use; ignore one that is missing") },
	.run = destroy,
};
