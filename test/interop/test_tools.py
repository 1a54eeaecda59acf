"""The two mxcontrols: the same command lines, the same lines for scripts, and each other's files."""

import itertools
import re
import runpy
import shutil
import signal
import sys

from both import CLIENT, EVENT, NAMES, OURS, PASSIVE, REPLY, THEIRS, WORKER, InteropTest, SdkPeer, endpoints
from multiplexer import recording
from multiplexer.clients import SyncClient
from multiplexer.Multiplexer_pb2 import MultiplexerMessage
from support import PATIENCE, Background, delimited, eventually, http_get, json_lines

LOG_RECEIVER, LOGS_STREAM = 111, 115


def for_each_pair(test):
    """Runs a test with each `tool` against each `kind` of broker, so theirs shows what is right."""
    def run(self):
        for tool, kind in itertools.product((THEIRS, OURS), repeat=2):
            with self.subTest(tool=NAMES[tool], broker=NAMES[kind]):
                test(self, tool, kind)
    return run


def shape(text):
    """With numbers, fingerprints and times masked."""
    return re.sub(r"\b[0-9a-f]{8}\b|\d+", "N", text)


class CommandLines(InteropTest):
    def test_broker_starts_and_stops_with_whatever_theirs_takes(self):
        for program, (before, flags, env) in itertools.product((THEIRS, OURS), [
            (["--verbosity", "HIGHVERBOSITY"], ["--threads", 0], {"MX_LOG_VERBOSITY": "DEBUG:LOW"}),
            (["--verbosity=ZEROVERBOSITY"], ["--drain-seconds", -1], {"MX_SERVER_THREADS": ""}),
            ([], ["--verbosity", "CHATTERBOX", "--rules-check-interval=-1"], {"MX_LOG_VERBOSITY": "nonsense"}),
            ([], ["--record", "", "--peers-file", ""], {"MX_LOG_VERBOSITY": "debug:chatterbox, info:low"}),
            (["--logging-file", ""], ["--recording-dir", "later", "--memory-log-every", 0], {"MX_LOG_VERBOSITY": ""}),
        ]):
            with self.subTest(NAMES[program], flags=flags):
                broker = self.broker(program, *flags, before=before, env=env)
                self.assertEqual(0, broker.stop())
                self.assertIn("rules loaded from", broker.err)

    def test_environment_sets_threads_and_silences_the_log(self):
        for program in THEIRS, OURS:
            env = {"MX_SERVER_THREADS": "2", "MX_LOG_VERBOSITY": "INFO:ZERO"}
            broker = self.broker(program, "--threads", 0, env=env)
            loops = set(re.findall(r'loop="(\d+)"', http_get(broker.monitor, "/metrics")[1]))
            self.assertEqual(({"0", "1"}, 0, ""), (loops, broker.stop(), broker.err))

    def test_we_have_each_of_their_commands_flags_and_metrics(self):
        def their_help(*words):
            result = self.execute(THEIRS, "help", *words)
            return result.out + result.err

        commands = re.findall(r"^  (\w+)  ", their_help(), re.M)
        self.assertIn("streamlogs", commands)
        general = self.control("--help").out
        for command in commands:
            ours = general + self.control(command, "--help").out
            flags = re.findall(r"^  (?:-\w, )?(--[\w-]+)", their_help(command), re.M)
            self.assertIn("--verbosity", flags)
            self.assertEqual([], [flag for flag in flags if flag not in ours], command)
        theirs, ours = (set(re.findall(r"^# TYPE (.*)", http_get(self.broker(program).monitor, "/metrics")[1], re.M))
                        for program in (THEIRS, OURS))
        self.assertEqual(set(), theirs - ours)

    def test_commands_that_wait_for_a_broker(self):
        broker = self.broker(OURS, "--allow-tap", "--recording-dir", ".")
        broker.stop()
        waiting = [Background(self, [tool, *words, *broker.M]).await_err(broker.address) for tool in (THEIRS, OURS)
                   for words in (["receivelogs"], ["recording", "start", "--stay"], ["recording", "tap", "--out", ""])]
        broker = self.broker(OURS, "--allow-tap", "--recording-dir", ".", address=broker.address)
        eventually(lambda: broker.metric("mx_peers") == len(waiting), "all of them")
        eventually(lambda: broker.metric("mx_recording_active"), "the recording")

    def test_readiness_during_a_stop(self):
        for program in THEIRS, OURS:
            broker = self.broker(program)
            self.raw_peer(broker, WORKER)  # which reads nothing
            client = self.raw_peer(broker, CLIENT)
            for _ in range(20):
                client.send(bytes(1 << 20), EVENT)
            broker.process.terminate()
            eventually(lambda: http_get(broker.monitor, "/readyz")[0] == 503, "the stop")
            self.assertEqual("the multiplexer is stopping\n", http_get(broker.monitor, "/readyz")[1])

    @for_each_pair
    def test_rules_lines(self, tool, kind):
        good = self.rules.read_text()
        broker = self.broker(kind, "--rules-check-interval", 0)
        in_use = shape(f"rules N (N message types, N peer types) from {self.rules}, loaded N-N-N N:N:N UTC")

        def line(*arguments, status=0):
            return shape(self.execute(tool, "rules", *arguments, status=status).out).removeprefix("multiplexer N: ")

        self.assertEqual(f"{in_use}\n", line("status", *broker.M, "--timeout=-1", "--verbosity", "LOWVERBOSITY"))
        self.assertEqual(f"unchanged; {in_use}\n", line(*broker.M, "reload", "--timeout", "+60"))
        self.rules.write_text(good + "# changed\n")
        self.assertEqual(f"reloaded; {in_use}\n", line("--action", "reload", "-M" + broker.address))
        self.rules.write_text("bad")
        self.assertRegex(line("reload", *broker.M, status=1), f"^error: .*; keeps {re.escape(in_use)}\n$")
        self.assertRegex(line("status", *broker.M, status=int(tool == OURS)),
                         f"^{re.escape(in_use)}; the file on disk is not in use: .+\n$")
        self.rules.write_text(good)

    @for_each_pair
    def test_recording_lines(self, tool, kind):
        broker = self.broker(kind, "--recording-dir", ".")
        file = "./session.NTN.NZ.N.rec (N records, N bytes"

        def line(*arguments, status=0):
            out = self.execute(tool, "recording", *broker.M, *arguments, status=status).out
            return shape(out.replace(", 0 dropped", "")).removeprefix("multiplexer N: ")

        self.assertEqual("not recording; not tapping (N taps)\n", line("status", "--stay", "--label", "unused"))
        self.assertEqual(f"recording {file}, label session)\n", line("start", "--type", PASSIVE))
        self.assertRegex(line("--action", "start", status=1), "^error: .+\n$")
        self.assertEqual(f"recording {file}, label session); not tapping (N taps)\n", line("status"))
        for _ in range(2):
            self.assertRegex(line("stop"), rf"^not recording; last {re.escape(file)}\) .+\n$")


