"""Partition ownership with real nodes, brokers and etcd members, under kills, freezes and cuts."""
import json
import os
import random
import shutil
import subprocess
import time
import unittest

import history
from site_under_test import PATIENCE, Site, now

SECOND = 10**9


class Judge(unittest.TestCase):
    """The judge of the other tests must be able to convict."""

    @staticmethod
    def work(token, *times):
        return [("work", at, "0", str(token), str(at)) for at in times]

    def test_clean_history_passes(self):
        self.assertEqual(history.violations({"a": self.work(1, 10, 20), "b": self.work(2, 21, 30)}), [])

    def test_overlap_falling_token_and_shared_token_are_found(self):
        for later in self.work(6, 19, 30), self.work(4, 21, 30), self.work(5, 21, 30):
            self.assertEqual(len(history.violations({"a": self.work(5, 10, 20), "b": later})), 1)

    def test_untrue_results_are_found(self):
        ran = ("ran", 1, "c", "0")
        for records in [ran, ran], [("result", 2, "c", "done")], [ran, ("result", 2, "c", "not", "run:", "draining")]:
            self.assertEqual(len(history.violations({"a": records})), 1)


@unittest.skipUnless(shutil.which("etcd"), "etcd is not installed")
class WithEtcd(unittest.TestCase):
    def assert_sound(self, site):
        for node in site.nodes:
            node.kill()  # or one's log could show the result of a command that another's, read earlier, lacks
        self.assertEqual(history.violations(site.history())[:10], [])

    @staticmethod
    def wait_for_commands(site, count=20):
        """Until each running node has had `count` more commands done."""
        before = {node: node.outcomes().count("done") for node in site.running_nodes()}
        site.wait("commands are done", lambda: all(n.outcomes().count("done") >= before[n] + count for n in before))


class Handovers(WithEtcd):
    def test_fifth_node_takes_about_a_fifth_and_nothing_else_moves(self):
        site = Site(self, partitions=256, lease_ms=60_000)
        four = [site.add_node() for _ in range(4)]
        before = site.settle()
        tokens = {partition: token for node in four for partition, token in node.owned().items()}
        fifth = site.add_node()
        after = site.settle()

        moved = [partition for partition in before if before[partition] != after[partition]]
        self.assertEqual({after[partition] for partition in moved}, {fifth.name})
        self.assertAlmostEqual(len(moved), 256 / 5, delta=32)  # five standard deviations, as ids are random
        for node in four:
            self.assertLessEqual(node.owned().items(), tokens.items(), "a lease that stayed was taken anew")
        self.assert_sound(site)

    def test_drain_fails_no_command(self):
        site = Site(self, lease_ms=60_000)  # so long that only a handover can move a partition in time
        nodes = [site.add_node() for _ in range(3)]
        site.settle()
        for node in nodes:
            node.send_commands(True)
        for leaving in nodes[:2]:
            self.wait_for_commands(site)
            leaving.process.terminate()
            self.assertEqual(leaving.process.wait(PATIENCE), 0)
            self.assertEqual({" ".join(loss[3:]) for loss in leaving.records("loss")}, {"handed over"})
            site.add_node().send_commands(True)
            site.settle()
        self.wait_for_commands(site)
        for node in site.nodes[3:]:
            node.send_commands(False)
        nodes[2].process.terminate()
        self.assertEqual(nodes[2].process.wait(PATIENCE), 0)

        site.wait("every command has its result",
                  lambda: all(len(node.outcomes()) == len(node.records("sent")) for node in site.nodes))
        self.assertEqual({outcome for node in site.nodes for outcome in node.outcomes()}, {"done"})
        self.assert_sound(site)


class Crash(WithEtcd):
    def test_crashed_nodes_partitions_are_served_within_the_lease_and_two_seconds(self):
        lease_ms = int(os.environ.get("MX_TEST_LEASE_MS", 3000))  # 0 for the default settings
        site = Site(self, lease_ms=lease_ms)
        survivors = [site.add_node() for _ in range(2)]
        bound = (lease_ms or 10_000) / 1000 + 2
        took = []
        while len(took) < 3 and min(took, default=bound + 1) > bound:  # a busy machine may spoil an attempt
            crashed = site.add_node()
            site.settle()
            if lease_ms == 0:
                time.sleep(random.uniform(0, 3))  # to any point between two renewals
            orphans = crashed.owned()
            crashed_at = now()
            crashed.kill()

            def served_at():
                spans = history.tenures({node.name: node.records("work") for node in survivors})
                return [min((first for token, _, first, _ in spans[partition] if token > old_token), default=None)
                        for partition, old_token in orphans.items()]

            site.settle()
            site.wait("the partitions are worked on", lambda: all(served_at()))
            took.append((max(served_at()) - crashed_at) / SECOND)
        print(f"served again after {took[-1]:.2f} s of {bound:.0f} s allowed ... ", end="", flush=True)
        self.assertLessEqual(min(took), bound)
        self.assert_sound(site)


