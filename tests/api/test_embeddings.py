"""Embeddings and reranking, on tiny models."""

import base64
import json
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from harness import CHAT, COMPLETIONS, HELLO, Server, encode_request, error_of, run, wait_for
from pooling import (
    EMBEDDINGS,
    LONG_TEXT,
    POOLING,
    QUERY,
    REFERENCES,
    RERANK,
    TEXTS,
    cosines,
    embed,
    reference_embeddings,
    reference_logits,
    scores,
    with_pooling,
)

EMBEDDERS = ["bert", "xlm_roberta", "qwen3_embedder"]
RERANKERS = ["bert_reranker", "xlm_roberta_reranker", "qwen3_reranker"]

# Keys and values are rounded to 16 bits.
TOLERANCE = 0.004


@pytest.fixture(scope="module")
def embedder():
    with Server(POOLING / "bert") as server:
        yield server


@pytest.fixture(scope="module")
def reranker():
    with Server(POOLING / "bert_reranker") as server:
        yield server


def mixed_texts(count):
    words, chance = LONG_TEXT.split(), random.Random(count)
    return [" ".join(chance.sample(words, chance.randint(1, 12))) for _ in range(count)]


@pytest.mark.parametrize("name", [*EMBEDDERS, "xlm_roberta_dense"])
def test_embeddings_are_those_of_sentence_transformers(name):
    with Server(POOLING / name) as server:
        np.testing.assert_allclose(reference_embeddings(server), REFERENCES[name], atol=TOLERANCE / 4)


@pytest.mark.parametrize("name", EMBEDDERS)
def test_a_gguf_file_embeds_alike(name):
    with Server(POOLING / f"{name}.gguf", "--max-context", 96 if name == "bert" else 512) as server:
        np.testing.assert_allclose(reference_embeddings(server), REFERENCES[name], atol=TOLERANCE / 4)


@pytest.mark.parametrize(
    "case",
    ["bert/cls", "bert/lasttoken", "bert/max", "bert/mean_sqrt_len_tokens", "bert/weightedmean", "qwen3_embedder/mean"],
)
def test_pooling_is_as_the_models_files_say(case, tmp_path):
    name, mode = case.split("/")
    with Server(with_pooling(name, tmp_path / "model", mode), "--prefill-step-size", 20) as server:
        np.testing.assert_allclose(reference_embeddings(server), REFERENCES[case], atol=TOLERANCE, rtol=TOLERANCE)


def test_a_named_prompt_goes_first_and_may_be_left_out_of_the_mean(embedder, tmp_path):
    found = reference_embeddings(embedder, prompt_name="query")
    np.testing.assert_allclose(found, REFERENCES["bert/prompt"], atol=TOLERANCE / 4)
    with Server(with_pooling("bert", tmp_path / "model", "mean", include_prompt=False)) as server:
        found = reference_embeddings(server, prompt_name="query")
    np.testing.assert_allclose(found, REFERENCES["bert/unpooled_prompt"], atol=TOLERANCE)


@pytest.mark.parametrize("file", [*RERANKERS, "xlm_roberta_reranker.gguf", "qwen3_reranker.gguf"])
def test_scores_are_the_sigmoids_of_the_references_logits(file):
    expected = REFERENCES[file.removesuffix(".gguf")]
    with Server(POOLING / file) as server:
        np.testing.assert_allclose(reference_logits(server, len(expected)), expected, atol=TOLERANCE)


@pytest.mark.parametrize("name", EMBEDDERS + RERANKERS)
def test_a_text_gives_the_same_bits_alone_and_in_any_batch(name):
    ask = embed if name in EMBEDDERS else scores
    texts = mixed_texts(150)
    with Server(POOLING / name, "--disable-prefix-cache") as server:
        alone = [ask(server, [text], truncate=True)[0] for text in texts]
    for flags in [("--threads", 3), ("--prefill-step-size", 7, "--max-num-seqs", 3)]:
        with Server(POOLING / name, *flags) as server, ThreadPoolExecutor(3) as clients:
            batches = [texts, texts[::-1], texts[40:90]]
            found = list(clients.map(lambda batch, server=server: ask(server, batch, truncate=True), batches))
            assert found == [alone, alone[::-1], alone[40:90]]
            server.wait_until_idle()


