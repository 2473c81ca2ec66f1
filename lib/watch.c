// SPDX-License-Identifier: MIT
/*
 * The pollable fd. Other processes can only wake a futex, so a thread sleeps on that and writes an
 * eventfd. While the fd is readable the thread rests, and the channel's peers pay nothing for it.
 */
#include <linux/futex.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "channel.h"
#include "thread.h"

enum watch_state {
	WATCHING,
	FIRED,
	STOPPING
};

/* The rest has no time limit, so its futex is private: waking a shared one can fail. */
static void rest(struct gs_watch *watch)
{
	syscall(SYS_futex, &watch->state, FUTEX_WAIT_PRIVATE, FIRED, NULL, NULL, 0);
}

static void rouse(struct gs_watch *watch)
{
	syscall(SYS_futex, &watch->state, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
}

void gs_watch_init(struct gpushare_channel *channel)
{
	for (int role = GPUSHARE_PRODUCER; role <= GPUSHARE_CONSUMER; role++)
		channel->watches[role] =
			(struct gs_watch){ .channel = channel, .role = role, .fd = -1 };
}

/* The mutex makes the state and the fd's count change together. */
static void fire(struct gs_watch *watch)
{
	pthread_mutex_lock(&watch->channel->mutex);
	if (watch->state == WATCHING) {
		watch->state = FIRED;
		eventfd_write(watch->fd, 1);
	}
	pthread_mutex_unlock(&watch->channel->mutex);
}

void gs_watch_rearm(struct gs_watch *watch)
{
	eventfd_t count;

	if (watch->state != FIRED)
		return;
	pthread_mutex_lock(&watch->channel->mutex);
	if (watch->state == FIRED) {
		eventfd_read(watch->fd, &count);
		watch->state = WATCHING;
	}
	pthread_mutex_unlock(&watch->channel->mutex);
	rouse(watch);
}

void gs_watch_poke(struct gpushare_channel *channel)
{
	for (int role = GPUSHARE_PRODUCER; role <= GPUSHARE_CONSUMER; role++)
		if (channel->watches[role].fd >= 0)
			fire(&channel->watches[role]);
}

static void *run(void *context)
{
	struct gs_watch *watch = context;
	const struct gs_ring *ring = &watch->channel->object.ring;
	_Atomic uint32_t *event = &ring->header->wake[watch->role];

	pthread_setname_np(pthread_self(), "gpushare-poll");
	while (watch->state != STOPPING) {
		uint32_t armed;

		if (watch->state == FIRED) {
			rest(watch);
			continue;
		}
		gs_ring_patrol_if_due(ring);
		armed = gs_event_arm(event);
		if (gs_channel_try(watch->channel, watch->role, NULL, 0, true) != -EAGAIN)
			fire(watch);
		else if (watch->state == WATCHING)
			gs_event_wait(event, armed, INT64_MAX);
	}
	return NULL;
}

static int start(struct gs_watch *watch)
{
	int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), err;

	if (fd < 0)
		return gs_fail_errno("cannot make an eventfd");
	watch->fd = fd;
	watch->state = WATCHING;
	err = gs_thread_start(&watch->thread, run, watch);
	if (err) {
		watch->fd = -1;
		close(fd);
	}
	return err ? err : fd;
}

int gpushare_channel_fd(struct gpushare_channel *channel, enum gpushare_role role)
{
	int fd = gpushare_channel_join(channel, role);

	if (fd)
		return fd;
	pthread_mutex_lock(&channel->mutex);
	fd = channel->watches[role].fd;
	if (fd < 0)
		fd = start(&channel->watches[role]);
	pthread_mutex_unlock(&channel->mutex);
	return fd;
}

void gs_watch_stop(struct gpushare_channel *channel, bool in_child)
{
	for (int role = GPUSHARE_PRODUCER; role <= GPUSHARE_CONSUMER; role++) {
		struct gs_watch *watch = &channel->watches[role];

		if (watch->fd < 0)
			continue;
		if (!in_child) {
			pthread_mutex_lock(&channel->mutex);
			watch->state = STOPPING;
			pthread_mutex_unlock(&channel->mutex);
			rouse(watch);
			gs_ring_wake(&channel->object.ring, role);
			pthread_join(watch->thread, NULL);
		}
		close(atomic_exchange(&watch->fd, -1));
	}
}
