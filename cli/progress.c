// SPDX-License-Identifier: MIT
#include <unistd.h>

#include "command.h"
#include "progress.h"
#include "text.h"

#define REDRAW_NS (NS_PER_SECOND / 10)
#define CLEAR_LINE "\r\033[K"

static bool enabled;
static bool shown;
static int64_t started_at;
static int64_t drawn_at;

void progress_start(void)
{
	/* A job in the background keeps off the terminal. */
	pid_t foreground = tcgetpgrp(STDERR_FILENO);

	enabled = isatty(STDERR_FILENO) && (foreground <= 0 || foreground == getpgrp());
	started_at = drawn_at = monotonic_ns();
}

void progress_update(uint64_t done, uint64_t total)
{
	int64_t now = monotonic_ns();
	double rate;

	if (!enabled || now - drawn_at < REDRAW_NS)
		return;
	rate = (double)done * NS_PER_SECOND / (double)(now - started_at);
	if (total && done <= total)
		fprintf(stderr, CLEAR_LINE "%3.0f%%  %s of %s  %s/s",
			100.0 * (double)done / (double)total, SIZE_TEXT(done), SIZE_TEXT(total),
			SIZE_TEXT((uint64_t)rate));
	else
		fprintf(stderr, CLEAR_LINE "%s  %s/s", SIZE_TEXT(done), SIZE_TEXT((uint64_t)rate));
	drawn_at = now;
	shown = true;
}

void progress_clear(void)
{
	if (shown)
		fputs(CLEAR_LINE, stderr);
	shown = false;
}
