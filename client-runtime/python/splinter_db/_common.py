"""What the blocking client and the one for asyncio share: all that does not wait."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Literal, NamedTuple, TypeVar

from . import _native
from .errors import Error

if TYPE_CHECKING:
    from typing_extensions import Self

DEFAULT_ADDRESS = "127.0.0.1:7450"

T = TypeVar("T")

Data = bytes | bytearray | memoryview | str
Key = Data | tuple[int | float | Data, ...]
Pairs = Mapping[Any, Data] | Iterable[tuple[Key, Data]]
Placement = Literal["auto", "asfp", "server", "client"]
Seconds = float | timedelta
File = str | os.PathLike[str]


@dataclass(frozen=True)
class Report(Generic[T]):
    """A call's result, and how it went."""

    result: T
    ran_on: Literal["server", "client"]
    """Where it ended."""
    pushed_back: bool
    """Whether it began on the server and ended on the client."""
    aborts: int
    """How many of its attempts ended in a conflict."""


class Row(NamedTuple):
    """A record. Its key is the stored bytes, which serve as that key in any operation."""

    key: bytes
    value: bytes

    @property
    def parts(self) -> tuple[Any, ...]:
        """Its key as the tuple that it was written with."""
        return _native.key_parts(self.key)


class Table(NamedTuple):
    """One of a tenant's tables."""

    name: str
    records: int
    is_ordered: bool


def new_session(
    address: str | Iterable[str],
    tls_ca: File | None,
    placement: Placement,
    timeout: Seconds | None,
    embed: Iterable[bytes],
    **options: object,
) -> _native.Session:
    roots = None if tls_ca is None else Path(tls_ca).read_bytes()
    listed = [address] if isinstance(address, str) else list(address)
    if not listed or not all(isinstance(it, str) for it in listed):
        raise TypeError('expected an address such as "127.0.0.1:7450", or a list of those')
    addresses = ",".join(listed)
    session = _native.Session(addresses, {"tls_roots": roots, "embed": list(embed), **options})
    return session.with_options(placement, timeout)


def listed_keys(keys: Iterable[Key]) -> list[Key]:
    if isinstance(keys, Data):
        raise TypeError("expected several keys, not one")
    return list(keys)


def listed_pairs(pairs: Pairs) -> list[tuple[Key, Data]]:
    listed = list(pairs.items() if isinstance(pairs, Mapping) else pairs)
    if any(isinstance(pair, Data) for pair in listed):
        raise TypeError("expected pairs of a key and a value")
    return [(key, value) for key, value in listed]


class BaseClient:
    def __init__(self, session: _native.Session) -> None:
        self._session = session

    def with_placement(self, placement: Placement) -> Self:
        """A handle on the same connection whose calls have another placement."""
        return type(self)(self._session.with_options(placement, None))

    def with_timeout(self, timeout: Seconds) -> Self:
        """A handle on the same connection whose operations have another timeout."""
        return type(self)(self._session.with_options(None, timeout))

    def _with(self, placement: Placement | None, timeout: Seconds | None) -> _native.Session:
        if placement is None and timeout is None:
            return self._session
        return self._session.with_options(placement, timeout)


class BaseRange:
    def __init__(self, selection: _native.Selection) -> None:
        self._selection = selection

    def prefix(self, key: Key) -> Self:
        """Keeps the keys that begin with these parts or, for a lone key, with these bytes."""
        return type(self)(self._selection.prefix(key))

    def from_(self, key: Key) -> Self:
        """Keeps this key and all greater ones.

        Here and in the other bounds, a tuple with fewer parts than the keys stands for all the keys
        that begin with it.
        """
        return type(self)(self._selection.from_(key))

    def after(self, key: Key) -> Self:
        """Keeps the keys that are greater than this one."""
        return type(self)(self._selection.after(key))

    def through(self, key: Key) -> Self:
        """Keeps this key and all lesser ones."""
        return type(self)(self._selection.through(key))

    def before(self, key: Key) -> Self:
        """Keeps the keys that are less than this one."""
        return type(self)(self._selection.before(key))

    def rev(self) -> Self:
        """Begins at the other end. The bounds keep their meaning."""
        return type(self)(self._selection.rev())

    def skip(self, rows: int) -> Self:
        """Passes over this many rows first."""
        return type(self)(self._selection.skip(rows))

    def limit(self, rows: int) -> Self:
        """Gives at most this many rows, after the skipped ones."""
        return type(self)(self._selection.limit(rows))


class BaseSubscription:
    def __init__(self, first: _native.Operation, convert: Callable[[Any], Any]) -> None:
        self._step, self._convert, self._has_ended = first, convert, False
        self._reader = threading.Lock()

    def close(self) -> None:
        """Ends it, also for a thread or a task that is waiting for its next result."""
        self._has_ended = True
        self._step.cancel()

    def _begin_read(self) -> _native.Operation | None:
        """What gives the next result, unless it has ended. `_end_read` must follow."""
        if not self._reader.acquire(blocking=False):
            raise RuntimeError("the subscription is already being read")
        return None if self._has_ended else self._step

    def _end_read(self) -> None:
        self._reader.release()

    def _advance(self, outcome: tuple[Any, _native.Operation]) -> Any:
        result, self._step = outcome
        return self._convert(result)

    def _fail(self, error: Error) -> None:
        """Ends it, and raises the error unless that only says that it was closed."""
        if not self._has_ended:
            self.close()
            raise error
