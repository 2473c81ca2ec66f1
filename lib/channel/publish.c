// SPDX-License-Identifier: MIT
/* Publishing and releasing slots, at once or after the GPU work that uses them. */
#include <stdlib.h>
#include <string.h>

#include "channel/channel.h"
#include "channel/completion.h"

static void set_token(struct gpushare_channel *channel, const struct gpushare_message *message,
		      bool held)
{
	uint64_t token = message->token - channel->first_token;

	atomic_store_explicit(&channel->claims[message->slot].token,
			      held ? token : token & ~GS_TOKEN_KIND, memory_order_relaxed);
}

static void restore_tokens(struct gpushare_channel *channel,
			   const struct gpushare_message *messages, size_t count)
{
	for (size_t i = 0; i < count; i++)
		set_token(channel, &messages[i], true);
}

static int fail_too_long(uint64_t length, uint64_t slot_size)
{
	return gs_fail(EMSGSIZE, "a message of %ju bytes does not fit the channel's slots of %ju",
		       (uintmax_t)length, (uintmax_t)slot_size);
}

int gs_channel_check_length(const struct gpushare_channel *channel, uint64_t length)
{
	const struct gs_ring *ring = &channel->ring;

	return length <= ring->slot_size || ring->any_size ? 0 :
							     fail_too_long(length, ring->slot_size);
}

GS_NOINLINE int gs_channel_check_loan(const struct gpushare_channel *channel,
				      const struct gpushare_message *loan)
{
	const struct gs_open_block *block = gs_block_of(channel, loan);
	const struct gs_ring *ring = &channel->ring;
	uint64_t room = block ? block->object->size : ring->slot_size;

	if (!ring->any_size && loan->slot < ring->slot_count)
		return gs_channel_check_length(channel, loan->length);
	if (loan->length <= room)
		return 0;
	return gs_fail(EMSGSIZE,
		       "a message of %ju bytes does not fit its loan; ask for one of that size",
		       (uintmax_t)loan->length);
}

/* Uses up all of the tokens or none, so that a message listed twice is caught as well. */
static inline int use_up_tokens(struct gpushare_channel *channel,
				const struct gpushare_message *messages, size_t count,
				enum gs_action action)
{
	for (size_t i = 0; i < count; i++) {
		int err = 0;

		if (!gs_channel_holds(channel, &messages[i],
				      action == GS_PUBLISH ? GS_TOKEN_LOAN : GS_TOKEN_KIND))
			err = action == GS_PUBLISH ? gs_fail_no_loan() : gs_fail_not_held();
		else if (action == GS_PUBLISH && messages[i].slot >= channel->ring.slot_count)
			err = gs_fail_fast(EINVAL,
					   "a reply is sent with its request, not published");
		else if (action == GS_PUBLISH && messages[i].length > channel->ring.slot_size)
			err = gs_channel_check_loan(channel, &messages[i]);
		if (err) {
			restore_tokens(channel, messages, i);
			return err;
		}
		set_token(channel, &messages[i], false);
	}
	return 0;
}

void gpushare_message_set_timestamp(struct gpushare_message *message, uint64_t timestamp)
{
	message->timestamp = timestamp;
	message->skipped = timestamp ? 0 : GS_OWN_TIMESTAMP;
}

/* Returns the time, or 0 if no message needed it. */
static inline uint64_t label(struct gpushare_channel *channel, struct gpushare_message *messages,
			     size_t count)
{
	uint64_t now = 0;

	for (size_t i = 0; i < count; i++) {
		struct gs_slot *slot = &channel->ring.slots[messages[i].slot];

		if (!messages[i].timestamp && messages[i].skipped == GS_OWN_TIMESTAMP)
			messages[i].skipped = 0;
		else if (!messages[i].timestamp)
			messages[i].timestamp = now = now ? now : (uint64_t)gs_now();
		slot->length = messages[i].length |
			       (messages[i].token & GS_TOKEN_SPECIAL ? GS_LENGTH_SPECIAL : 0);
		slot->timestamp = messages[i].timestamp;
		memcpy(slot->meta, messages[i].meta, sizeof(slot->meta));
	}
	return now;
}

static struct gs_move move_for(const struct gpushare_message *message, enum gs_action action)
{
	bool unsent = action != GS_PUBLISH && message->token & GS_TOKEN_LOAN;

	return (struct gs_move){ message->slot, unsent ? GS_ABANDON : action,
				 message->token & GS_TOKEN_SPECIAL };
}

