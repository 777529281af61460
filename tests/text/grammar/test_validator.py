"""The check of finished values: what it says, and its limits. test_schema_suite.py has the keywords."""

import json

import pytest

from schema_driver import driver
from schemas import CASES, INTEGER, string


@pytest.fixture(scope="module")
def ask():
    with driver() as ask:
        yield ask


def violation(ask, schema, text):
    return ask(schema, values=[text])["violations"][0]


@pytest.mark.parametrize("name", CASES)
def test_it_passes_all_that_the_masks_allow(ask, name):
    schema, *instances = CASES[name]
    texts = list(map(json.dumps, instances)) + ask(schema, samples=10)["samples"]
    assert ask(schema, values=texts)["violations"] == [None] * len(texts)


@pytest.mark.parametrize(
    ("schema", "good", "bad", "message"),
    [
        ({"items": {"contains": INTEGER}}, "[[1]]", "[[1], []]", "breaks 'contains' at #/items (at #/1 in the value)"),
        ({"additionalProperties": False}, "{}", '{"a/b": 1}', "'additionalProperties' at # (at #/a~1b in the value)"),
        ({"multipleOf": 0.01}, "19.99", "19.990000000000000001", "'multipleOf'"),
        ({"multipleOf": 7}, "-9999999999999999997", "-9999999999999999998", "'multipleOf'"),
        ({"not": INTEGER}, "0.12345678901234567891", "12345678901234567.5", "'not'"),
        ({"minimum": 1, "exclusiveMinimum": True}, "1.01", "1.0", "'minimum'"),
        ({"items": [INTEGER], "additionalItems": False}, "[1]", "[1, 2]", "'additionalItems'"),
        ({"dependencies": {"a": ["b"]}}, '{"b": 1}', '{"a": 1}', "'dependencies'"),
        (string(pattern=r"^(\w)\s\1\b(?<!b)$"), '"a\u00a0a"', '"b b"', "'pattern'"),
        (string(pattern=r"^[\w-\.]+[.-\d]$"), '"a-b.-"', '"a/b1"', "'pattern'"),
        (string(pattern="^a$"), '"a"', r'"a\n"', "'pattern'"),
        ({"then": {"format": "date"}, "if": True}, '"2024-02-29"', '"2023-02-29"', "'format' at #/then"),
        ({"anyOf": [{"$ref": "a.json"}, INTEGER]}, "1", "null", "cannot be checked against '$ref' at #/anyOf/0"),
        ({"not": {"items": {"$ref": "a.json"}, "maxItems": 1}}, "[1, 2]", "[1]", "no other is fetched"),
        (
            {"contains": {"minimum": "1"}},
            "null",
            "[1]",
            "'minimum' at #/contains (at #/0 in the value): it is malformed",
        ),
        (True, " 1\n", "[1", "is not JSON"),
    ],
)
def test_it_names_the_keyword_and_its_place(ask, schema, good, bad, message):
    assert violation(ask, schema, good) is None
    assert message in violation(ask, schema, bad)


DOUBLING = {str(level): {"allOf": [{"$ref": f"#/$defs/{level + 1}"}] * 2} for level in range(60)} | {"60": True}


@pytest.mark.parametrize(
    ("schema", "text"),
    [
        ({"$ref": "#/$defs/0", "$defs": DOUBLING}, "1"),
        ({"$ref": "#"}, "1"),
        (string(pattern="^(a+)+$"), json.dumps("a" * 100 + "b")),
        (string(pattern="a*a*b"), json.dumps("a" * 100_000)),
        (string(pattern="a{60000}"), json.dumps(("a" * 50_000 + "b") * 4)),
        (True, "[" * 1000 + "]" * 1000),
        (True, json.dumps([0] * 500_000)),
    ],
    ids=range(7),
)
def test_work_past_the_limit_is_given_up_and_said_so(ask, schema, text):
    assert "cannot be checked" in violation(ask, schema, text)
