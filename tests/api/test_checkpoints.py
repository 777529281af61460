"""Reuse on recurrent and latent models. Each test shows the hit, and that the reply equals a cold one bit for bit."""

import contextlib
import os
from pathlib import Path

import pytest

from harness import CHAT, COMPLETIONS, MODELS, Server, copy_model, encode_request, token_ids, wait_for

SAMPLES = os.environ.get("QUIRE_SAMPLES")
SYSTEM = [{"role": "system", "content": "You are a careful assistant. " * 6}]

# Like the templates of thinking models, it opens a block that it leaves out of the history.
THINKING_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content.split('</think>')[-1] }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n<think>\n"
    "{{ '\\n</think>\\n\\n' if not enable_thinking }}{% endif %}"
)


class Pair:
    """A server, and another of the same model that keeps nothing."""

    def __init__(self, warm, cold):
        self.warm, self.cold = warm, cold

    def hit(self, path=CHAT, **body):
        """The first choice and the cached tokens of a reply that equals cold."""
        choices, cached = self.warm.sample(path, **body)
        assert (choices, 0) == self.cold.sample(path, **body)
        return choices[0], cached

    def history_tokens(self, messages):
        return self.warm.post("/tokenize", messages=messages, add_generation_prompt=False)["count"]


@contextlib.contextmanager
def serve(model, *flags):
    with Server(MODELS / model, *flags) as warm, Server(MODELS / model, *flags, "--disable-prefix-cache") as cold:
        yield Pair(warm, cold)


def user(text):
    return {"role": "user", "content": text}


def assistant(choice, **more):
    return {"role": "assistant", "content": choice["message"]["content"], **more}


@pytest.mark.parametrize(
    ("model", "flags"),
    [
        ("qwen3_5", []),
        ("glm_moe_dsa", []),
        ("qwen3_5_moe", ["--kv-bits", "4", "--max-kv-size", "70"]),
        ("glm4_moe_lite", ["--kv-bits", "8", "--max-kv-size", "70"]),
        ("lfm2", ["--prefill-step-size", "7"]),
        ("gemma4", []),
    ],
)
def test_one_conversation_does_not_leak_into_the_next_an_edit_a_regeneration_or_a_retry(model, flags):
    """Failure 3."""
    with serve(model, *flags) as pair:
        messages, known = SYSTEM, 0
        for topic in ("pages", "quires", "books"):
            messages = [*messages, user(f"What would you tell a beginner about {topic}?")]
            choice, cached = pair.hit(messages=messages)
            assert cached >= known
            known = pair.history_tokens(messages)
            messages.append(assistant(choice))
        messages.pop()

        assert pair.hit(messages=[*SYSTEM, user("Hello")])[1] >= pair.history_tokens(SYSTEM)
        edited = [*messages[:3], user("No, tell me about ink."), *messages[4:]]
        assert pair.history_tokens(messages[:3]) <= pair.hit(messages=edited)[1] < pair.history_tokens(edited[:4])
        regenerated, cached = pair.hit(messages=messages, seed=2)
        assert cached >= known
        assert regenerated != choice
        retried, cached = pair.hit(messages=messages)
        assert cached >= known
        assert retried == choice


@pytest.mark.parametrize("thinking", [True, False])
@pytest.mark.parametrize("template", ["own", "Qwen3.5-4B"])
def test_no_turn_computes_more_than_the_last_reply_and_the_new_message(tmp_path, template, thinking):
    if template == "own":
        file = tmp_path / "template.jinja"
        file.write_text(THINKING_TEMPLATE)
    elif SAMPLES:
        file = Path(SAMPLES, "templates", f"{template}.jinja")
    else:
        pytest.skip("QUIRE_SAMPLES names no folder of samples")
    options = {"chat_template_kwargs": {"enable_thinking": thinking}}

    # The pool is too small for all the checkpoints that the turns leave.
    with serve("qwen3_5", "--chat-template", file, "--cache-memory", "1MiB") as pair:
        messages, known = SYSTEM, 0
        for turn in range(20):
            messages = [*messages, user(f"And what about page {turn}?")]
            before = pair.warm.stats()["computed_tokens"]
            choice, cached = pair.hit(messages=messages, **options)
            assert cached == known
            prompt = pair.warm.post("/tokenize", messages=messages, **options)["count"]
            assert pair.warm.stats()["computed_tokens"] - before == prompt - known + len(choice["token_ids"]) - 1
            known = pair.history_tokens(messages)
            messages.append(assistant(choice, reasoning_content="Let me think."))
        assert pair.warm.stats()["evicted_bytes"] > 0


@pytest.mark.parametrize("model", ["qwen3_5", "lfm2"])
def test_a_one_token_prompt_starts_from_zeros_in_a_churned_pool(model):
    with serve(model, "--cache-memory", "256KiB") as pair:
        for seed in range(30):
            pair.warm.sample(prompt=token_ids(100, seed), n=2)
        assert pair.warm.stats()["evicted_bytes"] > 256 << 10
        choice, cached = pair.hit(COMPLETIONS, prompt=[319])
        assert cached == 0
        assert pair.hit(COMPLETIONS, prompt=[319, *choice["token_ids"]])[1] == 8


def test_checkpoints_are_counted_kept_apart_by_salts_and_forgotten():
    prompt = token_ids(100, 1)
    with serve("qwen3_5") as pair:
        hits = [pair.hit(COMPLETIONS, prompt=prompt, cache_salt=salt)[1] for salt in "ABA"]
        assert hits == [0, 0, 99]
        stats = pair.warm.stats()
        assert stats["checkpoints"] == 4
        assert stats["cached_bytes"] == stats["checkpoint_bytes"] + 2 * 128 * stats["bytes_per_token"]
        assert pair.warm.http.delete("/v1/cache").json()["freed_bytes"] == stats["cached_bytes"]
        assert pair.warm.stats()["checkpoints"] == 0
        assert pair.hit(COMPLETIONS, prompt=prompt, cache_salt="A")[1] == 0
        assert (pair.cold.stats()["checkpoints"], pair.cold.stats()["cached_bytes"]) == (0, 0)


def test_a_client_that_gives_up_resumes_at_the_very_token(tmp_path):
    size = 6000
    body = {"prompt": token_ids(size, 6), "max_tokens": 1}
    model = copy_model("qwen3_5", tmp_path / "model", config={"max_position_embeddings": 8192})
    with Server(model, "--prefill-step-size", "50") as server:
        with server.connect().send(encode_request(COMPLETIONS, body)):
            wait_for(lambda: server.stats()["computed_tokens"] >= size // 3)
        server.wait_until_idle()
        progress = server.stats()["computed_tokens"]
        choices, cached = server.sample(**body)
        assert cached == min(progress, size - 1)
        assert server.sample(**body, cache_salt="cold") == (choices, 0)
