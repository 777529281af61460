"""Varied JSON Schemas, each with valid instances. Pydantic emits the first ones; some others have Zod's shapes."""

import datetime
import decimal
import enum
import fractions
import functools
import ipaddress
import json
import uuid
from typing import Annotated, Any, Literal

import jsonschema
import pydantic
from pydantic import BaseModel, Field


class Colour(enum.StrEnum):
    RED = "red"
    GREEN = "grün"


class Address(BaseModel):
    street: str = Field(min_length=1, max_length=20)
    code: str = Field(pattern=r"^\d{5}(-\d{4})?$")


class Person(BaseModel):
    name: str
    age: int = Field(ge=0, lt=150)
    home: Address
    work: Address | None = None
    likes: list[Colour] = []


class Tree(BaseModel):
    value: int
    children: list["Tree"] = Field(max_length=2)


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = 9


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    good: bool = True


class Sum(BaseModel):
    left: "Sum | Product | int"
    op: Literal["+"]


class Product(BaseModel):
    left: "Sum | Product | int"
    op: Literal["*"]


class Event(BaseModel):
    id: uuid.UUID
    at: datetime.datetime
    day: datetime.date
    lasts: datetime.timedelta


class Link(BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid")
    url: pydantic.HttpUrl
    address: ipaddress.IPv4Address | ipaddress.IPv6Address
    key: pydantic.UUID4


KEY = "0f8fad5b-d9cb-469f-a165-70867728950e"
HOME = {"street": 'Île "A" \\ 😀\n', "code": "12345-6789"}
PYDANTIC = {
    "person": (Person, {"name": "", "age": 149, "home": HOME, "work": None, "likes": ["grün", "red"]}),
    "tree": (Tree, {"value": -1, "children": [{"value": 0, "children": [{"value": 2, "children": []}]}]}),
    "tagged": (
        list[Annotated[Cat | Dog, Field(discriminator="kind")]],
        [{"kind": "cat"}, {"kind": "dog", "good": True}],
    ),
    "expression": (Sum, {"left": {"left": {"left": 3, "op": "+"}, "op": "*"}, "op": "+"}),
    "event": (Event, {"id": KEY, "at": "2024-02-29T23:59:59.25+05:30", "day": "2000-02-29", "lasts": "P3DT1H5S"}),
    "link": (Link, {"url": "https://u@a-b.example:8080/x%20y?q=1&r=/#z", "address": "fe80::1", "key": KEY}),
    "tuple": (tuple[int, str, bool], [1, "a", False]),
    "scores": (dict[str, Annotated[float, Field(gt=0, le=1)]], {}, {"a": 1, "": 0.001}),
    "by colour": (dict[Colour, int], {"red": 1, "grün": 2}),
    "by pattern": (dict[Annotated[str, Field(pattern="^x[a-c]+$")], bool], {"xab": True, "xc": False}),
    "some keys": (Annotated[dict[str, None], Field(min_length=1, max_length=2)], {"a": None, "b": None}),
    "decimal": (Annotated[decimal.Decimal, Field(max_digits=5, decimal_places=2)], "123.45", 1.5),
    "literals": (Literal["a", "ab", 1, 12, True, None], "a", 12, True, None),
    "anything": (dict[str, Any], {"a": [1e-07, {"b": None}, "c"]}),
    "quarters": (Annotated[float, Field(multiple_of=0.25, ge=-3, le=1000)], -2.75, 1000),
    "cents": (Annotated[float, Field(multiple_of=0.01, ge=0, le=100)], 19.99, 0.07),
    "set": (set[Colour], ["grün", "red"]),
    "matrix": (pydantic.conlist(pydantic.conlist(float, min_length=2, max_length=2), max_length=3), [[1, -2.5e30]]),
}


def string(**keywords):
    return {"type": "string", **keywords}


def record(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}


SAFE = 2**53 - 1
INTEGER = {"type": "integer"}
CASES = {name: (pydantic.TypeAdapter(kind).json_schema(), *valid) for name, (kind, *valid) in PYDANTIC.items()} | {
    "safe integer": (INTEGER | {"minimum": -SAFE, "maximum": SAFE}, -SAFE, 0, SAFE),
    "email with look-ahead": (string(format="email", pattern=r"^(?!\.)(?!.*\.\.)[\w.']+@[a-z.]+$"), "o'b.c@d.org"),
    "own format": (string(format="starts_with", pattern="^id_.*"), "id_é"),
    "self": (record(["name"], name=string(maxLength=3), next={"$ref": "#"}), {"name": "a", "next": {"name": "中😀b"}}),
    "never": (record(a={"not": {}}, b={"anyOf": [{"not": {}}, INTEGER]}), {}, {"b": 1}),
    "two patterns": (string(allOf=[{"pattern": "^ab"}, {"pattern": "yz$"}], maxLength=7), "abyz", "ab123yz"),
    "intersection": (
        {
            "allOf": [
                {"type": "object", "properties": {"a": INTEGER}, "required": ["a"]},
                {"properties": {"a": {"minimum": 5}, "b": {}}},
            ]
        },
        {"a": 5, "b": [None]},
    ),
    "record": ({"type": "object", "propertyNames": string(maxLength=2), "additionalProperties": INTEGER}, {"ab": 1}),
    "rest": ({"type": "array", "prefixItems": [string()], "items": INTEGER, "minItems": 1, "maxItems": 3}, ["a", 1, 2]),
    "optional keys": (record("c", **dict.fromkeys("abcde", {"type": "null"})), {"c": None}, dict.fromkeys("ace")),
    "counted keys": (
        record(**dict.fromkeys("abcd", INTEGER)) | {"minProperties": 2, "maxProperties": 3},
        {"a": 1, "d": 2},
    ),
    "other keys": (record("a", a=INTEGER) | {"additionalProperties": string()}, {"a": 1, "ab": "", "": "x"}),
    "odd keys": (
        record(['"\\', "é/~"], **{'"\\': INTEGER, "é/~": {"$ref": "#/properties/%22%5C"}}),
        {'"\\': 1, "é/~": 2},
    ),
    "type list": ({"type": ["string", "integer", "null"], "maxLength": 1, "minimum": 98}, "a", 98, None),
    "constants": ({"enum": [{"a": [1, "b"]}, [], 1.5, "\t"]}, {"a": [1, "b"]}, [], 1.5, "\t"),
    "narrowed enum": (string(enum=["a", "bb", "ccc", 4], minLength=2, pattern="b"), "bb"),
    "not listed": ({"type": ["string", "integer"], "maxLength": 1, "not": {"enum": ["", 0]}}, "a", 1),
    "anchor": ({"$ref": "#n", "$defs": {"a": {"$anchor": "n", "type": "null"}}}, None),
    "one of types": ({"oneOf": [string(maxLength=2), INTEGER | {"maximum": 0}, INTEGER | {"minimum": 5}]}, "a", 0, 5),
    "one of keys": ({"oneOf": [record("a", a=INTEGER), record("b", b=INTEGER)]}, {"a": 1}, {"b": 2}),
    "open unit": ({"type": "number", "exclusiveMinimum": 0.9999999999, "exclusiveMaximum": 1}, 0.99999999995),
    "negative": ({"type": "number", "minimum": -273.15, "exclusiveMaximum": -0.5}, -273.15, -1, -0.51),
    "sevens": (INTEGER | {"multipleOf": 7, "exclusiveMinimum": -15, "maximum": 1000.5}, -14, 0, 994),
    "huge": (INTEGER | {"minimum": 1e25}, 10**26),
    "exact length": (string(minLength=4, maxLength=4), "😀é\x00/"),
    "pairs": (string(pattern="^(ab|cde)+$", minLength=7, maxLength=8), "abcdeab", "abababab"),
    "unanchored": (string(pattern=r"\d{2}", maxLength=5), "é12\n"),
    "classes": (string(pattern=r"^\W\D\S[^\w\s]\s[\u00e0-\u00ff]$"), "-a中! é"),
    "password": (string(pattern=r"^(?=.*[A-Z])(?=.*\d).{4,6}$"), "a1Bé"),
    "date": (string(format="date"), "0001-01-01", "2024-12-31"),
    "time": (string(format="time"), "00:00:00Z"),
    "duration": (string(format="duration"), "P2W", "P1Y2M"),
    "email": (string(format="email", maxLength=12), "a+b@c-d.org"),
    "hostname": (string(format="hostname"), "localhost", "a-1.example.org"),
    "ipv6": (string(format="ipv6"), "::", "1:2:3:4:5:6:7:8", "::ffff:10.0.0.255"),
    "uri": (string(format="uri"), "file:///etc/hosts", "mailto:a@b.c"),
    "reference": (string(format="uri-reference"), "", "../a?b#c"),
    "pointer": (string(format="json-pointer"), "/a~1b/0"),
}


def exact_multiple_of(validator, divisor, value, _schema):
    """jsonschema divides doubles, and finds that 0.07 is no multiple of 0.01."""
    if validator.is_type(value, "number") and fractions.Fraction(str(value)) % fractions.Fraction(str(divisor)):
        yield jsonschema.ValidationError(f"{value} is not a multiple of {divisor}")


@functools.cache
def with_exact_multiples(validator):
    return jsonschema.validators.extend(validator, {"multipleOf": exact_multiple_of})


def is_valid(schema, text):
    """Whether a text is strictly JSON, and satisfies the schema and its formats."""
    validator = with_exact_multiples(jsonschema.Draft202012Validator)
    value = json.loads(text.encode(), parse_constant=int)
    json.dumps(value, ensure_ascii=False, allow_nan=False).encode()  # It has no half of a surrogate pair.
    return validator(schema, format_checker=validator.FORMAT_CHECKER).is_valid(value)
