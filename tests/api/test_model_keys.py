"""A key of a model's files that could change a reply acts, or is named at start-up."""

import pytest

from cluster import warnings
from gguf_file import FIXTURES, fixture
from harness import COMPLETIONS, MODELS, Server, copy_model, run


def favourites(server):
    """A greedy reply that would rather have 50 than 51, and 51 than 52."""
    bias = {50: 100, 51: 70, 52: 40}
    reply = server.post(COMPLETIONS, prompt="x", logit_bias=bias, temperature=0, max_tokens=3, return_token_ids=True)
    return reply["choices"][0]["token_ids"]


def start_up_log(model, *flags):
    done = run("generate", model, "--prompt", "x", "--max-tokens", "1", "--threads", "1", *flags)
    assert done.returncode == 0, done.stderr
    return done.stderr


def changed_gguf(name, path, keys):
    file = fixture(name)
    file.keys |= keys
    return file.write(path)


def test_suppressed_tokens_are_never_drawn(tmp_path):
    settings = {"suppress_tokens": [50, 99999], "begin_suppress_tokens": [51]}
    with Server(copy_model("llama", tmp_path / "model", generation_config=settings)) as server:
        assert favourites(server) == [52, 51, 51]
        assert warnings(server) == []


def test_a_gguf_files_suppressed_tokens_are_never_drawn(tmp_path):
    with Server(changed_gguf("llama", tmp_path / "m.gguf", {"tokenizer.ggml.suppress_tokens": [50]})) as server:
        assert favourites(server) == [51, 51, 51]
        assert warnings(server) == []


def test_generation_settings_that_are_not_applied_are_named(tmp_path):
    active = {
        "bad_words_ids": [[5, 6]],
        "sequence_bias": [[[5], 2.0]],
        "no_repeat_ngram_size": 3,
        "typical_p": 0.9,
        "eta_cutoff": 0.01,
        "num_beams": 4,
        "presence_penalty": 1.5,
        "stop_strings": ["a"],
        "min_new_tokens": 5,
        "max_new_tokens": 5,
        "forced_eos_token_id": 0,
        "token_healing": True,
    }
    log = start_up_log(copy_model("llama", tmp_path / "active", generation_config=active))
    assert "generation_config.json" in log
    assert [key for key in active if f"'{key}'" not in log] == []

    idle = {"do_sample": False, "temperature": 0.6, "typical_p": 1.0, "num_beams": 1, "min_length": 0}
    idle |= {"bad_words_ids": [], "pad_token_id": 3, "_from_model_config": True, "transformers_version": "5.0"}
    assert "does not apply" not in start_up_log(copy_model("llama", tmp_path / "idle", generation_config=idle))


@pytest.mark.parametrize(
    ("name", "file", "key", "value"),
    [
        ("gemma3", "config", "attn_logit_softcapping", 50.0),
        ("llama", "config", "no_rope_layers", [1, 0]),
        ("qwen3_vl", "preprocessor_config", "do_resize", False),
        ("smolvlm", "preprocessor_config", "do_center_crop", True),
    ],
)
def test_a_config_key_that_is_not_applied_is_named(tmp_path, name, file, key, value):
    log = start_up_log(copy_model(name, tmp_path / "model", **{file: {key: value}}))
    assert f"/{file}.json: Quire does not apply '{key}'," in log


def test_gguf_keys_that_are_not_applied_are_named(tmp_path):
    active = {
        "qwen2.attention.sliding_window": 16,
        "qwen2.rope.dimension_count": 2,
        "qwen2.rope.scaling.yarn_ext_factor": 0.0,
        "qwen2.logit_scale": 0.5,
        "tokenizer.ggml.remove_extra_whitespaces": True,
        "general.sampling.mirostat": 2,
        "general.sampling.penalty_last_n": 64,
    }
    others = {"general.sampling.penalty_repeat": 1.1, "qwen2.final_logit_softcapping": 30.0}
    log = start_up_log(changed_gguf("qwen2", tmp_path / "active.gguf", active | others))
    assert [key for key in [*active, "final_logit_softcapping"] if f"'{key}'" not in log] == []

    idle = {"general.sampling.mirostat": 0, "general.sampling.penalty_last_n": 64, "general.author": "Someone"}
    assert "does not apply" not in start_up_log(changed_gguf("qwen2", tmp_path / "idle.gguf", idle))


def test_a_projectors_key_that_is_not_applied_is_named(tmp_path):
    projector = changed_gguf("mmproj-smolvlm", tmp_path / "mmproj.gguf", {"clip.vision.feature_layer": 1})
    assert "'clip.vision.feature_layer'" in start_up_log(FIXTURES / "smolvlm.gguf", "--mmproj", projector)


def test_what_the_converters_and_transformers_write_is_not_warned_of():
    files = [file for file in FIXTURES.iterdir() if not file.name.startswith("mmproj")]
    logs = [start_up_log(model) for model in [*MODELS.iterdir(), *files]]
    assert [line for log in logs for line in log.splitlines() if "does not apply" in line] == []
