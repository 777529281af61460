"""Repositories as they are published: which files download, and that every refusal comes before the weights do."""

import base64
import json
import math
import re
import resource
import shutil
import struct
import subprocess

import pytest

from harness import MODELS, UNDER_ASAN
from mock_hub import REPOSITORY, Fault
from test_gguf_hub import LLAMA, PARTS, QWEN, altered, run, whole_downloads
from test_hub import INDEX, QUIRE, WEIGHTS, model_files

TINY = model_files("llama")
SMALL_FILES = {name: content for name, content in TINY.items() if name != WEIGHTS}
SHARDED = model_files("llama_odd")
FOLDERS = [*MODELS.iterdir(), *(MODELS.parent / "quantized").iterdir()]
RUNNABLE = sorted(folder for folder in FOLDERS if (folder / WEIGHTS).exists() and (folder / "config.json").exists())
REPLY = ["--prompt", "Hello", "--max-tokens", "8", "--seed", "1"]

PADDING = 9 << 20  # Headers are read ahead only for weights of some size.


def with_json(name, **members):
    return {name: json.dumps(json.loads(TINY.get(name, "{}")) | members).encode()}


def index_of(*shards):
    return {INDEX: json.dumps({"weight_map": {f"tensor {shard}": shard for shard in shards}}).encode()}


def safetensors_start(header):
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text


def padded(content, change=lambda header: None):
    """A safetensors file with one more tensor, which no model reads."""
    end = 8 + int.from_bytes(content[:8], "little")
    header, size = json.loads(content[8:end]), len(content) - end
    header["padding"] = {"dtype": "U8", "shape": [PADDING], "data_offsets": [size, size + PADDING]}
    change(header)
    return safetensors_start(header) + content[end:] + bytes(PADDING)


def failure(user, *arguments):
    def limit():  # A model that is wrongly admitted must not take the machine's memory.
        resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))

    environment = {"HOME": str(user.home), "HF_ENDPOINT": user.hub.url}
    options = {"env": environment, "preexec_fn": None if UNDER_ASAN else limit, "timeout": 60}
    done = subprocess.run([QUIRE, *arguments], capture_output=True, text=True, check=False, **options)
    assert done.returncode == 1, done.stderr
    return done.stderr


@pytest.mark.parametrize(
    ("files", "weights", "same_as"),
    [
        (TINY | index_of("model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"), WEIGHTS, "llama"),
        (SHARDED | index_of("model-00001-of-00009.safetensors"), "-of-00003.safetensors", "llama_odd"),
        (SMALL_FILES | {"gptq_model-4bit.safetensors": TINY[WEIGHTS]}, "gptq_model-4bit.safetensors", "llama"),
        (SHARDED | {"consolidated.safetensors": b"other", "params.json": b"{}"}, "-of-00003.safetensors", "llama_odd"),
    ],
    ids=["whole beside a stale index", "other shards than the index's", "another name", "consolidated and sharded"],
)
def test_only_the_weights_that_load_are_downloaded(hub, user, files, weights, same_as):
    hub.push(files)
    reply = run(user, "generate", REPOSITORY, *REPLY)
    assert sorted(whole_downloads(hub)) == sorted(name for name in files if name.endswith(weights))
    assert run(user, "generate", REPOSITORY, *REPLY, HF_HUB_OFFLINE="1") == reply
    assert run(user, "generate", MODELS / same_as, *REPLY) == reply


def split(folder, tag, count):
    return [f"{folder}/m-{tag}-{number:05}-of-{count:05}.gguf" for number in range(1, count + 1)]


HELPERS = ["MTP/m-Q4_K_M-MTP.gguf", "mtp/m-Q4_K_M.gguf", "m-draft-Q4_K_M.gguf", "m-DFlash2-Q4_K_M.gguf", "imatrix.gguf"]
UNSLOTH = [
    "m-UD-IQ1_S.gguf",
    "m-UD-IQ2_XXS.gguf",
    "m-IQ4_XS.gguf",
    "m-UD-Q4_K_M.gguf",
    "m-UD-Q4_K_XL.gguf",
    "m-Q8_0.gguf",
]


