// SPDX-License-Identifier: MIT
/* Channel's methods and properties, except those that move messages or wait. */
#include "channel.h"

#include "call.h"
#include "errors.h"
#include "failed.h"
#include "iterator.h"
#include "message.h"
#include "pool.h"
#include "rows.h"
#include "ticket.h"
#include "transfer.h"
#include "waiting.h"

/* Makes a library call that may block. */
static PyObject *blocking(struct channel *self, int (*call)(struct gpushare_channel *handle))
{
	int result;

	if (channel_check(self))
		return NULL;
	channel_use(self);
	result = check(WITHOUT_GIL(call(self->handle)));
	channel_unuse(self);
	return none_unless_failed(result);
}

void channels_flush(void)
{
	struct channel *done = NULL;

	/* A use keeps each in the list until the next one has been found. */
	for (struct link *link = open_channels.next; link != &open_channels; link = link->next) {
		struct channel *channel = LINKED(link, struct channel);

		channel_use(channel);
		if (done)
			channel_unuse(done);
		WITHOUT_GIL(gpushare_channel_flush(channel->handle));
		done = channel;
	}
	if (done)
		channel_unuse(done);
}

static PyObject *channel_close(struct channel *self, NO_ARGUMENTS)
{
	int result = 0;

	if (self->closed)
		return Py_NewRef(Py_None);
	/* The library's close would end them too, but knows nothing of their views. */
	for (struct link *link = self->messages.previous, *next; link != &self->messages;
	     link = next) {
		struct message *message = LINKED(link, struct message);
		enum ending ending = message_unfinished(message);

		next = link->previous;
		/* No other thread may run during this walk, so any fence is left to the close. */
		if (ending == PUT_BACK && message_end(message, ending, (struct stream){ 0 }))
			result = -1;
		message_drop(message, ending);
	}
	self->closed = true;
	if (!self->users) {
		channel_let_go(self, false);
	} else {
		channel_use(self);
		WITHOUT_GIL(gpushare_channel_flush(self->handle));
		channel_unuse(self);
	}
	return none_unless_failed(result);
}

static PyObject *channel_flush(struct channel *self, NO_ARGUMENTS)
{
	return blocking(self, gpushare_channel_flush);
}

static PyObject *channel_end(struct channel *self, NO_ARGUMENTS)
{
	return blocking(self, gpushare_channel_end);
}

static int pin(struct gpushare_channel *handle)
{
	return gpushare_object_pin(gpushare_channel_object(handle));
}

static PyObject *channel_pin(struct channel *self, NO_ARGUMENTS)
{
	PyObject *none = blocking(self, pin);

	Py_XDECREF(none);
	return none ? Py_NewRef((PyObject *)self) : NULL;
}

/* An absent option leaves the setting as it is. */
static int apply(struct channel *self, enum gpushare_setting setting, PyObject *option)
{
	bool is_on = false;

	if (!option)
		return 0;
	return to_bool(option, &is_on) || channel_check(self) ?
		       -1 :
		       check(gpushare_channel_set(self->handle, setting, is_on));
}

static PyObject *channel_join(struct channel *self, ARGUMENTS)
{
	enum gpushare_role role = GPUSHARE_CONSUMER;
	PyObject *skip = NULL, *need_producer = NULL;

	if (PARSE("join", 1, 1, { "role", to_role, &role }, { "skip", to_optional, &skip },
		  { "need_producer", to_optional, &need_producer }) ||
	    apply(self, GPUSHARE_SKIP, skip) ||
	    apply(self, GPUSHARE_NEED_PRODUCER, need_producer) || channel_check(self))
		return NULL;
	return none_unless_failed(check(gpushare_channel_join(self->handle, role)));
}

static PyObject *channel_fileno(struct channel *self, ARGUMENTS)
{
	enum gpushare_role role = GPUSHARE_CONSUMER;

	if (PARSE("fileno", 0, 1, { "role", to_role, &role }) || channel_check(self))
		return NULL;
	return from_result(gpushare_channel_fd(self->handle, role));
}

