/* SPDX-License-Identifier: MIT */
/*
 * gpushare._core. The GIL guards every field here. A function that returns int gives 0, or -1 with
 * an exception set.
 * Py_RETURN_NONE and its kin are avoided: built on Python 3.12 they drop a reference on 3.11.
 */
#ifndef GPUSHARE_PYTHON_CORE_H
#define GPUSHARE_PYTHON_CORE_H

#define Py_LIMITED_API 0x030b0000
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

/* ---- Defining types ---- */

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

extern PyType_Spec pool_spec, view_spec, array_spec, message_spec, channel_spec, fence_spec,
	booking_spec, iterator_spec;
extern PyTypeObject *pool_type, *view_type, *array_type, *message_type, *channel_type, *fence_type,
	*booking_type, *iterator_type;

/* Grows in each forked child, which inherits no loans, messages or bookings. */
extern unsigned int fork_generation;

void *instance_new(PyTypeObject *type);
void instance_free(void *self);
PyObject *module_attribute(const char *module, const char *name);
PyObject *return_self(PyObject *self, PyObject *unused);
/* __copy__: another handle on the same thing, as a pickle gives. */
PyObject *copy_handle(PyObject *self, PyObject *unused);
/* Calls a function of the package's Python half, as PyObject_CallFunction() does. */
PyObject *call_python(const char *module, const char *function, const char *format, ...);

/* ---- Arguments ---- */

struct parameter {
	const char *name;
	int (*convert)(PyObject *value, void *out); /* not called for an absent argument */
	void *out;
};

int parse(ARGUMENTS, const char *function, int required, int positional,
	  const struct parameter *parameters, int count);

/* Parses the enclosing function's ARGUMENTS. The first @positional parameters need no keyword. */
#define PARSE(function, required, positional, ...)                                                \
	({                                                                                        \
		const struct parameter list_[] = { __VA_ARGS__ };                                 \
		parse(args, nargs, kwnames, function, required, positional, list_, COUNT(list_)); \
	})

#define HOST (-1) /* in place of a CUDA device */

/* Sets the device in a call's options, and returns the flag that goes with it. */
static inline uint32_t place(int32_t device, int32_t *option)
{
	*option = device == HOST ? 0 : device;
	return device == HOST ? 0 : GPUSHARE_ON_GPU;
}

struct path {
	const char *text; /* NULL for None */
	char storage[PATH_MAX];
};

struct stream {
	bool given;
	void *handle;
};

struct shape {
	int ndim;
	int64_t sizes[GPUSHARE_DIMS_MAX];
};

int to_object(PyObject *value, void *borrowed);
int to_optional(PyObject *value, void *borrowed); /* None is NULL */
int to_bool(PyObject *value, void *flag);
int to_text(PyObject *value, void *borrowed);
int to_name(PyObject *value, void *borrowed); /* None is NULL */
int to_path(PyObject *value, void *path);
int to_size(PyObject *value, void *uint64);
int to_count(PyObject *value, void *uint32);
int to_timestamp(PyObject *value, void *uint64);
int to_fd(PyObject *value, void *fd);
int to_device(PyObject *value, void *int32);
int to_timeout(PyObject *value, void *int64);
int to_stream(PyObject *value, void *stream);
int to_dtype(PyObject *value, void *dtype);
int to_shape(PyObject *value, void *shape);
int to_meta(PyObject *value, void *meta);
int to_ref(PyObject *value, void *ref);

/* Takes over @item, which is NULL if making it failed. */
int append_new(PyObject *list, PyObject *item);
PyObject *from_name(const char *name);
PyObject *from_device(int device);
PyObject *from_shape(const int64_t *sizes, int ndim);

/* ---- Errors and waits ---- */

/* In place of a library call's result: an exception is set already. */
#define RAISED INT_MIN

/* Raises the library's last error, if @result is one. */
int check(int result);
PyObject *from_result(int result); /* the library's: an int, or an exception */
PyObject *none_unless_failed(int result);
int fail(PyObject *type, const char *format, ...);
int fail_with_errno(int number); /* an OSError with the library's last message */

/*
 * Repeats @attempt without the GIL until it succeeds or @timeout passes, running signal handlers
 * meanwhile. Gives up if @closed, which may be NULL, turns true. Returns the attempt's result, or
 * RAISED. Tell failures apart by that: a handler may raise any exception, TimeoutError included.
 */
int wait_for(int (*attempt)(void *context, int64_t timeout), void *context, int64_t timeout,
	     const bool *closed);

static inline bool is_timeout(int result)
{
	return result == -EAGAIN || result == -ETIMEDOUT;
}

/* Waits for all GPU work that this process has queued so far. */
int wait_for_gpu(void);

/* ---- Pools ---- */

