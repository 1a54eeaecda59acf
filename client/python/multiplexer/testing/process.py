"""Child processes, where their logs go, and waiting."""

import atexit
import functools
import itertools
import os
import re
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from multiplexer.mxcontrol import binary_path

_T = TypeVar("_T")
_Path = str | os.PathLike[str]

_children: list[tuple[int, "subprocess.Popen[bytes]"]] = []  # each with its parent's pid
_numbers = itertools.count(1)


def wait_until(predicate: Callable[[], _T | None], timeout: float, what: str, interval: float = 0.02) -> _T:
    """Returns the first true result of `predicate`. `what` names the wait in its TimeoutError."""
    deadline = time.monotonic() + timeout
    while not (result := predicate()):
        if 0 <= timeout and time.monotonic() >= deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what}")
        time.sleep(interval)
    return result


def runfile(path: _Path) -> str:
    """The absolute path."""
    return os.path.abspath(path)


@functools.cache
def output_dir() -> str:
    """Where logs and recordings go."""
    named = os.environ.get("TEST_UNDECLARED_OUTPUTS_DIR") or os.environ.get("TEST_TMPDIR")
    parent = named or os.environ.get("MX_TEST_OUTPUT") or None
    if parent:
        os.makedirs(parent, exist_ok=True)
    return os.path.abspath(named or tempfile.mkdtemp(prefix="mxtest-", dir=parent))


def unique_path(name: str) -> str:
    """A path in `output_dir` that no other process or call gets."""
    return os.path.join(output_dir(), f"{os.getpid()}-{next(_numbers)}-{name.replace(os.sep, '_')}")


def mxcontrol_path() -> str:
    """`$MXCONTROL`, or else the package's own."""
    return os.path.abspath(os.environ.get("MXCONTROL") or binary_path())


def mxcontrol(*args: _Path, timeout: float = 30, expect: int | None = 0) -> "subprocess.CompletedProcess[str]":
    """Runs it, and asserts that it exits with `expect` unless that is None."""
    done = subprocess.run([mxcontrol_path(), *args], stdin=subprocess.DEVNULL, capture_output=True, text=True,
                          errors="replace", timeout=timeout)
    if expect is not None and done.returncode != expect:
        raise AssertionError(f"mxcontrol {args} exited with {done.returncode}, and not {expect}:\n{done.stderr}")
    return done


@functools.cache
def _lifeline() -> int:
    """The reading end of a pipe whose other end stays open for as long as this process lives."""
    return os.pipe()[0]


def start_child(argv: Iterable[_Path], env: Mapping[str, str] | None = None,
                **keywords: Any) -> "subprocess.Popen[bytes]":
    """Starts a process that is ended at the exit. `env` is added to this one's environment."""
    child = subprocess.Popen(list(argv), stdin=subprocess.DEVNULL, stderr=subprocess.STDOUT, pass_fds=[_lifeline()],
                             env={**os.environ, **(env or {}), "MX_TEST_PARENT_FD": str(_lifeline())}, **keywords)
    _children[:] = [each for each in _children if each[1].returncode is None]
    _children.append((os.getpid(), child))
    return child


def stop_child(child: "subprocess.Popen[bytes]", timeout: float) -> bool:
    """Asks it to end, and kills it after `timeout`. Returns whether it ended by itself."""
    child.terminate()
    child.send_signal(signal.SIGCONT)
    try:
        child.wait(timeout)
        return True
    except subprocess.TimeoutExpired:
        child.kill()
        child.wait()
        return False


@atexit.register
def _end_children() -> None:
    for parent, child in _children:
        if parent == os.getpid():
            child.kill()
            child.wait()


class Process:
    """A program of yours, started at once. `lines` has its output and errors so far."""

    _started: list["Process"] = []

    def __init__(self, argv: Iterable[_Path], name: str | None = None, env: Mapping[str, str] | None = None,
                 cwd: _Path | None = None) -> None:
        self.argv = [os.fspath(each) for each in argv]
        self.name = name or os.path.basename(self.argv[0])
        self.lines: list[str] = []
        self.log_path = unique_path(self.name + ".log")
        self.proc = start_child(self.argv, env, cwd=cwd, stdout=subprocess.PIPE)
        self._reader = threading.Thread(target=self._read, name=f"mx-output-{self.name}", daemon=True)
        self._reader.start()
        Process._started = [*self.running(), self]

    @classmethod
    def running(cls) -> list["Process"]:
        """All that have not ended."""
        return [each for each in Process._started if each.returncode is None]

    @property
    def pid(self) -> int:
        """Its process id."""
        return self.proc.pid

    @property
    def returncode(self) -> int | None:
        """None while it runs."""
        return self.proc.poll()

    def wait_for_line(self, pattern: str, timeout: float = 15) -> str:
        """Returns the first line in which that regular expression is found. RuntimeError if the program exits first."""
        def look() -> list[str]:
            ended = self.returncode is not None
            if ended:
                self._reader.join(1)
            found = [line for line in self.lines if re.search(pattern, line)]
            if ended and not found:
                raise RuntimeError(f"{self.name} exited with {self.returncode} before it wrote {pattern!r}:\n"
                                   + "\n".join(self.lines[-20:]))
            return found

        return wait_until(look, timeout, f"{pattern!r} from {self.name}; see {self.log_path}")[0]

    def wait(self, timeout: float = 60) -> int:
        """Returns its exit code, or raises subprocess.TimeoutExpired."""
        status = self.proc.wait(timeout if timeout >= 0 else None)
        self._reader.join(1)  # a child of its own may keep the pipe open
        return status

    def stop(self, timeout: float = 10) -> int:
        """Sends SIGTERM, kills it after `timeout`, and returns its exit code."""
        stop_child(self.proc, timeout)
        return self.wait()

    def kill(self) -> int:
        """Sends SIGKILL, and returns its exit code."""
        self.proc.kill()
        return self.wait()

    def pause(self) -> None:
        """Freezes it."""
        self.proc.send_signal(signal.SIGSTOP)

    def resume(self) -> None:
        """Thaws it."""
        self.proc.send_signal(signal.SIGCONT)

    def _read(self) -> None:
        assert self.proc.stdout is not None
        with self.proc.stdout as output, open(self.log_path, "wb", buffering=0) as log:
            for line in output:
                log.write(line)
                self.lines.append(line.decode(errors="replace").rstrip("\r\n"))
