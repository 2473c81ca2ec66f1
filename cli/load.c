// SPDX-License-Identifier: MIT
/* load and unload */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "diagnose.h"
#include "module.h"
#include "system.h"
#include "text.h"

#define OPTIONS_LINE "options " MODULE_NAME
/* The module rounds sizes up to this. */
#define SIZE_UNIT (2ULL << 20)

/* One value for each device. */
struct list {
	uint64_t values[DEVICES_MAX];
	size_t count;
};

static struct list sizes;
static struct list nodes;
static struct list bases;
static const char *file;
static bool persist;
static bool next_boot;

static bool read_list(const char *text, parse_fn *parse, struct list *list)
{
	list->count = parse_list(text, parse, list->values, sizeof(*list->values), DEVICES_MAX);
	return list->count;
}

static const char *parse_sizes(const char *text, void *list)
{
	return read_list(text, parse_size, list) ? NULL : "up to 16 sizes, such as 8G or 4G,1G";
}

static const char *parse_nodes(const char *text, void *list)
{
	return read_list(text, parse_count, list) ? NULL : "NUMA nodes such as 0, or 0,1";
}

static const char *parse_bases(const char *text, void *list)
{
	return read_list(text, parse_address, list) ? NULL : "addresses such as 0x100000000";
}

static int prepare_load(char **operands)
{
	(void)operands;
	if (!sizes.count && (nodes.count || bases.count || persist || next_boot))
		return fail_usage("--size is needed too");
	if ((nodes.count && nodes.count != sizes.count) ||
	    (bases.count && bases.count != sizes.count))
		return fail_usage("--node and --base need one value for each size");
	for (size_t i = 0; i < sizes.count; i++) {
		/* A few bytes are a forgotten unit or a decimal comma. */
		if (sizes.values[i] < 1024)
			return fail_usage("a size of %s lacks a unit, as in 8G",
					  SIZE_TEXT(sizes.values[i]));
		if (bases.values[i] % SIZE_UNIT)
			return fail_usage("--base must be a multiple of 2 MiB");
	}
	if (file && (persist || next_boot))
		return fail_usage(
			"only the installed module can load at boot, so leave out --file");
	return 0;
}

/* In the kernel's own notation, with the largest unit that is exact. */
static void put_size(FILE *out, uint64_t size)
{
	static const char *const units[] = { "", "K", "M", "G", "T" };
	size_t unit = 0;

	for (; size % 1024 == 0 && unit + 1 < ARRAY_SIZE(units); unit++)
		size /= 1024;
	fprintf(out, "%" PRIu64 "%s", size, units[unit]);
}

/* NULL if none were given. */
static char *format_options(void)
{
	size_t length;
	char *text;
	FILE *out;

	if (!sizes.count)
		return NULL;
	out = must(open_memstream(&text, &length));
	for (size_t i = 0; i < sizes.count; i++) {
		fputs(i ? "," : "size=", out);
		put_size(out, sizes.values[i]);
	}
	for (size_t i = 0; i < nodes.count; i++)
		fprintf(out, "%s%" PRIu64, i ? "," : " node=", nodes.values[i]);
	for (size_t i = 0; i < bases.count; i++)
		fprintf(out, "%s%#" PRIx64, i ? "," : " base=", bases.values[i]);
	return must(fclose(out) ? NULL : text);
}

/* Copies the lines of @path that do not start with the words @key. */
static int copy_other_lines(const char *path, const char *key, FILE *out)
{
	FILE *in = fopen(path, "re");
	size_t capacity = 0;
	char *line = NULL;

	if (!in)
		return errno == ENOENT ? 0 : -1;
	while (getline(&line, &capacity, in) > 0) {
		line[strcspn(line, "\n")] = '\0';
		if (strncmp(line, key, strlen(key)) || !strchr(" \t", line[strlen(key)]))
			fprintf(out, "%s\n", line);
	}
	free(line);
	return fclose(in);
}

/*
 * Makes @line the one line of @path that starts with @key, in one step, and keeps what an
 * administrator has added. A NULL @line removes it, and the file too if nothing else is left.
 */
static int set_line(const char *path, const char *key, const char *line)
{
	char folder[PATH_MAX];
	char draft[PATH_MAX];
	bool failed;
	FILE *out;

	if (!line && !file_exists("%s", path))
		return 0;
	snprintf(folder, sizeof(folder), "%s", path);
	snprintf(draft, sizeof(draft), "%s.new", path);
	umask(022);
	mkdir(dirname(folder), 0755);
	out = fopen(draft, "we");
	if (!out)
		return fail("cannot change %s: %m%s", path, geteuid() ? "; use sudo" : "");
	failed = copy_other_lines(path, key, out) || (line && fprintf(out, "%s\n", line) < 0) ||
		 fflush(out) || fsync(fileno(out)) ||
		 (ftell(out) ? rename(draft, path) : unlink(path));
	if (failed)
		fail("cannot change %s: %m", path);
	fclose(out);
	unlink(draft);
	return failed;
}

static int save_options(const char *options)
{
	char *line = format_text(OPTIONS_LINE " %s", options);
	int status = set_line(MODULE_OPTIONS_FILE, OPTIONS_LINE, line) ?:
			     set_line(MODULE_BOOT_FILE, MODULE_NAME, MODULE_NAME);

	free(line);
	if (!status)
		printf("It will load at every boot with %s: see %s and %s.\n", options,
		       MODULE_OPTIONS_FILE, MODULE_BOOT_FILE);
	return status;
}

