"""mxd and the SDK on DPDK's drivers for real NICs, as QEMU emulates them. Run by `scripts/test --nics`."""

import json
import os
import re
import socket
import subprocess
import unittest

from guest import NIC, NIC_NAME, OWN_ADDRESS, PATIENCE, SOURCE, run
from in_guest import InGuest, eventually

BIN = SOURCE / "build/bin"
CONFORMANCE = SOURCE.parent / "shared/conformance/run"
BROKER = "192.0.2.10"
EAL = f"-a {NIC} --in-memory"
LOADS = ("round-trip", "round-trip --askers 16", "stream", "stream --size 65536", "stream --size 12000 --consumers 8")
VIRTIO = "virtio-net-pci,disable-legacy=on,iommu_platform=on"


def manual_steps():
    """The commands under "A real NIC", with this guest's NIC for the manual's. The first, an install, is done."""
    section = (SOURCE / "docs/dpdk.md").read_text().partition("## A real NIC")[2].partition("\n## ")[0]
    return [step.replace("0000:3b:00.0", NIC).replace("enp59s0f0", NIC_NAME)
            for step in re.findall(r"```sh\n(.*?)\n *```", section, re.S)[1:]]


class OnANic(InGuest):
    offloads = ("in by device and out by device", "segmentation by device")  # words that the log must have
    has_interrupts = True

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        hugepages, binding, cls.start = manual_steps()
        cls.guest.run("mxcontrol doctor --dpdk", status=1)
        cls.guest.run(f"{hugepages}\n{binding}\nmxcontrol doctor --dpdk")
        cls.guest.run("cd /run/mxd; mxbench rules >multiplexer.rules")

    def start_broker(self, flags=""):
        """As the manual does, on the guest's two cores."""
        command = re.sub(r"--threads \d+ --cpus \S+", f"--threads {self.shards} --cpus 0,1", self.start).strip()
        return self.in_guest(f"{command} {flags}", "is serving")

    @staticmethod
    def bench(load, seconds=1):
        """mxbench fails when a message is lost, repeated, reordered or damaged."""
        return f"{BIN}/mxbench {load} -M {BROKER}:1980 --seconds {seconds} --patience {PATIENCE} --json"

    def test_the_manuals_steps_give_a_broker_that_carries_traffic(self):
        stop = self.start_broker()
        run(f"ping -c 1 -w {PATIENCE} {BROKER}")
        for load in LOADS:
            self.assertGreater(json.loads(run(self.bench(load)))["messages"], 0, load)
        self.assertEqual(0, sum(self.metric("mx_tcp_dropped_bad_checksum_total")))
        if "RSS" in self.offloads:
            self.assertNotIn(0, self.metric("mx_tcp_connections_opened_total"))
            self.assertLess(sum(self.metric("mx_dpdk_handed_over_packets_total")), 100)
        self.guest.run("mxbench round-trip --seconds 0.2 --library")  # io_uring and shared memory, on Debian's kernel
        line = re.search("listening on .*", stop())[0]
        print(f"\n{line}", flush=True)
        for offload in self.offloads:
            self.assertIn(offload, line)

    def test_an_idle_broker_wakes_for_a_packet_and_a_stream_outlives_its_link(self):
        stop = self.start_broker("--busy-poll 50")
        pings = run(f"ping -q -c 10 -i 0.23 -w {PATIENCE} {BROKER}")
        print(f"\n{pings.splitlines()[-1]}", flush=True)
        self.assertEqual(self.has_interrupts, 0 in self.metric("mx_dpdk_napping"))
        command = self.bench("stream --size 3000", 8).split()
        stream = self.enterContext(subprocess.Popen(command, stdout=subprocess.PIPE))
        self.addCleanup(stream.kill)
        eventually(lambda: sum(self.metric("mx_messages_received_total")) > 100, "the stream")
        for is_up in (False, True):
            self.guest.set_link(is_up)
            eventually(lambda: self.metric("mx_dpdk_link_up") == [is_up], "the link to change")
        self.assertEqual(0, stream.wait(PATIENCE))
        stop()

    def test_the_sdk_bypasses_the_kernel(self):
        rules, address = SOURCE / "client/examples/echo/echo.rules", f"{OWN_ADDRESS}:1980"
        for command in (["mxd", "--rules", rules, "--address", address], ["example-echo-backend", address]):
            process = self.enterContext(subprocess.Popen([BIN / command[0], *command[1:]], stdout=subprocess.DEVNULL,
                                                         stderr=subprocess.DEVNULL))
            self.addCleanup(process.kill)
        self.in_guest(f"example-dpdk-client '{EAL}' {BROKER} {address}", "HELLO")()

    @unittest.skipUnless(CONFORMANCE.exists(), "the conformance checks are not beside the checkout")
    def test_conformance(self):
        output = self.guest.run(f"""MXD={BIN}/mxd MXD_HOST={BROKER} MX_PATIENCE=60 \\
            MXD_ARGS="--transport dpdk --threads {self.shards} --dpdk-args '{EAL}'" \\
            {CONFORMANCE} {os.environ.get("MX_CHECKS", "")}""", timeout=3600)
        print(f"\n{output.splitlines()[-1]}", flush=True)


class Virtio(OnANic, unittest.TestCase):
    device = VIRTIO

    def test_dumpcap_sees_both_directions(self):
        stop = self.start_broker(f"--dpdk-capture --dpdk-args '-a {NIC}'")
        pings = self.enterContext(subprocess.Popen(["ping", "-q", "-i", "0.2", "-w", str(PATIENCE), BROKER],
                                                   stdout=subprocess.DEVNULL))
        self.addCleanup(pings.kill)
        captured = self.guest.run(f"dpdk-dumpcap -q -i {NIC} -c 20 -w /run/mxd/capture >/dev/null\n"
                                  "od -An -v -tx1 /run/mxd/capture | tr -d ' \\n'")
        own, brokers = (socket.inet_aton(address).hex() for address in (OWN_ADDRESS, BROKER))
        for addresses in (own + brokers, brokers + own):
            self.assertIn(addresses, captured)
        run(self.bench("stream"))
        stop()


class VirtioWithRss(OnANic, unittest.TestCase):
    device = f"{VIRTIO},mq=on,vectors=6,rss=on,hash=on"
    shards = 2
    offloads = (*OnANic.offloads, "RSS")


class E1000(OnANic, unittest.TestCase):
    device = "e1000"
    offloads = OnANic.offloads[:1]
    has_interrupts = False


class E1000e(E1000):
    device = "e1000e"


class Vmxnet3(OnANic, unittest.TestCase):
    device = "vmxnet3"
