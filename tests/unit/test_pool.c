// SPDX-License-Identifier: MIT
/* Opening, describing and destroying pools, and what is refused in a pool's place. */
#include <limits.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <time.h>
#include <sys/vfs.h>
#include <linux/magic.h>

#include "harness.h"

#define FORMAT_AT 8 /* in every format, after the magic */

static void write_pattern(const char *path, uint64_t size)
{
	int fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	char *bytes = malloc(size + 1);

	must(fd >= 0 && bytes);
	fill(bytes, size, 1);
	must(write(fd, bytes, size) == (ssize_t)size);
	free(bytes);
	close(fd);
}

static void assert_pattern(const char *path, uint64_t size)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	char *bytes = malloc(size + 1);

	must(fd >= 0 && bytes);
	must(read(fd, bytes, size + 1) == (ssize_t)size);
	assert_true(is_filled(bytes, size, 1));
	free(bytes);
	close(fd);
}

/* @named is what the message must mention. */
static void assert_not_opened(const char *path, const char *named)
{
	struct gpushare_pool *opened;
	int result = gpushare_pool_open(path, NULL, &opened);

	assert_true(result < 0);
	says(result, result, named);
}

/* Gives this process an empty /dev and /dev/shm, and returns the default path there. */
static const char *hide_the_real_default(void)
{
	static char path[PATH_MAX];

	mount_tmpfs("/dev", "mode=755");
	must(!mkdir("/dev/shm", 0) && !chmod("/dev/shm", 01777));
	unsetenv("GPUSHARE_POOL");
	ok(gpushare_pool_default_path(path, sizeof(path)));
	must(!strncmp(path, "/dev/shm/", strlen("/dev/shm/")));
	return path;
}

TEST(a_new_pool_describes_itself, ON_ALL)
{
	struct gpushare_pool_info info = pool_info();

	assert_int_equal(info.backing, backing);
	if (pool_path)
		assert_string_equal(info.path, pool_path);
	else
		assert_null(info.path);
	if (backing != GPUSHARE_BACKING_DEVICE) {
		assert_int_equal(info.size, POOL_SIZE);
		assert_int_equal(info.phys_addr, 0);
		assert_true(committed() < 8 * MIB);
	}
	assert_int_equal(info.id, gpushare_pool_id(pool));
	assert_int_equal(info.used, 0);
	assert_int_equal(info.objects, 0);
	assert_int_equal(info.clients, 1);
	assert_in_range(info.available, 1, info.size);
	assert_true(info.page_size >= 4096 && info.format > 0);
	assert_true(fcntl(gpushare_pool_fd(pool), F_GETFD) & FD_CLOEXEC);
}

TEST(a_pool_is_as_large_as_ram_by_default, ON_SPARSE)
{
	struct sysinfo machine;

	must(!sysinfo(&machine));
	remake_pool(0);
	assert_in_range(pool_info().size, machine.totalram * machine.mem_unit - 2 * MIB,
			machine.totalram * machine.mem_unit + 2 * MIB);
	assert_true(committed() < 8 * MIB);
}

TEST(every_way_in_leads_to_the_same_pool, ON_ALL)
{
	struct gpushare_pool *again = open_pool(), *by_fd;
	int fd = dup(gpushare_pool_fd(pool));

	ok(gpushare_pool_open_fd(fd, &by_fd));
	must(!close(fd));
	assert_int_equal(gpushare_pool_id(again), gpushare_pool_id(pool));
	assert_int_equal(gpushare_pool_id(by_fd), gpushare_pool_id(pool));
	put("a", 100, 1);
	gpushare_pool_close(again);
	close_pool();
	pool = by_fd;
	assert_int_equal(pool_info().backing, backing);
	assert_stored("a", 100, 1);
}

TEST(objects_outlast_every_client, ON_PATHS)
{
	uint64_t id = gpushare_pool_id(pool);

	put("a", 3 * MIB, 1);
	close_pool();
	pool = open_pool();
	assert_int_equal(gpushare_pool_id(pool), id);
	assert_stored("a", 3 * MIB, 1);
}

TEST(handles_close_in_any_order, ON_ALL)
{
	struct gpushare_pool *other = open_pool();
	struct gpushare_object *object = publish(NULL, 100, 0, 1);
	struct gpushare_channel *channel = make_channel(NULL, GPUSHARE_QUEUE, 2, 64);

	close_pool();
	pool = other;
	audit();
	send_number(channel, 1);
	take_number(channel, 1);
	gpushare_channel_close(channel);
	assert_filled(object, 100, 1);
	gpushare_object_close(object);
	gpushare_pool_close(NULL);
	gpushare_object_close(NULL);
	gpushare_channel_close(NULL);
}

