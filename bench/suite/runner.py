"""Runs the chosen cases, interleaved, and shows how far it is."""

import contextlib
import json
import platform
import random
import re
import shlex
import shutil
import statistics
import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from . import peers, python
from .brokers import MULTIPLEXER, BenchError, Setup, output_of, pinned, serving
from .catalogue import BUFFER, CIPHER, CPU, TWIN, Case, Workload
from .cipher import nanoseconds_per_byte
from .results import Results

WARMUP_SHARE = 0.25
BUFFER_PASSES = 3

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


def run_case(setup: Setup, workload: Workload, case: Case, seconds: float) -> dict[str, Any]:
    seconds *= workload.length
    load = workload.load.replace("--library", "") if case.raw else workload.load
    broker: contextlib.AbstractContextManager[list[str]] = serving(setup, workload, case)
    if case.memif and case.system == "relay":
        load, broker = "memif-forwarder", contextlib.nullcontext(["--cpu", str(setup.broker_cpu)])
    with broker as flags:
        generator = python.generator(setup, case) if workload.python else [str(setup.mxbench)]
        command = [*generator, *shlex.split(f"{load} {case.load}"), *flags, "--json",
                   "--seconds", str(seconds), "--warmup", str(seconds * WARMUP_SHARE)]
        output = output_of(pinned({setup.generator_cpu}, command), timeout=2 * seconds + 120)
    figures: dict[str, Any] = json.loads(output)
    return figures


def processor_ticks() -> tuple[int, int]:
    """All of the host's, and those that a hypervisor gave to others."""
    ticks = [int(word) for word in Path("/proc/stat").read_text().split()[1:9]]
    return sum(ticks), ticks[-1]


def describe(setup: Setup, plan: Plan, rounds: int, seconds: float) -> dict[str, str]:
    cpuinfo = Path("/proc/cpuinfo").read_text()
    model = re.search(r"^model name\s*: (.*)", cpuinfo, re.MULTILINE)
    systems = {case.system for _, cases in plan for case in cases}
    commands = {"mxd": str(setup.mxd)} | {system: peers.program(system) for system in peers.PROGRAMS}
    versions = [output_of([command, "--version"]).partition(" sha=")[0].strip()
                for system, command in commands.items() if command and system in systems]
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


class Rounds:
    """Runs cases, and keeps what one run learns for the next."""

    def __init__(self, setup: Setup, seconds: float, results: Results, progress: Progress) -> None:
        self.setup = setup
        self.seconds = seconds
        self.results = results
        self.progress = progress
        self.order = random.Random(0)  # Shuffled, so that no case always follows the same other.
        self.buffers: dict[str, int] = {}  # The relay's best, by "workload/case".
        self.cipher_costs: dict[str, float] = {}  # Of this round, in ns for each byte.

    def fail(self, key: str, error: BenchError) -> None:
        self.results.failures[key] = str(error)
        self.progress.say(f"{key} failed: {error}")

    def try_buffers(self, workload: Workload, case: Case, passes: int) -> None:
        """These runs are not reported: the least of several noisy figures would flatter the relay."""
        key = f"{workload.name}/{case.name}"
        costs: dict[int, list[float]] = {size: [] for size in case.buffers}
        try:
            for _ in range(passes):
                for size in self.order.sample(case.buffers, len(case.buffers)):
                    self.progress.begin(f"the relay's buffer, {workload.name}", str(size))
                    costs[size].append(run_case(self.setup, workload, with_buffer(case, size), self.seconds)[CPU])
            self.buffers[key] = min(costs, key=lambda size: statistics.median(costs[size]))
        except BenchError as error:
            self.fail(key, error)

    def measure(self, workload: Workload, case: Case) -> dict[str, float]:
        if size := self.buffers.get(f"{workload.name}/{case.name.removesuffix(TWIN)}"):
            return run_case(self.setup, workload, with_buffer(case, size), self.seconds) | {BUFFER: size}
        figures = run_case(self.setup, workload, case, self.seconds)
        if cipher := figures.pop("tls_cipher", None):
            self.results.setup["TLS cipher"] = cipher
            if "frame_bytes" in figures:
                if cipher not in self.cipher_costs:
                    self.cipher_costs[cipher] = nanoseconds_per_byte(cipher, self.setup.broker_cpu)
                figures[CIPHER] = self.cipher_costs[cipher] * figures["frame_bytes"]
        return figures

    def run_round(self, plan: Plan, number: int) -> None:
        self.cipher_costs.clear()
        for workload, cases in plan:
            for case in self.order.sample(cases, len(cases)):
                self.progress.begin(f"round {number}, {workload.name}", case.name)
                key = f"{workload.name}/{case.name}"
                try:
                    if key not in self.results.failures:
                        self.results.add(workload.name, case.name, self.measure(workload, case))
                except BenchError as error:
                    self.fail(key, error)


def with_buffer(case: Case, size: int) -> Case:
    return replace(case, broker=f"{case.broker} --buffer {size}")


def run(setup: Setup, plan: Plan, rounds: int, seconds: float, limit_seconds: float) -> Results:
    """Runs one round at least, and no further one that would end after `limit_seconds`."""
    relays = [(workload, case) for workload, cases in plan for case in cases
              if case.buffers and not case.name.endswith(TWIN)]
    passes = min(rounds, BUFFER_PASSES)
    progress = Progress(rounds * sum(len(cases) for _, cases in plan)
                        + passes * sum(len(case.buffers) for _, case in relays))
    results = Results(describe(setup, plan, rounds, seconds))
    runs = Rounds(setup, seconds, results, progress)
    ticks_before, stolen_before = processor_ticks()
    for workload, case in relays:
        runs.try_buffers(workload, case, passes)
    longest_round = 0.0
    for number in range(1, rounds + 1):
        start = time.monotonic()
        if number > 1 and start + longest_round > progress.start + limit_seconds:
            progress.say(f"round {number} would pass the time limit, and is left out with any after it")
            results.setup |= describe(setup, plan, number - 1, seconds)
            break
        runs.run_round(plan, number)
        longest_round = max(longest_round, time.monotonic() - start)
    ticks, stolen = processor_ticks()
    share = (stolen - stolen_before) / max(ticks - ticks_before, 1)
    results.setup["Noise"] = f"a hypervisor took {share:.0%} of the CPU time"
    progress.say(f"{progress.done} runs in {time.monotonic() - progress.start:.0f} s")
    return results