@pytest.mark.parametrize(
    ("tag", "files", "chosen"),
    [
        ("", ["m-Q8_0.gguf", *HELPERS], "m-Q8_0.gguf"),
        ("", ["m-F16.gguf", "m-Q8_0.gguf", *HELPERS], "m-Q8_0.gguf"),
        ("", ["m-MXFP4.gguf", *HELPERS], "m-MXFP4.gguf"),
        (":Q8_0", ["MTP/m-Q8_0.gguf", "m-UD-Q8_0.gguf"], "m-UD-Q8_0.gguf"),
        (":draft", ["m-Q8_0.gguf", *HELPERS], "m-draft-Q4_K_M.gguf"),
        ("", ["m-DRAFT-Q4_K_M.gguf", "m-DRAFT-Q8_0.gguf"], "m-DRAFT-Q4_K_M.gguf"),
        ("", UNSLOTH, "m-UD-Q4_K_M.gguf"),
        (":IQ2_XXS", UNSLOTH, "m-UD-IQ2_XXS.gguf"),
        (":ud-q4_k_xl", UNSLOTH, "m-UD-Q4_K_XL.gguf"),
        ("", ["Q4_K_M/m-Q4_K_M.gguf", *split("UD-Q4_K_M", "UD-Q4_K_M", 2)], "Q4_K_M/m-Q4_K_M.gguf"),
        ("", [*split("Q4_K_M", "Q4_K_M", 1), *split("UD-Q4_K_M", "UD-Q4_K_M", 2)], *split("Q4_K_M", "Q4_K_M", 1)),
    ],
)
def test_the_model_is_told_from_the_files_beside_it(hub, user, tag, files, chosen):
    hub.push(dict.fromkeys(files, QWEN) | {chosen: LLAMA})
    path = run(user, "pull", REPOSITORY + tag)
    assert user.cached() == {chosen: LLAMA}
    assert run(user, "pull", REPOSITORY + tag, HF_HUB_OFFLINE="1") == path


def last_part_of_type(number):
    *_, (name, content) = PARTS.items()
    tensor = re.search(rb"blk\.\d\.ffn_up\.weight\x02\0\0\0", content).end() + 16
    return PARTS | {name: content[:tensor] + struct.pack("<I", number) + content[tensor + 4 :]}


def without(files, *names):
    return {name: content for name, content in files.items() if name not in names}


REFUSALS = {
    "architecture": (TINY | with_json("config.json", model_type="rwkv9"), "'rwkv9'"),
    "quantisation": (
        TINY | with_json("config.json", quantization_config={"quant_method": "bitsandbytes"}),
        "bitsandbytes",
    ),
    "hf_quant_config": (TINY | with_json("hf_quant_config.json", quantization={"quant_algo": "W2_NEW"}), "W2_NEW"),
    "quantize_config": (TINY | with_json("quantize_config.json", bits=7, group_size=32), "quantize_config.json"),
    "tokenizer": (TINY | with_json("tokenizer.json", model={"type": "WordLevel"}), "'WordLevel'"),
    "sentencepiece": (without(TINY, "tokenizer.json") | {"tokenizer.model": b"x"}, "AutoTokenizer.from_pretrained"),
    "template": (TINY | {"chat_template.jinja": b"{% unheard %}"}, "chat_template.jinja"),
    "no template": (TINY | with_json("tokenizer_config.json", chat_template=None), "--chat-template FILE"),
    "pytorch": (SMALL_FILES | {"pytorch_model.bin": b"x"}, "write owner/tiny@refs/pr/N"),
    "mistral": ({"params.json": b"{}", "consolidated.safetensors": b"x"}, "Mistral's or Meta's own format"),
    "consolidated": (SMALL_FILES | {"consolidated.safetensors": b"x"}, "Mistral's or Meta's own format"),
    "adapter": ({"adapter_config.json": b"{}", "adapter_model.safetensors": b"x"}, "only an adapter"),
    "onnx": (SMALL_FILES | {"onnx/model.onnx": b"x"}, "only as ONNX"),
    "folders": ({f"4bit/{name}": content for name, content in TINY.items()}, "only in folders"),
    "last shard": (without(SHARDED, "model-00003-of-00003.safetensors"), "has no model-00003-of-00003.safetensors"),
    "only a head": ({"MTP/m-Q8_0.gguf": LLAMA}, "was not found"),
    "last part": (last_part_of_type(34), "00003-of-00003.gguf: tensor blk."),
    "gguf template": (altered({"tokenizer.chat_template": "{% unheard %}"}), "tokenizer.chat_template"),
}


@pytest.mark.parametrize("kind", REFUSALS)
def test_a_refusal_names_its_cause_before_any_weights_download(hub, user, kind):
    files, words = REFUSALS[kind]
    hub.push(files)
    assert words in failure(user, "generate", REPOSITORY, *REPLY)
    assert not whole_downloads(hub)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda header: header["model.norm.weight"].update(dtype="I16"), "has type I16"),
        (lambda header: header.update(renamed=header.pop("model.norm.weight")), "model.norm.weight is missing"),
    ],
)
def test_a_tensor_is_refused_from_its_files_header(hub, user, change, words):
    hub.push(TINY | {WEIGHTS: padded(TINY[WEIGHTS], change)})
    assert words in user.refusal()
    assert [request.range for request in hub.downloads(WEIGHTS)] == ["bytes=0-65535"]


@pytest.mark.parametrize("model", RUNNABLE, ids=lambda folder: folder.name)
def test_no_model_that_runs_is_refused_from_its_headers(hub, user, model):
    files = {"tokenizer.json": TINY["tokenizer.json"]} | {file.name: file.read_bytes() for file in model.iterdir()}
    hub.push(files | {WEIGHTS: padded(files[WEIGHTS])})
    hub.faults["GET", WEIGHTS] = [Fault(), *[Fault(400)] * 9]
    assert f"HTTP 400 for {WEIGHTS}" in failure(user, "generate", REPOSITORY, "--raw", *REPLY)
    assert [request.range for request in hub.downloads(WEIGHTS)] == ["bytes=0-65535", None]


