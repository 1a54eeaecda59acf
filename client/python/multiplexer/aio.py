"""AsyncClient: a client that an asyncio loop drives, with no thread between."""

import asyncio
import contextlib
import pickle
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterable
from functools import partial
from typing import Any, Literal, TypeVar, overload

from multiplexer import _native, mxlog
from multiplexer._client import ONE, ClientBase, KeyFilters, OnDrop, OnLoss, OnReceived, OnSent, OnSnapshot, Way
from multiplexer._client import check_pickle_query, checked_endpoint, checked_payloads, checked_type, running
from multiplexer._holder import Addresses, Holder
from multiplexer._messages import Payload, request_fields
from multiplexer._native import CLOSE_FLUSH_SECONDS, DEFAULT_TIMEOUT, ConnectionWrapper, Lane
from multiplexer._outcomes import Confirmed, DropReason, NotConnected, OperationTimedOut
from multiplexer._subscriptions import Dispatcher, Handler, MessageStream, Subscription
from multiplexer.endpoints import Endpoint
from multiplexer.Multiplexer_pb2 import MultiplexerMessage
from multiplexer.mxclient import TimeoutTicker
from multiplexer.options import ClientOptions

__all__ = ["AsyncClient", "Confirmed", "DropReason", "Holder", "Lane", "MessageStream"]

_AsyncT = TypeVar("_AsyncT", bound="AsyncClient")
_Loop = asyncio.AbstractEventLoop

_SENDS_BETWEEN_YIELDS = 256
_PAYLOADS_BETWEEN_YIELDS = 4096
_FIRST_SUBSCRIPTION_SECONDS = 1.0
_LONGEST_ROOM_PAUSE = 0.02


def _running_loop() -> _Loop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def _settle(future: "asyncio.Future[Any]", result: object) -> None:
    if not future.done():
        try:
            future.set_result(result)
        except RuntimeError:  # its loop is closed
            pass


def _pass_to(loop: _Loop, function: Callable[..., object], *arguments: object) -> None:
    with contextlib.suppress(RuntimeError):  # it is closed
        loop.call_soon_threadsafe(function, *arguments)


