"""A model that is too large to hash before serving, with --cache-dir."""

import json
import struct

import pytest

from cluster import traffic
from harness import Server, copy_model, environment, run, wait_for

PADDING = 513 << 20
PROMPT = "The quick brown fox jumps over the lazy dog. " * 4


@pytest.fixture
def large(tmp_path):
    """The tiny Llama, with a tensor that it does not use. That is mostly a hole in the file."""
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
