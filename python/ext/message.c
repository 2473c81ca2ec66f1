// SPDX-License-Identifier: MIT
/* Message: a loan or a received message, while it is in this process's hands. */
#include "message.h"

#include "errors.h"
#include "export.h"
#include "index.h"
#include "loan.h"

PyTypeObject *message_type;
_Thread_local uint64_t receipts;

bool message_is_inherited(const struct message *message)
{
	return message->generation != fork_generation;
}

void message_note_read(struct message *message)
{
	if (message->is_loan || !message->channel)
		return;
	message->was_seen = true;
	if (!message->is_scoped)
		message->read_at = site_here();
}

/* Every use of a message's bytes starts here. */
static int check_use(const struct owner *owner)
{
	struct message *self = (struct message *)owner->handle;

	if (owner->closed || self->is_busy)
		return fail(PyExc_ValueError, "the message was already published or released");
	if (message_is_inherited(self))
		return fail(PyExc_ValueError, "the message belongs to the parent process");
	message_note_read(self);
	return 0;
}

static const struct owner_ops message_ops = { check_use, payload_let_go };

static struct message *message_new(struct channel *channel, const struct gpushare_message *header,
				   enum access access)
{
	struct payload *payload = payload_new(&message_ops, channel, header, access);
	struct message *self = payload ? instance_new(message_type) : NULL;

	if (!self) {
		Py_XDECREF((PyObject *)payload);
		return NULL;
	}
	view_copy_fields(&self->view, &payload->owner.view);
	payload->owner.handle = &self->view;
	self->header = *header;
	self->generation = fork_generation;
	return self;
}

struct message *message_wrap(struct channel *channel, struct gpushare_message *header, bool is_loan)
{
	bool is_shared = !is_loan && channel->layout.mode != GPUSHARE_QUEUE;
	struct message *self = message_new(channel, header, is_shared ? SHARED : WRITABLE);

	if (!self) {
		headers_give_back(channel, header, 1, is_loan);
		return NULL;
	}
	link_add(&channel->messages, &self->link);
	channel->received += !is_loan;
	self->channel = (struct channel *)Py_NewRef((PyObject *)channel);
	self->is_loan = is_loan;
	self->view.owner->before_reach = is_loan ? loan_clear_old_bytes : NULL;
	return self;
}

int message_check_loan(struct message *message)
{
	if (view_check(&message->view))
		return -1;
	return message->is_loan ? 0 : fail(PyExc_ValueError, "a received message is not a loan");
}

int message_get_index(struct message *message, struct gpushare_index *index)
{
	int is_tree;

	if (view_check(&message->view))
		return -1;
	if (!message->index_copy) {
		is_tree = gpushare_channel_get_index(message->channel->handle, &message->header,
						     index);
	} else if ((is_tree = message->index_copy != Py_None)) {
		*index = (struct gpushare_index){ PyBytes_AsString(message->index_copy),
						  PyBytes_Size(message->index_copy),
						  message->header.length };
	}
	if (is_tree > 0)
		index->data_size = Py_MIN(index->data_size, (uint64_t)message->view.nbytes);
	return check(is_tree) ?: is_tree;
}

PyObject *message_copy_index(struct message *message)
{
	struct gpushare_index index = { 0 };
	int is_tree = message_get_index(message, &index);

	if (is_tree <= 0)
		return is_tree ? NULL : Py_NewRef(Py_None);
	return PyBytes_FromStringAndSize(index.bytes, (Py_ssize_t)index.size);
}

PyObject *message_value_at(struct message *message, PyObject *path)
{
	struct channel *channel = message->channel;
	struct gpushare_index index;
	int is_tree = message_get_index(message, &index);
	PyObject *tree;
	struct view *data;

	if (is_tree < 0)
		return NULL;
	if (!is_tree && path && PyTuple_Size(path))
		return PyErr_Format(PyExc_TypeError, "plain bytes have no keys");
	if (!is_tree)
		return path ? (PyObject *)view_derive(&message->view) :
			      view_bytes(&message->view, NULL);
	data = view_derive(&message->view);
	if (!data)
		return NULL;
	/* Python code may run meanwhile and close the channel, which has the index mapped. */
	channel_use(channel);
	tree = index_load_at(&index, data, path);
	channel_unuse(channel);
	Py_DECREF(data);
	if (tree && view_check(&message->view))
		Py_CLEAR(tree);
	return tree;
}

void message_close(struct message *message)
{
	struct channel *channel = message->channel;

	link_remove(&message->link);
	channel->received -= !message->is_loan;
	message->channel = NULL;
	owner_close(message->view.owner);
	Py_DECREF(channel);
}

