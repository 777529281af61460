"""--cache-dir, and all that can happen to a folder."""

import contextlib
import itertools
import json
import os
import random
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from cluster import Redis, flushed, mounted, traffic, warnings, with_faulty_disk
from harness import (
    BINARY,
    COMPLETIONS,
    MODELS,
    ROOT,
    Server,
    copy_model,
    encode_request,
    run,
    token_ids,
    wait_for,
)

TINY = MODELS / "llama"
PROMPT = token_ids(300, 1)
STORED = ROOT / "tests/fixtures/cache_v1"


def records(folder):
    """From a sequence's start to its end."""
    return sorted((folder / "pages").glob("*.kv"), key=lambda file: -file.stat().st_mtime_ns)


def bytes_in(folder):
    return sum(max(path.stat().st_size, path.stat().st_blocks * 512) for path in [folder, *folder.rglob("*")])


def filled(folder, model=TINY):
    with Server(model, "--cache-dir", folder) as server:
        return server.sample(prompt=PROMPT)[0]


@pytest.mark.parametrize("case", json.loads((STORED / "requests.json").read_text()), ids=lambda case: case["model"])
def test_a_folder_of_format_1_opens(case, tmp_path):
    shutil.copytree(STORED, tmp_path / "cache")
    model = [MODELS / case["model"], *case["flags"]]
    with Server(*model, "--cache-dir", tmp_path / "cache") as server, Server(*model) as cold:
        assert server.sample(**case["body"]) == (cold.sample(**case["body"])[0], case["cached_tokens"])
        assert warnings(server) == []


def test_every_start_after_a_kill_in_mid_write_works_and_equals_cold(tmp_path):
    model, dice, hits, cut_short = MODELS / "qwen3_5", random.Random(1), 0, 0
    kills = 200 if os.environ.get("QUIRE_LONG_TESTS") else 20
    with Server(model) as cold:
        for kill in range(kills + 1):
            server = Server(model, "--cache-dir", tmp_path, "--cache-dir-size", "3MiB")
            for kills_ago in (2, 1):  # The last run wrote the first of these whole, and was killed over the second.
                earlier = token_ids(400, 8 * (kill - kills_ago))
                reply, cached = server.sample(prompt=earlier)
                assert reply == cold.sample(prompt=earlier)[0], kill
                hits += cached > 0
            assert warnings(server) == []
            written = traffic(flushed(server), "disk")["written_bytes"]
            prompts = [token_ids(400, 8 * kill + number) for number in range(8)]
            with server.connect() as client:
                client.send(encode_request(COMPLETIONS, {"prompt": prompts, "max_tokens": 1}))
                while server.stats()["running"] and traffic(server, "disk")["written_bytes"] == written:
                    pass
                time.sleep(dice.random() * 0.05)
                cut_short += server.stats()["running"] > 0
                server.process.kill()
                server.process.wait()
            assert bytes_in(tmp_path) <= 3 << 20
    assert min(hits, cut_short) > 0


@pytest.mark.parametrize("name", ["llama", "gemma3", "qwen3_5"])
@pytest.mark.parametrize("damage", ["flip", "cut", "swap", "lengthen"])
def test_damaged_files_are_a_miss_and_are_replaced(name, damage, tmp_path):
    cold, dice = filled(tmp_path, MODELS / name), random.Random(damage)
    files = records(tmp_path)
    contents = [file.read_bytes() for file in files]
    for number, file in enumerate(files[3:], start=3):
        content, at = contents[number], dice.randrange(len(contents[number]))
        flipped = content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]
        changes = {"flip": flipped, "cut": content[:at], "swap": contents[number - 1], "lengthen": content + b"\n"}
        file.write_bytes(changes[damage])
    (tmp_path / "pages/usage").write_bytes(b"damaged")

    with Server(MODELS / name, "--cache-dir", tmp_path) as server:
        assert server.sample(prompt=PROMPT) == (cold, 96 if name == "llama" else 0)
        assert traffic(server, "disk")["failures"] == 1
        [line] = warnings(server)
        assert "--cache-dir" in line
        assert "damaged" in line
    with Server(MODELS / name, "--cache-dir", tmp_path) as server:
        assert server.sample(prompt=PROMPT) == (cold, 299)


