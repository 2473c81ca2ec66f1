// SPDX-License-Identifier: MIT
/* Asking the keeper. */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "journal.h"
#include "keeper.h"

#define PATIENCE (10 * GS_SECOND)
#define SHORT_PATIENCE (2 * GS_SECOND)
#define NAP_US 500

/* The keeper that last left a request unanswered. A torn pair only costs or saves one wait. */
static struct {
	_Atomic uint64_t nonce;
	_Atomic int64_t until;
} silent;

/* Our callers act on an errno, so the keeper may give only those that it has a use for. */
static int check_reply(int32_t reply)
{
	switch (reply) {
	case 0:
	case -EACCES:
	case -EMFILE:
	case -ENFILE:
	case -ENOENT:
	case -ENOMEM:
		return reply;
	default:
		return -EPROTO;
	}
}

/* On success *@fd is the fd that came back, or -1. */
static int exchange(int socket, const struct gs_keeper_request *request, int proof, int *fd,
		    int64_t deadline)
{
	int fds[GS_KEEPER_FDS] = { proof, *fd };
	int32_t reply = 0;
	int err = gs_keeper_send(socket, request, sizeof(*request), fds) ?:
			  gs_await_readable(socket, deadline)		 ?:
			  gs_keeper_receive(socket, &reply, sizeof(reply), fds);

	close(socket);
	if (err)
		return err;
	*fd = reply ? *fd : fds[0];
	gs_close_fds(fds + !reply, GS_KEEPER_FDS - !reply);
	return check_reply(reply);
}

/*
 * The keeper's own sweep ends records too, and it looks for those next. One that is stopped will
 * look when it goes on, and a sweep should not wait for it once for each object.
 */
static bool needs_no_drop(const struct gpushare_pool *pool, const struct gs_keeper_address *keeper)
{
	return keeper->id == pool->self ||
	       (keeper->nonce == silent.nonce && gs_now() < silent.until);
}

/* -ESRCH if there is no keeper. Only the pool lock's failures leave a message. */
static int ask(struct gpushare_pool *pool, struct gs_keeper_request request, int *fd,
	       int64_t deadline)
{
	struct gs_keeper_address keeper;

	do {
		int result = gs_lock(pool);

		if (result)
			return result;
		keeper = pool->control->gpu.keeper;
		gs_unlock(pool, 0);
		if (!gs_keeper_is_alive(pool, &keeper))
			return -ESRCH;
		if (request.verb == GS_KEEPER_DROP && needs_no_drop(pool, &keeper))
			return 0;
		result = gs_keeper_connect(pool, &keeper);
		if (result >= 0)
			result = exchange(result, &request, pool->control_fd, fd, deadline);
		if (!result && keeper.nonce == silent.nonce)
			silent.until = 0;
		/* It is leaving or crowded, or time is up. Every request may be repeated. */
		if (result != -ECONNRESET && result != -EPIPE && result != -EAGAIN &&
		    result != -ETIMEDOUT)
			return result;
		usleep(NAP_US);
	} while (gs_now() < deadline);
	silent.nonce = keeper.nonce;
	silent.until = gs_deadline(PATIENCE);
	return -ETIMEDOUT;
}

static int explain(int err)
{
	switch (err) {
	case -EUCLEAN:
	case -EUSERS:
		return err;
	case -ESRCH:
	case -ENOENT:
		return gs_fail(EOWNERDEAD, "the keeper process that held its GPU memory was "
					   "killed; remove it and create it again");
	case -EHOSTUNREACH:
		return gs_fail(EHOSTUNREACH,
			       "the pool's keeper is in another container and its socket is not "
			       "in this one; share a directory, and name it in " GS_KEEPER_DIR
			       " on both sides");
	case -ETIMEDOUT:
		return gs_fail(EIO, "the pool's keeper process does not answer; is it stopped?");
	case -ENFILE:
		return gs_fail(ENFILE, "the keeper holds as many objects as it may open files; "
				       "raise the hard limit (ulimit -Hn), or use larger objects");
	default:
		return gs_fail(-err, "cannot reach the pool's keeper: %s", strerror(-err));
	}
}

int gs_keeper_store(struct gpushare_pool *pool, uint32_t index, uint64_t serial, int fd)
{
	const struct gs_keeper_request request = { GS_KEEPER_STORE, index, serial };
	int64_t deadline = gs_deadline(PATIENCE);
	int err;

	while ((err = ask(pool, request, &fd, deadline)) == -ESRCH) {
		err = gs_keeper_spawn(pool, deadline);
		if (err)
			return gs_explain(err, "cannot start the keeper");
	}
	if (err)
		return explain(err);
	gs_close_fds(&fd, 1);
	return 0;
}

int gs_keeper_fetch(struct gpushare_pool *pool, uint64_t serial)
{
	const struct gs_keeper_request request = { GS_KEEPER_FETCH, 0, serial };
	int fd = -1, err = ask(pool, request, &fd, gs_deadline(PATIENCE));

	return err || fd < 0 ? explain(err ? err : -EPROTO) : fd;
}

/* It waits for the reply, so that the memory is free when the last holder's call returns. */
void gs_keeper_drop(struct gpushare_pool *pool, uint64_t serial)
{
	const struct gs_keeper_request request = { GS_KEEPER_DROP, 0, serial };
	int fd = -1;

	ask(pool, request, &fd, gs_deadline(SHORT_PATIENCE));
	gs_close_fds(&fd, 1);
}

static bool is_locked(int control_fd, off_t start, off_t length)
{
	struct flock lock = { .l_type = F_RDLCK, .l_start = start, .l_len = length };

	return fcntl(control_fd, F_OFD_GETLK, &lock) || lock.l_type != F_UNLCK;
}

#define READ(fd, field, to) (pread(fd, to, sizeof(*(to)), offsetof(struct gs_control, field)) > 0)

static bool set_dismissed(int control_fd, uint32_t id)
{
	return pwrite(control_fd, &id, sizeof(id), offsetof(struct gs_control, gpu.dismissed)) > 0;
}

/* Returns whether the keeper has gone, which it is asked to only if it is the last client. */
static bool send_away(int control_fd, uint32_t id)
{
	int64_t deadline = gs_deadline(SHORT_PATIENCE);

	if (id < 2 || is_locked(control_fd, 1, id - 1) || is_locked(control_fd, id + 1LL, 0) ||
	    !set_dismissed(control_fd, id))
		return false;
	while (is_locked(control_fd, id, 1)) {
		if (gs_now() > deadline) {
			set_dismissed(control_fd, 0);
			return false;
		}
		usleep(NAP_US);
	}
	return true;
}

void gs_keeper_dismiss(int control_fd)
{
	struct gs_keeper_address keeper = { 0 };
	uint32_t format = 0, backing = 0;
	int directory;

	if (!READ(control_fd, format, &format) || format != GS_FORMAT ||
	    !READ(control_fd, backing, &backing) || !READ(control_fd, gpu.keeper, &keeper) ||
	    !keeper.nonce ||
	    (keeper.id ? !send_away(control_fd, keeper.id) : is_locked(control_fd, 1, 0)))
		return;
	/* One that was killed has left its socket file. */
	directory = gs_keeper_directory(control_fd, backing);
	gs_keeper_unlink(directory, keeper.nonce);
	gs_close_fds(&directory, 1);
}
