"""--transport xdp. The broker has a namespace of its own, whose kernel has the address, at the far end of a veth."""

import ctypes
import os
import socket
import subprocess
import sys
import unittest

from broker import HOST, MXD, PATIENCE, BrokerTest, shell
from support import eventually

XDP = ["--transport", "xdp", "--interface", "dpdk0", "--threads", "1"]


def may_load_programs():
    """The kernel asks for these capabilities in its first user namespace, which maps every id."""
    with open("/proc/self/uid_map") as ids:
        return ids.read().split() == ["0", "0", "4294967295"] and ctypes.CDLL(None).socket(44, socket.SOCK_RAW, 0) >= 0


@unittest.skipUnless(may_load_programs(), "XDP needs root, and a kernel with AF_XDP")
class Xdp(BrokerTest):
    @classmethod
    def setUpClass(cls):
        far = cls.enterClassContext(subprocess.Popen(["unshare", "--net", "sh", "-c", "echo; read -r _"],
                                                     stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        far.stdout.readline()
        cls.there = f"nsenter --net --target {far.pid}"
        shell(f"ip link set dpdk0 netns {far.pid} && {cls.there} sh -c 'ip link set lo up && ip link set dpdk0 up"
              f" && ip address add {HOST}/24 dev dpdk0'")

    def start(self, *flags):
        super().start(*flags, "--monitor-address", f"{HOST}:0", device=XDP, prefix=self.there.split())

    def assert_refused(self, words, *flags, prefix=()):
        done = subprocess.run([*self.there.split(), *prefix, MXD, "--rules", self.rules, *XDP, "--address", f"{HOST}:0",
                               *flags], capture_output=True, text=True, timeout=PATIENCE)
        self.assertIn(words, done.stderr)
        self.assertIn(done.returncode, (1, 2))

    def test_streams_arrive_intact_while_the_kernel_serves_the_monitor(self):
        tls_address, certificate = self.start_with_tls()
        for load in "stream --consumers 8", "stream --size 300000", "round-trip --askers 16":
            self.bench(load)
        self.address = tls_address
        self.bench("stream --size 20000", "--tls-ca", certificate)
        self.assertGreater(self.metric("mx_tcp_segments_received_total"), 100)
        for series in "mx_tcp_dropped_not_for_us_total", "mx_tcp_resets_sent_total", "mx_dpdk_buffer_shortages_total":
            self.assertEqual(0, self.metric(series), series)

    def test_the_kernel_gets_everything_back_after_a_stop_or_a_crash(self):
        for end in "terminate", "kill":
            self.start()
            peer = self.join()
            self.assertIn("prog/xdp", shell(f"{self.there} ip link show dpdk0"))
            self.assert_refused("has an XDP program already")
            getattr(self.broker, end)()
            peer.close()
            self.assertEqual(0 if end == "terminate" else -9, self.broker.wait(PATIENCE), self.log.read_text())
            eventually(lambda: "xdp" not in shell(f"{self.there} ip link show dpdk0"), "the program to go")
            with self.assertRaises(ConnectionRefusedError):
                socket.create_connection(self.address, timeout=PATIENCE)

    def test_a_report_of_a_narrow_path_reaches_the_broker(self):
        self.start()
        shell("nft 'add table ip narrow; add chain ip narrow in { type filter hook input priority 0; };"
              f" add rule ip narrow in ip length > 1000 tcp sport {self.address[1]} drop'")
        self.addCleanup(shell, "nft delete table ip narrow")
        writer, reader = self.join(), self.join()
        message = writer.frame_to(reader, os.urandom(5000))
        with socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(0x0800)) as wire, \
                socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_ICMP) as icmp:
            wire.settimeout(PATIENCE)
            writer.socket.sendall(message)
            while len(packet := wire.recv(2000)) <= 1000:
                pass
            body = (1000).to_bytes(4, "big") + packet[:28]
            checksum = 0xFFFF - (int.from_bytes(body, "big") + 0x0304) % 0xFFFF
            icmp.sendto(b"\3\4" + checksum.to_bytes(2, "big") + body, (HOST, 0))
        self.assertTrue(message == reader.read_message())

    def test_bad_settings_are_named(self):
        self.assert_refused('"absent0" does not exist', "--interface", "absent0")
        self.assert_refused("does not have the host of --address", "--address", "198.18.0.9:0")
        self.assert_refused("use --threads 1", "--threads", "2")
        self.assert_refused("run as root", prefix=("setpriv", "--bounding-set=-sys_admin"))
        self.assert_refused("--dpdk-mtu needs --transport dpdk", "--dpdk-mtu", "1400")
        hold = "import socket; s = socket.create_server(('', 1980)); print(flush=True); input()"
        with subprocess.Popen([*self.there.split(), sys.executable, "-c", hold], stdin=subprocess.PIPE,
                              stdout=subprocess.PIPE) as other:
            other.stdout.readline()
            self.assert_refused("port 1980: Address already in use", "--address", f"{HOST}:1980")
            other.communicate(b"\n")
