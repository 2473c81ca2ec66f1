// SPDX-License-Identifier: MIT
/* What a mapping of the device can do, and what a GPU driver gets from it. */
#include "guest.h"

#include <semaphore.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <time.h>

static uint8_t *map_all(void)
{
	return must_map(must_open(DEVICE, O_RDWR), 0, SIZE, PROT_RW);
}

static void offset_n_is_byte_n_for_everyone(void **state UNUSED)
{
	uint8_t *all = map_all();
	pid_t child;

	for (size_t offset = 0; offset < SIZE; offset += PAGE)
		*(size_t *)(all + offset) = offset;

	child = spawn();
	if (!child) {
		int fd = must_open(DEVICE, O_RDONLY);

		for (size_t offset = 0; offset + 3 * MIB <= SIZE; offset += MIB + 3 * PAGE) {
			uint8_t *part = must_map(fd, offset, 3 * MIB, PROT_READ);

			for (size_t i = 0; i < 3 * MIB; i += PAGE)
				assert_int_equal(*(size_t *)(part + i), offset + i);
		}
		_exit(0);
	}
	assert_int_equal(reap(child), 0);
	assert_true(
		is_full_of(must_map(must_open(DEVICE "1", O_RDONLY), 0, SIZE, PROT_READ), SIZE, 0));
}

static void seeking_to_the_end_gives_the_size(void **state UNUSED)
{
	assert_int_equal(lseek(must_open(DEVICE, O_RDONLY), 0, SEEK_END), SIZE);
}

static void private_and_oversized_mappings_are_refused(void **state UNUSED)
{
	int fd = must_open(DEVICE, O_RDWR);

	assert_errno(mmap(NULL, PAGE, PROT_RW, MAP_PRIVATE, fd, 0), EINVAL);
	assert_errno(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, fd, 0), EINVAL);
	assert_errno(mmap(NULL, SIZE + 1, PROT_RW, MAP_SHARED, fd, 0), EINVAL);
	assert_errno(mmap(NULL, PAGE, PROT_RW, MAP_SHARED, fd, SIZE), EINVAL);
	assert_errno(mmap(NULL, 2 * PAGE, PROT_RW, MAP_SHARED, fd, SIZE - PAGE), EINVAL);
	assert_errno(mmap(NULL, PAGE, PROT_RW, MAP_SHARED, fd, 1UL << 62), EINVAL);
	assert_errno(mremap(must_map(fd, SIZE - PAGE, PAGE, PROT_RW), PAGE, BLOCK, MREMAP_MAYMOVE),
		     EFAULT);
	assert_errno(remap_file_pages(must_map(fd, 0, PAGE, PROT_RW), PAGE, 0, SIZE / PAGE, 0),
		     EINVAL);
}

static void a_read_only_fd_never_writes(void **state UNUSED)
{
	int fd = must_open(DEVICE, O_RDONLY), memory = must_open("/proc/self/mem", O_RDWR);
	uint8_t *bytes = must_map(fd, 0, BLOCK, PROT_READ);
	pid_t child;

	assert_errno(mmap(NULL, PAGE, PROT_RW, MAP_SHARED, fd, 0), EACCES);
	assert_errno(mprotect(bytes, BLOCK, PROT_RW), EACCES);
	assert_errno(pwrite(memory, "x", 1, (uintptr_t)bytes), EIO);
	assert_errno(pin(bytes, BLOCK, 0, NULL), EFAULT);
	child = spawn();
	if (!child) {
		*(volatile uint8_t *)bytes = 1;
		_exit(0);
	}
	assert_int_equal(reap(child), -SIGSEGV);
	assert_true(is_full_of(bytes, BLOCK, 0));
}

