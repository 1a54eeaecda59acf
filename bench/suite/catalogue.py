"""Every workload of the suite, as the flags of a broker and of mxbench."""

from dataclasses import dataclass, replace

SYSTEM_NAMES = {"mxd": "mxd", "multiplexer": "Multiplexer", "nats": "NATS", "valkey": "Valkey", "zenoh": "Zenoh",
                "zeromq": "ZeroMQ", "relay": "byte relay"}
BROKERS = tuple(system for system in SYSTEM_NAMES if system != "relay")
TWIN = "-again"

# Figures, named as in mxbench's JSON.
RATE = "messages_per_second"
DELIVERIES = "deliveries_per_second"
CPU = "broker_cpu_ns_per_message"
BUSY = "broker_busy_ns_per_message"
RSS = "broker_rss_bytes"
IDLE_RSS = "rss_bytes_per_idle_connection"
CONNECT = "idle_connect_seconds"
P50 = "p50_us"
P99 = "p99_us"
PERCENTILES = (P50, "p90_us", P99, "p99.9_us", "p99.99_us")
# And those that the suite adds.
CIPHER = "cipher_ns_per_message"
BUFFER = "relay_buffer_bytes"


@dataclass(frozen=True)
class Case:
    """One system, set up one way."""

    name: str
    label: str
    system: str = "mxd"
    load: str = ""  # More flags for mxbench.
    broker: str = ""  # More flags for the broker.
    baseline: bool = False  # Runs twice a round, which shows how far a thing differs from itself.
    raw: bool = False  # Leaves out the workload's --library.
    their_package: bool = False  # In a Python workload, `multiplexer` is the Multiplexer's own.
    offered: int = 0  # Messages a second.
    # The rest is for mxd, and some of it for the Multiplexer.
    shards: int = 1
    second_core: bool = False  # The second shard runs on another core than the first.
    extra_types: int = 0
    scraped: bool = False
    tls: bool = False
    memif: bool = False  # For the relay, this means the bare forwarder.
    veth: bool = False
    # For the relay: the buffer sizes to try before the first round. The cheapest is kept.
    buffers: tuple[int, ...] = ()

    @property
    def needs_multiplexer(self) -> bool:
        return self.system == "multiplexer" or self.their_package


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    load: str  # mxbench's command and flags.
    figures: tuple[str, ...]  # The columns of its table.
    cases: tuple[Case, ...]
    length: float = 1  # In units of --seconds.
    python: bool = False  # `load` is for bench/python/load.py.

    def cases_with_twins(self) -> tuple[Case, ...]:
        return self.cases + tuple(replace(case, name=case.name + TWIN) for case in self.cases if case.baseline)


def peer(system: str, load: str = "", baseline: bool = False) -> Case:
    return Case(system, SYSTEM_NAMES[system], system, load, baseline=baseline)


# The CPU time of a broker that polls says nothing, so costs are compared with polling off.
NO_POLLING = "--busy-poll 0"
MXD = peer("mxd")
MXD_SLEEPING = Case("mxd-sleeping", "mxd, `--busy-poll 0`", broker=NO_POLLING)
MXD_POLLING = Case("mxd-polling", "mxd, `--busy-poll always`", broker="--busy-poll always")
NATS, VALKEY, ZENOH, ZEROMQ, RELAY = map(peer, ("nats", "valkey", "zenoh", "zeromq", "relay"))
NATS_BASELINE = peer("nats", baseline=True)
RELAY_POLLING = Case("relay-polling", "byte relay, polling", "relay", broker="--spin", baseline=True)
CONTEST = (MXD, MXD_SLEEPING, NATS_BASELINE, VALKEY, ZENOH, ZEROMQ)
# No stream has more than 512 KiB in flight.
BEST_RELAY = replace(RELAY, baseline=True, buffers=tuple(kib << 10 for kib in (16, 32, 64, 128, 256, 512)))
STREAM_CONTEST = (*CONTEST, BEST_RELAY)
# The relay carries bare payloads. This one shows how much of mxd's distance from it is the envelope's bytes.
SMALL_STREAM_CONTEST = (*STREAM_CONTEST, replace(
    BEST_RELAY, name="relay-framed", label="byte relay, 135 B like mxd's frames", baseline=False,
    load=f"--size 135 --window {(512 << 10) // 100}"))