/* Keeps other threads off messages while a call that may drop the GIL ends them. */
static void set_busy(struct message **messages, size_t count, bool is_busy)
{
	for (size_t i = 0; i < count; i++)
		messages[i]->is_busy = is_busy;
}

static int release(struct channel *channel, struct gpushare_message *headers, size_t count,
		   struct stream stream)
{
	if (stream.given)
		return gpushare_channel_release_after(channel->handle, headers, count,
						      stream.handle);
	return MAY_FENCE(channel, gpushare_channel_release(channel->handle, headers, count));
}

static int publish(struct channel *channel, struct gpushare_message *headers, size_t count,
		   struct stream stream)
{
	if (stream.given)
		return gpushare_channel_publish_after(channel->handle, headers, count,
						      stream.handle);
	return MAY_FENCE(channel, gpushare_channel_publish(channel->handle, headers, count));
}

static void close_without_giving_back(struct message *message)
{
	if (!message->index_copy)
		payload_hold_open(payload_of(message), message->channel);
	message_close(message);
}

int message_end(struct message *message, enum ending ending, struct stream stream)
{
	struct gpushare_message *header = &message->header;
	struct channel *channel = message->channel;
	int result;

	if (!channel || message->is_busy)
		return 0;
	if (message_is_inherited(message) || message->index_copy) {
		close_without_giving_back(message);
		return 0;
	}
	if (check(payload_keep(payload_of(message), channel, header)))
		return -1;
	channel_flush_at_exit(message->view.owner->object, stream);
	channel_use(channel);
	message->is_busy = true;
	if (ending == RELEASE)
		result = release(channel, header, 1, stream);
	else if (ending == REQUEUE)
		result = MAY_FENCE(channel, gpushare_channel_requeue(channel->handle, header, 1));
	else
		result = gpushare_channel_put_back(channel->handle, header, 1);
	message->is_busy = false;
	result = check(result);
	message_close(message);
	channel_unuse(channel);
	return result;
}

void message_drop(struct message *message, enum ending ending)
{
	struct gpushare_message *header = &message->header;
	struct channel *channel = message->channel;
	struct gpushare_object *object = message->view.owner->object;

	if (!channel || message->is_busy)
		return;
	if (message_is_inherited(message) || message->index_copy) {
		close_without_giving_back(message);
		return;
	}
	if (payload_keep(payload_of(message), channel, header)) {
		channel->has_stranded_slot = true;
		close_without_giving_back(message);
		return;
	}
	channel_flush_at_exit(object, (struct stream){ 0 });
	if (ending == RELEASE)
		gpushare_channel_drop_message(channel->handle, header);
	else if (ending == PUT_BACK && !gpushare_object_is_in_gpu_use(object))
		gpushare_channel_put_back(channel->handle, header, 1);
	else
		gpushare_channel_drop_unfinished(channel->handle, header);
	message_close(message);
}

/* The message stays open, so all of it is settled before other threads can run. */
static int give_up_slot(struct message *message)
{
	struct gpushare_message header = message->header;
	struct channel *channel = message->channel;
	struct owner *owner = message->view.owner;
	PyObject *copy = message_copy_index(message);
	int result;

	if (!copy)
		return -1;
	owner_use(owner);
	result = check(payload_keep(payload_of(message), channel, &header));
	owner_unuse(owner);
	if (result) {
		Py_DECREF(copy);
		return -1;
	}
	message->index_copy = copy;
	channel_flush_at_exit(owner->object, (struct stream){ 0 });
	result = check(release(channel, &header, 1, (struct stream){ 0 }));
	if (result)
		gpushare_channel_drop_message(channel->handle, &header);
	return result;
}

int messages_give_up_a_slot(struct channel *channel)
{
	for (struct link *link = channel->messages.previous; link != &channel->messages;
	     link = link->previous) {
		struct message *message = LINKED(link, struct message);

		if (!message->is_loan && !message->is_busy && !message->index_copy &&
		    !message_is_inherited(message))
			return give_up_slot(message) ?: 1;
	}
	return 0;
}

PyObject *messages_prepare_fork(PyObject *Py_UNUSED(module), NO_ARGUMENTS)
{
	for (struct link *at = open_channels.next; at != &open_channels; at = at->next) {
		struct channel *channel = LINKED(at, struct channel);

		for (struct link *link = channel->messages.next; link != &channel->messages;
		     link = link->next) {
			struct message *message = LINKED(link, struct message);

			if (!message->is_busy && !message_is_inherited(message) &&
			    check(payload_keep(payload_of(message), channel, &message->header)))
				return NULL;
		}
	}
	return Py_NewRef(Py_None);
}

enum ending message_unfinished(const struct message *message)
{
	if (message->is_loan)
		return RELEASE;
	return message->was_seen ? REQUEUE : PUT_BACK;
}

