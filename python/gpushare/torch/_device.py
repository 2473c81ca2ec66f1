# SPDX-License-Identifier: MIT
"""`device=`: moves a batch to a device, on a side stream if that is a GPU."""

import copy
import dataclasses
import functools
from collections import UserDict
from collections.abc import Iterable, Mapping, MutableMapping, MutableSequence
from typing import Any

import torch

from gpushare.torch._packing import is_dense


def check_device(name: torch.device | str | int) -> torch.device:
    """Refuses a GPU that is not there, before any worker starts."""
    device = torch.device("cuda", name) if isinstance(name, int) else torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= (count := torch.cuda.device_count()):
        raise RuntimeError(f"cannot deliver batches to {device}: PyTorch sees {count} CUDA devices")
    return device


def resolve_device(device: torch.device | None) -> torch.device | None:
    """Fixes which GPU a bare "cuda" means, and starts CUDA there, where chunks are then pinned."""
    if device is None or device.type != "cuda":
        return device
    index = torch.cuda.current_device() if device.index is None else device.index
    return _side_stream(index).device


@functools.cache
def _side_stream(index: int) -> torch.cuda.Stream:
    # Only ever one for a GPU: PyTorch caches GPU memory separately for each stream.
    return torch.cuda.Stream(index)  # type: ignore[no-untyped-call]


class Upload:
    """A batch on its way to a device."""

    def __init__(self, source: Any, device: torch.device, *, non_blocking: bool = True) -> None:
        self.source = source
        self._device = device
        self._non_blocking = non_blocking
        self._stream = _side_stream(device.index) if device.type == "cuda" else None
        self._copies: list[torch.Tensor] = []
        self._batch = self._move(source)
        self._done = None if self._stream is None else self._stream.record_event()

    def result(self) -> Any:
        """Returns the batch, ready for use on the current stream."""
        if self._done is not None:
            stream = torch.cuda.current_stream(self._device)
            stream.wait_event(self._done)
            for tensor in self._copies:
                tensor.record_stream(stream)
        return self._batch

    def _move(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return self._move_tensor(value)
        # A PackedSequence, for one, knows which of its tensors must stay on the host.
        if callable(getattr(type(value), "to", None)) and not isinstance(value, dict | UserDict):
            return value.to(self._device)
        if isinstance(value, MutableMapping):
            return self._move_items(value, value.items())
        if isinstance(value, MutableSequence) and not isinstance(value, bytearray):
            return self._move_items(value, enumerate(value))
        kind: Any = type(value)
        if isinstance(value, Mapping):
            return kind({key: self._move(item) for key, item in value.items()})
        if isinstance(value, tuple):
            return getattr(kind, "_make", kind)([self._move(item) for item in value])
        if dataclasses.is_dataclass(kind):
            return self._move_attributes(value, [field.name for field in dataclasses.fields(value)])
        if hasattr(kind, "pin_memory") and hasattr(value, "__dict__"):
            return self._move_attributes(value, list(vars(value)))
        return value

    def _move_items(self, value: Any, items: Iterable[tuple[Any, Any]]) -> Any:
        moved = copy.copy(value)
        for key, item in items:
            moved[key] = self._move(item)
        return moved

    def _move_attributes(self, value: Any, names: list[str]) -> Any:
        moved = copy.copy(value)
        for name in names:
            object.__setattr__(moved, name, self._move(getattr(value, name)))
        return moved

    def _move_tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        if self._stream is None or not is_dense(tensor):
            return tensor.to(self._device)
        with torch.cuda.stream(self._stream):
            moved = tensor.to(self._device, non_blocking=self._non_blocking)
        self._copies.append(moved)
        return moved
