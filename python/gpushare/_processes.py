# SPDX-License-Identifier: MIT
"""How a pool reaches another process, and what the extension asks about this one."""

import copy
import errno
import os
import threading
from collections.abc import Callable
from multiprocessing import reduction
from typing import Any

from gpushare._core import Pool, _find_pool


class Route:
    """Unpickles as a Pool. Each pool has one, so a pickle carries its descriptor only once."""

    def __init__(self, pool_id: int, path: str | None, fd: int) -> None:
        self.pool_id, self.path, self.fd = pool_id, path, fd

    def __reduce__(self) -> tuple[Callable[..., Pool], tuple[Any, ...]]:
        if self.path is None:
            return _load_by_fd, (self.pool_id, reduction.DupFd(self.fd))
        return _load_by_path, (self.pool_id, self.path)


def load_pool(routed: Pool) -> Pool | None:
    """Return a Pool of its own, as closing one must not close the others from that pickle."""
    return _find_pool(routed.id)


def _load_by_path(pool_id: int, path: str) -> Pool:
    pool = _find_pool(pool_id) or Pool(path, create=False)
    if pool.id != pool_id:
        raise FileNotFoundError(errno.ENOENT, "the pickled pool was destroyed", path)
    return pool


def _load_by_fd(pool_id: int, sent: Any) -> Pool:
    pool = _find_pool(pool_id)
    try:
        # Fetched even if the pool is open here, or the sender would keep its duplicate.
        fd = sent.detach()
    except (OSError, EOFError) as error:
        if pool:
            return pool
        raise FileNotFoundError(
            errno.ENOENT,
            "the pickled private pool is gone: its sender exited, or the pickle was loaded before",
        ) from error
    try:
        return pool or Pool.from_fd(fd)
    finally:
        os.close(fd)


def copy_handle(handle: object) -> object:
    """A shallow copy would pass the Route on as it is, rather than the Pool that it stands for."""
    return copy.deepcopy(handle)


def has_one_thread() -> bool:
    return threading.active_count() == 1
