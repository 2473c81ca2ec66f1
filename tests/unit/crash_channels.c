// SPDX-License-Identifier: MIT
/* Death, and SIGSTOP, at every step of a channel's producers and consumers, in every mode. */
#include <inttypes.h>

#include "harness.h"
#include "steps.h"

#define SLOTS 7
#define SLOT_SIZE 16
/* Numbers below this are the victim's to send or to receive; the survivor's own come after. */
#define WATCHED 4
#define NUMBERS 128

/* What the victim has done with each watched message; it lies on the board after the stage. */
struct fate {
	bool sending, sent, releasing, released;
	uint32_t deliveries;
};

#define fates ((volatile struct fate *)((char *)board + 64))

static enum gpushare_mode mode;
static struct gpushare_channel *out, *in, *own;
static bool victim_consumes;

/* The survivor's records. */
static struct {
	uint64_t next_number, next_sequence, last_watched;
	unsigned int received[NUMBERS];
} seen;

static void note(const struct gpushare_message *message)
{
	uint64_t number = number_of(message);

	must(number < NUMBERS);
	if (seen.received[number]++)
		fail_with("message %" PRIu64 " came twice", number);
	if (mode == GPUSHARE_QUEUE && victim_consumes) {
		/* The victim may have taken it once more than it had time to note. */
		uint32_t earlier = number < WATCHED ? fates[number].deliveries : 0;

		assert_in_range(message->deliveries, earlier + 1, earlier + 2);
		return;
	}
	assert_int_equal(message->deliveries, 1);
	assert_int_equal(message->sequence, seen.next_sequence + message->skipped);
	assert_true(mode == GPUSHARE_LATEST || !message->skipped);
	seen.next_sequence = message->sequence + 1;
	if (number < WATCHED) {
		assert_true(number >= seen.last_watched);
		seen.last_watched = number;
	}
}

static void drain(void)
{
	struct gpushare_message message;
	int result;

	while ((result = gpushare_channel_receive(in, &message, 1, 0)) == 1) {
		note(&message);
		ok(gpushare_channel_release(in, &message, 1));
	}
	gives(result, -EAGAIN);
}

/* Goes round the ring a few times without ever waiting. */
static void carry_on(void)
{
	for (int i = 0; i < 3 * SLOTS; i++) {
		struct gpushare_message loan;
		int result;

		drain();
		result = gpushare_channel_loan(out, &loan, 1, 0);
		/* A subscriber holds all that it has not yet read. */
		if (result == -EAGAIN && mode == GPUSHARE_BROADCAST && victim_consumes)
			return;
		gives(result, 1);
		write_number(&loan, seen.next_number);
		ok(gpushare_channel_publish(out, &loan, 1));
		drain();
		assert_true(seen.received[seen.next_number++]);
	}
}

static void make_used_channel(void)
{
	memset(&seen, 0, sizeof(seen));
	seen.next_number = WATCHED;
	out = make_channel("c", mode, SLOTS, SLOT_SIZE);
	in = open_as("c", GPUSHARE_CONSUMER);
	/* The victim starts just short of the end of the ring's 16 entries. */
	for (int i = 0; i < 14; i++) {
		send_number(out, seen.next_number++);
		drain();
	}
}

static void verify_messages(void)
{
	struct gpushare_channel_info info;

	/* This looks for the dead as a waiter does, which must be enough with no help from check. */
	channel_info(in);
	drain();
	for (int i = 0; i < WATCHED; i++) {
		bool taken = mode == GPUSHARE_QUEUE && fates[i].releasing;

		if (fates[i].sent && !taken && mode != GPUSHARE_LATEST && !seen.received[i])
			fail_with("message %d was lost", i);
		if ((!fates[i].sending || (taken && fates[i].released)) && seen.received[i])
			fail_with("message %d should not have come", i);
	}
	info = channel_info(in);
	assert_true(info.producers == 1 && info.consumers == 1);
	assert_true(!info.depth && !info.loaned && !info.held);
	/* A latest channel keeps a slot for its newest frame and one for its viewer. */
	assert_free_slots(out, mode == GPUSHARE_LATEST ? SLOTS - 2 : SLOTS);
	audit();
	gpushare_channel_close(in);
	gpushare_channel_close(out);
}

static void open_own(void)
{
	own = open_channel("c");
}

static void send_watched(struct gpushare_channel *channel, int first, int count)
{
	struct gpushare_message loans[WATCHED];

	for (int i = 0; i < count; i++)
		loans[i] = loan_number(channel, first + i);
	for (int i = 0; i < count; i++)
		fates[first + i].sending = true;
	ok(gpushare_channel_publish(channel, loans, count));
	for (int i = 0; i < count; i++)
		fates[first + i].sent = true;
}

