# SPDX-License-Identifier: MIT
"""What becomes of a message, however its consumer stops."""

import asyncio
import contextlib
import gc
import itertools
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
from support import eventually, run_python, start_python

import gpushare

pytestmark = pytest.mark.filterwarnings("ignore:a message was dropped unfinished")


@pytest.fixture
def channel(pool):
    with pool.channel("c", slots=8) as channel:
        yield channel


def drain(channel):
    values = []
    with contextlib.suppress(TimeoutError, EOFError):
        while True:
            values.append(channel.receive(0).value)
    return values


def with_block(channel, done):
    while True:
        with channel.receive() as message:
            done.append(message.value)


def release_by_hand(channel, done):
    while True:
        message = channel.receive()
        value = message.value
        done.append(value)
        message.release()


def caught_in_the_same_function(channel, done):
    try:
        while True:
            batch = channel.receive_many(2)
            values = [message.value for message in batch]
            done.extend(values)
            channel.release(batch)
    except KeyboardInterrupt:
        pass


def blocks_in_a_batch(channel, done):
    while True:
        for message in channel.receive_many(2):
            with message:
                done.append(message.value)


def block_of_a_batch(channel, done):
    while True:
        with channel.receive_many(2) as batch:
            done.extend([message.value for message in batch])


def loop(channel, done):
    for message in channel:
        done.append(message.value)


def named_iterator(channel, done):
    numbered = enumerate(channel)
    for _, message in numbered:
        done.append(message.value)


def generator(channel, done):
    def values():
        for message in channel:
            yield message.value

    for value in values():
        done.append(value)


def generator_expression(channel, done):
    for value in (message.value for message in channel):
        done.append(value)


def generator_with_blocks(channel, done):
    def values():
        while True:
            with channel.receive() as message:
                yield message.value

    for value in values():
        done.append(value)


def selected(channel, done):
    while True:
        for ready in gpushare.wait([channel]):
            with ready.receive() as message:
                done.append(message.value)


def uploaded(channel, done):
    rows = numpy.zeros((2, 8), "uint8")
    while True:
        batch = channel.upload(rows)
        values = [message.value for message in batch]
        done.extend(values)
        channel.release(batch)


def uploaded_ahead(channel, done):
    rows, batches = numpy.zeros((2, 1, 8), "uint8"), []
    for turn in itertools.count():
        with contextlib.suppress(EOFError, TimeoutError):
            batches.append(channel.upload(rows[turn % 2], 0))
        if not batches:
            raise EOFError
        if turn:
            with batches.pop(0) as batch:
                done.append(batch[0].value)


async def async_batch(channel, done):
    while True:
        for message in await channel.receive_many_async(2, linger=0.001):
            with message:
                done.append(message.value)


async def async_loop(channel, done):
    async for message in channel:
        done.append(message.value)


async def async_block(channel, done):
    while True:
        with await channel.receive_async() as message:
            done.append(message.value)


async def async_task(channel, done):
    while True:
        with await asyncio.ensure_future(channel.receive_async()) as message:
            done.append(message.value)


FORMS = [
    *(with_block, release_by_hand, caught_in_the_same_function, blocks_in_a_batch, loop),
    *(named_iterator, generator, generator_expression, generator_with_blocks, selected),
    *(block_of_a_batch, uploaded, uploaded_ahead, async_loop, async_block, async_task, async_batch),
]


