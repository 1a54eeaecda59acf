"""Results as Markdown, and their place in a page of the manual."""

import re
from collections.abc import Callable, Iterable, Sequence

from .catalogue import (BROKERS, BUFFER, BUSY, CIPHER, CONNECT, CPU, DELIVERIES, IDLE_RSS, P50, PERCENTILES, RATE, RSS,
                        SYSTEM_NAMES, TWIN, WORKLOADS, Workload)
from .results import Results
from .targets import TARGETS, Target, Verdict, judge

# Each figure's heading, and what to divide it by.
COLUMNS = {
    RATE: ("messages/s", 1),
    DELIVERIES: ("deliveries/s", 1),
    CPU: ("broker CPU, ns/message", 1),
    BUSY: ("shards busy, ns/message", 1),
    RSS: ("RSS, MiB", 1 << 20),
    IDLE_RSS: ("RSS, B/connection", 1),
    CIPHER: ("the cipher alone, ns/message", 1),
    BUFFER: ("buffer, KiB", 1 << 10),
    CONNECT: ("connecting all, s", 1),
} | {name: (name.replace("_us", ", µs"), 1) for name in PERCENTILES}

HEADLINES = (
    ("100 B events a second", "stream-100", RATE),
    ("1 KiB events a second", "stream-1k", RATE),
    ("64 KiB events a second", "stream-64k", RATE),
    ("events a second of a mixed feed, 16→8", "mixed", RATE),
    ("median round trip, µs", "round-trip", P50),
    ("memory for an idle connection, B", "idle", IDLE_RSS),
)

# What a program gets: a title and a figure; as "workload/case", mxd on shared memory and on TCP; another library.
PROGRAM_FIGURES = (
    ("C++, 100 B events a second", RATE, "memory-stream/mxd", "memory-stream/tcp", "sdk-stream/nats", "libnats"),
    ("C++, median blocking query, µs", P50, "memory-round-trip/mxd", "sdk-round-trip/mxd", "sdk-round-trip/nats",
     "libnats"),
    ("C++, median polled query, µs", P50, "memory-round-trip/polled", "sdk-round-trip/polled", "", ""),
    ("Python, events a second to a callback", RATE, "python-events/mxd", "python-events/tcp",
     "python-events/multiplexer", "`mx-multiplexer`"),
    ("Python, events a second in lists", RATE, "python-lists/mxd", "python-lists/tcp", "python-lists/zeromq", "pyzmq"),
    ("Python, blocking queries a second", RATE, "python-queries/mxd", "python-queries/tcp",
     "python-queries/multiplexer", "`mx-multiplexer`"),
    ("Python, asyncio queries a second", RATE, "python-asyncio/mxd", "python-asyncio/tcp", "python-asyncio/nats",
     "`nats-py`"),
)

TARGETS_LEGEND = """\
- A figure with × is a ratio of medians. mxd's CPU time is compared with `--busy-poll 0`.
- **Spread** is how far the row's baseline differs from itself. It runs twice in each round, and this is the median of
  the differences. A difference within the spread is none; "unchanged" means no worse than that.
- **Where the generator was the limit**, a rate is only a lower bound, so its row also compares the brokers' CPU time
  for each message. Either may meet the target.
- **Lead over** is how many times better mxd's figure is than that system's. A row is met only if every lead exceeds
  the spread."""

ENVELOPE_BYTES = 36  # Frame header, id, sender, type, and the payload's tag and length.
NIC_BYTES_PER_SECOND = 100e9 / 8 * 1448 / 1538  # TCP payload at an MTU of 1500.


def number(value: float) -> str:
    """To three significant digits."""
    value = float(f"{value:.3g}")
    if value >= 1e6:
        return f"{number(value / 1e6)} M"
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def as_text(text: str) -> str:
    """Keeps another program's words inside one table cell, and out of the markup."""
    return re.sub(r"[\\`*_|<\[]", r"\\\g<0>", "".join(each if each.isprintable() else " " for each in text))


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([f"| {' | '.join(headings)} |", "|" + "---|" * len(headings), *lines]) if lines else ""


def answer(verdict: Verdict) -> str:
    if verdict.not_led:
        return f"reached, but **no lead** over {' or '.join(SYSTEM_NAMES[rival] for rival in verdict.not_led)}"
    word = "**no**" if not verdict.met else "a rival was not measured" if verdict.rivals_missing else "yes"
    return word + (", within the spread" if verdict.near else "")


def target_row(target: Target, verdict: Verdict) -> list[str]:
    unit = "×" if target.baseline else " µs" if target.figure in PERCENTILES else " B"
    sign = "≥" if target.figure == RATE else "≤"
    goal = "unchanged" if target.bound is None else f"{sign} {round(target.bound, 3):,g}{unit}"
    return [
        target.title,
        goal,
        number(verdict.measured) + unit + (f"; {number(verdict.by_cpu)}× by CPU" if verdict.by_cpu else ""),
        answer(verdict),
        "yes" if verdict.generator_was_limit else "no",
        "" if verdict.spread is None else f"{verdict.spread:.0%}",
        ", ".join(f"{SYSTEM_NAMES[rival]} {number(ahead)}×" for rival, ahead in verdict.leads.items()),
    ]


