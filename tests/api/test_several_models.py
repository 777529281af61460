"""Several models in one process."""

import json
import os
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from prometheus_client.parser import text_string_to_metric_families

from harness import (
    CHAT,
    COMPLETIONS,
    ENDLESS,
    HELLO,
    MODELS,
    PATIENCE,
    Server,
    copy_model,
    encode_request,
    environment,
    error_of,
    run,
    token_ids,
    wait_for,
)
from pooling import EMBEDDINGS, POOLING, QUERY, RERANK, TEXTS, embed

LLAMA, QWEN3, QWEN2 = (str(MODELS / name) for name in ("llama", "qwen3", "qwen2"))
BERT, RERANKER = str(POOLING / "bert"), str(POOLING / "bert_reranker")
PROMPT = token_ids(200, 5)


def room_for(count, *models):
    """The flag that leaves room for the weights of so many of these models."""
    sizes = [json.loads(run("plan", model, "--json").stdout)["weight_bytes"] for model in models]
    assert (count + 1) * min(sizes) > (count + 0.5) * max(sizes)
    return "--weight-memory", int((count + 0.5) * max(sizes))


def loaded(server):
    return [one["id"] for one in server.http.get("/v1/models").json()["data"] if one["loaded"]]


def metric_by_model(server, name):
    families = list(text_string_to_metric_families(server.http.get("/metrics").text))
    assert len({family.name for family in families}) == len(families)
    samples = (sample for family in families for sample in family.samples if sample.name == name)
    return {sample.labels["model_name"]: sample.value for sample in samples}


@pytest.fixture(scope="module")
def alone():
    """The reply of each model to each of some prompts, cold, from a server of its own."""
    replies = {}
    for model in (LLAMA, QWEN3, QWEN2):
        with Server(model, "--disable-prefix-cache") as server:
            for seed in range(6):
                replies[model, seed] = server.sample(prompt=token_ids(200, seed))[0]
    return replies


def test_each_request_gets_its_own_model_which_loads_when_it_is_asked_for(alone):
    with Server(LLAMA, QWEN3, BERT, RERANKER, "--served-model-name", "first") as server:
        assert loaded(server) == ["first"]
        assert server.sample(model=QWEN3, prompt=PROMPT) == (alone[QWEN3, 5], 0)
        assert loaded(server) == ["first", QWEN3]
        for name in (None, "first", "First:latest", LLAMA):
            assert server.sample(model=name, prompt=PROMPT)[0] == alone[LLAMA, 5]
        assert server.post(EMBEDDINGS, input="a")["model"] == BERT
        assert server.post(RERANK, query=QUERY, documents=TEXTS)["model"] == RERANKER
        assert [model.task for model in server.openai.models.list()] == ["generate", "generate", "embed", "rerank"]
        assert server.openai.models.retrieve(BERT).max_model_len == 96
        assert server.http.get("/tokenizer_info", params={"model": BERT}).json()["model_max_length"] == 96


def test_an_unknown_name_is_a_404_that_lists_the_models():
    with Server(LLAMA, QWEN3) as server:
        error = error_of(server.http.post(CHAT, json={"model": "gpt-4", "messages": HELLO}), 404)
        assert (error["param"], error["code"]) == ("model", "model_not_found")
        assert f"{LLAMA}, {QWEN3}" in error["message"]
        body = {"model": "other", "messages": HELLO, "max_tokens": 1}
        assert server.http.post("/v1/messages", json=body).json()["error"]["type"] == "not_found_error"
        assert QWEN3 in server.http.post("/api/chat", json=body).json()["error"]
        with pytest.raises(openai.NotFoundError):
            server.openai.models.retrieve("other")


def test_the_model_that_has_been_idle_longest_makes_room_and_its_chats_come_back_from_disk(alone, tmp_path):
    with Server(LLAMA, QWEN3, QWEN2, *room_for(2, LLAMA, QWEN3, QWEN2), "--cache-dir", tmp_path) as server:
        for model in (QWEN3, LLAMA, QWEN2):
            assert server.sample(model=model, prompt=PROMPT) == (alone[model, 5], 0)
        assert loaded(server) == [LLAMA, QWEN2]
        reply, cached = server.sample(model=QWEN3, prompt=PROMPT)
        assert (reply, cached >= 192) == (alone[QWEN3, 5], True)
        assert loaded(server) == [QWEN3, QWEN2]
        assert metric_by_model(server, "quire_model_loads_total") == {LLAMA: 1, QWEN3: 2, QWEN2: 1}


