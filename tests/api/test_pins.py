"""Named prefixes that are computed ahead and never evicted."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from dialects import tool
from harness import CHAT, COMPLETIONS, MODELS, ROOT, Server, error_of, token_ids, wait_for
from images import image, noise, user

PINS = "/v1/cache/pins"
TINY = MODELS / "llama"
SMALL = ("--cache-memory", "512KiB")  # Of 1,024 tokens of the tiny Llama.
SYSTEM = [
    {"role": "system", "content": "You are the clerk of a bindery. Count every sheet, and report what is missing."}
]
QUESTION = {"messages": [*SYSTEM, {"role": "user", "content": "How many?"}]}
PREFIX = token_ids(200, 1)


def pins(server, headers=None):
    return {pin["name"]: pin for pin in server.http.get(PINS, headers=headers).json()["data"]}


def flood(server, pools=10):
    """Each prompt comes twice, since what has been reused outlasts what has not."""
    before = server.stats()
    for seed in range(2, 10_000):
        for _ in range(2):
            server.post(COMPLETIONS, prompt=token_ids(150, seed), max_tokens=1)
        if server.stats()["evicted_bytes"] - before["evicted_bytes"] >= pools * before["total_bytes"]:
            return


@pytest.mark.parametrize(
    ("model", "flags"),
    [
        ("llama", ()),
        ("gemma3", ()),
        ("qwen3_5", ()),
        ("glm_moe_dsa", ("--kv-bits", 8)),
        ("llama", ("--max-kv-size", 48)),
    ],
)
def test_a_pin_hits_after_ten_pools_of_traffic_and_after_a_restart(model, flags, tmp_path):
    settings = (MODELS / model, "--cache-memory", "2MiB", "--max-context", 1000, *flags)
    tools = {"tools": [{"type": "function", "function": tool("count")}]} if flags else {}
    asked = {CHAT: QUESTION | tools, COMPLETIONS: {"prompt": [*PREFIX[:90], 7, 7]}}
    with Server(*settings, "--disable-prefix-cache") as cold:
        expected = {path: cold.sample(path, **body)[0] for path, body in asked.items()}

    def check_hits(server):
        for path, body in asked.items():
            assert server.sample(path, **body) == (expected[path], pinned[path])

    with Server(*settings) as server:
        pinned = {
            CHAT: server.post(PINS, name="clerk", messages=SYSTEM, **tools)["tokens"],
            COMPLETIONS: server.post(PINS, name="raw", prompt=PREFIX[:90])["tokens"],
        }
        assert pinned[CHAT] > 30 and pinned[COMPLETIONS] >= 89
        flood(server)
        check_hits(server)
        assert server.stats()["used_bytes"] == 0 < server.stats()["pinned_bytes"]

    with Server(*settings, "--cache-dir", tmp_path) as server:
        server.post(PINS, name="clerk", messages=SYSTEM, **tools)
        server.post(PINS, name="raw", prompt=PREFIX[:90])
    shutil.rmtree(tmp_path / "pages")  # A pin does not count on the disk's keeping its pages.
    with Server(*settings, "--cache-dir", tmp_path) as server:
        wait_for(lambda: [pin["held"] for pin in pins(server).values()] == [True, True])
        check_hits(server)


def test_a_deleted_pin_is_evicted_and_stays_deleted(tmp_path):
    with Server(TINY, *SMALL) as server:
        server.post(PINS, name="a b/c", prompt=PREFIX)
        assert server.http.delete(f"{PINS}/a%20b%2Fc").json()["deleted"]
        assert error_of(server.http.delete(f"{PINS}/a%20b%2Fc"), 404)["param"] == "name"
        flood(server)
        assert server.sample(prompt=PREFIX)[1] == 0 == server.stats()["pinned_bytes"]
    for route in (f"{PINS}/kept", "/v1/cache"):
        with Server(TINY, "--cache-dir", tmp_path) as server:
            server.post(PINS, name="kept", prompt=PREFIX)
            assert server.http.delete(route).status_code == 200
            assert pins(server) == {}
        with Server(TINY, "--cache-dir", tmp_path) as server:
            assert pins(server) == {}


def test_each_tenant_has_a_quarter_of_the_pool_and_all_have_half():
    keys = {name: {"Authorization": f"Bearer {name}"} for name in ("ann", "bob", "cy")}
    with Server(TINY, *SMALL, *(part for name in keys for part in ("--api-key", name))) as server:

        def pin(tenant, name, seed):
            return server.http.post(PINS, json={"name": name, "prompt": token_ids(250, seed)}, headers=keys[tenant])

        assert pin("ann", "one", 1).json()["bytes"] == 128 << 10
        assert "a quarter of the cache" in error_of(pin("ann", "two", 2), 400)["message"]
        assert pin("ann", "one", 3).status_code == 200
        assert pins(server, keys["bob"]) == {}
        assert server.http.delete(f"{PINS}/one", headers=keys["bob"]).status_code == 404
        assert server.sample(headers=keys["bob"], prompt=token_ids(250, 3))[1] == 0
        assert pin("bob", "one", 1).status_code == 200
        assert "half of the cache" in error_of(pin("cy", "one", 1), 400)["message"]
        assert list(pins(server, keys["ann"])) == ["one"]


@pytest.mark.parametrize("model", ["llama", "qwen3_5"])
def test_requests_that_need_the_whole_pool_end_and_the_pin_comes_back(model):
    with Server(MODELS / model, *SMALL) as server, Server(MODELS / model, "--disable-prefix-cache") as cold:
        context = server.http.get("/v1/models").json()["data"][0]["max_model_len"]
        tokens = server.post(PINS, name="kept", prompt=PREFIX[:100])["tokens"]
        long = [{"prompt": token_ids(context - 40, seed), "max_tokens": 40} for seed in (2, 3, 4)]
        with ThreadPoolExecutor(3) as pool:
            replies = list(pool.map(lambda body: server.sample(**body)[0], long))
        assert replies == [cold.sample(**body)[0] for body in long]
        assert server.sample(prompt=PREFIX) == (cold.sample(prompt=PREFIX)[0], tokens)
        assert pins(server)["kept"]["held"]


def test_a_request_after_a_pin_is_no_miss_and_one_that_differs_says_where(tiny):
    def miss(**body):
        reply = tiny.post(CHAT, max_tokens=1, cache_salt="pinned", **body)
        return reply["usage"]["prompt_tokens_details"]["cache_miss"]

    tiny.post(PINS, name="clerk", messages=SYSTEM, cache_salt="pinned")
    assert miss(**QUESTION) is None
    assert miss(messages=[*SYSTEM, {"role": "user", "content": "Which?"}]) is None
    changed = [{"role": "system", "content": "You are the clerk of a mill."}, {"role": "user", "content": "Who?"}]
    assert miss(messages=changed)["param"] == "messages[0].content"
    assert tiny.http.delete(f"{PINS}/clerk").status_code == 200


def test_a_pin_returns_with_its_model():
    flags = (MODELS / "qwen2", "--weight-memory", "300KiB", "--cache-memory", "2MiB")
    with Server(TINY, *flags) as server:
        server.post(PINS, name="kept", prompt=PREFIX, model=str(TINY))
        server.post(COMPLETIONS, prompt=[5], model=str(MODELS / "qwen2"))
        assert not pins(server)["kept"]["held"]
        assert server.sample(prompt=[*PREFIX, 5], model=str(TINY))[1] == len(PREFIX)


def test_pins_of_format_1_open(tmp_path):
    shutil.copytree(ROOT / "tests/fixtures/pins_v1", tmp_path / "pins")
    with Server(TINY, "--served-model-name", "tiny", "--cache-dir", tmp_path) as server, Server(TINY) as cold:
        assert server.sample(CHAT, **QUESTION) == (cold.sample(CHAT, **QUESTION)[0], pins(server)["clerk"]["tokens"])


def test_a_pin_that_no_longer_fits_and_a_damaged_file_stop_nothing(tmp_path):
    with Server(TINY, "--cache-dir", tmp_path) as server:
        server.post(PINS, name="large", prompt=token_ids(900, 1))
    with Server(TINY, "--cache-dir", tmp_path, *SMALL) as server:
        assert not pins(server)["large"]["held"]
        assert "the pin 'large' is not held" in server.log()
    (tmp_path / "pins/pins.sqlite").write_bytes(b"damaged" * 1000)
    with Server(TINY, "--cache-dir", tmp_path) as server:
        assert "pins.sqlite cannot be used" in server.log()
        assert server.http.post(PINS, json={"name": "new", "prompt": PREFIX}).status_code == 500
        assert pins(server) == {}


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"prompt": "a"}, "name"),
        ({"name": "", "prompt": "a"}, "name"),
        ({"name": "a\nb", "prompt": "a"}, "name"),
        ({"name": "..", "prompt": "a"}, "name"),
        ({"name": "a"}, "messages"),
        ({"name": "a", "prompt": "a", "messages": SYSTEM}, "prompt"),
        ({"name": "a", "prompt": [1 << 20]}, "prompt"),
        ({"name": "a", "messages": [{"role": "system", "content": "\x01" * 3000}]}, "messages"),
        ({"name": "a", "messages": user(image(noise(8, 8)))}, "messages[0].content[0].image_url"),
    ],
)
def test_a_bad_pin_is_named(tiny, body, field):
    assert error_of(tiny.http.post(PINS, json=body), 400)["param"] == field
    assert "a" not in pins(tiny)


def test_nothing_is_pinned_without_the_prefix_cache_or_past_the_count(cold):
    assert "--disable-prefix-cache" in error_of(cold.http.post(PINS, json={"name": "a", "prompt": "a"}), 400)["message"]
    with Server(TINY) as server:
        statuses = [server.http.post(PINS, json={"name": str(at), "prompt": [5]}).status_code for at in range(65)]
        assert statuses == [200] * 64 + [400]
