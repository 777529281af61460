"""The Python package, as the build lays it out."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import threading

import httpx
import openai
import pytest

from harness import BINARY, CHAT, HELLO, MODELS, PATIENCE, UNDER_ASAN, Server, environment, wait_for
from images import image, noise, user
from pooling import POOLING, TEXTS, embed

if UNDER_ASAN:
    pytest.skip("Python cannot load a library that needs AddressSanitizer", allow_module_level=True)

PACKAGES = BINARY.parent / "python"
sys.path.insert(0, str(PACKAGES))
from quire import LLM, QuireError  # noqa: E402

TINY = MODELS / "llama"
UNBOUNDED = {"max_kv_size": 64, "max_context": 1_000_000, "threads": 1}
SEEDED = {"seed": 1, "max_tokens": 12, "ignore_eos": True}


@pytest.fixture(scope="module")
def llm():
    with LLM(TINY, **UNBOUNDED) as loaded:
        yield loaded


def wait_until_idle(llm):
    wait_for(lambda: not any(map(llm.request("GET", "/v1/cache/stats").get, ("running", "waiting", "used_bytes"))))


def test_a_chat_has_the_servers_bits_and_its_next_turn_hits(llm):
    reply = llm.chat("Hello", logprobs=True, **SEEDED)
    with Server(TINY, "--max-kv-size", 64) as server:
        served = server.post(CHAT, messages=HELLO, logprobs=True, **SEEDED)
    assert (reply.raw["choices"], reply.raw["system_fingerprint"]) == (served["choices"], served["system_fingerprint"])
    history = [*HELLO, reply.message, *HELLO]
    warm, cold = llm.chat(history, **SEEDED), llm.chat(history, cache_salt="cold", **SEEDED)
    assert warm.text == cold.text and warm.usage.cached_tokens >= reply.usage.prompt_tokens
    assert (cold.usage.cached_tokens, cold.usage.cache_miss.reason) == (0, "new")


def test_a_batch_is_in_order_shares_its_steps_and_may_be_longer_than_the_queue():
    questions = [f"Sheet {number}?" for number in range(3000)]
    with LLM(TINY, threads=1) as llm:
        replies = llm.chat_batch(iter(questions), **SEEDED)
        assert llm.request("GET", "/v1/cache/stats")["steps"] < len(questions) * SEEDED["max_tokens"] / 2
        assert [reply.text for reply in replies[::500]] == [llm.chat(one, **SEEDED).text for one in questions[::500]]


def test_a_stream_adds_up_to_the_reply_and_stops_when_it_is_left(llm):
    stream = llm.stream("Hello", **SEEDED)
    assert "".join(delta.text for delta in stream) == llm.chat("Hello", **SEEDED).text
    assert (stream.finish_reason, stream.usage.completion_tokens) == ("length", 12)
    with llm.stream("Hello", ignore_eos=True) as endless:
        next(endless)
    wait_until_idle(llm)
    next(llm.stream("Hello", ignore_eos=True))
    wait_until_idle(llm)


def test_tools_schemas_images_and_completions(llm):
    schema = {
        "type": "object",
        "properties": {"on": {"type": "boolean"}},
        "required": ["on"],
        "additionalProperties": False,
    }
    tools = [{"type": "function", "function": {"name": "switch", "parameters": schema}}]
    (call,) = llm.chat("Go", tools=tools, tool_choice="required", parallel_tool_calls=False, seed=1).tool_calls
    assert call.name == "switch" and list(json.loads(call.arguments)) == ["on"]
    assert llm.complete("Yes or no?", structured_outputs={"choice": ["yes", "no"]}).text in ("yes", "no")
    with LLM(MODELS / "qwen3_vl", threads=1) as seeing:
        one, other = seeing.chat_batch([user(image(noise(64, 64, seed))) for seed in (1, 2)], logprobs=True, **SEEDED)
        assert one.raw["choices"] != other.raw["choices"]


def test_several_models_embed_rerank_and_chat():
    with LLM(TINY, POOLING / "bert", POOLING / "xlm_roberta_reranker") as llm, Server(POOLING / "bert") as server:
        assert llm.embed(TEXTS) == embed(server, TEXTS)
        assert llm.embed(TEXTS[1]) == embed(server, TEXTS)[1]
        assert len(llm.embed(["a"] * 3000)) == 3000
        ranked = llm.rerank("a query", TEXTS)
        assert sorted(index for index, _ in ranked) == list(range(len(TEXTS))) and ranked[0][1] >= ranked[-1][1]
        assert llm.chat("Hello", **SEEDED).usage.completion_tokens == 12


def test_errors_name_their_cause(llm, tmp_path):
    with pytest.raises(QuireError) as raised:
        llm.chat_batch(["Hello", [{"role": "nobody", "content": ""}], "Hello"], max_tokens=2)
    assert (raised.value.status, raised.value.param) == (400, "messages[0].role")
    with pytest.raises(QuireError, match="temperature"):
        next(llm.stream("Hello", temperature=-1))
    with pytest.raises(QuireError, match="'kvbits' is not an option"):
        LLM(TINY, kvbits=8)
    with pytest.raises(QuireError, match=r"config\.json"):
        LLM(tmp_path)
    with LLM(TINY, **UNBOUNDED) as closed:
        stream = closed.stream("Hello", ignore_eos=True)
        next(stream)
    with pytest.raises(QuireError, match="closed"):
        list(stream)
    with pytest.raises(QuireError, match="closed"):
        closed.chat("Hello")


def test_the_sdks_call_it_in_process(llm):
    client = llm.openai()
    asked = {"model": "any", "messages": HELLO, "seed": 1, "max_tokens": 12, "extra_body": {"ignore_eos": True}}
    expected = llm.chat("Hello", **SEEDED).text
    assert client.chat.completions.create(**asked).choices[0].message.content == expected
    assert (
        "".join(part.choices[0].delta.content or "" for part in client.chat.completions.create(stream=True, **asked))
        == expected
    )
    assert [model.id for model in client.models.list()] == [str(TINY)]
    with client.responses.stream(model="any", input="Hello", max_output_tokens=3) as stream:
        response = list(stream)[-1].response
    assert client.responses.retrieve(response.id).output_text == response.output_text
    with pytest.raises(openai.BadRequestError):
        client.chat.completions.create(temperature=-1, **asked)
    with client.chat.completions.create(stream=True, **asked | {"max_tokens": 900_000}) as endless:
        next(endless)
    wait_until_idle(llm)

    async def ask():
        http = openai.DefaultAsyncHttpxClient(transport=llm.transport())
        async with openai.AsyncOpenAI(api_key="none", http_client=http) as own:
            return [
                part.choices[0].delta.content or ""
                async for part in await own.chat.completions.create(stream=True, **asked)
            ]

    assert "".join(asyncio.run(ask())) == expected
    with httpx.Client(transport=llm.transport(), base_url="http://quire") as plain:
        lines = plain.post("/api/chat", json={"messages": HELLO, "options": {"num_predict": 3}}).text.splitlines()
        assert json.loads(lines[-1])["done"]


def test_other_threads_run_while_one_waits_for_a_reply():
    with LLM(TINY, **UNBOUNDED) as llm:
        waiting = threading.Thread(
            target=pytest.raises, args=(QuireError, llm.chat, "Hello"), kwargs={"ignore_eos": True}
        )
        waiting.start()
        wait_for(lambda: llm.request("GET", "/v1/cache/stats")["generated_tokens"] > 1000)
        assert waiting.is_alive()
    waiting.join()


def test_ctrl_c_stops_a_reply_and_the_model_goes_on():
    script = f"""
import threading
from quire import LLM
llm = LLM({str(TINY)!r}, **{UNBOUNDED})
def announce():
    while not llm.request("GET", "/v1/cache/stats")["running"]: pass
    print("running", flush=True)
try:
    threading.Thread(target=announce).start()
    llm.chat("Hello", ignore_eos=True)
except KeyboardInterrupt:
    while llm.request("GET", "/v1/cache/stats")["running"]: pass
    print(llm.chat("Hello", max_tokens=2, ignore_eos=True).finish_reason)
    left_open = llm.stream("Hello", ignore_eos=True)
"""
    with subprocess.Popen(
        [sys.executable, "-c", script],
        stdout=subprocess.PIPE,
        text=True,
        env=environment(PYTHONPATH=str(PACKAGES)),
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as child:
        assert child.stdout.readline() == "running\n"
        os.kill(child.pid, signal.SIGINT)
        assert (child.communicate(timeout=PATIENCE)[0], child.returncode) == ("length\n", 0)
