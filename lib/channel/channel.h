/* SPDX-License-Identifier: MIT */
/* A channel's handle: which slots this handle has, and what it has left to do with them. */
#ifndef GS_CHANNEL_CHANNEL_H
#define GS_CHANNEL_CHANNEL_H

#include "object/object.h"
#include "ring/ring.h"

enum gs_action {
	GS_PUBLISH,
	GS_ABANDON,
	GS_RELEASE,
	GS_REQUEUE,
	GS_REPLY
};

/* One slot's next step, which may have to wait for the GPU. */
struct gs_move {
	uint32_t slot;
	enum gs_action action;
	bool is_special;
};

/* A token's low bits say what the handle has; the rest differs from one loan to the next. */
#define GS_TOKEN_LOAN 1ULL
#define GS_TOKEN_MESSAGE 2ULL
#define GS_TOKEN_KIND 3ULL
#define GS_TOKEN_SPECIAL 4ULL /* not plain bytes in the slot's cell: its gs_contents says more */
#define GS_TOKEN_BITS 3

/* In a loan's .skipped: its time stamp is the producer's own, even if it is 0. */
#define GS_OWN_TIMESTAMP 0x706d6174736e776fULL

struct gs_claim {
	_Atomic uint64_t token;
	uint64_t skipped; /* this and the next: while it is on the channel's `returned` */
	uint32_t next_returned;
};

/* A block that this handle has open, for its slot and for views. */
struct gs_open_block {
	struct gpushare_object *object;
	_Atomic uint32_t users;
	uint32_t epoch; /* a forked child has no hold on it */
	uint32_t views; /* under the channel's mutex */
};

/* What this handle knows of one payload. A reply's "slot" is the number of its payload. */
struct gs_contents {
	/* Of the special message in hand */
	struct gs_open_block *block; /* NULL if its bytes are in the slot's cell */
	const void *index;
	uint32_t index_size;
	bool is_request;

	/* Under the channel's mutex */
	struct gs_open_block *open[GS_PARTS];
	uint64_t viewed; /* the serial of the block that our bit in the map of viewers stands for */
	uint32_t block_views; /* of that block, which a forked child may have open twice */
	uint32_t cell_views;
	uint64_t lent_block; /* this serial and the next: one of those views stands for a child's */
	bool lent_cell;
	struct gpushare_view *kept;
	uint32_t call; /* the number of our call that has the slot, or 0 */
	uint32_t call_at; /* its place in the channel's `calls` */
	bool reply_taken;
};

/* What a loan needs. */
struct gs_want {
	uint64_t size;
	const struct gpushare_index *index; /* or NULL */
};

#define GS_ROLES 3

/* The pollable fd of one role. All but the first three belong to pollfd.c's mutex. */
struct gs_pollfd {
	struct gpushare_channel *channel;
	enum gpushare_role role;
	_Atomic int fd; /* -1 until asked for */
	_Atomic bool fired; /* the fd is readable */
	uint32_t armed; /* its event's value when it was last found not ready, or 0 */
	struct gs_watcher *watcher;
	LIST_ENTRY(gs_pollfd) link;
};

struct gpushare_channel {
	struct gpushare_object object; /* the cells; first, so that its operations find the rest */
	struct gs_ring ring;
	struct gs_port port;
	struct gs_claim *claims; /* by payload, as is the next */
	struct gs_contents *contents;
	uint64_t first_token;
	_Atomic bool needs_producer, has_called, has_replied, gives_way;
	_Atomic uint64_t refused_size; /* of the last loan, if it needed a block and got none */

	_Atomic uint32_t users; /* the handle itself until it is closed, and each view */
	uint32_t epoch; /* the process whose handle this is */
	_Atomic bool has_dropped_views;
	bool outlives_close; /* for its views' sake it is listed again, so that children inherit it */
	uint32_t view_epoch; /* views from an earlier one are not marked in the ring */
	uint32_t child_viewer; /* the member that is being made for a forked child */
	_Atomic bool has_lent_views; /* to a child that could not be a member */

