"""Reads and writes GGUF files, so that tests can alter one in any way."""

import struct
from dataclasses import dataclass, field
from pathlib import Path

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures/gguf"
FORMATS = "BbHhIif?..Qqd"  # By the number of a value's type.
STRING, ARRAY = 8, 9
TYPES = {bool: 7, int: 5, float: 6, str: STRING, bytes: STRING, list: ARRAY}


@dataclass
class Tensor:
    shape: list[int]  # Row-major.
    type: int
    data: bytes


@dataclass
class Raw:
    """A value's bytes, from its type on."""

    content: bytes


def packed(value):
    if isinstance(value, str):
        value = value.encode()
    if isinstance(value, bytes):
        return struct.pack("<Q", len(value)) + value
    if isinstance(value, list):
        return struct.pack("<IQ", TYPES[type(value[0])] if value else 0, len(value)) + b"".join(map(packed, value))
    return struct.pack("<" + FORMATS[TYPES[type(value)]], value)


def aligned(content):
    return content + bytes(-len(content) % 32)


@dataclass
class Gguf:
    keys: dict = field(default_factory=dict)  # A value of None is left out.
    tensors: dict[str, Tensor] = field(default_factory=dict)

    def header(self):
        keys = {key: value for key, value in self.keys.items() if value is not None}
        parts = [struct.pack("<4sIQQ", b"GGUF", 3, len(self.tensors), len(keys))]
        for key, value in keys.items():
            typed = value.content if isinstance(value, Raw) else struct.pack("<I", TYPES[type(value)]) + packed(value)
            parts.append(packed(key) + typed)
        offset = 0
        for name, tensor in self.tensors.items():
            form = f"<I{len(tensor.shape)}QIQ"
            parts.append(packed(name) + struct.pack(form, len(tensor.shape), *tensor.shape[::-1], tensor.type, offset))
            offset += len(aligned(tensor.data))
        return b"".join(parts)

    def content(self):
        return aligned(self.header()) + b"".join(aligned(tensor.data) for tensor in self.tensors.values())

    def write(self, path):
        path.write_bytes(self.content())
        return path


class Reader:
    def __init__(self, content):
        self.content, self.at = content, 8

    def number(self, form):
        self.at += struct.calcsize(form)
        return struct.unpack_from("<" + form, self.content, self.at - struct.calcsize(form))[0]

    def value(self, kind):
        if kind == ARRAY:
            inner = self.number("I")
            return [self.value(inner) for _ in range(self.number("Q"))]
        if kind != STRING:
            return self.number(FORMATS[kind])
        length = self.number("Q")
        self.at += length
        return self.content[self.at - length : self.at].decode()


def fixture(name):
    reader = Reader((FIXTURES / f"{name}.gguf").read_bytes())
    tensor_count, key_count = reader.number("Q"), reader.number("Q")
    file = Gguf({reader.value(STRING): reader.value(reader.number("I")) for _ in range(key_count)})
    offsets = []
    for _ in range(tensor_count):
        tensor, shape = reader.value(STRING), [reader.number("Q") for _ in range(reader.number("I"))]
        file.tensors[tensor] = Tensor(shape[::-1], reader.number("I"), b"")
        offsets.append(reader.number("Q"))
    data = reader.content[reader.at + -reader.at % 32 :]
    for tensor, start, end in zip(file.tensors.values(), offsets, [*offsets[1:], None], strict=True):
        tensor.data = data[start:end]
    return file
