// SPDX-License-Identifier: MIT
/*
 * Anyone may connect to the keeper and send it fds, and closing one can block: a lingering socket,
 * or a file of a stalled FUSE server. So can closing a connection in which such an fd lies unread.
 * Whatever comes without proof is therefore closed on a thread of its own.
 */
#include <stdlib.h>

#include "keeper.h"
#include "thread.h"

/* Past this the keeper would rather wait than use up its user's processes. */
#define THREADS_MAX 64

struct rubbish {
	int peer;
	int fds[GS_KEEPER_FDS];
};

static _Atomic int threads;

static void close_all(struct rubbish *rubbish)
{
	gs_keeper_skip(rubbish->peer);
	gs_close_fds(&rubbish->peer, 1);
	gs_close_fds(rubbish->fds, GS_KEEPER_FDS);
}

static void *run(void *rubbish)
{
	close_all(rubbish);
	free(rubbish);
	threads--;
	return NULL;
}

static bool hand_over(const struct rubbish *rubbish)
{
	struct rubbish *copy = threads++ < THREADS_MAX ? malloc(sizeof(*copy)) : NULL;
	pthread_t thread;

	if (copy) {
		*copy = *rubbish;
		if (!gs_thread_start(&thread, run, copy)) {
			pthread_detach(thread);
			return true;
		}
	}
	free(copy);
	threads--;
	return false;
}

void gs_keeper_discard(int *peer, const int fds[GS_KEEPER_FDS])
{
	struct rubbish rubbish = { *peer, { fds[0], fds[1] } };

	if (*peer >= 0 && !hand_over(&rubbish))
		close_all(&rubbish);
	*peer = -1;
}
