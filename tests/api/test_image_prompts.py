"""The tokens that images become, and where they stand."""

import json

import pytest
from tokenizers import Tokenizer

from harness import CHAT, MODELS, Server, copy_model, error_of, run
from images import image, message, noise, png, post, reply_to, user

QWEN = MODELS / "qwen3_5_vision"
SMOLVLM = MODELS / "smolvlm"
PARTS_ONLY = (
    "{% for m in messages %}<|im_start|>{{ m.role }}:{% for part in m.content %}"
    "{% if part.type == 'text' %}{{ part.text }}{% elif part.type == 'image' and m.role == 'user' %}<image>{% endif %}"
    "{% endfor %}<|im_end|>{% endfor %}"
)


@pytest.fixture(scope="module")
def qwen():
    with Server(QWEN) as server:
        yield server


def prompt_of(server, messages):
    return server.post("/tokenize", messages=messages)["tokens"]


def text_of(server, messages):
    return server.post("/detokenize", tokens=prompt_of(server, messages))["prompt"]


def native(tokens):
    return f"<|vision_start|>{'<|image_pad|>' * tokens}<|vision_end|>"


def edited_smolvlm(folder, edit_tokens=lambda tokens: tokens):
    added = json.loads((SMOLVLM / "tokenizer.json").read_text())["added_tokens"]
    changes = {"tokenizer": {"added_tokens": edit_tokens(added)}, "tokenizer_config": {"chat_template": PARTS_ONLY}}
    return copy_model("smolvlm", folder / "model", **changes)


def test_each_image_has_a_token_for_each_cell_of_its_grid(qwen):
    chat = [
        message("user", "a", image(noise(32, 16)), image(noise(40, 48)), "b", "c"),
        message("assistant", "d", image(noise(16, 16))),
        message("tool", {"type": "image_url", "image_url": image(noise(64, 8))["image_url"]["url"]}, "e"),
    ]
    text = text_of(qwen, chat)
    result = f"<tool_response>\n{native(8)}e\n</tool_response>"
    for part in (f"a{native(8)}{native(30)}b\nc<|im_end|>", f"d{native(4)}<|im_end|>", result):
        assert part in text
    reply = qwen.post(CHAT, messages=chat, max_tokens=1, return_token_ids=True)
    assert reply["prompt_token_ids"] == prompt_of(qwen, chat)


def test_the_model_sees_a_image_in_a_tools_result(qwen):
    def chat(seed):
        return [message("user", "Look"), message("tool", image(noise(32, 32, seed)))]

    assert reply_to(qwen, chat(1))[0] != reply_to(qwen, chat(2))[0]


@pytest.mark.parametrize("has_marks", [True, False])
def test_tiles_are_marked_whether_or_not_each_mark_is_a_token(tmp_path, has_marks):
    model = edited_smolvlm(tmp_path, lambda tokens: tokens if has_marks else tokens[:5])
    edge, tile = "<fake_token_around_image>", "<image>" * 16
    overview = f"{edge}<global-img>{tile}{edge}"
    rows = ["".join(f"{edge}<row_{row}_col_{column}>{tile}" for column in (1, 2, 3)) for row in (1, 2)]
    expected = f"<|im_start|>user:a\n{rows[0]}\n{rows[1]}\n\n{overview}\n{overview}<|im_end|>"
    chat = user("a\n", image(noise(30, 20), detail="high"), "\n", image(noise(90, 60), detail="low"))
    with Server(model) as server:
        assert prompt_of(server, chat) == Tokenizer.from_file(str(model / "tokenizer.json")).encode(expected).ids
        assert post(server, chat).status_code == 200
        assert text_of(server, user(image(noise(30, 20)))) == f"<|im_start|>user:{overview}<|im_end|>"


@pytest.mark.parametrize("special", [True, False])
def test_text_that_spells_the_placeholder_stays_text(tmp_path, special):
    model = edited_smolvlm(tmp_path, lambda tokens: [token | {"special": special} for token in tokens])
    placeholder = json.loads((model / "config.json").read_text())["image_token_id"]
    with Server(model) as server:
        assert placeholder not in prompt_of(server, user("<image>"))
        chat = user("<image> <image>", image(noise(8, 8)), "<image>")
        assert prompt_of(server, chat).count(placeholder) == 16
        assert "user:<image> <image><fake_token_around_image>" in text_of(server, chat)
        assert post(server, chat).status_code == 200


