"""The client under SyncClient, and what all clients use: exceptions, handles, constants, message functions."""

import contextlib
import math
import time
from collections.abc import Iterable
from typing import Any, ClassVar, Literal, overload

from multiplexer import _native, mxlog
from multiplexer._client import ALL, ONE, ClientBase, OnDrop, OnLoss, OnReceived, OnSent, OnSnapshot, Way
from multiplexer._client import checked_endpoint, checked_payloads, checked_type
from multiplexer._messages import Payload, dict_message, initialize_message, make_message, parse_message, request_fields
from multiplexer._native import (CLOSE_FLUSH_SECONDS, DEFAULT_BATCH_MAX_BYTES, DEFAULT_BATCH_MAX_RECORDS,
                                 DEFAULT_RETRY_AFTER, DEFAULT_TIMEOUT, MAX_BATCH_RECORDS, MAX_KEY_PATTERN_SIZE,
                                 MAX_KEY_SIZE, MAX_MESSAGE_SIZE, MAX_SECONDS, ConnectionWrapper, Lane, PlainMessage)
from multiplexer._outcomes import (Confirmed, DropReason, MultiplexerClientError, NotConnected, OperationFailed,
                                   OperationTimedOut, UsedAfterFork)
from multiplexer.endpoints import Endpoint
from multiplexer.Multiplexer_pb2 import MultiplexerMessage
from multiplexer.options import ClientOptions

__all__ = [
    "CLOSE_FLUSH_SECONDS", "DEFAULT_BATCH_MAX_BYTES", "DEFAULT_BATCH_MAX_RECORDS", "DEFAULT_RETRY_AFTER",
    "DEFAULT_TIMEOUT", "MAX_BATCH_RECORDS", "MAX_KEY_PATTERN_SIZE", "MAX_KEY_SIZE", "MAX_MESSAGE_SIZE", "MAX_SECONDS",
    "Client", "Confirmed", "ConnectionWrapper", "DropReason", "Lane", "MultiplexerClientError", "MultiplexerMessage",
    "NotConnected", "OperationFailed", "OperationTimedOut", "PlainMessage", "TimeoutTicker", "UsedAfterFork",
    "dict_message", "initialize_message", "make_message", "parse_message",
]


class TimeoutTicker:
    """Counts one timeout down over several calls. Calling it gives the seconds left, as a timeout."""

    def __init__(self, timeout: float) -> None:
        self._timeout = 0.0 if math.isnan(timeout) else timeout
        self._start = time.monotonic()

    def __call__(self) -> float:
        return self._timeout if self._timeout < 0 else max(self._timeout - (time.monotonic() - self._start), 0.0)

    def permit(self) -> bool:
        """Whether any time is left."""
        return self() != 0


