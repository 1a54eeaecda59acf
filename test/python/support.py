"""What the Python tests share. Those of the shared API use only what both packages document."""

import functools
import os
import subprocess
import sys
import tempfile
import textwrap
import unittest
from pathlib import Path

os.environ["MX_LOG_VERBOSITY"] = "DEBUG:ZERO,INFO:ZERO"  # read at the import
FOLDER = tempfile.TemporaryDirectory(prefix="mx-python-")
os.environ["MX_TEST_OUTPUT"] = FOLDER.name

from multiplexer import testing  # noqa: E402
from multiplexer.clients import SyncClient  # noqa: E402
from multiplexer.servers import BaseMultiplexerServer  # noqa: E402
from multiplexer.threaded_client import ThreadedClient  # noqa: E402

del os.environ["MX_LOG_VERBOSITY"]  # brokers would read it too

HERE = Path(__file__).resolve().parent
ASKER, WORKER, LISTENER, READER = 200, 201, 202, 203
REQUEST, REPLY, EVENT, NOTE = 300, 301, 302, 303
PATIENCE = 60
NOWHERE = ("127.0.0.1", 1)


@functools.cache
def rules(more=""):
    path = Path(tempfile.mkdtemp(dir=FOLDER.name), "test.rules")
    path.write_text(testing.mxcontrol("generate_rules", "-").stdout + (HERE / "python.rules").read_text() + more)
    return str(path)


def until(predicate, what="the condition"):
    return testing.wait_until(predicate, PATIENCE, what, 0.005)


class Echo(BaseMultiplexerServer):
    """Answers in capitals, but for the payloads that it takes as orders."""

    multiplexer_client_type = WORKER

    def handle_message(self, mxmsg):
        if mxmsg.message == b"fail":
            raise ValueError("it went wrong")
        if mxmsg.message == b"ignore":
            return self.no_response()
        if mxmsg.message == b"announce":
            self.notify_start()
        if mxmsg.message == b"chatter":
            self.send_message(message=b"aside", type=REPLY, references=0)
        self.send_message(message=mxmsg.message.upper(), type=REPLY)


class ClusterTest(unittest.TestCase):
    """Each test has brokers of its own, from its first use of `cluster`."""

    def enter(self, manager):
        entered = manager.__enter__()
        self.addCleanup(manager.__exit__, None, None, None)
        return entered

    def start(self, count=1, more_rules="", **keywords):
        self.cluster = self.enter(testing.Cluster(count, rules(more_rules), drain_seconds=0, **keywords))
        return self.cluster

    @functools.cached_property
    def cluster(self):
        return self.start()

    @property
    def endpoints(self):
        return self.cluster.endpoints

    @functools.cached_property
    def folder(self):
        return Path(self.enter(tempfile.TemporaryDirectory()))

    def sync(self, peer_type=ASKER, **keywords):
        return self.enter(SyncClient(self.endpoints, peer_type, **keywords))

    def threaded(self, peer_type=ASKER, **keywords):
        return self.enter(ThreadedClient(self.endpoints, peer_type, **keywords))

    def listener(self, **keywords):
        """Returns the list that its messages go to."""
        got = []
        self.threaded(LISTENER, on_message=got.append, **keywords)
        return got

    def serve(self, server=Echo, drain_seconds=0.0, **keywords):
        endpoints = self.endpoints
        self.serving = self.enter(testing.BackendThread(lambda: server(endpoints, **keywords),
                                                        drain_seconds=drain_seconds))
        return self.serving.backend

    def program(self, source):
        """The command of a Python program that has `endpoints` and the names of the rules."""
        names = {name: value for name, value in globals().items() if name.isupper() and isinstance(value, int)}
        head = f"globals().update({names}, endpoints={self.endpoints})\n"
        return [sys.executable, "-X", "faulthandler", "-u", "-c", head + textwrap.dedent(source)]

    def run_program(self, source, status=0):
        done = subprocess.run(self.program(source), capture_output=True, text=True, timeout=5 * PATIENCE)
        self.assertEqual(status, done.returncode, done.stdout + done.stderr)
        return done
