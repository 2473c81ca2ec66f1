// SPDX-License-Identifier: MIT
/* Processes with unusual settings: closed standard fds, locked memory and tight limits. */
#include <linux/capability.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "harness.h"

static void open_without_standard_fds(long unused)
{
	struct gpushare_pool *by_path = NULL, *by_fd = NULL, *private;
	int log = dup(STDERR_FILENO), failed, taken = 0;

	(void)unused;
	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		close(fd);
	failed = (pool_path && gpushare_pool_open(pool_path, NULL, &by_path)) ||
		 gpushare_pool_open_fd(gpushare_pool_fd(pool), &by_fd) ||
		 gpushare_pool_open_private(NULL, &private);
	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		taken += fcntl(fd, F_GETFD) >= 0;
	must(dup2(log, STDERR_FILENO) >= 0);
	ok(failed);
	assert_int_equal(taken, 0);
	assert_true(fcntl(gpushare_pool_fd(by_fd), F_GETFD) & FD_CLOEXEC);
}

/* Whatever the program printed would overwrite the pool's header. */
TEST(a_pool_never_takes_the_place_of_a_closed_standard_fd, ON_ALL)
{
	join(fork_child(open_without_standard_fds, 0));
}

static void make_pools_with_a_file_limit(long unused)
{
	struct gpushare_pool *made;

	(void)unused;
	must(!setrlimit(RLIMIT_FSIZE, &(struct rlimit){ GIB, GIB }));
	says(gpushare_pool_open(text("%s/another", scratch), NULL, &made), -EFBIG, "ulimit -f");
	says(gpushare_pool_open_private(NULL, &made), -EFBIG, "ulimit -f");
	pool = open_pool();
	put("a", 3 * MIB, 1);
}

TEST(a_limit_on_file_size_is_an_error_and_no_signal, ON_SHARED)
{
	join(fork_child(make_pools_with_a_file_limit, 0));
}