GS_NOINLINE static bool gpu_can_reach_other_mappings(const struct gpushare_channel *channel,
						     const struct gpushare_message *messages,
						     size_t count, enum gs_action action)
{
	for (size_t i = 0; i < count; i++)
		if (gs_move_gpu_address(channel, move_for(&messages[i], action)))
			return true;
	return false;
}

static inline bool gpu_can_reach(const struct gpushare_channel *channel,
				 const struct gpushare_message *messages, size_t count,
				 enum gs_action action)
{
	uint64_t tokens = 0;

	if (gs_gpu_can_reach(channel->object.mapping))
		return true;
	for (size_t i = 0; i < count; i++)
		tokens |= messages[i].token;
	return (tokens & GS_TOKEN_SPECIAL || gs_hint(channel->object.read_only_mapping)) &&
	       gpu_can_reach_other_mappings(channel, messages, count, action);
}

static void *gpu_address_of(const struct gs_job *job)
{
	void *address = NULL;

	for (size_t i = 0; !address && i < job->count; i++)
		address = gs_move_gpu_address(job->channel, job->moves[i]);
	return address;
}

/* Takes @job, unless it fails. */
static int submit(struct gs_job *job, void *stream)
{
	const struct gs_backend *cuda = stream == GPUSHARE_NO_STREAM ? NULL : gs_backend();
	int err = 0;

	if (cuda && stream == GPUSHARE_ALL_STREAMS)
		err = cuda->fence_all(gpu_address_of(job), &job->fence);
	else if (stream != GPUSHARE_NO_STREAM)
		err = cuda ? cuda->fence_stream(stream, &job->fence) : -ENODEV;
	job->stream = stream;
	return err ?: gs_completion_submit(job);
}

GS_NOINLINE static int pass_on_later(struct gpushare_channel *channel,
				     const struct gpushare_message *messages, size_t count,
				     enum gs_action action, void *stream)
{
	struct gs_job *job = gs_job_new(channel, count, action == GS_PUBLISH);
	int err;

	for (size_t i = 0; job && i < count; i++)
		job->moves[i] = move_for(&messages[i], action);
	if (action == GS_REQUEUE)
		channel->requeues_late = true;
	err = job ? submit(job, stream) : gs_fail_memory();
	if (err && job)
		gs_job_free(job);
	if (err)
		restore_tokens(channel, messages, count);
	return err;
}

static inline int pass_on(struct gpushare_channel *channel, struct gpushare_message *messages,
			  size_t count, enum gs_action action, void *stream)
{
	uint64_t now = 0;
	int err;

	if (action == GS_PUBLISH)
		gs_tune_prefetch_entry(&channel->port);
	err = use_up_tokens(channel, messages, count, action);
	if (err || !count)
		return err;
	if (stream == GPUSHARE_ALL_STREAMS && !gpu_can_reach(channel, messages, count, action))
		stream = GPUSHARE_NO_STREAM;
	if (action == GS_PUBLISH)
		now = label(channel, messages, count);
	if (stream != GPUSHARE_NO_STREAM || (action == GS_PUBLISH && channel->publish_jobs)) {
		if (action != GS_PUBLISH || !atomic_load(&channel->ring.header->ending))
			return pass_on_later(channel, messages, count, action, stream);
		err = pass_on_later(channel, messages, count, GS_RELEASE, stream);
		return err ? err : gs_fail_ended_to_send();
	}
	for (size_t i = 0; i < count; i++) {
		if (action == GS_PUBLISH && !err)
			err = gs_channel_publish_slot(channel, messages[i].slot,
						      &messages[i].sequence);
		else
			gs_channel_move(channel, move_for(&messages[i], err ? GS_RELEASE : action));
	}
	if (now && count == 1)
		gs_tune_after_publish(&channel->port, messages, now);
	return err;
}

GS_HOT int gpushare_channel_publish(struct gpushare_channel *channel,
				    struct gpushare_message *messages, size_t count)
{
	if (count == 1)
		return pass_on(channel, messages, 1, GS_PUBLISH, GPUSHARE_ALL_STREAMS);
	return pass_on(channel, messages, count, GS_PUBLISH, GPUSHARE_ALL_STREAMS);
}

int gpushare_channel_publish_after(struct gpushare_channel *channel,
				   struct gpushare_message *messages, size_t count, void *stream)
{
	return pass_on(channel, messages, count, GS_PUBLISH, stream);
}

GS_HOT int gpushare_channel_release(struct gpushare_channel *channel,
				    struct gpushare_message *messages, size_t count)
{
	if (count == 1)
		return pass_on(channel, messages, 1, GS_RELEASE, GPUSHARE_ALL_STREAMS);
	return pass_on(channel, messages, count, GS_RELEASE, GPUSHARE_ALL_STREAMS);
}