static void aligned_mappings_use_2_mib_pages_from_linux_6_12(void **state UNUSED)
{
	struct utsname kernel;
	uint8_t *bytes = map_all();
	bool huge;

	assert_ok(uname(&kernel));
	huge = strverscmp(kernel.release, "6.12") >= 0;
	assert_int_equal(info_of(DEVICE).page_size, huge ? BLOCK : PAGE);

	/* Half by reading, half by writing. */
	assert_true(is_full_of(bytes, SIZE / 2, 0));
	memset(bytes + SIZE / 2, 1, SIZE / 2);
	assert_int_equal(number_in("/proc/self/smaps_rollup", "FilePmdMapped:") * 1024,
			 huge ? SIZE : 0);
}

static void a_forked_child_shares_the_mapping(void **state UNUSED)
{
	uint8_t *bytes = map_all();
	pid_t child;

	memset(bytes, 1, SIZE / 2);
	child = spawn();
	if (!child) {
		assert_true(is_full_of(bytes, SIZE / 2, 1));
		memset(bytes, 2, SIZE);
		_exit(0);
	}
	assert_int_equal(reap(child), 0);
	assert_true(is_full_of(bytes, SIZE, 2));
}

static void semaphores_work_between_separate_mappings(void **state UNUSED)
{
	size_t offset = 5 * MIB + PAGE;
	sem_t *sem = (sem_t *)(map_all() + offset);
	char path[64];
	pid_t child;

	assert_ok(sem_init(sem, 1, 0));
	child = spawn();
	if (!child) {
		sem = (sem_t *)must_map(must_open(DEVICE, O_RDWR), offset, PAGE, PROT_RW);
		assert_ok(sem_timedwait(sem, &(struct timespec){ time(NULL) + 60, 0 }));
		_exit(0);
	}

	/* Post only once the child sleeps in the kernel, or has failed to. */
	snprintf(path, sizeof(path), "/proc/%d/stat", child);
	while (!strstr(text_of(path), ") S ") && !strstr(text_of(path), ") Z "))
		usleep(1000);
	assert_ok(sem_post(sem));
	assert_int_equal(reap(child), 0);
}

static void o_direct_reads_and_writes_the_mapping(void **state UNUSED)
{
	int disk = must_open("/dev/ram0", O_RDWR | O_DIRECT);
	uint8_t *bytes = map_all();

	memset(bytes, 0x0d, 3 * MIB);
	assert_int_equal(pwrite(disk, bytes, 3 * MIB, 0), 3 * MIB);
	assert_int_equal(pread(disk, bytes + 9 * MIB, 3 * MIB, 0), 3 * MIB);
	assert_true(is_full_of(bytes + 9 * MIB, 3 * MIB, 0x0d));
}

