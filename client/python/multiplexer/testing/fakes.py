"""Peers for the other side of what is being tested."""

import threading
from collections.abc import Callable, Iterable
from typing import Any, Generic, Protocol, TypeVar

from multiplexer._client import ONE, OnReceived, Way
from multiplexer._messages import Payload
from multiplexer.clients import SyncClient
from multiplexer.endpoints import Endpoint
from multiplexer.Multiplexer_pb2 import MultiplexerMessage
from multiplexer.mxclient import ConnectionWrapper, Lane
from multiplexer.servers import BaseMultiplexerServer
from multiplexer.testing.cluster import Cluster, Mx
from multiplexer.testing.process import wait_until
from multiplexer.threaded_client import ThreadedClient


class Served(Protocol):
    """Either server class."""

    def connect(self) -> None: ...
    def serve_forever(self, *, poll: float, drain_seconds: float) -> None: ...
    def stop(self) -> None: ...
    def close(self) -> None: ...


_ServedT = TypeVar("_ServedT", bound=Served)
_ClientT = TypeVar("_ClientT", SyncClient, ThreadedClient)
_T = TypeVar("_T")
_Matching = Callable[[MultiplexerMessage], object] | None


class BackendThread(Generic[_ServedT]):
    """Makes a server with `factory`, connects it and serves, all on a daemon thread. `error` is what that raised."""

    def __init__(self, factory: Callable[[], _ServedT], poll: float = 0.05, name: str | None = None,
                 drain_seconds: float = 0.0) -> None:
        self.backend: _ServedT | None = None
        self.error: BaseException | None = None
        self._connected = threading.Event()
        self._stopping = False
        self._thread = threading.Thread(target=self._serve, args=(factory, poll, drain_seconds),
                                        name=name or "mx-backend", daemon=True)

    @property
    def running(self) -> bool:
        """Whether its thread lives."""
        return self._thread.is_alive()

    def start(self, timeout: float = 15) -> "BackendThread[_ServedT]":
        """Returns itself once the server is connected."""
        self._thread.start()
        if not self._connected.wait(timeout):
            self._stopping = True
            raise TimeoutError(f"waited {timeout:g} s for {self._thread.name} to connect")
        if self.error is not None:
            raise self.error
        return self

    def stop(self, timeout: float = 10) -> None:
        """Stops the server, and raises what serving raised."""
        if self.backend is not None:
            self.backend.stop()
        if self.running:
            self._thread.join(timeout)
        if self.running:
            raise TimeoutError(f"waited {timeout:g} s for {self._thread.name} to stop")
        if self.error is not None:
            raise self.error

    def __enter__(self) -> "BackendThread[_ServedT]":
        return self if self._connected.is_set() else self.start()

    def __exit__(self, *raised: object) -> None:
        self.stop()

    def _serve(self, factory: Callable[[], _ServedT], poll: float, drain_seconds: float) -> None:
        try:
            self.backend = factory()
            try:
                self.backend.connect()
                self._connected.set()
                if not self._stopping:
                    self.backend.serve_forever(poll=poll, drain_seconds=drain_seconds)
            finally:
                self.backend.close()
        except BaseException as error:
            self.error = error
        self._connected.set()


class _Inbox:
    """Keeps what a peer gets, in `received`."""

    def __init__(self, cluster: Cluster, name: str) -> None:
        self.cluster = cluster
        self.name = name
        self.received: list[MultiplexerMessage] = []
        self._ways: dict[int, Endpoint] = {}  # by the id() of each of those

    def _keep(self, mxmsg: MultiplexerMessage, connection: ConnectionWrapper) -> None:
        self._ways[id(mxmsg)] = connection.endpoint
        self.received.append(mxmsg)

    def messages(self, type: int, matching: _Matching = None) -> list[MultiplexerMessage]:
        """Those of that type which `matching` takes."""
        return [each for each in list(self.received) if each.type == type and (matching is None or matching(each))]

    def wait_for(self, type: int, count: int = 1, timeout: float = 10,
                 matching: _Matching = None) -> list[MultiplexerMessage]:
        """Returns them once there are `count`."""
        wait_until(lambda: len(self.messages(type, matching)) >= count, timeout,
                   f"{count} messages of type {type} at {self.name}", 0.005)
        return self.messages(type, matching)

    def via(self, mxmsg: MultiplexerMessage) -> Mx:
        """The broker that one of them came through."""
        return self.cluster.multiplexer_at(self._ways[id(mxmsg)])

    def arrivals(self, type: int, matching: _Matching = None) -> list[tuple[MultiplexerMessage, Mx]]:
        """Each of `messages` with its broker."""
        return [(each, self.via(each)) for each in self.messages(type, matching)]


