"""Ollama's API. Its own client runs in tests/clients."""

import base64
import json
import uuid

import numpy as np
import pytest

from dialects import tool
from harness import CHAT, COMPLETIONS, HELLO, MODELS, Server
from images import image, noise, png, user
from pooling import LONG_TEXT, POOLING, TEXTS, embed, with_pooling
from scripted import hermes_call, think

TOOLS = [{"type": "function", "function": tool("open", door={"type": "string"})}]
OPTIONS = {"seed": 3, "temperature": 0.8, "top_k": 20, "repeat_penalty": 1.1, "num_predict": 12, "num_ctx": 64}
SAME = {"seed": 3, "temperature": 0.8, "top_k": 20, "repetition_penalty": 1.1, "max_tokens": 12}


def lines_of(server, path, **body):
    response = server.http.post(path, json=body)
    assert response.headers["content-type"] == "application/x-ndjson", response.text
    lines = [json.loads(line) for line in response.text.removesuffix("\n").split("\n")]
    assert [line["done"] for line in lines] == [False] * (len(lines) - 1) + [True]
    return lines


def error_text(server, path, status=400, **body):
    response = server.http.post(path, json=body)
    assert response.status_code == status, response.text
    [text] = response.json().values()
    return text


def test_a_reply_streams_by_default_and_is_that_of_the_other_dialects(tiny):
    expected = tiny.post(CHAT, messages=HELLO, **SAME)
    text = expected["choices"][0]["message"]["content"]
    lines = lines_of(tiny, "/api/chat", messages=HELLO, options=OPTIONS, keep_alive="5m")
    assert "".join(line["message"]["content"] for line in lines) == text
    last = lines[-1]
    assert (last["model"], last["done_reason"], last["eval_count"]) == ("org/tiny", "length", 12)
    assert last["prompt_eval_count"] == expected["usage"]["prompt_tokens"]
    assert last["total_duration"] >= last["eval_duration"] > 0
    assert (
        "".join(line["response"] for line in lines_of(tiny, "/api/generate", prompt="Hello", options=OPTIONS)) == text
    )
    raw = tiny.post("/api/generate", prompt="Hello", raw=True, stream=False, options=OPTIONS)
    assert raw["response"] == tiny.post(COMPLETIONS, prompt="Hello", **SAME)["choices"][0]["text"]


@pytest.mark.parametrize("stream", [False, True])
def test_thoughts_and_calls_come_apart_and_the_next_turn_is_a_hit(scripted, stream):
    scripted.say(
        think("Hm") + "So\n" + hermes_call("open", {"door": "a\nb"}) + "\n" + hermes_call("open", {"door": "c"})
    )
    body = {"messages": HELLO, "tools": TOOLS, "think": True, "cache_salt": uuid.uuid4().hex}
    lines = lines_of(scripted, "/api/chat", **body) if stream else [scripted.post("/api/chat", **body, stream=False)]
    parts = [line["message"] for line in lines]
    message = {"role": "assistant"} | {
        key: "".join(part.get(key, "") for part in parts) for key in ("thinking", "content")
    }
    calls = [call["function"] for part in parts for call in part.get("tool_calls", [])]
    assert (message["thinking"], message["content"], lines[-1]["done_reason"]) == ("Hm", "So", "stop")
    assert [(call["name"], call["arguments"]) for call in calls] == [
        ("open", {"door": "a\nb"}),
        ("open", {"door": "c"}),
    ]

    scripted.script({})
    results = [{"role": "tool", "tool_name": "open", "content": "ok"}] * 2
    body["messages"] = [*HELLO, message | {"tool_calls": [{"function": call} for call in calls]}, *results]
    body |= {"stream": False, "options": {"seed": 1, "num_predict": 8}, "logprobs": True, "top_logprobs": 2}
    warm, cold = (
        scripted.post("/api/chat", **body),
        scripted.post("/api/chat", **body | {"cache_salt": "cold" + str(stream)}),
    )
    assert warm["prompt_eval_cached_count"] == lines[-1]["prompt_eval_count"] + lines[-1]["eval_count"] - 1
    assert (warm["logprobs"], cold["prompt_eval_cached_count"]) == (cold["logprobs"], 0)


