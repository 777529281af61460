"""Images in the batch and in the cache."""

import pytest

from harness import CHAT, HELLO, MODELS, UNDER_ASAN, Server, encode_request, wait_for
from images import BOUNDED, check_together_equals_alone, image, message, noise, post, reply_to, user

QWEN = MODELS / "qwen3_5_vision"
DECODED = "quire_decoded_images_total"
ENCODED = "quire_encoded_views_total"


@pytest.mark.parametrize("bound", [65536, 48])
def test_a_bounded_quantised_cache_serves_images_and_text_at_once(bound):
    shapes = [(96, 64), (64, 128), (128, 128), (80, 80)]  # Of 96 tokens or more.
    chats = [user(image(noise(*shape)), "What?") for shape in shapes]
    chats += [user("Compare", image(noise(72, 96)), "and", image(noise(160, 40)))]
    chats += [HELLO, user("Count to ten. " * 9), user("Why?")]
    with Server(QWEN, *BOUNDED.format(bound).split()) as server:
        check_together_equals_alone(server, chats, max_tokens=200)
        assert server.metric(ENCODED) == server.metric(DECODED) == 12
        wait_for(lambda: server.metric("quire_image_used_bytes") == 0)


@pytest.mark.parametrize(("model", "tiles"), [("qwen3_5_vision", 1), ("qwen3_vl", 1), ("smolvlm", 10)])
def test_reuse_stops_at_the_first_image_that_differs(model, tiles):
    a, b = (image(noise(96, 96, seed)) for seed in (1, 2))
    chats = [user(*images, "What?") for images in [(a,), (b,), (a, b), (b, a), (a, a), (a, b)]]
    with Server(MODELS / model) as warm, Server(MODELS / model, "--disable-prefix-cache") as cold:
        replies, cached = zip(*(reply_to(warm, chat) for chat in chats), strict=True)
        assert list(replies) == [reply_to(cold, chat)[0] for chat in chats]
        assert len(set(map(str, replies))) == 5
        assert warm.metric(DECODED) == 2
        assert warm.metric(ENCODED) == 2 * tiles
        pieces = warm.post("/tokenize", messages=chats[2], return_token_strs=True)["token_strs"]
    places = [at for at, piece in enumerate(pieces) if piece in ("<image>", "<|image_pad|>")]
    first_end, second_start = places[len(places) // 2 - 1] + 1, places[len(places) // 2]
    assert cached[1] <= places[0]
    assert all(first_end <= tokens <= second_start for tokens in cached[2:5]), (cached, first_end)
    assert cached[5] > places[-1]


def test_a_long_chat_decodes_and_encodes_each_image_once():
    chat = []
    with Server(QWEN) as warm, Server(QWEN, "--disable-prefix-cache") as cold:
        for turn in range(1, 5):
            chat += user(image(noise(64, 48, turn)), "And this?")
            reply, cached = reply_to(warm, chat, n=2)
            assert reply == reply_to(cold, chat, n=2)[0]
            assert cached >= 48 * (turn - 1)
            assert warm.metric(DECODED) == warm.metric(ENCODED) == turn
            chat.append(message("assistant", "Noise."))


def test_tenants_and_salts_share_no_image_and_clearing_forgets_ones_own():
    def work_for(key, **body):
        before = [server.metric(name) for name in (DECODED, ENCODED)]
        server.post(CHAT, {"Authorization": f"Bearer {key}"}, messages=user(image(noise(64, 64))), max_tokens=1, **body)
        return [server.metric(name) - count for name, count in zip((DECODED, ENCODED), before, strict=True)]

    with Server(QWEN, "--api-key", "ann", "--api-key", "bob", key="ann") as server:
        assert work_for("ann") == work_for("bob") == work_for("ann", cache_salt="s") == [1, 1]
        assert work_for("ann") == [0, 0]
        server.http.delete("/v1/cache")
        assert work_for("bob") == [0, 0]
        assert work_for("ann") == [1, 1]


def test_memory_levels_off_over_300_images():
    def show(seeds):
        for seed in seeds:
            assert post(server, user(image(noise(128, 128, seed)))).status_code == 200
        return server.resident_bytes(), server.metric("quire_image_cached_bytes")

    with Server(MODELS / "smolvlm", "--cache-memory", "2MiB") as server:
        early, late = show(range(100)), show(range(100, 300))
        assert server.stats()["evicted_bytes"] > 0
        assert server.stats()["used_bytes"] == 0
    assert late[1] == early[1] > 0
    if not UNDER_ASAN:  # It sets freed memory aside.
        assert late[0] - early[0] < early[1]


def test_a_client_that_leaves_stops_the_encoder():
    chat = user(*(image(noise(128, 128, seed)) for seed in range(200)))
    with Server(QWEN, "--max-kv-size", 2048, "--max-context", 100_000) as server:
        with server.connect() as client:
            client.send(encode_request(CHAT, {"messages": chat}))
            wait_for(lambda: server.metric(ENCODED) > 0)
        wait_for(lambda: " 499 " in server.log() and server.metric("quire_image_used_bytes") == 0)
        server.wait_until_idle()
        assert server.metric(ENCODED) < 200
