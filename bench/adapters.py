"""The rows for LoRA: eight streams over four adapters, beside eight streams of a server that has none."""

import json
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import gguf
import numpy as np
from safetensors.numpy import save_file

from bench import peer
from bench.contest import Contest, Pair, ready
from bench.row import Row, Target
from bench.server import Server
from bench.workloads import REPLY, SHORT_PROMPT, STREAMS, Prompts

NAMES = ["a", "b", "c", "d"]
RANK = 16


def write_adapter(model: Path, folder: Path, seed: int) -> None:
    """Random, for all seven matrices of every layer."""
    dice = np.random.default_rng(seed)
    tensors = {}
    for name, stored in gguf.utility.SafetensorsLocal(model / "model.safetensors").tensors.items():
        if not name.endswith("_proj.weight"):
            continue
        rows, columns = stored.shape
        for half, shape in (("A", (RANK, columns)), ("B", (rows, RANK))):
            key = f"base_model.model.{name.removesuffix('weight')}lora_{half}.weight"
            tensors[key] = dice.normal(0, 0.01, shape).astype(np.float32)
    folder.mkdir()
    save_file(tensors, folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "r": RANK, "lora_alpha": RANK}))


def streams_rate(server: Server, prompts: Prompts, names: list[str]) -> float:
    requests = [(prompts.new(SHORT_PROMPT), names[at % len(names)]) for at in range(STREAMS)]
    with ThreadPoolExecutor(STREAMS) as pool:
        replies = list(pool.map(lambda one: server.complete(one[0], REPLY, model=one[1]), requests))
    return STREAMS * REPLY / (max(reply.arrivals[-1] for reply in replies) - min(reply.sent for reply in replies))


def rows(contest: Contest) -> Iterator[Row]:
    def measure(model: str, weights: str) -> Pair:
        plain = contest.quire_on(str(peer.gguf(model, weights)), "--served-model-name", "bench")
        with tempfile.TemporaryDirectory() as scratch:
            for seed, name in enumerate(NAMES):
                write_adapter(peer.model_folder(model), Path(scratch) / name, seed)
            with ready([*plain, *(f"--lora={name}={scratch}/{name}" for name in NAMES)]) as one, ready(plain) as other:
                return contest.close_call(partial(streams_rate, *one, NAMES), partial(streams_rate, *other, ["bench"]))

    for size, model, weights in (("1.7B", peer.WIDE_MODEL, "q4_k_m"), ("360M", peer.LARGE_MODEL, "q8_0")):
        title = f"{size} {weights}: {STREAMS} streams, rank {RANK}, tokens/s"
        yield Row(
            f"adapters-{size.lower()}", title, ("4 adapters", "none"), Target(0.87), partial(measure, model, weights)
        )
