# SPDX-License-Identifier: MIT
"""Four worker processes fill one array in place. Only its reference is pickled."""

from concurrent.futures import ProcessPoolExecutor

import numpy

import gpushare


def fill_row(table: gpushare.Array, row: int) -> None:
    numpy.asarray(table)[row] = row


def main() -> None:
    table = gpushare.Pool().array(None, (4, 1 << 20), "float32")
    with ProcessPoolExecutor(4) as workers:
        list(workers.map(fill_row, [table] * 4, range(4)))
    print("row means:", numpy.asarray(table).mean(axis=1))


if __name__ == "__main__":
    main()
