"""Fill in the middle."""

import json
import shutil

import pytest
from tokenizers import AddedToken, Tokenizer

from harness import COMPLETIONS, MODELS, error_of
from scripted import ScriptedServer

QWEN = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|file_sep|>"]
AROUND = {"input_prefix": "def f():\n", "input_suffix": "\nf()"}


def with_markers(folder, markers, special=False):
    """The tiny Llama, whose last tokens become these."""
    shutil.copytree(MODELS / "llama", folder)
    described = json.loads((folder / "tokenizer.json").read_text())
    model = described["model"]
    model["vocab"] = {token: at for token, at in model["vocab"].items() if at < 320 - len(markers)}
    model["merges"] = model["merges"][: -len(markers)]
    tokenizer = Tokenizer.from_str(json.dumps(described))
    tokenizer.add_tokens([AddedToken(marker, special=special, normalized=False) for marker in markers])
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


@pytest.fixture(scope="module")
def coder(tmp_path_factory):
    with ScriptedServer(with_markers(tmp_path_factory.mktemp("coder") / "model", QWEN)) as server:
        yield server


def prompt_ids(server, **body):
    return server.post(COMPLETIONS, max_tokens=1, return_token_ids=True, **body)["choices"][0]["prompt_token_ids"]


@pytest.mark.parametrize(
    ("markers", "prompt"),
    [
        (QWEN[:3], "<|fim_prefix|>a<|fim_suffix|>b<|fim_middle|>"),
        (["<fim_prefix>", "<fim_middle>", "<fim_suffix>"], "<fim_prefix>a<fim_suffix>b<fim_middle>"),
        (["<｜fim▁hole｜>", "<｜fim▁begin｜>", "<｜fim▁end｜>"], "<｜fim▁begin｜>a<｜fim▁hole｜>b<｜fim▁end｜>"),
        (["[PREFIX]", "[MIDDLE]", "[SUFFIX]"], "[SUFFIX]b[PREFIX]a"),
    ],
)
def test_the_prompt_is_made_of_the_models_own_tokens(markers, prompt, tmp_path):
    with ScriptedServer(with_markers(tmp_path / "model", markers, special=True)) as server:
        assert prompt_ids(server, prompt="a", suffix="b") == server.post("/tokenize", prompt=prompt)["tokens"]


def test_a_marker_that_a_file_spells_stays_text(coder):
    tokens = prompt_ids(coder, prompt="a<|fim_middle|>", suffix="<|fim_prefix|><|im_end|>")
    assert [token for token in tokens if token >= 316 or token < 3] == [316, 317, 318]


def test_a_marker_ends_the_middle(coder):
    coder.say("return 1<|file_sep|>other.py")
    [choice] = coder.post(COMPLETIONS, prompt="a", suffix="b", max_tokens=50)["choices"]
    assert (choice["text"], choice["finish_reason"]) == ("return 1", "stop")
    assert coder.post("/api/generate", prompt="a", suffix="b", stream=False)["response"] == "return 1"
    assert "insert" in coder.post("/api/show", model="any")["capabilities"]


def test_typing_on_reuses_the_prefix(coder):
    coder.script({})
    prefix = "x = 1\n" * 30
    coder.sample(prompt=prefix, suffix="end")
    warm, cached = coder.sample(prompt=prefix + "y", suffix="end")
    assert cached >= 180
    assert warm == coder.sample(prompt=prefix + "y", suffix="end", cache_salt="cold")[0]


def test_infill_takes_what_llama_vim_sends(coder):
    prompt = "<|file_sep|>b.py\nB = 2\n<|file_sep|>\n<|fim_prefix|>def f():\n  x<|fim_suffix|>\nf()<|fim_middle|>"
    coder.script({prompt: " = 1\n\n  return x\nprint(1)\n"})
    body = AROUND | {"prompt": "  x", "input_extra": [{"filename": "b.py", "text": "B = 2"}], "n_predict": 64}
    body |= {"samplers": ["top_k", "top_p", "infill"], "cache_prompt": True, "t_max_prompt_ms": 500, "top_k": 40}
    reply = coder.post("/infill", **body, t_max_predict_ms=600_000)
    assert (reply["content"], reply["stop"], reply["stop_type"]) == (" = 1\n\n  return x\nprint(1)\n", True, "eos")
    assert reply["timings"]["predicted_n"] == reply["tokens_predicted"] > 0
    assert coder.post("/infill", **body, n_indent=2)["content"] == " = 1\n\n  return x\n"
    assert coder.post("/infill", **body | {"n_predict": 0})["tokens_cached"] == reply["tokens_evaluated"] - 1

    text = coder.http.post("/infill", json=body | {"stream": True, "stop": ["print"]}).text
    parts = [json.loads(line.removeprefix("data: ")) for line in text.splitlines() if line]
    assert "".join(part["content"] for part in parts) == " = 1\n\n  return x\n"
    assert [part["stop"] for part in parts] == [False] * (len(parts) - 1) + [True]
    assert parts[-1]["stopping_word"] == "print"


def test_a_model_without_such_tokens_says_so(tiny):
    for path, body, field in [
        (COMPLETIONS, {"prompt": "a", "suffix": "b"}, "suffix"),
        ("/infill", AROUND, "input_suffix"),
    ]:
        error = error_of(tiny.http.post(path, json=body), 400)
        assert error["param"] == field
        assert "fill in the middle" in error["message"]
    assert tiny.sample(prompt="a", suffix="")[0] == tiny.sample(prompt="a")[0]
