"""What every client and server takes as `options=`. Times are seconds."""

import os
import sys
from dataclasses import dataclass, field


def _program_name() -> str:
    name = os.path.basename(sys.argv[0]) if sys.argv else ""
    return name.encode(errors="replace")[:128].decode(errors="ignore") if name.lstrip("-") == name else ""


@dataclass(frozen=True, kw_only=True)
class TlsOptions:
    """TLS 1.3. The broker's certificate is always verified, and must name the host or `server_name`."""

    ca_file: str | os.PathLike[str] = ""
    """PEM. Empty for the system's authorities."""
    certificate_file: str | os.PathLike[str] = ""
    """With `key_file`, for a broker that asks for a client certificate."""
    key_file: str | os.PathLike[str] = ""
    server_name: str = ""


@dataclass(frozen=True, kw_only=True)
class ClientOptions:
    """Settings that are fixed when a client is made. They are those of the C++ SDK."""

    token: str | bytes = field(default="", repr=False)
    """For a peer type with `token_sha256`."""
    tls: TlsOptions | None = None
    name: str = field(default_factory=_program_name)
    """What brokers call this peer in their logs and lists."""
    identity: str = ""
    """Keeps this peer's OWNER partitions over a restart."""
    shared_memory: bool = True
    """False stays on TCP with a broker on this host too."""
    max_held_bytes: int = 64 << 20
    """At this many bytes not yet written or confirmed, a send waits. 0 is no bound."""
    wait_for_room: bool = True
    """False drops at that bound at once."""
    busy_poll: float = 0.0
    """How long a SyncClient or a ThreadedClient spins before each sleep."""
    legacy_checksum: bool = False
    """CRC-32, for Multiplexer brokers up to 3.0.0."""
    rejoin_delay: float = 3.5
    """How long new traffic avoids a broker that came back, so that its consumers return first."""
    join_delay: float = 40.0
    """The same for a broker that is new in a `dns+` name. Keep it above the name's time to live."""
    connect_attempt: float = 5.0
    heartbeat_interval: float = 3.0
    silence_timeout: float = 90.0

    def __post_init__(self) -> None:
        if not isinstance(self.token, (str, bytes)):
            raise TypeError(f"the option `token` is a str or bytes, and not {type(self.token).__name__}")
        if not isinstance(self.tls, TlsOptions | None):
            raise TypeError(f"the option `tls` is a TlsOptions or None, and not {self.tls!r}")
