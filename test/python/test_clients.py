"""SyncClient and ThreadedClient, as both packages have them."""

import pickle
import queue
import sys
import threading
from unittest import mock

from support import ASKER, EVENT, LISTENER, NOTE, NOWHERE, PATIENCE, READER, REPLY, REQUEST, WORKER, ClusterTest, until

from multiplexer import clients, mxclient
from multiplexer.clients import BackendError, SyncClient
from multiplexer.multiplexer_constants import types
from multiplexer.Multiplexer_pb2 import MultiplexerMessage, Routing
from multiplexer.mxclient import Confirmed, DropReason, NotConnected, OperationFailed, OperationTimedOut
from multiplexer.testing import FakePeer
from multiplexer.threaded_client import ThreadedClient


class EitherClient:
    def unconnected(self, **keywords):
        return self.enter(self.kind([NOWHERE], ASKER, **keywords))

    def client(self, **keywords):
        return self.enter(self.kind(self.endpoints, ASKER, **keywords))

    def test_query_returns_the_reply(self):
        server, client = self.serve(), self.client()
        reply = client.query("héllo", REQUEST)
        self.assertIsInstance(reply, MultiplexerMessage)
        self.assertEqual((b"H\xc3\xa9LLO", REPLY, server.conn.instance_id, client.instance_id),
                         (reply.message, reply.type, reply.sender, reply.to))

    def test_query_gives_its_connection_and_tells_who_took_it(self):
        server, takers = self.serve(), []
        reply, connection = self.client().query(b"announce", REQUEST, with_connection=True, on_received=takers.append)
        self.assertEqual((b"ANNOUNCE", self.endpoints[0], [server.conn.instance_id]),
                         (reply.message, connection.endpoint, takers))

    def test_query_with_to_reaches_that_backend_alone(self):
        ids, client = [self.serve().conn.instance_id for _ in range(2)], self.client()
        for chosen in ids * 2:
            self.assertEqual(chosen, client.query(b"x", REQUEST, to=chosen).sender)

    def test_each_way_that_a_query_fails(self):
        client = self.client()
        self.assertRaises(OperationFailed, client.query, b"x", REQUEST)
        self.serve()
        self.assertRaises(OperationTimedOut, client.query, b"ignore", REQUEST, 0.1)
        with self.assertRaises(BackendError) as raised:
            client.query(b"fail", REQUEST)
        self.assertEqual((b"it went wrong",), raised.exception.args)
        self.assertRaises(NotConnected, self.unconnected().query, b"x", REQUEST, 0.1)

    def test_whole_message_is_sent_as_it_is_and_left_alone(self):
        self.serve()
        got, client = self.listener(), self.client()
        whole = MultiplexerMessage(type=EVENT, message=b"w", workflow="flow", key="k", timestamp=7)
        before = whole.SerializeToString()
        sent = client.send_message(whole)
        self.assertEqual(b"Q", client.query(MultiplexerMessage(type=REQUEST, message=b"q")).message)
        self.assertEqual(before, whole.SerializeToString())
        whole.id, whole.sender = sent, client.instance_id
        self.assertEqual([whole], until(lambda: got))

    def test_payloads_and_fields_arrive(self):
        got, client = self.listener(), self.client()
        ids = [client.send_message(b"\0\xff", type=EVENT, workflow="w"),
               client.send_message("é", type=EVENT, key="clé"),
               client.send_message(Routing(any=False), type=EVENT, timestamp=5),
               client.send_message(b"", type=EVENT, references=9),
               client.send_pickle({"a": 1}, type=EVENT, flush=True)]
        until(lambda: len(got) == 5)
        self.assertEqual(ids, [each.id for each in got])
        self.assertEqual([b"\0\xff", "é".encode(), b"\x08\0", b"", pickle.dumps({"a": 1})],
                         [each.message for each in got])
        self.assertEqual(("w", "clé", 5, 9), (got[0].workflow, got[1].key, got[2].timestamp, got[3].references))

    def test_mistakes_are_raised_at_the_call(self):
        client, other = self.client(), self.client()
        foreign = other.lane()
        other.send_message(b"x", type=EVENT, multiplexer=foreign, flush=True)
        for error, call in [
            (TypeError, lambda: client.query(b"no type")),
            (TypeError, lambda: client.query(MultiplexerMessage(type=REQUEST), REQUEST)),
            (TypeError, lambda: client.send_message(MultiplexerMessage(type=EVENT), key="k")),
            (TypeError, lambda: client.send_message(b"x", type="EVENT")),
            (TypeError, lambda: client.query_pickle(1, REQUEST, with_connection=True)),
            (TypeError, lambda: client.set_key_filters({EVENT: "a"})),
            (AttributeError, lambda: client.send_message(b"x", type=EVENT, typo=1)),
            (AttributeError, lambda: client.send_message(None, type=EVENT)),
            (ValueError, lambda: client.send_message(b"x", type=-1)),
            (ValueError, lambda: client.send_message(b"x", type=EVENT, key="k" * 257)),
            (ValueError, lambda: client.send_message(b"x", type=EVENT, multiplexer=foreign)),
            (ValueError, lambda: client.set_key_filters({99: ["a"]})),
            (ValueError, lambda: client.set_key_filters({EVENT: ["a" * 1025]})),
            (ValueError, lambda: client.set_delivery(EVENT, batch=True, max_records=1025)),
        ]:
            with self.subTest(line=call.__code__.co_firstlineno):
                self.assertRaises(error, call)

    def test_new_message_has_an_id_and_the_sender(self):
        client = self.unconnected()
        first, second = client.new_message(type=EVENT, message="x"), client.new_message()
        self.assertEqual((client.instance_id, b"x"), (first.sender, first.message))
        self.assertNotIn(first.id, (0, second.id))

    def test_flush_runs_the_callbacks_first(self):
        client, heard = self.client(), []
        for _ in range(3):
            client.send_message(b"x", type=NOTE, callback=heard.append)
        self.assertIs(True, client.flush_all())
        self.assertEqual([1, 1, 1], heard)

    def test_a_loss_is_told_before_its_callback(self):
        heard = []
        client = self.unconnected(on_drop=lambda *drop: heard.append(drop))
        sent = client.send_message(b"x", type=EVENT, timeout=PATIENCE, callback=heard.append)
        self.assertEqual((0, 1), (client.connections_count(), client.held_for_a_connection()))
        self.assertIs(False, client.flush_all(0.05))
        client.shutdown(0)
        self.assertEqual(([(sent, DropReason.SHUT_DOWN), 0], 1), (heard, client.dropped))

    def test_flushing_send_without_a_connection(self):
        self.assertRaises(NotConnected, self.unconnected().send_message, b"x", type=EVENT, flush=True, timeout=0.05)

    def test_nothing_is_sent_after_a_shutdown(self):
        client = self.client()
        client.shutdown()
        client.shutdown()
        self.assertRaises(NotConnected, client.send_message, b"x", type=EVENT)
        self.assertRaises(NotConnected, client.query, b"x", REQUEST)
        self.assertRaises(NotConnected, client.connect, self.endpoints[0])
        self.assertTrue(client.flush_all())

    def test_lane_keeps_to_one_broker_and_a_pinned_one_closes(self):
        self.start(2)
        peer, client = self.enter(FakePeer(self.cluster, LISTENER)), self.client()
        lane = client.lane(pinned=True)
        self.assertEqual((True, False, False), (lane.pinned, lane.holds_connection, lane.closed))
        for number in range(8):
            client.send_message(b"x", type=EVENT, key=str(number), multiplexer=lane, flush=True)
        peer.wait_for(EVENT, 8, PATIENCE)
        broker = self.cluster.multiplexer_at(lane.connection.endpoint)
        self.assertEqual({broker}, {each for _, each in peer.arrivals(EVENT)})
        self.assertTrue(client.disconnect(broker.endpoint))
        self.assertFalse(client.disconnect(broker.endpoint))
        until(lambda: lane.closed)
        self.assertFalse(lane.connected)
        self.assertRaises(NotConnected, client.send_message, b"x", type=EVENT, multiplexer=lane)

    def test_copies_through_all_brokers_arrive_once(self):
        self.start(2)
        got, client = self.listener(), self.client()
        for payload in b"a", b"b":
            client.send_message(payload, type=EVENT, multiplexer=client.ALL)
        client.flush_all()
        until(lambda: len(got) >= 2)
        self.assertEqual([b"a", b"b"], [each.message for each in got])

    def test_queries_outlive_a_broker(self):
        self.start(2)
        self.serve()
        client = self.client()
        self.cluster.mx[0].kill()
        self.assertEqual([b"X"] * 4, [client.query(b"x", REQUEST).message for _ in range(4)])

    def test_batched_and_confirmed_events(self):
        got, client, heard = self.listener(), self.client(), []
        client.set_delivery(EVENT, batch=True, confirm=True, max_delay=0.01)
        for number in range(20):
            client.send_message(str(number), type=EVENT, callback=heard.append)
        self.assertTrue(client.flush_all(PATIENCE))
        self.assertEqual(([1] * 20, 0), (heard, client.unconfirmed()))
        self.assertEqual(list(range(20)), [int(each.message) for each in got[:20]])
        self.assertTrue(all(each.confirmation for each in got))
        client.clear_delivery(EVENT)
        client.send_message(b"plain", type=EVENT, flush=True)
        self.assertFalse(until(lambda: [each for each in got if each.message == b"plain"])[0].confirmation)


