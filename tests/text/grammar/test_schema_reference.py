"""Compares the grammars of schemas, through grammar_driver, with `jsonschema` and `re`."""

import itertools
import json
import random
import re
from decimal import Decimal

import jsonschema
import pytest

from schema_driver import ROUNDS, accepted, driver
from schemas import CASES, INTEGER, is_valid, record, string


@pytest.fixture(scope="module")
def ask():
    with driver() as ask:
        yield ask


def test_the_reference_checks_the_formats():
    used = {"date", "time", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "uuid", "uri", "json-pointer"}
    assert used <= set(jsonschema.Draft202012Validator.FORMAT_CHECKER.checkers)


@pytest.mark.parametrize("name", CASES)
def test_valid_instances_are_accepted_token_by_token_and_random_replies_are_valid(ask, name):
    schema, *instances = CASES[name]
    styles = [{}, {"separators": (",", ":"), "ensure_ascii": False}, {"indent": 4}, {"indent": "\t"}]
    texts = [json.dumps(instance, **style) for instance in instances for style in styles]
    assert all(is_valid(schema, text) for text in texts)
    assert accepted(ask, schema, texts) == texts

    samples = ask(schema, samples=30 * ROUNDS)["samples"]
    assert len(samples) >= 10
    assert [text for text in samples if not is_valid(schema, text)] == []


def test_only_json_with_bounded_white_space_is_accepted(ask):
    good = ["[\n" + " " * 24 + "1]", "[ 1, 2 ]", r'"\ud83d\uDE00\/"', "-0.5E+3"]
    bad = ["[\n" + " " * 25 + "1]", "[  1]", "[\n\n1]", "[1 ,2]", " 1", "[1,]", "01", "1.", "1e999", "NaN"]
    bad += [r'"\ud83d"', r'"\ude00"', r'"\x41"', '"\n"', '{"a"}', "{1:2}"]
    assert accepted(ask, True, good + bad) == good


def test_an_escape_does_not_get_a_key_past_its_schema(ask):
    schema = record(é=INTEGER) | {"additionalProperties": string()}
    assert accepted(ask, schema, [r'{"\u00e9":1}', r'{"\u00e9":""}', r'{"\u00e8":""}']) == [
        r'{"\u00e9":1}',
        r'{"\u00e8":""}',
    ]


def random_pattern(rng, depth=3):
    if depth == 0 or rng.random() < 0.2:
        return rng.choice(["a", "b", "1", ".", "[ab]", "[^a]", r"\d", r"\W", "[1-a]", "^", "$", r"\x2d"])
    one, other = random_pattern(rng, depth - 1), random_pattern(rng, depth - 1)
    count = rng.choice(["*", "+", "?", "{2}", "{1,2}?", "{2,}"])
    look = f"(?{rng.choice('=!')}{one}){other}"
    return rng.choice([one + other, one + other, f"({one}|{other})", f"(?:{one}){count}", look, f"^{one}{other}$"])


def test_random_patterns_and_lengths_match_as_in_python(ask):
    rng = random.Random(1)
    words = ["".join(word) for size in range(5) for word in itertools.product("ab1-", repeat=size)]
    for _ in range(60 * ROUNDS):
        pattern, least, most = random_pattern(rng), rng.randrange(3), rng.randrange(2, 6)
        some = rng.sample(words, 100)
        expected = [f'"{word}"' for word in some if re.search(pattern, word) and least <= len(word) <= most]
        schema = string(pattern=pattern, minLength=least, maxLength=most)
        assert accepted(ask, schema, [f'"{word}"' for word in some], samples=3) == expected, schema


def test_unicode_categories_are_understood(ask):
    assert accepted(ask, string(pattern=r"^\p{Lu}\p{L}{0,40}$"), ['"Émile中"', '"émile"', '"É1"']) == ['"Émile中"']


