"""The Multiplexer's Python peers and our SDK's, through each kind of broker and through both at once."""

import asyncio
import os
import subprocess
import sys
import unittest.mock

from both import CLIENT, EVENT, OURS, PASSIVE, REPLY, REQUEST, THEIRS, WORKER, InteropTest, SdkPeer, endpoints
from multiplexer import recording, testing
from multiplexer.aio import AsyncClient
from multiplexer.clients import BackendError, SyncClient
from multiplexer.mxclient import OperationFailed
from multiplexer.servers import BaseMultiplexerServer
from multiplexer.threaded_client import ThreadedClient
from multiplexer.threaded_server import BaseThreadedMultiplexerServer
from support import PATIENCE, Background, eventually


class Server(BaseMultiplexerServer):
    def handle_message(self, mxmsg):
        if mxmsg.message == b"fail":
            self.report_error("as asked")
        else:
            self.send_message(message=mxmsg.message.upper(), type=REPLY)


class ThreadedServer(BaseThreadedMultiplexerServer):
    def handle_message(self, request):
        request.reply(request.mxmsg.message.upper(), type=REPLY)


class TheirWorker:
    """Has `lines`, as an SdkPeer does."""

    def __init__(self, test, brokers):
        self.lines = []
        test.enterContext(ThreadedClient(endpoints(brokers), WORKER, on_message=self.take))

    def take(self, mxmsg):
        self.lines.append(mxmsg.message.decode())


def numbers(first, count):
    return [str(number) for number in range(first, first + count)]


class Peers:
    """What holds for any set of brokers."""

    def setUp(self):
        super().setUp()
        self.brokers = [self.broker(program) for program in self.programs]
        self.endpoints = endpoints(self.brokers)

    def serve(self, server_class, pattern=".*"):
        def make():
            server = server_class(self.endpoints, type=WORKER)
            server.set_key_filters({REQUEST: [pattern]})
            return server

        backend = testing.BackendThread(make).start(PATIENCE)
        self.addCleanup(backend.stop)
        return backend

    def their_client(self):
        return self.enterContext(ThreadedClient(self.endpoints, CLIENT))

    def send_theirs(self, client, first, count, manner):
        client.clear_delivery(EVENT)
        if manner != "plain":
            client.set_delivery(EVENT, batch=True, max_records=50, max_delay=0.01, confirm=manner == "confirmed",
                                retry_after=1, timeout=PATIENCE)
        for number in numbers(first, count):
            client.send_message(number, type=EVENT)

    def test_their_three_clients_ask_our_worker(self):
        SdkPeer(self, "worker", self.brokers)
        large = b"x" * (3 << 20)
        with SyncClient(self.endpoints, PASSIVE) as client:
            self.assertEqual(b"SYNC", client.query(b"sync", REQUEST, PATIENCE).message)
        self.assertTrue(large.upper() == self.their_client().query(large, REQUEST, PATIENCE).message)

        async def ask():
            async with await AsyncClient.create(self.endpoints, CLIENT) as client:
                replies = await asyncio.gather(*(client.query(f"a{n}", REQUEST, PATIENCE) for n in range(50)))
                return [reply.message.decode() for reply in replies]

        self.assertEqual([f"A{n}" for n in range(50)], asyncio.run(ask()))

    def test_their_two_servers_answer_both_clients_by_key(self):
        self.serve(Server, "plain")
        threaded = self.serve(ThreadedServer, "threaded")
        ours, theirs = SdkPeer(self, "client", self.brokers), self.their_client()
        for words, outcome in ("a plain", "A"), ("b threaded", "B"), ("c other", "failed"), ("fail plain", "as asked"):
            self.assertEqual(outcome, ours.tell(f"query {words}")())
        reply = theirs.query(b"d", REQUEST, PATIENCE, key="threaded")
        self.assertEqual((b"D", threaded.backend.instance_id), (reply.message, reply.sender))
        self.assertRaises(BackendError, theirs.query, b"fail", REQUEST, PATIENCE, key="plain")
        self.assertRaises(OperationFailed, theirs.query, b"e", REQUEST, PATIENCE, key="other")

    def test_their_server_drains_and_ours_takes_over(self):
        theirs = self.serve(Server)
        SdkPeer(self, "worker", self.brokers)
        client = self.their_client()
        theirs.backend.drained = lambda: theirs.backend.draining and theirs.backend.conn.routing_acknowledged()
        theirs.backend.periodic_task = lambda: theirs.backend.draining or theirs.backend.start_draining()
        eventually(lambda: client.query(b"a", REQUEST, PATIENCE).message == b"A" and not theirs.running, "the drain")
        self.assertEqual(b"FAIL", client.query(b"fail", REQUEST, PATIENCE).message)

    def assert_each_manner_arrives(self, worker, send):
        for manner in "plain", "batched", "confirmed":
            with self.subTest(manner):
                before = len(worker.lines)
                frames = sum(broker.metric("mx_messages_received_total") for broker in self.brokers)
                send(before, 500, manner)
                if manner != "confirmed":
                    eventually(lambda: len(worker.lines) >= before + 500, "the events")
                self.assertEqual(set(numbers(before, 500)), set(worker.lines[before:]))
                if len(self.brokers) == 1 and manner != "confirmed":
                    self.assertEqual(numbers(before, 500), worker.lines[before:])
                if manner == "batched" and self.programs == (THEIRS,):  # it counts a batch as one
                    self.assertLess(self.brokers[0].metric("mx_messages_received_total") - frames, 400)

    def test_our_events_reach_their_worker(self):
        worker, client = TheirWorker(self, self.brokers), SdkPeer(self, "client", self.brokers)
        self.assert_each_manner_arrives(
            worker, lambda *words: self.assertEqual("sent", client.tell("send %d %d %s" % words)()))

    def test_their_events_reach_our_worker(self):
        worker, client = SdkPeer(self, "worker", self.brokers), self.their_client()
        self.assert_each_manner_arrives(
            worker, lambda *words: self.send_theirs(client, *words) or self.assertTrue(client.flush_all(PATIENCE)))


