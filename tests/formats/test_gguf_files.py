"""GGUF files on disk: where they may lie, and how bad ones are refused."""

import json
import math
import random
import shutil
import struct
import subprocess
from array import array

import pytest

from gguf_file import FIXTURES, Gguf, Raw, Tensor, fixture, packed
from test_hub import QUIRE, ROOT

LLAMA = (FIXTURES / "llama.gguf").read_bytes()
PARTS = [f"llama_odd-0000{number}-of-00003.gguf" for number in [1, 2, 3]]
UP = "blk.1.ffn_up.weight"


def run(*arguments):
    return subprocess.run(
        [QUIRE, *arguments],
        env={"HF_HUB_OFFLINE": "1", "HOME": "/nowhere"},
        capture_output=True,
        timeout=60,
        check=False,
    )


def generate(model, *flags):
    return run("generate", model, "--prompt", "Hello", "--max-tokens", "16", "--temperature", "0", *flags)


def reply(model, *flags):
    done = generate(model, *flags)
    assert done.returncode == 0, done.stderr
    return done.stdout


def refusal(model):
    done = generate(model)
    assert done.returncode == 1, done.stderr
    return done.stderr.decode()


@pytest.fixture
def split(tmp_path):
    for part in PARTS:
        shutil.copy(FIXTURES / part, tmp_path)
    return tmp_path


def test_a_chat_gives_the_reply_of_the_safetensors():
    assert reply(FIXTURES / "qwen3.gguf") == reply(ROOT / "tests/fixtures/models/qwen3")


def test_any_part_or_the_folder_names_a_split_model(split):
    assert len({reply(split / name) for name in [*PARTS, ""]}) == 1


@pytest.mark.parametrize("absent", PARTS)
def test_a_missing_part_is_named(split, absent):
    (split / absent).unlink()
    for given in [split, *split.iterdir()]:
        assert f"{split / absent} is missing" in refusal(given)


def test_a_part_under_another_name_is_refused(split):
    shutil.copy(split / PARTS[2], split / PARTS[1])
    assert f"{PARTS[1]} holds part 3 of 3" in refusal(split)
    assert "must keep its name" in refusal((split / PARTS[0]).rename(split / "model.gguf"))


def test_a_folder_means_its_only_model_or_its_q4_k_m_or_q8_0(tmp_path):
    for name in ["config.json", "mmproj-Q4_K_M.gguf", ".hidden.gguf"]:
        (tmp_path / name).write_text("{}")
    shutil.copy(FIXTURES / "qwen3.gguf", tmp_path / "a-Q8_0.gguf")
    assert reply(tmp_path) == reply(FIXTURES / "qwen3.gguf")
    (tmp_path / "a-Q5_0.gguf").touch()
    assert reply(tmp_path) == reply(FIXTURES / "qwen3.gguf")
    (tmp_path / "a-Q8_0.gguf").rename(tmp_path / "a-Q6_K.gguf")
    assert "give the path of one of these: a-Q5_0.gguf, a-Q6_K.gguf" in refusal(tmp_path)
    (tmp_path / "Q4_K_M").mkdir()
    (tmp_path / "Q4_K_M/a.gguf").write_bytes(LLAMA)
    assert reply(tmp_path) == reply(FIXTURES / "llama.gguf")


def test_a_file_is_known_by_its_content_too(tmp_path):
    assert reply(shutil.copy(FIXTURES / "llama.gguf", tmp_path / "sha256-0123")) == reply(FIXTURES / "llama.gguf")


def test_an_absent_file_is_named(tmp_path):
    assert "there is no file models/absent.gguf" in refusal("models/absent.gguf")
    (tmp_path / "link.gguf").symlink_to("absent")
    assert "link.gguf is a link to a file that is missing" in refusal(tmp_path)


