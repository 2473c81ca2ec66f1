// SPDX-License-Identifier: MIT
#include "support.h"

#include <signal.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>

#include "pattern.h"

void fail_at(const char *file, int line, const char *format, ...)
{
	char text[1024];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	fflush(stdout);
	fprintf(stderr, "%s:%d: %s\n", file, line, text);
	_exit(1);
}

struct process process_start(void (*body)(struct process *parent, void *argument), void *argument)
{
	pid_t self = getpid(), child;
	int link[2];

	SYS(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, link));
	fflush(stdout);
	child = SYS(fork());
	if (!child) {
		SYS(prctl(PR_SET_PDEATHSIG, SIGKILL));
		CHECK_EQ(getppid(), self);
		close(link[0]);
		body(&(struct process){ self, link[1] }, argument);
		fflush(stdout);
		_exit(0);
	}
	close(link[1]);
	return (struct process){ child, link[0] };
}

void process_send(struct process *other, uint64_t value)
{
	SYS(send(other->socket, &value, sizeof(value), MSG_NOSIGNAL));
}

uint64_t process_receive(struct process *other)
{
	uint64_t value;

	if (recv(other->socket, &value, sizeof(value), 0) != sizeof(value))
		FAIL("process %d ended early", other->pid);
	return value;
}

uint64_t process_ask(struct process *other, uint64_t value)
{
	process_send(other, value);
	return process_receive(other);
}

/* Sends @fd, or with -1 receives one. */
static int pass_fd(struct process *other, int fd)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(fd))] = { 0 };
	struct msghdr message = {
		.msg_iov = &(struct iovec){ &(char){ 0 }, 1 },
		.msg_iovlen = 1,
		.msg_control = control,
		.msg_controllen = sizeof(control),
	};
	struct cmsghdr *header = (struct cmsghdr *)control;

	header->cmsg_len = CMSG_LEN(sizeof(fd));
	header->cmsg_level = SOL_SOCKET;
	header->cmsg_type = SCM_RIGHTS;
	memcpy(CMSG_DATA(header), &fd, sizeof(fd));
	if (fd >= 0)
		SYS(sendmsg(other->socket, &message, MSG_NOSIGNAL));
	else if (recvmsg(other->socket, &message, MSG_CMSG_CLOEXEC) != 1)
		FAIL("process %d ended early", other->pid);
	memcpy(&fd, CMSG_DATA(header), sizeof(fd));
	return fd;
}

void process_send_fd(struct process *other, int fd)
{
	CHECK(fd >= 0);
	pass_fd(other, fd);
}

int process_receive_fd(struct process *other)
{
	return pass_fd(other, -1);
}

static int reap(struct process *child)
{
	int status;

	SYS(waitpid(child->pid, &status, 0));
	close(child->socket);
	return status;
}

void process_join(struct process *child)
{
	int status = reap(child);

	if (status)
		FAIL("process %d ended with wait status %#x", child->pid, status);
}

void process_kill(struct process *child)
{
	int status;

	SYS(kill(child->pid, SIGKILL));
	status = reap(child);
	if (status != SIGKILL)
		FAIL("process %d had already ended, with wait status %#x", child->pid, status);
}

int64_t now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * SECOND + now.tv_nsec;
}

void sleep_ns(int64_t time)
{
	nanosleep(&(struct timespec){ time / SECOND, time % SECOND }, NULL);
}

void *shared_memory(size_t size)
{
	void *data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	CHECK(data != MAP_FAILED);
	return data;
}

int64_t proc_number(const char *path, const char *key)
{
	FILE *file = fopen(path, "re");
	size_t length = strlen(key);
	char line[256];

	CHECK(file);
	while (fgets(line, sizeof(line), file)) {
		if (strncmp(line, key, length) == 0) {
			fclose(file);
			return strtoll(line + length, NULL, 10) * (strstr(line, " kB") ? 1024 : 1);
		}
	}
	FAIL("%s has no \"%s\"", path, key);
}

void pattern_fill(void *data, uint64_t size, uint64_t seed)
{
	uint64_t words = size / 8, last = PATTERN_WORD(seed, words);
	char *bytes = data;

	for (uint64_t i = 0; i < words; i++) {
		uint64_t word = PATTERN_WORD(seed, i);

		memcpy(bytes + i * 8, &word, 8);
	}
	memcpy(bytes + words * 8, &last, size % 8);
}

int64_t pattern_mismatch(const void *data, uint64_t size, uint64_t seed)
{
	uint64_t words = size / 8, last = PATTERN_WORD(seed, words);
	const char *bytes = data;

	for (uint64_t i = 0; i < words; i++) {
		uint64_t word = PATTERN_WORD(seed, i);

		if (memcmp(bytes + i * 8, &word, 8) != 0)
			return i * 8;
	}
	return memcmp(bytes + words * 8, &last, size % 8) != 0 ? (int64_t)words * 8 : -1;
}

bool all_bytes_are(const void *data, uint64_t size, uint8_t value)
{
	const uint8_t *bytes = data;

	return !size || (bytes[0] == value && memcmp(bytes, bytes + 1, size - 1) == 0);
}

struct gpushare_object *temporary_object(struct gpushare_pool *pool, const char *name,
					 uint64_t size)
{
	struct gpushare_object_options options = { .flags = GPUSHARE_TEMPORARY };
	struct gpushare_object *object;

	OK(gpushare_object_create(pool, name, size, &options, &object));
	OK(gpushare_object_publish(object));
	return object;
}

struct gpushare_channel *temporary_queue(struct gpushare_pool *pool, const char *name,
					 uint32_t slots, uint64_t slot_size)
{
	struct gpushare_channel_options options = { .flags = GPUSHARE_TEMPORARY };
	struct gpushare_channel *channel;

	OK(gpushare_channel_create(pool, name, slots, slot_size, &options, &channel));
	return channel;
}