def test_a_model_loads_beside_running_requests_and_a_busy_one_is_not_cut_off(roomy, alone):
    with Server(roomy, QWEN3, QWEN2, *room_for(2, roomy, QWEN3, QWEN2)) as server, server.connect() as busy:
        busy.send(encode_request(COMPLETIONS, ENDLESS))
        wait_for(lambda: server.stats()["running"])
        for model in (QWEN3, QWEN2, QWEN3):
            assert server.sample(model=model, prompt=PROMPT) == (alone[model, 5], 0)
        assert server.stats()["models"][str(roomy)]["running"] == 1


def test_a_request_waits_until_the_only_other_model_has_finished(roomy, alone):
    with Server(roomy, QWEN3, *room_for(1, roomy, QWEN3)) as server, ThreadPoolExecutor() as clients:
        with server.connect() as busy:
            busy.send(encode_request(COMPLETIONS, ENDLESS))
            wait_for(lambda: server.stats()["running"])
            waiting = clients.submit(server.sample, model=QWEN3, prompt=PROMPT)
            steps = server.stats()["steps"]
            wait_for(lambda: server.stats()["steps"] > steps + 500)
            assert not waiting.done()
        assert waiting.result() == (alone[QWEN3, 5], 0)


def test_shutting_down_answers_a_request_that_waits_for_room(roomy):
    with (
        Server(roomy, QWEN3, *room_for(1, roomy, QWEN3)) as server,
        server.connect() as busy,
        server.connect() as other,
    ):
        busy.send(encode_request(COMPLETIONS, ENDLESS))
        wait_for(lambda: server.stats()["running"])
        other.send(encode_request(COMPLETIONS, {"model": QWEN3, "prompt": "a"}))
        steps = server.stats()["steps"]
        wait_for(lambda: server.stats()["steps"] > steps + 200)
        server.process.terminate()
        assert other.read_response().status_code == 503
        assert server.process.wait(PATIENCE) == 0


def test_clients_switch_among_models_that_do_not_all_fit(alone, tmp_path):
    flags = [*room_for(1, LLAMA, QWEN3, QWEN2), "--cache-dir", tmp_path, "--threads", 2, "--cache-memory", "12MiB"]
    with Server(LLAMA, QWEN3, QWEN2, BERT, *flags) as server, ThreadPoolExecutor(8) as clients:
        embedding = embed(server, TEXTS)

        def client(number):
            chance, hits = random.Random(number), 0
            for _ in range(12):
                model, seed = chance.choice(list(alone))
                reply, cached = server.sample(model=model, prompt=token_ids(200, seed))
                assert reply == alone[model, seed]
                assert chance.random() > 0.2 or embed(server, TEXTS) == embedding
                assert server.stats()["total_bytes"] <= 16 << 20
                hits += cached > 0
            return hits

        assert sum(clients.map(client, range(8))) > 0
        assert sum(metric_by_model(server, "quire_model_loads_total").values()) > 6


@pytest.mark.parametrize("when", ["before the start", "later"])
def test_a_model_that_fails_to_load_fails_only_its_own_requests_until_it_is_mended(when, alone, tmp_path):
    weights = copy_model("qwen3", tmp_path / "model") / "model.safetensors"
    broken = str(weights.parent)
    if when == "before the start":
        os.truncate(weights, 5000)
    with Server(*([LLAMA, broken] if when == "later" else [broken, LLAMA])) as server:
        os.truncate(weights, 5000)
        error = error_of(server.http.post(CHAT, json={"model": broken, "messages": HELLO}), 500)
        assert "model.safetensors" in error["message"]
        assert server.sample(model=LLAMA, prompt=PROMPT)[0] == alone[LLAMA, 5]
        assert server.http.get("/health").status_code == 200
        shutil.copy(MODELS / "qwen3/model.safetensors", weights)
        assert server.sample(model=broken, prompt=PROMPT)[0] == alone[QWEN3, 5]
        assert metric_by_model(server, "quire_model_failed_loads_total")[broken] >= 1


