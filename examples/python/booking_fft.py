# SPDX-License-Identifier: MIT
"""A Pool of 16 workers runs 64 FFT jobs, of which only a few fit on the GPU at once.

With booking each job waits its turn. With --no-booking most of them run out of memory.
"""

import argparse
import contextlib
import multiprocessing
import os
import signal
import sys

import cupy

import gpushare

JOBS, WORKERS = 64, 16
POINTS = 4096
ARRAYS = 3  # a signal, its spectrum and the next signal
CONTEXT = 1 << 30  # CUDA's own memory counts too


def transform(rows: int, level: int, die: bool) -> None:
    signals = cupy.full((rows, POINTS), level, cupy.complex64)
    for _ in range(8):
        signals = cupy.fft.ifft(cupy.fft.fft(signals))
    if die:
        os.kill(os.getpid(), signal.SIGKILL)
    assert abs(complex(signals[-1, -1]) - level) < 0.01


def job(rows: int, level: int, book: bool, die: bool = False) -> bool:
    """Return whether there was memory for it."""
    need = ARRAYS * rows * POINTS * 8 + CONTEXT
    with gpushare.book(need, device=0) if book else contextlib.nullcontext():
        try:
            transform(rows, level, die)
            fitted = True
        except cupy.cuda.memory.OutOfMemoryError:
            fitted = False
        # CuPy keeps freed memory for itself, where the next job could not have it.
        cupy.fft.config.get_plan_cache().clear()
        cupy.get_default_memory_pool().free_all_blocks()
    return fitted


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-booking", action="store_true")
    parser.add_argument("--kill", action="store_true", help="add a job that is killed part-way")
    options = parser.parse_args()
    book = not options.no_booking

    free, _ = cupy.cuda.runtime.memGetInfo()
    rows = free // 5 // (ARRAYS * POINTS * 8)
    each, room = gpushare.format_size(ARRAYS * rows * POINTS * 8), gpushare.format_size(free)
    print(f"{JOBS} jobs of {each} each, with {room} free")

    with multiprocessing.get_context("spawn").Pool(WORKERS) as pool:
        if options.kill:
            pool.apply_async(job, (rows, 0, book, True))
        finished = sum(pool.starmap(job, [(rows, level, book) for level in range(JOBS)], 1))
    print(f"{finished} finished, {JOBS - finished} ran out of memory")
    return 0 if finished == JOBS else 1


if __name__ == "__main__":
    sys.exit(main())
