"""Payloads that fill what lies between a client and a broker that does not read."""

from pathlib import Path

FILL_FRAMES = 32
QUEUE = 1024


def socket_bytes() -> int:
    """The most that a sender's and a receiver's socket hold together."""
    return sum(int(Path("/proc/sys/net/ipv4", name).read_text().split()[-1]) for name in ("tcp_wmem", "tcp_rmem"))


def fill_frames() -> list[bytes]:
    """32 payloads, which are twice that."""
    return [bytes(max(2 * socket_bytes() // FILL_FRAMES, 1 << 16))] * FILL_FRAMES


def past_the_queue(payload: bytes) -> list[bytes]:
    """Those, and then `payload` twice as often as a connection's queue has places."""
    return fill_frames() + [payload] * (2 * QUEUE)
