// SPDX-License-Identifier: MIT
/* What becomes of a message when it is replied to, when its block ends, and when it is dropped. */
#include "fate.h"

#include "errors.h"
#include "parcel.h"

int message_is_request(struct message *message)
{
	return message->channel && !message->is_loan && !message_is_inherited(message) &&
	       gpushare_channel_is_request(message->channel->handle, &message->header) > 0;
}

static int send_reply(struct message *request, struct parcel *parcel, uint32_t flags,
		      struct stream stream)
{
	struct channel *channel = request->channel;
	const struct gpushare_index *index = parcel_index(parcel);
	void *after = stream.given ? stream.handle : GPUSHARE_ALL_STREAMS;
	struct gpushare_message reply;

	if (check(MAY_FENCE(channel, gpushare_channel_loan_reply(channel->handle, &request->header,
								 &reply, parcel->size, index))) ||
	    parcel_write(parcel, channel, &reply))
		return -1;
	/* The parcel may hold views of the request, which need not be kept. */
	parcel_clear(parcel);
	if (check(payload_keep(payload_of(request), channel, &request->header)))
		return -1;
	channel_flush_at_exit(request->view.owner->object, stream);
	return check(MAY_FENCE(channel, gpushare_channel_reply(channel->handle, &request->header,
							       &reply, flags, after)));
}

static int reply_with(struct message *request, struct parcel *parcel, uint32_t flags,
		      struct stream stream)
{
	struct channel *channel = request->channel;
	int result;

	if (view_check(&request->view))
		return -1;
	if (!message_is_request(request))
		return fail(PyExc_ValueError,
			    "nobody waits for a reply: the message was not sent by call()");
	channel_use(channel);
	request->is_busy = true;
	result = send_reply(request, parcel, flags, stream);
	request->is_busy = false;
	if (!result)
		message_close(request);
	else if (channel->closed)
		message_drop(request, REQUEUE);
	channel_unuse(channel);
	return result;
}

int message_reply(struct message *request, PyObject *value, struct stream stream)
{
	bool is_error = PyExceptionInstance_Check(value);
	struct parcel parcel;
	int result;

	value = is_error ? call_python("_messages", "describe_error", "(O)", value) :
			   Py_NewRef(value);
	result = value ? parcel_pack(&parcel, value) : -1;
	if (!result) {
		result = reply_with(request, &parcel, is_error ? GPUSHARE_REPLY_ERROR : 0, stream);
		parcel_clear(&parcel);
	}
	Py_XDECREF(value);
	return result;
}

bool is_normal_exit(PyObject *exception)
{
	return exception == Py_None ||
	       (PyErr_GivenExceptionMatches(exception, PyExc_GeneratorExit) &&
		site_is_leaving_loop());
}

int message_leave(struct message *message, PyObject *exception)
{
	const struct stream none = { 0 };

	if (!message->channel)
		return 0;
	if (message->is_loan && exception == Py_None && !message_is_inherited(message))
		return message_publish(message, none);
	if (message->is_loan || is_normal_exit(exception))
		return message_end(message, RELEASE, none);
	/* Ctrl-C, an exit or a cancellation is the worker's affair, and another may serve the caller. */
	if (PyErr_GivenExceptionMatches(exception, PyExc_Exception) && message_is_request(message))
		return message_reply(message, exception, none);
	return message_end(message, REQUEUE, none);
}

/*
 * A temporary, as in bytes(channel.receive()), goes on the line that received or read it. So does
 * the last message when a loop receives the next into its variable, but that one is not the newest.
 */
static bool is_used_up(const struct message *message, struct site here)
{
	return message->receipt == receipts &&
	       (site_is_same(message->received_at, here) || site_is_same(message->read_at, here));
}

static void warn_of_redelivery(void)
{
	if (PyErr_WarnEx(PyExc_RuntimeWarning,
			 "a message was dropped unfinished, and will be delivered again: finish it "
			 "with a `with` block, release() or reply()",
			 1))
		PyErr_WriteUnraisable(NULL);
}

void message_abandon(struct message *message)
{
	bool is_queue = message->channel->layout.mode == GPUSHARE_QUEUE;
	enum ending ending = message_unfinished(message);
	struct site here;

	if (message->is_loan || message_is_inherited(message) || PyErr_Occurred() ||
	    !Py_IsInitialized()) {
		message_drop(message, ending);
		return;
	}
	here = site_here();
	if (is_used_up(message, here))
		ending = RELEASE;
	else if (here.frame && here.frame == message->received_at.frame)
		ending = REQUEUE; /* passed over, so it must not come back for ever */
	message_drop(message, ending);
	if (ending == REQUEUE && is_queue)
		warn_of_redelivery();
}
