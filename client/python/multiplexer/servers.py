"""A backend on one thread, for quick handlers."""

import builtins
import faulthandler
import math
import pickle
import sys
import threading
from collections.abc import Callable, Iterable
from types import TracebackType
from typing import IO, Any

from multiplexer._client import KeyFilters, OnAcknowledged, OnLoss, OnSent, OnSnapshot, Way, checked_endpoint
from multiplexer._messages import MessageT, Payload, parse_message
from multiplexer._native import CLOSE_FLUSH_SECONDS, DEFAULT_DRAIN_SECONDS, DEFAULT_TIMEOUT, ConnectionWrapper, Receipt
from multiplexer._outcomes import BackendError, Confirmed, MultiplexerRelatedException, OperationTimedOut
from multiplexer._server import Server, error_payload, format_exception, peer_type_of
from multiplexer.clients import BasicClient
from multiplexer.endpoints import Endpoint
from multiplexer.multiplexer_constants import types
from multiplexer.Multiplexer_pb2 import MultiplexerMessage, Routing
from multiplexer.mxclient import TimeoutTicker
from multiplexer.options import ClientOptions

__all__ = ["BackendError", "BaseMultiplexerServer", "Confirmed", "MultiplexerPeer", "MultiplexerRelatedException",
           "MultiplexerServer", "format_exception"]

_LAST_RESERVED, _REQUEST_RECEIVED = types.MAX_MULTIPLEXER_META_PACKET, types.REQUEST_RECEIVED


class MultiplexerPeer:
    """A peer with its client as `conn`. Its peer type is `type`, or else `multiplexer_client_type`."""

    multiplexer_client_type: int | None = None

    def __init__(self, addresses: Iterable[Endpoint], type: int | None = None, *, on_loss: OnLoss | None = None,
                 on_snapshot: OnSnapshot | None = None, options: ClientOptions | None = None) -> None:
        self.type = peer_type_of(self, type)
        self._unconnected = [checked_endpoint(each) for each in addresses]
        self.conn = BasicClient(self.type, on_loss=on_loss, on_snapshot=on_snapshot, options=options)

    def _start_connecting(self) -> list[ConnectionWrapper]:
        endpoints, self._unconnected = self._unconnected, []
        return [self.conn.async_connect(each) for each in endpoints]

    def connect(self) -> None:
        """Connects to all brokers at once, and waits 10 s at most. Only the first call does anything."""
        left = TimeoutTicker(DEFAULT_TIMEOUT)
        for attempt in self._start_connecting():
            self.conn.wait_for_connection(attempt, left())

    def set_key_filters(self, filters: KeyFilters, on_acknowledged: OnAcknowledged | None = None) -> None:
        """As on a client. The callback runs once the requests that came before are handled."""
        self.conn.set_key_filters(filters, on_acknowledged)


