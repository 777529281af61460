"""The models that the GPU bundle measures."""

import json
import subprocess

import pytest
from gguf import GGUFReader

from harness import BINARY, run

WRITER = BINARY.parent / "packaging/gpu-bundle/full_size_model"


@pytest.mark.parametrize(
    ("name", "weights", "layer_weights"), [("qwen3-8b", "q4_k", 192_946_432), ("gpt-oss-20b", "mxfp4", 823_186_976)]
)
def test_a_layer_has_the_published_size_and_gives_finite_scores(name, weights, layer_weights, tmp_path):
    model = tmp_path / "model.gguf"
    subprocess.run([WRITER, name, model, "--layers", "1", "--vocabulary", "512"], check=True)
    tensors = GGUFReader(model).tensors
    assert sum(tensor.n_elements for tensor in tensors if tensor.name.startswith("blk.0.")) == layer_weights
    assert json.loads(run("plan", model, "--json").stdout)["weights"] == weights
    (tmp_path / "text").write_text("A quire")
    scored = run("perplexity", model, "--file", tmp_path / "text", "--cache-memory", "4MiB", "--json")
    model.unlink()
    assert 100 < json.loads(scored.stdout)["perplexity"] < 100_000, scored.stderr


@pytest.mark.parametrize("flags", ["llama", "qwen3-8b --layers 37", "qwen3-8b --layers 1x", "qwen3-8b --width 1"])
def test_a_bad_argument_is_named(flags, tmp_path):
    name, *rest = flags.split()
    refused = subprocess.run([WRITER, name, tmp_path / "model.gguf", *rest], capture_output=True, text=True)
    assert (refused.returncode, list(tmp_path.iterdir())) == (1, [])
    assert (rest or [name])[0] in refused.stderr
