"""ThreadedClient: a client with an io thread, which any number of threads may share."""

import pickle
from collections.abc import Callable, Iterable
from typing import Any, Literal, TypeVar, overload

from multiplexer import _native
from multiplexer._client import ONE, ClientBase, KeyFilters, OnDrop, OnLoss, OnReceived, OnSent, OnSnapshot, Way
from multiplexer._client import check_pickle_query, checked_endpoint, checked_payloads, checked_type, running
from multiplexer._messages import Payload, request_fields
from multiplexer._native import CLOSE_FLUSH_SECONDS, DEFAULT_TIMEOUT, ConnectionWrapper, Lane
from multiplexer._outcomes import BackendError, Confirmed, DropReason, NotConnected, OperationTimedOut, UsedAfterFork
from multiplexer.endpoints import Endpoint
from multiplexer.Multiplexer_pb2 import MultiplexerMessage
from multiplexer.options import ClientOptions

__all__ = ["DEFAULT_TIMEOUT", "BackendError", "Confirmed", "DropReason", "Endpoint", "Lane", "NotConnected",
           "OperationTimedOut", "ThreadedClient", "UsedAfterFork"]

_ThreadedT = TypeVar("_ThreadedT", bound="ThreadedClient")


class ThreadedClient(ClientBase[_native.ThreadedClient]):
    """Connects to each `(host, port)` of `addresses` as a peer of that `type`.

    `on_message(mxmsg)`, or `(mxmsg, connection)` with `with_connection`, gets all that is no query's reply. It and
    every other callback run on the io thread. They may send, start a query with a callback and shut down; a call that
    would wait raises RuntimeError there. What they raise goes to `sys.unraisablehook`.
    """

    def __init__(self, addresses: Iterable[Endpoint], type: int, timeout: float = DEFAULT_TIMEOUT,
                 on_message: Callable[..., object] | None = None, *, with_connection: bool = False,
                 search_policy: Callable[[], object] | None = None, on_drop: OnDrop | None = None,
                 key_filters: KeyFilters | None = None, confirm_after_on_message: bool = True,
                 on_loss: OnLoss | None = None, on_snapshot: OnSnapshot | None = None,
                 options: ClientOptions | None = None) -> None:
        endpoints = [checked_endpoint(each) for each in addresses]
        self.type = checked_type(type, "a peer type")
        super().__init__(_native.ThreadedClient(self.type, options or ClientOptions()), on_drop, on_loss, on_snapshot)
        try:
            if on_message is not None:
                running.add(self)
            self._native.set_handlers(self._guard("on_message", on_message), int(bool(with_connection)),
                                      bool(confirm_after_on_message), self._guard("search_policy", search_policy))
            if key_filters:
                self.set_key_filters(key_filters)
            self._native.connect(endpoints, timeout)
        except BaseException:
            running.discard(self)
            self._native.shutdown(0)
            raise

    def connect(self, endpoint: Endpoint, timeout: float = DEFAULT_TIMEOUT) -> bool:
        """Whether that broker's welcome came in time. If not, the client keeps trying."""
        return self.connect_all([endpoint], timeout) == 1

    def connect_all(self, endpoints: Iterable[Endpoint], timeout: float = DEFAULT_TIMEOUT) -> int:
        """Connects to all at once, and returns how many are connected."""
        return self._native.connect([checked_endpoint(each) for each in endpoints], timeout)

    def send_message(self, message: Payload, multiplexer: Way = ONE, flush: bool = False,
                     timeout: float = DEFAULT_TIMEOUT, callback: OnSent | None = None, **fields: Any) -> int:
        """Sends a payload with `type=` and any other fields, or a whole MultiplexerMessage, and returns its id.

        `flush` waits for the write. `callback` hears 1 for the write, or 0 when the client gives up on the message.
        """
        return self._native.send_message(message, fields, multiplexer, timeout, True if flush else False, callback,
                                         None)

    def send_many(self, payloads: Iterable[Payload], type: int, key: str | None = None,
                  timeout: float = DEFAULT_TIMEOUT) -> None:
        """Sends each payload as an event of that type and key. If one is refused, those before it have been sent."""
        self._native.send_many(checked_type(type, "a message type"), checked_payloads(payloads), key, timeout)

    def send_pickle(self, data: object, **keywords: Any) -> int:
        """`send_message` of a pickle."""
        return self.send_message(pickle.dumps(data), **keywords)

    def flush_all(self, timeout: float = DEFAULT_TIMEOUT) -> bool:
        """Waits until all that was sent is written, or confirmed. False after a loss or at the timeout."""
        return self._native.flush_all(timeout)

    @overload
    def query(self, message: Payload, type: int | None = None, timeout: float = ..., callback: None = None,
              to: int = 0, multiplexer: Way = ..., with_connection: Literal[False] = False,
              on_received: OnReceived | None = None, key: str | None = None, *,
              at_most_once: bool = False) -> MultiplexerMessage: ...

    @overload
    def query(self, message: Payload, type: int | None = None, timeout: float = ..., callback: None = None,
              to: int = 0, multiplexer: Way = ..., *, with_connection: Literal[True],
              on_received: OnReceived | None = None, key: str | None = None,
              at_most_once: bool = False) -> tuple[MultiplexerMessage, ConnectionWrapper]: ...

    @overload
    def query(self, message: Payload, type: int | None = None, timeout: float = ..., *,
              callback: Callable[[Any], object], to: int = 0, multiplexer: Way = ..., with_connection: bool = False,
              on_received: OnReceived | None = None, key: str | None = None, at_most_once: bool = False) -> None: ...

    def query(self, message: Payload, type: int | None = None, timeout: float = DEFAULT_TIMEOUT,
              callback: Callable[[Any], object] | None = None, to: int = 0, multiplexer: Way = ONE,
              with_connection: bool = False, on_received: OnReceived | None = None, key: str | None = None, *,
              at_most_once: bool = False) -> Any:
        """Sends a request and returns its reply. Raises BackendError, OperationFailed, OperationTimedOut, NotConnected.

        With `callback` it returns at once, and that gets the reply or the exception. A request that gets no reply goes
        once more, to a backend found by a search. With `at_most_once` it does so only if it provably reached nobody.
        """
        return self._native.query(message, request_fields(message, type, to, key), multiplexer, timeout,
                                  bool(with_connection), bool(at_most_once), on_received, callback)

    def query_pickle(self, data: object, type: int, timeout: float = DEFAULT_TIMEOUT,
                     callback: Callable[[Any], object] | None = None, **keywords: Any) -> Any:
        """Asks with a pickle, and unpickles the reply. That can run any code, so trust every backend of the type."""
        check_pickle_query(keywords)
        if callback is None:
            return pickle.loads(self.query(pickle.dumps(data), type, timeout, **keywords).message)

        def unpickle(result: MultiplexerMessage | Exception) -> None:
            try:
                outcome = result if isinstance(result, Exception) else pickle.loads(result.message)
            except Exception as error:
                outcome = error
            callback(outcome)

        return self.query(pickle.dumps(data), type, timeout, callback=unpickle, **keywords)

    def pause_receiving(self) -> None:
        """Keeps messages from `on_message`, so that the backlog stays with the brokers. Replies still come."""
        self._native.set_paused(True)

    def resume_receiving(self) -> None:
        """Undoes `pause_receiving`."""
        self._native.set_paused(False)

    def forget_finished_ids(self) -> None:
        """Forgets the queries that have ended, whose late replies then reach `on_message`."""
        self._native.forget_finished_ids()

    def shutdown(self, timeout: float = CLOSE_FLUSH_SECONDS) -> None:
        """Fails the queries, writes what was sent for `timeout` at most, and closes. In a callback it does not wait."""
        running.discard(self)
        self._native.shutdown(timeout)

    def _flush_at_exit(self, timeout: float) -> None:
        self.flush_all(timeout)

    def __enter__(self: _ThreadedT) -> _ThreadedT:
        return self

    def __exit__(self, *raised: object) -> None:
        self.shutdown()
