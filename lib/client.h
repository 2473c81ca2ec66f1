/* SPDX-License-Identifier: MIT */
/* Clients: who is in a pool, and whether they still live. */
#ifndef GS_CLIENT_H
#define GS_CLIENT_H

#include "pool.h"

/*
 * Makes a client that lives as long as the returned fd's open file description, wherever that is
 * passed or inherited. Needs gs_process_lock() until the fd is where it belongs, or another
 * thread's fork would prolong the client's life.
 */
int gs_client_create(struct gpushare_pool *pool, uint32_t *id);
/*
 * Makes a client that lives as long as the page at *@anchor is mapped in any process. Needs
 * gs_process_lock().
 */
int gs_client_create_anchored(struct gpushare_pool *pool, uint32_t *id, void **anchor);
/* Ties the client to this address space alone. */
int gs_anchor_keep(void *anchor);
void gs_anchor_drop(void *anchor);

/* Sets pool->self. Needs gs_process_lock() and the gate. */
int gs_client_join(struct gpushare_pool *pool);
void gs_client_leave(struct gpushare_pool *pool);
/* Notes this process's PID and command in the client's slot. */
void gs_client_describe(struct gpushare_pool *pool, uint32_t id);

/* A program that closes every fd and opens others leaves us a file on which everyone looks dead. */
bool gs_client_has_its_fd(const struct gpushare_pool *pool);
/* In doubt, a client is alive. */
bool gs_client_is_alive(const struct gpushare_pool *pool, uint32_t id);
/* The id of the client in @slot, or 0. */
uint32_t gs_client_in(const struct gpushare_pool *pool, uint32_t slot);
uint32_t gs_client_limit(const struct gpushare_pool *pool);

/* The gate, a lock on byte 0, keeps formatting, joining and destroying apart. */
int gs_gate_enter(int control_fd);
/* After a failure only closing and unmapping @control_fd lets others in. */
int gs_gate_leave(int control_fd);
/* Locks out every client; -EBUSY if there is one. Lasts until @control_fd is closed. */
int gs_gate_take_all(int control_fd);

#define gs_fail_orphan()                                                                          \
	gs_fail_fast(EUSERS, "this forked process could not become a client of the pool that it " \
			     "inherited: the pool was full, or its parent was out of fds or had " \
			     "lost access; open the pool again")

#endif