def test_texts_share_steps_and_none_is_padded():
    with Server(POOLING / "bert") as server:
        usage = server.post(EMBEDDINGS, input=mixed_texts(300), truncate=True)["usage"]
        assert server.stats()["computed_tokens"] == usage["prompt_tokens"] == usage["total_tokens"]
        assert server.stats()["steps"] < 150


def test_a_decoder_reuses_the_query_for_each_document():
    with Server(POOLING / "qwen3_reranker") as server:
        cold = scores(server, TEXTS[1:2], cache_salt="apart")
        scores(server, TEXTS[:1])
        warm = server.post(RERANK, query=QUERY, documents=TEXTS[1:2])
        assert warm["usage"]["prompt_tokens_details"]["cached_tokens"] > 200
        assert [warm["results"][0]["relevance_score"]] == cold
        assert scores(server, TEXTS[1:2], instruction="Find poems") != cold


def test_quantised_weights_stay_close():
    with Server(POOLING / "qwen3_embedder", "--quantize", "q8_0") as server:
        assert 0.998 < cosines(reference_embeddings(server), REFERENCES["qwen3_embedder"]).min() < 1


def test_flags_for_generation_change_no_embedding(embedder, tmp_path):
    flags = [
        "--kv-bits",
        4,
        "--max-kv-size",
        16,
        "--cache-memory",
        "1KiB",
        "--max-context",
        4096,
        "--cache-dir",
        tmp_path,
    ]
    with Server(POOLING / "bert", *flags) as server:
        assert reference_embeddings(server) == reference_embeddings(embedder)


def test_the_official_client_gets_floats_from_base64(embedder):
    reply = embedder.openai.embeddings.create(model="any", input=TEXTS)
    assert [one.index for one in reply.data] == list(range(len(TEXTS)))
    assert np.array_equal(np.float32([one.embedding for one in reply.data]), np.float32(embed(embedder, TEXTS)))
    [encoded] = embed(embedder, TEXTS[0], encoding_format="base64")
    assert np.array_equal(np.frombuffer(base64.b64decode(encoded), "<f4"), np.float32(reply.data[0].embedding))


def test_token_ids_stand_for_their_text(embedder):
    tokens = [embedder.post("/tokenize", prompt=text)["tokens"] for text in TEXTS]
    assert embed(embedder, tokens) == embed(embedder, TEXTS)
    assert embed(embedder, tokens[1]) == embed(embedder, TEXTS[1])


def test_a_control_token_that_a_text_spells_stays_text(embedder):
    assert embed(embedder, "a [SEP] b") == embed(embedder, "a [ sep ] b")


def test_dimensions_keeps_the_first_and_their_length_is_one(embedder):
    [whole], [short] = embed(embedder, TEXTS[1]), embed(embedder, TEXTS[1], dimensions=10)
    np.testing.assert_allclose(short, whole[:10] / np.linalg.norm(whole[:10]), rtol=1e-6)
    assert embed(embedder, TEXTS[1], dimensions=48) == [whole]


def test_a_long_text_is_refused_unless_it_may_be_cut(embedder, reranker):
    error = error_of(embedder.http.post(EMBEDDINGS, json={"input": ["a", LONG_TEXT]}), 400)
    assert (error["param"], error["code"]) == ("input[1]", "context_length_exceeded")
    assert "maximum context length is 96 tokens" in error["message"]
    assert embedder.post(EMBEDDINGS, input="a " * 94)["usage"]["prompt_tokens"] == 96
    for most, tokens in [(-1, 96), (20, 20), (500, 96)]:
        assert (
            embedder.post(EMBEDDINGS, input=LONG_TEXT, truncate_prompt_tokens=most)["usage"]["prompt_tokens"] == tokens
        )
    huge = LONG_TEXT * 400
    assert error_of(embedder.http.post(EMBEDDINGS, json={"input": huge}), 400)["param"] == "input"
    assert embed(embedder, huge, truncate=True) == embed(embedder, LONG_TEXT, truncate=True)

    body = {"query": QUERY, "documents": ["a", LONG_TEXT]}
    assert error_of(reranker.http.post(RERANK, json=body), 400)["param"] == "documents[1]"
    assert scores(reranker, ["a b c d e"], max_tokens_per_doc=2) == scores(reranker, ["a b"])


