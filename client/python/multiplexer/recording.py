"""Reads recordings, and starts, stops and taps them. `python -m multiplexer.recording FILE...` prints some."""

import argparse
import collections
import heapq
import os
import sys
import time
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

from google.protobuf.message import DecodeError

from multiplexer import multiplexer_constants, mxclient
from multiplexer._messages import make_message
from multiplexer._outcomes import NotConnected, OperationTimedOut
from multiplexer.Multiplexer_pb2 import MultiplexerMessage
from multiplexer.Recording_pb2 import PeerEvent, Record, RecordingControl, RecordingStatus, RoutedMessage

__all__ = ["RECORDING_CONTROL", "RECORDING_CONTROLLER", "RECORDING_RECORD", "RECORDING_STATUS", "PeerEvent", "Record",
           "RecordingControl", "RecordingStatus", "RoutedMessage", "RulesMismatch", "TapFailed", "TruncatedRecording",
           "control", "describe", "involves_peer", "main", "peer_name", "read", "read_many", "start", "status", "stop",
           "tap", "type_name"]

RECORDING_CONTROLLER = 3
RECORDING_CONTROL = multiplexer_constants.types.RECORDING_CONTROL
RECORDING_STATUS = multiplexer_constants.types.RECORDING_STATUS
RECORDING_RECORD = multiplexer_constants.types.RECORDING_RECORD

_Path = str | os.PathLike[str]
_LONGEST_RECORD = 2 * mxclient.MAX_MESSAGE_SIZE
_SHOWN_PAYLOAD_BYTES = 64

# What came for a client's tap while a status was awaited.
_tapped: "weakref.WeakKeyDictionary[mxclient.Client, collections.deque[bytes]]" = weakref.WeakKeyDictionary()


class RulesMismatch(Exception):
    """The recording was made under other rules than those of the constants."""


class TruncatedRecording(Exception):
    """The file ends inside a record, or holds something that is none."""


class TapFailed(Exception):
    """A broker refused the tap, or did not answer. `statuses` has the answers that came."""

    def __init__(self, message: str, statuses: list[RecordingStatus]) -> None:
        super().__init__(message)
        self.statuses = statuses


def _next_record(file: IO[bytes]) -> Record | None:
    size = shift = 0
    while shift < 64 and (byte := file.read(1)):
        size |= (byte[0] & 0x7F) << shift
        shift += 7
        if byte[0] < 0x80:
            if size <= _LONGEST_RECORD and len(body := file.read(size)) == size:
                return Record.FromString(body)
            break
    if shift == 0:
        return None
    raise DecodeError


def read(path: _Path, check_rules: bool = True, constants: Any = multiplexer_constants) -> Iterator[Record]:
    """Yields a file's records. `constants` is the module that `mxcontrol generate_constants` made of the rules."""
    with open(path, "rb") as file:
        count = 0
        while True:
            try:
                record = _next_record(file)
            except DecodeError:
                raise TruncatedRecording(f"{path} is torn after {count} records") from None
            if record is None:
                return
            found = record.header.rules_fingerprint or record.rules.fingerprint
            if check_rules and found and found != constants.RULES_FINGERPRINT:
                raise RulesMismatch(f"{path} was recorded under the rules {found}, and the constants are of "
                                    f"{constants.RULES_FINGERPRINT}")
            count += 1
            yield record


def read_many(paths: Iterable[_Path], check_rules: bool = True,
              constants: Any = multiplexer_constants) -> Iterator[Record]:
    """Yields the records of all files by time, each with its `multiplexer_id`. A torn file raises only at the end."""
    torn: list[str] = []

    def named(path: _Path) -> Iterator[Record]:
        broker = 0
        try:
            for record in read(path, check_rules, constants):
                broker = record.header.multiplexer_id if record.HasField("header") else broker
                if broker and not record.multiplexer_id:
                    record.multiplexer_id = broker
                yield record
        except TruncatedRecording as error:
            torn.append(str(error))

    yield from heapq.merge(*map(named, paths), key=lambda record: record.timestamp_us)
    if torn:
        raise TruncatedRecording("; ".join(torn))


def peer_name(peer_type: int, constants: Any = multiplexer_constants) -> str:
    """A peer type's name, or else its number."""
    return str(constants.peers.get_name(peer_type, peer_type))


def type_name(message_type: int, constants: Any = multiplexer_constants) -> str:
    """A message type's name, or else its number."""
    return str(constants.types.get_name(message_type, message_type))


def _shown(text: str | bytes) -> str:
    return text if isinstance(text, str) and text.isprintable() else repr(text)


def _describe_routed(routed: RoutedMessage, constants: Any) -> list[str]:
    def peer(number: int, peer_type: int) -> str:
        return f"{number} ({peer_name(peer_type, constants) if peer_type else '-'})"

    is_cut = routed.truncated or len(routed.payload) > _SHOWN_PAYLOAD_BYTES
    optional = [
        (routed.recipient, f"-> {peer(routed.recipient, routed.recipient_peer_type)}"),
        (routed.to, f"to={routed.to}"),
        (routed.references, f"references={routed.references}"),
        (routed.error_reported, "error_reported"),
        (routed.HasField("key"), f"key={routed.key!r}"),
        (routed.batch, "batch"),
    ]
    return ["routed", RoutedMessage.Disposition.Name(routed.disposition), f"type={type_name(routed.type, constants)}",
            f"id={routed.id} sender={peer(routed.sender, routed.from_peer_type)}",
            *(text for present, text in optional if present),
            f"payload={routed.payload[:_SHOWN_PAYLOAD_BYTES]!r}{'...' if is_cut else ''}"]