def test_random_ranges_hold_exactly_their_numbers(ask):
    rng = random.Random(1)
    values = [0, 1, 9, 10, 11, 99, 100, 105, 1000, 0.05, 0.1, 0.25, 0.5, 1.5, 9.99, 10.01, 104.5]
    values += [-value for value in values[1:]]
    for _ in range(100 * ROUNDS):
        schema = {"type": rng.choice(["integer", "number"])}
        for keyword in rng.sample(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], rng.randint(1, 2)):
            schema[keyword] = rng.choice(values)
        schema |= rng.choice([{}, {}, {"multipleOf": rng.choice([3, 5, 0.5, 1.5, 0.01, 0.1, 0.15, 333])}])
        texts = list(map(str, values))
        assert accepted(ask, schema, texts) == [text for text in texts if is_valid(schema, text)], schema


@pytest.mark.parametrize("divisor", [0.01, 0.1, 0.0001, 1e-8, 1.5, 7, 0.35, 86_400, 999_983, 0.123456789, 10**9])
@pytest.mark.parametrize("kind", ["integer", "number"])
def test_multiples_are_exact_and_have_no_dead_ends(ask, kind, divisor):
    step = Decimal(str(divisor))
    near = [step * times + off for times in (-7, 0, 1, 7, 1999, 2000) for off in (0, 1, step / 10)]
    texts = [f"{number.normalize():f}" for number in near]
    for bounds in ({}, {"minimum": -divisor * 7.5, "maximum": divisor * 1999.5}):
        schema = {"type": kind, "multipleOf": divisor} | bounds
        assert accepted(ask, schema, texts) == [text for text in texts if is_valid(schema, text)]
        answer = ask(schema, samples=30 * ROUNDS)
        assert len(answer["samples"]) == 30 * ROUNDS and not answer["checked"]
        assert [text for text in answer["samples"] if not is_valid(schema, text)] == []


def test_several_divisors_make_one(ask):
    schema = {"type": "number", "multipleOf": 0.15, "allOf": [{"multipleOf": 0.04}]}
    assert accepted(ask, schema, ["0.15", "0.04", "0.3", "0.6", "1.20"]) == ["0.6", "1.20"]
    assert "no value" in ask(INTEGER | {"multipleOf": 7, "minimum": 8, "maximum": 13})["error"]
    assert ask(INTEGER | {"multipleOf": 7, "minimum": 1e25}, samples=5)["samples"]


def random_schema(rng, depth=3, unenforced=()):
    def sub():
        return random_schema(rng, depth - 1, unenforced)

    def inner():
        return {"$ref": "#"} if rng.random() < 0.1 else sub()

    def subs():
        return [sub() for _ in range(rng.randint(1, 3))]

    values = [None, True, 0, 1, 1.5, "", "a", "ab", [], {"a": 1}]
    types = ["null", "boolean", "integer", "number", "string", "array", "object", "object"]
    makers = {
        "enum": lambda: rng.sample(values, 4),
        "const": lambda: rng.choice(values),
        "pattern": lambda: rng.choice(["a", "^b*$"]),
        "required": lambda: rng.sample("abc", rng.randint(1, 2)),
    }
    makers |= {"uniqueItems": lambda: True, "multipleOf": lambda: rng.choice([0.1, 1.5, 2])}
    for counted in ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties", "minimum"):
        makers[counted] = lambda: rng.randrange(3)
    if depth > 0:
        makers |= dict.fromkeys(["anyOf", "oneOf", "allOf", "prefixItems"], subs)
        makers |= {"items": inner, "additionalProperties": inner, "not": sub, "propertyNames": sub}
        makers |= dict.fromkeys(unenforced, sub)
        makers["patternProperties"] = lambda: {key: inner() for key in rng.sample(["^a", "b$"], rng.randint(1, 2))}
    if rng.random() < 0.1:
        return rng.random() < 0.6
    schema = {keyword: makers[keyword]() for keyword in rng.sample(list(makers), rng.randrange(4))}
    if depth > 0 and rng.random() < 0.4:
        schema["properties"] = {key: inner() for key in rng.sample("abc", 2)}
    return schema | ({"type": rng.choice(types)} if rng.random() < 0.5 else {})


