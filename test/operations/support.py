"""Runs mxd and mxcontrol for the operations tests, on loopback and in a temporary folder."""

import contextlib
import http.client
import itertools
import json
import os
import re
import signal
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("MX_BUILD", SOURCE / "build")).resolve()
MXD = Path(os.environ.get("MXD", BUILD / "bin/mxd")).absolute()
MXCONTROL = BUILD / "bin/mxcontrol"
RULES = Path(__file__).with_name("test.rules").resolve()
PATIENCE = 60  # seconds, for what must happen

# The caller's own settings must not reach the programs.
ENVIRONMENT = {key: value for key, value in os.environ.items() if not key.startswith(("MX_", "NOTIFY_", "WATCHDOG_"))}


def eventually(condition, what, patience=PATIENCE, interval=0.01):
    """Returns the first true value that `condition` gives."""
    began = time.monotonic()
    while time.monotonic() - began < patience:
        if value := condition():
            return value
        time.sleep(interval)
    raise AssertionError(f"{patience} s passed without {what}")


def http_get(address, path):
    """Returns the status and the body."""
    with contextlib.closing(http.client.HTTPConnection(address, timeout=PATIENCE)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()


def samples(metrics, name, **labels):
    """The values of a metric's series in the text of /metrics, narrowed by `labels`."""
    wanted = ['%s="%s"' % label for label in labels.items()]
    lines = (line.rpartition(" ") for line in metrics.splitlines())
    return [float(value) for series, _, value in lines
            if series.partition("{")[0] == name and all(label in series for label in wanted)]


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def delimited(*messages):
    """A stream of protobuf messages, each given as {field number: integer, text, bytes or such a dict}."""

    def varint(number):
        return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)

    def field(number, value):
        if isinstance(value, int):
            return varint(number << 3) + varint(value)
        return varint(number << 3 | 2) + with_length(value)

    def with_length(value):
        if isinstance(value, dict):
            value = b"".join(itertools.starmap(field, value.items()))
        data = value.encode() if isinstance(value, str) else value
        return varint(len(data)) + data

    return b"".join(map(with_length, messages))


class Background:
    """A process whose output goes to files. It ends with the test."""

    def __init__(self, test, command, env=None, **options):
        self.out_path, self.err_path = test.new_path("out"), test.new_path("err")
        with self.out_path.open("wb") as out, self.err_path.open("wb") as err:
            options = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err, "cwd": test.folder, **options}
            self.process = subprocess.Popen(list(map(str, command)), env={**ENVIRONMENT, **(env or {})}, **options)
        test.addCleanup(self.process.__exit__, None, None, None)
        test.addCleanup(self.process.kill)

    @property
    def out(self):
        return self.out_path.read_text()

    @property
    def err(self):
        return self.err_path.read_text()

    def await_that(self, condition, what):
        eventually(lambda: condition() or self.process.poll() is not None, what)
        assert condition(), f"it ended before {what}: {self.err}"

    def await_err(self, text, times=1):
        self.await_that(lambda: self.err.count(text) >= times, repr(text))
        return self

    def wait(self):
        return self.process.wait(PATIENCE)

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        return self.wait()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)


class Broker(Background):
    def __init__(self, test, *flags, program=(MXD,), rules=None, address="127.0.0.1:0", threads=2, **options):
        self.rules = rules or test.write("test.rules", RULES.read_bytes())
        port_file, monitor_port_file = test.new_path("port"), test.new_path("monitor")
        command = [*program, "--rules", self.rules, "--address", address, "--port-file", port_file, *flags,
                   "--monitor-address", "127.0.0.1:0", "--monitor-port-file", monitor_port_file]
        super().__init__(test, command + (["--threads", threads] if threads else []), **options)
        self.await_that(port_file.exists, "the port file")
        self.address, self.monitor = port_file.read_text().strip(), monitor_port_file.read_text().strip()
        self.M = ("-M", self.address)

    def metric(self, name, **labels):
        """Adds up a metric over its series, narrowed by `labels`."""
        return sum(samples(http_get(self.monitor, "/metrics")[1], name, **labels), 0.0)


class OperationsTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory(prefix="mxd-operations-")
        self.addCleanup(folder.cleanup)
        self.folder, self.numbers = Path(folder.name), itertools.count()

    def new_path(self, name):
        return self.folder / f"{next(self.numbers)}.{name}"

    def write(self, name, content):
        path = self.new_path(name)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def execute(self, *command, status=0, stdin=b"", env=None, timeout=PATIENCE, **options):
        """Runs a command to its end and checks its exit status. The result has `out` and `err` as text."""
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "cwd": self.folder, **options}
        result = subprocess.run(
            list(map(str, command)), input=stdin, env={**ENVIRONMENT, **(env or {})}, timeout=timeout, **options)
        result.out, result.err = ((data or b"").decode(errors="replace") for data in (result.stdout, result.stderr))
        if status is not None:
            self.assertEqual(status, result.returncode, f"{command}\n{result.out[-3000:]}\n{result.err[-3000:]}")
        return result

    def certificate(self, name):
        """Returns a self-signed certificate, and the flags that present it."""
        certificate, key = self.new_path("pem"), self.new_path("key")
        self.execute("openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", f"/CN={name}", "-addext",
                     f"subjectAltName=DNS:{name}", "-out", certificate, "-keyout", key)
        return certificate, ("--tls-certificate", certificate, "--tls-key", key)

    def control(self, *arguments, **options):
        return self.execute(MXCONTROL, *arguments, **options)

    def ask(self, broker, *arguments, **options):
        """Runs a command that connects, with time enough for a loaded machine."""
        return self.control(*arguments, *broker.M, "--timeout", PATIENCE, **options)

    def start(self, broker, *arguments, **options):
        return Background(self, [MXCONTROL, *arguments, *broker.M, "--timeout", PATIENCE], **options)

    def send(self, broker, *arguments, peer="CLIENT", command="send", **options):
        return self.ask(broker, command, "--rules", RULES, "--as", peer, *arguments, **options)

    def listen(self, broker, *arguments, peer="WORKER", command="listen", **options):
        """Returns once it is connected, with its instance id as `id`."""
        listener = self.start(broker, command, "--rules", RULES, "--as", peer, *arguments, **options)
        listener.id = re.search(r"as instance (\d+)", listener.await_err("receiving as").err)[1]
        return listener
