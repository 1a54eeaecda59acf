"""The manual's links lead somewhere, and its commands do what it says, as they are written."""

import hashlib
import os
import re
import subprocess
import unittest

from manual import PAGES, blocks_of, prose_of
from support import BUILD, PATIENCE, SOURCE, OperationsTest

# The manual's ports are fixed, so each run has a network of its own. All its processes end with it.
ALONE = ["unshare", "--map-root-user", "--net", "--pid", "--kill-child", "--mount-proc"]
SLOW_HOST = 'sleep() { if [[ $1 == *.* ]]; then command sleep "$1"; else command sleep $((3 * $1)); fi; }'


class Links(unittest.TestCase):
    def test_each_leads_to_a_file_and_a_heading(self):
        for page in PAGES:
            for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose_of(page)):
                with self.subTest(page=page.name, link=f"{path}#{anchor}"):
                    target = page.parent / path if path else page
                    self.assertTrue(target.exists())
                    if anchor:
                        headings = re.findall(r"^#+ (.*)", prose_of(target), re.M)
                        anchors = [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings]
                        self.assertIn(anchor, anchors)

    def test_each_page_is_linked_to(self):
        for page in PAGES[1:]:
            self.assertTrue(any(page.name in prose_of(other) for other in PAGES if other != page), page.name)


@unittest.skipIf(subprocess.run([*ALONE, "true"], capture_output=True).returncode, "no namespace can be made here")
class Commands(OperationsTest):
    def run_script(self, *parts):
        """In a folder that looks like a checkout. Returns all that they print."""
        for name, target in (("build", BUILD), ("client", SOURCE / "client")):
            (self.folder / name).symlink_to(target)
        script = self.write("sh", "\n".join(["ip link set lo up", SLOW_HOST, *parts]))
        return self.execute(*ALONE, "bash", "-e", script, stderr=subprocess.STDOUT, timeout=2 * PATIENCE,
                            env={"PATH": f"{BUILD}/bin:{os.environ['PATH']}:/usr/sbin"}).out

    def run_blocks(self, page, section=None, before=""):
        blocks = blocks_of(page, section, "sh")
        self.assertTrue(blocks)
        return self.run_script(before, *blocks)

    def test_tutorial(self):
        output = self.run_blocks("docs/tutorial.md")
        for promised in blocks_of("docs/tutorial.md", None, "text"):
            self.assertIn(promised.strip(), output)

    def test_readme(self):
        self.assertIn("hello -> HELLO", self.run_blocks("README.md", "Use it"))

    def test_streams(self):
        self.assertIn("10000", self.run_blocks("docs/streams.md", "Run the example"))

    def test_devices(self):
        self.assertIn("RUNNING ---> READY", self.run_blocks("docs/devices.md", "Run the example"))

    def test_acting_as_a_peer(self):
        (self.folder / "shop.rules").write_text(blocks_of("docs/rules.md", None, "protobuf")[0])
        broker = "mxd --rules shop.rules --port-file port & until [ -e port ]; do sleep 0.1; done"
        self.assertIn("ok", self.run_blocks("docs/command-line.md", "Acting as a peer", before=broker))

    def test_tls(self):
        broker, client = blocks_of("docs/tls.md", None, "sh")
        output = self.run_script(f"({broker}) 2>log &", "until grep -qs 'is serving' log; do sleep 0.1; done", client)
        self.assertIn("Verification: OK", output)

    def test_first_rules_and_a_token(self):
        output = self.run_blocks("docs/rules.md")
        token = (self.folder / "checkout.token").read_bytes().strip()
        self.assertIn(hashlib.sha256(token).hexdigest(), output)
