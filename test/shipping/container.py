"""Runs the image of `scripts/package --image` with runc, as strictly as a cluster would."""

import json
import tarfile
import uuid

from support import BUILD, SOURCE, Background, OperationsTest

WORK = BUILD / "shipping"
ECHO_RULES = SOURCE / "client/examples/echo/echo.rules"
NO_IO_URING = {"defaultAction": "SCMP_ACT_ALLOW",
               "syscalls": [{"names": ["io_uring_setup"], "action": "SCMP_ACT_ERRNO"}]}


class ContainerTest(OperationsTest):
    def unpack_image(self):
        """Returns its settings."""
        self.root = self.new_path("root")
        version = self.control("--version").out.split()[-1]
        with tarfile.open(WORK / f"packages/mxd_{version}.oci.tar") as archive:
            def blob(descriptor):
                return archive.extractfile("blobs/" + descriptor["digest"].replace(":", "/"))

            manifest = json.load(blob(json.load(archive.extractfile("index.json"))["manifests"][0]))
            for layer in manifest["layers"]:
                tarfile.open(fileobj=blob(layer)).extractall(self.root)
            return json.load(blob(manifest["config"]))["config"]

    def runc(self, *arguments):
        return ["runc", "--root", self.folder / "state", *arguments]

    def run_image(self, arguments, mounts, command=None, cpus=2, memory_bytes=1 << 30):
        """In a network of its own. `mounts` gives this host's folder for each of the container's."""
        settings = self.unpack_image()
        uid, gid = map(int, settings["User"].split(":"))
        bundle, self.name = self.new_path("bundle"), f"mxd-test-{uuid.uuid4().hex}"
        bundle.mkdir()
        (bundle / "config.json").write_text(json.dumps({
            "ociVersion": "1.0.0",
            "root": {"path": str(self.root), "readonly": True},
            "process": {"args": [*(command or settings["Entrypoint"]), *arguments], "env": settings["Env"], "cwd": "/",
                        "user": {"uid": uid, "gid": gid}, "noNewPrivileges": True, "capabilities": {}},
            "mounts": [{"destination": "/proc", "type": "proc", "source": "proc"},
                       {"destination": "/dev", "type": "tmpfs", "source": "tmpfs"},
                       {"destination": "/sys", "type": "sysfs", "source": "sysfs", "options": ["ro"]},
                       {"destination": "/sys/fs/cgroup", "type": "cgroup", "source": "cgroup", "options": ["ro"]},
                       *({"destination": inside, "source": str(outside), "options": ["bind", "ro"]}
                         for inside, outside in mounts.items())],
            "linux": {"namespaces": [{"type": kind} for kind in ("pid", "network", "ipc", "uts", "mount", "cgroup")],
                      "resources": {"memory": {"limit": memory_bytes},
                                    "cpu": {"quota": cpus * 100_000, "period": 100_000}},
                      "cgroupsPath": self.name,
                      "seccomp": NO_IO_URING}}))
        self.addCleanup(self.execute, *self.runc("delete", "--force", self.name), status=None)
        return Background(self, self.runc("run", "--bundle", bundle, self.name)).await_err("is serving")

    def inside(self, *command):
        return self.runc("exec", self.name, *command)

    def in_its_network(self, *command):
        pid = json.loads(self.execute(*self.runc("state", self.name)).out)["pid"]
        return ["nsenter", "--target", pid, "--net", *command]

    def fetch(self, path):
        return self.execute(*self.in_its_network(
            "python3", "-c", "import urllib.request as web; "
            f"print(web.urlopen('http://127.0.0.1:1981{path}').read().decode())")).out

    def folder_with(self, files):
        folder = self.new_path("mount")
        folder.mkdir(0o755)
        for name, content in files.items():
            (folder / name).write_text(content)
        return folder
