"""A model that is too large to hash before serving, with --cache-dir."""

import json
import struct
import subprocess

import pytest

from bench.host_memory import cached_bytes, drop_from_page_cache
from cluster import traffic
from harness import Server, copy_model, environment, run, wait_for

PADDING = 513 << 20
PROMPT = "The quick brown fox jumps over the lazy dog. " * 4


@pytest.fixture
def large(tmp_path):
    """The tiny Llama, with a tensor that it does not use. That is mostly a hole in the file."""
    if subprocess.check_output(["stat", "--file-system", "--format=%T", tmp_path]).strip() == b"tmpfs":
        pytest.skip("digests are not remembered on tmpfs; set TMPDIR to a disk")
    model = copy_model("llama", tmp_path / "model")
    weights = model / "model.safetensors"
    content = weights.read_bytes()
    (size,) = struct.unpack_from("<Q", content)
    header, data = json.loads(content[8 : 8 + size]), content[8 + size :]
    header["padding"] = {"dtype": "U8", "shape": [PADDING], "data_offsets": [len(data), len(data) + PADDING]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with weights.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text + data)
        file.seek(PADDING - 1, 1)
        file.write(b"\1")
    return model


def test_a_short_run_leaves_its_pages_and_a_digest_for_the_next_start(large, tmp_path):
    env = environment(XDG_CACHE_HOME=str(tmp_path / "home"))
    flags = ["--cache-dir", tmp_path / "cache"]

    def is_remembered():
        """It is not if the file was written just before the run."""
        ran = run("generate", large, "--raw", "--prompt", PROMPT, "--max-tokens", 2, *flags, env=env)
        assert ran.returncode == 0, ran.stderr
        assert "in the background" in ran.stderr
        assert list((tmp_path / "cache/pages").glob("*.kv"))
        return list((tmp_path / "home").glob("quire/digests/*"))

    wait_for(is_remembered)
    with Server(large, *flags, env=env) as server, Server(large) as cold:
        assert "in the background" not in server.log()
        reply, cached = server.sample(prompt=PROMPT)
        assert reply == cold.sample(prompt=PROMPT)[0]
        assert cached > 32
        assert traffic(server, "disk")["read_bytes"] > 0


def test_hashing_a_model_that_is_streamed_leaves_it_out_of_the_page_cache(large, tmp_path):
    weights = large / "model.safetensors"
    drop_from_page_cache(weights)
    env = environment(XDG_CACHE_HOME=str(tmp_path / "home"))
    with Server(large, "--cache-dir", tmp_path / "cache", "--weight-memory", "20KiB", env=env) as server:
        wait_for(lambda: "the weights are hashed" in server.log())
    assert cached_bytes(weights) < PADDING // 8


@pytest.mark.parametrize("flags", [("--host-cache-memory", "1MiB"), ("--cache-dir", ".", "--disable-prefix-cache")])
def test_nothing_is_hashed_until_a_tier_or_a_fingerprint_needs_it(large, flags, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Server(large, *flags, env=environment(XDG_CACHE_HOME=str(tmp_path / "home"))) as server:
        assert server.http.post("/v1/responses", json={"input": "Hello", "max_output_tokens": 16}).status_code == 200
        assert server.http.delete("/v1/cache").status_code == 200
        assert "hashing" not in server.log().replace(str(tmp_path), "")
        server.sample(prompt=PROMPT)
        wait_for(lambda: "the weights are hashed" in server.log())