class BaseMultiplexerServer(MultiplexerPeer, Server):
    """Derive from it, override `handle_message`, and call `serve_forever`. Nothing is read while a handler runs."""

    def __init__(self, addresses: Iterable[Endpoint], type: int | None = None, drain_routing: Routing | None = None, *,
                 on_loss: OnLoss | None = None, on_snapshot: OnSnapshot | None = None,
                 options: ClientOptions | None = None) -> None:
        MultiplexerPeer.__init__(self, addresses, type, on_loss=on_loss, on_snapshot=on_snapshot, options=options)
        Server.__init__(self, self.conn, drain_routing)
        self.last_mxmsg: MultiplexerMessage | None = None
        self._native = self.conn._native
        self._native.expect_receives()
        self._receipt: Receipt | None = None
        self._answered = False
        self._handler_raised = False
        self._serving_thread: int | None = None
        self._stall: tuple[float, IO[Any] | int] | None = None

    @property
    def last_connwrap(self) -> ConnectionWrapper | None:
        """The connection that `last_mxmsg` came on. Both are None outside a handler."""
        return None if self._receipt is None else self._receipt.connection

    def handle_message(self, mxmsg: MultiplexerMessage) -> None:
        """Override this. It answers with `send_message`, or says `no_response`."""
        raise NotImplementedError(f"{self.__class__.__name__} does not override handle_message()")

    def serve_forever(self, poll: float = 1.0, drain_seconds: float = DEFAULT_DRAIN_SECONDS,
                      stall_seconds: float | None = None, stall_file: IO[Any] | int | None = None) -> None:
        """Connects, serves until `stop` or the end of a drain, and closes.

        A handler or `periodic_task` that takes over `stall_seconds` has every thread's stack written to `stall_file`.
        """
        self._drain_seconds = drain_seconds
        self._stall = (stall_seconds, sys.stderr if stall_file is None else stall_file) if stall_seconds else None
        self._serving_thread = threading.get_ident()
        try:
            self._start_connecting()
            while self.working and not (self._drain_start is not None and self._drain_is_over()):
                self._step(poll if self._drain_start is None else self._next_wait(poll))
                self.periodic_task() if self._stall is None else self._watched(self.periodic_task)
            if self.working:
                self.conn.refuse_arrivals()
            while self.working and self.conn.has_incoming_messages():
                self._step(0)
        finally:
            self._serving_thread = None
            self.close()

    def loop_iter(self, timeout: float = -1) -> None:
        """Handles one message, or raises OperationTimedOut."""
        arrival = self._native.receive(timeout, self._serving_thread is not None and self._receipt is None)
        if arrival is None:
            raise OperationTimedOut("no message came in time")
        try:
            mxmsg, receipt = arrival
            self._dispatch(mxmsg, receipt) if self._stall is None else self._watched(self._dispatch, mxmsg, receipt)
        except BaseException:
            self._handler_raised = True
            raise

    def send_message(self, *, message: Payload = b"", multiplexer: Way | None = None, flush: bool = False,
                     timeout: float = DEFAULT_TIMEOUT, callback: OnSent | None = None, **fields: Any) -> int:
        """As on a client. In a handler it is the reply, unless `to`, `references` and `multiplexer` say otherwise."""
        sent = self._native.send_message(message, fields, multiplexer, timeout, True if flush else False, callback,
                                         self._receipt)
        if self.last_mxmsg is not None and not self._answered:
            if not fields and isinstance(message, MultiplexerMessage):
                fields = {"type": message.type, "references": message.references or self.last_mxmsg.id}
            self._answered = (fields["type"] != _REQUEST_RECEIVED
                              and ("references" not in fields or fields["references"] == self.last_mxmsg.id))
        return sent

    def send_pickle(self, data: object, type: int = types.PICKLE_RESPONSE, **keywords: Any) -> int:
        """`send_message` of a pickle."""
        return self.send_message(message=pickle.dumps(data), type=type, **keywords)

    def no_response(self) -> None:
        """Says that the message in hand needs no reply."""
        self._answered = True

    def notify_start(self) -> None:
        """Tells the requester that its request is being worked on. It must come before the reply."""
        if self._answered:
            raise AssertionError("notify_start() must come before the reply")
        self.send_message(type=_REQUEST_RECEIVED)

    def report_error(self, message: Payload = "", type: int = types.BACKEND_ERROR, flush: bool = False,
                     **keywords: Any) -> int:
        """Answers with an error, which the requester raises as BackendError."""
        return self.send_message(message=error_payload(message), type=type, flush=flush, **keywords)

    def send_backend_error(self, exc: BaseException, trace: TracebackType | None = None) -> int:
        """`report_error` with the exception's traceback."""
        return self.report_error(format_exception(exc, trace))

    def parse_message(self, type: builtins.type[MessageT], mxmsg: MultiplexerMessage | None = None) -> MessageT:
        """The payload of `mxmsg`, or of the message in hand, as a protobuf message of that class."""
        return parse_message(type, self._payload_of(mxmsg))

    def parse_pickle(self, mxmsg: MultiplexerMessage | None = None) -> Any:
        """That payload, unpickled. This can run any code, so trust every peer that may send the type."""
        return pickle.loads(self._payload_of(mxmsg))

    @property
    def query_id(self) -> int:
        """Of the request in hand: an id that both attempts of a query share, or 0 for an event."""
        return 0 if self._receipt is None else self._receipt.query_id

    def time_left(self) -> float:
        """How long the sender of the request in hand will wait for this attempt; infinite if it does not say."""
        return math.inf if self._receipt is None else self._receipt.time_left()

    def close(self, timeout: float = CLOSE_FLUSH_SECONDS) -> None:
        """Refuses what it will not handle, writes the last replies and closes.

        While another thread serves, this is `stop`, and that thread closes.
        """
        self.stop()
        if not self.conn.orphaned():
            if self._is_served_elsewhere():
                return
            self.conn.refuse_arrivals()
            self.conn.refuse_unread()
        self.conn.shutdown(timeout)

    def _payload_of(self, mxmsg: MultiplexerMessage | None) -> bytes:
        chosen = self.last_mxmsg if mxmsg is None else mxmsg
        if chosen is None:
            raise RuntimeError("no message is being handled")
        return chosen.message

    def _is_served_elsewhere(self) -> bool:
        return self._serving_thread not in (None, threading.get_ident())

    def _wake(self) -> None:
        self._native.nudge()

    def _announce_drain(self) -> None:
        if not self._is_served_elsewhere():
            super()._announce_drain()

    def _drain_is_over(self) -> bool:
        if not self._drain_announced:
            self._announce_drain()
        return self.drained()

    def _step(self, timeout: float) -> None:
        self._handler_raised = False
        try:
            self.loop_iter(timeout)
        except OperationTimedOut:
            if self._handler_raised:
                raise

    def _watched(self, function: Callable[..., object], *arguments: object) -> None:
        assert self._stall is not None
        faulthandler.dump_traceback_later(self._stall[0], file=self._stall[1])
        try:
            function(*arguments)
        finally:
            faulthandler.cancel_dump_traceback_later()

    def _dispatch(self, mxmsg: MultiplexerMessage, receipt: Receipt) -> None:
        outer = self.last_mxmsg, self._receipt, self._answered
        self.last_mxmsg, self._receipt, self._answered = mxmsg, receipt, False
        processed = False
        try:
            if mxmsg.type > _LAST_RESERVED:
                self.handle_message(mxmsg)
                if not self._answered:
                    self._note_unanswered(mxmsg)
            else:
                self._take_reserved(mxmsg, receipt)
            processed = True
        except Exception as error:
            self._fail(error, mxmsg)
            if not self.on_handler_exception(error):
                raise
        finally:
            self.last_mxmsg, self._receipt, self._answered = outer
            if mxmsg.confirmation:
                self.conn.confirm(mxmsg, Confirmed.PROCESSED if processed else Confirmed.FAILED)

    def _fail(self, error: Exception, mxmsg: MultiplexerMessage) -> None:
        # An error in answer to a search would pass for an offer to take the request.
        answered = self._answered or mxmsg.type <= _LAST_RESERVED
        self._report(error, mxmsg, answered, lambda: self.report_error(str(error)))

    def _take_reserved(self, mxmsg: MultiplexerMessage, receipt: Receipt) -> None:
        is_search = mxmsg.type == types.BACKEND_FOR_PACKET_SEARCH
        self._native.answer_probe(receipt, mxmsg.message,
                                  is_search and bool(self.should_respond_to_backend_for_packet_search()))


class MultiplexerServer(BaseMultiplexerServer):
    """A backend for pickles: override `process_pickle`. Unpickling can run any code, so trust every sender."""

    def process_pickle(self, data: Any) -> object:
        """Gets a request's data, and returns the reply's."""
        raise NotImplementedError(f"{self.__class__.__name__} does not override process_pickle()")

    def handle_message(self, mxmsg: MultiplexerMessage) -> None:
        result = self.process_pickle(self.parse_pickle(mxmsg))
        if mxmsg.references:
            self.no_response()
        else:
            self.send_pickle(result)
