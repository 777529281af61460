"""The official client, on a real model that sees."""

import json
import statistics

import pytest

from harness import HELLO, ROOT, Server, pull, wait_for
from images import BOUNDED, check_together_equals_alone, image, message, noise, user

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
SIGN = (ROOT / "tests/fixtures/sign.png").read_bytes()
REFERENCE = json.loads((ROOT / "tests/fixtures/smolvlm_256m_reference.json").read_text())
ENCODED = "quire_encoded_views_total"


@pytest.fixture(scope="module")
def server():
    with Server(pull(MODEL), "--threads", "2") as server:
        yield server


def ask(server, messages, **options):
    return server.openai.chat.completions.create(model=MODEL, messages=messages, temperature=0, **options)


@pytest.mark.parametrize("case", REFERENCE["prompts"], ids=["text", "tiles", "turns"])
def test_prompts_are_those_of_transformers(server, case):
    chat = [
        message(role, *(part if isinstance(part, str) else image(noise(*part), detail="high") for part in parts))
        for role, parts in case["chat"]
    ]
    expected = [token for token, count in case["runs"] for _ in range(count)]
    assert server.post("/tokenize", messages=chat)["tokens"] == expected


@pytest.mark.parametrize("detail", ["low", "high"])
def test_logprobs_are_those_of_transformers(server, detail):
    reference = REFERENCE[detail]
    options = {"logprobs": True, "top_logprobs": 20, "extra_body": {"return_tokens_as_token_ids": True}}
    chat = user(image(SIGN, detail=detail), REFERENCE["question"])
    reply = ask(server, chat, max_tokens=len(reference["tokens"]), **options)
    assert reply.usage.prompt_tokens == reference["prompt_tokens"]
    errors = []
    steps = zip(reply.choices[0].logprobs.content, reference["tokens"], reference["logprobs"], strict=True)
    for step, tokens, logprobs in steps:
        assert step.token == f"token_id:{tokens[0]}"
        ours = {other.token: other.logprob for other in step.top_logprobs}
        errors += [abs(ours[f"token_id:{token}"] - logprob) for token, logprob in zip(tokens, logprobs, strict=True)]
    print(f"{detail}: median error {statistics.median(errors):.5f}, worst {max(errors):.5f}, of {len(errors)}")
    assert statistics.median(errors) < 0.05


@pytest.mark.parametrize("detail", ["low", "high"])
def test_it_reads_a_sign_and_names_its_colour(server, detail):
    def answer(question):
        return ask(server, user(image(SIGN, detail=detail), question), max_tokens=16).choices[0].message.content.lower()

    assert "bakery" in answer("What word is on the sign?")
    encoded = server.metric(ENCODED)
    assert "red" in answer("What color is the background of the sign?")
    assert server.metric(ENCODED) == encoded


def test_cancelling_stops_the_encoder_within_a_tile(server):
    before = server.stats()
    with ask(server, user(image(noise(64, 64), detail="high")), stream=True) as stream:
        request = next(stream).id
        wait_for(lambda: server.stats()["steps"] > before["steps"])
        server.post(f"/v1/requests/{request}/cancel")
        assert [chunk.choices[0].finish_reason for chunk in stream] == ["abort"]
    after = server.stats()
    assert (after["encoded_views"], after["used_bytes"]) == (before["encoded_views"], 0)


@pytest.mark.usefixtures("server")
@pytest.mark.parametrize(("bound", "images"), [(65536, 2), (48, 1)])
def test_a_bounded_quantised_cache_serves_images_and_text_at_once(bound, images):
    chats = [user(image(source, detail="low"), "What is this?") for source in [SIGN, noise(64, 48)][:images]]
    chats += [HELLO, *(user(f"What is {number} and {number}?") for number in range(7 - images))]
    with Server(MODEL, "--threads", "2", *BOUNDED.format(bound).split()) as bounded:
        check_together_equals_alone(bounded, chats)
