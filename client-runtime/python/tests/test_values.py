"""Python's values, as arguments, results, keys and records."""

import enum
import math
import random
from dataclasses import dataclass
from typing import Annotated

import numpy
import pytest

import splinter_db


@dataclass
class Line:
    sku: str
    count: int


@dataclass
class Receipt:
    id: int
    lines: list[Line]
    note: str | None


ORDER = {"id": 7, "lines": [{"sku": "tea", "count": 2}], "note": None, "from": (-1, True)}


@pytest.mark.parametrize(
    "scalars",
    [
        (False, 0, 0, 0.0, "", b""),
        (True, -(2**127), 2**128 - 1, -math.inf, "né\0😀", b"\xff\0"),
        (True, 2**63, 2**64, 0.1, "x" * 100_000, bytes(range(256))),
    ],
)
def test_scalars_come_back_equal_and_of_their_types(placed, scalars):
    result = placed.invoke("sample.scalars", scalars)
    assert result == scalars
    assert list(map(type, result)) == list(map(type, scalars))


def test_collections_and_enums_come_back_equal(placed):
    nested = ([[], [1, 2]], {(1, "a"): None, (2, ""): -5}, ["Dot", {"Circle": {"radius": 1.5}}])
    assert placed.invoke("sample.nested", nested) == nested
    assert placed.invoke("sample.nested", ([], {}, [])) == ([], {}, [])


def test_values_that_resemble_plain_ones_are_taken_as_those(db):
    class Figure(enum.Enum):
        DOT = "Dot"

    given = (numpy.array([[1, 2], [3, 4]]), {(numpy.uint8(1), "a"): 2}, {Figure.DOT})
    assert db.invoke("sample.nested", given) == ([[1, 2], [3, 4]], {(1, "a"): 2}, ["Dot"])
    given = [numpy.True_, 1, 2, 3, "a", memoryview(b"ab")]
    assert db.invoke("sample.scalars", given) == (True, 1, 2, 3.0, "a", b"ab")


def test_dataclasses_go_both_ways(placed):
    assert placed.invoke("sample.save", {**ORDER, "lines": [Line("tea", 2)]}) is None
    assert placed.invoke("sample.load", 7) == ORDER
    receipt = Receipt(7, [Line("tea", 2)], None)
    assert placed.invoke("sample.load", 7, returns=Receipt) == receipt
    assert placed.invoke("sample.load", 8, returns=Receipt | None) is None


def test_a_record_that_python_encodes_is_what_a_function_stores(db):
    db.put("notes", (7,), splinter_db.encode(ORDER))
    assert db.invoke("sample.load", 7) == ORDER
    db.invoke("sample.save", {**ORDER, "id": 8})
    assert splinter_db.decode(db.get("notes", (8,)), Receipt) == Receipt(8, [Line("tea", 2)], None)
    with pytest.raises(ValueError):
        splinter_db.decode(splinter_db.encode(ORDER)[:-1])


def test_what_cannot_be_sent_is_refused_with_no_effect(db):
    circle = []
    circle.append(circle)
    for amount, error in [(object(), TypeError), (2**128, OverflowError), (circle, ValueError)]:
        with pytest.raises(error):
            db.invoke("kv.increment", "t", "n", amount)
    with pytest.raises(UnicodeEncodeError):
        db.invoke("kv.increment", "t", "\ud800", 1)
    with pytest.raises(TypeError, match="complex"):
        db.invoke("kv.increment", "t", "n", 1, returns=complex)
    for key in [5, (), ([],), None]:
        with pytest.raises((TypeError, ValueError)):
            db.put("t", key, b"")
    for wrong in [lambda: db.multiput("t", ["ab", "cd"]), lambda: db.multiget("t", b"ab")]:
        with pytest.raises(TypeError, match="expected"):
            wrong()
    assert db.tables() == []


def test_a_union_keeps_a_values_own_type_and_otherwise_takes_its_first_that_fits():
    def through(value, returns):
        return repr(splinter_db.decode(splinter_db.encode(value), returns))

    @dataclass
    class Named:
        sku: str

    assert through(2**60 + 1, float | int) == through(2**60 + 1, int | float) == str(2**60 + 1)
    assert through([], bytes | list[int]) == "[]"
    assert through(1, Annotated[float | None, "a note"]) == "1.0"
    assert through(Line("tea", 1), Line | Named) == repr(Line("tea", 1))
    assert through(Line("tea", 1), Named | Line) == repr(Named("tea"))
    assert through(memoryview(numpy.array([1, 256], "u2")), object) == "[1, 256]"


def test_tuple_keys_sort_as_in_python_and_are_those_of_functions(db):
    draw = random.Random(1)
    keys = {
        (draw.choice(["", "a", "a\0", "b"]), draw.randint(-9, 9) * 7 ** draw.randrange(20))
        for _ in range(300)
    }
    for game, points in keys:
        db.invoke("sample.score", game, points, str(points))
    assert [row.parts for row in db.range("scores")] == sorted(keys)
    assert db.multiget("scores", keys) == [b"%d" % points for _, points in keys]
