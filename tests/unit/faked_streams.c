// SPDX-License-Identifier: MIT
/* Slots that move on only when a stream gets there, and batches to and from the GPU. */
#include "fake_cuda.h"
#include "harness.h"

#define SLOW FAKE_STREAM(1)
#define FAST FAKE_STREAM(2)
/* Long enough for the library's helper thread to do something wrong. */
#define A_WHILE (20 * MS)

/* The worker is pinned; its peer is another client, which knows nothing of the GPU. */
static struct gpushare_channel *worker, *peer;

static void connect_both(enum gpushare_mode mode, uint32_t slots, uint64_t slot_size)
{
	struct gpushare_pool *other = open_pool();

	worker = make_channel("c", mode, slots, slot_size);
	ok(gpushare_channel_open(other, "c", 0, &peer));
	gpushare_pool_close(other);
	ok(gpushare_object_pin(gpushare_channel_object(worker)));
}

static void disconnect(void)
{
	gpushare_channel_close(worker);
	gpushare_channel_close(peer);
	empty_pool();
	assert_int_equal(fake_fences(), 0);
	assert_int_equal(fake_pins(), 0);
}

static void assert_no_slot_for_a_while(void)
{
	struct gpushare_message loan;

	gives(gpushare_channel_loan(peer, &loan, 1, A_WHILE), -ETIMEDOUT);
}

static void assert_no_message_for_a_while(void)
{
	struct gpushare_message message;

	gives(gpushare_channel_receive(peer, &message, 1, A_WHILE), -ETIMEDOUT);
}

/* On a channel of one slot. */
static struct gpushare_message hold_behind_a_kernel(enum gpushare_mode mode)
{
	connect_both(mode, 1, 64);
	ok(gpushare_channel_join(worker, GPUSHARE_CONSUMER));
	send_number(peer, 1);
	fake_stall(SLOW);
	return hold_number(worker, 1);
}

static void assert_slot_returns_only_after_the_kernel(void)
{
	assert_no_slot_for_a_while();
	fake_resume(SLOW);
	assert_free_slots(peer, 1);
	disconnect();
}

TEST(the_helper_thread_releases_when_the_stream_gets_there, ON_ALL)
{
	for (enum gpushare_mode mode = GPUSHARE_QUEUE; mode <= GPUSHARE_BROADCAST; mode++) {
		struct gpushare_message message = hold_behind_a_kernel(mode), copy = message;

		ok(gpushare_channel_release_after(worker, &message, 1, SLOW));
		gives(gpushare_channel_release(worker, &copy, 1), -EINVAL);
		assert_slot_returns_only_after_the_kernel();
	}
}

TEST(a_plain_release_waits_for_all_streams, ON_SHARED)
{
	struct gpushare_message message = hold_behind_a_kernel(GPUSHARE_QUEUE);

	ok(gpushare_channel_release(worker, &message, 1));
	assert_slot_returns_only_after_the_kernel();
}

TEST(a_requeue_waits_for_all_streams, ON_SHARED)
{
	struct gpushare_message message = hold_behind_a_kernel(GPUSHARE_QUEUE);

	ok(gpushare_channel_requeue(worker, &message, 1));
	assert_no_message_for_a_while();
	fake_resume(SLOW);
	assert_int_equal(take_number(peer, 1).deliveries, 2);
	disconnect();
}

TEST(no_stream_means_no_wait, ON_SHARED)
{
	struct gpushare_message message = hold_behind_a_kernel(GPUSHARE_QUEUE);

	ok(gpushare_channel_release_after(worker, &message, 1, GPUSHARE_NO_STREAM));
	gives(gpushare_channel_loan(peer, &message, 1, 0), 1);
	fake_resume(SLOW);
	disconnect();
}

TEST(a_slow_stream_holds_back_no_other_release, ON_SHARED)
{
	struct gpushare_message first, second;

	connect_both(GPUSHARE_QUEUE, 2, 64);
	send_number(peer, 1);
	send_number(peer, 2);
	first = hold_number(worker, 1);
	second = hold_number(worker, 2);
	fake_stall(SLOW);
	fake_stall(FAST);
	ok(gpushare_channel_release_after(worker, &first, 1, SLOW));
	ok(gpushare_channel_release_after(worker, &second, 1, FAST));
	fake_resume(FAST);
	assert_free_slots(peer, 1);
	fake_resume(SLOW);
	ok(gpushare_channel_flush(worker));
	assert_int_equal(channel_info(peer).held, 0);
	disconnect();
}

