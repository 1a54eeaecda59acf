"""From figures to verdicts, tables and charts."""

import contextlib
import io
import tempfile
import unittest
from pathlib import Path
from unittest import mock
from xml.etree import ElementTree

from suite import charts, runner, tables
from suite.catalogue import BUFFER, BY_NAME, CIPHER, CPU, IDLE_RSS, P50, RATE
from suite.results import Results
from suite.targets import TARGETS, judge

ROOT = Path(__file__).resolve().parents[2]


def results_of(workload, figure, **cases):
    return Results(runs={f"{workload}/{case.replace('_', '-')}": {figure: values} for case, values in cases.items()})


def verdict_of(results):
    return next(filter(None, (judge(target, results) for target in TARGETS)), None)


class Verdicts(unittest.TestCase):
    def test_ratio_is_of_medians(self):
        verdict = verdict_of(results_of("stream-100", RATE, mxd=[1, 80, 900], nats=[10, 9, 50]))
        self.assertEqual((verdict.measured, verdict.met), (8, True))

    def test_miss_within_the_spread_is_still_a_miss(self):
        verdict = verdict_of(results_of("stream-100", RATE, mxd=[68, 68], nats=[10, 10], nats_again=[11, 10 / 1.1]))
        self.assertAlmostEqual(verdict.spread, 0.1)
        self.assertEqual((verdict.met, verdict.near), (False, True))

    def test_cpu_decides_only_when_the_generator_was_the_limit(self):
        results = results_of("stream-100", RATE, mxd=[50], nats=[10])
        results.add("stream-100", "nats", {CPU: 800})
        results.add("stream-100", "mxd-sleeping", {CPU: 100})
        self.assertFalse(verdict_of(results).met)
        results.add("stream-100", "mxd", {"generator_was_limit": True})
        self.assertEqual((verdict_of(results).by_cpu, verdict_of(results).met), (8, True))

    def test_rival_that_is_ahead_fails_the_row(self):
        self.assertTrue(verdict_of(results_of("idle", IDLE_RSS, mxd=[900], valkey=[2000])).met)
        self.assertFalse(verdict_of(results_of("idle", IDLE_RSS, mxd=[900], valkey=[800])).met)
        self.assertFalse(verdict_of(results_of("idle", IDLE_RSS, mxd=[1100], valkey=[9000])).met)

    def test_rival_that_was_not_measured_is_not_beaten(self):
        self.assertIn("| a rival was not measured |",
                      tables.targets_table(results_of("idle", IDLE_RSS, mxd=[900], valkey=[2000])))
        self.assertIn("| yes |",
                      tables.targets_table(results_of("idle", IDLE_RSS, mxd=[900], valkey=[2000], zenoh=[2000],
                                                      zeromq=[2000])))

    def test_one_hiccup_does_not_widen_the_spread(self):
        results = results_of("stalled", P50, mxd=[150] * 3, none=[100] * 3, none_again=[101, 1000, 102])
        self.assertFalse(verdict_of(results).met)

    def test_unchanged_means_within_the_spread(self):
        self.assertTrue(verdict_of(results_of("stalled", P50, mxd=[104], none=[100], none_again=[105])).met)
        self.assertFalse(verdict_of(results_of("stalled", P50, mxd=[106], none=[100], none_again=[105])).met)

    def test_a_row_says_whether_the_bound_or_a_rival_stopped_it(self):
        for mxd, answer in (80, "| reached, but **no lead** over Valkey |"), (60, "| **no** |"):
            results = results_of("stream-100", RATE, mxd=[mxd], nats=[10], valkey=[90], zeromq=[10])
            self.assertIn(answer, tables.targets_table(results))

    def test_one_failed_round_voids_the_case(self):
        results = results_of("stream-100", RATE, mxd=[900], nats=[10])
        results.failures["stream-100/mxd"] = "lost | <b>\n1"
        self.assertIn("| a run failed | **no** |", tables.targets_table(results))
        self.assertIn(r"| mxd | failed: lost \| \<b> 1 |", tables.workload_tables(results))

    def test_large_streams_must_lead_every_peer(self):
        peers = {name: [500] for name in ("multiplexer", "nats", "valkey", "zenoh", "zeromq")}
        self.assertTrue(verdict_of(results_of("stream-1k", CPU, mxd_sleeping=[104], relay=[100], **peers)).met)
        self.assertFalse(verdict_of(results_of("stream-1k", CPU, mxd_sleeping=[106], relay=[100], **peers)).met)
        verdict = verdict_of(results_of("stream-1k", CPU, mxd_sleeping=[104], relay=[100], **peers | {"nats": [103]}))
        self.assertEqual((verdict.met, verdict.not_led), (False, ["nats"]))

    def test_tls_is_allowed_the_cost_of_its_cipher(self):
        results = results_of("tls-100", CPU, tls=[240], plain=[100])
        self.assertIsNone(verdict_of(results))
        results.add("tls-100", "tls", {CIPHER: 100})
        verdicts = filter(None, (judge(target, results) for target in TARGETS))
        self.assertEqual([(verdict.measured, verdict.met) for verdict in verdicts], [(1.4, False), (1.2, True)])

    def test_every_target_names_cases_of_the_catalogue(self):
        for target in TARGETS:
            cases = {case.name: case for case in BY_NAME[target.workload].cases}
            self.assertIn(target.case, cases)
            self.assertTrue(target.baseline is None or cases[target.baseline].baseline, target.title)


