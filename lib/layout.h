/* SPDX-License-Identifier: MIT */
/*
 * The control file, format 1. Live pools outlast the library that made them: a change to what is
 * stored here needs a new GS_FORMAT and a migration.
 *
 * Tables are indexed from 1, and 0 means none. A field that is not _Atomic belongs to the pool lock
 * and changes only through the journal. Nothing read from here is trusted.
 */
#ifndef GS_LAYOUT_H
#define GS_LAYOUT_H

#include <assert.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include <gpushare.h>
#include <linux/gpushare.h>

#include "layout_gpu.h"

#define GS_MAGIC 0x6572616873757067ULL /* "gpushare" */
#define GS_FORMAT 1

#define GS_PAGE 4096ULL
#define GS_BLOCK (2ULL << 20)
#define GS_BLOCKS_MAX (8U << 20) /* 16 TiB of data */
#define GS_SMALL_MAX (GS_BLOCK / 2) /* larger objects get an extent of their own */
#define GS_FINE_CELL 256ULL /* the cell of objects under a page; the others' is a page */
#define GS_SLAB_BINS (GS_SMALL_MAX / GS_PAGE + 1)
#define GS_BUCKETS (1U << 18)

/* struct gs_control comes first; these areas are committed as they fill. */
#define GS_RECORDS_AT (16ULL << 20)
#define GS_RECORDS_MAX ((1U << 21) - 1)
#define GS_HOLDS_AT (1536ULL << 20)
#define GS_HEAP_AT (2ULL << 30)
#define GS_HEAP_PAGES ((GPUSHARE_CONTROL_SIZE - GS_HEAP_AT) / GS_PAGE)

/* A client's id is a generation, never 0, above its slot. It is alive while byte `id` is locked. */
#define GS_SLOT_BITS 12
#define GS_ID_BITS 26
#define GS_ID_MASK ((1U << GS_ID_BITS) - 1)
#define GS_CLIENT_IN_USE (1U << 31)
/* Lent to a newcomer that finds every slot taken, so that it can clear away the dead. */
#define GS_JANITOR_SLOT 0

struct gs_client {
	_Atomic uint32_t state; /* the slot's latest id, and GS_CLIENT_IN_USE */
	uint32_t holds;
	int32_t pid; /* pid and command: written by the owner, for display */
	uint32_t spare;
	char command[16];
};

struct gs_link {
	uint32_t next, prev;
};

/* One client's claim on one record. */
struct gs_hold {
	uint32_t record; /* 0 while free */
	uint32_t client; /* slot; while free, the next free hold */
	struct gs_link of_record, of_client;
	uint32_t ticket; /* nonzero: whoever shows this number may end the hold */
	_Atomic uint32_t pinned; /* written by the owner, for display */
};

#define GS_KIND_SLAB 16 /* beside enum gpushare_kind */

/* Record flags, beside GPUSHARE_TEMPORARY, _REPLACE, _ADOPT, _ON_GPU, _EXCLUSIVE, _UNPUBLISHED */
#define GS_LINKED (1U << 24) /* in the directory */
#define GS_DYING (1U << 25) /* its one holder is giving its memory back */

struct gs_record {
	uint32_t kind; /* 0 while free */
	uint32_t next; /* in its directory bucket; while free, the next free record */
	struct gs_link link; /* a slab's bin, or the bookings */
	uint64_t serial;
	uint64_t size;
	uint64_t offset;
	uint32_t flags;
	uint32_t holds;
	uint32_t creator; /* the hold whose end frees the name, until publication */
	uint32_t hash;
	uint32_t slab; /* the slab that it lies in, or */
	uint32_t blocks; /* the blocks that it owns, from the one that holds `offset` */
	uint32_t annex, annex_pages; /* in the heap: a slab's cell map or a channel's ring */
	uint32_t dtype, ndim;
	uint8_t gpu_uuid[16];
	union {
		struct {
			uint32_t coarse; /* cells are pages */
			uint32_t objects;
			uint32_t bin; /* its longest free run, capped; 0 is in no bin */
		} cells;
		struct {
			uint32_t slots, mode;
			uint64_t slot_size;
		} ring;
	};
	uint64_t spare[2];
	uint64_t shape[GPUSHARE_DIMS_MAX];
	char name[GPUSHARE_NAME_MAX + 1];
};

struct gs_table {
	uint32_t high; /* the last index ever handed out */
	uint32_t committed; /* entries that have memory, entry 0 included */
	uint32_t free;
	uint32_t count;
};

