// SPDX-License-Identifier: MIT
/* Formatting, checking and mapping a pool's files. */
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "backing.h"
#include "client.h"
#include "journal.h"

int gs_avoid_standard_fds(int fd)
{
	int moved;

	if (fd > STDERR_FILENO)
		return fd;
	moved = gs_duplicate(fd);
	close(fd);
	return moved;
}

int gs_duplicate(int fd)
{
	fd = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
	return fd < 0 ? gs_fail_errno("cannot duplicate its fd") : fd;
}

int gs_reopen(int fd, int flags)
{
	char path[48];

	/* /proc/self/fd goes with the main thread. */
	snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", fd);
	fd = open(path, flags | O_CLOEXEC | O_NOCTTY);
	return fd < 0 ? gs_fail_errno("cannot reopen it through /proc") : gs_avoid_standard_fds(fd);
}

int gs_device_get_info(int fd, struct gpushare_ioc_info *info)
{
	if (ioctl(fd, GPUSHARE_IOC_INFO, info))
		return gs_fail(EMEDIUMTYPE, "it is not a gpushare device");
	if (info->abi_version != GPUSHARE_ABI_VERSION)
		return gs_fail(
			EPROTO,
			"the module has ABI version %u and this library has %d; install both "
			"from one release, then reload the module",
			info->abi_version, GPUSHARE_ABI_VERSION);
	return 0;
}

int gs_device_open_control(int fd)
{
	struct gpushare_ioc_control request = { 0 };

	fd = ioctl(fd, GPUSHARE_IOC_OPEN_CONTROL, &request);
	if (fd < 0)
		return gs_fail_errno("cannot open the device's control file");
	return gs_avoid_standard_fds(fd);
}

int gs_backing_reopen_control(const struct gpushare_pool *pool)
{
	if (pool->backing == GPUSHARE_BACKING_DEVICE)
		return gs_device_open_control(pool->fd);
	return gs_reopen(pool->fd, O_RDWR);
}

/* mmap() gives EAGAIN after mlockall(), which our callers would read as "not yet". */
static int fail_map(uint64_t size)
{
	if (errno == EAGAIN)
		return gs_fail(
			ENOMEM,
			"cannot map %s: this process locks its memory, and is at its limit; raise `ulimit -l`",
			GS_SIZE(size));
	if (errno == ENOMEM)
		return gs_fail(
			ENOMEM,
			"cannot map %s: close some objects, or raise vm.max_map_count or `ulimit -v`",
			GS_SIZE(size));
	return gs_fail_errno("cannot map %s", GS_SIZE(size));
}

int gs_map_inaccessible(int fd, uint64_t size, void **address)
{
	void *start = mmap(NULL, size, PROT_NONE, MAP_SHARED, fd, 0);

	if (start == MAP_FAILED)
		return fail_map(size);
	*address = start;
	return 0;
}

int gs_map_aligned(int fd, uint64_t offset, uint64_t size, bool read_only, char **address)
{
	char *room = mmap(NULL, size + GS_BLOCK, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	char *start;

	if (room == MAP_FAILED)
		return fail_map(size);
	start = room + -(uintptr_t)room % GS_BLOCK;
	if (mmap(start, size, read_only ? PROT_READ : PROT_READ | PROT_WRITE,
		 MAP_SHARED | MAP_FIXED, fd, offset) == MAP_FAILED) {
		int err = fail_map(size);

		munmap(room, size + GS_BLOCK);
		return err;
	}
	if (start > room)
		munmap(room, start - room);
	munmap(start + size, room + GS_BLOCK - start);
	*address = start;
	return 0;
}

/* The fields of struct gs_control that never change */
struct identity {
	uint64_t magic;
	uint32_t format, backing;
	uint64_t id, size;
};

static_assert(offsetof(struct identity, size) == offsetof(struct gs_control, size), "identity");

static uint64_t fixed_size(uint64_t data_size)
{
	return sizeof(struct gs_control) + gs_round_up(data_size / GS_BLOCK, 64) / 8;
}

/* Past the limit the kernel does not just refuse: it sends SIGXFSZ. */
static int check_file_limit(uint64_t size)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_FSIZE, &limit) || size <= limit.rlim_cur)
		return 0;
	return gs_fail(EFBIG, "it needs a sparse file of %s, and `ulimit -f` allows %s; raise that",
		       GS_SIZE(size), GS_SIZE(limit.rlim_cur));
}

/* All the rest starts as zeros. The magic goes last, so a killed formatter leaves no pool. */
static int format(int fd, enum gpushare_backing backing, uint64_t size)
{
	struct identity identity = { .format = GS_FORMAT, .backing = backing, .size = size };
	const uint64_t magic = GS_MAGIC;
	int err;

	if (size > GS_BLOCKS_MAX * GS_BLOCK)
		return gs_fail(EFBIG, "a pool holds at most %s", GS_SIZE(GS_BLOCKS_MAX * GS_BLOCK));
	err = check_file_limit(backing == GPUSHARE_BACKING_DEVICE ? sizeof(identity) :
								    GPUSHARE_CONTROL_SIZE + size);
	if (err)
		return err;
	if (gs_allocate(fd, 0, fixed_size(size)))
		return gs_fail_errno("cannot get %s for its directory", GS_SIZE(fixed_size(size)));
	if (getrandom(&identity.id, sizeof(identity.id), GRND_INSECURE) < 0 ||
	    pwrite(fd, &identity, sizeof(identity), 0) < 0 ||
	    pwrite(fd, &magic, sizeof(magic), 0) < 0)
		return gs_fail_errno("cannot format it");
	return 0;
}

