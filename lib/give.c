// SPDX-License-Identifier: MIT
/* Giving slots up: publishing and releasing, at once or behind the GPU. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "channel.h"
#include "helper.h"

static int publish(struct gpushare_channel *channel, uint32_t slot, uint64_t *sequence)
{
	int err = gs_port_publish(&channel->port, slot, sequence);

	if (err)
		gs_port_abandon(&channel->port, slot);
	return err;
}

int gs_channel_move(struct gpushare_channel *channel, struct gs_move move)
{
	const struct gs_ring *ring = &channel->object.ring;
	uint64_t sequence;

	switch (move.action) {
	case GS_PUBLISH:
		return publish(channel, move.slot, &sequence);
	case GS_ABANDON:
		gs_port_abandon(&channel->port, move.slot);
		break;
	case GS_RELEASE:
		gs_port_release(&channel->port, move.slot);
		break;
	case GS_REQUEUE:
		gs_port_requeue(&channel->port, move.slot);
		break;
	case GS_UNKEEP:
		atomic_store(&ring->keepers[move.slot], 0);
		gs_ring_wake(ring, GPUSHARE_PRODUCER);
		break;
	}
	return 0;
}

static bool holds(const struct gpushare_channel *channel, const struct gpushare_message *message,
		  uint64_t kinds)
{
	return message->slot < channel->object.ring.slot_count && message->token & kinds &&
	       message->token - channel->first_token ==
		       atomic_load_explicit(&channel->claims[message->slot].token,
					    memory_order_relaxed);
}

static void set_token(struct gpushare_channel *channel, const struct gpushare_message *message,
		      bool held)
{
	uint64_t token = message->token - channel->first_token;

	atomic_store_explicit(&channel->claims[message->slot].token,
			      held ? token : token & ~GS_TOKEN_KIND, memory_order_relaxed);
}

static void reclaim(struct gpushare_channel *channel, const struct gpushare_message *messages,
		    size_t count)
{
	for (size_t i = 0; i < count; i++)
		set_token(channel, &messages[i], true);
}

GS_ASIDE static int fail_not_held(enum gs_action action)
{
	if (action == GS_PUBLISH)
		return gs_fail(EINVAL, "this handle has no such loan: it was already published or "
				       "released, or came from another handle or process");
	return gs_fail(EINVAL,
		       "this handle holds no such message: it was already released, or came "
		       "from another handle or process");
}

int gs_channel_check_length(const struct gpushare_channel *channel, uint64_t length)
{
	if (length <= channel->object.ring.slot_size)
		return 0;
	return gs_fail(EMSGSIZE, "a message of %ju bytes does not fit the channel's slots of %ju",
		       (uintmax_t)length, (uintmax_t)channel->object.ring.slot_size);
}

/* Spends all of the tokens or none, so that a message listed twice is caught as well. */
static inline int spend(struct gpushare_channel *channel, const struct gpushare_message *messages,
			size_t count, enum gs_action action)
{
	for (size_t i = 0; i < count; i++) {
		int err = 0;

		if (!holds(channel, &messages[i],
			   action == GS_PUBLISH ? GS_TOKEN_LOAN : GS_TOKEN_KIND))
			err = fail_not_held(action);
		else if (action == GS_PUBLISH)
			err = gs_channel_check_length(channel, messages[i].length);
		if (err) {
			reclaim(channel, messages, i);
			return err;
		}
		set_token(channel, &messages[i], false);
	}
	return 0;
}

/* Returns the time, or 0 if no message needed it. */
static inline uint64_t label(struct gpushare_channel *channel, struct gpushare_message *messages,
			     size_t count)
{
	uint64_t now = 0;

	for (size_t i = 0; i < count; i++) {
		struct gs_slot *slot = &channel->object.ring.slots[messages[i].slot];

		if (!messages[i].timestamp)
			messages[i].timestamp = now = now ? now : (uint64_t)gs_now();
		slot->length = messages[i].length;
		slot->timestamp = messages[i].timestamp;
		memcpy(slot->meta, messages[i].meta, sizeof(slot->meta));
	}
	return now;
}

static struct gs_move move_for(const struct gpushare_message *message, enum gs_action action)
{
	bool unsent = action != GS_PUBLISH && message->token & GS_TOKEN_LOAN;

	return (struct gs_move){ message->slot, unsent ? GS_ABANDON : action };
}

