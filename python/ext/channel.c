// SPDX-License-Identifier: MIT
/* Channel: a handle that stays open for as long as a call uses it. */
#include "channel.h"

#include "errors.h"

PyTypeObject *channel_type;
struct link open_channels = { &open_channels, &open_channels };

int channel_check(struct channel *channel)
{
	return channel->closed ? fail(PyExc_ValueError, "the channel is closed") : 0;
}

void channel_let_go(struct channel *self, bool finalizer)
{
	struct gpushare_channel *handle = self->handle;

	self->handle = NULL;
	link_remove(&self->link);
	if (finalizer)
		gpushare_channel_drop(handle);
	else
		WITHOUT_GIL((gpushare_channel_close(handle), 0));
	connection_put(self->connection);
}

void channel_use(struct channel *channel)
{
	Py_INCREF((PyObject *)channel);
	channel->users++;
}

void channel_unuse(struct channel *channel)
{
	if (!--channel->users && channel->closed)
		channel_let_go(channel, true);
	Py_DECREF(channel);
}

void channel_dealloc(struct channel *self)
{
	if (self->handle)
		channel_let_go(self, true);
	Py_XDECREF(self->name);
	instance_free(self);
}

static int channel_describe(struct channel *self)
{
	struct gpushare_object_info info;

	if (check(gpushare_channel_get_info(self->handle, &self->layout)) ||
	    check(gpushare_object_get_info(self->object, &info)) ||
	    (info.flags & GPUSHARE_ON_GPU &&
	     check(WITHOUT_GIL(gpushare_channel_get_device(self->handle, &self->device)))))
		return -1;
	self->name = from_name(info.name);
	return self->name ? 0 : -1;
}

PyObject *channel_wrap(struct connection *connection, struct gpushare_channel *handle)
{
	struct channel *self = instance_new(channel_type);

	if (!self) {
		gpushare_channel_drop(handle);
		return NULL;
	}
	link_add(&open_channels, &self->link);
	self->messages = (struct link){ &self->messages, &self->messages };
	self->handle = handle;
	gpushare_channel_set_gives_way(handle); /* see messages_give_up_a_slot() */
	self->object = gpushare_channel_object(handle);
	self->connection = connection_get(connection);
	self->device = HOST;
	if (channel_describe(self))
		Py_CLEAR(self);
	return (PyObject *)self;
}

int channel_run(struct channel *channel, int (*attempt)(void *context, int64_t timeout),
		void *context, int64_t timeout, bool is_quick)
{
	int result = is_quick ? MAY_FENCE(channel, attempt(context, 0)) : -EAGAIN;

	if (result == -EAGAIN && (timeout || !is_quick))
		return wait_for(attempt, context, timeout, &channel->closed);
	return result;
}

int check_input(int result)
{
	return result == -EPIPE ? fail(PyExc_EOFError, "%s", gpushare_last_error()) : check(result);
}

/* A pending call, so that no other thread runs in the middle of a publish or a release. */
static int add_exit_hook(void *Py_UNUSED(unused))
{
	return discard(call_python("_exit", "flush_at_exit", "()"));
}

void flush_at_exit(void)
{
	static unsigned int added_in;

	if (added_in != fork_generation && Py_IsInitialized() &&
	    !Py_AddPendingCall(add_exit_hook, NULL))
		added_in = fork_generation;
}

void channel_flush_at_exit(struct gpushare_object *memory, struct stream stream)
{
	if (stream.given || gpushare_object_is_in_gpu_use(memory))
		flush_at_exit();
}