/* This process's one handle on a pool, shared by all Pools, Arrays and Channels of it. */
struct connection {
	struct connection *next;
	struct gpushare_pool *pool;
	PyObject *path; /* absolute, or None */
	PyObject *route; /* made on first use */
	size_t users;
};

/* A finalizer dropped memory that the GPU reaches. Closing any pool would collect it, and block. */
extern bool has_garbage;

struct pool {
	PyObject ob_base;
	struct connection *connection; /* NULL once closed */
};

/* Takes over @pool. The caller is a user of the result. */
struct connection *connection_adopt(struct gpushare_pool *pool);
struct connection *connection_find(uint64_t id);
struct connection *connection_get(struct connection *connection);
void connection_put(struct connection *connection);
void connection_collect(struct connection *connection);
/* Collects garbage and closes those that have no users. Blocks, so it is not for finalizers. */
void connections_sweep(void);
/* Returns what stands for the pool in a pickle. */
PyObject *connection_route(struct connection *connection);
/* What __reduce__ returns: a call of @loader with a reference that carries a ticket. */
PyObject *reduce_object(const char *loader, struct connection *connection,
			struct gpushare_object *object, bool read_only);

PyObject *pool_wrap(struct connection *connection);
/* The caller is a user of the result. NULL if @pool is closed, or no Pool. */
struct connection *pool_connection(PyObject *pool);

/* Returns a new list, once @fill has filled it. */
PyObject *pool_gather(PyObject *self, int (*fill)(struct gpushare_pool *pool, PyObject *list));
PyObject *pool_info(PyObject *self, PyObject *unused);
PyObject *pool_list(PyObject *self, PyObject *unused);
PyObject *pool_check(PyObject *self, PyObject *unused);
PyObject *pool_array(PyObject *self, ARGUMENTS);
PyObject *pool_create(PyObject *self, ARGUMENTS);
PyObject *pool_put(PyObject *self, ARGUMENTS);
PyObject *pool_open(PyObject *self, ARGUMENTS);
PyObject *pool_channel(PyObject *self, ARGUMENTS);
PyObject *book(PyObject *module, ARGUMENTS);

/* ---- Views ---- */

enum access {
	WRITABLE,
	SHARED, /* other consumers read it too, but a write would go through */
	PROTECTED, /* a write would fault */
};

struct view {
	PyObject ob_base;
	struct owner *owner; /* used by this view, unless they are one and the same */
	char *data;
	uint64_t offset; /* in the owner's object */
	Py_ssize_t nbytes;
	enum gpushare_dtype dtype;
	enum access access;
	bool unguarded; /* exported as writable, whatever its access */
	int device;
	struct shape shape;
	int64_t strides[GPUSHARE_DIMS_MAX]; /* set only in the View that a buffer holds */
};

/* An Array or a Message: the view that holds the memory. */
struct owner {
	struct view view;
	struct gpushare_object *object; /* NULL once let go */
	/* Gives the memory up when closed and unused. A finalizer must not block or call CUDA. */
	int (*let_go)(struct owner *owner, bool finalizer);
	size_t users; /* other views, and calls that run without the GIL */
	size_t views; /* those of the users that are not calls */
	bool closed;
	bool lent; /* to a consumer that never says when it is done */
	struct stream copying; /* the stream of a copy that may still run */
};

/* A use keeps the memory and holds a reference. */
void owner_use(struct owner *owner);
void owner_unuse(struct owner *owner);
int owner_close(struct owner *owner);
/* Orders @stream, or the host if none is given, behind a copy that may still run. */
int owner_order(struct owner *owner, struct stream stream);
bool owner_reaches_gpu(const struct owner *owner);
PyObject *owner_get_closed(struct owner *self, void *closure);

int view_check(struct view *view);
int view_check_writable(struct view *view);
/* A new View of the same bytes. */
struct view *view_derive(struct view *parent);
void view_set_bytes(struct view *view, uint64_t size);
PyObject *view_repr(struct view *view, const char *kind, PyObject *detail);

int view_get_buffer(struct view *self, Py_buffer *buffer, int flags);
void view_release_buffer(struct view *self, Py_buffer *buffer);
PyObject *view_bytes(struct view *self, PyObject *unused);
PyObject *view_numpy(struct view *self, ARGUMENTS);
PyObject *view_dlpack(struct view *self, ARGUMENTS);
PyObject *view_dlpack_device(struct view *self, PyObject *unused);
PyObject *view_cuda_array_interface(struct view *self, void *closure);

/* The most that is copied with the GIL held: dropping it would cost more. */
#define QUICK_COPY_MAX (64 << 10)

/* Somebody else's contiguous memory. */
struct foreign {
	void *data;
	uint64_t nbytes;
	uint64_t rows; /* the length of the first axis, if there are several; else 1 */
	bool on_gpu;
	Py_buffer buffer;
	PyObject *capsule;
};

