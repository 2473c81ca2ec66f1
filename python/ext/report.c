// SPDX-License-Identifier: MIT
/* A pool's reports, as dicts and lists. */
#include "core.h"

int append_new(PyObject *list, PyObject *item)
{
	int result = item ? PyList_Append(list, item) : -1;

	Py_XDECREF(item);
	return result;
}

PyObject *pool_info(PyObject *self, NO_ARGUMENTS)
{
	static const char *const backings[] = {
		[GPUSHARE_BACKING_DEVICE] = "device",
		[GPUSHARE_BACKING_SHARED] = "shared",
		[GPUSHARE_BACKING_PRIVATE] = "private",
	};
	struct connection *connection = pool_connection(self);
	struct gpushare_pool_info info;
	PyObject *report = NULL;

	if (!connection)
		return NULL;
	if (!check(WITHOUT_GIL(gpushare_pool_get_info(connection->pool, &info))))
		report = Py_BuildValue(
			"{sO sk ss sk sk sk sk sk sk sk sI si}", "path", connection->path, "id",
			info.id, "backing", backings[info.backing], "size", info.size, "used",
			info.used, "available", info.available, "largest_free", info.largest_free,
			"page_size", info.page_size, "phys_addr", info.phys_addr, "objects",
			info.objects, "clients", info.clients, "node", info.node);
	connection_put(connection);
	return report;
}

static PyObject *describe_holders(const struct gpushare_holder *holders, size_t count)
{
	PyObject *list = PyList_New(0);

	for (size_t i = 0; list && i < count; i++)
		if (append_new(list,
			       Py_BuildValue("{si sN sN}", "pid", holders[i].pid, "command",
					     PyUnicode_FromFormat("%.16s", holders[i].command),
					     "pinned", PyBool_FromLong(holders[i].pinned))))
			Py_CLEAR(list);
	return list;
}

/* Runs inside a call that dropped the GIL. Returns 1 with an exception set, to end the listing. */
static int add_entry(const struct gpushare_object_info *info, const struct gpushare_holder *holders,
		     size_t holder_count, void *list)
{
	PyGILState_STATE state = PyGILState_Ensure();
	bool is_typed = info->dtype != GPUSHARE_BYTES;
	const char *kind = info->kind == GPUSHARE_KIND_CHANNEL ? "channel" :
			   info->kind == GPUSHARE_KIND_BOOKING ? "booking" :
								 "array";
	PyObject *entry =
		Py_BuildValue("{sN ss sk sk sz sN sN sN sN sN sN}", "name", from_name(info->name),
			      "kind", kind, "size", info->size, "offset", info->offset, "dtype",
			      is_typed ? gpushare_dtype_name(info->dtype) : NULL, "shape",
			      from_shape((const int64_t *)(is_typed ? info->shape : &info->size),
					 is_typed ? (int)info->ndim : 1),
			      "published", PyBool_FromLong(!(info->flags & GPUSHARE_UNPUBLISHED)),
			      "temporary", PyBool_FromLong(info->flags & GPUSHARE_TEMPORARY),
			      "removed", PyBool_FromLong(info->flags & GPUSHARE_REMOVED), "on_gpu",
			      PyBool_FromLong(info->flags & GPUSHARE_ON_GPU), "holders",
			      describe_holders(holders, holder_count));
	int stop = append_new(list, entry) || PyErr_CheckSignals();

	PyGILState_Release(state);
	return stop;
}

static int list_entries(struct gpushare_pool *pool, PyObject *list)
{
	return gpushare_pool_list(pool, add_entry, list);
}

static void add_fault(const char *fault, void *list)
{
	PyGILState_STATE state = PyGILState_Ensure();

	if (!PyErr_Occurred())
		append_new(list, PyUnicode_FromFormat("%s", fault));
	PyGILState_Release(state);
}

static int list_faults(struct gpushare_pool *pool, PyObject *list)
{
	int result = gpushare_pool_check(pool, add_fault, list);

	return result == -EUCLEAN ? 0 : result;
}

static PyObject *gather(PyObject *self, int (*fill)(struct gpushare_pool *pool, PyObject *list))
{
	struct connection *connection = pool_connection(self);
	PyObject *list;

	if (!connection)
		return NULL;
	list = PyList_New(0);
	if (list && (check(WITHOUT_GIL(fill(connection->pool, list))) || PyErr_Occurred()))
		Py_CLEAR(list);
	connection_put(connection);
	return list;
}

PyObject *pool_list(PyObject *self, NO_ARGUMENTS)
{
	return gather(self, list_entries);
}

PyObject *pool_check(PyObject *self, NO_ARGUMENTS)
{
	return gather(self, list_faults);
}
