"""Starts one system on loopback, pinned, for the length of one run."""

import contextlib
import http.client
import re
import shlex
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from . import peers, veth
from .catalogue import Case, Workload

HOST = "127.0.0.1"
MULTIPLEXER = Path(__file__).resolve().parents[2] / "build/multiplexer/mxcontrol"  # See scripts/install-multiplexer.
START_SECONDS = 30
SCRAPE_SECONDS = 0.1
# These exist only on the shared-memory link between the two programs.
MEMIF_BROKER, MEMIF_GENERATOR = "192.0.2.1", "192.0.2.2"


class BenchError(Exception):
    """A failure whose message is all that the user needs."""


@dataclass(frozen=True)
class Setup:
    """The programs and cores that every run uses."""

    mxbench: Path
    mxd: Path
    mxd_flags: list[str]
    generator_cpu: int
    broker_cpu: int
    second_broker_cpu: int


@dataclass
class Launch:
    """How to start a system, and how mxbench reaches it."""

    command: list[str]
    reach: Callable[[], list[str]]  # mxbench's flags; raises OSError until the system serves.


def pinned(cpus: set[int], command: list[str]) -> list[str]:
    return ["taskset", "--cpu-list", ",".join(map(str, cpus)), *command]


def output_of(command: list[str], folder: Path | None = None, timeout: float = 60) -> str:
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", timeout=timeout)
    except subprocess.TimeoutExpired as error:
        raise BenchError(str(error)) from error
    if done.returncode != 0:
        raise BenchError(done.stderr.strip() or f"{shlex.join(command)} ended with status {done.returncode}")
    return done.stdout


def free_ports() -> tuple[int, int]:
    with socket.create_server((HOST, 0)) as first, socket.create_server((HOST, 0)) as second:
        return first.getsockname()[1], second.getsockname()[1]


def launch_peer(setup: Setup, workload: Workload, case: Case) -> Launch:
    port, second_port = free_ports()
    address = ["--address", f"{HOST}:{port}"]
    if case.system in peers.PROGRAMS:
        command = peers.command(case.system, workload, HOST, port)
    elif case.system == "zeromq":
        address += ["--consumer-address", f"{HOST}:{second_port}"]
        kind = "round-trip" if "round-trip" in workload.load else "any" if "--whom any" in workload.load else "all"
        command = [str(setup.mxbench), "zeromq-proxy", "--for", kind, *address]
    else:
        command = [str(setup.mxbench), "relay", *address]

    def reach() -> list[str]:
        socket.create_connection((HOST, port), timeout=START_SECONDS).close()
        return address

    return Launch(command, reach)


def memif_flags(role: str, cpu: int, folder: Path) -> list[str]:
    return ["--transport", "dpdk", "--dpdk-args",
            f"--lcores 0@{cpu} --no-huge -m 256 --no-pci --no-shconf --no-telemetry "
            f"--vdev=net_memif0,role={role},socket={folder}/memif"]


def launch_mxd(setup: Setup, case: Case, folder: Path) -> Launch:
    rules = output_of([str(setup.mxbench), "rules", "--extra-types", str(case.extra_types)])
    (folder / "bench.rules").write_text(rules)
    host = veth.BROKER if case.veth else HOST
    command = [str(setup.mxd), "--rules", "bench.rules", "--port-file", "port",
               "--address", f"{MEMIF_BROKER if case.memif else host}:0",
               "--monitor-address", f"{host}:0", "--monitor-port-file", "monitor", "--threads", str(case.shards),
               *setup.mxd_flags]
    if case.second_core:
        command += ["--cpus", f"{setup.broker_cpu},{setup.second_broker_cpu}"]
    flags = []
    if case.memif:
        command += memif_flags("server", setup.broker_cpu, folder)
        flags += [*memif_flags("client", setup.generator_cpu, folder), "--dpdk-address", MEMIF_GENERATOR]
    if case.tls:
        flags += ["--tls-ca", str(folder / "cert.pem")]
        output_of(["openssl", "req", "-x509", "-newkey", "ed25519", "-noenc", "-keyout", "key.pem", "-out", "cert.pem",
                   "-subj", "/CN=mxbench", "-addext", f"subjectAltName=IP:{HOST}"], folder)
        command += ["--tls-address", f"{HOST}:0", "--tls-port-file", "tls-port", "--tls-certificate", "cert.pem",
                    "--tls-key", "key.pem"]

    def reach() -> list[str]:
        return ["--address", (folder / ("tls-port" if case.tls else "port")).read_text().strip(),
                "--monitor-address", (folder / "monitor").read_text().strip(), *flags]

    return Launch(veth.behind_veth(command) if case.veth else command, reach)


