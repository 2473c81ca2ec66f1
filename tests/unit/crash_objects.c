// SPDX-License-Identifier: MIT
/* Death at every step of every change to a pool and its objects. */
#include <sys/wait.h>

#include "calls.h"
#include "harness.h"
#include "steps.h"

#define SMALL 200
/* Nearly fills its blocks, so that growing it has little to zero. */
#define LARGE (4 * MIB - 64)
/* Every word that the victim writes is a step, so it fills only this much of an object. */
#define HEAD 16

static uint64_t size;
static struct gpushare_object *held;

static struct gpushare_object *draft(const char *name, uint32_t flags, uint64_t seed)
{
	struct gpushare_object *object = create(name, size, flags);

	fill(gpushare_object_data(object), HEAD, seed);
	return object;
}

static struct gpushare_object *make(const char *name, uint32_t flags, uint64_t seed)
{
	struct gpushare_object *object = draft(name, flags, seed);

	ok(gpushare_object_publish(object));
	return object;
}

/* The seed (1 or 2) of what is stored under @name, or 0 if nothing is. */
static int stored(const char *name)
{
	struct gpushare_object *object;
	int result = gpushare_object_open(pool, name, 0, 0, &object), seed;

	if (result) {
		gives(result, -ENOENT);
		return 0;
	}
	seed = is_filled(gpushare_object_data(object), HEAD, 1) ? 1 : 2;
	assert_true(is_filled(gpushare_object_data(object), HEAD, seed));
	assert_int_equal(gpushare_object_size(object), size);
	gpushare_object_close(object);
	return seed;
}

/* The call that ends stage @number must turn @before into @after, all at once and for good. */
static void assert_outcome(const char *name, int number, int before, int after)
{
	int found = stored(name);

	if (found != (stage < number ? before : after) && !(stage == number - 1 && found == after))
		fail_with("\"%s\" holds pattern %d at stage %d", name, found, stage);
	audit();
	assert_int_equal(stored(name), found);
}

/* Whatever memory the victim left is handed out clean, and once only. */
static void assert_usable(void)
{
	struct gpushare_object *first = make(NULL, 0, 3),
			       *second = create("a", size, GPUSHARE_REPLACE);

	assert_true(is_zero(gpushare_object_data(second), SMALL));
	assert_true(is_zero((char *)gpushare_object_data(first) + HEAD, SMALL - HEAD));
	ok(gpushare_object_publish(second));
	gpushare_object_close(first);
	gpushare_object_close(second);
}

static void at_both_sizes(struct scenario scenario)
{
	size = SMALL;
	interrupt_each_step(&scenario);
	/* A device zeroes with the CPU, which would be millions of steps. */
	if (backing == GPUSHARE_BACKING_DEVICE)
		return;
	size = LARGE;
	interrupt_each_step(&scenario);
}

static void store_a(void)
{
	gpushare_object_close(make("a", 0, 1));
}

static void write_a(uint32_t flags)
{
	held = draft("a", flags, 2);
	stage = 1;
	ok(gpushare_object_publish(held));
	stage = 2;
	gpushare_object_close(held);
}

static void create_a(void)
{
	write_a(0);
}

static void verify_created(void)
{
	assert_outcome("a", 2, 0, 2);
	assert_usable();
}

TEST(creating, ON_PATHS | LENGTHY)
{
	at_both_sizes((struct scenario){ .act = create_a, .verify = verify_created });
}

static void replace_a(void)
{
	write_a(GPUSHARE_REPLACE);
}

static void verify_replaced(void)
{
	assert_outcome("a", 2, 1, 2);
	assert_usable();
}

TEST(replacing, ON_PATHS | LENGTHY)
{
	at_both_sizes((struct scenario){
		.arrange = store_a, .act = replace_a, .verify = verify_replaced });
}

static void remove_a(void)
{
	ok(gpushare_pool_remove(pool, "a"));
	stage = 1;
}

static void verify_removed(void)
{
	assert_outcome("a", 1, 1, 0);
	assert_usable();
}

TEST(removing, ON_PATHS | LENGTHY)
{
	at_both_sizes(
		(struct scenario){ .arrange = store_a, .act = remove_a, .verify = verify_removed });
}

static void hold_a(void)
{
	held = make("a", GPUSHARE_TEMPORARY, 1);
}

static void visit_a(void)
{
	struct gpushare_object *object = open_object("a", GPUSHARE_READ_ONLY);
	struct gpushare_ref ref;

	ok(gpushare_object_share(object, &ref));
	gpushare_object_close(object);
	ok(gpushare_object_open_ref(pool, &ref, 0, &object));
	ok(gpushare_object_share(object, &ref));
	gpushare_object_close(object);
	gpushare_object_close(held);
	close_pool();
}

static void verify_still_held(void)
{
	assert_usable();
	audit();
	assert_true(is_filled(gpushare_object_data(held), HEAD, 1));
	assert_int_equal(pool_info().objects, 2);
	gpushare_object_close(held);
}

