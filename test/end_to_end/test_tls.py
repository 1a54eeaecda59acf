"""The TLS listener, against Python's ssl module and openssl s_client."""

import os
import shutil
import signal
import socket
import ssl
import subprocess
import tempfile
import unittest

import support
import wire
from certificates import Identity
from harness import EVENT, HOST, RULES, SINK, SOURCE, EndToEndTest, mixed_payloads, on_each_transport


@unittest.skipUnless(shutil.which("openssl"), "the openssl command is not installed")
class TlsTest(EndToEndTest):
    @classmethod
    def setUpClass(cls):
        folder = cls.enterClassContext(tempfile.TemporaryDirectory())
        cls.authority, cls.stranger = Identity(folder, "authority"), Identity(folder, "stranger")
        cls.server, cls.renewed, cls.client = (
            Identity(folder, name, cls.authority, f"IP:{HOST}") for name in ("server", "renewed", "client"))

    def tls_broker(self, *flags, **options):
        self.certificate = self.write("crt", self.server.certificate.read_bytes())
        self.key = self.write("key", self.server.key.read_bytes())
        port_file = self.new_path("tls-port")
        broker = self.broker("--tls-address", f"{HOST}:0", "--tls-port-file", port_file, "--tls-key", self.key,
                             "--tls-certificate", self.certificate, *flags, **options)
        broker.tls_address = port_file.read_text().strip()
        return broker

    def shake_hands(self, broker, identity=None, newest=ssl.TLSVersion.TLSv1_3, **options):
        context = ssl.create_default_context(cafile=self.authority.certificate)
        context.maximum_version = newest
        context.options &= ~ssl.OP_IGNORE_UNEXPECTED_EOF
        if identity:
            context.load_cert_chain(identity.certificate, identity.key)
        connection = wire.connect(self, broker.tls_address, **options)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or the welcome waits for a delayed ACK
        return self.enterContext(context.wrap_socket(connection, server_hostname=HOST, suppress_ragged_eofs=False))

    def tls_peer(self, broker, peer_type, identity=None, **options):
        return wire.Peer(self.shake_hands(broker, identity, **options), peer_type).welcomed()

    def assert_failure(self, broker, reason, cause):
        broker.await_err(cause)
        self.assertGreaterEqual(broker.metric("mx_tls_failures_total", reason=reason), 1)


class Traffic(TlsTest):
    @on_each_transport
    def test_messages_cross_between_tls_and_plain_peers(self):
        broker, payloads = self.tls_broker(), mixed_payloads(200)
        plain_sink, tls_sink = self.peer(broker, SINK), self.tls_peer(broker, SINK)
        for source in (self.tls_peer(broker, SOURCE), self.peer(broker, SOURCE)):
            received = []
            reading = self.in_background(lambda: received.extend(plain_sink.payloads(len(payloads))))
            self.assert_carries(source, tls_sink, payloads)
            reading.join()
            self.assertTrue(payloads == received)
        self.assertEqual(2, broker.metric("mx_tls_handshakes_total"))

    @on_each_transport
    def test_a_peer_that_does_not_read_blocks_its_sender_and_loses_nothing(self):
        broker, payloads = self.tls_broker(), mixed_payloads(1000)
        sink, source = self.tls_peer(broker, SINK, receive_buffer=8192), self.tls_peer(broker, SOURCE)
        sending = self.in_background(source.send, EVENT, *payloads)
        self.await_metric(broker, "mx_queued_messages", 16, peer_type="SINK")
        self.assertTrue(payloads == sink.payloads(len(payloads)))
        sending.join()
        self.assertGreater(broker.metric("mx_wait_for_room_seconds_total"), 0)
        self.assertEqual(0, broker.metric("mx_messages_dropped_total"))

    @on_each_transport
    def test_a_stop_sends_the_whole_queue_and_then_close_notify(self):
        rules = RULES.replace("queue_size: 16", "queue_size: 9999")
        broker, payloads = self.tls_broker("--drain-seconds", 120, rules=rules), mixed_payloads(600)
        sink, source = self.tls_peer(broker, SINK, receive_buffer=8192), self.tls_peer(broker, SOURCE)
        source.send(EVENT, *payloads)
        self.await_metric(broker, "mx_messages_received_total", len(payloads))
        self.await_metric(broker, "mx_queued_messages", peer_type="SINK")
        broker.process.send_signal(signal.SIGTERM)
        self.assertIsNone(source.receive())  # routing has ended
        self.assertTrue(payloads == sink.payloads())
        for peer in (source, sink):
            peer.socket.close()
        self.assertEqual(0, broker.wait())

    @on_each_transport
    def test_frames_between_the_handshake_and_the_end_of_stream_are_routed(self):
        broker, payloads = self.tls_broker(), mixed_payloads(8)
        sink = self.peer(broker, SINK)
        connection = self.shake_hands(broker)
        wire.Peer(connection, SOURCE).send(EVENT, *payloads)
        connection.shutdown(socket.SHUT_WR)
        self.assertTrue(payloads == sink.payloads(len(payloads)))


