"""Other servers' fields act, or are refused with the name of ours."""

import pytest

from harness import CHAT, COMPLETIONS, HELLO, MODELS, error_of, run
from scripted import think

MESSAGES = "/v1/messages"
RESPONSES = "/v1/responses"
PROMPTS = {
    CHAT: {"messages": HELLO},
    COMPLETIONS: {"prompt": "Hello"},
    MESSAGES: {"messages": HELLO, "max_tokens": 4},
    RESPONSES: {"input": "Hello"},
}


def tokens(server, **fields):
    reply = server.post(COMPLETIONS, **{"prompt": "Hello", "ignore_eos": True, "return_token_ids": True} | fields)
    return [choice["token_ids"] for choice in reply["choices"]]


def test_a_seed_of_minus_one_is_no_seed(tiny):
    assert tokens(tiny, seed=-1) != tokens(tiny, seed=-1)
    assert tokens(tiny, seed=-2) == tokens(tiny, seed=-2)
    command = ["generate", MODELS / "llama", "--prompt", "Hello", "--max-tokens", "30", "--seed", "-1"]
    assert len({run(*command).stdout for _ in range(3)}) > 1


@pytest.mark.parametrize("name", ["max_tokens", "max_completion_tokens", "max_output_tokens", "n_predict"])
def test_a_ceiling_of_minus_one_is_no_ceiling(tiny, name):
    for path in (CHAT, COMPLETIONS, RESPONSES):
        assert tiny.post(path, **PROMPTS[path], ignore_eos=True, **{name: -1})["usage"]["total_tokens"] == 2048


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ({"repeat_penalty": 50}, {"repetition_penalty": 50}),
        ({"repeat_penalty": 50, "repeat_last_n": -1}, {"repetition_penalty": 50}),
        ({"n_predict": 3}, {"max_tokens": 3}),
        ({"max_new_tokens": 3}, {"max_tokens": 3}),
        ({"n_cmpl": 2}, {"n": 2}),
        ({"do_sample": False}, {"temperature": 0}),
        ({"seed": None, "random_seed": 7}, {"seed": 7}),
    ],
)
def test_another_spelling_acts_as_ours(tiny, theirs, ours):
    common = {"seed": 1, "logit_bias": {"50": 8}}
    assert tokens(tiny, **common | theirs) == tokens(tiny, **common | ours) != tokens(tiny, **common)


@pytest.mark.parametrize("path", PROMPTS)
@pytest.mark.parametrize(
    ("field", "value", "ours"),
    [
        ("dry_multiplier", 0.8, "repetition_penalty"),
        ("xtc_probability", 0.5, "top_p"),
        ("n_probs", 3, "top_logprobs"),
        ("regex", "a+", "response_format"),
        ("guided_json", {}, "response_format"),
        ("format", "json", "response_format"),
        ("options", {"temperature": 0}, "temperature"),
        ("repeat_last_n", 64, "repetition_penalty"),
    ],
)
def test_a_field_that_cannot_act_is_refused_with_ours(tiny, path, field, value, ours):
    response = tiny.http.post(path, json=PROMPTS[path] | {"max_tokens": 2, "repeat_penalty": 1.1, field: value})
    assert response.status_code == 400
    assert f"'{field}'" in response.json()["error"]["message"]
    assert ours in response.json()["error"]["message"]


def test_other_servers_defaults_and_unheard_of_fields_change_nothing(tiny):
    idle = {"dry_multiplier": 0, "dry_base": 1.75, "xtc_probability": 0.0, "xtc_threshold": 0.1, "typ_p": 1.0}
    idle |= {"repeat_penalty": 1, "repeat_last_n": 64, "no_stop_trim": False, "cache_prompt": True, "colour": "red"}
    assert tokens(tiny, seed=1, **idle) == tokens(tiny, seed=1)


@pytest.mark.parametrize(
    ("path", "fields", "param"),
    [
        (CHAT, {"system": "Be brief."}, "system"),
        (CHAT, {"messages": [HELLO[0] | {"images": ["AAAA"]}]}, "messages[0].images"),
        (CHAT, {"messages": [*HELLO, {"role": "assistant", "content": "A", "prefix": True}]}, "messages[1].prefix"),
        (COMPLETIONS, {"tools": [{"type": "function", "function": {"name": "f"}}]}, "tools"),
        (RESPONSES, {"logprobs": True}, "logprobs"),
    ],
)
def test_a_field_of_another_route_is_not_dropped(tiny, path, fields, param):
    assert error_of(tiny.http.post(path, json=PROMPTS[path] | {"max_tokens": 2} | fields), 400)["param"] == param


def test_anthropics_output_config_acts_in_a_chat(tiny):
    output = {"effort": "high", "format": {"type": "json_schema", "schema": {"const": 7}}}
    assert tiny.post(CHAT, messages=HELLO, output_config=output)["choices"][0]["message"]["content"].strip() == "7"


def test_a_routes_own_spelling_wins(tiny):
    both = {"max_tokens": 3, "max_output_tokens": 5, "ignore_eos": True}
    assert tiny.post(CHAT, messages=HELLO, **both)["usage"]["completion_tokens"] == 3
    assert tiny.post(RESPONSES, input="Hello", **both)["usage"]["output_tokens"] == 5
    assert tiny.post(RESPONSES, input="Hello", **both | {"max_output_tokens": -1})["usage"]["output_tokens"] == 3


def test_thoughts_can_be_left_out_of_a_reply(scripted):
    scripted.say(think("Hm.") + "Yes.")
    for fields, thoughts in [
        ({}, "Hm."),
        ({"include_reasoning": False}, None),
        ({"reasoning": {"exclude": True}}, None),
    ]:
        message = scripted.post(CHAT, messages=HELLO, **fields)["choices"][0]["message"]
        assert (message.get("reasoning_content"), message["content"]) == (thoughts, "Yes.")