class Sync(EitherClient, ClusterTest):
    kind = SyncClient

    def test_receive_gives_messages_in_order_and_times_out(self):
        reader, sender = self.sync(READER), self.sync()
        self.assertRaises(OperationTimedOut, reader.receive_message, 0.01)
        sender.send_message(b"1", type=NOTE)
        sender.event(b"2", type=NOTE, flush=True)
        first, connection = reader.receive_message(PATIENCE)
        self.assertEqual((b"1", b"2"), (first.message, reader.read_message(PATIENCE).message))
        self.assertTrue(connection and connection.is_same_connection(connection))

    def test_only_the_upper_classes_raise_backend_error(self):
        self.serve()
        low = mxclient.Client(ASKER)
        self.addCleanup(low.shutdown)
        self.assertTrue(low.wait_for_connection(low.async_connect(self.endpoints[0])))
        self.assertEqual(types.BACKEND_ERROR, low.query(b"fail", REQUEST).type)
        client = self.sync()
        client.send_message(b"fail", type=REQUEST)
        self.assertRaises(BackendError, client.receive_message, PATIENCE)

    def test_what_comes_during_a_query_goes_to_handle_drop(self):
        class Keeping(SyncClient):
            def handle_drop(self, mxmsg, connwrap=None):
                others.append(mxmsg.message)

        others = []
        self.serve()
        self.assertEqual(b"CHATTER", self.enter(Keeping(self.endpoints, ASKER)).query(b"chatter", REQUEST).message)
        self.assertEqual([b"aside"], others)

    def test_acknowledgement_runs_in_a_receive_and_may_end_it(self):
        reader, heard = self.sync(READER), []
        reader.set_key_filters({NOTE: ["a.*"]}, lambda: heard.append("done"))
        self.assertRaises(OperationTimedOut, reader.receive_message, -1, end_on_acknowledgement=True)
        self.assertEqual((["done"], True), (heard, reader.routing_acknowledged()))
        sender = self.sync()
        for key in "b", "ab":
            sender.send_message(b"", type=NOTE, key=key, flush=True)
        self.assertEqual("ab", reader.read_message(PATIENCE).key)

    def test_the_program_confirms(self):
        reader, drops = self.sync(READER), queue.Queue()
        sender = self.threaded(on_drop=lambda *drop: drops.put(drop))
        sender.set_delivery(NOTE, confirm=True)
        sent = sender.send_message(b"x", type=NOTE)
        reader.confirm(reader.read_message(PATIENCE), Confirmed.FAILED)
        reader.flush_all()
        self.assertEqual((sent, DropReason.FAILED), drops.get(timeout=PATIENCE))

    def test_with_no_broker_given_waits_end_at_once(self):
        client = self.enter(SyncClient([], ASKER))
        self.assertRaises(NotConnected, client.receive_message)
        self.assertRaises(NotConnected, client.query, b"x", REQUEST, -1)
        self.assertRaises(ValueError, SyncClient, [])
        self.assertIs(clients.Client, SyncClient)

    def test_message_defaults(self):
        client = self.unconnected()
        client.message_defaults = {"workflow": "w"}
        self.assertEqual(("w", "x"), (client.new_message().workflow, client.new_message(workflow="x").workflow))

    def test_mx_client_keeps_one(self):
        keeper = clients.MxClient(ASKER, lambda: self.endpoints)
        first = keeper.get()
        self.assertIs(first, keeper.get())
        keeper.shutdown()
        self.assertIsNot(first, keeper.get())
        self.assertEqual(self.endpoints, keeper.addresses())
        keeper.shutdown()