class _ScriptedBackend(BaseMultiplexerServer):
    def __init__(self, peer: "FakePeer") -> None:
        super().__init__(peer.endpoints, peer.peer_type)
        self._peer = peer

    def handle_message(self, mxmsg: MultiplexerMessage) -> None:
        assert self.last_connwrap is not None
        self._peer._keep(mxmsg, self.last_connwrap)
        handler, reply_type = self._peer._script.get(mxmsg.type, (lambda request: None, 0))
        reply = handler(mxmsg)
        if reply is None:
            self.no_response()
        elif isinstance(reply, MultiplexerMessage):
            self.send_message(message=reply)
        else:
            self.send_message(message=reply, type=reply_type)

    def on_handler_exception(self, exc: Exception) -> bool:
        self._peer.errors.append(exc)
        return True

    def should_respond_to_backend_for_packet_search(self) -> bool:
        return not self._peer.declining_searches


class FakePeer(_Inbox):
    """A backend on a thread of its own, which keeps what it gets and answers as it was told."""

    def __init__(self, cluster: Cluster, peer_type: int, name: str | None = None,
                 endpoints: Iterable[Endpoint] | None = None) -> None:
        super().__init__(cluster, name or f"fake-peer-{peer_type}")
        self.peer_type = peer_type
        self.endpoints = list(cluster.endpoints if endpoints is None else endpoints)
        self.errors: list[Exception] = []
        self.declining_searches = False
        self._script: dict[int, tuple[Callable[[MultiplexerMessage], Payload | None], int]] = {}
        self._thread: BackendThread[_ScriptedBackend] | None = None

    @property
    def backend(self) -> BaseMultiplexerServer:
        """Its server, once it has started."""
        if self._thread is None or self._thread.backend is None:
            raise RuntimeError(f"{self.name} has not started")
        return self._thread.backend

    @property
    def instance_id(self) -> int:
        """Its id, once it has started."""
        return self.backend.conn.instance_id

    def on(self, request_type: int, handler: "Callable[[MultiplexerMessage], Payload | None]",
           reply_type: int | None = None) -> "FakePeer":
        """Answers that type with what `handler` returns, unless that is None. The reply has the request's type."""
        self._script[request_type] = handler, request_type if reply_type is None else reply_type
        return self

    def reply_with(self, request_type: int, payload: Payload, reply_type: int | None = None) -> "FakePeer":
        """Answers that type with one payload."""
        return self.on(request_type, lambda request: payload, reply_type)

    def start(self, timeout: float = 15) -> "FakePeer":
        """Returns itself once it is connected."""
        if self._thread is None or not self._thread.running:
            self._thread = BackendThread(lambda: _ScriptedBackend(self), name=self.name).start(timeout)
        return self

    def stop(self, timeout: float = 10) -> None:
        """Closes, and raises the first exception of a handler."""
        if self._thread is not None:
            self._thread.stop(timeout)
        if self.errors:
            raise self.errors[0]

    def __enter__(self) -> "FakePeer":
        return self.start()

    def __exit__(self, *raised: object) -> None:
        self.stop()


class _Asker(Generic[_ClientT]):
    __test__ = False  # pytest collects classes by their names
    client: _ClientT

    @property
    def instance_id(self) -> int:
        """Its client's."""
        return self.client.instance_id

    def lane(self, pinned: bool = False, connection: ConnectionWrapper | None = None) -> Lane:
        """As on its client."""
        return self.client.lane(pinned, connection)

    def send(self, payload: Payload, type: int, to: int = 0, flush: bool = True, multiplexer: Way = ONE,
             **keywords: Any) -> int:
        """Sends, waits for the write, and returns the message's id."""
        fields = {"type": type, **({"to": to} if to else {}), **keywords}
        return self.client.send_message(payload, multiplexer=multiplexer, flush=flush, **fields)

    def query(self, payload: Payload, type: int, timeout: float = 10, to: int = 0, multiplexer: Way = ONE,
              with_connection: bool = False, on_received: OnReceived | None = None) -> Any:
        """As on its client."""
        reply = self.client.query(payload, type, timeout, to=to, multiplexer=multiplexer, with_connection=True,
                                  on_received=on_received)
        return reply if with_connection else reply[0]

    def shutdown(self) -> None:
        """Ends its client."""
        self.client.shutdown()

    def __enter__(self: _T) -> _T:
        return self

    def __exit__(self, *raised: object) -> None:
        self.shutdown()


class TestClient(_Asker[SyncClient]):
    """A SyncClient, as `client`, on all of a cluster's brokers."""

    def __init__(self, cluster: Cluster, peer_type: int) -> None:
        self.cluster = cluster
        self.client = SyncClient(cluster.endpoints, peer_type)

    def receive(self, timeout: float = 10) -> MultiplexerMessage:
        """The next message, or OperationTimedOut."""
        return self.client.read_message(timeout)


class ThreadedTestClient(_Asker[ThreadedClient], _Inbox):
    """A ThreadedClient, as `client`, which keeps what it gets."""

    def __init__(self, cluster: Cluster, peer_type: int, name: str | None = None) -> None:
        _Inbox.__init__(self, cluster, name or f"threaded-client-{peer_type}")
        self.client = ThreadedClient(cluster.endpoints, peer_type, on_message=self._keep, with_connection=True)
