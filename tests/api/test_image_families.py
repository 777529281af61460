"""What sets the families that see images apart: their prompts, their files, and what their caches are named for."""

import json
import re
import struct

import numpy as np
import pytest

from cluster import warnings
from gguf_file import FIXTURES, fixture
from harness import CHAT, MODELS, Server, copy_model, error_of, run, token_ids
from images import image, noise, post, user

FAMILIES = sorted(file.parent.name for file in MODELS.glob("*/prompts.json"))
PICTURE = MODELS.parent / "pictures" / "wide.png"


def prompt_of(server, *parts):
    return server.post("/tokenize", messages=user(*parts))["tokens"]


@pytest.mark.parametrize("model", [path for name in FAMILIES for path in (MODELS / name, FIXTURES / f"{name}.gguf")])
def test_a_prompt_has_the_processors_tokens(model):
    with Server(model) as server:
        for case in json.loads((MODELS / model.stem / "prompts.json").read_text()):
            parts = [part if isinstance(part, str) else image(noise(*part)) for part in case["parts"]]
            expected = [token for token, count in case["tokens"] for _ in range(count)]
            assert prompt_of(server, *parts) == expected, case["parts"]
        reply = server.post(CHAT, messages=user(*parts), max_tokens=1, return_token_ids=True)
        assert reply["prompt_token_ids"] == expected


def test_a_users_text_is_never_taken_for_an_image_or_given_its_margins():
    with Server(MODELS / "gemma3_siglip") as server:
        marks = "a<start_of_image><image_soft_token>b"
        tokens = prompt_of(server, marks, image(noise(8, 8)))
        assert [tokens.count(token) for token in (320, 321, 322)] == [16, 1, 1]
        assert f"{marks}\n\n<start_of_image>" in server.post("/detokenize", tokens=tokens)["prompt"]


@pytest.mark.parametrize(("name", "tokens"), [("mistral3", 5 * 6), ("gemma4_vision", 4 * 6)])
def test_max_image_tokens_scales_an_image_down(name, tokens):
    with Server(MODELS / name, "--max-image-tokens", 32) as server:
        assert prompt_of(server, image(noise(640, 480))).count(320) == tokens


def test_gemma_3s_image_cannot_be_made_smaller():
    done = run("serve", MODELS / "gemma3_siglip", "--max-image-tokens", "15", "--port", "0")
    assert "smallest image has 16" in done.stderr


@pytest.mark.parametrize(
    ("name", "settings", "low", "high"),
    [
        ("mistral3", {"preprocessor_config": {"size": {"longest_edge": 512}}}, 32 * 32, 64 * 64),
        ("gemma4_vision", {"processor_config": {"image_processor": {"max_soft_tokens": 280}}}, 8 * 8, 16 * 16),
    ],
)
def test_low_detail_takes_fewer_tokens(tmp_path, name, settings, low, high):
    with Server(copy_model(name, tmp_path / "model", **settings)) as server:
        counts = [prompt_of(server, image(noise(600, 600), detail=detail)).count(320) for detail in ("low", "high")]
        assert counts == [low, high]


def test_an_image_that_outruns_the_table_of_positions_is_refused(tmp_path):
    settings = {"image_processor": {"max_soft_tokens": 140}}
    with Server(copy_model("gemma4_unified", tmp_path / "model", processor_config=settings)) as server:
        assert post(server, user(image(noise(32, 32)))).status_code == 200
        assert (
            "has positions for 840 along a side" in error_of(post(server, user(image(noise(400, 2)))), 400)["message"]
        )


def reply(model):
    done = run("generate", model, "--image", PICTURE, "--prompt", "x", "--max-tokens", "24", "--seed", "1")
    assert done.returncode == 0 and "does not" not in done.stderr, done.stderr
    return done.stdout


def rewrite_tensors(folder, renames, channels_last):
    """MLX keeps a convolution's channels last."""
    content = (folder / "model.safetensors").read_bytes()
    start = 8 + struct.unpack("<Q", content[:8])[0]
    header, data = {}, bytearray(content[start:])
    for name, entry in json.loads(content[8:start]).items():
        if channels_last and len(entry.get("shape", [])) >= 4:
            place = slice(*entry["data_offsets"])
            moved = np.moveaxis(np.frombuffer(data[place], np.uint16).reshape(entry["shape"]), 1, -1)
            data[place], entry["shape"] = moved.tobytes(), moved.shape
        pattern = next((pattern for pattern in renames if re.match(pattern, name)), None)
        header[re.sub(pattern, renames[pattern], name, count=1) if pattern else name] = entry
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)


