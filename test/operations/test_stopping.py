"""Stops that something outside tries to hold up: a pipe that nobody reads, a disk that hangs, a frozen broker."""

import fcntl
import os
import select
import signal
import subprocess
import time

from support import MXCONTROL, MXD, RULES, Background, Broker, OperationsTest, eventually, http_get

# What is stuck here never ends, so this need only tell a bounded wait from none, also on a loaded machine.
SOON = 9


class Stopping(OperationsTest):
    def unread_pipe(self, full=True):
        """Returns the writing end of a pipe of one page."""
        reading, writing = os.pipe()
        for end in reading, writing:
            self.addCleanup(os.close, end)
        os.write(writing, bytes(full * fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, 4096)))
        return writing

    def hung_disk(self):
        """A path that opens, and takes one page."""
        os.mkfifo(path := self.new_path("fifo"))
        self.addCleanup(os.close, reading := os.open(path, os.O_RDONLY | os.O_NONBLOCK))
        fcntl.fcntl(reading, fcntl.F_SETPIPE_SZ, 4096)
        return path

    def assert_stops(self, program, by=signal.SIGTERM, status=0):
        program.process.send_signal(by)
        self.assertEqual(status, program.process.wait(SOON), program.err)

    def test_broker_whose_standard_error_nobody_reads(self):
        broker = Broker(self, "--logging-file", "binary.log", stderr=self.unread_pipe())
        self.assert_stops(broker)
        self.assertIn(b"stopped", (self.folder / "binary.log").read_bytes())

    def test_broker_whose_binary_log_nobody_reads(self):
        pipe = self.unread_pipe()
        broker = Broker(self, "--logging-fd", pipe, pass_fds=[pipe])
        self.assert_stops(broker)
        self.assertIn("INFO stopped", broker.err)

    def test_broker_whose_recording_hangs(self):
        broker = Broker(self, "--record", self.hung_disk())
        self.send(broker, "QUIET", "x" * 50_000)
        self.assert_stops(broker)
        self.assertRegex(broker.err, "ERROR .*recording")

    def test_broker_whose_peers_file_hangs(self):
        broker = Broker(self, "--peers-file", "peers")
        (self.folder / "peers").unlink()
        os.mkfifo(self.folder / "peers")
        self.send(broker, "QUIET")
        self.assert_stops(broker)
        self.assertIn("--peers-file", broker.err)

    def test_broker_whose_worker_hangs_on_the_rules(self):
        broker = Broker(self, "--rules-check-interval", 0)
        broker.rules.unlink()
        os.mkfifo(broker.rules)
        self.control("rules", "reload", *broker.M, "--timeout", 0.3, status=1)
        self.assert_stops(broker)

    def test_broker_whose_certificate_hangs_at_the_start(self):
        os.mkfifo(path := self.folder / "certificate")
        broker = Background(self, [MXD, "--rules", RULES, "--address", "127.0.0.1:0", "--tls-address", "127.0.0.1:0",
                                   "--tls-certificate", path, "--tls-key", path])
        with path.open("wb"):  # which opens once the broker reads it
            self.assert_stops(broker, status=-signal.SIGTERM)

    def test_broker_whose_recording_takes_long_to_finish(self):
        os.mkfifo(path := self.new_path("fifo"))
        self.addCleanup(os.close, reading := os.open(path, os.O_RDWR))
        fcntl.fcntl(reading, fcntl.F_SETPIPE_SZ, 4096)
        broker = Broker(self, "--record", path)
        self.send(broker, "QUIET", "--lines", stdin=(b"x" * 4000 + b"\n") * 120)
        broker.process.send_signal(signal.SIGTERM)
        while broker.process.poll() is None:  # about 12 s, which is longer than a stuck thread is given
            if select.select([reading], [], [], 0.1)[0]:
                os.read(reading, 4096)
                time.sleep(0.1)
        self.assertEqual(0, broker.wait(), broker.err)
        self.assertIn("and 0 dropped", broker.err)

    def test_broker_whose_port_file_hangs(self):
        os.mkfifo(self.folder / "port")
        broker = Background(self, [MXD, "--rules", RULES, "--address", "127.0.0.1:0", "--port-file", "port"])
        self.assert_stops(broker.await_err("is serving"))

    def test_commands_whose_output_nobody_reads(self):
        broker = Broker(self, "--allow-tap")
        listener = self.listen(broker, stdout=self.unread_pipe())
        tap = self.start(broker, "recording", "tap", stdout=self.unread_pipe(full=False)).await_err("tapping")
        self.send(broker, "JOB", "x" * 50_000)
        for command in listener, tap:
            self.assert_stops(command, signal.SIGINT)
            self.assertIn("may lack its end", command.err)

    def test_command_whose_log_nobody_reads(self):
        pipe = self.unread_pipe()
        self.ask(Broker(self), "--verbosity", "info", "--logging-fd", pipe, "rules", "status", pass_fds=[pipe])

    def test_commands_whose_broker_is_frozen(self):
        broker = Broker(self, "--allow-tap", "--recording-dir", self.folder)
        listener = self.listen(broker)
        tap = self.start(broker, "recording", "tap").await_err("tapping")
        keeper = self.start(broker, "recording", "start", "--stay")
        top = Background(self, [MXCONTROL, "top", "-m", broker.monitor, "--interval", 0.01, "--timeout", 600])
        eventually(lambda: top.out and keeper.out, "their first lines")
        broker.freeze()
        commands = [listener, tap, top, keeper]
        for command in commands:
            command.process.send_signal(signal.SIGINT)
        # The last one leaves a recording running.
        self.assertEqual([0, 0, 0, 1], [command.process.wait(SOON) for command in commands])

    def test_programs_end_with_the_parent_pipe_if_they_inherited_it(self):
        broker = Broker(self, env={"MX_TEST_PARENT_FD": "3"})
        piped = {"env": {"MX_TEST_PARENT_FD": "0"}, "stdin": subprocess.PIPE}
        for child in Broker(self, **piped), self.listen(broker, **piped):
            child.process.stdin.close()
            self.assertEqual(0, child.wait())
        self.assertEqual(200, http_get(broker.monitor, "/readyz")[0])
