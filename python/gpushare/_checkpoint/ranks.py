# SPDX-License-Identifier: MIT
"""The ranks of torch.distributed, as far as they must agree on a checkpoint."""

import atexit
import ctypes
import datetime
import os
import pickle
import secrets
import time
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import torch
import torch.distributed as dist

T = TypeVar("T")

_TIMEOUT = datetime.timedelta(minutes=30)  # as for PyTorch's own gloo groups
# By default group. With gloo, a rank need not wait for its GPU in order to talk to the others.
_groups: "weakref.WeakKeyDictionary[Any, Any]" = weakref.WeakKeyDictionary()


def _abandon_groups_in_child() -> None:
    """Freeing a group joins its threads, which a forked child does not have. So never free one."""
    for group in _groups.values():
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(group))
    _groups.clear()


os.register_at_fork(after_in_child=_abandon_groups_in_child)
# A group's thread takes the GIL to drop its last tensors, which aborts once Python is finalizing.
atexit.register(_groups.clear)


class Ranks:
    def __init__(self, distributed: bool) -> None:
        joined = distributed and dist.is_available() and dist.is_initialized()
        self.rank = dist.get_rank() if joined else 0
        self.count = dist.get_world_size() if joined else 1

    def gather(self, work: Callable[[], T]) -> list[T]:
        """Return what `work` gives on each rank. If it raises on any, raise on all."""
        if self.count == 1:
            return [work()]
        try:
            result = work()
        except Exception as error:
            self._exchange((None, f"{type(error).__name__}: {error}"))
            raise
        answers = self._exchange((result, None))
        for rank, (_, failure) in enumerate(answers):
            if failure is not None:
                raise RuntimeError(f"rank {rank} failed with {failure}")
        return [result for result, _ in answers]

    def _exchange(self, answer: object) -> list[Any]:
        world: Any = dist.group.WORLD
        if world not in _groups:
            prefixed = dist.PrefixStore  # type: ignore[attr-defined]
            store = prefixed("gpushare", world.get_group_store())
            store = prefixed(self._agree_on_prefix(store), store)
            _groups[world] = dist.ProcessGroupGloo(store, self.rank, self.count, _TIMEOUT)
        own = pickle.dumps(answer)
        size = max(map(int, self._all_gather(_groups[world], b"%20d" % len(own))))
        return list(map(pickle.loads, self._all_gather(_groups[world], own.ljust(size))))

    def _all_gather(self, group: Any, own: bytes) -> list[bytearray]:
        buffers = [bytearray(own) for _ in range(self.count + 1)]
        source, *targets = (torch.frombuffer(it, dtype=torch.uint8) for it in buffers)
        group.allgather([targets], [source]).wait()
        return buffers[1:]

    def _agree_on_prefix(self, store: Any) -> str:
        """Return a new random text, the same on all ranks.

        torchrun keeps its store when it restarts the ranks, so under any fixed key a rank may read
        what a dead one left: new_group() then connects to dead addresses. Here each rank posts a
        random question, and believes only an answer to that.
        """
        own = secrets.token_hex(8)
        if self.rank:
            store.set(f"question/{self.rank}", own)
            store.wait([f"answer/{own}"], _TIMEOUT)
            prefix: str = store.get(f"answer/{own}").decode()
            store.set(f"{prefix}/heard/{self.rank}", "")
            return prefix
        deadline = time.monotonic() + _TIMEOUT.total_seconds()
        for rank in range(1, self.count):
            while not store.check([f"{own}/heard/{rank}"]):
                if time.monotonic() > deadline:
                    raise TimeoutError(f"rank {rank} has not called save() or restore() with us")
                store.set(f"answer/{store.get(f'question/{rank}').decode()}", own)
                time.sleep(0.001)
        return own
