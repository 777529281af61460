"""The official client, on a real model."""

import json
import math
import statistics

import openai
import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from harness import COMPLETIONS, ROOT, Server, pull

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


@pytest.fixture(scope="module")
def server():
    with Server(pull(MODEL), "--threads", "2") as server:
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
        server.openai.responses.retrieve("resp_0")


def test_the_model_is_listed(server):
    (model,) = server.openai.models.list()
    assert (model.id, model.max_model_len) == (MODEL, 8192)
    assert server.openai.models.retrieve(MODEL) == model


REFERENCE = json.loads((ROOT / "tests/fixtures/smollm2_135m_reference.json").read_text())


def score_reference(server):
    reply = server.post(COMPLETIONS, prompt=REFERENCE["tokens"], echo=True, logprobs=0, max_tokens=0)
    return reply["choices"][0]["logprobs"]["token_logprobs"][1:]


def test_logprobs_are_those_of_transformers(server):
    pairs = zip(score_reference(server), REFERENCE["logprobs"], strict=True)
    errors = [abs(ours - theirs) for ours, theirs in pairs]
    print(f"median error {statistics.median(errors):.5f}, worst {max(errors):.5f}")
    assert statistics.median(errors) < 0.002
    assert max(errors) < 0.1


@pytest.mark.usefixtures("server")
@pytest.mark.parametrize(("flag", "limit"), [("--quantize=q8_0", 0.01), ("--kv-bits=8", 0.001), ("--kv-bits=4", 0.015)])
def test_smaller_formats_cost_little_perplexity(flag, limit):
    with Server(MODEL, "--threads", "2", flag) as smaller:
        rise = math.exp(statistics.mean(REFERENCE["logprobs"]) - statistics.mean(score_reference(smaller))) - 1
    print(f"{flag}: perplexity {rise:+.3%}")
    assert abs(rise) < limit


@pytest.mark.usefixtures("server")
def test_a_batch_and_the_cache_change_no_bit():
    prompts = [REFERENCE["tokens"][: 40 + 37 * at] for at in range(8)]
    with Server(MODEL, "--quantize=q8_0", "--disable-prefix-cache") as cold:
        alone = [cold.sample(prompt=prompt)[0][0]["logprobs"] for prompt in prompts]
    with Server(MODEL, "--quantize=q8_0", "--threads", "3", "--prefill-step-size", "29") as busy:
        together, cached = busy.sample(prompt=prompts)
    assert [choice["logprobs"] for choice in together] == alone
    assert cached >= sum(map(len, prompts[:-1])) - len(prompts)
