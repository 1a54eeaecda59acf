"""A peer that is a bare socket, for what no client would send."""

import secrets
import socket
import struct
import time
from collections.abc import Iterable, Mapping
from typing import Any

from multiplexer import _native
from multiplexer._messages import Payload, bytes_of, make_message
from multiplexer.endpoints import Endpoint
from multiplexer.multiplexer_constants import types
from multiplexer.Multiplexer_pb2 import MultiplexerMessage, WelcomeMessage

HEADER = struct.Struct("<II")


def checksum(body: bytes) -> int:
    """That of a frame's header."""
    return _native.checksum(body)


def frame(body: bytes) -> bytes:
    """`body` with its header."""
    return HEADER.pack(len(body), checksum(body)) + body


class RawPeer:
    """Connects at once, as `sock`, and says nothing until it is told to."""

    def __init__(self, endpoint: Endpoint, peer_type: int, instance_id: int | None = None,
                 source_address: Endpoint | None = None) -> None:
        self.peer_type = peer_type
        self.instance_id = secrets.randbits(62) + 1 if instance_id is None else instance_id
        self.sock = socket.create_connection(endpoint, 10, source_address)
        self.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._unread = bytearray()  # of one frame, so that a timeout in its middle loses nothing

    def handshake(self,
                  key_filters: Mapping[int, Iterable[str]] | None = None) -> tuple[MultiplexerMessage, WelcomeMessage]:
        """Sends a welcome, and returns the broker's with its envelope."""
        filters = [{"type": number, "pattern": list(patterns)} for number, patterns in (key_filters or {}).items()]
        self.send(make_message(WelcomeMessage, type=self.peer_type, id=self.instance_id, key_filter=filters),
                  types.CONNECTION_WELCOME)
        envelope = self.receive_type(types.CONNECTION_WELCOME)
        return envelope, WelcomeMessage.FromString(envelope.message)

    def message(self, payload: Payload, type_: int, **fields: Any) -> MultiplexerMessage:
        """An envelope from this peer."""
        return make_message(MultiplexerMessage, **{"id": secrets.randbits(62) + 1, "sender": self.instance_id,
                                                   "type": type_, "message": bytes_of(payload), **fields})

    def send(self, payload: Payload, type_: int, **fields: Any) -> int:
        """Sends one, and returns its id."""
        message = self.message(payload, type_, **fields)
        self.send_raw(frame(message.SerializeToString()))
        return message.id

    def send_raw(self, data: bytes) -> None:
        """Sends bytes as they are."""
        self.sock.sendall(data)

    def receive(self, timeout: float = 10) -> MultiplexerMessage:
        """The next message, a heartbeat too. Raises TimeoutError, or ConnectionError at the end of the stream."""
        deadline = time.monotonic() + timeout
        self._fill(HEADER.size, deadline)
        size, expected = HEADER.unpack_from(self._unread)
        self._fill(HEADER.size + size, deadline)
        body, self._unread = bytes(self._unread[HEADER.size:]), bytearray()
        if checksum(body) != expected:
            raise AssertionError("a frame came with a wrong checksum")
        return MultiplexerMessage.FromString(body)

    def receive_type(self, type_: int, timeout: float = 10) -> MultiplexerMessage:
        """The next message of that type. Others are skipped."""
        deadline = time.monotonic() + timeout
        while (message := self.receive(deadline - time.monotonic())).type != type_:
            if time.monotonic() >= deadline:
                raise TimeoutError(f"waited {timeout:g} s for a message of type {type_}")
        return message

    def closed_by_peer(self, timeout: float = 3) -> bool:
        """Whether the broker ends the connection in time. What comes first is skipped."""
        deadline = time.monotonic() + timeout
        try:
            while self._read(1 << 16, deadline) and time.monotonic() < deadline:
                pass
        except (TimeoutError, ConnectionError) as error:
            return isinstance(error, ConnectionError)
        return False

    def close(self) -> None:
        """Closes the socket."""
        self.sock.close()

    def __enter__(self) -> "RawPeer":
        return self

    def __exit__(self, *raised: object) -> None:
        self.close()

    def _fill(self, size: int, deadline: float) -> None:
        while len(self._unread) < size:
            self._unread += self._read(min(size - len(self._unread), 1 << 20), deadline)

    def _read(self, most: int, deadline: float) -> bytes:
        before = self.sock.gettimeout()
        self.sock.settimeout(max(deadline - time.monotonic(), 0.001))
        try:
            data = self.sock.recv(most)
        finally:
            self.sock.settimeout(before)
        if not data:
            raise ConnectionError("the broker closed the connection")
        return data
