"""send, query, listen and reply, and how mxcontrol reaches brokers: names, tokens and TLS."""

import base64
import json
import os
import pty
import socket
import subprocess

from support import MXCONTROL, RULES, Background, Broker, OperationsTest, eventually, json_lines


class Messages(OperationsTest):
    def setUp(self):
        super().setUp()
        self.broker = Broker(self)

    def test_payloads_arrive_as_given(self):
        payloads = ["plain", "", "[1, 2]", "{}", "rules", "-n", "zażółć\n"]
        listener = self.listen(self.broker, "--json", "-n", len(payloads) + 1)
        for payload in payloads:
            self.control("send", *self.broker.M, "--as", 200, "--timeout", 60, "--", 300, payload, stdin=b"unread")
        self.send(self.broker, "NEWS", "--key", "k", "--workflow", "w", stdin=bytes(range(256)))
        self.assertEqual(0, listener.wait())
        *texts, binary = json_lines(listener.out)
        self.assertEqual(payloads, [message["payload"] for message in texts])
        self.assertEqual([301, "NEWS", "k", "w"], [binary[name] for name in ("type", "type_name", "key", "workflow")])
        self.assertEqual(bytes(range(256)), base64.b64decode(binary["payload_base64"]))

    def test_lines_keep_their_order_past_a_reader_that_stalls(self):
        lines = [b"%d " % number + bytes(4000) for number in range(10_000)]
        listener = self.listen(self.broker, "--raw", "-n", len(lines), stdout=subprocess.PIPE)
        with self.write("lines", b"\r\n".join(lines)).open("rb") as file:
            sender = self.start(self.broker, "send", "--as", 200, 300, "--lines", stdin=file)
        eventually(lambda: self.broker.metric("mx_queued_messages") >= 1024, "the backlog to stay with the broker")
        self.assertTrue(listener.process.stdout.read() == b"\n".join(lines) + b"\n")
        self.assertEqual((0, 0), (sender.wait(), listener.wait()))

    def test_undelivered_message_is_a_failure_with_its_cause(self):
        for arguments, cause in [(["JOB"], "no peer of type WORKER"), (["RESULT"], "no rule"), ([999], "do not have"),
                                 (["RESULT", "--to", 7], "instance 7")]:
            with self.subTest(cause):
                self.assertIn(cause, self.send(self.broker, *arguments, status=1).err)
        self.assertIn("3 of 3", self.send(self.broker, "JOB", "--lines", stdin=b"a\nb\nc\n", status=1).err)

    def test_sender_takes_no_share_of_its_own_type(self):
        self.send(self.broker, "JOB", peer="WORKER", status=1)

    def test_bad_arguments_are_usage_errors(self):
        for arguments, cause in [(["JBO"], '"JBO"'), (["PING"], "above 99"), (["JOB", "--key", "k" * 257], "256"),
                                 (["JOB", "x", "--lines"], "--lines"), (["JOB", "-M", "::1:80"], "bracket")]:
            with self.subTest(cause):
                self.assertIn(cause, self.send(self.broker, *arguments, status=2).err)

    def test_key_patterns_and_addressing(self):
        listener = self.listen(self.broker, "--raw", "--type", "NEWS", "--key", "[a,b]", "--key", "eu.*")
        for key, status in [("b", 0), ("us", 1), ("eu-west", 0)]:
            self.send(self.broker, "NEWS", key, "--key", key, status=status)
        self.send(self.broker, "JOB", "another type")
        self.send(self.broker, "NEWS", "direct", "--key", "us", "--to", listener.id)
        self.assertEqual((0, "b\neu-west\ndirect\n"), (listener.stop(), listener.out))
        self.assertIn("passing over a message of type 300", listener.err)

    def test_listener_that_gets_too_few_fails(self):
        listener = self.listen(self.broker, "-n", 1, "--max-seconds", 0.05)
        self.assertEqual(1, listener.wait())
        self.assertIn("0 of 1", listener.err)

    def test_listener_says_what_the_broker_dropped_for_it(self):
        listener = self.listen(self.broker, "--raw", peer="SMALL")
        listener.freeze()
        self.send(self.broker, "QUIET", "--lines", stdin=(b"x" * 100_000 + b"\n") * 300)
        dropped = self.broker.metric("mx_messages_dropped_total")
        listener.thaw()
        eventually(lambda: listener.out.count("\n") + dropped == 300, "what was queued")
        self.assertEqual(1, listener.stop())
        self.assertIn(f"dropped {dropped:.0f} messages", listener.err)

    def test_sender_says_when_its_broker_dies(self):
        listener = self.listen(self.broker, "-n", 1)
        sender = self.start(self.broker, "send", "--as", 200, 300, "--lines", stdin=subprocess.PIPE, bufsize=0)
        sender.process.stdin.write(b"first\n")
        listener.wait()
        self.broker.process.kill()
        self.broker.wait()
        sender.process.stdin.write(b"second\n")
        sender.process.stdin.close()
        self.assertEqual(1, sender.wait())
        self.assertIn("the connection ended", sender.err)

    def test_listener_fails_after_a_broken_connection_and_not_after_a_polite_stop(self):
        doomed = Broker(self)
        content, bereft = self.listen(self.broker), self.listen(doomed)
        self.broker.stop()
        doomed.process.kill()
        self.assertEqual(1, bereft.await_err("may have been lost").stop())
        content.await_err("the connection ended")
        Broker(self, address=self.broker.address).await_err("(WORKER)")
        self.assertEqual(0, content.stop())

    def start_sending_through_one_of_two(self):
        """Returns a listener, a sender that has sent it "first", the broker which that took, and the other."""
        brokers = [self.broker, Broker(self)]
        listener = self.listen(self.broker, "--raw", *brokers[1].M)
        sender = self.start(self.broker, "send", "--as", 200, 301, "--lines", *brokers[1].M, stdin=subprocess.PIPE,
                            bufsize=0)
        sender.process.stdin.write(b"first\n")
        eventually(lambda: listener.out, "the first message")
        return listener, sender, *sorted(brokers, key=lambda one: -one.metric("mx_messages_by_type_total", type="NEWS"))

    def test_sender_goes_on_in_order_through_another_broker_after_a_polite_stop(self):
        listener, sender, used, _ = self.start_sending_through_one_of_two()
        lines = [f"{number}\n" for number in range(3000)]
        sender.process.stdin.write("".join(lines[:1000]).encode())
        used.process.terminate()
        sender.process.stdin.write("".join(lines[1000:2000]).encode())
        self.assertEqual(0, used.wait())
        sender.process.stdin.write("".join(lines[2000:]).encode())
        sender.process.stdin.close()
        self.assertEqual(0, sender.wait(), sender.err)
        self.assertEqual((0, "first\n" + "".join(lines)), (listener.stop(), listener.out))

    def test_sender_with_two_brokers_fails_only_if_the_one_that_it_used_dies(self):
        for victim, status in (0, 1), (1, 0):
            with self.subTest(status=status):
                self.broker = Broker(self)
                _, sender, *brokers = self.start_sending_through_one_of_two()
                brokers[victim].process.kill()
                brokers[victim].wait()
                sender.process.stdin.write(b"second\n")
                sender.process.stdin.close()
                self.assertEqual(status, sender.wait(), sender.err)

    def test_query_and_reply(self):
        self.assertIn("no backend", self.send(self.broker, "JOB", command="query", status=1).err)
        backend = self.listen(self.broker, "RESULT", "--echo", "-n", 2, command="reply")
        self.assertEqual(b"\xff\x00", self.send(self.broker, "JOB", command="query", stdin=b"\xff\x00").stdout)
        reply = json.loads(self.send(self.broker, "JOB", "ping", "--json", "--workflow", "w", command="query").out)
        self.assertEqual(["RESULT", backend.id, "w", "ping"],
                         [reply[name] for name in ("type_name", "sender", "workflow", "payload")])
        self.assertEqual(0, backend.wait())
        self.assertIn(f"type=JOB id={reply['references']} ", backend.out)

    def test_backend_error_and_silence_fail_a_query(self):
        backend = self.listen(self.broker, "BACKEND_ERROR", "out of tea", "-n", 1, command="reply")
        self.assertIn("out of tea", self.send(self.broker, "JOB", command="query", status=1).err)
        backend.wait()
        self.listen(self.broker)
        self.assertIn("no reply", self.control("query", *self.broker.M, "--as", 200, 300, "--timeout", 2, status=1).err)

    def test_terminal_gets_no_raw_escape(self):
        self.listen(self.broker, "RESULT", "\x1b[2J", command="reply")
        screen, terminal = pty.openpty()
        self.addCleanup(os.close, screen)
        self.addCleanup(os.close, terminal)
        self.send(self.broker, "JOB", command="query", stdout=terminal)
        self.assertIn(rb"\x1b[2J", os.read(screen, 100))


