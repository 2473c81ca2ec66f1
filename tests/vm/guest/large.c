// SPDX-License-Identifier: MIT
/* A region past 4 GiB. The guest needs a node of 6 GiB. */
#include "guest.h"

#define LARGE (4 * GIB + GIB / 2)

static void nothing_is_cut_to_32_bits(void **state UNUSED)
{
	struct standin_range range;
	uint64_t base;
	uint8_t *all;
	int fd, importer;

	assert_ok(load("size=4.5GiB"));
	assert_int_equal(info_of(DEVICE).size, LARGE);
	base = info_of(DEVICE).phys_addr;
	fd = must_open(DEVICE, O_RDWR);
	assert_int_equal(lseek(fd, 0, SEEK_END), LARGE);
	all = must_map(fd, 0, LARGE, PROT_RW);

	*must_map(fd, 4 * GIB + PAGE, PAGE, PROT_RW) = 1;
	assert_int_equal(all[4 * GIB + PAGE], 1);
	assert_int_equal(all[PAGE], 0);

	assert_ok(pin(all, LARGE, 0, &range));
	assert_int_equal(range.dma_address, base);
	assert_int_equal(range.contiguous, LARGE);

	assert_ok(import(export(fd, 0, LARGE, 0, -1), 0, 0, &range));
	assert_int_equal(range.segments, 2);
	assert_int_equal(range.contiguous, LARGE);

	assert_ok(importer = import(export(fd, LARGE - PAGE, PAGE, 0, -1), 0, 0, NULL));
	assert_ok(ioctl(importer, STANDIN_FILL, 2));
	assert_true(is_full_of(all + LARGE - PAGE, PAGE, 2));
}

int main(void)
{
	const struct CMUnitTest tests[] = { UNLOADED_TEST(nothing_is_cut_to_32_bits) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
