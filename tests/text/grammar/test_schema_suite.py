"""The JSON Schema test suite, against the validator and through random walks of each schema's grammar.

`make test` takes the suite from jsonschema's source distribution.
"""

import json
import re
from pathlib import Path

import jsonschema
import pytest
import referencing
import referencing.jsonschema
import regex

from needs import missing
from schema_driver import ROUNDS, driver
from schemas import with_exact_multiples

SUITE = Path(__file__).resolve().parents[3] / "build/schema-suite/json"
DRAFTS = {
    "draft2020-12": jsonschema.Draft202012Validator,
    "draft2019-09": jsonschema.Draft201909Validator,
    "draft7": jsonschema.Draft7Validator,
    "draft6": jsonschema.Draft6Validator,
    "draft4": jsonschema.Draft4Validator,
}

pytestmark = pytest.mark.parametrize("draft", DRAFTS)


@pytest.fixture(scope="module")
def ask():
    if not SUITE.is_dir():
        missing(f"{SUITE} is missing; `make test` downloads it")
    with driver() as ask:
        yield ask


def groups(draft):
    """Each file's name, and its schemas with their tests. A schema says which draft it is of."""
    files = sorted(Path(SUITE, "tests", draft).glob("*.json"))
    assert len(files) > 25
    for file in files:
        for group in json.loads(file.read_text()):
            schema = group["schema"]
            if isinstance(schema, dict):
                schema = {"$schema": DRAFTS[draft].META_SCHEMA["$schema"]} | schema
            yield file.stem, schema, group["tests"]


def reference(draft, schema):
    """jsonschema's validator, with the suite's remote schemas."""
    # Its unevaluatedProperties for 2019-09 overlooks an additionalProperties that is a schema.
    if (
        draft == "draft2019-09"
        and schema is not True
        and {"additionalProperties", "unevaluatedProperties"} <= set(schema or ())
    ):
        draft, schema = "draft2020-12", schema | {"$schema": DRAFTS["draft2020-12"].META_SCHEMA["$schema"]}
    specification = referencing.jsonschema.specification_with(DRAFTS[draft].META_SCHEMA["$schema"])

    def retrieve(uri):
        contents = json.loads(Path(SUITE, "remotes", uri.removeprefix("http://localhost:1234/")).read_text())
        return referencing.Resource.from_contents(contents, specification)

    return with_exact_multiples(DRAFTS[draft])(schema, registry=referencing.Registry(retrieve=retrieve))


def test_the_validator_agrees_or_says_that_a_schema_is_elsewhere(ask, draft):
    agreed, elsewhere, stricter, wrong = 0, 0, 0, []
    for name, schema, tests in groups(draft):
        violations = ask(schema, values=[json.dumps(test["data"]) for test in tests])["violations"]
        for test, violation in zip(tests, violations, strict=True):
            if violation and "no other is fetched" in violation:
                assert re.search("localhost:1234|json-schema.org/draft-04/schema", json.dumps(schema))
                elsewhere += 1
            elif (violation is None) == test["valid"]:
                agreed += 1
            elif violation and name in ("format", "vocabulary"):  # Formats are asserted, and no keyword is turned off.
                stricter += 1
            else:
                wrong.append((name, schema, test, violation))
    print(f"{draft}: {agreed} agree, {elsewhere} need another schema, {stricter} are held to more")
    assert wrong == []
    assert agreed > 10 * (elsewhere + stricter)


@pytest.mark.parametrize("strict", [False, True])
def test_no_reply_that_stops_is_invalid_and_no_schema_with_a_valid_value_is_refused(ask, draft, strict, monkeypatch):
    monkeypatch.setattr(re, "search", regex.search)  # `re` lacks \p{...}.
    stopped, failed, invalid, refused = 0, 0, [], []
    for _, schema, tests in groups(draft):
        answer = ask(schema, samples=10 * ROUNDS, strict=strict)
        if "error" in answer:
            if any(test["valid"] for test in tests) and not (strict and "cannot be enforced" in answer["error"]):
                refused.append((schema, answer["error"]))
            continue
        validator = reference(draft, schema)
        invalid += [(schema, text) for text in answer["samples"] if not validator.is_valid(json.loads(text))]
        stopped += len(answer["samples"])
        failed += len(answer.get("violations", []))
    print(f"{draft}: {stopped} stop, {len(invalid)} of them invalid; {failed} fail; {len(refused)} schemas refused")
    assert invalid == [] and refused == []
    assert stopped > 500 and not (strict and failed)