def test_a_random_strict_schema_is_refused_or_kept_to(ask):
    rng = random.Random(1)
    checked = 0
    for _ in range(300 * ROUNDS):
        schema = random_schema(rng)
        answer = ask(schema, samples=8)
        assert re.search("^$|cannot be enforced|no value", answer.get("error", "")), schema
        for text in answer.get("samples", []):
            assert is_valid(schema, text), (schema, text)
            checked += 1
    assert checked > 1000


def test_with_any_keywords_the_check_agrees_with_jsonschema_and_no_reply_that_stops_is_invalid(ask):
    rng = random.Random(2)
    unenforced = ["if", "then", "else", "contains", "unevaluatedItems", "unevaluatedProperties"]
    values = [None, True, 0, 1.0, 1.5, "", "ab", [], [1, 1.0], ["a", [], 2], {}, {"a": 1}, {"b": "b", "c": {"a": []}}]
    texts = list(map(json.dumps, values))
    stopped = failed = 0
    for _ in range(300 * ROUNDS):
        schema = random_schema(rng, unenforced=unenforced)
        violations = ask(schema, values=texts)["violations"]
        assert [violation is None for violation in violations] == [is_valid(schema, text) for text in texts], schema
        answer = ask(schema, samples=8, strict=False)
        assert [text for text in answer.get("samples", []) if not is_valid(schema, text)] == [], schema
        stopped += len(answer.get("samples", []))
        failed += len(answer.get("violations", []))
    assert stopped > 1000 and failed > 10


@pytest.mark.parametrize(
    ("keyword", "schema", "text"),
    [
        ("contains", {"type": "array", "contains": INTEGER}, "[]"),
        ("not", string(**{"not": {"pattern": "a"}}), '"a"'),
        ("if", {"if": INTEGER, "then": False}, "1"),
        ("oneOf", {"oneOf": [INTEGER, {"type": "number"}]}, "1"),
        ("multipleOf", INTEGER | {"multipleOf": 99_999_999_977}, "1"),
        ("format", string(format="regex"), '"("'),
        ("pattern", string(pattern=r"(a)\1"), '""'),
        ("pattern", string(pattern="a.{40}$"), '""'),
        ("pattern", string(pattern="(" * 5000), '""'),
        ("minProperties", {"type": "object", "minProperties": 2}, '{"a":1,"a":1}'),
        ("dependentRequired", record(a=INTEGER) | {"dependentRequired": {"a": ["b"]}}, '{"a":1}'),
        ("$ref", {"$ref": "other.json"}, "1"),
    ],
)
def test_a_keyword_that_cannot_be_enforced_is_named_if_strict_and_else_checked(ask, keyword, schema, text):
    whole = record(["a/b"], **{"a/b": schema})
    assert f"'{keyword}' at #/properties/a~1b cannot be enforced" in ask(whole)["error"]
    assert ask(whole, [f'{{"a/b":{text}}}', "{}"], strict=False)["accepted"] == [True, False]
    assert ask(whole, strict=False)["checked"]
    [violation] = ask(whole, values=[f'{{"a/b":{text}}}'])["violations"]
    assert f"'{'then' if keyword == 'if' else keyword}' at #/properties/a~1b (at #/a~1b in the value)" in violation


