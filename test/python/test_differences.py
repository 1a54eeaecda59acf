"""What our package does beyond the Multiplexer's, or in place of it."""

import array
import asyncio
import copy
import hashlib
import logging
import math
import queue
import re
import sys
import threading
import time

from support import ASKER, EVENT, HERE, LISTENER, NOTE, NOWHERE, PATIENCE, READER, REPLY, REQUEST, ClusterTest
from support import Echo, until
from test_asyncio import LoopTest, OnUvloop, eventually, on_loop
from test_servers import plain, threaded

from multiplexer import mxclient
from multiplexer.aio import AsyncClient
from multiplexer.clients import SyncClient
from multiplexer.endpoints import parse_endpoint
from multiplexer.Multiplexer_pb2 import KeyFilter, LossNotice, MultiplexerMessage
from multiplexer.mxclient import DropReason, OperationTimedOut
from multiplexer.options import ClientOptions, TlsOptions
from multiplexer.testing import BackendThread
from multiplexer.threaded_client import ThreadedClient

sys.path.append(str(HERE.parent / "end_to_end"))
from certificates import Identity  # noqa: E402


def numbered(count):
    return [b"%d" % number for number in range(count)]


class Calls(ClusterTest):
    def test_any_buffer_is_a_payload(self):
        got, client = self.listener(), self.sync()
        for payload in bytearray(b"ab"), memoryview(b"a-b-")[::2], array.array("H", [0x6261]):
            client.send_message(payload, type=EVENT)
            client.send_message(payload, type=EVENT, timestamp=1)
        until(lambda: len(got) == 6)
        self.assertEqual([b"ab"] * 6, [each.message for each in got])

    def test_none_is_no_key(self):
        got, client = self.listener(), self.sync()
        client.send_message(b"x", type=EVENT, key=None)
        client.send_message(b"x", type=EVENT, key=None, timestamp=1)
        until(lambda: len(got) == 2)
        self.assertEqual([False, False], [each.HasField("key") for each in got])

    def test_a_list_of_strings_fills_its_field(self):
        self.assertEqual(["a"], mxclient.make_message(KeyFilter, type=1, pattern=["a"]).pattern)

    def test_lists_go_and_come_in_order(self):
        for make in self.sync, self.threaded:
            with SyncClient(self.endpoints, READER) as reader:
                sender, payloads, got = make(), [*numbered(5000), b"", bytes(100_000)], []
                self.assertEqual([], reader.receive_many(timeout=0))
                sender.send_many(iter(payloads), NOTE, key="k")
                self.assertTrue(sender.flush_all())
                while len(got) < len(payloads):
                    some = reader.receive_many(700, PATIENCE)
                    self.assertTrue(0 < len(some) <= 700)
                    got += some
                self.assertEqual(payloads, [each.message for each in got])
                self.assertEqual({(NOTE, "k", sender.instance_id)}, {(one.type, one.key, one.sender) for one in got})

    def test_plain_messages_can_be_confirmed(self):
        reader, sender, heard = self.sync(READER), self.threaded(), queue.Queue()
        sender.set_delivery(NOTE, confirm=True)
        sender.send_message(b"x", type=NOTE, callback=heard.put)
        [message] = reader.receive_many(1, PATIENCE)
        self.assertEqual(f"<PlainMessage type={NOTE} key='' sender={sender.instance_id} message=b'x'>", repr(message))
        reader.processed(message)
        self.assertEqual(1, heard.get(timeout=PATIENCE))

    def test_a_forwarded_confirmation_number_means_nothing(self):
        got = self.listener()
        self.sync().send_message(MultiplexerMessage(type=EVENT, confirmation=7))
        self.assertFalse(until(lambda: got)[0].HasField("confirmation"))

    def test_mistakes_are_named(self):
        client = self.sync()
        for error, words, call in [
            (TypeError, "list of payloads", lambda: client.send_many(b"abc", EVENT)),
            (TypeError, "parse_endpoint", lambda: SyncClient(["host:1"], ASKER)),
            (TypeError, "parse_endpoint", lambda: ThreadedClient(NOWHERE, ASKER)),
            (TypeError, "callable", lambda: client.send_message(b"", type=EVENT, callback=1)),
            (TypeError, "max_held_bytes", lambda: self.sync(options=ClientOptions(max_held_bytes="1"))),
            (TypeError, "ClientOptions", lambda: self.sync(options={"token": "a"})),
            (TypeError, "`token`", lambda: ClientOptions(token=None)),
            (TypeError, "`tls`", lambda: ClientOptions(tls=True)),
            (TypeError, "no payload", lambda: client.send_many([MultiplexerMessage(type=EVENT)], EVENT)),
            (TypeError, "cannot be copied", lambda: copy.copy(client)),
            (TypeError, "-1 for no deadline", lambda: client.read_message(None)),
            (TypeError, "-1 for no deadline", lambda: client.connect(NOWHERE, None)),
            (TypeError, "-1 for no deadline", lambda: self.threaded().query(b"", REQUEST, None)),
            (TypeError, "-1 for no deadline", lambda: client.shutdown("1")),
            (TypeError, "on_message must be a plain", lambda: self.threaded(on_message=asyncio.sleep)),
            (TypeError, "on_drop must be a plain", lambda: self.sync(on_drop=asyncio.sleep)),
            (TypeError, "handle_message must be a plain", lambda: plain(asyncio.sleep)([])),
            (TypeError, "handle_message must be a plain", lambda: threaded(asyncio.sleep)([])),
            (TypeError, "on_snapshot must be callable", lambda: threaded(print)([], on_snapshot=1)),
            (ValueError, "port", lambda: client.connect(("host", 70000))),
            (ValueError, "peer type", lambda: SyncClient([], -1)),
            (ValueError, "ONE, ALL", lambda: client.send_message(b"", type=EVENT, multiplexer=2)),
            (ValueError, "at least 1", lambda: client.receive_many(0)),
            (ValueError, "limit", lambda: client.send_message(bytes(mxclient.MAX_MESSAGE_SIZE), type=EVENT)),
            (ValueError, "absent.pem", lambda: self.sync(options=ClientOptions(tls=TlsOptions(ca_file="absent.pem")))),
        ]:
            with self.subTest(words):
                self.assertRaisesRegex(error, words, call)

    def test_client_keeps_what_comes_during_a_query(self):
        self.serve()
        client = self.sync()
        for _ in range(2):
            client.query(b"chatter", REQUEST)
            self.assertEqual(b"aside", client.read_message(0).message)

    def test_the_cores_log_reaches_logging(self):
        with self.assertLogs("multiplexer", logging.WARNING) as logged, ThreadedClient([], ASKER) as client:
            sent = client.send_message(b"x", type=EVENT, timeout=0)
            until(lambda: logged.output)
        self.assertIn(f"gave up on message {sent}", logged.output[0])

    def test_users_text_stays_on_its_log_line(self):
        done = self.run_program(r"from multiplexer.mxlog import *; log(ERROR, 0, text='a\n\x1b[0m\"\udcff', ctx='\r')")
        self.assertTrue(done.stderr.endswith(r'\r  flw=""  txt="a\n\x1b[0m\"\\udcff"' + "\n"), done.stderr)