class Memory(TlsTest):
    @on_each_transport
    def test_a_crowd_of_half_records_is_shed_and_a_reader_that_never_sent_is_not(self):
        broker = self.tls_broker("--max-memory", "8MiB")
        source, sink = self.tls_peer(broker, SOURCE), self.tls_peer(broker, SINK)
        for peer in [self.tls_peer(broker, SOURCE) for _ in range(500)]:
            os.write(peer.socket.fileno(), b"\x17\x03\x03\x40\x00" + bytes(16_000))
        self.await_metric(broker, "mx_connections_closed_total", 50, reason="memory_limit")
        self.assert_carries(source, sink)


class Handshakes(TlsTest):
    def test_openssl_s_client_verifies_the_broker(self):
        command = ("openssl", "s_client", "-connect", self.tls_broker().tls_address, "-brief", "-verify_ip", HOST,
                   "-CAfile", self.authority.certificate, "-verify_return_error")
        report = self.execute(*command).err
        self.assertIn("Protocol version: TLSv1.3", report)
        self.assertIn("Verification: OK", report)

    def test_other_protocols_are_refused_with_the_cause(self):
        broker = self.tls_broker()
        with self.assertRaisesRegex(ssl.SSLError, "PROTOCOL_VERSION"):
            self.shake_hands(broker, newest=ssl.TLSVersion.TLSv1_2)
        self.assert_failure(broker, "handshake", "it does not offer TLS 1.3")
        plain = wire.Peer(wire.connect(self, broker.tls_address), SOURCE)
        self.assertLess(len(wire.read_to_end(plain.socket)), 8)  # an alert at most
        broker.await_err("it does not speak TLS")

    def test_failures_are_counted_without_flooding_the_log(self):
        broker = self.tls_broker()
        for _ in range(200):
            with wire.connect(self, broker.tls_address) as connection:
                connection.sendall(b"no handshake")
        wire.connect(self, broker.tls_address).close()  # a port probe is no failure
        self.await_metric(broker, "mx_tls_failures_total", 200)
        self.assertEqual(0, broker.stop())
        counts = [int(line.split("closed ")[1].split()[0]) for line in broker.err.splitlines() if "TLS conn" in line]
        self.assertEqual(200, sum(counts))
        self.assertLess(len(counts), 50)

    def test_a_damaged_record_ends_the_connection(self):
        broker = self.tls_broker()
        peer = self.tls_peer(broker, SOURCE)
        os.write(peer.socket.fileno(), b"\x17\x03\x03\x00\x20" + bytes(32))
        self.assertRaisesRegex(ssl.SSLError, "BAD_RECORD_MAC", peer.receive)
        self.assert_failure(broker, "bad_record", "bad record mac")

    def test_an_unfinished_handshake_makes_way_at_max_connections(self):
        broker = self.tls_broker("--max-connections", 2)
        stalled = wire.connect(self, broker.tls_address)
        stalled.sendall(b"\x16\x03\x01")
        self.await_metric(broker, "mx_connections")
        self.assert_carries(self.tls_peer(broker, SOURCE), self.tls_peer(broker, SINK))
        self.assertEqual(b"", wire.read_to_end(stalled))
        self.assertEqual(1, broker.metric("mx_connections_closed_total", reason="connection_limit"))

    def test_clients_need_a_certificate_from_the_authority(self):
        broker = self.tls_broker("--tls-client-ca", self.authority.certificate)
        self.assert_carries(self.tls_peer(broker, SOURCE, self.client), self.tls_peer(broker, SINK, self.client))
        for identity, alert, cause in ((None, "CERTIFICATE_REQUIRED", "peer did not return a certificate"),
                                       (self.stranger, "UNKNOWN_CA", "self-signed certificate")):
            self.assertRaisesRegex(ssl.SSLError, alert, self.shake_hands(broker, identity).recv, 1)
            self.assert_failure(broker, "handshake", cause)
        self.assertEqual(2, broker.metric("mx_peers"))


