"""Messages, endpoints, constants, recordings, the log and the test kit, as both packages have them."""

import importlib.util
import os
import pickle
import re
import subprocess
import sys
import unittest
from pathlib import Path

from support import ASKER, EVENT, LISTENER, NOTE, PATIENCE, READER, REPLY, REQUEST, WORKER, ClusterTest, rules, until

from multiplexer import clients, mxclient, mxcontrol, recording, release, testing
from multiplexer.endpoints import format_endpoint, parse_endpoint
from multiplexer.Logging_pb2 import LogEntry
from multiplexer.multiplexer_constants import peers, types
from multiplexer.Multiplexer_pb2 import KeyFilter, MultiplexerMessage, PeerControl, Routing
from multiplexer.recording import Record
from multiplexer.testing import buffers, raw_peer


class Names(unittest.TestCase):
    def test_constants(self):
        self.assertEqual((10.0, 1.0, 256, 1e9, 1000, 1 << 20, 5.0), tuple(getattr(mxclient, name) for name in (
            "DEFAULT_TIMEOUT", "CLOSE_FLUSH_SECONDS", "MAX_KEY_SIZE", "MAX_SECONDS", "DEFAULT_BATCH_MAX_RECORDS",
            "DEFAULT_BATCH_MAX_BYTES", "DEFAULT_RETRY_AFTER")))
        self.assertEqual((0, 1), (clients.SyncClient.ONE, clients.SyncClient.ALL))
        self.assertEqual((114, 108, "PING", "UNKNOWN"),
                         (types.BACKEND_ERROR, peers.LOG_STREAMER, types.get_name(1), types.get_name(12345)))
        self.assertEqual((1, 5), (int(mxclient.Confirmed.REFUSED), int(mxclient.DropReason.FAILED)))
        self.assertIn(release.version, release.version_hash)

    def test_exceptions(self):
        for name in "NotConnected", "OperationTimedOut", "OperationFailed", "UsedAfterFork":
            self.assertTrue(issubclass(getattr(mxclient, name), mxclient.MultiplexerClientError))
        self.assertTrue(issubclass(mxclient.UsedAfterFork, mxclient.NotConnected))
        self.assertFalse(issubclass(mxclient.OperationTimedOut, TimeoutError))
        self.assertFalse(issubclass(clients.BackendError, mxclient.MultiplexerClientError))
        self.assertEqual((b"x",), pickle.loads(pickle.dumps(clients.BackendError(b"x"))).args)

    def test_names_that_a_clients_own_module_has_too(self):
        for module, names in {"clients": "DropReason Lane", "aio": "Confirmed DropReason Lane", "servers": "Confirmed",
                              "threaded_client": "Confirmed DropReason Lane NotConnected OperationTimedOut"}.items():
            for name in names.split():
                self.assertIs(getattr(mxclient, name), getattr(importlib.import_module("multiplexer." + module), name))

    def test_message_functions(self):
        made = mxclient.make_message(PeerControl, routing={"any": False}, key_filter=[{"type": 1}, KeyFilter(type=2)])
        self.assertEqual(PeerControl(routing=Routing(any=False), key_filter=[{"type": 1}, {"type": 2}]), made)
        self.assertEqual(made, mxclient.parse_message(PeerControl, made.SerializeToString()))
        self.assertEqual({"any": False}, mxclient.dict_message(made, recursive=True)["routing"])
        self.assertEqual({"any": True, "all": True, "last_resort": False}, mxclient.dict_message(Routing(), True))

    def test_timeout_ticker(self):
        ticker = mxclient.TimeoutTicker
        self.assertEqual((-1, True, 0, False), (ticker(-1)(), ticker(-1).permit(), ticker(0)(), ticker(0).permit()))
        self.assertTrue(0 < ticker(1000)() <= 1000)

    def test_endpoints(self):
        for text, endpoint in ("host:1", ("host", 1)), ("[::1]:65535", ("::1", 65535)), (":1980", ("", 1980)):
            self.assertEqual((endpoint, text), (parse_endpoint(text), format_endpoint(endpoint)))
        self.assertEqual([("h", 7), ("::1", 7)], [parse_endpoint(text, 7) for text in ("h", "[::1]")])
        for text in "::1", "[::1", "a]:1", "h:65536", "h:-1", "h", "h:":
            self.assertRaises(ValueError, parse_endpoint, text)

    def test_the_bundled_program_runs(self):
        self.assertTrue(os.access(mxcontrol.binary_path(), os.X_OK))
        self.assertIn("BACKEND_ERROR", subprocess.check_output(
            [sys.executable, "-m", "multiplexer.mxcontrol", "generate_rules", "-"], text=True))


