// SPDX-License-Identifier: MIT
/* Channel's methods that copy between messages and the rows of an array. */
#include "rows.h"

#include "errors.h"
#include "foreign.h"
#include "message.h"
#include "transfer.h"

struct transfer {
	struct channel *channel;
	struct gpushare_message *headers;
	size_t count, done;
	struct foreign memory;
	struct stream stream;
};

/* Gets hold of @memory and of the channel, until end_copy(). */
static int begin_copy(struct transfer *transfer, PyObject *memory, bool writable)
{
	if (foreign_get(&transfer->memory, memory, writable, transfer->stream))
		return -1;
	if (channel_check(transfer->channel)) {
		foreign_put(&transfer->memory);
		return -1;
	}
	channel_use(transfer->channel);
	return 0;
}

static void end_copy(struct transfer *transfer)
{
	channel_flush_at_exit(transfer->channel->object, transfer->stream);
	channel_unuse(transfer->channel);
	foreign_put(&transfer->memory);
}

static uint64_t row_size(const struct transfer *transfer)
{
	return transfer->memory.nbytes / transfer->count;
}

/* A call that was given no stream returns only when its copy is done. */
static int wait_for_copy(struct transfer *t)
{
	if (t->stream.given)
		return 0;
	return gpushare_stream_synchronize(NULL) ?: gpushare_channel_flush(t->channel->handle);
}

/* Sends as many rows as there is room for, and reports a timeout until all are sent. */
static int try_download(void *context, int64_t timeout)
{
	struct transfer *t = context;
	int count;

	while (t->done < t->count) {
		count = gpushare_channel_download(t->channel->handle, t->headers + t->done,
						  t->count - t->done,
						  (char *)t->memory.data + t->done * row_size(t),
						  row_size(t), t->stream.handle, timeout);
		if (count < 0)
			return count;
		t->done += count;
	}
	return 0;
}

static int download(struct transfer *transfer, int64_t timeout)
{
	int result;

	for (size_t i = 0; i < transfer->count; i++)
		transfer->headers[i].length = row_size(transfer);
	result = channel_run(transfer->channel, try_download, transfer, timeout, false);
	if (!transfer->done)
		return check(result);
	if (!is_timeout(result) && check(result)) {
		WITHOUT_GIL(wait_for_copy(transfer));
		return -1;
	}
	return check(WITHOUT_GIL(wait_for_copy(transfer)));
}

static int try_upload(void *context, int64_t timeout)
{
	struct transfer *t = context;

	return gpushare_channel_receive_rows(
		t->channel->handle, t->headers, t->count, t->memory.data, row_size(t),
		t->memory.on_gpu ? t->stream.handle : GPUSHARE_NO_STREAM, timeout);
}

/* Nothing goes back to a broadcast, so its producers need not wait for the work on the rows. */
static int release_uploaded(struct transfer *t, PyObject *list, int count)
{
	struct stream stream =
		t->stream.given ? t->stream :
				  (struct stream){ .given = true, .handle = GPUSHARE_NO_STREAM };
	struct message **messages = PyMem_Calloc(count, sizeof(struct message *));
	int result;

	if (!messages)
		return fail(PyExc_MemoryError, "out of memory");
	for (int i = 0; i < count; i++)
		messages[i] = (struct message *)PyList_GetItem(list, i);
	result = messages_release(t->channel, messages, count, stream);
	PyMem_Free(messages);
	return result;
}

static PyObject *upload_rows(struct transfer *t, int64_t timeout)
{
	int count = channel_receive_by(t->channel, try_upload, t, timeout, false);
	PyObject *list;
	int waited = 0;

	receipts++;
	if (check_input(count))
		return NULL;
	if (t->memory.on_gpu && !t->stream.given)
		waited = WITHOUT_GIL(gpushare_stream_synchronize(NULL));
	if (check(waited)) {
		gpushare_channel_put_back(t->channel->handle, t->headers, count);
		return NULL;
	}
	list = messages_wrap_all(t->channel, t->headers, count, false);
	for (int i = 0; list && i < count; i++)
		((struct message *)PyList_GetItem(list, i))->was_seen = true;
	if (list && t->channel->layout.mode != GPUSHARE_QUEUE && release_uploaded(t, list, count))
		Py_CLEAR(list);
	return list;
}

static PyObject *rows_method(struct channel *self, ARGUMENTS, bool uploads)
{
	struct transfer transfer = { .channel = self };
	struct gpushare_message one = { 0 };
	int64_t timeout = GPUSHARE_FOREVER;
	PyObject *memory = NULL, *result = NULL;

	if (PARSE(uploads ? "upload" : "download", 1, 2,
		  { uploads ? "to" : "source", to_object, &memory },
		  { "timeout", to_timeout, &timeout }, { "stream", to_stream, &transfer.stream }) ||
	    begin_copy(&transfer, memory, uploads))
		return NULL;
	transfer.count = transfer.memory.rows;
	if (!(uploads || transfer.memory.on_gpu) || !transfer.count)
		fail(PyExc_ValueError, "expected %s array with one or more rows",
		     uploads ? "an" : "a GPU");
	else
		transfer.headers = headers_get(transfer.count, &one);
	if (transfer.headers && uploads)
		result = upload_rows(&transfer, timeout);
	else if (transfer.headers && !download(&transfer, timeout))
		result = PyLong_FromSize_t(transfer.done);
	headers_put(transfer.headers, &one);
	end_copy(&transfer);
	return result;
}

