"""The programs that the package carries: the commands `mxcontrol` and `mxd`, and `python -m multiplexer.mxcontrol`."""

import os
import signal
import sys
from typing import NoReturn


def binary_path(name: str = "mxcontrol") -> str:
    """Where that program is. Raises FileNotFoundError if the package has none."""
    path = os.path.join(os.path.dirname(os.path.abspath(__file__)), "bin", name)
    if not os.path.isfile(path):
        raise FileNotFoundError(f"this installation has no {name}: {path} is missing")
    return path


def main(name: str = "mxcontrol") -> NoReturn:
    """Becomes that program. Exits with 127 if it is missing, and with 126 if it cannot run."""
    for ignored_by_python in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        path = binary_path(name)
        os.execv(path, [path, *sys.argv[1:]])
    except OSError as error:
        print(f"{name}: {error}", file=sys.stderr)
        sys.exit(127 if isinstance(error, FileNotFoundError) else 126)


def run_broker() -> NoReturn:
    """Becomes `mxd`."""
    main("mxd")


if __name__ == "__main__":
    main()