@pytest.mark.parametrize("path", ["/v1/rerank", "/v2/rerank", "/rerank"])
def test_results_come_best_first(reranker, path):
    documents = [*TEXTS[:2], {"text": TEXTS[2]}]
    results = reranker.post(path, query=QUERY, documents=documents, top_n=2, return_documents=True)["results"]
    best = sorted(zip(scores(reranker, TEXTS[:3]), range(3), strict=True), reverse=True)[:2]
    assert results == [{"index": at, "relevance_score": score, "document": {"text": TEXTS[at]}} for score, at in best]
    assert reranker.post(path, query=QUERY, documents=[])["results"] == []


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({}, "input"),
        ({"input": []}, "input"),
        ({"input": ["a", 5]}, "input[1]"),
        ({"input": [[5], []]}, "input[1]"),
        ({"input": [100000]}, "input"),
        ({"input": ["a"] * 2049}, "input"),
        ({"input": "a", "dimensions": 49}, "dimensions"),
        ({"input": "a", "dimensions": 0}, "dimensions"),
        ({"input": "a", "encoding_format": "int8"}, "encoding_format"),
        ({"input": "a", "prompt_name": "poem"}, "prompt_name"),
        ({"input": "a", "truncate": True, "truncation_side": "left"}, "truncation_side"),
    ],
)
def test_a_bad_request_names_its_field(embedder, body, field):
    assert error_of(embedder.http.post(EMBEDDINGS, json=body), 400)["param"] == field


def test_a_model_is_asked_only_for_what_it_is_for(embedder, reranker, tiny):
    for server, path, body, kind in [
        (embedder, CHAT, {"messages": HELLO}, "is an embedding model"),
        (embedder, COMPLETIONS, {"prompt": "a"}, "is an embedding model"),
        (embedder, RERANK, {"query": "a", "documents": ["b"]}, "needs a reranker"),
        (reranker, EMBEDDINGS, {"input": "a"}, "is a reranker"),
        (tiny, EMBEDDINGS, {"input": "a"}, "needs an embedding model"),
    ]:
        error = error_of(server.http.post(path, json=body), 400)
        assert error["param"] == "model"
        assert kind in error["message"]
    for command in [("generate", "--prompt", "a"), ("generate", "--raw", "--prompt", "a"), ("verify",), ("bench",)]:
        assert "embeds, and does not generate" in run(*command, POOLING / "bert").stderr
    assert run("plan", POOLING / "bert").returncode == 0


def test_large_requests_fit_a_small_queue_and_end_with_their_client():
    with Server(POOLING / "bert", "--max-num-seqs", 2, "--max-queue", 1) as server:
        assert len(embed(server, ["a"] * 2048)) == 2048
        before = server.stats()["computed_tokens"]
        with server.connect() as connection:
            connection.send(encode_request(EMBEDDINGS, {"input": ["a " * 90] * 2048}))
            wait_for(lambda: server.stats()["computed_tokens"] > before)
        server.wait_until_idle()
        wait_for(lambda: server.metric("quire_buffered_bytes") == 0)


def test_a_batch_file_may_hold_embeddings(embedder, tmp_path):
    (tmp_path / "in.jsonl").write_text(json.dumps({"url": EMBEDDINGS, "body": {"input": TEXTS}}))
    row = json.loads(run("generate", POOLING / "bert", "--input", tmp_path / "in.jsonl").stdout)
    assert [one["embedding"] for one in row["response"]["body"]["data"]] == embed(embedder, TEXTS)


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("modules.json", '[{"type": "x.Transformer", "path": ""}, {"type": "x.Pooling", "path": "../.."}]', "path"),
        ("1_Pooling/config.json", '{"pooling_mode": ["cls", "mean"]}', "pooling_mode"),
        ("config_sentence_transformers.json", '{"default_prompt_name": "poem"}', "default_prompt_name"),
    ],
)
def test_files_that_cannot_be_followed_are_refused(file, content, cause, tmp_path):
    folder = shutil.copytree(POOLING / "bert", tmp_path / "model")
    (folder / file).write_text(content)
    failed = run("serve", folder, "--port", 0)
    assert failed.returncode == 1
    assert file in failed.stderr
    assert cause in failed.stderr
