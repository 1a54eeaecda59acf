"""The commands that need no broker: help, the generators, dump_recording and doctor."""

import json
import re
import resource
import runpy
import zlib

from support import RULES, SOURCE, OperationsTest, delimited, json_lines


class Help(OperationsTest):
    def commands(self, *words):
        """Every command at or below these words, with its help."""
        text = self.control("help", *words).out
        yield words, text
        for name in re.findall(r"^  (\w+)  ", text.partition("Commands:\n")[2], re.M):
            yield from self.commands(*words, name)

    def test_every_command_has_help_and_is_in_the_manual(self):
        manual = (SOURCE / "docs/command-line.md").read_text()
        whole_manual = "".join(page.read_text() for page in (SOURCE / "docs").glob("*.md"))
        found = dict(self.commands())
        self.assertIn(("device", "list"), found)
        for words, text in found.items():
            with self.subTest(words):
                self.assertIn(" ".join(["Usage: mxcontrol", *words]), text)
                if words != ("run_multiplexer",):
                    self.assertEqual(text, self.control(*words, "--help").out)
                self.assertTrue(not words or f"`{words[0]}" in manual)
                flags = re.findall(r"^  (?:-\w,)?(--[\w-]+)", text, re.M)
                self.assertEqual([], [flag for flag in flags if flag not in whole_manual])

    def test_bad_usage_exits_2_and_names_the_cause(self):
        for arguments, cause in [
            ([], "name a command"),
            (["rules"], "reload status"),
            (["rules", "frobnicate"], "frobnicate"),
            (["frobnicate"], "frobnicate"),
            (["help", "frobnicate"], "frobnicate"),
            (["generate_constants", RULES], "--cxx"),
            (["doctor", "--connections", "-1"], '"-1"'),
            (["doctor", "--connections", "4294967296"], "4294967295"),
            (["doctor", "--connections", "0x10"], "whole number"),
            (["dump_recording", "x", "--type", "NO\x1b[2JPE"], r"NO\x1b[2JPE"),
        ]:
            with self.subTest(arguments):
                result = self.control(*arguments, status=2)
                self.assertIn(cause, result.err)
                self.assertEqual("", result.out)

    def test_output_that_cannot_be_written_is_a_failure(self):
        with open("/dev/full", "wb") as full:
            self.assertIn("No space", self.control("generate_rules", "-", stdout=full, status=1).err)
            self.assertIn("No space", self.control("doctor", "--connections", 1, stdout=full, status=1).err)


class Generate(OperationsTest):
    def test_rules_are_never_overwritten(self):
        self.control("generate_rules", "first.rules")
        path = self.folder / "first.rules"
        self.assertEqual(self.control("generate_rules", "-").out, path.read_text())
        path.write_text("mine")
        self.assertIn("exists", self.control("generate_rules", path, status=1).err)
        self.assertEqual("mine", path.read_text())

    def test_python_constants_of_the_system_rules(self):
        self.control("generate_rules", "first.rules")
        self.control("generate_constants", "first.rules", "--python", "names.py", "--pyi", "names.pyi")
        module = runpy.run_path(str(self.folder / "names.py"))
        self.assertEqual("%08x" % zlib.crc32((self.folder / "first.rules").read_bytes()), module["RULES_FINGERPRINT"])
        self.assertEqual((4, 111), (module["peers"].RULES_CONTROLLER, module["peers"].LOG_RECEIVER_EXAMPLE))
        self.assertEqual((13, 115), (module["types"].CONFIRMATION, module["types"].LOGS_STREAM))
        stub = runpy.run_path(str(self.folder / "names.pyi"))
        self.assertEqual({name for name in vars(module["types"]) if name[0] != "_"},
                         {"get_name", *stub["types"].__annotations__})

    def test_comments_stay_comments(self):
        rules = self.write("rules", r"""
            peer { type: 100 name: "A" comment: "ends in \\ " }
            peer { type: 101 name: "B" comment: "two\nlines\r */ \377 ??/" }
            peer { type: 4294967295 name: "C" }""")
        self.control("generate_constants", rules, "--cxx", "names.h", "--python", "names.py")
        source = self.write("use.cc", """#include "names.h"
            using namespace multiplexer::peers;
            static_assert(A == 100 && B == 101 && C == 4294967295u && sizeof multiplexer::RULES_FINGERPRINT == 9);""")
        self.execute("g++", "-std=c++20", "-Wall", "-Werror", "-fsyntax-only", source)
        self.assertEqual(101, runpy.run_path(str(self.folder / "names.py"))["peers"].B)

    def test_a_name_that_is_no_identifier_is_refused_and_nothing_is_written(self):
        for name, language in [("TWO WORDS", "Python"), ("1ST", "Python"), ("ŻÓŁW", "Python"), ("__x", "Python"),
                               ("None", "Python"), ("lambda", "Python"), ("idtoname", "Python"), ("delete", "C++"),
                               ("EOF", "C++"), ("fn", "Rust")]:
            with self.subTest(name):
                rules = self.write("rules", f'peer {{ type: 100 name: "P" }} type {{ type: 100 name: "{name}" }}')
                result = self.control("generate_constants", rules, "--cxx", "a.h", "--python", "a.py", "--rust", "a.rs",
                                      status=1)
                self.assertRegex(result.err, f'"{name}".* no valid {re.escape(language)} identifier')
                self.assertEqual([], list(self.folder.glob("a.*")))

    def test_rules_file_is_no_output(self):
        rules = self.write("rules", RULES.read_bytes())
        self.control("generate_constants", rules, "--cxx", rules.name, status=2)
        self.assertEqual(RULES.read_bytes(), rules.read_bytes())

    def test_bad_rules_are_refused_with_their_line(self):
        rules = self.write("rules", 'peer { type: 100 name: "P" }\npeer { type: 100 name: "Q" }')
        self.assertIn(f"{rules}:2:", self.control("generate_constants", rules, "--cxx", "-", status=1).err)


