"""The command line of scripts/bench."""

import argparse
import fnmatch
import importlib.util
import math
import os
import resource
import shlex
import shutil
import signal
import sys
from pathlib import Path

from . import peers, python, runner, tables, veth
from .brokers import MULTIPLEXER, BenchError, Setup, output_of
from .catalogue import SYSTEM_NAMES, TWIN, WORKLOADS
from .results import Results

ROOT = Path(__file__).resolve().parents[2]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("scripts/bench", description="Measures mxd beside the Multiplexer, NATS, Valkey, "
                                     "Zenoh, ZeroMQ and a byte relay, on loopback. It takes about twenty minutes.")
    add = parser.add_argument
    add("workloads", nargs="*", metavar="WORKLOAD", help="names or globs (all)")
    add("--list", action="store_true", help="show the workloads and their cases")
    add("--systems", metavar="A,B", help=f"only these of {', '.join(SYSTEM_NAMES)}")
    add("--cases", metavar="A,B", help="only these cases")
    add("--rounds", type=int, default=5, help="runs of each case (%(default)s)")
    add("--seconds", type=float, default=0.35, help="the length of a run (%(default)s)")
    add("--minutes", type=float, default=math.inf, help="leave out the rounds that would end later than this")
    add("--cpus", metavar="G,B[,B2]", help="the generator's CPU, the broker's, and a second shard's (the last ones)")
    add("--mxd", type=Path, default=ROOT / "build/bin/mxd", metavar="PATH", help="the broker (build/bin/mxd)")
    add("--mxd-args", type=shlex.split, default=[], metavar="FLAGS", help="as in --mxd-args='--transport epoll'")
    add("--mxbench", type=Path, default=ROOT / "build/bin/mxbench", metavar="PATH", help="(build/bin/mxbench)")
    add("--out", type=Path, default=ROOT / "build/results", metavar="DIR",
        help="where results.json, results.md and the charts go (build/results)")
    add("--from", dest="sources", type=Path, nargs="+", metavar="JSON",
        help="run nothing and report these results; a later file's workloads replace an earlier one's")
    add("--publish", action="store_true", help="also rewrite the figures in README.md and docs/")
    arguments = parser.parse_args()
    if arguments.rounds < 1 or not 0.001 <= arguments.seconds <= 3600:
        parser.error("--rounds is at least 1, and --seconds from 0.001 to 3600")
    if not arguments.minutes > 0:
        parser.error("--minutes is more than 0")
    return arguments


def choose(kind: str, patterns: list[str], names: set[str]) -> set[str]:
    for pattern in patterns:
        if not fnmatch.filter(names, pattern):
            raise BenchError(f"no {kind} matches {pattern!r}; there are {', '.join(sorted(names))}")
    return {name for pattern in patterns or ["*"] for name in fnmatch.filter(names, pattern)}


def words(text: str | None) -> list[str]:
    return (text or "").replace(",", " ").split()


def make_plan(arguments: argparse.Namespace) -> runner.Plan:
    names = choose("workload", arguments.workloads, {workload.name for workload in WORKLOADS})
    workloads = [workload for workload in WORKLOADS if workload.name in names]
    systems = choose("system", words(arguments.systems), set(SYSTEM_NAMES))
    cases = choose("case", words(arguments.cases), {case.name for workload in workloads for case in workload.cases})
    plan = [(workload, [case for case in workload.cases_with_twins()
                        if case.system in systems and case.name.removesuffix(TWIN) in cases])
            for workload in workloads]
    if not any(chosen for _, chosen in plan):
        raise BenchError("those workloads have no such case; see --list")
    return plan


def make_setup(arguments: argparse.Namespace, plan: runner.Plan) -> Setup:
    allowed = [str(cpu) for cpu in sorted(os.sched_getaffinity(0))]
    cpus = words(arguments.cpus) or allowed[-3:]
    if not 1 <= len(cpus) <= 3 or not set(cpus) <= set(allowed):
        raise BenchError(f"--cpus takes up to three of {','.join(allowed)}")
    if len(set(cpus[:2])) == 1:
        print("warning: the generator and the broker share a CPU, so the figures mean little", file=sys.stderr)
    systems = {case.system for _, cases in plan for case in cases}
    if "mxd" in systems and not shutil.which(arguments.mxd):
        raise BenchError(f"{arguments.mxd} is missing: run scripts/build, or leave mxd out of --systems")
    if not shutil.which(arguments.mxbench):
        raise BenchError(f"{arguments.mxbench} is missing: run scripts/build")
    # Without a third CPU, a second shard shares the generator's.
    generator, broker, second = (int(cpu) for cpu in (cpus * 3)[:3])
    return Setup(arguments.mxbench.resolve(), arguments.mxd.resolve(), arguments.mxd_args, generator, broker, second)


