"""mxbench and scripts/bench as users run them, against real servers on loopback."""

import json
import os
import socket
import subprocess
import tempfile
import unittest
from pathlib import Path

from suite.brokers import Setup, serving
from suite.catalogue import BUSY, BY_NAME, MXD, SYSTEM_NAMES, WORKLOADS, Case
from suite.results import Results
from suite.targets import TARGETS, judge

MXBENCH = Path(os.environ["MX_BIN"]) / "mxbench"
BENCH = Path(__file__).resolve().parents[2] / "scripts/bench"
CPU = min(os.sched_getaffinity(0))
SETUP = Setup(MXBENCH, Path(os.environ["MXD"]), [], CPU, CPU, CPU)


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=900)


def bench(folder, *arguments):
    return run(BENCH, "--mxd", SETUP.mxd, "--mxbench", MXBENCH, "--out", folder, *arguments)


class Suite(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def test_every_case_runs_and_every_target_gets_a_verdict(self):
        run(BENCH.with_name("install-peers"), "valkey", "zenoh")  # Debian's NATS will do, and needs no compiling.
        done = bench(self.folder, "--rounds", "1", "--seconds", "0.01")
        self.assertEqual(done.returncode, 0, done.stderr)
        results = Results.load(self.folder / "results.json")
        ran = [workload for workload in WORKLOADS if f"{workload.name} is left out" not in done.stderr]
        self.assertLessEqual({workload.name for workload in WORKLOADS if workload not in ran and not workload.python},
                             {"dpdk-stream", "dpdk-stream-1k", "dpdk-round-trip"})
        no_veth = "the cases over a veth are left out" in done.stderr
        no_multiplexer = "the Multiplexer is left out" in done.stderr
        absent = {system for system in ("valkey", "zenoh") if f"{SYSTEM_NAMES[system]} is left out" in done.stderr}
        for workload in ran:
            for case in workload.cases_with_twins():
                if case.needs_multiplexer and no_multiplexer:
                    continue
                if (case.veth and no_veth) or case.system in absent:
                    continue
                for figure in set(workload.figures) - ({BUSY} if case.system == "multiplexer" else set()):
                    self.assertEqual(len(results.values(workload.name, case.name, figure)), 1, (case, figure))
        for target in TARGETS:
            measurable = BY_NAME[target.workload] in ran and not (target.baseline == "veth" and no_veth)
            measurable &= not (no_multiplexer and target.baseline in ("multiplexer", "their-threaded"))
            self.assertEqual(judge(target, results) is not None, measurable, target.title)
        self.assertEqual(len(list(self.folder.glob("*.svg"))), 4)
        self.assertEqual(bench(self.folder / "again", "--from", self.folder / "results.json").stdout, done.stdout)
        if absent:
            self.skipTest(f"all else passed, but scripts/install-peers could not install {sorted(absent)}")

    def test_broker_that_does_not_start_fails_its_case_and_no_other(self):
        done = bench(self.folder, "stream-100", "--cases", "mxd,relay", "--rounds", "1", "--seconds", "0.01",
                     "--mxd-args=--no-such-flag")
        self.assertEqual(done.returncode, 1)
        self.assertRegex(done.stderr, "stream-100/mxd failed: .*did not start")
        self.assertEqual(sorted(Results.load(self.folder / "results.json").runs),
                         ["stream-100/relay", "stream-100/relay-again"])

    def test_mistakes_are_named(self):
        for arguments, words in ((["stream-2k"], "no workload matches 'stream-2k'"),
                                 (["--systems", "kafka"], "no system matches"),
                                 (["--cpus", "99999"], "--cpus takes"),
                                 (["--from", __file__], "is not a results.json")):
            done = bench(self.folder, *arguments)
            self.assertEqual(done.returncode, 1)
            self.assertIn(words, done.stderr)


class Generator(unittest.TestCase):
    def against(self, case):
        return self.enterContext(serving(SETUP, BY_NAME["stream-100"], case))

    def expect_refusal(self, words, *arguments):
        done = run(MXBENCH, *arguments)
        self.assertNotEqual(done.returncode, 0)
        self.assertIn(words, done.stderr)

    def test_one_broker_serves_run_after_run(self):
        flags = [*self.against(MXD), "--seconds", "0.05", "--warmup", "0"]
        self.assertRegex(run(MXBENCH, "round-trip", *flags).stdout, r"round trips a second.*\nlatency +p50 \d")
        figures = json.loads(run(MXBENCH, "stream", "--rate", "1000", "--consumers", "2", "--json", *flags).stdout)
        self.assertEqual((figures["messages"], figures["deliveries"]), (50, 100))

    def test_wrong_system_is_named(self):
        address = self.against(Case("nats", "", "nats"))[-2:]
        self.expect_refusal("is it an mxd whose rules include `mxbench rules`?", "stream", *address)

    def test_certificate_of_another_broker_is_refused(self):
        first, second = self.against(Case("tls", "", tls=True)), self.against(Case("tls", "", tls=True))
        self.expect_refusal("certificate was refused", "stream", *first[:-1], second[-1])

    def test_closed_port_is_named(self):
        with socket.socket() as unlistening:
            unlistening.bind(("127.0.0.1", 0))
            address = f"127.0.0.1:{unlistening.getsockname()[1]}"
            self.expect_refusal(f"cannot connect to {address}: Connection refused", "stream", "-M", address)

    def test_impossible_workloads_are_refused(self):
        flags = self.against(MXD)[-4:]
        self.expect_refusal("need --keys", "stream", "--patterns", "5", *flags)
        self.expect_refusal("--seconds", "stream", "--seconds", "nan", *flags)
        self.expect_refusal("--size", "stream", "--size", "15", *flags)
        self.expect_refusal("has no --whom any", "stream", "--system", "redis", "--whom", "any", *flags)
        self.expect_refusal("routes nothing", "mixed", "--system", "relay", *flags)
        self.expect_refusal("--window", "mixed", "--window", "31", *flags)
        self.expect_refusal("--size", "mixed", "--size", "100", *flags)
        self.expect_refusal("more than 4 GiB", "stream", "--size", "1000000", "--keys", "100000", *flags)