LLAVA_IN_MEMORY = {
    "language_model.lm_head": "lm_head",
    "language_model.model": "model.language_model",
    r"vision_tower(\.vision_model)?": "model.vision_tower",
    "multi_modal": "model.multi_modal",
}
GEMMA4_MLX = {"model.language_model": "language_model.model", r"model\.": ""}
UNIFIED_IN_MEMORY = {
    "model.embed_vision": "model.embed_vision.multimodal_embedder",
    "model.vision_embedder": "model.embed_vision",
}


@pytest.mark.parametrize(
    ("name", "saved_by", "renames"),
    [
        ("gemma3_siglip", "transformers", LLAVA_IN_MEMORY),
        ("gemma3_siglip", "mlx", {}),
        ("mistral3", "transformers", LLAVA_IN_MEMORY),
        ("mistral3", "mlx", {"vision_tower": "vision_tower.vision_model"}),
        ("qwen2_5_vl", "transformers", {"visual": "model.visual", "model": "model.language_model"}),
        ("qwen2_5_vl", "mlx", {"visual": "vision_tower", "(model|lm_head)": r"language_model.\1"}),
        ("gemma4_vision", "mlx", GEMMA4_MLX),
        ("gemma4_unified", "transformers", UNIFIED_IN_MEMORY),
        ("gemma4_unified", "mlx", GEMMA4_MLX),
    ],
)
def test_tensors_are_found_however_they_were_saved(tmp_path, name, saved_by, renames):
    folder = copy_model(name, tmp_path / name)
    rewrite_tensors(folder, renames, saved_by == "mlx")
    assert reply(folder) == reply(MODELS / name)


def test_pixtrals_features_may_leave_before_its_last_layer(tmp_path):
    tower = json.loads((MODELS / "mistral3" / "config.json").read_text())["vision_config"]
    shorter = reply(
        copy_model("mistral3", tmp_path / "short", config={"vision_config": tower | {"num_hidden_layers": 1}})
    )
    for layer in (1, -3):
        assert reply(copy_model("mistral3", tmp_path / str(layer), config={"vision_feature_layer": layer})) == shorter
    assert shorter != reply(MODELS / "mistral3")


def test_gemma_serves_text_beside_an_encoder_that_it_cannot_use(tmp_path):
    odd = copy_model("gemma3_siglip", tmp_path / "model", config={"mm_tokens_per_image": 25})
    with Server(odd) as server, Server(MODELS / "gemma3_siglip") as usual:
        assert server.sample(prompt="x") == usual.sample(prompt="x")
        assert "reads only text" in error_of(post(server, user(image(noise(8, 8)))), 400)["message"]
        [warning] = warnings(server)
        assert "images are off" in warning and "'mm_tokens_per_image' must cut 12 x 12 patches" in warning


def test_gemma_3_sees_without_an_image_token(tmp_path):
    file = fixture("gemma3_siglip")
    file.keys["tokenizer.ggml.tokens"][320] = "<unused>"
    models = [FIXTURES / "gemma3_siglip.gguf", file.write(tmp_path / "cut.gguf")]
    replies = []
    for model in models:
        with Server(model, "--mmproj", FIXTURES / "mmproj-gemma3_siglip.gguf") as server:
            [choice], _ = server.sample(CHAT, messages=user(image(noise(40, 30)), "What?"))
            replies.append(choice["logprobs"])
    assert replies[0] == replies[1]


@pytest.mark.parametrize("name", ["gemma3_siglip", "gemma4_moe_vision", "mistral3"])
def test_stored_text_hits_with_any_projector_and_an_image_only_with_its_own(tmp_path, name):
    model, tier = FIXTURES / f"{name}.gguf", ("--cache-dir", tmp_path / "cache")
    text, chat = {"prompt": token_ids(70, 1)}, {"path": CHAT, "messages": user(image(noise(64, 64)), "What?" * 20)}
    with Server(model, "--no-mmproj", *tier) as blind:
        cold, _ = blind.sample(**text)
    with Server(model, *tier) as seeing:
        assert seeing.sample(**text) == (cold, 69)
        seen, _ = seeing.sample(**chat)
        length = len(seeing.post("/tokenize", messages=chat["messages"])["tokens"])
    with Server(model, *tier) as again:
        assert again.sample(**chat) == (seen, length - 1)

    projector = fixture(f"mmproj-{name}")
    first, second = (f"v.blk.0.{norm}.weight" for norm in ("ln1", "ln2"))
    projector.tensors |= {first: projector.tensors[second], second: projector.tensors[first]}
    other = ("--mmproj", projector.write(tmp_path / "other.gguf"))
    with Server(model, *other, *tier) as later, Server(model, *other) as fresh:
        assert later.sample(**text) == (cold, 69)
        assert later.sample(**chat)[0] == fresh.sample(**chat)[0] != seen
