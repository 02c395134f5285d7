"""The protobuf messages of a report, cut down to the fields that replay reads.

Text is declared as bytes, because reports hold names and sources in any encoding.
"""

from __future__ import annotations

import functools
from typing import Any

from drywarp.loader.tools import Damaged

# Each field is (number, type). A type in a list repeats; a capital starts another message's name.
_MESSAGES: dict[str, dict[str, tuple[int, str | list[str]]]] = {
    "Block": {
        "modules": (1, "uint32"),
        "launches": (2, "uint32"),
        "session": (3, "Session"),
        "names": (4, "Names"),
        "payload_bytes": (5, "uint32"),
        "ranges": (7, "uint32"),
        "command_lists": (8, "uint32"),
        "graphs": (9, "uint32"),
    },
    "Session": {"command": (11, "bytes")},
    "Names": {"names": (1, ["bytes"])},
    "Module": {
        "key": (1, "uint64"),
        "cubin": (4, "bytes"),
        "sources": (8, "Sources"),
        "addresses": (9, "Addresses"),
    },
    "Addresses": {"functions": (1, ["Address"])},
    "Address": {"symbol": (1, "bytes"), "address": (2, "uint64")},
    "Sources": {"files": (1, ["SourceFile"])},
    "SourceFile": {"path": (1, "bytes"), "text": (2, "bytes")},
    "Title": {"symbol": (5, "bytes"), "function": (6, "bytes")},
    "Launch": {
        "symbol": (5, "bytes"),
        "function": (6, "bytes"),
        "metrics": (13, ["Metric"]),
        "module": (15, "Module"),
    },
    "Metric": {"name": (1, "uint32"), "value": (2, "Value"), "instances": (3, ["Instance"])},
    "Instance": {"key": (1, "Value"), "value": (2, "Value")},
    "Value": {
        "text": (1, "bytes"),
        "single": (2, "float"),
        "double": (3, "double"),
        "word": (4, "uint32"),
        "long": (5, "uint64"),
    },
}


@functools.cache
def _classes() -> dict[str, Any]:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="nsight.proto", package="nsight")
    for type_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=type_name)
        for name, (number, declared) in fields.items():
            kind = declared if isinstance(declared, str) else declared[0]
            label = field.LABEL_OPTIONAL if isinstance(declared, str) else field.LABEL_REPEATED
            added = message.field.add(name=name, number=number, label=label)
            if kind in _MESSAGES:
                added.type, added.type_name = field.TYPE_MESSAGE, f".nsight.{kind}"
            else:
                added.type = getattr(field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {
        type_name: message_factory.GetMessageClass(
            pool.FindMessageTypeByName(f"nsight.{type_name}")
        )
        for type_name in _MESSAGES
    }


def parse(type_name: str, data: bytes) -> Any:
    from google.protobuf.message import DecodeError

    try:
        return _classes()[type_name].FromString(data)
    except DecodeError:
        raise Damaged("one of its records cannot be read") from None
