"""Changing a running broker's rules, in the ways that operators and their tools do it."""

import json
import signal
import subprocess
import zlib

from support import MXD, RULES, Broker, OperationsTest, eventually, json_lines

EXTENDED = RULES.read_bytes() + b'type { type: 400 name: "EXTRA" to { peer: "WORKER" } }\n'


def fingerprint(content):
    return "%08x" % zlib.crc32(content)


class Rules(OperationsTest):
    def await_rules(self, broker, content):
        eventually(lambda: broker.metric("mx_rules_info", fingerprint=fingerprint(content)), "the new rules")

    def test_reload_reports_each_broker(self):
        changed, unchanged = (Broker(self, "--rules-check-interval", 0) for _ in range(2))
        changed.rules.write_bytes(EXTENDED)
        result = self.ask(changed, "rules", "reload", "--json", *unchanged.M)
        self.assertEqual(
            {changed.address: (True, fingerprint(EXTENDED)),
             unchanged.address: (False, fingerprint(RULES.read_bytes()))},
            {line["address"]: (line["reloaded"], line["fingerprint"]) for line in json_lines(result.out)})
        self.assertIn("same rules", result.err)
        self.assertIn("EXTRA", changed.await_err("rules reloaded from").await_err("EXTRA").err)

    def test_a_byte_limit_that_turns_dropping_on_is_warned_of(self):
        entry = 'peer { type: 250 name: "ROOMY" queue_bytes: 1000000000 %s }'
        warning = "ROOMY has queue_bytes and no when_full, so it loses messages from 1024 waiting frames"
        for choice in "when_full: DROP", "when_full: WAIT":
            self.assertEqual("", self.execute(MXD, "--check", "--rules", self.write("rules", entry % choice)).err)
        rules = self.write("rules", entry % "")
        self.assertIn(warning, self.execute(MXD, "--check", "--rules", rules).err)
        self.assertIn(warning, Broker(self, rules=rules).await_err("is serving").err)

    def test_reloads_under_traffic_lose_and_reorder_nothing(self):
        broker = Broker(self, "--rules-check-interval", 0)
        listener = self.listen(broker, "--raw")
        sender = self.start(broker, "send", "--as", 200, 300, "--lines", stdin=subprocess.PIPE)
        sent = ""
        for turn in range(10):
            lines = "".join(f"{turn}.{number}\n" for number in range(2000))
            broker.rules.write_bytes(RULES.read_bytes() if turn % 2 else EXTENDED)
            sender.process.stdin.write(lines.encode())
            broker.process.send_signal(signal.SIGHUP)
            broker.await_err("rules reloaded from", times=turn + 1)
            sent += lines
        sender.process.stdin.close()
        self.assertEqual((0, 0), (sender.wait(), listener.stop()))
        self.assertTrue(sent == listener.out)

    def test_bad_file_fails_the_reload_and_changes_nothing(self):
        broker = Broker(self, "--rules-check-interval", 0)
        self.listen(broker)
        broker.rules.write_text("\n\npeer {{")
        self.assertIn("test.rules:3:", self.ask(broker, "rules", "reload", status=1).err)
        status = json.loads(self.ask(broker, "rules", "status", "--json", status=1).out)
        self.assertEqual(fingerprint(RULES.read_bytes()), status["fingerprint"])
        self.assertIn("test.rules:3:", status["last_error"])
        self.assertEqual(1, broker.metric("mx_rules_file_failing"))
        self.send(broker, "JOB")
        broker.rules.write_bytes(RULES.read_bytes())
        self.ask(broker, "rules", "reload")
        self.ask(broker, "rules", "status")
        self.assertEqual(0, broker.metric("mx_rules_file_failing"))

    def test_frozen_broker_is_a_failure_in_time(self):
        broker = Broker(self)
        broker.freeze()
        self.assertIn(broker.address, self.control("rules", "reload", *broker.M, "--timeout", 0.2, status=1).err)

    def test_sighup(self):
        broker = Broker(self, "--rules-check-interval", 0)
        self.listen(broker)
        broker.rules.write_bytes(EXTENDED)
        self.send(broker, 400, status=1)
        broker.process.send_signal(signal.SIGHUP)
        self.await_rules(broker, EXTENDED)
        self.send(broker, 400)

    def test_file_replaced_by_rename_or_removed_for_a_while(self):
        broker = Broker(self, "--rules-check-interval", 0.02)
        self.write("new", EXTENDED).rename(broker.rules)
        self.await_rules(broker, EXTENDED)
        broker.rules.unlink()
        eventually(lambda: broker.metric("mx_rules_file_failing"), "the file to be missed")
        broker.rules.write_bytes(EXTENDED)
        eventually(lambda: not broker.metric("mx_rules_file_failing"), "the file to be found")

    def test_folder_swapped_behind_a_symlink(self):
        for name, content in {"old": RULES.read_bytes(), "new": EXTENDED}.items():
            (self.folder / name).mkdir()
            (self.folder / name / "rules").write_bytes(content)
        (self.folder / "data").symlink_to("old")
        (self.folder / "rules").symlink_to("data/rules")
        broker = Broker(self, "--rules-check-interval", 0.02, rules=self.folder / "rules")
        (self.folder / "next").symlink_to("new")
        (self.folder / "next").rename(self.folder / "data")
        self.await_rules(broker, EXTENDED)