class Recordings(ClusterTest):
    def constants(self):
        testing.mxcontrol("generate_constants", rules(), "--python", str(self.folder / "made.py"))
        spec = importlib.util.spec_from_file_location("made", self.folder / "made.py")
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    def test_files_are_read_merged_and_checked(self):
        self.start(2, record=True)
        got, sender, constants = self.listener(), self.sync(), self.constants()
        sender.send_message(b"kept", type=EVENT, flush=True)
        until(lambda: got)
        sender.shutdown()
        paths = [each.record_file for each in self.cluster.mx if each.stop() == 0]
        records = list(recording.read_many(paths, constants=constants))
        self.assertEqual(2, len({each.multiplexer_id for each in records}))
        routed, = [each for each in records if each.routed.type == EVENT]
        self.assertRegex(recording.describe(routed, constants),
                         rf"mx=\d+ routed DELIVERED type=EVENT id={got[0].id} sender=\d+ \(ASKER\) -> "
                         ".*payload=b'kept'$")
        self.assertEqual((True, False), (recording.involves_peer(routed, got[0].sender),
                                         recording.involves_peer(routed, 12345)))
        self.assertRaises(recording.RulesMismatch, list, recording.read(paths[0]))

        whole, torn, read = Path(paths[0]).read_bytes(), self.folder / "torn", []
        torn.write_bytes(whole[:-1])
        with self.assertRaises(recording.TruncatedRecording):
            read.extend(recording.read_many([str(torn), paths[1]], False))
        self.assertEqual(len(records) - 1, len(read))
        done = subprocess.run([sys.executable, "-m", "multiplexer.recording", torn], capture_output=True, text=True)
        self.assertEqual(1, done.returncode)

    def test_lines(self):
        for record, line in [
            (Record(header={"multiplexer_id": 1, "rules_fingerprint": "ab"}),
             "header multiplexer=1 rules=ab payload_limit=0"),
            (Record(peer={"kind": 3, "peer_id": 2, "peer_type": 500, "any": True}),
             "peer ROUTING id=2 type=500 any=yes all=no last_resort=no"),
            (Record(rules={"fingerprint": "f", "path": "/p"}), "rules f from /p (0 message types, 0 peer types)"),
            (Record(routed={"type": 1, "to": 3, "key": "k\n", "payload": b"a" * 65}),
             f"routed DELIVERED type=PING id=0 sender=0 (-) to=3 key='k\\n' payload=b'{'a' * 64}'..."),
        ]:
            self.assertEqual(line, recording.describe(record).partition(".000000 ")[2])

    def test_control_and_tap(self):
        self.start(2, remote_recording=True)
        controller = self.sync(recording.RECORDING_CONTROLLER)
        self.assertEqual([True] * 2, [each.recording for each in recording.start(controller, "l", timeout=PATIENCE)])
        records = recording.tap(controller, timeout=PATIENCE)
        sent = self.sync().send_message(b"seen", type=EVENT, flush=True)
        self.assertEqual([True] * 2, [each.tapping for each in recording.status(controller, PATIENCE)])
        self.assertEqual(b"seen", next(each for each in records if each.routed.id == sent).routed.payload)
        self.assertEqual([False] * 2, [each.recording for each in recording.stop(controller, PATIENCE)])
        self.assertEqual(2, len(self.cluster.recording_files()))

    def test_tap_that_is_not_allowed(self):
        with self.assertRaises(recording.TapFailed):
            recording.tap(self.sync(), timeout=1)
        self.assertRaises(mxclient.NotConnected, recording.status, self.enter(clients.SyncClient([], ASKER)))


class Log(ClusterTest):
    def test_lines_and_the_binary_stream(self):
        lines = self.run_program(f"""
            import os
            os.environ["MX_LOG_VERBOSITY"] = "debug:zero,INFO:low"
            from multiplexer import mxlog
            from multiplexer.mxlog import *
            mxlog.set_process_context("here")
            mxlog.set_logging_file("{self.folder}/log")
            log(INFO, MEDIUMVERBOSITY, text=lambda: os.abort())
            log(INFO, LOWVERBOSITY, text=lambda: "first", ctx="part", flow="w", data=PickleData([1]))
            log(ERROR, LOWVERBOSITY, text="misuse", data=b"has no type")
            do_log(INFO, CHATTERBOX, text="second", context="there")
            assert log_call(level=OK, verbosity=LOWVERBOSITY)(lambda a: a + 1)(1) == 2
            try:
                1 / 0
            except Exception:
                log_exception()
        """).stderr
        self.assertEqual([("INFO", "here.part", "w", "first"), ("INFO", "there", "", "second"),
                          ("OK", "here", "", "entering <lambda>(args= (1,), kwargs= {})"),
                          ("OK", "here", "", "leaving <lambda> with 2")],
                         re.findall(r'(?m)^\[(INFO|OK)\]  ts=\d+  pid=\d+  ctx=(\S+)  flw="(.*)"  txt="(.*)"$', lines))
        for printed in "ValueError", "Unhandled exception occurred", "ZeroDivisionError":
            self.assertIn(printed, lines)
        stream = (self.folder / "log").read_bytes()
        first = LogEntry.FromString(stream[1:1 + stream[0]])
        self.assertEqual(("first", 1, [1]), (first.text, first.data_type, pickle.loads(first.data)))

    def test_streaming_reaches_a_receiver(self):
        receiver = self.enter(testing.FakePeer(self.cluster, peers.LOG_RECEIVER_EXAMPLE))
        self.run_program("""
            from multiplexer import mxlog
            from multiplexer.mxlog.streaming import enable_single_thread_log_streaming as enable
            assert enable(endpoints) == enable(endpoints)
            mxlog.log(mxlog.ERROR, mxlog.LOWVERBOSITY, text="far away")
        """)
        receiver.wait_for(types.LOGS_STREAM, 1, PATIENCE, lambda mxmsg: b"far away" in mxmsg.message)


