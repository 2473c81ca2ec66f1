# SPDX-License-Identifier: MIT
"""get's faster ways, for a tmpfs and for a pipe, must behave as plain writes do."""

import os
import resource
import signal
import subprocess

import pytest
from conftest import PATIENCE, read_all

MIB = 1 << 20


@pytest.fixture
def data(gpushare):
    data = os.urandom(9 * MIB + 5)
    gpushare("put", "a", "-", data=data)
    return data


@pytest.fixture
def copy(gpushare):
    return gpushare.pool.with_name("copy")


@pytest.mark.parametrize("before", [0, 1, 2 * MIB - 1, 2 * MIB, 2 * MIB + 1])
@pytest.mark.parametrize("mode", ["wb", "ab"])
def test_a_tmpfs_file_goes_on_from_its_position(gpushare, data, copy, before, mode):
    with copy.open(mode, buffering=0) as target:
        target.write(b"<" * before)
        gpushare("get", "a", stdout=target)
        target.write(b">")
    assert copy.read_bytes() == b"<" * before + data + b">"
    assert copy.stat().st_blocks * 512 < before + len(data) + 2 * MIB


def test_the_rest_of_a_longer_file_stays(gpushare, data, copy):
    copy.write_bytes(b"x" * (len(data) + 3))
    with copy.open("r+b") as target:
        target.seek(1)
        gpushare("get", "a", stdout=target)
    assert copy.read_bytes() == b"x" + data + b"xx"


@pytest.mark.parametrize("limit", [2 * MIB, 2 * MIB + 1, 5 * MIB])
def test_a_file_that_is_cut_short_is_a_prefix(gpushare, data, copy, limit):
    def set_limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    assert "too large" in gpushare.fails("get", "a", copy, preexec_fn=set_limit)
    assert copy.read_bytes() == data[:limit]


def test_a_full_tmpfs_is_an_error(gpushare, data, tmp_path):
    mount = ["unshare", "-m", "sh", "-c", 'mount -t tmpfs -o size=5M none "$0" && "$@"', tmp_path]
    if subprocess.run([*mount, "true"], check=False, capture_output=True).returncode:
        pytest.skip("needs to mount a tmpfs")
    script = '"$0" get a "$1"; echo "status $?" >&2; cat "$1"'
    result = subprocess.run(
        [*mount, "sh", "-c", script, gpushare.program, tmp_path / "copy"],
        env=gpushare.env,
        capture_output=True,
        timeout=PATIENCE,
        check=True,
    )
    assert b"No space left" in result.stderr
    assert b"status 1" in result.stderr
    assert result.stdout == data[: 5 * MIB]


def test_a_pipe_may_be_non_blocking(gpushare, data):
    ours, theirs = os.pipe()
    os.set_blocking(theirs, False)
    get = gpushare.start("get", "a", stdout=theirs)
    os.close(theirs)
    assert read_all(ours) == data
    assert get.wait(PATIENCE) == 0


@pytest.mark.parametrize("handling", [signal.SIG_DFL, signal.SIG_IGN])
def test_a_reader_may_leave_early(gpushare, data, handling):
    get = gpushare.start("get", "a", preexec_fn=lambda: signal.signal(signal.SIGPIPE, handling))
    assert get.stdout.read(10) == data[:10]
    get.stdout.close()
    assert get.wait(PATIENCE) == (1 if handling == signal.SIG_IGN else -signal.SIGPIPE)
    assert (b"Broken pipe" in get.stderr.read()) == (handling == signal.SIG_IGN)
