# SPDX-License-Identifier: MIT
"""Pickling by reference, and fork."""

import copy
import multiprocessing
import os
import pickle
import subprocess
from concurrent.futures import ProcessPoolExecutor

import pytest
from support import objects, python, run_python, start_python

import gpushare

each_method = pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])


@pytest.fixture(params=["shared", "private"])
def any_pool(request):
    return gpushare.Pool() if request.param == "shared" else gpushare.Pool.private()


def use_all(pool, array, channel):
    memoryview(array)[0] = 1
    pool.put("made", b"child")
    channel.send(b"sent")


def check_all(pool, array, channel):
    assert bytes(array) == b"\1"
    assert bytes(pool.open("made")) == b"child"
    assert bytes(channel.receive(timeout=0)) == b"sent"


def make_array(pool):
    with pool:
        return pool.put(None, b"result")


@each_method
def test_process_arguments(any_pool, method):
    things = any_pool, any_pool.array(None, 1), any_pool.channel(None, 1, 8)
    process = multiprocessing.get_context(method).Process(target=use_all, args=things)
    process.start()
    process.join()
    assert process.exitcode == 0
    check_all(*things)


@each_method
def test_executor_arguments_and_results(any_pool, method):
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as workers:
        workers.submit(int).result()
        things = any_pool, any_pool.array(None, 1), any_pool.channel(None, 1, 8)
        workers.submit(use_all, *things).result()
        result = workers.submit(make_array, any_pool).result()
    check_all(*things)
    assert bytes(result) == b"result"


def test_pickle_is_small_and_keeps_the_array_until_first_loaded(pool):
    array = pool.array(None, "4M")
    pickled = pickle.dumps(array)
    assert len(pickled) < 500
    del array
    assert objects(pool) == 1
    first, second = pickle.loads(pickled), pickle.loads(pickled)
    memoryview(first)[-1] = 3
    assert memoryview(second)[-1] == 3
    del first, second
    assert objects(pool) == 0
    with pytest.raises(FileNotFoundError):
        pickle.loads(pickled)


def test_ticket_outlasts_the_senders_pool_but_not_the_sender(pool, tmp_path):
    sender = start_python(f"""
        import pickle
        with gpushare.Pool() as pool:
            for name in ("early", "late"):
                with open(f"{tmp_path}/{{name}}", "wb") as file:
                    pickle.dump(pool.put(None, b"data"), file)
        print(flush=True)
        input()
        """)
    assert bytes(pickle.loads((tmp_path / "early").read_bytes())) == b"data"
    sender.kill()
    sender.wait()
    assert pool.check() == []
    with pytest.raises(FileNotFoundError):
        pickle.loads((tmp_path / "late").read_bytes())


def test_pickle_names_the_object_not_the_name(pool):
    pool.put("a", b"old")
    pickled = pickle.dumps(pool.open("a", readonly=True))
    pool.put("a", b"new", replace=True)
    loaded = pickle.loads(pickled)
    assert (bytes(loaded), loaded.readonly) == (b"old", True)


def test_pickle_of_a_destroyed_pool():
    pickled = pickle.dumps(gpushare.Pool())
    gpushare.Pool.destroy()
    with pytest.raises(FileNotFoundError):
        pickle.loads(pickled)
    with gpushare.Pool(), pytest.raises(FileNotFoundError):
        pickle.loads(pickled)


def test_private_pickle_of_a_dead_sender():
    code = "import pickle; print(pickle.dumps(gpushare.Pool.private().array(None, 1)).hex())"
    with pytest.raises(FileNotFoundError):
        pickle.loads(bytes.fromhex(run_python(code)))


