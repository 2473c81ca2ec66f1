// SPDX-License-Identifier: MIT
/* Channel's methods that send, loan and receive messages. */
#include "transfer.h"

#include <unistd.h>

#include "batch.h"
#include "errors.h"
#include "message.h"
#include "parcel.h"

struct transfer {
	struct channel *channel;
	struct gpushare_message *headers;
	size_t count;
	int64_t linger;
};

static int try_loan(void *context, int64_t timeout)
{
	struct transfer *t = context;

	return gpushare_channel_loan(t->channel->handle, t->headers, t->count, timeout);
}

static int try_receive(void *context, int64_t timeout)
{
	struct transfer *t = context;

	if (t->count == 1)
		return gpushare_channel_receive(t->channel->handle, t->headers, 1, timeout);
	return gpushare_channel_receive_batch(t->channel->handle, t->headers, t->count, t->linger,
					      timeout);
}

struct receiving {
	struct channel *channel;
	int (*attempt)(void *context, int64_t timeout);
	void *context;
	bool is_quick;
};

/*
 * For a latest channel that has no slot to spare. Returns 0 if the receive should try again. Where no
 * message in hand has the slot, another thread is taking or ending one, and needs the GIL to go on.
 */
static int make_way(struct channel *channel, int64_t timeout)
{
	const useconds_t pause_us = 200;
	int freed = messages_give_up_a_slot(channel);

	if (freed)
		return freed < 0 ? RAISED : 0;
	if (channel->has_stranded_slot)
		return -EBUSY;
	if (!timeout)
		return -EAGAIN;
	WITHOUT_GIL(usleep(pause_us));
	return PyErr_CheckSignals() || channel_check(channel) ? RAISED : 0;
}

static int run_receive(const struct receiving *r, int64_t timeout)
{
	int64_t deadline = timeout > 0 ? monotonic_ns() + timeout : 0;

	for (;;) {
		int result = channel_run(r->channel, r->attempt, r->context, timeout, r->is_quick);

		if (result != -EBUSY)
			return result;
		if (deadline) {
			timeout = deadline - monotonic_ns();
			timeout = Py_MAX(timeout, 0);
		}
		result = make_way(r->channel, timeout);
		if (result)
			return result;
	}
}

static bool holds_every_slot(struct channel *channel)
{
	uint32_t held = 0;

	if (channel->received < channel->layout.slots)
		return false;
	for (struct link *link = channel->messages.next; link != &channel->messages;
	     link = link->next) {
		struct message *message = LINKED(link, struct message);

		held += !message->is_loan && !message->index_copy && !message_is_inherited(message);
	}
	return held == channel->layout.slots;
}

/* Receives with no timeout while the caller has an unfinished message in every slot. */
static int receive_unless_stuck(const struct receiving *receiving)
{
	/* Time for the producer to end the channel. */
	const int64_t grace_ns = 1000000000;
	int count = run_receive(receiving, grace_ns);
	PyObject *alone;
	bool is_stuck;

	if (!is_timeout(count))
		return count;
	PyGC_Collect();
	alone = call_python("_processes", "has_one_thread", "()");
	if (!alone)
		return RAISED;
	is_stuck = alone == Py_True && holds_every_slot(receiving->channel);
	Py_DECREF(alone);
	if (!is_stuck)
		return run_receive(receiving, GPUSHARE_FOREVER);
	fail(PyExc_BufferError, "earlier messages still hold every slot of the channel; "
				"release them, or use more slots");
	return RAISED;
}

int channel_receive_by(struct channel *channel, int (*attempt)(void *context, int64_t timeout),
		       void *context, int64_t timeout, bool is_quick)
{
	const struct receiving receiving = { channel, attempt, context, is_quick };

	if (timeout == GPUSHARE_FOREVER && holds_every_slot(channel))
		return receive_unless_stuck(&receiving);
	return run_receive(&receiving, timeout);
}

static int receive(struct transfer *transfer, int64_t timeout)
{
	return channel_receive_by(transfer->channel, try_receive, transfer, timeout,
				  !transfer->linger);
}

/* Another thread may have closed the channel during the wait, and then has missed this one. */
static PyObject *wrap(struct channel *channel, struct gpushare_message *header, bool is_loan)
{
	struct message *message = message_wrap(channel, header, is_loan);

	if (message && channel_check(channel))
		Py_CLEAR(message);
	if (message && !is_loan) {
		message->received_at = site_here();
		message->receipt = receipts;
	}
	return (PyObject *)message;
}

static PyObject *receive_one(struct channel *self, int64_t timeout, bool raises_at_end)
{
	struct gpushare_message header;
	struct transfer transfer = { self, &header, .count = 1 };
	PyObject *message = NULL;
	int count;

	if (channel_check(self))
		return NULL;
	channel_use(self);
	count = receive(&transfer, timeout);
	receipts++;
	if ((raises_at_end || count != -EPIPE) && !check_input(count))
		message = wrap(self, &header, false);
	channel_unuse(self);
	return message;
}

