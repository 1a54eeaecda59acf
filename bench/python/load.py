"""One run of a Python workload: starts the other side as a child, drives it, and prints the rate as JSON.

It takes the flags that the suite gives mxbench. `multiplexer` is whichever of the two packages the interpreter has.
"""

import argparse
import asyncio
import json
import mmap
import multiprocessing
import os
import threading
import time
from collections.abc import Awaitable, Callable
from typing import Any

PAYLOAD = bytes(100)
PRODUCER, CONSUMER, ASKER, ANSWERER = 9000, 9001, 9003, 9004  # see bench/rules.h
EVENT, REQUEST, REPLY = 9100, 9104, 9105
CHUNK = 1000  # events between two looks at the clock
WINDOW = 20 * CHUNK  # events on their way; none of the other systems would hold a sender back
IN_FLIGHT = 64
PATIENCE_SECONDS = 60

Flags = argparse.Namespace
received = memoryview(mmap.mmap(-1, 8)).cast("Q")  # both processes see it
forking = multiprocessing.get_context("fork")
ready = forking.Event()


def connect(kind: Any, flags: Flags, peer_type: int, **keywords: Any) -> Any:
    host, _, port = flags.address.rpartition(":")
    if flags.no_shared_memory:
        from multiplexer.options import ClientOptions
        keywords["options"] = ClientOptions(shared_memory=False)
    return kind([(host, int(port))], peer_type, **keywords)


def measure(flags: Flags, step: Callable[[], object], done: Callable[[], int]) -> float:
    """Repeats `step`, and returns by how much `done` grew each second after the warm-up."""
    rate = 0.0
    for seconds in flags.warmup, flags.seconds:
        start, before = time.monotonic(), done()
        while (elapsed := time.monotonic() - start) < seconds or done() == before:
            if elapsed > seconds + PATIENCE_SECONDS:
                raise SystemExit("nothing arrives")
            step()
        rate = (done() - before) / (time.monotonic() - start)
    return rate


def stream(flags: Flags, send_chunk: Callable[[], object], flush: Callable[[], object]) -> float:
    """The rate at the consumer. The run fails unless every event arrives."""
    sent = 0

    def step() -> None:
        nonlocal sent
        if sent - received[0] >= WINDOW:
            flush()
            return time.sleep(0.001)
        send_chunk()
        sent += CHUNK

    rate = measure(flags, step, lambda: received[0])
    flush()
    deadline = time.monotonic() + PATIENCE_SECONDS
    while received[0] != sent:
        if time.monotonic() > deadline:
            raise SystemExit(f"{received[0]} of {sent} events arrived")
        time.sleep(0.001)
    return rate


async def ask_side_by_side(flags: Flags, ask: Callable[[], Awaitable[Any]], field: str) -> float:
    async def keep_asking(until: float) -> int:
        count = 0
        while not count or time.monotonic() < until:
            count += 1
            if getattr(await ask(), field) != PAYLOAD:
                raise SystemExit("a reply is wrong")
        return count

    rate = 0.0
    for seconds in flags.warmup, flags.seconds:
        start = time.monotonic()
        counts = await asyncio.gather(*(keep_asking(start + seconds) for _ in range(IN_FLIGHT)))
        rate = sum(counts) / (time.monotonic() - start)
    return rate


def take_events(flags: Flags) -> None:
    from multiplexer.threaded_client import ThreadedClient

    def on_message(mxmsg: Any) -> None:
        received[0] += mxmsg.message == PAYLOAD

    connect(ThreadedClient, flags, CONSUMER, on_message=on_message)
    ready.set()
    threading.Event().wait()


def send_events(flags: Flags) -> float:
    from multiplexer.threaded_client import ThreadedClient

    def send_chunk() -> None:
        for _ in range(CHUNK):
            client.send_message(PAYLOAD, type=EVENT)

    with connect(ThreadedClient, flags, PRODUCER) as client:
        return stream(flags, send_chunk, lambda: None)


def take_lists(flags: Flags) -> None:
    from multiplexer.clients import SyncClient
    client = connect(SyncClient, flags, CONSUMER)
    ready.set()
    while True:
        for each in client.receive_many():
            received[0] += each.message == PAYLOAD


def send_lists(flags: Flags) -> float:
    from multiplexer.clients import SyncClient
    with connect(SyncClient, flags, PRODUCER) as client:
        return stream(flags, lambda: client.send_many([PAYLOAD] * CHUNK, EVENT), client.flush_all)


