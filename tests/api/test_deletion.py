"""DELETE /v1/cache: all of a tenant's records go, or the answer is no success and the deletion goes on."""

import shutil
import signal

import httpx
import pytest

from cluster import Redis, flushed, mounted, with_faulty_disk
from harness import COMPLETIONS, ENDLESS, MODELS, ROOT, Server, encode_request, token_ids, wait_for

TINY = MODELS / "llama"
PROMPT = token_ids(300, 1)
KEYS = ("--api-key", "ann", "--api-key", "bob")
BOB = {"Authorization": "Bearer bob"}


class Disk:
    def __init__(self, folder):
        self.pages, self.flags = folder / "pages", ("--cache-dir", folder)

    def records(self):
        return {file.name for file in self.pages.glob("*.kv")}

    def drop_labels(self):
        for label in self.pages.glob("*.owner"):
            label.unlink()


class Store:
    def __init__(self, redis):
        self.redis, self.flags = redis, ("--cache-store", redis.url)

    def records(self):
        return set(self.redis.ask("KEYS", "quire:*-*"))

    def drop_labels(self):
        self.redis.ask("DEL", *self.redis.ask("KEYS", "quire:owner:*"))


@pytest.fixture(autouse=True)
def journals(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return tmp_path / "state/quire/deletions"


@pytest.fixture
def disk(tmp_path):
    return Disk(tmp_path / "cache")


@pytest.fixture
def store(tmp_path):
    with Redis("--dir", tmp_path) as redis:
        yield Store(redis)


@pytest.fixture(params=["disk", "store"])
def tier(request):
    return request.getfixturevalue(request.param)


def fill(tier, *model, key="ann"):
    """Gives the reply, and the records that it left."""
    before = tier.records()
    with Server(*model, *tier.flags, *KEYS, key=key) as server:
        reply, cached = server.sample(prompt=PROMPT)
    assert cached == 0
    assert tier.records() > before
    return reply, tier.records() - before


def delete(server):
    return server.http.delete("/v1/cache").status_code


@pytest.mark.parametrize("later", [("--kv-bits", 4), ("--disable-prefix-cache",)], ids=["bits", "no cache"])
def test_the_records_of_every_model_and_setting_go_and_other_tenants_keep_theirs(tier, later, journals):
    other_model = MODELS / "qwen3_5"
    for model in [(TINY,), (TINY, "--quantize", "q8_0", "--max-kv-size", 80), (other_model,)]:
        fill(tier, *model)
    reply, of_bob = fill(tier, other_model, key="bob")
    with Server(TINY, *later, *tier.flags, *KEYS, key="ann") as server:
        assert delete(server) == 200
        assert tier.records() == of_bob
    assert list(journals.iterdir()) == []
    with Server(other_model, *tier.flags, *KEYS, key="ann") as server:
        assert (server.sample(prompt=PROMPT), server.sample(headers=BOB, prompt=PROMPT)) == ((reply, 0), (reply, 299))


def test_the_records_that_version_0_1_left_go(disk):
    shutil.copytree(ROOT / "tests/fixtures/cache_v1/pages", disk.pages)
    assert disk.records() != set()
    with Server(TINY, *disk.flags) as server:
        assert delete(server) == 200
        assert disk.records() == set()


def test_records_without_a_label_stay_once_another_tenant_has_used_them(tier):
    fill(tier, MODELS / "gemma3")
    reply, of_bob = fill(tier, MODELS / "gemma3", key="bob")
    tier.drop_labels()
    with Server(MODELS / "gemma3", *tier.flags, *KEYS, key="bob") as server:
        assert server.sample(prompt=PROMPT) == (reply, 299)
    with Server(TINY, *tier.flags, *KEYS, key="ann") as server:
        assert delete(server) == 200
        assert tier.records() == of_bob


def test_records_without_a_label_stay_if_they_are_another_keys_of_the_same_weights(tier):
    fill(tier, TINY)
    _, of_bob = fill(tier, TINY, key="bob")
    tier.drop_labels()
    with Server(TINY, "--kv-bits", 8, *tier.flags, *KEYS, key="ann") as server:
        assert delete(server) == 200
        assert tier.records() == of_bob


def test_a_deletion_from_a_read_only_disk_is_finished_after_a_restart(disk):
    reply, _ = fill(disk, TINY)
    _, of_bob = fill(disk, TINY, key="bob")
    disk.drop_labels()  # As 0.1.0 left them, so the journal must tell whose to spare.
    read_only = mounted('mount --bind -o ro "$0"', disk.pages.parent)
    with Server(TINY, *disk.flags, *KEYS, key="ann", program=read_only) as server:
        status = delete(server)
    with Server(TINY, *disk.flags, *KEYS, key="ann", program=read_only) as server:
        assert (server.sample(prompt=PROMPT), server.sample(headers=BOB, prompt=PROMPT)) == ((reply, 0), (reply, 299))
    with Server(TINY, "--kv-bits", 8, *disk.flags):
        assert (disk.records(), status) == (of_bob, 503)


@pytest.mark.parametrize("restart", [False, True], ids=["same server", "after a kill"])
def test_a_deletion_from_a_store_that_is_down_is_finished_when_it_is_back(store, restart):
    fill(store, TINY)
    store.redis.ask("SAVE")
    store.redis.kill()
    server = Server(TINY, *store.flags, *KEYS, key="ann")
    try:
        status = delete(server)
        if restart:
            server.process.kill()
            server.process.wait()
            store.redis.start()
            assert store.records() != set()
            server = Server(TINY, *store.flags)
        else:
            store.redis.start()
        assert status == 503
        wait_for(lambda: store.records() == set())
    finally:
        server.process.kill()


def test_a_full_store_deletes(store):
    fill(store, TINY)
    store.redis.ask("CONFIG", "SET", "maxmemory", 1)
    with Server(TINY, *store.flags, *KEYS, key="ann") as server:
        assert (delete(server), store.records()) == (503, set())
        store.redis.ask("CONFIG", "SET", "maxmemory", 0)
        assert delete(server) == 200


def test_a_crash_in_the_middle_is_made_up_for_by_whoever_opens_the_folder_next(disk, tmp_path):
    reply, written = fill(disk, TINY)
    env = with_faulty_disk(disk.pages.parent, XDG_STATE_HOME=str(tmp_path / "another machine"))
    server = Server(TINY, *disk.flags, *KEYS, key="ann", env=env)
    try:
        disk.pages.parent.with_suffix(".crash").touch()
        with pytest.raises(httpx.TransportError):
            delete(server)
        assert server.process.wait() == -signal.SIGKILL
    finally:
        server.process.kill()
    assert set() < disk.records() < written
    with Server(TINY, *disk.flags, *KEYS, key="ann") as server:
        assert disk.records() == set()
        assert server.sample(prompt=PROMPT) == (reply, 0)


def test_a_request_that_is_running_on_another_server_leaves_nothing_behind(tier, roomy):
    with Server(roomy, *tier.flags) as one, Server(roomy, *tier.flags) as other:
        with other.connect() as client:
            client.send(encode_request(COMPLETIONS, ENDLESS))
            wait_for(tier.records)
            assert delete(one) == 200
            generated = other.stats()["generated_tokens"]
            wait_for(lambda: other.stats()["generated_tokens"] > generated + 100)
        flushed(other)
        assert tier.records() == set()

        reply, _ = other.sample(prompt=PROMPT)
        flushed(other)
        assert one.sample(prompt=PROMPT) == (reply, 299)
