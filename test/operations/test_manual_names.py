"""The commands, flags, files, calls and metrics that the manual names exist, and it leaves out no flag of mxd."""

import functools
import re
import subprocess
import unittest

from manual import PAGES, blocks_of, spans_of
from support import BUILD, ENVIRONMENT, SOURCE

# A changelog names what is gone too.
CURRENT = [page for page in PAGES if page.name != "changelog.md"]
PROGRAMS = [name for name in ("mxd", "mxcontrol", "mxbench") if (BUILD / "bin" / name).exists()]
FLAG = r"(?<![\w-])(--[a-z][\w-]*|-[A-Za-z]\b)"
FOLDERS = ("bench", "client", "control", "dataplane", "proto", "scripts", "test")


@functools.cache
def help_of(program, *command):
    return subprocess.run([BUILD / "bin" / program, *command, "--help"], env=ENVIRONMENT, check=True, text=True,
                          capture_output=True).stdout


def subcommands_of(*command):
    listed = re.search(r"^(?:Commands|Subcommands):\n(.*?)(\n\n|\Z)", help_of(*command), re.S | re.M)
    return re.findall(r"^  (\S+)", listed[1], re.M) if listed else []


def flags_of(*command):
    entries = re.findall(r"^  (-\S+)", help_of(*command), re.M)
    return set(re.findall(FLAG, " ".join(entries)))


def unknown_in(text):
    """The subcommands and flags in these shell lines that our programs do not have."""
    text = re.sub(r"'[^'\n]*'|\"[^\"\n]*\"| #.*", "", text.replace("\\\n", " "))
    start = r"(?:^|[|;&(]|\b(?:do|eval|taskset -c \d+)) *(?:\$ )?(?:build/bin/)?"
    for program, rest in re.findall(rf"{start}({'|'.join(PROGRAMS)}) ([^|;&()\n]*)", text, re.M):
        command, words = [program], rest.split()
        while words and subcommands_of(*command) and re.fullmatch(r"[a-z][\w-]*", words[0]):
            if words[0] not in subcommands_of(*command):
                yield " ".join([*command, words[0]])
                break
            command.append(words.pop(0))
        else:
            actions = re.search(r"^  ACTION +(.*)", help_of(*command), re.M)
            if actions and words and words[0].islower() and words[0].isalpha() and words[0] not in actions[1].split():
                yield " ".join([*command, words[0]])
            known = flags_of(*command) | flags_of(program)
            yield from (" ".join([*command, flag]) for flag in re.findall(FLAG, " ".join(words)) if flag not in known)


@functools.cache
def sources():
    return [path for folder in FOLDERS for path in (SOURCE / folder).rglob("*") if "__pycache__" not in path.parts]


@functools.cache
def words_of(*folders):
    paths = [path for path in sources() if path.is_file() and path.relative_to(SOURCE).parts[0] in folders]
    return {word for path in paths for word in re.findall(r"\w+", path.read_text(errors="replace"))}


class Names(unittest.TestCase):
    maxDiff = None

    def assert_each_exists(self, pattern, exists):
        """For the first group of each match in backquotes."""
        named = [(page.name, name) for page in CURRENT for span in spans_of(page) for name in re.findall(pattern, span)]
        self.assertTrue(named)
        self.assertEqual([], [(page, name) for page, name in named if not exists(name)])

    def test_command_lines(self):
        self.assertEqual([], [(page.name, unknown) for page in CURRENT
                              for text in blocks_of(page, None, "sh") + spans_of(page) for unknown in unknown_in(text)])

    def test_a_wrong_command_line_is_found(self):
        lines = """build/bin/mxd --rules a \\\n --rulez b & seq 3 | mxcontrol sned
                   for a in b; do mxcontrol device list --in-order '--quoted'; done
                   mxcontrol rules lod -X"""
        self.assertEqual(["mxd --rulez", "mxcontrol sned", "mxcontrol device list --in-order", "mxcontrol rules lod",
                          "mxcontrol rules -X"], list(unknown_in(lines)))

    def test_operating_has_the_flags_of_mxd(self):
        section = (SOURCE / "docs/operating.md").read_text().split("## Flags\n")[1].partition("\n#")[0]
        listed = re.findall(FLAG, " ".join(re.findall(r"^\| (`.*?) \|", section, re.M)))
        self.assertEqual(flags_of("mxd") - {"-h"}, set(listed))

    def test_files(self):
        paths = "".join(f"/{path}\n" for path in [*FOLDERS, *(path.relative_to(SOURCE) for path in sources())])
        made_by_the_build = ("multiplexer.constants.h", "multiplexer/multiplexer.constants.h")
        self.assert_each_exists(rf"^((?:{'|'.join(FOLDERS)})/[\w/.-]*|[\w/.]+\.(?:h|cc)$)(?![\w/.-]*\*)",
                                lambda name: name in made_by_the_build or f"/{name.rstrip('/')}\n" in paths)

    def test_architecture_has_each_folder(self):
        text = (SOURCE / "docs/architecture.md").read_text().split("## Folders\n")[1].partition("\n## ")[0]
        folders = {path.parent.name for top in FOLDERS[:-2] for path in (SOURCE / top).glob("*/*")
                   if path.parent.name != "__pycache__"}
        self.assertEqual(set(), folders - set(re.findall(r"(\w+)/", text)))

    def test_calls_and_members(self):
        defined = {name for page in CURRENT for name in re.findall(r"^(?:class|struct) (\w+)", page.read_text(), re.M)}
        known = words_of(*FOLDERS[:-2]) | defined
        self.assert_each_exists(r"(?<!…)\b(\w+(?=\()|\w+(?=::)|(?<=::)\w+)", known.__contains__)

    def test_metrics(self):
        # Those of DPDK are put together from parts, and the client has pytest's names of this form.
        self.assert_each_exists(r"\bmx_(?!dpdk_|tcp_)\w+", words_of("control", "client").__contains__)
