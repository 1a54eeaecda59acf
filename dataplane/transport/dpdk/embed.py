"""Usage: embed.py FILE NAME HEADER. Writes a C++ header that has the file's bytes as an array of that name."""

import sys
from pathlib import Path


def embed(source: str, name: str, header: str) -> None:
    numbers = ",".join(map(str, Path(source).read_bytes()))
    Path(header).write_text(f"#pragma once\ninline constexpr unsigned char {name}[] = {{{numbers}}};\n")


if __name__ == "__main__":
    embed(*sys.argv[1:])
