"""Installed from the Debian packages, or built from a clone, mxd routes traffic outside the checkout."""

import configparser
import os
import re
import shlex
import shutil
import unittest
from pathlib import Path

from support import BUILD, PATIENCE, SOURCE, Background, Broker, OperationsTest

BUILD_SECONDS = 1500

ASKER = """
#include <iostream>
#include "multiplexer/client.h"
#include "names.h"
int main(int, char** argv) {
  multiplexer::SyncClient client(multiplexer::peers::ECHO_CLIENT);
  client.connect("127.0.0.1", std::stoi(argv[1]), 60);
  std::cout << client.query("from the SDK", multiplexer::types::ECHO_REQUEST, 60).third->message();
}
"""

FINDER = """
cmake_minimum_required(VERSION 3.16)
project(finder CXX)
find_package(multiplexer REQUIRED)
multiplexer_generate_constants(names "%s")
"""


class Installed(OperationsTest):
    def serve_echo(self, mxd, mxcontrol, first_rules):
        """Runs a broker on the examples that a first rules file suggests, and checks a query through it."""
        rules = self.write("rules", re.sub(r"^# (peer|type) \{", r"\1 {", first_rules, flags=re.M))
        broker = Broker(self, program=mxd, rules=rules)
        peer = ["--rules", rules, *broker.M, "--timeout", PATIENCE, "--as"]
        Background(self, [mxcontrol, "reply", "ECHO_RESPONSE", "--echo", *peer, "ECHO_BACKEND"]).await_err("receiving")
        self.assertEqual("hello", self.execute(mxcontrol, "query", "ECHO_REQUEST", "hello", *peer, "ECHO_CLIENT").out)
        return broker