class AsyncClient(ClientBase[_native.LoopClient]):
    """A client bound to `loop`, or to the running one. The constructor blocks while it connects; `create` does not.

    Handlers and callbacks run on that loop. Queries, sends and flushes may be awaited on any. When `queue_size`
    messages wait in `messages()`, or in handlers' tasks, the rest stay with the brokers. `on_snapshot()` runs once the
    handlers have started on the retained values, and `messages()` has returned them.
    """

    def __init__(self, addresses: Iterable[Endpoint], type: int, timeout: float = DEFAULT_TIMEOUT,
                 loop: _Loop | None = None, queue_size: int = 1024, *, on_drop: OnDrop | None = None,
                 key_filters: KeyFilters | None = None, on_loss: OnLoss | None = None,
                 on_snapshot: OnSnapshot | None = None, options: ClientOptions | None = None) -> None:
        if queue_size < 1:
            raise ValueError("queue_size must be at least 1")
        endpoints = [checked_endpoint(each) for each in addresses]
        self.type = checked_type(type, "a peer type")
        self._loop = asyncio.get_running_loop() if loop is None else loop
        self._stopped_kinds: set[str] | None = None  # once the loop is closed: what has been warned of
        self._room_queues: dict[_Loop, tuple[asyncio.Lock, list[None]]] = {}
        self._sends = 0
        self._watched: tuple[int, ...] = ()
        self._finished = False
        super().__init__(_native.LoopClient(self.type, options or ClientOptions()), on_drop, on_loss, None)
        self._dispatcher = Dispatcher(self._native, self._loop, queue_size)
        try:
            self._native.set_handlers(self._dispatcher.dispatch, self._is_deserted)
            if (guarded := self._guard("on_snapshot", on_snapshot)) is not None:
                self._native.observe("snapshot", partial(self._dispatcher.end_snapshot, guarded))
            if key_filters:
                self.set_key_filters(key_filters)
            self._native.connect(endpoints, timeout)
        except BaseException:
            self._native.shutdown(0)
            raise
        running.add(self)
        self._on_own_loop(self._attach)

    @classmethod
    async def create(cls: type[_AsyncT], addresses: Iterable[Endpoint], type: int, timeout: float = DEFAULT_TIMEOUT,
                     queue_size: int = 1024, *, on_drop: OnDrop | None = None, key_filters: KeyFilters | None = None,
                     **keywords: Any) -> _AsyncT:
        """Makes a client for the running loop in its default executor. It takes the constructor's keywords."""
        def close_unwanted(done: "asyncio.Future[_AsyncT]") -> None:
            if not done.cancelled() and done.exception() is None:
                threading.Thread(target=done.result().close, name="mx-close").start()

        loop = asyncio.get_running_loop()
        making = loop.run_in_executor(None, partial(cls, addresses, type, timeout, loop, queue_size, on_drop=on_drop,
                                                    key_filters=key_filters, **keywords))
        try:
            return await asyncio.shield(making)
        except asyncio.CancelledError:
            making.add_done_callback(close_unwanted)
            raise

    @classmethod
    def holder(cls, type: int, addresses: Addresses, **keywords: Any) -> Holder:
        """A Holder of one client for this process, for the top of a module. `addresses` may be a function."""
        return Holder(cls, type, addresses, **keywords)

    @property
    def loop(self) -> _Loop:
        """The one that handlers and callbacks run on."""
        return self._loop

    @overload
    async def query(self, message: Payload, type: int | None = None, timeout: float = ..., to: int = 0,
                    multiplexer: Way = ..., with_connection: Literal[False] = False,
                    on_received: OnReceived | None = None, key: str | None = None, *,
                    at_most_once: bool = False) -> MultiplexerMessage: ...

    @overload
    async def query(self, message: Payload, type: int | None = None, timeout: float = ..., to: int = 0,
                    multiplexer: Way = ..., *, with_connection: Literal[True], on_received: OnReceived | None = None,
                    key: str | None = None,
                    at_most_once: bool = False) -> tuple[MultiplexerMessage, ConnectionWrapper]: ...

    async def query(self, message: Payload, type: int | None = None, timeout: float = DEFAULT_TIMEOUT, to: int = 0,
                    multiplexer: Way = ONE, with_connection: bool = False, on_received: OnReceived | None = None,
                    key: str | None = None, *, at_most_once: bool = False) -> Any:
        """Sends a request and returns its reply. Raises BackendError, OperationFailed, OperationTimedOut, NotConnected.

        A request that gets no reply goes once more, to a backend found by a search. With `at_most_once` it does so only
        if it provably reached nobody. Cancelling ends the wait, and leaves the request standing.
        """
        loop = asyncio.get_running_loop()
        future, on_loop = loop.create_future(), loop is self._loop
        settle = future.set_result if on_loop else partial(_pass_to, loop, _settle, future)
        if on_received is not None:
            on_received = partial(_tell_received, future, on_received)
            on_received = on_received if on_loop else partial(_pass_to, loop, on_received)
        fields = request_fields(message, type, to, key) if type is None or to or key is not None else {"type": type}
        self._native.query(message, fields, multiplexer, timeout, True if with_connection else False,
                           True if at_most_once else False, on_received, settle, on_loop)
        result = await future
        if not isinstance(result, Exception):
            return result
        try:
            raise result
        finally:
            del result, future, settle, on_received  # or the exception and this frame would keep each other

    async def query_pickle(self, data: object, type: int, timeout: float = DEFAULT_TIMEOUT, **keywords: Any) -> Any:
        """Asks with a pickle, and unpickles the reply. That can run any code, so trust every backend of the type."""
        check_pickle_query(keywords)
        return pickle.loads((await self.query(pickle.dumps(data), type, timeout, **keywords)).message)

    async def send_message(self, message: Payload, multiplexer: Way = ONE, timeout: float = DEFAULT_TIMEOUT,
                           flush: bool = False, callback: OnSent | None = None, **fields: Any) -> int:
        """Sends a payload with `type=` and any other fields, or a whole MultiplexerMessage, and returns its id.

        `flush` waits for the write. `callback` hears 1 for the write, or 0 when the client gives up on the message.
        """
        written, on_loop = None, True
        if callback is not None:
            callback = self._guard("a send's callback", callback)
        elif flush:
            written, callback, on_loop = self._awaited()
        send = self._native.send_message
        arguments = message, fields, multiplexer, timeout, written is not None, callback, on_loop
        if self._room_queues or not (sent := send(*arguments, 0.0)):
            async with self._turn_for_room() as pause:
                while not (sent := send(*arguments, pause.waited())):
                    await pause.wait()
        if written is not None and (outcome := await written) != 1:
            raise NotConnected("no connection is live") if outcome == 0 else OperationTimedOut("not written in time")
        self._sends += 1
        if self._sends % _SENDS_BETWEEN_YIELDS == 0:
            await asyncio.sleep(0)
        return sent

    async def send_many(self, payloads: Iterable[Payload], type: int, key: str | None = None,
                        timeout: float = DEFAULT_TIMEOUT) -> None:
        """Sends each payload as an event of that type and key. If one is refused, those before it have been sent."""
        every, type, done = checked_payloads(payloads), checked_type(type, "a message type"), 0
        async with self._turn_for_room() as pause:
            while done < len(every):
                end = min(done + _PAYLOADS_BETWEEN_YIELDS, len(every))
                before, done = done, self._native.send_many(type, every, done, end, key, timeout, pause.waited())
                if done != before:
                    pause.restart()
                await (asyncio.sleep(0) if done == end else pause.wait())

    async def send_pickle(self, data: object, **keywords: Any) -> int:
        """`send_message` of a pickle."""
        return await self.send_message(pickle.dumps(data), **keywords)

    async def flush_all(self, timeout: float = DEFAULT_TIMEOUT) -> bool:
        """Waits until all that was sent is written, or confirmed. False after a loss or at the timeout."""
        future, settle, on_loop = self._awaited()
        try:
            self._native.flush_all(timeout, settle, on_loop)
        except NotConnected:
            return self._native.shutdown_flushed()
        return bool(await future)

    def subscribe(self, type: int | None, handler: Handler, matching: Handler | None = None) -> Callable[[], None]:
        """Calls `handler` with each message of `type`, or of any, that `matching` takes. Returns what unsubscribes.

        Handlers start in the order of arrival, and one that returns an awaitable gets a task.
        """
        self._check_loop_open()
        number = None if type is None else checked_type(type, "a message type")
        if not callable(handler):
            raise TypeError(f"a handler must be callable, and not {handler!r}")
        return self._dispatcher.subscribe(Subscription(number, handler, super()._guard("`matching`", matching)))

    def messages(self) -> MessageStream:
        """Every message from the first call on, for `async for`. Keep reading it: a full queue holds back handlers."""
        self._check_loop_open()
        if _running_loop() not in (None, self._loop):
            raise RuntimeError("messages() is read on the client's own loop")
        self._dispatcher.start_queue()
        return MessageStream(self._dispatcher)

    def snapshot_complete(self) -> bool:
        """Whether the program has had every connected broker's retained values. `on_snapshot()` hears of that."""
        return self._native.snapshot_complete() and not self._dispatcher.unread_of_snapshot

    def close(self, timeout: float = CLOSE_FLUSH_SECONDS) -> None:
        """Fails the queries, writes what was sent for `timeout` at most, closes, and cancels the handlers' tasks.

        The senders hear of each message that neither a handler nor `messages()` has got.
        """
        self._close(timeout, asyncio.current_task() if _running_loop() is not None else None)

    async def aclose(self, timeout: float = CLOSE_FLUSH_SECONDS) -> None:
        """Gives the handlers' tasks `timeout` to end, then closes without blocking the loop."""
        self._dispatcher.stop()
        caller, left = asyncio.current_task(), TimeoutTicker(timeout)
        try:
            while (left.permit() and not self.orphaned() and not self._loop.is_closed()
                   and any(task is not caller for task in list(self._dispatcher.tasks))):
                await asyncio.sleep(0.005)
        finally:
            closing = asyncio.get_running_loop().run_in_executor(None, self._close, timeout, caller)
        await asyncio.shield(closing)

    async def __aenter__(self: _AsyncT) -> _AsyncT:
        return self

    async def __aexit__(self, *raised: object) -> None:
        await self.aclose()

    def _awaited(self) -> "tuple[asyncio.Future[Any], Callable[[Any], None], bool]":
        """A future of the running loop, what settles it, and whether that loop is the client's."""
        loop = asyncio.get_running_loop()
        future = loop.create_future()
        if loop is self._loop:
            return future, partial(_settle, future), True
        return future, partial(_pass_to, loop, _settle, future), False

    @contextlib.asynccontextmanager
    async def _turn_for_room(self) -> AsyncIterator["_RoomPause"]:
        """The senders of one loop take their turns in the order that they came."""
        loop, pause = asyncio.get_running_loop(), _RoomPause()
        lock, senders = self._room_queues.setdefault(loop, (asyncio.Lock(), []))
        senders.append(None)
        try:
            async with lock:
                yield pause
        finally:
            senders.pop()
            if not senders:
                del self._room_queues[loop]

    def _guard(self, kind: str, callback: Callable[..., object] | None) -> Callable[..., object] | None:
        checked = super()._guard(kind, callback)
        return None if checked is None else partial(self._call_back, kind, checked)

    def _call_back(self, kind: str, callback: Callable[..., object], *arguments: object) -> None:
        if self._stopped_kinds is not None:
            return self._warn_stopped(kind)
        try:
            callback(*arguments)
        except Exception as error:
            self._loop.call_exception_handler({"message": f"{kind} of an AsyncClient raised", "exception": error})

    def _warn_stopped(self, kind: str) -> None:
        if self._stopped_kinds is not None and kind not in self._stopped_kinds:
            self._stopped_kinds.add(kind)
            mxlog._warn(f"{kind} of an AsyncClient is no longer called, since its loop is closed")

    def _is_deserted(self) -> bool:
        if self._loop.is_closed() and self._stopped_kinds is None:
            self._stopped_kinds = set()
            self._dispatcher.desert()
            self._native.set_handlers(self._discard, None)
        return self._stopped_kinds is not None

    def _discard(self, mxmsg: MultiplexerMessage, size: int, in_snapshot: bool) -> None:
        self._warn_stopped("a handler")

    def _check_loop_open(self) -> None:
        self._native.check_process()
        if self._loop.is_closed():
            raise RuntimeError("the client's loop is closed")

    def _on_own_loop(self, function: Callable[..., object], *arguments: object) -> None:
        if _running_loop() is self._loop:
            function(*arguments)
        else:
            _pass_to(self._loop, function, *arguments)

    def _attach(self) -> None:
        if not self._finished:
            self._watched = self._native.descriptors()
            for descriptor in self._watched:
                self._loop.add_reader(descriptor, self._native.step)
            self._loop.call_later(_FIRST_SUBSCRIPTION_SECONDS, self._dispatcher.open)

    def _close(self, timeout: float, caller: "asyncio.Future[Any] | None") -> None:
        self._dispatcher.stop()
        running.discard(self)
        try:
            if timeout and not self.orphaned() and _running_loop() is not self._loop:
                left = TimeoutTicker(CLOSE_FLUSH_SECONDS)
                while self._native.stepping() and left.permit():  # it may yet have a message to refuse
                    time.sleep(0.001)
            self._native.shutdown(timeout)
        finally:
            if not self.orphaned():  # a child shares the loop's selector with its parent
                self._on_own_loop(self._finish, caller)

    def _finish(self, caller: "asyncio.Future[Any] | None") -> None:
        if self._native.stepping():  # it was closed from a handler or a callback
            self._loop.call_soon(self._finish, caller)
            return
        self._finished = True
        for descriptor in self._watched:
            self._loop.remove_reader(descriptor)
        self._watched = ()
        while self._native.step():
            pass
        self._native.abandon()
        self._dispatcher.end(caller)

    def _flush_at_exit(self, timeout: float) -> None:
        flushed = threading.Event()
        with contextlib.suppress(NotConnected):
            self._native.flush_all(timeout, lambda written: flushed.set(), False)
            flushed.wait(2 * timeout)


def _tell_received(future: "asyncio.Future[Any]", on_received: OnReceived, backend: int) -> None:
    try:
        if not future.cancelled():
            on_received(backend)
    except Exception as error:
        future.get_loop().call_exception_handler({"message": "on_received of a query raised", "exception": error})


class _RoomPause:
    """One sender's wait at `max_held_bytes`: it looks again, less and less often."""

    def __init__(self) -> None:
        self.restart()

    def restart(self) -> None:
        self._start = time.monotonic()

    def waited(self) -> float:
        return time.monotonic() - self._start

    async def wait(self) -> None:
        await asyncio.sleep(min(max(self.waited() / 4, 0.001), _LONGEST_ROOM_PAUSE))
