"""Living in someone else's process: threads, forks, signals and exit."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import ending

import splinter_db


def test_threads_share_a_client(placed):
    with ThreadPoolExecutor(8) as pool:
        totals = pool.map(lambda _: placed.invoke("kv.increment", "t", "n", 1), range(800))
        assert sorted(totals) == list(range(1, 801))


def test_closing_a_client_ends_the_wait_of_another_thread(db, server):
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(db.invoke, "sample.take", "job")
        server.await_waiting_calls(1)
        db.close()
        assert isinstance(waiting.exception(), splinter_db.OutcomeUnknownError)
    server.await_waiting_calls(0)


def test_children_that_are_forked_under_load_use_the_same_client(server, db):
    program = """
        import asyncio, os, sys, threading

        db, is_over, totals = db.with_placement("client"), False, {}
        other = asyncio.run(splinter_db.connect_async(address))

        def load(key):
            while not is_over:
                totals[key] = totals.get(key, 0) + 1
                assert db.invoke("kv.increment", "t", key, 1) == totals[key]

        threads = [threading.Thread(target=load, args=(key,)) for key in "abc"]
        for thread in threads:
            thread.start()
        for turn in range(40):
            if (child := os.fork()) == 0:
                db.invoke("kv.increment", "t", "children", 1)
                asyncio.run(other.invoke("kv.increment", "t", "children", 1))
                db.close()
                sys.exit() if turn % 2 else os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
        is_over = True
        for thread in threads:
            thread.join()
    """
    assert ending(server.python(program, "-Wignore::DeprecationWarning")) == (0, "", "")
    assert db.get("t", "children") == b"80"


def test_a_child_leaves_its_parents_subscription_alone(server):
    program = """
        import os, sys

        values = db.subscribe("kv.get", "t", "k")
        next(values)
        try:
            values.next(timeout=0)
        except TimeoutError:
            pass
        if os.fork() == 0:
            try:
                next(values)
            except splinter_db.Error as error:
                sys.exit(print(error))
        os.wait()
        db.put("t", "k", "1")
        print(next(values))
    """
    status, output, errors = ending(server.python(program, "-Wignore::DeprecationWarning"))
    assert (status, errors) == (0, "")
    assert output.endswith("was forked\nb'1'\n")


def test_a_child_does_not_keep_its_dead_parents_call_waiting(server, db):
    program = """
        import os, threading

        threading.Thread(target=db.invoke, args=("sample.take", "job")).start()
        await_note = lambda key: any(db.subscribe("kv.get", "notes", key))
        await_note("fork")
        if os.fork() == 0:
            print(await_note("end"))
        os._exit(0)
    """
    process = server.python(program, "-Wignore::DeprecationWarning")
    server.await_waiting_calls(1)
    db.put("notes", "fork", "x")
    try:
        server.await_waiting_calls(0)
    finally:
        db.put("notes", "end", "x")
    assert ending(process) == (0, "True\n", "")


@pytest.mark.parametrize(
    "wait",
    [
        "db.invoke('sample.take', 'job')",
        "db.invoke('sample.take', 'job', placement='client')",
        "asyncio.run(other.invoke('sample.take', 'job'))",
    ],
)
def test_ctrl_c_cancels_a_call_and_leaves_the_client_usable(server, db, wait):
    program = f"""
        import asyncio, signal

        signal.signal(signal.SIGINT, signal.default_int_handler)
        other = asyncio.run(splinter_db.connect_async(address))
        try:
            {wait}
        except KeyboardInterrupt as interrupt:
            # An interactive interpreter keeps it too, and so the frames that it came from.
            kept = interrupt
        while db.get("notes", "end") is None:
            pass
        print(repr(kept))
    """
    process = server.python(program)
    server.await_waiting_calls(1)
    process.send_signal(signal.SIGINT)
    server.await_waiting_calls(0)
    db.put("notes", "end", "")
    assert ending(process) == (0, "KeyboardInterrupt()\n", "")


@pytest.mark.parametrize("turn", range(5))
def test_the_interpreter_exits_with_operations_in_flight(server, turn):
    program = """
        import asyncio, atexit, contextlib, dataclasses, itertools, threading

        Line = dataclasses.make_dataclass("Line", ["sku", "count"])
        order = {"id": 1, "lines": [Line("tea", 1)] * 1000, "from": (1, True)}

        def call_forever(*call):
            for turn in itertools.count():
                with contextlib.suppress(splinter_db.FunctionError):
                    db.invoke(*call, placement="client")
                turn == 3 and busy.release()

        async def await_forever():
            other = await splinter_db.connect_async(address)
            for turn in itertools.count():
                await asyncio.gather(*(other.invoke("sample.load", 1) for _ in range(10)))
                turn == 3 and busy.release()

        busy = threading.Semaphore(0)
        for work in [
            lambda: call_forever("sample.spin", 100_000),
            lambda: call_forever("sample.nested", ([[1]] * 100, {}, [])),
            lambda: call_forever("sample.refuse", 1),
            *[lambda: call_forever("sample.save", order)] * 3,
            lambda: db.invoke("sample.take", "job"),
            lambda: asyncio.run(await_forever()),
        ]:
            threading.Thread(target=work, daemon=True).start()
        for _ in range(7):
            busy.acquire()
        atexit.register(lambda: print(db.invoke("kv.increment", "t", "n", 1)))
    """
    assert ending(server.python(program)) == (0, "1\n", "")


@pytest.mark.parametrize(
    "steps",
    [
        "enable overflow",
        "overflow enable",
        "overflow enable overflow",
        "enable overflow disable overflow enable overflow",
        "overflow " + "enable overflow disable overflow " * 10 + "enable overflow",
    ],
)
def test_faulthandler_reports_real_crashes_and_no_functions_overflow(server, steps):
    program = f"""
        import ctypes, resource
        from faulthandler import disable, enable

        def overflow():
            try:
                db.invoke("sample.recurse", 2**40, placement="client")
            except splinter_db.LimitError:
                print("contained")

        for step in {steps.split()!r}:
            globals()[step]()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        ctypes.string_at(0)
    """
    status, output, errors = ending(server.python(program))
    assert (status, output) == (-signal.SIGSEGV, "contained\n" * steps.count("overflow"))
    assert errors.count("Fatal Python error: Segmentation fault") == 1
    assert "in string_at" in errors


def test_a_function_that_never_yields_is_stopped_though_the_program_handles_sigurg(server):
    program = """
        import signal

        db.invoke("sample.spin", 1, placement="client")
        signal.signal(signal.SIGURG, lambda *_: print("urgent"))
        try:
            db.invoke("sample.spin", 2**60, placement="client")
        except splinter_db.LimitError:
            print("stopped")
        signal.raise_signal(signal.SIGURG)
    """
    assert ending(server.python(program)) == (0, "stopped\nurgent\n", "")