/* Consumes @job, which may be NULL for want of memory. */
static int submit(struct gpushare_channel *channel, struct gs_job *job, void *stream)
{
	const struct gs_cuda *cuda = stream == GPUSHARE_NO_STREAM ? NULL : gs_cuda();
	int err = 0;

	if (!job)
		return gs_fail_memory();
	if (cuda && stream == GS_ALL_STREAMS)
		err = cuda->fence_all(channel->object.view->base, &job->fence);
	else if (stream != GPUSHARE_NO_STREAM)
		err = cuda ? cuda->fence_stream(stream, &job->fence) : -ENODEV;
	job->stream = stream;
	if (!err)
		err = gs_helper_submit(job);
	if (err)
		gs_job_free(job);
	return err;
}

GS_ASIDE static int give_later(struct gpushare_channel *channel,
			       const struct gpushare_message *messages, size_t count,
			       enum gs_action action, void *stream)
{
	struct gs_job *job = gs_job_new(channel, count);
	int err;

	for (size_t i = 0; job && i < count; i++)
		job->moves[i] = move_for(&messages[i], action);
	err = submit(channel, job, stream);
	if (err)
		reclaim(channel, messages, count);
	return err;
}

static inline int give(struct gpushare_channel *channel, struct gpushare_message *messages,
		       size_t count, enum gs_action action, void *stream)
{
	uint64_t now = 0;
	int err;

	if (action == GS_PUBLISH)
		gs_port_prefetch_entry(&channel->port);
	err = spend(channel, messages, count, action);
	if (err || !count)
		return err;
	if (stream == GS_ALL_STREAMS && !gs_view_on_gpu(channel->object.view))
		stream = GPUSHARE_NO_STREAM;
	if (action == GS_PUBLISH)
		now = label(channel, messages, count);
	if (stream != GPUSHARE_NO_STREAM || (action == GS_PUBLISH && channel->publish_jobs)) {
		if (action != GS_PUBLISH || !atomic_load(&channel->object.ring.header->ending))
			return give_later(channel, messages, count, action, stream);
		err = give_later(channel, messages, count, GS_RELEASE, stream);
		return err ? err : gs_fail_ended_to_send();
	}
	for (size_t i = 0; i < count; i++) {
		if (action == GS_PUBLISH && !err)
			err = publish(channel, messages[i].slot, &messages[i].sequence);
		else
			gs_channel_move(channel, move_for(&messages[i], err ? GS_RELEASE : action));
	}
	if (now && count == 1)
		gs_port_hand_over(&channel->port, messages, now);
	return err;
}

GS_HOT int gpushare_channel_publish(struct gpushare_channel *channel,
				    struct gpushare_message *messages, size_t count)
{
	if (count == 1)
		return give(channel, messages, 1, GS_PUBLISH, GS_ALL_STREAMS);
	return give(channel, messages, count, GS_PUBLISH, GS_ALL_STREAMS);
}

int gpushare_channel_publish_after(struct gpushare_channel *channel,
				   struct gpushare_message *messages, size_t count, void *stream)
{
	return give(channel, messages, count, GS_PUBLISH, stream);
}

GS_HOT int gpushare_channel_release(struct gpushare_channel *channel,
				    struct gpushare_message *messages, size_t count)
{
	if (count == 1)
		return give(channel, messages, 1, GS_RELEASE, GS_ALL_STREAMS);
	return give(channel, messages, count, GS_RELEASE, GS_ALL_STREAMS);
}

int gpushare_channel_release_after(struct gpushare_channel *channel,
				   struct gpushare_message *messages, size_t count, void *stream)
{
	return give(channel, messages, count, GS_RELEASE, stream);
}

int gpushare_channel_requeue(struct gpushare_channel *channel, struct gpushare_message *messages,
			     size_t count)
{
	return give(channel, messages, count, GS_REQUEUE, GS_ALL_STREAMS);
}

/* Only a queue can put a message back. */
static void hold_for_next_receive(struct gpushare_channel *channel,
				  const struct gpushare_message *messages, size_t count)
{
	pthread_mutex_lock(&channel->mutex);
	while (count--) {
		struct gs_claim *claim = &channel->claims[messages[count].slot];

		claim->skipped = messages[count].skipped;
		claim->next_returned = channel->returned;
		channel->returned = messages[count].slot + 1;
	}
	pthread_mutex_unlock(&channel->mutex);
}

