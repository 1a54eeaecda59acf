"""Prints `tests: N passed, N failed` for Meson's testlog.json, counting the cases inside each test program."""

import json
import re
import sys
from pathlib import Path


def count(pattern: str, text: str) -> int:
    return sum(map(int, re.findall(pattern, text, re.MULTILINE)))


def cases(result: str, output: str) -> tuple[int, int, int]:
    """How many passed, failed and were skipped, by the summaries that GoogleTest and unittest print."""
    passed = count(r"^\[  PASSED  \] (\d+) test", output)
    failed = count(r"^\[  FAILED  \] (\d+) test", output)
    skipped = count(r"^\[  SKIPPED \] (\d+) test", output)
    if ran := count(r"^Ran (\d+) tests? in ", output):
        summary = "".join(re.findall(r"^(?:OK|FAILED) \((.*)\)$", output, re.MULTILINE))
        failed, skipped = count(r"(?:failures|errors)=(\d+)", summary), count(r"skipped=(\d+)", summary)
        passed = max(ran - failed - skipped, 0)
    if result == "SKIP":
        return 0, 0, max(skipped, 1)
    if result == "OK":
        return passed if passed or skipped else 1, 0, skipped
    return passed, max(failed, 1), skipped


def main(log: Path) -> None:
    programs = [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []
    counts = [cases(each["result"], each.get("stdout", "") + each.get("stderr", "")) for each in programs]
    passed, failed, skipped = map(sum, zip((0, 0 if programs else 1, 0), *counts))
    print(f"tests: {passed} passed, {failed} failed" + (f", {skipped} skipped" if skipped else ""))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