	/* completion.c's */
	_Atomic uint32_t jobs, publish_jobs;
	_Atomic bool requeues_late; /* some job or dropped message has been a requeue */
	_Atomic int job_error; /* of a late publish, for the next flush */
	uint64_t blocked_in_pass;

	pthread_mutex_t mutex; /* joining, receiving other than from a queue, and what follows */
	uint32_t returned; /* 1 + the first slot of a list to receive again, or 0 */
	struct gs_move *dropped; /* room for a move a payload */
	_Atomic uint32_t dropped_count;
	_Atomic uint32_t open_blocks;
	struct gs_tidier *tidier;
	uint32_t *calls, call_count; /* the slots that our calls have */

	struct gs_pollfd pollfds[GS_ROLES];
};

static inline bool gs_channel_holds(const struct gpushare_channel *channel,
				    const struct gpushare_message *message, uint64_t kinds)
{
	return message->slot < channel->ring.payload_count && message->token & kinds &&
	       message->token - channel->first_token ==
		       atomic_load_explicit(&channel->claims[message->slot].token,
					    memory_order_relaxed);
}

/* The ring's own ordering covers the claims: only a slot's owner writes its token. */
static inline void gs_channel_give_token(struct gpushare_channel *channel,
					 struct gpushare_message *message, uint64_t bits)
{
	_Atomic uint64_t *token = &channel->claims[message->slot].token;
	uint64_t next = (gs_hint(*token) | ((1 << GS_TOKEN_BITS) - 1)) + 1 + bits;

	gs_hint_set(*token, next);
	message->token = channel->first_token + next;
}

static inline void gs_channel_void_token(struct gpushare_channel *channel, uint32_t slot)
{
	_Atomic uint64_t *token = &channel->claims[slot].token;

	gs_hint_set(*token, gs_hint(*token) & ~GS_TOKEN_KIND);
}

/* The block that a message in hand lies in, or NULL. */
static inline struct gs_open_block *gs_block_of(const struct gpushare_channel *channel,
						const struct gpushare_message *message)
{
	return message->token & GS_TOKEN_SPECIAL ? channel->contents[message->slot].block : NULL;
}

#define gs_fail_not_held()                                                                  \
	gs_fail_fast(EINVAL, "this handle holds no such message: it was already released, " \
			     "or came from another handle or process")
#define gs_fail_no_loan()                                                                 \
	gs_fail_fast(EINVAL, "this handle has no such loan: it was already published or " \
			     "released, or came from another handle or process")

/* ---- lifetime.c: a handle's memory, which its views share ---- */

/* For a handle whose object is bound. Extends a ring of format 1. */
int gs_channel_attach(struct gpushare_channel *channel);
/* Frees a handle that was never given out, as far as it got. */
void gs_channel_discard(struct gpushare_channel *channel);
/* Whether a child still depends on this handle's marks in the ring. */
bool gs_views_are_borrowed(const struct gpushare_channel *channel);
/* The last user frees the handle. GPU work on its memory must be over. */
void gs_channel_put(struct gpushare_channel *channel);

/* ---- move.c ---- */

/* Makes a move now. A publish that fails gives the loan back. */
int gs_channel_move(struct gpushare_channel *channel, struct gs_move move);
/* The move GS_PUBLISH, for a caller that wants the sequence number. */
int gs_channel_publish_slot(struct gpushare_channel *channel, uint32_t slot, uint64_t *sequence);
/* Gives back messages that nobody has seen, whose tokens are void, to be received again first. */
void gs_channel_put_back(struct gpushare_channel *channel, const struct gpushare_message *messages,
			 size_t count);
