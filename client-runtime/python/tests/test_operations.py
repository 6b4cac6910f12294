"""Each operation, by the blocking client and by the one for asyncio."""

import asyncio
import inspect
from datetime import timedelta

import pytest
from harness import free_address, wait_until

import splinter_db
from splinter_db import Row, Table, errors


@pytest.fixture(params=["blocking", "asyncio"])
def either(request, server):
    """A client, and a function that gives the outcome of one of its operations."""
    if request.param == "blocking":
        with splinter_db.connect(server.address) as db:
            yield db, lambda outcome: list(outcome) if inspect.isgenerator(outcome) else outcome
        return

    async def finish(outcome):
        return [row async for row in outcome] if inspect.isasyncgen(outcome) else await outcome

    # Each operation has a loop of its own, as under repeated `asyncio.run`.
    db = asyncio.run(splinter_db.connect_async(server.address))
    yield db, lambda outcome: asyncio.run(finish(outcome))
    asyncio.run(db.close())


def test_records(either):
    db, done = either
    assert done(db.ping()) is None
    assert done(db.put("t", "key", b"value")) is None
    assert done(db.get("t", b"key")) == b"value"
    done(db.multiput("t", {"a": "1", "b": b""}))
    assert done(db.multiget("t", ["b", "c", "a"])) == [b"", None, b"1"]
    assert [done(db.delete("t", "a")) for _ in range(2)] == [True, False]
    done(db.put("t", "brief", "x", ttl=timedelta(milliseconds=1)))
    done(db.put("t", "lasting", "x", ttl=3600))
    wait_until(lambda: done(db.get("t", "brief")) is None)
    assert sorted(done(db.scan("t"))) == [(b"b", b""), (b"key", b"value"), (b"lasting", b"x")]


def test_ranges_and_tables(either):
    db, done = either
    done(db.order_table("t"))
    for group in "abc":
        done(db.multiput("t", [((group, n), str(n)) for n in range(1000)]))
    assert done(db.tables()) == [Table("t", 3000, True)]
    b = db.range("t").prefix(("b",))
    assert done(b.count()) == 1000
    assert [row.parts for row in done(b.rev().skip(1).limit(2).all())] == [("b", 998), ("b", 997)]
    assert done(db.range("t").after(("a",)).before(("b", 3)).count()) == 3
    assert done(db.range("t").from_(("b", 999)).through(("c",)).count()) == 1001
    assert done(b.first()) == Row(done(b.first()).key, b"0")
    assert done(b.prefix(("z",)).first()) is None
    keys = [(group, n) for group in "abc" for n in range(1000)]
    assert [row.parts for row in done(db.range("t").scan())] == keys
    assert len(done(db.scan("t"))) == 3000
    with pytest.raises(splinter_db.NeedsForceError):
        done(db.drop_table("t"))
    assert done(db.drop_table("t", force=True)) == 3000


def test_a_call_runs_where_it_is_placed(either):
    db, done = either
    assert done(db.invoke("kv.increment", "t", "n", 1)) == 1
    for total, place in [(2, "client"), (3, "server")]:
        report = done(db.invoke_with_report("kv.increment", "t", "n", 1, placement=place))
        assert report == splinter_db.Report(total, place, pushed_back=False, aborts=0)
    with pytest.raises(ValueError, match="nowhere"):
        done(db.invoke("kv.increment", "t", "n", 1, placement="nowhere"))


def test_install(either, server, sample):
    db, done = either
    server.run("ext", "remove", "sample")
    with pytest.raises(splinter_db.NotFoundError):
        done(db.invoke("sample.nested", ([], {}, [])))
    assert [done(db.install(sample.read_bytes())) for _ in range(2)] == [True, False]
    assert done(db.invoke("sample.nested", ([], {}, []))) == ([], {}, [])


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (("sample.refuse", 7), splinter_db.FunctionError, "not today"),
        (("sample.give_up",), splinter_db.PanicError, "it cannot be done"),
        (("sample.recurse", 2**40), splinter_db.LimitError, "stack"),
        (("sample.load", "seven"), splinter_db.BadArgumentsError, "id"),
        (("sample.load", -1), splinter_db.BadArgumentsError, "id"),
        (("sample.absent",), splinter_db.NotFoundError, "absent"),
        (("absent.load",), splinter_db.NotFoundError, "absent"),
    ],
)
def test_a_failed_call_raises_its_kind_and_has_no_effect(placed, call, error, words):
    with pytest.raises(error, match=words) as raised:
        placed.invoke(*call)
    assert not raised.value.may_have_taken_effect
    assert raised.value.code == (7 if error is splinter_db.FunctionError else None)
    assert placed.tables() == []


def test_a_result_of_another_type_says_that_the_call_took_effect(db):
    with pytest.raises(splinter_db.BadResultError, match="expected str") as raised:
        db.invoke("kv.increment", "t", "n", 1, returns=str)
    assert raised.value.may_have_taken_effect
    assert db.get("t", "n") == b"1"


def test_every_kind_of_error_is_exported():
    assert {it.__name__ for it in errors.Error.__subclasses__()} < set(splinter_db.__all__)


def test_an_absent_server_is_a_connection_error():
    with pytest.raises(ConnectionError) as raised:
        splinter_db.connect(free_address())
    assert raised.value.kind == "unreachable"


def test_a_closed_client_refuses_operations(either):
    db, done = either
    other = db.with_timeout(5)
    done(db.close())
    with pytest.raises(splinter_db.CancelledError, match="closed"):
        done(other.ping())


def test_a_subscription_gives_each_new_result(db):
    with db.subscribe("kv.get", "t", "k", returns=bytes | None) as values:
        assert next(values) is None
        with pytest.raises(TimeoutError):
            values.next(timeout=0.01)
        db.put("t", "k", "1")
        assert next(values) == b"1"
    assert list(values) == []
    with pytest.raises(splinter_db.Error, match="read.only"):
        next(db.subscribe("kv.increment", "t", "n", 1))
