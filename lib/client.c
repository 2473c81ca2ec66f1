// SPDX-License-Identifier: MIT
/*
 * A client's life is an OFD lock on one byte of the control file. A process keeps its lock through
 * a mapping rather than an fd, so the lock drops with the address space: only then has NVIDIA's
 * driver stopped the process's GPU work, which a PID, an fd or a robust mutex reports too early.
 */
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "backing.h"
#include "client.h"
#include "recovery.h"
#include "wait.h"

static int lock_bytes(int fd, int command, short type, off_t start, off_t length)
{
	struct flock lock = { .l_type = type, .l_start = start, .l_len = length };

	return fcntl(fd, command, &lock);
}

int gs_gate_enter(int control_fd)
{
	if (TEMP_FAILURE_RETRY(lock_bytes(control_fd, F_OFD_SETLKW, F_WRLCK, 0, 1)))
		return gs_fail_errno("cannot lock the control file");
	return 0;
}

int gs_gate_leave(int control_fd)
{
	if (lock_bytes(control_fd, F_OFD_SETLK, F_UNLCK, 0, 1))
		return gs_fail_errno("cannot unlock the control file");
	return 0;
}

/* Any one lock leads to its client, which may hold nothing and so be in no listing. */
static int fail_in_use(int control_fd)
{
	struct flock lock = { .l_type = F_WRLCK };
	struct gs_client client;

	if (fcntl(control_fd, F_OFD_GETLK, &lock) || lock.l_type == F_UNLCK ||
	    pread(control_fd, &client, sizeof(client),
		  offsetof(struct gs_control, clients) +
			  gs_id_slot(lock.l_start) * sizeof(client)) != sizeof(client))
		return gs_fail(EBUSY, "processes have it open");
	return gs_fail(
		EBUSY,
		"processes have it open, such as %.15s (PID %d); `gpushare ls` shows the holders",
		client.command, client.pid);
}

int gs_gate_take_all(int control_fd)
{
	if (!lock_bytes(control_fd, F_OFD_SETLK, F_WRLCK, 0, 0))
		return 0;
	return errno == EAGAIN ? fail_in_use(control_fd) :
				 gs_fail_errno("cannot lock the control file");
}

/* F_WRLCK or F_UNLCK, or -1 if there is no telling. */
static int probe(const struct gpushare_pool *pool, uint32_t id)
{
	struct flock lock = { .l_type = F_RDLCK, .l_start = id, .l_len = 1 };

	return fcntl(pool->control_fd, F_OFD_GETLK, &lock) ? -1 : lock.l_type;
}

bool gs_client_has_its_fd(const struct gpushare_pool *pool)
{
	return pool->self && probe(pool, pool->self) == F_WRLCK;
}

bool gs_client_is_alive(const struct gpushare_pool *pool, uint32_t id)
{
	return id == pool->self || probe(pool, id) != F_UNLCK || !gs_client_has_its_fd(pool);
}

uint32_t gs_client_in(const struct gpushare_pool *pool, uint32_t slot)
{
	uint32_t state;

	if (slot > GPUSHARE_CLIENTS_MAX)
		return 0;
	state = atomic_load(&pool->control->clients[slot].state);
	return state & GS_CLIENT_IN_USE && gs_id_slot(state) == slot ? state & GS_ID_MASK : 0;
}

uint32_t gs_client_limit(const struct gpushare_pool *pool)
{
	return gs_min(atomic_load(&pool->control->client_limit), GPUSHARE_CLIENTS_MAX + 1);
}

void gs_client_describe(struct gpushare_pool *pool, uint32_t id)
{
	struct gs_client *client = &pool->control->clients[gs_id_slot(id)];
	const char *command = program_invocation_short_name;

	client->pid = getpid();
	memset(client->command, 0, sizeof(client->command));
	memcpy(client->command, command, strnlen(command, sizeof(client->command) - 1));
}