class Connections(ClusterTest):
    def test_shared_memory_is_the_default(self):
        def rings():
            with open("/proc/self/maps") as maps:
                return maps.read().count("/memfd:")

        self.serve(options=ClientOptions(shared_memory=False))
        before = rings()
        self.sync(options=ClientOptions(shared_memory=False)).query(b"x", REQUEST)
        self.assertLessEqual(rings(), before)
        client, before = self.sync(), rings()
        until(lambda: client.query(b"x", REQUEST) and rings() > 0)

    def test_tls_a_token_and_a_name(self):
        authority = Identity(self.folder, "authority")
        broker, port = Identity(self.folder, "broker", authority), self.folder / "port"
        digest = hashlib.sha256(b"sesame").hexdigest()
        self.start(more_rules=f'peer {{ type: 210 name: "GUARDED" token_sha256: "{digest}" }}', flags=[
            "--tls-address", "127.0.0.1:0", "--tls-port-file", port, "--tls-certificate", broker.certificate,
            "--tls-key", broker.key])
        endpoint = "127.0.0.1", int(until(lambda: port.exists() and port.read_text()).rpartition(":")[2])
        trusting = TlsOptions(ca_file=authority.certificate)
        for token, tls, admitted in ("wrong", trusting, 0), ("sesame", TlsOptions(), 0), (b"sesame", trusting, 1):
            with ThreadedClient([endpoint], 210, options=ClientOptions(token=token, tls=tls, name="by-name")) as client:
                self.assertEqual((admitted, not admitted),
                                 (client.connections_count(), bool(client.connection_error(endpoint))))
        until(lambda: self.cluster.mx[0].log_contains("by-name"))
        self.assertNotIn("sesame", repr(ClientOptions(token="sesame")))

    def test_every_client_follows_a_name(self):
        async def ask_on_a_loop():
            async with await AsyncClient.create(named, ASKER, options=options) as client:
                return await client.query(b"x", REQUEST)

        named = [parse_endpoint(f"dns+localhost:{self.cluster.mx[0].port}")]
        options = ClientOptions(join_delay=1)
        for server in Echo, threaded(lambda server, request: request.reply(b"X", type=REPLY)):
            with BackendThread(lambda: server(named, options=options)):
                self.assertEqual(b"X", asyncio.run(ask_on_a_loop()).message)
                for kind in SyncClient, ThreadedClient:
                    with kind(named, ASKER, options=options) as client:
                        _, connection = client.query(b"x", REQUEST, with_connection=True)
                        self.assertEqual(self.endpoints[0], connection.endpoint)
                        self.assertEqual("", client.connection_error(named[0]))
                        self.assertTrue(client.connect(named[0]) and client.disconnect(named[0]))
                        until(lambda: not client.connections_count())
        self.assertEqual(named[0], self.sync().connect(named[0]).endpoint)

    def test_options_are_those_of_the_cpp_sdk(self):
        header = (HERE.parents[1] / "client/include/multiplexer/options.h").read_text()
        members = re.sub(r"//.*| = [^;]*", "", header).partition("ClientOptions {")[2].partition("};")[0]
        fields = set(re.findall(r"(\w+);", members)) - {"resolver"}
        self.assertEqual(fields, set(vars(ClientOptions())))
        for name in fields - {"token", "tls"}:
            self.assertRaisesRegex(TypeError, name, SyncClient, [], ASKER, options=ClientOptions(**{name: object()}))

    def test_loss_observer_hears_of_a_broken_connection(self):
        notices = []
        self.threaded(LISTENER, on_loss=notices.append)
        self.cluster.mx[0].kill()
        self.assertEqual(LossNotice.CONNECTION_LOST, until(lambda: notices)[0].cause)

    def test_sender_at_its_bound_waits_and_then_drops(self):
        reasons = []
        with ThreadedClient([NOWHERE], ASKER, options=ClientOptions(max_held_bytes=1000),
                            on_drop=lambda sent, reason: reasons.append(reason)) as client:
            client.send_message(bytes(900), type=EVENT, timeout=PATIENCE)
            began = time.monotonic()
            client.send_message(bytes(900), type=EVENT, timeout=0.1)
            self.assertGreaterEqual(time.monotonic() - began, 0.1)
            client.shutdown(0)
            self.assertEqual(([DropReason.NO_ROOM, DropReason.SHUT_DOWN], False), (reasons, client.flush_all()))

    def test_paused_client_leaves_its_messages_for_later(self):
        self.serve()
        got = []
        client = self.threaded(on_message=got.append)
        client.pause_receiving()
        client.query(b"chatter", REQUEST)
        self.assertEqual([], got)
        client.resume_receiving()
        self.assertEqual(b"aside", until(lambda: got)[0].message)


