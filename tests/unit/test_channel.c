// SPDX-License-Identifier: MIT
/* What channels of every mode have in common. */
#include "harness.h"

static enum gpushare_mode mode;

/* Runs @body on a channel "c" of each mode in turn, given as a producer and as a consumer. */
static void in_each_mode(uint32_t slots, uint64_t slot_size,
			 void (*body)(struct gpushare_channel *out, struct gpushare_channel *in))
{
	for (mode = GPUSHARE_QUEUE; mode <= GPUSHARE_LATEST; mode++) {
		struct gpushare_channel *out = make_channel("c", mode, slots, slot_size);
		struct gpushare_channel *in = open_as("c", GPUSHARE_CONSUMER);

		set_context("mode %s", gpushare_mode_name(mode));
		body(out, in);
		audit();
		gpushare_channel_close(in);
		gpushare_channel_close(out);
		empty_pool();
	}
}

#define MODES_TEST(name, slots, slot_size)                                                \
	static void name##_on(struct gpushare_channel *out, struct gpushare_channel *in); \
	TEST(name, ON_ALL)                                                                \
	{                                                                                 \
		in_each_mode(slots, slot_size, name##_on);                                \
	}                                                                                 \
	static void name##_on(struct gpushare_channel *out, struct gpushare_channel *in)

MODES_TEST(a_message_keeps_all_its_fields, 5, 1000)
{
	struct gpushare_message sent, got;

	for (uint64_t i = 0; i < 23; i++) {
		int64_t start = now();

		gives(gpushare_channel_loan(out, &sent, 1, 0), 1);
		assert_int_equal(sent.length, 1000);
		write_number(&sent, i);
		sent.timestamp = i % 2 * 777;
		ok(gpushare_channel_publish(out, &sent, 1));
		assert_int_equal(sent.sequence, i);
		got = take_number(in, i);
		assert_int_equal(got.sequence, i);
		assert_int_equal(got.slot, sent.slot);
		assert_int_equal(got.deliveries, 1);
		assert_int_equal(got.skipped, 0);
		if (i % 2)
			assert_int_equal(got.timestamp, 777);
		else
			assert_in_range(got.timestamp, start, now());
	}
	assert_no_message(in);
	assert_int_equal(channel_info(in).published, 23);
}

MODES_TEST(send_copies_and_leaves_no_stale_meta, 3, 64)
{
	static const char meta[GPUSHARE_META_SIZE] = "0123456789abcdef0123456789abcde";
	struct gpushare_message got;

	for (int i = 0; i < 8; i++) {
		ok(gpushare_channel_send(out, "hello", i % 6, i < 4 ? meta : NULL, 0));
		gives(gpushare_channel_receive(in, &got, 1, 0), 1);
		assert_int_equal(got.length, i % 6);
		assert_memory_equal(got.data, "hello", got.length);
		assert_true(i < 4 ? !memcmp(got.meta, meta, sizeof(meta)) :
				    is_zero(got.meta, sizeof(meta)));
		ok(gpushare_channel_release(in, &got, 1));
	}
}

MODES_TEST(too_large_a_message_loses_nothing, 4, 64)
{
	struct gpushare_message loans[] = { loan_number(out, 0), loan_number(out, 1) };

	says(gpushare_channel_send(out, board, 65, NULL, 0), -EMSGSIZE, "64");
	loans[1].length = 65;
	gives(gpushare_channel_publish(out, loans, 2), -EMSGSIZE);
	assert_no_message(in);
	assert_int_equal(channel_info(out).loaned, 2);
	ok(gpushare_channel_publish(out, loans, 1));
	take_number(in, 0);
	ok(gpushare_channel_release(out, &loans[1], 1));
	assert_no_message(in);
	assert_int_equal(channel_info(out).loaned, 0);
}

MODES_TEST(only_the_holder_may_let_go_and_only_once, 4, 64)
{
	struct gpushare_message loan = loan_number(out, 0), stale = loan, got, twice[2];
	struct gpushare_message invented = { .slot = UINT32_MAX, .token = UINT64_MAX },
				zeros = { 0 };

	gives(gpushare_channel_publish(in, &loan, 1), -EINVAL);
	twice[0] = twice[1] = loan;
	gives(gpushare_channel_publish(out, twice, 2), -EINVAL);
	ok(gpushare_channel_publish(out, &loan, 1));
	gives(gpushare_channel_publish(out, &stale, 1), -EINVAL);
	gives(gpushare_channel_release(out, &stale, 1), -EINVAL);

	stale = got = hold_number(in, 0);
	gives(gpushare_channel_release(out, &got, 1), -EINVAL);
	gives(gpushare_channel_publish(in, &got, 1), -EINVAL);
	gives(gpushare_channel_release(in, &invented, 1), -EINVAL);
	gives(gpushare_channel_release(in, &zeros, 1), -EINVAL);
	twice[0] = twice[1] = got;
	gives(gpushare_channel_release(in, twice, 2), -EINVAL);
	ok(gpushare_channel_release(in, &got, 1));
	gives(gpushare_channel_release(in, &got, 1), -EINVAL);

	/* The slot comes round again, and the old copy must not release its new message. */
	for (uint64_t i = 1; i < 10; i++) {
		send_number(out, i);
		got = hold_number(in, i);
		gives(gpushare_channel_release(in, &stale, 1), -EINVAL);
		ok(gpushare_channel_release(in, &got, 1));
	}
}

MODES_TEST(a_receive_tries_times_out_or_is_interrupted, 3, 64)
{
	struct gpushare_message got;
	int64_t start = now();

	gives(gpushare_channel_receive(in, &got, 1, 0), -EAGAIN);
	gives(gpushare_channel_receive(in, &got, 1, 1), -ETIMEDOUT);
	gives(gpushare_channel_receive(in, &got, 1, 20 * MS), -ETIMEDOUT);
	assert_true(now() - start >= 20 * MS);
	interruptions(true);
	gives(gpushare_channel_receive(in, &got, 1, GPUSHARE_FOREVER), -EINTR);
	gives(gpushare_channel_receive(in, &got, 1, INT64_MAX), -EINTR);
	interruptions(false);
	send_number(out, 1);
	take_number(in, 1);
}

static void receive_until_the_end(long count)
{
	struct gpushare_channel *in = open_as("c", GPUSHARE_CONSUMER);
	struct gpushare_message got;

	tell(parent, 0);
	for (long i = 0; i < count; i++) {
		take_number(in, i);
		tell(parent, 0);
	}
	gives(gpushare_channel_receive(in, &got, 1, GPUSHARE_FOREVER), -EPIPE);
	gpushare_channel_close(in);
}

MODES_TEST(a_sleeper_wakes_for_a_message_and_for_the_end, 8, 64)
{
	struct child child = spawn(receive_until_the_end, 3);

	for (long i = 0; i < 3; i++) {
		hear(child);
		wait_until_asleep(child);
		send_number(out, i);
	}
	hear(child);
	wait_until_asleep(child);
	ok(gpushare_channel_end(in));
	join(child);
}

MODES_TEST(an_ended_channel_drains_and_takes_no_more, 4, 64)
{
	struct gpushare_message late, got;

	send_number(out, 0);
	late = loan_number(out, 1);
	ok(gpushare_channel_end(out));
	ok(gpushare_channel_end(out));
	gives(gpushare_channel_publish(out, &late, 1), -EPIPE);
	gives(gpushare_channel_send(out, "x", 1, NULL, 0), -EPIPE);
	assert_true(channel_info(in).ended);
	assert_int_equal(channel_info(in).loaned, 0);
	take_number(in, 0);
	gives(gpushare_channel_receive(in, &got, 1, 0), -EPIPE);
	gives(gpushare_channel_receive(in, &got, 1, GPUSHARE_FOREVER), -EPIPE);
}

MODES_TEST(removal_in_use_is_a_clean_end, 4, 64)
{
	struct gpushare_channel *successor;
	struct gpushare_message got;

	send_number(out, 0);
	ok(gpushare_pool_remove(pool, "c"));
	successor = make_channel("c", mode, 8, 128);
	send_number(successor, 5);
	gives(gpushare_channel_send(out, "x", 1, NULL, 0), -EPIPE);
	take_number(in, 0);
	gives(gpushare_channel_receive(in, &got, 1, GPUSHARE_FOREVER), -EPIPE);
	gpushare_channel_close(successor);
}

MODES_TEST(a_reopen_must_match, 4, 64)
{
	struct gpushare_channel_options same = { .mode = mode }, other = { .mode = (mode + 1) % 3 };
	struct gpushare_channel *again;
	struct gpushare_object *object;

	send_number(out, 0);
	says(gpushare_channel_create(pool, "c", 5, 64, &same, &again), -EEXIST, "\"c\"");
	gives(gpushare_channel_create(pool, "c", 4, 63, &same, &again), -EEXIST);
	gives(gpushare_channel_create(pool, "c", 4, 64, &other, &again), -EEXIST);
	gpushare_channel_close(make_channel("c", mode, 4, 64));
	same.flags = GPUSHARE_EXCLUSIVE;
	gives(gpushare_channel_create(pool, "c", 4, 64, &same, &again), -EEXIST);
	gives(gpushare_object_create(pool, "c", 256, NULL, &object), -EEXIST);
	assert_true(gpushare_object_open(pool, "c", 0, 0, &object) < 0);
	put("o", 256, 1);
	gives(gpushare_channel_create(pool, "o", 4, 64, NULL, &again), -EEXIST);
	assert_true(gpushare_channel_open(pool, "o", 0, &again) < 0);
	take_number(in, 0);
}

MODES_TEST(the_fd_follows_messages_and_the_end, 4, 64)
{
	int fd = gpushare_channel_fd(in, GPUSHARE_CONSUMER);

	assert_true(fd >= 0 && fcntl(fd, F_GETFD) & FD_CLOEXEC);
	gives(gpushare_channel_fd(in, GPUSHARE_CONSUMER), fd);
	for (uint64_t i = 0; i < 20; i++) {
		assert_no_message(in);
		send_number(out, i);
		assert_true(is_readable(fd, PATIENCE));
		take_number(in, i);
		assert_true(is_readable(fd, 0));
	}
	assert_no_message(in);
	assert_false(is_readable(fd, 30 * MS));
	ok(gpushare_channel_end(out));
	assert_true(is_readable(fd, PATIENCE));
}

static void try_inherited(long handle)
{
	struct gpushare_channel *channel = (struct gpushare_channel *)handle;
	struct gpushare_message *held = board;

	gives(gpushare_channel_release(channel, &held[0], 1), -EINVAL);
	gives(gpushare_channel_publish(channel, &held[1], 1), -EINVAL);
	send_number(channel, 1);
	gpushare_channel_close(channel);
}

MODES_TEST(a_child_inherits_the_channel_but_no_slot, 8, 64)
{
	struct gpushare_message *held = board;

	send_number(out, 0);
	held[0] = hold_number(in, 0);
	held[1] = loan_number(in, 2);
	join(fork_child(try_inherited, (long)in));
	audit();
	assert_int_equal(channel_info(in).consumers, 1);
	assert_int_equal(number_of(&held[0]), 0);
	ok(gpushare_channel_release(in, &held[0], 1));
	take_number(in, 1);
	ok(gpushare_channel_publish(in, &held[1], 1));
	take_number(in, 2);
	assert_no_message(in);
}

static void poll_inherited(long handle)
{
	struct gpushare_channel *in = (struct gpushare_channel *)handle;
	int fd = gpushare_channel_fd(in, GPUSHARE_CONSUMER);

	assert_no_message(in);
	tell(parent, 0);
	assert_true(is_readable(fd, PATIENCE));
	take_number(in, 0);
	gpushare_channel_close(in);
	close_pool();
}

MODES_TEST(a_child_gets_an_fd_of_its_own, 8, 64)
{
	struct child child;

	assert_true(gpushare_channel_fd(in, GPUSHARE_CONSUMER) >= 0);
	/* A thread that is still starting may hold a sanitizer's lock, which the child would inherit. */
	eventually(has_thread_named("gpushare-poll"));
	hear(child = fork_child(poll_inherited, (long)in));
	send_number(out, 0);
	join(child);
}

static void publish_one_and_borrow_the_rest(long unused)
{
	struct gpushare_channel *out = open_channel("c");
	struct gpushare_message loans[4];

	(void)unused;
	send_number(out, 0);
	assert_true(gpushare_channel_loan(out, loans, 4, 0) >= 2);
	assert_free_slots(out, 0);
	hang(0);
}

MODES_TEST(a_dead_producers_loans_come_back, 4, 64)
{
	struct child child = spawn(publish_one_and_borrow_the_rest, 0);

	hear(child);
	kill_child(child);
	take_number(in, 0);
	assert_no_message(in);
	/* A latest channel keeps a slot for its newest frame and one for its viewer. */
	assert_free_slots(out, mode == GPUSHARE_LATEST ? 2 : 4);
	assert_int_equal(channel_info(out).producers, 1);
}

static void borrow_one(long unused)
{
	struct gpushare_channel *out = open_channel("c");
	struct gpushare_message loan = loan_number(out, 99);

	(void)unused;
	tell(parent, 0);
	hear(parent);
	ok(gpushare_channel_publish(out, &loan, 1));
	gpushare_channel_close(out);
}

MODES_TEST(a_stopped_producer_holds_up_only_its_loan, 4, 64)
{
	struct child child = spawn(borrow_one, 0);

	hear(child);
	stop_child(child);
	audit();
	for (uint64_t i = 0; i < 20; i++) {
		send_number(out, i);
		take_number(in, i);
	}
	continue_child(child);
	tell(child, 0);
	join(child);
	assert_int_equal(take_number(in, 99).sequence, 20);
}

TEST(slots_are_aligned_for_direct_io, ON_ALL)
{
	static const uint64_t sizes[] = { 1, 100, 512, 4096, 3 * 4096, 3 * MIB };

	for (size_t i = 0; i < COUNT(sizes); i++) {
		struct gpushare_channel *channel = make_channel(NULL, GPUSHARE_QUEUE, 3, sizes[i]);
		char *base = gpushare_object_data(gpushare_channel_object(channel));
		uint64_t stride = channel_info(channel).slot_stride;
		struct gpushare_message loans[3];

		assert_true(stride >= sizes[i]);
		gives(gpushare_channel_loan(channel, loans, 3, 0), 3);
		for (size_t j = 0; j < 3; j++) {
			assert_ptr_equal(loans[j].data, base + loans[j].slot * stride);
			for (uint64_t block = 512; block <= 4096; block *= 8)
				if (sizes[i] % block == 0)
					assert_int_equal((uintptr_t)loans[j].data % block, 0);
		}
		gpushare_channel_close(channel);
	}
}

TEST(bad_channels_are_refused, ON_ALL)
{
	static const struct gpushare_channel_options bad[] = {
		{ .mode = 3 },
		{ .flags = GPUSHARE_REPLACE },
		{ .reserved[4] = 1 },
	};
	struct gpushare_channel *channel;

	for (size_t i = 0; i < COUNT(bad); i++)
		gives(gpushare_channel_create(pool, "c", 4, 64, &bad[i], &channel), -EINVAL);
	says(gpushare_channel_create(pool, "c", 0, 64, NULL, &channel), -EINVAL, "slot");
	assert_true(gpushare_channel_create(pool, "c", 4, 1ULL << 62, NULL, &channel) < 0);
	assert_true(gpushare_channel_create(pool, "c", 1, UINT64_MAX, NULL, &channel) < 0);
	says(gpushare_channel_open(pool, "c", 0, &channel), -ENOENT, "\"c\"");
	gives(gpushare_channel_open(pool, "c", MS, &channel), -ETIMEDOUT);
	assert_int_equal(pool_info().objects, 0);

	channel = make_channel("c", GPUSHARE_QUEUE, 1, 64);
	gives(gpushare_channel_join(channel, 3), -EINVAL);
	gives(gpushare_channel_fd(channel, -1), -EINVAL);
	gpushare_channel_close(channel);
}

static void send_by_reference(long number)
{
	struct gpushare_channel *out;

	ok(gpushare_channel_open_ref(pool, board, &out));
	send_number(out, number);
	gpushare_channel_close(out);
}

TEST(an_unnamed_channel_travels_by_reference, ON_ALL)
{
	struct gpushare_channel *in = make_channel(NULL, GPUSHARE_QUEUE, 4, 64);
	struct gpushare_channel_info info;

	ok(gpushare_object_share(gpushare_channel_object(in), board));
	join(spawn(send_by_reference, 5));
	assert_int_equal(listed("").info.kind, GPUSHARE_KIND_CHANNEL);
	ok(gpushare_pool_get_channel_info(pool, board, &info));
	assert_true(info.slots == 4 && info.slot_size == 64 && info.depth == 1);
	take_number(in, 5);
	gpushare_channel_close(in);
	gives(gpushare_pool_get_channel_info(pool, board, &info), -ENOENT);
}

TEST(a_temporary_channel_goes_with_its_last_holder, ON_ALL)
{
	struct gpushare_channel_options options = { .flags = GPUSHARE_TEMPORARY };
	struct gpushare_channel *first, *second;

	ok(gpushare_channel_create(pool, "c", 4, 64, &options, &first));
	second = open_channel("c");
	gpushare_channel_close(first);
	assert_int_equal(listed("c").matches, 1);
	gpushare_channel_close(second);
	gives(gpushare_channel_open(pool, "c", 0, &first), -ENOENT);
}

static void create_and_send(long number)
{
	struct gpushare_channel *out;

	hear(parent);
	out = make_channel("c", GPUSHARE_QUEUE, 8, MIB);
	ok(gpushare_channel_send(out, &number, sizeof(number), NULL, 0));
	gpushare_channel_close(out);
}

TEST(racing_creators_meet_in_one_channel, ON_ALL)
{
	struct gpushare_channel *in;
	struct child children[5];

	for (int round = 0; round < (quick ? 2 : 30); round++) {
		for (size_t i = 0; i < COUNT(children); i++)
			children[i] = fork_child(create_and_send, i);
		for (size_t i = 0; i < COUNT(children); i++)
			tell(children[i], 0);
		ok(gpushare_channel_open(pool, "c", PATIENCE, &in));
		for (size_t i = 0; i < COUNT(children); i++)
			join(children[i]);
		assert_int_equal(channel_info(in).depth, COUNT(children));
		gpushare_channel_close(in);
		empty_pool();
	}
}