PyObject *channel_receive(struct channel *self, ARGUMENTS)
{
	int64_t timeout = GPUSHARE_FOREVER;

	if (PARSE("receive", 0, 1, { "timeout", to_timeout, &timeout }))
		return NULL;
	return receive_one(self, timeout, true);
}

PyObject *channel_next(struct channel *self)
{
	return receive_one(self, GPUSHARE_FOREVER, false);
}

static int check_has_slot_size(struct channel *channel)
{
	if (channel->layout.slot_size)
		return 0;
	return fail(PyExc_TypeError,
		    "the channel has no slot size, so use loan() with size=, shape= or like=");
}

PyObject *messages_wrap_all(struct channel *channel, struct gpushare_message *headers, int count,
			    bool is_loan)
{
	PyObject *list = batch_new();
	int wrapped = 0;

	while (list && wrapped < count)
		if (append_new(list, wrap(channel, &headers[wrapped++], is_loan)))
			Py_CLEAR(list);
	if (wrapped < count)
		headers_give_back(channel, headers + wrapped, count - wrapped, is_loan);
	return list;
}

static PyObject *take_many(struct transfer *transfer, uint32_t wanted, int64_t timeout,
			   bool is_loan)
{
	struct channel *channel = transfer->channel;
	struct gpushare_message one;
	PyObject *list = NULL;
	int count;

	transfer->count = Py_MIN(wanted, channel->layout.slots);
	transfer->headers = channel_check(channel) ? NULL : headers_get(transfer->count, &one);
	if (!transfer->headers)
		return NULL;
	channel_use(channel);
	count = is_loan ? channel_run(channel, try_loan, transfer, timeout, true) :
			  receive(transfer, timeout);
	receipts += !is_loan;
	if (!(is_loan ? check(count) : check_input(count)))
		list = messages_wrap_all(channel, transfer->headers, count, is_loan);
	channel_unuse(channel);
	headers_put(transfer->headers, &one);
	transfer->headers = NULL;
	return list;
}

PyObject *channel_loan_many(struct channel *self, ARGUMENTS)
{
	int64_t timeout = GPUSHARE_FOREVER;
	uint32_t count = 0;

	if (PARSE("loan_many", 1, 2, { "count", to_count, &count },
		  { "timeout", to_timeout, &timeout }) ||
	    check_has_slot_size(self))
		return NULL;
	return take_many(&(struct transfer){ .channel = self }, count, timeout, true);
}

int to_linger(PyObject *value, void *int64)
{
	if (value == Py_None)
		return 0;
	if (to_timeout(value, int64))
		return -1;
	if (*(int64_t *)int64 == GPUSHARE_FOREVER)
		*(int64_t *)int64 = INT64_MAX / 4;
	return 0;
}

PyObject *channel_receive_many(struct channel *self, ARGUMENTS)
{
	struct transfer transfer = { .channel = self };
	int64_t timeout = GPUSHARE_FOREVER;
	uint32_t count = 0;

	if (PARSE("receive_many", 1, 2, { "count", to_count, &count },
		  { "timeout", to_timeout, &timeout }, { "linger", to_linger, &transfer.linger }))
		return NULL;
	return take_many(&transfer, count, timeout, false);
}

PyObject *channel_extend_batch(struct channel *self, ARGUMENTS)
{
	struct transfer transfer = { .channel = self };
	PyObject *batch = NULL, *more;
	struct message *first;
	struct gpushare_message one;
	uint32_t count = 0;
	int got;

	if (PARSE("_extend_batch", 2, 2, { "batch", to_object, &batch },
		  { "count", to_count, &count }) ||
	    channel_check(self))
		return NULL;
	count = Py_MIN(count, self->layout.slots);
	first = (struct message *)PyList_GetItem(batch, 0);
	if (!first || Py_TYPE((PyObject *)first) != message_type)
		return PyErr_Format(PyExc_TypeError, "expected a list of one or more messages");
	if (PyList_Size(batch) >= count || first->header.deliveries > 1)
		return Py_NewRef(Py_True);
	transfer.count = count - PyList_Size(batch);
	transfer.headers = headers_get(transfer.count, &one);
	if (!transfer.headers)
		return NULL;
	channel_use(self);
	got = MAY_FENCE(self, gpushare_channel_receive_more(self->handle, transfer.headers,
							    transfer.count, 0));
	more = got == -EAGAIN && check(got) ?
		       NULL :
		       messages_wrap_all(self, transfer.headers, Py_MAX(got, 0), false);
	channel_unuse(self);
	headers_put(transfer.headers, &one);
	if (!more || PyList_SetSlice(batch, PY_SSIZE_T_MAX, PY_SSIZE_T_MAX, more)) {
		Py_XDECREF(more);
		return NULL;
	}
	Py_DECREF(more);
	return PyBool_FromLong(got <= 0 || PyList_Size(batch) == count);
}

