"""SEND_ZC where the kernel really does not copy: mxd as nobody on the guest's own virtio-net, with its peers outside.

Run by `scripts/test --nics ZeroCopy`.
"""

import random
import socket
import ssl
import struct
import time
import unittest
from concurrent.futures import ThreadPoolExecutor

import wire
from guest import GUEST_ADDRESS, PATIENCE, SOURCE as TREE, run
from harness import EVENT, FLOOD, HOARDER, SINK, SOURCE
from in_guest import InGuest, eventually

KIB = 1024
DICE = random.Random(1)


def payloads(count, sizes=(40 * KIB, 64 * KIB, 100, 300 * KIB, 1100 * KIB)):
    return [DICE.randbytes(sizes[index % len(sizes)]) for index in range(count)]


def whole_payloads(stream):
    """Of the messages in bytes that may end within a frame."""
    found = []
    while len(stream) >= 8 and len(stream) >= (end := 8 + struct.unpack_from("<I", stream)[0]):
        if (fields := wire.decode(stream[8:end]))[wire.TYPE] != wire.HEARTBEAT:
            found.append(fields[wire.MESSAGE])
        stream = stream[end:]
    return found


class ZeroCopy(InGuest, unittest.TestCase):
    device = "virtio-net-pci"  # it stays down: the traffic goes by the guest's other one

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        run(f"openssl req -x509 -newkey ed25519 -noenc -keyout key -out certificate -subj /CN=mxd"
            f" -addext subjectAltName=IP:{GUEST_ADDRESS} 2>&1", cwd=cls.folder)
        # The checkout's folders may be closed to other users.
        cls.guest.run(f"""cd /run/mxd; touch mxd; mount --bind {TREE}/build/bin/mxd mxd
            install -m 644 {TREE}/test/end_to_end/end_to_end.rules {cls.folder}/key {cls.folder}/certificate .""")

    def start_broker(self, locked_bytes=None):
        """Without `locked_bytes` it has the kernel's default, 8 MiB."""
        self.threads = self.enterContext(ThreadPoolExecutor())
        limit = f"prlimit --memlock={locked_bytes}" if locked_bytes else ""
        self.in_guest(
            f"{limit} setpriv --reuid nobody --regid nogroup --clear-groups ./mxd --rules end_to_end.rules"
            f" --transport io_uring --threads 2 --address {GUEST_ADDRESS}:1980 --monitor-address 127.0.0.1:1981"
            f" --tls-address {GUEST_ADDRESS}:1982 --tls-certificate certificate --tls-key key"
            f" --silence-timeout {10 * PATIENCE}", "is serving")
        self.source = self.join(SOURCE)

    def join(self, peer_type, tls=False, **options):
        connection = wire.connect(self, f"{GUEST_ADDRESS}:{1982 if tls else 1980}", **options)
        connection.settimeout(PATIENCE)
        if tls:
            context = ssl.create_default_context(cafile=self.folder / "certificate")
            connection = self.enterContext(context.wrap_socket(connection, server_hostname=GUEST_ADDRESS))
        return wire.Peer(connection, peer_type).welcomed()

    def sends(self, result):
        return self.metric("mx_zero_copy_sends_total", result=result)[0]

    def assert_carries(self, sent, *sinks, pause=0.0):
        def read(sink):
            for index, payload in enumerate(sent):
                self.assertTrue([payload] == sink.payloads(1), f"message {index} is not what was sent")
                time.sleep(pause)

        sending = self.threads.submit(self.source.send, EVENT, *sent)
        for job in [*(self.threads.submit(read, sink) for sink in sinks), sending]:
            job.result()

    def carry_until(self, sink, result, count, size=40 * KIB):
        """One message at a time, so that each is one send of one part."""
        def has_enough():
            for payload in payloads(10, [size]):
                self.assert_carries([payload], sink)
            return self.sends(result) >= count

        eventually(has_enough, f"{count} sends that are {result}")

    def stall(self):
        """Returns a peer that reads nothing while the kernel has sends for it in flight, and what it was sent."""
        peer, sent = self.join(HOARDER, receive_buffer=16 * KIB), payloads(30, [100 * KIB])
        self.source.send(FLOOD, *sent)
        eventually(lambda: sum(self.metric("mx_queued_messages")) > 0, "its socket to fill")
        self.assertGreater(self.metric("mx_zero_copy_kept_bytes")[0], 0)
        return peer, sent

    def await_memory_back(self):
        # Any block of a large send is more than that.
        eventually(lambda: self.metric("mx_memory_used_bytes")[0] < 32 * KIB, "the memory to come back")
        self.assertEqual([0], self.metric("mx_zero_copy_kept_bytes"))

    def test_streams_to_fast_slow_and_tls_readers_are_not_copied(self):
        self.start_broker()
        for options, pause in (({}, 0), ({"receive_buffer": 16 * KIB}, 0.03), ({"tls": True}, 0.03)):
            with self.subTest(options):
                before = self.sends("not_copied")
                sinks = [self.join(SINK, **options) for _ in range(2)]  # one on each shard
                self.assert_carries(payloads(40), *sinks, pause=pause)
                self.await_memory_back()
                self.assertGreater(self.sends("not_copied"), before + len(sinks), "there were only the trials")
                for sink in sinks:
                    sink.socket.close()
                eventually(lambda: self.metric("mx_connections") == [1], "the sinks to go")
        self.assertEqual((0, 0), (self.sends("copied"), self.sends("refused")))
        print(f"\nnot copied: {self.metric('mx_zero_copy_sent_bytes_total')[0] / 1e6:.0f} MB, in"
              f" {self.sends('not_copied'):.0f} sends; over the limit: {self.sends('over_limit'):.0f}", flush=True)

    def test_a_reset_gives_back_what_was_in_flight(self):
        self.start_broker()
        peer, _ = self.stall()
        peer.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        peer.socket.close()
        self.await_memory_back()
        self.carry_until(self.join(SINK), "not_copied", self.sends("not_copied") + 5)

    def test_what_is_in_flight_at_a_close_arrives_unchanged_after_other_traffic(self):
        self.start_broker()
        peer, sent = self.stall()
        peer.socket.shutdown(socket.SHUT_WR)
        eventually(lambda: self.metric("mx_connections") == [1], "the broker to close it")
        self.assert_carries(payloads(60, [100 * KIB]), self.join(SINK))  # this would use its blocks again
        self.assertGreater(self.metric("mx_zero_copy_kept_bytes")[0], 0)
        arrived = whole_payloads(wire.read_to_end(peer.socket))
        self.assertTrue(arrived and arrived == sent[:len(arrived)], "other messages came than were sent")
        self.await_memory_back()

    def test_a_stop_sees_through_what_is_in_flight(self):
        self.start_broker()
        peer, sent = self.stall()
        self.source.socket.close()
        self.guest.run("kill $(cat /run/mxd/pid)")
        self.assertTrue(sent == peer.payloads(), "other messages came than were sent")
        peer.socket.close()
        self.assertEqual("0\n", self.guest.run("cd /run/mxd; until [ -s status ]; do sleep 0.2; done; cat status"))

    def test_under_a_small_limit_what_fits_is_not_copied_and_the_rest_goes_plain(self):
        self.start_broker(locked_bytes=512 * KIB)
        sink = self.join(SINK)
        self.carry_until(sink, "not_copied", 20)  # more than the limit in all, so the kernel's count goes down again
        self.assert_carries(payloads(20), sink)
        self.assertGreater(self.sends("over_limit"), 0)
        self.assertEqual(0, self.sends("refused"))
        self.await_memory_back()

    def test_sends_that_the_kernel_refuses_go_plain_until_there_is_room_again(self):
        self.start_broker()
        sink = self.join(SINK)
        # As if the user's other programs had locked it all.
        set_limit = "setpriv --reuid nobody --regid nogroup --clear-groups prlimit --pid $(cat /run/mxd/pid) --memlock="
        self.guest.run(f"{set_limit}0:")
        self.carry_until(sink, "refused", 2)
        self.assert_carries(payloads(20), sink)
        self.guest.run(f"{set_limit}{8 * KIB * KIB}:")
        self.carry_until(sink, "not_copied", self.sends("not_copied") + 5)
        self.await_memory_back()