int gs_backing_format_file(int fd, enum gpushare_backing backing, uint64_t size)
{
	struct sysinfo machine;
	int err;

	if (!size && sysinfo(&machine))
		return gs_fail_errno("cannot read the size of RAM");
	if (!size)
		size = (uint64_t)machine.totalram * machine.mem_unit;
	size = gs_round_up(gs_min(size, UINT64_MAX / 2), GS_BLOCK);
	err = format(fd, backing, size);
	if (!err && ftruncate(fd, GPUSHARE_CONTROL_SIZE + size))
		err = gs_fail_errno("cannot size it");
	return err;
}

static int read_identity(int fd, struct identity *identity)
{
	*identity = (struct identity){ 0 };
	if (pread(fd, identity, sizeof(*identity), 0) < 0)
		return gs_fail_errno("cannot read it");
	return 0;
}

/* Under the gate. @size is that of the data region as the kernel knows it. */
static int identify(struct gpushare_pool *pool, uint64_t size)
{
	bool is_device = pool->backing == GPUSHARE_BACKING_DEVICE;
	struct identity identity;
	int err = read_identity(pool->control_fd, &identity);

	if (!err && is_device && !identity.magic) {
		err = format(pool->control_fd, GPUSHARE_BACKING_DEVICE, size);
		if (!err)
			err = read_identity(pool->control_fd, &identity);
	}
	if (err)
		return err;
	if (identity.magic != GS_MAGIC && !is_device)
		return gs_fail(EMEDIUMTYPE, "it is not a gpushare pool");
	if (identity.magic == GS_MAGIC && identity.format != GS_FORMAT)
		return gs_fail(
			EPROTO,
			"it is a pool of format version %u and this library reads version %d; "
			"use the release that made it, or `gpushare destroy` it",
			identity.format, GS_FORMAT);
	if (identity.magic != GS_MAGIC || identity.size != size || !size || size % GS_BLOCK ||
	    size > GS_BLOCKS_MAX * GS_BLOCK || identity.backing > GPUSHARE_BACKING_PRIVATE ||
	    is_device != (identity.backing == GPUSHARE_BACKING_DEVICE))
		return gs_fail_damaged(pool, "its header does not match its file");
	pool->backing = identity.backing;
	pool->id = identity.id;
	pool->size = size;
	return 0;
}

static int map_control(struct gpushare_pool *pool)
{
	void *control = NULL;
	int err = gs_map_inaccessible(pool->control_fd, GPUSHARE_CONTROL_SIZE, &control);

	if (err)
		return err;
	pool->control = control;
	/* A core dump would fill in every hole. */
	madvise(control, GPUSHARE_CONTROL_SIZE, MADV_DONTDUMP);
	/* Every area now: widening one later moves a boundary, and cannot run out of mappings. */
	if (!gs_control_at(pool, 0, fixed_size(pool->size)) ||
	    !gs_control_at(pool, GS_RECORDS_AT, 1) || !gs_control_at(pool, GS_HOLDS_AT, 1) ||
	    !gs_control_at(pool, GS_HEAP_AT, 1))
		return gs_fail_errno("cannot map its control file");
	return 0;
}

int gs_backing_attach(struct gpushare_pool *pool)
{
	struct statfs filesystem;
	struct stat file;
	uint64_t size;
	int err;

	if (fstat(pool->fd, &file) || fstatfs(pool->fd, &filesystem))
		return gs_fail_errno("cannot examine it");
	if (S_ISCHR(file.st_mode)) {
		err = gs_device_get_info(pool->fd, &pool->device);
		if (err)
			return err;
		pool->backing = GPUSHARE_BACKING_DEVICE;
		pool->control_fd = gs_device_open_control(pool->fd);
		if (pool->control_fd < 0)
			return pool->control_fd;
		size = pool->device.size;
	} else if (S_ISREG(file.st_mode) && filesystem.f_type == TMPFS_MAGIC) {
		pool->backing = GPUSHARE_BACKING_SHARED;
		pool->control_fd = pool->fd;
		pool->data_at = GPUSHARE_CONTROL_SIZE;
		size = gs_less(file.st_size, GPUSHARE_CONTROL_SIZE);
	} else {
		return gs_fail(EMEDIUMTYPE, "it is not a gpushare pool, which is a gpushare device "
					    "or a file on a tmpfs");
	}
	err = gs_gate_enter(pool->control_fd);
	if (err)
		return err;
	err = identify(pool, size);
	if (!err)
		err = map_control(pool);
	if (err)
		gs_gate_leave(pool->control_fd);
	return err;
}

void gs_backing_detach(struct gpushare_pool *pool)
{
	if (pool->control)
		munmap(pool->control, GPUSHARE_CONTROL_SIZE);
	if (pool->control_fd >= 0 && pool->control_fd != pool->fd)
		close(pool->control_fd);
	close(pool->fd);
}
