"""Hands an AsyncClient's messages to its subscriptions and its stream, and holds them back when those are behind."""

import asyncio
import collections
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from multiplexer import _native, mxlog
from multiplexer._outcomes import Confirmed
from multiplexer.Multiplexer_pb2 import MultiplexerMessage

Handler = Callable[[MultiplexerMessage], object]


@dataclass(eq=False, slots=True)
class Subscription:
    type: int | None
    handler: Handler
    matching: Handler | None
    active: bool = True


@dataclass(eq=False, slots=True)
class Handling:
    """One message whose handlers have tasks."""

    mxmsg: MultiplexerMessage
    size: int
    tasks_left: int = 0
    outcome: Confirmed | None = Confirmed.PROCESSED  # None: it is not confirmed


class Dispatcher:
    """On the client's loop, but for `subscribe` and what it returns."""

    def __init__(self, native: _native.LoopClient, loop: asyncio.AbstractEventLoop, bound: int) -> None:
        self.tasks: dict[asyncio.Future[Any], Handling] = {}
        self.calls_handlers = True
        self.unread_of_snapshot = 0  # at the front of the queue
        self._on_snapshot_read: Callable[[], object] | None = None
        self._native = native
        self._loop = loop
        self._bound = bound
        self._subscriptions: dict[Subscription, None] = {}
        self._by_type: dict[int, list[Subscription]] = {}
        self._queue: collections.deque[tuple[MultiplexerMessage, int]] | None = None
        self._readers: collections.deque[asyncio.Future[None]] = collections.deque()
        self._in_tasks = 0  # messages
        self._held_bytes = 0
        self._ended = False
        self._paused = True
        self._opened = False
        native.set_paused(True)

    def open(self) -> None:
        """Lets messages in. Until then they wait, so that none comes before the first subscription."""
        if not self._opened and not self._native.orphaned():
            self._opened = True
            self._paused = False
            self._native.set_paused(False)

    def subscribe(self, subscription: Subscription) -> Callable[[], None]:
        def unsubscribe() -> None:
            subscription.active = False
            self._subscriptions.pop(subscription, None)
            self._by_type = {}

        self._subscriptions[subscription] = None
        self._by_type = {}
        self.open()
        return unsubscribe

    def start_queue(self) -> None:
        if self._queue is None:
            self._queue = collections.deque()
        self.open()

    def dispatch(self, mxmsg: MultiplexerMessage, size: int, in_snapshot: bool) -> bool | None:
        """Returns whether there is room for another. None says that it was not taken, and its sender then hears."""
        if not self.calls_handlers:
            return None
        if self._queue is not None:
            if not self._queue:
                self._native.set_queueing(True)
            self._queue.append((mxmsg, size))
            if in_snapshot:
                self.unread_of_snapshot = len(self._queue)
            self._held_bytes += size
            if self._readers:
                self._wake_reader()
        if self._subscriptions:
            self._call_handlers(mxmsg, size)
        if self._held_bytes and self._holds(self._bound, _native.MAX_UNREAD_BYTES):
            self._paused = True
            self._native.set_paused(True)
            return False
        return True

    async def next_message(self) -> MultiplexerMessage:
        assert self._queue is not None
        while not self._queue:
            if self._ended:
                raise StopAsyncIteration
            reader = self._loop.create_future()
            self._readers.append(reader)
            try:
                await reader
            except BaseException:
                if reader in self._readers:
                    self._readers.remove(reader)
                elif self._queue:
                    self._wake_reader()
                raise
        mxmsg, size = self._queue.popleft()
        if not self._queue:
            self._native.set_queueing(False)
        self._release(size)
        if self.unread_of_snapshot:
            self.unread_of_snapshot -= 1
            if self._on_snapshot_read is not None:
                self.end_snapshot(self._on_snapshot_read)
        return mxmsg

    def end_snapshot(self, callback: Callable[[], object]) -> None:
        """Calls back once the stream has returned the snapshot, and behind the start of its handlers' tasks."""
        self._on_snapshot_read = callback if self.unread_of_snapshot else None
        if not self.unread_of_snapshot and not self._loop.is_closed():
            self._loop.call_soon(callback)

    def stop(self) -> None:
        """Takes no more messages, so that the close can tell their senders. Any thread."""
        self.calls_handlers = self._paused = False  # so that no release resumes
        self._opened = True
        if not self._native.orphaned():
            self._native.set_paused(True)

    def end(self, spared: "asyncio.Future[Any] | None") -> None:
        self._ended = True
        self._subscriptions.clear()
        self._by_type = {}
        while self._readers:
            self._wake_reader()
        for task in list(self.tasks):
            if task is not spared:
                task.cancel()

    def desert(self) -> None:
        """The loop is closed, so nobody will make room."""
        self.calls_handlers = False
        self._queue = None
        self._native.set_queueing(False)
        self._native.set_paused(False)

    def _holds(self, count: int, size: int) -> bool:
        return self._in_tasks >= count or len(self._queue or ()) >= count or self._held_bytes >= size

    def _release(self, size: int) -> None:
        self._held_bytes -= size
        if self._paused:
            self._native.note_consuming()
            if not self._holds(self._bound // 2 + 1, _native.MAX_UNREAD_BYTES // 2):
                self._paused = False
                self._native.set_paused(False)

    def _wake_reader(self) -> None:
        while self._readers:
            reader = self._readers.popleft()
            if not reader.done():
                return reader.set_result(None)

    def _confirm(self, mxmsg: MultiplexerMessage, outcome: Confirmed | None) -> None:
        if outcome is not None and mxmsg.confirmation:
            self._native.confirm(mxmsg.sender, mxmsg.confirmation, outcome.value)

    def _call_handlers(self, mxmsg: MultiplexerMessage, size: int) -> None:
        number, by_type = mxmsg.type, self._by_type  # another thread's change replaces the dict
        chosen = by_type.get(number)
        if chosen is None:
            chosen = by_type[number] = [each for each in list(self._subscriptions) if each.type in (None, number)]
        outcome = handling = None
        for subscription in chosen:
            if not subscription.active or not self.calls_handlers or not _matches(subscription, mxmsg):
                continue
            try:
                result = subscription.handler(mxmsg)
                if result is not None and inspect.isawaitable(result):
                    handling = handling or Handling(mxmsg, size)
                    task = asyncio.ensure_future(result, loop=self._loop)
                    if task not in self.tasks:
                        self.tasks[task] = handling
                        handling.tasks_left += 1
                        task.add_done_callback(self._task_ended)
                if outcome is None:
                    outcome = Confirmed.PROCESSED
            except Exception:
                mxlog._warn_of_exception("a subscription's handler")
                outcome = Confirmed.FAILED
        if handling is None or not handling.tasks_left:
            return self._confirm(mxmsg, outcome)
        handling.outcome = outcome
        self._in_tasks += 1
        self._held_bytes += size

    def _task_ended(self, task: "asyncio.Future[Any]") -> None:
        handling = self.tasks.pop(task)
        if task.cancelled():
            handling.outcome = None
        elif (error := task.exception()) is not None:
            mxlog._warn_of_exception("a subscription's handler", error)
            handling.outcome = None if handling.outcome is None else Confirmed.FAILED
        handling.tasks_left -= 1
        if not handling.tasks_left and not self._native.orphaned():
            self._in_tasks -= 1
            self._confirm(handling.mxmsg, handling.outcome)
            self._release(handling.size)


def _matches(subscription: Subscription, mxmsg: MultiplexerMessage) -> bool:
    try:
        return subscription.matching is None or bool(subscription.matching(mxmsg))
    except Exception:
        mxlog._warn_of_exception("a subscription's `matching`")
        return False


class MessageStream:
    """An async iterator over a client's one queue of messages. Readers compete, and end once it has closed."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher

    def __aiter__(self) -> "MessageStream":
        return self

    async def __anext__(self) -> MultiplexerMessage:
        if asyncio.get_running_loop() is not self._dispatcher._loop:
            raise RuntimeError("messages() is read on the client's own loop")
        return await self._dispatcher.next_message()
