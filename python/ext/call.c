// SPDX-License-Identifier: MIT
/* The caller's side of a call. _Call is one that is under way, and dropping it cancels it. */
#include "call.h"

#include "errors.h"
#include "message.h"
#include "parcel.h"

struct call {
	PyObject ob_base;
	struct channel *channel;
	uint64_t id; /* 0 once it is over */
	unsigned int generation;
	struct gpushare_message reply;
};

PyTypeObject *call_type;

static void cancel(struct call *self)
{
	if (self->id && self->channel->handle && self->generation == fork_generation)
		gpushare_channel_call_cancel(self->channel->handle, self->id);
	self->id = 0;
}

static void call_dealloc(struct call *self)
{
	cancel(self);
	Py_DECREF(self->channel);
	instance_free(self);
}

static int send_request(struct call *self, struct parcel *parcel, const uint8_t *meta,
			int64_t timeout)
{
	struct gpushare_channel *handle = self->channel->handle;
	struct gpushare_message loan;
	int result;

	if (parcel_load(parcel, self->channel, &loan, timeout))
		return -1;
	memcpy(loan.meta, meta, sizeof(loan.meta));
	result = gpushare_channel_call_start(handle, &loan, GPUSHARE_NO_STREAM, &self->id);
	if (!check(result))
		return 0;
	self->id = 0;
	if (result != -EPIPE)
		MAY_FENCE(self->channel, gpushare_channel_release(handle, &loan, 1));
	return -1;
}

static struct call *start(struct channel *channel, PyObject *data, const uint8_t *meta,
			  int64_t timeout)
{
	struct parcel parcel;
	struct call *self;

	if (parcel_pack(&parcel, data))
		return NULL;
	self = channel_check(channel) ? NULL : instance_new(call_type);
	if (self) {
		self->channel = (struct channel *)Py_NewRef((PyObject *)channel);
		self->generation = fork_generation;
		channel_use(channel);
		if (send_request(self, &parcel, meta, timeout))
			Py_CLEAR(self);
		channel_unuse(channel);
	}
	parcel_clear(&parcel);
	return self;
}

static int try_wait(void *context, int64_t timeout)
{
	struct call *self = context;

	return gpushare_channel_call_wait(self->channel->handle, self->id, &self->reply, timeout);
}

/* The reply is released at once, since it keeps the request's slot. Its arrays live on as views. */
static PyObject *read_reply(struct call *self, bool is_error)
{
	struct message *reply = message_wrap(self->channel, &self->reply, false);
	PyObject *value;

	if (!reply)
		return NULL;
	reply->is_scoped = true;
	value = message_value_at(reply, NULL);
	message_drop(reply, RELEASE);
	Py_DECREF(reply);
	if (!value || !is_error)
		return value;
	return call_python("_messages", "raise_remote_error", "(N)", value);
}

/* Ends the call, whatever the result. */
static PyObject *finish(struct call *self, int64_t timeout)
{
	struct channel *channel = self->channel;
	PyObject *value = NULL;
	int result;

	if (channel_check(channel))
		return NULL;
	if (!self->id)
		return PyErr_Format(PyExc_ValueError, "the call is over");
	channel_use(channel);
	result = channel_run(channel, try_wait, self, timeout, true);
	if (result >= 0)
		self->id = 0;
	if (!check(result))
		value = read_reply(self, result == GPUSHARE_REPLY_ERROR);
	cancel(self);
	channel_unuse(channel);
	return value;
}

PyObject *channel_call(struct channel *self, ARGUMENTS)
{
	uint8_t meta[GPUSHARE_META_SIZE] = { 0 };
	int64_t timeout = GPUSHARE_FOREVER, deadline;
	PyObject *data = NULL, *value;
	struct call *call;

	if (PARSE("call", 1, 2, { "data", to_object, &data }, { "timeout", to_timeout, &timeout },
		  { "meta", to_meta, meta }))
		return NULL;
	deadline = timeout > 0 ? monotonic_ns() + timeout : 0;
	call = start(self, data, meta, timeout);
	if (!call)
		return NULL;
	if (deadline)
		timeout = Py_MAX(deadline - monotonic_ns(), 1);
	value = finish(call, timeout);
	Py_DECREF(call);
	return value;
}

PyObject *channel_start_call(struct channel *self, ARGUMENTS)
{
	uint8_t meta[GPUSHARE_META_SIZE] = { 0 };
	PyObject *data = NULL;

	if (PARSE("_start_call", 2, 2, { "data", to_object, &data }, { "meta", to_meta, meta }))
		return NULL;
	return (PyObject *)start(self, data, meta, 0);
}

PyObject *channel_finished_calls(struct channel *self, NO_ARGUMENTS)
{
	uint64_t *ids = channel_check(self) ? NULL : PyMem_Calloc(self->layout.slots, sizeof(*ids));
	PyObject *list;
	int count;

	if (!ids)
		return PyErr_Occurred() ? NULL : PyErr_NoMemory();
	channel_use(self);
	count = MAY_FENCE(self, gpushare_channel_call_poll(self->handle, ids, self->layout.slots));
	list = count != -EAGAIN && check(count) ? NULL : PyList_New(0);
	channel_unuse(self);
	for (int i = 0; list && i < count; i++)
		if (append_new(list, PyLong_FromUnsignedLongLong(ids[i])))
			Py_CLEAR(list);
	PyMem_Free(ids);
	return list;
}

PyObject *channel_caller_fileno(struct channel *self, NO_ARGUMENTS)
{
	return channel_check(self) ?
		       NULL :
		       from_result(gpushare_channel_fd(self->handle, GPUSHARE_CALLER));
}

static PyObject *call_result(struct call *self, NO_ARGUMENTS)
{
	return finish(self, 0);
}

static PyObject *call_cancel(struct call *self, NO_ARGUMENTS)
{
	cancel(self);
	return Py_NewRef(Py_None);
}

static PyObject *get_id(struct call *self, GETTER)
{
	return PyLong_FromUnsignedLongLong(self->id);
}

static PyGetSetDef properties[] = {
	PROPERTY("id", get_id, "Its number in Channel._finished_calls(); 0 once it is over."),
	{ 0 },
};

static PyMethodDef methods[] = {
	METHOD("result", call_result, METH_NOARGS, "($self, /)",
	       "End the call: return its reply, or raise TimeoutError if there is none yet."),
	METHOD("cancel", call_cancel, METH_NOARGS, "($self, /)",
	       "End the call, unless it is over."),
	{ 0 },
};

static PyType_Slot slots[] = {
	{ Py_tp_doc, "A request whose reply has not been read." },
	{ Py_tp_dealloc, call_dealloc },
	{ Py_tp_getset, properties },
	{ Py_tp_methods, methods },
	{ 0 },
};

PyType_Spec call_spec = { "gpushare._Call", sizeof(struct call), 0, SEALED, slots };
