"""The SDK's echo example, unchanged, against a broker on DPDK."""

import os
import subprocess
from pathlib import Path

from broker import BIN, PATIENCE, BrokerTest


class Echo(BrokerTest):
    def test_the_example_runs(self):
        self.rules = Path(os.environ["MX_SOURCE"]) / "client/examples/echo/echo.rules"
        self.start()
        address = "%s:%d" % self.address
        backend = self.enterContext(subprocess.Popen([BIN / "example-echo-backend", address],
                                                     stdout=subprocess.PIPE, text=True))
        self.addCleanup(backend.kill)
        self.assertEqual("ready\n", backend.stdout.readline())
        long = "x" * 100_000
        replies = subprocess.check_output([BIN / "example-echo-client", address, "hello", long],
                                          text=True, timeout=PATIENCE)
        self.assertEqual(["hello -> HELLO", f"{long} -> {long.upper()}"], replies.splitlines()[:2])
        backend.terminate()
        self.assertEqual(0, backend.wait(PATIENCE))
        self.assertEqual("event of 5 bytes\nevent of 100000 bytes\n", backend.stdout.read())
