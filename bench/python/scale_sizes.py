# SPDX-License-Identifier: MIT
"""How the cost of each Python call grows with size.

Each column has an array to copy from, and a pool of its own.
"""

import mmap
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy
from growth import (
    Call,
    loan_and_receive,
    pickle_and_load,
    print_table,
    send_and_receive,
    start_cuda,
)
from harness import main

import gpushare
from gpushare import Array, Channel, Pool

SIZES = (64, 100_000, 3_000_000, 300 << 20, 3 << 30, 32 << 30)
# A column's source, the one copy that a cell makes, and a margin.
COPIES_IN_RAM = 2.2
PATTERN_BYTES = 1_000_003


def pool_of(source: Array) -> Pool:
    assert source.pool is not None
    return source.pool


def make_like(source: Array, device: int | None = None) -> Array:
    return pool_of(source).array(None, source.nbytes, device=device)


def channel_for(source: Array) -> Channel:
    return pool_of(source).channel(None, 1, source.nbytes)


def check_ends(source: Array, copied: Array) -> None:
    for part in (slice(PATTERN_BYTES), slice(-PATTERN_BYTES, None)):
        if not numpy.array_equal(numpy.asarray(source)[part], numpy.asarray(copied)[part]):
            raise RuntimeError("the bytes differ")


def put(source: Array) -> Call:
    call: Callable[[], Any] = partial(pool_of(source).put, None, numpy.asarray(source))
    check_ends(source, call())
    return call


def resize(source: Array) -> None:
    pool_of(source).create(None, source.nbytes // 2).resize(source.nbytes)


def write_to_file(source: Array) -> None:
    with open(os.memfd_create("scale"), "wb") as file:
        source.write_to(file.fileno())


def read_from_file(source: Array) -> Call:
    file = open(os.memfd_create("scale"), "rb+")  # noqa: SIM115 (goes with the call)
    file.truncate(source.nbytes)
    with mmap.mmap(file.fileno(), 0) as mapping:
        source.upload(mapping)

    def call() -> None:
        os.lseek(file.fileno(), 0, os.SEEK_SET)
        if source.read_from(file.fileno()) != source.nbytes:
            raise RuntimeError("the file is short")

    return call


def pin(source: Array) -> Call:
    start_cuda(pool_of(source))
    return lambda: make_like(source).pin().close()


def through_channel(source: Array) -> Call:
    rows, channel = make_like(source, 0), channel_for(source).pin()

    def call() -> None:
        channel.download(rows)
        channel.release(channel.upload(rows))

    return call


def collecting(row: Callable[[Array], Call]) -> Callable[[Array], Call]:
    """Free what the last cell left on the GPU, or pinned, outside the timing."""

    def prepare(source: Array) -> Call:
        pool_of(source).collect()
        return row(source)

    return prepare


# The slowest come last, to be the ones that are skipped for want of time.
SIZE_ROWS: dict[str, Callable[[Array], Call]] = {
    "array": lambda source: partial(make_like, source),
    "put": put,
    "create half, resize": lambda source: partial(resize, source),
    "open": lambda source: partial(pool_of(source).open, "source", readonly=True),
    "numpy.from_dlpack": lambda source: partial(numpy.from_dlpack, source),
    "pickle, unpickle": lambda source: partial(pickle_and_load, source),
    "upload, on the host": lambda source: partial(source.upload, make_like(source)),
    "download, on the host": lambda source: partial(make_like(source).download, source),
    "channel": lambda source: partial(channel_for, source),
    "send, receive": lambda source: partial(send_and_receive, channel_for(source), source),
    "loan, publish, receive": lambda source: partial(loan_and_receive, channel_for(source)),
    "array, pin": pin,
    "upload to the GPU": lambda source: partial(source.pin().upload, make_like(source, 0)),
    "download from the GPU": lambda source: partial(source.pin().download, make_like(source, 0)),
    "channel download, upload": through_channel,
    # After the copies: for a while after any large free, the driver holds up each upload by 1 ms.
    "array on the GPU": lambda source: lambda: make_like(source, 0).close(),
    "bytes(array)": lambda source: partial(bytes, source),
    "read_from": read_from_file,
    "write_to": lambda source: partial(write_to_file, source),
    "NumPy's own copy()": lambda source: numpy.asarray(source).copy,
}


def make_source(size: int) -> Array | None:
    pool = Pool.private()
    if size * COPIES_IN_RAM > pool.info()["available"]:
        return None
    source, filled = pool.array("source", size), min(size, PATTERN_BYTES)
    source.view(shape=filled).download(numpy.random.default_rng(size).bytes(filled))
    while step := min(filled, size - filled):
        source.view(shape=step, offset=filled).download(source.view(shape=step))
        filled += step
    return source


def print_sizes(case: str) -> None:
    columns = {gpushare.format_size(size): make_source(size) for size in SIZES}
    rows = {name: collecting(row) for name, row in SIZE_ROWS.items()}
    print_table("size, in Python", columns, rows)


if __name__ == "__main__":
    main({"scale-python-sizes": print_sizes})
