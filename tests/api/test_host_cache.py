"""--host-cache-memory: what the pool evicts comes back from the host's memory."""

import pytest

from cluster import flushed, traffic
from harness import MODELS, Server, token_ids
from test_placement import on_cuda, plan

TINY = MODELS / "llama"
HOST_CACHE = ("--host-cache-memory", "32MiB")


def expect_eviction_and_return(server, length, others):
    """Gives the reply."""
    prompt = token_ids(length, 1)
    reply, cached = server.sample(prompt=prompt, max_tokens=2)
    assert cached == 0
    for seed in range(others):
        flushed(server).sample(prompt=token_ids(length, 2 + seed), max_tokens=1)
    assert flushed(server).sample(prompt=prompt, max_tokens=2) == (reply, length - 1)
    assert traffic(server, "host")["read_bytes"] > 0.9 * length * server.stats()["bytes_per_token"]
    assert server.metric("quire_tier_read_bytes_total") == traffic(server, "host")["read_bytes"]

    assert server.http.delete("/v1/cache").status_code == 200
    assert server.sample(prompt=prompt, max_tokens=2) == (reply, 0)
    return reply


def test_a_conversation_of_several_megabytes_comes_back(roomy):
    with Server(roomy, *HOST_CACHE, "--max-context", 5100, "--cache-memory", "3MiB") as server:
        expect_eviction_and_return(server, 5000, others=2)


@pytest.mark.parametrize("device", ["cuda", "cuda:1,0"])
def test_a_model_that_is_cut_over_devices_gets_its_pages_back(device, cold):
    pool = ("--max-context", 90, "--cache-memory", "96KiB")
    flags = ("--device", device, "--numerics", "portable", *pool)
    limit = plan(TINY, *flags)["least_gpu_memory"] - 1024
    with on_cuda(TINY, *flags, "--gpu-memory", limit, *HOST_CACHE) as server:
        assert "cpu: the last layers" in server.log()
        reply = expect_eviction_and_return(server, 80, others=3)
    assert reply == cold.sample(prompt=token_ids(80, 1), max_tokens=2)[0]


def test_a_size_that_holds_no_page_changes_nothing(cold):
    with Server(TINY, "--host-cache-memory", 100) as server:
        assert server.sample(prompt=token_ids(80, 1)) == cold.sample(prompt=token_ids(80, 1))
        assert traffic(flushed(server), "host")["written_bytes"] == 0
