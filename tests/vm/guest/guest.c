// SPDX-License-Identifier: MIT
#include "guest.h"

#include <signal.h>
#include <sys/klog.h>
#include <sys/syscall.h>

#define SYSLOG_READ_CLEAR 4

static char text[1 << 17];

static int close_keeping_errno(int fd, int result)
{
	int saved = errno;

	close(fd);
	errno = saved;
	return result;
}

int load_from(int module_file, const char *parameters)
{
	return syscall(SYS_finit_module, module_file, parameters, 0);
}

int load(const char *format, ...)
{
	int fd = must_open("/gpushare.ko", O_RDONLY);
	char parameters[256];
	va_list args;

	va_start(args, format);
	vsnprintf(parameters, sizeof(parameters), format, args);
	va_end(args);
	return close_keeping_errno(fd, load_from(fd, parameters));
}

int unload(void)
{
	return syscall(SYS_delete_module, "gpushare", O_NONBLOCK);
}

int control_open(int device)
{
	return ioctl(device, GPUSHARE_IOC_OPEN_CONTROL, &(struct gpushare_ioc_control){ 0 });
}

int export(int device, uint64_t offset, uint64_t size, uint32_t flags, int control)
{
	struct gpushare_ioc_dmabuf args = { offset, size, flags, control };

	return ioctl(device, GPUSHARE_IOC_EXPORT_DMABUF, &args);
}

int load_two_devices(void **state UNUSED)
{
	return load("size=%lu,%lu", SIZE, SIZE);
}

int clean_up(void **state UNUSED)
{
	char *line, *rest = (char *)text_of("/proc/self/maps");

	while ((line = strsep(&rest, "\n"))) {
		char *end;
		uintptr_t start = strtoul(line, &end, 16);

		if (strstr(line, " " DEVICE) || strstr(line, " /dev/standin") ||
		    strstr(line, " /dmabuf"))
			munmap((void *)start, strtoul(end + 1, NULL, 16) - start);
	}
	closefrom(3);
	return unload() && errno != ENOENT;
}

int must_open(const char *path, int flags)
{
	int fd = open(path, flags);

	if (fd < 0)
		fail_msg("%s: %s", path, strerror(errno));
	return fd;
}

uint8_t *must_map(int fd, size_t offset, size_t size, int prot)
{
	void *address = mmap(NULL, size, prot, MAP_SHARED, fd, offset);

	assert_ok(address);
	return address;
}

struct gpushare_ioc_info info_of(const char *path)
{
	struct gpushare_ioc_info info;
	int fd = must_open(path, O_RDONLY);

	memset(&info, 0xff, sizeof(info));
	assert_ok(ioctl(fd, GPUSHARE_IOC_INFO, &info));
	close(fd);
	return info;
}

bool is_full_of(const uint8_t *bytes, size_t size, uint8_t byte)
{
	return bytes[0] == byte && !memcmp(bytes, bytes + 1, size - 1);
}

static int hold(unsigned long request, struct standin_range wanted, struct standin_range *range)
{
	int fd = open("/dev/standin", O_RDWR);

	if (fd < 0)
		return -1;
	if (ioctl(fd, request, &wanted))
		return close_keeping_errno(fd, -1);
	if (range)
		*range = wanted;
	return fd;
}

int pin(const void *address, size_t size, uint32_t flags, struct standin_range *range)
{
	struct standin_range wanted = { .address = (uintptr_t)address,
					.size = size,
					.flags = flags };

	return hold(STANDIN_PIN, wanted, range);
}

int import(int dmabuf, uint32_t flags, uint32_t max_segment, struct standin_range *range)
{
	struct standin_range wanted = { .fd = dmabuf, .flags = flags, .max_segment = max_segment };

	return hold(STANDIN_IMPORT, wanted, range);
}

int lock_first_byte(int fd)
{
	return fcntl(fd, F_OFD_SETLK, &(struct flock){ .l_type = F_WRLCK, .l_len = 1 });
}

bool first_byte_is_locked(int fd)
{
	struct flock lock = { .l_type = F_RDLCK, .l_len = 1 };

	assert_ok(fcntl(fd, F_OFD_GETLK, &lock));
	return lock.l_type != F_UNLCK;
}

int reap(pid_t child)
{
	int status;

	assert_ok(waitpid(child, &status, 0));
	return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

pid_t spawn(void)
{
	pid_t child;

	fflush(NULL);
	child = fork();
	assert_ok(child);
	if (!child) {
		signal(SIGSEGV, SIG_DFL);
		signal(SIGBUS, SIG_DFL);
		setenv("CMOCKA_TEST_ABORT", "1", 1);
	}
	return child;
}

const char *text_of(const char *path)
{
	int fd = must_open(path, O_RDONLY);
	size_t length = 0;
	ssize_t got;

	while ((got = read(fd, text + length, sizeof(text) - 1 - length)) > 0)
		length += got;
	assert_ok(got);
	text[length] = '\0';
	close(fd);
	return text;
}

const char *kernel_log(void)
{
	int length = klogctl(SYSLOG_READ_CLEAR, text, sizeof(text) - 1);

	assert_ok(length);
	text[length] = '\0';
	return text;
}

void write_text(const char *path, const char *value)
{
	int fd = must_open(path, O_WRONLY);

	assert_ok(write(fd, value, strlen(value)));
	close(fd);
}

long number_in(const char *path, const char *key)
{
	const char *found = strstr(text_of(path), key);

	assert_non_null(found);
	return found ? strtol(found + strlen(key), NULL, 0) : 0;
}

long free_memory(void)
{
	const char *at;
	long pages = 0;

	write_text("/proc/sys/vm/drop_caches", "3");
	write_text("/proc/sys/vm/stat_refresh", "1");
	for (at = text_of("/proc/zoneinfo"); *at; at++) {
		if (!strncmp(at, "pages free", 10))
			pages += strtol(at + 10, NULL, 10);
		else if (!strncmp(at, " count:", 7))
			pages += strtol(at + 7, NULL, 10);
	}
	return pages * PAGE;
}