def test_the_template_may_be_absent_or_broken_and_then_replaced(tmp_path):
    file = fixture("llama")
    (tmp_path / "mine.jinja").write_text(file.keys["tokenizer.chat_template"])
    for template, words in [(None, "no chat template"), ("{% if %}", "m.gguf: 'tokenizer.chat_template'")]:
        file.keys["tokenizer.chat_template"] = template
        assert words in refusal(file.write(tmp_path / "m.gguf"))
        assert reply(tmp_path, "--chat-template", tmp_path / "mine.jinja") == reply(FIXTURES / "llama.gguf")


def with_keys(name="llama", **keys):
    file = fixture(name)
    file.keys |= {key.replace("__", "."): value for key, value in keys.items()}
    return file.content()


def with_tensor(name, tensor):
    file = fixture("llama")
    file.tensors[name] = tensor
    file.tensors = {key: value for key, value in file.tensors.items() if value}
    return file.content()


def counts(tensors, keys):
    return struct.pack("<4sIQQ", b"GGUF", 3, tensors, keys)


BAD_FILES = {
    "is a Git LFS stub": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n",
    "ends after 0 bytes, within its header": b"",
    "ends after 3000 bytes, within its header": LLAMA[:3000],
    f"has {len(LLAMA) - 1} of its {len(LLAMA)} bytes": LLAMA[:-1],
    "does not start as a GGUF file": b"<!DOCTYPE html>",
    "GGUF version 1": b"GGUF\1\0\0\0" + LLAMA[8:],
    "big-endian": b"GGUF\0\0\0\3" + LLAMA[8:],
    "tensors, but the limit is 262144": counts(1 << 63, 0),
    "keys, but the limit is 65536": counts(0, 65537),
    "bytes in a name, but the limit is 1024": Gguf({"k" * 1025: 1}).header(),
    "values in a list, but the limit is": Gguf({"k": Raw(struct.pack("<IIQ", 9, 4, 1 << 62))}).header(),
    "larger than the limit of 256 MiB": Gguf({"k": Raw(struct.pack("<IQ", 8, (1 << 64) - 1))}).header(),
    "'k?' has the unknown type 13": Gguf({b"k\x1b": Raw(struct.pack("<I", 13))}).header(),
    "list of lists": Gguf({"k": [[1]]}).header(),
    "'k' is listed twice": Gguf({"k": 1, b"k": 2}).header(),
    "tensor t is listed twice": Gguf({}, dict.fromkeys(["t", b"t"], Tensor([8], 0, bytes(32)))).content(),
    "must be a power of two": with_keys(general__alignment=48),
    f"tensor {UP} has type TQ1_0, which is not supported; choose a file of types F32, F16, BF16, Q8_0, Q4_0, Q4_1, "
    "Q5_0, Q5_1, Q2_K, Q3_K, Q4_K, Q5_K, Q6_K, IQ4_NL, IQ4_XS, IQ2_XXS": with_tensor(UP, Tensor([128, 256], 34, b""))[
        :9000
    ],
    "has type 200": with_tensor(UP, Tensor([1], 200, b"")),
    "Q4_K comes in blocks of 256": with_tensor(UP, Tensor([128, 64], 12, b"")),
    "has a dimension of 0": with_tensor(UP, Tensor([0, 64], 0, b"")),
    "dimensions in a tensor, but the limit is 4": with_tensor(UP, Tensor([1] * 5, 0, b"")),
    "has more than 1099511627776 elements": with_tensor(UP, Tensor([1 << 30] * 3, 0, b"")),
    "which no file reaches": counts(1, 0) + packed("t") + struct.pack("<IQIQ", 1, 8, 0, (1 << 64) - 8),
    "overlaps another": with_tensor(UP, Tensor([128, 64], 0, bytes(32))),
    "has shape [64, 64], but the config calls for [128, 64]": with_tensor(UP, Tensor([64, 64], 0, bytes(16384))),
    "model.layers.1.mlp.up_proj.weight": with_tensor(UP, None),
    "has no tensor token_embd.weight": with_tensor("token_embd.weight", None),
    "holds the tensor blk.0.novel.weight": with_tensor("blk.0.novel.weight", Tensor([8], 0, bytes(32))),
    "is 'mamba', which is not a supported architecture": with_keys(general__architecture="mamba"),
    "'general.type' is 'mmproj'": with_keys(general__type="mmproj"),
    "'llama.embedding_length' is missing": with_keys(llama__embedding_length=None),
    "'llama.block_count' must be numeric": with_keys(llama__block_count="two"),
    "gives 0 layers": with_keys(llama__block_count=0),
    "must be a finite number": with_keys(llama__rope__freq_base=float("nan")),
    "differs between layers": with_keys(llama__attention__head_count_kv=[1, 2]),
    "has 0 values for 2 layers": with_keys(llama__attention__head_count_kv=[]),
    "marks rotated weights": with_keys(prism__hadamard__version=1),
    "'llama.expert_used_count' is missing": with_keys(llama__expert_count=8),
    "marks an embedding model": with_keys(llama__attention__causal=False),
    "is 'longrope'": with_keys(llama__rope__scaling__type="longrope"),
    "is 'rwkv', but the supported tokenizers": with_keys(tokenizer__ggml__model="rwkv"),
    "is 'unheard', but the supported pre-tokenizers are llama-bpe": with_keys(tokenizer__ggml__pre="unheard"),
    "'tokenizer.ggml.pre' is missing": with_keys(tokenizer__ggml__pre=None),
    "has 1 entries for 320 tokens": with_keys(tokenizer__ggml__token_type=[1]),
    "holds 'x yz', whose tokens are not all listed": with_keys(tokenizer__ggml__merges=["x yz"]),
    "'general.sampling.top_p' must be from 0 to 1": with_keys(general__sampling__top_p=2.0),
}


