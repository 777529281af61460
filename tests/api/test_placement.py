"""--weight-memory, --gpu-memory and --device cuda:N,N: a model runs within any of them, with the same bits."""

import functools
import json
import re
from pathlib import Path

import pytest

from harness import MODELS, ROOT, Server, run, token_ids
from test_cuda import EMULATED, emulation, run_emulated

DENSE, FLOAT_EXPERTS, QUANTIZED_EXPERTS = MODELS / "llama", MODELS / "qwen3_moe", MODELS / "gpt_oss_mxfp4"
PROMPT = token_ids(40, 1)
KIB = 1024


def reply_and_stats(server: Server):
    """A cold reply, once the cache has been seen to give it again."""
    cold, _ = server.sample(prompt=PROMPT)
    assert server.sample(prompt=PROMPT) == (cold, len(PROMPT) - 1)
    return cold, server.stats()


@functools.cache
def on_cpu(model: Path):
    with Server(model) as server:
        return reply_and_stats(server)[0]


def on_cuda(model, *flags):
    return Server(model, *flags, program=(EMULATED,), env=emulation(devices=2))


def plan(model, *flags):
    planned = run_emulated("plan", model, "--json", *flags, devices=2)
    assert planned.returncode == 0, planned.stderr
    return json.loads(planned.stdout)


@functools.cache
def least_gpu_memory(model, device):
    return plan(model, "--device", device)["least_gpu_memory"]


def gpu_memory_with_some_experts(model):
    for size in range(least_gpu_memory(model, "cuda"), 8 << 20, 24 * KIB):
        [part] = plan(model, "--device", "cuda", "--gpu-memory", size)["placement"]
        if part["gpu_expert_bytes"] != 0:
            assert part["gpu_expert_bytes"] is not None
            return size
    raise AssertionError("no size gives the GPU an expert")


@pytest.mark.parametrize(
    "model", [DENSE, QUANTIZED_EXPERTS, ROOT / "tests/fixtures/gguf/qwen3_moe.gguf"], ids=lambda path: path.name
)
@pytest.mark.parametrize("limit", [0, 60 * KIB])
def test_any_weight_memory_gives_the_same_bits(model, limit):
    with Server(model, "--weight-memory", limit) as server:
        reply, stats = reply_and_stats(server)
        assert re.search(r"cpu: all layers; .* read from the file as needed", server.log())
        assert re.search(r"decode: the bandwidths allow [\d.]+ tokens/s; .* from disk at", server.log())
    assert reply == on_cpu(model)
    assert stats["host_weight_bytes"] <= max(limit, 32 * KIB)  # Vectors are never streamed.
    planned = json.loads(run("plan", model, "--json", "--weight-memory", limit).stdout)
    assert stats["read_weight_bytes"] > 2 * planned["file_weight_bytes"] > 0


def test_quantizing_weights_that_stream_is_exact_and_costs_a_warning(tmp_path):
    (tmp_path / "quire.toml").write_text('weight-memory = "20KiB"\nquantize = "q8_0"\n')
    with Server(DENSE, "--config", tmp_path / "quire.toml") as streamed, Server(DENSE, "--quantize", "q8_0") as whole:
        assert reply_and_stats(streamed)[0] == reply_and_stats(whole)[0]
        assert ("exact but slow" in streamed.log(), "exact but slow" in whole.log()) == (True, False)


def test_a_plan_knows_that_large_awq_matrices_cannot_stream(tmp_path):
    config = json.loads((ROOT / "tests/fixtures/quantized/qwen2_awq/config.json").read_text())
    wide = {"hidden_size": 4096, "intermediate_size": 12288, "num_attention_heads": 32}
    (tmp_path / "config.json").write_text(json.dumps(config | wide))
    for limit, runs in [("10MiB", False), ("1GiB", True)]:
        flags = ("plan", tmp_path, "--weight-memory", limit)
        assert json.loads(run(*flags, "--json").stdout)["runs_on_this_machine"] == runs
        assert ("cannot be read from their files" not in run(*flags).stdout) == runs


def test_a_gpu_without_room_for_a_layer_is_not_used():
    with on_cuda(DENSE, "--device", "cuda", "--gpu-memory", "100KiB") as server:
        assert reply_and_stats(server)[0] == on_cpu(DENSE)
        assert "cuda is not used: --gpu-memory 100 KiB has no room for a layer" in server.log()
        assert "context: 2048 tokens, for up to 64 sequences" in server.log()
    full = run_emulated("generate", DENSE, "--prompt", "Hi", "--max-tokens", 1, "--device", "cuda", memory=200 << 20)
    assert (full.returncode, "cuda is not used" in full.stderr) == (0, True)


