"""What the three clients share."""

import inspect
import operator
import os
import sys
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, Generic, TypeVar

from multiplexer import _native
from multiplexer._messages import Payload, bytes_of, make_message
from multiplexer._native import (CLOSE_FLUSH_SECONDS, DEFAULT_BATCH_MAX_BYTES, DEFAULT_BATCH_MAX_RECORDS,
                                 DEFAULT_RETRY_AFTER, DEFAULT_TIMEOUT, ConnectionWrapper, Lane, PlainMessage)
from multiplexer._outcomes import Confirmed, DropReason
from multiplexer.endpoints import Endpoint
from multiplexer.Multiplexer_pb2 import LossNotice, MultiplexerMessage, Routing

ONE, ALL = 0, 1
Way = int | ConnectionWrapper | Lane
KeyFilters = Mapping[int, Iterable[str]]
OnDrop = Callable[[int, DropReason], object]
OnLoss = Callable[[LossNotice], object]
OnSent = Callable[[int], object]
OnReceived = Callable[[int], object]
OnAcknowledged = Callable[[], object]
OnSnapshot = Callable[[], object]
NativeT = TypeVar("NativeT", bound=_native.Client)

# The clients that go on working when the program has let go of them.
running: set[object] = set()
# By pid: the clients of a process of multiprocessing's, which ends without the interpreter's exit.
_of_child_process: dict[int, "weakref.WeakSet[ClientBase[Any]]"] = {}


def checked_type(number: int, what: str) -> int:
    if not 0 <= operator.index(number) < 1 << 32:
        raise ValueError(f"{what} must be from 0 to 4294967295, and not {number}")
    return operator.index(number)


def checked_endpoint(endpoint: Endpoint) -> Endpoint:
    if isinstance(endpoint, (str, bytes, int)) or len(endpoint) != 2 or not isinstance(endpoint[0], str):
        raise TypeError(f"a broker's address is a (host, port) tuple, and not {endpoint!r}: see parse_endpoint()")
    if not 0 <= operator.index(endpoint[1]) <= 65535:
        raise ValueError(f"the port of {endpoint!r} is not from 0 to 65535")
    return endpoint[0], operator.index(endpoint[1])


def checked_payloads(payloads: Iterable[Payload]) -> tuple[Payload, ...]:
    if isinstance(payloads, (str, bytes, bytearray, memoryview)):
        raise TypeError("send_many() takes a list of payloads, and not one payload")
    return tuple(payloads)


def checked_callback(kind: str, callback: Callable[..., object] | None) -> Callable[..., object] | None:
    if callback is not None and not callable(callback):
        raise TypeError(f"{kind} must be callable, and not {callback!r}")
    if callback is not None and inspect.iscoroutinefunction(callback):
        raise TypeError(f"{kind} must be a plain function: nothing would await an `async def`")
    return callback


def check_pickle_query(keywords: Mapping[str, object]) -> None:
    if "with_connection" in keywords:
        raise TypeError("query_pickle() returns the data alone, and takes no with_connection")


def _flush_each(clients: "Iterable[ClientBase[Any]]") -> None:
    for client in list(clients):
        client._flush_at_exit(CLOSE_FLUSH_SECONDS)


def _flush_at_end_of_child(client: "ClientBase[Any]") -> None:
    if "multiprocessing.util" not in sys.modules or sys.modules["multiprocessing"].parent_process() is None:
        return
    if os.getpid() not in _of_child_process:
        clients = _of_child_process[os.getpid()] = weakref.WeakSet()
        sys.modules["multiprocessing.util"].Finalize(None, _flush_each, [clients], exitpriority=0)
    _of_child_process[os.getpid()].add(client)