TEST(a_viewer_keeps_its_frame_until_the_stream_gets_there, ON_SHARED)
{
	struct gpushare_message frame, copy;

	connect_both(GPUSHARE_LATEST, 3, 64);
	send_number(peer, 0);
	copy = frame = hold_number(worker, 0);
	fake_stall(SLOW);
	ok(gpushare_channel_release_after(worker, &frame, 1, SLOW));
	for (uint64_t i = 1; i < 20; i++)
		send_number(peer, i);
	assert_int_equal(number_of(&copy), 0);
	fake_resume(SLOW);
	take_number(worker, 19);
	disconnect();
}

TEST(the_helper_thread_keeps_publishes_in_order, ON_ALL)
{
	struct gpushare_message loans[4];

	connect_both(GPUSHARE_QUEUE, 4, 64);
	for (uint64_t i = 0; i < 4; i++)
		loans[i] = loan_number(worker, i);
	fake_stall(SLOW);
	ok(gpushare_channel_publish_after(worker, &loans[0], 2, SLOW));
	ok(gpushare_channel_publish_after(worker, &loans[2], 1, FAST));
	ok(gpushare_channel_publish_after(worker, &loans[3], 1, GPUSHARE_NO_STREAM));
	/* The caller's structs are its own again. */
	memset(loans, 0xff, sizeof(loans));
	assert_no_message_for_a_while();
	fake_resume(SLOW);
	for (uint64_t i = 0; i < 4; i++)
		assert_int_equal(take_number(peer, i).sequence, i);
	disconnect();
}

static void publish_behind_a_kernel(void)
{
	struct gpushare_message loan;

	connect_both(GPUSHARE_QUEUE, 1, 64);
	loan = loan_number(worker, 1);
	fake_stall(SLOW);
	ok(gpushare_channel_publish_after(worker, &loan, 1, SLOW));
}

static void *resume_in_a_while(void *unused)
{
	(void)unused;
	usleep(A_WHILE / 1000);
	fake_resume(SLOW);
	return NULL;
}

TEST(closing_waits_for_the_helper_threads_publishes, ON_SHARED)
{
	struct gpushare_message message;
	struct threads resumer;

	publish_behind_a_kernel();
	resumer = start_threads(1, resume_in_a_while);
	gpushare_channel_close(worker);
	worker = NULL;
	gives(gpushare_channel_receive(peer, &message, 1, 0), 1);
	join_threads(resumer);
	disconnect();
}

TEST(ending_does_not_overtake_the_helper_threads_publishes, ON_SHARED)
{
	struct threads resumer;

	publish_behind_a_kernel();
	resumer = start_threads(1, resume_in_a_while);
	ok(gpushare_channel_end(worker));
	take_number(peer, 1);
	join_threads(resumer);
	disconnect();
}

TEST(what_a_broken_stream_never_wrote_is_not_published, ON_SHARED)
{
	publish_behind_a_kernel();
	fake_break(SLOW);
	gives(gpushare_channel_flush(worker), -EIO);
	assert_no_message(peer);
	assert_free_slots(peer, 1);
	disconnect();
}

TEST(what_a_broken_stream_never_read_is_delivered_again, ON_SHARED)
{
	struct gpushare_message message = hold_behind_a_kernel(GPUSHARE_QUEUE);

	ok(gpushare_channel_release_after(worker, &message, 1, SLOW));
	fake_break(SLOW);
	assert_int_equal(take_number(peer, 1).deliveries, 2);
	disconnect();
}

TEST(a_failed_fence_leaves_the_message_held, ON_SHARED)
{
	struct gpushare_message message = hold_behind_a_kernel(GPUSHARE_QUEUE);

	fake_fail(FAKE_FENCE, 0);
	gives(gpushare_channel_release_after(worker, &message, 1, SLOW), -EIO);
	assert_no_slot_for_a_while();
	ok(gpushare_channel_release_after(worker, &message, 1, SLOW));
	assert_slot_returns_only_after_the_kernel();
}

TEST(a_dropped_message_waits_for_a_collect_and_the_gpu, ON_SHARED)
{
	struct gpushare_message message = hold_behind_a_kernel(GPUSHARE_QUEUE);
	int calls = fake_calls(FAKE_CALLS);

	ok(gpushare_channel_drop_message(worker, &message));
	assert_int_equal(fake_calls(FAKE_CALLS), calls);
	assert_no_message(worker);
	assert_slot_returns_only_after_the_kernel();
}

