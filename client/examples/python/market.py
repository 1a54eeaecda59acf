"""The programs of ../market, for its rules and with its payloads. `scripts/demo market python` runs them all.

    python market.py feed|strategy|screen|late-joiner|gateway HOST:PORT...
"""

import asyncio
import random
import signal
import struct
import sys
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from multiplexer.aio import AsyncClient
from multiplexer.endpoints import Endpoint, parse_endpoint
from multiplexer.Multiplexer_pb2 import MultiplexerMessage
from multiplexer.mxclient import MultiplexerClientError
from multiplexer.servers import BaseMultiplexerServer
from multiplexer.threaded_client import ThreadedClient

# A real program imports these from what `mxcontrol generate_constants RULES --python FILE` writes.
FEED, STRATEGY, SCREEN, GATEWAY = 211, 212, 213, 214
QUOTE, ORDER, FILL = 211, 212, 213

SYMBOLS = 100
QUOTES_OF_A_SYMBOL = 2000  # the last is its close
ORDERS_OF_A_SYMBOL = 2
LAYOUT = struct.Struct("<qqq")


class Quote(NamedTuple):
    """The payload of a QUOTE, whose key is the symbol."""

    number: int = 0  # among its symbol's, from 1
    cents: int = 10_000
    sent_us: int = 0  # since 1970


def quote_in(payload: bytes) -> Quote:
    return Quote(*LAYOUT.unpack(payload))


def now_us() -> int:
    return time.time_ns() // 1000


def summary_of(board: dict[str, Quote]) -> str:
    return f"{len(board)} prices that add up to {sum(quote.cents for quote in board.values())}"


def say_ready(connections: int, brokers: list[Endpoint]) -> None:
    if connections < len(brokers):
        raise ConnectionError("cannot connect to every broker")
    print("ready", flush=True)


def feed(brokers: list[Endpoint]) -> None:
    """Publishes a round of quotes every millisecond. The SDK deals the symbols to the brokers, each in order."""
    board = {f"SYM{index}": Quote() for index in range(SYMBOLS)}
    with ThreadedClient(brokers, FEED) as client:
        say_ready(client.connections_count(), brokers)
        for number in range(1, QUOTES_OF_A_SYMBOL + 1):
            next_round = time.monotonic() + 0.001
            for symbol, last in board.items():
                board[symbol] = Quote(number, last.cents + random.randint(-2, 2), now_us())
                client.send_message(LAYOUT.pack(*board[symbol]), type=QUOTE, key=symbol)
            time.sleep(max(next_round - time.monotonic(), 0))
        if not client.flush_all():
            raise ConnectionError("not every quote was written")
    print(f"sent {SYMBOLS * QUOTES_OF_A_SYMBOL} quotes, closing on {summary_of(board)}")


