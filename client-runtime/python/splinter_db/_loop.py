"""Awaiting native operations. Each event loop has one socket that wakes it for all of them."""

import asyncio
import itertools
import socket
import weakref
from typing import Any

from . import _native


class _Bridge:
    """It refers to its loop only while an operation waits, so that both can be collected."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.reader, writer = socket.socketpair()
        # A daemon thread's loop may still be running at exit.
        weakref.finalize(self, self.reader.close).atexit = False
        self.reader.setblocking(False)
        writer.setblocking(False)
        self.bell = _native.Bell(writer)
        self.waiting: dict[int, asyncio.Future[None]] = {}
        self.receiver: asyncio.Task[None] | None = None
        try:
            loop.add_reader(self.reader, self._read)
            self.needs_receiver = False
        except NotImplementedError:
            # The default loop of Windows cannot watch a socket, only receive from it.
            self.needs_receiver = True

    def _read(self) -> None:
        try:
            self.reader.recv(4096)
        except BlockingIOError:
            pass
        self._wake()

    async def receive(self, loop: asyncio.AbstractEventLoop) -> None:
        try:
            # The last receiver may have been cancelled with the byte in its hands.
            self._wake()
            while self.waiting:
                await loop.sock_recv(self.reader, 4096)
                self._wake()
        finally:
            self.receiver = None

    def _wake(self) -> None:
        for number in self.bell.take():
            future = self.waiting.pop(number, None)
            if future is not None and not future.done():
                future.set_result(None)


_bridges: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _Bridge] = (
    weakref.WeakKeyDictionary()
)
_numbers = itertools.count()


async def finish(operation: _native.Operation, *, keep: bool = False) -> Any:
    """The operation's result. Cancelling this cancels the operation, unless it is to be kept."""
    loop = asyncio.get_running_loop()
    bridge = _bridges.get(loop) or _bridges.setdefault(loop, _Bridge(loop))
    number = next(_numbers)
    try:
        while (result := operation.poll(bridge.bell, number)) is operation:
            future = bridge.waiting[number] = loop.create_future()
            if bridge.needs_receiver and bridge.receiver is None:
                bridge.receiver = loop.create_task(bridge.receive(loop))
            await future
        return result
    except BaseException:
        bridge.waiting.pop(number, None)
        if not keep:
            operation.cancel()
        raise