def describe(record: Record, constants: Any = multiplexer_constants) -> str:
    """The record as one line."""
    seconds, microseconds = divmod(record.timestamp_us, 1_000_000)
    words = [f"{time.strftime('%H:%M:%S', time.localtime(seconds))}.{microseconds:06}"]
    if record.multiplexer_id:
        words.append(f"mx={record.multiplexer_id}")
    header, peer, rules = record.header, record.peer, record.rules
    match record.WhichOneof("event"):
        case "header":
            words.append(f"header multiplexer={header.multiplexer_id} rules={_shown(header.rules_fingerprint)} "
                         f"payload_limit={header.payload_limit}")
        case "peer":
            words.append(f"peer {PeerEvent.Kind.Name(peer.kind)} id={peer.peer_id} "
                         f"type={peer_name(peer.peer_type, constants)}")
            if peer.kind == PeerEvent.ROUTING:
                words += [f"{path}={'yes' if getattr(peer, path) else 'no'}" for path in ("any", "all", "last_resort")]
        case "rules":
            words.append(f"rules {_shown(rules.fingerprint)} from {_shown(rules.path)} "
                         f"({rules.message_types} message types, {rules.peer_types} peer types)")
        case "gap":
            words.append(f"gap of {record.gap.records} records")
        case _:
            words += _describe_routed(record.routed, constants)
    return " ".join(words)


def involves_peer(record: Record, peer_id: int) -> bool:
    """Whether it is that peer's event, or a message from, for or to it."""
    if record.HasField("routed"):
        return peer_id in (record.routed.sender, record.routed.recipient, record.routed.to)
    return record.HasField("peer") and record.peer.peer_id == peer_id


def _receive(client: mxclient.Client, timeout: float) -> MultiplexerMessage:
    return mxclient.Client.receive_message(client, timeout)[0]  # which raises no BackendError


def control(client: mxclient.Client, action: int, timeout: float = 5.0, **fields: Any) -> list[RecordingStatus]:
    """Sends a RecordingControl to each of a SyncClient's brokers, and returns the answers that came in time."""
    request = make_message(RecordingControl, action=action, **fields)
    if not client.connections_count():
        raise NotConnected("no connection to a broker is live")
    left = mxclient.TimeoutTicker(timeout)
    asked = client.send_message(request, type=RECORDING_CONTROL, multiplexer=client.ALL)
    statuses: list[RecordingStatus] = []
    while len(statuses) < client.connections_count() and left.permit():
        try:
            mxmsg = _receive(client, left())
        except OperationTimedOut:
            break
        if mxmsg.type == RECORDING_STATUS and mxmsg.references == asked:
            statuses.append(RecordingStatus.FromString(mxmsg.message))
        elif mxmsg.type == RECORDING_RECORD and client in _tapped:
            _tapped[client].append(mxmsg.message)
        else:
            client.handle_drop(mxmsg)
    return statuses


def start(client: mxclient.Client, label: str, payload_limit: int = 0, max_bytes: int | None = None,
          max_seconds: int = 0, timeout: float = 5.0) -> list[RecordingStatus]:
    """Has each broker record to a file of its own. Look at the `error` of each status."""
    limit = {} if max_bytes is None else {"max_bytes": max_bytes}
    return control(client, RecordingControl.START, timeout, label=label, payload_limit=payload_limit,
                   max_seconds=max_seconds, **limit)


def stop(client: mxclient.Client, timeout: float = 5.0) -> list[RecordingStatus]:
    """Ends each broker's recording."""
    return control(client, RecordingControl.STOP, timeout)


def status(client: mxclient.Client, timeout: float = 5.0) -> list[RecordingStatus]:
    """Asks each broker what it records."""
    return control(client, RecordingControl.STATUS, timeout)


def tap(client: mxclient.Client, payload_limit: int = 0, timeout: float = 10.0) -> Iterator[Record]:
    """Subscribes at once, and returns the brokers' records. It raises OperationTimedOut after `timeout` of silence.

    `control(client, RecordingControl.UNTAP)` ends the subscription.
    """
    def next_record() -> Record:
        while not kept:
            mxmsg = _receive(client, timeout)
            kept.append(mxmsg.message) if mxmsg.type == RECORDING_RECORD else client.handle_drop(mxmsg)
        return Record.FromString(kept.popleft())

    kept = _tapped.setdefault(client, collections.deque())
    brokers = client.connections_count()
    statuses = control(client, RecordingControl.TAP, timeout, payload_limit=payload_limit)
    refusals = [each.error or "it is not tapping" for each in statuses if each.error or not each.tapping]
    if refusals or len(statuses) < brokers:
        client.send_message(RecordingControl(action=RecordingControl.UNTAP), type=RECORDING_CONTROL,
                            multiplexer=client.ALL)
        raise TapFailed("; ".join(refusals) or f"only {len(statuses)} of {brokers} brokers answered", statuses)
    return iter(next_record, None)


def main(argv: Sequence[str] | None = None) -> int:
    """Prints the records of some files, and returns 1 if one is torn or cannot be read."""
    parser = argparse.ArgumentParser("python -m multiplexer.recording", description="Prints recordings, by time.")
    parser.add_argument("files", nargs="+", metavar="FILE")
    try:
        for record in read_many(parser.parse_args(argv).files, check_rules=False):
            print(describe(record))
    except (TruncatedRecording, OSError) as error:
        print(error, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
