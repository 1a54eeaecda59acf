"""What users of the last release have goes on working: their programs, their sources, and what they stored."""

import random

from container import WORK
from support import BUILD, MXCONTROL, Background, Broker, OperationsTest, eventually

OLD = WORK / "release"
OLD_BIN = OLD / "build/bin"
ECHO_RULES = OLD / "client/examples/echo/echo.rules"
COUNTER_RULES = OLD / "client/cluster/example/counter.rules"
# The module, and the sources under client/.
EXAMPLES = {
    "example-echo-backend": ("multiplexer", "examples/echo/backend.cc"),
    "example-echo-client": ("multiplexer", "examples/echo/client.cc"),
    "example-counter": ("multiplexer-cluster", "cluster/example/*.cc"),
    "example-ticker": ("multiplexer-stream fmt", "stream/example/ticker.cc"),
    **{f"example-pipeline-{stage}": ("multiplexer-device", f"device/example/{stage}.cc")
       for stage in ("source", "processor", "sink")},
}


class Release(OperationsTest):
    def echo(self, programs, broker):
        Background(self, [programs / "example-echo-backend", broker.address])
        broker.await_err("(ECHO_BACKEND)")
        self.assertIn("hello -> HELLO", self.execute(programs / "example-echo-client", broker.address).out)

    def run_examples(self, programs):
        self.echo(programs, Broker(self, rules=ECHO_RULES))

        broker = Broker(self, rules=COUNTER_RULES)
        counter = [programs / "example-counter", "--broker", broker.address]
        node = Background(self, [*counter, "serve", "--state", self.new_path("state")])
        node.await_that(lambda: "is ready" in node.out, "it was ready")
        self.assertIn("pears = 2", self.execute(*counter, "add", "pears", "pears").out)

        broker = Broker(self, rules=OLD / "client/stream/example/ticker.rules")
        ticker = [programs / "example-ticker", *broker.M, "--point-to-point", "--count", 1000]
        watcher = Background(self, [*ticker, "watch"])
        self.execute(*ticker, "publish")
        self.assertEqual(0, watcher.wait())

        broker = Broker(self, rules=OLD / "client/device/example/pipeline.rules")
        stages = [Background(self, [programs / f"example-pipeline-{stage}", *broker.M, "--control", "static",
                                    "--count", 100]) for stage in ("sink", "processor", "source")]
        self.assertEqual([0, 0, 0], [stage.wait() for stage in stages], [stage.err for stage in stages])
        self.assertIn("received 100 messages", stages[0].out + stages[0].err)

    def test_its_programs_work_with_this_broker(self):
        self.run_examples(OLD_BIN)

    def test_its_examples_build_against_this_sdk_and_run(self):
        self.execute("meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", self.folder / "sdk")
        modules = next(self.folder.rglob("multiplexer.pc")).parent
        self.control("generate_constants", ECHO_RULES, "--cxx", "multiplexer.constants.h")
        for name, (module, sources) in EXAMPLES.items():
            flags = self.execute("pkg-config", f"--define-variable=prefix={self.folder}/sdk/usr/local", "--cflags",
                                 "--libs", *module.split(), env={"PKG_CONFIG_PATH": str(modules)}).out.split()
            self.execute("g++", "-std=c++20", "-I.", f"-I{OLD}", *(OLD / "client").glob(sources), "-o", name, *flags,
                         f"-Wl,--disable-new-dtags,-rpath,{modules.parent}", timeout=600)
        self.run_examples(self.folder)

    def test_its_rules_open(self):
        first = self.write("rules", self.execute(OLD_BIN / "mxcontrol", "generate_rules", "-").out)
        for rules in (first, *OLD.rglob("*.rules")):
            verdicts = [self.execute(programs / "mxd", "--check", "--rules", rules).out.splitlines()[0]
                        for programs in (OLD_BIN, BUILD / "bin")]
            self.assertEqual(*verdicts)

    def test_its_recording_opens_whole_and_takes_more(self):
        recording = self.new_path("rec")
        dumps = []
        for programs in (OLD_BIN, BUILD / "bin"):
            broker = Broker(self, "--record", recording, rules=ECHO_RULES, program=[programs / "mxd"])
            self.echo(OLD_BIN, broker)
            self.assertEqual(0, broker.stop())
            dumps.append(self.execute(programs / "mxcontrol", "dump_recording", recording, "--json").out)
            self.assertEqual(dumps[-1], self.control("dump_recording", recording, "--json").out)
        self.assertIn("HELLO", dumps[0])
        self.assertTrue(dumps[1].startswith(dumps[0]) and dumps[1].count("HELLO") == 2 * dumps[0].count("HELLO"))

    def test_its_leases_are_read_and_handed_over(self):
        host = f"127.79.{random.randrange(256)}.{random.randrange(1, 255)}"  # etcd cannot pick its own ports
        etcd = f"http://{host}:23790"
        Background(self, ["etcd", "--listen-client-urls", etcd, "--advertise-client-urls", etcd,
                          "--listen-peer-urls", f"http://{host}:23800"]).await_err("ready to serve client")
        broker = Broker(self, rules=COUNTER_RULES)

        def serve(programs, name):
            return Background(self, [programs / "example-counter", "serve", "--broker", broker.address, "--etcd", etcd,
                                     "--state", "counts", "--name", name])

        def owners(mxcontrol):
            return self.execute(mxcontrol, "partitions", "counter", "--etcd", etcd, "--key", "pears", status=None).out

        add = [BUILD / "bin/example-counter", "add", "--broker", broker.address, "pears"]
        old = serve(OLD_BIN, "elder")
        eventually(lambda: "elder" in owners(OLD_BIN / "mxcontrol"), "the old node's leases")
        self.assertIn("pears = 1 (elder", self.execute(*add).out)
        self.assertEqual(owners(OLD_BIN / "mxcontrol"), owners(MXCONTROL))
        new = serve(BUILD / "bin", "younger")
        new.await_that(lambda: "is ready" in new.out, "it was ready")
        self.assertEqual(0, old.stop())
        self.assertIn("pears = 2 (younger", self.execute(*add).out)
