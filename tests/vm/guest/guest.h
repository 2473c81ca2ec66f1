/* SPDX-License-Identifier: MIT */
/* Shared by the module's tests, which run as root in a throwaway guest. */
#ifndef GUEST_H
#define GUEST_H

#include <errno.h>
#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>
#include <linux/gpushare.h>

#include "../module/standin.h"

#define DEVICE "/dev/gpushare"
#define PAGE 4096UL
#define MIB (1UL << 20)
#define BLOCK (2 * MIB)
#define GIB (1UL << 30)
#define PROT_RW (PROT_READ | PROT_WRITE)
#define NOBODY 65534
#define UNUSED __attribute__((unused))
#define COUNT(array) (sizeof(array) / sizeof(*(array)))

/* The size of the devices that load_two_devices() makes. */
#define SIZE (32 * MIB)

#define assert_ok(call) assert_int_equal((intptr_t)(call) == -1 ? errno : 0, 0)
#define assert_errno(call, error) assert_int_equal((intptr_t)(call) == -1 ? errno : 0, error)

/* These return -1 and set errno on failure; the other helpers fail the test. */
int load_from(int module_file, const char *parameters);
int load(const char *format, ...) __attribute__((format(printf, 1, 2)));
int unload(void);
int control_open(int device);
int export(int device, uint64_t offset, uint64_t size, uint32_t flags, int control);

/* Fixtures. The teardown closes and unmaps what a test left, and unloads the module. */
int load_two_devices(void **state);
int clean_up(void **state);
#define LOADED_TEST(test) cmocka_unit_test_setup_teardown(test, load_two_devices, clean_up)
#define UNLOADED_TEST(test) cmocka_unit_test_teardown(test, clean_up)

int must_open(const char *path, int flags);
uint8_t *must_map(int fd, size_t offset, size_t size, int prot);
struct gpushare_ioc_info info_of(const char *path);
bool is_full_of(const uint8_t *bytes, size_t size, uint8_t byte);

/* Each returns a /dev/standin fd that holds the range, or -1 with errno set. */
int pin(const void *address, size_t size, uint32_t flags, struct standin_range *range);
int import(int dmabuf, uint32_t flags, uint32_t max_segment, struct standin_range *range);

/* Take or probe an OFD write lock on a file's first byte. */
int lock_first_byte(int fd);
bool first_byte_is_locked(int fd);

/* Wait for a child; give its exit status, or minus the signal that killed it. */
int reap(pid_t child);
/* Like fork(), but the child's faults and failed assertions kill it. */
pid_t spawn(void);

/* A file's contents, or the kernel's messages since the last call; valid until the next call. */
const char *text_of(const char *path);
const char *kernel_log(void);
void write_text(const char *path, const char *text);
/* The number after the first `key` in a file. */
long number_in(const char *path, const char *key);
/* Free RAM in bytes, counting the per-CPU lists, after the caches have been dropped. */
long free_memory(void);

#endif
