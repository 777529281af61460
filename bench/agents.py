"""Several agents at once, each sending its whole history again on every turn."""

import itertools
import json
import os
import random
import shutil
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from bench.server import Server
from bench.workloads import FIXTURES, PASSAGE

AGENTS, TURNS = 4, 20
RESULT_WORDS = 80
PARAMETERS = {
    "type": "object",
    "properties": {"path": {"enum": ["log.txt", "notes.txt", "timetable.txt"]}},
    "required": ["path"],
    "additionalProperties": False,
}
TOOL = {"type": "function", "function": {"name": "read", "description": "Reads a file.", "parameters": PARAMETERS}}


@contextmanager
def roomy_fixture(name: str) -> Iterator[Path]:
    """A copy of a tiny model, with a context that holds a long history."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(shutil.copytree(FIXTURES / "models" / name, Path(scratch) / name))
        config = json.loads((folder / "config.json").read_text())
        config.get("text_config", config)["max_position_embeddings"] = 32768
        (folder / "config.json").write_text(json.dumps(config))
        yield folder


def spelling_bias(folder: Path) -> dict[int, int]:
    """Makes random weights prefer the longest token, as trained ones do. Else a reply comes back as other tokens."""
    vocabulary = json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]
    return {token: 10 * len(text) for text, token in vocabulary.items() if 1 < len(text) <= 10 and text[0] != "<"}


def run_agent(server: Server, bias: dict[int, int], agent: int) -> list[list[int]]:
    """For each turn, the tokens that the model has to have read: the prompt, and all of the reply but its last."""
    generator = random.Random(agent)
    messages: list[dict[str, Any]] = [
        {"role": "system", "content": f"You work for a ferry company. This is yesterday's report. {PASSAGE}"},
        {"role": "user", "content": f"Find out why crossing {agent} was late."},
    ]
    settings = {"tools": [TOOL], "tool_choice": "required", "parallel_tool_calls": False, "return_token_ids": True}
    sequences = []
    for turn in range(TURNS):
        body = settings | {"messages": messages, "seed": agent * TURNS + turn, "max_tokens": 256, "logit_bias": bias}
        with server.request("/v1/chat/completions", body) as response:
            reply = json.load(response)
        choice = reply["choices"][0]
        if choice["finish_reason"] != "tool_calls":
            raise RuntimeError(f"a turn did not end in a call: {choice['message']}")
        sequences.append(reply["prompt_token_ids"] + choice["token_ids"][:-1])
        result = " ".join(generator.choices(PASSAGE.split(), k=RESULT_WORDS))
        call = choice["message"]["tool_calls"][0]
        messages += [choice["message"], {"role": "tool", "tool_call_id": call["id"], "content": result}]
    return sequences


def count_new(sequences: list[list[int]]) -> int:
    """Counts each prefix once. In sorted order, a sequence shares the most with the one before it."""
    pairs = itertools.pairwise([[], *sorted(sequences)])
    return sum(len(later) - len(os.path.commonprefix([earlier, later])) for earlier, later in pairs)


def computed_and_new_tokens(server: Server, bias: dict[int, int]) -> tuple[float, float]:
    before = server.cache_stats()["computed_tokens"]
    with ThreadPoolExecutor(AGENTS) as pool:
        sequences = list(itertools.chain.from_iterable(pool.map(partial(run_agent, server, bias), range(AGENTS))))
    return server.cache_stats()["computed_tokens"] - before, count_new(sequences)
