"""The packages in a bare Debian root: a first install, an upgrade from the last release, and the unit under systemd."""

import shutil
import subprocess
import sys

from container import ECHO_RULES, WORK
from support import BUILD, SOURCE, OperationsTest

APT = "DEBIAN_FRONTEND=noninteractive apt-get -qq --no-install-recommends -o Dpkg::Options::=--force-confold"
SERVE = """
mxd --config /etc/mxd/mxd.conf --port-file /tmp/port 2>/tmp/log & broker=$!
until [ -e /tmp/port ]; do kill -0 $broker; sleep 0.1; done; rm /tmp/port
example-echo-backend 127.0.0.1:1980 &
until grep -q ECHO_BACKEND /tmp/log; do sleep 0.1; done
example-echo-client 127.0.0.1:1980 hello
mxcontrol peers -m 127.0.0.1:1981
kill $broker; wait $broker
"""


class Debian(OperationsTest):
    def setUp(self):
        super().setUp()
        self.root = self.folder / "root"
        self.execute("cp", "-a", WORK / "bare", self.root)
        shutil.copytree(WORK / "packages", self.root / "new")
        shutil.copytree(WORK / "release/build/packages", self.root / "old")
        for program in ("example-echo-backend", "example-echo-client"):
            shutil.copy(BUILD / "bin" / program, self.root / "usr/local/bin")
        self.inside(f"{APT} update", alone=False)

    def inside(self, script, alone=True):
        """`alone` is with a loopback of its own, and no other network."""
        isolate = ["--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"] if alone else []
        return self.execute("unshare", "--pid", "--kill-child", f"--mount-proc={self.root}/proc", *isolate,
                            "chroot", self.root, "bash", "-ec", script, timeout=600).out

    def install(self, folder, more=""):
        self.inside(f"{APT} install /{folder}/mxd_*.deb /{folder}/mxd-tools_*.deb {more}", alone=False)

    def test_an_upgrade_keeps_the_edited_files_and_the_recordings(self):
        self.install("old")
        shutil.copy(ECHO_RULES, self.root / "etc/mxd/multiplexer.rules")
        self.inside("mkdir -p /var/lib/mxd; echo 'record = /var/lib/mxd/all.rec' >>/etc/mxd/mxd.conf")
        self.assertIn("hello -> HELLO", self.inside(SERVE))
        stored = "cat /etc/mxd/*; mxcontrol dump_recording --json /var/lib/mxd/all.rec"
        before = self.inside(f"rm -f /etc/mxd/*.dpkg-*; {stored}")
        self.install("new")
        self.assertEqual(self.execute(BUILD / "bin/mxd", "--version").out, self.inside("mxd --version"))
        self.assertEqual(before, self.inside(f"rm -f /etc/mxd/*.dpkg-*; {stored}"))
        self.assertIn("hello -> HELLO", self.inside(SERVE))

    def test_a_first_install_serves_and_so_does_its_unit(self):
        self.install("new")
        shutil.copy(ECHO_RULES, self.root / "etc/mxd/multiplexer.rules")
        self.assertRegex(self.inside(SERVE), "hello -> HELLO(?s:.*)ECHO_BACKEND")
        self.inside(f"{APT} install systemd dbus iproute2 busybox-static; dpkg-reconfigure mxd", alone=False)
        subprocess.run(["unshare", "--net", sys.executable, SOURCE / "test/shipping/under_systemd.py", self.root],
                       check=True, cwd=self.folder)
