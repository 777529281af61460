"""What holds for the disk, the store and a peer alike."""

import pytest

from cluster import Redis, flushed, prefill, skipped_restores, traffic, warnings, worker
from harness import CHAT, COMPLETIONS, MODELS, Server, copy_model, token_ids
from images import image, noise, user

PROMPT = {"path": COMPLETIONS, "prompt": token_ids(300, 1)}
IMAGES = {"path": CHAT, "messages": user(image(noise(96, 96)), "and", image(noise(64, 128)), "What? " * 9)}
KINDS = {
    "full": ("llama", PROMPT),
    "window": ("gemma3", PROMPT),
    "recurrent": ("qwen3_5", PROMPT),
    "latent": ("glm_moe_dsa", PROMPT),
    "vision": ("smolvlm", IMAGES),
    "recurrent vision": ("qwen3_5_vision", IMAGES),
    "bounded": ("llama", PROMPT, "--max-kv-size", 80),
}
TINY = MODELS / "llama"


@pytest.fixture(scope="module")
def redis():
    with Redis() as store:
        yield store


@pytest.fixture(params=["disk", "store"])
def tier(request, redis, tmp_path):
    """The flags of an empty tier."""
    redis.ask("FLUSHALL")
    return ["--cache-dir", tmp_path / "cache"] if request.param == "disk" else ["--cache-store", redis.url]


@pytest.mark.parametrize(("kind", "bits"), [(kind, bits) for kind in KINDS for bits in (16, 8)] + [("window", 4)])
def test_a_reply_restored_from_each_tier_equals_cold(kind, bits, redis, tmp_path):
    name, body, *flags = KINDS[kind]
    model = [MODELS / name, "--kv-bits", bits, *flags]
    tiers = {"disk": ["--cache-dir", tmp_path], "store": ["--cache-store", redis.url]}
    redis.ask("FLUSHALL")
    with Server(*model, *tiers["disk"], *tiers["store"]) as first:
        cold, cached = first.sample(**body, max_tokens=40)
        length = first.stats()["prompt_tokens"]
        assert cached == 0
    # A chat's recurrent state is saved before its generation prompt.
    least = length - (16 if kind == "recurrent vision" else 1)

    for source, tier_flags in tiers.items():
        with Server(*model, *tier_flags) as later:
            reply, cached = later.sample(**body, max_tokens=40)
            assert (reply, cached >= least) == (cold, True), (source, cached)
            assert later.stats()["encoded_views"] == 0
            assert later.metric("quire_tier_read_bytes_total") == traffic(later, source)["read_bytes"] > 0
            assert warnings(later) == []

    with worker(*model) as prefiller, worker(*model, peers=[prefiller]) as decoder:
        assert decoder.sample(**body, **prefill(prefiller, **body), max_tokens=40) == (cold, length - 1)
        assert decoder.stats()["encoded_views"] == 0
        flushed(prefiller), flushed(decoder)


@pytest.mark.parametrize("name", ["llama", "gemma3", "qwen3_5"])
def test_a_conversation_goes_on_after_a_restart(name, tier):
    with Server(MODELS / name, *tier) as first:
        [reply], _ = first.sample(prompt=token_ids(70, 2), max_tokens=150)
    history = token_ids(70, 2) + reply["token_ids"] + token_ids(9, 3)
    with Server(MODELS / name, *tier) as later, Server(MODELS / name, "--disable-prefix-cache") as cold:
        assert later.sample(prompt=history) == (cold.sample(prompt=history)[0], 70 + 149)


@pytest.mark.parametrize("name", ["llama", "gemma3", "qwen3_5"])
def test_what_a_small_pool_evicts_comes_back(name, tier):
    prompts = [token_ids(200, seed) for seed in range(12)]
    with Server(MODELS / name, *tier, "--max-context", 256, "--cache-memory", "512KiB") as server:
        cold = [flushed(server).sample(prompt=prompt)[0] for prompt in prompts]
        assert server.stats()["evicted_bytes"] > 0
        replies, cached = zip(*[flushed(server).sample(prompt=prompt) for prompt in prompts], strict=True)
        assert (list(replies), cached[0]) == (cold, 199)
        assert cached.count(199) >= len(prompts) - skipped_restores(server)
        assert flushed(server).metric("quire_tier_read_bytes_total") > 0


def test_requests_that_arrive_together_restore_their_prefix_once(tier, cold):
    prompts = [token_ids(640, 4) + token_ids(5, seed) for seed in range(8)]
    with Server(TINY, *tier) as first:
        first.sample(prompt=token_ids(640, 4))
    with Server(TINY, *tier) as later:
        assert later.sample(prompt=prompts) == (cold.sample(prompt=prompts)[0], 8 * 640)
        assert later.metric("quire_tier_read_bytes_total") < 1.1 * 640 * later.stats()["bytes_per_token"]


def test_tenants_and_salts_stay_apart_and_clearing_reaches_the_tier(tier, cold):
    def cached_for(server, key, **body):
        reply, cached = server.sample(headers={"Authorization": f"Bearer {key}"}, **PROMPT, **body)
        assert reply == cold.sample(**PROMPT)[0]
        return cached

    keys = ["--api-key", "ann", "--api-key", "bob"]
    with Server(TINY, *tier, *keys, key="ann") as first:
        assert cached_for(first, "ann") == 0
    with Server(TINY, *tier, *keys[2:], *keys[:2], key="ann") as second:
        assert cached_for(second, "bob") == cached_for(second, "ann", cache_salt="s") == 0
        assert cached_for(second, "ann") == 299
        assert set(second.http.delete("/v1/cache").json()) == {"freed_bytes"}
    with Server(TINY, *tier, *keys, key="ann") as third:
        assert cached_for(third, "ann") == cached_for(third, "ann", cache_salt="s") == 0
        assert cached_for(third, "bob") == 299


def test_other_numeric_settings_share_nothing_and_other_schedules_share_all(tier, tmp_path):
    with Server(TINY, *tier) as first:
        cold, _ = first.sample(**PROMPT)
    changed = copy_model("llama", tmp_path / "changed", config={"rms_norm_eps": 1e-3})
    for other in [(TINY, "--kv-bits", 8), (TINY, "--quantize", "q8_0"), (TINY, "--max-kv-size", 1000), (changed,)]:
        with Server(*other, *tier) as server:
            assert server.sample(**PROMPT)[1] == 0, other
    moved = copy_model("llama", tmp_path / "moved", config={})
    with Server(moved, *tier, "--threads", 2, "--prefill-step-size", 7, "--max-context", 400) as server:
        assert server.sample(**PROMPT) == (cold, 299)


def test_another_image_of_the_same_size_is_not_restored(tier):
    chats = [user(image(noise(96, 96, seed)), "What?") for seed in (1, 2)]
    with Server(MODELS / "qwen3_vl", *tier) as first:
        first.sample(CHAT, messages=chats[0])
    with Server(MODELS / "qwen3_vl", *tier) as later, Server(MODELS / "qwen3_vl") as cold:
        assert later.sample(CHAT, messages=chats[1]) == cold.sample(CHAT, messages=chats[1])
        assert later.sample(CHAT, messages=chats[0])[1] > 100