/* Makes a loan's slot a call's, and returns its number. */
uint32_t gs_channel_begin_call(struct gpushare_channel *channel, uint32_t slot);
void gs_channel_end_call(struct gpushare_channel *channel, uint32_t slot);
/* An address that the GPU can reach, if it can reach the slot's bytes; else NULL. */
void *gs_move_gpu_address(const struct gpushare_channel *channel, struct gs_move move);

/* ---- try.c ---- */

/*
 * One try, with the results of gs_port_loan(). The handle has joined. With a @want (else NULL) it
 * is for one loan. Only a @thorough try turns to spare memory.
 */
int gs_channel_try(struct gpushare_channel *channel, enum gpushare_role role,
		   struct gpushare_message *messages, size_t count, const struct gs_want *want,
		   bool thorough);
/* Whether a try might not give -EAGAIN. */
bool gs_channel_is_ready(struct gpushare_channel *channel, enum gpushare_role role);
/* Up to @count of our calls that are over. With a @count of 0, 1 if there is any. */
int gs_channel_finished_calls(struct gpushare_channel *channel, uint64_t *calls, size_t count);
/* Whether no worker will come for a request. */
bool gs_channel_is_deserted(const struct gpushare_channel *channel);

/* A call as its caller knows it. */
#define GS_CALL_SLOT_BITS 16
static inline uint64_t gs_call_id(uint32_t slot, uint32_t number)
{
	return (uint64_t)number << GS_CALL_SLOT_BITS | slot;
}

/* ---- view.c ---- */

/* Sets the views that were closed behind the GPU on their way. */
void gs_views_collect(struct gpushare_channel *channel);
/* Gives a forked child its parent's views. The second is for a port that has started afresh. */
void gs_views_before_fork(struct gs_holding *holding);
void gs_views_after_fork(struct gpushare_channel *channel);
/* For a handle that is being closed, once its GPU work is over. */
void gs_views_unkeep(struct gpushare_channel *channel);

/* ---- publish.c ---- */

/* Sends the dropped messages on their way. */
void gs_channel_collect(struct gpushare_channel *channel);
/* The same as a chore, or NULL. The channel is not freed until that has run. */
struct gs_chore *gs_channel_take_dropped(struct gpushare_channel *channel);
/* After a failure, whose message it keeps: waits for @stream, and loses no message. */
void gs_channel_give_back(struct gpushare_channel *channel, struct gpushare_message *messages,
			  size_t count, void *stream);
/* Whether a message of @length could be sent at all. */
int gs_channel_check_length(const struct gpushare_channel *channel, uint64_t length);
/* Whether a loan has room for its .length. */
int gs_channel_check_loan(const struct gpushare_channel *channel,
			  const struct gpushare_message *loan);
/* Answers a request, whose outcome is set, behind @stream. */
int gs_channel_reply(struct gpushare_channel *channel, struct gpushare_message *request,
		     void *stream);

/* ---- transfer.c ---- */

/* A loan with a copy of host memory in it. */
int gs_channel_loan_copy(struct gpushare_channel *channel, struct gpushare_message *loan,
			 const void *data, uint64_t length, const struct gpushare_index *index,
			 int64_t timeout);

/* ---- pollfd.c ---- */

void gs_pollfds_init(struct gpushare_channel *channel);
/* A try found nothing: clears the fd, and watches again. */
void gs_pollfd_rearm(struct gs_pollfd *pollfd);
/* Makes the fds readable, so that their event loops call in. */
void gs_pollfds_signal(struct gpushare_channel *channel);
/* A forked child has the fds but not the thread. */
void gs_pollfds_stop(struct gpushare_channel *channel, bool in_child);
/* Has the role's next event ring @bell too, and returns the event's value. */
uint32_t gs_channel_arm(struct gpushare_channel *channel, enum gpushare_role role, uint32_t bell);

static inline uint32_t gs_own_bell(const struct gs_store *store)
{
	return gs_id_slot(store->self) % GS_BELLS;
}

#endif
