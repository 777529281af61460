"""Each test shows the hit, and that the reply equals a cold one bit for bit."""

import pytest

from harness import CHAT, COMPLETIONS, HELLO, MODELS, Server, encode_request, environment, token_ids, wait_for

WINDOW = 40


@pytest.fixture
def warm(tiny):
    tiny.http.delete("/v1/cache")
    assert tiny.stats()["cached_bytes"] == 0
    return tiny


def hit(server, cold, path=COMPLETIONS, **body):
    """The first choice and the cached tokens of a reply that equals cold."""
    choices, cached = server.sample(path, **body)
    assert (choices, 0) == cold.sample(path, **body)
    return choices[0], cached


def test_turns_and_new_chats_reuse_what_they_share(warm, cold):
    def count(messages, **options):
        return warm.post("/tokenize", messages=messages, **options)["count"]

    system = [{"role": "system", "content": "You are a careful assistant. " * 10}]
    messages, known = system, 0
    for question in ("One?", "Two?", "Three?"):
        messages = [*messages, {"role": "user", "content": question}]
        choice, cached = hit(warm, cold, CHAT, messages=messages)
        assert cached >= known
        known = count(messages)
        messages.append({"role": "assistant", "content": choice["message"]["content"]})
    assert hit(warm, cold, CHAT, messages=system + HELLO)[1] > count(system, add_generation_prompt=False)


@pytest.mark.parametrize("size", [1, 2, 31, 32, 33, 128, 129, 300])
def test_a_repeat_and_a_continuation_reuse_all_but_one_token(warm, cold, size):
    prompt = token_ids(size, 1)
    choice, cached = hit(warm, cold, prompt=prompt)
    assert cached == 0
    assert hit(warm, cold, prompt=prompt)[1] == size - 1
    assert hit(warm, cold, prompt=prompt + choice["token_ids"])[1] == size + 8 - 1
    assert hit(warm, cold, prompt=prompt[: size // 2] + [319, 319])[1] == size // 2


@pytest.mark.parametrize(
    ("model", "flags"),
    [
        ("mistral", []),
        ("gemma3", ["--kv-bits", "8"]),
        ("gpt_oss", ["--kv-bits", "4"]),
        ("llama", ["--max-kv-size", "40"]),
    ],
)
def test_a_prompt_of_four_windows_is_reused_after_a_reply_of_two(model, flags):
    body = {"prompt": token_ids(4 * WINDOW, 2), "max_tokens": 2 * WINDOW}
    with Server(MODELS / model, *flags) as server:
        first, cached = server.sample(**body)
        assert cached == 0
        assert server.sample(**body) == (first, 4 * WINDOW - 1)


def test_a_cached_prompt_is_scored_again(warm, cold):
    prompt = token_ids(100, 3)
    hit(warm, cold, prompt=prompt)
    choice, cached = hit(warm, cold, prompt=prompt, echo=True)
    assert (len(choice["logprobs"]["token_logprobs"]), cached) == (108, 0)
    assert hit(warm, cold, prompt=prompt)[1] == 99


@pytest.mark.parametrize(("path", "body"), [(CHAT, {"messages": HELLO}), (COMPLETIONS, {"prompt": "Hello there"})])
def test_salts_keep_caches_apart(warm, cold, path, body):
    count = warm.post("/tokenize", **body)["count"]
    hits = [hit(warm, cold, path, **body, cache_salt=salt)[1] for salt in ("A", "B", "A", None)]
    assert hits == [0, 0, count - 1, 0]


def test_choices_compute_their_prompt_once_and_count_it_once(warm, cold):
    before = warm.stats()["computed_tokens"]
    assert hit(warm, cold, prompt=token_ids(600, 4), n=4)[1] == 0
    assert warm.stats()["computed_tokens"] - before < 2 * 600
    assert hit(warm, cold, prompt=token_ids(600, 4), n=4)[1] == 599


def test_nothing_stays_without_the_prefix_cache(cold):
    assert cold.sample(prompt=token_ids(200, 5), n=2) == cold.sample(prompt=token_ids(200, 5), n=2)
    stats = cold.stats()
    assert (stats["free_bytes"], stats["cached_tokens"]) == (stats["total_bytes"], 0)


def test_memory_levels_off_under_churn(cold):
    no_quarantine = environment(ASAN_OPTIONS="quarantine_size_mb=0")  # Or ASan itself would keep what is freed.
    with Server(MODELS / "llama", "--cache-memory", "2MiB", env=no_quarantine) as server:
        resident = {}
        for seed in range(300):
            body = {"prompt": token_ids(150, seed), "max_tokens": 1000 if seed % 3 == 0 else 4, "ignore_eos": True}
            if seed % 3 == 0:
                with server.connect().send(encode_request(COMPLETIONS, body | {"stream": True})) as dropped:
                    dropped.read_head()
                    dropped.read_chunk()
                    dropped.read_chunk()
            else:
                server.stream(COMPLETIONS, **body)
            resident[seed] = server.resident_bytes()
        server.wait_until_idle()
        assert server.stats()["evicted_bytes"] > 0
        assert resident[299] - resident[150] < 8 << 20
        assert hit(server, cold, prompt=token_ids(150, 299))[1] == 149


def test_a_client_that_gives_up_and_retries_gets_further(roomy):
    size = 9000
    body = {"prompt": token_ids(size, 6)}
    with Server(roomy, "--prefill-step-size", "64") as server:
        for attempt in (1, 2):
            with server.connect().send(encode_request(COMPLETIONS, body | {"max_tokens": 1})):
                wait_for(lambda: server.stats()["computed_tokens"] >= attempt * size // 3)  # noqa: B023
            server.wait_until_idle()
        choices, cached = server.sample(**body)
        assert cached >= 2 * size // 3
        assert server.stats()["computed_tokens"] < size + 20
        assert server.sample(**body, cache_salt="cold") == (choices, 0)