class Servers(ClusterTest):
    def test_at_most_once_query_is_not_repeated(self):
        seen = []
        self.serve(plain(lambda server, mxmsg: seen.append((mxmsg.message, server.query_id)) or server.no_response()))
        for client in self.sync(), self.threaded():
            seen.clear()
            self.assertRaises(OperationTimedOut, client.query, b"once", REQUEST, 1, at_most_once=True)
            client.send_message(b"end", type=REQUEST)
            until(lambda: (b"end", 0) in seen)
            self.assertEqual([b"once", b"end"], [payload for payload, _ in seen])
            self.assertNotEqual(0, seen[0][1])

    def test_handler_knows_its_time_and_does_not_start_late(self):
        def handle(server, request):
            seen.append((request.mxmsg.message, request.time_left()))
            go.wait(PATIENCE)
            request.reply(type=REPLY)

        seen, go = [], threading.Event()
        self.serve(threaded(handle))
        client = self.threaded(on_message=lambda reply: None)
        client.send_message(b"event", type=REQUEST)
        self.assertRaises(OperationTimedOut, client.query, b"late", REQUEST, 0.05, at_most_once=True)
        time.sleep(1)  # more than either side's doubt about the broker's clock
        go.set()
        client.query(b"timely", REQUEST, 100)
        self.assertEqual([(b"event", math.inf), b"timely"], [seen[0], seen[1][0]])
        self.assertTrue(0 < seen[1][1] < 102)

    def test_full_queue_loses_nothing(self):
        def handle(server, request):
            go.wait(PATIENCE)
            seen.append(request.mxmsg.message)
            most_pending.append(server.pending)
            request.no_response()

        seen, most_pending, go = [], [], threading.Event()
        server, client = self.serve(threaded(handle), queue_size=8), self.threaded()
        client.send_many(numbered(3000), REQUEST)
        until(lambda: server.pending >= 9)
        go.set()
        until(lambda: len(seen) == 3000)
        self.assertEqual((numbered(3000), 0, 9), (seen, server.dropped, max(most_pending)))

    def test_drain_waits_for_a_kept_request_by_default(self):
        kept, replies = queue.Queue(), queue.Queue()
        server = threaded(lambda server, request: kept.put(request))(self.endpoints)
        server.connect()
        serving = threading.Thread(target=server.serve_forever)
        serving.start()
        self.threaded().query(b"x", REQUEST, PATIENCE, replies.put)
        request = kept.get(timeout=PATIENCE)
        server.start_draining()
        until(server.client.routing_acknowledged)
        self.assertFalse(server.drained())
        request.reply(b"at last", type=REPLY)
        serving.join()
        self.assertEqual(b"at last", replies.get(timeout=PATIENCE).message)

    def test_another_thread_ends_a_server_that_would_wait_for_ever(self):
        for end in "stop", "start_draining", "close":
            server = plain(None)(self.endpoints)
            serving = threading.Thread(target=server.serve_forever, args=(-1,), daemon=True)
            serving.start()
            until(server.conn.connections_count)
            getattr(server, end)()
            serving.join(PATIENCE)
            self.assertEqual((False, 0), (serving.is_alive(), server.conn.connections_count()))