static PyObject *channel_export_dmabuf(struct channel *self, ARGUMENTS)
{
	uint32_t flags;

	if (to_dmabuf_flags(args, nargs, kwnames, &flags) || channel_check(self))
		return NULL;
	self->has_dmabuf = true;
	return from_result(gpushare_object_export_dmabuf(self->object, flags));
}

static PyObject *channel_info(struct channel *self, NO_ARGUMENTS)
{
	struct gpushare_channel_info info;

	if (channel_check(self) || check(gpushare_channel_get_info(self->handle, &info)))
		return NULL;
	return Py_BuildValue(
		"{sN sI sI sI sI sI sk sk sk sI sN sk sk sI}", "ended", PyBool_FromLong(info.ended),
		"producers", info.producers, "consumers", info.consumers, "depth", info.depth,
		"loaned", info.loaned, "held", info.held, "published", info.published,
		"redelivered", info.redelivered, "dropped", info.dropped, "failed", info.failed,
		"abandoned", PyBool_FromLong(info.abandoned), "block_bytes", info.block_bytes,
		"max_bytes", info.max_bytes, "max_deliveries", info.max_deliveries);
}

static PyObject *channel_reduce(struct channel *self, NO_ARGUMENTS)
{
	return channel_check(self) ?
		       NULL :
		       reduce_object("_load_channel", self->connection, self->object, false);
}

static PyObject *put_async(PyObject *self, ARGUMENTS, const char *method, const char *function)
{
	PyObject *data = NULL, *timeout = Py_None, *meta = Py_None;

	if (PARSE(method, 1, 2, { "data", to_object, &data }, { "timeout", to_object, &timeout },
		  { "meta", to_object, &meta }))
		return NULL;
	return call_python("_asyncio", function, "(OOOO)", self, data, timeout, meta);
}

static PyObject *channel_send_async(PyObject *self, ARGUMENTS)
{
	return put_async(self, args, nargs, kwnames, "send_async", "send");
}

static PyObject *channel_call_async(PyObject *self, ARGUMENTS)
{
	return put_async(self, args, nargs, kwnames, "call_async", "call");
}

static PyObject *channel_loan_async(PyObject *self, ARGUMENTS)
{
	PyObject *timeout = Py_None, *size = Py_None, *shape = Py_None, *dtype = Py_None;
	PyObject *like = Py_None;

	if (PARSE("loan_async", 0, 1, { "timeout", to_object, &timeout },
		  { "size", to_object, &size }, { "shape", to_object, &shape },
		  { "dtype", to_object, &dtype }, { "like", to_object, &like }))
		return NULL;
	return call_python("_asyncio", "loan", "(OO{sO sO sO sO})", self, timeout, "size", size,
			   "shape", shape, "dtype", dtype, "like", like);
}

static PyObject *channel_receive_async(PyObject *self, ARGUMENTS)
{
	PyObject *timeout = Py_None;

	if (PARSE("receive_async", 0, 1, { "timeout", to_object, &timeout }))
		return NULL;
	return call_python("_asyncio", "receive", "(OO)", self, timeout);
}

static PyObject *channel_receive_many_async(PyObject *self, ARGUMENTS)
{
	PyObject *timeout = Py_None;
	int64_t linger = 0;
	uint32_t count = 0;

	if (PARSE("receive_many_async", 1, 2, { "count", to_count, &count },
		  { "timeout", to_object, &timeout }, { "linger", to_linger, &linger }))
		return NULL;
	return call_python("_asyncio", "receive_many", "(OIOd)", self, count, timeout,
			   (double)linger / 1e9);
}