def targets_table(results: Results) -> str:
    rows = []
    for target in TARGETS:
        if verdict := judge(target, results):
            rows.append(target_row(target, verdict))
        elif any(f"{target.workload}/{case}" in results.failures
                 for case in (target.case, target.baseline, f"{target.baseline}{TWIN}")):
            rows.append([target.title, "", "a run failed", "**no**", "", "", ""])
    return table(["", "target", "measured", "met", "generator was the limit", "spread", "lead over"], rows)


def workload_table(workload: Workload, results: Results) -> str:
    figures = (*workload.figures, *(figure for figure in (CIPHER, BUFFER) if any(
        results.values(workload.name, case.name, figure) for case in workload.cases)))
    rows = []
    for case in workload.cases:
        key = f"{workload.name}/{case.name}"
        if key in results.failures:
            rows.append([case.label, f"failed: {as_text(results.failures[key])}"] + [""] * (len(figures) - 1))
        elif key in results.runs:
            mark = " †" if results.generator_was_limit(workload.name, case.name) else ""
            medians = [(results.median(workload.name, case.name, figure), figure) for figure in figures]
            rows.append([case.label + mark,
                         *("" if value is None else number(value / COLUMNS[figure][1]) for value, figure in medians)])
    return table(["", *(COLUMNS[figure][0] for figure in figures)], rows)


def workload_tables(results: Results) -> str:
    parts = [f"### {workload.title} (`{workload.name}`)\n\n{text}"
             for workload in WORKLOADS if (text := workload_table(workload, results))]
    return "\n\n".join(["Medians. † marks a case in which the generator was the limit.", *parts]) if parts else ""


def estimate_table(results: Results) -> str:
    """Cores divided by the cost of a message that crosses shards, and at most what the NIC carries."""
    crossing = results.ratio("shards", "across-cores", "same", CPU)
    rows = []
    for workload, title, size in (("stream-100", "100 B", 100), ("stream-1k", "1 KiB", 1024),
                                  ("stream-64k", "64 KiB", 65536)):
        if crossing and (cost := results.median(workload, "mxd-sleeping", CPU)):
            per_core, nic = 1e9 / (cost * crossing), NIC_BYTES_PER_SECOND / (size + ENVELOPE_BYTES)
            totals = [number(cores * per_core) if cores * per_core < nic else "the NIC's" for cores in (8, 16, 32)]
            rows.append([title, f"{number(cost)} × {number(crossing)}", number(per_core), number(nic), *totals])
    return table(["estimate", "ns × crossing", "messages/s a core", "the NIC's limit", "8 cores", "16 cores",
                  "32 cores"], rows)


def programs_table(results: Results) -> str:
    def cell(key: str, figure: str, suffix: str = "") -> str:
        workload, _, case = key.partition("/")
        median = results.median(workload, case, figure)
        return "" if median is None else number(median) + suffix

    rows = [[title, cell(memory, figure), cell(tcp, figure), cell(other, figure, f" with {name}")]
            for title, figure, memory, tcp, other, name in PROGRAM_FIGURES]
    return table(["", "shared memory", "TCP", "for comparison"], (row for row in rows if any(row[1:])))


def headline_table(results: Results) -> str:
    systems = [system for system in BROKERS
               if any(results.values(workload, system, figure) for _, workload, figure in HEADLINES)]
    rows = []
    for title, workload, figure in HEADLINES:
        medians = [results.median(workload, system, figure) for system in systems]
        if any(medians):
            rows.append([title, *("" if median is None else number(median) for median in medians)])
    return table(["", *(SYSTEM_NAMES[system] for system in systems)], rows)


def setup_table(results: Results) -> str:
    return table(["", ""], ([name, as_text(text)] for name, text in results.setup.items()))


Sections = dict[str, Callable[[Results], str]]

# What --publish writes. The manual gets figures only: targets and verdicts are for the report.
PAGES: dict[str, Sections] = {
    "README.md": {"programs": programs_table, "headline": headline_table},
    "docs/performance.md": {"programs": programs_table, "headline": headline_table, "setup": setup_table},
    "docs/figures.md": {"workloads": workload_tables, "estimate": estimate_table},
}


def report(results: Results) -> str:
    parts = [write(results) for write in (setup_table, workload_tables, estimate_table)]
    if targets := targets_table(results):
        parts += ["### Targets", targets, TARGETS_LEGEND]
    return "\n\n".join(filter(None, parts))


def rewrite(page: str, sections: Sections, results: Results) -> str:
    """Replaces what stands between `<!-- bench:NAME -->` and `<!-- /bench -->`, for each section."""
    for name, write in sections.items():
        before, opening, rest = page.partition(f"<!-- bench:{name} -->")
        _, closing, after = rest.partition("<!-- /bench -->")
        if not closing:
            raise ValueError(f"the page has no <!-- bench:{name} --> followed by <!-- /bench -->")
        page = f"{before}{opening}\n\n{write(results)}\n\n{closing}{after}"
    return page