def load_in_child(script):
    """Runs `script` beside load(pickled), which prints what a child without the pool gets."""
    prelude = """
        import multiprocessing, os, pickle, sys

        def serve(end):
            while True:
                try:
                    loaded = pickle.loads(end.recv())
                    is_pool = isinstance(loaded, gpushare.Pool)
                    answer = bytes(loaded.open("a") if is_pool else loaded)
                except OSError as error:
                    answer = f"{type(error).__name__}: {error.strerror.partition(': ')[2]}"
                loaded = None
                end.send(answer)

        def load(pickled):
            ours.send(pickled)
            print(ours.recv(), flush=True)

        ours, theirs = multiprocessing.Pipe()
        forking = multiprocessing.get_context("fork")
        forking.Process(target=serve, args=[theirs], daemon=True).start()
        pool = gpushare.Pool.private()
        array = pool.put("a", b"data")
        """
    done = subprocess.run(python(prelude + script), capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


@pytest.mark.parametrize("thing", ["pool", "array"])
def test_private_pickle_loads_for_as_long_as_its_sender_has_the_pool(thing):
    assert load_in_child(f"""
        pickled = pickle.dumps({thing})
        load(pickled)
        load(pickled)
        pickle.loads(pickled)
        array.close()
        pool.close()
        load(pickled)
        """) == ["b'data'", "b'data'", "FileNotFoundError: its sender has closed it"]


@pytest.mark.parametrize("thing", ["pool", "array"])
def test_private_pickle_keeps_its_pool_until_first_loaded(thing):
    assert load_in_child(f"""
        pickled = pickle.dumps({thing})
        array.close()
        pool.close()
        load(pickled)
        """) == ["b'data'"]


def test_private_pickle_from_a_plain_fork():
    assert load_in_child("""
        import warnings
        warnings.filterwarnings("ignore", ".*multi-threaded")
        pickle.dumps(pool)
        if os.fork() == 0:
            load(pickle.dumps(gpushare.Pool.private().put(None, b"child")))
            os._exit(0)
        os.wait()
        load(pickle.dumps(pool))
        """) == ["b'child'", "b'data'"]


def test_private_pickle_of_an_unrelated_sender():
    assert load_in_child("""
        multiprocessing.current_process().authkey = b"another family"
        load(pickle.dumps(array))
        """) == ["PermissionError: its sender is not related to this process"]


def test_copying_a_private_pool_starts_no_thread():
    output = run_python("""
        import copy, threading
        pool = gpushare.Pool.private()
        copy.deepcopy([pool, pool.array(None, 1)])
        print(threading.active_count())
        """)
    assert output == "1\n"


def test_repeated_pickling_uses_one_client_and_no_descriptors(any_pool):
    array = any_pool.array(None, 1)
    pickle.loads(pickle.dumps(array))
    descriptors = len(os.listdir("/proc/self/fd"))
    pickles = [pickle.dumps((any_pool, array)) for _ in range(50)]
    assert len(os.listdir("/proc/self/fd")) < descriptors + 10
    loaded = [pickle.loads(pickled) for pickled in pickles]
    assert loaded[-1][0].info()["clients"] == 1
    assert len(os.listdir("/proc/self/fd")) < descriptors + 10


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_copies_are_handles_on_the_same_things(any_pool, duplicate):
    things = any_pool, any_pool.array(None, 1), any_pool.channel(None, 1, 8)
    copies = [duplicate(thing) for thing in things]
    use_all(*copies)
    for each in copies:
        each.close()
    check_all(*things)


def test_messages_and_views_do_not_pickle(pool):
    for thing in (pool.channel(None, 1, 8).loan(), pool.array(None, 8).view()):
        with pytest.raises(TypeError):
            pickle.dumps(thing)


def test_forked_child_holds_arrays_but_not_messages():
    output = run_python("""
        import os
        pool = gpushare.Pool()
        array, channel = pool.put(None, b"kept"), pool.channel(None, 2, 8)
        channel.send(b"job")
        dropped, tell = os.pipe()
        with channel.receive() as message, channel.loan() as slot:
            if os.fork() == 0:
                os.read(dropped, 1)
                print(bytes(array))
                try:
                    bytes(message)
                except ValueError as error:
                    print(error)
            else:
                array.close()
                pool.put(None, b"lost")
                os.write(tell, b"x")
                os.wait()
                print(*map(channel.info().get, ("held", "loaned", "published")))
        """)
    assert sorted(output.splitlines()) == [
        "1 1 1",
        "b'kept'",
        "the message belongs to the parent process",
    ]