def launch_multiplexer(setup: Setup, case: Case, folder: Path) -> Launch:
    rules = output_of([str(setup.mxbench), "rules", "--extra-types", str(case.extra_types)])
    # It cannot hold a sender. A queue that is longer than any window loses nothing either.
    rules = rules.replace("when_full: WAIT", "queue_size: 1000000").replace("when_full: DROP", "")
    (folder / "bench.rules").write_text(re.sub(r".*(whom: OWNER|latest: |retain: ).*\n", "", rules))
    command = [str(MULTIPLEXER), "run_multiplexer", "--rules", "bench.rules", "--port-file", "port",
               "--address", f"{HOST}:0", "--monitor-address", f"{HOST}:0", "--monitor-port-file", "monitor",
               "--threads", str(case.shards)]
    return Launch(command, lambda: ["--address", (folder / "port").read_text().strip()])


def await_serving(launch: Launch, process: "subprocess.Popen[bytes]", log: Path) -> list[str]:
    deadline = time.monotonic() + START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            return launch.reach()
        time.sleep(0.003)
    last_words = " ".join(log.read_text(errors="replace").splitlines()[-3:])
    raise BenchError(f"the broker did not start: {last_words}")


@contextlib.contextmanager
def scraping(address: str) -> Iterator[None]:
    """Reads /metrics on a thread of its own. A scrape that fails, fails the run."""
    stop = threading.Event()

    def scrape() -> None:
        while not stop.wait(SCRAPE_SECONDS):
            with contextlib.closing(http.client.HTTPConnection(address, timeout=10)) as connection:
                connection.request("GET", "/metrics")
                if b"mx_messages_received_total" not in connection.getresponse().read():
                    raise BenchError("a scrape returned no metrics")

    with ThreadPoolExecutor() as pool:
        scraper = pool.submit(scrape)
        try:
            yield
        finally:
            stop.set()
        try:
            scraper.result()
        except (OSError, http.client.HTTPException) as error:
            raise BenchError(f"a scrape failed: {error}") from error


@contextlib.contextmanager
def serving(setup: Setup, workload: Workload, case: Case) -> Iterator[list[str]]:
    """Runs a fresh broker for the case, and yields the flags that point mxbench at it."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="mxbench-")))
        same_protocol = {"mxd": launch_mxd, "multiplexer": launch_multiplexer}.get(case.system)
        launch = same_protocol(setup, case, folder) if same_protocol else launch_peer(setup, workload, case)
        cpus = {setup.broker_cpu, setup.second_broker_cpu} if case.second_core else {setup.broker_cpu}
        if case.veth:
            stack.enter_context(veth.removed_afterwards())
        log = stack.enter_context((folder / "log").open("wb"))
        process = stack.enter_context(subprocess.Popen(
            pinned(cpus, launch.command + shlex.split(case.broker)), cwd=folder,
            stdin=subprocess.DEVNULL, stdout=log, stderr=log))
        stack.callback(process.kill)
        flags = await_serving(launch, process, folder / "log")
        if case.scraped:
            stack.enter_context(scraping((folder / "monitor").read_text().strip()))
        yield ["--system", "mxd" if same_protocol else case.system, "--broker-pid", str(process.pid), *flags]
