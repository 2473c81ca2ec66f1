# SPDX-License-Identifier: MIT
"""`make test-ray`."""

import os
import sys
import tempfile

from support import ROOT, run

# Ray listens on the machine's address and asks cloud metadata services where it runs, even with
# usage statistics off. So it gets a network of its own, with nothing in it but loopback.
ISOLATED = ("unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "-")


def test_ray_workers_share_one_table():
    with tempfile.TemporaryDirectory() as folder:
        environment = {
            **os.environ,
            "HOME": folder,
            "RAY_TMPDIR": folder,
            "RAY_ADDRESS": "local",
            "RAY_USAGE_STATS_ENABLED": "0",
        }
        example = ROOT / "examples/python/ray_table.py"
        output = run(*ISOLATED, sys.executable, example, env=environment)
    report = dict(line.split(": ") for line in output.splitlines()[-5:])
    assert report["correct"] == "200 of 200"
    assert report["copies"] == report["nodes"] == "1"
    assert int(report["workers"]) > 1
