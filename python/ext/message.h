/* SPDX-License-Identifier: MIT */
/* Message: a loan or a received message, while it is in this process's hands. */
#ifndef GPUSHARE_PYTHON_MESSAGE_H
#define GPUSHARE_PYTHON_MESSAGE_H

#include "payload.h"
#include "site.h"

enum ending {
	RELEASE, /* done; or for a loan, unsent */
	REQUEUE, /* a failed delivery */
	PUT_BACK, /* never looked at */
};

struct message {
	struct view view; /* its owner is the payload */
	struct link link; /* in the channel's list, until it is closed */
	struct channel *channel; /* NULL once it is closed */
	struct gpushare_message header;
	struct site received_at, read_at;
	uint64_t receipt; /* the value of `receipts` once it had been received */
	PyObject *
		index_copy; /* bytes, or None for no tree, once it has given up its slot; else NULL */
	unsigned int generation;
	bool is_loan;
	bool has_length; /* a loan whose length was given, and is not to be worked out */
	bool is_sized; /* a loan whose size was asked for, so its views will be filled */
	bool has_timestamp;
	bool was_seen; /* the program has looked at it, so it may be the cause of a failure */
	bool is_scoped; /* a `with` block, a loop's turn or a call will end it */
	bool has_company; /* the block of a batch of several will end it */
	bool is_busy; /* a call that may have dropped the GIL is ending it */
	bool is_listed; /* only while a batch is checked */
};

extern PyType_Spec message_spec;
extern PyTypeObject *message_type;

/* Counts the calls in which this thread has received messages. */
extern _Thread_local uint64_t receipts;

static inline struct payload *payload_of(const struct message *message)
{
	return (struct payload *)message->view.owner;
}

/* Takes over what @header describes. */
struct message *message_wrap(struct channel *channel, struct gpushare_message *header,
			     bool is_loan);
bool message_is_inherited(const struct message *message);
void message_note_read(struct message *message);
int message_check_loan(struct message *message);
/* Returns 1 and the index of an open message that is a tree, 0 for plain bytes, or -1. */
int message_get_index(struct message *message, struct gpushare_index *index);
/* The same as bytes, or None. */
PyObject *message_copy_index(struct message *message);
/*
 * What was sent: bytes, a View, or a tree with Views. With a @path (else NULL), a tuple of keys, only
 * the part there, and plain bytes as a View.
 */
PyObject *message_value_at(struct message *message, PyObject *path);

/* Closes a message that the library has taken back, after payload_keep(). */
void message_close(struct message *message);
/* Other threads may run meanwhile, unless @ending is PUT_BACK. */
int message_end(struct message *message, enum ending ending, struct stream stream);
/* The same for finalizers: makes no CUDA call, and cannot fail. */
void message_drop(struct message *message, enum ending ending);
/* Makes the arrays of messages in hand views in the library's sense, which a forked child keeps. */
PyObject *messages_prepare_fork(PyObject *module, PyObject *unused);
/*
 * For a latest channel that has no slot to spare: an earlier message gives up its slot, but keeps its
 * bytes and stays open. Returns 1, or 0 if none can.
 */
int messages_give_up_a_slot(struct channel *channel);
/* How a message ends that its consumer has not finished with. */
enum ending message_unfinished(const struct message *message);

/* Room for @count headers: @one will do for a single message. */
struct gpushare_message *headers_get(size_t count, struct gpushare_message *one);
void headers_put(struct gpushare_message *headers, struct gpushare_message *one);
/* For those that never became Messages. The caller uses the channel. */
void headers_give_back(struct channel *channel, struct gpushare_message *headers, size_t count,
		       bool are_loans);
/* Each message must be an open one of @channel's, and listed once. The caller uses the channel. */
int messages_publish(struct channel *channel, struct message **messages, size_t count,
		     struct stream stream);
int messages_release(struct channel *channel, struct message **messages, size_t count,
		     struct stream stream);
int message_publish(struct message *message, struct stream stream);
/* Checks a tuple as those need, and returns its items, which the caller must PyMem_Free(). */
struct message **messages_from_tuple(struct channel *channel, PyObject *tuple, bool must_be_loans);

#endif
