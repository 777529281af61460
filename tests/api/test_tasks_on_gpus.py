"""Embeddings, reranking and adapters on emulated CUDA, and on Vulkan."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from adapters import BOTH, error_against_merged
from harness import COMPLETIONS, EMULATED, MODELS, Server, token_ids
from pooling import POOLING, REFERENCES, TEXTS, cosines, embed, scores

PORTABLE = ("--device", "cuda", "--numerics", "portable")
DEVICES = {"native": ("--device", "cuda"), "vulkan": ("--device", "vulkan")}
SMALL = ("--cache-memory", "4MiB", "--max-num-seqs", 4)


def on_gpu(model, *flags):
    return Server(model, *flags, *SMALL, program=(EMULATED,))


@pytest.mark.parametrize("name", ["bert", "xlm_roberta_reranker", "qwen3_embedder"])
def test_portable_cuda_pools_to_the_cpus_bits(name):
    ask = scores if "reranker" in name else embed
    with Server(POOLING / name) as cpu, on_gpu(POOLING / name, *PORTABLE) as gpu:
        assert ask(gpu, TEXTS[:3]) == ask(cpu, TEXTS[:3])


@pytest.mark.parametrize("device", DEVICES)
def test_native_embeddings_are_close_and_the_same_in_any_batch(device):
    with on_gpu(POOLING / "bert", *DEVICES[device]) as server:
        together = embed(server, TEXTS)
        assert cosines(together, REFERENCES["bert"][: len(TEXTS)]).min() > 0.9999
        assert [embed(server, text)[0] for text in TEXTS] == together


def test_an_encoder_runs_within_any_gpu_memory():
    command = [EMULATED, "plan", POOLING / "bert", *PORTABLE, *SMALL, "--json"]
    plan = json.loads(subprocess.check_output(list(map(str, command))))
    with Server(POOLING / "bert") as cpu:
        expected = embed(cpu, TEXTS[:2])
    for lacking in (1024, 20_000, 50_000):
        with on_gpu(POOLING / "bert", *PORTABLE, "--gpu-memory", plan["least_gpu_memory"] - lacking) as server:
            assert embed(server, TEXTS[:2]) == expected


@pytest.mark.parametrize("device", ["portable", *DEVICES])
def test_adapters_mix_in_a_batch(device):
    requests = [
        {"model": name, "prompt": token_ids(12, at), "max_tokens": 4} for at, name in enumerate(["all", "", "small"])
    ]
    flags = [*DEVICES.get(device, PORTABLE), *BOTH, "--disable-prefix-cache"]
    with on_gpu(MODELS / "llama", *flags) as server, ThreadPoolExecutor(3) as clients:
        alone = [server.sample(COMPLETIONS, **request) for request in requests]
        assert list(clients.map(lambda request: server.sample(COMPLETIONS, **request), requests)) == alone
        assert error_against_merged(server, "llama", "all") < (0.02 if device == "portable" else 0.15)
    if device == "portable":
        with Server(MODELS / "llama", *BOTH) as cpu:
            assert [cpu.sample(COMPLETIONS, **request) for request in requests] == alone


def test_models_that_fit_a_gpu_together_stay_on_it():
    with Server(MODELS / "llama", MODELS / "qwen3", POOLING / "bert", *PORTABLE, program=(EMULATED,)) as server:
        for name in ("llama", "qwen3"):
            server.sample(model=str(MODELS / name), prompt=[5], max_tokens=1)
        assert np.isfinite(embed(server, "a")).all()
        assert all(model["size_vram"] == model["size"] for model in server.http.get("/api/ps").json()["models"])
        assert len(server.stats()["models"]) == 3
