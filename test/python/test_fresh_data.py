"""Retained values and `latest`, through each way that a program takes messages."""

import asyncio
import threading
import time

from support import EVENT, PATIENCE, REQUEST, until
from test_asyncio import LoopTest, OnUvloop, eventually, on_loop
from test_servers import plain, threaded

from multiplexer.Multiplexer_pb2 import MultiplexerMessage
from multiplexer.mxclient import OperationTimedOut

SCREEN, QUOTE = 210, 310
RULES = """peer { type: 210 name: "SCREEN" is_passive: true }
           type { type: 310 name: "QUOTE" retain: true to { peer: "SCREEN" whom: ALL latest: true } }"""
BOARD = {f"key {number}": b"%d" % number for number in range(300)}
KEYS, ROUNDS = 5, 1000
DRAWING_SECONDS = 0.002


class Market(LoopTest):
    def setUp(self):
        self.start(2, RULES)
        self.got = []

    def retain_board(self):
        """Half of it on each broker."""
        feed = self.sync()
        ways = [feed.connect(each) for each in self.endpoints]
        for index, (key, value) in enumerate(BOARD.items()):
            feed.send_message(value, type=QUOTE, key=key, multiplexer=ways[index % 2])
        feed.shutdown()
        self.cluster.wait_for_peer_gone("ASKER", PATIENCE)

    def note_snapshot(self):
        self.got.append("complete")

    def assert_board_then_its_end(self):
        self.assertEqual((len(BOARD), len(BOARD) + 1), (self.got.index("complete"), len(self.got)))
        self.assertEqual(BOARD, {each.key: each.message for each in self.got[:-1] if each.retained})

    def flood(self):
        with self.threaded() as feed:
            for number in range(KEYS * ROUNDS):
                feed.send_message(str(number // KEYS), type=QUOTE, key=str(number % KEYS))
            self.assertTrue(feed.flush_all())

    def draw(self, mxmsg):
        time.sleep(DRAWING_SECONDS)
        self.got.append(mxmsg)

    def has_each_last(self):
        return sum(int(each.message) == ROUNDS - 1 for each in self.got) == KEYS

    def assert_skipped_most(self, client):
        """Fewer than any queue of the package's would hold, and each key's in order."""
        self.assertLess(len(self.got), 500)
        self.assertGreater(client.superseded(), 0)
        for key in range(KEYS):
            numbers = [int(each.message) for each in self.got if each.key == str(key)]
            self.assertEqual(sorted(set(numbers)), numbers)


class Threads(Market):
    def test_threaded_client_tells_retained_from_live(self):
        self.retain_board()
        client = self.threaded(SCREEN, on_message=self.got.append, on_snapshot=self.note_snapshot)
        until(lambda: "complete" in self.got)
        self.assert_board_then_its_end()
        self.assertTrue(client.snapshot_complete())
        self.sync().send_message(b"live", type=QUOTE, key="key 0")
        self.assertFalse(until(lambda: self.got[len(BOARD) + 1:])[0].retained)

    def test_a_forwarded_value_is_not_retained(self):
        got = self.listener()
        self.sync().send_message(MultiplexerMessage(type=EVENT, retained=True))
        self.assertFalse(until(lambda: got)[0].HasField("retained"))

    def test_sync_client_keeps_its_snapshot_over_a_query(self):
        self.serve()
        self.retain_board()
        for receive in lambda: [client.read_message(PATIENCE)], lambda: client.receive_many(timeout=PATIENCE):
            self.got = []
            client = self.sync(SCREEN, on_snapshot=self.note_snapshot)
            for _ in range(10):
                client.query(b"x", REQUEST)
            while len(self.got) < len(BOARD):
                self.assertFalse(client.snapshot_complete())
                self.got += receive()
            until(lambda: self.assertRaises(OperationTimedOut, client.read_message, 0) or "complete" in self.got)
            self.assert_board_then_its_end()
            self.assertTrue(client.snapshot_complete())

    def test_servers_hear_of_the_snapshot_once_it_is_handled(self):
        def slowly(server, request):
            time.sleep(0.0005)
            self.got.append(request.mxmsg)
            request.no_response()

        self.retain_board()
        for server in plain(lambda server, mxmsg: self.got.append(mxmsg) or server.no_response()), threaded(slowly):
            self.got = []
            self.serve(server, type=SCREEN, on_snapshot=self.note_snapshot)
            until(lambda: "complete" in self.got)
            self.assert_board_then_its_end()

    def test_slow_on_message_skips_to_the_newest(self):
        flooded = threading.Event()
        client = self.threaded(SCREEN, on_message=lambda mxmsg: flooded.wait(PATIENCE) and self.draw(mxmsg))
        self.flood()
        flooded.set()
        until(self.has_each_last)
        self.assert_skipped_most(client)

    def test_slow_receiver_skips_to_the_newest(self):
        for receive in lambda: [client.read_message(PATIENCE)], lambda: client.receive_many(timeout=PATIENCE):
            self.start(2, RULES)
            self.got, client = [], self.sync(SCREEN)
            self.flood()
            while not self.has_each_last():
                for each in receive():
                    self.draw(each)
            self.assert_skipped_most(client)


class Asyncio(Market):
    @on_loop
    async def test_handlers_have_started_when_the_snapshot_is_complete(self):
        async def handle(mxmsg):
            self.got.append(mxmsg)

        self.retain_board()
        client = await self.client(SCREEN, on_snapshot=self.note_snapshot)
        client.subscribe(QUOTE, handle)
        await eventually(lambda: "complete" in self.got)
        self.assert_board_then_its_end()

    @on_loop
    async def test_snapshot_is_complete_when_the_stream_has_returned_it(self):
        self.retain_board()
        client = await self.client(SCREEN, on_snapshot=self.note_snapshot)
        stream = client.messages()
        for _ in BOARD:
            await asyncio.sleep(0)
            self.assertFalse(client.snapshot_complete())
            self.got.append(await anext(stream))
        await eventually(lambda: "complete" in self.got)
        self.assert_board_then_its_end()
        self.assertTrue(client.snapshot_complete())

    @on_loop
    async def test_slow_handler_skips_to_the_newest(self):
        client = await self.client(SCREEN)
        client.subscribe(QUOTE, self.draw)
        self.flood()
        await eventually(self.has_each_last)
        self.assert_skipped_most(client)

    @on_loop
    async def test_reader_that_awaits_skips_to_the_newest(self):
        client = await self.client(SCREEN)
        stream = client.messages()
        self.flood()
        while not self.has_each_last():
            self.got.append(await anext(stream))
            await asyncio.sleep(DRAWING_SECONDS)
        self.assert_skipped_most(client)


class Uvloop(OnUvloop, Asyncio):
    pass
