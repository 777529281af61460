"""A GGUF file behind the server, and `quire plan` against the server that it plans for."""

import json
import re

import pytest

from gguf_file import FIXTURES, fixture
from harness import CHAT, HELLO, MODELS, Server, copy_model, run, token_ids


def test_a_gguf_chat_is_reused_and_equals_cold():
    with Server(FIXTURES / "glm_moe_dsa.gguf") as server:
        cold, _ = server.sample(CHAT, messages=HELLO)
        warm, cached = server.sample(CHAT, messages=HELLO)
    assert cached > 0
    assert warm == cold


def test_a_gguf_files_templates_get_its_named_tokens(tmp_path):
    file = fixture("llama")
    with_tools = "{{ eos_token }}{{ tools | tojson }}{{ messages | tojson }}"
    file.keys |= {"tokenizer.chat_template": "{{ bos_token }}", "tokenizer.chat_template.tool_use": with_tools}
    tools = [{"type": "function", "function": {"name": "look"}}]
    with Server(file.write(tmp_path / "m.gguf"), "--tool-call-parser", "hermes") as server:
        assert server.post("/tokenize", messages=HELLO)["tokens"] == [1]
        assert server.post("/tokenize", messages=HELLO, tools=tools)["tokens"][0] == 2


@pytest.mark.parametrize("model", [MODELS / "llama", FIXTURES / "gemma4.gguf"], ids=["safetensors", "gguf"])
def test_a_plan_gives_the_servers_figures(model):
    flags = ["--cache-memory", "200KiB", "--kv-bits", "8"]
    plan = json.loads(run("plan", model, "--json", *flags).stdout)
    with Server(model, *flags) as server:
        server.sample(prompt=token_ids(32, 1), max_tokens=1)
        server.wait_until_idle()
        assert server.stats()["cached_bytes"] == 32 * plan["bytes_per_token"]
        assert server.stats()["total_bytes"] == plan["cache_bytes"]
        assert server.http.get("/v1/models").json()["data"][0]["max_model_len"] == plan["max_context"]
    assert f"{plan['bytes_per_token']} bytes, with 8-bit KV" in run("plan", model, *flags).stdout


def test_a_plan_needs_no_weights_and_no_memory(tmp_path):
    folder = copy_model("llama", tmp_path / "model", config={"vocab_size": 1 << 20, "hidden_size": 1 << 20})
    (folder / "model.safetensors").unlink()
    for model in [folder, folder / "config.json"]:
        plan = json.loads(run("plan", model, "--json", "--cache-memory", "1").stdout)
        assert plan["weight_bytes"] > 2 << 40
        assert (plan["fits_this_machine"], plan["max_context"], plan["fits"][-1]["sequences"]) == (False, 0, 0)


def test_a_plan_names_the_least_cache_that_the_server_starts_with():
    model, context = MODELS / "llama", ["--max-context", "200"]
    least = re.search(r"needs --cache-memory (\d+)KiB", run("plan", model, *context, "--cache-memory", "16KiB").stdout)[
        1
    ]
    assert "too small" not in run("plan", model, *context, "--cache-memory", f"{least}KiB").stdout
    assert f"raise --cache-memory to {least}KiB" in run("serve", model, *context, "--cache-memory", "16KiB").stderr


def test_a_plan_refuses_a_setting_that_no_machine_could_run():
    assert "more than the model's context" in run("plan", MODELS / "llama", "--max-context", "5000").stderr


def test_tensors_that_the_model_does_not_read_are_named(tmp_path):
    folder = copy_model("llama_odd", tmp_path / "model", config={"mlp_bias": False})
    done = run("generate", folder, "--prompt", "Hello", "--max-tokens", "1")
    assert done.returncode == 0
    assert "does not use 6 of its tensors, such as model.layers.0.mlp.down_proj.bias" in done.stderr


def test_q4_is_planned_and_has_a_cache_of_its_own(tmp_path):
    model, prompt = MODELS / "llama", token_ids(65, 1)
    assert json.loads(run("plan", model, "--json", "--quantize", "q4").stdout)["weights"] == "q4_k"
    with Server(model, "--quantize", "q4_0", "--cache-dir", tmp_path) as server:
        other, _ = server.sample(prompt=prompt)
    with Server(model, "--quantize", "q4", "--cache-dir", tmp_path) as server:
        cold, cached = server.sample(prompt=prompt)
    assert cached == 0
    assert cold != other
    with Server(model, "--quantize", "q4", "--cache-dir", tmp_path) as server:
        assert server.sample(prompt=prompt) == (cold, 64)
