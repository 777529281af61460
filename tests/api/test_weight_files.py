"""Weights that are read from their file while the server runs, whatever happens to that file."""

import json
import os
import shutil
import subprocess

import anthropic
import openai
import pytest

from cluster import flushed
from dialects import MESSAGES, RESPONSES, Chat, Messages, events_of
from harness import (
    BINARY,
    CHAT,
    COMPLETIONS,
    ENDLESS,
    HELLO,
    MODELS,
    PATIENCE,
    Server,
    copy_model,
    environment,
    error_of,
    pull,
    token_ids,
    wait_for,
)

MODEL = "qwen3_5_moe"  # It has experts, and recurrent layers.
STREAMING = ("--weight-memory", "1KiB")
PROMPTS = [token_ids(70, seed) for seed in (1, 2)]


@pytest.fixture(scope="module")
def expected():
    """The cold replies to the prompts, with all weights in memory."""
    with Server(MODELS / MODEL, "--disable-prefix-cache") as server:
        return [server.sample(prompt=prompt)[0] for prompt in PROMPTS]


@pytest.fixture
def weights(tmp_path):
    folder = copy_model(MODEL, tmp_path / "model", config={"max_position_embeddings": 131072})
    return folder / "model.safetensors"


def cut(file):
    os.truncate(file, file.stat().st_size // 2)


def overwrite(file):
    half = file.stat().st_size // 2
    with file.open("r+b") as opened:
        opened.seek(half)
        opened.write(bytes(half))


def overwrite_and_put_the_time_back(file):
    before = file.stat()
    overwrite(file)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def rename(file):
    file.rename(file.with_name("moved"))


def replace(file):
    file.with_name("new").write_bytes(b"another model")
    file.with_name("new").rename(file)


@pytest.mark.parametrize(
    ("spoil", "word"), [(cut, "cut"), (overwrite, "changed"), (overwrite_and_put_the_time_back, "changed")]
)
def test_a_file_that_changes_fails_requests_and_the_health_check(weights, expected, spoil, word):
    with Server(weights.parent, *STREAMING) as server:
        assert server.sample(prompt=PROMPTS[0])[0] == expected[0]
        spoil(weights)
        for prompt in PROMPTS * 5:
            error = error_of(server.http.post(COMPLETIONS, json={"prompt": prompt}), 500)
            assert f"{weights.name} has been {word}" in error["message"]
        assert "file has changed" in error_of(server.http.get("/health"), 503)["message"]
        server.wait_until_idle()
        assert server.stats()["failed_steps"] == server.metric("quire_failed_steps_total") == 10
        wait_for(lambda: server.log().count(f"{COMPLETIONS} 500") == 10)
        assert 1 <= server.log().count("a step has failed") < 10


def test_the_models_file_is_watched_beside_a_draft_models(weights):
    with Server(weights.parent, *STREAMING, "--draft-model", MODELS / "llama") as server:
        server.sample(prompt=PROMPTS[0])
        overwrite(weights)
        error_of(server.http.post(COMPLETIONS, json={"prompt": PROMPTS[1]}), 500)
        assert "file has changed" in error_of(server.http.get("/health"), 503)["message"]


def test_a_draft_models_file_that_changes_costs_no_reply(weights, expected):
    with Server(MODELS / MODEL, *STREAMING, "--draft-model", weights.parent) as server:
        cut(weights)
        assert [server.sample(prompt=prompt)[0] for prompt in PROMPTS] == expected


@pytest.mark.parametrize("move", [rename, replace, os.unlink])
def test_a_file_that_loses_its_name_still_serves(weights, expected, move):
    with Server(weights.parent, *STREAMING) as server:
        assert server.sample(prompt=PROMPTS[0])[0] == expected[0]
        move(weights)
        before = server.stats()
        assert server.sample(prompt=PROMPTS[1])[0] == expected[1]
        after = server.stats()
        assert after["read_weight_bytes"] == server.metric("quire_weight_read_bytes_total")
        assert after["read_weight_bytes"] > before["read_weight_bytes"]
        assert after["file_expert_uses"] > before["file_expert_uses"]
        assert server.http.get("/health").status_code == 200


def test_every_dialect_gives_the_cause_also_in_mid_stream(weights):
    cause = "has been cut"
    with Server(weights.parent, *STREAMING) as server:
        with server.http.stream("POST", COMPLETIONS, json=ENDLESS | {"stream": True}) as response:
            events = (line for line in response.iter_lines() if line.startswith("data: {"))
            assert "choices" in next(events)
            cut(weights)
            assert cause in json.loads(list(events)[-1].removeprefix("data: "))["error"]["message"]

        for stream in (False, True):
            with pytest.raises(openai.APIError, match=cause):
                Chat(server, stream).user("Hello").reply()
            with pytest.raises(anthropic.APIError, match=cause):
                Messages(server, stream).user("Hello").reply()
        assert server.http.post(MESSAGES, json={"messages": HELLO, "max_tokens": 4}).status_code == 500
        assert cause in error_of(server.http.post(RESPONSES, json={"input": "Hello"}), 500)["message"]
        last = events_of(server.http.post(RESPONSES, json={"input": "Hello", "stream": True}))[-1]
        assert last["type"] == "response.failed"
        assert cause in last["response"]["error"]["message"]


def test_a_failed_step_leaves_nothing_wrong_on_the_disk(weights, expected, tmp_path):
    flags = (*STREAMING, "--cache-dir", tmp_path / "cache")
    good = shutil.copy(weights, tmp_path / "good")
    with Server(weights.parent, *flags) as server:
        server.sample(prompt=PROMPTS[0][:40])
        assert flushed(server).stats()["tiers"]["disk"]["written_bytes"] > 0
        overwrite(weights)
        error_of(server.http.post(COMPLETIONS, json={"prompt": PROMPTS[0]}), 500)
    shutil.copy(good, weights)
    with Server(weights.parent, *flags) as server:
        assert server.sample(prompt=PROMPTS[0]) == (expected[0], 39)


def test_a_batch_file_gets_a_row_with_the_cause(weights, tmp_path):
    requests, results = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    lines = [
        {"custom_id": "short", "url": CHAT, "body": {"messages": HELLO, "max_tokens": 1}},
        {"custom_id": "long", "url": COMPLETIONS, "body": ENDLESS},
    ]
    requests.write_text("".join(json.dumps(line) + "\n" for line in lines))
    command = [BINARY, "generate", weights.parent, *STREAMING, "--threads", "1"]
    command += ["--input", requests, "--output", results]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, env=environment()) as process:
        try:
            wait_for(lambda: results.exists() and results.read_text())
            cut(weights)
            assert process.wait(PATIENCE) >= 0
        finally:
            process.kill()
    short, long = (json.loads(row)["response"] for row in results.read_text().splitlines())
    assert (short["status_code"], long["status_code"]) == (200, 500)
    assert "has been cut" in long["body"]["error"]["message"]


def test_an_idle_server_loads_its_weights_and_then_needs_no_file():
    with Server(pull("HuggingFaceTB/SmolLM2-360M-Instruct"), "--weight-memory", "1GiB") as server:
        wait_for(lambda: "finished loading" in server.log())
        before = server.stats()
        assert (before["steps"], before["loading_weight_bytes"]) == (0, 0)
        assert before["host_weight_bytes"] == before["weight_bytes"]
        server.sample(prompt="Hello", max_tokens=2)
        assert server.stats()["read_weight_bytes"] == before["read_weight_bytes"] > 0
        assert server.log().count("finished loading") == 1
