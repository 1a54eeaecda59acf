"""Heavy traffic: it arrives whole, or whoever holds the most makes way for the healthy."""

import contextlib
import json
import socket
import struct
from pathlib import Path

import support
import wire
from harness import (EVENT, FEED, FLOOD, HOARDER, READER, RULES, SINK, SOURCE, EndToEndTest, mixed_payloads,
                     on_each_transport)

MIB = 1 << 20
RETIRED_ALLOWS_SPLICE = 1003


def peer_rows(broker):
    return {int(row["id"]): row for row in json.loads(support.http_get(broker.monitor, "/peers")[1])}


class Delivery(EndToEndTest):
    @on_each_transport
    def test_a_flood_reaches_fast_slow_and_legacy_peers_whole_although_one_resets(self):
        broker, payloads = self.broker(threads=1), mixed_payloads(1500)
        source = self.peer(broker, SOURCE)
        sinks = [self.peer(broker, SINK), self.peer(broker, SINK, receive_buffer=8192),
                 self.peer(broker, SINK, checksum=wire.legacy_checksum)]
        leaving, received = self.peer(broker, SINK, receive_buffer=8192), {}
        threads = [self.in_background(source.send, EVENT, *payloads)] + [
            self.in_background(lambda sink: received.update({sink: sink.payloads(len(payloads))}), sink)
            for sink in sinks]
        self.assertTrue(payloads[:300] == leaving.payloads(300))
        broker.await_that(lambda: peer_rows(broker)[leaving.id]["queued_messages"] >= 16, "the leaver's queue to fill")
        leaving.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        leaving.socket.close()
        for thread in threads:
            thread.join()
        self.assertEqual([True] * 3, [received.get(sink) == payloads for sink in sinks])

        self.assertEqual(len(payloads), broker.metric("mx_messages_received_total"))
        rows = peer_rows(broker)
        self.assertEqual(len(payloads), rows[source.id]["received_messages"])
        self.assertEqual([(0, 0)] * 3, [(rows[sink.id]["queued_messages"], rows[sink.id]["dropped_messages"])
                                        for sink in sinks])
        dropped = broker.metric("mx_messages_dropped_total")
        self.assertEqual(dropped, broker.metric("mx_messages_dropped_total", reason="peer_gone"))
        queued_for_leaving = broker.metric("mx_messages_delivered_total") - 3 * len(payloads)
        self.assertTrue(0 < dropped <= queued_for_leaving - 300, (dropped, queued_for_leaving))

    @on_each_transport
    def test_a_sender_may_rewrite_the_file_that_it_sent_from(self):
        broker = self.broker(threads=1)
        source = wire.Peer(wire.connect(self, broker.address), SOURCE, welcome={RETIRED_ALLOWS_SPLICE: 1}).welcomed()
        sink, sent = self.peer(broker, SINK), []
        with (self.folder / "spool").open("w+b", buffering=0) as spool:
            for number in range(4):
                sent += [bytes([number]) * 1000] * 40
                spool.seek(0)
                spool.write(b"".join(source.frame(EVENT, payload) for payload in sent[-40:]))
                spool.seek(0)
                source.socket.sendfile(spool)
                self.await_metric(broker, "mx_messages_delivered_total", len(sent))
        self.assertTrue(sent == sink.payloads(len(sent)))

    @on_each_transport
    def test_a_reader_that_holds_senders_back_is_named_and_loses_nothing(self):
        patient = RULES.replace('"READER" }', '"READER" max_wait_seconds: 600 }')
        broker = self.broker("--max-memory", "32MiB", rules=patient)
        source, reader = self.peer(broker, SOURCE), self.peer(broker, READER)
        payloads = [number.to_bytes(4, "little") * 16_384 for number in range(640)]
        self.in_background(source.send, FEED, *payloads)
        broker.await_err(f"connection id={reader.id} type=204 (READER) from ")
        self.await_metric(broker, "mx_held_senders", peer_type="READER")
        broker.await_that(lambda: peer_rows(broker)[reader.id]["held_senders"] == 1, "/peers to name it")
        self.assertGreater(peer_rows(broker)[reader.id]["held_seconds"], 0)
        self.assertTrue(payloads == reader.payloads(len(payloads)))


