/* SPDX-License-Identifier: MIT */
/* Channel: a handle that stays open for as long as a call uses it. */
#ifndef GPUSHARE_PYTHON_CHANNEL_H
#define GPUSHARE_PYTHON_CHANNEL_H

#include "arguments.h"
#include "connection.h"
#include "link.h"

struct channel {
	PyObject ob_base;
	struct link link; /* in open_channels */
	struct link messages; /* those that are in hand */
	struct gpushare_channel *handle; /* NULL once closed and unused */
	struct gpushare_object *object;
	struct connection *connection;
	PyObject *name;
	struct gpushare_channel_info layout; /* only what never changes is read */
	int device;
	size_t received; /* how many of `messages` are not loans */
	size_t users; /* calls that may drop the GIL */
	bool has_dmabuf; /* this handle has exported one */
	bool has_stranded_slot; /* a finalizer could not give one back, so it is held until the close */
	bool closed;
};

extern PyType_Spec channel_spec;
extern PyTypeObject *channel_type;

extern struct link open_channels; /* those that have a handle */

/* Takes over @handle. */
PyObject *channel_wrap(struct connection *connection, struct gpushare_channel *handle);
void channel_dealloc(struct channel *self);
/* Closes the handle. A finalizer must not block or call CUDA. */
void channel_let_go(struct channel *self, bool finalizer);
int channel_check(struct channel *channel);
void channel_use(struct channel *channel);
void channel_unuse(struct channel *channel);

/* For a call that is quick, unless it has to wait for the GPU. The caller must be a user of @channel. */
#define MAY_FENCE(channel, call) \
	(gpushare_channel_may_wait_for_gpu((channel)->handle) ? WITHOUT_GIL(call) : (call))

/*
 * Returns as wait_for() does. The caller must be a user of the channel. If @is_quick, first
 * tries as MAY_FENCE() does: dropping the GIL costs more than the call, and far more if another thread
 * is waiting to take it.
 */
int channel_run(struct channel *channel, int (*attempt)(void *context, int64_t timeout),
		void *context, int64_t timeout, bool is_quick);
/* As check(), but to a reader an ended channel is the end of the input. */
int check_input(int result);

/* Has channels_flush() called when the process exits. */
void flush_at_exit(void);
/* The same, but only if a publish or a release of @memory may have to wait for the GPU. */
void channel_flush_at_exit(struct gpushare_object *memory, struct stream stream);
/* Finishes every publish and release that is waiting for the GPU. */
void channels_flush(void);

#endif
