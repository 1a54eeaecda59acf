"""Debian's kernel under QEMU, with an IOMMU, the NIC under test, and a folder of this host's as its root.

The guest's writes stay in its memory. Both its NICs and this process's end are on one bridge, in this process's own
network namespace.
"""

import re
import shlex
import shutil
import socket
import subprocess
import time
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
KERNEL = SOURCE / "build/guest-kernel"
OWN_ADDRESS, GUEST_ADDRESS = "192.0.2.1", "192.0.2.2"
NIC, NIC_NAME = "0000:00:08.0", "tested0"
SHELL_PORT = 2323
PATIENCE = 300  # seconds; software emulation is slow
MODULES = ("virtio_pci", "virtio_net", "9pnet_virtio", "9p", "overlay")

INIT = """#!/busybox sh
set -e
/busybox mkdir /bin /host /writes /guest && /busybox --install -s /bin
for module in /modules/*; do insmod "$module"; done
mount -t 9p -o ro,version=9p2000.L,cache=loose,msize=512000 host /host
mount -t tmpfs writes /writes && mkdir /writes/upper /writes/work
mount -t overlay -o lowerdir=/host,upperdir=/writes/upper,workdir=/writes/work guest /guest
cp /start /guest/.start
exec switch_root /guest /bin/bash /.start
"""

START = f"""set -e
export PATH={SOURCE}/build/bin:/usr/sbin:/usr/bin PYTHONDONTWRITEBYTECODE=1
mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev; mount -t tmpfs run /run
mkdir /dev/hugepages; mount -t hugetlbfs huge /dev/hugepages  # as systemd would
mkdir -p /lib/modules; mount --bind {KERNEL}/lib/modules /lib/modules
modprobe "$(cat /sys/bus/pci/devices/{NIC}/modalias)"
name_of() {{ basename "$(find -H "/sys/bus/pci/devices/$1" -path '*/net/*' -prune)"; }}
ip link set "$(name_of {NIC})" name {NIC_NAME}
ip link set "$(name_of 0000:00:07.0)" name kernel0
ip link set lo up; ip link set kernel0 up; ip address add {GUEST_ADDRESS}/24 dev kernel0
exec busybox nc -ll -p {SHELL_PORT} -e /usr/bin/env --default-signal bash  # nc ignores SIGCHLD
"""


def run(command, **options):
    return subprocess.run(command, shell=True, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def kernel_version():
    return next((KERNEL / "lib/modules").iterdir()).name


def write_initramfs(folder, start):
    root = folder / "initramfs"
    (root / "modules").mkdir(parents=True)
    shutil.copy("/bin/busybox", root)
    needed = run(f"modprobe -d {shlex.quote(str(KERNEL))} -S {kernel_version()} -a --show-depends {' '.join(MODULES)}")
    for index, path in enumerate(dict.fromkeys(re.findall(r"^insmod (.*\.ko)", needed, re.M))):
        shutil.copy(path, root / "modules" / f"{index:02}.ko")
    (root / "start").write_text(start)
    (root / "init").write_text(INIT)
    (root / "init").chmod(0o755)
    run("find . | /bin/busybox cpio -o -H newc >../initrd 2>/dev/null", cwd=root)
    return folder / "initrd"


class Guest:
    """A context manager. `device` is QEMU's -device for the NIC under test, and `start` is process 1."""

    def __init__(self, folder, device, queues, root="/", start=START):
        self.console, self.monitor = folder / "console", folder / "monitor"
        run(f"ip link add bridge0 up type bridge && ip address add {OWN_ADDRESS}/24 dev bridge0 && ip link set lo up")
        tap = "tap,script=no,downscript=no"
        self.qemu = subprocess.Popen([
            "qemu-system-x86_64", "-accel", "tcg", "-machine", "q35,kernel-irqchip=split", "-cpu", "max", "-smp", "2",
            "-m", "3G", "-nodefaults", "-display", "none", "-no-reboot", "-device", "intel-iommu,intremap=on",
            "-serial", f"file:{self.console}", "-monitor", f"unix:{self.monitor},server,nowait",
            "-kernel", KERNEL / f"boot/vmlinuz-{kernel_version()}", "-initrd", write_initramfs(folder, start),
            "-append", "console=ttyS0 quiet panic=-1 mitigations=off intel_iommu=on iommu=pt",
            "-virtfs", f"local,path={root},mount_tag=host,security_model=none,readonly=on,multidevs=remap",
            "-netdev", f"{tap},id=kernel,ifname=kernel0", "-device", "virtio-net-pci,netdev=kernel,addr=7,romfile=",
            "-netdev", f"{tap},id=tested,ifname=tested0,queues={queues}",
            "-device", f"{device},netdev=tested,addr=8,romfile="])

    def __enter__(self):
        try:
            self._await(self._joins_bridge)
            self._await(self._answers)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.qemu.kill()
        self.qemu.wait()
        run("ip link delete bridge0")

    def _await(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert self.qemu.poll() is None and time.monotonic() < deadline, f"no boot:\n{self.console.read_text()}"
            time.sleep(0.2)

    @staticmethod
    def _joins_bridge():
        return all(subprocess.run(["ip", "link", "set", name, "master", "bridge0", "up"],
                                  stderr=subprocess.DEVNULL).returncode == 0 for name in ("kernel0", "tested0"))

    @staticmethod
    def _answers():
        with socket.socket() as probe:
            probe.settimeout(0.5)
            return probe.connect_ex((GUEST_ADDRESS, SHELL_PORT)) == 0

    def run(self, script, status=0, timeout=PATIENCE):
        """Runs it under `set -e` in the guest, and returns what it printed. `status` may be None for any."""
        with socket.create_connection((GUEST_ADDRESS, SHELL_PORT), timeout=timeout) as shell:
            shell.sendall(f"(set -e\n{script}\n) </dev/null 2>&1; echo \"=$?\"; exit\n".encode())
            output, _, ended_with = shell.makefile(errors="replace").read().rpartition("=")
        assert status in (None, int(ended_with)), f"{script}\nended with {ended_with}{output}"
        return output

    def set_link(self, is_up):
        with socket.socket(socket.AF_UNIX) as monitor:
            monitor.settimeout(PATIENCE)
            monitor.connect(str(self.monitor))
            monitor.sendall(f"set_link tested {'on' if is_up else 'off'}\n".encode())
            answer = b""
            while answer.count(b"(qemu)") < 2:
                answer += monitor.recv(4096)
