"""LoRA adapters."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from adapters import ADAPTERS, BOTH, error_against_merged
from cluster import flushed
from harness import CHAT, COMPLETIONS, HELLO, MODELS, ROOT, Server, error_of, run, token_ids

TINY = MODELS / "llama"
PROMPT = token_ids(100, 3)


def changed_adapter(folder, tensors=lambda tensors: tensors, **config):
    shutil.copytree(ADAPTERS / "llama", folder)
    save_file(tensors(load_file(folder / "adapter_model.safetensors")), folder / "adapter_model.safetensors")
    settings = json.loads((folder / "adapter_config.json").read_text())
    (folder / "adapter_config.json").write_text(json.dumps(settings | config))
    return folder


@pytest.mark.parametrize("adapter", sorted(path.name for path in ADAPTERS.iterdir() if path.is_dir()))
def test_an_adapter_agrees_with_the_merged_model_and_changes_no_other_request(adapter):
    model = MODELS / adapter.partition("-")[0]
    with Server(model, "--served-model-name", "base", "--lora", f"tuned={ADAPTERS / adapter}") as server:
        assert error_against_merged(server, adapter, "tuned") < 0.02
        assert error_against_merged(server, adapter, "base") > 0.2
        beside = server.sample(model="base", prompt=PROMPT)
    with Server(model) as server:
        assert server.sample(prompt=PROMPT) == beside


@pytest.mark.parametrize("model", [TINY, ROOT / "tests/fixtures/gguf/llama.gguf"], ids=["safetensors", "gguf"])
def test_peft_mlx_and_gguf_adapters_fit_either_kind_of_model(model, tmp_path):
    (tmp_path / "adapter_config.json").write_text('{"fine_tune_type": "lora", "lora_parameters": {"scale": 2.0}}')
    turned = {
        name.removeprefix("base_model.model.").removesuffix(".weight").lower(): np.ascontiguousarray(tensor.T)
        for name, tensor in load_file(ADAPTERS / "llama/adapter_model.safetensors").items()
    }
    save_file(turned, tmp_path / "adapters.safetensors")
    paths = {"peft": ADAPTERS / "llama", "mlx": tmp_path, "gguf": ADAPTERS / "llama.gguf"}
    with Server(model, *(f"--lora={name}={path}" for name, path in paths.items())) as server:
        for name in paths:
            assert error_against_merged(server, "llama", name) < 0.02


def test_an_adapter_works_over_quantised_weights():
    with Server(TINY, "--quantize", "q8_0", "--served-model-name", "base", *BOTH) as server:
        assert error_against_merged(server, "llama", "all") < error_against_merged(server, "llama", "base") / 8


@pytest.mark.parametrize("flags", [(), ("--quantize", "q4_0", "--kv-bits", 8)])
def test_adapters_mix_in_a_batch_and_each_reply_is_as_it_is_alone(flags):
    requests = [{"model": ["all", "small", ""][at % 3], "prompt": token_ids(20 + at, at // 3)} for at in range(12)]
    with Server(TINY, *BOTH, *flags, "--disable-prefix-cache", "--speculate", "off") as server:
        alone = [server.sample(**request, max_tokens=200)[0] for request in requests]
    with Server(TINY, *BOTH, *flags, "--threads", 2) as server, ThreadPoolExecutor(12) as clients:
        assert [reply for reply, _ in clients.map(lambda one: server.sample(**one, max_tokens=200), requests)] == alone
        assert server.stats()["steps"] < 12 * 200


def test_the_cache_goes_by_an_adapters_content_and_not_by_its_name(tmp_path):
    disk = ("--cache-dir", tmp_path / "cache")
    with Server(TINY, *disk, *BOTH) as server:
        cold = {name: server.sample(model=name, prompt=PROMPT) for name in ("", "all", "small")}
        assert [cached for _, cached in cold.values()] == [0, 0, 0]
        assert server.sample(model="all", prompt=PROMPT) == (cold["all"][0], 99)
        flushed(server)
    stronger = changed_adapter(tmp_path / "stronger", lora_alpha=9)
    with Server(TINY, *disk, "--lora", f"all={stronger}", "--lora", f"renamed={ADAPTERS / 'llama'}") as server:
        assert server.sample(model="all", prompt=PROMPT)[1] == 0
        assert server.sample(model="renamed", prompt=PROMPT) == (cold["all"][0], 99)
    with Server(TINY, *disk) as server:
        assert server.sample(prompt=PROMPT) == (cold[""][0], 99)


def test_adapters_are_listed_and_a_mistyped_one_is_no_model():
    with Server(TINY, "--served-model-name", "base", *BOTH) as server:
        listed = server.http.get("/v1/models").json()["data"]
        assert [(one["id"], one.get("parent")) for one in listed] == [
            ("base", None),
            ("all", "base"),
            ("small", "base"),
        ]
        assert server.post(CHAT, model="small", messages=HELLO, max_tokens=1)["model"] == "small"
        error = error_of(server.http.post(CHAT, json={"model": "smal", "messages": HELLO}), 404)
        assert "base, all, small" in error["message"]


def test_an_adapter_without_a_name_is_the_models_own():
    with Server(TINY, "--adapter-path", ADAPTERS / "llama") as server:
        assert error_against_merged(server, "llama", "any name") < 0.02
        expected = server.post(COMPLETIONS, prompt="Hello", temperature=0, max_tokens=12)["choices"][0]["text"]
    flags = ["--raw", "--prompt", "Hello", "--temperature", 0, "--max-tokens", 12]
    plain, tuned = run("generate", TINY, *flags), run("generate", TINY, *flags, "--lora", f"x={ADAPTERS / 'llama'}")
    assert tuned.stdout.split() == expected.split() != plain.stdout.split()


def with_head(tensors):
    shapes = {"A": (4, 64), "B": (320, 4)}
    return tensors | {f"base_model.model.lm_head.lora_{half}.weight": np.ones(shapes[half], "f4") for half in "AB"}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"use_dora": True}, "use_dora"),
        ({"tensors": lambda tensors: dict(list(tensors.items())[1:])}, "lacks its other half"),
        ({"tensors": lambda tensors: {name: one * np.nan for name, one in tensors.items()}}, "not a finite number"),
        ({"tensors": lambda tensors: {name: np.tile(one, (2, 2)) for name, one in tensors.items()}}, "another model's"),
        ({"tensors": with_head}, "lm_head"),
    ],
)
def test_an_adapter_that_cannot_be_applied_whole_is_refused(change, cause, tmp_path):
    failed = run("serve", TINY, "--port", 0, "--lora", f"x={changed_adapter(tmp_path / 'adapter', **change)}")
    assert failed.returncode == 1
    assert cause in failed.stderr


def test_names_must_differ():
    assert "two adapters the name 'all'" in run("serve", TINY, "--port", 0, *BOTH, *BOTH).stderr
    assert "the model's own name" in run("serve", TINY, "--port", 0, "--served-model-name", "all", *BOTH).stderr
