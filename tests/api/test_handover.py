"""Prefill on one worker and decode on another, by hand and behind vllm-router."""

import signal
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from cluster import PEER_KEY, Link, Redis, Router, flushed, prefill, skipped_restores, traffic, warnings, worker
from harness import CHAT, COMPLETIONS, MODELS, Server, error_of, token_ids, wait_for
from images import image, noise, reply_to, user

TINY = MODELS / "llama"
PROMPT = token_ids(300, 1)


def chat(server, number, **body):
    """A streamed reply's text and logprobs, and how many of its prompt's tokens were computed."""
    messages = [
        {"role": "system", "content": f"You are assistant {number % 3}. " * 8},
        {"role": "user", "content": f"Question {number}: why? " * (1 + number % 17)},
    ]
    asked = {"model": "any", "seed": number, "max_tokens": 12, "logprobs": True, "top_logprobs": 2}
    *chunks, last = server.stream(CHAT, messages=messages, stream_options={"include_usage": True}, **asked | body)
    usage = last["usage"]
    return [chunk["choices"] for chunk in chunks], usage["prompt_tokens"] - usage["prompt_tokens_details"][
        "cached_tokens"
    ]


def split(prefiller, *decoders):
    urls = [word for decoder in decoders for word in ("--decode", decoder.url)]
    return Router("--vllm-pd-disaggregation", "--prefill", prefiller.url, *urls, "--policy", "round_robin")


def test_100_streamed_chats_through_the_router_equal_a_single_workers():
    model = MODELS / "qwen3_5"
    with (
        Server(model, "--disable-prefix-cache") as single,
        worker(model) as prefiller,
        worker(model, peers=[prefiller]) as one,
        worker(model, peers=[prefiller]) as other,
        split(prefiller, one, other) as router,
        ThreadPoolExecutor(8) as pool,
    ):
        replies = list(pool.map(lambda number: chat(router, number)[0], range(100)))
        assert replies == [chat(single, number)[0] for number in range(100)]
        # The router reports the prefiller's cached tokens, so the decoders' own counts show the hits.
        computed = sum(stats["prompt_tokens"] - stats["cached_tokens"] for stats in (one.stats(), other.stats()))
        longest_prompt = 512
        assert 100 <= computed <= 100 + longest_prompt * skipped_restores(one, other)
        assert min(traffic(decoder, "peer")["read_bytes"] for decoder in (one, other)) > 0
        assert [traffic(flushed(decoder), "peer")["failures"] for decoder in (one, other)] == [0, 0]
        wait_for(lambda: flushed(prefiller).stats()["handovers"] == 0)