struct gpushare_message *headers_get(size_t count, struct gpushare_message *one)
{
	return count == 1 ? one : PyMem_Calloc(count, sizeof(*one)) ?: (void *)PyErr_NoMemory();
}

void headers_put(struct gpushare_message *headers, struct gpushare_message *one)
{
	if (headers != one)
		PyMem_Free(headers);
}

void headers_give_back(struct channel *channel, struct gpushare_message *headers, size_t count,
		       bool are_loans)
{
	if (are_loans)
		MAY_FENCE(channel, gpushare_channel_release(channel->handle, headers, count));
	else
		gpushare_channel_put_back(channel->handle, headers, count);
}

/* Has the bytes of those that have views kept, and copies the headers. */
static int prepare(struct channel *channel, struct message **messages, size_t count,
		   struct gpushare_message *headers, struct stream stream)
{
	for (size_t i = 0; i < count; i++) {
		if (check(payload_keep(payload_of(messages[i]), channel, &messages[i]->header)))
			return -1;
		channel_flush_at_exit(messages[i]->view.owner->object, stream);
		headers[i] = messages[i]->header;
	}
	return 0;
}

/* A thread that closed the channel while these were busy has left them, and a failure leaves them open. */
static void drop_if_closed(struct channel *channel, struct message **messages, size_t count)
{
	for (size_t i = 0; channel->closed && i < count; i++)
		message_drop(messages[i], message_unfinished(messages[i]));
}

int messages_publish(struct channel *channel, struct message **messages, size_t count,
		     struct stream stream)
{
	struct gpushare_message one, *headers = headers_get(count, &one);
	int result = RAISED;

	if (!headers)
		return -1;
	if (!loans_clear_tails(messages, count) &&
	    !prepare(channel, messages, count, headers, stream)) {
		for (size_t i = 0; i < count; i++) {
			headers[i].length = loan_length(messages[i]);
			if (messages[i]->has_timestamp)
				gpushare_message_set_timestamp(&headers[i], headers[i].timestamp);
		}
		set_busy(messages, count, true);
		result = publish(channel, headers, count, stream);
		set_busy(messages, count, false);
	}
	check(result);
	for (size_t i = 0; i < count && (result >= 0 || result == -EPIPE); i++) {
		messages[i]->header = headers[i];
		view_set_bytes(&messages[i]->view, headers[i].length);
		message_close(messages[i]);
	}
	drop_if_closed(channel, messages, count);
	headers_put(headers, &one);
	return result < 0 ? -1 : 0;
}

int message_publish(struct message *message, struct stream stream)
{
	struct channel *channel = message->channel;
	int result;

	if (message_check_loan(message))
		return -1;
	channel_use(channel);
	result = messages_publish(channel, &message, 1, stream);
	channel_unuse(channel);
	return result;
}

int messages_release(struct channel *channel, struct message **messages, size_t count,
		     struct stream stream)
{
	struct gpushare_message one, *headers = headers_get(count, &one);
	size_t slots = 0;
	int result;

	if (!headers)
		return -1;
	result = prepare(channel, messages, count, headers, stream);
	for (size_t i = 0; i < count && !result; i++)
		if (!messages[i]->index_copy)
			headers[slots++] = headers[i];
	set_busy(messages, count, true);
	result = result ?: check(release(channel, headers, slots, stream));
	set_busy(messages, count, false);
	for (size_t i = 0; i < count && !result; i++)
		message_close(messages[i]);
	drop_if_closed(channel, messages, count);
	headers_put(headers, &one);
	return result;
}

static int check_item(struct channel *channel, PyObject *item, bool must_be_loan)
{
	struct message *message = (struct message *)item;

	if (Py_TYPE(item) != message_type)
		return fail(PyExc_TypeError, "expected a Message, not %R", Py_TYPE(item));
	if (must_be_loan ? message_check_loan(message) : view_check(&message->view))
		return -1;
	if (message->channel != channel)
		return fail(PyExc_ValueError, "the message came from another Channel");
	return message->is_listed ? fail(PyExc_ValueError, "the message is listed twice") : 0;
}

struct message **messages_from_tuple(struct channel *channel, PyObject *tuple, bool must_be_loans)
{
	Py_ssize_t size = PyTuple_Size(tuple), count = 0;
	struct message **messages = PyMem_Calloc(size, sizeof(struct message *));

	if (!messages)
		return (void *)PyErr_NoMemory();
	while (count < size && !check_item(channel, PyTuple_GetItem(tuple, count), must_be_loans)) {
		messages[count] = (struct message *)PyTuple_GetItem(tuple, count);
		messages[count++]->is_listed = true;
	}
	for (Py_ssize_t i = 0; i < count; i++)
		messages[i]->is_listed = false;
	if (count == size)
		return messages;
	PyMem_Free(messages);
	return NULL;
}
