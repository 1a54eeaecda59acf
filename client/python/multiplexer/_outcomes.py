"""The exceptions and the enums, which the native module looks up here."""

import enum


class MultiplexerClientError(Exception):
    """A call of a client failed."""


class NotConnected(MultiplexerClientError):
    """No connection is live, a pinned lane's is gone, or the client was shut down."""


class UsedAfterFork(NotConnected):
    """A client, lane or connection from before a fork was used in the child."""


class OperationTimedOut(MultiplexerClientError):
    """The time ran out."""


class OperationFailed(MultiplexerClientError):
    """No backend takes the request."""


class MultiplexerRelatedException(Exception):
    """The base of the errors that another peer reports."""


class MultiplexerClientException(MultiplexerRelatedException):
    """Such an error, as a client hears of it."""


class BackendError(MultiplexerClientException):
    """The backend answered with BACKEND_ERROR. `args[0]` is that payload, as bytes."""


class DropReason(enum.IntEnum):
    """Why a client gave up on a message."""

    NO_ROOM = 0
    NO_CONNECTION = 1
    CONNECTION_LOST = 2
    SHUT_DOWN = 3
    NOT_CONFIRMED = 4
    FAILED = 5


class Confirmed(enum.IntEnum):
    """What a consumer made of a confirmed send. One that it REFUSED goes to another consumer, and FAILED is final."""

    PROCESSED = 0
    REFUSED = 1
    FAILED = 2
