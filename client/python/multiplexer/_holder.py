"""One AsyncClient for a process, made at first use."""

import asyncio
import concurrent.futures
import contextlib
import os
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from multiplexer._native import CLOSE_FLUSH_SECONDS
from multiplexer.endpoints import Endpoint

if TYPE_CHECKING:
    from multiplexer.aio import AsyncClient

Addresses = Iterable[Endpoint] | Callable[[], Iterable[Endpoint]]

_holders: "weakref.WeakSet[Holder]" = weakref.WeakSet()


class Holder:
    """Keeps one client, bound to its first caller's loop. A forked child starts with none."""

    def __init__(self, cls: "type[AsyncClient]", type: int, addresses: Addresses, **keywords: Any) -> None:
        self._class = cls
        self._type = type
        self._addresses = addresses if callable(addresses) else list(addresses)
        self._keywords = keywords
        self._forget()
        _holders.add(self)

    def get(self) -> "AsyncClient":
        """The client. The first call blocks while it connects."""
        made, loop = self._current()
        if loop is not None:
            self._build(made, loop)
        return made.result()

    async def aget(self) -> "AsyncClient":
        """The client. The first call connects on a thread, which goes on if the caller is cancelled."""
        made, loop = self._current()
        if loop is not None:
            threading.Thread(target=self._build, args=(made, loop), name="mx-holder", daemon=True).start()
        return made.result() if made.done() else await asyncio.wrap_future(made)

    def close(self, timeout: float = CLOSE_FLUSH_SECONDS) -> None:
        """Closes the client, so that the next call makes another. Callers that still wait get RuntimeError."""
        if (client := self._empty()) is not None:
            client.close(timeout)

    async def aclose(self, timeout: float = CLOSE_FLUSH_SECONDS) -> None:
        """The same, by `AsyncClient.aclose`."""
        if (client := self._empty()) is not None:
            await client.aclose(timeout)

    def _forget(self) -> None:
        self._lock = threading.RLock()
        self._made: concurrent.futures.Future[AsyncClient] | None = None

    def _current(self) -> "tuple[concurrent.futures.Future[AsyncClient], asyncio.AbstractEventLoop | None]":
        """With a loop if the caller is the one to build it."""
        with self._lock:
            if self._made is not None:
                return self._made, None
            loop = self._keywords.get("loop") or asyncio.get_running_loop()
            self._made = concurrent.futures.Future()
            self._made.set_running_or_notify_cancel()  # so that no waiter's cancellation reaches it
            return self._made, loop

    def _build(self, made: "concurrent.futures.Future[AsyncClient]", loop: asyncio.AbstractEventLoop) -> None:
        try:
            addresses = self._addresses() if callable(self._addresses) else self._addresses
            client = self._class(addresses, self._type, **{**self._keywords, "loop": loop})
        except BaseException as error:
            with self._lock:
                if self._made is made:
                    self._made = None
                    made.set_exception(error)
            return
        with self._lock:
            if self._made is made:
                return made.set_result(client)
        client.close()

    def _empty(self) -> "AsyncClient | None":
        with self._lock:
            made, self._made = self._made, None
            if made is None:
                return None
            with contextlib.suppress(concurrent.futures.InvalidStateError):
                made.set_exception(RuntimeError("the holder was closed while its client was being made"))
                return None
            return made.result()


def _forget_all() -> None:
    for holder in _holders:
        holder._forget()


os.register_at_fork(after_in_child=_forget_all)
