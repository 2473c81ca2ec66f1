/* SPDX-License-Identifier: MIT */
/*
 * A consumer at its producer's heels fights it for every cache line, which can cost both more than
 * half of their rate, and so does a producer that fills each slot as it comes free. So the side that
 * has run out lets the other get ahead, for as long as that makes the stream faster. It does not for
 * requests and replies, or for a producer that keeps a pace of its own.
 */
#ifndef GS_PACE_H
#define GS_PACE_H

#include "wait.h"

/* All zeros to begin with. Only hints, so threads may race on it. */
struct gs_pace {
	_Atomic uint64_t taken; /* messages since `since` */
	_Atomic int64_t since;
	_Atomic int64_t eager_gap; /* between messages when last measured with no lag, in ps */
	_Atomic uint32_t lags_left; /* before that is measured again; 0 while it is being */
	_Atomic uint32_t patience; /* further messages to measure it over */
};

#define GS_PACE_WINDOW 16

static inline void gs_pace_count(struct gs_pace *pace, uint32_t messages)
{
	gs_hint_set(pace->taken, gs_hint(pace->taken) + messages);
}

/* Whether gs_pace_lag() has anything to decide. Most waits are spared a reading of the clock. */
static inline bool gs_pace_is_due(const struct gs_pace *pace)
{
	return gs_hint(pace->lags_left) ||
	       gs_hint(pace->taken) >= GS_PACE_WINDOW + gs_hint(pace->patience);
}

/* For a side that found nothing in a ring of @slots at time @now: how long to leave it alone. */
int64_t gs_pace_lag(struct gs_pace *pace, uint32_t slots, int64_t now);

#endif
