"""One server for a whole application: the RAG example, Ollama's client and LiteLLM, on real models."""

import json
import os
import subprocess
import sys

import numpy as np
import ollama
import pydantic
import pytest

from harness import ROOT, Server, pull

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # Otherwise importing it fetches a price list.
import litellm  # noqa: E402

CHAT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
TEXTS = ["Paris is the capital of France.", "France is governed from Paris.", "Cats sleep a lot."]
GREEDY = {"temperature": 0, "num_predict": 100}
PROVIDERS = {"openai": "/v1", "hosted_vllm": "/v1", "anthropic": "", "ollama_chat": ""}


@pytest.fixture(scope="module")
def server():
    with Server(*map(pull, [CHAT_MODEL, EMBEDDER, RERANKER]), "--threads", 2, "--quantize", "q8_0") as server:
        yield server


@pytest.fixture
def client(server):
    return ollama.Client(server.url, trust_env=False)


def through(provider, model, server):
    return {"model": f"{provider}/{model}", "api_base": server.url + PROVIDERS.get(provider, ""), "api_key": "none"}


def test_the_rag_example_answers_from_the_manual(server):
    question = "Which environment variable holds the secret for disaggregated prefill?"
    command = [sys.executable, ROOT / "examples/rag/ask_the_docs.py", question, "--url", server.url]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    assert "QUIRE_PEER_KEY" in ended.stdout
    assert all(
        stats["prompt_tokens"] > 0 for stats in map(server.stats()["models"].get, [CHAT_MODEL, EMBEDDER, RERANKER])
    )


def test_ollama_chats_generates_and_streams(client):
    whole = client.chat(CHAT_MODEL, QUESTION, options=GREEDY)
    assert "Paris" in whole.message.content
    parts = list(client.chat(CHAT_MODEL, QUESTION, options=GREEDY, stream=True))
    assert ("".join(part.message.content for part in parts), parts[-1].done_reason) == (whole.message.content, "stop")
    assert client.generate(CHAT_MODEL, QUESTION[0]["content"], options=GREEDY).response == whole.message.content


def test_ollama_completes_a_tool_loop_and_gets_a_typed_answer(client):
    def get_weather(city: str) -> str:
        """Get the current weather in a city."""

    class Capital(pydantic.BaseModel):
        city: str

    messages = [{"role": "user", "content": "What is the weather in Paris?"}]
    first = client.chat(CHAT_MODEL, messages, tools=[get_weather], options=GREEDY).message
    assert [call.function.arguments for call in first.tool_calls] == [{"city": "Paris"}]
    messages += [first, {"role": "tool", "tool_name": "get_weather", "content": "It is 17 degrees and sunny."}]
    assert "17" in client.chat(CHAT_MODEL, messages, tools=[get_weather], options=GREEDY).message.content
    answer = client.chat(CHAT_MODEL, QUESTION, format=Capital.model_json_schema(), options=GREEDY)
    assert Capital.model_validate_json(answer.message.content).city.title() == "Paris"


def test_ollama_embeds_and_describes_the_models(client):
    first, alike, other = np.array(client.embed(EMBEDDER, TEXTS).embeddings)
    assert first @ alike > first @ other + 0.5
    assert [model.model for model in client.list().models] == [CHAT_MODEL, EMBEDDER, RERANKER]
    assert EMBEDDER in [model.model for model in client.ps().models]
    assert client.show(EMBEDDER).capabilities == ["embedding"]
    with pytest.raises(ollama.ResponseError, match=CHAT_MODEL) as refusal:
        client.chat("llama3", QUESTION)
    assert refusal.value.status_code == 404


@pytest.mark.parametrize("provider", PROVIDERS)
def test_litellm_chats_and_streams(server, provider):
    request = through(provider, CHAT_MODEL, server) | {"messages": QUESTION, "temperature": 0, "max_tokens": 30}
    text = litellm.completion(**request).choices[0].message.content
    assert "Paris" in text
    assert "".join(chunk.choices[0].delta.content or "" for chunk in litellm.completion(**request, stream=True)) == text


@pytest.mark.parametrize("provider", ["openai", "hosted_vllm", "anthropic"])
def test_litellm_recognises_a_prompt_that_is_too_long(server, provider):
    messages = [{"role": "user", "content": json.dumps(list(range(9000)))}]
    with pytest.raises(litellm.ContextWindowExceededError):
        litellm.completion(**through(provider, CHAT_MODEL, server), messages=messages, max_tokens=1)


def test_litellm_embeds_reranks_and_goes_on_from_a_response(server):
    assert len(litellm.embedding(**through("openai", EMBEDDER, server), input=TEXTS).data[2]["embedding"]) == 384
    for provider in ("cohere", "hosted_vllm"):
        ranked = litellm.rerank(
            **through(provider, RERANKER, server), query=QUESTION[0]["content"], documents=TEXTS[::-1]
        )
        assert ranked.results[0]["index"] == 2
    request = through("openai", CHAT_MODEL, server) | {"temperature": 0, "max_output_tokens": 30}
    first = litellm.responses(**request, input="My cat is called Biscuit.")
    assert (
        "Biscuit"
        in litellm.responses(**request, input="What is my cat called?", previous_response_id=first.id).output_text
    )
