"""What breaks native extensions: exits, forks, signals, callbacks that misbehave, threads, cycles and leaks."""

import asyncio
import gc
import os
import signal
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

from support import ASKER, EVENT, LISTENER, NOTE, NOWHERE, PATIENCE, READER, REQUEST, ClusterTest, until
from test_asyncio import LoopTest, eventually, on_loop
from test_servers import threaded

from multiplexer import testing
from multiplexer.aio import AsyncClient
from multiplexer.clients import SyncClient
from multiplexer.Multiplexer_pb2 import Routing
from multiplexer.mxclient import NotConnected
from multiplexer.threaded_client import ThreadedClient

IMPORTS = """
            import asyncio, atexit, multiprocessing, os, signal, sys, threading, time
            from multiplexer.aio import AsyncClient
            from multiplexer.clients import SyncClient
            from multiplexer.mxclient import *
            from multiplexer.options import ClientOptions
            from multiplexer.servers import BaseMultiplexerServer
            from multiplexer.threaded_client import ThreadedClient
            from multiplexer.threaded_server import BaseThreadedMultiplexerServer
"""


class Exit(ClusterTest):
    def test_live_clients_write_what_they_hold(self):
        got = self.listener()
        done = self.run_program(IMPORTS + """
            async def send():
                client = await AsyncClient.create(endpoints, ASKER)
                client.set_delivery(EVENT, batch=True, max_delay=100, timeout=-1)
                await client.send_message(b"async", type=EVENT)

            asyncio.run(send())
            clients = SyncClient(endpoints, ASKER), ThreadedClient(endpoints, ASKER, on_message=print)
            for client in clients:
                client.set_delivery(EVENT, batch=True, max_delay=100, timeout=-1)
                client.send_message(type(client).__name__, type=EVENT)
            threading.Thread(target=lambda kept: time.sleep(999), args=[clients], daemon=True).start()
        """)
        until(lambda: len(got) == 3)
        self.assertEqual("", done.stderr)

    def test_hook_that_runs_after_ours_still_has_its_clients(self):
        self.serve()
        done = self.run_program("""
            import atexit
            atexit.register(lambda: print(*(one.query(b"bye", REQUEST).message for one in clients)))""" + IMPORTS + """
            clients = SyncClient(endpoints, ASKER), ThreadedClient(endpoints, ASKER)
        """)
        self.assertEqual(("b'BYE' b'BYE'\n", ""), (done.stdout, done.stderr))

    def test_exit_amid_callbacks_and_waits(self):
        self.serve()
        for _ in range(3):
            done = self.run_program(IMPORTS + """
            def again(mxmsg):
                busy.set()
                looping.send_message(b"x", type=EVENT, callback=lambda written: None)

            def forever(call):
                threading.Thread(target=lambda: all(call() or True for _ in iter(int, 1)), daemon=True).start()

            busy, shared, own = threading.Event(), ThreadedClient(endpoints, ASKER), SyncClient(endpoints, ASKER)
            looping = ThreadedClient(endpoints, LISTENER, on_message=again)
            looping.send_many([b"x"] * 100, EVENT)
            forever(lambda: shared.query(b"x", REQUEST))
            forever(lambda: own.query(b"x", REQUEST))
            forever(SyncClient(endpoints, READER).receive_message)
            forever(BaseMultiplexerServer(endpoints, READER).serve_forever)
            BaseThreadedMultiplexerServer(endpoints, READER).connect()
            busy.wait()
            sys.exit(3)
            """, status=3)
            self.assertNotRegex(done.stderr, "Traceback|Fatal|terminate")

    def test_exit_with_a_callback_that_never_returns(self):
        self.run_program(IMPORTS + """
            def spin(mxmsg):
                busy.set()
                while True:
                    time.sleep(0.001)

            busy = threading.Event()
            ThreadedClient(endpoints, LISTENER, on_message=spin).send_message(b"x", type=EVENT)
            busy.wait()
        """)


