"""The DPDK transport's own figures: beside idle connections, under packet loss, and its cycles by stage."""

import argparse
import json
import os
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from .brokers import BenchError, Launch, Setup, await_serving, output_of, pinned, serving
from .catalogue import MXD_POLLING, P50, RATE, Workload
from .runner import run_case
from .tables import table

ROOT = Path(__file__).resolve().parents[2]
Run = Callable[[], dict[str, float]]


@dataclass(frozen=True)
class Comparison:
    name: str
    title: str
    figure: str
    subject: Run
    baseline: Run


def run_in_this_namespace(setup: Setup, load: str, seconds: float) -> str:
    """Runs mxbench on the kernel's TCP against a broker on the link that in-dpdk-namespace made."""
    with tempfile.TemporaryDirectory(prefix="mxbench-") as name:
        rules, port, log = (Path(name) / file for file in ("rules", "port", "log"))
        rules.write_text(output_of([str(setup.mxbench), "rules"]))
        launch = Launch([str(setup.mxd), *shlex.split(os.environ["MXD_ARGS"]), "--rules", str(rules), "--port-file",
                         str(port), "--address", os.environ["MXD_HOST"] + ":0", "--busy-poll", "always"],
                        lambda: ["--address", port.read_text().strip()])
        with log.open("wb") as sink, subprocess.Popen(pinned({setup.broker_cpu}, launch.command), stderr=sink) as mxd:
            try:
                command = [str(setup.mxbench), *shlex.split(load), *await_serving(launch, mxd, log), "--json",
                           "--seconds", str(seconds)]
                return output_of(pinned({setup.generator_cpu}, command), timeout=2 * seconds + 120)
            finally:
                mxd.kill()


def over_veth(loss: int | None, load: str) -> dict[str, float]:
    namespace = [str(ROOT / "scripts/in-dpdk-namespace"), *([] if loss is None else ["--loss", str(loss)])]
    output = output_of([*namespace, str(ROOT / "scripts/bench-dpdk"), *sys.argv[1:], "--inside", load], timeout=600)
    figures: dict[str, float] = json.loads(output)
    return figures


def comparisons(setup: Setup, seconds: float) -> list[Comparison]:
    def over_memif(load: str) -> Run:
        return partial(run_case, setup, Workload("dpdk", "", load, (), ()), replace(MXD_POLLING, memif=True), seconds)

    def with_loss(name: str, size: str, load: str) -> Comparison:
        return Comparison(name, f"af_packet: {size} events a second, 1% loss each way against none", RATE,
                          partial(over_veth, 1, load), partial(over_veth, 0, load))

    trip, idle = "round-trip", "round-trip --idle 10000"
    return [
        Comparison("idle", "memif: median round trip, µs, 10,000 idle connections against none", P50,
                   over_memif(idle), over_memif(trip)),
        Comparison("idle-veth", "af_packet: median round trip, µs, 10,000 idle connections against none", P50,
                   partial(over_veth, None, idle), partial(over_veth, None, trip)),
        with_loss("loss", "100 B", "stream"),
        with_loss("loss-64k", "64 KiB", "stream --size 65536"),
    ]


def measure(comparison: Comparison, rounds: int) -> str:
    runs: list[tuple[Run, list[float]]] = [(comparison.subject, []), (comparison.baseline, [])]
    for number in range(rounds):
        for run, figures in runs if number % 2 == 0 else reversed(runs):
            figures.append(run()[comparison.figure])
    subject, baseline = (statistics.median(figures) for _, figures in runs)
    shown = (f"{median:,.0f}" if median >= 1000 else f"{median:.1f}" for median in (subject, baseline))
    return f"| {comparison.title} | {' | '.join(shown)} | {subject / baseline:.3f} |"


def cycles_by_stage(setup: Setup, load: str, seconds: float) -> dict[str, float]:
    """For each packet received over memif, as the broker's own samples have them."""
    with serving(setup, Workload("dpdk", "", load, (), ()), replace(MXD_POLLING, memif=True)) as flags:
        command = [str(setup.mxbench), *shlex.split(load), *flags, "--seconds", str(seconds)]
        output_of(pinned({setup.generator_cpu}, command), timeout=2 * seconds + 120)
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{flags[flags.index('--monitor-address') + 1]}/metrics", timeout=10) as answer:
            metrics = answer.read().decode()
    packets = sum(map(float, re.findall(r"^mx_dpdk_sampled_packets_total\S* (\S+)", metrics, re.MULTILINE)))
    if packets == 0:
        raise BenchError("the broker sampled no packet")
    stages = re.findall(r'^mx_dpdk_sampled_cycles_total\S*stage="(\w+)"\S* (\S+)', metrics, re.MULTILINE)
    return {stage: float(cycles) / packets for stage, cycles in stages}


def stages_table(setup: Setup, rounds: int, seconds: float) -> str:
    loads = {"100 B": "stream", "1 KiB": "stream --size 1024", "100 B, 1→16": "stream --consumers 16",
             "round trip": "round-trip"}
    runs = [{name: cycles_by_stage(setup, load, seconds) for name, load in loads.items()} for _ in range(rounds)]
    rows = ([stage, *(f"{statistics.median(run[name][stage] for run in runs):,.0f}" for name in loads)]
            for stage in runs[0]["100 B"])
    return table(["cycles for each packet received", *loads], rows)


def main() -> None:
    cpus = sorted(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(prog="scripts/bench-dpdk", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="the comparisons to run, or `stages` (all)")
    parser.add_argument("--rounds", type=int, default=7, help="runs of each side, interleaved (7)")
    parser.add_argument("--seconds", type=float, default=1, help="the length of a run (1)")
    parser.add_argument("--mxd", type=Path, default=ROOT / "build/bin/mxd")
    parser.add_argument("--mxbench", type=Path, default=ROOT / "build/bin/mxbench")
    parser.add_argument("--inside", help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if len(cpus) < 2 or flags.rounds < 1:
        parser.error("it takes two CPUs and at least one round")
    setup = Setup(flags.mxbench.resolve(), flags.mxd.resolve(), [], cpus[-2], cpus[-1], cpus[-1])
    known = {comparison.name: comparison for comparison in comparisons(setup, flags.seconds)}
    if not set(flags.names) <= {*known, "stages"}:
        parser.error(f"the names are {', '.join(known)} and stages")
    try:
        if flags.inside:
            print(run_in_this_namespace(setup, flags.inside, flags.seconds))
            return
        if chosen := [name for name in flags.names or known if name in known]:
            print("| comparison | first | second | ratio |\n|---|---|---|---|")
        for name in chosen:
            print(measure(known[name], flags.rounds), flush=True)
        if "stages" in (flags.names or ["stages"]):
            print("\n" + stages_table(setup, flags.rounds, flags.seconds))
    except (BenchError, OSError) as error:
        sys.exit(f"bench-dpdk: {error}")


if __name__ == "__main__":
    main()
