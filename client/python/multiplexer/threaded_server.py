"""A backend whose handlers run on worker threads, where they may block and query others."""

import builtins
import collections
import contextlib
import pickle
import queue
import threading
from collections.abc import Iterable
from functools import partial
from typing import Any

from multiplexer import mxlog
from multiplexer._client import KeyFilters, OnAcknowledged, OnLoss, OnSent, OnSnapshot, Way
from multiplexer._client import checked_callback, checked_endpoint, running
from multiplexer._messages import MessageT, Payload, parse_message
from multiplexer._native import (CLOSE_FLUSH_SECONDS, DEFAULT_DRAIN_SECONDS, DEFAULT_TIMEOUT, MAX_SECONDS,
                                 MAX_UNREAD_BYTES, ConnectionWrapper, Receipt)
from multiplexer._outcomes import Confirmed, NotConnected
from multiplexer._server import Server, error_payload, format_exception, peer_type_of
from multiplexer.endpoints import Endpoint
from multiplexer.multiplexer_constants import types
from multiplexer.Multiplexer_pb2 import MultiplexerMessage, Routing
from multiplexer.options import ClientOptions
from multiplexer.threaded_client import ThreadedClient

__all__ = ["BaseThreadedMultiplexerServer", "Request"]

_WITH_RECEIPT = 2  # what the native client passes beside each message


class Request:
    """A message in a handler. It may be kept, and answered later from any thread until the server closes."""

    def __init__(self, server: "BaseThreadedMultiplexerServer", mxmsg: MultiplexerMessage, receipt: Receipt) -> None:
        self.server = server
        self.mxmsg = mxmsg
        self.answered = False
        self._receipt = receipt
        self._outcome = Confirmed.PROCESSED
        self._owes_reply = True
        server._under_way.add(id(self))

    @property
    def connection(self) -> ConnectionWrapper:
        """The one that it came on."""
        return self._receipt.connection

    @property
    def client(self) -> ThreadedClient:
        """The server's."""
        return self.server.client

    @property
    def query_id(self) -> int:
        """An id that both attempts of a query share, or 0 for an event."""
        return self._receipt.query_id

    def time_left(self) -> float:
        """How long its sender will wait for this attempt; infinite if it does not say."""
        return self._receipt.time_left()

    def reply(self, message: Payload = b"", *, multiplexer: Way | None = None, flush: bool = False,
              timeout: float = DEFAULT_TIMEOUT, callback: OnSent | None = None, **fields: Any) -> int:
        """Answers the way that the request came, and returns the reply's id. It takes `send_message`'s keywords."""
        sent = self.client._native.send_message(message, fields, multiplexer, timeout, bool(flush), callback,
                                                self._receipt)
        if fields.get("type") != types.REQUEST_RECEIVED:
            self._owes_reply = "references" in fields or fields.get("type", 0) <= types.MAX_MULTIPLEXER_META_PACKET
            self.no_response()
        return sent

    def reply_pickle(self, data: object, type: int = types.PICKLE_RESPONSE, **keywords: Any) -> int:
        """`reply` with a pickle."""
        return self.reply(pickle.dumps(data), type=type, **keywords)

    def report_error(self, message: Payload = "", type: int = types.BACKEND_ERROR, **keywords: Any) -> int:
        """Answers with an error, which the requester raises as BackendError."""
        return self.reply(error_payload(message), type=type, **keywords)

    def no_response(self) -> None:
        """Says that it needs no reply."""
        self.answered = True
        if not self.mxmsg.confirmation:
            self.server._under_way.discard(id(self))

    def notify_start(self) -> None:
        """Tells the requester that its request is being worked on. It must come before the reply."""
        if self.answered:
            raise AssertionError("notify_start() must come before the reply")
        self.reply(type=types.REQUEST_RECEIVED)

    def parse_message(self, type: builtins.type[MessageT]) -> MessageT:
        """The payload as a protobuf message of that class."""
        return parse_message(type, self.mxmsg.message)

    def parse_pickle(self) -> Any:
        """The payload, unpickled. This can run any code, so trust every peer that may send the type."""
        return pickle.loads(self.mxmsg.message)

    def __del__(self) -> None:
        client = self.server._client
        if not client.orphaned():
            if self._owes_reply and self.query_id:
                client._native.let_go(self._receipt)
            if not self.answered:
                self.server._note_unanswered(self.mxmsg)
            client.confirm(self.mxmsg, self._outcome)
        self.server._under_way.discard(id(self))