static void the_bytes_survive_advice_splits_and_moves(void **state UNUSED)
{
	static const int advice[] = { MADV_COLD,     MADV_PAGEOUT,  MADV_DONTNEED,
				      MADV_WILLNEED, MADV_HUGEPAGE, MADV_NOHUGEPAGE };
	int fd = must_open(DEVICE, O_RDWR), other_node = !info_of(DEVICE).node, status = -1;
	uint8_t *bytes = map_all(), *elsewhere;

	memset(bytes, 7, SIZE);
	for (size_t i = 0; i < COUNT(advice); i++)
		assert_ok(madvise(bytes + i * 2 * BLOCK + PAGE, BLOCK + MIB, advice[i]));
	assert_int_equal(posix_fadvise(fd, 0, SIZE, POSIX_FADV_WILLNEED), 0);
	assert_int_equal(posix_fadvise(fd, 0, SIZE, POSIX_FADV_DONTNEED), 0);
	assert_true(syscall(SYS_move_pages, 0, 1, &bytes, &other_node, &status, 0) >= 0);
	assert_true(status < 0);
	assert_errno(madvise(bytes, BLOCK, MADV_REMOVE), ENODEV);
	assert_ok(mlock(bytes + 25 * MIB, 4 * MIB));
	assert_ok(mprotect(bytes + 29 * MIB, PAGE, PROT_READ));
	assert_ok(msync(bytes, SIZE, MS_ASYNC));
	assert_true(is_full_of(bytes, SIZE, 7));

	elsewhere = mmap(NULL, 3 * BLOCK, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	elsewhere = mremap(bytes + SIZE - BLOCK, BLOCK, BLOCK, MREMAP_MAYMOVE | MREMAP_FIXED,
			   elsewhere + PAGE);
	assert_ok(elsewhere);
	assert_true(is_full_of(elsewhere, BLOCK, 7));
}

static void a_long_term_pin_is_one_contiguous_segment(void **state UNUSED)
{
	uint64_t base = info_of(DEVICE).phys_addr;
	uint8_t *bytes = map_all();
	struct standin_range range;

	assert_ok(pin(bytes, SIZE, 0, &range));
	assert_int_equal(range.segments, 1);
	assert_int_equal(range.dma_address, base);
	assert_int_equal(range.contiguous, SIZE);

	bytes = must_map(must_open(DEVICE, O_RDONLY), 3 * PAGE, 5 * MIB, PROT_READ);
	assert_ok(pin(bytes, 5 * MIB, STANDIN_READ_ONLY, &range));
	assert_int_equal(range.dma_address, base + 3 * PAGE);
	assert_int_equal(range.contiguous, 5 * MIB);
}

/* The control: it shows that the stand-in refuses what NVIDIA's driver refuses. */
static void a_pfn_mapping_cannot_be_pinned(void **state UNUSED)
{
	uint8_t *page = must_map(must_open("/dev/standin", O_RDWR), 0, PAGE, PROT_RW);

	*page = 1;
	assert_errno(pin(page, PAGE, 0, NULL), EFAULT);
}

static void a_pinning_device_and_other_processes_see_the_same_bytes(void **state UNUSED)
{
	uint8_t *bytes = map_all();
	int holder = pin(bytes, SIZE, 0, NULL);
	pid_t child;

	assert_ok(holder);
	assert_ok(ioctl(holder, STANDIN_FILL, 0x11));
	child = spawn();
	if (!child) {
		bytes = map_all();
		assert_true(is_full_of(bytes, SIZE, 0x11));
		assert_ok(ioctl(pin(bytes, SIZE, 0, NULL), STANDIN_FILL, 0x22));
		raise(SIGKILL);
	}
	assert_int_equal(reap(child), -SIGKILL);
	assert_int_equal(ioctl(holder, STANDIN_READ), 0x22);
	assert_ok(ioctl(holder, STANDIN_RELEASE));
	assert_true(is_full_of(bytes, SIZE, 0x22));
}

/* As in a container, whose node is on a filesystem of its own. */
static void another_node_gives_the_same_pages(void **state UNUSED)
{
	struct stat st;
	uint8_t *bytes;
	int fd;

	assert_ok(stat(DEVICE, &st));
	assert_ok(mknod("/tmp/node", S_IFCHR | 0600, st.st_rdev));
	fd = must_open("/tmp/node", O_RDWR);
	assert_ok(unlink("/tmp/node"));

	bytes = must_map(fd, 0, SIZE, PROT_RW);
	assert_ok(ioctl(pin(bytes, SIZE, 0, NULL), STANDIN_FILL, 0x33));
	munmap(bytes, SIZE);
	assert_true(is_full_of(map_all(), SIZE, 0x33));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		LOADED_TEST(offset_n_is_byte_n_for_everyone),
		LOADED_TEST(seeking_to_the_end_gives_the_size),
		LOADED_TEST(private_and_oversized_mappings_are_refused),
		LOADED_TEST(a_read_only_fd_never_writes),
		LOADED_TEST(aligned_mappings_use_2_mib_pages_from_linux_6_12),
		LOADED_TEST(a_forked_child_shares_the_mapping),
		LOADED_TEST(semaphores_work_between_separate_mappings),
		LOADED_TEST(o_direct_reads_and_writes_the_mapping),
		LOADED_TEST(the_bytes_survive_advice_splits_and_moves),
		LOADED_TEST(a_long_term_pin_is_one_contiguous_segment),
		LOADED_TEST(a_pfn_mapping_cannot_be_pinned),
		LOADED_TEST(a_pinning_device_and_other_processes_see_the_same_bytes),
		LOADED_TEST(another_node_gives_the_same_pages),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
