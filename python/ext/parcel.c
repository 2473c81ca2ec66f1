// SPDX-License-Identifier: MIT
/* Any value on its way into a message. */
#include "parcel.h"

#include "copy.h"
#include "errors.h"
#include "message.h"

static int pack_memory(struct parcel *parcel, PyObject *value)
{
	int result = foreign_get(&parcel->memory, value, false, (struct stream){ 0 });

	parcel->size = parcel->memory.nbytes;
	return result;
}

static void set_index(struct parcel *parcel, PyObject *blob, uint64_t data_size)
{
	parcel->blob = Py_NewRef(blob);
	parcel->index =
		(struct gpushare_index){ PyBytes_AsString(blob), PyBytes_Size(blob), data_size };
}

/* A message that is sent on keeps its shape. */
static int pack_message(struct parcel *parcel, struct message *message)
{
	PyObject *blob = message_copy_index(message);

	if (!blob)
		return -1;
	if (blob != Py_None)
		set_index(parcel, blob, message->view.nbytes);
	Py_DECREF(blob);
	return pack_memory(parcel, (PyObject *)message);
}

static int pack_in_python(struct parcel *parcel, PyObject *value)
{
	PyObject *planned = call_python("_messages", "plan", "(O)", value), *blob, *plan;
	int result = -1;

	if (planned && PyArg_ParseTuple(planned, "OkO", &blob, &parcel->size, &plan)) {
		if (blob != Py_None)
			set_index(parcel, blob, parcel->size);
		parcel->plan = plan == Py_None ? NULL : Py_NewRef(plan);
		result = parcel->plan ? 0 : pack_memory(parcel, value);
	}
	Py_XDECREF(planned);
	return result;
}

static int pack(struct parcel *parcel, PyObject *value)
{
	int is_simple;

	if (PyBytes_CheckExact(value) || PyByteArray_CheckExact(value) || PyMemoryView_Check(value))
		return pack_memory(parcel, value);
	if (Py_TYPE(value) == message_type)
		return pack_message(parcel, (struct message *)value);
	is_simple = simple_tree_plan(&parcel->tree, value);
	if (is_simple > 0) {
		parcel->index = parcel->tree.index;
		parcel->size = parcel->index.data_size;
		return 0;
	}
	return is_simple ?: pack_in_python(parcel, value);
}

int parcel_pack(struct parcel *parcel, PyObject *value)
{
	*parcel = (struct parcel){ 0 };
	if (!pack(parcel, value))
		return 0;
	parcel_clear(parcel);
	return -1;
}

void parcel_clear(struct parcel *parcel)
{
	foreign_put(&parcel->memory);
	simple_tree_clear(&parcel->tree);
	Py_CLEAR(parcel->blob);
	Py_CLEAR(parcel->plan);
}

static int write_plan(struct parcel *parcel, struct channel *channel, struct gpushare_message *loan)
{
	struct payload *payload = payload_new(&payload_ops, channel, loan, WRITABLE);
	int result;

	if (!payload)
		return -1;
	result = discard(PyObject_CallMethod(parcel->plan, "fill", "O", payload));
	owner_close(&payload->owner);
	Py_DECREF(payload);
	return result;
}

static int fill(struct channel *channel, struct gpushare_message *loan,
		const struct gpushare_piece *pieces, size_t count, bool needs_gpu)
{
	int result = gpushare_channel_fill(channel->handle, loan, pieces, count, NULL);

	return result || !needs_gpu ? result : gpushare_stream_synchronize(NULL);
}

int parcel_write(struct parcel *parcel, struct channel *channel, struct gpushare_message *loan)
{
	struct gpushare_piece whole = { .size = parcel->size,
					.source = (uintptr_t)parcel->memory.data,
					.flags = parcel->memory.on_gpu ? GPUSHARE_ON_GPU : 0 };
	const struct gpushare_piece *pieces = parcel->tree.builder ? parcel->tree.pieces : &whole;
	size_t count = parcel->tree.builder ? parcel->tree.count : 1;
	bool needs_gpu = parcel->memory.on_gpu || channel->device != HOST;

	loan->length = parcel->size;
	if (!parcel->size)
		return 0;
	if (parcel->plan)
		return write_plan(parcel, channel, loan);
	if (needs_gpu || parcel->size > QUICK_COPY_MAX)
		return check(WITHOUT_GIL(fill(channel, loan, pieces, count, needs_gpu)));
	for (size_t i = 0; i < count; i++)
		gpushare_copy((char *)loan->data + pieces[i].offset,
			      (const void *)(uintptr_t)pieces[i].source, pieces[i].size);
	return 0;
}

struct request {
	struct channel *channel;
	struct gpushare_message *loan;
	uint64_t size;
	const struct gpushare_index *index;
};

static int try_loan(void *context, int64_t timeout)
{
	struct request *r = context;

	return gpushare_channel_loan_sized(r->channel->handle, r->loan, r->size, r->index, timeout);
}

int loan_sized(struct channel *channel, struct gpushare_message *loan, uint64_t size,
	       const struct gpushare_index *index, int64_t timeout)
{
	/* A message that does not fit its slot may need new memory, which takes a while. */
	bool is_quick = size <= Py_MAX(channel->layout.slot_stride, QUICK_COPY_MAX);

	return check(channel_run(channel, try_loan, &(struct request){ channel, loan, size, index },
				 timeout, is_quick));
}

int parcel_load(struct parcel *parcel, struct channel *channel, struct gpushare_message *loan,
		int64_t timeout)
{
	if (loan_sized(channel, loan, parcel->size, parcel_index(parcel), timeout))
		return -1;
	if (!parcel_write(parcel, channel, loan))
		return 0;
	MAY_FENCE(channel, gpushare_channel_release(channel->handle, loan, 1));
	return -1;
}