static void open_at_once(long index)
{
	tell(parent, 0);
	hear(parent);
	pool = open_pool();
	put(text("%ld", index), 100, index);
	tell(parent, (long)gpushare_pool_id(pool));
}

TEST(racing_first_clients_make_one_pool, ON_PATHS | UNOPENED)
{
	struct child children[6];

	for (int round = 0; round < (quick ? 2 : 30); round++) {
		for (size_t i = 0; i < COUNT(children); i++)
			hear(children[i] = fork_child(open_at_once, i));
		for (size_t i = 0; i < COUNT(children); i++)
			tell(children[i], 0);
		pool = open_pool();
		for (size_t i = 0; i < COUNT(children); i++) {
			assert_int_equal(hear(children[i]), gpushare_pool_id(pool));
			join(children[i]);
			assert_stored(text("%zu", i), 100, i);
		}
		close_pool();
		ok(gpushare_pool_destroy(pool_path, 0));
	}
}

TEST(bad_options_make_nothing, NO_POOL)
{
	struct gpushare_pool_options existing = { .flags = GPUSHARE_EXISTING };
	struct gpushare_pool_options endless = { .size = UINT64_MAX };
	struct gpushare_pool_options bad[] = {
		{ .flags = GPUSHARE_REPLACE },
		{ .flags = 1U << 31 },
		{ .reserved[4] = 1 },

	};

	says(gpushare_pool_open(pool_path, &existing, &pool), -ENOENT, pool_path);
	for (size_t i = 0; i < COUNT(bad); i++) {
		set_context("options %zu", i);
		gives(gpushare_pool_open(pool_path, &bad[i], &pool), -EINVAL);
		gives(gpushare_pool_open_private(&bad[i], &pool), -EINVAL);
	}
	gives(gpushare_pool_open(pool_path, &endless, &pool), -EFBIG);
	must(access(pool_path, F_OK));
	assert_null(pool);
}

TEST(a_shared_pool_is_for_its_owner_alone, NO_POOL)
{
	struct stat status;

	umask(0);
	ok(gpushare_pool_open(NULL, NULL, &pool));
	assert_string_equal(pool_info().path, getenv("GPUSHARE_POOL"));
	must(!stat(pool_path, &status));
	assert_int_equal(status.st_mode & 07777, 0600);
}

TEST(a_folder_stands_for_the_users_pool_in_it, NO_POOL)
{
	ok(gpushare_pool_open(text("%s/", scratch), NULL, &pool));
	assert_string_equal(pool_info().path, text("%s/gpushare-%u", scratch, geteuid()));
	close_pool();
	ok(gpushare_pool_destroy(scratch, 0));
	assert_int_equal(count_files(scratch), 2);
}

TEST(a_file_that_is_no_pool_is_left_alone, NO_POOL)
{
	static const uint64_t sizes[] = { 1, 4096, 5 * MIB };

	for (size_t i = 0; i < COUNT(sizes); i++) {
		write_pattern(pool_path, sizes[i]);
		assert_not_opened(pool_path, pool_path);
		assert_true(gpushare_pool_destroy(pool_path, GPUSHARE_FORCE) < 0);
		assert_pattern(pool_path, sizes[i]);
		must(!unlink(pool_path));
	}
}

