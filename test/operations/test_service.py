"""The broker as a service: its configuration file, systemd's protocol, its log, and run_multiplexer."""

import ctypes
import os
import re
import signal
import socket
import subprocess
from pathlib import Path

from support import (MXCONTROL, MXD, PATIENCE, RULES, SOURCE, Background, Broker, OperationsTest, delimited,
                     eventually, http_get, json_lines)


class Configuration(OperationsTest):
    def test_file_gives_flags_and_the_command_line_wins(self):
        config = self.write("conf", '# comment\npeers-file = "peers"\nthreads = 1\nallow-tap = true\n')
        broker = Broker(self, "--config", config, threads=3)
        worker = self.listen(broker)
        peers = self.folder / "peers"
        eventually(lambda: peers.exists() and peers.read_text() == f"{worker.id} WORKER 201\n", "the peers file")
        self.ask(broker, "recording", "status")
        self.assertIn('shard="2"', http_get(broker.monitor, "/metrics")[1])

    def test_file_as_editors_save_it(self):
        config = self.write("conf", f'\ufeffrules = "{RULES}"\r\n\r\n# zażółć\r\n\tthreads=1  # one\r\n')
        self.execute(MXD, "--config", config, "--check")

    def test_value_is_the_whole_rest_of_its_line(self):
        for name, value in [("a, b", "a, b # comment"), ("a#b", "a#b"), ("a #b", '"a #b"'), ("[a]:b", "[a]:b ")]:
            (self.folder / name).write_bytes(RULES.read_bytes())
            config = self.write("conf", f"rules = {value}\nmax-memory = 2 GiB")
            self.assertRegex(self.execute(MXD, "--config", config, "--check").out, f"^{re.escape(name)} is valid")

    def test_mistakes_are_refused_with_their_cause(self):
        for text, cause in [
            ("\ntreads = 2", "line 2: there is no flag named treads"),
            ("threads = many", '--threads "many"'),
            ("drain-seconds = 2,5", '"2,5"'),
            ("threads = 1\nthreads = 2", "line 2: threads is set a second time"),
            ("[mxd]", "line 1: expected `name = value`"),
            ("peers-file =", "line 1: expected `name = value`"),
            ('peers-file = "open', "line 1: expected `name = value`"),
            ("# old\rthreads = 2\r", "line ends"),
            ("threads = 2".encode("utf-16"), "UTF-8"),
        ]:
            with self.subTest(text):
                config = self.write("conf", text)
                self.assertIn(cause, self.execute(MXD, "--config", config, "--rules", RULES, "--check", status=2).err)

    def test_manual_has_every_flag_and_a_valid_example(self):
        manual = (SOURCE / "docs/operating.md").read_text()
        flags = re.findall(r"(?:^  |,)(--[\w-]+)", self.execute(MXD, "--help").out, re.M)
        self.assertIn("--address", flags)
        self.assertEqual([], [flag for flag in flags if not re.search(f"`{flag}[ `]", manual)])
        example = self.write("conf", re.search("```ini\n(.*?)```", manual, re.S)[1])
        self.execute(MXD, "--config", example, "--rules", RULES, "--cpus", min(os.sched_getaffinity(0)), "--check")


