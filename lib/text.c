// SPDX-License-Identifier: MIT
/* Names, sizes, dtypes and modes as people write them. Nothing here depends on the locale. */
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "error.h"
#include "text.h"

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

const char *gpushare_version(void)
{
	return GPUSHARE_VERSION;
}

/* The length of the character at @text, or 0 if it is a control character or not UTF-8. */
static size_t printable(const char *text)
{
	static const uint32_t lowest[] = { 0, 0, 0xa0, 0x800, 0x10000 };
	const unsigned char *byte = (const unsigned char *)text;
	uint32_t code;
	size_t length;

	if (byte[0] < 0x80)
		return byte[0] >= 0x20 && byte[0] != 0x7f;
	if (byte[0] < 0xc0 || byte[0] > 0xf4)
		return 0;
	length = 2 + (byte[0] >= 0xe0) + (byte[0] >= 0xf0);
	code = byte[0] & (0x7f >> length);
	for (size_t i = 1; i < length; i++) {
		if ((byte[i] & 0xc0) != 0x80)
			return 0;
		code = code << 6 | (byte[i] & 0x3f);
	}
	if (code < lowest[length] || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff))
		return 0;
	return length;
}

void gs_text_escape(char *to, size_t size, const char *text)
{
	size_t at = 0;

	while (*text && at + 5 <= size) {
		size_t length = printable(text);

		if (length) {
			memcpy(to + at, text, length);
			at += length;
			text += length;
		} else {
			at += snprintf(to + at, 5, "\\x%02x", (unsigned char)*text++);
		}
	}
	to[at] = '\0';
}

int gs_name_check(const char *name)
{
	if (!name || !*name)
		return gs_fail(EINVAL, "a name cannot be empty");
	if (strlen(name) > GPUSHARE_NAME_MAX)
		return gs_fail(ENAMETOOLONG, "the name \"%.32s...\" has %zu bytes; the limit is %d",
			       name, strlen(name), GPUSHARE_NAME_MAX);
	for (size_t at = 0, length; name[at]; at += length) {
		length = printable(name + at);
		if (!length)
			return gs_fail(EINVAL,
				       "the name \"%s\" must be UTF-8 with no control characters",
				       name);
	}
	return 0;
}

static bool is_digit(char c)
{
	return c >= '0' && c <= '9';
}

static bool skip_letter(const char **at, char lower)
{
	if (**at != lower && **at != lower - 'a' + 'A')
		return false;
	++*at;
	return true;
}

static const char *skip_space(const char *at)
{
	return at + strspn(at, " \t\r\n");
}

/* Returns the unit's power of two, or -1. */
static int parse_unit(const char *at)
{
	static const char units[] = "kmgtpe";
	int shift = 0;

	at = skip_space(at);
	for (int i = 0; units[i] && !shift; i++)
		if (skip_letter(&at, units[i]))
			shift = 10 * (i + 1);
	if (shift)
		skip_letter(&at, 'i');
	if (skip_letter(&at, 'b') && skip_letter(&at, 'y')) {
		if (!skip_letter(&at, 't') || !skip_letter(&at, 'e'))
			return -1;
		skip_letter(&at, 's');
	}
	return *skip_space(at) ? -1 : shift;
}

int gpushare_size_parse(const char *text, uint64_t *bytes)
{
	const char *whole = skip_space(text), *point = whole + strspn(whole, "0123456789");
	const char *end = *point == '.' ? point + 1 + strspn(point + 1, "0123456789") : point;
	unsigned __int128 value = 0, part = 0;
	int shift = parse_unit(end);
	bool inexact = false;

	if (shift < 0 || (point == whole && end <= point + 1))
		return gs_fail(EINVAL,
			       "\"%.64s\" is not a size; write it like 4096, 512M or 1.5 GiB",
			       text);
	for (const char *at = whole; is_digit(*at) && value <= UINT64_MAX; at++)
		value = value * 10 + (*at - '0');
	/* Long multiplication from the last digit: exact however many there are. */
	for (const char *at = end - 1; at > point; at--) {
		part += (unsigned __int128)(*at - '0') << shift;
		inexact |= part % 10 != 0;
		part /= 10;
	}
	if (inexact && !shift)
		return gs_fail(EINVAL, "\"%.64s\" is not a whole number of bytes; add a unit",
			       text);
	if (value <= UINT64_MAX)
		value = (value << shift) + part + inexact;
	if (value > UINT64_MAX)
		return gs_fail(ERANGE, "the size \"%.64s\" is too large", text);
	*bytes = value;
	return 0;
}