BARE_RINGS = Case("rings", "bare rings through a relay", "relay", "--rings", "--rings", baseline=True, raw=True)
MEMORY_STREAMS = (
    Case("mxd", "`ThreadedClient`, shared memory"),
    Case("polled", "`PolledClient`, shared memory", load="--client polled"),
    Case("tcp", "`ThreadedClient`, TCP", load="--no-shared-memory", baseline=True),
    BARE_RINGS,
)

OVER_TCP = "--library --no-shared-memory"
OFFERED_RATES = (10_000, 100_000, 250_000, 500_000, *(1_000_000 << power for power in range(6)))
MANY_PATTERNS = "--keys 10000 --patterns 10000"
COSTS = (RATE, CPU, RSS)
LATENCIES = (*PERCENTILES, CPU, RSS)


def costed(name: str, label: str, load: str = "", broker: str = "", baseline: bool = False) -> Case:
    return Case(name, label, load=load, broker=f"{NO_POLLING} {broker}", baseline=baseline)


def with_and_without_tls(name: str, title: str, load: str, figures: tuple[str, ...]) -> Workload:
    return Workload(name, title, load, figures, (
        costed("plain", "plain", baseline=True),
        replace(costed("tls", "TLS 1.3"), tls=True),
    ))


def with_and_without_dpdk(name: str, title: str, load: str, forwarded: str, figures: tuple[str, ...]) -> Workload:
    """`forwarded` is the same load as flags of `mxbench memif-forwarder`."""
    return Workload(name, title, load, figures, (
        replace(MXD_POLLING, name="kernel", label="io_uring on loopback, polling", baseline=True),
        replace(MXD_POLLING, name="veth", label="io_uring over a veth, no offloads, polling", veth=True, baseline=True),
        replace(MXD_POLLING, name="dpdk", label="DPDK over memif, polling", memif=True, baseline=True),
        replace(MXD_POLLING, name="sdk", label="the same, with `PolledClient`s", load="--library --client polled",
                memif=True),
        Case("forwarder", "bare memif forwarder", "relay", forwarded, memif=True),
    ))


def in_python(load: str, title: str, *cases: Case) -> Workload:
    return Workload(f"python-{load}", f"Python, {title}", load, (RATE,), cases, length=2, python=True)


OUR_PACKAGE = (Case("mxd", "`mxd`"), Case("tcp", "`mxd`, on TCP", load="--no-shared-memory"))
THEIR_PACKAGE = Case("multiplexer", "`mx-multiplexer`", "multiplexer", baseline=True, their_package=True)
BOTH_PACKAGES = (*OUR_PACKAGE, THEIR_PACKAGE, Case("theirs-on-mxd", "`mx-multiplexer` through mxd", their_package=True))
PYTHON_WORKLOADS = (
    in_python("events", "100 B events to `on_message`", *BOTH_PACKAGES),
    in_python("queries", "blocking queries", *BOTH_PACKAGES,
              Case("threaded", "`mxd`, `ThreadedClient`", load="--threaded"),
              replace(THEIR_PACKAGE, name="their-threaded", label="`mx-multiplexer`, `ThreadedClient`",
                      load="--threaded")),
    in_python("asyncio", "asyncio with 64 queries in flight", *BOTH_PACKAGES,
              Case("uvloop", "`mxd`, on uvloop", load="--uvloop"), Case("nats", "`nats-py`", "nats", baseline=True)),
    in_python("lists", "100 B events, a list at a time", *OUR_PACKAGE,
              Case("zeromq", "pyzmq through its proxy, one at a time", "zeromq", baseline=True)),
)