@unittest.skipUnless(shutil.which("dpkg-shlibdeps"), "dpkg-dev is not installed")
class Packages(Installed):
    def test_packages_hold_a_broker_its_service_and_the_sdk(self):
        result = self.execute(SOURCE / "scripts/package", "--from", BUILD, "--out", "out", timeout=BUILD_SECONDS)
        paths = result.out.splitlines()
        packages = {self.execute("dpkg-deb", "-f", path, "Package").out.strip(): path for path in paths}
        runtime, = [name for name in packages if re.fullmatch(r"libmultiplexer[\d.]+", name)]
        needs = {"mxd": "liburing", "mxd-tools": "libprotobuf", runtime: "libprotobuf",
                 "libmultiplexer-dev": f"libssl-dev.*{runtime}"}
        self.assertEqual(set(needs), set(packages) - {"mxd-bench", "libmultiplexer-dpdk-dev"})
        for name in (runtime, "libmultiplexer-dev"):
            self.assertNotRegex(self.execute("dpkg-deb", "-f", packages[name], "Depends").out, "dpdk|librte")
        for name, pattern in needs.items():
            self.assertRegex(self.execute("dpkg-deb", "-f", packages[name], "Depends").out, pattern)
            self.execute("dpkg-deb", "--extract", packages[name], "root")
        self.assertEqual("/etc/mxd/multiplexer.rules\n/etc/mxd/mxd.conf\n",
                         self.execute("dpkg-deb", "--info", packages["mxd"], "conffiles").out)
        root = self.folder / "root"
        self.assertEqual({"mxd", "mxcontrol"}, {path.name for path in (root / "usr/bin").iterdir()})
        self.assertEqual([], [path for path in root.rglob("*") if root not in path.resolve(strict=True).parents])
        self.assertIn(f"libmultiplexer {runtime.removeprefix('libmultiplexer')} {runtime} (>= ",
                      self.execute("dpkg-deb", "--info", packages[runtime], "shlibs").out)
        broker = self.run_as_the_unit_says(root)
        self.build_against_the_sdk(root, broker)
        self.assertEqual(0, broker.stop())

    def test_flags_that_it_could_not_both_obey_are_refused(self):
        for flags in ("--wheel", "--image"), ("--wheel", "--from", BUILD), ("--python", "python3", "--from", BUILD):
            self.assertIn("--wheel", self.execute(SOURCE / "scripts/package", *flags, "--out", "out", status=2).err)

    def run_as_the_unit_says(self, root):
        for path in (root / "etc/mxd/mxd.conf", unit_path := root / "lib/systemd/system/mxd.service"):
            path.write_text(re.sub(r"/etc/mxd|/usr/bin", rf"{root}\g<0>", path.read_text()))
        if shutil.which("systemd-analyze"):
            self.assertNotIn("mxd.service", self.execute("systemd-analyze", "verify", unit_path).err)
            self.execute("systemd-analyze", "security", "--offline=true", "--threshold=20", unit_path)
        unit = configparser.ConfigParser(strict=False, interpolation=None)
        unit.read(unit_path)
        self.execute(*shlex.split(re.search("^ExecReload=(.*--check)$", unit_path.read_text(), re.M)[1]))
        first_rules = (root / "etc/mxd/multiplexer.rules").read_text()
        return self.serve_echo(shlex.split(unit["Service"]["ExecStart"]), root / "usr/bin/mxcontrol", first_rules)

    def build_against_the_sdk(self, root, broker):
        module = next(root.rglob("multiplexer.pc"))
        self.assertIn("prefix=/usr\n", module.read_text())
        module.write_text(module.read_text().replace("prefix=/usr\n", f"prefix={root}/usr\n"))
        env = {"PKG_CONFIG_PATH": str(module.parent)}
        mxcontrol = self.execute("pkg-config", "--variable=mxcontrol", "multiplexer", env=env).out.strip()
        self.execute(mxcontrol, "generate_constants", broker.rules, "--cxx", "names.h")
        flags = self.execute("pkg-config", "--cflags", "--libs", "multiplexer", env=env).out.split()
        self.execute("g++", "-std=c++20", self.write("asker.cc", ASKER), "-o", "asker", *flags, timeout=BUILD_SECONDS)
        env = {"LD_LIBRARY_PATH": str(module.parents[1])}
        self.assertEqual("from the SDK", self.execute("./asker", broker.address.partition(":")[2], env=env).out)
        (self.folder / "CMakeLists.txt").write_text(FINDER % broker.rules)
        self.execute("cmake", "-B", "cmake", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={root}/usr", timeout=BUILD_SECONDS)
        self.execute("cmake", "--build", "cmake", "--target", "names_header")


@unittest.skipUnless((SOURCE / ".git").exists(), "the source is no git checkout")
class Clone(Installed):
    def test_programs_installed_from_a_clone_outlive_it(self):
        self.execute("git", "-c", "safe.directory=*", "clone", "--quiet", "--depth=1", SOURCE.as_uri(), "clone")
        # With the compiler flags and the setting of scripts/build, ccache has all that is not changed since.
        options = {"env": {"CCACHE_BASEDIR": str(self.folder / "clone")}, "timeout": BUILD_SECONDS}
        self.execute("meson", "setup", "clone/build", "clone", "--prefix", self.folder / "usr", "-Dtests=false",
                     "-Dbenchmarks=false", **options)
        self.execute("meson", "compile", "-C", "clone/build", "-j", len(os.sched_getaffinity(0)), "mxd", "mxcontrol",
                     **options)
        self.execute("meson", "install", "-C", "clone/build", "--no-rebuild", "--tags", "runtime", **options)
        shutil.rmtree(self.folder / "clone")
        mxcontrol = self.folder / "usr/bin/mxcontrol"
        broker = self.serve_echo([mxcontrol, "run_multiplexer"], mxcontrol,
                                 self.execute(mxcontrol, "generate_rules", "-").out)
        self.assertEqual(self.folder / "usr/bin/mxd", Path(f"/proc/{broker.process.pid}/exe").resolve())
        self.assertEqual(0, broker.stop())