def test_records_that_go_between_the_search_and_the_read_are_a_miss_and_no_fault(tmp_path):
    cold = filled(tmp_path)
    for file in records(tmp_path)[3:]:
        file.write_bytes(b"")  # The search finds it, and the read gets what it gets of a deleted file.
    with Server(TINY, "--cache-dir", tmp_path) as server:
        assert server.sample(prompt=PROMPT) == (cold, 96)
        assert (traffic(flushed(server), "disk")["failures"], warnings(server)) == (0, [])
    with Server(TINY, "--cache-dir", tmp_path) as server:
        assert server.sample(prompt=PROMPT) == (cold, 299)


@pytest.mark.parametrize("limit", ["disk", "file"])
def test_a_disk_that_takes_no_record_costs_one_line_and_no_request(limit, tmp_path, cold):
    program = ("prlimit", "--fsize=4000", BINARY)
    if limit == "disk":
        program = mounted("mount -t tmpfs -o size=8k none", tmp_path)
    with Server(TINY, "--cache-dir", tmp_path, program=program) as server:
        for seed in range(8):
            assert server.sample(prompt=token_ids(300, seed)) == cold.sample(prompt=token_ids(300, seed))
            if traffic(flushed(server), "disk")["failures"] >= 5:
                break
            time.sleep(max(seed - 2, 0))  # A tier rests after a fault that was slow to show.
        assert traffic(server, "disk")["failures"] >= 5
        [line] = warnings(server)
        assert ("No space left" if limit == "disk" else "File too large") in line


@pytest.mark.parametrize("scarce", ["size=2m", "nr_inodes=100"])
def test_a_small_disk_keeps_room_and_the_newest_records(scarce, tmp_path, cold):
    """Each prompt is computed by one server, and restored by another on the same disk."""
    with Server(TINY, "--cache-dir", tmp_path, program=mounted(f"mount -t tmpfs -o {scarce} none", tmp_path)) as server:
        disk = Path(f"/proc/{server.process.pid}/root{tmp_path}")

        def free_share():
            status = os.statvfs(disk)
            return min(status.f_bavail / status.f_blocks, status.f_favail / status.f_files)

        def store(seeds):
            for seed in seeds:
                server.sample(prompt=token_ids(300, seed))
                flushed(server)
            with Server(TINY, "--cache-dir", disk) as other:
                newest = token_ids(300, seeds[-1])
                assert other.sample(prompt=newest) == (cold.sample(prompt=newest)[0], 299)

        store(range(30))
        assert 0.15 < free_share() < 0.4

        with contextlib.suppress(OSError):
            for number in itertools.count():
                (disk / f"other{number}").write_bytes(bytes(4096))
        assert free_share() == 0
        store(range(30, 32))
        assert free_share() > 0.1
        assert warnings(server) == []
        with Server(TINY, "--cache-dir", disk) as other:
            assert other.sample(prompt=token_ids(300, 0))[1] == 0


def test_a_disk_on_which_deleting_frees_nothing_keeps_its_records(tmp_path):
    """Second links to the records stand for a snapshot."""
    with Server(TINY, "--cache-dir", tmp_path, program=mounted("mount -t tmpfs -o size=2m none", tmp_path)) as server:
        disk = Path(f"/proc/{server.process.pid}/root{tmp_path}")

        def store(seeds):
            for seed in seeds:
                server.sample(prompt=token_ids(300, seed))
                flushed(server)
            return set(disk.glob("pages/*.kv"))

        before = store(range(30))
        snapshot = [disk / record.name for record in before]
        for link in snapshot:
            link.hardlink_to(disk / "pages" / link.name)
        assert len(store(range(30, 60)) & before) > len(before) * 0.7
        for link in snapshot:
            link.unlink()
        stalled = set(disk.glob("pages/*.kv"))
        seeds = itertools.count(60)
        wait_for(lambda: store([next(seeds)]) - stalled)