def take_from_zeromq(flags: Flags) -> None:
    import zmq
    socket = zmq.Context().socket(zmq.SUB)
    socket.set_hwm(0)
    socket.subscribe(b"")
    socket.connect(f"tcp://{flags.consumer_address}")
    ready.set()
    while True:
        received[0] += socket.recv() == PAYLOAD


def send_to_zeromq(flags: Flags) -> float:
    import zmq

    def send_chunk() -> None:
        for _ in range(CHUNK):
            socket.send(PAYLOAD)

    with zmq.Context() as context, context.socket(zmq.XPUB) as socket:
        socket.set_hwm(0)
        socket.connect(f"tcp://{flags.address}")
        socket.recv()  # the subscription, before which it would drop
        return stream(flags, send_chunk, lambda: None)


def answer(flags: Flags) -> None:
    from multiplexer.servers import BaseMultiplexerServer

    class Echo(BaseMultiplexerServer):
        def handle_message(self, mxmsg: Any) -> None:
            self.send_message(message=mxmsg.message, type=REPLY)

    server = connect(Echo, flags, ANSWERER)
    server.connect()
    ready.set()
    server.serve_forever()


def ask_in_turn(flags: Flags) -> float:
    from multiplexer.clients import SyncClient
    from multiplexer.threaded_client import ThreadedClient

    def ask() -> None:
        received[0] += client.query(PAYLOAD, REQUEST).message == PAYLOAD

    with connect(ThreadedClient if flags.threaded else SyncClient, flags, ASKER) as client:
        return measure(flags, ask, lambda: received[0])


async def ask_from_asyncio(flags: Flags) -> float:
    from multiplexer.aio import AsyncClient
    async with connect(AsyncClient, flags, ASKER) as client:
        return await ask_side_by_side(flags, lambda: client.query(PAYLOAD, REQUEST), "message")


async def answer_on_nats(flags: Flags) -> None:
    import nats

    async def echo(request: Any) -> None:
        await client.publish(request.reply, request.data)

    client = await nats.connect(f"nats://{flags.address}")
    await client.subscribe("echo", cb=echo)
    await client.flush()
    ready.set()
    await asyncio.Event().wait()


async def ask_on_nats(flags: Flags) -> float:
    import nats
    client = await nats.connect(f"nats://{flags.address}")
    try:
        return await ask_side_by_side(flags, lambda: client.request("echo", PAYLOAD, PATIENCE_SECONDS), "data")
    finally:
        await client.close()


# By workload and system: the child, and the side that measures.
SIDES: dict[tuple[str, str], tuple[Callable[[Flags], Any], Callable[[Flags], Any]]] = {
    ("events", "mxd"): (take_events, send_events),
    ("lists", "mxd"): (take_lists, send_lists),
    ("lists", "zeromq"): (take_from_zeromq, send_to_zeromq),
    ("queries", "mxd"): (answer, ask_in_turn),
    ("asyncio", "mxd"): (answer, ask_from_asyncio),
    ("asyncio", "nats"): (answer_on_nats, ask_on_nats),
}


def run(side: Callable[[Flags], Any], flags: Flags) -> Any:
    result = side(flags)
    if asyncio.iscoroutine(result) and flags.uvloop:
        import uvloop
        return uvloop.run(result)
    return asyncio.run(result) if asyncio.iscoroutine(result) else result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=sorted({workload for workload, _ in SIDES}))
    for name in "--system", "--address", "--consumer-address":
        parser.add_argument(name)
    for name in "--seconds", "--warmup":
        parser.add_argument(name, type=float, default=1)
    for name in "--no-shared-memory", "--threaded", "--uvloop":
        parser.add_argument(name, action="store_true")
    flags = parser.parse_known_args()[0]
    os.environ["MX_LOG_VERBOSITY"] = "DEBUG:ZERO,INFO:ZERO"
    other_side, this_side = SIDES[flags.workload, flags.system]
    child = forking.Process(target=run, args=(other_side, flags))
    child.start()
    try:
        while not ready.wait(0.1):
            if not child.is_alive():
                raise SystemExit("the other side did not start")
        print(json.dumps({"messages_per_second": run(this_side, flags)}))
    finally:
        child.kill()


if __name__ == "__main__":
    main()
