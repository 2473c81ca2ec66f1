// SPDX-License-Identifier: MIT
/*
 * The files that every message passes through are compiled as one, so that gcc makes each GS_HOT
 * call one function with its role and action folded in. That saves a quarter of its instructions.
 */
// NOLINTBEGIN(bugprone-suspicious-include)
#include "give.c"
#include "ring_consume.c"
#include "ring_produce.c"
#include "take.c"
// NOLINTEND(bugprone-suspicious-include)
