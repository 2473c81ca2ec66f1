# SPDX-License-Identifier: MIT
"""Arrays, trees and calls, from and to a GPU."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
import pytest
import torch
from support import run

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(params=[None, 0], ids=["host", "gpu"])
def channel(request, pool):
    with pool.channel(None, 4, device=request.param) as channel:
        yield channel


@pytest.mark.parametrize("items", [6, 3 << 20])
@pytest.mark.parametrize("source", ["cpu", "cuda"])
def test_arrays_and_trees_arrive_from_either_side(channel, source, items):
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(20_000_000)
        tensor = torch.arange(items, device=source).reshape(2, -1)
        for value in (tensor, tensor.T, {"x": tensor, "y": tensor.T[::2], "id": 7}):
            channel.send(value)
    values = [channel.receive(30).value for _ in range(3)]
    views = (values[0], values[1], values[2]["x"], values[2]["y"])
    for view, expected in zip(views, (tensor, tensor.T, tensor, tensor.T[::2]), strict=True):
        assert view.device == channel.device
        assert torch.equal(torch.from_dlpack(view).cpu(), expected.cpu())


def test_a_kernel_fills_a_loan_in_place(channel):
    with channel.loan(shape=(1 << 20,), dtype="int32") as loan:
        tensor = torch.from_dlpack(loan.value.gpu())
        torch.cuda._sleep(100_000_000)
        tensor.fill_(7)
    assert bytes(channel.receive(30)) == numpy.full(1 << 20, 7, "int32").tobytes()


@pytest.mark.parametrize("device", [None, 0])
def test_a_whole_slot_never_carries_an_earlier_message(pool, device):
    channel = pool.channel(None, 1, 4096, device=device)
    channel.send(b"x" * 4096)
    channel.receive(30).release()
    with channel.loan(30) as loan:
        torch.from_dlpack(loan.gpu())[:2] = 1
    assert bytes(channel.receive(30)) == b"\1\1" + bytes(4094)


def test_leftover_views_stall_no_producer(channel):
    kept = []
    for number in range(10):
        channel.send(torch.full((8,), number), timeout=10)
        with channel.receive(10) as message:
            kept.append(torch.from_dlpack(message.value))
    assert [tensor[-1].item() for tensor in kept] == list(range(10))


@pytest.mark.filterwarnings("ignore:a message was dropped unfinished")
@pytest.mark.parametrize("stream", [None, 0])
def test_an_interrupted_upload_loses_nothing(channel, stream):
    rows, seen = torch.zeros(2, 16, dtype=torch.uint8, device="cuda"), []

    def work(interrupt):
        while True:
            batch = channel.upload(rows, 30, stream=stream)
            if interrupt and seen:
                raise KeyboardInterrupt
            seen.extend(rows[: len(batch), -1].tolist())
            channel.release(batch)

    for number in range(4):
        channel.send(bytes([number] * 16))
    channel.end()
    with pytest.raises(KeyboardInterrupt):
        work(interrupt=True)
    with pytest.raises(EOFError):
        work(interrupt=False)
    assert sorted(seen) == [0, 1, 2, 3]


def test_a_block_is_not_reused_under_a_kernel(pool):
    channel = pool.channel(None, 1)
    channel.send(numpy.ones(1 << 20, "int32"))
    with channel.receive() as message:
        tensor = torch.from_dlpack(message.value.gpu())
        torch.cuda._sleep(100_000_000)
        copy = tensor.clone()
        del tensor
    channel.send(numpy.zeros(1 << 20, "int32"), timeout=30)
    assert (copy == 1).all()


@pytest.mark.parametrize("items", [5, 150_000])
def test_a_batch_of_calls_is_stacked_and_answered(channel, items):
    with ThreadPoolExecutor(3) as threads:
        images = [torch.rand(2, items) for _ in range(3)]
        calls = [threads.submit(channel.call, {"id": 1, "x": image}, 20) for image in images]
        batch = channel.receive_many(3, timeout=20, linger=20)
        rows = channel.stack(batch, "x", device="cuda")
        assert numpy.array_equal(channel.stack(batch, "x"), rows.cpu())
        stream = torch.cuda.Stream()
        queued = channel.stack(batch, "x", to=torch.empty_like(rows), stream=stream)
        for request, row in zip(batch, rows * 2, strict=True):
            request.reply({"y": row})
        for call, image in zip(calls, images, strict=True):
            assert torch.equal(torch.from_dlpack(call.result()["y"]), image * 2)
    stream.synchronize()
    assert torch.equal(queued, rows)


@pytest.mark.parametrize("count", [7, 400])
def test_rows_of_small_and_large_messages_are_stacked_together(pool, count):
    channel, rows = pool.channel(None, count), torch.rand(count, 1001)
    for number, row in enumerate(rows):
        channel.send({"other": torch.zeros(number % 3 * 20_000), "x": row})
    with channel.receive_many(count) as batch:
        assert torch.equal(channel.stack(batch, "x", device="cuda").cpu(), rows)


def test_a_failed_message_on_a_gpu_can_be_read_and_sent_again(pool):
    channel = pool.channel(None, 1, device=0, max_deliveries=1)
    channel.send({"x": torch.arange(4)})
    channel.receive(30).requeue()
    with pytest.raises(TimeoutError):
        channel.receive(0.3)
    [failed] = channel.failed()
    assert numpy.asarray(failed.value["x"]).tolist() == [0, 1, 2, 3]
    failed.resend()
    assert torch.from_dlpack(channel.receive(30).value["x"]).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("driver", ["installed", "before CUDA 12.5"])
def test_no_call_waits_for_a_context_of_the_programs_own_with_the_gil(driver):
    preload = "" if driver == "installed" else os.environ.get("OLD_DRIVER", "none")
    if preload and not os.path.exists(preload):
        pytest.skip("needs the old driver's stand-in, which make test-gpu builds")
    program = Path(__file__).with_name("own_context.py")
    assert run(sys.executable, program, env={**os.environ, "LD_PRELOAD": preload}) == "done\n"
