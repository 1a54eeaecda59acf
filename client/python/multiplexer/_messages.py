"""Makes and reads protobuf messages. The native module comes here for all but a payload with the common fields."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeVar

from google.protobuf.message import Message

from multiplexer.Multiplexer_pb2 import MultiplexerMessage

if TYPE_CHECKING:
    from typing_extensions import Buffer


class Serializable(Protocol):
    def SerializeToString(self) -> bytes: ...


Payload: TypeAlias = "Buffer | str | Serializable"
MessageT = TypeVar("MessageT", bound=Message)


def initialize_message(message: MessageT, /, **fields: Any) -> MessageT:
    """Sets `fields` and returns the message. A dict fills a sub-message, and a list a repeated field."""
    for name, value in fields.items():
        held = getattr(message, name, None)
        if isinstance(held, Message):
            if isinstance(value, Mapping):
                held.SetInParent()
                initialize_message(held, **value)
            else:
                held.CopyFrom(value)
        elif held is not None and hasattr(held, "add"):
            for each in value:
                initialize_message(held.add(), **each) if isinstance(each, Mapping) else held.append(each)
        elif held is not None and hasattr(held, "extend"):
            held.extend(value)
        else:
            setattr(message, name, value)
    return message


def make_message(cls: type[MessageT], /, **fields: Any) -> MessageT:
    """A new message of that class, filled as by `initialize_message`."""
    return initialize_message(cls(), **fields)


def parse_message(type: type[MessageT], buffer: bytes) -> MessageT:
    """The message of that class which `buffer` holds."""
    message = type()
    message.ParseFromString(buffer)
    return message


def dict_message(m: Message, all_fields: bool = False, recursive: bool = False) -> dict[str, Any]:
    """The fields that are set, or all, by name. With `recursive`, a sub-message that is not repeated is a dict too."""
    names = [field.name for field in m.DESCRIPTOR.fields] if all_fields else [each.name for each, _ in m.ListFields()]
    values = {name: getattr(m, name) for name in names}
    return {name: dict_message(value, all_fields, True) if recursive and isinstance(value, Message) else value
            for name, value in values.items()}


def bytes_of(payload: Any) -> bytes:
    if isinstance(payload, bytes):
        return payload
    if isinstance(payload, str):
        return payload.encode()
    try:
        return memoryview(payload).tobytes()
    except TypeError:
        pass
    serialized: bytes = payload.SerializeToString()
    return serialized


def serialize_envelope(message: Payload, fields: dict[str, Any]) -> bytes:
    if not isinstance(message, MultiplexerMessage):
        fields = {name: value for name, value in fields.items() if name != "key" or value is not None}
        return make_message(MultiplexerMessage, message=bytes_of(message), **fields).SerializeToString()
    if fields:
        raise TypeError(f"a MultiplexerMessage is the envelope itself: set {', '.join(fields)} on it, not beside it")
    return message.SerializeToString()


def request_fields(message: Payload, type: int | None, to: int, key: str | None) -> dict[str, Any]:
    """The fields that a query's arguments stand for."""
    if type is None and not isinstance(message, MultiplexerMessage):
        raise TypeError("a query of a payload needs a type")
    fields: dict[str, Any] = {} if type is None else {"type": type}
    if to:
        fields["to"] = to
    if key is not None:
        fields["key"] = key
    return fields
