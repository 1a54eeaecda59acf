"""The SDK over DPDK, against brokers on the kernel's TCP."""

import os
import re
import signal
import subprocess
from pathlib import Path

from broker import BIN, EAL, HOST, MXD, PATIENCE, BrokerTest
from support import eventually

KERNEL = "198.18.0.1"
DEVICE = f"{EAL} --vdev net_af_packet0,iface=dpdk0"
CLIENT = BIN / "example-dpdk-client"
RULES = Path(os.environ["MX_SOURCE"]) / "client/examples/echo/echo.rules"


class Client(BrokerTest):
    def run_in_background(self, name, *command):
        log = self.folder / name
        with log.open("ab") as file:
            process = self.enterContext(subprocess.Popen(command, stdout=file, stderr=file))
        self.addCleanup(process.kill)
        return process, log

    def test_it_fails_over_comes_back_and_leaves_politely(self):
        addresses = [f"{KERNEL}:{port}" for port in (1980, 1981)]

        def start_broker(index):
            return self.run_in_background(f"broker{index}", MXD, "--rules", RULES, "--address", addresses[index])

        def await_registrations(log, times):
            eventually(lambda: log.read_text().count(" registered connection") >= times, "peers to come")

        def await_replies():
            before = client_log.read_text().count("HELLO")
            eventually(lambda: client_log.read_text().count("HELLO") >= before + 20, "replies")

        (first, first_log), (second, second_log) = start_broker(0), start_broker(1)
        self.run_in_background("backend", BIN / "example-echo-backend", *addresses)
        await_registrations(first_log, 1)
        await_registrations(second_log, 1)
        client, client_log = self.run_in_background("client", CLIENT, DEVICE, HOST, *addresses)
        await_replies()
        masks = [int(re.search(r"SigBlk:\s*(\w+)", path.read_text())[1], 16)
                 for path in Path(f"/proc/{client.pid}/task").glob("*/status")]
        self.assertEqual(1, sum(mask >> signal.SIGTERM - 1 & 1 == 0 for mask in masks), "threads that take signals")
        first.kill()
        await_replies()
        start_broker(0)
        await_registrations(first_log, 4)
        second.kill()
        await_replies()
        client.terminate()
        self.assertEqual(0, client.wait(PATIENCE))
        self.assertNotIn("no reply", client_log.read_text())
        eventually(lambda: 'name="example-dpdk-client": peer_closed' in first_log.read_text(), "its close")

    def test_a_stream_of_large_frames_loses_nothing(self):
        _, log = self.run_in_background("broker", MXD, "--rules", self.rules, "--address", f"{KERNEL}:1980")
        eventually(lambda: "is serving" in log.read_text(), "the broker")
        self.address = KERNEL, 1980
        self.bench("stream --library --client polled --size 700000 --window 8", "--transport", "dpdk",
                   f"--dpdk-args={DEVICE}", "--dpdk-address", HOST)

    def test_what_cannot_work_is_named(self):
        done = subprocess.run([CLIENT, DEVICE, "::1", KERNEL], capture_output=True, text=True, timeout=PATIENCE)
        self.assertEqual((1, True), (done.returncode, "the port's address" in done.stderr), done.stderr)
        _, log = self.run_in_background("client", CLIENT, DEVICE, HOST, "broker.invalid", f"{KERNEL}:1980")
        for words in ("by its IPv4 address", "refused"):
            eventually(lambda: words in log.read_text(), repr(words))