TEST(a_file_that_starts_with_zeros_is_left_alone, NO_POOL)
{
	int fd = open(pool_path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	struct stat status;

	must(pwrite(fd, "data", 4, 8 * MIB) == 4);
	assert_not_opened(pool_path, pool_path);
	assert_true(gpushare_pool_destroy(pool_path, 0) < 0);
	must(!stat(pool_path, &status));
	assert_int_equal(status.st_size, 8 * MIB + 4);
	close(fd);
}

TEST(a_pool_of_another_version_is_left_alone, ON_SHARED)
{
	int fd = open(pool_path, O_RDWR | O_CLOEXEC);
	uint32_t format = pool_info().format, newer = format + 1;
	char *before = board, *after = before + MIB;

	put("a", 100, 1);
	close_pool();
	must(pwrite(fd, &newer, sizeof(newer), FORMAT_AT) > 0 && pread(fd, before, MIB, 0) == MIB);
	assert_not_opened(pool_path, text("version %u", newer));
	must(pread(fd, after, MIB, 0) == MIB);
	assert_memory_equal(before, after, MIB);

	must(pwrite(fd, &format, sizeof(format), FORMAT_AT) > 0);
	pool = open_pool();
	assert_stored("a", 100, 1);
	close_pool();
	must(pwrite(fd, &newer, sizeof(newer), FORMAT_AT) > 0);
	ok(gpushare_pool_destroy(pool_path, 0));
	close(fd);
}

TEST(other_kinds_of_file_are_refused, NO_POOL)
{
	struct gpushare_pool *opened;
	int ends[2];

	assert_not_opened("/dev/null", "/dev/null");
	assert_not_opened(text("%s/no/such/folder", scratch), "no/such/folder");
	must(!mkfifo(pool_path, 0600));
	assert_not_opened(pool_path, pool_path);

	must(!pipe(ends));
	assert_true(gpushare_pool_open_fd(ends[0], &opened) < 0);
	must(!close(ends[0]) && !close(ends[1]));
	gives(gpushare_pool_open_fd(ends[0], &opened), -EBADF);
}

TEST(a_pool_on_a_disk_is_refused, NO_POOL)
{
	const char *path = text("/var/tmp/%s", basename(scratch));
	struct statfs folder;

	if (statfs("/var/tmp", &folder) || folder.f_type == TMPFS_MAGIC)
		skip_because("/var/tmp is not on a disk");
	assert_not_opened(path, "tmpfs");
	must(unlink(path) && errno == ENOENT);
}

TEST(the_default_pool_is_made_on_first_use, NO_POOL)
{
	const char *path = hide_the_real_default();
	char short_buffer[4];

	assert_true(gpushare_pool_default_path(short_buffer, sizeof(short_buffer)) < 0);
	ok(gpushare_pool_open(NULL, NULL, &pool));
	assert_string_equal(pool_info().path, path);
	assert_int_equal(pool_info().backing, GPUSHARE_BACKING_SHARED);
}

TEST(a_symlink_at_the_default_path_is_not_followed, NO_POOL)
{
	const char *path = hide_the_real_default();

	must(!symlink("/dev/shm/target", path));
	assert_not_opened(NULL, path);
	must(access("/dev/shm/target", F_OK));

	ok(gpushare_pool_open("/dev/shm/target", NULL, &pool));
	close_pool();
	assert_not_opened(NULL, path);
	assert_true(gpushare_pool_destroy(NULL, 0) < 0);
	must(!access("/dev/shm/target", F_OK));
}

TEST(another_users_file_at_the_default_path_is_refused, NO_POOL)
{
	const char *path = hide_the_real_default();

	write_pattern(path, 0);
	if (chown(path, STRANGER, STRANGER) || chmod(path, 0666))
		skip_because("only root can make another user's file");
	assert_not_opened(NULL, path);
	assert_pattern(path, 0);
	must(!unlink(path));

	ok(gpushare_pool_open(NULL, NULL, &pool));
	close_pool();
	must(!chown(path, STRANGER, STRANGER) && !chmod(path, 0666));
	assert_not_opened(NULL, path);
	assert_not_opened(path, path);
}

TEST(a_device_that_will_not_open_has_no_fallback, NO_POOL)
{
	const char *path = hide_the_real_default();

	must(!mkfifo("/dev/gpushare", 0));
	assert_not_opened(NULL, "/dev/gpushare");
	must(access(path, F_OK));
}

TEST(a_pool_in_use_is_not_destroyed, ON_PATHS)
{
	uint64_t id = gpushare_pool_id(pool);

	put("a", 100, 1);
	says(gpushare_pool_destroy(pool_path, 0), -EBUSY, pool_path);
	gives(gpushare_pool_destroy(pool_path, GPUSHARE_REPLACE), -EINVAL);
	assert_stored("a", 100, 1);
	close_pool();
	ok(gpushare_pool_destroy(pool_path, 0));
	if (backing == GPUSHARE_BACKING_SHARED)
		gives(gpushare_pool_destroy(pool_path, 0), -ENOENT);
	pool = open_pool();
	assert_int_not_equal(gpushare_pool_id(pool), id);
	assert_absent("a");
	put("a", 100, 2);
}

TEST(clients_keep_a_pool_destroyed_by_force, ON_SHARED)
{
	put("a", 3 * MIB, 1);
	ok(gpushare_pool_destroy(pool_path, GPUSHARE_FORCE));
	must(access(pool_path, F_OK));
	assert_stored("a", 3 * MIB, 1);
	put("b", 3 * MIB, 2);
}

TEST(a_small_tmpfs_is_an_error_at_creation, NO_POOL)
{
	struct gpushare_channel *channel;
	struct gpushare_object *object;
	uint64_t before;
	int made = 0;

	mount_tmpfs(scratch, "size=64m");
	remake_pool(0);
	assert_in_range(pool_info().available, 48 * MIB, 64 * MIB);
	before = committed();
	says(gpushare_object_create(pool, "weights", 100 * MIB, NULL, &object), -ENOSPC, "weights");
	gives(gpushare_channel_create(pool, "frames", 32, 3 * MIB, NULL, &channel), -ENOSPC);
	assert_true(committed() < before + 2 * MIB);
	assert_absent("weights");

	/* Whatever is granted, down to the last small object, can be written. */
	for (uint64_t size = 16 * MIB; size >= 64 * KIB; size /= 4) {
		while (!gpushare_object_create(pool, text("%d", made), size, NULL, &object)) {
			fill(gpushare_object_data(object), size, made++);
			ok(gpushare_object_publish(object));
			gpushare_object_close(object);
		}
	}
	assert_true(pool_info().used >= 48 * MIB);
	assert_stored("0", 16 * MIB, 0);
}

/* Leaves the tmpfs with no free block. */
static void fill_tmpfs(void)
{
	int fd = open(text("%s/ballast", scratch), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	off_t size = 0;

	for (off_t step = MIB; step >= 4096; step /= 16)
		while (!fallocate(fd, 0, size, step))
			size += step;
	close(fd);
}

static void visit_a_full_pool(long unused)
{
	struct gpushare_pool *opened;
	int result = gpushare_pool_open(pool_path, NULL, &opened);

	(void)unused;
	if (result)
		gives(result, -ENOSPC);
	hang(0);
}

TEST(a_tmpfs_filled_by_others_never_gives_sigbus, NO_POOL)
{
	struct gpushare_channel *channel, *second;
	struct gpushare_object *object;
	struct child children[40];
	int result, made = 0;

	mount_tmpfs(scratch, "size=64m");
	remake_pool(0);
	channel = make_channel("c", GPUSHARE_BROADCAST, 4096, 64);
	put("first", 1, 0);
	fill_tmpfs();

	assert_not_opened(text("%s/second", scratch), "second");
	must(access(text("%s/second", scratch), F_OK));
	while (!(result = gpushare_object_create(pool, text("%d", made++), 1, NULL, &object))) {
		ok(gpushare_object_publish(object));
		gpushare_object_close(object);
	}
	gives(result, -ENOSPC);
	gives(gpushare_channel_create(pool, "d", 4096, 64, NULL, &second), -ENOSPC);
	for (int i = 0; i < 1000; i++)
		assert_absent(text("absent %d", i));
	ok(gpushare_channel_join(channel, GPUSHARE_CONSUMER));
	for (int i = 0; i < 5000; i++) {
		send_number(channel, i);
		take_number(channel, i);
	}
	gpushare_channel_close(channel);

	close_pool();
	for (size_t i = 0; i < COUNT(children); i++)
		hear(children[i] = fork_child(visit_a_full_pool, 0));
	for (size_t i = 0; i < COUNT(children); i++)
		kill_child(children[i]);
	/* Emptying the pool is the remedy, so it must need no room. */
	pool = open_pool();
}

static void wait_for_nothing(long unused)
{
	struct gpushare_channel *channel = open_as("c", GPUSHARE_CONSUMER);

	(void)unused;
	must(gpushare_channel_fd(channel, GPUSHARE_CONSUMER) >= 0);
	tell(parent, 0);
	take_number(channel, 1);
	gpushare_channel_close(channel);
}

TEST(a_waiting_client_does_not_spin, ON_SHARED)
{
	struct timespec before, after;
	struct gpushare_channel *channel = make_channel("c", GPUSHARE_QUEUE, 2, 64);
	struct child child = spawn(wait_for_nothing, 0);
	clockid_t clock;

	hear(child);
	wait_until_asleep(child);
	must(!clock_getcpuclockid(child.pid, &clock) && !clock_gettime(clock, &before));
	usleep(500 * 1000);
	must(!clock_gettime(clock, &after));
	assert_true((after.tv_sec - before.tv_sec) * SECOND + after.tv_nsec - before.tv_nsec <
		    50 * MS);
	send_number(channel, 1);
	join(child);
	gpushare_channel_close(channel);
}