/* With a @size of NULL, a whole slot. */
static PyObject *loan_one(struct channel *self, const uint64_t *size,
			  const struct gpushare_index *index, int64_t timeout)
{
	struct gpushare_message header;
	struct message *loan = NULL;

	if (channel_check(self) || (!size && check_has_slot_size(self)))
		return NULL;
	channel_use(self);
	if (!loan_sized(self, &header, size ? *size : self->layout.slot_size, index, timeout))
		loan = (struct message *)wrap(self, &header, true);
	if (loan)
		loan->has_length = loan->is_sized = size;
	/* A tree's arrays are filled in any order, and what lies between them means nothing. */
	if (loan && index)
		loan->view.owner->before_reach = NULL;
	channel_unuse(self);
	return (PyObject *)loan;
}

/* Takes over @layout, an index and the size of its data, which is NULL if making it failed. */
static PyObject *loan_laid_out(struct channel *self, PyObject *layout, int64_t timeout)
{
	struct gpushare_index index;
	PyObject *loan = NULL;
	Py_ssize_t length;

	if (layout && PyArg_ParseTuple(layout, "y#k", &index.bytes, &length, &index.data_size)) {
		index.size = length;
		loan = loan_one(self, &index.data_size, &index, timeout);
	}
	Py_XDECREF(layout);
	return loan;
}

PyObject *channel_loan(struct channel *self, ARGUMENTS)
{
	PyObject *size = NULL, *shape = NULL, *dtype = NULL, *like = NULL;
	int64_t timeout = GPUSHARE_FOREVER;
	uint64_t bytes = 0;

	if (PARSE("loan", 0, 1, { "timeout", to_timeout, &timeout }, { "size", to_optional, &size },
		  { "shape", to_optional, &shape }, { "dtype", to_optional, &dtype },
		  { "like", to_optional, &like }))
		return NULL;
	if (!shape != !dtype || !!size + !!shape + !!like > 1)
		return PyErr_Format(PyExc_TypeError,
				    "loan() takes one of size=, shape= with dtype=, and like=");
	if (shape)
		return loan_laid_out(self,
				     call_python("_messages", "array_layout", "(OO)", shape, dtype),
				     timeout);
	if (like)
		return loan_laid_out(self, call_python("_messages", "layout_like", "(O)", like),
				     timeout);
	if (size && to_size(size, &bytes))
		return NULL;
	return loan_one(self, size ? &bytes : NULL, NULL, timeout);
}

static PyObject *batch_method(struct channel *self, ARGUMENTS, bool publishes)
{
	PyObject *sequence = NULL, *tuple;
	struct stream stream = { 0 };
	struct message **messages;
	int result;

	if (PARSE(publishes ? "publish" : "release", 1, 1, { "messages", to_object, &sequence },
		  { "stream", to_stream, &stream }))
		return NULL;
	tuple = PySequence_Tuple(sequence);
	if (!tuple)
		return NULL;
	messages = messages_from_tuple(self, tuple, publishes);
	result = messages ? 0 : -1;
	if (messages && PyTuple_Size(tuple)) {
		channel_use(self);
		result = (publishes ? messages_publish : messages_release)(
			self, messages, PyTuple_Size(tuple), stream);
		channel_unuse(self);
	}
	PyMem_Free(messages);
	Py_DECREF(tuple);
	return none_unless_failed(result);
}

PyObject *channel_publish(struct channel *self, ARGUMENTS)
{
	return batch_method(self, args, nargs, kwnames, true);
}

PyObject *channel_release(struct channel *self, ARGUMENTS)
{
	return batch_method(self, args, nargs, kwnames, false);
}

static int send_parcel(struct channel *self, struct parcel *parcel, const uint8_t *meta,
		       int64_t timeout)
{
	struct gpushare_message loan;
	int result;

	if (parcel_load(parcel, self, &loan, timeout))
		return -1;
	memcpy(loan.meta, meta, sizeof(loan.meta));
	/* It may have to wait its turn behind publishes that wait for the GPU. */
	channel_flush_at_exit(self->object, (struct stream){ 0 });
	result = gpushare_channel_publish_after(self->handle, &loan, 1, GPUSHARE_NO_STREAM);
	if (check(result) && result != -EPIPE)
		MAY_FENCE(self, gpushare_channel_release(self->handle, &loan, 1));
	return result < 0 ? -1 : 0;
}

PyObject *channel_send(struct channel *self, ARGUMENTS)
{
	uint8_t meta[GPUSHARE_META_SIZE] = { 0 };
	int64_t timeout = GPUSHARE_FOREVER;
	PyObject *data = NULL;
	struct parcel parcel;
	int result;

	if (PARSE("send", 1, 2, { "data", to_object, &data }, { "timeout", to_timeout, &timeout },
		  { "meta", to_meta, meta }) ||
	    parcel_pack(&parcel, data))
		return NULL;
	result = channel_check(self);
	if (!result) {
		channel_use(self);
		result = send_parcel(self, &parcel, meta, timeout);
		channel_unuse(self);
	}
	parcel_clear(&parcel);
	return none_unless_failed(result);
}