@pytest.mark.parametrize("words", BAD_FILES, ids=lambda words: words[:50])
def test_a_bad_file_is_named_with_its_fault(tmp_path, words):
    (tmp_path / "bad.gguf").write_bytes(BAD_FILES[words])
    message = refusal(tmp_path / "bad.gguf")
    assert words in message
    assert str(tmp_path / "bad.gguf") in message


@pytest.mark.parametrize("name", sorted(file.stem for file in FIXTURES.iterdir() if "-" not in file.name))
def test_a_plan_needs_only_the_header(tmp_path, name):
    if (FIXTURES / f"mmproj-{name}.gguf").exists():
        (tmp_path / "mmproj.gguf").write_bytes(fixture(f"mmproj-{name}").header())
    (tmp_path / "cut.gguf").write_bytes(fixture(name).header())
    whole, cut = (
        json.loads(run("plan", file, "--json", "--cache-memory", "1MiB").stdout)
        | dict.fromkeys(["model", "free_bytes", "decode"])
        for file in [FIXTURES / f"{name}.gguf", tmp_path / "cut.gguf"]
    )
    assert cut == whole


def perplexity(model):
    done = run(
        "perplexity", model, "--file", ROOT / "tests/fixtures/english_and_code.txt", "--max-tokens", "200", "--json"
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["perplexity"]


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("gpt_oss_mxfp4", "gpt-oss.rope.scaling.yarn_truncate"),
        ("qwen3_5", "qwen35.attention.recurrent_layers"),
        ("qwen2", "qwen2.rope.freq_base"),
    ],
)
def test_older_files_that_lack_a_key_mean_the_same(tmp_path, name, key):
    file = fixture(name)
    del file.keys[key]
    assert perplexity(file.write(tmp_path / "older.gguf")) == perplexity(FIXTURES / f"{name}.gguf")


