"""A peer's side of shared memory, written from docs/protocol.md. It polls, and rings the bell after each step."""

import mmap
import os
import socket
import time

import wire
from support import PATIENCE

LAYOUT, SOCKET, SECRET, PROOF = 1017, 1018, 1019, 1020  # in a WelcomeMessage
RING_BYTES = 512 * 1024
WRITTEN, READ, READER_SLEEPS, WRITER_WAITS, STARTS_AFTER, PAGES_LOCK = range(0, 768, 128)
TO_BROKER, TO_PEER = 0, 768
DATA = {TO_BROKER: 4096, TO_PEER: 4096 + RING_BYTES}


def ask(test, name, secret):
    """Returns the bell, the broker's answer, and the file or None."""
    bell = test.enterContext(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
    bell.settimeout(PATIENCE)
    bell.connect(name)
    bell.send(secret)
    proof, files, _, _ = socket.recv_fds(bell, 64, 1)
    for file in files:
        test.addCleanup(os.close, file)
    return bell, proof, files[0] if files else None


class Stream:
    """Stands for a socket, and goes on in the rings after move()."""

    def __init__(self, connection):
        self.connection, self.sent, self.received, self.words = connection, 0, 0, None
        self.written = self.read = 0

    def move(self, bell, file, starts_after=None):
        self.bell, self.file, self.memory = bell, file, mmap.mmap(file, 0)
        self.words = memoryview(self.memory)[:4096].cast("Q")
        self[TO_BROKER + STARTS_AFTER] = (self.sent if starts_after is None else starts_after) + 1

    def __getitem__(self, offset):
        return self.words[offset // 8]

    def __setitem__(self, offset, value):
        self.words[offset // 8] = value
        try:
            self.bell.send(b"\0")
        except OSError:
            pass  # the broker has closed it, which the connection shows too

    def sendall(self, data):
        if not self.words:
            self.sent += len(data)
            return self.connection.sendall(data)
        data = memoryview(data)
        for _ in _patiently():
            at = self.written % RING_BYTES
            piece = data[:min(RING_BYTES - at, RING_BYTES - self.written + self[TO_BROKER + READ])]
            self.memory[DATA[TO_BROKER] + at:DATA[TO_BROKER] + at + len(piece)] = piece
            self.written, data = self.written + len(piece), data[len(piece):]
            if piece:
                self[TO_BROKER + WRITTEN] = self.written
            if not data:
                return

    def recv(self, most):
        for _ in _patiently():
            self.connection.setblocking(False)
            try:
                more = self.connection.recv(most)
            except BlockingIOError:
                more = None
            finally:
                self.connection.settimeout(PATIENCE)
            self.received += len(more or b"")
            if not more and self.words and self[TO_PEER + STARTS_AFTER] == self.received + 1:
                more = self._take(most) or more
            if more is not None:
                return more

    def _take(self, most):
        at = self.read % RING_BYTES
        size = min(most, RING_BYTES - at, self[TO_PEER + WRITTEN] - self.read)
        taken = self.memory[DATA[TO_PEER] + at:DATA[TO_PEER] + at + size]
        if size:
            self[TO_PEER + READ] = self.read = self.read + size
        return taken


def _patiently():
    end = time.monotonic() + PATIENCE
    while time.monotonic() < end:
        yield
        time.sleep(0.0002)
    raise AssertionError("a ring did not move")


class Peer(wire.Peer):
    def __init__(self, test, connection, peer_type):
        self.test = test
        super().__init__(Stream(connection), peer_type, welcome={LAYOUT: 1})
        self.offer = wire.decode(self.receive()[wire.MESSAGE])

    def moved(self, **options):
        bell, proof, file = ask(self.test, self.offer[SOCKET], self.offer[SECRET])
        assert proof == self.offer[PROOF], "the broker gave no rings"
        self.socket.move(bell, file, **options)
        return self
