"""The Multiplexer's log: a line on descriptor 2 for each entry, and a binary stream of LogEntry if one is set.

The SDK's own entries also go to the logger "multiplexer" of Python's `logging`. Where that has a handler, they go
there in place of descriptor 2.
"""

import contextlib
import functools
import logging
import os
import pickle
import secrets
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, overload

from multiplexer.Logging_pb2 import LogEntry

__all__ = ["should_log", "log", "do_log", "log_call", "log_exception", "PickleData", "DEBUG", "INFO", "OK", "WARNING",
           "ERROR", "CRITICAL", "ZEROVERBOSITY", "LOWVERBOSITY", "MEDIUMVERBOSITY", "HIGHVERBOSITY", "CHATTERBOX"]

DEBUG, INFO, OK, WARNING, ERROR, CRITICAL = range(1, 7)
ZEROVERBOSITY, LOWVERBOSITY, MEDIUMVERBOSITY, HIGHVERBOSITY, CHATTERBOX = range(5)
PYTHON_PICKLE = 1

log_defaults: dict[str, Any] = {}
"""Keywords that every entry gets unless it has its own."""

_P = ParamSpec("_P")
_R = TypeVar("_R")
_LEVELS = dict(enumerate(["DEBUG", "INFO", "OK", "WARNING", "ERROR", "CRITICAL"], DEBUG))
_VERBOSITIES = ["ZERO", "LOW", "MEDIUM", "HIGH", "CHATTERBOX"]

_caps = dict.fromkeys(_LEVELS, HIGHVERBOSITY)
_context = ""
_logger = logging.getLogger("multiplexer")
_stream: tuple[int, bool] | None = None  # its descriptor, and whether it is ours to close
_stream_lock = threading.RLock()


class PickleData:
    """An object to log as an entry's `data`."""

    def __init__(self, obj: object) -> None:
        self.obj = obj

    @property
    def pickle(self) -> bytes:
        """The object, pickled."""
        return pickle.dumps(self.obj)


def set_maximal_logging_verbosity(level: int, verbosity: int) -> None:
    """Leaves out the entries of that level which are more verbose."""
    _caps[level] = verbosity


def should_log(level: int, verbosity: int) -> bool:
    """Whether `log` would write such an entry."""
    return verbosity <= _caps.get(level, HIGHVERBOSITY)


def process_context() -> str:
    """What entries name as their origin: at first the host and the program."""
    return _context


def set_process_context(context: str) -> None:
    """Replaces it."""
    global _context
    _context = context


def set_process_context_program_name(name: str) -> None:
    """Makes it the host and `name`."""
    set_process_context(f"{socket.gethostname()}.{name}")


def create_log_id() -> int:
    """A random id for an entry."""
    return secrets.randbits(64) or 1


def set_logging_fd(fd: int, close_on_delete: bool = False) -> None:
    """Writes the binary stream there. With `close_on_delete` it is closed when another takes its place."""
    global _stream
    with _stream_lock:
        before, _stream = _stream, (fd, close_on_delete)
        if before is not None and before[1] and before[0] != fd:
            os.close(before[0])


def set_logging_file(path: str | os.PathLike[str]) -> None:
    """Appends the binary stream to that file."""
    set_logging_fd(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666), True)


def log(level: int, verbosity: int, **keywords: Any) -> None:
    """Writes an entry if `should_log`. It takes the keywords of `do_log`, and never raises."""
    try:
        if should_log(level, verbosity):
            do_log(level, verbosity, **keywords)
    except Exception:
        traceback.print_exc()


def do_log(level: int, verbosity: int, **keywords: Any) -> None:
    """Writes an entry. Misuse is printed, and not raised.

    `text` and `data` may be functions that return them. `data` is a PickleData, or bytes or a str with a `data_type`.
    `ctx` extends the process context, `context` replaces it, and `flow` is the workflow.
    """
    try:
        entry = _make_entry(level, verbosity, **{**log_defaults, **keywords})
        _write_line(entry)
        _write_binary(entry)
    except Exception:
        traceback.print_exc()


def log_exception(level: int = ERROR, verbosity: int = LOWVERBOSITY, text: str = "Unhandled exception occurred",
                  **keywords: Any) -> None:
    """Logs that the exception in hand happened, and prints its traceback."""
    log(level, verbosity, **{"text": text, "data": lambda: PickleData(traceback.format_exc()), **keywords})
    traceback.print_exc()


@overload
def log_call(f: Callable[_P, _R], level: int = ..., verbosity: int = ...) -> Callable[_P, _R]: ...


@overload
def log_call(*, level: int = ..., verbosity: int = ...) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]: ...