def test_think_false_is_the_switch_of_the_other_dialects(scripted):
    scripted.script({})
    ours = scripted.post("/api/chat", messages=HELLO, think=False, stream=False, options={"num_predict": 1})
    counts = [scripted.post("/tokenize", messages=HELLO, enable_thinking=on)["count"] for on in (False, True)]
    assert ours["prompt_eval_count"] == counts[0] != counts[1]


@pytest.mark.parametrize("body", [{"messages": HELLO}, {"prompt": "Hello"}, {"prompt": "Hello", "raw": True}])
def test_format_binds_the_reply(tiny, body):
    def reply(wanted, tokens):
        path = "/api/chat" if "messages" in body else "/api/generate"
        whole = tiny.post(path, **body, format=wanted, stream=False, options={"seed": 1, "num_predict": tokens})
        return whole.get("response") or whole["message"]["content"]

    schema = {
        "type": "object",
        "properties": {"on": {"type": "boolean"}},
        "required": ["on"],
        "additionalProperties": False,
    }
    assert json.loads(reply(schema, 200))["on"] in (True, False)
    assert reply("json", 3).startswith("{")


def test_images_are_bare_base64():
    file = png(noise(40, 30))
    with Server(MODELS / "qwen3_vl") as server:
        expected = server.post(CHAT, messages=user(image(file), "What?"), **SAME)["choices"][0]["message"]["content"]
        given = {"images": [base64.b64encode(file).decode()]}
        body = {"options": OPTIONS, "stream": False}
        chat = server.post("/api/chat", messages=[{"role": "user", "content": "What?"} | given], **body)
        assert (
            chat["message"]["content"]
            == server.post("/api/generate", prompt="What?", **given, **body)["response"]
            == expected
        )
        assert "images[0]" in error_text(server, "/api/generate", prompt="What?", images=["bm90IGFuIGltYWdl"])
        assert "vision" in server.post("/api/show", model="any")["capabilities"]


def test_embeddings_have_the_length_one_and_are_cut_only_on_request(tmp_path):
    with Server(with_pooling("bert", tmp_path / "model", "mean")) as server:
        plain = np.array(embed(server, TEXTS))
        reply = server.post("/api/embed", input=TEXTS)
        np.testing.assert_allclose(reply["embeddings"], plain / np.linalg.norm(plain, axis=1, keepdims=True), rtol=1e-5)
        assert server.post("/api/embeddings", prompt=TEXTS[0])["embedding"] == list(plain[0])
        assert "'truncate'" in error_text(server, "/api/embed", input=LONG_TEXT)
        assert server.post("/api/embed", input=LONG_TEXT, truncate=True)["prompt_eval_count"] == 96


def test_models_are_listed_shown_and_loaded_by_an_empty_request():
    first, second, bert = map(str, (MODELS / "llama", MODELS / "qwen3", POOLING / "bert"))
    with Server(first, second, bert) as server:

        def names(path):
            return [model["model"] for model in server.http.get(path).json()["models"]]

        shown = server.post("/api/show", model=second)
        assert (shown["capabilities"], shown["model_info"]["qwen3.context_length"]) == (["completion", "tools"], 2048)
        assert server.post("/api/show", name=bert)["capabilities"] == ["embedding"]
        assert (names("/api/tags"), names("/api/ps")) == ([first, second, bert], [first])
        assert server.post("/api/generate", model=second)["done_reason"] == "load"
        assert names("/api/ps") == [first, second]
        assert first in error_text(server, "/api/show", 404, model="other")
        assert tuple(map(int, server.http.get("/api/version").json()["version"].split("."))) >= (0, 6, 4)


def test_errors_are_one_string_that_names_the_field(tiny):
    assert "'options.mirostat'" in error_text(tiny, "/api/chat", messages=HELLO, options={"mirostat": 2})
    assert "'messages[0].role'" in error_text(tiny, "/api/chat", messages=[{"role": "robot"}])
    assert "'format'" in error_text(tiny, "/api/chat", messages=HELLO, format="yaml")
    assert "'context'" in error_text(tiny, "/api/generate", prompt="a", context=[1, 2])
    assert "maximum context length" in error_text(tiny, "/api/generate", prompt="x" * 3000)
    assert "quire pull" in error_text(tiny, "/api/pull", 404, model="any")