@pytest.mark.parametrize("schema", [string(format="colour"), string(format="time", pattern=r"^\d\d:\d\d$")])
def test_a_format_that_is_unknown_or_redefined_is_named_if_strict_and_else_says_nothing(ask, schema):
    assert "'format' at # cannot be enforced" in ask(schema)["error"]
    assert accepted(ask, schema, ['"12:00"'], strict=False)
    assert ask(schema, values=['"12:00"'])["violations"] == [None]


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ([], "must be a JSON Schema"),
        ({"type": "text"}, "'type' at # must be"),
        ({"items": {"minLength": -1}}, "'minLength' at #/items must be"),
        ({"properties": {"a": 5}}, "'properties' at # has a value where"),
        ({"$ref": "#/$defs/gone"}, "'$ref' at # points to nothing"),
        ({"$ref": "#/$defs/a/anyOf/0th", "$defs": {"a": {"anyOf": [INTEGER]}}}, "'$ref' at # points to nothing"),
        ({"$ref": "#"}, "no value"),
        (record("a", a={"$ref": "#"}), "no value"),
        (string(minLength=2, maxLength=1), "no value"),
        (string(minLength=10**9), "limit on their complexity"),
        ({"allOf": [{"anyOf": [{"minimum": 1}, {"minimum": 2}]}] * 60}, "limit on their complexity"),
        ({"description": "a" * 2**20}, "larger than the limit of 1"),
    ],
)
def test_a_malformed_impossible_or_huge_schema_is_refused(ask, schema, message):
    assert message in ask(schema, strict=False)["error"]


@pytest.mark.parametrize("reference", ["#/%24defs/a%5B%C3%A9%5d~1~0/anyOf/0", "urn:f#/$defs/a[é]~1~0"])
def test_a_reference_may_have_escapes_and_name_its_own_schema(ask, reference):
    schema = {"$id": "urn:f", "$ref": reference, "$defs": {"a[é]/~": {"anyOf": [INTEGER]}}}
    assert accepted(ask, schema, ["1", '"1"']) == ["1"]


def test_older_drafts_are_read(ask):
    schema = {"type": "array", "items": [{"$ref": "#/definitions/a"}], "additionalItems": {"type": "null"}}
    schema["definitions"] = {"a": INTEGER | {"minimum": 1, "exclusiveMinimum": True, "required": True}}
    assert accepted(ask, schema, ["[2,null]", "[1]", "[2,2]"]) == ["[2,null]"]


def test_large_schemas_are_within_the_limits(ask):
    names = [f"name_{number * 7919 % 100_003}" for number in range(5000)]
    schema = record(**dict.fromkeys(names[:1000], string(maxLength=10**6)), last={"enum": names})
    text = json.dumps({names[5]: "a", names[900]: "b", "last": names[-1]})
    assert accepted(ask, schema, [text]) == [text]
    variants = [record(["kind"], kind={"const": name}, size=INTEGER) for name in names[:100]]
    assert accepted(ask, {"oneOf": variants}, [json.dumps({"kind": names[7]})])


def tagged_case(number):
    return record(["kind"], kind={"const": f"case_{number}"}, size=INTEGER, note=string())


@pytest.mark.parametrize(
    ("case", "value"),
    [
        (tagged_case, {"kind": "case_2999", "size": 1}),
        (lambda number: {"properties": {"a": INTEGER, "kind": {"enum": [number]}}}, {"a": 1, "kind": 77}),
        (lambda number: record([f"k{number}"], **{f"k{number}": INTEGER}), {"k1234": 1}),
        (lambda number: {"const": f"c{number}", "title": "A constant"}, "c2000"),
    ],
)
def test_a_one_of_with_thousands_of_cases_is_enforced(ask, case, value):
    schema = {"oneOf": [case(number) for number in range(3000)]}
    answer = ask(schema, [json.dumps(value, indent=2), json.dumps({"kind": "case_3000"})], samples=2)
    assert (answer["accepted"], len(answer["samples"]), answer["checked"]) == ([True, False], 2, False)


def test_an_index_of_cases_misses_none_that_overlap(ask):
    cases = [tagged_case(number) for number in range(40)]
    assert "'oneOf' at # cannot be enforced" in ask({"oneOf": [*cases, tagged_case(7)]})["error"]
    assert (
        "'oneOf' at # cannot be enforced" in ask({"oneOf": [*cases, {"type": "object", "minProperties": 1}]})["error"]
    )
    constants = {"oneOf": [{"const": number} for number in [*range(40), 7.0]] + [{"type": "number", "minimum": 39}]}
    assert accepted(ask, constants, ["6", "7", "39"], strict=False)[:1] == ["6"]
    assert "7" not in accepted(ask, constants, ["7"], strict=False)
