// SPDX-License-Identifier: MIT
/*
 * Fails each system call and allocation of a tour of the library in turn. A call that then fails
 * must say why and change nothing, so that it works when tried again; and nothing may leak.
 */
#include <sys/mman.h>

#include "../unit/calls.h"
#include "../unit/fake_cuda.h"
#include "../unit/harness.h"

static atomic_long countdown;
static atomic_bool struck;
/* Every later call fails as well, until the library's caller sees an error or gets its way. */
static bool lasting;

static int strike(const struct call *call)
{
	long left;

	if (!call->error)
		return 0;
	left = countdown--;
	if (left > 0 || (left < 0 && !(lasting && struck)))
		return 0;
	/* A creation that cannot clean up either waits seconds for its own memory to be freed. */
	if (quick && left && !strcmp(call->name, "fallocate") &&
	    call->arguments[1] & FALLOC_FL_PUNCH_HOLE)
		return 0;
	if (!left)
		set_context("%s failed%s", call->name, lasting ? ", and all after it" : "");
	struck = true;
	return call->error;
}

/* Whether a call failed for our fault, and should be made again. */
static bool should_retry(long result, const char *call, int line)
{
	bool excused = atomic_exchange(&struck, false);

	if (result >= 0)
		return false;
	if (!excused || result == -EAGAIN || !*gpushare_last_error())
		fail_at(__FILE__, line, "%s gave %ld: %s", call, result, gpushare_last_error());
	return true;
}

