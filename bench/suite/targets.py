"""The project's speed targets, and the verdict of a set of results on each."""

from dataclasses import dataclass
from typing import Literal

from .catalogue import BUSY, BY_NAME, CIPHER, CONNECT, CPU, IDLE_RSS, P50, P99, RATE, RSS
from .results import Results

RIVALS = ("valkey", "zenoh", "zeromq")


@dataclass(frozen=True)
class Target:
    title: str
    workload: str
    case: str
    baseline: str | None  # None: the bound is on the figure itself.
    figure: str
    bound: float | None  # The least for a rate, else the most. None: no worse than the baseline's own spread.
    rivals: bool = False  # The case must also be ahead of Valkey, Zenoh and ZeroMQ, where they run the workload.
    every_peer: bool = False  # Or of every other broker that runs the workload.
    # The cipher's own cost is taken off the case's, or added to the baseline's.
    cipher: Literal["taken off", "added"] | None = None

    def to_lead(self) -> tuple[str, ...]:
        peers = tuple(case.name for case in BY_NAME[self.workload].cases
                      if case.name == case.system and case.system not in ("mxd", "relay"))
        return peers if self.every_peer else tuple(peer for peer in peers if self.rivals and peer in RIVALS)


TARGETS = (
    Target("100 B, 1→1: CPU against the best relay", "stream-100", "mxd-sleeping", "relay", CPU, 1.1),
    Target("1 KiB, 1→1: CPU against the best relay", "stream-1k", "mxd-sleeping", "relay", CPU, 1.05, every_peer=True),
    Target("64 KiB, 1→1: CPU against the best relay", "stream-64k", "mxd-sleeping", "relay", CPU, 1.05,
           every_peer=True),
    Target("100 B, 1→16: CPU against the best relay", "fan-out", "mxd-sleeping", "relay", CPU, 1.15),
    Target("Mixed feed: CPU against NATS", "mixed", "mxd-sleeping", "nats", CPU, 0.25),
    Target("TLS, 100 B: CPU less the cipher's, against plain", "tls-100", "tls", "plain", CPU, 1.25,
           cipher="taken off"),
    Target("TLS, 100 B: CPU against plain and the cipher", "tls-100", "tls", "plain", CPU, 1.25, cipher="added"),
    Target("TLS, 64 KiB: CPU less the cipher's, against plain", "tls-64k", "tls", "plain", CPU, 1.25,
           cipher="taken off"),
    Target("TLS, 64 KiB: CPU against plain and the cipher", "tls-64k", "tls", "plain", CPU, 1.25, cipher="added"),
    Target("100 B, 1→1: rate against NATS", "stream-100", "mxd", "nats", RATE, 7, rivals=True),
    Target("1 KiB, 1→1: rate against NATS", "stream-1k", "mxd", "nats", RATE, 3, rivals=True),
    Target("64 KiB, 1→1: rate against NATS", "stream-64k", "mxd", "nats", RATE, 2.5, rivals=True),
    Target("100 B, 1→16: rate against NATS", "fan-out", "mxd", "nats", RATE, 6, rivals=True),
    Target("64 askers: rate against NATS", "askers", "mxd", "nats", RATE, 2.5, rivals=True),
    Target("Round trip, polling: p50 against the polling relay", "round-trip", "mxd-polling", "relay-polling", P50,
           1.15, rivals=True),
    Target("Round trip, polling: p50 against NATS", "round-trip", "mxd-polling", "nats", P50, 0.4),
    Target("Idle connection: RSS", "idle", "mxd", None, IDLE_RSS, 1000, rivals=True),
    Target("Recurring keys, 10,000 patterns: CPU against no key", "keys", "mxd", "no-key", CPU, 2, rivals=True),
    Target("Crossing shards: CPU against staying on one", "shards", "across-cores", "same", CPU, 1.2),
    Target("One stalled consumer: the others' p50", "stalled", "mxd", "none", P50, None, rivals=True),
    Target("One stalled consumer: the others' p99", "stalled", "mxd", "none", P99, None, rivals=True),
    Target("Ten times the idle connections: CPU", "idle", "mxd", "tenth", CPU, 1.2, rivals=True),
    Target("Ten times the idle connections: time to connect all", "idle", "mxd", "tenth", CONNECT, 10 * 1.2,
           rivals=True),
    Target("Ten times the rules: CPU", "rules", "mxd", "tenth", CPU, 1.2),
    Target("SDK, unbatched: rate against libnats", "sdk-stream", "mxd", "nats", RATE, 2),
    Target("SDK, batched: rate against libnats", "sdk-stream", "batched", "nats", RATE, 5),
    Target("SDK query: p50 against a libnats request", "sdk-round-trip", "mxd", "nats", P50, 0.7),
    Target("SDK, unbatched: rate against the raw generator", "sdk-stream", "mxd", "raw", RATE, 0.5),
    Target("SDK, batched: rate against the raw generator", "sdk-stream", "batched", "raw", RATE, 0.6),
    Target("SDK, polled: rate against the raw generator", "sdk-stream", "polled", "raw", RATE, 0.65),
    Target("SDK, message objects: rate against the raw generator", "sdk-stream", "whole", "raw", RATE, 0.3),
    Target("SDK, four sending threads: rate against one", "sdk-stream", "senders", "mxd", RATE, 0.7),
    Target("SDK query: rate against the raw generator", "sdk-round-trip", "mxd", "raw", RATE, 0.6),
    Target("SDK, a polling `SyncClient`: rate against the raw generator", "sdk-round-trip", "sync", "raw", RATE, 0.9),
    Target("Shared memory, polled query: p50 against bare rings", "memory-round-trip", "polled", "rings", P50, 4),
    Target("Shared memory, 100 B: rate against bare rings", "memory-stream", "mxd", "rings", RATE, 0.5),
    Target("Shared memory, 100 B: rate against TCP", "memory-stream", "mxd", "tcp", RATE, 2),
    Target("Shared memory, 64 KiB: rate against TCP", "memory-64k", "mxd", "tcp", RATE, 2),
    Target("Shared memory, sleeping: p50 against TCP", "memory-round-trip", "sleeping", "sleeping-tcp", P50, 1),
    Target("Shared memory, beside 1,000 idle peers: p50 against none", "memory-round-trip", "crowd", "polled", P50,
           1.3),
    Target("Python, events: rate against `mx-multiplexer`", "python-events", "mxd", "multiplexer", RATE, 3),
    Target("Python, blocking queries: rate against `mx-multiplexer`", "python-queries", "mxd", "multiplexer", RATE, 2),
    Target("Python, `ThreadedClient`'s queries: rate against `mx-multiplexer`", "python-queries", "threaded",
           "their-threaded", RATE, 2),
    Target("Python, asyncio: rate against `mx-multiplexer`", "python-asyncio", "mxd", "multiplexer", RATE, 3),
    Target("Python, asyncio: rate against `nats-py`", "python-asyncio", "mxd", "nats", RATE, 3),
    Target("Python, lists: rate against pyzmq", "python-lists", "mxd", "zeromq", RATE, 3),
    Target("A scrape every 100 ms: CPU against none", "watched", "scraped", "plain", CPU, None),
    Target("Recording allowed but off: CPU against not allowed", "watched", "recording-off", "plain", CPU, None),
    Target("`OWNER`: CPU against `ANY`", "owner", "owner", "any", CPU, 1.2),
    Target("`latest`, with a reader that keeps up: CPU against plain", "fresh", "latest", "plain", CPU, 1.1),
    Target("`retain` over 10,000 keys: CPU against plain", "fresh", "retain", "plain", CPU, 2),
    Target("Ten times the keys that wait under `latest`: CPU", "replacing", "mxd", "tenth", CPU, 1.2),
    Target("Ten times the retained keys: RSS", "retained", "mxd", "tenth", RSS, 10),
    Target("A slow consumer's quotes: p99 of their age", "quotes", "slow", None, P99, 100_000),
    Target("Beside a slow consumer: the fast one's p50", "quotes", "fast", "alone", P50, None),
    Target("DPDK over memif: round trip p50 against io_uring, polling", "dpdk-round-trip", "dpdk", "kernel", P50, 0.15),
    Target("SDK over memif: query p50 against the raw generator", "dpdk-round-trip", "sdk", "dpdk", P50, 1.3),
    Target("DPDK over memif: busy time for 100 B against io_uring", "dpdk-stream", "dpdk", "kernel", BUSY, 0.9),
    Target("DPDK over memif: busy time for 1 KiB against io_uring", "dpdk-stream-1k", "dpdk", "kernel", BUSY, 1),
    Target("DPDK over memif: busy time for 100 B against a veth", "dpdk-stream", "dpdk", "veth", BUSY, 1 / 3),
    Target("DPDK over memif: busy time for 1 KiB against a veth", "dpdk-stream-1k", "dpdk", "veth", BUSY, 1 / 3),
)