class Files(TlsTest):
    def served_name(self, broker):
        return self.shake_hands(broker).getpeercert()["subject"][0][0][1]

    def test_sighup_takes_new_files_and_keeps_the_old_when_they_are_bad(self):
        broker = self.tls_broker("--rules-check-interval", 0)
        source, sink = self.tls_peer(broker, SOURCE), self.tls_peer(broker, SINK)
        shutil.copy(self.renewed.certificate, self.certificate)
        broker.process.send_signal(signal.SIGHUP)
        broker.await_err("the old TLS files stay in use: --tls-key")
        self.assertEqual(("server", 1), (self.served_name(broker), broker.metric("mx_tls_files_failing")))
        shutil.copy(self.renewed.key, self.key)
        broker.process.send_signal(signal.SIGHUP)
        broker.await_err('TLS files reloaded: the certificate of "/CN=renewed"')
        self.assertEqual(("renewed", 0), (self.served_name(broker), broker.metric("mx_tls_files_failing")))
        self.assert_carries(source, sink)

    def test_renewed_files_are_taken_without_a_signal(self):
        broker = self.tls_broker("--rules-check-interval", 0.05)
        for path, renewed in ((self.certificate, self.renewed.certificate), (self.key, self.renewed.key)):
            (link := self.new_path("link")).symlink_to(renewed)
            link.replace(path)
        broker.await_err('TLS files reloaded: the certificate of "/CN=renewed"')
        self.assertEqual("renewed", self.served_name(broker))

    def test_removing_an_authority_ends_its_clients_connections(self):
        kept = self.authority.certificate.read_text()
        authorities = self.write("authorities", kept + self.stranger.certificate.read_text())
        broker = self.tls_broker("--tls-client-ca", authorities)
        source, sink = self.tls_peer(broker, SOURCE, self.client), self.tls_peer(broker, SINK, self.client)
        removed = self.tls_peer(broker, SOURCE, self.stranger)
        authorities.write_text(kept)
        broker.process.send_signal(signal.SIGHUP)
        self.assertRaises(ssl.SSLError, removed.receive)
        self.assert_failure(broker, "revoked", "no longer trusted")
        self.assert_carries(source, sink)

    def check(self, certificate, key, *flags, status=1):
        return self.execute(support.MXD, "--check", "--rules", self.write("rules", RULES), "--tls-address", ":0",
                            "--tls-certificate", certificate, "--tls-key", key, *flags, status=status)

    def test_files_saved_on_windows_or_joined_into_one_are_read(self):
        parts = (self.server.key, self.server.certificate, self.authority.certificate)
        key, certificate, authority = (
            self.write("pem", b"\xef\xbb\xbf" + part.read_bytes().replace(b"\n", b"\r\n")) for part in parts)
        self.assertIn("CN=server", self.check(certificate, key, "--tls-client-ca", authority, status=0).out)
        joined = self.write("pem", b"".join(part.read_bytes() for part in parts))
        self.assertIn("CN=server", self.check(joined, joined, status=0).out)

    def test_check_names_the_flag_the_file_and_the_cause(self):
        certificate, key = self.server.certificate, self.server.key
        text, absent = self.write("text", "not PEM\n"), self.new_path("absent")
        locked, other_kind = self.new_path("locked"), self.new_path("ed25519")
        subprocess.run(["openssl", "pkey", "-in", key, "-aes128", "-passout", "pass:word", "-out", locked], check=True)
        subprocess.run(["openssl", "genpkey", "-algorithm", "ed25519", "-out", other_kind], check=True)
        for arguments, message in (
            ((absent, key), f'--tls-certificate "{absent}": No such file'),
            ((self.folder, key), f'--tls-certificate "{self.folder}": it is a folder'),
            ((key, key), f'--tls-certificate "{key}": it holds no certificate'),
            ((certificate, absent), f'--tls-key "{absent}": No such file'),
            ((certificate, certificate), f'--tls-key "{certificate}": it holds no private key'),
            ((certificate, locked), f'--tls-key "{locked}": it needs a passphrase'),
            ((certificate, self.client.key), f'--tls-key "{self.client.key}": it is not the key of "{certificate}"'),
            ((certificate, other_kind), f'--tls-key "{other_kind}": it is not the key of'),
            ((certificate, key, "--tls-client-ca", text), f'--tls-client-ca "{text}": it holds no certificates'),
        ):
            with self.subTest(message):
                self.assertIn(message, self.check(*arguments).err)
