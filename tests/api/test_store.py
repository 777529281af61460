"""--cache-store, on a real Redis."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from cluster import Link, Redis, flushed, traffic, warnings
from harness import MODELS, Server, environment, token_ids, wait_for

TINY = MODELS / "llama"
PROMPT = token_ids(300, 1)


def fill(url, *prompts, **options):
    with Server(TINY, "--cache-store", url, **options) as server:
        return [server.sample(prompt=prompt)[0] for prompt in prompts]


def test_a_password_comes_from_the_address_or_the_environment_and_is_never_logged():
    with Redis(password="p@ss/word") as redis:
        [reply] = fill(f"redis://:p%40ss%2Fword@127.0.0.1:{redis.port}/2", PROMPT)
        assert redis.ask("-n", 2, "DBSIZE") != redis.ask("DBSIZE") == ["0"]
        for password, cached in [("p@ss/word", 299), ("wrong-word", 0)]:
            env = environment(QUIRE_STORE_PASSWORD=password)
            with Server(TINY, "--cache-store", redis.url + "/2", env=env) as server:
                assert server.sample(prompt=PROMPT) == (reply, cached)
                assert len(warnings(flushed(server))) == (cached == 0)
                assert password not in server.log()


def test_values_expire_unless_they_are_used():
    with Redis() as redis, Server(TINY, "--cache-store", redis.url, "--cache-store-expiry", 500) as server:
        server.sample(prompt=PROMPT, max_tokens=1)
        flushed(server)
        keys = redis.ask("KEYS", "quire:*")
        assert all(400 < int(redis.ask("TTL", key)[0]) <= 500 for key in keys)
        for key in keys:
            redis.ask("EXPIRE", key, 100)
        assert server.sample(prompt=PROMPT, max_tokens=1)[1] == 299
        flushed(server)
        assert all(int(redis.ask("TTL", key)[0]) > 400 for key in keys)


def test_a_store_that_comes_and_goes_is_used_whenever_it_is_there(cold):
    with Redis() as redis:
        redis.kill()
        with Server(TINY, "--cache-store", redis.url) as server:
            for seed in (1, 2):
                prompt = token_ids(300, seed)
                assert server.sample(prompt=prompt) == cold.sample(prompt=prompt)
                flushed(server)
                redis.start()
                assert server.sample(prompt=prompt)[1] == 299
                flushed(server)
                with Server(TINY, "--cache-store", redis.url) as other:
                    assert other.sample(prompt=prompt) == (cold.sample(prompt=prompt)[0], 299)
                redis.kill()
            assert len(warnings(server)) == 1
            assert traffic(server, "store")["failures"] >= 2


def test_a_full_store_and_damaged_values_are_a_miss(cold):
    with Redis() as redis:
        [reply] = fill(redis.url, PROMPT)
        for key in redis.ask("KEYS", "quire:*"):
            redis.ask("SETRANGE", key, 100, "damage")
        redis.ask("CONFIG", "SET", "maxmemory", 1)
        with Server(TINY, "--cache-store", redis.url) as server:
            assert server.sample(prompt=PROMPT) == (reply, 0)
            assert server.sample(prompt=token_ids(99, 2)) == cold.sample(prompt=token_ids(99, 2))
            assert traffic(flushed(server), "store")["written_bytes"] == 0
            assert len(warnings(server)) == 1


@pytest.mark.parametrize("sent", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stopped"])
def test_requests_end_when_the_store_fails_in_mid_transfer(sent):
    prompts = [token_ids(600, seed) for seed in range(6)]
    with Redis() as redis, Link(redis) as link:
        cold = fill(redis.url, *prompts)
        link.strike(redis, sent, after_records=5)
        with Server(TINY, "--cache-store", f"redis://127.0.0.1:{link.port}") as server, ThreadPoolExecutor(6) as pool:
            replies, cached = zip(*pool.map(lambda prompt: server.sample(prompt=prompt), prompts), strict=True)
            assert (list(replies), link.strikes) == (cold, 1)
            assert min(cached) < 599
            assert len(warnings(flushed(server))) == 1


def test_a_restore_that_waits_holds_up_no_other_request_and_can_be_cancelled(cold):
    with Redis() as redis, Link(redis) as link:
        fill(redis.url, token_ids(2000, 2))
        with Server(TINY, "--cache-store", f"redis://127.0.0.1:{link.port}") as server:
            server.sample(prompt=PROMPT)
            flushed(server)
            link.delay = 0.5
            with server.http.stream("POST", "/v1/completions", json={"prompt": token_ids(2000, 2), "stream": True}):
                wait_for(lambda: server.stats()["used_bytes"] >= 2000 * server.stats()["bytes_per_token"])
                assert server.sample(prompt=PROMPT) == (cold.sample(prompt=PROMPT)[0], 299)
                assert server.stats()["running"] == 1
            server.wait_until_idle()
            link.delay = 0
            assert server.stats()["prompt_tokens"] == 600


def test_a_slow_store_is_passed_over_once_computing_is_known_to_be_quicker():
    prompts = [token_ids(300, seed) for seed in range(2)]
    with Redis() as redis, Link(redis) as link:
        cold = fill(redis.url, *prompts)
        with Server(TINY, "--cache-store", f"redis://127.0.0.1:{link.port}") as server:
            server.sample(prompt=token_ids(300, 9))
            flushed(server)
            link.delay = 0.04
            assert [server.sample(prompt=prompt) for prompt in prompts] == [(cold[0], 299), (cold[1], 0)]
            assert traffic(server, "store")["skipped_restores"] == 1
            link.delay = 0


def test_a_conversations_tail_expires_before_its_head():
    with Redis() as redis, Server(TINY, "--cache-store", redis.url, "--cache-store-expiry", 100_000) as server:
        lifetimes = []
        for length in (33, 65, 289):
            known = set(redis.ask("KEYS", "quire:*-*"))
            server.sample(prompt=PROMPT[:length], max_tokens=0)
            flushed(server)
            lifetimes.append(min(int(redis.ask("TTL", key)[0]) for key in set(redis.ask("KEYS", "quire:*-*")) - known))
        assert 100_000 > lifetimes[0] > lifetimes[1] + 5 > lifetimes[2] + 50
