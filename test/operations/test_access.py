"""The rules that generate_rules writes, once access is limited."""

import hashlib
import re

from support import MXD, SOURCE, Background, Broker, OperationsTest, delimited, json_lines

GUARDED = f'peer {{ type: 200 name: "GUARDED" token_sha256: "{hashlib.sha256(b"secret").hexdigest()}" }}\n'
OWN = 'peer { type: 201 name: "FORGOTTEN" }\ntype { type: 300 name: "ORDER" to { peer: "GUARDED" } }\n'


class LimitedAccess(OperationsTest):
    def rules(self, more):
        return self.write("limited.rules", self.control("generate_rules", "-").out + more)

    def check(self, more):
        return self.execute(MXD, "--check", "--rules", self.rules(more)).out.splitlines()[1:]

    def test_check_lists_what_remains_open(self):
        self.assertIn("no entry limits access", *self.check(""))
        first, *others = self.check(GUARDED + OWN)
        self.assertEqual("open to anyone: FORGOTTEN (201), which may send any type", first)
        self.assertEqual([f"open on loopback: {name}, which may send its own types only" for name in
                          ("RECORDING_CONTROLLER (3)", "RULES_CONTROLLER (4)", "LOG_STREAMER (108)",
                           "LOG_RECEIVER_EXAMPLE (111)")], others)

    def mxd_alone(self):
        alone = ["unshare", "--map-root-user", "--net"]
        if self.execute(*alone, "true", status=None).returncode != 0:
            self.skipTest("no network namespace can be made here")
        return [*alone, "sh", "-c", 'PATH=$PATH:/usr/sbin ip link set lo up && exec "$@"', "sh", MXD]

    def test_a_broker_beyond_loopback_warns_of_the_types_that_remain_open(self):
        broker = Broker(self, rules=self.rules(GUARDED + OWN), program=self.mxd_alone(), address="0.0.0.0:0")
        self.assertIn("may connect as FORGOTTEN: set allow_from", broker.await_err("is serving").err)

    def test_the_images_plain_port_is_open_beside_tls_only_when_asked(self):
        image = SOURCE / "scripts/packaging/container"
        env = dict(re.findall(r"(\w+)=(\S+)", re.search("^ENV .*", (image / "Containerfile").read_text(), re.M)[0]))
        command = [*self.mxd_alone(), "--config", image / "mxd.conf", "--rules", self.rules("")]
        tls = ["--tls-address", "0.0.0.0:1982", *self.certificate("localhost")[1]]
        for flags, address in ([], "0.0.0.0:1980"), (tls, "127.0.0.1:1980"), ([*tls, "-M", "0.0.0.0:7"], "0.0.0.0:7"):
            broker = Background(self, command + flags, env=env).await_err("is serving")
            self.assertIn(f"listening on {address} with", broker.err)

    def test_the_commands_work_from_loopback_and_their_types_can_do_no_more(self):
        broker = Broker(self, "--allow-tap", "--recording-dir", self.folder, rules=self.rules(GUARDED + OWN))
        tap = self.start(broker, "recording", "tap", "--json", "--message-type", 115).await_err("tapping")
        receiver = self.start(broker, "receivelogs", "--json").await_err("receiving as")
        for command in ("recording", "start"), ("rules", "status"), ("rules", "reload"), ("recording", "stop"):
            self.ask(broker, *command)
        self.ask(broker, "streamlogs", stdin=delimited({1: 1, 6: "a line"}))
        self.assertEqual((0, 0), (receiver.stop(), tap.stop()))
        self.assertEqual(["a line"], [entry["text"] for entry in json_lines(receiver.out)])
        self.assertEqual(["DELIVERED"], [record["event"] for record in json_lines(tap.out)])
        self.assertEqual(0, broker.metric("mx_messages_dropped_total"))
        for peer_type in 108, 111:
            self.ask(broker, "send", "--as", peer_type, 300, "forged", status=1)
        self.assertEqual(2, broker.metric("mx_messages_dropped_total", reason="forbidden"))
