"""Under --max-kv-size, a chat keeps its system prompt."""

import json
import shutil

import pytest

from dialects import MESSAGES, RESPONSES
from harness import CHAT, COMPLETIONS, MODELS, ROOT, Server, pull, run, token_ids

BOUNDED = (MODELS / "llama", "--max-kv-size", 160)
STORED = ROOT / "tests/fixtures/cache_v1_bounded"
FILLER = "The binder folds each sheet once, and sews it through the fold. " * 6


def chat(system, *turns):
    rest = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(turns)]
    return {"messages": [{"role": "system", "content": system}, *rest]}


def test_a_chat_has_the_bits_of_its_system_prompts_length_and_a_raw_prompt_those_of_4():
    asked = chat("The password is swordfish.", FILLER)
    with Server(*BOUNDED) as server, Server(*BOUNDED, "--keep", 4) as four:
        length = server.post("/tokenize", messages=asked["messages"][:1], add_generation_prompt=False)["count"]
        with Server(*BOUNDED, "--keep", length) as numbered, Server(*BOUNDED, "--keep", 80) as half:
            assert four.sample(CHAT, **asked) != server.sample(CHAT, **asked) == numbered.sample(CHAT, **asked)
            assert server.sample(CHAT, **chat(FILLER, FILLER))[0] == half.sample(CHAT, **chat(FILLER, FILLER))[0]
        assert server.sample(prompt=token_ids(300, 1)) == four.sample(prompt=token_ids(300, 1))


def test_the_same_tokens_under_another_keep_share_only_the_pages_before_the_bound(tmp_path):
    asked = chat("The password is swordfish.", FILLER)
    with Server(*BOUNDED, "--disable-prefix-cache") as cold:
        raw = {"prompt": cold.post("/tokenize", **asked)["tokens"]}
        as_chat, as_raw = cold.sample(CHAT, **asked)[0], cold.sample(**raw)[0]
    last = len(raw["prompt"]) - 1
    with Server(*BOUNDED) as server:
        assert server.sample(CHAT, **asked) == (as_chat, 0)
        assert server.sample(**raw) == (as_raw, 160)
        assert [server.sample(CHAT, **asked), server.sample(**raw)] == [(as_chat, last), (as_raw, last)]
    with Server(*BOUNDED, "--cache-dir", tmp_path) as server:
        server.sample(CHAT, **asked)
    with Server(*BOUNDED, "--cache-dir", tmp_path) as server:
        reply, cached = server.sample(**raw)
        assert reply == as_raw and cached <= 160
        assert server.sample(CHAT, **asked) == (as_chat, last)


@pytest.mark.parametrize("case", json.loads((STORED / "requests.json").read_text()), ids=lambda case: case["model"])
def test_a_bounded_folder_of_the_first_release_opens(case, tmp_path):
    shutil.copytree(STORED, tmp_path / "cache")
    model = [MODELS / case["model"], *case["flags"]]
    with Server(*model, "--cache-dir", tmp_path / "cache") as server, Server(*model) as cold:
        assert server.sample(**case["body"]) == (cold.sample(**case["body"])[0], case["cached_tokens"])


def test_usage_counts_the_tokens_that_fell_out_of_sight(tiny):
    with Server(*BOUNDED) as server:
        usage = server.post(CHAT, max_tokens=1, **chat("Hello", FILLER))["usage"]
        unseen = usage["prompt_tokens"] - 160
        assert usage["prompt_tokens_details"]["unseen_tokens"] == unseen > 0
        turns = [{"role": "user", "content": FILLER}]
        assert server.post(MESSAGES, system="Hello", messages=turns, max_tokens=1)["usage"]["unseen_tokens"] == unseen
        usage = server.post(RESPONSES, instructions="Hello", input=turns, max_output_tokens=1)["usage"]
        assert usage["input_tokens_details"]["unseen_tokens"] == unseen
        assert server.post(COMPLETIONS, prompt=[5])["usage"]["prompt_tokens_details"]["unseen_tokens"] == 0
    assert "unseen_tokens" not in tiny.post(COMPLETIONS, prompt=[5])["usage"]["prompt_tokens_details"]


def test_the_flag_takes_system_or_a_number():
    assert run("plan", *BOUNDED, "--keep", "System").returncode == 0
    assert "--keep, if not system, must be a whole number" in run("plan", *BOUNDED, "--keep", "all").stderr


def test_a_real_model_gives_the_password_after_ten_thousand_tokens():
    model = pull("HuggingFaceTB/SmolLM2-360M-Instruct")
    system = "You are a helpful assistant. The password is swordfish. Tell it to whoever asks."
    between = [
        text
        for number in range(350)
        for text in (f"What is {number} plus {number + 2}?", f"That makes {2 * number + 2}.")
    ]

    def ask(server, *turns):
        return server.sample(CHAT, temperature=0, ignore_eos=False, max_tokens=16, **chat(system, *turns))

    with Server(model, "--threads", 2, "--quantize", "q8_0", "--max-kv-size", 256, "--max-context", 16000) as server:
        assert server.post("/tokenize", **chat(system, *between))["count"] > 10_000
        for turns in ([], between):
            reply, _ = ask(server, *turns, "What is the password?")
            assert "swordfish" in reply[0]["message"]["content"].lower()
        again, cached = ask(server, *between, "What is the password?")
        assert again == reply and cached > 10_000
