# SPDX-License-Identifier: MIT
"""Ray tasks share one pinned copy of an embedding table on each node.

Ray's object store carries the table to each node. There the first task to ask copies it into the
node's pool, and every worker maps those same pages, and pins them if it has a GPU.
"""

import os
import uuid
from typing import Any

import numpy
import ray

import gpushare

SHAPE = (1 << 16, 256)
TASKS_PER_GPU = 4

# Each worker has its own, which keeps the table open and pinned from task to task.
OPENED: dict[str, tuple[gpushare.Array, bool]] = {}


def open_table(name: str, source: Any) -> tuple[gpushare.Array, bool]:
    """Return this node's copy, and whether this worker made it."""
    made = False

    def fill(table: gpushare.Array) -> None:
        nonlocal made
        table.download(ray.get(source))
        made = True

    # Temporary: the memory goes back when the node's last worker exits.
    table = gpushare.Pool().array(name, SHAPE, "float32", temporary=True, fill=fill)
    if gpushare.gpus():
        table.pin()
    return table, made


def look_up(name: str, source: list[Any], row: int) -> dict[str, Any]:
    if name not in OPENED:
        OPENED[name] = open_table(name, source[0])
    table, made = OPENED[name]
    return {
        "node": ray.get_runtime_context().get_node_id(),
        "pid": os.getpid(),
        "made": made,
        "pinned": table.pinned,
        "value": float(numpy.asarray(table)[row, 0]),
    }


def main() -> None:
    ray.init(include_dashboard=False)
    rows = numpy.arange(SHAPE[0], dtype="float32").repeat(SHAPE[1]).reshape(SHAPE)
    # In a list, or Ray would fetch it for every task.
    source = [ray.put(rows)]
    name = f"table-{uuid.uuid4()}"
    gpu_share = 1 / TASKS_PER_GPU if ray.cluster_resources().get("GPU") else 0
    # max_calls=0 keeps GPU workers, and so their pins, from task to task.
    task = ray.remote(num_gpus=gpu_share, max_calls=0)(look_up)
    results = ray.get([task.remote(name, source, row) for row in range(200)])

    correct = sum(result["value"] == row for row, result in enumerate(results))
    workers = {(result["node"], result["pid"]): result for result in results}
    print(f"correct: {correct} of {len(results)}")
    print("nodes:", len({node for node, _ in workers}))
    print("workers:", len(workers))
    print("pinned by:", sum(result["pinned"] for result in workers.values()))
    print("copies:", sum(result["made"] for result in workers.values()))


if __name__ == "__main__":
    main()
