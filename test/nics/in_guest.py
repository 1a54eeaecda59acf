"""What the tests in a guest share: its boot, a program that runs there, and a broker's metrics."""

import functools
import os
import tempfile
from pathlib import Path

import support
from guest import PATIENCE, Guest

eventually = functools.partial(support.eventually, patience=PATIENCE, interval=0.2)


class InGuest:
    """For a unittest.TestCase, whose tests share one guest."""

    device: str
    shards = 1

    @classmethod
    def setUpClass(cls):
        if "MX_OWN_NAMESPACE" not in os.environ:
            raise RuntimeError("these tests change the network: run scripts/test --nics")
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        cls.guest = cls.enterClassContext(Guest(cls.folder, cls.device, cls.shards))
        cls.guest.run("mkdir /run/mxd")

    def in_guest(self, command, until):
        """Starts it, and waits for a line of its output. Returns a function that stops it and gives all of that."""
        self.guest.run(f"cd /run/mxd; rm -f status; (set +e; {command} >log 2>&1 & echo $! >pid; wait $!; "
                       "echo $? >status) >/dev/null 2>&1 &")
        self.addCleanup(self.guest.run, "cd /run/mxd; [ -e status ] || kill -9 $(cat pid)\n"
                                        "until [ -e status ]; do sleep 0.2; done; rm log")
        log = self.guest.run(f"cd /run/mxd; until grep -qs '{until}' log || [ -e status ]; do sleep 0.3; done; cat log")
        self.assertIn(until, log)

        def stop():
            output = self.guest.run("cd /run/mxd; kill $(cat pid)\n"
                                    "until [ -s status ]; do sleep 0.2; done; cat log status")
            self.assertTrue(output.endswith("\n0\n"), output)
            return output

        return stop

    def metric(self, name, **labels):
        """The value of each series."""
        text = self.guest.run(r"exec 3<>/dev/tcp/127.0.0.1/1981; printf 'GET /metrics HTTP/1.0\r\n\r\n' >&3; cat <&3")
        values = support.samples(text, name, **labels)
        self.assertTrue(values, f"no metric {name}")
        return values
