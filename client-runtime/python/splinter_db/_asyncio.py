"""The client for asyncio."""

from __future__ import annotations

from collections.abc import AsyncIterator, Generator, Iterable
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
from ._loop import finish
from ._values import result_converter
from .errors import Error

if TYPE_CHECKING:
    from typing_extensions import Self


async def connect_async(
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
) -> AsyncClient:
    """As `connect`, for asyncio."""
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
    await finish(session.connect())
    return AsyncClient(session)


class AsyncClient(BaseClient):
    """As `Client`, for asyncio. Cancelling a task cancels the operation that it awaits."""

    async def close(self) -> None:
        """Ends its operations and its connection, for all its handles."""
        self._session.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @overload
    async def invoke(
        self,
        function: str,
        /,
        *arguments: object,
        returns: type[T],
        placement: Placement | None = ...,
        timeout: Seconds | None = ...,
    ) -> T: ...
    @overload
    async def invoke(
        self,
        function: str,
        /,
        *arguments: object,
        returns: object = ...,
        placement: Placement | None = ...,
        timeout: Seconds | None = ...,
    ) -> Any: ...
    async def invoke(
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
        return convert(await finish(self._with(placement, timeout).invoke(function, arguments)))

    @overload
    async def invoke_with_report(
        self,
        function: str,
        /,
        *arguments: object,
        returns: type[T],
        placement: Placement | None = ...,
        timeout: Seconds | None = ...,
    ) -> Report[T]: ...
    @overload
    async def invoke_with_report(
        self,
        function: str,
        /,
        *arguments: object,
        returns: object = ...,
        placement: Placement | None = ...,
        timeout: Seconds | None = ...,
    ) -> Report[Any]: ...
    async def invoke_with_report(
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
        result, *how = await finish(session.invoke_with_report(function, arguments))
        return Report(convert(result), *how)

    @overload
    def subscribe(
        self, function: str, /, *arguments: object, returns: type[T]
    ) -> AsyncSubscription[T]: ...
    @overload
    def subscribe(
        self, function: str, /, *arguments: object, returns: object = ...
    ) -> AsyncSubscription[Any]: ...
    def subscribe(
        self, function: str, /, *arguments: object, returns: Any = Any
    ) -> AsyncSubscription[Any]:
        """The results of a read-only function: the present one, and then each that differs."""
        return AsyncSubscription(
            self._session.subscribe(function, arguments), result_converter(returns)
        )

    async def ping(self) -> None:
        """Makes one round trip."""
        await finish(self._session.ping())

    async def get(self, table: str, key: Key) -> bytes | None:
        """Reads a value."""
        value: bytes | None = await finish(self._session.get(table, key))
        return value

    async def multiget(self, table: str, keys: Iterable[Key]) -> list[bytes | None]:
        """Reads several values at one instant, in the order of their keys."""
        return list(await finish(self._session.multiget(table, listed_keys(keys))))

    async def put(self, table: str, key: Key, value: Data, *, ttl: Seconds | None = None) -> None:
        """Writes a value, which expires after `ttl` or else never."""
        await finish(self._session.put(table, key, value, ttl))

    async def multiput(self, table: str, pairs: Pairs) -> None:
        """Writes several values at one instant."""
        await finish(self._session.multiput(table, listed_pairs(pairs)))

    async def delete(self, table: str, key: Key) -> bool:
        """Removes a key, and tells whether it was there."""
        return bool(await finish(self._session.delete(table, key)))

    def scan(self, table: str) -> AsyncIterator[Row]:
        """A table's records, in no particular order. A scan is no snapshot."""
        return _rows(self._session.scan(table))

    def range(self, table: str) -> AsyncRange:
        """All of an ordered table, to be narrowed and then read."""
        return AsyncRange(self._session.range(table))

    async def tables(self) -> list[Table]:
        """The tenant's tables, by name."""
        return [Table(*table) for table in await finish(self._session.tables())]

    async def order_table(self, table: str) -> None:
        """Makes a table ordered, whether or not it exists, and waits until it is indexed."""
        await finish(self._session.order_table(table))

    async def drop_table(self, table: str, *, force: bool = False) -> int:
        """Removes a table, and returns how many records it had. Without `force` it has none."""
        return int(await finish(self._session.drop_table(table, force)))

    async def install(self, artifact: bytes, *, force: bool = False) -> bool:
        """Installs what `splinter ext build --out` wrote, and tells whether that is a change."""
        return bool(await finish(self._session.install(artifact, force)))


async def _rows(step: _native.Operation | None) -> AsyncIterator[Row]:
    while step is not None:
        rows, step = await finish(step)
        for row in rows:
            yield Row(*row)


class AsyncRange(BaseRange):
    """Some of an ordered table's records. Each method that narrows it gives a new range."""

    async def all(self) -> list[Row]:
        """Its rows, all as of one instant."""
        return [Row(*row) for row in await finish(self._selection.all())]

    async def first(self) -> Row | None:
        """Its first row, if it has one."""
        return next(iter(await self.limit(1).all()), None)

    async def count(self) -> int:
        """How many rows it has, in logarithmic time."""
        return int(await finish(self._selection.count()))

    def scan(self) -> AsyncIterator[Row]:
        """Its rows a page at a time, for a range of any size. A scan is no snapshot."""
        return _rows(self._selection.scan())

    def __await__(self) -> Generator[Any, None, list[Row]]:
        return self.all().__await__()

    async def __aiter__(self) -> AsyncIterator[Row]:
        for row in await self.all():
            yield row


class AsyncSubscription(BaseSubscription, Generic[T]):
    """As `Subscription`. Cancelling the wait for a result, as a timeout does, loses none."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def __aiter__(self) -> AsyncSubscription[T]:
        return self

    async def __anext__(self) -> T:
        step = self._begin_read()
        try:
            if step is not None:
                result: T = self._advance(await finish(step, keep=True))
                return result
        except Error as error:
            self._fail(error)
        finally:
            self._end_read()
        raise StopAsyncIteration
