"""Wireshark's dissector, through tshark, on what the SDK and mxd really send each other."""

import json
import os
import selectors
import shutil
import socket
import struct
import threading
import unittest
from types import SimpleNamespace

from support import PATIENCE, SOURCE, Broker, OperationsTest, delimited

DISSECTOR = SOURCE / "scripts/packaging/wireshark/multiplexer.lua"
SEGMENT_BYTES = 1400


def frame(message):
    body = delimited(message)[1:]
    return struct.pack("<II", len(body), 0) + body


@unittest.skipUnless(shutil.which("tshark"), "tshark is not installed")
class Dissector(OperationsTest):
    def capture(self, broker, act):
        """Calls `act` with a stand-in for the broker, and returns what passed through that, and in which direction."""
        listener = self.enterContext(socket.create_server(("127.0.0.1", 0)))
        listener.settimeout(PATIENCE)
        segments = []

        def relay():
            with listener.accept()[0] as peer, socket.create_connection(broker.address.split(":")) as other, \
                    selectors.DefaultSelector() as ends:
                ends.register(peer, selectors.EVENT_READ, other)
                ends.register(other, selectors.EVENT_READ, peer)
                while ready := ends.select(PATIENCE):
                    for end, _ in ready:
                        if not (data := end.fileobj.recv(SEGMENT_BYTES)):
                            return
                        segments.append((end.fileobj is peer, data))
                        end.data.sendall(data)

        thread = threading.Thread(target=relay, daemon=True)
        thread.start()
        act(SimpleNamespace(M=("-M", "127.0.0.1:%d" % listener.getsockname()[1])))
        thread.join(PATIENCE)
        return segments

    def dissect(self, segments, *fields):
        """Returns each field's values, in order."""
        dump = "".join(f"{'I' if is_in else 'O'}\n000000 {data.hex(' ')}\n" for is_in, data in segments)
        self.execute("text2pcap", "-D", "-T", "40000,1980", self.write("dump", dump), "capture")
        script = shutil.copy(DISSECTOR, self.folder)
        self.folder.chmod(0o755)
        # A newer tshark runs no script for root.
        result = self.execute("tshark", "-X", f"lua_script:{script}", "-r", "capture", "-T", "json",
                              *(word for field in fields for word in ("-e", field)), env={"HOME": str(self.folder)},
                              **({"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}))
        self.assertNotIn("Lua", result.err + result.out)
        packets = [packet["_source"]["layers"] for packet in json.loads(result.out)]
        packets = [{name.lower(): values for name, values in packet.items()} for packet in packets]
        return [[value for packet in packets for value in packet.get(field.lower(), [])] for field in fields]

    def test_a_conversation_with_a_frame_over_many_segments(self):
        broker = Broker(self, "--no-shared-memory")
        lines = [b"first", b"x" * 10_000, b"last"]
        segments = self.capture(broker, lambda relay: self.send(relay, "JOB", "--key", "eu-7", "--lines", status=1,
                                                                stdin=b"\n".join(lines)))
        peers, names, keys, payloads, ids, reported, bad = self.dissect(
            segments, "mx.welcome.peer_type", "mx.welcome.name", "mx.key", "mx.payload", "mx.id", "mx.error.packet_id",
            "mx.bad_frame")
        self.assertEqual((["200", "1"], ["mxcontrol"], ["eu-7"] * 3, []), (peers, names, keys, bad))
        sent = [bytes.fromhex(payload.replace(":", "")) for payload in payloads]
        self.assertEqual(lines, [payload for payload in sent if payload in lines])
        self.assertEqual(3, len(set(reported) & set(ids)))

    def test_a_batch_shows_its_records_and_a_bad_frame_spoils_no_other(self):
        batch = frame({4: 300, 9: "a\n\x1b", 10: {1: {1: 2**64 - 1, 4: 300, 5: "record"}}})
        cut_short = struct.pack("<II", 4, 0) + b"\x20\x01\x2a\x7f"
        segments = [(True, cut_short + frame({1: 7}) + batch), (True, b"GET / HTTP/1.0\r\n\r\n")]
        ids, info, bad = self.dissect(segments, "mx.id", "_ws.col.Info", "mx.bad_frame")
        self.assertEqual((["7", str(2**64 - 1)], 3), (ids, len(bad)))
        self.assertIn("[type 300 key=a?? (1 records)]", info[0])
