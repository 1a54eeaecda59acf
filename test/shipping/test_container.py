"""The container image."""

from container import ECHO_RULES, ContainerTest
from support import BUILD, Background


class Image(ContainerTest):
    def test_serves_as_nobody_special_within_its_limits_and_without_io_uring(self):
        rules = self.folder_with({"echo.rules": ECHO_RULES.read_text()})
        broker = self.run_image(["--rules", "/rules/echo.rules"], {"/rules": rules}, cpus=1, memory_bytes=256 << 20)
        self.assertIn("listening on 0.0.0.0:1980 with epoll", broker.err)
        self.assertIn("shards: 1", broker.err)
        self.assertIn(f"mx_memory_limit_bytes {128 << 20}", self.fetch("/metrics"))
        Background(self, self.in_its_network(BUILD / "bin/example-echo-backend", "127.0.0.1:1980"))
        broker.await_err("(ECHO_BACKEND)")
        self.assertIn("hello -> HELLO",
                      self.execute(*self.in_its_network(BUILD / "bin/example-echo-client", "127.0.0.1:1980")).out)
        self.assertIn("ECHO_BACKEND", self.execute(*self.inside("mxcontrol", "peers")).out)
        self.execute(*self.runc("kill", self.name, "TERM"))
        self.assertEqual(0, broker.wait())

    def test_holds_no_other_program_and_its_drivers_load(self):
        self.assertNotEqual("0", self.unpack_image()["User"].partition(":")[0])
        self.assertEqual({"mxd", "mxcontrol"}, {path.name for path in self.root.glob("**/*bin/*")})
        result = self.execute("unshare", "--net", "--mount", "sh", "-c", f"""cd {self.root}; mkdir proc sys dev run
            mount -t proc proc proc; mount -t sysfs sys sys; mount --bind /dev dev
            RUNTIME_DIRECTORY=/run chroot . mxd --config /etc/mxd/mxd.conf --transport dpdk --address 192.0.2.1:1980 \
                --dpdk-args '--no-huge -m 256 --no-pci'""", status=1)
        self.assertIn("no DPDK port", result.err)
