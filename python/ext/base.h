/* SPDX-License-Identifier: MIT */
/*
 * What every file of gpushare._core shares. The GIL guards every field in the extension. A function
 * that returns int gives 0, or -1 with an exception set.
 *
 * Calls between files go one way. Where a type's methods need files that in turn need the type, X.c
 * has the state and X_type.c has the methods.
 *
 * Do not use Py_RETURN_NONE and the like: built on Python 3.12, they drop a reference on 3.11.
 */
#ifndef GPUSHARE_PYTHON_BASE_H
#define GPUSHARE_PYTHON_BASE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <errno.h>
#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpushare.h"

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

#define ARGUMENTS PyObject *const *args, Py_ssize_t nargs, PyObject *kwnames
#define NO_ARGUMENTS PyObject *Py_UNUSED(unused) /* NOLINT(bugprone-macro-parentheses) */
#define GETTER void *Py_UNUSED(closure) /* NOLINT(bugprone-macro-parentheses) */

#define METHOD(name, function, flags, signature, doc)                 \
	{                                                             \
		name, (PyCFunction)(void (*)(void))(function), flags, \
			name signature "\n--\n\n" doc                 \
	}
#define KEYWORDS (METH_FASTCALL | METH_KEYWORDS)
#define PROPERTY(name, get, doc)                     \
	{                                            \
		name, (getter)(get), NULL, doc, NULL \
	}
#define SEALED (Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION)

#define WITHOUT_GIL(call)                                    \
	({                                                   \
		PyThreadState *state_ = PyEval_SaveThread(); \
		int result_ = (call);                        \
		PyEval_RestoreThread(state_);                \
		result_;                                     \
	})

/* Grows in each forked child, which inherits no loans, messages or bookings. */
extern unsigned int fork_generation;

void *instance_new(PyTypeObject *type);
void instance_free(void *self);
PyObject *module_attribute(const char *module, const char *name);
PyObject *return_self(PyObject *self, PyObject *unused);
/* __copy__: another handle on the same thing, as a pickle gives. */
PyObject *copy_handle(PyObject *self, PyObject *unused);
/* Calls a function of the package's Python modules, as PyObject_CallFunction() does. */
PyObject *call_python(const char *module, const char *function, const char *format, ...);
/* Drops a result that is not needed. Returns -1 if it is NULL. */
int discard(PyObject *result);
/* Appends @item and drops the reference to it. @item is NULL if making it failed. */
int append_new(PyObject *list, PyObject *item);

#endif
