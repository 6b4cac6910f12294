"""The client whose operations block."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, Generic, overload

from . import _native
from ._common import (
    DEFAULT_ADDRESS,
    BaseClient,
    BaseRange,
    BaseSubscription,
    Data,
    File,
    Key,
    Pairs,
    Placement,
    Report,
    Row,
    Seconds,
    T,
    Table,
    listed_keys,
    listed_pairs,
    new_session,
)
from ._values import result_converter
from .errors import Error, TimeoutError

if TYPE_CHECKING:
    from typing_extensions import Self


def connect(
    address: str | Iterable[str] = DEFAULT_ADDRESS,
    token: str | None = None,
    *,
    tenant: str | None = None,
    tls: bool = False,
    tls_ca: File | None = None,
    tls_server_name: str | None = None,
    placement: Placement = "auto",
    timeout: Seconds | None = None,
    compute_threads: int | None = None,
    embed: Iterable[bytes] = (),
    fetch_code: bool | None = None,
) -> Client:
    """Connects to `HOST:PORT`, or to the first that answers of several.

    Each of `tls`, `tls_ca` and `tls_server_name` turns TLS on. `timeout` is for each operation with
    its retries, and is 30 seconds by default.
    """
    session = new_session(
        address,
        tls_ca,
        placement,
        timeout,
        embed,
        token=token,
        tenant=tenant,
        tls=tls,
        tls_server_name=tls_server_name,
        compute_threads=compute_threads,
        fetch_code=fetch_code,
    )
    session.connect().wait()
    return Client(session)


class Client(BaseClient):
    """A session with a server. Threads may share it, and so may forked processes.

    After a lost connection it makes another and resends what was in flight. Each operation still
    takes effect once.
    """

    def close(self) -> None:
        """Ends its operations and its connection, for all its handles."""
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @overload
    def invoke(
        self,
        function: str,
        /,
        *arguments: object,
        returns: type[T],
        placement: Placement | None = ...,
        timeout: Seconds | None = ...,
    ) -> T: ...
    @overload
    def invoke(
        self,
        function: str,
        /,
        *arguments: object,
        returns: object = ...,
        placement: Placement | None = ...,
        timeout: Seconds | None = ...,
    ) -> Any: ...
    def invoke(
        self,
        function: str,
        /,
        *arguments: object,
        returns: Any = Any,
        placement: Placement | None = None,
        timeout: Seconds | None = None,
    ) -> Any:
        """Calls `extension.function`. With `returns`, the result is made into that type."""
        convert = result_converter(returns)
        return convert(self._with(placement, timeout).invoke(function, arguments).wait())

    @overload
    def invoke_with_report(
        self,
        function: str,
        /,
        *arguments: object,
        returns: type[T],
        placement: Placement | None = ...,
        timeout: Seconds | None = ...,
    ) -> Report[T]: ...
    @overload
    def invoke_with_report(
        self,
        function: str,
        /,
        *arguments: object,
        returns: object = ...,
        placement: Placement | None = ...,
        timeout: Seconds | None = ...,
    ) -> Report[Any]: ...
    def invoke_with_report(
        self,
        function: str,
        /,
        *arguments: object,
        returns: Any = Any,
        placement: Placement | None = None,
        timeout: Seconds | None = None,
    ) -> Report[Any]:
        """As `invoke`, and also tells where the call ran."""
        convert, session = result_converter(returns), self._with(placement, timeout)
        result, *how = session.invoke_with_report(function, arguments).wait()
        return Report(convert(result), *how)

    @overload
    def subscribe(
        self, function: str, /, *arguments: object, returns: type[T]
    ) -> Subscription[T]: ...
    @overload
    def subscribe(
        self, function: str, /, *arguments: object, returns: object = ...
    ) -> Subscription[Any]: ...
    def subscribe(
        self, function: str, /, *arguments: object, returns: Any = Any
    ) -> Subscription[Any]:
        """The results of a read-only function: the present one, and then each that differs."""
        return Subscription(self._session.subscribe(function, arguments), result_converter(returns))

    def ping(self) -> None:
        """Makes one round trip."""
        self._session.ping().wait()

    def get(self, table: str, key: Key) -> bytes | None:
        """Reads a value."""
        value: bytes | None = self._session.get(table, key).wait()
        return value

    def multiget(self, table: str, keys: Iterable[Key]) -> list[bytes | None]:
        """Reads several values at one instant, in the order of their keys."""
        return list(self._session.multiget(table, listed_keys(keys)).wait())

    def put(self, table: str, key: Key, value: Data, *, ttl: Seconds | None = None) -> None:
        """Writes a value, which expires after `ttl` or else never."""
        self._session.put(table, key, value, ttl).wait()

    def multiput(self, table: str, pairs: Pairs) -> None:
        """Writes several values at one instant."""
        self._session.multiput(table, listed_pairs(pairs)).wait()

    def delete(self, table: str, key: Key) -> bool:
        """Removes a key, and tells whether it was there."""
        return bool(self._session.delete(table, key).wait())

    def scan(self, table: str) -> Iterator[Row]:
        """A table's records, in no particular order. A scan is no snapshot."""
        return _rows(self._session.scan(table))

    def range(self, table: str) -> Range:
        """All of an ordered table, to be narrowed and then read."""
        return Range(self._session.range(table))

    def tables(self) -> list[Table]:
        """The tenant's tables, by name."""
        return [Table(*table) for table in self._session.tables().wait()]

    def order_table(self, table: str) -> None:
        """Makes a table ordered, whether or not it exists, and waits until it is indexed."""
        self._session.order_table(table).wait()

    def drop_table(self, table: str, *, force: bool = False) -> int:
        """Removes a table, and returns how many records it had. Without `force` it has none."""
        return int(self._session.drop_table(table, force).wait())

    def install(self, artifact: bytes, *, force: bool = False) -> bool:
        """Installs what `splinter ext build --out` wrote, and tells whether that is a change."""
        return bool(self._session.install(artifact, force).wait())


def _rows(step: _native.Operation | None) -> Iterator[Row]:
    try:
        while step is not None:
            rows, step = step.wait()
            yield from map(Row._make, rows)
    finally:
        if step is not None:
            step.cancel()


class Range(BaseRange):
    """Some of an ordered table's records. Each method that narrows it gives a new range."""

    def all(self) -> list[Row]:
        """Its rows, all as of one instant."""
        return [Row(*row) for row in self._selection.all().wait()]

    def first(self) -> Row | None:
        """Its first row, if it has one."""
        return next(iter(self.limit(1).all()), None)

    def count(self) -> int:
        """How many rows it has, in logarithmic time."""
        return int(self._selection.count().wait())

    def scan(self) -> Iterator[Row]:
        """Its rows a page at a time, for a range of any size. A scan is no snapshot."""
        return _rows(self._selection.scan())

    def __iter__(self) -> Iterator[Row]:
        return iter(self.all())


class Subscription(BaseSubscription, Generic[T]):
    """An iterator over a function's results. A slow reader gets the latest, and not all."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Subscription[T]:
        return self

    def __next__(self) -> T:
        return self.next()

    def next(self, timeout: Seconds | None = None) -> T:
        """The next result. After a `TimeoutError` for this timeout, the subscription goes on."""
        step = self._begin_read()
        try:
            if step is not None and (outcome := step.wait(timeout)) is not step:
                result: T = self._advance(outcome)
                return result
        except Error as error:
            self._fail(error)
        finally:
            self._end_read()
        if self._has_ended:
            raise StopIteration
        raise TimeoutError("the function's result has not changed")
