"""--device cuda, --device auto and --numerics, through the binary whose GPU is emulated."""

import json
import os
import re
import subprocess

import pytest

from harness import (
    CHAT,
    COMPLETIONS,
    EMULATED,
    HELLO,
    MODELS,
    PATIENCE,
    Server,
    environment,
    error_of,
    run,
    token_ids,
    wait_for,
)

TINY = MODELS / "llama"
SMALL_POOL = ("--cache-memory", "4MiB")
CUDA = ("--device", "cuda", *SMALL_POOL)
ONE_TOKEN = ("--prompt", "Hi", "--max-tokens", 1)


def emulation(**settings):
    return environment(**{f"QUIRE_EMULATED_{name.upper()}": str(value) for name, value in settings.items()})


def run_emulated(*arguments, **settings):
    command = [EMULATED, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=emulation(**settings), timeout=PATIENCE)


def serve(*flags, **settings):
    return Server(TINY, *flags, program=(EMULATED,), env=emulation(**settings))


def test_a_chat_has_the_cpus_bits_under_portable_and_is_close_under_native(tiny, tmp_path):
    expected, _ = tiny.sample(CHAT, messages=HELLO, temperature=0)
    (tmp_path / "quire.toml").write_text('device = "CUDA:0"\nnumerics = "portable"\n')
    with serve("--config", tmp_path / "quire.toml", *SMALL_POOL) as server:
        assert server.sample(CHAT, messages=HELLO, temperature=0) == (expected, 0)
        assert re.search(r"on cuda \(.*, portable numerics\)", server.log())
    with serve("--device", "auto", *SMALL_POOL) as server:
        [reply], _ = server.sample(CHAT, messages=HELLO, temperature=0)
        assert "run only in emulation" in server.log()
        assert re.search(r'quire_device_info{.*device="cuda:0",numerics="native"} 1', server.http.get("/metrics").text)
        assert server.metric("quire_device_bytes") > 4 << 20
        assert server.metric("quire_device_busy_seconds_total") > 0
    assert reply["token_ids"] == expected[0]["token_ids"]
    for ours, theirs in zip(reply["logprobs"]["content"], expected[0]["logprobs"]["content"], strict=True):
        assert ours["logprob"] == pytest.approx(theirs["logprob"], abs=0.05)


def test_devices_are_listed_by_the_names_that_the_flag_takes():
    assert re.search(r"^cuda:0 +.*, compute capability \d+\.\d, 4 GiB$", run_emulated("--list-devices").stdout, re.M)
    assert "cannot be used, as it lacks compute" in run_emulated("--list-devices", fault="old_gpu").stdout
    listed = run_emulated("--list-devices", fault="no_driver")
    assert (listed.returncode, "cuda" in listed.stdout, "no NVIDIA driver" in listed.stderr) == (0, False, True)
    assert "the last is cuda:1" in run_emulated("generate", TINY, *ONE_TOKEN, "--device", "cuda:2").stderr


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"fault": "no_driver"}, "there is no NVIDIA driver"),
        ({"fault": "old_driver"}, "driver is too old"),
        ({"fault": "no_device"}, "there is no NVIDIA GPU"),
        ({"fault": "old_gpu"}, "lacks compute capability 8.0 (it has 7.5)"),
        ({"fault": "no_kernel_image"}, "no code for the GPU"),
        ({"fault": "lost", "fault_after": 20}, "the GPU has failed"),
        ({"fault": "wrong_mma_lane"}, "failed its self-check, and could give wrong replies: Norm + MatMul (bf16) gave"),
    ],
)
def test_a_gpu_that_cannot_be_used_is_refused_with_the_cause_and_auto_takes_the_cpu(settings, cause):
    refused = run_emulated("generate", TINY, *ONE_TOKEN, "--device", "cuda", **settings)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert cause in refused.stderr
    with serve("--device", "auto", **settings) as server:
        assert re.search(rf"--device auto .*{re.escape(cause)}", server.log())
        assert "on cpu (" in server.log()
        server.sample(prompt=[5, 6, 7])


