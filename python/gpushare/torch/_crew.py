# SPDX-License-Identifier: MIT
"""The parent's side of its workers, in the shape of the context that PyTorch starts them from."""

import contextlib
import fcntl
import importlib
import multiprocessing
import pickle
import queue
import select
import socket
import time
from collections import deque
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from typing import Any

from gpushare.torch import _worker
from gpushare.torch._ledger import Ledger
from gpushare.torch._packing import pack_task, unpack, wrap_exception
from gpushare.torch._wire import Wire

# Every worker seeds this. Loaded here, it is not loaded anew by each forked one in each epoch.
with contextlib.suppress(ImportError):
    importlib.import_module("numpy.random")

# In seconds: a dying process closes its socket a moment before it can be reaped.
_EXIT_WAIT = 5.0
# In milliseconds, well within the int that poll() takes.
_LONGEST_POLL = 1e9

# Holds each crew until it disbands. If its iterator dies in a reference cycle, the collector would
# otherwise close the sockets and the lifeline before the iterator had stopped the workers.
_at_work: set["Crew"] = set()


class _Link:
    """One worker, which PyTorch's iterator takes for that worker's index queue."""

    process: BaseProcess

    def __init__(self, number: int, ledger: Ledger) -> None:
        ours, self.worker_end = socket.socketpair()
        self.number = number
        self.wire = Wire(ours)
        self.dismissed = False
        self._ledger = ledger

    def put(self, task: Any) -> None:
        self.dismissed = task is None
        self.wire.post(pack_task((task, self._ledger.returns(self.number))))

    def cancel_join_thread(self) -> None:
        """There is no such thread."""

    def close(self) -> None:
        """Left to `Crew.disband`."""


class Crew:
    """The multiprocessing context that PyTorch's iterator sees, its result queue and its event."""

    def __init__(self, context: Any, ledger: Ledger) -> None:
        self.ledger = ledger
        self._context = context
        self._has_result_queue = False
        self._stopping = False
        self._links: dict[int, _Link] = {}
        self._readable = select.poll()
        self._results: deque[tuple[Any, Any]] = deque()
        self._lost: deque[BaseProcess] = deque()
        # Workers exit once they can lock this.
        self._lifeline, _ = multiprocessing.Pipe()
        fcntl.lockf(self._lifeline, fcntl.LOCK_EX)
        _at_work.add(self)

    # The context. The result queue is asked for first, then a queue and a process for each worker.

    def Event(self) -> "Crew":
        return self

    def Queue(self) -> "Crew | _Link":
        if not self._has_result_queue:
            self._has_result_queue = True
            return self
        self.close_worker_ends()
        link = _Link(len(self._links), self.ledger)
        self._links[link.wire.socket.fileno()] = link
        self._readable.register(link.wire.socket, select.POLLIN)
        return link

    def Process(self, target: Callable[..., None], args: tuple[Any, ...]) -> Any:
        (link,) = (argument for argument in args if isinstance(argument, _Link))
        estate = self.ledger.estate(link.number)
        kit = _worker.Kit(link.number, link.worker_end, self._lifeline, self.ledger.pool, estate)
        arguments = [_worker.Port if each is self or each is link else each for each in args]
        link.process = self._context.Process(target=_worker.run, args=(kit, target, arguments))
        return link.process

    # The event.

    def set(self) -> None:
        self._stopping = True
        for link in self._links.values():
            link.wire.hang_up()

    def is_set(self) -> bool:
        return self._stopping

    # The result queue.

    def get(self, timeout: float) -> tuple[Any, Any]:
        deadline = time.monotonic() + timeout
        while not (self._results or self._lost):
            left = deadline - time.monotonic()
            if not self._receive(max(left, 0)) and left <= 0:
                raise queue.Empty
        if self._lost:
            process = self._lost.popleft()
            process.join(_EXIT_WAIT)
            raise RuntimeError(
                f"DataLoader worker (pid {process.pid}) exited with status {process.exitcode}"
            )
        return self._results.popleft()

    # The rest is for our own iterator.

    def arrived(self) -> deque[tuple[Any, Any]]:
        """Returns the results that `get` would give without waiting."""
        self._receive(0)
        return self._results

    def close_worker_ends(self) -> None:
        """Leaves each started worker the only copy of its end, so that its death is a hang-up."""
        for link in self._links.values():
            link.worker_end.close()

    def disband(self) -> None:
        """Returns once no worker is left to write to the ledger's memory."""
        self.close_worker_ends()
        for link in self._links.values():
            if hasattr(link, "process") and link.process.pid is not None:
                link.process.kill()
                link.process.join()
            link.wire.close()
        self._lifeline.close()
        self._links.clear()
        self._results.clear()
        _at_work.discard(self)

    def _receive(self, timeout: float) -> bool:
        events = self._readable.poll(min(timeout * 1000, _LONGEST_POLL))
        for fd, _ in events:
            link = self._links[fd]
            if not link.wire.read():
                self._readable.unregister(fd)
                if not link.dismissed:
                    self._lost.append(link.process)
            while link.wire.inbox:
                self._results.append(self._open(link.number, link.wire.inbox.popleft()))
        return bool(events)

    def _open(self, worker: int, message: bytes) -> tuple[Any, Any]:
        index, pickled, blocks, retired = pickle.loads(message)
        try:
            if retired:
                self.ledger.forget(retired)
            return index, unpack(pickled, [self.ledger.receive(worker, block) for block in blocks])
        except Exception:
            where = f"while receiving a batch from DataLoader worker process {worker}"
            return index, wrap_exception(where)
