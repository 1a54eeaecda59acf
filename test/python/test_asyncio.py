"""AsyncClient, as both packages have it."""

import asyncio
import functools
import importlib.util
import threading
import time
import unittest

from support import ASKER, EVENT, LISTENER, NOTE, NOWHERE, PATIENCE, REQUEST, ClusterTest, until

from multiplexer.aio import AsyncClient
from multiplexer.clients import BackendError
from multiplexer.mxclient import DropReason, NotConnected, OperationFailed, OperationTimedOut


def on_loop(test):
    @functools.wraps(test)
    def run(self):
        async def main():
            self.clients = []
            try:
                await asyncio.wait_for(test(self), 2 * PATIENCE)
            finally:
                for client in self.clients:
                    await client.aclose(0.1)

        self.run_loop(main())

    return run


async def eventually(predicate):
    while not predicate():
        await asyncio.sleep(0.002)


class LoopTest(ClusterTest):
    run_loop = staticmethod(asyncio.run)

    async def client(self, peer_type=ASKER, endpoints=None, **keywords):
        self.clients.append(await AsyncClient.create(endpoints or self.endpoints, peer_type, **keywords))
        return self.clients[-1]


class OnUvloop:
    def run_loop(self, main):
        if importlib.util.find_spec("uvloop") is None:
            main.close()
            raise unittest.SkipTest("uvloop is not installed")
        importlib.import_module("uvloop").run(main)