class ThroughMxd(Peers, InteropTest):
    programs = (OURS,)


class ThroughTheirBroker(Peers, InteropTest):
    programs = (THEIRS,)


class ThroughBoth(Peers, InteropTest):
    programs = (OURS, THEIRS)

    def lose_with_messages_in_it(self, victim, begin):
        """Calls `begin` while that broker is frozen, kills it, and returns what `begin` did."""
        self.brokers[victim].freeze()
        result = begin()
        eventually(lambda: self.brokers[1 - victim].metric("mx_messages_received_total") > 5, "traffic on the other")
        self.brokers[victim].process.kill()
        return result

    def check_our_client_fails_over(self, victim):
        worker, client = TheirWorker(self, self.brokers), SdkPeer(self, "client", self.brokers)
        self.assertEqual("sent", self.lose_with_messages_in_it(victim, lambda: client.tell("send 0 2000 confirmed"))())
        self.assertEqual(set(numbers(0, 2000)), set(worker.lines))

    def check_their_client_fails_over(self, victim):
        worker, client = SdkPeer(self, "worker", self.brokers), self.their_client()
        replies = []

        def begin():
            for number in range(10):
                client.query(f"q{number}", REQUEST, PATIENCE, callback=replies.append)
            self.send_theirs(client, 0, 2000, "confirmed")

        self.lose_with_messages_in_it(victim, begin)
        self.assertTrue(client.flush_all(PATIENCE))
        self.assertEqual(set(numbers(0, 2000)), set(worker.lines))
        eventually(lambda: len(replies) == 10, "the replies")
        self.assertEqual({b"Q%d" % number for number in range(10)}, {reply.message for reply in replies})

    def test_our_client_outlives_mxd(self):
        self.check_our_client_fails_over(0)

    def test_our_client_outlives_their_broker(self):
        self.check_our_client_fails_over(1)

    def test_their_client_outlives_mxd(self):
        self.check_their_client_fails_over(0)

    def test_their_client_outlives_their_broker(self):
        self.check_their_client_fails_over(1)

    def test_no_query_fails_while_their_broker_stops(self):
        self.serve(ThreadedServer)
        client = SdkPeer(self, "client", self.brokers)
        for number in range(40):
            if number == 10:
                self.brokers[1].process.terminate()
            self.assertEqual(f"Q{number}", client.tell(f"query q{number} k")())
        self.assertEqual(0, self.brokers[1].wait())