def interrupt_at(instruction, form, *arguments):
    """Runs a form with Ctrl-C at one instruction of it or of gpushare. Returns whether it came."""
    counter, folder = itertools.count(), os.path.dirname(gpushare.__file__)
    came = []

    def trace(frame, event, _):
        if not frame.f_code.co_filename.startswith((__file__, folder)):
            return None
        frame.f_trace_opcodes = True
        if event == "opcode" and next(counter) == instruction:
            came.append(True)
            raise KeyboardInterrupt
        return trace

    sys._getframe().f_trace_opcodes = True  # or Python 3.12 gives no such events
    sys.settrace(trace)
    try:
        if asyncio.iscoroutine(result := form(*arguments)):
            asyncio.run(result)
    except (KeyboardInterrupt, EOFError):
        pass
    finally:
        sys.settrace(None)
    return bool(came)


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize("form", FORMS)
def test_ctrl_c_at_any_instruction_loses_nothing(pool, form):
    for instruction in itertools.count():
        with pool.channel(None, 4) as channel:
            for number in range(3):
                channel.send(number)
            channel.end()
            done = []
            # An exception at some instructions leaves the thread handling another for ever.
            with ThreadPoolExecutor(1) as thread:
                came = thread.submit(interrupt_at, instruction, form, channel, done).result()
            if channel.info()["held"]:
                gc.collect(1)
            if channel.info()["held"]:
                gc.collect()
            assert set(done + drain(channel)) == {0, 1, 2}, f"lost at instruction {instruction}"
        if not came:
            break
    assert done == [0, 1, 2] and instruction > 20


@pytest.mark.parametrize("error", [KeyError, KeyboardInterrupt, SystemExit])
@pytest.mark.parametrize("form", FORMS)
def test_any_exception_sends_the_message_back(channel, form, error):
    class Failing(list):
        def append(self, _):
            raise error

        extend = append

    channel.send("job")
    with contextlib.suppress(error):
        if asyncio.iscoroutine(result := form(channel, Failing())):
            asyncio.run(result)
    gc.collect()
    with channel.receive(0) as message:
        assert (message.value, message.deliveries) == ("job", 2)


def test_temporaries_and_breaks_consume(channel):
    def identity(message):
        return message.value

    def messages():
        for message in channel:
            yield message.value

    async def awaited():
        return (await channel.receive_async()).value

    for number in range(8):
        channel.send(number)
    channel.receive()
    assert channel.receive().value == 1
    assert identity(channel.receive()) == 2
    assert asyncio.run(awaited()) == 3
    assert [message.value for message in channel.receive_many(2)] == [4, 5]
    for _ in channel:
        break
    for _ in messages():
        break
    channel.send(8)
    for _ in (message.value for message in channel):
        break
    channel.send(b"\1\2")
    array = numpy.asarray(channel.receive())
    assert [channel.info()[count] for count in ("depth", "held", "redelivered")] == [0, 0, 0]
    assert array.tolist() == [1, 2]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("mode", ["queue", "broadcast"])
def test_uploads_in_a_loop_deliver_each_message_once(pool, mode):
    channel, rows, seen = pool.channel(None, 8, 4, mode), numpy.zeros((3, 4), "uint8"), []
    channel.join("consumer")
    for number in range(8):
        channel.send(bytes([number] * 4))
    channel.end()
    assert len(channel.upload(rows)) == 3
    with pytest.raises(EOFError):
        while True:
            with channel.upload(rows) as batch:
                seen += rows[: len(batch), 3].tolist()
    assert seen == [3, 4, 5, 6, 7]
    assert [channel.info()[count] for count in ("held", "redelivered")] == [0, 0]


def test_an_upload_finishes_no_earlier_batch(channel):
    rows, batches = numpy.zeros((2, 8), "uint8"), []
    for number in range(8):
        channel.send(bytes([number]))
    with pytest.raises(TimeoutError):
        while True:
            batches.append(channel.upload(rows, 0))
    assert channel.info()["held"] == 8
    channel.release(batches.pop(0))
    batches.clear()
    assert sorted(drain(channel)) == [bytes([number]) for number in range(2, 8)]


def test_a_loop_that_retries_gets_its_failed_upload_again(channel):
    rows, done = numpy.zeros((1, 8), "uint8"), []
    for number in range(3):
        channel.send(bytes([number]))
    channel.end()
    with pytest.warns(RuntimeWarning, match="dropped unfinished"), pytest.raises(EOFError):
        for turn in itertools.count():
            batch = channel.upload(rows)
            if turn:
                done.append(rows[0, 0].item())
                channel.release(batch)
    assert sorted(done) == [0, 1, 2]


