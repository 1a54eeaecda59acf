"""What watches a broker: `peers`, `top`, promtool, and a real Prometheus with the alerts and the dashboard."""

import json
import os
import pty
import re
import shutil
import socket
import subprocess
import unittest
import urllib.parse
from pathlib import Path

from support import (MXCONTROL, PATIENCE, RULES, SOURCE, Background, Broker, OperationsTest, eventually, http_get,
                     json_lines)

MONITORING = SOURCE / "scripts/packaging/monitoring"
ALERT_TESTS = Path(__file__).resolve().with_name("alerts_test.yml")
ODD_RULES = r'peer { type: 200 name: "A\"\\\n\033,}" } type { type: 300 name: "B\"\\\n}" to { peer_type: 200 } }'


class Probes(OperationsTest):
    def test_monitor_answers_what_load_balancers_send(self):
        host, _, port = Broker(self).monitor.rpartition(":")
        for _ in range(40):  # opened ahead of need
            self.enterContext(socket.create_connection((host, port)))
        for request, body in [
            (b"HEAD /readyz HTTP/1.1\r\nHost: h\r\n\r\n", b""),
            (b"OPTIONS / HTTP/1.0\r\n\r\n", b"ok\n"),
            (b"OPTIONS * HTTP/1.1\r\n\r\n", b"ok\n"),
            (b"GET /\r\n", b"ok\n"),
            (b"GET http://h:1/healthz?from=a://b HTTP/1.1\r\n\r\n", b"ok\n"),
            (b"PROXY UNKNOWN\r\nGET /readyz HTTP/1.0\r\n\r\n", b"ok\n"),
        ]:
            with self.subTest(request), socket.create_connection((host, port), PATIENCE) as probe:
                probe.sendall(request)
                with probe.makefile("rb") as answer:
                    self.assertRegex(answer.read(), rb"(?s)^HTTP/1.1 200 .*\r\n\r\n" + body + rb"\Z")


