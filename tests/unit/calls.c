// SPDX-License-Identifier: MIT
/*
 * Each call here takes at most six integers or pointers and returns one, so a wrapper can pass the
 * registers through without knowing their types. rules.mk reads the list of names from this file.
 */
#include <errno.h>
#include <stddef.h>

#include "calls.h"

/* What a call returns when it fails. */
#define MINUS_ONE (-1)
#define NO_POINTER 0
#define THE_ERRNO 1

typedef long libc_function(long, ...);

static int (*_Atomic before_hook)(const struct call *call);
static void (*_Atomic after_hook)(const struct call *call);

void intercept_calls(int (*before)(const struct call *call), void (*after)(const struct call *call))
{
	before_hook = before;
	after_hook = after;
}

static long pass(libc_function *real, long failure, const struct call *call)
{
	int (*before)(const struct call *) = before_hook;
	void (*after)(const struct call *) = after_hook;
	const long *given = call->arguments;
	int error = before ? before(call) : 0;
	long result;

	if (error) {
		errno = error;
		return failure == THE_ERRNO ? error : failure;
	}
	result = real(given[0], given[1], given[2], given[3], given[4], given[5]);
	error = errno;
	if (after)
		after(call);
	errno = error;
	return result;
}

#define INTERCEPT(name, effect, failure, error)                                    \
	libc_function real_##name __asm__(#name);                                  \
	long __wrap_##name(long a, long b, long c, long d, long e, long f);        \
	long __wrap_##name(long a, long b, long c, long d, long e, long f)         \
	{                                                                          \
		struct call call = { #name, effect, error, { a, b, c, d, e, f } }; \
                                                                                   \
		return pass(real_##name, failure, &call);                          \
	}

INTERCEPT(aligned_alloc, LOCAL, NO_POINTER, ENOMEM)
INTERCEPT(calloc, LOCAL, NO_POINTER, ENOMEM)
INTERCEPT(malloc, LOCAL, NO_POINTER, ENOMEM)
INTERCEPT(realloc, LOCAL, NO_POINTER, ENOMEM)
INTERCEPT(reallocarray, LOCAL, NO_POINTER, ENOMEM)
INTERCEPT(strdup, LOCAL, NO_POINTER, ENOMEM)
INTERCEPT(pthread_create, LOCAL, THE_ERRNO, EAGAIN)

INTERCEPT(madvise, SHARED, MINUS_ONE, ENOMEM)
INTERCEPT(mmap, MAPS, MINUS_ONE, ENOMEM)
INTERCEPT(mprotect, MAPS, MINUS_ONE, ENOMEM)
INTERCEPT(munmap, SHARED, MINUS_ONE, 0)

INTERCEPT(close, SHARED, MINUS_ONE, 0)
INTERCEPT(eventfd, LOCAL, MINUS_ONE, EMFILE)
INTERCEPT(fallocate, SHARED, MINUS_ONE, ENOSPC)
INTERCEPT(fcntl, SHARED, MINUS_ONE, ENOLCK)
INTERCEPT(fstat, LOCAL, MINUS_ONE, ENOMEM)
INTERCEPT(fstatfs, LOCAL, MINUS_ONE, ENOMEM)
INTERCEPT(fstatvfs, LOCAL, MINUS_ONE, ENOMEM)
INTERCEPT(ftruncate, SHARED, MINUS_ONE, EFBIG)
INTERCEPT(getrandom, LOCAL, MINUS_ONE, ENOSYS)
INTERCEPT(ioctl, SHARED, MINUS_ONE, ENOMEM)
INTERCEPT(linkat, SHARED, MINUS_ONE, ENOSPC)
INTERCEPT(lseek, LOCAL, MINUS_ONE, EOVERFLOW)
INTERCEPT(memfd_create, LOCAL, MINUS_ONE, EMFILE)
INTERCEPT(open, SHARED, MINUS_ONE, EMFILE)
INTERCEPT(pread, LOCAL, MINUS_ONE, EIO)
INTERCEPT(pwrite, SHARED, MINUS_ONE, ENOSPC)
INTERCEPT(read, LOCAL, MINUS_ONE, EIO)
INTERCEPT(realpath, LOCAL, NO_POINTER, ENOMEM)
INTERCEPT(sched_getaffinity, LOCAL, MINUS_ONE, EINVAL)
INTERCEPT(stat, LOCAL, MINUS_ONE, ENOMEM)
INTERCEPT(statfs, LOCAL, MINUS_ONE, ENOMEM)
INTERCEPT(syscall, SHARED, MINUS_ONE, 0) /* futex */
INTERCEPT(sysinfo, LOCAL, MINUS_ONE, EPERM)
INTERCEPT(unlink, SHARED, MINUS_ONE, EIO)
INTERCEPT(write, LOCAL, MINUS_ONE, ENOSPC)