@pytest.mark.parametrize("sent", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stopped"])
def test_decoders_finish_what_reached_them_when_the_prefiller_fails_in_mid_transfer(sent, cold):
    def try_chat(number):
        try:
            return chat(router, number)[0]
        except (AssertionError, httpx.TransportError):
            return None  # The router could not have it prefilled.

    prefiller = worker(TINY)
    with (
        Link(prefiller) as link,
        worker(TINY, peers=[link]) as one,
        worker(TINY, peers=[link]) as other,
        split(prefiller, one, other) as router,
        ThreadPoolExecutor(8) as pool,
    ):
        link.strike(prefiller, sent, after_records=20)
        try:
            futures = [pool.submit(try_chat, number) for number in range(8, 24)]
            wait_for(lambda: link.strikes and any(traffic(decoder, "peer")["failures"] for decoder in (one, other)))
            flushed(one), flushed(other)
            prefiller.process.send_signal(signal.SIGCONT)
            replies = {number: future.result() for number, future in enumerate(futures, start=8) if future.result()}
            if sent == signal.SIGSTOP:
                assert len(replies) == 16
                flushed(prefiller)
        finally:
            prefiller.process.kill()
        assert replies == {number: chat(cold, number, model="any")[0] for number in replies}
        logs = flushed(one).log() + flushed(other).log()
        assert logs.count(f"POST {CHAT} ") == logs.count(f"POST {CHAT} 200") == len(replies) > 0


def test_replicas_behind_the_cache_aware_policy_share_through_the_store(cold):
    with (
        Redis() as redis,
        Server(TINY, "--cache-store", redis.url) as one,
        Server(TINY, "--cache-store", redis.url) as other,
        Router("--policy", "cache_aware", "--worker-urls", one.url, other.url) as router,
    ):
        assert chat(router, 16)[0] == chat(cold, 16)[0]
        assert [chat(flushed(replica), 16) for replica in (flushed(other), one)] == [(chat(cold, 16)[0], 1)] * 2


def test_a_decoder_pulls_only_what_it_lacks(cold):
    with worker(TINY) as prefiller, worker(TINY, peers=[prefiller]) as decoder:
        decoder.sample(prompt=PROMPT[:256])
        reply = decoder.sample(prompt=PROMPT, **prefill(prefiller, prompt=PROMPT))
        assert reply == (cold.sample(prompt=PROMPT)[0], 299)
        assert traffic(decoder, "peer")["read_bytes"] == 2 * 64 + (299 - 256) * decoder.stats()["bytes_per_token"]


def test_an_image_whose_tokens_see_one_another_is_handed_over():
    model, messages = MODELS / "gemma3_siglip", user("What is this?", image(noise(64, 48)))
    with (
        worker(model, "--prefill-step-size", "5", "--disable-prefix-cache") as prefiller,
        worker(model, peers=[prefiller]) as decoder,
    ):
        handover = prefill(prefiller, CHAT, messages=messages)
        reply, cached = reply_to(decoder, messages, extra_body={"ignore_eos": True} | handover)
        assert (cached, reply) == (decoder.stats()["prompt_tokens"] - 1, reply_to(prefiller, messages)[0])


@pytest.mark.parametrize("name", ["gemma3", "qwen3_5"])
def test_several_prompts_and_choices_are_handed_over_without_a_prefix_cache(name):
    body, model = {"prompt": [PROMPT, token_ids(65, 2), [7]], "n": 2}, (MODELS / name, "--disable-prefix-cache")
    with worker(*model) as prefiller, worker(*model, peers=[prefiller]) as decoder:
        assert decoder.sample(**body, **prefill(prefiller, **body)) == (prefiller.sample(**body)[0], 299 + 64)
        for server in (prefiller, decoder):
            wait_for(lambda server=server: server.stats()["free_bytes"] == server.stats()["total_bytes"])


@pytest.mark.parametrize(
    ("flags", "key", "cause"),
    [(["--kv-bits", 8], PEER_KEY, "numeric settings differ"), ([], "another-secret", "QUIRE_PEER_KEY")],
)
def test_a_worker_with_other_settings_or_another_secret_gets_nothing(flags, key, cause):
    with worker(TINY) as prefiller, worker(TINY, *flags, peers=[prefiller], peer_key=key) as decoder:
        reply = decoder.sample(prompt=PROMPT, **prefill(prefiller, prompt=PROMPT))
        assert reply == (decoder.sample(prompt=PROMPT, cache_salt="cold")[0], 0)
        [line] = warnings(decoder)
        assert cause in line
        assert key not in decoder.log() + prefiller.log()


def test_a_request_cannot_make_a_worker_call_anything_but_its_peers(cold):
    with worker(TINY) as prefiller, Link(prefiller) as stranger, worker(TINY) as lone:
        asked = prefill(prefiller, prompt=PROMPT)
        asked["kv_transfer_params"]["remote_port"] = stranger.port
        assert lone.sample(prompt=PROMPT, **asked) == cold.sample(prompt=PROMPT)
        assert "--peer" in warnings(lone)[0]
        with worker(TINY, peers=[lone, prefiller]) as decoder:
            assert decoder.sample(prompt=PROMPT, **asked) == (cold.sample(prompt=PROMPT)[0], 299)
            assert warnings(decoder) == []
        assert stranger.connections == 0


def test_a_handover_serves_only_its_own_tenant_and_no_client_can_pull():
    keys = ["--api-key", "ann", "--api-key", "bob"]
    with worker(TINY, *keys, key="ann") as prefiller, worker(TINY, *keys, peers=[prefiller], key="ann") as decoder:
        asked = prefill(prefiller, prompt=PROMPT)
        reply, cached = decoder.sample(headers={"Authorization": "Bearer bob"}, prompt=PROMPT, **asked)
        assert (cached, decoder.sample(prompt=PROMPT, **asked)) == (0, (reply, 299))
        error_of(prefiller.http.post("/v1/handovers/0/read"), 401)
        error_of(prefiller.http.post(COMPLETIONS, headers={"Authorization": f"Bearer {PEER_KEY}"}), 401)


def test_without_a_secret_a_worker_holds_and_serves_nothing(tiny):
    assert prefill(tiny, prompt=PROMPT)["kv_transfer_params"]["do_remote_prefill"] is False
    assert tiny.stats()["handovers"] == 0
    error_of(tiny.http.post("/v1/handovers/0/find"), 401)


def test_what_nobody_pulls_expires(cold):
    flags = ["--disable-prefix-cache", "--handover-expiry", 0.3]
    with worker(TINY, *flags) as prefiller, worker(TINY, peers=[prefiller]) as decoder:
        asked = prefill(prefiller, prompt=PROMPT)
        wait_for(lambda: prefiller.stats()["free_bytes"] == prefiller.stats()["total_bytes"])
        assert decoder.sample(prompt=PROMPT, **asked) == cold.sample(prompt=PROMPT)
        assert "expired" in warnings(decoder)[0]


def test_a_handover_can_be_pulled_late_and_gives_way_when_the_pool_is_needed(cold):
    flags = ["--max-context", 700, "--cache-memory", "400KiB"]
    with worker(TINY, *flags) as prefiller, worker(TINY, peers=[prefiller]) as decoder:
        prompts = [PROMPT, token_ids(300, 2)]
        asked = [prefill(prefiller, prompt=prompt) for prompt in prompts]
        assert flushed(prefiller).stats()["handovers"] == 2
        prefiller.sample(prompt=token_ids(400, 3))
        replies = [decoder.sample(prompt=prompt, **more) for prompt, more in zip(prompts, asked, strict=True)]
        assert replies == [cold.sample(prompt=prompts[0]), (cold.sample(prompt=prompts[1])[0], 299)]