char *gpushare_size_format(uint64_t bytes, char text[GPUSHARE_SIZE_TEXT])
{
	static const char *const units[] = { "B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB" };
	unsigned int unit = 0, tenths;

	for (;; unit++) {
		unsigned __int128 one = (unsigned __int128)1 << (10 * unit);
		unsigned __int128 scaled = ((unsigned __int128)bytes * 10 + one / 2) / one;

		if (scaled < 10240) {
			tenths = scaled;
			break;
		}
	}
	if (tenths % 10)
		snprintf(text, GPUSHARE_SIZE_TEXT, "%u.%u %s", tenths / 10, tenths % 10,
			 units[unit]);
	else
		snprintf(text, GPUSHARE_SIZE_TEXT, "%u %s", tenths / 10, units[unit]);
	return text;
}

static const struct {
	const char *name;
	size_t size;
} dtypes[] = {
	[GPUSHARE_BYTES] = { "bytes", 1 },
	[GPUSHARE_BOOL] = { "bool", 1 },
	[GPUSHARE_INT8] = { "int8", 1 },
	[GPUSHARE_INT16] = { "int16", 2 },
	[GPUSHARE_INT32] = { "int32", 4 },
	[GPUSHARE_INT64] = { "int64", 8 },
	[GPUSHARE_UINT8] = { "uint8", 1 },
	[GPUSHARE_UINT16] = { "uint16", 2 },
	[GPUSHARE_UINT32] = { "uint32", 4 },
	[GPUSHARE_UINT64] = { "uint64", 8 },
	[GPUSHARE_FLOAT16] = { "float16", 2 },
	[GPUSHARE_BFLOAT16] = { "bfloat16", 2 },
	[GPUSHARE_FLOAT32] = { "float32", 4 },
	[GPUSHARE_FLOAT64] = { "float64", 8 },
	[GPUSHARE_COMPLEX64] = { "complex64", 8 },
	[GPUSHARE_COMPLEX128] = { "complex128", 16 },
	[GPUSHARE_FLOAT8_E4M3FN] = { "float8_e4m3fn", 1 },
	[GPUSHARE_FLOAT8_E5M2] = { "float8_e5m2", 1 },
};

int gpushare_dtype_parse(const char *name, enum gpushare_dtype *dtype)
{
	for (size_t i = 0; i < COUNT(dtypes); i++) {
		if (strcmp(name, dtypes[i].name) == 0) {
			*dtype = i;
			return 0;
		}
	}
	return gs_fail(
		EINVAL,
		"unknown dtype \"%.64s\"; use bool, int8 to int64, uint8 to uint64, float16 to "
		"float64, bfloat16, float8_e4m3fn, float8_e5m2, complex64 or complex128",
		name);
}

const char *gpushare_dtype_name(enum gpushare_dtype dtype)
{
	return (size_t)dtype < COUNT(dtypes) ? dtypes[dtype].name : NULL;
}

size_t gpushare_dtype_size(enum gpushare_dtype dtype)
{
	return (size_t)dtype < COUNT(dtypes) ? dtypes[dtype].size : 0;
}

static const char *const modes[] = {
	[GPUSHARE_QUEUE] = "queue",
	[GPUSHARE_BROADCAST] = "broadcast",
	[GPUSHARE_LATEST] = "latest",
};

int gpushare_mode_parse(const char *name, enum gpushare_mode *mode)
{
	for (size_t i = 0; i < COUNT(modes); i++) {
		if (strcmp(name, modes[i]) == 0) {
			*mode = i;
			return 0;
		}
	}
	return gs_fail(EINVAL, "unknown mode \"%.64s\"; use queue, broadcast or latest", name);
}

const char *gpushare_mode_name(enum gpushare_mode mode)
{
	return (size_t)mode < COUNT(modes) ? modes[mode] : NULL;
}