class Memory(EndToEndTest):
    def start(self):
        self.mxd = self.broker("--max-memory", "16MiB")
        self.source, self.sink = self.peer(self.mxd, SOURCE), self.peer(self.mxd, SINK)
        self.peak_at_start = self.peak_bytes()

    def peak_bytes(self, field="VmHWM:"):
        status = Path("/proc", str(self.mxd.process.pid), "status").read_text().split()
        return 1024 * int(status[status.index(field) + 1])

    def assert_bounded(self):
        """Each test offers 256 MiB to two shards."""
        self.assert_carries(self.source, self.sink)
        self.assertLess(self.peak_bytes() - self.peak_at_start, (16 + 2 * 24) * MIB)

    @on_each_transport
    def test_peers_that_never_read_are_full_before_the_memory_is(self):
        self.start()
        flooder = self.peer(self.mxd, SOURCE)
        mebibyte = flooder.frame(FLOOD, bytes(1000)) * 1024
        for _ in range(4):
            self.peer(self.mxd, HOARDER)
            for _ in range(64):
                flooder.socket.sendall(mebibyte)
                self.assert_carries(self.source, self.sink)
        self.assert_bounded()
        self.assertEqual(0, self.mxd.metric("mx_connections_closed_total"))
        self.assertGreater(self.mxd.metric("mx_messages_dropped_total", reason="queue_full"), 0)

    @on_each_transport
    def test_a_crowd_of_half_sent_frames_is_shed(self):
        self.start()
        crowd = [self.peer(self.mxd, SOURCE) for _ in range(800)]
        for half in crowd:
            with contextlib.suppress(ConnectionError):
                half.socket.sendall(wire.header(600_000) + bytes(330_000))
        self.await_metric(self.mxd, "mx_connections_closed_total", 700, reason="memory_limit")
        self.assert_bounded()
        for half in crowd:
            half.socket.close()
        self.mxd.await_that(lambda: self.peak_bytes("VmRSS:") < self.peak_at_start + 12 * MIB, "its memory to fall")

    @on_each_transport
    def test_frames_that_never_end_are_shed(self):
        self.start()
        for _ in range(32):
            with contextlib.suppress(ConnectionError):
                self.peer(self.mxd, SOURCE).socket.sendall(wire.header(100 * MIB) + bytes(8 * MIB))
            self.assert_carries(self.source, self.sink)
        self.await_metric(self.mxd, "mx_connections_closed_total", 30, reason="memory_limit")
        self.assert_bounded()

    @on_each_transport
    def test_many_senders_that_wait_for_one_reader_lose_nothing(self):
        self.start()
        senders = [self.peer(self.mxd, SOURCE) for _ in range(40)]
        threads = [self.in_background(each.socket.sendall, each.frame(EVENT, bytes(10_000)) * 100) for each in senders]
        self.await_metric(self.mxd, "mx_queued_messages", 16)
        self.assertEqual(4000, len(self.sink.payloads(4000)))
        for thread in threads:
            thread.join()
        self.assertEqual(0, self.mxd.metric("mx_connections_closed_total"))

    @on_each_transport
    def test_many_senders_of_large_frames_lose_nothing(self):
        self.start()
        reader, senders = self.peer(self.mxd, READER), [self.peer(self.mxd, SOURCE) for _ in range(60)]
        frames = [each.frame(FEED, bytes(MIB // 4)) * 2 for each in senders]
        threads = [self.in_background(each.socket.sendall, both) for each, both in zip(senders, frames)]
        self.await_metric(self.mxd, "mx_held_senders", peer_type="READER")
        self.assertEqual(120, len(reader.payloads(120)))
        for thread in threads:
            thread.join()
        self.assertEqual(0, self.mxd.metric("mx_connections_closed_total"))

    def test_a_declared_length_alone_takes_no_memory(self):
        self.start()
        for _ in range(100):
            self.peer(self.mxd, SOURCE).socket.sendall(wire.header(128 * MIB) + b"x")
        self.assert_bounded()
        self.assertEqual(0, self.mxd.metric("mx_connections_closed_total"))