class ClientBase(Generic[NativeT]):
    """The calls of every client. Times are seconds: a negative one sets no deadline, and 0 does not wait."""

    ONE: ClassVar[int] = ONE
    ALL: ClassVar[int] = ALL

    def __init__(self, native: NativeT, on_drop: OnDrop | None, on_loss: OnLoss | None,
                 on_snapshot: OnSnapshot | None) -> None:
        self._native = native
        native.observe("drop", self._guard("on_drop", on_drop))
        native.observe("loss", self._guard("on_loss", on_loss))
        native.observe("snapshot", self._guard("on_snapshot", on_snapshot))
        _flush_at_end_of_child(self)

    def __del__(self) -> None:
        # Here, since the collector has not yet taken apart what the callbacks use.
        if "_native" in self.__dict__:
            self._native.abandon()

    def __reduce__(self) -> str:
        # The end of a copy would shut the original down.
        raise TypeError(f"a {type(self).__name__} cannot be copied or pickled: share it, or make one in each process")

    def _guard(self, kind: str, callback: Callable[..., object] | None) -> Callable[..., object] | None:
        """What the native client is to call for one of the program's callbacks."""
        return checked_callback(kind, callback)

    def _flush_at_exit(self, timeout: float) -> None:
        raise NotImplementedError

    @property
    def instance_id(self) -> int:
        """This peer's id, which others put in `to`."""
        return self._native.instance_id

    @property
    def dropped(self) -> int:
        """How many messages this client has given up on."""
        return self._native.dropped()

    def random(self) -> int:
        """A random number of 64 bits at most, and never 0."""
        return self._native.random()

    def orphaned(self) -> bool:
        """Whether the client was made before a fork, and this is the child."""
        return self._native.orphaned()

    def connections_count(self) -> int:
        """How many connections are live."""
        return self._native.connections_count()

    def connection_error(self, endpoint: Endpoint) -> str:
        """Why the last connection to that broker, or the last attempt at one, ended. Empty while it is connected."""
        return self._native.connection_error(checked_endpoint(endpoint))

    def held_for_a_connection(self) -> int:
        """How many messages wait for a connection to come up."""
        return self._native.held_for_a_connection()

    def disconnect(self, endpoint: Endpoint) -> bool:
        """Leaves that broker for good, and returns whether the client had it."""
        return self._native.disconnect(checked_endpoint(endpoint))

    def new_message(self, **fields: Any) -> MultiplexerMessage:
        """An envelope with those fields, a fresh `id`, and this client as its `sender`."""
        if "message" in fields:
            fields["message"] = bytes_of(fields["message"])
        return make_message(MultiplexerMessage, **{"id": self._native.next_id(), "sender": self.instance_id, **fields})

    def lane(self, pinned: bool = False, connection: ConnectionWrapper | None = None) -> Lane:
        """A lane to pass as `multiplexer=`. It starts on `connection`, or on that of its first message."""
        return self._native.lane(bool(pinned), connection)

    def set_routing(self, routing: Routing, on_acknowledged: OnAcknowledged | None = None) -> None:
        """Says which of the rules' paths reach this peer. See `routing_acknowledged` for the callback."""
        if not isinstance(routing, Routing):
            raise TypeError(f"set_routing() takes a Routing, and not {routing!r}")
        self._native.set_routing(routing.SerializeToString(), self._guard("on_acknowledged", on_acknowledged))

    def set_key_filters(self, filters: KeyFilters, on_acknowledged: OnAcknowledged | None = None) -> None:
        """Says which keys reach this peer, as RE2 patterns by message type, in place of all earlier filters."""
        if any(isinstance(patterns, (str, bytes)) for patterns in filters.values()):
            raise TypeError("each message type takes a list of patterns, and not one string")
        lists = {checked_type(number, "a message type"): list(patterns) for number, patterns in filters.items()}
        if not all(isinstance(pattern, str) for patterns in lists.values() for pattern in patterns):
            raise TypeError("a key pattern is a str")
        self._native.set_key_filters(lists, self._guard("on_acknowledged", on_acknowledged))

    def routing_acknowledged(self) -> bool:
        """Whether every broker has the last routing and filters, and the program has had all that came before."""
        return self._native.routing_acknowledged()

    def key_filters_error(self) -> str:
        """Why a broker refused the last key filters, or empty. Those before them stay in force."""
        return self._native.key_filters_error()

    def snapshot_complete(self) -> bool:
        """Whether the program has had every connected broker's retained values. `on_snapshot()` hears of that."""
        return self._native.snapshot_complete()

    def superseded(self) -> int:
        """How many messages this client has left out under `latest`, since newer ones of their keys had come."""
        return self._native.superseded()

    def set_delivery(self, type: int, key: str | None = None, *, batch: bool = False,
                     max_records: int = DEFAULT_BATCH_MAX_RECORDS, max_bytes: int = DEFAULT_BATCH_MAX_BYTES,
                     max_delay: float = 0.0, confirm: bool = False, retry_after: float = DEFAULT_RETRY_AFTER,
                     timeout: float = DEFAULT_TIMEOUT) -> None:
        """Sends the plain events of a type, or of one key of it, in batches, or again until they are confirmed."""
        if min(max_records, max_bytes) < 1:
            raise ValueError("max_records and max_bytes must be at least 1")
        self._native.set_delivery(checked_type(type, "a message type"), key, bool(batch), max_records, max_bytes,
                                  max_delay, bool(confirm), retry_after, timeout)

    def clear_delivery(self, type: int, key: str | None = None) -> None:
        """Undoes `set_delivery` for one key, or for a type and all its keys."""
        self._native.clear_delivery(checked_type(type, "a message type"), key)

    def confirm(self, mxmsg: MultiplexerMessage | PlainMessage, outcome: Confirmed) -> None:
        """Tells the producer of a confirmed send how it ended. Nothing happens for any other message."""
        if mxmsg.confirmation:
            self._native.confirm(mxmsg.sender, mxmsg.confirmation, Confirmed(outcome).value)

    def processed(self, mxmsg: MultiplexerMessage | PlainMessage) -> None:
        """Confirms it as PROCESSED."""
        self.confirm(mxmsg, Confirmed.PROCESSED)

    def unconfirmed(self) -> int:
        """How many confirmed sends wait for their consumers."""
        return self._native.unconfirmed()

    def sent_again(self) -> int:
        """How many confirmed sends were repeated."""
        return self._native.sent_again()

    def confirmations_owed(self) -> int:
        """How many of this consumer's confirmations are still to be sent."""
        return self._native.confirmations_owed()

    def dropped_while_closing(self) -> int:
        """How many messages came too late to be handled."""
        return self._native.dropped_while_closing()

    def refuse_arrivals(self) -> None:
        """From now on a request is answered with DELIVERY_ERROR, so that its sender tries elsewhere."""
        self._native.refuse_arrivals()