class BaseThreadedMultiplexerServer(Server):
    """Derive from it, override `handle_message`, and call `serve_forever`.

    One worker handles requests in the order that they came. Beyond `queue_size` waiting requests, or 64 MiB of them,
    the rest stay with the brokers. `on_snapshot()` runs in `serve_forever`, once the retained values are handled.
    """

    multiplexer_client_type: int | None = None

    def __init__(self, addresses: Iterable[Endpoint], type: int | None = None, workers: int = 1, queue_size: int = 1024,
                 decline_searches_when_full: bool = False, timeout: float = DEFAULT_TIMEOUT,
                 drain_routing: Routing | None = None, *, on_loss: OnLoss | None = None,
                 on_snapshot: OnSnapshot | None = None, options: ClientOptions | None = None) -> None:
        if workers < 1:
            raise ValueError("a threaded server needs at least one worker")
        self.type = peer_type_of(self, type)
        self._addresses = [checked_endpoint(each) for each in addresses]
        self._worker_count = workers
        self._queue_size = queue_size
        self._declines_when_full = decline_searches_when_full
        self._timeout = timeout
        self._under_way: set[int] = set()  # the requests that a drain waits for
        self._wakes: queue.SimpleQueue[None] = queue.SimpleQueue()  # a signal handler may put to it
        self._close_lock = threading.RLock()
        self._closed = False

        self._work_ready = threading.Condition()
        # Under it.
        self._queue: collections.deque[tuple[MultiplexerMessage, Receipt]] = collections.deque()
        self._queued_bytes = 0
        self._taken = 0  # requests are numbered as they are queued
        self._in_handlers: list[int] = []  # ascending
        self._callbacks: collections.deque[tuple[int, str, OnAcknowledged | None]] = collections.deque()
        self._workers: list[threading.Thread] = []
        self._workers_left = 0
        self._refused = 0
        self._failure: BaseException | None = None
        self._closing = False
        self._full = False

        if on_snapshot is not None:
            on_snapshot = partial(self._call_after_queue, "on_snapshot", checked_callback("on_snapshot", on_snapshot))
        self._client = ThreadedClient([], self.type, on_loss=on_loss, on_snapshot=on_snapshot, options=options)
        self._native = self._client._native
        super().__init__(self._client, drain_routing)
        self._native.set_handlers(self._take, _WITH_RECEIPT, False, self._answers_search)

    @property
    def client(self) -> ThreadedClient:
        """For the handlers' own queries and sends."""
        if self._closed:
            raise RuntimeError("the server was closed")
        return self._client

    @property
    def instance_id(self) -> int:
        """This peer's id."""
        return self.client.instance_id

    @property
    def pending(self) -> int:
        """How many requests are queued or in a handler."""
        self._native.check_process()
        with self._work_ready:
            return len(self._queue) + len(self._in_handlers)

    @property
    def dropped(self) -> int:
        """How many requests were refused: while closing, or for want of room."""
        return self._refused + self._native.turned_away()

    def handle_message(self, request: Request) -> None:
        """Override this. It runs on a worker, and answers through `request`."""
        raise NotImplementedError(f"{self.__class__.__name__} does not override handle_message()")

    def send_message(self, message: Payload, **keywords: Any) -> int:
        """As on the client: it is never a reply."""
        return self.client.send_message(message, **keywords)

    def set_key_filters(self, filters: KeyFilters, on_acknowledged: OnAcknowledged | None = None) -> None:
        """As on a client. The callback runs in `serve_forever`, once the requests that came before are handled."""
        checked_callback("on_acknowledged", on_acknowledged)
        self.client.set_key_filters(filters, partial(self._call_after_queue, "on_acknowledged", on_acknowledged))

    def connect(self) -> None:
        """Starts the workers, and connects to all brokers at once. Only the first call does anything."""
        self._native.check_may_wait("connect()")
        with self._work_ready:
            if self._closing:
                raise RuntimeError("the server was closed")
            if self._workers:
                return
            running.add(self._client)
            for number in range(self._worker_count):
                worker = threading.Thread(target=self._work, name=f"mx-worker-{number}", daemon=True)
                worker.start()
                self._workers.append(worker)
                self._workers_left += 1
        self._client.connect_all(self._addresses, self._timeout)

    def serve_forever(self, poll: float = 1.0, drain_seconds: float = DEFAULT_DRAIN_SECONDS) -> None:
        """Connects, serves until `stop`, `close` or the end of a drain, and closes."""
        self._native.check_may_wait("serve_forever()")
        self._drain_seconds = drain_seconds
        try:
            if not self._closing:
                self.connect()
            while self.working and not (self.draining and self.drained()):
                self._sleep(self._next_wait(poll))
                if not self._closing:
                    self._run_callbacks()
                    self.periodic_task()
        except NotConnected:
            if not self._closing:  # or else it only met another thread's close()
                raise
        finally:
            self.close()
        failure, self._failure = self._failure, None
        if failure is not None:
            raise failure

    def drained(self) -> bool:
        """Whether no request is pending, and `drain_seconds` are over or all that is under way has ended."""
        if self._drain_timed_out():
            return self.pending == 0
        # In this order, since each can start the next.
        return self._drain_confirmed() and self.pending == 0 and not self._under_way and self._native.finish_own_work()

    def close(self, timeout: float = CLOSE_FLUSH_SECONDS) -> None:
        """Lets the workers finish the queue, refuses what comes meanwhile, and closes. A handler calls `stop`."""
        self._native.check_may_wait("close()")
        if threading.current_thread() in self._workers:
            raise RuntimeError("close() from a handler would wait for itself: use stop()")
        with self._close_lock:
            with self._work_ready:
                self._closing = True
                self._set_full(False)
                self._work_ready.notify_all()
            self.stop()
            for worker in self._workers:
                worker.join()
            self._closed = True
            self._client.shutdown(timeout)

    def _wake(self) -> None:
        if self._wakes.empty():
            self._wakes.put(None)

    def _sleep(self, seconds: float) -> None:
        with contextlib.suppress(queue.Empty):
            self._wakes.get(timeout=None if seconds < 0 or seconds > MAX_SECONDS else seconds if seconds > 0 else 0)

    def _call_after_queue(self, kind: str, callback: OnAcknowledged | None) -> None:
        with self._work_ready:
            self._callbacks.append((self._taken, kind, callback))
        self._wake()

    def _run_callbacks(self) -> None:
        while True:
            with self._work_ready:
                oldest = self._in_handlers[0] if self._in_handlers else self._taken - len(self._queue)
                if not self._callbacks or self._callbacks[0][0] > oldest:
                    return
                _, kind, callback = self._callbacks.popleft()
            try:
                if callback is not None:
                    callback()
            except Exception:
                mxlog._warn_of_exception(kind)

    def _answers_search(self) -> bool:
        with self._work_ready:
            full = len(self._in_handlers) >= self._workers_left and bool(self._queue)
        declines = self._closing or (full and self._declines_when_full)
        return not declines and bool(self.should_respond_to_backend_for_packet_search())

    def _waiting_at_least(self, count: int, size: int) -> bool:
        waiting = len(self._queue) + len(self._in_handlers) - self._workers_left
        return waiting >= 0 and (waiting >= count or self._queued_bytes >= size)

    def _set_full(self, full: bool) -> None:
        if self._full != full:
            self._full = full
            self._native.set_full(full)

    def _refuse(self, receipt: Receipt) -> None:
        self._refused += 1
        self._native.refuse(receipt)

    def _take(self, mxmsg: MultiplexerMessage, receipt: Receipt) -> None:
        """On the io thread."""
        if mxmsg.type <= types.MAX_MULTIPLEXER_META_PACKET and mxmsg.type != types.DELIVERY_ERROR:
            return self._native.discard(receipt)
        with self._work_ready:
            if self._closing or not self._workers_left:
                return self._refuse(receipt)
            self._queue.append((mxmsg, receipt))
            self._queued_bytes += receipt.size
            self._taken += 1
            if self._waiting_at_least(self._queue_size, MAX_UNREAD_BYTES):
                self._set_full(True)
            self._work_ready.notify()

    def _work(self) -> None:
        try:
            while self._handle_next():
                pass
        except BaseException as failure:
            self._failure = self._failure or failure
            self.stop()
        with self._work_ready:
            self._workers_left -= 1
            if not self._workers_left:
                self._set_full(False)
                while self._queue:
                    self._refuse(self._queue.popleft()[1])

    def _handle_next(self) -> bool:
        with self._work_ready:
            while not self._queue:
                if self._closing:
                    return False
                self._work_ready.wait()
            number = self._taken - len(self._queue)
            self._in_handlers.append(number)
            mxmsg, receipt = self._queue.popleft()
            self._queued_bytes -= receipt.size
            admitted = self._native.admits(receipt)  # under the lock, so that attempts are judged as they came
        try:
            if admitted:
                self._run_handler(Request(self, mxmsg, receipt))
        finally:
            with self._work_ready:
                self._in_handlers.remove(number)
                if self._full and not self._waiting_at_least((self._queue_size + 1) // 2, MAX_UNREAD_BYTES // 2):
                    self._set_full(False)
                if self._callbacks or (self.draining and not self._queue):
                    self._wake()
        return True

    def _run_handler(self, request: Request) -> None:
        try:
            self.handle_message(request)
        except BaseException as error:
            request._outcome = Confirmed.FAILED
            if not isinstance(error, Exception):
                raise
            text = format_exception(error)
            self._report(error, request.mxmsg, request.answered, lambda: request.report_error(text))
            request.no_response()
            if not self.on_handler_exception(error):
                raise
