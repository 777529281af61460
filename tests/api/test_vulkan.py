"""--device vulkan, through the binary."""

import json
import re

import pytest

from cluster import flushed
from harness import (
    BINARY,
    CHAT,
    COMPLETIONS,
    MODELS,
    PATIENCE,
    Server,
    encode_request,
    environment,
    error_of,
    pull,
    run,
    token_ids,
    wait_for,
)

TINY = MODELS / "llama"
VULKAN = ("--device", "vulkan", "--cache-memory", "64MiB")
FAULTY = {"LD_LIBRARY_PATH": str(BINARY.parent / "tests/backend/faulty_vulkan")}
NO_DRIVER = {"VK_DRIVER_FILES": "/dev/null", "VK_ICD_FILENAMES": "/dev/null"}


@pytest.fixture(scope="module")
def device():
    """The name of the first Vulkan device."""
    listed = run("--list-devices")
    found = re.search(r"^vulkan:0 +(.*), \w+, [\d.]+ \w+$", listed.stdout, re.MULTILINE)
    if not found:
        pytest.skip(f"there is no Vulkan device: {listed.stdout}{listed.stderr}")
    return found[1]


def test_the_real_model_answers_as_it_does_on_the_cpu(device):
    model = pull("HuggingFaceTB/SmolLM2-135M-Instruct")
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "The capital of France?"}]
    with Server(model, *VULKAN) as server, Server(model) as cpu:
        server.http.timeout = 10 * PATIENCE  # lavapipe, on two busy cores, needs more than a minute.
        [reply], [expected] = (one.sample(CHAT, messages=messages, temperature=0)[0] for one in (server, cpu))
        assert "on vulkan (" in server.log()
    assert "Paris" in reply["message"]["content"]
    assert reply["token_ids"] == expected["token_ids"]
    for ours, theirs in zip(reply["logprobs"]["content"], expected["logprobs"]["content"], strict=True):
        assert ours["logprob"] == pytest.approx(theirs["logprob"], abs=0.01)


def test_the_size_of_a_subgroup_changes_no_bit(device):
    if "llvmpipe" not in device:
        pytest.skip("only lavapipe's size can be chosen")
    replies = []
    for bits in ("128", "256"):
        with Server(TINY, "--device", "vulkan:0", env=environment(LP_NATIVE_VECTOR_WIDTH=bits)) as server:
            replies.append(server.sample(prompt=[5, 6, 7]))
            assert f"{bits} bits" in server.log()
    assert replies[0] == replies[1]


def test_a_lost_device_fails_its_requests_and_the_health_check(device, tmp_path):
    env = environment(QUIRE_TEST_LOSS=str(tmp_path / "lost"), **FAULTY)
    long = {"prompt": [5, 6, 7], "max_tokens": 2000, "ignore_eos": True}
    with Server(TINY, *VULKAN, "--cache-dir", tmp_path, env=env) as server, server.connect() as waiting:
        waiting.send(encode_request(COMPLETIONS, long))
        with server.http.stream("POST", COMPLETIONS, json=long | {"stream": True}) as streamed:
            wait_for(lambda: server.stats()["running"] == 2)
            assert server.http.get("/health").status_code == 200
            (tmp_path / "lost").touch()
            assert "GPU has failed" in streamed.read().decode().split("data: ")[-2]
        assert "GPU has failed" in error_of(waiting.read_response(), 503)["message"]
        error_of(server.http.post(COMPLETIONS, json=long), 503)
        error_of(server.http.get("/health"), 503)
        assert server.log().count("the device was lost") == 1


@pytest.mark.parametrize(
    ("fault", "culprit"),
    [
        pytest.param({"QUIRE_TEST_MISCOMPILE": "4450 4452"}, r"MatMul \(q8_0\)", id="OpSDot as OpSUDot"),
        pytest.param({"QUIRE_TEST_MISCOMPILE": "136 133"}, "Norm", id="OpFDiv as OpFMul"),
        pytest.param({"QUIRE_TEST_NO_BASE": "1"}, r"SelectOutputs\)", id="a dispatch without its base"),
    ],
)
def test_a_driver_that_computes_wrongly_is_refused_and_the_kernel_named(device, fault, culprit):
    env = environment(**fault, **FAULTY)
    refused = run("generate", TINY, *VULKAN, "--quantize", "q8_0", "--prompt", "Hi", "--max-tokens", 1, env=env)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert re.search(rf"failed its self-check.*{culprit} gave .*--device cpu", refused.stderr), refused.stderr


def test_a_model_that_gpu_memory_cuts_stays_within_it_and_shares_state_only_with_the_same_cut(device, tmp_path):
    least = json.loads(run("plan", TINY, "--device", "vulkan", "--json").stdout)["least_gpu_memory"]
    prompt = token_ids(70, 1)

    def serve(limit, layers):
        with Server(TINY, "--device", "vulkan", "--gpu-memory", limit, "--cache-dir", tmp_path) as server:
            reply, cached = server.sample(prompt=prompt)
            assert server.sample(prompt=prompt) == (reply, len(prompt) - 1)
            assert layers in flushed(server).log()
            assert server.metric("quire_device_bytes") <= limit or "llvmpipe" not in device  # Others round up.
        return reply, cached

    cold, _ = serve(least - 1024, "cpu: the last layers")
    assert serve(least, ": all layers")[1] == 0
    restored, cached = serve(least - 1024, "cpu: the last layers")
    assert restored == cold
    assert cached >= 64


def test_a_start_on_the_cpu_names_a_gpu_that_it_leaves_idle(device):
    # On a machine without a GPU's device files, only a setting of Vulkan's makes Quire look.
    with Server(TINY, env=environment(VK_ADD_DRIVER_FILES="/dev/null", **FAULTY)) as server:
        assert re.search(rf"{re.escape(device)} .* idle; --device vulkan:0", server.log())


def test_without_vulkan_the_cpu_serves_and_the_gpu_is_refused_with_the_way_out(tmp_path):
    (tmp_path / "libvulkan.so.1").write_text("no library")
    for missing in (NO_DRIVER, NO_DRIVER | {"LD_LIBRARY_PATH": str(tmp_path)}):
        env = environment(**missing)
        assert run("generate", TINY, "--prompt", "Hi", "--max-tokens", 1, env=env).returncode == 0
        listed = run("serve", "--list-devices", env=env)
        assert (listed.returncode, [line.split()[0] for line in listed.stdout.splitlines()]) == (0, ["cpu"])
        refused = run("serve", TINY, "--port", 0, *VULKAN, env=env)
        assert refused.returncode == 1
        assert "--device cpu" in refused.stderr


def test_a_cache_that_fits_nowhere_is_refused_with_the_numbers(device):
    refused = run("serve", TINY, "--port", 0, "--device", "vulkan", "--cache-memory", "1T")
    assert re.search(r"--cache-memory.* 1 TiB, but only [\d.]+ \w+ of memory", refused.stderr), refused.stderr


def test_bench_reports_the_share_of_the_bandwidth(device):
    work = ["--prompt-tokens", 8, "--reply-tokens", 8, "--streams", 2, "--runs", 1]
    report = json.loads(run("bench", TINY, *VULKAN, *work, "--json").stdout)
    bandwidth, weights = report["bandwidth"], json.loads(run("plan", TINY, "--json").stdout)["weight_bytes"]
    assert 0.5 * weights < bandwidth["decode_bytes_per_second"] / report["decode"]["tokens_per_second"] < 1.1 * weights
    assert bandwidth["decode_share"] == pytest.approx(
        bandwidth["decode_bytes_per_second"] / bandwidth["bytes_per_second"], rel=1e-3
    )
