// SPDX-License-Identifier: MIT
/* Other libraries' memory, and copies between it and a View. */
#include "core.h"

#include <dlpack/dlpack.h>

/* For NumPy's arrays that have no format, such as records with a date among their fields. */
static bool dtype_has_objects(PyObject *memory)
{
	PyObject *dtype = PyObject_GetAttrString(memory, "dtype");
	PyObject *answer = dtype ? PyObject_GetAttrString(dtype, "hasobject") : NULL;
	bool holds = answer == Py_True;

	PyErr_Clear();
	Py_XDECREF(answer);
	Py_XDECREF(dtype);
	return holds;
}

/* Whether the items of @memory are, or hold, pointers to Python objects. */
static bool holds_objects(PyObject *memory)
{
	bool is_name = false, holds = false;
	Py_buffer buffer;

	if (PyObject_GetBuffer(memory, &buffer, PyBUF_FULL_RO)) {
		PyErr_Clear();
		return dtype_has_objects(memory);
	}
	/* A field's name stands between colons. */
	for (const char *code = buffer.format ?: ""; *code; code++) {
		is_name ^= *code == ':';
		holds |= *code == 'O' && !is_name;
	}
	PyBuffer_Release(&buffer);
	return holds;
}

static int from_buffer(struct foreign *foreign, PyObject *memory, bool writable)
{
	Py_buffer *buffer = &foreign->buffer;

	/* No format is asked for, as NumPy has none to give for bfloat16. */
	if (PyObject_GetBuffer(memory, buffer, PyBUF_ND | (writable ? PyBUF_WRITABLE : 0)))
		return -1;
	foreign->data = buffer->buf;
	foreign->nbytes = buffer->len;
	foreign->rows = buffer->ndim > 1 ? buffer->shape[0] : 1;
	return 0;
}

/* The capsule is left unconsumed, so that dropping it frees the tensor. */
static int from_capsule(struct foreign *foreign, PyObject *capsule)
{
	DLManagedTensor *managed = PyCapsule_GetPointer(capsule, "dltensor");
	bool is_contiguous = true;
	DLTensor *tensor;
	int64_t items = 1;

	if (!managed)
		return -1;
	tensor = &managed->dl_tensor;
	for (int i = tensor->ndim - 1; i >= 0; i--) {
		if (tensor->strides && tensor->shape[i] > 1 && tensor->strides[i] != items)
			is_contiguous = false;
		items *= tensor->shape[i];
	}
	if (items && !is_contiguous)
		return fail(PyExc_ValueError, "the tensor is not contiguous: pass one that is");
	foreign->data = (char *)tensor->data + tensor->byte_offset;
	foreign->nbytes = items * tensor->dtype.bits * tensor->dtype.lanes / 8;
	foreign->rows = tensor->ndim > 1 ? tensor->shape[0] : 1;
	foreign->on_gpu =
		tensor->device.device_type != kDLCPU && tensor->device.device_type != kDLCUDAHost;
	foreign->capsule = Py_NewRef(capsule);
	return 0;
}

int foreign_get(struct foreign *foreign, PyObject *memory, bool writable, struct stream stream)
{
	PyObject *exported;
	int result;

	*foreign = (struct foreign){ 0 };
	if (stream.handle == GPUSHARE_NO_STREAM)
		return fail(PyExc_ValueError, "a copy needs a stream, or None to wait for it");
	if (PyObject_CheckBuffer(memory)) {
		result = from_buffer(foreign, memory, writable);
		PyErr_Clear();
		if ((result || foreign->buffer.itemsize >= SIZEOF_VOID_P) &&
		    holds_objects(memory)) {
			foreign_put(foreign);
			return fail(
				PyExc_TypeError,
				"an array of Python objects holds only pointers: use a numeric dtype");
		}
		if (!result)
			return 0;
	}
	exported = call_python("_convert", "export", "(ONN)", memory, PyBool_FromLong(writable),
			       PyLong_FromVoidPtr(stream.handle));
	if (!exported)
		return -1;
	result = PyCapsule_CheckExact(exported) ? from_capsule(foreign, exported) :
						  from_buffer(foreign, exported, writable);
	Py_DECREF(exported);
	return result;
}

void foreign_put(struct foreign *foreign)
{
	PyBuffer_Release(&foreign->buffer);
	Py_CLEAR(foreign->capsule);
}

static int copy_by_gpu(const struct view *view, const struct foreign *other, bool into_view,
		       struct stream stream)
{
	struct gpushare_object *object = view->owner->object;
	int result = into_view ? gpushare_object_download(object, view->offset, other->data,
							  other->nbytes, stream.handle) :
				 gpushare_object_upload(object, view->offset, other->data,
							other->nbytes, stream.handle);

	return result || stream.given ? result : gpushare_stream_synchronize(NULL);
}

static void copy_by_cpu(char *data, const struct foreign *other, bool into_view)
{
	PyThreadState *state = other->nbytes > QUICK_COPY_MAX ? PyEval_SaveThread() : NULL;

	gpushare_copy(into_view ? data : other->data, into_view ? other->data : data,
		      other->nbytes);
	if (state)
		PyEval_RestoreThread(state);
}

static int copy(struct view *view, const struct foreign *other, bool into_view,
		struct stream stream)
{
	struct owner *owner = view->owner;
	int result;

	if (view_check(view) || (into_view && view_check_writable(view)))
		return -1;
	if (other->nbytes != (uint64_t)view->nbytes)
		return fail(PyExc_ValueError,
			    "the other side has %llu bytes, not %zd: use view() to copy a part",
			    (unsigned long long)other->nbytes, view->nbytes);
	if (!other->nbytes)
		return 0;
	owner_use(owner);
	result = owner_order(owner, stream);
	if (!result && view->device == HOST && !other->on_gpu && !stream.given)
		copy_by_cpu(view->data, other, into_view);
	else if (!result)
		result = check(WITHOUT_GIL(copy_by_gpu(view, other, into_view, stream)));
	/* An upload needs no such note: whoever overwrites its source orders that itself. */
	if (!result && into_view && stream.given)
		owner->copying = stream;
	owner_unuse(owner);
	return result;
}

int view_read(struct view *view, void *host)
{
	struct foreign other = { .data = host, .nbytes = view->nbytes };

	return copy(view, &other, false, (struct stream){ 0 });
}

int view_copy(struct view *view, PyObject *memory, bool into_view, struct stream stream)
{
	struct foreign other;
	int result;

	if (foreign_get(&other, memory, !into_view, stream))
		return -1;
	result = copy(view, &other, into_view, stream);
	foreign_put(&other);
	return result;
}