def test_requests_and_the_store_go_on_while_the_disk_hangs(tmp_path, cold):
    folder, prompts = tmp_path / "cache", [token_ids(300, seed) for seed in range(14)]
    env = with_faulty_disk(folder, XDG_STATE_HOME=str(tmp_path / "state"))
    with Redis() as redis:
        with Server(TINY, "--cache-store", redis.url) as first:
            stored, _ = first.sample(prompt=prompts.pop())
        with Server(TINY, "--cache-dir", folder, "--cache-store", redis.url, "--max-num-seqs", 16, env=env) as server:
            folder.with_suffix(".hang").touch()
            assert server.sample(prompt=prompts) == (cold.sample(prompt=prompts)[0], 0)
            assert server.http.get("/health").status_code == 200
            assert flushed(server).sample(prompt=token_ids(300, 13)) == (stored, 299)
            assert traffic(flushed(server), "store")["written_bytes"] > 0
            assert server.http.delete("/v1/cache").status_code == 503
            wait_for(lambda: redis.ask("KEYS", "quire:*-*") == [])
            assert "--cache-dir" in warnings(server)[0]


def test_the_memory_of_a_backlog_is_given_back(tmp_path):
    """A recurrent model has a checkpoint to write for each short prompt."""
    folder = tmp_path / "cache"
    env = with_faulty_disk(folder)
    with Server(MODELS / "qwen3_5", "--cache-dir", folder, "--cache-memory", "2MiB", env=env) as server:
        prompts = (token_ids(33, seed) for seed in itertools.count())

        def ask():
            return server.post(COMPLETIONS, prompt=list(itertools.islice(prompts, 16)), max_tokens=2)

        for _ in range(8):
            ask()
            flushed(server)
        before = server.resident_bytes()

        def grown():
            return server.resident_bytes() - before

        folder.with_suffix(".slow").touch()
        wait_for(lambda: ask() and grown() > 24 << 20)
        folder.with_suffix(".slow").unlink()
        flushed(server)
        wait_for(lambda: grown() < 12 << 20)


def test_a_read_only_folder_still_gives_what_it_has(tmp_path, cold):
    reply = filled(tmp_path)
    with Server(TINY, "--cache-dir", tmp_path, program=mounted('mount --bind -o ro "$0"', tmp_path)) as server:
        assert server.sample(prompt=PROMPT) == (reply, 299)
        assert server.sample(prompt=token_ids(99, 2)) == cold.sample(prompt=token_ids(99, 2))
        [line] = warnings(flushed(server))
        assert "Read-only" in line


