/* SPDX-License-Identifier: MIT */
/*
 * Adler-32, as zlib computes it. It follows from two sums that can be taken in any order: that of
 * the bytes, and that of each byte times its position.
 */
#ifndef DEMO_CHECKSUM_H
#define DEMO_CHECKSUM_H

#include <stdint.h>

#define ADLER_MODULUS 65521

struct sums {
	uint64_t plain;
	uint64_t weighted;
};

/* The sums of the 8-byte words @first, @first + @step, ... The GPU's threads run this too. */
static inline struct sums sum_words(const uint64_t *words, uint64_t count, uint64_t first,
				    uint64_t step)
{
	const uint64_t even_bytes = 0x00ff00ff00ff00ff, ones = 0x0001000100010001;
	const uint32_t advance = step * 8 % ADLER_MODULUS;
	uint32_t position = first * 8 % ADLER_MODULUS;
	struct sums sums = { 0, 0 };

	for (uint64_t i = first; i < count; i += step) {
		/* Little-endian. A product's top 16 bits gather its four lanes, each with a weight. */
		uint64_t odd = words[i] >> 8 & even_bytes;
		uint64_t pairs = (words[i] & even_bytes) + odd;
		uint64_t sum = pairs * ones >> 48;

		sums.plain += sum;
		sums.weighted += position * sum + ((pairs * 0x0000000200040006 + odd * ones) >> 48);
		position += advance;
		if (position >= ADLER_MODULUS)
			position -= ADLER_MODULUS;
	}
	sums.plain %= ADLER_MODULUS;
	sums.weighted %= ADLER_MODULUS;
	return sums;
}

/* Adds the bytes past the last whole word to the @sums of the words, and gives the checksum. */
static inline uint32_t finish_checksum(struct sums sums, const uint8_t *bytes, uint64_t size)
{
	uint64_t low, high;

	for (uint64_t i = size & ~7ULL; i < size; i++) {
		sums.plain += bytes[i];
		sums.weighted += i % ADLER_MODULUS * bytes[i];
	}
	low = (1 + sums.plain) % ADLER_MODULUS;
	high = size % ADLER_MODULUS * low + ADLER_MODULUS - sums.weighted % ADLER_MODULUS;
	return high % ADLER_MODULUS << 16 | low;
}

#endif