TEST(a_dropped_message_outlives_a_fence_that_fails, ON_SHARED)
{
	struct gpushare_message message = hold_behind_a_kernel(GPUSHARE_QUEUE);

	ok(gpushare_channel_drop_message(worker, &message));
	fake_fail(FAKE_FENCE, 0);
	ok(gpushare_channel_flush(worker));
	assert_no_message(worker);
	assert_slot_returns_only_after_the_kernel();
}

static bool always(const char *call)
{
	(void)call;
	return true;
}

TEST(a_receive_sleeps_while_its_fences_keep_failing, ON_SHARED)
{
	struct gpushare_message message;
	int calls;

	connect_both(GPUSHARE_LATEST, 3, 64);
	send_number(peer, 1);
	message = hold_number(worker, 1);
	calls = fake_calls(FAKE_CALLS);
	ok(gpushare_channel_drop_message(worker, &message));
	fake_fail_if(always);
	gives(gpushare_channel_receive(worker, &message, 1, A_WHILE), -ETIMEDOUT);
	fake_fail_if(NULL);
	assert_true(fake_calls(FAKE_CALLS) - calls < 100);
	disconnect();
}

static struct gpushare_message second_message;

/* Runs inside the making of a fence, where another thread would find a slow one. */
static bool drop_the_second_message(const char *call)
{
	(void)call;
	fake_fail_if(NULL);
	ok(gpushare_channel_drop_message(worker, &second_message));
	return false;
}

TEST(a_message_can_be_dropped_while_a_collect_makes_its_fence, ON_SHARED)
{
	struct gpushare_message first;

	connect_both(GPUSHARE_QUEUE, 2, 64);
	send_number(peer, 1);
	send_number(peer, 2);
	first = hold_number(worker, 1);
	second_message = hold_number(worker, 2);
	ok(gpushare_channel_drop_message(worker, &first));
	fake_fail_if(drop_the_second_message);
	gpushare_pool_collect(pool);
	ok(gpushare_channel_flush(worker));
	assert_free_slots(peer, 2);
	disconnect();
}

static struct threads ender;

static void *end_the_channel(void *unused)
{
	ok(gpushare_channel_end(worker));
	return unused;
}

static bool start_ending(const char *call)
{
	(void)call;
	fake_fail_if(NULL);
	ender = start_threads(1, end_the_channel);
	sleep_for(A_WHILE);
	return false;
}

TEST(the_end_waits_for_a_publish_whose_fence_another_thread_is_making, ON_SHARED)
{
	struct gpushare_message message;

	connect_both(GPUSHARE_QUEUE, 1, 64);
	message = loan_number(worker, 1);
	fake_fail_if(start_ending);
	ok(gpushare_channel_publish(worker, &message, 1));
	join_threads(ender);
	message = hold_number(peer, 1);
	ok(gpushare_channel_release(peer, &message, 1));
	disconnect();
}

TEST(a_slot_kept_again_stays_kept, ON_SHARED)
{
	struct gpushare_message loan;

	connect_both(GPUSHARE_QUEUE, 1, 64);
	loan = loan_number(worker, 1);
	for (int i = 0; i < 100; i++) {
		ok(gpushare_channel_keep(worker, &loan));
		ok(gpushare_channel_unkeep(worker, loan.slot));
	}
	ok(gpushare_channel_keep(worker, &loan));
	ok(gpushare_channel_release(worker, &loan, 1));
	ok(gpushare_channel_flush(worker));
	assert_no_slot_for_a_while();
	disconnect();
}

TEST(a_worker_releasing_behind_a_stream_outwaits_its_peers, ON_SHARED)
{
	struct gpushare_message own, theirs;
	struct threads resumer;

	connect_both(GPUSHARE_QUEUE, 2, 64);
	send_number(peer, 1);
	send_number(peer, 2);
	ok(gpushare_channel_end(peer));
	own = hold_number(worker, 1);
	theirs = hold_number(peer, 2);
	fake_stall(SLOW);
	ok(gpushare_channel_release_after(worker, &own, 1, SLOW));
	resumer = start_threads(1, resume_in_a_while);
	/* Not the end: the peer could still fail, and then somebody must take its message. */
	gives(gpushare_channel_receive(worker, &own, 1, 3 * A_WHILE), -ETIMEDOUT);
	join_threads(resumer);
	ok(gpushare_channel_requeue(peer, &theirs, 1));
	take_number(worker, 2);
	disconnect();
}

