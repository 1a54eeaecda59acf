"""Starts mxd on the link that scripts/in-dpdk-namespace made, and talks to it through the kernel's TCP."""

import json
import os
import shlex
import socket
import struct
import subprocess
import tempfile
import unittest
import zlib
from pathlib import Path

from support import PATIENCE, eventually, http_get, samples

if "MX_KERNEL_DEVICE" not in os.environ:
    raise SystemExit("these tests change the network: run them under scripts/in-dpdk-namespace")

MXD = os.environ["MXD"]
BIN = Path(os.environ["MX_BIN"])
HOST = os.environ["MXD_HOST"]
FLAGS = shlex.split(os.environ["MXD_ARGS"])
EAL = "--no-huge -m 128 --no-pci --no-shconf --no-telemetry"
MEMBER = "member" if subprocess.call(["pkg-config", "--atleast-version=23.11", "libdpdk"]) == 0 else "slave"
PEER_TYPE, MESSAGE_TYPE, WELCOME = 200, 300, 2
RULES = f"""
peer {{ type: {PEER_TYPE} name: "PATIENT" is_passive: true queue_size: 4 when_full: WAIT max_wait_seconds: 600 }}
type {{ type: {MESSAGE_TYPE} name: "DIRECT" }}
"""


def shell(command):
    return subprocess.run(command, shell=True, check=True, stdout=subprocess.PIPE, text=True).stdout


def address_in(port_file):
    return HOST, int(port_file.read_text().rpartition(":")[2])


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def encode(fields):
    return b"".join(varint(number << 3) + varint(value) if isinstance(value, int)
                    else varint(number << 3 | 2) + varint(len(value)) + value for number, value in fields.items())


def frame(fields):
    body = encode(fields)
    return struct.pack("<II", len(body), zlib.crc32(body)) + body


class Peer:
    """The least of a client: it is welcomed, and compares frames byte for byte."""

    def __init__(self, address, instance_id):
        self.id = instance_id
        self.socket = socket.create_connection(address, timeout=PATIENCE)
        self.stream = self.socket.makefile("rb")
        self.socket.sendall(frame({1: 1, 2: self.id, 4: WELCOME, 5: encode({1: PEER_TYPE, 2: self.id})}))
        assert self.read_frame(), "no welcome"

    def frame_to(self, other, payload):
        return frame({1: 2, 2: self.id, 3: other.id, 4: MESSAGE_TYPE, 5: payload})

    def read_frame(self):
        """Empty at the end of the stream."""
        header = self.stream.read(8)
        return header and header + self.stream.read(struct.unpack("<II", header)[0])

    def read_message(self):
        """Passes over heartbeats, which are shorter than anything that the tests send."""
        while 0 < len(message := self.read_frame()) < 64:
            pass
        return message

    def close(self):
        self.stream.close()
        self.socket.close()


class BrokerTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.rules = self.folder / "rules"
        self.rules.write_text(shell(shlex.join([str(BIN / "mxbench"), "rules"])) + RULES)
        self.peers = 0

    def start(self, *flags, device=FLAGS, prefix=(), plain=("--address", f"{HOST}:0")):
        self.log = self.folder / "log"
        port, monitor = self.folder / "port", self.folder / "monitor"
        port.unlink(missing_ok=True)
        with self.log.open("wb") as log:
            self.broker = subprocess.Popen(
                [*prefix, MXD, *device, "--rules", self.rules, *plain, "--port-file", port,
                 "--monitor-address", "127.0.0.1:0", "--monitor-port-file", monitor, *flags], stderr=log)
        self.addCleanup(self.broker.wait)
        self.addCleanup(self.broker.kill)
        eventually(lambda: port.exists() or self.broker.poll() is not None, "the port file")
        self.assertIsNone(self.broker.poll(), self.log.read_text())
        self.address = address_in(port)
        self.monitor = monitor.read_text().strip()
        if device is FLAGS:
            shell(os.environ["MXD_AFTER_START"])

    def start_with_tls(self, **options):
        """Returns the TLS address and the certificate."""
        key, certificate, port = (self.folder / name for name in ("key.pem", "cert.pem", "tls-port"))
        shell(f"openssl req -x509 -newkey ed25519 -noenc -keyout {key} -out {certificate} -subj /CN=mxd"
              f" -addext subjectAltName=IP:{HOST} 2>&1")
        self.start("--tls-address", f"{HOST}:0", "--tls-port-file", port, "--tls-certificate", certificate,
                   "--tls-key", key, **options)
        return address_in(port), certificate

    def join(self, address=None):
        self.peers += 1
        peer = Peer(address or self.address, self.peers)
        self.addCleanup(peer.close)
        return peer

    def metric(self, name):
        values = samples(http_get(self.monitor, "/metrics")[1], name)
        self.assertTrue(values, f"no metric {name}")
        return sum(values)

    def bench(self, load, *flags, prefix=()):
        """mxbench fails when a message is lost, repeated, reordered or damaged."""
        done = subprocess.run(
            [*prefix, BIN / "mxbench", *load.split(), *flags, "-M", "%s:%d" % self.address, "--json",
             "--seconds", "0.3", "--warmup", "0", "--patience", str(PATIENCE)], capture_output=True, text=True)
        self.assertEqual(0, done.returncode, done.stderr)
        self.assertGreater(json.loads(done.stdout)["messages"], 0)

    def set_sysctl(self, name, value):
        path = Path("/proc/sys/net/ipv4") / name
        self.addCleanup(path.write_text, path.read_text())
        path.write_text(value)