class Outage(WithEtcd):
    def test_owners_stop_in_time_without_etcd_and_recover(self):
        site = Site(self)
        nodes = [site.add_node() for _ in range(2)]
        etcd = site.etcd[0]
        for fail, restore in (etcd.kill, etcd.start), (etcd.freeze, etcd.thaw):
            site.settle()
            tokens = {partition: token for node in nodes for partition, token in node.owned().items()}
            fail()
            failed_at = now()
            site.wait("the owners give up", lambda: not any(node.owned() for node in nodes))
            for node in nodes:
                self.assertLess(max(int(work[4]) for work in node.records("work")), failed_at + site.lease_ms * 10**6)
                self.assertEqual(node.records("loss")[-1][3], "expired")
                site.wait("a round reports the loss",
                          lambda: any(at > failed_at and int(lost) for _, at, _, lost, _ in node.records("round")))
                node.send_commands(True)  # these wait for an owner
            restore()
            site.settle()
            self.wait_for_commands(site)
            for node in nodes:
                node.send_commands(False)
                self.assertTrue(all(token > tokens[partition] for partition, token in node.owned().items()))
        self.assert_sound(site)


class Faults(WithEtcd):
    def test_no_two_owners_under_kills_freezes_and_cuts(self):
        site = Site(self, etcd_members=3, brokers=2)

        def start_node():
            site.add_node(proxied=True).send_commands(True)

        def wait_for_takeover(victim):
            others = [node for node in site.running_nodes() if node is not victim]
            site.wait(f"{victim.name} is replaced", lambda: sum(len(n.owned()) for n in others) == site.partitions)

            def worked_on_twice(node):
                spans = history.tenures({node.name: node.records("work")})
                return all(any(token == held and first < last for token, _, first, last in spans[partition])
                           for partition, held in node.owned().items())

            # In that time a victim that still worked would have come to each of its old partitions too.
            site.wait("the successors have made a whole round", lambda: all(map(worked_on_twice, others)))

        def freeze_node(victim):
            victim.freeze()
            wait_for_takeover(victim)
            victim.thaw()

        def cut_node_from_etcd_and_kill_a_broker(victim):
            victim.cut_off(True)
            site.brokers[0].kill()
            wait_for_takeover(victim)
            site.brokers[0].start()
            victim.cut_off(False)

        def kill_node_and_etcd_leader(victim):
            leader = site.etcd_leader()
            victim.kill()
            leader.kill()
            wait_for_takeover(victim)
            leader.start()
            start_node()

        def cut_node_off_wholly_and_freeze_etcd_leader(victim):
            leader = site.etcd_leader()
            victim.cut_off(True, from_brokers=True)
            leader.freeze()
            wait_for_takeover(victim)  # longer than any timer of the frozen leader
            leader.thaw()
            victim.cut_off(False)

        def freeze_node_and_a_broker_for_about_a_lease(victim):
            for child in victim, site.brokers[1]:
                child.freeze()
            time.sleep(site.lease_ms / 1000)
            for child in victim, site.brokers[1]:
                child.thaw()

        for _ in range(3):
            start_node()
        site.settle()
        for fault in (freeze_node, cut_node_from_etcd_and_kill_a_broker, kill_node_and_etcd_leader,
                      cut_node_off_wholly_and_freeze_etcd_leader, freeze_node_and_a_broker_for_about_a_lease):
            victim = max(site.running_nodes(), key=lambda node: len(node.owned()))
            fault(victim)
            site.settle()
            self.wait_for_commands(site)
        self.assert_sound(site)
        changes = sum(len(spans) - 1 for spans in history.tenures(site.history()).values())
        self.assertGreater(changes, 2 * site.partitions, "too few changes of owner to show anything")


class Programs(WithEtcd):
    def test_mxcontrol_shows_who_owns_what(self):
        site = Site(self, brokers=1, partitions=8, lease_ms=60_000)
        self.assertIn("no live node is in test/*", site.mxcontrol("test").stderr)
        self.assertEqual(site.mxcontrol("no such").returncode, 2)
        self.assertIn("user and its password must be given", site.mxcontrol("test", "--etcd-user", "me").stderr)
        node = site.add_node()
        site.settle()

        summary = site.mxcontrol("test").stdout.splitlines()
        self.assertEqual(summary[0], "test/work: 8 partitions, 0 without an owner")
        self.assertEqual(summary[2].split(), [node.name, node.id, "serving", "8", "8"])
        rows = [line.split() for line in site.mxcontrol("test", "--all").stdout.splitlines()[2:]]
        self.assertEqual(rows, [[str(p), node.name, node.id, str(t), "-"] for p, t in sorted(node.owned().items())])

        node.send_commands(True)
        site.wait("a command ran", lambda: node.records("ran"))
        _, _, key, partition = node.records("ran")[0]
        shown = json.loads(site.mxcontrol("test", "--key", key, "--json").stdout)
        self.assertEqual([entry["partition"] for entry in shown["partitions"]], [int(partition)])
        self.assertNotIn("\x1b", site.mxcontrol("test", "--key", "\x1b[2J").stdout)

        site.add_node(partitions=16)
        site.wait("the odd node is shown", lambda: "has 8 partitions, not 16" in site.mxcontrol("test").stderr)
        site.etcd[0].kill()
        unreachable = site.mxcontrol("test")
        self.assertEqual(unreachable.returncode, 1)
        self.assertIn(site.etcd_addresses[0], unreachable.stderr)

    def test_demo_keeps_its_counts_through_a_drain_and_a_crash(self):
        demo = subprocess.run([os.path.join(os.environ["MX_SOURCE"], "scripts/demo-counter")], text=True,
                              capture_output=True, timeout=3 * PATIENCE)
        self.assertEqual(demo.returncode, 0, demo.stdout + demo.stderr)
        counts = [line.split()[2] for line in demo.stdout.splitlines() if line.startswith("apples = ")]
        self.assertEqual(counts, ["1", "2", "3"])


if __name__ == "__main__":
    unittest.main()