class ProbesAtTheirBroker(InteropTest):
    def setUp(self):
        super().setUp()
        self.first = self.broker(THEIRS)
        (_, self.port), = endpoints([self.first])

    def test_our_worker_reads_from_each_broker_of_a_name(self):
        second = self.broker(THEIRS, address=f"127.0.0.2:{self.port}")
        worker = SdkPeer(self, "worker", [], names=[f"both.test:{self.port}"])
        for broker in (second, self.first):
            client = SdkPeer(self, "client", [broker])
            eventually(lambda: client.tell("query q k")() == "Q", "a reply")  # noqa: B023
        self.assertNotIn("WARNING", worker.err)

    def test_probes_take_no_event_and_two_names_keep_one_connection(self):
        names = [f"name{number}.test:{self.port}" for number in range(20)]
        steady, client = SdkPeer(self, "worker", [self.first]), SdkPeer(self, "client", [self.first])
        sent = client.tell("send 0 30000 plain")
        worker = SdkPeer(self, "worker", [self.first], names=names)
        self.assertEqual("sent", sent())
        self.assertEqual("sent", client.tell("send 30000 100 plain")())

        def events():  # some come ahead of `ready`
            return [line for peer in (steady, worker) for line in peer.out.split("\n")[:-1] if line != "ready"]

        eventually(lambda: len(events()) >= 30100, "the events")
        self.assertEqual(sorted(numbers(0, 30100)), sorted(events()))
        self.assertNotIn("lost the connection", worker.err)


class TheirHarness(InteropTest):
    def setUp(self):
        super().setUp()
        self.env = {"MXCONTROL": str(OURS), "MX_TEST_OUTPUT": str(self.folder), "MX_LOG_VERBOSITY": "DEBUG:LOW"}
        self.enterContext(unittest.mock.patch.dict(os.environ, self.env))

    def test_cluster_runs_ours(self):
        with testing.Cluster(2, rules=str(self.rules), memory_log_every=5, record=True, remote_recording=True,
                             rules_check_interval=0, drain_seconds=1, monitor=True) as cluster:
            first = cluster.mx[0]
            self.assertEqual("mxd", os.path.basename(os.readlink(f"/proc/{first.proc.pid}/exe")))
            with testing.FakePeer(cluster, WORKER).reply_with(REQUEST, b"yes", REPLY) as worker, \
                    testing.TestClient(cluster, PASSIVE) as client:
                cluster.wait_for_peer("WORKER")
                self.assertIn((worker.instance_id, "WORKER", WORKER), first.connected_peers())
                for _ in range(20):
                    self.assertEqual(b"yes", client.query(b"?", REQUEST, PATIENCE).message)
                self.assertEqual([True, True], [status.recording for status in recording.status(client.client)])
            cluster.wait_for_peer_gone(WORKER)
            self.assertEqual([(200, "ok\n")] * 2, [first.healthz(), first.readyz()])
            self.assertEqual(0, first.metric("mx_peers", peer_type="WORKER"))
            self.assertIn("0", [labels["loop"] for name, labels, _ in first.metrics() if "loop" in labels])
            self.assertTrue(eventually(first.memory_samples, "a sample of the memory"))
            self.rules.write_text(self.rules.read_text() + "# changed\n")
            first.reload_rules()
            eventually(lambda: first.log_contains("rules reloaded from"), "the reload")
            first.restart()
            self.assertEqual(200, first.readyz()[0])

    def test_broker_ends_when_the_test_is_killed(self):
        script = ("import sys; from multiplexer.testing import Cluster\n"
                  "with Cluster(rules=sys.argv[1]) as cluster: print(cluster.mx[0].proc.pid, flush=True); input()")
        test = Background(self, [sys.executable, "-c", script, self.rules], env=self.env, stdin=subprocess.PIPE)
        test.await_that(lambda: test.out.endswith("\n"), "the broker")
        test.process.kill()
        log, = self.folder.glob("**/*.log")
        eventually(lambda: log.read_text().endswith("INFO stopped\n"), "the broker's end")
