"""The examples, the lines of the README and the manual, and the pytest fixture, run as their readers would."""

import http.client
import importlib.metadata
import importlib.util
import os
import re
import shlex
import subprocess
import sys
import unittest

from support import HERE, PATIENCE, ClusterTest, rules

from multiplexer import testing
from multiplexer.mxcontrol import binary_path

SOURCE = HERE.parents[1]
EXAMPLES = SOURCE / "client/examples"


def needs(*modules):
    return unittest.skipUnless(all(map(importlib.util.find_spec, modules)), f"needs {', '.join(modules)}")


class Examples(ClusterTest):
    def echo_backend(self, rules):
        self.cluster = self.enter(testing.Cluster(2, EXAMPLES / rules))
        backend = testing.Process([sys.executable, EXAMPLES / "python/echo.py", "serve", *self.cluster.addresses])
        backend.wait_for_line("ready", PATIENCE)
        return backend

    def test_echo(self):
        backend = self.echo_backend("echo/echo.rules")
        ask = [sys.executable, EXAMPLES / "python/echo.py", "ask", "hello", *self.cluster.addresses]
        self.assertEqual("HELLO\n", subprocess.check_output(ask, text=True))
        self.assertEqual(0, backend.stop(PATIENCE))
        self.assertIn("no backend", subprocess.run(ask, capture_output=True, text=True).stderr)

    @needs("fastapi", "uvicorn", "websockets")
    def test_web(self):
        from websockets.sync.client import connect

        def request(*arguments):
            web.request(*arguments)
            response = web.getresponse()
            return response.status, response.read()

        backend = self.echo_backend("python/web.rules")
        server = testing.Process([sys.executable, "-m", "uvicorn", "web:app", "--port", "0", "--timeout-keep-alive",
                                  "600"], env={"BROKERS": " ".join(self.cluster.addresses)}, cwd=EXAMPLES / "python")
        address = re.search(r"127.0.0.1:\d+", server.wait_for_line("running on", PATIENCE))[0]
        web = http.client.HTTPConnection(address, timeout=PATIENCE)
        self.addCleanup(web.close)
        self.assertEqual((200, b'{"reply":"HELLO"}'), request("GET", "/echo?text=hello"))
        with connect(f"ws://{address}/news/sport", proxy=None, open_timeout=PATIENCE) as feed:
            for topic, body in ("weather", b"rain"), ("sport", b"1:0"), ("sport", b"1:1"):
                self.assertEqual(202, request("POST", f"/news/{topic}", body)[0])
            self.assertEqual([b"1:0", b"1:1"], [feed.recv(PATIENCE) for _ in range(2)])
        backend.stop(PATIENCE)
        self.assertEqual(503, request("GET", "/echo?text=hello")[0])
        server.stop(PATIENCE)
        self.assertIn("Application shutdown complete", "".join(server.lines))
        self.assertNotIn("Traceback", "".join(server.lines))

    def test_market(self):
        programs = {"MX_PYTHON": sys.executable, "MXD": binary_path("mxd")}
        done = subprocess.run([SOURCE / "scripts/demo-market", "python"], env={**programs, **os.environ},
                              capture_output=True, text=True)
        self.assertEqual(0, done.returncode, done.stdout + done.stderr)
        self.assertIn("filled 200 orders, 0 of them twice", done.stdout)

    def test_the_readmes_lines(self):
        lines = re.search(r"```python\n(.*?)```", (SOURCE / "README.md").read_text(), re.DOTALL)[1]
        self.assertEqual(b"b'HELLO'\n", subprocess.check_output([sys.executable, "-c", lines], cwd=self.folder))

    def manuals_blocks(self):
        """Makes the manual's rules and constants, and returns its Python."""
        def blocks(language):
            return re.findall(rf"^```{language}\n(.*?)^```", (SOURCE / "docs/python.md").read_text(), re.S | re.M)

        (self.folder / "shop.rules").write_text(*blocks("protobuf"))
        subprocess.run([testing.mxcontrol_path(), *shlex.split(*blocks("sh"))[1:]], cwd=self.folder, check=True)
        return blocks("python")

    def test_the_manuals_lines_print_what_their_comments_say(self):
        *blocks, _ = self.manuals_blocks()
        [servers] = [each for each in blocks if "class Quick" in each]
        program = "\n".join(["from shop import *", "from multiplexer.testing import *", servers,
                             "brokers = {}", "BackendThread(lambda: {}(brokers, peers.BACKEND)).start()", ""])
        expected = re.findall(r"print\(.*  # (.*)", "".join(blocks))
        self.assertGreater(len(expected), 5)
        for server in "Quick", "Slow":
            with testing.Cluster(2, self.folder / "shop.rules", drain_seconds=0) as cluster:
                printed = subprocess.check_output(
                    [sys.executable, "-c", program.format(cluster.endpoints, server) + "".join(blocks)],
                    cwd=self.folder, text=True, timeout=PATIENCE)
            self.assertEqual(expected, printed.splitlines())

    @needs("pytest")
    def test_pytest_fixture(self):
        (self.folder / "test_manual.py").write_text(self.manuals_blocks()[-1])
        (self.folder / "pytest.ini").write_text(f"[pytest]\nmx_rules = {rules()}\n")
        (self.folder / "test_it.py").write_text("""if True:
            import pytest
            from multiplexer.testing import FakePeer, TestClient

            def test_default(mx_cluster):
                with FakePeer(mx_cluster, 201).reply_with(300, b"yes"), TestClient(mx_cluster, 200) as client:
                    assert client.query(b"", 300).message == b"yes"

            @pytest.mark.mx_cluster(count=2)
            def test_marked(mx_cluster):
                assert [each.running for each in mx_cluster.mx] == [True, True]
        """)
        is_installed = importlib.metadata.entry_points(group="pytest11", name="multiplexer")
        plugin = [] if is_installed else ["-p", "multiplexer.pytest_plugin"]
        done = subprocess.run([sys.executable, "-m", "pytest", "-q", "-W", "error", *plugin], cwd=self.folder,
                              capture_output=True, text=True)
        self.assertIn("3 passed in", done.stdout)