class Fork(ClusterTest):
    def test_child_cannot_use_or_harm_what_it_inherits(self):
        self.serve()
        self.run_program(IMPORTS + """
            def refused(call, *arguments, **keywords):
                try:
                    call(*arguments, **keywords)
                except UsedAfterFork:
                    return
                print("not refused:", call, file=sys.stderr)
                os._exit(1)

            loop = asyncio.new_event_loop()
            holder = AsyncClient.holder(ASKER, endpoints, loop=loop)
            looped, server = holder.get(), BaseThreadedMultiplexerServer(endpoints, LISTENER)
            unsubscribe = looped.subscribe(None, print)
            server.connect()
            clients = SyncClient(endpoints, ASKER), ThreadedClient(endpoints, ASKER, on_message=print)
            lane, (_, connection) = clients[0].lane(), clients[0].query(b"x", REQUEST, with_connection=True)
            loop.run_until_complete(looped.query(b"x", REQUEST))
            if os.fork() == 0:
                for client in clients:
                    assert client.orphaned()
                    refused(client.query, b"x", REQUEST)
                    refused(client.send_message, b"x", type=EVENT)
                    refused(client.send_many, [b"x"], EVENT)
                    refused(client.connect, endpoints[0])
                    for call in client.flush_all, client.connections_count, client.lane:
                        refused(call)
                for call in server.close, server.connect, server.serve_forever, lambda: server.pending:
                    refused(call)
                refused(asyncio.run, looped.query(b"x", REQUEST))
                fresh = SyncClient(endpoints, ASKER)
                refused(fresh.query, b"x", REQUEST, multiplexer=lane)
                refused(fresh.query, b"x", REQUEST, multiplexer=connection)
                assert fresh.query(b"x", REQUEST).message == b"X" and holder._made is None
                server.stop()
                unsubscribe()
                looped.close()
                clients[0].shutdown()
                sys.exit(7)
            assert os.waitstatus_to_exitcode(os.wait()[1]) == 7
            assert [each.query(b"x", REQUEST).message for each in clients] == [b"X"] * 2
            assert loop.run_until_complete(looped.query(b"x", REQUEST)).message == b"X"
        """)

    def test_workers_forked_from_a_busy_process(self):
        self.serve()
        got = self.listener()
        self.run_program(IMPORTS + """
            def work(number):
                global client
                client = ThreadedClient(endpoints, ASKER, on_message=print)
                assert client.query(b"x", REQUEST).message == b"X"
                client.set_delivery(EVENT, batch=True, max_delay=100, timeout=-1)
                client.send_message(str(number), type=EVENT)

            def again(reply):
                if not isinstance(reply, Exception):
                    client.query(b"x", REQUEST, callback=again)

            client = ThreadedClient(endpoints, ASKER)
            again(None)
            workers = [multiprocessing.get_context("fork").Process(target=work, args=[each]) for each in range(8)]
            for worker in workers:
                worker.start()
            for worker in workers:
                worker.join()
                assert worker.exitcode == 0
            assert client.query(b"x", REQUEST).message == b"X"
        """)
        until(lambda: len(got) == 8)


