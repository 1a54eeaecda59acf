"""The two servers, as both packages have them."""

import queue
import threading
import time

from support import EVENT, LISTENER, PATIENCE, REPLY, REQUEST, WORKER, ClusterTest, Echo, until

from multiplexer.clients import BackendError
from multiplexer.multiplexer_constants import types
from multiplexer.Multiplexer_pb2 import MultiplexerMessage, Routing
from multiplexer.mxclient import DropReason, OperationTimedOut
from multiplexer.servers import BaseMultiplexerServer, MultiplexerServer
from multiplexer.testing import BackendThread
from multiplexer.threaded_server import BaseThreadedMultiplexerServer


def plain(handle, **members):
    return type("Plain", (BaseMultiplexerServer,),
                {"multiplexer_client_type": WORKER, "handle_message": handle, **members})


def threaded(handle, **members):
    return type("Threaded", (BaseThreadedMultiplexerServer,),
                {"multiplexer_client_type": WORKER, "handle_message": handle, **members})


class EitherServer:
    """`self.server(answer)` is a class that replies with `answer(server, mxmsg)`."""

    def test_reply_is_addressed_as_the_request_came(self):
        self.serve(self.server(lambda server, mxmsg: b"r"))
        client = self.sync()
        sent = client.send_message(b"q", type=REQUEST, workflow="flow")
        reply = client.read_message(PATIENCE)
        self.assertEqual((b"r", sent, client.instance_id, "flow"),
                         (reply.message, reply.references, reply.to, reply.workflow))

    def test_exception_reaches_the_requester_and_then_the_hook(self):
        hooked = []
        self.serve(self.server(lambda server, mxmsg: str(1 // int(mxmsg.message)),
                               on_handler_exception=lambda server, error: hooked.append(error) or True))
        client = self.sync()
        with self.assertRaises(BackendError) as raised:
            client.query(b"0", REQUEST)
        self.assertIn(b"by zero", raised.exception.args[0])
        self.assertEqual((b"1", [ZeroDivisionError]), (client.query(b"1", REQUEST).message, list(map(type, hooked))))

    def test_hook_that_says_no_ends_the_serving(self):
        server = self.server(lambda server, mxmsg: 1 / 0, on_handler_exception=lambda server, error: False)
        endpoints = self.endpoints
        thread = BackendThread(lambda: server(endpoints)).start()
        self.assertRaises(BackendError, self.sync().query, b"x", REQUEST)
        until(lambda: not thread.running)
        self.assertRaises(ZeroDivisionError, thread.stop)

    def test_drain_fails_no_request_and_ends_by_itself(self):
        def leave_when_asked(server):
            if leave.is_set():
                server.start_draining()

        leave, client = threading.Event(), self.threaded()
        self.serve(self.server(lambda server, mxmsg: b"stays"))
        leaving = self.serve(self.server(lambda server, mxmsg: b"goes", periodic_task=leave_when_asked),
                             drain_seconds=-1)
        while client.query(b"x", REQUEST).message != b"goes":
            self.assertFalse(leaving.draining)
        leave.set()
        deadline = time.monotonic() + PATIENCE
        while self.serving.running and time.monotonic() < deadline:
            client.query(b"x", REQUEST)
        self.assertEqual((False, True), (self.serving.running, leaving.draining))

    def test_drain_that_still_takes_messages_lasts_its_time(self):
        server = self.server(lambda server, mxmsg: b"", periodic_task=lambda server: server.start_draining())
        began = time.monotonic()
        server(self.endpoints, drain_routing=Routing(any=False)).serve_forever(poll=0.01, drain_seconds=0.2)
        self.assertGreaterEqual(time.monotonic() - began, 0.2)

    def test_confirms_when_the_handler_ends(self):
        self.serve(self.server(lambda server, mxmsg: str(int(mxmsg.message))))
        heard = queue.Queue()
        client = self.threaded(on_drop=lambda sent, reason: heard.put(reason), on_message=lambda reply: None)
        client.set_delivery(REQUEST, confirm=True)
        client.send_message(b"1", type=REQUEST, callback=heard.put)
        self.assertEqual(1, heard.get(timeout=PATIENCE))
        client.send_message(b"no number", type=REQUEST)
        self.assertEqual(DropReason.FAILED, heard.get(timeout=PATIENCE))

    def test_filters_may_be_set_before_connecting(self):
        server = self.server(lambda server, mxmsg: b"")(self.endpoints)
        server.set_key_filters({REQUEST: ["a"]}, server.stop)
        self.assertEqual((WORKER, True), (server.type, server.working))
        self.assertLessEqual(server.start_time, time.time())
        server.serve_forever(poll=0.05)
        self.assertFalse(server.working)

    def test_needs_a_peer_type(self):
        self.assertRaises(ValueError, self.server(None, multiplexer_client_type=None), [])


class Plain(EitherServer, ClusterTest):
    def server(self, answer, **members):
        return plain(lambda server, mxmsg: server.send_message(message=answer(server, mxmsg), type=REPLY), **members)

    def test_loop_iter_handles_one_message(self):
        server, client = self.enter(Echo(self.endpoints)), self.sync()
        server.connect()
        self.assertRaises(OperationTimedOut, server.loop_iter, 0.01)
        client.send_message(b"a", type=REQUEST, flush=True)
        server.loop_iter(PATIENCE)
        server.conn.flush_all()
        self.assertEqual((b"A", None, None),
                         (client.read_message(PATIENCE).message, server.last_mxmsg, server.last_connwrap))

    def test_keywords_and_whole_messages_override_the_defaults(self):
        def handle(server, mxmsg):
            server.send_message(message=b"all", type=EVENT, to=0, references=0, workflow="own")
            parsed = server.parse_message(Routing)
            server.send_message(message=MultiplexerMessage(type=REPLY, message=parsed.SerializeToString()))

        got = self.listener()
        self.serve(plain(handle))
        self.assertEqual(b"\x08\0", self.sync().query(Routing(any=False), REQUEST).message)
        self.assertEqual([(0, "own")], [(each.references, each.workflow) for each in until(lambda: got)])

    def test_errors_of_the_programs_own(self):
        def handle(server, mxmsg):
            if mxmsg.message:
                server.report_error("bad \udcff")
                self.assertRaises(AssertionError, server.notify_start)
                return checked.set()
            try:
                raise KeyError("k")
            except KeyError as error:
                server.send_backend_error(error)

        self.serve(plain(handle))
        checked, client = threading.Event(), self.sync()
        self.assertRaisesRegex(BackendError, r"bad \\\\udcff", client.query, b"x", REQUEST)
        self.assertRaisesRegex(BackendError, "Traceback.*KeyError", client.query, b"", REQUEST)
        self.assertTrue(checked.is_set())

    def test_pickle_server(self):
        self.serve(type("Twice", (MultiplexerServer,), {"process_pickle": lambda server, data: data * 2}), type=WORKER)
        self.assertEqual([1, 1], self.sync().query_pickle([1], REQUEST))

    def test_stalled_handler_is_dumped(self):
        def dawdle(server):
            until(lambda: "dawdle" in dump.read_text())
            server.stop()

        dump = self.folder / "stall"
        with dump.open("w") as file:
            plain(None, periodic_task=dawdle)(self.endpoints).serve_forever(0.01, 0, 0.05, file)


class Threaded(EitherServer, ClusterTest):
    def server(self, answer, **members):
        return threaded(lambda server, request: request.reply(answer(server, request.mxmsg), type=REPLY), **members)

    def test_workers_run_side_by_side(self):
        meeting, replies = threading.Barrier(3), queue.Queue()
        self.serve(self.server(lambda server, mxmsg: str(meeting.wait(PATIENCE))), workers=3)
        client = self.threaded()
        for _ in range(3):
            client.query(b"x", REQUEST, PATIENCE, replies.put)
        self.assertCountEqual([b"0", b"1", b"2"], [replies.get(timeout=PATIENCE).message for _ in range(3)])
        self.assertRaises(ValueError, self.server(None), [], workers=0)

    def test_one_worker_keeps_the_order_and_counts_what_is_pending(self):
        def handle(server, request):
            go.wait(PATIENCE)
            seen.append(int(request.mxmsg.message))
            request.no_response()

        go, seen = threading.Event(), []
        server, client = self.serve(threaded(handle), type=LISTENER), self.threaded()
        for number in range(50):
            client.send_message(str(number), type=EVENT)
        until(lambda: server.pending == 50)
        go.set()
        until(lambda: server.pending == 0)
        self.assertEqual((list(range(50)), 0), (seen, server.dropped))

    def test_handler_may_query_and_a_request_may_be_answered_later(self):
        def handle(server, request):
            request.notify_start()
            kept.put((request, request.client.query(request.parse_pickle(), REQUEST).message))

        kept, results, takers = queue.Queue(), queue.Queue(), []
        self.serve()
        server = self.serve(threaded(handle), type=LISTENER)
        self.threaded().query_pickle("a", EVENT, PATIENCE, results.put, on_received=takers.append)
        request, answer = kept.get(timeout=PATIENCE)
        self.assertEqual((False, server, self.endpoints[0]),
                         (request.answered, request.server, request.connection.endpoint))
        request.reply_pickle(answer)
        self.assertEqual((b"A", True, [server.instance_id]), (results.get(timeout=PATIENCE), request.answered, takers))

    def test_own_delivery_errors_reach_the_handler(self):
        seen = []
        server = self.serve(threaded(lambda server, request: seen.append(request.mxmsg.type) or request.no_response()))
        server.send_message(b"x", type=EVENT)
        self.assertEqual([types.DELIVERY_ERROR], until(lambda: seen))

    def test_close_is_not_for_a_handler_and_ends_the_serving(self):
        server = self.serve(self.server(lambda server, mxmsg: server.close()))
        self.assertRaisesRegex(BackendError, "Traceback.*RuntimeError", self.sync().query, b"x", REQUEST)
        server.close()
        until(lambda: not self.serving.running)
        for name in "client", "instance_id":
            self.assertRaises(RuntimeError, getattr, server, name)
