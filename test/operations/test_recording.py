"""Recordings and taps, with disks that fill and taps that stall."""

import json
import os
import re
import subprocess
from pathlib import Path

from support import MXD, PATIENCE, RULES, Background, Broker, OperationsTest, eventually, json_lines

MEGABYTES_30 = (b"x" * 100_000 + b"\n") * 300


class Recording(OperationsTest):
    def status(self, broker):
        return json.loads(self.ask(broker, "recording", "status", "--json").out)

    def await_end(self, broker):
        return eventually(lambda: not (status := self.status(broker))["recording"] and status, "the recording's end")

    def dump(self, *arguments, **options):
        return json_lines(self.control("dump_recording", "--json", *arguments, **options).out)

    def test_on_demand(self):
        broker = Broker(self, "--recording-dir", self.folder)
        worker = self.listen(broker)
        self.send(broker, "JOB", "before")
        started = self.ask(broker, "recording", "start", "--label", "night", "--payload-bytes", 3, "--json")
        path = Path(json.loads(started.out)["path"])
        self.assertRegex(path.name, r"^night\.\d{8}T\d{6}\.\d{6}Z\.\d+\.rec$")
        self.ask(broker, "recording", "start", status=1)
        self.send(broker, "JOB", "during", "--key", "k")
        self.send(broker, "SMALL_JOB", status=1)
        self.assertIn(": not recording; last ", self.ask(broker, "recording", "stop").out)
        self.send(broker, "JOB", "after")
        self.assertEqual("HEADER", self.dump(path)[0]["event"])
        connected, delivered = self.dump(path, "--peer", worker.id, "--rules", RULES)
        self.assertEqual(("CONNECTED", "WORKER"), (connected["event"], connected["peer_type_name"]))
        self.assertEqual(["DELIVERED", "dur", True, "k"],
                         [delivered[name] for name in ("event", "payload", "truncated", "key")])
        self.assertEqual(["NO_RECIPIENT"], [record["event"] for record in self.dump(path, "--type", 303)])

    def test_refusals_say_why(self):
        self.assertIn("--recording-dir", self.ask(Broker(self), "recording", "status", status=1).err)
        self.assertIn("--recording-dir", self.ask(Broker(self, "--allow-tap"), "recording", "start", status=1).err)
        broker = Broker(self, "--recording-dir", self.folder)
        self.assertIn("--allow-tap", self.ask(broker, "recording", "tap", status=1).err)
        self.assertIn("label", self.ask(broker, "recording", "start", "--label", "../up", status=1).err)

    def test_limits_end_it(self):
        broker = Broker(self, "--recording-dir", self.folder)
        self.ask(broker, "recording", "start", "--max-bytes", 1000)
        self.send(broker, "QUIET", "--lines", stdin=(b"x" * 100 + b"\n") * 100)
        status = self.await_end(broker)
        self.assertLess(Path(status["path"]).stat().st_size, 1200)
        self.dump(status["path"])
        self.ask(broker, "recording", "start", "--max-seconds", 1)
        self.assertNotEqual(status["stopped"], self.await_end(broker)["stopped"])

    def test_stay_starts_it_on_a_broker_that_comes_back(self):
        broker = Broker(self, "--recording-dir", self.folder)
        keeper = self.start(broker, "recording", "start", "--stay")
        keeper.await_that(lambda: keeper.out.count(": recording ") == 1, "the first start")
        broker.stop()
        broker = Broker(self, "--recording-dir", self.folder, address=broker.address)
        keeper.await_that(lambda: keeper.out.count(": recording ") == 2, "the second start")
        self.assertEqual(0, keeper.stop())
        self.assertFalse(self.status(broker)["recording"])
        self.assertEqual(2, len(list(self.folder.glob("*.rec"))))

    def test_record_appends_after_cutting_a_torn_tail(self):
        path = self.folder / "all.rec"
        for payload in ("first", "second"):
            broker = Broker(self, "--record", path)
            self.send(broker, "JOB", payload, status=1)
            self.assertEqual(0, broker.stop())
            with path.open("ab") as file:
                file.write(b"\x40torn")
        records = self.dump(path, "--type", 300, status=1)
        self.assertEqual(["first", "second"], [record["payload"] for record in records])

    def test_full_disk_ends_the_recording_and_not_the_broker(self):
        disk = self.folder / "disk"
        disk.mkdir()
        on_small_disk = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=64k none disk && exec "$@"', "-"]
        if self.execute(*on_small_disk, "true", status=None).returncode != 0:
            self.skipTest("no mount namespace can be made here")
        broker = Broker(self, "--recording-dir", disk, program=(*on_small_disk, MXD))
        self.listen(broker)
        self.ask(broker, "recording", "start")
        self.send(broker, "JOB", "--lines", stdin=(b"x" * 1000 + b"\n") * 200)
        status = self.await_end(broker)
        self.assertIn("No space", status["stopped"])
        self.assertEqual(0, broker.metric("mx_recording_active"))
        self.send(broker, "JOB")
        as_the_broker_sees_it = f"/proc/{broker.process.pid}/root{status['path']}"
        *written, gap, the_rest = self.dump(as_the_broker_sees_it, "--type", 300, status=1)
        self.assertGreater(len(written), 10)
        self.assertEqual(("GAP", status["dropped"]), (gap["event"], gap["records"]))
        self.assertEqual(("GAP", None), (the_rest["event"], the_rest.get("records")))
        self.assertEqual(0, broker.stop())

    def overwhelm(self, broker):
        """Routes messages until records are dropped, and no message is. Returns how many."""
        worker = self.listen(broker, "--raw", stdout=subprocess.DEVNULL)
        sent = 0
        while not broker.metric("mx_recording_dropped_total"):
            self.assertLess(sent, 5000, "the backlog has no bound")
            self.send(broker, "JOB", "--lines", stdin=MEGABYTES_30)
            sent += 300
        self.assertEqual(0, worker.stop())
        self.assertEqual(0, broker.metric("mx_messages_dropped_total"))
        return sent

    def assert_gaps(self, path, records):
        result = self.control("dump_recording", "--json", "--type", 999, path, status=1)
        self.assertEqual(records, sum(gap["records"] for gap in json_lines(result.out)))
        self.assertIn(f"incomplete: {records} records are missing", result.err)

    def test_stalled_disk_is_given_up_on_and_its_gaps_are_counted(self):
        os.mkfifo(path := self.folder / "disk")
        disk = Background(self, ["cp", path, "all.rec"])
        broker = Broker(self, "--record", path, "--drain-seconds", PATIENCE)
        disk.freeze()
        sent = self.overwhelm(broker)
        disk.thaw()
        self.assertEqual((0, 0), (broker.stop(), disk.wait()))
        written, dropped = map(int, re.search(r"ERROR .* (\d+) records written and (\d+) dropped", broker.err).groups())
        peer_events = 3 * (1 + sent // 300)  # each peer comes, leaves the routing and goes
        self.assertEqual(1 + peer_events + sent, written + dropped)
        self.assertIn("has taken nothing for 5 s", broker.err)
        self.assert_gaps("all.rec", dropped)

    def test_tap_as_text_and_as_a_file(self):
        brokers = [Broker(self, "--allow-tap") for _ in range(2)]
        text = self.start(brokers[0], "recording", "tap", "--rules", RULES, "--type", "JOB", "--payload-bytes", 2)
        file = self.start(brokers[0], "recording", "tap", "--out", "tap.rec", *brokers[1].M, umask=0)
        text.await_err("tapping")
        file.await_err("tapping", times=2)
        for broker, payload in zip(brokers, ["one", "two"]):
            self.send(broker, "JOB", payload, status=1)
        self.assertEqual((0, 0), (text.stop(), file.stop()))
        self.assertRegex(text.out, r"^\S+ broker=\d+ NO_RECIPIENT type=JOB .* truncated=true payload=on\n$")
        self.assertEqual(0o640, (self.folder / "tap.rec").stat().st_mode & 0o777)
        records = self.dump("tap.rec", "--type", 300)
        self.assertEqual(["one", "two"], sorted(record["payload"] for record in records))
        self.assertEqual(2, len({record["broker"] for record in records}))
        for path in self.write("torn", (self.folder / "tap.rec").read_bytes()[:-1]), brokers[0].rules:
            self.assertIn("cannot append", self.ask(brokers[0], "recording", "tap", "--out", path, status=1).err)

    def test_tap_ends_at_its_limits_and_at_a_full_disk_and_outlives_its_broker(self):
        broker = Broker(self, "--allow-tap")
        self.ask(broker, "recording", "tap", "--max-seconds", 1)
        small, full, endless = (self.start(broker, "recording", "tap", *flags).await_err("tapping")
                                for flags in (["--max-bytes", 5000], ["--out", "/dev/full", "--message-type", 304], []))
        self.send(broker, "QUIET", "x" * 5000)
        self.assertEqual((0, 1), (small.wait(), full.wait()))
        self.assertIn("No space", full.err)
        broker.process.kill()
        broker.wait()
        Broker(self, "--allow-tap", address=broker.address)
        self.assertEqual(1, endless.await_err("tapping", times=2).stop())

    def test_slow_tap_loses_records_and_holds_up_no_message(self):
        broker = Broker(self, "--allow-tap")
        tap = self.start(broker, "recording", "tap", "--out", "tap.rec", "--message-type", 300).await_err("tapping")
        tap.freeze()
        self.overwhelm(broker)
        tap.thaw()
        self.assertEqual(1, tap.stop())
        self.assert_gaps("tap.rec", int(re.search(r"(\d+) records were dropped", tap.err)[1]))

    def test_tap_that_outlives_its_broker_tells_of_what_it_missed(self):
        broker = Broker(self, "--allow-tap")
        tap = self.start(broker, "recording", "tap", "--stay", "--out", "tap.rec").await_err("tapping")
        tap.freeze()
        self.overwhelm(broker)
        tap.thaw()

        def has_gap():
            self.send(broker, "QUIET")
            return "records are missing" in self.control("dump_recording", "--type", 999, "tap.rec", status=None).err

        eventually(has_gap, "the gap's mark")
        broker.process.kill()
        self.assertEqual(1, tap.await_err("the connection ended").stop())
        self.assertIn("broke off", self.control("dump_recording", "--type", 999, "tap.rec", status=1).err)
