"""What the broker asks of its host: the transports, addresses, descriptors, CPUs and flags."""

import ctypes
import errno
import json
import os
import resource
import shutil
import socket
import struct
import time
import unittest
from collections import Counter
from pathlib import Path

import support
import wire
from harness import IO_URING_SETUP, RULES, SINK, SOURCE, EndToEndTest, mixed_payloads, on_each_transport

NOBODY = 65534


def forbid_io_uring():
    """For the child that becomes the broker: a seccomp filter that answers as Docker's default profile does."""
    load_number, jump_if_equal, answer = 0x20, 0x15, 0x06
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *instruction) for instruction in (
        (load_number, 0, 0, 0),
        (jump_if_equal, 0, 1, IO_URING_SETUP),
        (answer, 0, 0, 0x00050000 | errno.EPERM),  # SECCOMP_RET_ERRNO
        (answer, 0, 0, 0x7FFF0000),  # SECCOMP_RET_ALLOW
    )))
    set_no_new_privileges, set_seccomp, filter_mode, zero = 38, 22, 2, ctypes.c_ulong(0)
    prctl = ctypes.CDLL(None).prctl
    assert prctl(set_no_new_privileges, ctypes.c_ulong(1), zero, zero, zero) == 0
    assert prctl(set_seccomp, ctypes.c_ulong(filter_mode), struct.pack("HP", 4, ctypes.addressof(program))) == 0


def limited(kind, most):
    return lambda: resource.setrlimit(kind, (min(most, resource.getrlimit(kind)[1] % 2**64),) * 2)


class Transports(EndToEndTest):
    @on_each_transport
    def test_an_ordinary_user_with_8_mib_of_lockable_memory_is_served(self):
        options = {"preexec_fn": limited(resource.RLIMIT_MEMLOCK, 8 << 20)}
        if os.geteuid() == 0:
            os.chown(self.folder, NOBODY, NOBODY)
            program = shutil.copy(support.MXD, self.new_path("mxd"))  # the build may lie in root's home
            options |= {"program": (program,), "user": NOBODY, "group": NOBODY, "extra_groups": []}
        broker = self.broker(threads=4, **options)
        broker.await_err(f"with {self.transport}")
        self.assertRegex(Path(f"/proc/{broker.process.pid}/status").read_text(), r"CapEff:\s+0+\n")
        self.assert_serves(broker, mixed_payloads(200))

    def test_auto_falls_back_to_epoll_where_io_uring_is_forbidden_and_says_why(self):
        broker = self.broker(preexec_fn=forbid_io_uring).await_err("with epoll")
        self.assertRegex(broker.err, "Operation not permitted.*forbidden here.*falling back to epoll")
        self.assert_serves(broker)

    def test_io_uring_asked_for_by_name_does_not_fall_back(self):
        command = (support.MXD, "--rules", self.write("rules", RULES), "-M", ":0", "--transport", "io_uring")
        self.assertIn("give --transport epoll", self.execute(*command, status=1, preexec_fn=forbid_io_uring).err)

    @on_each_transport
    def test_ipv6_is_served(self):
        try:
            socket.create_server(("::1", 0), family=socket.AF_INET6).close()
        except OSError:
            self.skipTest("this host has no IPv6 loopback address")
        broker = self.broker(address="[::1]:0")
        self.assert_serves(broker)
        broker.await_err("(SINK) from [::1]:")

    @on_each_transport
    def test_with_no_descriptor_left_it_rests_and_then_accepts_again(self):
        broker = self.broker(preexec_fn=limited(resource.RLIMIT_NOFILE, 64))
        source, sink = self.peer(broker, SOURCE), self.peer(broker, SINK)
        began = time.monotonic()
        crowd = [wire.Peer(wire.connect(self, broker.address), SOURCE) for _ in range(80)]
        descriptors = Path(f"/proc/{broker.process.pid}/fd")
        broker.await_that(lambda: len(list(descriptors.iterdir())) == 64, "the descriptors to run out")
        time.sleep(0.5)  # in which a spin would fail many thousand times
        self.assert_carries(source, sink)
        for peer in crowd[:-5]:
            peer.socket.close()
        for peer in crowd[-5:]:
            peer.welcomed()
        failures = broker.metric("mx_accept_failures_total")
        self.assertTrue(1 <= failures <= 20 * (time.monotonic() - began) + 80, failures)

    @on_each_transport
    def test_connections_are_spread_evenly(self):
        broker = self.broker(threads=4)
        for _ in range(40):
            self.peer(broker, SOURCE)
        shards = Counter(peer["shard"] for peer in json.loads(support.http_get(broker.monitor, "/peers")[1]))
        self.assertEqual({0: 10, 1: 10, 2: 10, 3: 10}, shards)


class Flags(EndToEndTest):
    @unittest.skipIf(len(os.sched_getaffinity(0)) < 2, "there is only one CPU")
    def test_cpus_pins_the_shards_and_keeps_other_threads_away(self):
        cpu, *others = sorted(os.sched_getaffinity(0))
        broker = self.broker("--cpus", cpu)
        self.assert_serves(broker)  # on both shards, which have named their threads by then
        threads = [((task / "comm").read_text().strip(), os.sched_getaffinity(int(task.name)))
                   for task in Path(f"/proc/{broker.process.pid}/task").iterdir()]
        self.assertEqual(["mx-shard0", "mx-shard1"], sorted(name for name, cpus in threads if cpus == {cpu}))
        self.assertEqual(set(others), os.sched_getaffinity(broker.process.pid))

    def test_a_bad_flag_is_refused_with_its_cause(self):
        rules = self.write("rules", RULES)
        taken = self.enterContext(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
        for flags, cause in (
            ("--no-such-flag", "--no-such-flag"),
            ("--threads 256", '--threads "256"'),
            ("--threads two", '--threads "two"'),
            ("--cpus 3-1", '--cpus "3-1"'),
            ("--cpus 1023", "1023"),
            ("--transport kqueue", "expected auto, io_uring, epoll, dpdk or xdp"),
            ("--transport xdp", "needs --interface"),
            ("--interface eth0", "needs --transport xdp"),
            ("--busy-poll often", '--busy-poll "often"'),
            ("--max-memory 1", '--max-memory "1"'),
            ("--max-memory 5parsecs", '--max-memory "5parsecs"'),
            ("--drain-seconds nan", '--drain-seconds "nan"'),
            ("--silence-timeout 0", "must be above 0"),
            ("--address ::1:1980", "goes in brackets"),
            (f"--address 127.0.0.1:{taken}", "in use"),
            ("--port-file absent/port", "cannot write absent/port"),
            ("--dpdk-mtu 9000", "needs --transport dpdk"),
            ("--tls-key key", "--tls-key needs --tls-address"),
            ("--tls-address :0 --tls-key key", "needs --tls-certificate"),
            ("--tls-address 127.0.0.1", "the port is missing"),
            ("--tls-address :0 --tls-key key --tls-certificate crt", '--tls-key "key": No such file'),
            ("--rules absent.rules", "absent.rules: cannot read the rules file"),
        ):
            with self.subTest(flags):
                address = [] if "--address" in flags else ["--address", "127.0.0.1:0"]
                result = self.execute(support.MXD, "--rules", rules, *address, *flags.split(), status=None)
                self.assertIn(result.returncode, (1, 2))
                self.assertIn(cause, result.err)