TEST(opening_sharing_and_closing, ON_PATHS | LENGTHY)
{
	size = SMALL;
	interrupt_each_step(&(struct scenario){
		.arrange = hold_a, .act = visit_a, .verify = verify_still_held });
}

static void close_held(void)
{
	gpushare_object_close(held);
}

static void verify_gone(void)
{
	assert_int_equal(stored("a"), 0);
	assert_usable();
}

TEST(closing_as_the_last_holder, ON_PATHS | LENGTHY)
{
	at_both_sizes(
		(struct scenario){ .prepare = hold_a, .act = close_held, .verify = verify_gone });
}

static void draft_a(void)
{
	held = draft("a", 0, 1);
}

static void resize_held(void)
{
	ok(gpushare_object_resize(held, size + size / 2 + 100));
	ok(gpushare_object_resize(held, HEAD));
}

TEST(resizing, ON_PATHS | LENGTHY)
{
	at_both_sizes(
		(struct scenario){ .prepare = draft_a, .act = resize_held, .verify = verify_gone });
}

/* The child inherits the count of steps, so it dies in its turn too. */
static void fork_and_wait(void)
{
	pid_t child = fork();
	int status;

	must(child >= 0);
	if (!child) {
		gpushare_object_close(held);
		_exit(0);
	}
	must(waitpid(child, &status, 0) == child && (!status || status == SIGKILL));
	gpushare_object_close(held);
	close_pool();
}

TEST(forking, ON_PATHS | LENGTHY)
{
	size = SMALL;
	interrupt_each_step(&(struct scenario){
		.arrange = hold_a, .act = fork_and_wait, .verify = verify_still_held });
}

static void join_and_leave(void)
{
	gpushare_pool_close(open_pool());
}

TEST(joining_and_leaving, ON_PATHS | LENGTHY)
{
	size = SMALL;
	interrupt_each_step(&(struct scenario){
		.arrange = hold_a, .act = join_and_leave, .verify = verify_still_held });
}

static void hold_all_kinds(long unused)
{
	struct gpushare_ref ref;

	(void)unused;
	size = SMALL;
	ok(gpushare_object_share(make(NULL, 0, 2), &ref));
	make("temporary", GPUSHARE_TEMPORARY, 2);
	open_object("a", 0);
	create("a", SMALL, GPUSHARE_REPLACE);
	create("draft", LARGE, 0);
	make("removed", 0, 2);
	ok(gpushare_pool_remove(pool, "removed"));
	hang(0);
}

static void store_a_and_kill_a_holder(void)
{
	struct child child;

	store_a();
	hear(child = fork_child(hold_all_kinds, 0));
	kill_child(child);
}

static void recover(void)
{
	ok(gpushare_pool_check(pool, NULL, NULL));
}

static void verify_only_a(void)
{
	assert_int_equal(stored("temporary"), 0);
	assert_int_equal(stored("a"), 1);
	assert_int_equal(pool_info().objects, 1);
	assert_usable();
}

TEST(recovering, ON_PATHS | LENGTHY)
{
	size = SMALL;
	interrupt_each_step(&(struct scenario){
		.cue = store_a_and_kill_a_holder, .act = recover, .verify = verify_only_a });
}

static void make_and_destroy_another(void)
{
	const char *path = text("%s/another", scratch);

	ok(gpushare_pool_open(path, NULL, &pool));
	close_pool();
	ok(gpushare_pool_destroy(path, 0));
}

static void verify_another(void)
{
	struct gpushare_pool *own = pool;
	char path[128];

	snprintf(path, sizeof(path), "%s/another", scratch);
	ok(gpushare_pool_open(path, NULL, &pool));
	assert_usable();
	empty_pool();
	close_pool();
	ok(gpushare_pool_destroy(path, 0));
	pool = own;
	/* The test's own pool, "." and "..": no half-made file is left. */
	assert_int_equal(count_files(scratch), 3);
}

TEST(making_and_destroying_a_pool, ON_SHARED)
{
	size = SMALL;
	interrupt_each_step(
		&(struct scenario){ .act = make_and_destroy_another, .verify = verify_another });
}

/* As Linux 5.15 treats a process with a fast timer: a long fallocate() is undone each time. */
static int interrupt_long_allocations(const struct call *call)
{
	bool allocates = !strcmp(call->name, "fallocate") && !call->arguments[1];

	return allocates && call->arguments[3] > (long)(256 * KIB) ? EINTR : 0;
}

TEST(frequent_signals_do_not_stall_a_creation, ON_SPARSE)
{
	struct gpushare_object *object;

	expect_end_within(PATIENCE);
	intercept_calls(interrupt_long_allocations, NULL);
	remake_pool(POOL_SIZE);
	gpushare_channel_close(make_channel(NULL, GPUSHARE_QUEUE, 8192, 64));
	object = create("a", 33 * MIB, 0);
	intercept_calls(NULL, NULL);
	assert_true(committed() >= 34 * MIB);
	gpushare_object_close(object);
}