class Reaching(OperationsTest):
    def test_absent_broker_is_named_and_the_others_still_answer(self):
        broker = Broker(self)
        with socket.socket() as closed:
            closed.bind(("127.0.0.1", 0))
            absent = "127.0.0.1:%d" % closed.getsockname()[1]
            result = self.ask(broker, "rules", "status", "-M", absent, status=1)
            self.assertIn(absent, result.err)
            self.assertIn(str(broker.rules), result.out)
            self.assertIn("no broker", self.control("send", "--as", 200, 300, "-M", absent, status=1).err)

    def test_one_broker_under_two_names_answers_once(self):
        broker = Broker(self)
        result = self.ask(broker, "rules", "status", "-M", broker.address.replace("127.0.0.1", "localhost"))
        self.assertEqual(1, len(result.out.splitlines()))

    def test_listener_follows_a_name_with_the_prefix(self):
        hosts = self.write("hosts", "127.0.0.1 brokers.test\n")
        with_hosts = ["unshare", "-rm", "sh", "-c", 'mount --bind "$0" /etc/hosts && exec "$@"', hosts]
        if self.execute(*with_hosts, "true", status=None).returncode != 0:
            self.skipTest("this host gives no mount namespace")
        port = Broker(self).address.split(":")[1]
        added = Broker(self, address=f"127.0.0.2:{port}")
        listener = Background(self, [*with_hosts, MXCONTROL, "listen", "--as", 201, "--raw", "-n", 1, "--timeout", 60,
                                     "-M", f"dns+brokers.test:{port}"]).await_err("receiving as")
        with hosts.open("r+") as file:  # in place, so that the name is never missing
            file.write("127.0.0.2")
        added.await_err("(WORKER)")
        self.send(added, "NEWS", "found")
        self.assertEqual((0, "found\n"), (listener.wait(), listener.out))

    def test_token(self):
        broker = Broker(self)
        self.listen(broker)
        as_editors_save_it = self.write("token", b"\xef\xbb\xbfsesame\r\n")
        self.send(broker, "JOB", "--token-file", as_editors_save_it, peer="GUARDED")
        self.send(broker, "JOB", peer="GUARDED", env={"MX_TOKEN": "sesame"})
        refusal = self.send(broker, "JOB", "--token", "barley", peer="GUARDED", status=1).err
        self.assertIn("no welcome as peer type 203", refusal)
        self.assertNotIn("barley", refusal + broker.err)

    def test_tls_verifies_the_name_and_shows_a_client_certificate(self):
        (broker_ca, broker_identity), (client_ca, client_identity) = map(self.certificate, ["localhost", "client"])
        Broker(self, "--tls-address", "127.0.0.1:0", "--tls-port-file", "tls", "--tls-client-ca", client_ca,
               *broker_identity)
        by_address = (self.folder / "tls").read_text().strip()
        by_name = by_address.replace("127.0.0.1", "localhost")
        for flags, status in [
            ([by_name, "--tls-ca", broker_ca, *client_identity], 0),
            ([by_address, "--tls-ca", broker_ca, *client_identity, "--tls-server-name", "localhost"], 0),
            ([by_address, "--tls-ca", broker_ca, *client_identity], 1),
            ([by_name, "--tls-ca", client_ca, *client_identity], 1),
            ([by_name, "--tls-ca", broker_ca], 1),
            ([by_name, "--tls-ca", RULES], 1),
        ]:
            with self.subTest(flags):
                self.control("rules", "status", "--timeout", 60, "-M", *flags, status=status)
