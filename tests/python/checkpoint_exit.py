# SPDX-License-Identifier: MIT
"""One of two ranks that fork and exit after a save. It prints how many gloo threads are left.

The default group has no threads, so that all of gloo's are the checkpoint's, as under NCCL.
"""

import atexit
import os
import signal
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.testing._internal.distributed.fake_pg
from support import eventually

STORE, RANK = sys.argv[1], int(sys.argv[2])


def gloo_threads():
    try:
        names = [it.read_text() for it in Path("/proc/self/task").glob("*/comm")]
    except (FileNotFoundError, ProcessLookupError):  # one has just ended
        return gloo_threads()
    return names.count("pt_gloo_runloop\n")


@atexit.register  # before gpushare is imported, so that it runs last
def report():
    eventually(lambda: not gloo_threads(), 5)
    print(gloo_threads())


def main():
    from gpushare.torch import Checkpoint

    dist.init_process_group("fake", store=dist.FileStore(STORE, 2), rank=RANK, world_size=2)
    checkpoint = Checkpoint("run")
    checkpoint.save({"x": torch.ones(3)}, 1)
    assert eventually(gloo_threads)
    if not (child := os.fork()):
        atexit.unregister(report)
        signal.alarm(60)
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0
    checkpoint.save({"x": torch.ones(3)}, 2)


main()
