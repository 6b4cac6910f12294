"""The package's own stubs, and those of `ext stubs`."""

import asyncio
import importlib
import inspect
import subprocess
import sys

import pytest

import splinter_db

PROGRAM = """
import splinter_db
from sample_calls import AsyncSampleClient, SampleClient

calls = SampleClient(splinter_db.connect())
reveal_type(calls.load(1))
reveal_type(next(calls.subscribe_load(1)))
reveal_type(splinter_db.connect().invoke("a.b", returns=int))
calls.load("one")

async def main() -> None:
    reveal_type(await AsyncSampleClient(await splinter_db.connect_async()).spin(1))
"""


def python(folder, *words):
    words = [sys.executable, "-m", *words]
    return subprocess.run(words, cwd=folder, capture_output=True, text=True, check=False)


@pytest.fixture
def stubs(server, tmp_path, monkeypatch):
    (tmp_path / "sample_calls.py").write_text(server.run("ext", "stubs", "sample", "--python"))
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("sample_calls")
    del sys.modules["sample_calls"]


def test_stubs_call_functions_with_dataclasses(stubs, db, server):
    calls = stubs.SampleClient(db)
    order = stubs.Order(id=1, lines=[stubs.Lines(sku="tea", count=2)], note="", from_=(1, False))
    with calls.subscribe_load(1) as orders:
        assert next(orders) is None
        assert calls.save(order) is None
        assert next(orders) == order
    nested = ([[1]], {(1, "a"): None}, ["Dot", {"Circle": stubs.Circle(radius=2.0)}])
    assert calls.nested(nested) == nested
    calls = stubs.AsyncSampleClient(asyncio.run(splinter_db.connect_async(server.address)))
    assert asyncio.run(calls.load(1)) == order


def test_any_name_or_doc_becomes_valid_python(stubs, db):
    awkward = stubs.Awkward(class_=1, a__b___=2, init__=3, int_=4)
    assert stubs.SampleClient(db).lambda_(awkward) == (awkward, None)
    doc = 'Keeps an order. A doc may have "quotes", a \\ and """'
    assert inspect.getdoc(stubs.SampleClient.save) == doc


def test_mypy_checks_calls_through_stubs(stubs, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    checked = python(tmp_path, "mypy", "--strict", "program.py")
    notes = [line.split(": ", 2)[2] for line in checked.stdout.splitlines()[:-1]]
    types = ["sample_calls.Order | None"] * 2 + ["int"] * 2
    assert 'incompatible type "str"; expected "int"' in notes.pop(3)
    assert [note.replace("builtins.", "") for note in notes] == [
        f'Revealed type is "{name}"' for name in types
    ]


def test_the_native_module_is_as_its_stub_says(tmp_path):
    checked = python(tmp_path, "mypy.stubtest", "splinter_db._native")
    assert checked.returncode == 0, checked.stdout
