"""A broker's address, as a tuple and as text."""

import re

Endpoint = tuple[str, int]


def parse_endpoint(text: str, default_port: int | None = None) -> Endpoint:
    """Reads `host:port` or `[IPv6 address]:port`. Raises ValueError for anything else."""
    found = re.fullmatch(r"(?:\[([^\[\]]+)\]|([^\[\]:]*))(?::([0-9]+))?", text)
    if found is None:
        raise ValueError(f"{text!r} is not host:port, or [address]:port for IPv6")
    port = default_port if found[3] is None else int(found[3])
    if port is None:
        raise ValueError(f"{text!r} has no port")
    if not 0 <= port <= 65535:
        raise ValueError(f"the port of {text!r} is not from 0 to 65535")
    return found[1] or found[2], port


def format_endpoint(endpoint: Endpoint) -> str:
    """The text that `parse_endpoint` reads."""
    host, port = endpoint
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