class Signals(ClusterTest):
    def test_ctrl_c_ends_each_wait_and_leaves_the_client_usable(self):
        self.serve()
        process = testing.Process(self.program(IMPORTS + """
            import socket
            signal.signal(signal.SIGINT, signal.default_int_handler)

            def interrupted(call, *arguments, **keywords):
                try:
                    print("waits in", call.__qualname__)
                    call(*arguments, **keywords)
                except KeyboardInterrupt:
                    return
                sys.exit(f"{call} returned")

            mute = socket.create_server(("127.0.0.1", 0))
            silent = [mute.getsockname()]
            options = ClientOptions(max_held_bytes=1000, connect_attempt=999)
            for kind in SyncClient, ThreadedClient:
                client = kind(endpoints, ASKER)
                interrupted(client.query, b"ignore", REQUEST, -1)
                assert client.query(b"x", REQUEST).message == b"X"
                held = kind([], ASKER, options=options)
                interrupted(held.connect, silent[0], -1)
                interrupted(held.send_message, bytes(900), type=EVENT, flush=True, timeout=-1)
                interrupted(held.send_message, bytes(900), type=EVENT, timeout=-1)
                interrupted(held.send_many, [bytes(900)], EVENT, timeout=-1)
                interrupted(held.flush_all, -1)
                held.connect(endpoints[0])
                assert held.flush_all(-1)
                held.disconnect(endpoints[0])
                held.send_message(b"x", type=EVENT, timeout=-1)
                interrupted(held.shutdown, -1)
                mute.close()
                mute = socket.create_server(("127.0.0.1", 0))
                silent = [mute.getsockname()]
            reader = SyncClient(endpoints, READER)
            interrupted(reader.receive_message)
            interrupted(reader.receive_many)
            interrupted(AsyncClient, silent, ASKER, -1, asyncio.new_event_loop(), options=options)
            for kind in BaseMultiplexerServer, BaseThreadedMultiplexerServer:
                interrupted(kind(endpoints, LISTENER).serve_forever, -1)
            print("done")
        """))
        for count in range(1, 20):
            until(lambda: sum(line.startswith("waits") for line in process.lines) == count or process.returncode)
            until(lambda: process.returncode or self.is_asleep(process.pid))
            self.assertIsNone(process.returncode, process.lines)
            os.kill(process.pid, signal.SIGINT)
        self.assertEqual(0, process.wait(PATIENCE), process.lines)
        self.assertIn("done", process.lines)

    @staticmethod
    def is_asleep(pid):
        """Several times in a row, so that it is no short wait on the way to the long one."""
        def sleeps():
            threading.Event().wait(0.01)
            with open(f"/proc/{pid}/stat") as stat:
                return stat.read().rpartition(")")[2].split()[0] == "S"

        return sum(sleeps() for _ in range(5)) >= 4

    def test_signal_handler_may_use_the_client_that_waits(self):
        self.serve()
        self.run_program(IMPORTS + """
            for kind in SyncClient, ThreadedClient:
                client = kind(endpoints, ASKER)
                signal.signal(signal.SIGALRM, lambda *details: client.shutdown())
                signal.setitimer(signal.ITIMER_REAL, 0.1)
                try:
                    client.query(b"ignore", REQUEST, -1)
                except NotConnected:
                    continue
                sys.exit("the query returned")
            for kind in BaseMultiplexerServer, BaseThreadedMultiplexerServer:
                server = kind(endpoints, LISTENER)
                signal.signal(signal.SIGALRM, lambda *details: server.start_draining())
                signal.setitimer(signal.ITIMER_REAL, 0.1)
                server.serve_forever(-1)
        """)


