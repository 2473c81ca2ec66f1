// SPDX-License-Identifier: MIT
/* Taking slots from a channel: loans and receives, and waiting for them. */
#include "channel.h"

/* About the cost of a sleep and a wake-up, a few times over. */
#define SPIN_TIME (25 * GS_US)
#define SPINS_PER_CLOCK 64
/* A full channel has a backlog, so a producer can afford to leave its consumers' lines alone. */
#define PRODUCER_PAUSES 16
#define KEEP_PATIENCE GS_SECOND

GS_ASIDE int gpushare_channel_join(struct gpushare_channel *channel, enum gpushare_role role)
{
	int err = 0;

	if (role != GPUSHARE_PRODUCER && role != GPUSHARE_CONSUMER)
		return gs_fail(EINVAL, "there is no role %d", role);
	if (!channel->port.self)
		return gs_object_fail_unheld(&channel->object);
	pthread_mutex_lock(&channel->mutex);
	if (channel->port.member[role] == GS_NO_MEMBER)
		err = gs_port_join(&channel->port, role);
	pthread_mutex_unlock(&channel->mutex);
	return err;
}

/* What a failed upload gave back comes first. */
GS_ASIDE static int receive_in_turn(struct gpushare_channel *channel,
				    struct gpushare_message *messages, size_t count)
{
	int got = 0;

	pthread_mutex_lock(&channel->mutex);
	for (; channel->returned && (size_t)got < count; got++) {
		const struct gs_claim *claim = &channel->claims[channel->returned - 1];

		gs_port_fill(&channel->port, channel->returned - 1, 1, &messages[got]);
		messages[got].skipped = claim->skipped;
		channel->returned = claim->next_returned;
	}
	if (!got)
		got = channel->returned ? 1 : gs_port_receive(&channel->port, messages, count);
	pthread_mutex_unlock(&channel->mutex);
	return got;
}

/* A write that changes nothing, and loses none that a keeper or a device makes meanwhile. */
static void rewrite(const char *byte)
{
#ifdef __x86_64__
	__asm__ volatile("lock orb $0, (%0)" : : "r"(byte) : "cc");
#else
	(void)byte;
#endif
}

/*
 * On AMD's CPUs no prefetch wins a producer the lines that a consumer has only read, so each publish
 * in a stream waits for a transfer. It does win those that were written. In larger slots writing
 * them would draw in bytes that may never be read, and in the first slots only delay the reading.
 */
static void own_lines(struct gpushare_channel *channel, const struct gpushare_message *messages,
		      int count)
{
	if (!gs_cpu_is_amd() || channel->object.ring.stride > GS_SMALL_MESSAGE ||
	    gs_view_on_gpu(channel->object.view))
		return;
	for (int i = 0; count > 1 && i < count; i++)
		gs_prefetch_to_write(messages[i].data);
	for (int i = 0; i < count; i++) {
		uint64_t length = messages[i].slot < GS_FIRST_SLOTS ? 0 : messages[i].length;

		for (uint64_t at = 0; at < length; at += 64)
			rewrite((const char *)messages[i].data + at);
	}
}

static int receive(struct gpushare_channel *channel, struct gpushare_message *messages,
		   size_t count)
{
	bool queue = channel->object.ring.mode == GPUSHARE_QUEUE;
	/* Read first: a job that ends after the try must not make it look hopeless. */
	bool releasing = channel->dropped_count || channel->jobs;
	int got = queue ? gs_port_receive(&channel->port, messages, count) :
			  receive_in_turn(channel, messages, count);

	if (queue && count && got > 0)
		own_lines(channel, messages, got);
	if (got != -EBUSY)
		return got;
	if (releasing || (!queue && !count))
		return -EAGAIN;
	if (queue)
		return gs_fail_ended();
	return gs_fail(EBUSY,
		       "this latest channel has no slot to spare for a second message; release "
		       "the one in hand first, or give the channel more slots");
}

int gs_channel_try(struct gpushare_channel *channel, enum gpushare_role role,
		   struct gpushare_message *messages, size_t count, bool thorough)
{
	uint64_t kind = role == GPUSHARE_PRODUCER ? GS_TOKEN_LOAN : GS_TOKEN_MESSAGE;
	int got = role == GPUSHARE_PRODUCER ?
			  gs_port_loan(&channel->port, messages, count, thorough) :
			  receive(channel, messages, count);

	if (!count || got < 0)
		return got;
	gs_pace_count(&channel->port.pace[role], got);
	/* The ring's own ordering covers the claims: only a slot's owner writes its token. */
	for (int i = 0; i < got; i++) {
		_Atomic uint64_t *token = &channel->claims[messages[i].slot].token;
		uint64_t next =
			(atomic_load_explicit(token, memory_order_relaxed) | GS_TOKEN_KIND) + 1 +
			kind;

		atomic_store_explicit(token, next, memory_order_relaxed);
		messages[i].token = channel->first_token + next;
	}
	return got;
}

static void lag(struct gs_pace *pace, uint32_t slots, int64_t timeout)
{
	int64_t now = gs_now(), until = now + gs_min(timeout, gs_pace_lag(pace, slots, now));

	for (; now < until; now = gs_now())
		gs_relax();
}

static int spin(struct gpushare_channel *channel, enum gpushare_role role,
		struct gpushare_message *messages, size_t count, int64_t timeout)
{
	int pauses = role == GPUSHARE_PRODUCER ? PRODUCER_PAUSES : 1;
	int64_t until = 0;