class Kit(ClusterTest):
    def test_broker_is_watched_and_restarted(self):
        broker = self.start(monitor=True, memory_log_every=1).mx[0]
        client, endpoint = self.threaded(), broker.endpoint
        self.cluster.wait_for_peer("ASKER", timeout=PATIENCE)
        self.assertEqual([(client.instance_id, "ASKER", ASKER)], broker.connected_peers())
        self.assertEqual((200, 200), (broker.healthz()[0], broker.readyz()[0]))
        self.assertEqual((1, 0), (broker.metric("mx_build_info"), broker.metric("mx_build_info", version="none")))
        client.send_message(b"x", type=NOTE)
        self.assertGreater(until(broker.memory_samples)[0][1], 0)
        client.shutdown()
        self.cluster.wait_for_peer_gone(ASKER, PATIENCE)
        broker.restart()
        self.assertEqual((endpoint, True, [format_endpoint(endpoint)]),
                         (broker.endpoint, broker.running, self.cluster.addresses))
        self.assertRaises(TimeoutError, self.cluster.wait_for_peer, WORKER, timeout=0.01)

    def test_broker_that_dies_fails_the_block(self):
        self.assertRaises(ValueError, testing.Cluster)
        with self.assertRaises(AssertionError), testing.Cluster(rules=rules()) as cluster:
            self.assertRaises(ValueError, cluster.mx[0].metrics)
            cluster.mx[0].proc.kill()
            cluster.mx[0].proc.wait()

    def test_fake_peer_and_the_test_clients(self):
        peer = testing.FakePeer(self.cluster, WORKER).reply_with(REQUEST, b"scripted", REPLY).start()
        reader = self.enter(testing.TestClient(self.cluster, READER))
        listener = self.enter(testing.ThreadedTestClient(self.cluster, LISTENER))
        self.assertEqual([b"scripted"] * 2, [each.query(b"q", REQUEST).message for each in (reader, listener)])
        reader.send(b"event", EVENT)
        listener.send(b"note", NOTE)
        event, = listener.wait_for(EVENT, timeout=PATIENCE)
        self.assertEqual((b"note", self.cluster.mx[0], 2),
                         (reader.receive(PATIENCE).message, listener.via(event), len(peer.messages(REQUEST))))
        peer.on(REQUEST, lambda request: 1 / 0)
        self.assertRaises(clients.BackendError, reader.query, b"q", REQUEST)
        self.assertRaises(ZeroDivisionError, peer.stop)

    def test_raw_peer(self):
        peer = testing.RawPeer(self.endpoints[0], LISTENER)
        self.addCleanup(peer.close)
        self.assertEqual(peers.MULTIPLEXER, peer.handshake({EVENT: ["a"]})[1].type)
        peer.send(b"no", EVENT, key="b")
        sent = peer.send(b"yes", EVENT, key="a")
        self.assertEqual(sent, peer.receive_type(EVENT, PATIENCE).id)
        self.assertRaises(TimeoutError, peer.receive_type, EVENT, 0.01)
        self.assertFalse(peer.closed_by_peer(0.01))
        peer.send_raw(raw_peer.frame(MultiplexerMessage(type=EVENT).SerializeToString())[:-1] + b"?")
        self.assertTrue(peer.closed_by_peer(PATIENCE))

    def test_process(self):
        process = testing.Process([sys.executable, "-uc", "import os, time; print(os.environ['A']); time.sleep(99)"],
                                  env={"A": "ready"})
        self.assertEqual("ready", process.wait_for_line("rea.y", PATIENCE))
        self.assertRaises(subprocess.TimeoutExpired, process.wait, 0.01)
        self.assertEqual(-15, process.stop())
        self.assertRaises(RuntimeError, process.wait_for_line, "never")
        self.assertRaises(AssertionError, testing.mxcontrol, "no_such_command")

    def test_buffers(self):
        self.assertEqual((32, 2080), (len(buffers.fill_frames()), len(buffers.past_the_queue(b"x"))))
