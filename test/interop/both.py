"""Our programs and the Multiplexer's, side by side. Theirs are used only through what they document."""

import os
import subprocess
from pathlib import Path

os.environ["MX_LOG_VERBOSITY"] = "DEBUG:ZERO,INFO:ZERO"  # read at the import of their library

from multiplexer.mxcontrol import binary_path  # noqa: E402
from multiplexer.testing import RawPeer  # noqa: E402
from support import BUILD, MXCONTROL, Background, Broker, OperationsTest  # noqa: E402

OURS, THEIRS = MXCONTROL, Path(binary_path())
NAMES = {OURS: "ours", THEIRS: "theirs"}
CLIENT, WORKER, PASSIVE = 200, 201, 202
REQUEST, REPLY, EVENT = 300, 301, 302


def endpoints(brokers):
    return [("127.0.0.1", int(broker.address.rpartition(":")[2])) for broker in brokers]


class SdkPeer(Background):
    def __init__(self, test, role, brokers, pattern=".*", names=()):
        command = [BUILD / "test/interop/interop_peer", role, pattern, *(broker.address for broker in brokers), *names]
        super().__init__(test, command, stdin=subprocess.PIPE, bufsize=0)
        self.await_that(lambda: "ready" in self.out, "its connections")

    @property
    def lines(self):
        return self.out.split("\n")[1:-1]

    def tell(self, command):
        """Returns a function that waits for the answer."""
        before = len(self.lines)
        self.process.stdin.write(command.encode() + b"\n")
        return lambda: self.await_that(lambda: len(self.lines) > before, command) or self.lines[before]


class InteropTest(OperationsTest):
    def setUp(self):
        super().setUp()
        own = Path(__file__).with_name("interop.rules").read_text()
        self.rules = self.write("rules", self.control("generate_rules", "-").out + own)

    def raw_peer(self, broker, peer_type):
        peer = RawPeer(*endpoints([broker]), peer_type)
        self.addCleanup(peer.close)
        peer.handshake()
        return peer

    def broker(self, program, *flags, before=(), **options):
        return Broker(self, *flags, program=(program, *before, "run_multiplexer"), rules=self.rules, threads=None,
                      **options)
