// SPDX-License-Identifier: MIT
/* Values on the command line. */
#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "command.h"

static bool read_unsigned(const char *text, int base, uint64_t *value)
{
	char *end;

	/* strtoull() would take a minus sign. */
	text += strspn(text, " ");
	if (!isdigit((unsigned char)*text))
		return false;
	errno = 0;
	*value = strtoull(text, &end, base);
	return !errno && !end[strspn(end, " ")];
}

const char *parse_text(const char *text, void *target)
{
	*(const char **)target = text;
	return *text ? NULL : "some text";
}

const char *parse_size(const char *text, void *target)
{
	return gpushare_size_parse(text, target) ? "a size such as 4096, 512M or 1.5GiB" : NULL;
}

const char *parse_address(const char *text, void *target)
{
	bool ok = strncasecmp(text, "0x", 2) ? !parse_size(text, target) :
					       read_unsigned(text, 16, target);

	return ok && *(uint64_t *)target <= INT64_MAX ? NULL : "an address such as 0x200000 or 2M";
}

const char *parse_count(const char *text, void *target)
{
	bool ok = read_unsigned(text, 10, target) && *(uint64_t *)target <= INT64_MAX;

	return ok ? NULL : "a whole number";
}

const char *parse_index(const char *text, void *target)
{
	uint64_t value;

	if (!read_unsigned(text, 10, &value) || value > INT_MAX)
		return "a number from 0 up";
	*(int *)target = (int)value;
	return NULL;
}

const char *parse_seconds(const char *text, void *target)
{
	static const struct {
		const char *name;
		double ns;
	} units[] = { { "", 1e9 }, { "s", 1e9 }, { "ms", 1e6 }, { "m", 60e9 }, { "h", 3600e9 } };
	const double longest = 1e18; /* 31 years, so that adding it to a clock cannot overflow */
	char *unit;
	double value = strtod(text, &unit);

	for (size_t i = 0; unit != text && value >= 0 && i < ARRAY_SIZE(units); i++) {
		if (!strcasecmp(unit + strspn(unit, " "), units[i].name)) {
			value *= units[i].ns;
			*(int64_t *)target = (int64_t)(value < longest ? value : longest);
			return NULL;
		}
	}
	return "a time such as 5, 0.5, 250ms or 2m";
}

size_t parse_list(const char *text, parse_fn *parse, void *items, size_t item_size, size_t max)
{
	char *copy = must(strdup(text));
	char *rest = copy;
	size_t count = 0;

	for (char *item; (item = strsep(&rest, ",")); count++) {
		if (count == max || parse(item, (char *)items + count * item_size)) {
			count = 0;
			break;
		}
	}
	free(copy);
	return count;
}
