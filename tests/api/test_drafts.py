"""--draft-model and --speculate, as a user gives them."""

import numpy as np
import pytest
from safetensors import deserialize
from safetensors.numpy import save_file

from harness import CHAT, HELLO, MODELS, ROOT, Server, copy_model, pull, run, token_ids
from scripted import ScriptedServer


def with_vocabulary(folder, size):
    """The tiny Qwen2 in fp32, with its embedding and output matrix padded to `size` rows."""
    copy_model("qwen2", folder, config={"vocab_size": size})
    tensors = {}
    for name, stored in deserialize((folder / "model.safetensors").read_bytes()):
        assert stored["dtype"] == "BF16"
        values = (np.frombuffer(stored["data"], np.uint16).astype(np.uint32) << 16).view(np.float32)
        tensors[name] = values.reshape(stored["shape"])
        if "embed_tokens" in name or "lm_head" in name:
            tensors[name] = np.pad(tensors[name], ((0, size - stored["shape"][0]), (0, 0)))
    save_file(tensors, folder / "model.safetensors")
    return folder


@pytest.mark.parametrize(("model_size", "draft_size"), [(384, 320), (320, 384)])
def test_a_draft_may_have_other_padding(tmp_path, model_size, draft_size):
    model, draft = with_vocabulary(tmp_path / "model", model_size), with_vocabulary(tmp_path / "draft", draft_size)
    body = {"prompt": [model_size - 1, *token_ids(20, 1)] * 2, "max_tokens": 24, "temperature": 0}
    with Server(model, "--speculate", "off") as plain, Server(model, "--draft-model", draft) as drafting:
        assert drafting.sample(**body)[0] == plain.sample(**body)[0]
        assert drafting.stats()["accepted_tokens"] > 0
        assert drafting.stats()["draft_bytes"] > 0


def test_a_real_draft_is_mostly_right_and_changes_no_reply():
    model, draft = (pull(f"HuggingFaceTB/SmolLM2-{size}-Instruct") for size in ("360M", "135M"))
    question = [{"role": "user", "content": "Why is the sky blue?"}]

    def replies(server):
        return [server.sample(CHAT, messages=question, max_tokens=32, temperature=each) for each in (0, 0.7)]

    with Server(model, "--quantize", "q8_0", "--speculate", "off") as plain:
        expected = replies(plain)
    with Server(model, "--quantize", "q8_0", "--draft-model", draft) as server:
        assert replies(server) == expected
        assert expected[1][1] > 0
        assert server.stats()["accepted_tokens"] > server.stats()["drafted_tokens"] / 3
        assert f"draft tokens: from {draft}, and from prompt lookup" in server.log()


def test_verify_tries_the_mtp_layer_and_native_numerics():
    result = run("verify", ROOT / "tests/fixtures/mtp/qwen3_5_moe.gguf", "--speculate", "mtp", "--numerics", "native")
    assert result.returncode == 0, result.stdout + result.stderr


def test_a_draft_model_that_is_not_used_costs_a_warning():
    with Server(MODELS / "llama", "--draft-model", MODELS / "llama", "--speculate", "lookup") as server:
        assert "--draft-model is used only with --speculate auto" in server.log()


def test_a_draft_model_that_is_not_there_is_named(tmp_path):
    result = run("serve", MODELS / "llama", "--draft-model", tmp_path / "absent")
    assert result.returncode != 0
    assert str(tmp_path / "absent") in result.stderr


def test_a_prediction_supplies_drafts_and_changes_nothing():
    text = "".join(f"{at * 7919 % 1000} " for at in range(150))
    with ScriptedServer(MODELS / "llama") as server:
        server.say(text)

        def ask(**prediction):
            before = server.stats()["accepted_tokens"]
            return server.sample(CHAT, messages=HELLO, max_tokens=400, **prediction)[0], server.stats()[
                "accepted_tokens"
            ] - before

        (plain, few), (predicted, many) = ask(), ask(prediction={"type": "content", "content": text})
        assert predicted == plain
        assert many > few + 200