class Systemd(OperationsTest):
    def setUp(self):
        super().setUp()
        self.manager = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.addCleanup(self.manager.close)
        self.manager.bind(str(self.folder / "notify"))
        self.manager.settimeout(PATIENCE)

    def serve(self, **env):
        return Broker(self, env={"NOTIFY_SOCKET": str(self.folder / "notify"), **env})

    def await_notice(self, notice):
        eventually(lambda: notice in self.manager.recv(4096).decode().splitlines(), notice)

    def test_ready_reloading_and_stopping(self):
        broker = self.serve()
        self.await_notice("READY=1")
        self.assertEqual(200, http_get(broker.monitor, "/readyz")[0])
        for content in (RULES.read_text() + "# good", "bad"):
            broker.rules.write_text(content)
            broker.process.send_signal(signal.SIGHUP)
            self.await_notice("RELOADING=1")
            self.await_notice("READY=1")
        self.assertEqual(0, broker.stop())
        self.await_notice("STOPPING=1")

    def freeze_a_shard(self, broker):
        """Stops one thread, as a debugger does. Returns what lets it go on."""
        seize, interrupt, detach, wait_for_threads_too = 0x4206, 0x4207, 17, 0x40000000
        libc = ctypes.CDLL(None)
        threads = Path(f"/proc/{broker.process.pid}/task").iterdir()
        shard = max(int(each.name) for each in threads if "shard" in (each / "comm").read_text())
        if libc.ptrace(seize, shard, None, None) != 0:
            self.skipTest("ptrace is forbidden here")
        self.addCleanup(libc.ptrace, detach, shard, None, None)
        libc.ptrace(interrupt, shard, None, None)
        os.waitpid(shard, wait_for_threads_too)
        return lambda: libc.ptrace(detach, shard, None, None)

    def test_watchdog_and_probes_follow_the_shards(self):
        broker = self.serve(WATCHDOG_USEC="200000")
        self.await_notice("WATCHDOG=1")
        let_it_go_on = self.freeze_a_shard(broker)

        def fed_lately():
            self.manager.settimeout(1)
            try:
                return bool(self.manager.recv(4096))
            except TimeoutError:
                return False

        eventually(lambda: not fed_lately() and http_get(broker.monitor, "/healthz")[0] == 503, "the feeding to end")
        self.assertEqual(503, http_get(broker.monitor, "/readyz")[0])
        self.assertGreater(broker.metric("mx_event_loop_lag_seconds"), 1)
        let_it_go_on()
        eventually(lambda: fed_lately() and http_get(broker.monitor, "/healthz")[0] == 200, "the feeding to resume")


class Log(OperationsTest):
    def test_text_has_the_lines_that_operators_search_for(self):
        broker = Broker(self)
        worker = self.listen(broker)
        worker.stop()
        broker.await_err(f"unregistered connection id={worker.id}")
        self.assertIn(f"registered connection id={worker.id} type=201 (WORKER)", broker.err)
        self.assertIn(f"rules loaded from {broker.rules}", broker.err)

    def test_json_is_one_object_a_line_whatever_the_names(self):
        rules = self.write("rules", r'peer { type: 200 name: "A\"\\\n\377" }')
        broker = Broker(self, "--log-format", "json", rules=rules)
        self.send(broker, "JOB", status=1)
        self.assertEqual(0, broker.stop())
        lines = json_lines(broker.err)
        self.assertLessEqual({"INFO", "ERROR"}, {line["level"].upper() for line in lines})
        self.assertTrue(any('type=200 (A"' in str(value) for line in lines for value in line.values()))

    def test_log_that_nobody_reads_stalls_nothing(self):
        broker = Broker(self, rules=self.write("rules", f'peer {{ type: 200 name: "{"N" * 200}" }}'),
                        stderr=subprocess.PIPE, pipesize=4096)
        for _ in range(10):  # over 500 bytes of log each
            self.send(broker, 300, status=1)
        self.assertEqual(200, http_get(broker.monitor, "/healthz")[0])
        broker.process.terminate()
        self.assertEqual(10, broker.process.stderr.read().count(b"unregistered"))

    def test_mxcontrol_logs_its_connections(self):
        broker = Broker(self)
        result = self.ask(broker, "--verbosity", "info", "--log-format", "json", "--logging-file", "binary.log",
                          "rules", "status")
        self.assertIn(f"connected to {broker.address}", json_lines(result.err)[0]["text"])
        self.assertIn(b"connected to", (self.folder / "binary.log").read_bytes())
        self.assertIn("--verbosity", self.ask(broker, "--verbosity", "x", "rules", "status", status=2).err)
        self.assertIn("is ignored", self.ask(broker, "rules", "status", env={"MX_LOG_VERBOSITY": "x"}).err)

    def test_sighup_reopens_the_logging_file(self):
        (folder := self.folder / "logs").mkdir()
        broker = Broker(self, "--logging-file", path := folder / "binary")
        eventually(lambda: b"is serving" in path.read_bytes(), "the first lines")
        folder.rename(self.folder / "old")
        broker.process.send_signal(signal.SIGHUP)
        broker.await_err("the old file stays")
        folder.mkdir()
        broker.process.send_signal(signal.SIGHUP)
        eventually(path.exists, "the new file")
        self.assertEqual(0, broker.stop())
        self.assertIn(b"stopped", path.read_bytes())
        self.assertNotIn(b"stopped", (self.folder / "old/binary").read_bytes())

    def test_pipe_without_a_reader_is_named_and_the_wait_can_be_stopped(self):
        os.mkfifo(path := self.folder / "pipe")
        for flag in "--logging-file", "--record":
            with self.subTest(flag):
                waiting = Background(self, [MXD, "--rules", RULES, "--address", "127.0.0.1:0", flag, path])
                waiting.await_err(f"waiting for a reader of the pipe {path}")
                self.assertEqual(-signal.SIGTERM, waiting.stop())

    def test_binary_log_travels_through_a_broker(self):
        source = Broker(self, "--logging-file", "binary.log")
        source.stop()
        broker = Broker(self)
        receiver = self.start(broker, "receivelogs").await_err("receiving as")
        self.ask(broker, "streamlogs", stdin=(self.folder / "binary.log").read_bytes())
        self.assertEqual(0, receiver.stop())
        self.assertRegex(receiver.out, rf"Z INFO \S*\[{source.process.pid}\] rules loaded from")

    def test_streamlogs_fills_chunks_but_never_waits_for_one(self):
        broker = Broker(self)
        receiver = self.start(broker, "receivelogs", "--json").await_err("receiving as")
        streamer = self.start(broker, "streamlogs", "--chunksize", 4, stdin=subprocess.PIPE, bufsize=0)
        streamer.process.stdin.write(delimited(*({1: n + 1, 4: 4, 6: f"line\n{n}"} for n in range(10))))
        receiver.await_that(lambda: receiver.out.count("\n") == 10, "all entries")
        self.assertEqual([("WARNING", f"line\n{n}") for n in range(10)],
                         [(entry["level"], entry["text"]) for entry in json_lines(receiver.out)])
        self.assertEqual(3, broker.metric("mx_messages_by_type_total", type="LOGS_STREAM"))
        streamer.process.stdin.write(b"\x20torn")
        streamer.process.stdin.close()
        self.assertEqual(1, streamer.wait())

    def test_streamlogs_says_that_nobody_took_it(self):
        result = self.ask(Broker(self), "streamlogs", stdin=delimited({1: 1}), status=1)
        self.assertIn("LOG_RECEIVER_EXAMPLE", result.err)


