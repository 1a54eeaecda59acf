"""The package's version."""

from multiplexer._native import VERSION

version: str = VERSION
version_hash: str = "v" + VERSION
version_short_hash: str = VERSION.rpartition(".")[0]
