"""Replies under a schema, from a model with random weights: nothing but the grammar makes them valid."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import CHAT, HELLO, MODELS, Server, copy_model, error_of
from schemas import CASES, INTEGER, is_valid, record


def under(schema, strict=True):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema, "strict": strict}}


def bias_for(server, text, bias):
    return dict.fromkeys(server.post("/tokenize", prompt=text)["tokens"], bias)


def test_hot_samples_of_every_schema_are_valid_whenever_they_stop(tiny):
    # Without a bias, such a model would seldom close a string.
    request = {
        "messages": HELLO,
        "temperature": 1.5,
        "max_tokens": 200,
        "n": 20,
        "logit_bias": bias_for(tiny, '"]}', 4),
    }
    stopped = 0
    for seed, (name, (schema, *_)) in enumerate(CASES.items()):
        choices = tiny.post(CHAT, **request, seed=seed, response_format=under(schema))["choices"]
        texts = [choice["message"]["content"] for choice in choices if choice["finish_reason"] == "stop"]
        assert texts, name
        assert [text for text in texts if not is_valid(schema, text)] == [], name
        stopped += len(texts)
    print(f"{stopped} of {20 * len(CASES)} samples of {len(CASES)} schemas stopped")
    assert len(CASES) >= 50 and stopped >= 800


def test_replies_under_different_schemas_are_exact_together_and_warm(tiny, cold):
    def sample(server, name):
        return server.sample(CHAT, messages=HELLO, max_tokens=40, n=2, response_format=under(CASES[name][0]))

    names = list(CASES)[:8]
    expected = [sample(cold, name)[0] for name in names]
    sample(tiny, names[0])
    with ThreadPoolExecutor(len(names)) as pool:
        replies, cached = zip(*pool.map(lambda name: sample(tiny, name), names), strict=True)
    assert list(replies) == expected
    assert min(cached) > 0


def test_a_model_that_wants_only_white_space_still_ends(tiny):
    request = {"messages": HELLO, "logit_bias": bias_for(tiny, "\n \t", 100), "max_tokens": 400, "seed": 1}
    schema = {"type": "array", "items": {"type": "null"}, "minItems": 3, "maxItems": 3}
    choice = tiny.post(CHAT, **request, response_format=under(schema))["choices"][0]
    assert choice["finish_reason"] == "stop"
    assert is_valid(schema, choice["message"]["content"])


@pytest.mark.parametrize("stream", [False, True])
def test_a_strict_schema_that_cannot_be_enforced_is_a_400(tiny, stream):
    schema = {"type": "object", "properties": {"tags": {"type": "array", "contains": INTEGER}}}
    request = {"messages": HELLO, "max_tokens": 2, "stream": stream}
    error = error_of(tiny.http.post(CHAT, json=request | {"response_format": under(schema)}), 400)
    assert "'contains' at #/properties/tags" in error["message"]
    assert error["param"].startswith("response_format")
    assert tiny.http.post(CHAT, json=request | {"response_format": under(schema, False)}).status_code == 200


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(
    "schema",
    [
        {"type": "array", "uniqueItems": True, "minItems": 3, "items": {"type": ["boolean", "null"]}},
        {
            "type": "array",
            "uniqueItems": True,
            "minItems": 4,
            "maxItems": 4,
            "items": INTEGER | {"minimum": 1, "maximum": 5},
        },
        {"type": "number", "multipleOf": 0.01, "exclusiveMinimum": 0, "exclusiveMaximum": 1},
    ],
)
def test_unique_items_and_decimal_multiples_are_enforced(tiny, schema, strict):
    request = {"messages": HELLO, "temperature": 1.5, "max_tokens": 300, "n": 20, "seed": 1}
    choices = tiny.post(CHAT, **request, response_format=under(schema, strict))["choices"]
    assert {choice["finish_reason"] for choice in choices} == {"stop"}
    assert all(is_valid(schema, choice["message"]["content"]) for choice in choices)


@pytest.mark.parametrize("cases", [300, 3000])
def test_a_discriminated_one_of_with_many_cases_is_accepted(tiny, cases):
    fields = {"done": {"type": "boolean"}, "more": {"type": "null"}}
    schema = {"oneOf": [record(["kind"], **fields, kind={"const": f"case_{number}"}) for number in range(cases)]}
    [choice] = tiny.post(CHAT, messages=HELLO, max_tokens=200, seed=1, response_format=under(schema))["choices"]
    assert choice["finish_reason"] == "stop"
    assert is_valid(schema, choice["message"]["content"])


def test_a_reply_that_no_token_can_go_on_with_is_a_400_and_others_go_on(tmp_path):
    tokenizer = json.loads((MODELS / "llama/tokenizer.json").read_text())
    # A special token never spells a schema's text.
    tilde = tokenizer["added_tokens"][0] | {"id": tokenizer["model"]["vocab"]["~"], "content": "~"}
    model = copy_model("llama", tmp_path / "model", tokenizer={"added_tokens": [*tokenizer["added_tokens"], tilde]})
    request = {"messages": HELLO, "max_tokens": 8, "response_format": under({"const": "a~"})}
    with Server(model) as server:
        assert "cannot go on under its schema" in error_of(server.http.post(CHAT, json=request), 400)["message"]
        assert "cannot go on under its schema" in server.http.post(CHAT, json=request | {"stream": True}).text
        assert server.post(CHAT, messages=HELLO, max_tokens=1)["usage"]["completion_tokens"] == 1