def test_an_upload_behind_its_own_messages_raises_instead_of_hanging():
    script = """
import gpushare, numpy
channel, rows = gpushare.Pool.private().channel(None, 1, 1), numpy.zeros((1, 1), "uint8")
channel.send(b"x")
first = channel.upload(rows)
try:
    channel.upload(rows)
except BufferError as error:
    print(error)
"""
    assert "still hold every slot" in run_python(script)


def test_an_asyncio_batch_lingers_and_a_cancelled_one_loses_nothing(channel):
    async def values(count, timeout=None, *, linger=0):
        return [m.value for m in await channel.receive_many_async(count, timeout, linger=linger)]

    async def main():
        with pytest.raises(TimeoutError):
            await values(2, 0.01, linger=60)
        workers = [asyncio.create_task(values(3, linger=60)) for _ in range(2)]
        for number in range(6):
            await asyncio.sleep(0.005)
            channel.send(number)
        assert await asyncio.gather(*workers) == [[0, 1, 2], [3, 4, 5]]

        channel.send(6)
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(values(2, linger=60), 0.02)
        with (await channel.receive_many_async(2, 0, linger=0.01))[0] as message:
            assert (message.value, message.deliveries) == (6, 1)
            channel.send(7)
            message.requeue()
        assert await values(2, linger=60) == [6]
        channel.end()
        assert await values(2, linger=60) == [7]
        with pytest.raises(EOFError):
            await values(2)

    asyncio.run(main())
    assert channel.info()["redelivered"] == 1


@pytest.mark.parametrize("items", [8, 1 << 18])
def test_a_forked_child_keeps_an_array_of_a_message_in_hand(pool, items):
    run_python(f"""
        import os, numpy
        channel, (wait, go) = gpushare.Pool().channel(None, 1), os.pipe()
        channel.send(numpy.full({items}, 1))
        with channel.receive() as message:
            array = numpy.asarray(message.value)
            if not (child := os.fork()):
                os.read(wait, 1)
                os._exit(0 if (array == 1).all() else 1)
            del array
        channel.send(numpy.full({items}, 2), 0)
        os.write(go, b"x")
        assert os.waitpid(child, 0)[1] == 0
        """)


def test_a_message_that_is_passed_over_comes_back_with_a_warning(channel):
    channel.send("first")
    channel.send("second")
    with pytest.warns(RuntimeWarning, match="dropped unfinished"):
        for _ in range(2):
            message = channel.receive()
    message.release()
    assert drain(channel) == ["first"]


def test_a_cancelled_gather_loses_nothing_and_counts_no_failure(channel):
    async def main():
        both = asyncio.gather(channel.receive_async(), channel.receive_async())
        await asyncio.sleep(0.01)
        assert channel.info()["held"] == 1
        both.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await both

    channel.send("job")
    for _ in range(2):
        asyncio.run(main())
        gc.collect()
    with channel.receive(0) as message:
        assert (message.value, message.deliveries) == ("job", 1)


def test_a_message_left_in_a_reference_cycle_comes_back_to_an_idle_program(pool, channel):
    async def main():
        both = asyncio.gather(channel.receive_async(), pool.channel(None, 1).receive_async())
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(both, 0.05)
        del both
        return (await channel.receive_async(30)).value

    channel.send("job")
    gc.disable()
    try:
        assert asyncio.run(main()) == "job"
    finally:
        gc.enable()


@pytest.mark.parametrize("ending", ["raise SystemExit", "1 / 0", "pass"])
def test_a_process_that_ends_hands_back_what_it_has_not_finished(channel, ending):
    for number in range(5):
        channel.send(number)
    run_python(f"""
        import multiprocessing
        def work():
            batch = gpushare.Pool().channel("c").receive_many(5)
            values = [message.value for message in batch]
            {ending}
        multiprocessing.get_context("fork").Process(target=work).start()
        """)
    assert sorted(channel.receive(30).value for _ in range(5)) == list(range(5))


