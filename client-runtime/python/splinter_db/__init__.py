"""The smart client for Splinter.

import splinter_db

db = splinter_db.connect("127.0.0.1:7450")
total = db.invoke("counter.add", "visits", 1)
"""

from . import _native
from ._asyncio import AsyncClient, AsyncRange, AsyncSubscription, connect_async
from ._blocking import Client, Range, Subscription, connect
from ._common import Key, Placement, Report, Row, Seconds, Table
from ._values import decode, encode
from .errors import (
    BadArgumentsError,
    BadResultError,
    CancelledError,
    CompileError,
    DeniedError,
    DisconnectedError,
    Error,
    ExistsError,
    FunctionError,
    InvalidError,
    LimitError,
    MovedError,
    NeedsForceError,
    NotFoundError,
    OutcomeUnknownError,
    OverloadedError,
    PanicError,
    QuotaError,
    StorageError,
    TimeoutError,
    UnauthenticatedError,
    UnreachableError,
    UnsupportedError,
)

__version__: str = _native.VERSION

__all__ = [
    "AsyncClient",
    "AsyncRange",
    "AsyncSubscription",
    "BadArgumentsError",
    "BadResultError",
    "CancelledError",
    "Client",
    "CompileError",
    "DeniedError",
    "DisconnectedError",
    "Error",
    "ExistsError",
    "FunctionError",
    "InvalidError",
    "Key",
    "LimitError",
    "MovedError",
    "NeedsForceError",
    "NotFoundError",
    "OutcomeUnknownError",
    "OverloadedError",
    "PanicError",
    "Placement",
    "QuotaError",
    "Range",
    "Report",
    "Row",
    "Seconds",
    "StorageError",
    "Subscription",
    "Table",
    "TimeoutError",
    "UnauthenticatedError",
    "UnreachableError",
    "UnsupportedError",
    "connect",
    "connect_async",
    "decode",
    "encode",
]