static PyObject *channel_stack(PyObject *self, ARGUMENTS)
{
	PyObject *messages = NULL, *key = Py_None, *to = Py_None, *device = Py_None;
	PyObject *stream = Py_None;

	if (PARSE("stack", 1, 2, { "messages", to_object, &messages }, { "key", to_object, &key },
		  { "to", to_object, &to }, { "device", to_object, &device },
		  { "stream", to_object, &stream }))
		return NULL;
	return call_python("_stacking", "stack", "(OOOOOO)", self, messages, key, to, device,
			   stream);
}

static PyObject *channel_failed(PyObject *self, NO_ARGUMENTS)
{
	return call_python("_messages", "failed", "(O)", self);
}

static PyObject *channel_oldest_unclaimed(struct channel *self, NO_ARGUMENTS)
{
	for (struct link *link = self->messages.previous; link != &self->messages;
	     link = link->previous) {
		struct message *message = LINKED(link, struct message);

		if (!message->is_loan && !message->was_seen && !message->received_at.frame)
			return PyLong_FromUnsignedLongLong(message->receipt);
	}
	return Py_NewRef(Py_None);
}

static PyObject *get_name(struct channel *self, GETTER)
{
	return Py_NewRef(self->name);
}

static PyObject *get_pool(struct channel *self, GETTER)
{
	return channel_check(self) ? NULL : pool_wrap(self->connection);
}

static PyObject *get_slots(struct channel *self, GETTER)
{
	return PyLong_FromLong(self->layout.slots);
}

static PyObject *get_slot_size(struct channel *self, GETTER)
{
	uint64_t size = self->layout.slot_size;

	return size ? PyLong_FromUnsignedLongLong(size) : Py_NewRef(Py_None);
}

static PyObject *get_mode(struct channel *self, GETTER)
{
	return PyUnicode_FromString(gpushare_mode_name(self->layout.mode));
}

static PyObject *get_device(struct channel *self, GETTER)
{
	return from_device(self->device);
}

static PyObject *get_pinned(struct channel *self, GETTER)
{
	return PyBool_FromLong(self->handle && gpushare_object_is_pinned(self->object));
}

static PyObject *get_missed(struct channel *self, GETTER)
{
	return channel_check(self) ?
		       NULL :
		       PyLong_FromUnsignedLongLong(gpushare_channel_missed(self->handle));
}

static PyObject *get_closed(struct channel *self, GETTER)
{
	return PyBool_FromLong(self->closed);
}

static PyObject *channel_repr(struct channel *self)
{
	char size[GPUSHARE_SIZE_TEXT];

	return PyUnicode_FromFormat("<gpushare.Channel %R %s, %u slots of %s%s>", self->name,
				    gpushare_mode_name(self->layout.mode), self->layout.slots,
				    self->layout.slot_size ?
					    gpushare_size_format(self->layout.slot_size, size) :
					    "any size",
				    self->closed ? ", closed" : "");
}

static PyGetSetDef properties[] = {
	PROPERTY("name", get_name, "The name that it had when it was opened, or None."),
	PROPERTY("pool", get_pool, "The Pool that it is in."),
	PROPERTY("slots", get_slots, "How many messages it holds."),
	PROPERTY("slot_size", get_slot_size, "The most bytes in one message; None for any size."),
	PROPERTY("mode", get_mode, "'queue', 'broadcast' or 'latest'."),
	PROPERTY("device", get_device, "The CUDA device that the slots are on; None on the host."),
	PROPERTY("pinned", get_pinned, "Whether this process has pinned the slots."),
	PROPERTY("missed", get_missed, "How many messages this consumer has missed so far."),
	PROPERTY("closed", get_closed, "Whether close() was called."),
	{ 0 },
};