int gpushare_channel_release_after(struct gpushare_channel *channel,
				   struct gpushare_message *messages, size_t count, void *stream)
{
	return pass_on(channel, messages, count, GS_RELEASE, stream);
}

int gpushare_channel_requeue(struct gpushare_channel *channel, struct gpushare_message *messages,
			     size_t count)
{
	return pass_on(channel, messages, count, GS_REQUEUE, GPUSHARE_ALL_STREAMS);
}

int gs_channel_reply(struct gpushare_channel *channel, struct gpushare_message *request,
		     void *stream)
{
	return pass_on(channel, request, 1, GS_REPLY, stream);
}

int gpushare_channel_put_back(struct gpushare_channel *channel, struct gpushare_message *messages,
			      size_t count)
{
	int err;

	for (size_t i = 0; i < count; i++)
		if (!(messages[i].token & GS_TOKEN_MESSAGE) ||
		    messages[i].slot >= channel->ring.slot_count)
			return gs_fail(EINVAL, "only a received message can be put back");
	err = use_up_tokens(channel, messages, count, GS_RELEASE);
	if (!err)
		gs_channel_put_back(channel, messages, count);
	return err;
}

GS_NOINLINE void gs_channel_give_back(struct gpushare_channel *channel,
				      struct gpushare_message *messages, size_t count, void *stream)
{
	struct gs_saved_error cause;

	gs_error_save(&cause);
	gpushare_stream_synchronize(stream);
	if (messages->token & GS_TOKEN_LOAN)
		gpushare_channel_release_after(channel, messages, count, GPUSHARE_NO_STREAM);
	else
		gpushare_channel_put_back(channel, messages, count);
	gs_error_restore(&cause);
}

static void add_dropped(struct gpushare_channel *channel, struct gs_move move)
{
	pthread_mutex_lock(&channel->mutex);
	channel->dropped[channel->dropped_count++] = move;
	pthread_mutex_unlock(&channel->mutex);
}

/* Makes no CUDA call. A reply's loan has no move to make. */
static int drop(struct gpushare_channel *channel, struct gpushare_message *message,
		enum gs_action action)
{
	struct gs_move move = move_for(message, action);
	int err = use_up_tokens(channel, message, 1, action);

	if (err || (move.action == GS_ABANDON && move.slot >= channel->ring.slot_count))
		return err;
	if (!gs_move_gpu_address(channel, move))
		return gs_channel_move(channel, move);
	if (action == GS_REQUEUE)
		channel->requeues_late = true;
	add_dropped(channel, move);
	channel->object.holding.pool->needs_collect = true;
	gs_pollfds_signal(channel);
	return 0;
}

int gpushare_channel_drop_message(struct gpushare_channel *channel,
				  struct gpushare_message *message)
{
	return drop(channel, message, GS_RELEASE);
}

int gpushare_channel_drop_unfinished(struct gpushare_channel *channel,
				     struct gpushare_message *message)
{
	return drop(channel, message, GS_REQUEUE);
}

/* After a failure they are on the list again, for the next call or the close. */
static void submit_dropped(struct gs_chore *chore)
{
	struct gs_job *job = (struct gs_job *)chore;

	if (!submit(job, GPUSHARE_ALL_STREAMS))
		return;
	for (size_t i = 0; i < job->count; i++)
		add_dropped(job->channel, job->moves[i]);
	gs_job_free(job);
}

struct gs_chore *gs_channel_take_dropped(struct gpushare_channel *channel)
{
	struct gs_job *job;

	if (!channel->dropped_count)
		return NULL;
	pthread_mutex_lock(&channel->mutex);
	job = channel->dropped_count ? gs_job_new(channel, channel->dropped_count, false) : NULL;
	if (job) {
		memcpy(job->moves, channel->dropped, job->count * sizeof(*job->moves));
		job->chore.run = submit_dropped;
		channel->dropped_count = 0;
	}
	pthread_mutex_unlock(&channel->mutex);
	return job ? &job->chore : NULL;
}

GS_NOINLINE void gs_channel_collect(struct gpushare_channel *channel)
{
	struct gs_chore *chore = gs_channel_take_dropped(channel);

	if (chore)
		submit_dropped(chore);
}

int gpushare_channel_flush(struct gpushare_channel *channel)
{
	int err;

	gs_channel_collect(channel);
	gs_views_collect(channel);
	gs_completion_wait(&channel->jobs);
	err = atomic_exchange(&channel->job_error, 0);
	if (err == -EPIPE)
		return gs_fail(EPIPE, "the channel ended before the GPU had finished a message");
	return err ? gs_fail(-err, "GPU work failed, so its messages were not sent") : 0;
}
