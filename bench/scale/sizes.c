// SPDX-License-Identifier: MIT
/* How costs grow with an object's size, and put and get beside cp. */
#include <fcntl.h>
#include <sys/statvfs.h>

#include "scale.h"

static struct gpushare_pool *pool;
/* Both the file "file" and the object "stored" have this many bytes of the pattern. */
static uint64_t size;

static struct gpushare_object *open_stored(void)
{
	struct gpushare_object *object;

	OK(gpushare_object_open(pool, "stored", 0, 0, &object));
	return object;
}

static int64_t create(void)
{
	struct gpushare_object *object;
	int64_t time = TIME(object = temporary_object(pool, NULL, size));

	gpushare_object_close(object);
	return time;
}

static int64_t close_and_free(void)
{
	struct gpushare_object *object = temporary_object(pool, NULL, size);

	return TIME(gpushare_object_close(object));
}

static int64_t open_and_close(void)
{
	return TIME(gpushare_object_close(open_stored()));
}

static int64_t double_the_size(void)
{
	struct gpushare_object *object;
	int64_t time;

	OK(gpushare_object_create(pool, NULL, size / 2, NULL, &object));
	time = TIME(OK(gpushare_object_resize(object, size)));
	gpushare_object_close(object);
	return time;
}

static int64_t read_file(void)
{
	struct gpushare_object *object = open_stored();
	int fd = SYS(open("file", O_RDONLY | O_CLOEXEC));
	uint64_t done;
	int64_t time = TIME(OK(gpushare_object_read_fd(object, 0, size, fd, &done)));

	CHECK_EQ(done, size);
	gpushare_object_close(object);
	close(fd);
	return time;
}

static int64_t write_file(void)
{
	struct gpushare_object *object = open_stored();
	int fd = SYS(open(".", O_WRONLY | O_TMPFILE | O_CLOEXEC, 0600));
	int64_t time = TIME(OK(gpushare_object_write_fd(object, 0, size, fd, NULL)));

	gpushare_object_close(object);
	close(fd);
	return time;
}

static int64_t send_a_copy(void)
{
	struct gpushare_channel *channel = temporary_queue(pool, NULL, 2, size / 2);
	struct gpushare_object *object = open_stored();
	const void *data = gpushare_object_data(object);
	int64_t time = TIME(OK(gpushare_channel_send(channel, data, size / 2, NULL, 0));
			    OK(gpushare_channel_send(channel, data, size / 2, NULL, 0)));

	gpushare_object_close(object);
	gpushare_channel_close(channel);
	return time;
}

static int64_t command_put(void)
{
	int64_t time = COMMAND("put", "new", "file");

	OK(gpushare_pool_remove(pool, "new"));
	return time;
}

static int64_t command_put_piped(void)
{
	int64_t time = PROGRAM("/dev/null", "sh", "-c", "cat file | gpushare put new -");

	OK(gpushare_pool_remove(pool, "new"));
	return time;
}

static int64_t command_get(void)
{
	int64_t time = PROGRAM("copy", "gpushare", "get", "stored");

	SYS(unlink("copy"));
	return time;
}

static int64_t command_cp(void)
{
	int64_t time = PROGRAM("/dev/null", "cp", "file", "copy");

	SYS(unlink("copy"));
	return time;
}

static const struct operation operations[] = {
	{ "create, publish", create },
	{ "close, free", close_and_free },
	{ "open, close", open_and_close },
	{ "resize from half", double_the_size },
	{ "read from a file", read_file },
	{ "write to a file", write_file },
	{ "send, as two messages", send_a_copy },
	{ "gpushare put", command_put },
	{ "gpushare put, piped", command_put_piped },
	{ "gpushare get", command_get },
	{ "cp", command_cp },
};

/* There are three copies at once, and a resize may need half of a fourth. */
static bool set_size(const char *name, uint64_t bytes)
{
	char text[GPUSHARE_SIZE_TEXT];
	struct statvfs folder;

	SYS(statvfs(".", &folder));
	if (bytes * 7 / 2 + GIB > (uint64_t)proc_number("/proc/meminfo", "MemAvailable:") ||
	    bytes * 7 / 2 > folder.f_bavail * folder.f_frsize) {
		printf("skipped %s at %s: too little free RAM or tmpfs\n", name,
		       gpushare_size_format(bytes, text));
		return false;
	}
	size = bytes;
	write_pattern_file("file", size);
	COMMAND("put", "stored", "file");
	return true;
}

static void check_stored(void)
{
	PROGRAM("copy", "gpushare", "get", "stored");
	PROGRAM("/dev/null", "cmp", "file", "copy");
	SYS(unlink("copy"));
}

void scale_sizes(const char *name)
{
	static const uint64_t sizes[] = { 64, 100000, 3000000, 300 * MIB, 3 * GIB, 32 * GIB };
	static struct table table = { .operations = operations, .rows = ARRAY_SIZE(operations) };
	char text[GPUSHARE_SIZE_TEXT];

	pool = scale_pool();
	for (size_t i = 0; i < ARRAY_SIZE(sizes) && set_size(name, sizes[i]); i++) {
		table_add_column(&table, gpushare_size_format(size, text));
		check_stored();
		OK(gpushare_pool_remove(pool, "stored"));
		SYS(unlink("file"));
	}
	table_print(&table, "size");
}

static double speed_of(void *operation)
{
	return (double)size / (double)((struct operation *)operation)->run();
}

static void compare_with_cp(const char *name, int64_t (*command)(void))
{
	const struct contender contenders[] = {
		{ "gpushare", speed_of, &(struct operation){ .run = command } },
		{ "cp", speed_of, &(struct operation){ .run = command_cp } },
	};

	pool = scale_pool();
	if (!set_size(name, GIB))
		return;
	bench_compare(name, "GB/s", HIGHER, 5, contenders, ARRAY_SIZE(contenders));
	check_stored();
}

void bench_put(const char *name)
{
	compare_with_cp(name, command_put);
}

void bench_get(const char *name)
{
	compare_with_cp(name, command_get);
}