class Files(InteropTest):
    def send_events(self, broker, *payloads):
        worker = SdkPeer(self, "worker", [broker])
        with SyncClient(endpoints([broker]), PASSIVE) as client:
            for payload in payloads:
                client.send_message(payload, type=EVENT, key="k", flush=True)
        worker.await_that(lambda: len(worker.lines) == len(payloads), "the events")

    def assert_everyone_reads(self, path, payloads):
        ours = json_lines(self.control("dump_recording", "--json", "--type", EVENT, path).out)
        self.assertEqual([("DELIVERED", "k", payload) for payload in payloads],
                         [(record["event"], record["key"], record["payload"]) for record in ours])
        theirs = self.execute(THEIRS, "dump_recording", "--type", EVENT, "--rules", self.rules, path).out
        self.assertEqual([record["id"] for record in ours], re.findall(r"routed DELIVERED type=EVENT id=(\d+)", theirs))
        self.assertEqual(payloads, [record.routed.payload.decode() for record in recording.read(path, check_rules=False)
                                    if record.routed.type == EVENT])

    def test_each_broker_appends_to_the_recording_of_the_other(self):
        path = self.new_path("rec")
        for program, payload in (THEIRS, "one"), (OURS, "two"), (THEIRS, "three"):
            broker = self.broker(program, "--record", path)
            self.send_events(broker, payload)
            self.assertEqual(0, broker.stop())
        self.assert_everyone_reads(path, ["one", "two", "three"])

    def test_their_tools_read_past_a_gap(self):
        path = self.new_path("rec")
        for payload in "one", "two":
            broker = self.broker(OURS, "--record", path)
            self.send_events(broker, payload)
            self.assertEqual(0, broker.stop())
            with path.open("ab") as file:
                file.write(delimited({1: 1, 1000: {1: 7}}))
        self.assertIn("14 records are missing, in 2 gaps", self.control("dump_recording", path, status=1).err)
        theirs = self.execute(THEIRS, "dump_recording", "--rules", self.rules, path).out
        self.assertEqual(2, theirs.count("routed DELIVERED type=EVENT"), theirs)
        self.assertEqual([b"one", b"two"], [record.routed.payload for record in recording.read(path, check_rules=False)
                                            if record.routed.type == EVENT])

    @for_each_pair
    def test_tap_writes_a_recording_to_its_output_and_appends_to_a_file(self, tool, kind):
        broker = self.broker(kind, "--allow-tap")
        path = None
        for payload in "first", "second":
            tap = Background(self, [tool, "recording", "tap", *broker.M, *(["--out", path] if path else [])])
            tap.await_err(": tapping\n")
            self.send_events(broker, payload)
            tap.process.send_signal(signal.SIGINT)
            self.assertEqual(0, tap.wait(), tap.err)
            path = path or tap.out_path
        self.assert_everyone_reads(path, ["first", "second"])

    @for_each_pair
    def test_log_of_one_kind_goes_through_every_broker(self, tool, kind):
        log = self.new_path("log")
        self.broker(kind, before=["--logging-file", log]).stop()
        brokers = [self.broker(OURS), self.broker(THEIRS)]
        ours = self.start(brokers[1], "receivelogs").await_err("receiving as")
        raw = self.raw_peer(brokers[0], LOG_RECEIVER)
        self.execute(tool, "streamlogs", "--chunksize", 0, *brokers[0].M, *brokers[1].M, stdin=log.read_bytes())
        self.assertIn(b"rules loaded from", raw.receive_type(LOGS_STREAM, PATIENCE).message)
        ours.await_that(lambda: re.search(r"Z INFO \S+\[\d+\] rules loaded from", ours.out), "the entry")

    def test_streamlogs_needs_a_receiver_behind_only_one_broker(self):
        brokers = [self.broker(OURS), self.broker(THEIRS)]
        self.start(brokers[1], "receivelogs").await_err("receiving as")
        self.ask(brokers[0], "streamlogs", "--chunksize", 1, *brokers[1].M, stdin=delimited({1: 1}, {1: 2}))

    def test_their_library_streams_its_log_with_our_tool(self):
        broker = self.broker(OURS)
        receiver = self.start(broker, "receivelogs").await_err("receiving as")
        self.execute(sys.executable, "-c", f"""if True:
            from multiplexer import mxlog
            from multiplexer.mxlog import streaming
            streaming.enable_single_thread_log_streaming({endpoints([broker])!r}, {str(OURS)!r})
            mxlog.log(mxlog.WARNING, mxlog.LOWVERBOSITY, text="from Python")""")
        receiver.await_that(lambda: re.search("WARNING .* from Python", receiver.out), "the entry")

    def test_receivelogs_shows_and_answers_what_is_no_log(self):
        for tool in THEIRS, OURS:
            broker = self.broker(OURS)
            receiver = Background(self, [tool, "receivelogs", *broker.M])
            peer, = eventually(lambda: json_lines(http_get(broker.monitor, "/peers")[1])[0], "the receiver")
            with SyncClient(endpoints([broker]), PASSIVE) as client:
                answer = client.query(MultiplexerMessage(type=REPLY, message=b"a\n", to=int(peer["id"])))
            self.assertEqual((1, b""), (answer.type, answer.message))
            if tool == OURS:  # theirs holds its output back in a buffer
                receiver.await_that(lambda: f'type: {REPLY}\nmessage: "a\\n"\n' in receiver.out, "the message")


