"""The other makers' brokers: where their programs are, and the settings that their manuals give for speed."""

import json
import shutil
from pathlib import Path

from .catalogue import Workload

FOLDER = Path(__file__).resolve().parents[2] / "build/peers"  # See scripts/install-peers.
PROGRAMS = {"nats": "nats-server", "valkey": "valkey-server", "zenoh": "zenoh-router"}
MOST_CLIENTS = 11000


def program(system: str) -> str | None:
    """The one that scripts/install-peers has installed, or else one on PATH."""
    return shutil.which(PROGRAMS[system], path=FOLDER / system / "bin") or shutil.which(PROGRAMS[system])


def zenoh_configuration(workload: Workload, host: str, port: int) -> str:
    return json.dumps({
        "mode": "router",
        "listen": {"endpoints": [f"tcp/{host}:{port}"]},
        "scouting": {"multicast": {"enabled": False}, "gossip": {"enabled": False}},
        "timestamping": {"enabled": False},
        "transport": {
            "unicast": {"max_sessions": MOST_CLIENTS, "accept_pending": MOST_CLIENTS, "qos": {"enabled": False},
                        "lowlatency": workload.name in ("round-trip", "paced")},
            "link": {"tx": {"queue": {"size": {"data": 16}}}},
        },
    })


def command(system: str, workload: Workload, host: str, port: int) -> list[str]:
    name = program(system) or PROGRAMS[system]
    if system == "nats":
        # Trades memory for fewer collections, except where memory is the contest.
        return ["env", f"GOGC={100 if workload.name == 'idle' else 400}", name, "--addr", host, "--port", str(port)]
    if system == "valkey":
        return [name, "--bind", host, "--port", str(port), "--save", "", "--maxclients", str(MOST_CLIENTS),
                "--client-output-buffer-limit", "pubsub 0 0 0", "--latency-tracking", "no"]
    return [name, zenoh_configuration(workload, host, port)]
