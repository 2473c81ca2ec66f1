// SPDX-License-Identifier: MIT
#include "command.h"
#include "show.h"
#include "text.h"

static bool quiet;

static void print_json(const struct listing *listing)
{
	json_open(NULL, '[');
	for (size_t i = 0; i < listing->count; i++) {
		json_open(NULL, '{');
		entry_json_fields(listing->entries[i]);
		json_close('}');
	}
	json_close(']');
}

static void print_names(const struct listing *listing)
{
	for (size_t i = 0; i < listing->count; i++) {
		if (entry_is_named(listing->entries[i])) {
			put_printable(stdout, listing->entries[i]->name);
			putchar('\n');
		}
	}
}

static int ls(struct gpushare_pool *pool, char **operands)
{
	static char buffer[64 << 10];
	struct listing listing;
	bool first = true;

	(void)operands;
	setvbuf(stdout, buffer, _IOFBF, sizeof(buffer));
	if (listing_take(pool, EVERYTHING, &listing))
		return 1;
	if (want_json) {
		print_json(&listing);
	} else if (quiet) {
		print_names(&listing);
	} else {
		print_memory(stdout, &listing, false, &first);
		print_bookings(stdout, &listing, &first);
	}
	listing_free(&listing);
	return 0;
}

const struct command ls_command = {
	.name = "ls",
	.synopsis = "[--json | --quiet]",
	.summary = "List objects, channels and bookings, with their holders",
	.flags = {
		JSON_SWITCH,
		SWITCH("quiet", 'q', &quiet, "print only the names that can be opened"),
	},
	.run_on_pool = ls,
};
