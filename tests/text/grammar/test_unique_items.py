"""`uniqueItems`, token by token. The driver ends at a dead end, so each random walk checks for those too."""

import itertools
import json

import pytest

from schema_driver import ROUNDS, accepted, driver
from schemas import INTEGER, is_valid, record, string


@pytest.fixture(scope="module")
def ask():
    with driver() as ask:
        yield ask


BOOLEAN = {"type": "boolean"}


def unique(items=True, **keywords):
    return {"type": "array", "uniqueItems": True, "items": items, **keywords}


def test_items_are_compared_by_value_and_not_by_spelling(ask):
    spellings = ["1", "1.0", "10e-1", "11", "0", "-0.0", "false", "true", "null", '"1"', '""', '"é😀"']
    spellings += [
        r'"\u00E9\ud83d\ude00"',
        '"/"',
        r'"\/"',
        r'"\n"',
        r'"\u000a"',
        '"a,]"',
        "[]",
        "[ ]",
        "{}",
        "[1,2]",
        "[2,1]",
    ]
    spellings += ["[1.0, 2]", "[[1],2]", '{"a":1,"b":[0]}', '{ "b": [0.0], "a": 1 }', '{"a":[0],"b":1}', '{"a":1}']
    spellings += ["9007199254740992", "9007199254740993", "9007199254740992.0"]
    texts = [f"[{first},{second}]" for first, second in itertools.product(spellings, repeat=2)]
    assert accepted(ask, unique(), texts) == [text for text in texts if is_valid(unique(), text)]


@pytest.mark.parametrize("canonical", [False, True])
@pytest.mark.parametrize(
    "schema",
    [
        unique(BOOLEAN),
        unique(BOOLEAN, minItems=2),
        unique({"enum": ["a", "ab", "中文", "中", 1, 12, None, [1], {"a": 1}]}, minItems=9),
        unique(INTEGER | {"minimum": -2, "maximum": 12}, minItems=15),
        unique({"type": "number", "multipleOf": 0.5, "minimum": 0, "maximum": 2}, minItems=5),
        unique(string(pattern="^[aé]{0,2}$"), minItems=7),
        unique(record("a", a=BOOLEAN, b={"const": "same"}), minItems=4),
        unique({"anyOf": [record("ab", a=BOOLEAN, b=BOOLEAN), record("ab", b=BOOLEAN, a=BOOLEAN)]}, minItems=4),
        unique(unique(BOOLEAN), minItems=5),
        unique({"type": "array", "items": BOOLEAN, "maxItems": 2}, minItems=7),
        unique(False, prefixItems=[BOOLEAN, {"const": True}], minItems=2),
        unique(BOOLEAN, prefixItems=[{"type": ["boolean", "null"]}], minItems=3),
        unique(
            False,
            prefixItems=[
                string(pattern="^[xy]$"),
                INTEGER | {"minimum": 0, "maximum": 1},
                {"const": "x"},
                {"const": 0},
            ],
            minItems=4,
        ),
        unique(False, prefixItems=[{"enum": [1, 2, 3]}, {"enum": [1, 2]}, {"enum": [1, 2]}], minItems=3),
        record(a=unique(BOOLEAN, minItems=3), b=unique(string(maxLength=1), maxItems=4)),
    ],
)
def test_every_walk_ends_with_unique_items_even_if_it_needs_all_values(ask, schema, canonical):
    answer = ask(schema, samples=10 * ROUNDS, canonical=canonical)
    assert answer["violations"] == [] and len(answer["samples"]) == 10 * ROUNDS
    assert [text for text in answer["samples"] if not is_valid(schema, text)] == []


def test_only_the_arrays_that_ask_for_it_are_held_to_it(ask):
    schema = record(a=unique(), b={"type": "array"}, c={"anyOf": [unique(), {"type": "array", "items": BOOLEAN}]})
    good = [
        {"a": [[1, 1], [1]], "b": [1, 1]},
        {"a": [1], "c": [1]},
        {"c": [True, True]},
        {"a": ["[", "]"], "b": [[], []]},
    ]
    bad = [{"a": [[1, 1], [1, 1]]}, {"c": [1, 1]}, {"c": [True, True, 1]}]
    assert accepted(ask, schema, list(map(json.dumps, good + bad))) == list(map(json.dumps, good))


@pytest.mark.parametrize(
    "items", [BOOLEAN, {"enum": [1, 1.0, 2]}, INTEGER | {"minimum": 1, "maximum": 20, "multipleOf": 7}]
)
def test_too_few_values_for_the_items_are_refused(ask, items):
    assert "no value" in ask(unique(items, minItems=3))["error"]


def test_the_finished_value_is_checked_only_where_an_object_could_repeat_a_key(ask):
    assert not ask(unique(record(a=string())))["checked"]
    assert ask(unique({"type": "object"}))["checked"]
    assert "'uniqueItems'" in ask(unique(), values=['[{"a":1},{"a":2,"a":1}]'])["violations"][0]