class PeersAndTop(OperationsTest):
    def peers(self, broker, *flags, **options):
        return self.control("peers", "-m", broker.monitor, "--timeout", PATIENCE, *flags, **options)

    def top(self, broker, *flags, **options):
        command = [MXCONTROL, "top", "-m", broker.monitor, "--interval", 0.05, "--timeout", PATIENCE, *flags]
        return Background(self, command, **options)

    def test_peers_of_several_brokers(self):
        first, second = Broker(self), Broker(self)
        worker, small = self.listen(first), self.listen(second, peer="SMALL")
        self.send(first, "JOB", "--lines", stdin=b"a\nb\nc\n")
        listed = json.loads(self.peers(first, "-m", second.monitor, "--type", "WORKER", "--type", 202, "--json").out)
        self.assertEqual([(worker.id, first.monitor), (small.id, second.monitor)],
                         [(peer["id"], peer["monitor"]) for peer in listed])
        self.assertGreaterEqual(listed[0]["sent_messages"], 3)
        self.assertRegex(self.peers(first).out, rf"WORKER +{worker.id} +127\.0\.0\.1:\d+ +\d +any,all ")
        second.stop()
        result = self.peers(first, "-m", second.monitor, status=1)
        self.assertIn(worker.id, result.out)
        self.assertIn(second.monitor, result.err)

    def test_brokers_own_port_is_a_likely_mistake(self):
        self.assertIn("--monitor-address", self.control("top", "-m", Broker(self).address, status=1).err)

    def test_rates_add_up_to_what_was_sent(self):
        broker = Broker(self, rules=self.write("rules", ODD_RULES))
        self.listen(broker, peer=200)
        top = self.top(broker, "--json")
        top.await_that(lambda: top.out, "the first reading")
        self.send(broker, 300, "--lines", stdin=b"x\n" * 50)
        self.send(broker, 999, "--lines", stdin=b"x\n" * 7, status=1)
        readings = top.out.count("\n")
        top.await_that(lambda: top.out.count("\n") >= readings + 2, "a later reading")
        self.assertEqual(0, top.stop())
        views = json_lines(top.out)
        sent = [row["per_second"] * view["seconds"] for view in views for row in view["types"] if row["type"][0] == "B"]
        self.assertAlmostEqual(50, sum(sent))
        dropped = [view["dropped_per_second"].get("unknown_type", 0) * view["seconds"] for view in views]
        self.assertAlmostEqual(7, sum(dropped))
        self.assertEqual({"0", "1"}, set(views[-1]["shard_busy"]))
        screen = self.top(broker, "-n", 1)
        self.assertEqual(0, screen.wait())
        self.assertIn(r'A"\\n\x1b,}', screen.out)

    def test_who_a_peer_is_and_where_it_is_missing(self):
        first, second = Broker(self), Broker(self)
        everywhere = self.listen(first, *second.M)

        def checksums():
            return [broker.metric("mx_consumers_checksum", peer_type="WORKER") for broker in (first, second)]

        self.assertEqual([int(everywhere.id) % 2**32] * 2, checksums())
        self.assertEqual("", self.peers(first, "-m", second.monitor).err)
        half = self.listen(first)
        self.assertNotEqual(*checksums())
        result = self.peers(first, "-m", second.monitor)
        self.assertEqual(f"mxcontrol: WORKER {half.id} (mxcontrol) is missing from {second.monitor}, "
                         "and gets nothing that is sent there\n", result.err)
        listed = {peer["id"]: peer for peer in json.loads(self.peers(first, "-m", second.monitor, "--json").out)}
        self.assertEqual([[], [second.monitor]], [listed[peer.id]["missing_from"] for peer in (everywhere, half)])
        pid = listed[half.id]["pid"]
        self.assertIn(b"listen", Path(f"/proc/{pid}/cmdline").read_bytes())
        label = rf"mxcontrol +{re.escape(socket.gethostname())} +{pid} +\d+\.\d+\.\d+ +-"
        self.assertRegex(result.out, label)
        screen = self.top(first, "-n", 1)
        self.assertEqual(0, screen.wait())
        self.assertRegex(screen.out, label)
        first.await_err(f'name="mxcontrol" host="{socket.gethostname()}" pid={pid} sdk="')

    def test_top_adds_up_several_brokers_and_names_one_that_is_down(self):
        brokers = [Broker(self), Broker(self)]
        workers = [self.listen(broker) for broker in brokers]
        screen = self.top(brokers[0], "-m", brokers[1].monitor, "-n", 1)
        self.assertEqual(0, screen.wait())
        for broker, worker in zip(brokers, workers):
            self.assertRegex(screen.out, rf"\n{broker.monitor} +\d\.\d")
            self.assertRegex(screen.out, rf"WORKER +{worker.id} .* {broker.monitor} +mxcontrol ")
        brokers[0].stop()
        top = self.top(brokers[0], "-m", brokers[1].monitor, "-n", 1, "--json")
        self.assertEqual(1, top.wait())
        self.assertEqual([(brokers[0].monitor, True), (brokers[1].monitor, False)],
                         [(view["monitor"], "error" in view) for view in json_lines(top.out)])

    def test_reader_that_holds_senders_is_named(self):
        rules = self.write("rules", RULES.read_text().replace("when_full: WAIT", "queue_size: 4 when_full: WAIT"))
        broker = Broker(self, rules=rules)
        worker = self.listen(broker, stdout=subprocess.DEVNULL)
        worker.freeze()
        with self.write("lines", (b"x" * 100_000 + b"\n") * 200).open() as lines:
            self.start(broker, "send", "--as", 200, 300, "--lines", stdin=lines)
        notice = f"WORKER {worker.id} at {broker.monitor} reads too slowly, and holds 1 sender back"
        eventually(lambda: notice in self.peers(broker).err, "the notice")
        self.assertRegex(self.peers(broker).out, rf"WORKER +{worker.id} .* 1 +\d+\.\d +memory +mxcontrol ")
        top = self.top(broker, "--rows", 0)
        top.await_that(lambda: notice in top.out, "the notice")

    def test_on_a_terminal_it_redraws_and_outlives_the_broker(self):
        broker = Broker(self)
        screen, terminal = pty.openpty()
        self.addCleanup(os.close, screen)
        top = self.top(broker, stdout=terminal)
        os.close(terminal)
        shown = bytearray()
        eventually(lambda: shown.extend(os.read(screen, 4096)) or shown.count(b"\x1b[H") > 1, "two screens")
        broker.stop()
        eventually(lambda: shown.extend(os.read(screen, 4096)) or b"--monitor-address?" in shown, "the notice")
        self.assertEqual(0, top.stop())