class Threaded(EitherClient, ClusterTest):
    kind = ThreadedClient

    def test_callback_gets_the_reply_or_the_exception(self):
        self.serve()
        client, results = self.threaded(), queue.Queue()
        self.assertIsNone(client.query(b"a", REQUEST, callback=results.put))
        self.assertEqual(b"A", results.get(timeout=PATIENCE).message)
        client.query(b"fail", REQUEST, callback=results.put)
        self.assertIsInstance(results.get(timeout=PATIENCE), BackendError)
        client.query(b"ignore", REQUEST, PATIENCE, results.put)
        client.shutdown()
        client.query(b"a", REQUEST, callback=results.put)
        self.assertEqual([NotConnected] * 2, [type(results.get_nowait()) for _ in range(2)])

    def test_pickles_with_and_without_a_callback(self):
        self.enter(FakePeer(self.cluster, WORKER).on(REQUEST, lambda request: request.message, REPLY))
        client, results = self.threaded(), queue.Queue()
        client.query_pickle([1], REQUEST, callback=results.put)
        self.assertEqual(([2], [1]), (client.query_pickle([2], REQUEST), results.get(timeout=PATIENCE)))
        self.assertRaises(ValueError, client.query, b"x", REQUEST, multiplexer=client.ALL)

    def test_on_message_gets_delivery_errors_and_their_connection(self):
        got = []
        sent = self.threaded(on_message=lambda *both: got.append(both), with_connection=True).send_message(
            b"x", type=REQUEST)
        (report, connection), = until(lambda: got)
        self.assertEqual((types.DELIVERY_ERROR, sent, self.endpoints[0]),
                         (report.type, report.references, connection.endpoint))

    def test_a_callback_may_not_wait(self):
        def try_all(mxmsg):
            for call in [lambda: client.query(b"x", REQUEST), client.flush_all, lambda: client.connect(NOWHERE),
                         lambda: client.send_message(b"x", type=NOTE, flush=True), lambda: client.disconnect(NOWHERE)]:
                try:
                    raised.append(call())
                except Exception as error:
                    raised.append(type(error))

        raised = []
        client = self.threaded(LISTENER, on_message=try_all)
        client.send_message(b"x", type=EVENT)
        until(lambda: len(raised) == 5)
        self.assertEqual([RuntimeError] * 5, raised)

    def test_what_on_message_raises_is_unraisable_and_fails_a_confirmed_send(self):
        def leave(mxmsg):
            raise SystemExit

        raised, reasons = [], []
        self.enter(mock.patch.object(sys, "unraisablehook", lambda details: raised.append(details.exc_type)))
        self.threaded(LISTENER, on_message=leave)
        sender = self.threaded(on_drop=lambda sent, reason: reasons.append(reason))
        sender.set_delivery(EVENT, confirm=True)
        for _ in range(2):
            sender.send_message(b"x", type=EVENT)
        until(lambda: len(reasons) == 2)
        self.assertEqual(([SystemExit] * 2, [DropReason.FAILED] * 2), (raised, reasons))

    def test_the_io_thread_keeps_its_locals(self):
        def count(mxmsg):
            local.count = getattr(local, "count", 0) + 1
            counts.put(local.count)

        local, counts = threading.local(), queue.Queue()
        client = self.threaded(LISTENER, on_message=count)
        for expected in 1, 2, 3:
            client.send_message(b"x", type=EVENT)
            self.assertEqual(expected, counts.get(timeout=PATIENCE))

    def test_filters_and_routing(self):
        got, acknowledged = [], threading.Event()
        listener = self.threaded(LISTENER, on_message=got.append, key_filters={EVENT: ["a"]})
        sender = self.threaded()
        lane = sender.lane()
        for key in "ba":
            sender.send_message(b"", type=EVENT, key=key, multiplexer=lane)
        self.assertEqual("a", until(lambda: got)[0].key)
        listener.set_routing(Routing(any=False, all=False), acknowledged.set)
        self.assertTrue(acknowledged.wait(PATIENCE) and listener.routing_acknowledged())
        sender.send_message(b"", type=EVENT, key="a", multiplexer=lane)
        sender.send_message(b"direct", type=EVENT, to=listener.instance_id, multiplexer=lane)
        until(lambda: len(got) > 1)
        self.assertEqual(b"direct", got[1].message)

    def test_searches_are_answered_by_the_policy(self):
        def answer_the_second(mxmsg):
            seen.append(mxmsg)
            if len(seen) > 1:
                worker.send_message(b"late", type=REPLY, to=mxmsg.sender, references=mxmsg.id)

        seen = []
        worker = self.threaded(WORKER, on_message=answer_the_second, search_policy=lambda: "yes")
        self.assertEqual(b"late", self.threaded().query(b"x", REQUEST, 2).message)

    def test_connect_counts(self):
        client = self.enter(ThreadedClient([], ASKER))
        self.assertEqual((ASKER, False), (client.type, client.connect(NOWHERE, 0.1)))
        self.assertEqual(1, client.connect_all(self.endpoints))
