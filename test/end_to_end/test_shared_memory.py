"""The broker's side of shared memory, against peers that follow the protocol and peers that do not."""

import json
import os
import random
import socket
import tempfile
import threading
import unittest
from pathlib import Path

import rings
import support
import wire
from harness import EVENT, FEED, READER, SINK, SOURCE, EndToEndTest, mixed_payloads, on_each_transport
from rings import READ, STARTS_AFTER, TO_BROKER, TO_PEER, WRITTEN

SO_PASSRIGHTS = 83


class SharedMemoryTest(EndToEndTest):
    def offered(self, broker, peer_type):
        return rings.Peer(self, wire.connect(self, broker.address), peer_type)

    def moved(self, broker, peer_type):
        peer = self.offered(broker, peer_type).moved()
        support.eventually(lambda: peer.socket[TO_PEER + STARTS_AFTER], "the broker's move")
        return peer

    def rings_for(self, peer, secret=None):
        return rings.ask(self, peer.offer[rings.SOCKET], secret or peer.offer[rings.SECRET])[2]


class Traffic(SharedMemoryTest):
    @on_each_transport
    def test_frames_of_any_size_pass_between_rings_and_sockets(self):
        broker = self.broker()
        payloads = mixed_payloads(60) + [random.Random(1).randbytes(3 * rings.RING_BYTES)]
        for make_source, make_sink in ((self.moved, self.moved), (self.moved, self.peer), (self.peer, self.moved)):
            source, sink = make_source(broker, SOURCE), make_sink(broker, SINK)
            self.assert_carries(source, sink, payloads)
            getattr(sink.socket, "connection", sink.socket).close()
        listed = json.loads(support.http_get(broker.monitor, "/peers")[1])
        self.assertEqual([True, True, False], [peer["shared_memory"] for peer in listed if peer["type"] == SOURCE])

    @on_each_transport
    def test_order_holds_across_the_move_while_a_sender_is_held_and_a_reader_is_blocked(self):
        broker = self.broker()
        source, sink = self.offered(broker, SOURCE), self.offered(broker, SINK)
        payloads = [b"%d" % number + bytes(20_000) for number in range(1500)]

        def send_and_move():
            source.send(EVENT, *payloads[:1000])
            source.moved().send(EVENT, *payloads[1000:])
            source.socket.connection.shutdown(socket.SHUT_WR)

        self.in_background(send_and_move)
        self.await_metric(broker, "mx_held_senders")
        self.assertTrue(sink.moved().payloads(len(payloads)) == payloads)
        self.assertGreater(min(sink.socket.read, sink.socket.received), 20_000)
        self.assertIsNone(source.receive())

    @on_each_transport
    def test_what_a_peer_wrote_before_it_died_arrives_but_for_half_a_frame(self):
        broker = self.broker()
        source, sink = self.moved(broker, SOURCE), self.peer(broker, SINK)
        broker.freeze()
        source.send(EVENT, b"one", b"two")
        source.socket.sendall(source.frame(EVENT, bytes(1000))[:500])
        source.socket.bell.close()
        source.socket.connection.close()
        broker.thaw()
        self.assertEqual([b"one", b"two"], sink.payloads(2))
        self.await_metric(broker, "mx_discarded_input_bytes_total", 500)
        broker.await_that(lambda: broker.metric("mx_shared_memory_peers") == 0, "its rings to go")

    def test_a_stop_hands_over_all_and_then_ends_the_stream(self):
        broker = self.broker()
        source, reader = self.peer(broker, SOURCE), self.moved(broker, READER)
        payloads = mixed_payloads(200)
        source.send(FEED, *payloads)
        self.await_metric(broker, "mx_messages_received_total", 200)
        broker.process.terminate()
        self.assertTrue(reader.payloads() == payloads)
        self.assertEqual(0, broker.wait())

    def test_quiet_rings_give_up_their_pages_and_keep_what_is_unread(self):
        broker = self.broker()
        source, sink = self.moved(broker, SOURCE), self.moved(broker, SINK)
        self.assert_carries(source, sink, mixed_payloads(100))
        source.send(EVENT, b"x" * 200_000)

        def await_pages(peer, most_bytes):
            support.eventually(lambda: os.fstat(peer.socket.file).st_blocks * 512 <= most_bytes, "pages to go")

        await_pages(source, 64 * 1024)
        await_pages(sink, 256 * 1024)
        self.assertEqual([b"x" * 200_000], sink.payloads(1))
        await_pages(sink, 64 * 1024)
        self.assert_carries(source, sink)