def measure(arguments: argparse.Namespace) -> Results:
    plan = make_plan(arguments)
    setup = make_setup(arguments, plan)
    if "DPDK" not in output_of([str(setup.mxbench), "--version"]):
        for workload, cases in plan:
            if any(case.memif for case in cases):
                print(f"{workload.name} is left out: this build has no DPDK", file=sys.stderr)
                cases.clear()
    if any(case.veth for _, cases in plan for case in cases) and (reason := veth.missing()):
        print(f"the cases over a veth are left out: {reason}", file=sys.stderr)
        plan = [(workload, [case for case in cases if not case.veth]) for workload, cases in plan]
    for workload, cases in plan:
        if workload.python and cases and (reason := python.missing(setup)):
            print(f"{workload.name} is left out: {reason}", file=sys.stderr)
            cases.clear()
    if not MULTIPLEXER.exists() and any(case.needs_multiplexer for _, cases in plan for case in cases):
        print("the Multiplexer is left out: scripts/install-multiplexer has not installed it", file=sys.stderr)
        plan = [(workload, [case for case in cases if not case.needs_multiplexer]) for workload, cases in plan]
    for system in sorted({case.system for _, cases in plan for case in cases} & peers.PROGRAMS.keys()):
        if not (program := peers.program(system)):
            print(f"{SYSTEM_NAMES[system]} is left out: scripts/install-peers has not installed it", file=sys.stderr)
            plan = [(workload, [case for case in cases if case.system != system]) for workload, cases in plan]
        elif not Path(program).is_relative_to(peers.FOLDER):
            print(f"warning: {program} may be old; scripts/install-peers has a current one", file=sys.stderr)
    if not any(cases for _, cases in plan):
        raise BenchError("no case is left")
    os.sched_setaffinity(0, {setup.generator_cpu})  # Keeps scrapes off the broker's core.
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    return runner.run(setup, plan, arguments.rounds, arguments.seconds, 60 * arguments.minutes)


def load(paths: list[Path]) -> Results:
    results = Results()
    for path in paths:
        try:
            results.replace_workloads(Results.load(path))
        except (ValueError, TypeError) as error:
            raise BenchError(f"{path} is not a results.json: {error}") from error
    return results


def write_files(results: Results, folder: Path) -> None:
    results.save(folder / "results.json")
    if importlib.util.find_spec("matplotlib") is None:
        print("warning: no charts, since python3-matplotlib is missing", file=sys.stderr)
        return
    from .charts import write_charts  # Here, so that --list and --help do not wait for matplotlib.
    write_charts(results, folder)


def main() -> int:
    arguments = parse_arguments()
    if arguments.list:
        for workload in WORKLOADS:
            print(f"{workload.name:16}{workload.title}: {' '.join(case.name for case in workload.cases)}")
        return 0
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the broker of the moment is stopped too.
    arguments.out.mkdir(parents=True, exist_ok=True)
    results = load(arguments.sources) if arguments.sources else measure(arguments)
    write_files(results, arguments.out)
    report = tables.report(results)
    (arguments.out / "results.md").write_text(report + "\n", encoding="utf-8")
    print(report)
    print(f"\nThe tables, JSON and charts are in {arguments.out}", file=sys.stderr)
    if arguments.publish:
        for name, sections in tables.PAGES.items():
            page = ROOT / name
            page.write_text(tables.rewrite(page.read_text(encoding="utf-8"), sections, results), encoding="utf-8")
        write_files(results, ROOT / "docs/charts")
    for key, why in results.failures.items():
        print(f"{key} failed: {why}", file=sys.stderr)
    return 1 if results.failures else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (BenchError, OSError, ValueError) as failure:
        sys.exit(f"scripts/bench: {failure}")
    except KeyboardInterrupt:
        sys.exit(130)
