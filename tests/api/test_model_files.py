"""Model folders as people have them."""

import json

import pytest

from harness import CHAT, COMPLETIONS, HELLO, MODELS, Server, copy_model, error_of, run

LFS_STUB = "version https://git-lfs.github.com/spec/v1\noid sha256:" + "0" * 64 + "\nsize 240288\n"
SHARD = "model-00002-of-00003.safetensors"


def reply_of(model):
    with Server(model) as server:
        return server.sample(prompt="Hello there " * 20)[0]


def test_a_folder_of_links_loads_what_its_index_names(tmp_path):
    for file in (MODELS / "llama_odd").iterdir():
        (tmp_path / file.name).symlink_to(file)
    (tmp_path / "consolidated.safetensors").symlink_to(MODELS / "qwen2/model.safetensors")
    assert reply_of(tmp_path) == reply_of(MODELS / "llama_odd")


@pytest.mark.parametrize(
    ("config", "damage", "words"),
    [
        ({}, lambda file: file.write_text(LFS_STUB), [SHARD, "git lfs"]),
        ({}, lambda file: file.write_bytes(file.read_bytes()[:-100]), [SHARD]),
        ({}, lambda file: file.unlink(), [SHARD]),
        ({}, lambda file: file.with_name("tokenizer.json").unlink(), ["tokenizer.json"]),
        ({}, lambda file: file.with_name("config.json").write_text("{"), ["config.json"]),
        ({"intermediate_size": 32}, None, ["mlp.", "32"]),
        ({"model_type": "mamba9", "architectures": ["Mamba9"]}, None, ["mamba9", "llama"]),
        ({"rope_scaling": {"rope_type": "spiral"}, "rope_parameters": None}, None, ["spiral"]),
    ],
    ids=["lfs stub", "cut", "no shard", "no tokenizer", "bad config", "wrong shape", "architecture", "rope type"],
)
def test_a_bad_model_stops_start_up_by_name(tmp_path, config, damage, words):
    model = copy_model("llama_odd", tmp_path / "model", config=config)
    if damage:
        damage(model / SHARD)
    result = run("serve", model, "--port", "0")
    assert result.returncode == 1
    for word in words:
        assert word in result.stderr.lower()


def test_end_tokens_of_every_file_end_a_reply(tmp_path):
    files = {"config": {"eos_token_id": 50}, "generation_config": {"eos_token_id": [51, 52]}}
    with Server(copy_model("llama", tmp_path / "model", **files)) as server:
        for token, reason in [(50, "stop"), (51, "stop"), (52, "stop"), (2, "stop"), (53, "length")]:
            reply = server.post(COMPLETIONS, prompt="x", logit_bias={token: 100}, max_tokens=3)
            assert reply["choices"][0]["finish_reason"] == reason, token


def test_a_template_file_wins_over_the_tokenizers_config(tmp_path):
    model = copy_model("llama", tmp_path / "model")
    (model / "chat_template.jinja").write_text("Q")
    with Server(model) as server:
        assert server.post("/tokenize", messages=HELLO)["tokens"] == server.post("/tokenize", prompt="Q")["tokens"]


def test_without_a_template_only_chat_is_refused(tmp_path):
    model = copy_model("llama", tmp_path / "model", tokenizer_config={"chat_template": None})
    with Server(model) as server:
        assert "--chat-template" in error_of(server.http.post(CHAT, json={"messages": HELLO}), 400)["message"]
        server.post(COMPLETIONS, prompt="Hello")
    assert "--raw" in run("generate", model, "--prompt", "Hello").stderr


def test_both_spellings_of_rope_agree(tmp_path):
    old = json.loads((MODELS / "llama/config.json").read_text())
    parameters = old["rope_scaling"] | {"rope_theta": old["rope_theta"]}
    new = {"rope_parameters": parameters, "rope_scaling": None, "rope_theta": None}
    assert reply_of(copy_model("llama", tmp_path / "model", config=new)) == reply_of(MODELS / "llama")


def test_weights_that_are_not_numbers_fail_a_request_and_not_the_server(tmp_path):
    weights = copy_model("llama", tmp_path / "model") / "model.safetensors"
    data = weights.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    weights.write_bytes(data[:start] + b"\xff" * (len(data) - start))
    with Server(weights.parent) as server:
        assert error_of(server.http.post(COMPLETIONS, json={"prompt": "x"}), 500)["type"] == "server_error"
        assert "not numbers" in server.stream(COMPLETIONS, prompt="x")[-1]["error"]["message"]
        assert server.http.get("/version").status_code == 200
