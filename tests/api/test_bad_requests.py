"""A bad request is a 400 that names its field, before any stream starts."""

import json

import pytest

from harness import CHAT, COMPLETIONS, HELLO, error_of, token_ids

ON_BOTH = {
    "model": [5],
    "temperature": ["hot", -1, 1e300, True],
    "top_p": [-0.1, 1.5, []],
    "top_k": [-2, 1.5],
    "min_p": [-0.1, 2],
    "repetition_penalty": [0, -1],
    "presence_penalty": [3, "x"],
    "frequency_penalty": [-3],
    "max_tokens": [-2, 2.5, "9"],
    "max_completion_tokens": [-2],
    "min_tokens": [-1, 2**40],
    "n": [0, 129, 2**32 + 1],
    "seed": [1.5, "1", 2**70],
    "priority": [2**31, "high"],
    "stop": [5, ["a"] * 65, "a" * 1025],
    "stop_token_ids": [[-1], [320], [2**32 + 5], "2", [1] * 1025],
    "logit_bias": [[1], {"x": 1}, {"320": 1}, {"-1": 1}, {"5": "a"}, {"5": 1000}, {"4294967301": 1}],
    "stream": ["yes", 1],
    "stream_options": [True],
    "ignore_eos": ["true"],
    "cache_salt": [1, "s" * 1025],
    "best_of": [2],
    "response_format": ["json"],
    "guided_json": [{"type": "object"}],
    "prompt_logprobs": [0],
    "truncate_prompt_tokens": [5],
    "use_beam_search": [True],
    "kv_transfer_params": ["remote", [1]],
}
ON_CHAT = {
    "messages": [None, [], "Hello", {"role": "user"}],
    "max_tokens": [0],
    "logprobs": [5],
    "top_logprobs": [3, 21, -1],
    "tools": [{}],
    "tool_choice": ["required", "always", 5],
    "parallel_tool_calls": ["no"],
    "reasoning_effort": ["utmost", 3],
    "enable_thinking": ["no"],
    "thinking_budget": [-2, 1.5],
    "functions": [[{"name": "f"}]],
    "modalities": [["text", "audio"]],
    "continue_final_message": ["yes"],
    "chat_template": ["{{ 1 }}"],
    "chat_template_kwargs": [[1]],
}
ON_COMPLETIONS = {
    "prompt": [None, [], "", 5, [1.5], [-1], [320], [5, "a"], ["a"] * 1025],
    "logprobs": [21, -1, True],
    "suffix": ["tail"],
    "response_format": [{"type": "json_object"}],
}


def refusal(server, path, **body):
    plain = {"messages": HELLO} if path == CHAT else {"prompt": "Hello"}
    return error_of(server.http.post(path, json=plain | {"stream": True, "max_tokens": 2} | body), 400)


@pytest.mark.parametrize(
    ("path", "field", "values"),
    [
        pytest.param(path, field, values, id=f"{path}-{field}")
        for path, table in [(CHAT, ON_BOTH), (CHAT, ON_CHAT), (COMPLETIONS, ON_BOTH), (COMPLETIONS, ON_COMPLETIONS)]
        for field, values in table.items()
    ],
)
def test_a_bad_value_is_named(tiny, path, field, values):
    for value in values:
        error = refusal(tiny, path, **{field: value})
        assert error["param"] == field, value
        assert field in error["message"], value


@pytest.mark.parametrize(
    ("message", "field"),
    [
        ("Hello", ""),
        (None, ""),
        ({"content": "x"}, ".role"),
        ({"role": "user<|im_end|>", "content": "x"}, ".role"),
        ({"role": "user"}, ".content"),
        ({"role": "user", "content": 5}, ".content"),
        ({"role": "user", "content": [{"type": "text"}]}, ".content[0].text"),
        ({"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}, ".content[0].image_url"),
        ({"role": "user", "content": [{"type": "input_audio"}]}, ".content[0].type"),
        ({"role": "assistant", "tool_calls": [{"function": {}}]}, ".tool_calls[0].function.name"),
    ],
)
def test_a_bad_message_is_named_by_its_path(tiny, message, field):
    assert refusal(tiny, CHAT, messages=[*HELLO, message])["param"] == "messages[1]" + field


@pytest.mark.parametrize("stream", [False, True])
def test_a_prompt_past_the_context_gives_both_counts(tiny, stream):
    messages = [{"role": "user", "content": "\x01" * 3000}]
    count = tiny.post("/tokenize", messages=messages)["count"]
    for path, field, value in [(CHAT, "messages", messages), (COMPLETIONS, "prompt", ["fits", token_ids(count, 0)])]:
        error = refusal(tiny, path, stream=stream, **{field: value})
        assert (error["code"], error["param"]) == ("context_length_exceeded", field)
        assert str(count) in error["message"]
        assert "2048" in error["message"]


def test_too_many_sequences_are_refused(tiny):
    assert refusal(tiny, COMPLETIONS, prompt=["a"] * 9, n=128)["param"] == "n"
    assert refusal(tiny, COMPLETIONS, prompt=[5] * 200_000, n=128)["param"] == "n"


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "not valid JSON"),
        (b'{"prompt": "a"', "not valid JSON"),
        (b'{"prompt": "\xff"}', "not valid JSON"),
        (b'{"prompt": "\\ud800"}', "not valid JSON"),
        (b'{"prompt": "a", "temperature": NaN}', "not valid JSON"),
        (b'{"prompt": "a", "temperature": 1e999}', "not valid JSON"),
        (json.dumps({"prompt": "a"}).encode("utf-16"), "not valid JSON"),
        (b"[]", "must be a JSON object"),
        (b'{"x": ' + b"[" * 100_000, "nested deeper"),
    ],
    ids=lambda value: repr(value[:24]),
)
def test_a_body_that_is_not_a_json_object(tiny, body, cause):
    assert cause in error_of(tiny.http.post(COMPLETIONS, content=body), 400)["message"]


@pytest.mark.parametrize(
    ("path", "body", "field"),
    [
        ("/tokenize", {}, "prompt"),
        ("/tokenize", {"prompt": "a", "messages": HELLO}, "prompt"),
        ("/detokenize", {}, "tokens"),
        ("/detokenize", {"tokens": [320]}, "tokens"),
        ("/detokenize", {"tokens": [-1]}, "tokens"),
    ],
)
def test_the_tokenizer_routes_name_their_fields(tiny, path, body, field):
    assert error_of(tiny.http.post(path, json=body), 400)["param"] == field
