"""What the end-to-end tests share. Processes are run by the operations tests' support.py."""

import ctypes
import functools
import os
import random
import shlex
import threading
import unittest
from pathlib import Path

import support
import wire

RULES = Path(__file__).with_name("end_to_end.rules").read_text()
SOURCE, SINK, HOARDER, READER = 201, 202, 203, 204
EVENT, FLOOD, FEED = 201, 202, 203
IO_URING_SETUP = 425  # on every architecture

# scripts/in-dpdk-namespace sets these.
HOST = os.environ.get("MXD_HOST", "127.0.0.1")
DPDK_FLAGS = shlex.split(os.environ["MXD_ARGS"]) if "MX_KERNEL_DEVICE" in os.environ else []


def has_io_uring():
    parameters = ctypes.create_string_buffer(120)
    parameters[8:12] = (1 << 12 | 1 << 13).to_bytes(4, "little")  # SINGLE_ISSUER and DEFER_TASKRUN, as mxd asks
    ring = ctypes.CDLL(None).syscall(IO_URING_SETUP, 1, parameters)
    if ring >= 0:
        os.close(ring)
    return ring >= 0


def on_each_transport(test_method):
    """Runs a test once for each transport at hand, which its brokers then use."""

    @functools.wraps(test_method)
    def run(test):
        for test.transport in ("dpdk",) if DPDK_FLAGS else ("io_uring", "epoll"):
            with test.subTest(test.transport):
                if test.transport == "io_uring" and not has_io_uring():
                    raise unittest.SkipTest("this host forbids io_uring, or its kernel is older than 6.1")
                test_method(test)

    return run


def mixed_payloads(count, seed=1):
    """From a byte to several TLS records each."""
    dice = random.Random(seed)
    return [dice.randbytes(dice.choice((1, 100, 1000, 16_384, 70_000)) + dice.randrange(50)) for _ in range(count)]


class EndToEndTest(support.OperationsTest):
    transport = "auto"

    def broker(self, *flags, rules=RULES, **options):
        if DPDK_FLAGS:
            options |= {"address": f"{HOST}:0", "threads": None}
        transport = DPDK_FLAGS or ("--transport", self.transport)
        return support.Broker(self, *transport, *flags, rules=self.write("rules", rules), **options)

    def peer(self, broker, peer_type, token=None, checksum=wire.current_checksum, **options):
        return wire.Peer(wire.connect(self, broker.address, **options), peer_type, token, checksum).welcomed()

    def in_background(self, action, *arguments):
        thread = threading.Thread(target=action, args=arguments, daemon=True)
        thread.start()
        return thread

    def assert_carries(self, source, sink, payloads=(b"one", b"two")):
        sending = self.in_background(source.send, EVENT, *payloads)
        self.assertTrue(list(payloads) == sink.payloads(len(payloads)), "other messages came than were sent")
        sending.join()

    def assert_serves(self, broker, *payloads):
        source, sink = self.peer(broker, SOURCE), self.peer(broker, SINK)
        self.assert_carries(source, sink, *payloads)
        sink.socket.close()

    def await_metric(self, broker, name, least=1, **labels):
        broker.await_that(lambda: broker.metric(name, **labels) >= least, f"{name} {labels} to reach {least}")
