/* SPDX-License-Identifier: MIT */
/*
 * Calls for language bindings, which have finalizers, views that outlive their owner, and pickles.
 * C programs need none of them. <gpushare.h> includes this.
 */
#ifndef GPUSHARE_BINDINGS_H
#define GPUSHARE_BINDINGS_H

#ifndef GPUSHARE_H
#error "include <gpushare.h> instead"
#endif

/* The id of gpushare_pool_get_info() alone, at no cost. */
uint64_t gpushare_pool_id(const struct gpushare_pool *pool);

/* 1 while a ticket of this client is unused, so that closing the pool could lose an object. */
int gpushare_pool_has_tickets(struct gpushare_pool *pool);
/* Ends the ticket of a reference that will never be opened. Does nothing if it has been. */
int gpushare_pool_cancel_ticket(struct gpushare_pool *pool, const struct gpushare_ref *ref);
/*
 * For a sender that is about to exit: hands this client's unused tickets, if it has any, to the
 * pool's keeper. That holds each until it is first opened, or until poll() reports input, an error
 * or a hang-up on @fd: a pidfd of the receiver, say. @fd stays the caller's.
 */
int gpushare_pool_leave_tickets(struct gpushare_pool *pool, int fd);
/* The same bytes at an address where a write faults, until the object is closed. Host memory only. */
int gpushare_object_read_only_data(struct gpushare_object *object, const void **data);

/*
 * For finalizers, which may run during a graph capture: makes no CUDA call and never waits for the
 * GPU. What needs either is set going by the next create, open, remove or close, in any pool.
 */
void gpushare_object_drop(struct gpushare_object *object);
/* The same for a pool. */
void gpushare_pool_drop(struct gpushare_pool *pool);
/*
 * Waits for the GPU, and finishes all dropped and closed objects and channels and the pool's dropped
 * messages. Unpins the pool's idle chunks. gpushare_pool_close() does this too.
 */
void gpushare_pool_collect(struct gpushare_pool *pool);
/*
 * For a caller that drops objects faster than the GPU reads them: sets the dropped ones going, and
 * waits until at most @limit bytes of this process's closed objects are held up by the GPU.
 */
int gpushare_pool_throttle(struct gpushare_pool *pool, uint64_t limit, int64_t timeout);
/* This process keeps the pool's idle chunks for @time to twice @time. 0 is the default, 0.6 s. */
void gpushare_pool_set_idle_time(struct gpushare_pool *pool, int64_t time);
/*
 * Says whether the calling thread is capturing a CUDA graph, which a fence would break. While it is,
 * its creates and opens leave dropped objects for a later call.
 */
void gpushare_set_capturing(int capturing);
/* Whether GPU work of this process may be using the object: it is on a GPU, or any of it is pinned. */
int gpushare_object_is_in_gpu_use(const struct gpushare_object *object);

/* As gpushare_object_drop(). */
void gpushare_channel_drop(struct gpushare_channel *channel);

/* The CUDA device of a channel on a GPU. Unlike taking its device pointer, this changes nothing. */
int gpushare_channel_get_device(struct gpushare_channel *channel, int *device);

/*
 * Zeroes @size bytes of a loan from @offset, and returns when that is done. It leaves the slots of an
 * exported dma-buf as they are, since a device may have filled them.
 */
int gpushare_channel_clear(struct gpushare_channel *channel, const struct gpushare_message *loan,
			   uint64_t offset, uint64_t size);

/*
 * One step of gpushare_channel_receive_batch()'s lingering, for an event loop: as _receive, but gives
 * 0 if what comes next may not join a batch.
 */
int gpushare_channel_receive_more(struct gpushare_channel *channel,
				  struct gpushare_message *messages, size_t count, int64_t timeout);

/*
 * Says that the caller answers a latest channel's -EBUSY by giving up an earlier message's slot. The
 * handle then counts as ready with no slot to spare, and as a consumer keeps none from newcomers.
 */
void gpushare_channel_set_gives_way(struct gpushare_channel *channel);

/*
 * Whether a call that takes or ends the channel's messages may now wait for the GPU, even with a timeout
 * of 0. Only a program that makes CUDA contexts of its own gets 1. Let other threads run during such a call.
 */
int gpushare_channel_may_wait_for_gpu(struct gpushare_channel *channel);

/* A release for finalizers: see gpushare_object_drop(). */
int gpushare_channel_drop_message(struct gpushare_channel *channel,
				  struct gpushare_message *message);

/* The same for a requeue. */
int gpushare_channel_drop_unfinished(struct gpushare_channel *channel,
				     struct gpushare_message *message);

/*
 * A view of a loan that is closed by its slot's number, or with the channel. It makes the channel's
 * messages stay in their slots, so prefer gpushare_channel_view().
 */
int gpushare_channel_keep(struct gpushare_channel *channel, const struct gpushare_message *loan);
int gpushare_channel_unkeep(struct gpushare_channel *channel, uint32_t slot);

#endif