/* The lock comes before the slot shows the id, so nobody takes a newcomer for dead. */
static int take_slot(struct gpushare_pool *pool, int fd, uint32_t slot, uint32_t *id)
{
	_Atomic uint32_t *state = &pool->control->clients[slot].state;
	uint32_t old = atomic_load(state);
	uint32_t generation = ((old & GS_ID_MASK) >> GS_SLOT_BITS) + 1;

	/* The gate admits one janitor at a time, so any that is still there has died. */
	if (old & GS_CLIENT_IN_USE && slot != GS_JANITOR_SLOT)
		return -EUSERS;
	if (generation > GS_ID_MASK >> GS_SLOT_BITS)
		generation = 1;
	*id = generation << GS_SLOT_BITS | slot;
	if (lock_bytes(fd, F_OFD_SETLK, F_WRLCK, *id, 1))
		return errno == EAGAIN ? -EUSERS : gs_fail_errno("cannot lock the control file");
	gs_raise(&pool->control->client_limit, slot + 1);
	if (!atomic_compare_exchange_strong(state, &old, *id | GS_CLIENT_IN_USE)) {
		lock_bytes(fd, F_OFD_SETLK, F_UNLCK, *id, 1);
		return -EUSERS;
	}
	gs_client_describe(pool, *id);
	return 0;
}

static int create_in(struct gpushare_pool *pool, uint32_t first, uint32_t last, uint32_t *id)
{
	int fd = gs_backing_reopen_control(pool), err = -EUSERS;
	uint32_t taken = 0;

	if (fd < 0)
		return fd;
	for (uint32_t slot = first; slot <= last && err == -EUSERS; slot++)
		err = take_slot(pool, fd, slot, &taken);
	if (!err) {
		*id = taken;
		return fd;
	}
	close(fd);
	if (err == -EUSERS)
		return gs_fail(EUSERS, "the pool has its limit of %d clients",
			       GPUSHARE_CLIENTS_MAX);
	return err;
}

int gs_client_create(struct gpushare_pool *pool, uint32_t *id)
{
	int fd = create_in(pool, 1, GPUSHARE_CLIENTS_MAX, id);

	if (fd == -EUSERS && pool->self && !gs_sweep(pool))
		fd = create_in(pool, 1, GPUSHARE_CLIENTS_MAX, id);
	return fd;
}

/* Consumes @fd, and passes a failure through. */
static int anchor_fd(int fd, void **anchor)
{
	int err;

	if (fd < 0)
		return fd;
	err = gs_map_inaccessible(fd, GS_PAGE, anchor);
	close(fd);
	return err;
}

int gs_client_create_anchored(struct gpushare_pool *pool, uint32_t *id, void **anchor)
{
	return anchor_fd(gs_client_create(pool, id), anchor);
}

int gs_anchor_keep(void *anchor)
{
	if (madvise(anchor, GS_PAGE, MADV_DONTFORK))
		return gs_fail_errno("cannot keep the client's lock from forked children");
	return 0;
}

void gs_anchor_drop(void *anchor)
{
	if (anchor)
		munmap(anchor, GS_PAGE);
}

static int join_in(struct gpushare_pool *pool, uint32_t first, uint32_t last)
{
	uint32_t id = 0;
	int err = anchor_fd(create_in(pool, first, last, &id), &pool->anchor);

	if (err)
		return err;
	pool->self = id;
	return gs_anchor_keep(pool->anchor);
}

int gs_client_join(struct gpushare_pool *pool)
{
	int err = join_in(pool, 1, GPUSHARE_CLIENTS_MAX);

	if (err != -EUSERS)
		return err;
	/* All may be dead, but clearing them away takes an id for the pool lock. */
	err = join_in(pool, GS_JANITOR_SLOT, GS_JANITOR_SLOT);
	if (!err)
		err = gs_sweep(pool);
	gs_client_leave(pool);
	return err ? err : join_in(pool, 1, GPUSHARE_CLIENTS_MAX);
}

void gs_client_leave(struct gpushare_pool *pool)
{
	if (pool->self)
		gs_recover(pool, pool->self);
	gs_anchor_drop(pool->anchor);
	pool->anchor = NULL;
	pool->self = 0;
}