def test_the_plain_binary_says_why_it_has_no_cuda_and_auto_takes_the_cpu():
    if "cuda:0" in run("--list-devices").stdout:
        pytest.skip("this build has CUDA, and this machine a GPU")
    refused = run("generate", TINY, *ONE_TOKEN, "--device", "cuda")
    assert refused.returncode == 1
    assert re.search(r"(has no CUDA; .*CUDA=1|no NVIDIA).*--device cpu or vulkan", refused.stderr)
    automatic = run("generate", TINY, *ONE_TOKEN, "--device", "auto")
    assert (automatic.returncode, "--device auto takes the CPU" in automatic.stderr) == (0, True)


def test_a_lost_device_fails_its_requests_and_the_health_check(tmp_path):
    long = {"prompt": [5, 6, 7], "max_tokens": 2000, "ignore_eos": True}
    with serve(*CUDA, fault="lost", fault_file=tmp_path / "lost") as server:
        with server.http.stream("POST", COMPLETIONS, json=long | {"stream": True}) as streamed:
            wait_for(lambda: server.stats()["running"] == 1)
            assert server.http.get("/health").status_code == 200
            (tmp_path / "lost").touch()
            assert "GPU has failed" in streamed.read().decode().split("data: ")[-2]
        error_of(server.http.post(COMPLETIONS, json=long), 503)
        error_of(server.http.get("/health"), 503)


def test_a_deletion_on_cuda_takes_a_tenants_records_of_the_cpu_too(tmp_path):
    def cached_on_cpu():
        with Server(TINY, "--cache-dir", tmp_path) as server:
            return server.sample(prompt=token_ids(70, 1))

    cold, _ = cached_on_cpu()
    assert cached_on_cpu() == (cold, 69)
    with serve(*CUDA, "--cache-dir", tmp_path) as server:
        assert server.http.delete("/v1/cache").status_code == 200
    assert cached_on_cpu() == (cold, 0)


def test_plan_gives_the_device_that_auto_would_take():
    def planned(*flags):
        plan = json.loads(run_emulated("plan", TINY, "--json", *flags, memory=1 << 30).stdout)
        return plan["device"], plan["numerics"], plan["fits_this_machine"]

    assert planned("--device", "auto") == ("cuda:0", "native", True)
    assert planned("--device", "auto", "--cache-memory", "1GiB")[:2] == ("cuda:0", "portable")
    assert planned("--device", "auto", "--gpu-memory", "100KiB")[:2] == ("cpu", "portable")
    assert planned("--device", "cuda", "--cache-memory", "1GiB", "--numerics", "portable") == (
        "cuda",
        "portable",
        False,
    )


def test_bench_reports_the_share_of_the_bandwidth_and_the_idle_time():
    work = ["--prompt-tokens", 8, "--reply-tokens", 8, "--streams", 2, "--runs", 1]
    report = json.loads(run_emulated("bench", TINY, *CUDA, *work, "--json").stdout)
    bandwidth, weights = report["bandwidth"], json.loads(run("plan", TINY, "--json").stdout)["weight_bytes"]
    assert report["numerics"] == "native"
    assert 0.5 * weights < bandwidth["decode_bytes_per_second"] / report["decode"]["tokens_per_second"] < 1.1 * weights
    assert bandwidth["bytes_per_second"] > 0
    assert 0 <= report["decode"]["idle_share"] < 1


def test_verify_chooses_a_device_once():
    verified = run_emulated("verify", TINY, "--device", "auto", *SMALL_POOL, fault="old_gpu")
    assert (verified.returncode, verified.stderr.count("passes over cuda:0")) == (0, 1)


if "QUIRE_LONG_TESTS" in os.environ:

    def test_verify_passes():
        verified = run_emulated("verify", TINY, *CUDA, "--max-context", 72)
        assert (verified.returncode, verified.stdout.count(" identical ")) == (0, 8), verified.stdout + verified.stderr
