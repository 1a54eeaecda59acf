"""`mxcontrol replay`, and how it and `dump_recording` select."""

import contextlib
import subprocess
import time
from pathlib import Path

from support import MXCONTROL, RULES, Background, Broker, OperationsTest, delimited, eventually, json_lines

START_US = 1_893_553_445_000_000  # 2030-01-02T03:04:05Z
ID, SENDER, TO, TYPE, FROM_PEER_TYPE, RECIPIENT, DISPOSITION, PAYLOAD, TRUNCATED, KEY, BATCH = (
    1, 2, 3, 5, 7, 8, 10, 12, 13, 14, 15)


def routed(seconds, number, payload, more=None):
    fields = {ID: number, SENDER: 7, TYPE: 301, FROM_PEER_TYPE: 200, DISPOSITION: 1, PAYLOAD: payload, **(more or {})}
    return {1: START_US + int(seconds * 1e6), 4: fields}


class Replay(OperationsTest):
    def setUp(self):
        super().setUp()
        self.broker = Broker(self)

    def recording(self, *records):
        return self.write("rec", delimited({1: START_US, 2: {1: 1}}, *records))

    def replayed(self, *arguments, **options):
        """The payloads that a worker gets of a replay."""
        worker = self.listen(self.broker, "--raw")
        self.result = self.ask(self.broker, "replay", *arguments, **options)
        self.send(self.broker, "NEWS", "end")
        eventually(lambda: worker.out.endswith("end\n"), "the last message")
        worker.stop()
        return worker.out.split()[:-1]

    def test_a_brokers_recording_comes_again_each_message_once(self):
        path = self.folder / "day.rec"
        source = Broker(self, "--record", path)
        for _ in range(2):
            self.listen(source)
        numbers = [str(number) for number in range(3000)]
        self.send(source, "NEWS", "--lines", stdin="\n".join(numbers).encode())
        source.stop()
        self.assertEqual(numbers, self.replayed(path, "--flat-out"))
        self.assertIn("replayed 3000 of 3000 messages (100%)", self.result.err)

    def test_files_are_merged_batches_split_and_what_was_no_event_left_out(self):
        records = b"".join(b"\x0a" + delimited({1: number, 2: 7, 4: 301, 5: f"record{number}"}) for number in (8, 9))
        one = self.recording(routed(1, 1, "copy"), routed(3, 3, records, {BATCH: 1}), routed(4, 4, "reply", {TO: 5}),
                             routed(5, 5, "forbidden", {DISPOSITION: 6}), routed(6, 6, "snapshot", {1000: 1}))
        other = self.recording(routed(1, 1, "copy"), routed(2, 2, "lost", {DISPOSITION: 2}),
                               routed(7, 7, records, {BATCH: 1}))
        self.assertEqual(["copy", "lost", "record8", "record9"], self.replayed(one, other, "--flat-out"))
        self.assertIn("left out 1 messages that were addressed", self.result.err)
        self.assertIn("instance 5 is not connected",
                      self.ask(self.broker, "replay", one, "--flat-out", "--addressed", status=1).err)

    def test_a_recording_that_grows_is_replayed_as_it_was_at_the_start(self):
        path = self.recording(routed(0, 1, "a"), routed(0, 2, "b"))
        self.broker.freeze()  # so that the replay waits at its first message
        replay = self.start(self.broker, "replay", path, "--flat-out")
        eventually(lambda: self.is_connecting(replay), "the replay's connection")
        with path.open("ab") as file:
            file.write(delimited(routed(0, 3, "later")))
        self.broker.thaw()
        replay.wait()
        self.assertIn("replayed 2 of 2 messages", replay.err)

    def is_connecting(self, command):
        with contextlib.suppress(FileNotFoundError):
            files = Path(f"/proc/{command.process.pid}/fd").iterdir()
            tcp = {f"socket:[{line.split()[9]}]" for line in Path("/proc/net/tcp").read_text().splitlines()}
            return any(str(file.readlink()) in tcp for file in files)

    def test_it_does_not_send_again_what_it_has_sent_itself(self):
        worker = self.listen(self.broker, "--json")
        replay = self.start(self.broker, "replay", "-", "--flat-out", stdin=subprocess.PIPE, bufsize=0)
        replay.process.stdin.write(delimited(routed(0, 1, "a")))
        eventually(lambda: worker.out.endswith("\n"), "the first message")
        own_id = int(json_lines(worker.out)[0]["sender"])
        replay.process.stdin.write(delimited(routed(0, 2, "a", {SENDER: own_id}), routed(0, 3, "b")))
        replay.process.stdin.close()
        self.assertEqual((0, 0), (replay.wait(), worker.stop()))
        self.assertEqual(["a", "b"], [message["payload"] for message in json_lines(worker.out)])

    def test_it_keeps_the_pace_or_a_multiple_of_it(self):
        for flags, seconds in ((), 0.5), (("--speed", 7200), 3600):
            began = time.monotonic()
            path = self.recording(routed(0, 1, "a"), routed(seconds, 2, "b"))
            self.assertEqual(["a", "b"], self.replayed(path, *flags))
            self.assertGreater(time.monotonic() - began, 0.5)

    def test_a_signal_ends_a_long_wait_that_shows_its_progress(self):
        self.listen(self.broker)
        replay = self.start(self.broker, "replay", self.recording(routed(0, 1, "a"), routed(3600, 2, "b")))
        self.assertEqual(1, replay.await_err("replayed 1 of 2 messages (50%)").stop())
        self.assertIn("stopped by a signal", replay.err)

    def test_it_and_send_wait_for_a_broker_that_holds_them_to_a_rate(self):
        rules = RULES.read_text() + 'peer { type: 204 name: "RATED" max_bytes_per_second: 1500000 }'
        broker = Broker(self, rules=self.write("rules", rules))
        lines = [f"{number:01000}" for number in range(6000)]
        path = self.recording(*(routed(0, number + 1, line) for number, line in enumerate(lines)))
        worker = self.listen(broker, "--raw", "-n", 2 * len(lines))
        flags = ("--as", 204, *broker.M, "--timeout", 3)
        replay = Background(self, [MXCONTROL, "replay", path, "--flat-out", *flags])
        self.control("send", 301, "--lines", *flags, stdin="\n".join(lines).encode())
        self.assertEqual(0, replay.wait(), replay.err)
        self.assertEqual(2 * len(lines), broker.metric("mx_messages_by_type_total", type="NEWS"))
        self.assertEqual(0, worker.wait())

    def test_it_keeps_one_order_over_all_keys_past_a_broker_that_stops(self):
        brokers = [self.broker, Broker(self)]
        worker = self.listen(self.broker, "--raw", *brokers[1].M)
        payloads = [str(number) for number in range(300)]
        path = self.recording(*(routed(at / 150, at + 1, text, {KEY: text}) for at, text in enumerate(payloads)))
        replay = self.start(self.broker, "replay", path, *brokers[1].M)
        eventually(lambda: worker.out, "the first message")
        max(brokers, key=lambda broker: broker.metric("mx_messages_by_type_total", type="NEWS")).stop()
        self.assertEqual(0, replay.wait(), replay.err)
        self.assertEqual((0, payloads), (worker.stop(), worker.out.split()))

    def test_a_broker_that_freezes_is_not_waited_for(self):
        worker = self.listen(self.broker, "--raw")
        sender = Background(self, [MXCONTROL, "send", "--as", 200, 301, "--lines", *self.broker.M, "--timeout", 3],
                            stdin=subprocess.PIPE, bufsize=0)
        sender.process.stdin.write(b"first\n")
        eventually(lambda: worker.out, "the first message")
        self.broker.freeze()
        sender.process.stdin.close()
        self.assertEqual(1, sender.wait())
        self.assertIn("no broker said within --timeout", sender.err)

    def test_nothing_is_sent_if_a_selected_payload_is_truncated(self):
        path = self.recording(routed(0, 1, "whole"), routed(1, 2, "cut", {TRUNCATED: 1}))
        self.assertEqual([], self.replayed(path, status=1))
        self.assertIn("message 2 at 2030-01-02T03:04:06.000000Z is truncated", self.result.err)
        self.assertEqual(["whole"], self.replayed(path, "--until", "+1"))

    def test_a_torn_file_is_replayed_as_far_as_it_goes_and_fails(self):
        torn = delimited(routed(0, 1, "a"), routed(0, 2, "b"))[:-1]
        self.assertEqual(["a"], self.replayed("-", stdin=torn, status=1))
        self.assertIn("torn", self.result.err)

    def test_both_commands_select_by_type_key_and_time(self):
        path = self.recording(routed(1, 1, "a", {KEY: "EUR"}), routed(2, 2, "b", {KEY: "EURO", TYPE: 300}),
                              routed(3, 3, "c", {KEY: "USD"}), routed(4, 4, "d"))
        for flags, wanted in ((("--type", "JOB", "--rules", RULES), "b"), (("--key", "EUR", "--key", "U.*"), "ac"),
                              (("--since", "+2", "--until", "2030-01-02T04:04:09+01:00"), "bc")):
            dumped = json_lines(self.control("dump_recording", path, "--json", *flags).out)
            self.assertEqual(list(wanted), [record["payload"] for record in dumped])
            self.assertEqual(list(wanted), self.replayed(path, "--flat-out", *flags))
        self.assertIn("no message to replay", self.ask(self.broker, "replay", path, "--key", "GBP", status=1).err)
        for flag, value in ("--key", "("), ("--since", "noon"), ("--until", "+x"), ("--speed", "0"):
            self.assertIn(flag, self.control("replay", path, flag, value, status=2).err)
