"""What runs the Python workloads."""

from pathlib import Path

from .brokers import MULTIPLEXER, Setup
from .catalogue import Case

ROOT = Path(__file__).resolve().parents[2]
ENVIRONMENT = ROOT / "build/python/bench"  # See scripts/install-python.


def package_folder(setup: Setup) -> Path:
    """In the build that mxbench is from."""
    return setup.mxbench.parents[1] / "client/python"


def missing(setup: Setup) -> str | None:
    """Why they cannot run."""
    if not (ENVIRONMENT / "installed").exists():
        return "`scripts/install-python bench` has not installed its packages"
    return None if any(package_folder(setup).glob("multiplexer/_native.*.so")) else "the build has no Python package"


def generator(setup: Setup, case: Case) -> list[str]:
    program = ["-B", str(ROOT / "bench/python/load.py")]
    if case.their_package:
        return ["env", "-u", "PYTHONPATH", str(MULTIPLEXER.with_name("bin") / "python"), *program]
    return ["env", f"PYTHONPATH={package_folder(setup)}", str(ENVIRONMENT / "bin/python"), *program]
