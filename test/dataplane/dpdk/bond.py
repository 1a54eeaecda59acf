"""Two taps as an active-backup bond. Linux has its address on both, and prefers the first while that is up."""

import os
import socket
import unittest
from concurrent.futures import ThreadPoolExecutor

from broker import EAL, HOST, MEMBER, PATIENCE, BrokerTest, shell
from support import eventually

MEMBERS = "--vdev net_tap0,iface=member0 --vdev net_tap1,iface=member1"
ARP = 0x0806


@unittest.skipUnless(os.access("/dev/net/tun", os.W_OK), "this user cannot open /dev/net/tun")
class Bond(BrokerTest):
    def test_a_member_that_goes_down_loses_no_message(self):
        shell("ip link set kernel0 down")
        self.addCleanup(shell, "ip link set kernel0 up")
        self.start("--threads", "2", device=[
            "--transport", "dpdk",
            f"--dpdk-args={EAL} {MEMBERS} --vdev net_bonding0,mode=1,{MEMBER}=net_tap0,{MEMBER}=net_tap1"])
        for index in range(2):
            shell(f"ip address add 198.18.0.1/24 dev member{index} metric {index + 1}")
        eventually(lambda: self.metric("mx_dpdk_bond_members_up") == 2, "both members")
        writer, reader = self.join(), self.join()
        frames = [writer.frame_to(reader, os.urandom(50_000)) for _ in range(300)]
        with ThreadPoolExecutor() as pool, socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0) as backup:
            backup.settimeout(PATIENCE)
            backup.bind(("member1", ARP))
            pool.submit(writer.socket.sendall, b"".join(frames))
            self.assertTrue(frames[:20] == [reader.read_message() for _ in frames[:20]])
            shell("ip link set member0 down")
            self.assertTrue(frames[20:] == [reader.read_message() for _ in frames[20:]])
            while (packet := backup.recv(100))[28:32] + packet[38:42] != 2 * socket.inet_aton(HOST):
                pass  # until the announcement
        eventually(lambda: "its member, port 0, down" in self.log.read_text(), "a line in the log")
        self.assertEqual((1, 1), (self.metric("mx_dpdk_bond_members_up"), self.metric("mx_dpdk_link_up")))
        self.broker.terminate()
        for peer in writer, reader:
            peer.close()
        self.assertEqual(0, self.broker.wait(PATIENCE), self.log.read_text())