class Callbacks(LoopTest):
    def each_callback(self, kind, act):
        """Makes a client for each callback that `kind` has, and yields it once that has called `act(client)`."""
        def callback(*details):
            if not called:
                called.append(True)
                act(client)

        def pump():
            if kind is SyncClient:
                client.receive_many(timeout=0.005)
            return called

        def ask():
            try:
                client.query(b"announce", REQUEST, on_received=callback)
            except NotConnected:
                pass

        self.serve()
        causes = [
            ({}, lambda: client.send_message(b"x", type=NOTE, callback=callback)),
            ({}, lambda: client.set_routing(Routing(), callback)),
            ({}, ask),
            ({"on_drop": callback}, lambda: client.set_delivery(NOTE, confirm=True, timeout=0.01)
             or client.send_message(b"x", type=NOTE)),
        ]
        if kind is ThreadedClient:
            causes += [({"on_message": callback}, lambda: client.send_message(b"x", type=EVENT)),
                       ({}, lambda: client.query(b"x", REQUEST, callback=callback)),
                       ({"search_policy": callback}, lambda: client.send_message(b"", type=3, to=client.instance_id))]
        causes.append(({"on_loss": callback}, lambda: self.cluster.mx[0].kill() or self.cluster.mx[0].start()))
        for keywords, cause in causes:
            called = []
            with kind(self.endpoints, LISTENER, **keywords) as client:
                cause()
                until(pump, f"the callback of line {cause.__code__.co_firstlineno}")
                yield client
        self.cluster.mx[0].stop()

    def test_exception_in_each_callback_leaves_the_client_working(self):
        raised = []
        self.enter(mock.patch.object(sys, "unraisablehook", lambda details: raised.append(details.exc_type)))
        for kind in SyncClient, ThreadedClient:
            self.start()
            for client in self.each_callback(kind, lambda client: 1 / 0):
                self.assertIs(ZeroDivisionError, until(lambda: raised).pop())
                client.send_message(b"x", type=REQUEST, flush=True)

    def test_shutdown_in_each_callback(self):
        for kind in SyncClient, ThreadedClient:
            self.start()
            for client in self.each_callback(kind, lambda client: client.shutdown()):
                until(lambda: not client.connections_count())
                self.assertRaises(NotConnected, client.send_message, b"x", type=EVENT)

    def test_exit_in_a_sync_clients_callback_ends_its_call(self):
        self.serve()
        client = self.sync()
        self.assertRaises(SystemExit, client.query, b"announce", REQUEST, on_received=sys.exit)
        self.assertEqual(b"X", client.query(b"x", REQUEST).message)

    def test_exit_in_a_handler_comes_out_of_serve_forever(self):
        server = threaded(lambda server, request: sys.exit(5))(self.endpoints)
        server.connect()
        self.sync().send_message(b"x", type=REQUEST)
        self.assertRaises(SystemExit, server.serve_forever)

    @on_loop
    async def test_close_in_each_callback_of_a_loop(self):
        def close(*details):
            client.close()
            closed.append(client.connections_count())

        self.serve()
        for keywords, cause in [
            ({}, lambda: client.subscribe(EVENT, close) and client.send_message(b"x", type=EVENT)),
            ({}, lambda: client.subscribe(EVENT, print, close) and client.send_message(b"x", type=EVENT)),
            ({}, lambda: client.send_message(b"x", type=NOTE, callback=close)),
            ({}, lambda: client.set_routing(Routing(), close) or asyncio.sleep(0)),
            ({}, lambda: asyncio.gather(client.query(b"announce", REQUEST, on_received=close), return_exceptions=True)),
            ({"on_drop": close}, lambda: client.set_delivery(NOTE, confirm=True, timeout=0.01)
             or client.send_message(b"x", type=NOTE)),
        ]:
            closed, client = [], await self.client(LISTENER, **keywords)
            stream = client.messages()
            await cause()
            await eventually(lambda: closed)
            self.assertLess(len([each async for each in stream]), 3)
            self.assertEqual(0, closed[0])

    @on_loop
    async def test_reply_to_a_cancelled_query_is_no_error(self):
        self.serve()
        hook, client = self.enter(mock.patch.object(sys, "unraisablehook")), await self.client()
        cancelled = asyncio.ensure_future(client.query(b"first", REQUEST))
        await asyncio.sleep(0)
        cancelled.cancel()
        await client.query(b"next", REQUEST)
        hook.assert_not_called()

    def test_closed_loop_is_warned_of_once(self):
        async def subscribe():
            client = await AsyncClient.create(self.endpoints, LISTENER, queue_size=1)
            client.messages()
            return client

        client = asyncio.run(subscribe())
        self.addCleanup(client.close)
        with self.assertLogs("multiplexer") as logged:
            self.threaded().send_many([b"x"] * 3000, EVENT)
            until(lambda: [line for line in logged.output if "loop is closed" in line])
        self.assertEqual(1, sum("loop is closed" in line for line in logged.output))


class Threads(ClusterTest):
    def test_many_threads_share_one_client(self):
        def work(number):
            for each in range(100):
                client.send_message(f"{number} {each}", type=EVENT, flush=each % 25 == 0)
                self.assertEqual(b"Q%d" % number, client.query(f"q{number}", REQUEST, PATIENCE).message)

        self.serve()
        got, client = self.listener(), self.threaded()
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(work, range(16)))
        until(lambda: len(got) == 1600)
        for number in range(16):
            self.assertEqual([b"%d %d" % (number, each) for each in range(100)],
                             [each.message for each in got if each.message.startswith(b"%d " % number)])

    def test_shutdown_under_threads_that_wait(self):
        self.serve()
        client = self.threaded()
        with ThreadPoolExecutor(8) as pool:
            waits = [pool.submit(client.query, b"ignore", REQUEST, -1) for _ in range(6)]
            client.query(b"x", REQUEST)
            list(pool.map(client.shutdown, [1, 1]))
            self.assertEqual([NotConnected] * 6, [type(each.exception(PATIENCE)) for each in waits])

    def test_second_thread_in_a_sync_client_is_refused(self):
        def is_refused():
            try:
                client.flush_all()
            except RuntimeError as error:
                return "ThreadedClient" in str(error)

        client = self.sync(READER)
        with ThreadPoolExecutor() as pool:
            receiving = pool.submit(client.read_message, PATIENCE)
            until(lambda: receiving.running() and (threading.Event().wait(0.05) or is_refused()))
            self.sync().send_message(b"x", type=NOTE)
            self.assertEqual(b"x", receiving.result().message)