class Rounds(unittest.TestCase):
    def test_relay_runs_with_its_cheapest_buffer_and_the_trials_are_not_reported(self):
        def run_case(setup, workload, case, seconds):
            return {CPU: 10 if case.broker.endswith(" 65536") else 20}

        results = self.run_relay(run_case, limit_seconds=3600)
        for case in ("relay", "relay-again"):
            self.assertEqual(results.runs[f"stream-1k/{case}"], {CPU: [10] * 4, BUFFER: [65536] * 4})

    def test_rounds_beyond_the_time_limit_are_left_out(self):
        results = self.run_relay(lambda *_: {CPU: 10}, limit_seconds=0)
        self.assertEqual(results.values("stream-1k", "relay", CPU), [10])
        self.assertEqual(results.setup["Runs"], "1")

    def run_relay(self, run_case, limit_seconds):
        workload = BY_NAME["stream-1k"]
        plan = [(workload, [case for case in workload.cases_with_twins() if case.system == "relay"])]
        with (mock.patch.multiple(runner, run_case=run_case, describe=lambda *given: {"Runs": str(given[2])}),
              contextlib.redirect_stderr(io.StringIO())):
            return runner.run(None, plan, 4, 1, limit_seconds)


class Reports(unittest.TestCase):
    def test_numbers_have_three_digits(self):
        self.assertEqual([tables.number(value) for value in (0.25, 7, 99.96, 1234.5, 999_700, 21_340_000)],
                         ["0.250", "7.00", "100", "1,230", "1.00 M", "21.3 M"])

    def test_rewrite_changes_the_tables_and_keeps_the_prose(self):
        page = (ROOT / "docs/performance.md").read_text(encoding="utf-8")
        results = results_of("stream-100", RATE, mxd=[12345], nats=[10])
        sections = tables.PAGES["docs/performance.md"]
        rewritten = tables.rewrite(page, sections, results)
        self.assertIn("| 100 B events a second | 12,300 | 10.0 |", rewritten)
        self.assertEqual(tables.rewrite(rewritten, sections, Results()), tables.rewrite(page, sections, Results()))
        self.assertIn("## Method", rewritten)
        with self.assertRaisesRegex(ValueError, "bench:programs"):
            tables.rewrite("# No markers", sections, results)

    def test_verdicts_are_in_the_report_and_in_no_page(self):
        results = results_of("stream-100", RATE, mxd=[12345], nats=[10])
        self.assertIn("| target | measured | met |", tables.report(results))
        for name, sections in tables.PAGES.items():
            page = tables.rewrite((ROOT / name).read_text(encoding="utf-8"), sections, results)
            self.assertIn("| 12,300 |", page)
            self.assertNotRegex(page, r"(?i)\btargets?\b|\| met \|")

    def test_later_results_replace_whole_workloads(self):
        results = results_of("stream-100", RATE, mxd=[1], nats=[2])
        results.replace_workloads(results_of("stream-1k", RATE, mxd=[3]))
        results.replace_workloads(results_of("stream-100", RATE, mxd=[4]))
        self.assertEqual(results.runs, {"stream-1k/mxd": {RATE: [3]}, "stream-100/mxd": {RATE: [4]}})

    def test_later_results_keep_their_own_date(self):
        results = Results({"Date": "May", "Kernel": "6.1"})
        results.replace_workloads(Results({"Date": "June", "Kernel": "6.1"}, {"idle/mxd": {}}))
        self.assertEqual(results.setup, {"Date": "May", "Kernel": "6.1", "Apart: idle": "June"})

    def test_chart_shows_its_figures_and_stale_charts_go(self):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "latency.svg").touch()
            charts.write_charts(results_of("stream-100", RATE, mxd=[2e7], nats=[2e6]), folder)
            self.assertEqual([path.name for path in folder.iterdir()], ["headline.svg"])
            texts = set(ElementTree.parse(folder / "headline.svg").getroot().itertext())
            self.assertLessEqual({"mxd", "20.0 M", "NATS", "2.00 M"}, texts)