@unittest.skipUnless(shutil.which("prometheus") and shutil.which("promtool"), "Prometheus is not installed")
class Prometheus(OperationsTest):
    def busy_broker(self):
        rules = self.write("rules", RULES.read_text().replace('name: "NEWS"', 'name: "NEWS" retain: true'))
        broker = Broker(self, "--tls-address", "127.0.0.1:0", *self.certificate("localhost")[1], rules=rules)
        self.listen(broker, stdout=subprocess.DEVNULL)
        self.add_traffic(broker)
        return broker

    def add_traffic(self, broker):
        self.send(broker, "JOB", "--lines", stdin=b"x\n" * 5000)
        self.send(broker, "NEWS", "kept")
        self.send(broker, "SMALL_JOB", status=1)

    def test_promtool_accepts_the_metrics_whatever_the_names(self):
        odd = Broker(self, rules=self.write("rules", ODD_RULES.replace("}\"", "\\377}\"")))
        self.send(odd, 300, status=1)
        for broker in (self.busy_broker(), odd):
            self.execute("promtool", "check", "metrics", stdin=http_get(broker.monitor, "/metrics")[1].encode())

    def test_manual_and_alerts_name_the_metrics_that_exist(self):
        served = set(re.findall(r"^# TYPE (\w+)", http_get(self.busy_broker().monitor, "/metrics")[1], re.M))
        manual = (SOURCE / "docs/metrics.md").read_text()
        self.assertEqual(served, set(re.findall(r"`((?:mx|process)_\w+)", manual)))
        self.assertLessEqual(set(re.findall(r"\b(?:mx|process)_\w+", (MONITORING / "alerts.yml").read_text())), served)

    def test_every_alert_fires_when_it_should(self):
        self.execute("promtool", "test", "rules", ALERT_TESTS)
        self.assertEqual(set(re.findall(r"alert: (\w+)", (MONITORING / "alerts.yml").read_text())),
                         set(re.findall(r"- alertname: (\w+)", ALERT_TESTS.read_text())))

    def start_prometheus(self, broker):
        config = self.write("yml", json.dumps({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(MONITORING / "alerts.yml")],
            "scrape_configs": [{"job_name": "mxd", "static_configs": [{"targets": [broker.monitor]}]}],
        }))
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.prometheus = "127.0.0.1:%d" % probe.getsockname()[1]
        Background(self, ["prometheus", f"--config.file={config}", f"--storage.tsdb.path={self.new_path('data')}",
                          f"--web.listen-address={self.prometheus}"]).await_err("ready to receive web requests")

    def api(self, path):
        status, body = http_get(self.prometheus, "/api/v1/" + path)
        self.assertEqual(200, status, body)
        return json.loads(body)["data"]

    def query(self, expression):
        """The values that are numbers."""
        results = self.api("query?" + urllib.parse.urlencode({"query": expression}))["result"]
        return [float(result["value"][1]) for result in results if result["value"][1] != "NaN"]

    def test_prometheus_scrapes_it_and_every_dashboard_query_has_data(self):
        broker = self.busy_broker()
        self.start_prometheus(broker)
        eventually(lambda: self.query('mx_messages_by_type_total{type="JOB"}') == [5000], "an exact scrape")
        self.add_traffic(broker)
        dashboard = json.loads((MONITORING / "dashboard.json").read_text())
        expressions = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
        self.assertGreater(len(expressions), 20)
        for expression in expressions:
            filled = expression.replace("$instance", broker.monitor).replace("$__rate_interval", "5m")
            eventually(lambda: self.query(filled), expression)
        brokers_query = dashboard["templating"]["list"][1]["query"]
        metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", brokers_query).groups()
        self.assertEqual([broker.monitor], self.api(f"label/{label}/values?match[]={metric}"))
        self.assertEqual({"ok"}, {rule["health"] for rule in self.api("rules")["groups"][0]["rules"]})
