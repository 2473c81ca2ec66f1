// SPDX-License-Identifier: MIT
/* Copying between objects and files. */
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/time.h>

#include "harness.h"

TEST(files_are_copied_from_their_position_on_threads, ON_ALL)
{
	uint64_t size = (quick ? 9 : 70) * MIB + 3, done;
	struct gpushare_object *from = publish(NULL, size, 0, 1), *to = create(NULL, size + 15, 0);
	char *data = gpushare_object_data(to);
	int fd = memfd_create("file", MFD_CLOEXEC);

	must(write(fd, "head", 4) == 4);
	ok(gpushare_object_write_fd(from, 0, size, fd, NULL));
	assert_int_equal(lseek(fd, 0, SEEK_CUR), size + 4);
	lseek(fd, 4, SEEK_SET);
	ok(gpushare_object_read_fd(to, 5, size + 10, fd, &done));
	assert_int_equal(done, size);
	assert_int_equal(lseek(fd, 0, SEEK_CUR), size + 4);
	assert_true(is_zero(data, 5) && is_filled(data + 5, size, 1) &&
		    is_zero(data + 5 + size, 10));

	/* Appending ignores offsets, so the pieces must not overtake each other. */
	must(!ftruncate(fd, 0) && !fcntl(fd, F_SETFL, O_APPEND));
	ok(gpushare_object_write_fd(from, 0, size, fd, NULL));
	lseek(fd, 0, SEEK_SET);
	ok(gpushare_object_read_fd(to, 0, size + 1, fd, &done));
	assert_true(done == size && is_filled(data, size, 1));

	assert_true(gpushare_object_write_fd(from, 1, size, fd, NULL) < 0);
	assert_true(gpushare_object_read_fd(to, UINT64_MAX, 2, fd, &done) < 0);
	close(fd);
	gives(gpushare_object_write_fd(from, 0, size, fd, NULL), -EBADF);
	gives(gpushare_object_read_fd(to, 0, size, fd, &done), -EBADF);
	gpushare_object_close(from);
	gpushare_object_close(to);
}

static void pour(long fd)
{
	ok(gpushare_object_write_fd(open_object("a", GPUSHARE_READ_ONLY), 0, 3 * MIB, fd, NULL));
}

TEST(pipes_are_copied_to_their_end, ON_ALL)
{
	struct gpushare_object *to = create(NULL, 4 * MIB, 0);
	struct child child;
	uint64_t done;
	int ends[2];

	put("a", 3 * MIB, 1);
	must(!pipe(ends));
	child = fork_child(pour, ends[1]);
	close(ends[1]);
	ok(gpushare_object_read_fd(to, 0, 4 * MIB, ends[0], &done));
	assert_true(done == 3 * MIB && is_filled(gpushare_object_data(to), done, 1));
	join(child);
	close(ends[0]);
	gpushare_object_close(to);
}

static void ignore(int number)
{
	(void)number;
}

TEST(an_interrupted_write_tells_how_far_it_got, ON_SHARED)
{
	struct itimerval often = { { 0, 20000 }, { 0, 20000 } };
	struct gpushare_object *from = publish(NULL, 3 * MIB, 0, 1);
	uint64_t done;
	int ends[2];

	must(!pipe(ends));
	must(!sigaction(SIGALRM, &(struct sigaction){ .sa_handler = ignore }, NULL));
	must(!setitimer(ITIMER_REAL, &often, NULL));
	gives(gpushare_object_write_fd(from, 0, 3 * MIB, ends[1], &done), -EINTR);
	must(!setitimer(ITIMER_REAL, &(struct itimerval){ 0 }, NULL));
	assert_int_equal(done, fcntl(ends[0], F_GETPIPE_SZ));
	close(ends[0]);
	close(ends[1]);
	gpushare_object_close(from);
}

/* Reads the pipe only once the writer has filled it, and signals the writer the first time. */
static void drain_and_interrupt(long fd)
{
	static char bytes[MIB];
	int capacity = fcntl(fd, F_GETPIPE_SZ), pending = 0;

	for (uint64_t at = 0; at < sizeof(bytes); at += capacity) {
		eventually(!ioctl(fd, FIONREAD, &pending) && pending == capacity);
		if (!at)
			must(!kill(getppid(), SIGUSR1));
		must(read(fd, bytes + at, capacity) == capacity);
	}
	assert_true(is_filled(bytes, sizeof(bytes), 1));
}

TEST(a_write_with_no_count_goes_on_after_a_signal, ON_SHARED)
{
	struct gpushare_object *from = publish(NULL, MIB, 0, 1);
	struct child child;
	int ends[2];

	must(!pipe(ends));
	must(!sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = ignore }, NULL));
	child = fork_child(drain_and_interrupt, ends[0]);
	ok(gpushare_object_write_fd(from, 0, MIB, ends[1], NULL));
	join(child);
	close(ends[0]);
	close(ends[1]);
	gpushare_object_close(from);
}

TEST(a_file_that_cannot_grow_is_no_interruption, ON_SHARED)
{
	struct gpushare_object *from = publish(NULL, 3 * MIB, 0, 1);
	int fd = memfd_create("file", MFD_CLOEXEC), result;
	struct rlimit limit;
	uint64_t done;

	signal(SIGXFSZ, SIG_IGN);
	must(!getrlimit(RLIMIT_FSIZE, &limit));
	must(!setrlimit(RLIMIT_FSIZE, &(struct rlimit){ MIB, limit.rlim_max }));
	result = gpushare_object_write_fd(from, 0, 3 * MIB, fd, &done);
	must(!setrlimit(RLIMIT_FSIZE, &limit));
	gives(result, -EFBIG);
	assert_int_equal(done, MIB);
	close(fd);
	gpushare_object_close(from);
}
