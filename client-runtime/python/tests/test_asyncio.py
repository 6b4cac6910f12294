"""What is particular to the client for asyncio, on each kind of event loop."""

import asyncio
import ctypes
import gc
import os

import pytest
import uvloop
from harness import SPLINTER, WAIT_MAX

import splinter_db


class LoopLikeWindows(asyncio.SelectorEventLoop):
    def add_reader(self, *_):
        raise NotImplementedError


@pytest.fixture(params=[asyncio.new_event_loop, uvloop.new_event_loop, LoopLikeWindows])
def run(request, server):
    """Runs a coroutine function with a client."""

    async def connected(test):
        async with await splinter_db.connect_async(server.address) as db:
            await asyncio.wait_for(test(db), WAIT_MAX)
        for task in asyncio.all_tasks() - {asyncio.current_task()}:
            task.cancel()
        await asyncio.sleep(0)

    loop = request.param()
    yield lambda test: loop.run_until_complete(connected(test))
    loop.close()


@pytest.mark.parametrize("placement", ["server", "client"])
def test_each_of_many_callers_gets_its_own_result(run, placement):
    async def test(db):
        async def count(key):
            call = ("kv.increment", "t", str(key), key)
            return [await db.invoke(*call, placement=placement) for _ in range(10)]

        totals = await asyncio.gather(*map(count, range(100)))
        assert totals == [[key * turn for turn in range(1, 11)] for key in range(100)]

    run(test)


def test_an_overloaded_server_pushes_calls_back(run):
    async def test(db):
        call = ("chase.run", 1, 0, 1_000_000, True)
        expected = await db.invoke(*call, placement="server")
        reports = []
        while not any(report.pushed_back for report in reports):
            calls = (db.invoke_with_report(*call, placement="asfp") for _ in range(100))
            reports = await asyncio.gather(*calls)
            assert {report.result for report in reports} == {expected}
        assert all(report.ran_on == "client" for report in reports if report.pushed_back)

    run(test)


def test_a_call_runs_on_the_client_while_python_holds_the_gil(run, server):
    async def test(db):
        await db.invoke("kv.increment", "t", "n", 1, placement="client")
        call = asyncio.ensure_future(db.invoke("kv.increment", "t", "n", 1, placement="client"))
        await asyncio.sleep(0)
        # Through `PyDLL`, a C function is called with the GIL.
        get = f"'{SPLINTER}' get t n --server {server.address}"
        script = f'for _ in $(seq 1000); do [ "$({get})" = 2 ] && exit; done; exit 1'
        assert ctypes.PyDLL(None).system(script.encode()) == 0
        assert await call == 2

    run(test)


def test_cancelling_a_task_cancels_its_call(run, server):
    async def test(db):
        waiting = asyncio.ensure_future(db.invoke("sample.take", "job"))
        await asyncio.to_thread(server.await_waiting_calls, 1)
        waiting.cancel()
        await asyncio.to_thread(server.await_waiting_calls, 0)
        await db.put("notes", "job", "x")
        assert await db.invoke("sample.take", "job") == b"x"

    run(test)


def test_a_subscription_outlasts_a_timeout_and_ends_when_it_is_closed(run):
    async def test(db):
        values = db.subscribe("kv.get", "t", "k")
        assert await anext(values) is None
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(anext(values), 0.01)
        await db.put("t", "k", "1")
        assert await anext(values) == b"1"
        asyncio.get_running_loop().call_soon(values.close)
        assert [value async for value in values] == []

    run(test)


def test_loops_that_have_ended_leave_no_descriptors(server):
    db = asyncio.run(splinter_db.connect_async(server.address))

    def descriptors_after(loops):
        for _ in range(loops):
            asyncio.run(db.ping())
        gc.collect()
        return len(os.listdir("/proc/self/fd"))

    assert descriptors_after(1) >= descriptors_after(50)