def header(time, broker):
    return {1: time, 2: {1: broker, 2: "%08x" % zlib.crc32(RULES.read_bytes())}}


def routed(time, id, type=300, sender=5, recipient=6, payload=b""):
    return {1: time, 4: {1: id, 2: sender, 5: type, 7: 200, 8: recipient, 9: 201, 10: 1, 12: payload}}


class DumpRecording(OperationsTest):
    def ids(self, *arguments, **options):
        records = json_lines(self.control("dump_recording", "--json", *arguments, **options).out)
        return [record.get("id", record["event"]) for record in records]

    def test_files_are_merged_by_time(self):
        first = self.write("rec", delimited(header(1, 71), routed(10, 1), routed(30, 3)))
        second = delimited(header(2, 72), routed(20, 2), routed(40, 2**64 - 1))
        records = json_lines(self.control("dump_recording", "--json", first, "-", stdin=second).out)
        self.assertEqual([("71", "1"), ("72", "2"), ("71", "3"), ("72", str(2**64 - 1))],
                         [(record["broker"], record["id"]) for record in records[2:]])

    def test_text_has_names_and_no_raw_control_bytes(self):
        path = self.write("rec", delimited(header(1, 71), routed(1_500_000, 1, payload="é \x1b[2J\x9b\n")))
        result = self.control("dump_recording", path, "--rules", RULES)
        self.assertEqual(
            "1970-01-01T00:00:01.500000Z broker=71 DELIVERED type=JOB id=1 sender=5 from_peer_type=CLIENT recipient=6 "
            r'recipient_peer_type=WORKER payload="é \u001b[2J\xc2\x9b\n"', result.out.splitlines()[1])
        self.assertEqual("", result.err)
        other_rules = self.write("rules", RULES.read_bytes() + b"# changed")
        self.assertIn("names may be wrong", self.control("dump_recording", path, "--rules", other_rules).err)

    def test_filters(self):
        path = self.write("rec", delimited(header(1, 71), {1: 2, 3: {1: 1, 2: 9, 3: 200}}, routed(3, 1, type=301),
                                           routed(4, 2, sender=9), routed(5, 3, type=301, recipient=9)))
        self.assertEqual(["1", "3"], self.ids("--type", "301", path))
        self.assertEqual(self.ids(path), self.ids("--file", path, "--type", 0, "--peer", 0))
        self.assertEqual(["CONNECTED", "2", "3"], self.ids(path, "--peer", 9))
        self.assertEqual(["3"], self.ids(path, "--peer", 9, "--type", "NEWS", "--rules", RULES))

    def test_file_cut_anywhere_is_read_up_to_the_cut(self):
        whole, last = delimited(header(1, 71), routed(2, 1)), delimited(routed(3, 2, payload=bytes(200)))
        for kept in [0, 1, 2, 3, len(last) - 1]:
            with self.subTest(kept):
                self.assertEqual(["HEADER", "1"], self.ids("-", stdin=whole + last[:kept], status=min(kept, 1)))
        self.assertIn(f"byte {len(whole)}", self.control("dump_recording", "-", stdin=whole + last[:5], status=1).err)

    def test_torn_file_does_not_end_the_others(self):
        torn = self.write("rec", delimited(header(1, 71), routed(2, 1))[:-1])
        self.assertEqual(["HEADER", "2"], self.ids(torn, self.write("rec", delimited(routed(9, 2))), status=1))

    def test_what_is_no_recording_is_named(self):
        for path, cause in [(RULES, "not a recording"), (self.folder, "directory"), ("absent", "No such file"),
                            (self.write("log", delimited({1: 7, 9: "a log entry"})), "not a recording")]:
            with self.subTest(cause):
                self.assertIn(cause, self.control("dump_recording", path, status=1).err)