def test_a_template_that_reads_only_parts_gets_them_and_may_not_drop_a_image(tmp_path):
    with Server(edited_smolvlm(tmp_path)) as server:
        assert text_of(server, [{"role": "user", "content": "Hello"}]) == "<|im_start|>user:Hello<|im_end|>"
        error = error_of(post(server, [message("system", image(noise(8, 8))), *user(image(noise(8, 8)))]), 400)
    assert error["param"] == "messages"
    assert "holds 2 image(s), but the chat template makes a place for 1" in error["message"]


def test_texts_stay_apart_when_the_image_between_them_is_moved(tmp_path):
    with Server(edited_smolvlm(tmp_path)) as server:
        text = text_of(server, [*user("Look"), message("tool", "One.", image(noise(8, 8)), "Two.", "Three.")])
    assert "<tool_response>\nOne.<fake_token_around_image>" in text
    assert "Two.\nThree.\n</tool_response>" in text
    template = tmp_path / "template.jinja"
    template.write_text("{{ tools | tojson }}" + PARTS_ONLY)
    with Server(SMOLVLM, "--chat-template", template, "--tool-call-parser", "hermes") as server:
        text = text_of(server, [*user("Look"), message("tool", "One.", image(noise(8, 8)), "Two.")])
    assert "tool:One.\nTwo.<|im_end|><|im_start|>user:<fake_token_around_image>" in text


def test_a_recurrent_model_resumes_before_and_after_a_image():
    system = message("system", "Answer in a few words. " * 8)
    first, second = image(noise(96, 96, 1)), image(noise(96, 96, 2))
    chats = [[system, *user(*parts)] for parts in [(first, "What?"), (first, "Where?"), (second, "What?")]]
    with Server(QWEN) as warm, Server(QWEN, "--disable-prefix-cache") as cold:
        replies, cached = zip(*(reply_to(warm, chat) for chat in chats), strict=True)
        assert list(replies) == [reply_to(cold, chat)[0] for chat in chats]
        pieces = warm.post("/tokenize", messages=chats[0], return_token_strs=True)["token_strs"]
    assert cached[1] >= pieces.index("<|vision_end|>")
    assert pieces.index("<|im_start|>", 1) <= cached[2] <= pieces.index("<|image_pad|>")


@pytest.mark.parametrize(
    ("model", "placeholder", "limit", "tokens"),
    [(QWEN, "<|image_pad|>", 100, 100), (SMOLVLM, "<image>", 100, 80), (SMOLVLM, "<image>", 79, 16)],
)
def test_a_flag_scales_large_images_down(model, placeholder, limit, tokens):
    chat = user(image(noise(200, 200), detail="high"))
    with Server(model, "--max-image-tokens", limit) as server:
        assert text_of(server, chat).count(placeholder) == tokens
        assert post(server, chat).status_code == 200


@pytest.mark.parametrize("name", ["qwen3_5_vision", "smolvlm"])
def test_a_gguf_model_sees_through_its_projector(name):
    chats = [user(image(noise(64, 48, seed), detail="high"), "What?") for seed in (1, 2)]
    with Server(MODELS.parent / f"gguf/{name}.gguf") as gguf, Server(MODELS / name) as folder:
        assert prompt_of(gguf, chats[0]) == prompt_of(folder, chats[0])
        assert reply_to(gguf, chats[0])[0] != reply_to(gguf, chats[1])[0]


def test_generate_says_what_the_server_says(qwen, tmp_path):
    files = [tmp_path / "a.png", tmp_path / "b.png"]
    for seed, file in enumerate(files):
        file.write_bytes(png(noise(40, 24, seed)))
    flags = ["--prompt", "What?", "--max-tokens", 12, "--seed", 3]
    result = run("generate", QWEN, "--image", files[0], "--image", files[1], *flags)
    chat = user(*(image(file.read_bytes()) for file in files), "What?")
    reply = qwen.post(CHAT, messages=chat, max_tokens=12, seed=3)
    assert result.stdout == reply["choices"][0]["message"]["content"].replace("\r", "\n") + "\n"
    assert f"read {reply['usage']['prompt_tokens']} tokens" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["generate", QWEN, "--prompt", "a", "--image", QWEN / "absent.png"], "absent.png"),
        (["generate", QWEN, "--prompt", "a", "--image", QWEN / "config.json"], "config.json' cannot be used"),
        (["generate", MODELS / "llama", "--prompt", "a", "--image", QWEN / "config.json"], "reads only text"),
        (["serve", SMOLVLM, "--port", 0, "--max-image-tokens", 15], "smallest image has 16"),
        (["serve", "absent/model", "--allowed-media-domains", "*.test"], "no scheme, path or wildcard"),
    ],
)
def test_commands_name_what_is_wrong(arguments, cause):
    result = run(*arguments)
    assert result.returncode == 1
    assert cause in result.stderr
