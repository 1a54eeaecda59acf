"""Real brokers on free ports."""

import contextlib
import http.client
import json
import os
import re
import signal
import socket
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from multiplexer.endpoints import Endpoint, format_endpoint
from multiplexer.testing.process import Process, mxcontrol_path, start_child, stop_child, unique_path, wait_until

_STOP_SECONDS = 10


def _bound_socket(host: str, port: int) -> socket.socket:
    family, kind, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)[0]
    with contextlib.ExitStack() as on_failure:
        bound = on_failure.enter_context(socket.socket(family, kind))
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        bound.bind(address)
        on_failure.pop_all()
    return bound


class Mx:
    """One broker of a Cluster. It keeps its port over restarts."""

    def __init__(self, index: int, host: str, flags: Sequence[str], record: bool, monitor: bool) -> None:
        files = unique_path(f"mx{index}")
        self.index = index
        self.host = host
        self.port = 0
        self.proc: subprocess.Popen[bytes] | None = None
        self.log_path = files + ".log"
        self.record_file = files + ".rec" if record else None
        self.monitor_address: str | None = None
        self._port_file, self._peers_file = Path(files + ".port"), Path(files + ".peers")
        self._monitor_file = Path(files + ".monitor") if monitor else None
        self._flags = [*flags, "--port-file", str(self._port_file), "--peers-file", str(self._peers_file)]
        if self.record_file:
            self._flags += ["--record", self.record_file]
        # Bound, and never listening: the broker may listen on its port, and the kernel gives it to nobody else.
        self._reservation: socket.socket | None = None
        self._end_is_known = False
        self._unclean_ends: list[str] = []

    @property
    def endpoint(self) -> Endpoint:
        """Its `(host, port)`."""
        return self.host, self.port

    @property
    def address(self) -> str:
        """The same as text."""
        return format_endpoint(self.endpoint)

    @property
    def running(self) -> bool:
        """Whether its process lives."""
        return self.proc is not None and self.proc.poll() is None

    def start(self, timeout: float = 15) -> "Mx":
        """Starts it, and waits until it listens."""
        if self.running:
            raise RuntimeError(f"broker {self.index} is running already")
        self._note_own_end()
        if self._reservation is None:
            self._reservation = _bound_socket(self.host, self.port)
            self.port = self._reservation.getsockname()[1]
        wait_until(self._port_is_free, timeout, f"the port of broker {self.index}")  # it outlives a killed io_uring
        command = [mxcontrol_path(), "run_multiplexer", "--address", self.address, *self._flags]
        awaited = [self._port_file]
        if self._monitor_file:
            command += ["--monitor-address", self.monitor_address or format_endpoint((self.host, 0)),
                        "--monitor-port-file", str(self._monitor_file)]
            awaited.append(self._monitor_file)
        for path in *awaited, self._peers_file:
            path.unlink(missing_ok=True)
        with open(self.log_path, "ab") as log:
            self.proc = start_child(command, stdout=log)
        wait_until(lambda: not self.running or all(path.exists() and path.stat().st_size for path in awaited), timeout,
                   f"broker {self.index} to listen; see {self.log_path}", 0.005)
        self._end_is_known = not self.running
        if self._end_is_known:
            raise RuntimeError(f"broker {self.index} did not start:\n{self._log_tail()}")
        if self._monitor_file:
            self.monitor_address = self._monitor_file.read_text().strip()
        return self

    def stop(self, timeout: float | None = None) -> int | None:
        """Sends SIGTERM, kills it after `timeout` or 10 s, and returns its exit code."""
        if self.proc is None:
            return None
        self._note_own_end()
        if self.running:
            ended = stop_child(self.proc, _STOP_SECONDS if timeout is None else timeout)
            if not self._end_is_known and (not ended or self.proc.returncode != 0):
                self._note_unclean(f"exited with {self.proc.returncode}" if ended else "had to be killed")
            self._end_is_known = True
        return self.proc.returncode

    def restart(self) -> None:
        """Stops it and starts it."""
        self.stop()
        self.start()

    def kill(self) -> None:
        """Sends SIGKILL, which the cluster does not report."""
        self._note_own_end()
        self._end_is_known = True
        if self.proc is not None:
            self.proc.kill()
            self.proc.wait()
            wait_until(self._port_is_free, 15, f"the port of broker {self.index} to close", 0.005)

    def expect_exit(self) -> None:
        """Says that it is meant to end by itself, with any exit code."""
        self._end_is_known = True

    def pause(self) -> None:
        """Freezes it."""
        self._signal(signal.SIGSTOP)
        assert self.proc is not None
        os.waitid(os.P_PID, self.proc.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def resume(self) -> None:
        """Thaws it."""
        self._signal(signal.SIGCONT)

    def reload_rules(self) -> None:
        """Has it read its rules file again."""
        self._signal(signal.SIGHUP)

    def connected_peers(self) -> list[tuple[int, str, int]]:
        """The id, type name and type of each peer."""
        try:
            rows = [line.split() for line in self._peers_file.read_text(errors="replace").splitlines()]
        except FileNotFoundError:
            return []
        return [(int(row[0]), " ".join(row[1:-1]), int(row[-1])) for row in rows]

    def log_mark(self) -> int:
        """Where its log ends now, for `log_contains`."""
        return os.path.getsize(self.log_path)

    def log_contains(self, text: str, since: int = 0) -> bool:
        """Whether it has logged `text` after that mark."""
        return text in self._log(since)

    def memory_samples(self) -> list[tuple[int, int]]:
        """With `memory_log_every`: how many messages it had had, and the bytes in use then."""
        return [(int(count), int(size))
                for size, count in re.findall(r"memory: heap_in_use=(\d+) messages=(\d+)", self._log())]

    def healthz(self, timeout: float = 10) -> tuple[int, str]:
        """The status and body of its liveness probe."""
        return self._get("/healthz", timeout)

    def readyz(self, timeout: float = 10) -> tuple[int, str]:
        """The status and body of its readiness probe."""
        return self._get("/readyz", timeout)

    def metrics(self, timeout: float = 10) -> list[tuple[str, dict[str, str], float]]:
        """The name, labels and value of each sample."""
        samples = re.findall(r"^(\w+)(?:\{(.*)\})? (\S+)$", self._get("/metrics", timeout)[1], re.MULTILINE)
        return [(name, {label: json.loads(text, strict=False)
                        for label, text in re.findall(r'(\w+)=("(?:[^"\\]|\\.)*")', labels)}, float(value))
                for name, labels, value in samples]

    def metric(self, name: str, timeout: float = 10, **labels: object) -> float:
        """The sum of the samples of that name which have those labels."""
        return sum(value for found, has, value in self.metrics(timeout)
                   if found == name and all(has.get(label) == str(text) for label, text in labels.items()))

    def _get(self, path: str, timeout: float) -> tuple[int, str]:
        if self.monitor_address is None:
            raise ValueError("the broker has no monitor: give its Cluster monitor=True")
        with contextlib.closing(http.client.HTTPConnection(self.monitor_address, timeout=timeout)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode(errors="replace")

    def _signal(self, number: int) -> None:
        if self.proc is None or not self.running:
            raise RuntimeError(f"broker {self.index} is not running")
        self.proc.send_signal(number)

    def _port_is_free(self) -> bool:
        try:
            _bound_socket(self.host, self.port).close()
        except OSError:
            return False
        return True

    def _log(self, since: int = 0) -> str:
        with open(self.log_path, "rb") as log:
            log.seek(since)
            return log.read().decode(errors="replace")

    def _log_tail(self) -> str:
        return "\n".join(self._log().splitlines()[-20:])

    def _note_unclean(self, how: str) -> None:
        self._unclean_ends.append(f"broker {self.index} {how}:\n{self._log_tail()}")

    def _note_own_end(self) -> None:
        if self.proc is not None and not self.running and not self._end_is_known:
            self._end_is_known = True
            self._note_unclean(f"ended by itself, with {self.proc.returncode}")

    def _finish(self) -> list[str]:
        self.stop()
        if self._reservation is not None:
            self._reservation.close()
            self._reservation = None
        unclean, self._unclean_ends = self._unclean_ends, []
        return unclean


class Cluster:
    """`count` brokers with the rules file `rules`, which run inside a `with` block. `flags` go to each of them.

    Leaving stops the Processes that were started inside, then the brokers. It raises AssertionError if a broker ended
    by itself, exited with another code than 0, or had to be killed.
    """

    def __init__(self, count: int = 1, rules: str | os.PathLike[str] | None = None, memory_log_every: int = 0,
                 record: bool = False, record_payload_bytes: int = 0, remote_recording: bool = False,
                 rules_check_interval: float | None = None, drain_seconds: float | None = None, host: str = "127.0.0.1",
                 monitor: bool = False, *, flags: Sequence[str] = ()) -> None:
        if rules is None or not os.path.isfile(rules):
            raise ValueError(f"a Cluster needs the path of a rules file, and {rules!r} is none")
        self.rules = os.path.abspath(rules)
        self.recording_dir = unique_path("recordings") if remote_recording else None
        settings = {"--rules": self.rules, "--memory-log-every": memory_log_every or None,
                    "--record-payload-bytes": record_payload_bytes if record else None,
                    "--recording-dir": self.recording_dir, "--rules-check-interval": rules_check_interval,
                    "--drain-seconds": drain_seconds}
        every = [str(word) for flag, value in settings.items() if value is not None for word in (flag, value)]
        if self.recording_dir:
            os.mkdir(self.recording_dir)
            every.append("--allow-tap")
        self.mx = [Mx(index, host, [*every, *flags], record, monitor) for index in range(count)]
        self._processes_before: list[Process] = []

    @property
    def endpoints(self) -> list[Endpoint]:
        """For a client's `addresses`."""
        return [each.endpoint for each in self.mx]

    @property
    def addresses(self) -> list[str]:
        """The same as text."""
        return [each.address for each in self.mx]

    def multiplexer_at(self, endpoint: Endpoint) -> Mx:
        """The broker that listens there, or KeyError."""
        for each in self.mx:
            if each.endpoint == tuple(endpoint):
                return each
        raise KeyError(f"no broker of this cluster listens on {format_endpoint(endpoint)}")

    def wait_for_peer(self, peer_type: int | str, count: int = 1, timeout: float = 15) -> None:
        """Waits until each running broker has `count` peers of that type, given by number or name."""
        wait_until(lambda: all(found >= count for found in self._counts(peer_type)), timeout,
                   f"{count} peers of type {peer_type}")

    def wait_for_peer_gone(self, peer_type: int | str, timeout: float = 15) -> None:
        """Waits until none has any."""
        wait_until(lambda: not any(self._counts(peer_type)), timeout, f"the peers of type {peer_type} to go")

    def recording_files(self) -> list[str]:
        """Those in `recording_dir`."""
        return sorted(map(str, Path(self.recording_dir).glob("*.rec"))) if self.recording_dir else []

    def _counts(self, peer_type: int | str) -> list[int]:
        return [sum(peer_type in peer[1:] for peer in each.connected_peers()) for each in self.mx if each.running]

    def __enter__(self) -> "Cluster":
        self._processes_before = Process.running()
        try:
            for each in self.mx:
                each.start()
        except BaseException as error:
            self.__exit__(type(error))
            raise
        return self

    def __exit__(self, raised: object, *details: object) -> None:
        for process in Process.running():
            if process not in self._processes_before:
                process.stop()
        unclean = "\n".join(text for each in self.mx for text in each._finish())
        if unclean and raised is None:
            raise AssertionError(unclean)
        if unclean:
            print(unclean, file=sys.stderr)
