"""mxd takes the manual's rules, and the compiler its C++."""

import re
import shlex

from manual import PAGES, blocks_of
from support import BUILD, MXD, PATIENCE, SOURCE, OperationsTest

# The namespaces that a page's prose says its names are in.
USING = {"sdk.md": ["multiplexer", "multiplexer::testing"], "partitions.md": ["multiplexer::cluster"]}


def translation_unit(snippets):
    """A snippet with main() or a TEST stands in a namespace, and any other in a function."""
    includes, bodies = ['#include "test/operations/manual_context.h"'], []
    for number, (page, snippet) in enumerate(snippets):
        includes += re.findall(r"^#include .*", snippet, re.M)
        line = page.read_text().partition(snippet)[0].count("\n") + 1
        body = f'\n#line {line} "{page}"\n' + re.sub(r"^#include .*", "", snippet, flags=re.M)
        if not re.search(r"^(int main|TEST)\(", snippet, re.M):
            body = f"{'asio::awaitable<void>' if 'co_await' in snippet else 'void'} run() {{{body}}}"
        using = "".join(f"using namespace {name};" for name in USING.get(page.name, []))
        bodies.append(f"namespace reader::snippet{number} {{ {using} {body} }}")
    return "\n".join(includes + bodies)


class Snippets(OperationsTest):
    def all_blocks(self, language):
        blocks = [(page, block) for page in PAGES for block in blocks_of(page, None, language)]
        self.assertTrue(blocks)
        return blocks

    def test_rules(self):
        for page, rules in self.all_blocks("protobuf"):
            with self.subTest(page=page.name, rules=rules):
                if "may_send" in rules and "type {" not in rules:  # one entry of a longer file
                    rules += 'type { type: 300 name: "CHARGE" }'
                self.execute(MXD, "--check", "--rules", self.write("rules", rules))

    def test_cpp(self):
        folders = [SOURCE, BUILD / "proto", SOURCE / "proto", BUILD / "client/include",
                   *SOURCE.glob("client/**/include")]
        libraries = shlex.split(self.execute("pkg-config", "--cflags", "protobuf", "gtest").out)
        self.execute("c++", "-std=c++20", "-fsyntax-only", *(f"-I{folder}" for folder in folders), *libraries,
                     self.write("cc", translation_unit(self.all_blocks("cpp"))), timeout=5 * PATIENCE)