void gs_channel_give_back(struct gpushare_channel *channel, struct gpushare_message *messages,
			  size_t count, void *stream)
{
	char cause[512];

	snprintf(cause, sizeof(cause), "%s", gpushare_last_error());
	gpushare_stream_synchronize(stream);
	if (channel->object.ring.mode == GPUSHARE_QUEUE || messages->token & GS_TOKEN_LOAN)
		give(channel, messages, count, GS_REQUEUE, GPUSHARE_NO_STREAM);
	else if (!spend(channel, messages, count, GS_RELEASE))
		hold_for_next_receive(channel, messages, count);
	gs_error_set("%s", cause);
}

/* Makes no CUDA call. */
static void drop(struct gpushare_channel *channel, struct gs_move move)
{
	if (!gs_view_on_gpu(channel->object.view)) {
		gs_channel_move(channel, move);
		return;
	}
	pthread_mutex_lock(&channel->mutex);
	channel->dropped[channel->dropped_count++] = move;
	pthread_mutex_unlock(&channel->mutex);
	channel->object.pool->has_dropped_messages = true;
	gs_watch_poke(channel);
}

int gpushare_channel_drop_message(struct gpushare_channel *channel,
				  struct gpushare_message *message)
{
	int err = spend(channel, message, 1, GS_RELEASE);

	if (!err)
		drop(channel, move_for(message, GS_RELEASE));
	return err;
}

/* After a failure they stay on the list, for the next call or the close. */
GS_ASIDE void gs_channel_collect(struct gpushare_channel *channel)
{
	struct gs_job *job;
	uint32_t count;

	if (!channel->dropped_count)
		return;
	pthread_mutex_lock(&channel->mutex);
	count = channel->dropped_count;
	job = count ? gs_job_new(channel, count) : NULL;
	if (job) {
		memcpy(job->moves, channel->dropped, count * sizeof(*job->moves));
		if (!submit(channel, job, GS_ALL_STREAMS))
			channel->dropped_count = 0;
	}
	pthread_mutex_unlock(&channel->mutex);
}

int gpushare_channel_flush(struct gpushare_channel *channel)
{
	int err;

	gs_channel_collect(channel);
	gs_helper_wait(&channel->jobs);
	err = atomic_exchange(&channel->job_error, 0);
	if (err == -EPIPE)
		return gs_fail(EPIPE, "the channel ended before the GPU had finished a message");
	return err ? gs_fail(-err, "GPU work failed, so its messages were not sent") : 0;
}

int gpushare_channel_keep(struct gpushare_channel *channel, const struct gpushare_message *loan)
{
	if (!holds(channel, loan, GS_TOKEN_LOAN))
		return fail_not_held(GS_PUBLISH);
	if (!atomic_exchange(&channel->claims[loan->slot].kept, true)) {
		atomic_store(&channel->object.ring.keepers[loan->slot], channel->port.self);
		channel->kept++;
		channel->all_kept_since = 0;
	}
	return 0;
}

int gpushare_channel_unkeep(struct gpushare_channel *channel, uint32_t slot)
{
	if (slot >= channel->object.ring.slot_count ||
	    !atomic_exchange(&channel->claims[slot].kept, false))
		return gs_fail(EINVAL, "this handle does not keep slot %u", slot);
	channel->kept--;
	/* While it is on loan the loan protects it, and it may be kept again. */
	if (channel->claims[slot].token & GS_TOKEN_LOAN)
		gs_channel_move(channel, (struct gs_move){ slot, GS_UNKEEP });
	else
		drop(channel, (struct gs_move){ slot, GS_UNKEEP });
	return 0;
}

int gpushare_channel_send(struct gpushare_channel *channel, const void *data, uint64_t length,
			  const void *meta, int64_t timeout)
{
	struct gpushare_message message;
	int err = gs_channel_check_length(channel, length);

	if (!err)
		err = gpushare_channel_loan(channel, &message, 1, timeout);
	if (err < 0)
		return err;
	message.length = length;
	if (meta)
		memcpy(message.meta, meta, sizeof(message.meta));
	err = 0;
	if (length && channel->object.view->extent.on_gpu)
		err = gs_cuda()->copy_now(message.data, data, length);
	else
		gpushare_copy(message.data, data, length);
	if (!err)
		err = give(channel, &message, 1, GS_PUBLISH, GPUSHARE_NO_STREAM);
	if (err)
		gs_channel_give_back(channel, &message, 1, GPUSHARE_NO_STREAM);
	return err;
}
