"""A raw prompt's BOS, and the places of its tokens in its text."""

import json

import pytest
from tokenizers import Tokenizer, decoders, models, normalizers, processors

from harness import COMPLETIONS, Server, copy_model


@pytest.fixture(scope="module")
def llama2(tmp_path_factory):
    """A tokenizer with byte fallback, which composes accents and puts a space before each stretch of text."""
    spellings = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁", "a", "b", "é", "▁a", "▁b"]
    vocabulary = {spelling: token for token, spelling in enumerate(spellings)}
    tokenizer = Tokenizer(models.BPE(vocabulary, [("▁", "a"), ("▁", "b")], unk_token="<unk>", byte_fallback=True))
    tokenizer.add_special_tokens(spellings[:3])
    marks = [normalizers.NFC(), normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    tokenizer.normalizer = normalizers.Sequence(marks)
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    unmark = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    tokenizer.decoder = decoders.Sequence(unmark)
    model = copy_model("llama", tmp_path_factory.mktemp("llama2") / "model", tokenizer_config={"eos_token": "</s>"})
    tokenizer.save(str(model / "tokenizer.json"))
    with Server(model) as server:
        yield server


@pytest.mark.parametrize(
    ("prompt", "offsets"),
    [
        ("a\n\n\nb", [0, 1, 2, 3, 4]),
        ("a中\n文 b", [0, 1, 1, 1, 2, 3, 3, 3, 4]),
        ("a</s>b\nb", [0, 1, 5, 6, 7]),
        ("ae\u0301b\n a", [0, 1, 3, 4, 5]),
    ],
)
def test_each_token_of_a_prompt_has_its_own_offset(llama2, prompt, offsets):
    reply = llama2.post(COMPLETIONS, prompt=prompt, echo=True, logprobs=0, max_tokens=0)
    assert reply["choices"][0]["logprobs"]["text_offset"] == [0, *offsets]


def test_each_fallback_byte_of_a_reply_has_its_own_offset(llama2):
    reply = llama2.post(COMPLETIONS, prompt="a", logprobs=0, max_tokens=3, logit_bias={3 + ord("\n"): 100})
    assert reply["choices"][0]["logprobs"]["text_offset"] == [0, 1, 2]


@pytest.mark.parametrize(
    ("name", "config", "has_bos"),
    [("gemma4", {}, True), ("qwen2", {"add_bos_token": True}, True), ("qwen2", {"add_bos_token": False}, False)],
)
def test_a_model_that_needs_bos_gets_it_once(tmp_path, name, config, has_bos):
    model = copy_model(name, tmp_path / "model", tokenizer_config=config | {"bos_token": "<|im_start|>"})
    assert json.loads((model / "tokenizer.json").read_text())["post_processor"] is None
    with Server(model) as server:
        bare = server.post("/tokenize", prompt="Hello", add_special_tokens=False)["tokens"]
        assert server.post("/tokenize", prompt="Hello")["tokens"] == [1] * has_bos + bare
        assert server.post("/tokenize", prompt="<|im_start|>Hello")["tokens"] == [1, *bare]