class Lifetime(ClusterTest):
    def test_unreferenced_client_writes_what_it_holds_and_goes(self):
        got = self.listener()
        for kind in SyncClient, ThreadedClient:
            client = kind(self.endpoints, ASKER)
            client.set_delivery(EVENT, batch=True, max_delay=100, timeout=-1)
            client.send_message(b"x", type=EVENT)
            del client
            self.cluster.wait_for_peer_gone(ASKER, PATIENCE)
        until(lambda: len(got) == 2)

    def test_cycles_through_callbacks_are_collected(self):
        class Owner:
            def __init__(self, kind):
                self.client = kind([NOWHERE], ASKER, on_drop=self.hear, on_loss=self.hear)
                self.client.set_routing(Routing(), self.hear)

            def hear(self, *details):
                pass

        owners = [Owner(SyncClient), Owner(ThreadedClient)]
        owners[0].client.send_message(b"x", type=EVENT, callback=owners[0].hear)
        owners = list(map(weakref.ref, owners))
        until(lambda: gc.collect() >= 0 and not any(each() for each in owners))

    def test_client_with_on_message_runs_unreferenced_until_it_ends(self):
        got = []
        client = weakref.ref(ThreadedClient(self.endpoints, LISTENER, on_message=got.append))
        gc.collect()
        self.sync().send_message(b"x", type=EVENT)
        until(lambda: got)
        client().shutdown()
        self.assertIsNone(client())

    def test_last_reference_may_go_in_a_callback(self):
        self.serve()
        holder = [ThreadedClient(self.endpoints, ASKER)]
        holder[0].query(b"x", REQUEST, callback=lambda reply: until(lambda: sys.getrefcount(holder[0]) == 2)
                        and holder.clear())
        until(lambda: not holder)
        self.cluster.wait_for_peer_gone(ASKER, PATIENCE)

    def test_nothing_grows(self):
        """MX_MESSAGES is the number of events of each kind of client. A fifth as many queries go with them."""
        self.serve()
        done = self.run_program(IMPORTS + """
            import gc
            count = int(os.environ.get("MX_MESSAGES", 20_000))

            def tally(*details):
                heard[0] += 1

            async def round_(events):
                for _ in range(events // 500):
                    heard[0] = 0
                    for number in range(500):
                        sync.send_message(bytes(100), type=EVENT, key="k", callback=tally)
                        threaded.send_message(bytearray(100), type=NOTE, timestamp=number, callback=tally)
                    for _ in range(500):
                        reader.receive_message()
                    await looped.send_many([b"x"] * 500, NOTE)
                    await looped.flush_all()
                    left = 500
                    while left:
                        left -= len(reader.receive_many(left))
                    for _ in range(25):
                        sync.query(b"announce", REQUEST, with_connection=True, on_received=id)
                        threaded.query(b"x", REQUEST)
                        threaded.query(b"x", REQUEST, callback=id)
                    await asyncio.gather(*(looped.query(b"x", REQUEST) for _ in range(25)))
                    while heard[0] < 1000 or seen[0] < 500 or seen[1] < 500:
                        await asyncio.sleep(0.001)
                    seen[:] = 0, 0
                gc.collect()
                with open("/proc/self/status") as status:
                    return sys.getallocatedblocks(), int(status.read().partition("RssAnon:")[2].split()[0])

            def see(index):
                def note(mxmsg):
                    seen[index] += 1
                return note

            async def main():
                global looped
                looped = await AsyncClient.create(endpoints, LISTENER)
                looped.subscribe(EVENT, see(1))
                before, after = await round_(10_000), await round_(count)
                print(after[0] - before[0], after[1] - before[1])

            heard, seen = [0], [0, 0]
            sync, reader = SyncClient(endpoints, ASKER), SyncClient(endpoints, READER)
            threaded = ThreadedClient(endpoints, LISTENER, on_message=see(0))
            asyncio.run(main())
        """)
        blocks, kibibytes = map(int, done.stdout.split())
        print(f"grew by {blocks} blocks and {kibibytes} KiB", file=sys.stderr)
        self.assertLess(blocks, 400)
        if "asan" not in os.environ.get("LD_PRELOAD", ""):  # which keeps what is freed
            self.assertLess(kibibytes, 4096)