enum gs_undo_kind {
	GS_UNDO_U32 = 1,
	GS_UNDO_U64,
	GS_UNDO_SET_BITS,
	GS_UNDO_CLEAR_BITS
};

struct gs_undo {
	uint32_t kind;
	uint32_t at; /* offset in the control file */
	uint64_t value; /* the old value, or the first bit */
	uint64_t bits;
};

#define GS_JOURNAL_MAX 128
#define GS_LOCK_WAITERS (1U << 31)

struct gs_control {
	/* Fixed when formatted. Every format starts with the first two. */
	_Atomic uint64_t magic;
	uint32_t format;
	uint32_t backing;
	uint64_t id;
	uint64_t size;

	alignas(64) _Atomic uint32_t lock; /* the holder's id, and GS_LOCK_WAITERS */
	_Atomic uint32_t journal_length;
	_Atomic uint32_t changed; /* event: a name or a booking came or went */
	_Atomic uint32_t client_limit; /* no slot from here on was ever used */
	_Atomic int64_t swept_at;

	alignas(64) uint64_t serial;
	uint64_t used;
	uint32_t blocks_used;
	uint32_t objects; /* records other than slabs */
	uint32_t bookings; /* newest first */
	uint32_t dying; /* records whose memory is on its way back */
	struct gs_table records, holds;
	uint32_t slab_bins[2][GS_SLAB_BINS];
	struct gs_undo journal[GS_JOURNAL_MAX];

	alignas(GS_PAGE) union {
		struct gs_gpu_state gpu;
		char gpu_room[2 * GS_PAGE];
	};
	struct gs_client clients[1U << GS_SLOT_BITS];
	uint32_t buckets[GS_BUCKETS];
	uint64_t heap_map[GS_HEAP_PAGES / 64];
	uint64_t block_map[]; /* one bit for each block of `size` */
};

static_assert(sizeof(struct gs_client) == 32, "format");
static_assert(sizeof(struct gs_hold) == 32, "format");
static_assert(sizeof(struct gs_record) == 512, "format");
static_assert(sizeof(struct gs_control) == 308 * GS_PAGE, "format");

/* ---- A channel's annex: this header, slots, entries, keepers, then the held maps ---- */

#define GS_LINE 128 /* CPUs fetch cache lines in pairs */

struct gs_member {
	alignas(64) _Atomic uint32_t state; /* 0, or a client's id and GS_MEMBER_* */
	_Atomic uint32_t holding; /* latest: slots that it has now */
	_Atomic uint64_t cursor; /* broadcast and latest: the next position that it wants */
};

#define GS_MEMBER_PRODUCER (1U << 30)
#define GS_MEMBER_CONSUMER (1U << 31)

struct gs_slot {
	_Atomic uint64_t word; /* see ring.h */
	_Atomic uint64_t position;
	uint64_t length; /* this and the rest: the loan's owner writes, receivers read */
	uint64_t timestamp;
	uint8_t meta[GPUSHARE_META_SIZE];
};

struct gs_ring_header {
	/* Rarely written */
	_Atomic uint32_t wake[2]; /* events, by enum gpushare_role */
	_Atomic uint32_t redo_epoch; /* moves after messages are put up for redelivery */
	_Atomic uint32_t member_limit;
	_Atomic uint32_t ending;

	/* Hints: a stale one costs time and nothing else */
	alignas(GS_LINE) _Atomic uint64_t head; /* queue: all before it were claimed */
	alignas(GS_LINE) _Atomic uint32_t next_slot;
	alignas(GS_LINE) _Atomic int64_t patrolled_at;

	alignas(GS_LINE) _Atomic uint64_t redelivered;
	_Atomic uint64_t dropped;

	alignas(GS_LINE) struct gs_member members[GPUSHARE_MEMBERS_MAX];
};

static_assert(sizeof(struct gs_slot) == 64, "format");
static_assert(sizeof(struct gs_ring_header) == 33408, "format");

static inline uint64_t gs_round_up(uint64_t value, uint64_t unit)
{
	return (value + unit - 1) / unit * unit;
}

static inline uint64_t gs_min(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

static inline uint64_t gs_max(uint64_t a, uint64_t b)
{
	return a > b ? a : b;
}

/* Subtracts, but stops at 0. */
static inline uint64_t gs_less(uint64_t value, uint64_t amount)
{
	return value - gs_min(value, amount);
}

static inline uint32_t gs_id_slot(uint32_t id)
{
	return id & ((1U << GS_SLOT_BITS) - 1);
}

#endif
