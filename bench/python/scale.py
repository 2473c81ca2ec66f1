# SPDX-License-Identifier: MIT
"""How the cost of each Python call grows with the number of objects and with their size."""

import os
import pickle
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from statistics import median

import numpy

import gpushare

COUNTS = (1, 1_000, 100_000, 1_000_000)
SIZES = (64, 100_000, 3_000_000, 300 << 20, 3 << 30)
COPIES_IN_RAM = 6
SECONDS_PER_CELL = 0.04

Calls = Mapping[str, Callable[[], object]]


def seconds(call: Callable[[], object]) -> float:
    """The median of as many calls as fit in the time, and of one at least."""
    times: list[float] = []
    end = time.perf_counter() + SECONDS_PER_CELL
    while (start := time.perf_counter()) < end or not times:
        call()
        times.append(time.perf_counter() - start)
    return median(times)


def as_text(duration: float) -> str:
    for unit, scale in (("s", 1), ("ms", 1e-3), ("us", 1e-6)):
        if duration >= scale:
            return f"{duration / scale:.3g} {unit}"
    return f"{duration * 1e9:.0f} ns"


def print_table(title: str, columns: Iterator[tuple[str, Calls]]) -> None:
    rows: dict[str, list[str]] = {title: []}
    for heading, calls in columns:
        rows[title].append(heading)
        for name, call in calls.items():
            rows.setdefault(name, []).append(as_text(seconds(call)))
    for name, cells in rows.items():
        print(f"{name:<26}" + "".join(f"{cell:>12}" for cell in cells))


def count_calls(pool: gpushare.Pool) -> Calls:
    array = pool.open("0")

    def make_and_remove() -> None:
        pool.array("new", 64)
        pool.remove("new")

    return {
        "Pool()": lambda: gpushare.Pool(pool.path),
        "info": pool.info,
        "list": pool.list,
        "array, remove": make_and_remove,
        "open": lambda: pool.open("0"),
        "numpy.asarray": lambda: numpy.asarray(array),
        "numpy.from_dlpack": lambda: numpy.from_dlpack(array),
        "pickle, unpickle": lambda: pickle.loads(pickle.dumps(array)),
        "channel": lambda: pool.channel(None, 8, 64),
    }


def size_calls(pool: gpushare.Pool, size: int) -> Calls:
    data = numpy.random.default_rng(size).integers(256, size=size, dtype="uint8")
    array, channel = pool.put(None, data), pool.channel(None, 1, size)
    if not numpy.array_equal(array, data):
        raise RuntimeError("the bytes differ")

    def send() -> None:
        channel.send(data)
        channel.receive().release()

    def loan() -> None:
        channel.loan().publish()
        channel.receive().release()

    return {
        "array": lambda: pool.array(None, size),
        "put": lambda: pool.put(None, data),
        "send, receive": send,
        "loan, publish, receive": loan,
        "bytes(array)": lambda: bytes(array),
        "NumPy's own copy()": data.copy,
    }


def by_count(pool: gpushare.Pool) -> Iterator[tuple[str, Calls]]:
    for first, count in zip((0, *COUNTS), COUNTS, strict=False):
        for index in range(first, count):
            pool.array(str(index), 64)
        yield f"{count:,}", count_calls(pool)


def by_size(pool: gpushare.Pool) -> Iterator[tuple[str, Calls]]:
    for size in SIZES:
        if size * COPIES_IN_RAM > pool.info()["available"]:
            print(f"skipped {gpushare.format_size(size)}: too little RAM")
            return
        yield gpushare.format_size(size), size_calls(pool, size)


def main() -> None:
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        print_table("objects, in Python", by_count(gpushare.Pool(os.path.join(folder, "pool"))))
    print_table("size, in Python", by_size(gpushare.Pool.private()))


if __name__ == "__main__":
    main()
