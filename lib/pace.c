// SPDX-License-Identifier: MIT
#include "layout.h"
#include "pace.h"

#define PS_PER_NS 1000
/* No fight for cache lines slows a stream this much. */
#define GAP_TO_TRY GS_US
#define LAG_PER_SLOT 16
/* About what a sleep would have added. */
#define LAG_MAX (16 * GS_US)
#define LAGS_PER_MEASURE 64
/*
 * A lag that did not pay doubles the distance to the next trial, up to this many messages. One that
 * did only halves it, as with irregular traffic some pay by chance.
 */
#define PATIENCE_MAX 16384

int64_t gs_pace_lag(struct gs_pace *pace, uint32_t slots, int64_t now)
{
	uint64_t elapsed = gs_min(now - gs_hint(pace->since), 1000 * GS_SECOND);
	int64_t gap = elapsed * PS_PER_NS / gs_max(gs_hint(pace->taken), 1);
	int64_t eager_gap = gs_hint(pace->eager_gap);
	uint32_t lags_left = gs_hint(pace->lags_left);

	if (!lags_left) {
		gs_hint_set(pace->eager_gap, gap);
		lags_left = gap < GAP_TO_TRY * PS_PER_NS ? LAGS_PER_MEASURE : 0;
	} else if (gap < eager_gap - eager_gap / 16) {
		gs_hint_set(pace->patience, gs_hint(pace->patience) / 2);
		lags_left--;
	} else {
		gs_hint_set(pace->patience,
			    gs_min(2 * gs_hint(pace->patience) + GS_PACE_WINDOW, PATIENCE_MAX));
		lags_left = 0;
	}
	gs_hint_set(pace->lags_left, lags_left);
	gs_hint_set(pace->taken, 0);
	gs_hint_set(pace->since, now);
	if (!lags_left)
		return 0;
	/* The other side gets about half way round, and not all the way if `gap` was disturbed. */
	return (int64_t)gs_min(slots * (LAG_PER_SLOT + gap / PS_PER_NS / 3), LAG_MAX);
}
