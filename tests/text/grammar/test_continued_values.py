"""A value that goes on from a given start."""

import json

import pytest

from schema_driver import accepted, driver
from schemas import CASES, INTEGER, is_valid, record, string


@pytest.fixture(scope="module")
def ask():
    with driver() as ask:
        yield ask


PERSON = record(["name", "age"], name=string(maxLength=5), age=INTEGER, tags={"type": "array", "uniqueItems": True})


@pytest.mark.parametrize("name", ["person", "tree", "tagged", "matrix", "cents", "set", "constants", "type list"])
def test_a_valid_text_can_be_cut_anywhere_whatever_its_white_space(ask, name):
    schema, instance, *_ = CASES[name]
    text = " \r\n" + json.dumps(instance, indent=" \r\n\t", separators=("  ,", " : ")) + "\n"
    for end in range(4, len(text) + 1):
        answer = ask(schema, samples=2, start=text[:end])
        assert answer.get("violations") == [], (text[:end], answer)
        assert [reply for reply in answer["samples"] if not is_valid(schema, reply)] == []


@pytest.mark.parametrize(
    ("start", "good", "bad"),
    [
        ('{"name": "Al', ['ice", "age": 3}', '","age":3}'], ['berta", "age": 3}', '{"name": "Al", "age": 3}']),
        (r'{"n\u0061me": "\u003c\/', ['","age":3}'], []),
        (r'{"name": "r\u0075', ['n","age":3}'], ['nner","age":3}']),
        ('{"name": "", "age": 1', ["2}", "}"], []),
        ('{"name": "", "age": 1 ', ["}", ', "tags": []}'], ["2}"]),
        ('{"age": 1, "name": "', ['"}'], ['", "age": 1}']),
        ('{"ag', ['e": 1, "name": ""}'], ['e": 1}']),
        ('{"name": "", "age": 1, "tags": [1.0, ', ["2]}"], ["1]}"]),
        ('{"name": "", "age": 1}\n', [""], ["}", " "]),
    ],
)
def test_the_value_goes_on(ask, start, good, bad):
    assert accepted(ask, PERSON, good + bad, start=start) == good


def test_the_start_may_have_keys_that_the_schema_allows_without_naming_them(ask):
    schema = PERSON | {"additionalProperties": INTEGER}
    assert accepted(ask, schema, ['1, "name": "", "age": 2}', '"", "name": "", "age": 2}'], start='{"x": ') == [
        '1, "name": "", "age": 2}'
    ]


@pytest.mark.parametrize(
    "start",
    ["Sure: {", "[", '{"x": 1', '{"name": 1', '{"name": "Alberta', '{"age": 1 2', '{"age": - ', '{"name": "\n', "{}"]
    + ['{"tags": [true, tr', '{"tags": [tr ', '{"tags": [1, 1 ', '{"name": "", "age": 1} {'],
)
def test_a_start_that_leads_to_no_valid_value_is_refused(ask, start):
    assert "'messages' ends with text that cannot be continued" in ask(PERSON, start=start)["error"]


def test_a_long_start_is_read_in_bounded_memory(ask):
    assert accepted(ask, string(maxLength=100_001), ['a"', 'aa"'], start='"' + "a" * 100_000) == ['a"']
