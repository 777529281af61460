"""The models that the GPU bundle and the large rows of the benchmark measure."""

import json
import subprocess

import numpy as np
import pytest
from gguf import GGUFReader, dequantize

from harness import BINARY, run

WRITER = BINARY.parent / "bench/full_size_model"


@pytest.mark.parametrize(
    ("name", "weights", "layer_weights"),
    [
        ("qwen3-8b", "q4_k", 192_946_432),
        ("gpt-oss-20b", "mxfp4", 823_186_976),
        ("qwen3.6-35b-a3b", "q4_k", 842_700_992),
    ],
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


def test_skewed_routing_gives_half_of_the_uses_to_a_quarter_of_the_experts(tmp_path):
    model = tmp_path / "model.gguf"
    flags = ["--layers", "1", "--vocabulary", "512", "--routing", "skewed"]
    subprocess.run([WRITER, "gpt-oss-20b", model, *flags], check=True)
    tensors = {tensor.name: tensor for tensor in GGUFReader(model).tensors}
    model.unlink()
    embeddings, router = (tensors[f"{name}.weight"] for name in ("token_embd", "blk.0.ffn_gate_inp"))
    scores = dequantize(embeddings.data, embeddings.tensor_type) @ router.data.T
    uses = np.sort(np.bincount(np.argsort(-scores)[:, :4].ravel(), minlength=32))
    assert uses[-8:].sum() / uses.sum() == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(
    "flags",
    ["llama", "qwen3-8b --layers 37", "qwen3-8b --layers 1x", "qwen3-8b --width 1", "gpt-oss-20b --routing odd"],
)
def test_a_bad_argument_is_named(flags, tmp_path):
    name, *rest = flags.split()
    refused = subprocess.run([WRITER, name, tmp_path / "model.gguf", *rest], capture_output=True, text=True)
    assert (refused.returncode, list(tmp_path.iterdir())) == (1, [])
    assert (rest or [name])[0] in refused.stderr
