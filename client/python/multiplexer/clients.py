"""SyncClient: a client for a program on one thread."""

import pickle
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, TypeVar

from multiplexer import mxclient
from multiplexer._client import OnDrop, OnLoss, OnSnapshot, check_pickle_query, checked_endpoint
from multiplexer._native import CLOSE_FLUSH_SECONDS, DEFAULT_TIMEOUT, ConnectionWrapper, Lane
from multiplexer._outcomes import BackendError, DropReason, MultiplexerClientException, MultiplexerRelatedException
from multiplexer.endpoints import Endpoint
from multiplexer.multiplexer_constants import types
from multiplexer.Multiplexer_pb2 import MultiplexerMessage
from multiplexer.options import ClientOptions

__all__ = ["BackendError", "BasicClient", "Client", "DropReason", "Lane", "MultiplexerClientException",
           "MultiplexerRelatedException", "MxClient", "SyncClient"]

_SyncT = TypeVar("_SyncT", bound="SyncClient")


class BasicClient(mxclient.Client):
    """Adds pickles, and raises BackendError where a query or `receive_message` meets a BACKEND_ERROR."""

    _raises_backend_error: ClassVar[bool] = True

    def receive_message(self, timeout: float = -1, *,
                        end_on_acknowledgement: bool = False) -> tuple[MultiplexerMessage, ConnectionWrapper]:
        """The next message and its connection. Raises OperationTimedOut or BackendError."""
        arrival = super().receive_message(timeout, end_on_acknowledgement=end_on_acknowledgement)
        if arrival[0].type == types.BACKEND_ERROR:
            raise BackendError(arrival[0].message)
        return arrival

    def query_pickle(self, data: object, type: int, timeout: float = DEFAULT_TIMEOUT, **keywords: Any) -> Any:
        """Asks with a pickle, and unpickles the reply. That can run any code, so trust every backend of the type."""
        check_pickle_query(keywords)
        return pickle.loads(self.query(pickle.dumps(data), type, timeout, **keywords).message)

    def send_pickle(self, data: object, **keywords: Any) -> int:
        """`send_message` of a pickle."""
        return self.send_message(pickle.dumps(data), **keywords)


class SyncClient(BasicClient):
    """Connects to each `(host, port)` of `addresses` as a peer of that `type`, which needs `is_passive` in the rules.

    It has no thread: it reads, reconnects and runs callbacks only inside its calls. `on_drop(message_id, reason)` hears
    of each message that it gives up on, `on_loss(notice)` of each gap in what it gets, and `on_snapshot()` that it has
    returned the brokers' retained values.
    """

    def __init__(self, addresses: Iterable[Endpoint], type: int | None = None, *, on_drop: OnDrop | None = None,
                 on_loss: OnLoss | None = None, on_snapshot: OnSnapshot | None = None,
                 options: ClientOptions | None = None) -> None:
        if type is None:
            raise ValueError("a client needs its peer type")
        endpoints = [checked_endpoint(each) for each in addresses]
        super().__init__(type, on_drop=on_drop, on_loss=on_loss, on_snapshot=on_snapshot, options=options)
        # All at once, or the first broker's snapshot would pass for the whole.
        for attempt in [self.async_connect(each) for each in endpoints]:
            self.wait_for_connection(attempt)

    def __enter__(self: _SyncT) -> _SyncT:
        return self

    def __exit__(self, *raised: object) -> None:
        self.shutdown()


Client = SyncClient


class MxClient:
    """Keeps one SyncClient, made at first use. It is for one thread, and knows nothing of forks."""

    def __init__(self, peer_type: int, addresses: Iterable[Endpoint] | Callable[[], Iterable[Endpoint]], *,
                 options: ClientOptions | None = None) -> None:
        self.peer_type = peer_type
        self._addresses = addresses if callable(addresses) else list(addresses)
        self._options = options
        self._client: SyncClient | None = None

    def addresses(self) -> list[Endpoint]:
        """The brokers that the next client will get."""
        return list(self._addresses() if callable(self._addresses) else self._addresses)

    def get(self) -> SyncClient:
        """The client."""
        if self._client is None:
            self._client = SyncClient(self.addresses(), self.peer_type, options=self._options)
        return self._client

    def shutdown(self, timeout: float = CLOSE_FLUSH_SECONDS) -> None:
        """Ends the client, so that the next `get` makes another."""
        client, self._client = self._client, None
        if client is not None:
            client.shutdown(timeout)