	if (gs_pace_is_due(&channel->port.pace[role]))
		lag(&channel->port.pace[role], channel->object.ring.slot_count, timeout);
	for (int spins = 0;; spins += pauses) {
		int got;

		for (int i = 0; i < pauses; i++)
			gs_relax();
		got = gs_channel_try(channel, role, messages, count, false);
		if (got != -EAGAIN)
			return got;
		if (spins < SPINS_PER_CLOCK)
			continue;
		spins = 0;
		if (!until)
			until = gs_now() + gs_min(timeout, SPIN_TIME);
		else if (gs_now() >= until)
			return got;
	}
}

/* Producers that each keep a slot can wait for each other for ever, but one may just be slow. */
static bool keeps_deadlock(struct gpushare_channel *channel)
{
	const struct gs_ring *ring = &channel->object.ring;
	bool unkeeping = channel->dropped_count || channel->jobs;
	int64_t now = gs_now();

	for (uint32_t slot = 0; slot < ring->slot_count; slot++) {
		if (unkeeping || !atomic_load(&ring->keepers[slot])) {
			channel->all_kept_since = 0;
			return false;
		}
	}
	if (!channel->all_kept_since)
		channel->all_kept_since = now;
	return channel->kept == ring->slot_count || now - channel->all_kept_since > KEEP_PATIENCE;
}

/* Does all that could turn up a slot, and tries. */
GS_ASIDE static int try_hard(struct gpushare_channel *channel, enum gpushare_role role,
			     struct gpushare_message *messages, size_t count)
{
	const struct gs_ring *ring = &channel->object.ring;
	int got;

	gs_channel_collect(channel);
	gs_ring_patrol_if_due(ring);
	got = gs_channel_try(channel, role, messages, count, true);
	if (got == -EAGAIN && role == GPUSHARE_PRODUCER && channel->kept && keeps_deadlock(channel))
		return gs_fail(
			EDEADLK,
			"views of earlier loans still keep every slot of the channel; "
			"let each go once its loan is published, or use more slots than producers");
	return got;
}

GS_ASIDE static int wait_for(struct gpushare_channel *channel, enum gpushare_role role,
			     struct gpushare_message *messages, size_t count, int64_t timeout)
{
	_Atomic uint32_t *event = &channel->object.ring.header->wake[role];
	int got = spin(channel, role, messages, count, timeout);
	int64_t deadline;

	if (got == -EAGAIN)
		got = try_hard(channel, role, messages, count);
	if (got != -EAGAIN)
		return got;
	gs_watch_rearm(&channel->watches[role]);
	for (deadline = gs_deadline(timeout); got == -EAGAIN;) {
		uint32_t armed = gs_event_arm(event);

		got = try_hard(channel, role, messages, count);
		if (got != -EAGAIN)
			break;
		got = gs_event_wait(event, armed, deadline);
		/* Before arming again, which would cost the next signaller a system call. */
		if (!got)
			got = gs_channel_try(channel, role, messages, count, true);
	}
	return got;
}

/* Programs poll in a loop, so the time that this takes adds to their latency. */
static int give_up(struct gpushare_channel *channel, enum gpushare_role role,
		   struct gpushare_message *messages, size_t count)
{
	if (role == GPUSHARE_PRODUCER) {
		int got = try_hard(channel, role, messages, count);

		if (got != -EAGAIN)
			return got;
	}
	gs_watch_rearm(&channel->watches[role]);
	return gs_fail_fast(EAGAIN, role == GPUSHARE_PRODUCER ? "the channel is full" :
								"the channel is empty");
}

static inline int take(struct gpushare_channel *channel, enum gpushare_role role,
		       struct gpushare_message *messages, size_t count, int64_t timeout)
{
	int got;

	if (!count)
		return gs_fail(EINVAL, "a batch has at least one message");
	count = gs_min(count, channel->object.ring.slot_count);
	if (channel->port.member[role] == GS_NO_MEMBER) {
		got = gpushare_channel_join(channel, role);
		if (got)
			return got;
	}
	if (atomic_load_explicit(&channel->dropped_count, memory_order_relaxed))
		gs_channel_collect(channel);
	/* A consumer that is never idle must still find what a dead one held. */
	if (role == GPUSHARE_CONSUMER)
		gs_ring_patrol_if_due(&channel->object.ring);
	got = gs_channel_try(channel, role, messages, count, false);
	if (got != -EAGAIN)
		return got;
	return timeout ? wait_for(channel, role, messages, count, timeout) :
			 give_up(channel, role, messages, count);
}

GS_HOT int gpushare_channel_loan(struct gpushare_channel *channel,
				 struct gpushare_message *messages, size_t count, int64_t timeout)
{
	if (count == 1)
		return take(channel, GPUSHARE_PRODUCER, messages, 1, timeout);
	return take(channel, GPUSHARE_PRODUCER, messages, count, timeout);
}

GS_HOT int gpushare_channel_receive(struct gpushare_channel *channel,
				    struct gpushare_message *messages, size_t count,
				    int64_t timeout)
{
	if (count == 1)
		return take(channel, GPUSHARE_CONSUMER, messages, 1, timeout);
	return take(channel, GPUSHARE_CONSUMER, messages, count, timeout);
}