def test_metrics_and_statistics_are_by_model():
    with Server(LLAMA, QWEN3, "--cache-memory", "8MiB") as server:
        server.sample(model=LLAMA, prompt=PROMPT[:10])
        server.sample(model=QWEN3, prompt=PROMPT)
        error_of(server.http.post(CHAT, json={"model": QWEN3}), 400)
        assert metric_by_model(server, "vllm:prompt_tokens_total") == {LLAMA: 10, QWEN3: 200}
        assert metric_by_model(server, "vllm:time_to_first_token_seconds_count") == {LLAMA: 1, QWEN3: 1}
        assert f'model_name="{QWEN3}",route="{CHAT}",status="400"' in server.http.get("/metrics").text
        stats = server.stats()
        assert (stats["prompt_tokens"], stats["total_bytes"]) == (210, 8 << 20)
        assert {name: one["prompt_tokens"] for name, one in stats["models"].items()} == {LLAMA: 10, QWEN3: 200}
        for path in ("/v1/cache/stats", "/v1/cache/view"):
            assert server.http.get(path, params={"model": QWEN3}).json()["prompt_tokens"] == 200


def test_deleting_the_cache_reaches_models_that_are_not_loaded(alone, tmp_path):
    with Server(LLAMA, QWEN3, *room_for(1, LLAMA, QWEN3), "--cache-dir", tmp_path) as server:
        for model in (QWEN3, LLAMA):
            server.sample(model=model, prompt=PROMPT)
        assert server.http.delete("/v1/cache").status_code == 200
        for model in (LLAMA, QWEN3):
            assert server.sample(model=model, prompt=PROMPT) == (alone[model, 5], 0)
    with Server(BERT, QWEN3, "--cache-dir", tmp_path) as server:
        assert server.http.delete("/v1/cache").status_code == 200
        assert server.sample(model=QWEN3, prompt=PROMPT)[1] == 0


def test_max_context_is_a_ceiling_for_each(roomy):
    with Server(roomy, QWEN3, BERT, "--max-context", 4096) as server:
        server.sample(model=QWEN3, prompt="a")
        assert [model.max_model_len for model in server.openai.models.list()] == [4096, 2048, 96]


def test_downloaded_models_are_offered_and_no_request_starts_a_download(alone, tmp_path):
    for name, source in [("one", QWEN3), ("two", QWEN2), ("bert", BERT)]:
        repository = tmp_path / f"models--org--{name}"
        shutil.copytree(source, repository / "snapshots" / ("a" * 40))
        (repository / "refs").mkdir()
        (repository / "refs/main").write_text("a" * 40)
    env = environment(HF_HUB_CACHE=str(tmp_path))
    with Server(LLAMA, "--downloaded", env=env) as server:
        assert [model.id for model in server.openai.models.list()] == [LLAMA, "org/bert", "org/one", "org/two"]
        assert server.sample(model="org/two", prompt=PROMPT)[0] == alone[QWEN2, 5]
        error_of(server.http.post(CHAT, json={"model": "org/three", "messages": HELLO}), 404)
    with Server("--downloaded", "--cache-memory", "8MiB", env=env) as server:
        assert loaded(server) == []
        assert server.sample(prompt=PROMPT)[0] == alone[QWEN3, 5]


def test_a_config_file_may_list_models(tmp_path):
    (tmp_path / "quire.toml").write_text(f"model = {json.dumps([LLAMA, BERT])}")
    with Server(f"--config={tmp_path / 'quire.toml'}") as server:
        assert [model.id for model in server.openai.models.list()] == [LLAMA, BERT]


def test_a_name_that_is_missing_or_given_twice_stops_the_start(tmp_path):
    assert "given twice" in run("serve", LLAMA, QWEN3, QWEN3, "--port", 0).stderr
    assert run("serve", LLAMA, tmp_path / "absent", "--port", 0).returncode == 1
    stray = run("serve", LLAMA, "--api-key", "first", "second/secret", "--port", 0)
    assert stray.returncode == 2
    assert "secret" not in stray.stderr