def test_gemma_3_has_the_published_pattern_and_scale_unless_the_file_says_otherwise(tmp_path):
    file = fixture("gemma3")
    del file.keys["gemma3.attention.scale"], file.keys["gemma3.attention.sliding_window_pattern"]
    folder = shutil.copytree(ROOT / "tests/fixtures/models/gemma3", tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(
        json.dumps(config | {"layer_types": None, "query_pre_attn_scalar": config["head_dim"]})
    )
    assert perplexity(file.write(tmp_path / "m.gguf")) == perplexity(folder)


@pytest.mark.parametrize("name", ["qwen3_5", "glm_moe_dsa"])
def test_layers_that_predict_further_tokens_are_skipped(tmp_path, name):
    file = fixture(name)
    family = file.keys["general.architecture"]
    layers = file.keys[f"{family}.block_count"]
    file.keys |= {f"{family}.block_count": layers + 1, f"{family}.nextn_predict_layers": 1}
    for module in ["nextn.enorm", "attn_norm"]:
        file.tensors[f"blk.{layers}.{module}.weight"] = file.tensors["output_norm.weight"]
    assert perplexity(file.write(tmp_path / "m.gguf")) == perplexity(FIXTURES / f"{name}.gguf")


def test_mixtrals_first_files_have_a_tensor_for_each_expert(tmp_path):
    file = fixture("mixtral")
    for name in [name for name in file.tensors if "_exps" in name]:
        stacked = file.tensors.pop(name)
        count, *shape = stacked.shape
        size = len(stacked.data) // count
        for expert in range(count):
            rows = stacked.data[expert * size : (expert + 1) * size]
            file.tensors[name.replace("_exps", f".{expert}")] = Tensor(shape, stacked.type, rows)
    assert perplexity(file.write(tmp_path / "m.gguf")) == perplexity(FIXTURES / "mixtral.gguf")


@pytest.mark.parametrize(
    ("experts", "published", "usual"),
    [
        (
            256,
            {"expert_group_count": 8, "expert_group_used_count": 4},
            {"expert_group_count": 1, "expert_group_used_count": 1},
        ),
        (384, {"rope.scaling.yarn_beta_fast": 1.0}, {"rope.scaling.yarn_beta_fast": 32.0}),
    ],
)
def test_early_files_of_deepseek_and_kimi_get_the_published_settings(tmp_path, experts, published, usual):
    file = fixture("deepseek_v3")
    file.keys = {key: value for key, value in file.keys.items() if "expert_group" not in key and "beta" not in key}
    file.keys |= {"deepseek2.expert_count": experts, "deepseek2.expert_used_count": 8}
    scores = random.Random(0)
    for name, tensor in file.tensors.items():
        count, *rest = tensor.shape
        if "_exps" in name:
            file.tensors[name] = Tensor([experts, *rest], tensor.type, tensor.data * (experts // count))
        elif "ffn_gate_inp" in name or "exp_probs_b" in name:
            values = array("f", [scores.gauss(0, 0.1) for _ in range(experts * math.prod(rest))])
            file.tensors[name] = Tensor([experts, *rest], tensor.type, values.tobytes())

    def perplexity_with(settings):
        keys = file.keys | {f"deepseek2.{key}": value for key, value in settings.items()}
        return perplexity(Gguf(keys, file.tensors).write(tmp_path / "m.gguf"))

    assert perplexity_with({}) == perplexity_with(published) != perplexity_with(usual)


def test_a_dense_nemotron_means_the_same_under_the_name_that_published_files_have(tmp_path):
    file = fixture("nemotron_h")
    assert file.keys["general.architecture"] == "nemotron_h_moe"
    file.keys = {key.replace("_moe.", "."): value for key, value in file.keys.items() if ".expert_" not in key}
    file.keys |= {"general.architecture": "nemotron_h", "nemotron_h.feed_forward_length": [0, 32, 0, 0]}
    assert perplexity(file.write(tmp_path / "m.gguf")) == perplexity(FIXTURES / "nemotron_h.gguf")
