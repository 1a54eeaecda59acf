"""The example pipeline and `mxcontrol device` as processes: flags, signals, a real terminal and exit statuses."""

import fcntl
import json
import os
import pty
import re
import signal
import subprocess
import tempfile
import termios
import time
import unittest
from pathlib import Path

BIN = Path(os.environ["MX_BIN"])
EXAMPLE = Path(os.environ["MX_SOURCE"]) / "client/libraries/device/example"
PATIENCE = 120
LIFE = [
    "IDLE", "INITIALIZING DEVICE", "INITIALIZED", "BINDING", "BOUND", "CONNECTING", "DEVICE READY",
    "INITIALIZING TASK", "READY", "RUNNING", "READY", "RESETTING TASK", "DEVICE READY", "RESETTING DEVICE", "IDLE",
    "EXITING",
]


def wait_until(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise AssertionError(f"waited in vain for {what()}")
        time.sleep(0.005)


class Program:
    def __init__(self, test, command, **options):
        self.output = tempfile.NamedTemporaryFile(dir=test.folder)
        options.setdefault("stdin", subprocess.DEVNULL)
        self.process = subprocess.Popen(command, stdout=self.output, stderr=self.output, **options)
        test.addCleanup(self.kill)

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.output.close()

    def log(self):
        return Path(self.output.name).read_text()

    def says(self, text, times=1):
        wait_until(lambda: self.log().count(text) >= times, lambda: f"{text!r} in:\n{self.log()}")

    def status(self):
        return self.process.wait(PATIENCE)

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.status()

    def states(self):
        return ["IDLE"] + re.findall(r" ---> (.*)", self.log())

    def count(self, verb):
        return int(re.search(verb + r" (\d+) messages", self.log())[1])


class WithBroker(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        port_file = self.folder / "port"
        self.broker = Program(self, [os.environ["MXD"], "--rules", EXAMPLE / "pipeline.rules", "--address",
                                     "127.0.0.1:0", "--port-file", port_file])
        wait_until(port_file.exists, self.broker.log)
        self.address = port_file.read_text().strip()

    def stage(self, name, *flags, control="static", **options):
        return Program(self, [BIN / f"example-pipeline-{name}", "-M", self.address, "--control", control, *flags],
                       **options)

    def assert_nothing_lost(self, source, processors, sink):
        sent = source.count("sent")
        self.assertGreater(sent, 0)
        self.assertEqual(sum(processor.count("processed") for processor in processors), sent)
        self.assertIn(f"received {sent} messages with the sum {sent * (sent + 1)}", sink.log())


class Pipeline(WithBroker):
    def test_stages_started_in_any_order_go_from_idle_to_exiting(self):
        stages = [self.stage(name, "--count", "2000") for name in ("source", "processor", "sink")]
        for stage in stages:
            self.assertEqual(stage.status(), 0, stage.log())
            self.assertEqual(stage.states(), LIFE)
        self.assert_nothing_lost(stages[0], stages[1:2], stages[2])

    def test_stopping_in_order_under_full_load_loses_nothing(self):
        sink = self.stage("sink")
        processors = [self.stage("processor", "--id", name) for name in ("one", "two")]
        source = self.stage("source")
        wait_until(lambda: re.search(r"received [1-9]\d* msg/s", sink.log()), sink.log)
        for stage, number in zip([source, *processors, sink], [signal.SIGINT, signal.SIGTERM] * 2):
            self.assertEqual(stage.stop(number), 0, stage.log())
            self.assertEqual(stage.states(), LIFE)
        self.assert_nothing_lost(source, processors, sink)

    def test_file_and_names_configure_a_device(self):
        config = self.folder / "pipeline.json"
        config.write_text(json.dumps({"devices": [{
            "id": "short", "properties": {"peer-type": "PIPELINE_SINK"},
            "channels": [{"name": "in", "method": "bind", "type": "PIPELINE_DOUBLED", "timeout": 0.01}]}]}))
        sink = self.stage("sink", "--id", "short", "--mq-config", config, "--rules", EXAMPLE / "pipeline.rules")
        self.assertEqual(sink.status(), 0, sink.log())
        self.assertEqual(sink.count("received"), 0)

    def test_bad_configuration_ends_in_error_with_status_one(self):
        sink = self.stage("sink", "--channel-config", "name=in,method=b\x1bind,type=331")
        self.assertEqual(sink.status(), 1)
        self.assertEqual(sink.states(), ["IDLE", "INITIALIZING DEVICE", "ERROR"])
        self.assertRegex(sink.log(), r"top of main: .*bind or connect")
        self.assertNotIn("\x1b", sink.log())

    def test_unknown_flag_is_status_two_and_help_lists_the_devices_own(self):
        self.assertEqual(self.stage("sink", "--colour").status(), 2)
        sink = self.stage("sink", "--help")
        self.assertEqual(sink.status(), 0)
        self.assertIn("--count", sink.log())


class Signals(WithBroker):
    def test_second_interrupt_aborts_a_shutdown_that_is_stuck(self):
        sink = self.stage("sink", "--stop-timeout=-1", control="gui", cwd=self.folder)
        sink.says("---> RUNNING")
        self.broker.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.broker.process.pid, os.WUNTRACED)
        sink.process.send_signal(signal.SIGINT)
        sink.says("Received SIGINT")
        self.assertEqual(sink.stop(signal.SIGINT), -signal.SIGABRT)

    def test_signals_are_left_alone_when_asked(self):
        sink = self.stage("sink", "--catch-signals", "0")
        sink.says("---> RUNNING")
        self.assertEqual(sink.stop(), -signal.SIGTERM)

    def test_uncontrolled_device_stays_idle_until_a_signal(self):
        sink = self.stage("sink", control="none")
        sink.says("--> IDLE")
        self.assertEqual(sink.stop(), 0)
        self.assertEqual(sink.states(), ["IDLE", "EXITING"])

    def test_interactive_device_without_input_keeps_running(self):
        sink = self.stage("sink", control="interactive")
        sink.says("msg/s")
        self.assertEqual(sink.stop(), 0)
        self.assertEqual(sink.states(), LIFE)


class Terminal(WithBroker):
    def setUp(self):
        super().setUp()
        self.keyboard, self.terminal = pty.openpty()
        self.addCleanup(os.close, self.keyboard)
        self.addCleanup(os.close, self.terminal)
        self.settings = termios.tcgetattr(self.terminal)
        self.on_terminal = {"stdin": self.terminal, "start_new_session": True,
                            "preexec_fn": lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)}

    def test_each_key_acts_without_enter_and_the_terminal_is_restored(self):
        sink = self.stage("sink", control="interactive", **self.on_terminal)
        sink.says("[q] quit")
        self.assertFalse(termios.tcgetattr(self.terminal)[3] & (termios.ICANON | termios.ECHO))
        for key, state in [("s", "READY"), ("t", "DEVICE READY"), ("d", "IDLE"), ("i", "INITIALIZED"), ("b", "BOUND"),
                           ("x", "DEVICE READY"), ("j", "READY"), ("r", "RUNNING")]:
            before = sink.log().count(f"Current state: {state}\n")
            os.write(self.keyboard, key.encode() + b"c")
            sink.says(f"Current state: {state}\n", before + 1)
        os.write(self.keyboard, b"rh")
        sink.says("No transition from state RUNNING on transition RUN")
        sink.says("[q] quit", 2)
        os.write(self.keyboard, b"q")
        self.assertEqual(sink.status(), 0)
        self.assertEqual(sink.states(), LIFE[:-2] + LIFE)
        self.assertEqual(termios.tcgetattr(self.terminal), self.settings)

    def test_control_c_shuts_down(self):
        sink = self.stage("sink", control="dynamic", **self.on_terminal)
        sink.says("[q] quit")
        os.write(self.keyboard, b"\x03")
        self.assertEqual(sink.status(), 0)
        self.assertEqual(sink.states(), LIFE)

    def test_background_job_is_not_stopped_by_the_terminal(self):
        script = 'set -m; "$0" -M "$1" --channel-config name=in,method=bind,type=331,timeout=0.01 & ' \
                 'until grep -q "RUNNING ---> READY" /dev/stdout; do sleep 0.01; done; kill $!; wait $!'
        shell = Program(self, ["bash", "-c", script, BIN / "example-pipeline-sink", self.address], **self.on_terminal)
        self.assertEqual(shell.status(), 0, shell.log())
        self.assertIn("background job", shell.log())