def strategy(brokers: list[Endpoint]) -> None:
    """Sees every quote, and orders now and then. An order must not run twice, so it is asked at most once."""
    numbers: dict[str, int] = {}
    seen = missed = 0
    filled: list[bool] = []
    progress = threading.Semaphore(0)  # each close, and each order's end

    def on_outcome(result: MultiplexerMessage | Exception) -> None:
        # Without a reply it ran once or not at all. A real strategy would now ask the gateway which.
        filled.append(not isinstance(result, Exception))
        progress.release()

    def on_message(mxmsg: MultiplexerMessage) -> None:
        nonlocal seen, missed
        if mxmsg.type != QUOTE or mxmsg.retained:  # a retained quote may be hours old: nothing to trade on
            return
        number = quote_in(mxmsg.message).number
        seen += 1
        missed += number - numbers.get(mxmsg.key, 0) - 1
        numbers[mxmsg.key] = number
        if number % (QUOTES_OF_A_SYMBOL // ORDERS_OF_A_SYMBOL) == 0:
            client.query(f"{mxmsg.key} {number}", ORDER, callback=on_outcome, at_most_once=True)
        if number == QUOTES_OF_A_SYMBOL:
            progress.release()

    with ThreadedClient([], STRATEGY, on_message=on_message) as client:  # which uses `client`, so connect afterwards
        say_ready(client.connect_all(brokers), brokers)
        for _ in range(SYMBOLS * (1 + ORDERS_OF_A_SYMBOL)):
            progress.acquire()
    print(f"saw {seen} quotes and missed {missed}; {filled.count(True)} orders filled, {filled.count(False)} unknown")


async def screen(brokers: list[Endpoint]) -> None:
    """Takes 200 µs to draw a quote, which is far too slow for the feed. Under `latest` it still shows fresh prices."""
    board: dict[str, Quote] = {}
    ages_us: list[int] = []
    closed = 0
    async with await AsyncClient.create(brokers, SCREEN) as client:
        quotes = client.messages()
        say_ready(client.connections_count(), brokers)
        while closed < SYMBOLS:
            if (mxmsg := await anext(quotes)).type != QUOTE:
                continue
            quote = board[mxmsg.key] = quote_in(mxmsg.message)
            if not mxmsg.retained:  # or else it is the last session's
                ages_us.append(now_us() - quote.sent_us)
                time.sleep(0.0002)  # stands for the drawing, which keeps the loop busy
                closed += quote.number == QUOTES_OF_A_SYMBOL
    oldest_ms = sorted(ages_us)[len(ages_us) * 99 // 100] // 1000 + 1
    print(f"drew {len(ages_us)} quotes, 99% of them under {oldest_ms} ms old, and shows {summary_of(board)}")


def late_joiner(brokers: list[Endpoint]) -> None:
    """A screen that comes when the feed has gone. It gets each symbol's last quote, from whichever broker has it."""
    board: dict[str, Quote] = {}
    complete = threading.Event()

    def on_message(mxmsg: MultiplexerMessage) -> None:
        if mxmsg.type == QUOTE:
            board[mxmsg.key] = quote_in(mxmsg.message)

    with ThreadedClient(brokers, SCREEN, on_message=on_message, on_snapshot=complete.set) as client:
        say_ready(client.connections_count(), brokers)
        if not complete.wait(60):
            raise TimeoutError("the snapshot did not come")
    print(f"was given {summary_of(board)}")


class Gateway(BaseMultiplexerServer):
    def __init__(self, brokers: list[Endpoint]) -> None:
        super().__init__(brokers, GATEWAY)
        self.orders: set[bytes] = set()
        self.repeats = 0

    def handle_message(self, mxmsg: MultiplexerMessage) -> None:
        self.repeats += mxmsg.message in self.orders
        self.orders.add(mxmsg.message)
        self.send_message(message=mxmsg.message, type=FILL)


def gateway(brokers: list[Endpoint]) -> None:
    """Fills each order, and counts those that came twice. SIGTERM or SIGINT ends it."""
    server = Gateway(brokers)
    for number in signal.SIGTERM, signal.SIGINT:
        signal.signal(number, lambda *details: server.start_draining())
    server.connect()
    say_ready(server.conn.connections_count(), brokers)
    server.serve_forever()
    print(f"filled {len(server.orders)} orders, {server.repeats} of them twice")


ROLES: dict[str, Callable[[list[Endpoint]], None]] = {
    "feed": feed, "strategy": strategy, "screen": lambda brokers: asyncio.run(screen(brokers)),
    "late-joiner": late_joiner, "gateway": gateway,
}

if __name__ == "__main__":
    if len(sys.argv) < 3 or sys.argv[1] not in ROLES:
        sys.exit(__doc__)
    try:
        ROLES[sys.argv[1]]([parse_endpoint(each, 1980) for each in sys.argv[2:]])
    except (MultiplexerClientError, OSError, ValueError) as error:
        sys.exit(f"market.py: {error}")