TEST(a_dropped_channel_makes_no_cuda_call, ON_SHARED)
{
	int calls;

	hold_behind_a_kernel(GPUSHARE_QUEUE);
	calls = fake_calls(FAKE_CALLS);
	gpushare_channel_drop(worker);
	worker = NULL;
	assert_int_equal(fake_calls(FAKE_CALLS), calls);
	assert_int_equal(channel_info(peer).held, 1);
	fake_resume(SLOW);
	gpushare_pool_collect(pool);
	assert_int_equal(take_number(peer, 1).deliveries, 2);
	disconnect();
}

static void close_inherited(long unused)
{
	int calls = fake_calls(FAKE_CALLS);

	(void)unused;
	gpushare_channel_close(worker);
	assert_int_equal(fake_calls(FAKE_CALLS), calls);
}

TEST(a_forked_child_inherits_no_pending_publish, ON_SHARED)
{
	publish_behind_a_kernel();
	join(fork_child(close_inherited, 0));
	assert_no_message(peer);
	fake_resume(SLOW);
	take_number(peer, 1);
	assert_no_message_for_a_while();
	disconnect();
}

static void release_behind_a_kernel_and_hang(long unused)
{
	struct gpushare_channel *in = open_channel("c");
	struct gpushare_message message = hold_number(in, 1);

	(void)unused;
	ok(gpushare_object_pin(gpushare_channel_object(in)));
	fake_stall(SLOW);
	ok(gpushare_channel_release_after(in, &message, 1, SLOW));
	hang(0);
}

TEST(death_before_the_stream_gets_there_redelivers, ON_ALL)
{
	struct child child;

	connect_both(GPUSHARE_QUEUE, 1, 64);
	send_number(peer, 1);
	hear(child = spawn(release_behind_a_kernel_and_hang, 0));
	kill_child(child);
	assert_int_equal(take_number(peer, 1).deliveries, 2);
	disconnect();
}

TEST(a_requeue_behind_the_gpu_comes_before_the_end, ON_ALL)
{
	for (int is_dropped = 0; is_dropped < 2; is_dropped++) {
		struct gpushare_message message;

		connect_both(GPUSHARE_QUEUE, 1, 64);
		send_number(peer, 1);
		ok(gpushare_channel_end(peer));
		message = hold_number(worker, 1);
		fake_stall(SLOW);
		ok(is_dropped ? gpushare_channel_drop_unfinished(worker, &message) :
				gpushare_channel_requeue(worker, &message, 1));
		gives(gpushare_channel_receive(worker, &message, 1, A_WHILE), -ETIMEDOUT);
		fake_resume(SLOW);
		assert_int_equal(take_number(worker, 1).deliveries, 2);
		gives(gpushare_channel_receive(worker, &message, 1, PATIENCE), -EPIPE);
		disconnect();
	}
}

/* Publishes @count messages whose slots are adjacent, or in a random order. */
static void send_batch(size_t count, bool scattered)
{
	static struct gpushare_message loans[1000];

	gives(gpushare_channel_loan(peer, loans, count, PATIENCE), count);
	for (size_t i = 0; i < count; i++) {
		size_t pick = scattered ? i + random_below(count - i) : i;
		struct gpushare_message loan = loans[pick];

		loans[pick] = loans[i];
		write_number(&loan, i);
		ok(gpushare_channel_publish(peer, &loan, 1));
	}
}

/* There on one stream, and back on the same. */
static void round_trip(size_t count, uint64_t slot_size, uint64_t stride, bool scattered)
{
	static struct gpushare_message batch[1001];
	char *rows = memset(board, 0, (count + 1) * stride);

	set_context("%zu slots of %zu, %s", count, slot_size, scattered ? "scattered" : "adjacent");
	connect_both(GPUSHARE_QUEUE, count, slot_size);
	send_batch(count, scattered);
	fake_stall(SLOW);
	gives(gpushare_channel_upload(worker, batch, count + 1, rows, stride, SLOW, 0), count);
	assert_free_slots(peer, 0);
	fake_resume(SLOW);
	for (size_t i = 0; i < count; i++) {
		assert_ptr_equal(batch[i].data, rows + i * stride);
		assert_int_equal(number_of(&batch[i]), i);
	}
	assert_true(is_zero(rows + count * stride, stride));

	ok(gpushare_channel_flush(worker));
	fake_stall(SLOW);
	gives(gpushare_channel_download(worker, batch, count, rows, stride, SLOW, 0), count);
	assert_no_message(peer);
	/* Only the download can put the bytes back. */
	memset(gpushare_object_data(gpushare_channel_object(peer)), 0,
	       count * channel_info(peer).slot_stride);
	fake_resume(SLOW);
	for (size_t i = 0; i < count; i++)
		assert_int_equal(take_number(peer, i).timestamp, batch[i].timestamp);
	disconnect();
}