class Client(ClientBase[_native.SyncClient]):
    """A client that runs only inside its calls, for one thread at a time. Its peer type needs `is_passive`."""

    DEFAULT_TIMEOUT: ClassVar[float] = DEFAULT_TIMEOUT
    message_defaults: dict[str, Any] = {}
    """Fields that `new_message` and `send_message` set unless they are given."""
    _raises_backend_error: ClassVar[bool] = False

    def __init__(self, client_type: int, *, on_drop: OnDrop | None = None, on_loss: OnLoss | None = None,
                 on_snapshot: OnSnapshot | None = None, options: ClientOptions | None = None) -> None:
        native = _native.SyncClient(checked_type(client_type, "a peer type"), options or ClientOptions())
        super().__init__(native, on_drop, on_loss, on_snapshot)
        self._strays = mxlog._Repeats()

    def connect(self, endpoint: Endpoint, timeout: float = DEFAULT_TIMEOUT) -> ConnectionWrapper:
        """Connects and waits for the welcome. A broker that cannot be reached is no error: the client keeps trying."""
        return self._native.connect(checked_endpoint(endpoint), timeout)

    def async_connect(self, endpoint: Endpoint) -> ConnectionWrapper:
        """Starts to connect, and returns at once."""
        return self._native.async_connect(checked_endpoint(endpoint))

    def wait_for_connection(self, connection: ConnectionWrapper, timeout: float = DEFAULT_TIMEOUT) -> bool:
        """Whether that attempt got its welcome in time."""
        return self._native.wait_for_connection(connection, timeout)

    def bind_to_current_thread(self) -> None:
        """Hands the client to this thread, as any call does while no other thread is inside one."""
        self._native.check_process()

    def new_message(self, **fields: Any) -> MultiplexerMessage:
        """An envelope with those fields and `message_defaults`, a fresh `id`, and this client as its `sender`."""
        return super().new_message(**{**self.message_defaults, **fields})

    def send_message(self, message: Payload, *, multiplexer: Way = ONE, flush: bool = False,
                     timeout: float = DEFAULT_TIMEOUT, callback: OnSent | None = None, **fields: Any) -> int:
        """Sends a payload with `type=` and any other fields, or a whole MultiplexerMessage, and returns its id.

        `flush` waits for the write. `callback` hears 1 for the write, or 0 when the client gives up on the message.
        """
        if self.message_defaults and not isinstance(message, MultiplexerMessage):
            fields = {**self.message_defaults, **fields}
        return self._native.send_message(message, fields, multiplexer, timeout, bool(flush), callback, None)

    def event(self, message: Payload, **keywords: Any) -> int:
        """`send_message` through every broker."""
        return self.send_message(message, **{"multiplexer": ALL, **keywords})

    def send_many(self, payloads: Iterable[Payload], type: int, key: str | None = None,
                  timeout: float = DEFAULT_TIMEOUT) -> None:
        """Sends each payload as an event of that type and key. If one is refused, those before it have been sent."""
        self._native.send_many(checked_type(type, "a message type"), checked_payloads(payloads), key, timeout)

    def flush_all(self, timeout: float = DEFAULT_TIMEOUT) -> bool:
        """Waits until all that was sent is written, or confirmed. False after a loss or at the timeout."""
        return self._native.flush_all(timeout)

    @overload
    def query(self, message: Payload, type: int | None = None, timeout: float = ..., to: int = 0,
              multiplexer: Way = ..., with_connection: Literal[False] = False, *, on_received: OnReceived | None = None,
              key: str | None = None, at_most_once: bool = False) -> MultiplexerMessage: ...

    @overload
    def query(self, message: Payload, type: int | None = None, timeout: float = ..., to: int = 0,
              multiplexer: Way = ..., *, with_connection: Literal[True], on_received: OnReceived | None = None,
              key: str | None = None, at_most_once: bool = False) -> tuple[MultiplexerMessage, ConnectionWrapper]: ...

    def query(self, message: Payload, type: int | None = None, timeout: float = DEFAULT_TIMEOUT, to: int = 0,
              multiplexer: Way = ONE, with_connection: bool = False, *, on_received: OnReceived | None = None,
              key: str | None = None, at_most_once: bool = False) -> Any:
        """Sends a request and returns its reply. Raises OperationFailed, OperationTimedOut or NotConnected.

        A request that gets no reply goes once more, to a backend found by a search. With `at_most_once` it does so only
        if it provably reached nobody.
        """
        keeps = getattr(self.handle_drop, "__func__", None) is Client.handle_drop
        return self._native.query(message, request_fields(message, type, to, key), multiplexer, timeout,
                                  bool(with_connection), bool(at_most_once), on_received, self._raises_backend_error,
                                  None if keeps else self.handle_drop)

    def handle_drop(self, mxmsg: MultiplexerMessage, connwrap: ConnectionWrapper | None = None) -> None:
        """Logs a message. An override gets what came before a query's reply, which is otherwise kept for a receive."""
        self._strays.warn(f"dropped message {mxmsg.id} of type {mxmsg.type}: it is not the reply to the query")

    def receive_message(self, timeout: float = -1, *,
                        end_on_acknowledgement: bool = False) -> tuple[MultiplexerMessage, ConnectionWrapper]:
        """The next message and its connection, or OperationTimedOut."""
        arrival = self._native.receive(timeout, bool(end_on_acknowledgement))
        if arrival is None:
            raise OperationTimedOut("no message came in time")
        return arrival[0], arrival[1].connection

    def read_message(self, timeout: float = -1) -> MultiplexerMessage:
        """The next message, or OperationTimedOut."""
        return self.receive_message(timeout)[0]

    def receive_many(self, max_messages: int = 1024, timeout: float = -1) -> list[PlainMessage]:
        """Waits for a message, and returns those that have been read, with no protobuf objects. Empty at the timeout.

        Under `latest` a list is about 5 ms of the program's work, so that its last message is still fresh.
        """
        return self._native.receive_many(max(max_messages, 0), timeout)

    def has_incoming_messages(self) -> bool:
        """Whether a message has been read that no receive has returned."""
        return self._native.has_incoming_messages()

    def refuse_unread(self) -> None:
        """Does to those messages what `refuse_arrivals` does to later ones."""
        self._native.refuse_unread()

    def shutdown(self, timeout: float = CLOSE_FLUSH_SECONDS) -> None:
        """Writes what was sent, for `timeout` at most, and closes the connections."""
        self._native.shutdown(timeout)

    def _flush_at_exit(self, timeout: float) -> None:
        with contextlib.suppress(RuntimeError):  # another thread is inside it, and writes
            self.flush_all(timeout)