static PyMethodDef methods[] = {
	METHOD("send", channel_send, KEYWORDS, "($self, /, data, timeout=None, *, meta=None)",
	       "Copy bytes, an array, a tensor or a tree of them into a message, and publish it."),
	METHOD("loan", channel_loan, KEYWORDS,
	       "($self, /, timeout=None, *, size=None, shape=None, dtype=None, like=None)",
	       "Return a message to fill in place. Leaving its `with` block publishes it.\n\n"
	       "It is a whole slot, or size bytes, or an array of a shape and a dtype, or a tree with\n"
	       "the plain values of `like` and room for its arrays. Those are found in its .value.\n"
	       "A whole slot is zeroed as far as it is viewed; the others are as numpy.empty()."),
	METHOD("call", channel_call, KEYWORDS, "($self, /, data, timeout=None, *, meta=None)",
	       "Send a request, and return what a worker passes to its reply()."),
	METHOD("receive", channel_receive, KEYWORDS, "($self, /, timeout=None)",
	       "Return the next message. Leaving its `with` block releases it.\n\n"
	       "Raises EOFError once the channel is ended and drained."),
	METHOD("loan_many", channel_loan_many, KEYWORDS, "($self, /, count, timeout=None)",
	       "Wait for one free slot, and return up to count that are ready."),
	METHOD("receive_many", channel_receive_many, KEYWORDS,
	       "($self, /, count, timeout=None, *, linger=0)",
	       "Wait for one message, then up to linger seconds for more, and return up to count."),
	METHOD("stack", channel_stack, KEYWORDS,
	       "($self, /, messages, key=None, *, to=None, device=None, stream=None)",
	       "Copy one array of each message, its value or value[key], into the rows of one array.\n\n"
	       "Returns the first rows of `to`, or else a new PyTorch tensor on the device, or else a\n"
	       "NumPy array. With a stream the copy is only queued."),
	METHOD("publish", channel_publish, KEYWORDS, "($self, /, messages, *, stream=None)",
	       "Publish loans in order, as Message.publish() does."),
	METHOD("release", channel_release, KEYWORDS, "($self, /, messages, *, stream=None)",
	       "Release messages or loans, as Message.release() does."),
	METHOD("upload", channel_upload, KEYWORDS, "($self, /, to, timeout=None, *, stream=None)",
	       "Wait for a message, and copy those that are ready to the rows of an array.\n\n"
	       "Returns them as receive_many() does. A queue's stay in hand until a `with` block\n"
	       "or release() ends them. With a stream the copy is only queued."),
	METHOD("download", channel_download, KEYWORDS,
	       "($self, /, source, timeout=None, *, stream=None)",
	       "Send each row of a GPU array as a message, and return how many were sent.\n\n"
	       "That is all of them, unless the timeout passes after the first. With a stream the\n"
	       "copy is only queued."),
	METHOD("send_async", channel_send_async, KEYWORDS,
	       "($self, /, data, timeout=None, *, meta=None)", "send(), for asyncio."),
	METHOD("loan_async", channel_loan_async, KEYWORDS,
	       "($self, /, timeout=None, *, size=None, shape=None, dtype=None, like=None)",
	       "loan(), for asyncio."),
	METHOD("call_async", channel_call_async, KEYWORDS,
	       "($self, /, data, timeout=None, *, meta=None)", "call(), for asyncio."),
	METHOD("receive_async", channel_receive_async, KEYWORDS, "($self, /, timeout=None)",
	       "receive(), for asyncio."),
	METHOD("receive_many_async", channel_receive_many_async, KEYWORDS,
	       "($self, /, count, timeout=None, *, linger=0)", "receive_many(), for asyncio."),
	METHOD("join", channel_join, KEYWORDS, "($self, /, role, *, skip=None, need_producer=None)",
	       "Become a 'producer' or a 'consumer' now, rather than on first use.\n\n"
	       "A broadcast keeps every message for a consumer from the moment it joins; with skip\n"
	       "it gets the newest and holds nobody back. With need_producer, receiving raises\n"
	       "ConnectionResetError once the channel is empty and its last producer has died."),
	METHOD("wait_for_consumers", channel_wait_for_consumers, KEYWORDS,
	       "($self, /, count=1, timeout=None)", "Wait until that many consumers have joined."),
	METHOD("failed", channel_failed, METH_NOARGS, "($self, /)",
	       "Return the messages that were set aside, the oldest first."),
	METHOD("fileno", channel_fileno, KEYWORDS, "($self, role='consumer', /)",
	       "Join, and return a descriptor that is readable when a receive or loan may succeed."),
	METHOD("pin", channel_pin, METH_NOARGS, "($self, /)",
	       "Pin all slots for DMA in this process, and return self."),
	METHOD("export_dmabuf", channel_export_dmabuf, KEYWORDS, "($self, /, *, readonly=False)",
	       "Return a dma-buf file descriptor for all slots. Needs a device pool."),
	METHOD("flush", channel_flush, METH_NOARGS, "($self, /)",
	       "Wait for the publishes and releases that are still behind the GPU."),
	METHOD("end", channel_end, METH_NOARGS, "($self, /)",
	       "End the channel for all: sending fails, and so does receiving once it is drained."),
	METHOD("info", channel_info, METH_NOARGS, "($self, /)", "Return a snapshot of its counts."),
	METHOD("close", channel_close, METH_NOARGS, "($self, /)",
	       "Leave the channel. Loans go back unsent, and a queue's messages to other consumers."),
	METHOD("_find_arrays", channel_find_arrays, KEYWORDS, "($self, messages, key, /)",
	       "Return each message's array, and whether all are contiguous and of one layout."),
	METHOD("_stack", channel_stack_views, KEYWORDS, "($self, messages, views, to, stream, /)",
	       "Copy a contiguous view of each message to a row."),
	METHOD("_extend_batch", channel_extend_batch, KEYWORDS, "($self, batch, count, /)",
	       "Add ready messages to the list, up to count, and return whether it is complete."),
	METHOD("_start_call", channel_start_call, KEYWORDS, "($self, data, meta, /)",
	       "Send a request if there is room for it now, and return its _Call."),
	METHOD("_finished_calls", channel_finished_calls, METH_NOARGS, "($self, /)",
	       "Return the ids of the calls whose result is ready."),
	METHOD("_caller_fileno", channel_caller_fileno, METH_NOARGS, "($self, /)",
	       "Return a descriptor that is readable until _finished_calls() is empty."),
	METHOD("_oldest_unclaimed", channel_oldest_unclaimed, METH_NOARGS, "($self, /)",
	       "Return a number for the oldest message that is only a task's result, or None."),
	METHOD("_list_failed", channel_list_failed, METH_NOARGS, "($self, /)",
	       "Return (ref, length, sequence, timestamp, deliveries, meta) for each set aside."),
	METHOD("_resend", channel_resend, KEYWORDS, "($self, ref, timeout, /)",
	       "Send a message that was set aside again."),
	METHOD("_discard", channel_discard, METH_O, "($self, ref, /)",
	       "Free a message that was set aside."),
	METHOD("__enter__", return_self, METH_NOARGS, "($self, /)", "Return self."),
	METHOD("__exit__", channel_close, METH_VARARGS, "($self, /, *exception)",
	       "Close the channel."),
	METHOD("__copy__", copy_handle, METH_NOARGS, "($self, /)", "Return another handle on it."),
	METHOD("__reduce__", channel_reduce, METH_NOARGS, "($self, /)", "Pickle by reference."),
	{ 0 },
};

static PyType_Slot slots[] = {
	{ Py_tp_doc,
	  "A ring of slots that pass from process to process with no copy.\n\n"
	  "Timeouts are seconds: None waits for ever and 0 tries once. Iterating, with\n"
	  "`for` or `async for`, treats each turn as a `with` block, until the channel ends." },
	{ Py_tp_dealloc, channel_dealloc },
	{ Py_tp_repr, channel_repr },
	{ Py_tp_iter, channel_iterate },
	{ Py_am_aiter, channel_iterate },
	{ Py_tp_getset, properties },
	{ Py_tp_methods, methods },
	{ 0 },
};

PyType_Spec channel_spec = { "gpushare.Channel", sizeof(struct channel), 0, SEALED, slots };
