# SPDX-License-Identifier: MIT
"""Usage: own_context.py

Uses channels in a CUDA context of its own making, as programs on PyCUDA do. The GPU's work here
needs the GIL, so a call that waits for it with the GIL never ends.
"""

import asyncio
import contextlib
import ctypes
import faulthandler
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy

import gpushare

NON_BLOCKING = 1
HostFunction = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
cuda = ctypes.CDLL("libcuda.so.1")
context, stream = ctypes.c_void_p(), ctypes.c_void_p()


@contextlib.contextmanager
def gpu_is_busy(until=lambda: time.sleep(0.1)):
    work = HostFunction(lambda _: until())
    assert cuda.cuLaunchHostFunc(stream, work, None) == 0
    yield
    assert cuda.cuStreamSynchronize(stream) == 0


def in_hand(channel, count=1):
    for number in range(count):
        channel.send(bytes([number]))
    return channel.receive_many(count, 10)


def assert_all_slots_are_free(channel):
    channel.flush()
    loans = channel.loan_many(4, 10)
    assert len(loans) == 4
    channel.release(loans)


def release(channel):
    (message,) = in_hand(channel)
    with gpu_is_busy():
        message.release()


def release_a_batch(channel):
    batch = in_hand(channel, 3)
    with gpu_is_busy():
        channel.release(batch)


def fail_in_a_block(channel):
    (message,) = in_hand(channel)
    with gpu_is_busy(), contextlib.suppress(KeyError), message:
        raise KeyError
    with channel.receive(10) as again:
        assert again.deliveries == 2


def publish(channel):
    with gpu_is_busy(), channel.loan(size=2) as loan:
        numpy.asarray(loan)[:] = 7
    assert bytes(channel.receive(10)) == b"\7\7"


def receive_after_a_temporary(channel):
    channel.send(b"a")
    channel.send(b"b")
    with gpu_is_busy():
        assert bytes(channel.receive(10)) == b"a"
        assert bytes(channel.receive(10)) == b"b"


def send_after_a_leftover_view(channel):
    with in_hand(channel)[0] as message:
        frame = numpy.asarray(message)
    with gpu_is_busy():
        del frame
        channel.send(b"a")
    assert bytes(channel.receive(10)) == b"a"


def reply(channel):
    with ThreadPoolExecutor(1) as caller:
        answer = caller.submit(channel.call, b"question", 30)
        request = channel.receive(10)
        with gpu_is_busy():
            request.reply(b"answer")
        assert bytes(answer.result()) == b"answer"


def receive_in_a_task(channel):
    async def read():
        return [bytes(await channel.receive_async(10)) for _ in range(2)]

    channel.send(b"a")
    channel.send(b"b")
    with gpu_is_busy():
        assert asyncio.run(read()) == [b"a", b"b"]


def release_in_two_threads(channel):
    first, second = in_hand(channel, 2)
    gate = threading.Event()
    with gpu_is_busy(gate.wait), ThreadPoolExecutor(2) as threads:
        releases = [threads.submit(first.release)]
        time.sleep(0.1)
        releases.append(threads.submit(second.release))
        time.sleep(0.1)
        gate.set()
    assert [done.result() for done in releases] == [None, None]


def close_another_handle_during_its_publish(channel):
    other = pool.channel(channel.name)
    other.pin()
    loan = other.loan(size=1)
    numpy.asarray(loan)[:] = 7
    with gpu_is_busy(lambda: time.sleep(0.5)), ThreadPoolExecutor(1) as thread:
        published = thread.submit(loan.publish)
        with contextlib.suppress(ValueError):
            while True:
                bytes(loan)
        other.close()
    published.result()
    assert bytes(channel.receive(10)) == b"\7"


def close_another_handle_with_a_message_in_hand(channel):
    other = pool.channel(channel.name)
    other.pin()
    (message,) = in_hand(other)
    assert bytes(message) == b"\0"
    with gpu_is_busy():
        other.close()
    with channel.receive(10) as again:
        assert again.deliveries == 2


def skip_to_the_latest(_):
    with pool.channel(None, 3, 4096, "latest") as latest:
        latest.pin()
        kept = []
        for number in range(4):
            latest.send(bytes([number]), 10)
            with gpu_is_busy():
                kept.append(latest.receive(10))
        assert [bytes(message)[0] for message in kept] == [0, 1, 2, 3]


CASES = [
    release,
    release_a_batch,
    fail_in_a_block,
    publish,
    receive_after_a_temporary,
    send_after_a_leftover_view,
    reply,
    receive_in_a_task,
    release_in_two_threads,
    close_another_handle_during_its_publish,
    close_another_handle_with_a_message_in_hand,
    skip_to_the_latest,
]

if __name__ == "__main__":
    faulthandler.dump_traceback_later(20, exit=True)
    assert cuda.cuInit(0) == 0
    assert cuda.cuCtxCreate_v2(ctypes.byref(context), 0, 0) == 0
    assert cuda.cuStreamCreate(ctypes.byref(stream), NON_BLOCKING) == 0
    pool = gpushare.Pool.private()
    for case in CASES:
        with pool.channel(case.__name__, 4, 4096) as channel:
            channel.pin()
            case(channel)
            assert_all_slots_are_free(channel)
    print("done")