# The Multiplexer runs whatever NATS does, and these cases of mxd too. It has no TLS, DPDK, polling or `OWNER`.
ALSO_FOR_MULTIPLEXER = {"keys": ("no-key", "new-keys"), "rules": ("mxd",), "shards": ("same", "across-cores"),
                        "turn": ("shards-8",), "sdk-stream": ("batched", "confirmed"), "owner": ("any",),
                        "watched": ("plain", "scraped", "recording-on")}


def beside_multiplexer(workload: Workload) -> Workload:
    name = SYSTEM_NAMES["multiplexer"]
    added = []
    for case in workload.cases:
        if case.name == "nats":
            label = name + case.label.removeprefix("NATS").replace("wildcards", "patterns")
            label = f"{name}, SDK" if "--library" in workload.load else label
            added.append(Case("multiplexer", label, "multiplexer", case.load))
        elif case.name in ALSO_FOR_MULTIPLEXER.get(workload.name, ()):
            added.append(replace(case, name=f"multiplexer-{case.name}".removesuffix("-mxd"), system="multiplexer",
                                 label=f"{name}, {case.label.removeprefix('mxd, ')}",
                                 broker=case.broker.removeprefix(NO_POLLING), baseline=False))
    return replace(workload, cases=(*workload.cases, *added))


