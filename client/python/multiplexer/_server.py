"""What the two servers share: the drain, the hooks, and what follows a handler's exception."""

import sys
import time
import traceback
from collections.abc import Callable
from types import TracebackType
from typing import Any, TypeVar

from multiplexer import mxlog
from multiplexer._client import ClientBase, checked_callback
from multiplexer._native import CLOSE_FLUSH_SECONDS, DEFAULT_DRAIN_SECONDS
from multiplexer.Multiplexer_pb2 import MultiplexerMessage, Routing

_DRAIN_CHECK_SECONDS = 0.02
_ServerT = TypeVar("_ServerT", bound="Server")


def format_exception(exc: BaseException, trace: TracebackType | None = None) -> str:
    """The traceback of `exc`, as Python prints it."""
    return "".join(traceback.format_exception(type(exc), exc, trace or exc.__traceback__))


def error_payload(message: Any) -> Any:
    return message.encode(errors="backslashreplace") if isinstance(message, str) else message


def peer_type_of(peer: Any, given: int | None) -> int:
    number: int | None = peer.multiplexer_client_type if given is None else given
    if number is None:
        raise ValueError("a server needs its peer type, as `type` or as the attribute multiplexer_client_type")
    return number


class Server:
    """The part of a backend that does not depend on its threads."""

    def __init__(self, client: ClientBase[Any], drain_routing: Routing | None) -> None:
        for name in "handle_message", "process_pickle", "periodic_task":
            checked_callback(name, getattr(type(self), name, None))
        self.working = True
        self.drain_routing = Routing(any=False, all=False) if drain_routing is None else drain_routing
        self._own_client = client
        self._start_time = time.time()
        self._drain_start: float | None = None
        self._drain_announced = False
        self._drain_seconds = DEFAULT_DRAIN_SECONDS
        self._unanswered = mxlog._Repeats()

    @property
    def start_time(self) -> float:
        """`time.time()` when the server was made."""
        return self._start_time

    @property
    def draining(self) -> bool:
        """Whether `start_draining` was called."""
        return self._drain_start is not None

    def periodic_task(self) -> None:
        """A hook that `serve_forever` calls at least once a `poll`."""

    def on_handler_exception(self, exc: Exception) -> bool:
        """A hook for what a handler raised, after the requester was told. False makes `serve_forever` raise it."""
        return True

    def should_respond_to_backend_for_packet_search(self) -> bool:
        """A hook that says whether to answer a search for a backend."""
        return True

    def stop(self) -> None:
        """Makes `serve_forever` close and return. For any thread, and for a signal handler."""
        self.working = False
        self._wake()

    def start_draining(self) -> None:
        """Has the brokers route nothing more here. `serve_forever` returns once `drained`. For any thread."""
        if self._drain_start is None:
            self._drain_start = time.monotonic()
            self._announce_drain()
            self._wake()

    def drained(self) -> bool:
        """Whether `drain_seconds` are over, or nothing more can come and all that is under way has ended."""
        return self._drain_timed_out() or (self._drain_confirmed() and self._own_client._native.finish_own_work())

    def close(self, timeout: float = CLOSE_FLUSH_SECONDS) -> None:
        raise NotImplementedError

    def __enter__(self: _ServerT) -> _ServerT:
        return self

    def __exit__(self, *raised: object) -> None:
        self.close()

    def _wake(self) -> None:
        raise NotImplementedError

    def _announce_drain(self) -> None:
        self._own_client.set_routing(self.drain_routing, self._wake)
        self._drain_announced = True

    def _drain_timed_out(self) -> bool:
        if self._drain_start is None or self._drain_seconds < 0:
            return False
        return not time.monotonic() - self._drain_start < self._drain_seconds

    def _drain_confirmed(self) -> bool:
        routing = self.drain_routing
        return (self._drain_announced and not (routing.any or routing.all or routing.last_resort)
                and self._own_client.routing_acknowledged())

    def _next_wait(self, poll: float) -> float:
        return _DRAIN_CHECK_SECONDS if self.draining and (poll < 0 or poll > _DRAIN_CHECK_SECONDS) else poll

    def _note_unanswered(self, mxmsg: MultiplexerMessage) -> None:
        self._unanswered.warn(f"message {mxmsg.id} of type {mxmsg.type} got neither a reply nor no_response()")

    def _report(self, error: Exception, mxmsg: MultiplexerMessage, answered: bool, tell: Callable[[], object]) -> None:
        """Prints a handler's exception, and has `tell` tell the requester unless nobody waits for an answer."""
        print(format_exception(error), end="", file=sys.stderr)
        if answered or mxmsg.references:
            return
        try:
            tell()
        except Exception as failure:
            mxlog._warn(f"could not report the failure of message {mxmsg.id}: {failure!r}")