class Mxcontrol(WithBroker):
    def device(self, command, *arguments, status=0):
        result = subprocess.run([BIN / "mxcontrol", "device", command, *arguments, "-M", self.address, "--timeout",
                                 str(PATIENCE if status == 0 else 2)], capture_output=True, text=True)
        self.assertEqual(result.returncode, status, result.stdout + result.stderr)
        return result.stdout + result.stderr

    def test_drives_a_pipeline_up_and_in_order_down(self):
        names = ["source", "processor", "sink"]
        source, processor, sink = stages = [self.stage(name, control="none") for name in names]
        self.assertEqual(self.device("state", *names).split(), ["source", "IDLE", "processor", "IDLE", "sink", "IDLE"])
        wait_until(lambda: [(row["id"], row["pid"]) for row in json.loads(self.device("list", "--json"))] ==
                   sorted(zip(names, [stage.process.pid for stage in stages])), lambda: "the list")
        self.device("set", "rate=2000", "source")
        self.device("transition", "InitDevice,CompleteInit,Bind,Connect,InitTask,Run", *names)
        wait_until(lambda: re.search(r"received [1-9]\d* msg/s", sink.log()), sink.log)
        self.assertEqual(self.device("transition", "stop", "--in-order", *names).count("READY"), 3)
        self.assert_nothing_lost(source, [processor], sink)
        self.device("transition", "reset-task,reset-device,end", "--all", "--wait", "2")
        for stage in stages:
            self.assertEqual(stage.status(), 0)
            self.assertEqual(stage.states(), LIFE)

    def test_refusals_and_mistakes_name_their_cause_and_change_nothing(self):
        sink = self.stage("sink", control="none")
        self.device("state", "sink")
        self.assertIn("No transition from state IDLE on transition RUN",
                      self.device("transition", "run", "sink", status=1))
        self.assertIn('"snik"', self.device("transition", "end", "sink", "snik", status=1))
        self.assertIn("is no transition", self.device("transition", "end,jump", "sink", status=2))
        self.assertIn("--all", self.device("transition", "end", status=2))
        self.assertIn("KEY=VALUE", self.device("set", "rate", "sink", status=2))
        self.assertEqual(sink.states(), ["IDLE"])
        self.device("transition", "ErrorFound", "sink")
        self.assertEqual(sink.status(), 1)


if __name__ == "__main__":
    unittest.main()