class Asyncio(LoopTest):
    @on_loop
    async def test_subscription_that_could_never_work_is_refused(self):
        client = await self.client(LISTENER)
        for arguments in (EVENT, None), ("EVENT", print), (print, EVENT), (EVENT, print, asyncio.sleep):
            self.assertRaises(TypeError, client.subscribe, *arguments)

    @on_loop
    async def test_slow_stream_loses_nothing_and_queries_pass_it(self):
        self.serve()
        client = await self.client(LISTENER, queue_size=4)
        stream = client.messages()
        await (await self.client()).send_many(numbered(10_000), EVENT)
        self.assertEqual(b"X", (await client.query(b"x", REQUEST)).message)
        self.assertEqual(numbered(10_000), [(await anext(stream)).message for _ in range(10_000)])

    def flood(self, count):
        """Returns the list that the sender's reports go to, once the broker has routed all."""
        reports = []
        sender = self.threaded(on_message=reports.append)
        sender.send_many(numbered(count), EVENT)
        self.assertRaises(mxclient.OperationFailed, sender.query, b"", REQUEST, PATIENCE)
        return reports

    @on_loop
    async def test_close_reports_what_the_stream_has_not_got(self):
        client = await self.client(LISTENER, queue_size=4)
        stream = client.messages()
        reports = self.flood(3000)
        await anext(stream)
        await client.aclose(-1)
        taken = 1 + len([each async for each in stream])
        self.assertEqual(3000 - taken, client.dropped_while_closing())
        until(lambda: len(reports) == 3000 - taken)

    @on_loop
    async def test_aclose_reports_what_comes_while_it_waits_for_tasks(self):
        async def handle(mxmsg):
            started.append(mxmsg)
            await asyncio.sleep(0.05)

        started, client = [], await self.client(LISTENER, queue_size=4)
        client.subscribe(EVENT, handle)
        reports = self.flood(3000)
        await eventually(lambda: started)
        await client.aclose(-1)
        self.assertEqual(3000 - len(started), client.dropped_while_closing())
        until(lambda: len(reports) == 3000 - len(started))

    @on_loop
    async def test_close_from_a_handler_reports_the_rest(self):
        def handle(mxmsg):
            got.append(mxmsg)
            if len(got) == 3:
                client.close(-1)

        got, client = [], await self.client(LISTENER)
        client.subscribe(EVENT, handle)
        reports = self.flood(3000)
        await eventually(lambda: len(got) >= 3)
        await asyncio.sleep(0.01)
        self.assertEqual((3, 2997), (len(got), client.dropped_while_closing()))
        until(lambda: len(reports) == 2997)

    @on_loop
    async def test_handlers_tasks_are_bounded(self):
        async def handle(mxmsg):
            started.append(mxmsg.message)
            await go.wait()

        started, go = [], asyncio.Event()
        client = await self.client(LISTENER, queue_size=5)
        client.subscribe(EVENT, handle)
        await client.send_many(numbered(2000), EVENT)
        await eventually(lambda: len(started) >= 5)
        await asyncio.sleep(0.05)
        self.assertEqual(5, len(started))
        go.set()
        await eventually(lambda: len(started) == 2000)
        self.assertEqual(numbered(2000), started)

    @on_loop
    async def test_a_flood_leaves_the_loop_its_turns(self):
        async def tick():
            while True:
                counts.append(len(got))
                await asyncio.sleep(0)

        got, counts = [], []
        (await self.client(LISTENER)).subscribe(EVENT, lambda mxmsg: got.append(None))
        ticking = asyncio.ensure_future(tick())
        self.threaded().send_many([b"x"] * 50_000, EVENT)
        await eventually(lambda: len(got) == 50_000)
        ticking.cancel()
        self.assertLessEqual(max(after - before for before, after in zip(counts, counts[1:])), 1024)

    @on_loop
    async def test_senders_at_the_bound_wait_in_order_without_blocking_the_loop(self):
        got, client = self.listener(), await self.client(options=ClientOptions(max_held_bytes=300))
        client.set_delivery(EVENT, confirm=True, timeout=PATIENCE)
        self.cluster.mx[0].pause()
        sends = [asyncio.ensure_future(client.send_message(each.ljust(100), type=EVENT, timeout=PATIENCE))
                 for each in numbered(30)]
        await asyncio.sleep(0.05)
        self.assertFalse(sends[-1].done())
        sends.pop().cancel()
        self.cluster.mx[0].resume()
        await asyncio.gather(*sends)
        self.assertTrue(await client.flush_all(PATIENCE))
        self.assertEqual(numbered(29), list(dict.fromkeys(each.message.strip() for each in got)))


class Uvloop(OnUvloop, Asyncio):
    pass