static void produce(void)
{
	struct gpushare_message unsent;

	send_watched(own, 0, 1);
	unsent = loan_number(own, 3);
	ok(gpushare_channel_keep(own, &unsent));
	ok(gpushare_channel_release(own, &unsent, 1));
	send_watched(own, 1, 2);
	gives(gpushare_channel_loan(own, &unsent, 1, 0), 1);
	gpushare_channel_close(own);
}

static void in_each_mode(struct scenario scenario)
{
	for (mode = GPUSHARE_QUEUE; mode <= GPUSHARE_LATEST; mode++) {
		printf("%s: ", gpushare_mode_name(mode));
		fflush(stdout);
		interrupt_each_step(&scenario);
	}
}

TEST(producing, ON_PATHS | LENGTHY)
{
	in_each_mode((struct scenario){ .arrange = make_used_channel,
					.prepare = open_own,
					.act = produce,
					.carry_on = carry_on,
					.verify = verify_messages });
}

static void send_all_watched(void)
{
	for (int i = 0; i < WATCHED; i++)
		send_watched(out, i, 1);
}

/* Takes up to @count messages and, unless @let_go is NULL, lets go of them. */
static void take(size_t count,
		 int (*let_go)(struct gpushare_channel *, struct gpushare_message *, size_t))
{
	struct gpushare_message batch[2];
	int got = gpushare_channel_receive(own, batch, count, 0);
	volatile struct fate *theirs[2], unwatched;

	/* The survivor may have taken them all while we were stopped. */
	if (got == -EAGAIN)
		return;
	assert_in_range(got, 1, count);
	for (int i = 0; i < got; i++) {
		uint64_t number = number_of(&batch[i]);

		theirs[i] = number < WATCHED ? &fates[number] : &unwatched;
		theirs[i]->deliveries = batch[i].deliveries;
		theirs[i]->releasing = let_go == gpushare_channel_release;
	}
	if (let_go)
		ok(let_go(own, batch, got));
	for (int i = 0; i < got; i++)
		theirs[i]->released = theirs[i]->releasing;
}

static void consume(void)
{
	take(1, gpushare_channel_requeue);
	take(2, gpushare_channel_release);
	take(1, NULL);
	gpushare_channel_close(own);
}

TEST(consuming, ON_PATHS | LENGTHY)
{
	victim_consumes = true;
	in_each_mode((struct scenario){ .arrange = make_used_channel,
					.prepare = open_own,
					.cue = send_all_watched,
					.act = consume,
					.carry_on = carry_on,
					.verify = verify_messages });
}

static void hold_a_message_and_a_loan(long unused)
{
	(void)unused;
	own = open_as("c", GPUSHARE_CONSUMER);
	send_watched(own, 0, 2);
	take(1, NULL);
	loan_number(own, 3);
	hang(0);
}

static void kill_a_member(void)
{
	struct child child = fork_child(hold_a_message_and_a_loan, 0);

	hear(child);
	kill_child(child);
}

static void recover(void)
{
	ok(gpushare_pool_check(pool, NULL, NULL));
}

TEST(recovering, ON_PATHS | LENGTHY)
{
	victim_consumes = true;
	in_each_mode((struct scenario){ .arrange = make_used_channel,
					.cue = kill_a_member,
					.act = recover,
					.carry_on = carry_on,
					.verify = verify_messages });
}

static void create_channel(void)
{
	gpushare_channel_close(make_channel("c", mode, SLOTS, SLOT_SIZE));
}

static void verify_creatable(void)
{
	make_used_channel();
	carry_on();
	verify_messages();
}

/* A device zeroes the slots with the CPU, which would be too many steps. */
TEST(creating, ON_SHARED | LENGTHY)
{
	interrupt_each_step(
		&(struct scenario){ .act = create_channel, .verify = verify_creatable });
}

static void remove_channel(void)
{
	ok(gpushare_pool_remove(pool, "c"));
}

/* A channel that has lost its name must have ended, or its consumers would wait for ever. */
static void verify_ended_if_nameless(void)
{
	struct gpushare_message message;

	for (int i = 0; i < WATCHED; i++)
		take_number(in, i);
	audit();
	if (listed("c").info.flags & GPUSHARE_REMOVED)
		gives(gpushare_channel_receive(in, &message, 1, PATIENCE), -EPIPE);
	gpushare_channel_close(in);
	gpushare_channel_close(out);
}

TEST(removing_in_use, ON_PATHS | LENGTHY)
{
	interrupt_each_step(&(struct scenario){ .arrange = make_used_channel,
						.cue = send_all_watched,
						.act = remove_channel,
						.verify = verify_ended_if_nameless });
}

static void verify_nothing_more(void)
{
	assert_true(listed("c").matches <= (stage ? 0 : 1));
}

static void remove_unused_channel(void)
{
	remove_channel();
	stage = 1;
}

TEST(removing_unused, ON_PATHS | LENGTHY)
{
	interrupt_each_step(&(struct scenario){ .arrange = create_channel,
						.act = remove_unused_channel,
						.verify = verify_nothing_more });
}
