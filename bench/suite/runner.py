"""Runs the chosen cases, interleaved, and shows how far it is."""

import json
import platform
import random
import re
import shlex
import shutil
import sys
import time
from pathlib import Path

from .brokers import MULTIPLEXER, BenchError, Setup, output_of, pinned, serving
from .catalogue import Case, Workload
from .results import Results

WARMUP_SHARE = 0.25

Plan = list[tuple[Workload, list[Case]]]


class Progress:
    """A bar on a terminal; elsewhere, a line for each workload of each round."""

    def __init__(self, total: int) -> None:
        self.total = total
        self.done = 0
        self.start = time.monotonic()
        self.heading = ""

    def begin(self, heading: str, detail: str) -> None:
        left = (time.monotonic() - self.start) * (self.total / self.done - 1) if self.done else None
        text = f"{self.done}/{self.total}" + (f", {left:.0f} s left" if left else "") + f": {heading}"
        if sys.stderr.isatty():
            line = f"[{'#' * (20 * self.done // self.total):<20}] {text}, {detail}"
            print("\r\x1b[K" + line[:shutil.get_terminal_size().columns - 1], end="", file=sys.stderr, flush=True)
        elif heading != self.heading:
            print(text, file=sys.stderr, flush=True)
        self.heading = heading
        self.done += 1

    @staticmethod
    def say(text: str) -> None:
        print(("\r\x1b[K" if sys.stderr.isatty() else "") + text, file=sys.stderr, flush=True)


def run_case(setup: Setup, workload: Workload, case: Case, seconds: float) -> dict[str, float]:
    seconds *= workload.length
    with serving(setup, workload, case) as flags:
        command = [str(setup.mxbench), *shlex.split(f"{workload.load} {case.load}"), *flags, "--json",
                   "--seconds", str(seconds), "--warmup", str(seconds * WARMUP_SHARE)]
        output = output_of(pinned({setup.generator_cpu}, command), timeout=2 * seconds + 120)
    figures: dict[str, float] = json.loads(output)
    figures.pop("tls_cipher", None)
    return figures


def processor_ticks() -> tuple[int, int]:
    """All of the host's, and those that a hypervisor gave to others."""
    ticks = [int(word) for word in Path("/proc/stat").read_text().split()[1:9]]
    return sum(ticks), ticks[-1]


def describe(setup: Setup, plan: Plan, rounds: int, seconds: float) -> dict[str, str]:
    cpuinfo = Path("/proc/cpuinfo").read_text()
    model = re.search(r"^model name\s*: (.*)", cpuinfo, re.MULTILINE)
    systems = {case.system for _, cases in plan for case in cases}
    commands = {"mxd": str(setup.mxd), "nats": "nats-server", "redis": "redis-server"}
    versions = [output_of([command, "--version"]).partition(" sha=")[0].strip()
                for system, command in commands.items() if system in systems]
    if "multiplexer" in systems:
        script = "from multiplexer import release; print('Multiplexer', release.version)"
        versions.append(output_of([str(MULTIPLEXER.with_name("bin") / "python"), "-I", "-c", script]).strip())
    congestion_control = Path("/proc/sys/net/ipv4/tcp_congestion_control").read_text().strip()
    return {
        "Date": time.strftime("%Y-%m-%d"),
        "Processor": f"{model[1] if model else platform.machine()}, "
                     f"{len(re.findall('^processor', cpuinfo, re.MULTILINE))} CPUs"
                     + (", in a virtual machine" if " hypervisor" in cpuinfo else ""),
        "Cores": f"generator on CPU {setup.generator_cpu}, broker on CPU {setup.broker_cpu}, "
                 f"the second shard of across-cores on CPU {setup.second_broker_cpu}",
        "Kernel": f"Linux {platform.release().partition('-')[0]}, {congestion_control} congestion control",
        "Programs": "; ".join([*versions, output_of([str(setup.mxbench), "--version"]).strip()]),
        "Runs": f"{rounds} × {seconds:g} s for each case, interleaved"
                + (f", mxd with {shlex.join(setup.mxd_flags)}" if setup.mxd_flags else ""),
    }


def run(setup: Setup, plan: Plan, rounds: int, seconds: float) -> Results:
    results = Results(describe(setup, plan, rounds, seconds))
    progress = Progress(rounds * sum(len(cases) for _, cases in plan))
    order = random.Random(0)  # Shuffled, so that no case always follows the same other.
    ticks_before, stolen_before = processor_ticks()
    for number in range(1, rounds + 1):
        for workload, cases in plan:
            for case in order.sample(cases, len(cases)):
                progress.begin(f"round {number}, {workload.name}", case.name)
                key = f"{workload.name}/{case.name}"
                try:
                    if key not in results.failures:
                        results.add(workload.name, case.name, run_case(setup, workload, case, seconds))
                except BenchError as error:
                    results.failures[key] = str(error)
                    progress.say(f"{key} failed: {error}")
    ticks, stolen = processor_ticks()
    share = (stolen - stolen_before) / max(ticks - ticks_before, 1)
    results.setup["Noise"] = f"a hypervisor took {share:.0%} of the CPU time"
    progress.say(f"{progress.total} runs in {time.monotonic() - progress.start:.0f} s")
    return results
