/* SPDX-License-Identifier: MIT */
/* Booking on tests/nvml/fake_nvml.c. Sizes are in GiB. */
#ifndef TESTS_BOOKINGS_H
#define TESTS_BOOKINGS_H

#include <dlfcn.h>
#include <libgen.h>
#include <limits.h>

#include "harness.h"

#define ANY (-1)

/* Once a library of that name is loaded, the library's own dlopen() finds it. */
static inline void *load_fake(void)
{
	char program[PATH_MAX] = "";
	void *library;

	must(readlink("/proc/self/exe", program, sizeof(program) - 1) > 0);
	library = dlopen(text("%s/nvml/libnvidia-ml.so.1", dirname(program)), RTLD_NOW);
	if (!library)
		skip_because("the fake NVML is not beside the tests");
	setenv("FAKE_NVML", text("%s/gpus", scratch), 1);
	unsetenv("CUDA_VISIBLE_DEVICES");
	unsetenv("CUDA_DEVICE_ORDER");
	return library;
}

static inline void write_gpus(const char *lines)
{
	FILE *file = fopen(text("%s/new", scratch), "we");

	must(file && fputs(lines, file) >= 0 && !fclose(file));
	must(!rename(text("%s/new", scratch), text("%s/gpus", scratch)));
	load_fake();
}

#define GPU(capacity, free) (uintmax_t)((capacity)*GIB), (uintmax_t)((free)*GIB)

/* One GPU of 80. */
static inline void set_free(uint64_t free)
{
	write_gpus(text("%ju %ju\n", GPU(80, free)));
}

/* A size of 0 is exclusive. */
static inline struct gpushare_booking_options options_for(uint64_t size, int device)
{
	return (struct gpushare_booking_options){
		.flags = (size ? 0 : GPUSHARE_EXCLUSIVE) | (device == ANY ? 0 : GPUSHARE_ON_GPU),
		.device = device == ANY ? 0 : device,
	};
}

static inline struct gpushare_booking *request(uint64_t size, int device)
{
	struct gpushare_booking_options options = options_for(size, device);
	struct gpushare_booking *booking;

	ok(gpushare_booking_request(pool, size * GIB, &options, &booking));
	return booking;
}

static inline struct gpushare_booking *book(uint64_t size, int device)
{
	struct gpushare_booking *booking = request(size, device);

	ok(gpushare_booking_wait(booking, 0));
	return booking;
}

/* Whether it could be booked now. */
static inline int try(uint64_t size, int device)
{
	struct gpushare_booking_options options = options_for(size, device);
	struct gpushare_booking *booking = NULL;
	int err = gpushare_booking_create(pool, size * GIB, &options, 0, &booking);

	gpushare_booking_close(booking);
	return err;
}

static inline void assert_room(uint64_t size)
{
	gives(try(size + 1, ANY), -EAGAIN);
	ok(try(size, ANY));
}

#endif
