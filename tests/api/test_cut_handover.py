"""Handovers and disk records pass between a worker whose model is cut over devices and one that has it whole."""

import pytest

from cluster import PEER_KEY, flushed, prefill, worker
from harness import MODELS, Server, token_ids
from test_cuda import EMULATED, emulation
from test_placement import least_gpu_memory

PROMPT = token_ids(70, 1)


def cut_worker(model, *flags):
    """On two GPUs and the CPU."""
    devices = ("--device", "cuda:0,1", "--gpu-memory", least_gpu_memory(model, "cuda:0,1") - 1024)
    return Server(model, *devices, *flags, program=(EMULATED,), env=emulation() | {"QUIRE_PEER_KEY": PEER_KEY})


@pytest.mark.parametrize("name", ["gemma3", "qwen3_5"])
def test_a_cut_worker_takes_a_handover_and_leaves_records_for_a_whole_one(name, tmp_path):
    model, disk = MODELS / name, ("--cache-dir", tmp_path)
    with worker(model) as whole, cut_worker(model, "--peer", f"127.0.0.1:{whole.port}", *disk) as cut:
        assert "cpu: the last layers" in cut.log()
        cold, _ = whole.sample(prompt=PROMPT, cache_salt="cold")
        assert cut.sample(prompt=PROMPT, **prefill(whole, prompt=PROMPT)) == (cold, len(PROMPT) - 1)

        other = token_ids(70, 2)
        cold, _ = whole.sample(prompt=other)
        assert cut.sample(prompt=other) == (cold, 0)
        flushed(cut)
    with Server(model, *disk) as restarted:
        assert restarted.sample(prompt=other) == (cold, len(other) - 1)