class Admission(SharedMemoryTest):
    def test_only_the_secret_gets_the_rings_and_only_once(self):
        broker = self.broker()
        peer = self.offered(broker, SOURCE)
        secret = peer.offer[rings.SECRET]
        for wrong in (secret[:-1] + bytes([secret[-1] ^ 1]), secret[:-1], secret + b"x", b"\xff" * 20, bytes(20)):
            self.assertIsNone(self.rings_for(peer, wrong))
        file = peer.moved().socket.file
        self.assertIsNone(self.rings_for(peer))
        self.assertRaises(PermissionError, os.ftruncate, file, 0)
        self.assert_carries(peer, self.peer(broker, SINK))

    def test_a_peer_that_is_refused_gets_no_offer_and_nor_does_one_that_did_not_ask(self):
        broker = self.broker()
        refused = wire.Peer(wire.connect(self, broker.address), 999, welcome={rings.LAYOUT: 1})
        self.assertEqual(b"", wire.read_to_end(refused.socket))
        for asked in ({}, {rings.LAYOUT: 2}):
            welcome = wire.Peer(wire.connect(self, broker.address), SOURCE, welcome=asked).receive()
            self.assertNotIn(rings.SECRET, wire.decode(welcome[wire.MESSAGE]))
        self.assertNotIn(rings.SECRET, self.offered(self.broker("--no-shared-memory"), SOURCE).offer)

    def test_a_peer_that_takes_no_rings_or_gets_none_stays_on_tcp(self):
        broker = self.broker("--max-memory", "9MiB")
        source, sink = self.offered(broker, SOURCE), self.offered(broker, SINK)
        bell, _, file = rings.ask(self, source.offer[rings.SOCKET], source.offer[rings.SECRET])
        self.assertIsNotNone(file)
        self.assertIsNone(self.rings_for(sink))
        self.assertEqual(1, broker.metric("mx_shared_memory_refusals_total"))
        bell.close()
        broker.await_that(lambda: broker.metric("mx_shared_memory_peers") == 0, "its rings to go")
        self.assert_carries(source, sink)

    def test_a_path_serves_every_shard_outlives_a_kill_and_goes_with_a_stop(self):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        flags = ("--shared-memory-socket", folder / "mxd")
        killed = self.broker(*flags)
        taken = support.Background(self, [support.MXD, "--rules", killed.rules, "--address", "127.0.0.1:0", *flags])
        self.assertEqual(1, taken.wait())
        self.assertIn("--shared-memory-socket", taken.err)
        killed.process.kill()
        killed.wait()
        broker = self.broker(*flags)
        source, sink = self.moved(broker, SOURCE), self.moved(broker, SINK)
        self.assertEqual({bytes(folder / "mxd"), bytes(folder / "mxd.1")},
                         {peer.offer[rings.SOCKET] for peer in (source, sink)})
        self.assert_carries(source, sink)
        self.assertEqual((0, []), (broker.stop(), list(folder.iterdir())))

    @unittest.skipUnless(os.geteuid() == 0, "only root can run the SDK as another user")
    @unittest.skipUnless(support.MXCONTROL.exists(), "a sanitizer's build has no mxcontrol")
    def test_the_sdk_of_another_user_moves_by_itself(self):
        broker = support.Broker(self)
        program = self.enterContext(open(support.MXCONTROL, "rb"))
        command = [f"/proc/self/fd/{program.fileno()}", "listen", *broker.M, "--as", 201]
        receiver = support.Background(self, command, user="nobody", pass_fds=[program.fileno()], cwd="/")
        receiver.await_that(lambda: '"shared_memory":true' in support.http_get(broker.monitor, "/peers")[1], "its move")
        self.assertRegex(self.control("peers", "-m", broker.monitor).out, r"LINK .*\n.* memory ")