class Constants(InteropTest):
    def generate(self, tool, flag, name):
        self.assertEqual(name + "\n", self.execute(tool, "generate_constants", "--rules", self.rules, flag, name,
                                                   "--pyi", "").out)
        return self.folder / name

    def test_python(self):
        theirs, ours = (runpy.run_path(str(self.generate(tool, "--python", "names.py"))) for tool in (THEIRS, OURS))
        self.assertEqual(theirs["RULES_FINGERPRINT"], ours["RULES_FINGERPRINT"])
        for group in "peers", "types":
            self.assertEqual(theirs[group].idtoname, ours[group].idtoname)
            self.assertEqual(*({name for name in dir(module[group]) if name[0] != "_"} for module in (theirs, ours)))
            for arguments in (1,), (12345,), (12345, "none"):
                self.assertEqual(theirs[group].get_name(*arguments), ours[group].get_name(*arguments))

    def assert_program_prints_names(self, flag, name, source, *compiler):
        for tool in THEIRS, OURS:
            self.generate(tool, flag, name)
            self.execute(*compiler, source, "-o", "program")
            self.assertRegex(self.execute("./program").out, "^[0-9a-f]{8} EVENT none$")

    def test_cxx(self):
        source = self.write("cc", """#include <cstdio>
            #include "names.h"
            using namespace multiplexer;
            int main() {
                printf("%s %s %s", RULES_FINGERPRINT, types::get_name(types::EVENT), peers::get_name(7, "none"));
            }""")
        self.assert_program_prints_names("--cxx", "names.h", source, "g++", "-Wall", "-Werror")

    def test_rust(self):
        if not shutil.which("rustc") or self.execute("rustc", "--version", status=None).returncode != 0:
            self.skipTest("rustc is not installed")
        source = self.write("rs", """mod names; use names::*;
            fn main() {
                print!("{} {} {}", RULES_FINGERPRINT, types::get_name(types::EVENT, ""), peers::get_name(7, "none"));
            }""")
        self.assert_program_prints_names("--rust", "names.rs", source, "rustc", "-Dwarnings", "--crate-name=program")

    def test_our_system_rules_hold_theirs(self):
        modules = []
        for tool in THEIRS, OURS:
            self.rules = self.new_path("rules")
            self.assertEqual(f"{self.rules}\n", self.execute(tool, "generate_rules", self.rules).out)
            modules.append(runpy.run_path(str(self.generate(OURS, "--python", "names.py"))))
        for group in "peers", "types":
            self.assertLessEqual(modules[0][group].idtoname.items(), modules[1][group].idtoname.items())
