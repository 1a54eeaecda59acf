"""Linux's TCP as the other side, on whichever device the namespace has."""

import os
import socket
import struct
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

from broker import FLAGS, HOST, PATIENCE, BrokerTest, shell
from support import eventually


class LinuxPeer(BrokerTest):
    def test_streams_and_round_trips_arrive_intact(self):
        self.start()
        for load in "stream --consumers 8", "stream --size 300000", "round-trip --askers 16":
            self.bench(load)
        self.assertEqual(0, self.metric("mx_tcp_dropped_bad_checksum_total"))
        self.assertEqual(1, self.metric("mx_dpdk_link_up"))
        self.assertGreater(self.metric("mx_dpdk_sent_packets_total"), 0)
        eventually(lambda: self.metric("mx_tcp_buffered_bytes") == 0, "the buffers to come back")

    def test_one_ping_gets_one_answer_and_a_closed_port_refuses(self):
        self.start()
        with socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_ICMP) as icmp:
            icmp.settimeout(PATIENCE)
            for number in range(3):
                icmp.sendto(struct.pack("!BBHHH", 8, 0, 0xF7FF - number, 0, number), (HOST, 0))
                self.assertEqual(struct.pack("!BBHHH", 0, 0, 0xFFFF - number, 0, number), icmp.recv(100)[20:])
        with self.assertRaises(ConnectionRefusedError):
            socket.create_connection((HOST, 9), timeout=PATIENCE)

    def test_in_a_vlan_only_its_tag_is_answered(self):
        """By hand, since a kernel may lack VLAN devices."""
        self.start("--dpdk-vlan", "7")
        mac, every_protocol, sol_packet, packet_auxdata = bytes.fromhex("020000000001"), 3, 263, 8
        with socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0) as wire:
            wire.settimeout(PATIENCE)
            wire.setsockopt(sol_packet, packet_auxdata, 1)
            wire.bind((os.environ["MX_KERNEL_DEVICE"], every_protocol))
            for asker, tag in ("198.18.0.11", ""), ("198.18.0.12", "81000008"), ("198.18.0.13", "81000007"):
                wire.send(b"\xff" * 6 + mac + bytes.fromhex(tag + "0806 0001 0800 0604 0001") + mac
                          + socket.inet_aton(asker) + bytes(6) + socket.inet_aton(HOST))
            while (answer := wire.recvmsg(2000, 100))[0][:6] != mac:
                pass
        self.assertEqual("198.18.0.13", socket.inet_ntoa(answer[0][38:42]))
        self.assertEqual(7, struct.unpack_from("=H", answer[1][0][2], 16)[0])  # tp_vlan_tci
        eventually(lambda: self.metric("mx_dpdk_other_vlan_packets_total") >= 2, "the others to be counted")

    def test_a_stalled_reader_closes_both_windows_and_loses_nothing(self):
        self.set_sysctl("tcp_rmem", "4096 65536 262144")
        self.set_sysctl("tcp_wmem", "4096 65536 262144")
        self.start()
        writer, reader = self.join(), self.join()
        frames = [writer.frame_to(reader, os.urandom(50_000)) for _ in range(200)]
        with ThreadPoolExecutor() as pool:
            writing = pool.submit(writer.socket.sendall, b"".join(frames))
            eventually(lambda: self.metric("mx_tcp_window_probes_total") > 1, "probes of the closed window")
            self.assertFalse(writing.done())
            self.assertTrue(frames == [reader.read_message() for _ in frames])

    def test_what_precedes_a_half_close_is_routed(self):
        self.start()
        writer, reader = self.join(), self.join()
        last = writer.frame_to(reader, os.urandom(200_000))
        writer.socket.sendall(last)
        writer.socket.shutdown(socket.SHUT_WR)
        self.assertTrue(last == reader.read_message())
        self.assertEqual(b"", writer.read_message())

    def test_a_client_gets_in_past_a_full_backlog(self):
        self.start()
        # These connections never hear our answer, so they stay half open.
        shell("nft 'add table ip deaf; add chain ip deaf in { type filter hook input priority 0; };"
              " add rule ip deaf in tcp dport 10000-19999 drop'")
        self.addCleanup(shell, "nft delete table ip deaf")
        ports = iter(range(10_000, 20_000))
        while self.metric("mx_tcp_syn_cookies_sent_total") < 500:
            for _ in range(250):
                with socket.socket() as knock:
                    knock.setblocking(False)
                    knock.bind(("", next(ports)))
                    knock.connect_ex(self.address)
            time.sleep(0.02)
        self.bench("stream --size 20000 --consumers 4")
        self.assertGreater(self.metric("mx_tcp_syn_cookies_accepted_total"), 0)

    def test_a_host_behind_a_router_with_a_narrow_path(self):
        far = self.enterContext(subprocess.Popen(["unshare", "--net", "sh", "-c", "echo; read -r _"],
                                                 stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        far.stdout.readline()
        there = f"nsenter --net --target {far.pid}"
        self.start("--dpdk-gateway", "198.18.0.1")
        shell(f"ip link add near0 type veth peer name far0 netns {far.pid} && ip address add 198.19.0.1/24 dev near0"
              " && ip link set near0 up && ip route add 198.19.0.2 dev near0 mtu lock 1000")
        self.addCleanup(shell, "ip link delete near0")
        # Not on the broker's end of a veth pair, from where each packet would go round until its time to live ends.
        for device in "near0", os.environ["MX_KERNEL_DEVICE"]:
            self.set_sysctl(f"conf/{device}/forwarding", "1")
        shell(f"{there} sh -c 'ip address add 198.19.0.2/24 dev far0 && ip link set far0 up"
              " && ip route add default via 198.19.0.1'")
        self.bench("stream --size 20000", prefix=there.split())
        self.assertGreater(self.metric("mx_tcp_path_mtu_reductions_total"), 0)

    def test_kernel_peers_and_dpdk_peers_reach_each_other(self):
        self.start("--kernel-address", "127.0.0.1:1980")
        local, remote = self.join(("127.0.0.1", 1980)), self.join()
        for sender, receiver in (local, remote), (remote, local):
            message = sender.frame_to(receiver, os.urandom(100_000))
            sender.socket.sendall(message)
            self.assertTrue(message == receiver.read_message())
        self.assertIn(f"shards: {FLAGS[FLAGS.index('--threads') + 1]}\n", self.log.read_text())

    def test_tls_on_a_second_port(self):
        tls_address, certificate = self.start_with_tls()
        self.address = tls_address
        self.bench("stream --size 20000 --consumers 4", "--tls-ca", certificate)

    def test_tls_alone_leaves_no_plain_port(self):
        tls_address, certificate = self.start_with_tls(plain=())
        self.assertEqual(tls_address, self.address)
        self.bench("round-trip", "--tls-ca", certificate)
        with self.assertRaises(ConnectionRefusedError):
            self.join((tls_address[0], 1980))

    def test_a_stop_ends_each_stream_and_exits_cleanly(self):
        self.start()
        peers = [self.join() for _ in range(4)]
        self.broker.terminate()
        for peer in peers:
            self.assertEqual(b"", peer.read_message())
            peer.close()
        self.assertEqual(0, self.broker.wait(PATIENCE), self.log.read_text())
