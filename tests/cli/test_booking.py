# SPDX-License-Identifier: MIT
"""run, on tests/nvml/fake_nvml.c, and keeper."""

import os
import resource
import signal
import sys

import pytest
from conftest import BUILD, PATIENCE, wait_until

GIB = 1 << 30
SAY_AND_WAIT = ("sh", "-c", "echo $$; exec cat")


@pytest.fixture(autouse=True)
def two_gpus(gpushare, tmp_path):
    (tmp_path / "gpus").write_text(f"{8 * GIB} {8 * GIB}\n{16 * GIB} {16 * GIB}\n")
    gpushare.env.pop("CUDA_VISIBLE_DEVICES", None)
    gpushare.env["FAKE_NVML"] = str(tmp_path / "gpus")
    gpushare.env["LD_LIBRARY_PATH"] = str(BUILD / "tests/nvml")


def states(gpushare):
    return sorted(entry["state"] for entry in gpushare.json("ls"))


def test_run_names_the_gpu(gpushare):
    show = ("--", "printenv", "CUDA_VISIBLE_DEVICES")
    assert gpushare("run", "--gpu-mem", "10G", *show).startswith(b"GPU-02000000-")
    assert gpushare("run", "--exclusive", "--device", "0", *show).startswith(b"GPU-01000000-")
    assert states(gpushare) == []


def test_run_passes_on_how_the_command_ended(gpushare):
    gpushare.fails("run", "--exclusive", "sh", "-c", "exit 7", status=7)
    for number in (signal.SIGTERM, signal.SIGKILL):
        gpushare.fails("run", "--exclusive", "sh", "-c", f"kill -{number} $$", status=-number)
    assert "nothing-here" in gpushare.fails("run", "--exclusive", "nothing-here", status=127)
    gpushare.fails("run", "--exclusive", "/dev/null", status=126)
    assert states(gpushare) == []


def test_run_works_under_a_low_limit_of_open_files(gpushare):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))

    assert gpushare("run", "--exclusive", "echo", "ran", preexec_fn=limit) == b"ran\n"


def test_run_refuses_what_cannot_be_booked(gpushare):
    assert "--gpu-mem" in gpushare.fails("run", "true", status=2)
    gpushare.fails("run", "--gpu-mem", "1G", status=2)
    assert "never fit" in gpushare.fails("run", "--gpu-mem", "17G", "true")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_run_passes_signals_on(gpushare, number):
    code = (
        f"import signal as s; s.pthread_sigmask(s.SIG_BLOCK, [{number}]); print(flush=True); "
        f"exit(s.sigwait([{number}]))"
    )
    job = gpushare.start("run", "--exclusive", sys.executable, "-c", code)
    job.stdout.readline()
    job.send_signal(number)
    assert job.wait(PATIENCE) == number


def test_booking_lasts_as_long_as_the_command_though_run_is_killed(gpushare):
    job = gpushare.start("run", "--gpu-mem", "10G", *SAY_AND_WAIT)
    command = int(job.stdout.readline())
    waiter = gpushare.start("run", "--gpu-mem", "10G", "true")
    wait_until(lambda: states(gpushare) == ["held", "waiting"])
    job.kill()
    job.wait()
    assert "timed out" in gpushare.fails("run", "--gpu-mem", "10G", "--timeout", "200ms", "true")
    assert waiter.poll() is None
    assert f"sh[{command}]".encode() in gpushare("ls")
    job.stdin.close()
    assert waiter.wait(PATIENCE) == 0


def test_what_the_command_leaves_running_keeps_no_booking(gpushare):
    job = gpushare.start("run", "--exclusive", "sh", "-c", "exec 3<&0; cat <&3 &")
    assert job.wait(PATIENCE) == 0
    assert states(gpushare) == []


def test_a_stray_write_to_the_bookings_fd_misses_the_pool(gpushare):
    code = "import os; os.write(100, bytes(4096))"
    assert "OSError" in gpushare.fails("run", "--exclusive", sys.executable, "-c", code)
    gpushare("check")


def test_one_keeper_lasts_until_it_is_stopped_or_the_pool_is_destroyed(gpushare):
    def start_two():
        both = [gpushare.start("keeper") for _ in range(2)]
        (loser,) = wait_until(lambda: [keeper for keeper in both if keeper.poll()])
        assert b"has a keeper already" in loser.stderr.read()
        both.remove(loser)
        return both[0]

    keeper = start_two()
    keeper.terminate()
    assert keeper.wait(PATIENCE) == -signal.SIGTERM
    keeper = start_two()
    gpushare("destroy")
    assert keeper.wait(PATIENCE) == 0
    assert os.listdir(gpushare.pool.parent) == []