class Doctor(OperationsTest):
    def check(self, files, *flags, status=0, **options):
        root = self.new_path("root")
        for name, content in {"proc/sys/net/core/somaxconn": "4096", **files}.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).symlink_to(content) if name.endswith("driver") else (root / name).write_text(content + "\n")
        result = self.control("doctor", "--json", "--root", root, "--connections", 200, *flags, status=status,
                              **options)
        return {finding["check"]: finding for finding in json.loads(result.out)}

    def test_slow_settings_are_warnings_with_advice(self):
        found = self.check({
            "proc/sys/net/core/somaxconn": "128",
            "proc/self/cgroup": "0::/outer/inner",
            "sys/fs/cgroup/outer/cpu.max": "50000 100000",
            "sys/fs/cgroup/outer/inner/cpu.max": "max 100000",
            "sys/devices/system/cpu/cpufreq/policy0/scaling_governor": "performance",
            "sys/devices/system/cpu/cpufreq/policy1/scaling_governor": "powersave",
            "sys/devices/system/clocksource/clocksource0/current_clocksource": "hpet",
        })
        expected = {"accept backlog": "128", "CPUs": "0.5", "CPU frequency": "powersave", "clock": "hpet"}
        for check, says in expected.items():
            self.assertEqual("warning", found[check]["result"])
            self.assertIn(says, found[check]["found"])
            self.assertTrue(found[check]["advice"])

    def test_what_dpdk_needs_fails_only_for_dpdk(self):
        card = "sys/bus/pci/devices/0000:01:00.0/"
        bare = {card + "class": "0x020000", card + "driver": "../ixgbe"}
        ready = {**bare, card + "driver": "../vfio-pci", "sys/kernel/iommu_groups/0/type": "DMA",
                 "sys/kernel/mm/hugepages/hugepages-1048576kB/free_hugepages": "2"}
        for files, flags, result in [(bare, [], "note"), (bare, ["--dpdk"], "failure"), (ready, ["--dpdk"], "ok")]:
            found = self.check(files, *flags, status=int(result == "failure"))
            self.assertEqual([result, result], [found[check]["result"] for check in ("hugepages", "NIC binding")])
        self.assertEqual("2048 MiB free", found["hugepages"]["found"])

    def test_a_machine_without_an_iommu_is_told_of_vfio_s_mode_for_it(self):
        self.assertIn("enable_unsafe_noiommu_mode=1", self.check({}, "--dpdk", status=1)["IOMMU"]["advice"])
        found = self.check({"sys/module/vfio/parameters/enable_unsafe_noiommu_mode": "Y"}, "--dpdk", status=1)
        self.assertEqual("note", found["IOMMU"]["result"])

    def test_too_few_descriptors_fail(self):
        found = self.check({}, status=1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)))
        self.assertIn("LimitNOFILE=300", found["open files"]["advice"])

    def test_this_host_as_a_table(self):
        self.assertRegex(self.control("doctor", "--connections", 1).out, r"\nio_uring +(ok|warning) ")
