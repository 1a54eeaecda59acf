"""Sends the binary log through the brokers, as LOGS_STREAM."""

import os
import subprocess
from collections.abc import Iterable

from multiplexer import mxlog
from multiplexer.endpoints import Endpoint, format_endpoint
from multiplexer.mxcontrol import binary_path

_streamers: dict[int, tuple[int, "subprocess.Popen[bytes]"]] = {}  # by pid


def enable_single_thread_log_streaming(multiplexer_addresses: Iterable[Endpoint], mxcontrol: str | None = None) -> int:
    """Pipes the stream into a child `mxcontrol streamlogs`, once for each process, and returns the descriptor."""
    if os.getpid() not in _streamers:
        command = [mxcontrol or binary_path(), "streamlogs"]
        for endpoint in multiplexer_addresses:
            command += ["-M", format_endpoint(endpoint)]
        reading, writing = os.pipe()
        try:
            # In a session of its own, so that it outlives a Ctrl-C and sends the last entries. It ends with the pipe.
            _streamers[os.getpid()] = writing, subprocess.Popen(command, stdin=reading, start_new_session=True)
        except BaseException:
            os.close(writing)
            raise
        finally:
            os.close(reading)
        mxlog.set_logging_fd(writing, True)
    return _streamers[os.getpid()][0]
