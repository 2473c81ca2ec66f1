# SPDX-License-Identifier: MIT
"""Arrays in GPU memory, their keeper, and booking, on a real GPU."""

import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import ROOT, python, run, run_python

import gpushare

cupy = pytest.importorskip("cupy")
pytestmark = pytest.mark.skipif(not cupy.is_available(), reason="no GPU")

MIB, GIB = 1 << 20, 1 << 30
WORKERS = 8

# Says when it has a context, and then runs the rest at the word.
WORKER = f"""
import sys, cupy
cupy.ones(1).sum().item()
def step():
    print(flush=True)
    sys.stdin.readline()
step()
array = gpushare.Pool().array("table", ({WORKERS}, {GIB // 8}), "int64", device=0)
table = cupy.asarray(array)
table[int(sys.argv[1])].fill(int(sys.argv[1]) + 1)
cupy.cuda.runtime.deviceSynchronize()
step()
"""
CHECK = f"""
assert [int(row.sum()) for row in table] == [(n + 1) * {GIB // 8} for n in range({WORKERS})]
"""


def used():
    free, total = cupy.cuda.runtime.memGetInfo()
    return total - free


def settles_at(level):
    deadline = time.monotonic() + 20
    while used() > level + 64 * MIB and time.monotonic() < deadline:
        time.sleep(0.02)
    return used() <= level + 64 * MIB


def step(workers):
    for worker in workers:
        worker.stdin.write(b"\n")
        worker.stdin.flush()
    assert all(worker.stdout.readline() for worker in workers)


def test_eight_workers_share_one_array_that_outlives_them(pool):
    before = used()
    command = python(WORKER + CHECK + "step()")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    workers = [subprocess.Popen([*command, str(n)], **pipes) for n in range(WORKERS)]
    try:
        assert all(worker.stdout.readline() for worker in workers)
        contexts = used()
        step(workers)
        step(workers)
        grown = used() - contexts
        print(f"contexts took {(contexts - before) // MIB} MiB, the array {grown // MIB} MiB")
        assert 8 * GIB <= grown < 8 * GIB + WORKERS * 64 * MIB
    finally:
        for worker in workers:
            worker.kill()
        for worker in workers:
            worker.communicate()

    reopen = 'import cupy\ntable = cupy.asarray(gpushare.Pool().open("table"))'
    with subprocess.Popen(python(f"{reopen}{CHECK}print(flush=True); input()"), **pipes) as last:
        assert last.stdout.readline()
        pool.remove("table")
        assert used() - before >= 8 * GIB
        last.kill()
    assert settles_at(before)


def test_a_gpu_is_known_by_uuid(pool, monkeypatch):
    with pool.put("small", b"on the GPU", device=0, temporary=True), gpushare.book(1) as booking:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", booking.gpu)
        assert run("gpushare", "get", "small") == "on the GPU"
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
        assert "CUDA_VISIBLE_DEVICES" in run_python("""
            try:
                gpushare.Pool().open("small")
            except OSError as error:
                print(error)
        """)


def test_the_keeper_has_no_cuda_and_can_be_killed(pool):
    rivals = [subprocess.Popen(["gpushare", "keeper"]) for _ in range(2)]
    try:
        # Once one has given way, the other is in office.
        while len(keepers := [rival for rival in rivals if rival.poll() is None]) == 2:
            time.sleep(0.01)
        array = pool.put("kept", b"still here", device=0, temporary=True)
        assert "libcuda" not in Path(f"/proc/{keepers[0].pid}/maps").read_text()
    finally:
        for rival in rivals:
            rival.kill()
            rival.wait()
    with array:
        assert cupy.asarray(array.view()).tobytes() == b"still here"
        refused = subprocess.run(["gpushare", "get", "kept"], capture_output=True, text=True)
        assert refused.returncode == 1
        assert "keeper" in refused.stderr


def test_fft_jobs_all_finish_only_with_booking():
    example = [sys.executable, ROOT / "examples/python/booking_fft.py"]
    before = used()
    unbooked = subprocess.run([*example, "--no-booking"], capture_output=True, text=True)
    print(unbooked.stdout)
    assert unbooked.returncode == 1
    assert "ran out of memory" in unbooked.stdout or "ALLOC" in unbooked.stderr, unbooked.stderr
    assert settles_at(before)
    assert "64 finished" in run(*example, "--kill")