@pytest.mark.parametrize("value", [b"bytes", b"", "text", {"a": [1, None]}])
def test_a_message_that_keeps_failing_is_set_aside(pool, value):
    channel = pool.channel(None, 2, max_deliveries=3)
    channel.send(value, meta=b"mine")
    channel.send("good")
    for _ in range(3):
        with pytest.raises(KeyError), channel.receive(0):
            raise KeyError
    assert drain(channel) == ["good"]
    [failed] = channel.failed()
    assert (failed.value, failed.deliveries, failed.sequence) == (value, 3, 0)
    assert failed.meta.startswith(b"mine") and channel.info()["failed"] == 1
    failed.resend()
    assert (drain(channel), channel.failed()) == ([value], [])
    with pytest.raises(FileNotFoundError):
        failed.resend()


def test_failed_arrays_can_be_read_and_discarded(pool):
    channel = pool.channel(None, 2, max_deliveries=1)
    for number in range(5):
        channel.send({"x": numpy.full(100_000, number)})
        channel.receive(0).requeue()
    failed = channel.failed()
    assert [numpy.asarray(each.value["x"])[-1] for each in failed] == list(range(5))
    for each in failed:
        each.discard()
    assert channel.info()["failed"] == 0


def test_a_leftover_view_hides_neither_the_end_nor_a_departure(pool):
    queue, rival = pool.channel("q", 2), pool.channel("q")
    queue.send(numpy.arange(3))
    queue.end()
    for message in queue:
        kept = numpy.asarray(message.value)
    with pytest.raises(EOFError):
        rival.receive(0)

    news = pool.channel("b", 2, mode="broadcast")
    with pool.channel("b") as reader:
        reader.join("consumer")
        news.send(kept)
        shared = numpy.asarray(reader.receive().value)
    for _ in range(10):
        news.send(numpy.zeros(3, int), timeout=0)
    assert kept.tolist() == shared.tolist() == [0, 1, 2]


@pytest.mark.parametrize("size", [None, 64])
def test_earlier_frames_in_variables_never_stop_a_latest_viewer(pool, size):
    camera, viewer = pool.channel("l", 3, size, "latest"), pool.channel("l")
    frames = []
    for number in range(6):
        camera.send(numpy.full(4, number) if number % 2 else bytes([number]), timeout=0)
        frames.append(viewer.receive(0))
    assert [frame[0] for frame in frames] == list(range(6))
    assert frames[2].value == b"\2"
    assert viewer.stack(frames[1::2])[:, -1].tolist() == [1, 3, 5]
    kept = numpy.asarray(frames[1].value)
    frames[0].release()
    viewer.release(frames[3:])
    viewer.close()
    camera.send(bytes(32), timeout=0)
    assert all(frame.closed for frame in frames) and kept.tolist() == [1] * 4


def test_a_latest_viewer_with_a_frame_in_hand_is_woken_for_the_next(pool):
    camera, viewer = pool.channel("l", 3, 8, "latest"), pool.channel("l")
    camera.send(b"0")
    first = viewer.receive()
    assert gpushare.wait([viewer], 0) == []
    camera.send(b"1")
    assert gpushare.wait([viewer], 10) == [viewer]
    second = viewer.receive(0)

    async def main():
        task = asyncio.create_task(viewer.receive_async())
        await asyncio.sleep(0.05)
        camera.send(b"2")
        return await asyncio.wait_for(task, 10)

    assert [frame.value for frame in (first, second, asyncio.run(main()))] == [b"0", b"1", b"2"]


def test_threads_that_share_a_latest_viewer_make_way_for_each_other(pool):
    camera, viewer = pool.channel("l", 3, 8, "latest"), pool.channel("l")
    viewer.join("consumer")

    def watch():
        seen = []
        with contextlib.suppress(EOFError):
            while True:
                seen.append(int(bytes(viewer.receive(30))))
        return seen

    with ThreadPoolExecutor(3) as threads:
        watchers = [threads.submit(watch) for _ in range(3)]
        for number in range(20_000):
            camera.send(b"%d" % number, timeout=30)
            if number % 20 == 0:
                os.sched_yield()
        camera.end()
    seen = [number for watcher in watchers for number in watcher.result()]
    assert len(seen) == len(set(seen)) and max(seen) == 19_999


