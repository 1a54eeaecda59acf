"""Who gets in, over real sockets with real addresses."""

import hashlib
import signal

import wire
from harness import EVENT, FLOOD, HOARDER, RULES, SINK, SOURCE, EndToEndTest


def rules_with(source_fields):
    return RULES.replace('name: "SOURCE"', f'name: "SOURCE" {source_fields}')


def tokens(*words):
    return " ".join(f'token_sha256: "{hashlib.sha256(word.encode()).hexdigest()}"' for word in words)


class Access(EndToEndTest):
    def assert_refused(self, broker, cause, token=None, **options):
        stranger = wire.Peer(wire.connect(self, broker.address, **options), SOURCE, token)
        self.assertEqual(b"", wire.read_to_end(stranger.socket))
        broker.await_err(cause)

    def test_allow_from_goes_by_the_address(self):
        broker = self.broker(rules=rules_with('allow_from: "127.0.0.4/31"'))
        self.assert_refused(broker, "not in the allow_from of SOURCE", source="127.0.0.6")
        self.assert_carries(self.peer(broker, SOURCE, source="127.0.0.5"), self.peer(broker, SINK))

    def test_a_token_is_needed_and_never_logged(self):
        broker = self.broker("--verbosity", "debug", rules=rules_with(tokens("secret-right")))
        self.assert_refused(broker, "it has no token for SOURCE")
        self.assert_refused(broker, "its token is not one of SOURCE", "secret-wrong")
        self.assert_carries(self.peer(broker, SOURCE, "secret-right"), self.peer(broker, SINK))
        broker.stop()
        self.assertNotIn("secret-", broker.err)

    def test_a_type_outside_may_send_is_reported_and_counted(self):
        broker = self.broker(rules=rules_with('may_send: "FLOOD"'))
        source, sink, hoarder = (self.peer(broker, peer_type) for peer_type in (SOURCE, SINK, HOARDER))
        source.send(EVENT, b"forbidden")
        self.assertEqual(wire.DELIVERY_ERROR, source.receive()[wire.TYPE])
        source.send(FLOOD, b"allowed")
        self.assertEqual([b"allowed"], hoarder.payloads(1))
        self.assert_carries(hoarder, sink)
        self.assertEqual(1, broker.metric("mx_messages_dropped_total", reason="forbidden"))

    def test_a_reload_that_withdraws_a_token_ends_the_connections_that_used_it(self):
        broker = self.broker(rules=rules_with(tokens("old", "new")))
        old, new, sink = self.peer(broker, SOURCE, "old"), self.peer(broker, SOURCE, "new"), self.peer(broker, SINK)
        broker.rules.write_text(rules_with(tokens("new")))
        broker.process.send_signal(signal.SIGHUP)
        self.assertIsNone(old.receive())
        self.assert_carries(new, sink)
        self.assertEqual(1, broker.metric("mx_connections_closed_total", reason="access_revoked"))