def test_a_gpu_limit_without_a_gpu_and_a_cut_that_free_memory_decides_cost_a_warning():
    assert "--gpu-memory has no effect" in run("plan", DENSE, "--gpu-memory", "6GiB").stdout
    native = ("plan", DENSE, "--device", "cuda", "--numerics", "native", "--cache-memory", "20MiB")
    crowded = run_emulated(*native, memory=(256 + 16) << 20).stdout
    limited = run_emulated(*native, "--gpu-memory", "16MiB").stdout
    assert all("the last layers" in text for text in [crowded, limited])
    assert ("free memory has decided" in crowded, "free memory has decided" in limited) == (True, False)


@pytest.mark.parametrize(("device", "parts"), [("cuda", ["cuda", "cpu"]), ("cuda:1,0", ["cuda:1", "cuda:0", "cpu"])])
def test_layers_on_gpus_and_the_cpu_have_the_cpus_bits_by_default(device, parts):
    limit = least_gpu_memory(DENSE, device) - KIB
    flags = ("--device", device, "--gpu-memory", limit, "--weight-memory", "20KiB")
    planned = plan(DENSE, *flags)
    assert ([part["device"] for part in planned["placement"]], planned["numerics"]) == (parts, "portable")
    with on_cuda(DENSE, *flags) as server:
        reply, stats = reply_and_stats(server)
        assert server.metric("quire_device_bytes") <= limit * (len(parts) - 1)
        assert "cpu: the last layers" in server.log()
    assert reply == on_cpu(DENSE)
    assert stats["gpu_weight_bytes"] > 0
    assert stats["read_weight_bytes"] > 0


def test_layers_on_two_gpus_have_the_native_bits_of_one():
    with on_cuda(DENSE, "--device", "cuda:0,1", "--cache-memory", "1MiB") as server:
        expected, _ = reply_and_stats(server)
        assert "cuda:0: all layers" in server.log()
    with on_cuda(DENSE, "--device", "cuda:0,cuda:1", "--gpu-memory", least_gpu_memory(DENSE, "cuda:0,1")) as server:
        assert reply_and_stats(server)[0] == expected
        assert "cuda:1: the last layers" in server.log()


@pytest.mark.parametrize("model", [FLOAT_EXPERTS, QUANTIZED_EXPERTS], ids=lambda path: path.name)
def test_experts_on_the_gpu_and_the_cpu_change_no_bit(model):
    expected = on_cpu(model)
    if model == QUANTIZED_EXPERTS:
        with on_cuda(model, "--device", "cuda", "--cache-memory", "1MiB") as server:
            expected, _ = reply_and_stats(server)
    limit = gpu_memory_with_some_experts(model)
    with on_cuda(model, "--device", "cuda", "--gpu-memory", limit, "--weight-memory", "30KiB") as server:
        reply, stats = reply_and_stats(server)
        assert server.metric("quire_device_bytes") <= limit
        assert "of the most used experts" in server.log()
    assert reply == expected
    assert min(stats[f"{place}_expert_uses"] for place in ["gpu", "host", "file"]) > 0


def test_a_plan_gives_the_speed_that_its_reads_allow():
    planned = json.loads(run("plan", QUANTIZED_EXPERTS, "--json", "--weight-memory", "100KiB").stdout)
    reads = planned["decode"]["reads"]
    assert [read["from"] for read in reads] == ["memory", "disk"]
    seconds = sum(read["bytes"] / read["bytes_per_second"] for read in reads)
    assert planned["decode"]["tokens_per_second"] == pytest.approx(1 / seconds, rel=1e-3)
    assert planned["host_weight_bytes"] + planned["file_weight_bytes"] == planned["weight_bytes"]
    assert (planned["fits_this_machine"], planned["runs_on_this_machine"]) == (False, True)


@pytest.mark.parametrize("limit", [(), ("--weight-memory", "0")])
def test_verify_moves_the_weights(limit):
    verified = run("verify", QUANTIZED_EXPERTS, "--threads", 1, *limit)
    assert verified.returncode == 0, verified.stdout + verified.stderr
    assert re.search(r"^placement +identical .* read from the file", verified.stdout, re.MULTILINE)