static bool loaded_as_asked(void)
{
	struct device devices[DEVICES_MAX];

	if (sizes.count && module_devices(devices) != sizes.count)
		return false;
	for (size_t i = 0; i < sizes.count; i++)
		if (devices[i].size - sizes.values[i] >= SIZE_UNIT ||
		    (i < nodes.count && (uint64_t)devices[i].node != nodes.values[i]) ||
		    (i < bases.count && bases.values[i] && devices[i].phys_addr != bases.values[i]))
			return false;
	return true;
}

static void print_devices(void)
{
	struct device devices[DEVICES_MAX];
	size_t count = module_devices(devices);

	for (size_t i = 0; i < count; i++) {
		char *description = describe_device(&devices[i]);

		printf("%s: %s\n", devices[i].path, description);
		free(description);
	}
	fflush(stdout);
}

static int explain_failure(int error, const char *log)
{
	if (error == -EINVAL && !sizes.count && !file_exists(MODULE_OPTIONS_FILE))
		return fail_usage("no size has been saved with --persist, so --size is needed");
	if (error == -ENOPKG || error == -ELIBACC)
		fail("cannot load the module");
	else
		fail("cannot load the module: %s", strerror(-error));
	diagnose_failed_load(error, log);
	print_findings(stderr);
	return 1;
}

static int load_now(const char *options)
{
	int status = 0;

	if (!module_is_loaded()) {
		int log = kernel_log_open(true);
		int error = module_insert(file, options);
		char *messages = kernel_log_read(log);

		status = error ? explain_failure(error, messages) : 0;
		free(messages);
	}
	if (status)
		return status;
	print_devices();
	if (!loaded_as_asked())
		return fail(
			"the module is already loaded with other settings; run 'gpushare unload' first, which empties its pools, or use --next-boot");
	diagnose_module(true);
	return 0;
}

static int load(char **operands)
{
	char *options;
	int status;

	(void)operands;
	if (file && access(file, R_OK))
		return fail("cannot read %s: %m", file);
	if ((persist || next_boot) && module_find() == -ENOPKG)
		return explain_failure(-ENOPKG, NULL);
	options = format_options();
	status = next_boot ? 0 : load_now(options);
	if (!status && (persist || next_boot))
		status = save_options(options);
	free(options);
	if (status)
		return status;
	printf("The default pool %s " MODULE_DEVICE
	       " for every user, and only members of the group gpushare may open it.\n"
	       "Objects in shared pools stay where they are; --pool or GPUSHARE_POOL reaches them.\n",
	       next_boot ? "will then be" : "is now");
	print_findings(stdout);
	return 0;
}

const struct command load_command = {
	.name = "load",
	.synopsis = "--size SIZE [--node N] [--base ADDRESS] [--persist]",
	.summary = "Load the kernel module, which reserves contiguous RAM",
	.details = "Needs root. /dev/gpushare becomes the default pool. Lists (--size 4G,1G --node 0,1)\n"
		   "make more devices. Without --size, the settings are those that modprobe would use.",
	.flags = {
		OPTION("size", "SIZE", parse_sizes, &sizes, "how much to reserve"),
		OPTION("node", "N", parse_nodes, &nodes, "on this NUMA node"),
		OPTION("base", "ADDRESS", parse_bases, &bases, "at this physical address"),
		SWITCH("persist", 0, &persist, "and load it so at every boot"),
		SWITCH("next-boot", 0, &next_boot, "load it so at every boot, but not now"),
		OPTION("file", "FILE", parse_text, &file, "this gpushare.ko, not the installed one"),
	},
	.prepare = prepare_load,
	.run = load,
};

static const char *explain_removal(int error)
{
	switch (-error) {
	case EAGAIN:
	case EBUSY:
		return "a process has one of its devices open or mapped; 'gpushare ls' and 'fuser -v /dev/gpushare*' show which";
	case EPERM:
		return "only root may, and not from a container";
	case ELIBACC:
		return "libkmod.so.2 is not installed; install libkmod2, or use rmmod";
	default:
		return strerror(-error);
	}
}

static int unload(char **operands)
{
	bool loaded = module_is_loaded();
	int error = loaded ? module_remove() : 0;

	(void)operands;
	if (error)
		return fail("cannot unload the module: %s", explain_removal(error));
	puts(loaded ? "The module is unloaded. Each user's default pool is now their shared pool." :
		      "The module is not loaded.");
	if (persist)
		return set_line(MODULE_BOOT_FILE, MODULE_NAME, NULL) ?:
			       set_line(MODULE_OPTIONS_FILE, OPTIONS_LINE, NULL);
	if (file_exists(MODULE_BOOT_FILE))
		puts("It will load again at the next boot; 'gpushare unload --persist' stops that.");
	return 0;
}

const struct command unload_command = {
	.name = "unload",
	.synopsis = "[--persist]",
	.summary = "Unload the kernel module and give its RAM back",
	.details =
		"Needs root. The objects on its devices are lost. Refused while a device is in use.",
	.flags = { SWITCH("persist", 0, &persist, "and stop loading it at boot") },
	.run = unload,
};