class RunMultiplexer(OperationsTest):
    def test_becomes_the_broker_with_one_thread(self):
        (self.folder / "mxd").symlink_to(MXD)
        (self.folder / "mxcontrol").symlink_to(MXCONTROL)
        broker = Broker(self, program=("./mxcontrol", "--logging-file", "binary.log", "run_multiplexer"), threads=None)
        self.assertEqual(MXD.resolve(), Path(f"/proc/{broker.process.pid}/exe").resolve())
        self.assertNotIn('shard="1"', http_get(broker.monitor, "/metrics")[1])
        self.assertEqual(0, broker.stop())
        self.assertIn(b"rules loaded from", (self.folder / "binary.log").read_bytes())

    def test_arguments_reach_the_mxd_on_the_path_as_they_are(self):
        for name in ("alone", "path"):
            (self.folder / name).mkdir()
        alone = self.folder / "alone/mxcontrol"
        alone.write_bytes(MXCONTROL.read_bytes())
        alone.chmod(0o755)
        env = {"PATH": str(self.folder / "path")}
        self.assertIn("on PATH", self.execute(alone, "run_multiplexer", env=env, status=1).err)
        stand_in = self.folder / "path/mxd"
        stand_in.write_text('#!/bin/sh\nprintf "%s\\n" "$MX_TRADITIONAL_DEFAULTS" "$@"\nexit 7\n')
        stand_in.chmod(0o755)
        flags = ["--logging-fd", "2", "--log-format", "json"]
        arguments = ["--rules", "rules", "-M", "127.0.0.1:0", "--help", "--threads=2", "", "[a,b]", "--verbosity", "x"]
        program = Background(self, [alone, *flags, "run_multiplexer", *arguments], env=env)
        self.assertEqual((7, ["1", *flags, *arguments]), (program.wait(), program.out.splitlines()))
