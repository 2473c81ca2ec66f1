# SPDX-License-Identifier: MIT
"""gpushare.book, against a stand-in for NVML that reports two GPUs of 8 GiB."""

import os
import signal

import pytest
from support import run_python, start_python

pytestmark = pytest.mark.skipif(
    "FAKE_NVML_DIR" not in os.environ, reason="needs `make test-python`"
)


@pytest.fixture(autouse=True)
def two_gpus(monkeypatch, tmp_path):
    (tmp_path / "gpus").write_text(f"{8 << 30} {8 << 30}\n" * 2)
    monkeypatch.setenv("FAKE_NVML", str(tmp_path / "gpus"))
    monkeypatch.setenv("LD_LIBRARY_PATH", os.environ["FAKE_NVML_DIR"])
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def test_bookings_take_turns():
    run_python("""
        import pytest
        with gpushare.book("6G", device=1) as first, gpushare.book("6 GiB") as second:
            assert (first.device, second.device, first.size) == (1, 0, 6 << 30)
            assert first.gpu.startswith("GPU-") and first.gpu != second.gpu
            assert repr(first) == "<gpushare.Booking of 6 GiB on GPU 1>"
            for timeout in (0, 0.15):
                with pytest.raises(TimeoutError):
                    gpushare.book("6G", timeout=timeout)
            assert [entry["kind"] for entry in gpushare.Pool().list()] == ["booking"] * 2
            gpushare.book("6G", timeout=0, pool=gpushare.Pool.private())
        assert first.closed
        assert gpushare.book(exclusive=True, timeout=0).exclusive
        with pytest.raises(MemoryError):
            gpushare.book("9G")
        with pytest.raises(ValueError):
            gpushare.book()
        assert gpushare.Pool().list() == []
        """)


def test_ctrl_c_leaves_the_queue_and_death_ends_a_booking():
    holder = start_python("held = gpushare.book('6G', device=0); print(flush=True); input()")
    waiter = start_python("""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            print(flush=True)
            gpushare.book("6G", device=0)
        except KeyboardInterrupt:
            raise SystemExit(6 + len(gpushare.Pool().list()))
        """)
    waiter.send_signal(signal.SIGINT)
    assert waiter.wait(30) == 7
    holder.kill()
    holder.wait()
    assert run_python("print(gpushare.book('6G', device=0, timeout=30).device)") == "0\n"
