"""Puts a broker at the far end of a veth with 1,500-byte packets and no offloads, as memif has them."""

import contextlib
import os
import shutil
import subprocess
from collections.abc import Iterator

# 198.18.0.0/15 is set aside for benchmarks (RFC 2544).
BROKER, GENERATOR = "198.18.1.1", "198.18.1.2"
PATH = os.environ.get("PATH", "") + ":/usr/sbin:/sbin"
NO_OFFLOADS = "rx off tx off sg off tso off gso off gro off"


def missing() -> str | None:
    """Why it cannot be done here. Only a namespace that scripts/bench made is ever changed."""
    if os.environ.get("MX_BENCH_NAMESPACE") != os.readlink("/proc/self/ns/net"):
        return "there is no network namespace"
    return next((f"{tool} is not installed" for tool in ("ip", "ethtool", "nsenter")
                 if not shutil.which(tool, path=PATH)), None)


def behind_veth(command: list[str]) -> list[str]:
    def set_up(device: str, address: str) -> str:
        return (f"ethtool -K {device} {NO_OFFLOADS} >/dev/null && ip address add {address}/30 dev {device} && "
                f"ip link set {device} up")

    script = (f"ip link add broker0 type veth peer name generator0 netns {os.getpid()} && "
              f"nsenter --net --target {os.getpid()} sh -c '{set_up('generator0', GENERATOR)}' && "
              f"{set_up('broker0', BROKER)} && echo reno >/proc/sys/net/ipv4/tcp_congestion_control && exec \"$@\"")
    return ["env", f"PATH={PATH}", "unshare", "--net", "sh", "-c", script, "-", *command]


@contextlib.contextmanager
def removed_afterwards() -> Iterator[None]:
    """The kernel would do it too, but not before the next run needs the names."""
    try:
        yield
    finally:
        subprocess.run(["ip", "link", "delete", "generator0"], env={"PATH": PATH}, capture_output=True)