def test_a_latest_viewer_s_loop_keeps_no_slot_from_the_next_viewer(pool):
    camera, viewers = pool.channel("l", 4, 8, "latest"), [pool.channel("l"), pool.channel("l")]
    frames = [None, None]
    for number in range(6):
        camera.send(bytes([number]), timeout=0)
        for i, viewer in enumerate(viewers[: 1 + number // 3]):
            frames[i] = viewer.receive(0)
    assert [frame.value for frame in frames] == [b"\5", b"\5"]


def test_a_broadcast_s_batch_that_raises_comes_again_in_order(pool):
    channel = pool.channel(None, 8, 1, "broadcast")
    channel.join("consumer")
    for number in range(5):
        channel.send(bytes([number]))
    with pytest.raises(KeyError), channel.receive_many(4):
        raise KeyError
    assert drain(channel) == [b"\1", b"\2", b"\3", b"\4"]


def test_a_batch_s_block_ends_what_was_added_to_it(pool, channel):
    other = pool.channel(None, 2, 1)
    channel.send(b"a")
    other.send(b"b")
    with channel.receive_many(2) as batch:
        batch += other.receive_many(2) + other.loan_many(1)
        batch[-1][0] = 7
    assert all(message.closed for message in batch)
    assert (drain(channel), drain(other)) == ([], [b"\7"])


def test_the_request_that_is_left_in_a_batch_does_not_get_another_s_error(channel):
    async def main():
        calls = [asyncio.create_task(channel.call_async(number, 30)) for number in (1, 2)]
        with pytest.raises(KeyError), await channel.receive_many_async(2, linger=60) as batch:
            batch.pop().reply(2)
            raise KeyError
        channel.receive(0).reply(1)
        return await asyncio.gather(*calls)

    assert asyncio.run(main()) == [1, 2]


def test_a_batch_that_raises_fails_only_the_call_at_fault(channel):
    async def worker():
        while True:
            batch = await channel.receive_many_async(3, linger=60)
            with contextlib.suppress(ZeroDivisionError), batch:
                answers = [6 // request.value for request in batch]
                for request, answer in zip(batch, answers, strict=True):
                    request.reply(answer)

    async def main():
        task = asyncio.create_task(worker())
        calls = [channel.call_async(number, 30) for number in (1, 2, 0)]
        results = await asyncio.gather(*calls, return_exceptions=True)
        task.cancel()
        return results

    *answers, error = asyncio.run(main())
    assert answers == [6, 3] and isinstance(error, ZeroDivisionError)


def test_a_batch_of_loans_is_published_by_its_block_unless_that_raises(pool):
    channel = pool.channel(None, 2, 1)
    with pytest.raises(KeyError), channel.loan_many(2):
        raise KeyError
    with channel.loan_many(2, 0) as loans:
        loans[0][0], loans[1][0] = 1, 2
    assert drain(channel) == [b"\1", b"\2"]


def test_a_viewer_skips_while_a_recorder_gets_everything(pool):
    camera = pool.channel("b", 4, 8, "broadcast")
    recorder, viewer = pool.channel("b"), pool.channel("b")
    recorder.join("consumer")
    with pytest.raises(TimeoutError):
        camera.wait_for_consumers(2, timeout=0.01)
    viewer.join("consumer", skip=True)
    camera.wait_for_consumers(2, timeout=0)
    for number in range(20):
        camera.send(bytes([number]), timeout=0)
        assert recorder.receive(0)[0] == number
    assert (viewer.receive(0)[0], viewer.missed, recorder.missed) == (19, 19, 0)


def test_a_consumer_can_learn_that_its_producers_have_died(channel):
    channel.join("consumer", need_producer=True)
    producer = start_python(
        "c = gpushare.Pool().channel('c'); c.send(1); print(flush=True); input()"
    )
    producer.kill()
    producer.wait()
    assert channel.receive(30).value == 1
    with pytest.raises(ConnectionResetError):
        channel.receive(30)
    assert eventually(lambda: channel.info()["abandoned"])


def test_an_ended_channels_name_starts_a_new_stream(pool, channel):
    channel.end()
    again = pool.channel("c", slots=8)
    again.send("new")
    assert drain(pool.channel("c")) == ["new"]