PyObject *channel_upload(struct channel *self, ARGUMENTS)
{
	return rows_method(self, args, nargs, kwnames, true);
}

PyObject *channel_download(struct channel *self, ARGUMENTS)
{
	return rows_method(self, args, nargs, kwnames, false);
}

static PyObject *array_at(PyObject *message, Py_ssize_t position, PyObject *key, PyObject *path)
{
	PyObject *value;

	if (Py_TYPE(message) != message_type)
		return PyErr_Format(PyExc_TypeError, "expected a Message, not %R",
				    Py_TYPE(message));
	value = message_value_at((struct message *)message, path);
	if (!value &&
	    (PyErr_ExceptionMatches(PyExc_LookupError) || PyErr_ExceptionMatches(PyExc_TypeError)))
		return PyErr_Format(PyExc_ValueError, "message %zd of the batch has no %R",
				    position, key);
	if (value && Py_TYPE(value) != view_type) {
		fail(PyExc_ValueError, "message %zd of the batch has %R there, not an array",
		     position, Py_TYPE(value));
		Py_CLEAR(value);
	}
	return value;
}

static bool is_like(const struct view *view, const struct view *first)
{
	return !view->is_scattered && view->dtype == first->dtype &&
	       view->shape.ndim == first->shape.ndim &&
	       !memcmp(view->shape.sizes, first->shape.sizes,
		       view->shape.ndim * sizeof(*view->shape.sizes));
}

PyObject *channel_find_arrays(struct channel *Py_UNUSED(self), ARGUMENTS)
{
	PyObject *messages = NULL, *key = NULL, *path, *views;
	bool are_alike = true;

	if (PARSE("_find_arrays", 2, 2, { "messages", to_object, &messages },
		  { "key", to_object, &key }))
		return NULL;
	if (!PyTuple_Check(messages))
		return PyErr_Format(PyExc_TypeError, "expected a tuple of messages");
	path = PyTuple_Check(key) ? Py_NewRef(key) : PyTuple_Pack(key != Py_None, key);
	views = path ? PyTuple_New(PyTuple_Size(messages)) : NULL;
	for (Py_ssize_t i = 0; views && i < PyTuple_Size(messages); i++) {
		PyObject *view = array_at(PyTuple_GetItem(messages, i), i, key, path);

		if (!view || PyTuple_SetItem(views, i, view))
			Py_CLEAR(views);
		else
			are_alike &= is_like((struct view *)view,
					     (struct view *)PyTuple_GetItem(views, 0));
	}
	Py_XDECREF(path);
	return views ? Py_BuildValue("(NN)", views, PyBool_FromLong(are_alike)) : NULL;
}

/* Each view is an array of the message at the same position, and is as large as a row. */
static int find_offsets(struct message **messages, PyObject *views, struct transfer *t,
			uint64_t *offsets)
{
	for (size_t i = 0; i < t->count; i++) {
		struct view *view = (struct view *)PyTuple_GetItem(views, (Py_ssize_t)i);

		if (!view)
			return -1;
		if (!PyObject_TypeCheck((PyObject *)view, view_type) ||
		    view->owner != messages[i]->view.owner || view->is_scattered ||
		    view->nbytes * t->count != t->memory.nbytes)
			return fail(PyExc_ValueError, "message %zu does not fit its row", i);
		offsets[i] = view->offset - messages[i]->view.offset;
		t->headers[i] = messages[i]->header;
	}
	return 0;
}

static int stack(struct transfer *t, const uint64_t *offsets)
{
	bool needs_gpu = t->memory.on_gpu;
	int result = gpushare_channel_stack(t->channel->handle, t->headers, t->count, offsets,
					    row_size(t), t->memory.data,
					    needs_gpu ? t->stream.handle : GPUSHARE_NO_STREAM);

	return result < 0 || !needs_gpu || t->stream.given ? result :
							     gpushare_stream_synchronize(NULL);
}

PyObject *channel_stack_views(struct channel *self, ARGUMENTS)
{
	struct transfer transfer = { .channel = self };
	PyObject *tuple = NULL, *views = NULL, *to = NULL;
	struct message **messages;
	uint64_t *offsets;
	int result = -1;

	if (PARSE("_stack", 4, 4, { "messages", to_object, &tuple }, { "views", to_object, &views },
		  { "to", to_object, &to }, { "stream", to_stream, &transfer.stream }))
		return NULL;
	if (!PyTuple_Check(tuple) || !PyTuple_Size(tuple))
		return PyErr_Format(PyExc_TypeError, "expected a tuple of one or more messages");
	if (begin_copy(&transfer, to, true))
		return NULL;
	transfer.count = PyTuple_Size(tuple);
	transfer.headers = PyMem_Calloc(transfer.count, sizeof(*transfer.headers));
	offsets = PyMem_Calloc(transfer.count, sizeof(*offsets));
	messages = transfer.headers && offsets ? messages_from_tuple(self, tuple, false) :
						 (void *)PyErr_NoMemory();
	if (messages && !find_offsets(messages, views, &transfer, offsets))
		result = check(WITHOUT_GIL(stack(&transfer, offsets)));
	PyMem_Free(messages);
	PyMem_Free(offsets);
	PyMem_Free(transfer.headers);
	end_copy(&transfer);
	return none_unless_failed(result);
}