WORKLOADS = tuple(beside_multiplexer(workload) for workload in (
    Workload("stream-100", "100 B, 1→1", "stream", COSTS, SMALL_STREAM_CONTEST),
    Workload("stream-1k", "1 KiB, 1→1", "stream --size 1024", COSTS, STREAM_CONTEST),
    Workload("stream-64k", "64 KiB, 1→1", "stream --size 65536", COSTS, STREAM_CONTEST),
    Workload("fan-out", "100 B, 1→16", "stream --consumers 16", (DELIVERIES, CPU, RSS), SMALL_STREAM_CONTEST),
    Workload("mixed", "Mixed feed, 16→8", "mixed", (RATE, DELIVERIES, CPU, RSS), CONTEST, length=2),
    Workload("any", "100 B, to any of 16", "stream --consumers 16 --whom any", COSTS, (MXD, NATS, ZEROMQ)),
    Workload("askers", "64 askers, one answerer", "round-trip --askers 64", (RATE, P50, P99, CPU, RSS), CONTEST),
    Workload("round-trip", "Round trip, one asker", "round-trip", LATENCIES,
             (MXD, MXD_POLLING, NATS_BASELINE, VALKEY, ZENOH, ZEROMQ, RELAY, RELAY_POLLING)),
    Workload("busy-poll", "Round trip by `--busy-poll`", "round-trip", (P50, P99, CPU), tuple(
        Case(f"spin-{time}", f"{time} µs", broker=f"--busy-poll {time}") for time in (0, 5, 15, 50, 200))),
    Workload("paced", "One way at 20,000 messages a second", "stream --rate 20000", LATENCIES,
             (MXD, MXD_POLLING, NATS, VALKEY, ZENOH, ZEROMQ, RELAY), length=2),
    Workload("load", "One way, by the rate offered", "stream --stop-when-behind", (RATE, P50, P99, "p99.9_us"), tuple(
        Case(f"{system}-{rate}", f"{SYSTEM_NAMES[system]}, {rate:,} a second", system, f"--rate {rate}", offered=rate)
        for system in BROKERS for rate in OFFERED_RATES)),
    Workload("keys", "Keys against patterns", "stream", COSTS, (
        costed("no-key", "mxd, no key", baseline=True),
        costed("one-pattern", "mxd, 10,000 keys, 1 pattern", "--keys 10000 --patterns 1"),
        costed("mxd", "mxd, 10,000 keys, 10,000 patterns", MANY_PATTERNS),
        costed("new-keys", "mxd, ever-new keys, 10,000 patterns", "--new-keys --patterns 10000"),
        Case("nats", "NATS, 10,000 keys, 10,000 wildcards", "nats", MANY_PATTERNS),
        # Valkey tries every pattern on every message, so a full window would take seconds to drain.
        Case("valkey", "Valkey, 10,000 keys, 10,000 globs, 64 in flight", "valkey", f"{MANY_PATTERNS} --window 64"),
        # Zenoh tries every wildcard on every key as they are declared, which takes it half a minute for 10,000.
        Case("zenoh", "Zenoh, 10,000 declared keys, only 100 wildcards", "zenoh", "--keys 10000 --patterns 100"),
        Case("zeromq", "ZeroMQ, 10,000 keys, 10,000 prefixes", "zeromq", MANY_PATTERNS),
    )),
    Workload("idle", "100 B, 1→1, beside 10,000 idle connections", "stream", (IDLE_RSS, CONNECT, *COSTS), (
        costed("tenth", "mxd, only 1,000", "--idle 1000", baseline=True),
        costed("mxd", "mxd", "--idle 10000"),
        *(peer(system, "--idle 10000") for system in ("nats", "valkey", "zenoh", "zeromq")),
    )),
    Workload("rules", "100 B, 1→1, each message of another type", "stream", COSTS, (
        replace(costed("tenth", "1,000 types", "--types 1000", baseline=True), extra_types=1000),
        replace(costed("mxd", "10,000 types", "--types 10000"), extra_types=10000),
    )),
    Workload("stalled", "1 KiB at 2,000 a second to nine consumers, beside a stalled one",
             "stream --size 1024 --rate 2000 --consumers 9", (P50, "p90_us", P99, CPU, RSS), (
                 Case("none", "mxd, without the stalled one", load="--stalled 0", baseline=True),
                 *(peer(system, "--stalled 1") for system in ("mxd", "nats", "valkey", "zeromq")),
             ), length=3),
    # Connections are dealt round robin, so one spacer puts the consumer on the producer's shard.
    Workload("shards", "100 B, 1→1, two shards", "stream", COSTS, (
        replace(costed("same", "both on one shard", "--spacers 1", baseline=True), shards=2),
        replace(costed("across", "across shards on one core"), shards=2),
        replace(costed("across-cores", "across shards on two cores"), shards=2, second_core=True),
    )),
    Workload("turn", "Round trip on one shard among many", "round-trip", (P50, BUSY, CPU, RSS), tuple(
        replace(costed(f"shards-{count}", f"{count} shards", f"--spacers {count - 1}"), shards=count)
        for count in (2, 8, 32))),
    Workload("sdk-stream", "100 B, library to library on TCP", f"stream {OVER_TCP}", COSTS, (
        Case("mxd", "SDK", baseline=True),
        Case("raw", "the raw generator", raw=True, baseline=True),
        Case("polled", "SDK, `PolledClient`", load="--client polled"),
        Case("senders", "SDK, four sending threads", load="--senders 4"),
        Case("whole", "SDK, with `MultiplexerMessage` objects", load="--whole-messages"),
        Case("batched", "SDK, batched", load="--batch"),
        Case("confirmed", "SDK, batched and confirmed", load="--batch --confirm"),
        Case("nats", "libnats", "nats", baseline=True),
    )),
    Workload("sdk-round-trip", "Round trip, library to library on TCP", f"round-trip {OVER_TCP}", (RATE, *LATENCIES), (
        Case("mxd", "SDK"),
        Case("raw", "the raw generator", raw=True, baseline=True),
        Case("polled", "SDK, `PolledClient`", load="--client polled"),
        Case("sync", "SDK, a polling `SyncClient`", load="--client sync"),
        Case("nats", "libnats", "nats", baseline=True),
    )),
    Workload("memory-stream", "100 B, library to library on one host", "stream --library", (RATE, CPU), MEMORY_STREAMS),
    Workload("memory-64k", "64 KiB, library to library on one host", "stream --library --size 65536", (RATE, CPU),
             MEMORY_STREAMS),
    Workload("memory-round-trip", "Round trip, library to library on one host", "round-trip --library", PERCENTILES, (
        Case("polled", "`PolledClient`, shared memory", load="--client polled", baseline=True),
        Case("paced", "the same, at 25,000 a second", load="--client polled --rate 25000"),
        Case("crowd", "the same, beside 1,000 idle peers", load="--client polled --idle 1000"),
        Case("mxd", "`ThreadedClient`, shared memory"),
        costed("sleeping", "the same, `--busy-poll 0`"),
        costed("sleeping-tcp", "`ThreadedClient`, TCP, `--busy-poll 0`", "--no-shared-memory", baseline=True),
        BARE_RINGS,
    )),
    Workload("watched", "100 B, 1→1, monitored and recorded", "stream", COSTS, (
        costed("plain", "plain", baseline=True),
        replace(costed("scraped", "`/metrics` scraped every 100 ms"), scraped=True),
        costed("recording-off", "recording allowed, and off", broker="--recording-dir . --allow-tap"),
        costed("recording-on", "recording every message", broker="--record bench.rec"),
    )),
    with_and_without_tls("tls-100", "TLS, 100 B, 1→1", "stream", COSTS),
    with_and_without_tls("tls-64k", "TLS, 64 KiB, 1→1", "stream --size 65536", COSTS),
    with_and_without_tls("tls-round-trip", "TLS, round trip", "round-trip", (P50, P99, CPU, RSS)),
    Workload("owner", "100 B with 10,000 keys, to one of 16", "stream --consumers 16 --keys 10000", COSTS, (
        costed("any", "`ANY`", "--whom any", baseline=True),
        costed("owner", "`OWNER`", "--whom owner"),
    )),
    # With more keys than messages in flight, a reader that keeps up has nothing replaced.
    Workload("fresh", "100 B with 10,000 keys, 1→1, kept fresh", "stream --keys 10000", COSTS, (
        costed("plain", "plain", baseline=True),
        costed("latest", "`latest`", "--fresh latest"),
        costed("retain", "`retain`", "--fresh retain"),
    )),
    Workload("replacing", "100 B under `latest`, to a reader and a stalled one", "stream --fresh latest --stalled 1",
             COSTS, (
                 costed("tenth", "1,000 keys wait", "--keys 1000", baseline=True),
                 costed("mxd", "10,000 keys wait", "--keys 10000"),
                 costed("tenfold", "100,000 keys wait", "--keys 100000"),
             )),
    Workload("retained", "100 B, 1→1, many keys retained", "stream --fresh retain", COSTS, (
        costed("tenth", "100,000 keys", "--keys 100000", baseline=True),
        costed("mxd", "1,000,000 keys", "--keys 1000000"),
    )),
    Workload("quotes", "200,000 quotes a second over 100 keys under `latest`, SDK to SDK", "quotes",
             (DELIVERIES, P50, "p90_us", P99), (
                 Case("slow", "a consumer that takes 200 µs for each"),
                 Case("slow-tcp", "the same on TCP", load="--no-shared-memory"),
                 Case("fast", "a fast consumer beside it", load="--fast"),
                 Case("alone", "the fast consumer alone", load="--fast --work 0", baseline=True),
             ), length=2),
    with_and_without_dpdk("dpdk-stream", "DPDK, 100 B, 1→1", "stream", "--size 135", (RATE, BUSY)),
    with_and_without_dpdk("dpdk-stream-1k", "DPDK, 1 KiB, 1→1", "stream --size 1024", "--size 1060", (RATE, BUSY)),
    with_and_without_dpdk("dpdk-round-trip", "DPDK, round trip", "round-trip", "--size 135 --round-trips", PERCENTILES),
)) + PYTHON_WORKLOADS

BY_NAME = {workload.name: workload for workload in WORKLOADS}