class Misuse(SharedMemoryTest):
    @on_each_transport
    def test_an_impossible_position_closes_that_peer_alone(self):
        broker = self.broker()
        sink = self.peer(broker, SINK)
        writer, reader = self.moved(broker, SOURCE), self.moved(broker, READER)
        writer.socket[TO_BROKER + WRITTEN] = rings.RING_BYTES + 1
        reader.socket[TO_PEER + READ] = 1 << 40
        source = self.moved(broker, SOURCE)
        source.send(FEED, bytes(rings.RING_BYTES))
        early = self.offered(broker, SOURCE).moved(starts_after=1)
        for peer in (writer, reader, early):
            wire.read_to_end(peer.socket.connection)
        self.await_metric(broker, "mx_connections_closed_total", 3, reason="bad_ring")
        source.send(EVENT, b"still")
        self.assertEqual([b"still"], sink.payloads(1))

    def test_what_is_written_after_the_end_of_the_connection_is_not_read(self):
        broker = self.broker()
        source, sink = self.moved(broker, SOURCE), self.peer(broker, SINK)
        sent = 0
        while broker.metric("mx_held_senders") == 0:
            source.send(EVENT, bytes(100_000))
            sent += 1
        source.send(EVENT, *[bytes(50_000)] * 4)
        source.socket.connection.shutdown(socket.SHUT_WR)
        self.peer(broker, SOURCE), self.peer(broker, SOURCE)  # each shard has turned since
        source.send(EVENT, b"late")
        sink.payloads(sent + 4)
        self.assertIsNone(source.receive())
        self.peer(broker, SOURCE).send(EVENT, b"next")
        self.assertEqual([b"next"], sink.payloads(1))

    def test_a_bell_takes_no_descriptors(self):
        stream = self.moved(self.broker(), SOURCE).socket
        try:
            stream.bell.getsockopt(socket.SOL_SOCKET, SO_PASSRIGHTS)
        except OSError:
            self.skipTest("Linux before 6.16 cannot refuse them")
        self.assertRaises(PermissionError, socket.send_fds, stream.bell, [b"\0"], [stream.file])

    def test_nobody_receives_what_was_scribbled_into_a_ring_while_it_was_read(self):
        broker = self.broker()
        reader, dice, payload = self.peer(broker, READER), random.Random(1), bytes(range(256)) * 400
        for closed in range(1, 41):
            stream = (source := self.moved(broker, SOURCE)).socket
            frames = source.frame(FEED, payload) * 5
            stream.memory[4096:4096 + len(frames)] = frames
            stream.memory[4096 + len(frames) - 1] ^= closed % 2  # the others' damage comes and goes
            done = threading.Event()

            def scribble():
                while not done.is_set():
                    at = dice.choice((dice.randrange(1536), dice.randrange(4096, 4096 + len(frames))))
                    kept, stream.memory[at] = stream.memory[at], dice.randrange(256)
                    stream.memory[at] = kept

            scribbling = self.in_background(scribble)
            stream[TO_BROKER + WRITTEN] = len(frames)
            stream.connection.shutdown(socket.SHUT_WR)
            wire.read_to_end(stream.connection)
            done.set()
            scribbling.join()
            self.await_metric(broker, "mx_connections_closed_total", closed)
        self.peer(broker, SOURCE).send(FEED, b"end")
        came = list(iter(lambda: reader.payloads(1)[0], b"end"))
        self.assertEqual({payload}, set(came))
        self.assertLessEqual(len(came), 180)


if __name__ == "__main__":
    unittest.main()