#define retry(call)                                 \
	while (should_retry(call, #call, __LINE__)) \
	continue

#define closing(call) ((call), struck = false)

static struct gpushare_pool *client;

static void tour_objects(uint64_t size)
{
	struct gpushare_object_options replace = { .flags = GPUSHARE_REPLACE };
	struct gpushare_object *object, *view;
	struct gpushare_ref ref;

	retry(gpushare_object_create(client, "a", size / 2, &replace, &object));
	fill(gpushare_object_data(object), 64, size);
	retry(gpushare_object_resize(object, size));
	retry(gpushare_object_publish(object));
	retry(gpushare_object_share(object, &ref));
	retry(gpushare_object_open(client, "a", GPUSHARE_READ_ONLY, 0, &view));
	retry(gpushare_object_upload(view, 0, board, 64, NULL));
	assert_true(is_filled(board, 64, size));
	closing(gpushare_object_drop(view));
	closing(gpushare_object_close(object));
	retry(gpushare_object_open_ref(client, &ref, 0, &object));
	retry(gpushare_pool_remove(client, "a"));
	assert_true(is_filled(gpushare_object_data(object), 64, size));
	closing(gpushare_object_close(object));
}

static void tour_files(void)
{
	int fd = memfd_create("file", MFD_CLOEXEC);
	struct gpushare_object *object;
	uint64_t done;

	retry(gpushare_object_create(client, NULL, 9 * MIB, NULL, &object));
	fill(gpushare_object_data(object), 64, 1);
	retry(lseek(fd, 0, SEEK_SET) + gpushare_object_write_fd(object, 0, 8 * MIB, fd, NULL));
	retry(lseek(fd, 0, SEEK_SET) + gpushare_object_read_fd(object, MIB, 8 * MIB, fd, &done));
	assert_true(done == 8 * MIB &&
		    is_filled((char *)gpushare_object_data(object) + MIB, 64, 1));
	closing(gpushare_object_close(object));
	close(fd);
}

static void tour_channel(enum gpushare_mode mode)
{
	struct gpushare_channel_options options = { .mode = mode };
	struct gpushare_channel *out, *in;
	struct gpushare_channel_info info;
	struct gpushare_message message;

	retry(gpushare_channel_create(client, "c", 4, 64, &options, &out));
	retry(gpushare_channel_open(client, "c", 0, &in));
	retry(gpushare_channel_fd(in, GPUSHARE_CONSUMER));
	retry(gpushare_object_pin(gpushare_channel_object(out)));
	retry(gpushare_channel_loan(out, &message, 1, 0));
	write_number(&message, 1);
	fake_stall(NULL);
	retry(gpushare_channel_publish_after(out, &message, 1, NULL));
	fake_resume(NULL);
	retry(gpushare_channel_flush(out));
	retry(gpushare_channel_upload(in, &message, 1, board, 64, NULL, PATIENCE));
	assert_int_equal(number_of(&message), 1);
	retry(gpushare_channel_download(out, &message, 1, board, 64, NULL, PATIENCE));
	retry(gpushare_channel_receive(in, &message, 1, PATIENCE));
	assert_true(number_of(&message) == 1 && message.sequence == 1);
	retry(gpushare_channel_drop_message(in, &message));
	retry(gpushare_channel_get_info(in, &info));
	assert_int_equal(info.published, 2);
	retry(gpushare_pool_remove(client, "c"));
	closing(gpushare_channel_close(out));
	closing(gpushare_channel_close(in));
}

/* A child that could not become a client must be told so, and harm nothing. */
static void use_or_be_refused(long handle)
{
	struct gpushare_object *object;

	intercept_calls(NULL, NULL);
	if (!gpushare_object_open(client, "f", 0, 0, &object))
		gpushare_object_close(object);
	else
		assert_non_null(strstr(gpushare_last_error(), "fork"));
	gpushare_object_close((struct gpushare_object *)handle);
	gpushare_pool_close(client);
}

static int ignore_entry(const struct gpushare_object_info *info,
			const struct gpushare_holder *holders, size_t count, void *context)
{
	(void)info, (void)holders, (void)count, (void)context;
	return 0;
}

static void tour_pool(void)
{
	struct gpushare_object_options temporary = { .flags = GPUSHARE_TEMPORARY };
	struct gpushare_pool_info info;
	struct gpushare_object *object;

	retry(gpushare_object_create(client, "f", 100, &temporary, &object));
	retry(gpushare_object_publish(object));
	closing(join(fork_child(use_or_be_refused, (long)object)));
	retry(gpushare_pool_list(client, ignore_entry, NULL));
	retry(gpushare_pool_get_info(client, &info));
	retry(gpushare_pool_check(client, NULL, NULL));
	closing(gpushare_object_close(object));
}

static void as_a_client(void (*tour)(void))
{
	if (pool_path)
		retry(gpushare_pool_open(pool_path, NULL, &client));
	else
		retry(gpushare_pool_open_fd(gpushare_pool_fd(pool), &client));
	tour();
	closing(gpushare_pool_close(client));
}

static void fail_each_call(void (*run)(void (*)(void)), void (*tour)(void))
{
	long calls = 0;

	for (int pass = 0; pass < 2; pass++) {
		lasting = pass;
		for (long call = 0; !call || countdown < 0;
		     call += quick ? 1 + random_below(8) : 1) {
			struct resources before;

			remake_pool(64 * MIB);
			before = resources();
			countdown = call;
			intercept_calls(strike, NULL);
			run(tour);
			intercept_calls(NULL, NULL);
			empty_pool();
			assert_resources(before);
			assert_int_equal(fake_pins() + fake_fences(), 0);
			calls++;
		}
	}
	printf("%ld failures injected\n", calls - 2);
}

static void tour_both_sizes(void)
{
	tour_objects(1000);
	tour_objects(5 * MIB);
}

TEST(objects, ON_ALL)
{
	fail_each_call(as_a_client, tour_both_sizes);
}

TEST(files, ON_SHARED)
{
	fail_each_call(as_a_client, tour_files);
}

static void tour_each_mode(void)
{
	for (enum gpushare_mode mode = GPUSHARE_QUEUE; mode <= GPUSHARE_LATEST; mode++)
		tour_channel(mode);
}

TEST(channels, ON_PATHS)
{
	fail_each_call(as_a_client, tour_each_mode);
}

static void as_a_founder(void (*tour)(void))
{
	char path[128];

	snprintf(path, sizeof(path), "%s/another", scratch);
	retry(gpushare_pool_open(path, NULL, &client));
	tour();
	closing(gpushare_pool_close(client));
	retry(gpushare_pool_destroy(path, 0));
	assert_int_equal(count_files(scratch), 3);
	retry(gpushare_pool_open_private(NULL, &client));
	closing(gpushare_pool_close(client));
}

TEST(pools_and_forks, ON_SHARED)
{
	fail_each_call(as_a_founder, tour_pool);
}