class Asyncio(LoopTest):
    @on_loop
    async def test_queries_side_by_side_get_their_own_replies(self):
        server, client, takers = self.serve(), await self.client(), []
        replies = await asyncio.gather(*(client.query(f"q{number}", REQUEST) for number in range(200)))
        self.assertEqual([b"Q%d" % number for number in range(200)], [each.message for each in replies])
        _, connection = await client.query(b"announce", REQUEST, with_connection=True, on_received=takers.append)
        self.assertEqual((self.endpoints[0], [server.conn.instance_id]), (connection.endpoint, takers))
        self.assertIs(asyncio.get_running_loop(), client.loop)

    @on_loop
    async def test_each_way_that_a_query_fails(self):
        client = await self.client()
        with self.assertRaises(OperationFailed):
            await client.query(b"x", REQUEST)
        self.serve()
        for error, payload, keywords in [(BackendError, b"fail", {}), (OperationTimedOut, b"ignore", {"timeout": 0.1}),
                                         (ValueError, b"x", {"multiplexer": client.ALL})]:
            with self.assertRaises(error):
                await client.query(payload, REQUEST, **keywords)
        open_query = asyncio.ensure_future(client.query(b"ignore", REQUEST, PATIENCE))
        await asyncio.sleep(0)
        await client.aclose()
        for ended in open_query, client.query(b"x", REQUEST), client.send_message(b"x", type=EVENT):
            with self.assertRaises(NotConnected):
                await ended

    @on_loop
    async def test_the_reply_to_a_cancelled_query_is_discarded(self):
        self.serve()
        client, others = await self.client(), []
        client.subscribe(None, others.append)
        cancelled = asyncio.ensure_future(client.query(b"first", REQUEST))
        await asyncio.sleep(0)
        cancelled.cancel()
        self.assertEqual((b"NEXT", []), ((await client.query(b"next", REQUEST)).message, others))

    @on_loop
    async def test_subscriptions_run_in_order_and_apart(self):
        async def later(mxmsg):
            calls.append("task")

        client, calls = await self.client(LISTENER), []
        client.subscribe(EVENT, lambda mxmsg: 1 / 0)
        unsubscribe = client.subscribe(EVENT, lambda mxmsg: calls.append("first"))
        client.subscribe(NOTE, lambda mxmsg: calls.append("other type"))
        client.subscribe(EVENT, lambda mxmsg: calls.append("no match"), matching=lambda mxmsg: mxmsg.key == "k")
        client.subscribe(None, later)
        await client.send_message(b"x", type=EVENT)
        await eventually(lambda: "task" in calls)
        unsubscribe()
        await client.send_message(b"x", type=EVENT, flush=True)
        await eventually(lambda: len(calls) == 3)
        self.assertEqual(["first", "task", "task"], calls)

    @on_loop
    async def test_stream_gives_what_had_come_and_then_ends(self):
        client, seen = await self.client(LISTENER), []
        stream = client.messages()
        client.subscribe(EVENT, seen.append)
        for payload in "abc":
            await client.send_message(payload, type=EVENT)
        await eventually(lambda: len(seen) == 3)
        await client.aclose()
        self.assertEqual([b"a", b"b", b"c"], [each.message async for each in stream])

    @on_loop
    async def test_confirmation_waits_for_the_handlers_tasks(self):
        async def handle(mxmsg):
            await asyncio.sleep(0.01)
            done.append(int(mxmsg.message))

        done, heard, reasons = [], [], []
        (await self.client(LISTENER)).subscribe(EVENT, handle)
        sender = await self.client(on_drop=lambda sent, reason: reasons.append(reason))
        sender.set_delivery(EVENT, confirm=True)
        await sender.send_message(b"1", type=EVENT, callback=lambda written: heard.append((written, list(done))))
        self.assertTrue(await sender.flush_all(PATIENCE))
        await sender.send_message(b"no number", type=EVENT)
        await eventually(lambda: reasons)
        self.assertEqual(([(1, [1])], [DropReason.FAILED]), (heard, reasons))

    @on_loop
    async def test_the_loops_handler_gets_what_callbacks_raise(self):
        raised = []
        asyncio.get_running_loop().set_exception_handler(lambda loop, context: raised.append(context["exception"]))
        client = await self.client(endpoints=[NOWHERE], on_drop=lambda *drop: 1 / 0)
        await client.send_message(b"x", type=EVENT, timeout=0.01, callback=lambda written: [][written])
        await eventually(lambda: len(raised) == 2)
        self.assertEqual([ZeroDivisionError, IndexError], list(map(type, raised)))
        with self.assertRaises(NotConnected):
            await client.send_message(b"x", type=EVENT, timeout=0.05, flush=True)

    @on_loop
    async def test_close_from_a_task_cancels_the_others(self):
        async def wait(mxmsg):
            try:
                await asyncio.Event().wait()
            finally:
                ends.append("cancelled")

        async def close(mxmsg):
            client.close()
            await asyncio.sleep(0)
            ends.append("spared")

        client, ends = await self.client(LISTENER), []
        client.subscribe(EVENT, wait)
        client.subscribe(EVENT, close)
        await client.send_message(b"x", type=EVENT)
        await eventually(lambda: len(ends) == 2)
        self.assertCountEqual(["cancelled", "spared"], ends)

    @on_loop
    async def test_another_loop_is_served_while_this_one_is_blocked(self):
        async def elsewhere():
            await client.send_message(b"x", type=NOTE, flush=True)
            results.extend([(await client.query(b"far", REQUEST)).message, await client.flush_all()])

        self.serve()
        client, results = await self.client(), []
        thread = threading.Thread(target=lambda: asyncio.run(elsewhere()))
        thread.start()
        thread.join(PATIENCE)
        self.assertEqual([b"FAR", True], results)

    @on_loop
    async def test_sends_leave_while_the_loop_is_blocked(self):
        got, client = self.listener(), await self.client()
        for _ in range(5):
            await client.send_message(b"x", type=EVENT)
        until(lambda: len(got) == 5)

    def test_a_closed_loop_leaves_queries_and_sends_to_others(self):
        self.serve()
        client = asyncio.run(AsyncClient.create(self.endpoints, ASKER))
        self.addCleanup(client.close)
        self.assertRaises(RuntimeError, client.subscribe, EVENT, print)
        self.assertRaises(RuntimeError, client.messages)
        for _ in range(3):
            self.assertEqual(b"X", asyncio.run(client.query(b"x", REQUEST)).message)

    @on_loop
    async def test_a_cancelled_create_leaves_no_peer(self):
        self.cluster.mx[0].pause()
        creating = asyncio.ensure_future(AsyncClient.create(self.endpoints, LISTENER))
        await asyncio.sleep(0.05)
        creating.cancel()
        mark = self.cluster.mx[0].log_mark()
        self.cluster.mx[0].resume()
        await eventually(lambda: self.cluster.mx[0].log_contains("LISTENER", mark))
        await eventually(lambda: not self.cluster.mx[0].connected_peers())
        with self.assertRaises(ValueError):
            await AsyncClient.create(self.endpoints, ASKER, queue_size=0)

    @on_loop
    async def test_holder_shares_one_client_or_its_error(self):
        def addresses():
            calls.append(time.sleep(0.02))
            return endpoints if len(calls) > 1 else 1 / 0

        calls, endpoints = [], self.endpoints
        holder = AsyncClient.holder(ASKER, endpoints, queue_size=0)
        errors = await asyncio.gather(holder.aget(), holder.aget(), return_exceptions=True)
        self.assertEqual([ValueError] * 2, list(map(type, errors)))
        holder = AsyncClient.holder(ASKER, addresses)
        with self.assertRaises(ZeroDivisionError):
            await holder.aget()
        first, second = await asyncio.gather(holder.aget(), holder.aget())
        self.assertTrue(first is second is holder.get())
        await holder.aclose()
        self.assertIsNot(first, holder.get())
        holder.close()


class Uvloop(OnUvloop, Asyncio):
    pass
