"""Runs two brokers, two producers and two consumers under random kills, stops, freezes and packet loss.

It fails if a confirmed record never reached a consumer, a record is damaged or never confirmed, a quote comes twice or
out of its key's order, a process ends by itself, or memory grows.

One process of each kind is never ended, so that its memory can be followed. Half of the peers use TLS.
The programs are taken from $MX_BIN (build/bin), and the broker from $MXD if that is set.
"""

import argparse
import array
import itertools
import os
import random
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

HERE = Path(__file__).resolve().parent
BIN = Path(os.environ.get("MX_BIN", HERE.parents[1] / "build/bin"))
PORTS = ((1980, 1981), (1990, 1991))  # of each broker: plain and TLS
PATIENCE = 180  # seconds: after heavy loss, TCP may wait two minutes before it sends again
MIB = 1 << 20
GROWTH_BYTES = 4 * MIB  # what the memory of a process may rise by, from the run's second third to its last
SECONDS_TO_JUDGE_MEMORY = 120


class Failure(Exception):
    pass


class Process:
    _starts = itertools.count(1)

    def __init__(self, folder: Path, name: str, command: list[str]) -> None:
        self.name, self._command, self._log = name, command, folder / f"{name}.log"
        self.memory: list[int] = []
        self.start()

    def start(self) -> None:
        numbering = [f"--first={next(self._starts) << 40}"] if self.name.startswith("producer") else []
        with self._log.open("ab") as log:
            self.child = subprocess.Popen(self._command + numbering, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def kill(self) -> None:
        self.child.kill()
        self.child.wait()

    def stop(self) -> None:
        self.child.terminate()
        try:
            status = self.child.wait(PATIENCE)
        except subprocess.TimeoutExpired:
            raise Failure(f"{self.name} did not finish within {PATIENCE} s") from None
        if status not in (0, -signal.SIGTERM):  # the signal ends one that has only just started
            raise Failure(f"{self.name} stopped with status {status}")

    def watch(self) -> None:
        if self.child.poll() is not None:
            raise Failure(f"{self.name} ended by itself, with status {self.child.returncode}")
        pages = Path(f"/proc/{self.child.pid}/statm").read_text().split()[1]
        self.memory.append(int(pages) * os.sysconf("SC_PAGESIZE"))


def drop_packets(*matches: str) -> None:
    """On their way in, where the sender is not told."""
    rules = "".join(f"add rule ip soak input {match} drop\n" for match in matches)
    subprocess.run(["nft", "-f", "-"], input=f"flush chain ip soak input\n{rules}", text=True, check=True)


class Soak:
    def __init__(self, folder: Path, seed: int) -> None:
        self.folder, self.dice = folder, random.Random(seed)
        self.processes: list[Process] = []
        self.faults: Counter[str] = Counter()

    def start(self, rate: int) -> None:
        subprocess.run(["ip", "link", "set", "lo", "mtu", "1500", "up"], check=True)
        subprocess.run(["nft", "add table ip soak; add chain ip soak input { type filter hook input priority 0; }"],
                       check=True)
        pem = self.folder / "broker.pem"
        subprocess.run(["openssl", "req", "-x509", "-newkey", "ed25519", "-noenc", "-subj", "/CN=soak", "-addext",
                        "subjectAltName=IP:127.0.0.1", "-keyout", pem, "-out", pem], check=True, capture_output=True)
        for index, (plain, tls) in enumerate(PORTS):
            self._add(f"broker{index}", os.environ.get("MXD", str(BIN / "mxd")), f"--rules={HERE / 'soak.rules'}",
                      f"--address=:{plain}", f"--tls-address=:{tls}", f"--tls-certificate={pem}", f"--tls-key={pem}",
                      f"--transport={('auto', 'epoll')[index]}", "--threads=2", "--busy-poll=0", "--drain-seconds=2")
        for name, uses_tls in (("consumer0", False), ("consumer1", True), ("producer0", True), ("producer1", False)):
            self._add(name, str(BIN / "soak-peer"), f"--file={self.folder / name}.records",
                      f"--rate={rate if name.startswith('producer') else 0}", *[f"--tls-ca={pem}"] * uses_tls,
                      *["--shared-memory"] * name.endswith("0"),
                      "--brokers", *(f"127.0.0.1:{ports[uses_tls]}" for ports in PORTS))

    def _add(self, name: str, *command: str) -> None:
        self.processes.append(Process(self.folder, name, list(command)))

    def _steady(self) -> list[Process]:
        return self.processes[0::2]

    def _pass(self, seconds: float) -> None:
        time.sleep(seconds)
        for process in self.processes:
            process.watch()

    def disturb(self, seconds: float) -> None:
        end, longest = time.monotonic() + seconds, min(5, seconds / 10)
        while time.monotonic() < end:
            self._pass(self.dice.uniform(0, longest / 2))
            loss = self.dice.choice((0, 1, 5, 20))
            matches = [f"numgen random mod 100 < {loss}"] * (loss > 0)
            drop_packets(*matches)
            fault = self.dice.choice(("kill", "stop", "freeze", "cut", "reload"))
            self.faults[fault] += 1
            self._cause(fault, self.dice.uniform(0, longest), matches)
        drop_packets()

    def _cause(self, fault: str, seconds: float, loss: list[str]) -> None:
        if fault == "freeze":
            frozen = self.dice.choice(self.processes).child
            frozen.send_signal(signal.SIGSTOP)
            self._pass(seconds)
            frozen.send_signal(signal.SIGCONT)
        elif fault == "cut":
            plain, tls = self.dice.choice(PORTS)
            drop_packets(f"tcp {self.dice.choice(('sport', 'dport'))} {plain}-{tls}", *loss)
            self._pass(seconds)
            drop_packets(*loss)
        elif fault == "reload":
            if "is serving" in (self.folder / "broker0.log").read_text():  # before that, the signal would end it
                self.processes[0].child.send_signal(signal.SIGHUP)
        else:
            victim = self.dice.choice(self.processes[1::2])
            victim.kill() if fault == "kill" else victim.stop()
            time.sleep(seconds)
            victim.start()

    def _numbers(self, prefix: str) -> list[int]:
        numbers = array.array("Q")
        for path in self.folder.glob(f"{prefix}*.records"):
            data = path.read_bytes()
            numbers.frombytes(data[:len(data) // 8 * 8])
        return numbers.tolist()

    def judge_records(self) -> None:
        for process in reversed(self.processes):  # a producer ends only once all that it sent is confirmed
            process.stop()
        confirmed, handled = set(self._numbers("producer")), self._numbers("consumer")
        lost = confirmed.difference(handled)
        print("faults:", ", ".join(f"{count} {fault}s" for fault, count in sorted(self.faults.items())))
        print(f"records: {len(confirmed)} confirmed, {len(lost)} lost, {len(handled) - len(set(handled))} repeated")
        if lost or not confirmed:
            raise Failure(f"confirmed record {min(lost)} reached no consumer" if lost else "nothing was confirmed")

    def judge_memory(self) -> None:
        for process in self._steady():
            third = len(process.memory) // 3
            thirds = [statistics.median(process.memory[at * third:(at + 1) * third]) for at in range(3)]
            print(f"{process.name}: median resident MiB by thirds:", *(f"{size / MIB:.1f}" for size in thirds))
            if thirds[2] > thirds[1] + GROWTH_BYTES:
                raise Failure(f"the memory of {process.name} grows")


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    parser.add_argument("--seconds", type=int, default=600, help="how long the faults go on (600)")
    parser.add_argument("--rate", type=int, default=1000, help="records a second from each producer (1000)")
    parser.add_argument("--seed", type=int, default=random.randrange(1 << 32), help="picks the faults")
    options = parser.parse_args()
    if min(options.seconds, options.rate) < 1:
        parser.error("--seconds and --rate must be 1 or more")
    if not (BIN / "soak-peer").exists():
        parser.error(f"{BIN / 'soak-peer'} is missing: build the tests")
    if os.environ.get("MX_SOAK_PROCESS") != str(os.getpid()):
        parser.error("this changes the network: run it through scripts/soak")

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    print(f"seed {options.seed}", flush=True)
    soak = Soak(Path(tempfile.mkdtemp(prefix="mxd-soak-")), options.seed)
    try:
        soak.start(options.rate)
        soak.disturb(options.seconds)
        soak.judge_records()
        if options.seconds >= SECONDS_TO_JUDGE_MEMORY:
            soak.judge_memory()
        else:
            print(f"memory is judged only in runs of {SECONDS_TO_JUDGE_MEMORY} s or more")
    except Failure as failure:
        print(f"FAILED: {failure}; the logs are in {soak.folder}")
        return 1
    finally:
        for process in soak.processes:
            process.kill()
    shutil.rmtree(soak.folder)
    print("passed")
    return 0


if __name__ == "__main__":
    sys.exit(main())
