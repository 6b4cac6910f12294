"""One exception for each kind of error."""

import builtins
from typing import ClassVar


class Error(Exception):
    """Why an operation failed."""

    kind: ClassVar[str] = "other"
    """Its name, as the command line's JSON has it."""

    may_have_taken_effect: ClassVar[bool] = False
    """If this is false, nothing was written and the operation can safely be repeated."""

    code: int | None = None
    """The code that a function gave its error."""


class FunctionError(Error):
    """The function returned an error of its own. `code` has its number, if it gave one."""

    kind = "function"


class PanicError(Error):
    """The function panicked."""

    kind = "panic"


class LimitError(Error):
    """The request, or the function that it ran, went past a limit."""

    kind = "limit"


class BadArgumentsError(Error):
    """The arguments do not fit the function's parameters."""

    kind = "bad_arguments"


class NotFoundError(Error):
    """There is no such function, extension or tenant."""

    kind = "not_found"


class InvalidError(Error):
    """A value in the request makes no sense."""

    kind = "invalid"


class UnsupportedError(Error):
    """The server does not know this request."""

    kind = "unsupported"


class UnauthenticatedError(Error):
    """The token is missing, wrong or revoked."""

    kind = "unauthenticated"


class DeniedError(Error):
    """The token lacks a right."""

    kind = "denied"


class OverloadedError(Error):
    """There is no room for the request now; try again later."""

    kind = "overloaded"


class QuotaError(Error):
    """The tenant's quota, or the server's memory limit, does not allow the write."""

    kind = "quota"


class CompileError(Error):
    """An extension's source does not compile."""

    kind = "compile"


class ExistsError(Error):
    """What was to be created exists already."""

    kind = "exists"


class NeedsForceError(Error):
    """The change would break callers or destroy data, and was not forced."""

    kind = "needs_force"


class StorageError(Error):
    """The server's disk is full or has failed."""

    kind = "storage"


class OutcomeUnknownError(Error):
    """Its time ran out, or its session was lost, after the operation had been sent."""

    kind = "outcome_unknown"
    may_have_taken_effect = True


class MovedError(Error):
    """The tenant is on another server of the cluster, and the client could not follow."""

    kind = "moved"


class UnreachableError(Error, ConnectionError):
    """No server could be reached."""

    kind = "unreachable"


class DisconnectedError(Error, ConnectionError):
    """The connection was lost."""

    kind = "disconnected"


class TimeoutError(Error, builtins.TimeoutError):
    """The time allowed ran out."""

    kind = "timeout"


class BadResultError(Error):
    """The call succeeded, but its result does not fit the type that was asked for."""

    kind = "bad_result"
    may_have_taken_effect = True


class CancelledError(Error):
    """The client was closed."""

    kind = "cancelled"


_BY_KIND = {error.kind: error for error in Error.__subclasses__()}


def _of_kind(kind: str, message: str, code: int | None) -> Error:
    error = _BY_KIND.get(kind, Error)(message)
    error.code = code
    return error