@dataclass(frozen=True)
class Verdict:
    measured: float
    by_cpu: float | None  # The advantage in broker CPU for each message, where the generator held the rate down.
    generator_was_limit: bool
    spread: float | None
    leads: dict[str, float]  # How many times better than each rival.
    met: bool
    not_led: list[str]  # The rivals that keep a figure which reaches its bound from meeting the target.
    rivals_missing: bool  # The row asks for a lead over one that has no figures.
    near: bool  # The figure is closer to the bound than the baseline is to itself.


def lead(results: Results, workload: str, case: str, other: str, figure: str) -> float | None:
    return results.ratio(workload, *((case, other) if figure == RATE else (other, case)), figure)


def ratio_of(target: Target, baseline: str, results: Results) -> float | None:
    if target.cipher is None:
        return results.ratio(target.workload, target.case, baseline, target.figure)
    cost, plain, cipher = (results.median(target.workload, case, figure)
                           for case, figure in ((target.case, CPU), (baseline, CPU), (target.case, CIPHER)))
    if not (cost and plain and cipher):
        return None
    return cost / (plain + cipher) if target.cipher == "added" else max(cost - cipher, 0) / plain


def judge(target: Target, results: Results) -> Verdict | None:
    """None when the results lack what the target needs."""
    workload, case, figure = target.workload, target.case, target.figure
    limited = results.generator_was_limit(workload, case)
    spread = by_cpu = None
    if target.baseline is None:
        measured = results.median(workload, case, figure)
    else:
        measured = ratio_of(target, target.baseline, results)
        spread = results.spread(workload, target.baseline, figure)
        if limited and figure == RATE:
            by_cpu = lead(results, workload, "mxd-sleeping", target.baseline, CPU)
    if measured is None or (target.bound is None and spread is None):
        return None

    bound = target.bound if target.bound is not None else 1 + (spread or 0)
    # A rate that the generator held down is a lower bound, so it still counts when it is enough.
    margin = max(measured, by_cpu or 0) / bound if figure == RATE else bound / max(measured, 1e-9)
    leads = {rival: ahead for rival in target.to_lead()
             if (ahead := lead(results, workload, case, rival, figure)) is not None}
    near = target.bound is not None and spread is not None and max(margin, 1 / margin) < 1 + spread
    not_led = [rival for rival, ahead in leads.items() if margin >= 1 and ahead <= 1 + (spread or 0)]
    return Verdict(measured, by_cpu, limited, spread, leads, margin >= 1 and not not_led, not_led,
                   len(leads) < len(target.to_lead()), near)
