// SPDX-License-Identifier: MIT
/* Many threads on the same handles; these also run under ThreadSanitizer. */

#include "harness.h"

#define THREADS 4

static struct gpushare_channel *shared_channel;
static atomic_bool stopping;
static _Atomic uint64_t received_sum;

static uint64_t messages_each(void)
{
	return quick ? 2000 : 100000;
}

static void *fail_often(void *index)
{
	const char *name = text("missing %ld", (long)index);

	for (int i = 0; i < 300; i++)
		assert_absent(name);
	return NULL;
}

TEST(each_has_its_own_last_error, ON_SHARED)
{
	join_threads(start_threads(THREADS, fail_often));
}

static void *churn_objects(void *index)
{
	struct gpushare_object_options once = {
		.flags = GPUSHARE_OPEN_OR_CREATE | GPUSHARE_TEMPORARY, .timeout = PATIENCE
	};

	seed_random((long)index);
	for (int round = 0; round < (quick ? 15 : 300) && !stopping; round++) {
		uint64_t size = 1 + random_below(round % 8 ? 20000 : 3 * MIB);
		struct gpushare_object *own = publish(NULL, size, 0, round), *common, *again;
		struct gpushare_ref ref;

		ok(gpushare_object_create(pool, "common", 1000, &once, &common));
		if (!gpushare_object_is_published(common))
			ok(gpushare_object_publish(common));
		ok(gpushare_object_share(own, &ref));
		gpushare_object_drop(own);
		ok(gpushare_object_open_ref(pool, &ref, round % 2 ? GPUSHARE_READ_ONLY : 0,
					    &again));
		assert_filled(again, size, round);
		gpushare_object_close(again);
		assert_true(listed("common").matches >= 1);
		gpushare_object_close(common);
		if (round % 16 == 0) {
			gpushare_pool_close(open_pool());
			ok(gpushare_pool_check(pool, NULL, NULL));
		}
	}
	return NULL;
}

TEST(objects_come_and_go_on_one_pool_handle, ON_ALL)
{
	join_threads(start_threads(THREADS, churn_objects));
	gpushare_pool_collect(pool);
}

TEST(a_large_object_is_committed_in_parallel, ON_ALL)
{
	uint64_t size = (backing == GPUSHARE_BACKING_DEVICE ? 66 : 200) * MIB;
	struct gpushare_object *object = create(NULL, size, 0);
	const char *data = gpushare_object_data(object);

	if (backing != GPUSHARE_BACKING_DEVICE)
		assert_true(committed() >= size);
	for (uint64_t at = 0; at < size; at += MIB)
		assert_true(is_zero(data + at, 64));
	gpushare_object_close(object);
}

static void *produce(void *index)
{
	for (uint64_t i = 0; i < messages_each(); i++)
		send_number(shared_channel, i * THREADS + (long)index);
	return NULL;
}

static void *consume(void *index)
{
	int fd = index ? -1 : gpushare_channel_fd(shared_channel, GPUSHARE_CONSUMER);
	uint64_t next[THREADS] = { 0 };
	struct gpushare_message batch[3];
	int count;

	/* The first consumer is an event loop; the others block. */
	while ((count = gpushare_channel_receive(shared_channel, batch, COUNT(batch),
						 fd < 0 ? GPUSHARE_FOREVER : 0)) != -EPIPE) {
		if (count == -EAGAIN && fd >= 0) {
			assert_true(is_readable(fd, PATIENCE));
			continue;
		}
		assert_true(count > 0);
		for (int i = 0; i < count; i++) {
			uint64_t number = number_of(&batch[i]);

			assert_true(number >= next[number % THREADS]);
			next[number % THREADS] = number + 1;
			received_sum += number + 1;
		}
		ok(gpushare_channel_release(shared_channel, batch, count));
	}
	return NULL;
}

static void exchange(enum gpushare_mode mode, size_t consumer_count)
{
	struct threads consumers;

	shared_channel = make_channel("c", mode, 16, 64);
	ok(gpushare_channel_join(shared_channel, GPUSHARE_CONSUMER));
	consumers = start_threads(consumer_count, consume);
	join_threads(start_threads(THREADS, produce));
	ok(gpushare_channel_end(shared_channel));
	join_threads(consumers);
	assert_int_equal(channel_info(shared_channel).published, THREADS * messages_each());
	gpushare_channel_close(shared_channel);
}

static void assert_each_was_received_once(void)
{
	uint64_t total = THREADS * messages_each();

	assert_int_equal(received_sum, total * (total + 1) / 2);
}

TEST(one_queue_handle_serves_all, ON_ALL)
{
	exchange(GPUSHARE_QUEUE, THREADS);
	assert_each_was_received_once();
}

TEST(one_broadcast_handle_is_one_subscriber, ON_ALL)
{
	exchange(GPUSHARE_BROADCAST, THREADS);
	assert_each_was_received_once();
}

TEST(one_latest_handle_serves_all, ON_ALL)
{
	exchange(GPUSHARE_LATEST, 1);
	assert_true(received_sum > 0);
}

static void *join_and_leave(void *index)
{
	struct gpushare_message message;

	(void)index;
	while (!stopping) {
		struct gpushare_channel *in = open_channel("c");

		if (gpushare_channel_receive(in, &message, 1, MS) == 1)
			number_of(&message);
		gpushare_channel_close(in);
	}
	return NULL;
}

TEST(subscribers_come_and_go_during_a_broadcast, ON_ALL)
{
	struct threads subscribers;

	shared_channel = make_channel("c", GPUSHARE_BROADCAST, 8, 64);
	subscribers = start_threads(2, join_and_leave);
	produce(NULL);
	stopping = true;
	join_threads(subscribers);
	assert_free_slots(shared_channel, 8);
	gpushare_channel_close(shared_channel);
}

static void use_the_pool(long unused)
{
	(void)unused;
	gpushare_object_close(publish(NULL, 100, 0, 1));
	gpushare_pool_close(open_pool());
}

TEST(fork_is_safe_beside_busy_ones, ON_ALL)
{
	struct threads threads;

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
	skip_because("the sanitizers' own locks do not survive a fork among threads");
#endif
	threads = start_threads(2, churn_objects);
	for (int i = 0; i < (quick ? 10 : 150); i++)
		join(fork_child(use_the_pool, 0));
	stopping = true;
	join_threads(threads);
	gpushare_pool_collect(pool);
}