def test_a_repository_with_only_tiktokens_ranks_runs(hub, user):
    ranks = b"".join(b"%s %d\n" % (base64.b64encode(bytes([byte])), byte) for byte in range(256))
    config = {"tokenizer_class": "TikTokenTokenizer", "chat_template": "{{ messages[0].content }}"}
    files = {"tiktoken.model": ranks, "tokenizer_config.json": json.dumps(config).encode()}
    hub.push(without(TINY, "tokenizer.json") | files)
    reply = run(user, "generate", REPOSITORY, *REPLY)
    assert user.cached() == hub.files
    assert run(user, "generate", REPOSITORY, *REPLY, HF_HUB_OFFLINE="1") == reply


def test_a_pull_request_with_safetensors_is_a_way_out(hub, user):
    hub.refs["refs/pr/2"] = hub.main
    hub.push(REFUSALS["pytorch"][0])
    name = re.search(r"write (\S+)N;", user.refusal())[1] + "2"
    assert run(user, "generate", name, *REPLY) == run(user, "generate", MODELS / "llama", *REPLY)


def test_the_plan_of_all_files_is_a_way_out(hub, user):
    hub.push(altered(tensor_type=34) | {"tiny-Q5_K_M.gguf": LLAMA})
    command = re.search(r"`quire (.*)` shows", user.refusal())[1]
    (name,) = re.findall(r"^(\S+) +\S+ \S+  fits on cpu", run(user, *command.split()), re.MULTILINE)
    assert run(user, "generate", name, *REPLY)


def test_the_disk_must_have_room_for_all_shards_together(hub, user):
    hub.push(SHARDED)
    for shard in filter(lambda name: name.endswith(".safetensors"), SHARDED):
        hub.faults["HEAD", shard] = [Fault(headers={"X-Linked-Size": str(shutil.disk_usage(user.home).free // 2)})]
    assert "free some space" in user.refusal()
    assert not whole_downloads(hub)


def model_beyond_memory(user, factor):
    """The config and the header of a llama whose weights take so many times the free memory; and their size."""
    memory = json.loads(run(user, "plan", MODELS / "llama", "--json"))["free_bytes"]
    width, vocabulary = 4096, json.loads(TINY["config.json"])["vocab_size"]
    layers = 1 + int(factor * memory) // (1 << 33)
    inner = int(factor * memory) // (layers * 3 * width * 2) // 256 * 256
    sizes = {"hidden_size": width, "intermediate_size": inner, "num_hidden_layers": layers, "head_dim": 128}
    others = {"num_attention_heads": 1, "num_key_value_heads": 1, "tie_word_embeddings": True}
    layer = {f"self_attn.{name}_proj": [128, width] for name in "qkv"} | {"self_attn.o_proj": [width, 128]}
    layer |= {"mlp.up_proj": [inner, width], "mlp.gate_proj": [inner, width], "mlp.down_proj": [width, inner]}
    layer |= {"input_layernorm": [width], "post_attention_layernorm": [width]}
    shapes = {f"layers.{number}.{name}": shape for number in range(layers) for name, shape in layer.items()}
    header, size = {}, 0
    for name, shape in (shapes | {"embed_tokens": [vocabulary, width], "norm": [width]}).items():
        start, size = size, size + 2 * math.prod(shape)
        header[f"model.{name}.weight"] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, size]}
    return with_json("config.json", **sizes, **others), safetensors_start(header), size


def test_a_model_beyond_memory_is_planned_from_its_config_and_streams(hub, user):
    hub.push(TINY | model_beyond_memory(user, 20)[0])
    plan = json.loads(run(user, "plan", REPOSITORY, "--json"))
    assert (plan["fits_this_machine"], plan["runs_on_this_machine"]) == (False, True)
    assert plan["file_weight_bytes"] > 10 * plan["host_weight_bytes"] > 0
    assert plan["decode"]["tokens_per_second"] is None
    assert re.search(
        r"decode +unknown.* [\d.]+ tokens/s if the disk reads .* from disk at an unknown speed",
        run(user, "plan", REPOSITORY),
    )
    assert not hub.downloads(WEIGHTS)


def test_a_model_beyond_memory_costs_a_warning_before_its_download(hub, user):
    config, header, _ = model_beyond_memory(user, 1.5)
    hub.push(TINY | config | {WEIGHTS: header + bytes(PADDING)})
    assert "will be read from the disk as they are needed" in failure(user, "generate", REPOSITORY, *REPLY)


def test_a_cache_beyond_memory_is_refused_before_the_download(hub, user):
    assert "but only" in failure(user, "generate", REPOSITORY, "--cache-memory", "1000T", *REPLY)
    assert not hub.downloads(WEIGHTS)


def test_a_bad_setting_is_refused_before_the_download(hub, user):
    assert "more than the model's context" in failure(user, "generate", REPOSITORY, "--max-context", "9999", *REPLY)
    assert not hub.downloads(WEIGHTS)
