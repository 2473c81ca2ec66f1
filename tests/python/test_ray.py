# SPDX-License-Identifier: MIT
"""`make test-ray`."""

import os
import sys

from support import ROOT, run


def test_ray_workers_share_one_table():
    environment = {**os.environ, "RAY_ADDRESS": "local", "RAY_USAGE_STATS_ENABLED": "0"}
    output = run(sys.executable, ROOT / "examples/python/ray_table.py", env=environment)
    report = dict(line.split(": ") for line in output.splitlines()[-5:])
    assert report["correct"] == "200 of 200"
    assert report["copies"] == report["nodes"] == "1"
    assert int(report["workers"]) > 1