def test_a_changed_tensor_under_the_same_name_size_and_time_is_not_reused(tmp_path):
    weights = copy_model("llama", tmp_path / "model") / "model.safetensors"
    before = filled(tmp_path / "cache", weights.parent)
    status, content = weights.stat(), bytearray(weights.read_bytes())
    content[len(content) // 2 | 1] ^= 0x80
    weights.write_bytes(content)
    os.utime(weights, ns=(status.st_atime_ns, status.st_mtime_ns))
    with Server(weights.parent, "--cache-dir", tmp_path / "cache") as server:
        reply, cached = server.sample(prompt=PROMPT)
    assert (reply != before, cached) == (True, 0)


def test_two_models_at_once_and_then_a_smaller_size_keep_the_whole_folder_within_it(tmp_path):
    def work(name):
        with Server(MODELS / name, "--cache-dir", tmp_path, "--cache-dir-size", "1MiB") as server:
            for seed in range(12):
                flushed(server).sample(prompt=token_ids(300, seed))
            assert traffic(flushed(server), "disk")["written_bytes"] > 1 << 20

    with ThreadPoolExecutor() as pool:
        list(pool.map(work, ["llama", "qwen3_5"]))
    largest = max(file.stat().st_size for file in records(tmp_path))  # It may be the last that goes.
    assert 0.8 * (1 << 20) - largest < bytes_in(tmp_path) <= 1 << 20
    with Server(TINY, "--ssd-cache-dir", tmp_path, "--ssd-cache-max-gb", 1 / 4096):
        assert 0.8 * (1 << 18) - largest < bytes_in(tmp_path) <= 1 << 18


def add_sparse_records(folder, count, size):
    """Old ones. The folder's count is lost, as if they had been copied there, but not the size that it was given."""
    files = [folder / f"pages/{0:016x}-{number:064x}-0.kv" for number in range(count)]
    for file in files:
        with file.open("wb") as sparse:
            sparse.truncate(size)
        os.utime(file, (1, 1))
    with (folder / "pages/usage").open("r+b") as usage:
        usage.write(b"damaged")
    return files


def generate(folder, text):
    done = run("generate", TINY, "--raw", "--prompt", text * 40, "--max-tokens", 1, "--cache-dir", folder)
    assert done.returncode == 0, done.stderr


def test_a_size_that_was_not_given_is_the_folders_own(tmp_path):
    with Server(TINY, "--cache-dir", tmp_path / "large", "--cache-dir-size", "20GiB"):
        files = add_sparse_records(tmp_path / "large", 15, 1 << 30)
        generate(tmp_path / "large", "Beside it. ")
    generate(tmp_path / "large", "After it. ")
    assert set(files) < set(records(tmp_path / "large"))

    with Server(TINY, "--cache-dir", tmp_path / "small", "--cache-dir-size", "256KiB"):
        pass
    for number in range(5):
        generate(tmp_path / "small", f"{number} more. ")
    assert 1 << 17 < bytes_in(tmp_path / "small") <= 1 << 18


def test_a_large_folder_that_does_not_say_its_size_loses_nothing_to_the_default(tmp_path):
    shutil.copytree(STORED / "pages", tmp_path / "pages")
    add_sparse_records(tmp_path, 15, 1 << 30)
    for text in ("Once. ", "Twice. "):
        before = set(records(tmp_path))
        generate(tmp_path, text)
        assert before < set(records(tmp_path))


def test_a_new_folder_takes_ten_gibibytes(tmp_path):
    generate(tmp_path, "First. ")
    nearly_full = (10 << 30) - sum(file.stat().st_size + 8192 for file in records(tmp_path)) - (1 << 16)
    files = add_sparse_records(tmp_path, 4, nearly_full // 4)
    with Server(TINY, "--cache-dir", tmp_path) as server:
        assert all(file.exists() for file in files)
        server.sample(prompt=token_ids(2000, 1))
    assert sum(file.exists() for file in files) == 3


def test_a_prompt_larger_than_the_folder_leaves_its_start(tmp_path, cold):
    prompt = token_ids(2000, 1)
    for start in range(3):
        with Server(TINY, "--cache-dir", tmp_path, "--cache-dir-size", "256KiB") as server:
            reply, cached = server.sample(prompt=prompt)
            assert reply == cold.sample(prompt=prompt)[0]
            assert start == 0 or (1 << 17) < cached * server.stats()["bytes_per_token"] < (1 << 18)


def test_generate_leaves_its_prompt_for_a_server(tmp_path):
    text = "Once upon a time. " * 20
    assert run("generate", TINY, "--raw", "--prompt", text, "--max-tokens", 1, "--cache-dir", tmp_path).returncode == 0
    with Server(TINY, "--cache-dir", tmp_path) as server, Server(TINY) as cold:
        assert server.sample(prompt=text) == (cold.sample(prompt=text)[0], cold.stats()["prompt_tokens"] - 1)


def test_without_the_prefix_cache_the_folder_is_left_alone(tmp_path):
    with Server(TINY, "--cache-dir", tmp_path, "--disable-prefix-cache") as server:
        assert [server.sample(prompt=PROMPT)[1] for _ in range(2)] == [0, 0]
        assert "--disable-prefix-cache" in warnings(server)[0]
    assert list(tmp_path.iterdir()) == []
