"""Dataclasses, enums and other types, as the plain values that calls take and give."""

import dataclasses
import enum
import functools
import types
import typing
from collections import abc
from collections.abc import Callable
from typing import Any, TypeVar, overload

from . import _native
from .errors import BadResultError

T = TypeVar("T")
Converter = Callable[[Any], Any]


def simplify(value: Any) -> object:
    """Turns a value that the native module does not know into one that is closer to those."""
    if isinstance(value, enum.Enum):
        return value.value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        items = ((field, getattr(value, field.name)) for field in dataclasses.fields(value))
        return {
            _encoded_name(field): item
            for field, item in items
            if item is not None or not field.metadata.get("omit_none")
        }
    if isinstance(value, memoryview) and value.format not in "Bc":
        return value.tolist()
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    if isinstance(value, abc.Mapping):
        return dict(value)
    if isinstance(value, abc.Set | abc.Sequence):
        return list(value)
    # NumPy's arrays and numbers have this.
    if hasattr(type(value), "tolist"):
        return value.tolist()
    raise TypeError(f"a function cannot take a value of type {type(value).__qualname__}")


def _encoded_name(field: "dataclasses.Field[Any]") -> str:
    return str(field.metadata.get("name", field.name))


def _expect(value: Any, *kinds: type) -> Any:
    if type(value) not in kinds:
        raise ValueError(f"expected {kinds[0].__name__}, not {type(value).__name__}")
    return value


def _items(value: Any) -> Any:
    # A sequence of small integers may be encoded as bytes.
    return _expect(value, list, tuple, bytes)


_PLAIN: dict[object, Converter] = {
    Any: lambda value: value,
    object: lambda value: value,
    None: lambda value: _expect(value, types.NoneType),
    types.NoneType: lambda value: _expect(value, types.NoneType),
    bool: lambda value: _expect(value, bool),
    int: lambda value: _expect(value, int),
    float: lambda value: float(_expect(value, float, int)),
    str: lambda value: _expect(value, str),
    bytes: lambda value: b"" if value == [] else _expect(value, bytes),
}

_COLLECTIONS: dict[object, Converter] = {
    list: list,
    abc.Sequence: list,
    set: set,
    frozenset: frozenset,
}


def _compile(hint: Any, seen: dict[type, Converter]) -> Converter:
    """A function that makes a plain value into a `hint`, or else raises `ValueError`."""
    origin, parts = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin in _PLAIN:
        return _PLAIN[origin]
    if origin is typing.Literal:
        return functools.partial(_to_literal, parts)
    if origin is typing.Annotated:
        return _compile(parts[0], seen)
    if isinstance(hint, typing.NewType):
        return _compile(hint.__supertype__, seen)
    if isinstance(origin, enum.EnumMeta):
        return origin
    if isinstance(origin, type) and dataclasses.is_dataclass(origin):
        return seen.get(origin) or _compile_dataclass(origin, seen)
    inner = [_compile(part, seen) for part in parts if part is not ...]
    if origin in (typing.Union, types.UnionType):
        return functools.partial(_to_union, [typing.get_origin(it) or it for it in parts], inner)
    if origin is tuple and parts and parts[-1] is not ...:
        return functools.partial(_to_tuple, inner)
    if origin in (dict, abc.Mapping):
        keys, values = inner or [_PLAIN[Any]] * 2
        return lambda it: {keys(key): values(value) for key, value in _expect(it, dict).items()}
    if collect := tuple if origin is tuple else _COLLECTIONS.get(origin):
        item = inner[0] if inner else _PLAIN[Any]
        return lambda value: collect(map(item, _items(value)))
    raise TypeError(f"a result cannot be made into {hint!r}")


def _to_literal(choices: tuple[object, ...], value: Any) -> Any:
    if not any(type(value) is type(choice) and value == choice for choice in choices):
        raise ValueError(f"expected one of {choices!r}")
    return value


def _to_union(kinds: list[object], choices: list[Converter], value: Any) -> Any:
    reasons = []
    # The value's own type comes first, so that `float | int` rounds no integer.
    pairs = sorted(zip(kinds, choices, strict=True), key=lambda it: it[0] is not type(value))
    for _, choice in pairs:
        try:
            return choice(value)
        except ValueError as error:
            reasons.append(str(error))
    raise ValueError(", or ".join(reasons))


def _to_tuple(items: list[Converter], value: Any) -> Any:
    if len(_items(value)) != len(items):
        raise ValueError(f"expected {len(items)} items, not {len(value)}")
    return tuple(item(part) for item, part in zip(items, value, strict=True))


def _compile_dataclass(cls: Any, seen: dict[type, Converter]) -> Converter:
    fields: list[tuple[str, str, Converter]] = []

    def convert(value: Any) -> Any:
        entries, given = _expect(value, dict), {}
        for name, encoded_name, converter in fields:
            if encoded_name in entries:
                try:
                    given[name] = converter(entries[encoded_name])
                except ValueError as error:
                    raise ValueError(f"{cls.__name__}.{name}: {error}") from None
        try:
            return cls(**given)
        except TypeError as error:
            raise ValueError(error) from None

    # The fields come afterwards, since they may refer to the class itself.
    seen[cls] = convert
    hints = typing.get_type_hints(cls)
    for field in dataclasses.fields(cls):
        if field.init:
            fields.append((field.name, _encoded_name(field), _compile(hints[field.name], seen)))
    return convert


@functools.lru_cache(maxsize=1024)
def _compiled(hint: Any, _text: str) -> Converter:
    return _compile(hint, {})


def _converter(hint: Any) -> Converter:
    # Unions that differ only in their order are equal, but are not written alike.
    return _compiled(hint, "" if type(hint) is type else repr(hint))


def result_converter(hint: Any) -> Converter:
    """Get it before the call, so that a type which cannot be used is refused with no effect."""
    if hint is Any:
        return _PLAIN[Any]
    converter = _converter(hint)

    def convert(result: Any) -> Any:
        try:
            return converter(result)
        except Exception as error:
            message = f"the call took effect, but its result has another type: {error}"
            raise BadResultError(message) from error

    return convert


def encode(value: object) -> bytes:
    """The bytes that a function's `put_as` would store for a value."""
    return _native.encode(value)


@overload
def decode(data: bytes, returns: type[T]) -> T: ...
@overload
def decode(data: bytes, returns: object = ...) -> Any: ...
def decode(data: bytes, returns: Any = Any) -> Any:
    """The value that a function's `get_as` would read. It raises `ValueError` if there is none."""
    return _converter(returns)(_native.decode(data))
