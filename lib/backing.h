/* SPDX-License-Identifier: MIT */
/* The memory under a pool. backing.c opens it and commit.c fills and empties it. */
#ifndef GS_BACKING_H
#define GS_BACKING_H

#include "pool.h"

/* Opens, checks and maps the control file of pool->fd. On success the gate is held. */
int gs_backing_attach(struct gpushare_pool *pool);
void gs_backing_detach(struct gpushare_pool *pool);
/* Makes the empty file @fd a pool with @size bytes of data; 0 is the machine's RAM. */
int gs_backing_format_file(int fd, enum gpushare_backing backing, uint64_t size);
/* Returns the fd of a new open file description of the control file. */
int gs_backing_reopen_control(const struct gpushare_pool *pool);

/* Fails unless @fd is a gpushare device of an ABI that we know. */
int gs_device_get_info(int fd, struct gpushare_ioc_info *info);
int gs_device_open_control(int fd);
/* Opens the file behind @fd afresh. */
int gs_reopen(int fd, int flags);
int gs_duplicate(int fd);
/*
 * Consumes @fd and returns one above 2, as the calls above do. A program whose standard output is
 * closed would otherwise print over the pool's header.
 */
int gs_avoid_standard_fds(int fd);

/* Maps the start of a file with PROT_NONE. */
int gs_map_inaccessible(int fd, uint64_t size, void **address);
/* Maps at a 2 MiB boundary, which huge pages need. */
int gs_map_aligned(int fd, uint64_t offset, uint64_t size, bool read_only, char **address);

/* Gives a range of a file its memory. A failure sets errno, returns -errno and has no message. */
int gs_allocate(int fd, uint64_t offset, uint64_t size);
int gs_control_commit(struct gpushare_pool *pool, uint64_t offset, uint64_t size);
int gs_control_punch(struct gpushare_pool *pool, uint64_t offset, uint64_t size);

/* Comes before the blocks are mapped: after mlockall(), mapping them takes their memory. */
int gs_data_check_room(struct gpushare_pool *pool, uint64_t size);
/* Gives whole blocks, mapped at @address, their memory. They read as zeros unless @as_is. */
int gs_data_fill(struct gpushare_pool *pool, char *address, uint64_t offset, uint64_t size,
		 bool as_is);
/* Nobody may have the blocks pinned: their DMA would go on to pages that we no longer see. */
int gs_data_punch(struct gpushare_pool *pool, uint64_t offset, uint64_t size);

/* How much more the tmpfs and the machine can give. */
uint64_t gs_backing_available(const struct gpushare_pool *pool);

#endif
