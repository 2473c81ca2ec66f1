// SPDX-License-Identifier: MIT
/* Death at every step of a booking's life. */
#include "bookings.h"
#include "steps.h"

static struct gpushare_booking *survivors, *victims;

/* The victim has left no charge and no place in the queue, and taken none of the survivor's. */
static void assert_room_beside_survivor(uint64_t size)
{
	ok(gpushare_booking_wait(survivors, PATIENCE));
	assert_room(80 - size);
	gives(try(0, ANY), -EAGAIN);
	gpushare_booking_close(survivors);
	ok(try(80, ANY));
	ok(try(0, ANY));
}

static void book_40(void)
{
	set_free(80);
	survivors = book(40, ANY);
}

static void book_and_give_up_waiting(void)
{
	victims = book(30, ANY);
	gives(try(30, ANY), -EAGAIN);
}

static void verify_40(void)
{
	assert_room_beside_survivor(40);
}

TEST(booking_and_giving_up, ON_SHARED | LENGTHY)
{
	interrupt_each_step(&(struct scenario){
		.arrange = book_40, .act = book_and_give_up_waiting, .verify = verify_40 });
}

static void book_the_gpu(void)
{
	victims = book(0, ANY);
}

static void queue_for_60(void)
{
	survivors = request(60, ANY);
	gives(gpushare_booking_wait(survivors, 0), -EAGAIN);
}

/* As `gpushare run` does. */
static void pass_on_and_close(void)
{
	must(gpushare_booking_hold(victims) >= 0);
	gpushare_booking_close(victims);
}

static void verify_60(void)
{
	assert_room_beside_survivor(60);
}

TEST(making_way_for_a_waiter, ON_SHARED | LENGTHY)
{
	set_free(80);
	interrupt_each_step(&(struct scenario){ .prepare = book_the_gpu,
						.cue = queue_for_60,
						.act = pass_on_and_close,
						.verify = verify_60 });
}