/* Orders @stream behind the work that made @memory. */
int foreign_get(struct foreign *foreign, PyObject *memory, bool writable, struct stream stream);
void foreign_put(struct foreign *foreign);

/* Copies the view to @host, and waits. */
int view_read(struct view *view, void *host);
int view_copy(struct view *view, PyObject *memory, bool into_view, struct stream stream);

/* ---- Arrays ---- */

/* Takes over @object. @connection is NULL for a raw view. */
struct owner *array_wrap(struct connection *connection, struct gpushare_object *object,
			 bool read_only);
/* @was_handed_out: the user has had it, and so may have queued GPU work on it. */
int array_publish(struct owner *array, bool was_handed_out);
/* owner_close(), but an unpublished name is freed at once, even under live views. */
int array_close(struct owner *array);
PyObject *array_load(PyObject *module, ARGUMENTS);
PyObject *array_open_raw(PyObject *module, ARGUMENTS);
int to_dmabuf_flags(ARGUMENTS, uint32_t *flags);

/* ---- Channels ---- */

struct link {
	struct link *next, *previous;
};

#define LINKED(pointer, type) ((type *)((char *)(pointer)-offsetof(type, link)))

static inline void link_add(struct link *head, struct link *link)
{
	*link = (struct link){ head->next, head };
	head->next->previous = link;
	head->next = link;
}

static inline void link_remove(struct link *link)
{
	link->next->previous = link->previous;
	link->previous->next = link->next;
}

struct channel {
	PyObject ob_base;
	struct link link; /* among the channels that have a handle */
	struct link messages; /* those that hold a slot */
	struct gpushare_channel *handle; /* NULL once closed and unused */
	struct gpushare_object *object;
	struct connection *connection;
	PyObject *name;
	struct gpushare_channel_info layout; /* only what never changes is read */
	int device;
	size_t users; /* messages that hold a slot, and calls that run without the GIL */
	bool closed;
};

enum ending {
	RELEASE,
	REQUEUE,
	GONE, /* the library has the slot back already */
};

struct message {
	struct owner owner;
	struct link link;
	struct channel *channel; /* used for as long as the owner has an object */
	struct gpushare_message header;
	struct stream stream; /* that the release waits for */
	enum ending ending;
	unsigned int generation;
	bool is_loan;
	bool is_kept; /* published under a live view */
	bool is_listed; /* only while a batch is checked */
};

int channel_check(struct channel *channel);
void channel_use(struct channel *channel);
void channel_unuse(struct channel *channel);
PyObject *channel_load(PyObject *module, ARGUMENTS);
void channels_flush(void);
/* Sees to it that publishes and releases which wait, for the GPU or a view, are done by the exit. */
void flush_at_exit(void);
/* The same, if they may wait for the GPU. */
void channel_flush_at_exit(struct channel *channel, struct stream stream);

PyObject *channel_iterate(struct channel *channel);
PyObject *channel_send(struct channel *self, ARGUMENTS);
PyObject *channel_loan(struct channel *self, ARGUMENTS);
PyObject *channel_receive(struct channel *self, ARGUMENTS);
/* Receives for a loop. Returns NULL with no exception set once the channel has ended. */
PyObject *channel_next(struct channel *self);
PyObject *channel_loan_many(struct channel *self, ARGUMENTS);
PyObject *channel_receive_many(struct channel *self, ARGUMENTS);
PyObject *channel_publish(struct channel *self, ARGUMENTS);
PyObject *channel_release(struct channel *self, ARGUMENTS);
PyObject *channel_upload(struct channel *self, ARGUMENTS);
PyObject *channel_download(struct channel *self, ARGUMENTS);

/* Takes over the slot. */
PyObject *message_wrap(struct channel *channel, struct gpushare_message *header, bool is_loan);
/* A closed message: a header with no slot. */
PyObject *message_describe(const struct gpushare_message *header);
/* Closes the message. Its slot moves on as @ending says, once no view is left. */
int message_end(struct message *message, enum ending ending, struct stream stream);
/* Ends the message as the end of its block does. @exception_type is None if nothing was raised. */
int message_leave(struct message *message, PyObject *exception_type);
/* Finishes a release that waits for a view, or the message would be delivered again. */
void message_end_at_exit(struct message *message);
bool message_is_inherited(const struct message *message);
int message_check_loan(struct message *message);
/* Room for @count headers: @one will do for a single message. */
struct gpushare_message *headers_get(size_t count, struct gpushare_message *one);
void headers_put(struct gpushare_message *headers, struct gpushare_message *one);
/* Each message must be an open one of @channel's, and listed once. */
int messages_publish(struct channel *channel, struct message **messages, size_t count,
		     struct stream stream);
int messages_release(struct channel *channel, struct message **messages, size_t count,
		     struct stream stream);

#endif
