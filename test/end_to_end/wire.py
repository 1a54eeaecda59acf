"""A peer on a bare socket."""

import ctypes
import itertools
import socket
import struct
import zlib

from support import PATIENCE, delimited

# MultiplexerMessage's fields, and the protocol's own message types.
ID, SENDER, TYPE, MESSAGE = 1, 2, 4, 5
WELCOME, HEARTBEAT, DELIVERY_ERROR = 2, 4, 5
TOKEN = 1000  # in a WelcomeMessage

_ids = itertools.count(1000)
_xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
_xxh3.argtypes, _xxh3.restype = (ctypes.c_char_p, ctypes.c_size_t), ctypes.c_uint64
legacy_checksum = zlib.crc32


def current_checksum(body):
    return _xxh3(body, len(body)) & 0xFFFFFFFF


def _take_varint(data, at):
    last = next(index for index in itertools.count(at) if data[index] < 128)
    return sum(byte % 128 * 128 ** place for place, byte in enumerate(data[at:last + 1])), last + 1


def decode(body):
    fields, at = {}, 0
    while at < len(body):
        tag, at = _take_varint(body, at)
        value, at = _take_varint(body, at)
        if tag & 7 == 2:
            value, at = body[at:at + value], at + value
        fields[tag >> 3] = value
    return fields


def header(body_bytes, checksum=0):
    return struct.pack("<II", body_bytes, checksum)


def connect(test, address, source=None, receive_buffer=None):
    """A socket that closes with the test."""
    host, port = address.rsplit(":", 1)
    connection = test.enterContext(socket.socket(socket.AF_INET6 if "[" in host else socket.AF_INET))
    connection.settimeout(PATIENCE)
    if receive_buffer:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
    if source:
        connection.bind((source, 0))
    connection.connect((host.strip("[]"), int(port)))
    return connection


def read_to_end(connection):
    """What comes until the broker closes or resets the connection."""
    data = b""
    try:
        while more := connection.recv(65536):
            data += more
    except ConnectionResetError:
        pass
    return data


class Peer:
    """Sends its welcome. Call welcomed() for the broker's."""

    def __init__(self, connection, peer_type, token=None, checksum=current_checksum, welcome=()):
        self.socket, self.id, self._checksum, self._unread = connection, next(_ids), checksum, bytearray()
        self.send(WELCOME, {1: peer_type, 2: self.id} | ({TOKEN: token} if token else {}) | dict(welcome))

    def welcomed(self):
        answer = self.receive()
        assert answer and answer[TYPE] == WELCOME, f"no welcome: {answer}"
        return self

    def frame(self, message_type, payload):
        prefixed = delimited({ID: next(_ids), SENDER: self.id, TYPE: message_type, MESSAGE: payload})
        body = prefixed[_take_varint(prefixed, 0)[1]:]
        return header(len(body), self._checksum(body)) + body

    def send(self, message_type, *payloads):
        self.socket.sendall(b"".join(self.frame(message_type, payload) for payload in payloads))

    def receive(self):
        """The fields of the next message that is no heartbeat, or None once the connection has ended."""
        while head := self._read(8):
            length, checksum = struct.unpack("<II", head)
            body = self._read(length)
            assert body and self._checksum(body) == checksum, "a frame is cut or damaged"
            if (fields := decode(body))[TYPE] != HEARTBEAT:
                return fields
        return None

    def payloads(self, count=None):
        """Of the next `count` messages, or of all until the end."""
        return [fields[MESSAGE] for fields in itertools.islice(iter(self.receive, None), count)]

    def _read(self, count):
        while len(self._unread) < count:
            try:
                more = self.socket.recv(1 << 18)
            except ConnectionResetError:
                more = b""
            if not more:
                return None
            self._unread += more
        taken = bytes(self._unread[:count])
        del self._unread[:count]
        return taken
