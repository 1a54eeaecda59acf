"""What mxd says when DPDK cannot start, and that it serves over memif. No test lets DPDK look for a PCI device."""

import subprocess
from pathlib import Path

from broker import EAL, HOST, MEMBER, MXD, PATIENCE, BrokerTest, shell

AF_PACKET = f"{EAL} --vdev net_af_packet0,iface=dpdk0"


class Starting(BrokerTest):
    def assert_refused(self, words, eal, *flags, address=f"{HOST}:0", prefix=()):
        done = subprocess.run([*prefix, MXD, "--rules", self.rules, "--transport", "dpdk", "--threads", "1",
                               f"--dpdk-args={eal}", "--address", address, *flags],
                              capture_output=True, text=True, timeout=PATIENCE)
        self.assertIn(words, done.stderr)
        self.assertIn(done.returncode, (1, 2))

    def test_no_port(self):
        self.assert_refused("no DPDK port: bind a NIC", EAL)
        self.assert_refused('"net_af_packet0" could not be set up', f"{EAL} --vdev net_af_packet0,iface=absent0")

    def test_a_capture_that_nothing_could_attach_to(self):
        self.assert_refused("take --no-shconf out of --dpdk-args", AF_PACKET, "--dpdk-capture")

    def test_the_wrong_port_or_several(self):
        self.assert_refused("no DPDK port 7: set --dpdk-port to one of 0 (net_af_packet0)", AF_PACKET,
                            "--dpdk-port", "7")
        self.assert_refused("several ports", f"{AF_PACKET} --vdev net_null0")

    def test_no_driver(self):
        self.assert_refused("no DPDK driver knows", f"{EAL} --vdev net_absent0")

    def test_no_hugepages(self):
        if any(int(file.read_text()) for file in Path("/sys/kernel/mm/hugepages").glob("*/free_hugepages")):
            self.skipTest("this host has free hugepages")
        self.assert_refused("no free hugepages", "--no-pci --no-shconf --no-telemetry --vdev net_null0")

    def test_too_little_memory(self):
        self.assert_refused("raise -m", AF_PACKET.replace("-m 128", "-m 8"))

    def test_no_permission(self):
        self.assert_refused("needs CAP_NET_RAW", AF_PACKET, prefix=("setpriv", "--bounding-set=-net_raw"))

    def test_link_down(self):
        shell("ip link set dpdk0 down")
        self.addCleanup(shell, "ip link set dpdk0 up")
        self.assert_refused("is down: run `ip link set dpdk0 up`", AF_PACKET)

    def test_bad_arguments(self):
        self.assert_refused("check --dpdk-args", f"{AF_PACKET} --no-such-option")
        self.assert_refused('"net_tap0", which belongs to no option', f"{EAL} net_tap0")
        self.assert_refused("add qpairs=1", f"{AF_PACKET},qpairs=2")
        self.assert_refused("--dpdk-mtu from 576 to 1500", AF_PACKET, "--dpdk-mtu", "9000")
        self.assert_refused("--dpdk-vlan", AF_PACKET, "--dpdk-vlan", "4095")

    def test_a_bad_bond(self):
        bond = f"{EAL} --vdev net_null0 --vdev net_bonding0"
        self.assert_refused("is not active-backup", f"{bond},mode=0,{MEMBER}=net_null0")
        self.assert_refused("cannot take its members", f"{bond},mode=1,{MEMBER}=net_null0,{MEMBER}=net_absent0")
        self.assert_refused("cannot take its members", f"{bond},mode=1")

    def test_ipv6(self):
        self.assert_refused("is IPv6", AF_PACKET, address="[2001:db8::1]:1980")

    def test_check_finds_bad_flags_without_a_device(self):
        self.assert_refused("is IPv6", EAL, "--check", address="[2001:db8::1]:1980")
        self.assert_refused("is not another host of", EAL, "--check", "--dpdk-gateway", "198.19.0.1")
        self.assert_refused("close its quotes", f"{EAL} '", "--check")
        shell(f"{MXD} --check --rules {self.rules} --transport dpdk --dpdk-args='{EAL}' --address {HOST}:0")

    def test_mxbench_reaches_it_over_memif(self):
        def memif(role):
            return ["--transport", "dpdk",
                    f"--dpdk-args={EAL} --vdev net_memif0,role={role},socket={self.folder}/memif"]

        for load in "stream --size 5000 --consumers 2", "round-trip --idle 20", "round-trip --library --client polled":
            self.start("--threads", "1", device=memif("server"))
            self.bench(load, *memif("client"), "--dpdk-address", "198.18.0.3")
            self.broker.kill()
            self.broker.wait()