def log_call(f: Callable[..., Any] | None = None, level: int = DEBUG, verbosity: int = CHATTERBOX) -> Any:
    """A decorator that logs each call's arguments and result."""
    if f is None:
        return functools.partial(log_call, level=level, verbosity=verbosity)

    @functools.wraps(f)
    def logged(*arguments: Any, **keywords: Any) -> Any:
        log(level, verbosity, text=lambda: f"entering {f.__name__}(args= {arguments!r}, kwargs= {keywords!r})")
        try:
            result = f(*arguments, **keywords)
        except BaseException as error:
            log(level, verbosity, text=functools.partial("leaving {} with exception {!r}".format, f.__name__, error))
            raise
        log(level, verbosity, text=lambda: f"leaving {f.__name__} with {result!r}")
        return result

    return logged


def _encodable(text: object) -> str:
    return str(text).encode(errors="backslashreplace").decode()


def _make_entry(level: int, verbosity: int, *, text: object = None, ctx: str | None = None, context: str | None = None,
                data: object = None, data_type: int | None = None, flow: str | None = None, **fields: Any) -> LogEntry:
    origin = (_context if context is None else context) + (f".{ctx}" if ctx else "")
    entry = LogEntry(**{"id": create_log_id(), "timestamp": int(time.time()), "pid": os.getpid(), "level": level,
                        "verbosity": verbosity, "context": _encodable(origin), **fields})
    if text is not None:
        entry.text = _encodable(text() if callable(text) else text)
    if flow is not None:
        entry.workflow = _encodable(flow)
    data = data() if callable(data) else data
    if isinstance(data, PickleData):
        data, data_type = data.pickle, PYTHON_PICKLE if data_type is None else data_type
    if data is not None:
        if data_type is None or not isinstance(data, (bytes, str)):
            raise ValueError("an entry's data is a PickleData, or bytes or a str with a data_type")
        entry.data, entry.data_type = data.encode() if isinstance(data, str) else data, data_type
    return entry


def _printable(text: str) -> str:
    return "".join(each if each.isprintable() and each != "\\" else ascii(each)[1:-1] for each in text)


def _write_all(fd: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        view = view[os.write(fd, view):]


def _write_line(entry: LogEntry) -> None:
    workflow, text = (_printable(each).replace('"', '\\"') for each in (entry.workflow, entry.text))
    line = (f"[{_LEVELS.get(entry.level, entry.level)}]  ts={entry.timestamp}  pid={entry.pid}  "
            f'ctx={_printable(entry.context)}  flw="{workflow}"  txt="{text}"\n')
    with contextlib.suppress(OSError):
        _write_all(2, line.encode())


def _write_binary(entry: LogEntry) -> None:
    global _stream
    if _stream is None:
        return
    body, head = entry.SerializeToString(), bytearray()
    size = len(body)
    while size >= 0x80:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    with _stream_lock:
        try:
            if _stream is not None:
                _write_all(_stream[0], bytes([*head, size]) + body)
        except OSError as error:
            _stream = None
            _write_line(_make_entry(ERROR, LOWVERBOSITY, text=f"the binary log has ended: {error}"))


def _log_own(level: int, text: str, error: BaseException | None = None) -> None:
    has_handlers = _logger.hasHandlers()
    if has_handlers:
        severity = {INFO: logging.INFO, WARNING: logging.WARNING}.get(level, logging.ERROR)
        _logger.log(severity, "%s", text, exc_info=error)
    if should_log(level, LOWVERBOSITY):
        entry = _make_entry(level, LOWVERBOSITY, text=text, ctx="multiplexer")
        if not has_handlers and level >= WARNING:
            _write_line(entry)
            if error is not None:
                traceback.print_exception(error)
        _write_binary(entry)


def _log_for_sdk(native_level: int, text: str) -> None:
    _log_own((INFO, WARNING, ERROR)[native_level], text)


def _warn(text: str) -> None:
    _log_own(WARNING, text)


def _warn_of_exception(what: str, error: BaseException | None = None) -> None:
    _log_own(ERROR, f"{what} raised", error or sys.exc_info()[1])


class _Repeats:
    """Warnings of one kind, of which one a second is logged, with a count of the rest."""

    def __init__(self) -> None:
        self._quiet_until = 0.0
        self._left_out = 0

    def warn(self, text: str) -> None:
        self._left_out += 1
        if time.monotonic() >= self._quiet_until:
            others, self._left_out, self._quiet_until = self._left_out - 1, 0, time.monotonic() + 1
            _warn(text + (f" (and {others} more like this)" if others else ""))


def _read_caps(setting: str) -> None:
    for part in filter(None, setting.upper().replace(" ", "").split(",")):
        level, _, verbosity = part.removesuffix("VERBOSITY").rpartition(":")
        if verbosity not in _VERBOSITIES or level not in ("", *_LEVELS.values()):
            _warn(f"MX_LOG_VERBOSITY has {part!r}, which is neither a verbosity nor LEVEL:VERBOSITY")
            continue
        _caps.update({number: _VERBOSITIES.index(verbosity) for number, name in _LEVELS.items() if level in ("", name)})


def _renew_lock() -> None:
    global _stream_lock
    _stream_lock = threading.RLock()


set_process_context_program_name(os.path.basename(sys.executable or "python"))
_read_caps(os.environ.get("MX_LOG_VERBOSITY", ""))
os.register_at_fork(after_in_child=_renew_lock)
