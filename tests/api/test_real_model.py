"""The official client, on a real model."""

import math
import os

import openai
import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from harness import Server, run

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


@pytest.fixture(scope="module")
def server():
    pulled = run("pull", MODEL, env=dict(os.environ), timeout=600)
    if pulled.returncode != 0:
        pytest.skip(f"{MODEL} cannot be had: {pulled.stderr.strip()}")
    with Server(MODEL, "--threads", "2") as server:
        yield server


def ask(server, **options):
    defaults = {"model": MODEL, "messages": QUESTION, "temperature": 0, "max_tokens": 24}
    return server.openai.chat.completions.create(**(defaults | options))


def test_chat_answers_and_ends_by_itself(server):
    reply = ask(server, max_tokens=32000)
    ChatCompletion.model_validate(reply.to_dict())
    assert "Paris" in reply.choices[0].message.content
    assert "<|im_end|>" not in reply.choices[0].message.content
    assert (reply.model, reply.choices[0].finish_reason) == (MODEL, "stop")
    assert reply.usage.total_tokens == reply.usage.prompt_tokens + reply.usage.completion_tokens


def test_a_stream_says_the_same(server):
    whole = ask(server, logprobs=True)
    *chunks, last = ask(server, logprobs=True, stream=True, stream_options={"include_usage": True})
    for chunk in [*chunks, last]:
        ChatCompletionChunk.model_validate(chunk.to_dict())
    choices = [chunk.choices[0] for chunk in chunks]
    assert choices[0].delta.role == "assistant"
    assert "".join(choice.delta.content or "" for choice in choices) == whole.choices[0].message.content
    assert [entry for choice in choices for entry in choice.logprobs.content] == whole.choices[0].logprobs.content
    assert [choice.finish_reason for choice in choices] == [None] * (len(choices) - 1) + ["stop"]
    assert last.choices == []
    assert last.usage.completion_tokens == whole.usage.completion_tokens
    assert last.usage.prompt_tokens_details.cached_tokens == whole.usage.prompt_tokens - 1


def test_the_clients_stream_helper_rebuilds_the_reply(server):
    with server.openai.chat.completions.stream(model=MODEL, messages=QUESTION, temperature=0, max_tokens=24) as stream:
        assert stream.get_final_completion().choices[0].message.content == ask(server).choices[0].message.content


def test_logprobs_describe_the_text(server):
    choice = ask(server, logprobs=True, top_logprobs=5, max_tokens=5).choices[0]
    assert b"".join(bytes(entry.bytes) for entry in choice.logprobs.content).decode() == choice.message.content
    for entry in choice.logprobs.content:
        values = [other.logprob for other in entry.top_logprobs]
        assert len(values) == 5
        assert values == sorted(values, reverse=True)
        assert (entry.top_logprobs[0].token, values[0]) == (entry.token, entry.logprob)
        assert 0.3 < sum(map(math.exp, values)) < 1.0001


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # The client deprecates completions.
def test_scoring_prefers_the_true_continuation(server):
    prompts = ["The capital of France is Paris", "The capital of France is banana"]
    reply = server.openai.completions.create(model=MODEL, prompt=prompts, echo=True, logprobs=1, max_tokens=0)
    assert [choice.text for choice in reply.choices] == prompts
    true, false = (choice.logprobs.token_logprobs for choice in reply.choices)
    assert true[:5] == false[:5]
    assert true[5] > false[5] + 5


def test_errors_raise_the_clients_own_types(server):
    with pytest.raises(openai.BadRequestError) as raised:
        ask(server, temperature=-1)
    assert raised.value.param == "temperature"
    with pytest.raises(openai.BadRequestError) as raised:
        ask(server, messages=[{"role": "user", "content": "word " * 9000}], stream=True)
    assert raised.value.code == "context_length_exceeded"
    with pytest.raises(openai.NotFoundError):
        server.openai.embeddings.create(model=MODEL, input="text")


def test_the_model_is_listed(server):
    (model,) = server.openai.models.list()
    assert (model.id, model.max_model_len) == (MODEL, 8192)
    assert server.openai.models.retrieve(MODEL) == model