TEST(batches_go_to_the_gpu_and_back, ON_SHARED)
{
	for (int scattered = 0; scattered < 2; scattered++) {
		round_trip(1, 100, 100, scattered);
		round_trip(1000, 4096, 4096, scattered);
		round_trip(700, 100, 101, scattered);
		round_trip(50, 4096, 8192, scattered);
		round_trip(5, MIB, MIB, scattered);
	}
	assert_true(fake_calls(FAKE_GATHER) && fake_calls(FAKE_COPY));
	/* Neither way took a call for each message. */
	assert_true(fake_calls(FAKE_GATHER) + fake_calls(FAKE_COPY) < 300);
}

TEST(a_failed_batch_loses_nothing, ON_SHARED)
{
	static const enum fake_call calls[] = { FAKE_COPY, FAKE_FENCE };
	struct gpushare_message batch[2];

	for (size_t i = 0; i < COUNT(calls); i++) {
		bool taken[2] = { false };

		connect_both(GPUSHARE_QUEUE, 2, MIB);
		send_batch(2, false);
		gives(gpushare_channel_upload(worker, batch, 2, board, MIB - 1, FAST, 0), -EINVAL);
		gives(gpushare_channel_upload(worker, batch, 2, board, MIB, GPUSHARE_NO_STREAM, 0),
		      -EINVAL);
		fake_fail(calls[i], 0);
		gives(gpushare_channel_upload(worker, batch, 2, board, MIB, FAST, 0), -EIO);
		for (int j = 0; j < 2; j++) {
			gives(gpushare_channel_receive(peer, &batch[j], 1, PATIENCE), 1);
			taken[number_of(&batch[j])] = true;
		}
		assert_true(taken[0] && taken[1]);
		ok(gpushare_channel_release(peer, batch, 2));

		fake_fail(calls[i], 0);
		gives(gpushare_channel_download(worker, batch, 2, board, MIB, FAST, 0), -EIO);
		batch[1].length = MIB + 1;
		gives(gpushare_channel_download(worker, batch, 2, board, 2 * MIB, FAST, 0),
		      -EMSGSIZE);
		assert_free_slots(peer, 2);
		assert_no_message(peer);
		disconnect();
	}
}

TEST(a_failed_batch_costs_a_subscriber_nothing, ON_SHARED)
{
	struct gpushare_message batch[2];

	connect_both(GPUSHARE_BROADCAST, 2, MIB);
	ok(gpushare_channel_join(worker, GPUSHARE_CONSUMER));
	send_batch(2, false);
	fake_fail(FAKE_COPY, 0);
	gives(gpushare_channel_upload(worker, batch, 2, board, MIB, FAST, 0), -EIO);
	take_number(worker, 0);
	take_number(worker, 1);
	assert_free_slots(peer, 2);
	disconnect();
}

#define RELAYED (quick ? 500 : 3000)

static void *relay_behind_kernels(void *index)
{
	void *stream = FAKE_STREAM((size_t)index + 1);
	struct gpushare_message message;

	for (int i = 0; i < RELAYED; i++) {
		message = loan_number(worker, i);
		fake_stall(stream);
		ok(gpushare_channel_publish_after(worker, &message, 1, stream));
		fake_resume(stream);
		gives(gpushare_channel_receive(worker, &message, 1, PATIENCE), 1);
		number_of(&message);
		if (i % 2)
			ok(gpushare_channel_release(worker, &message, 1));
		else
			ok(gpushare_channel_drop_message(worker, &message));
	}
	return NULL;
}

TEST(threads_defer_on_one_handle, ON_SHARED)
{
	connect_both(GPUSHARE_QUEUE, 8, 64);
	join_threads(start_threads(3, relay_behind_kernels));
	gpushare_pool_collect(pool);
	assert_free_slots(peer, 8);
	assert_int_equal(channel_info(peer).published, 3 * RELAYED);
	disconnect();
}
