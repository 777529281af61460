"""The row for embeddings: all-MiniLM-L6-v2 in fp32, beside sentence-transformers and llama-server."""

import base64
import json
import random
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

from bench import peer
from bench.contest import Contest, Pair
from bench.gguf_file import Floats
from bench.row import BESIDE_BEST, Row, Target, show
from bench.server import Server, serving
from bench.workloads import FIXTURES

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
PACKAGES = ["sentence-transformers==6.3.0", "sentencepiece", "protobuf"]
PASSAGES = 1000
TOKENS = (8, 250)


def peer_python() -> Path:
    """An environment with torch, which takes some gigabytes."""
    folder = peer.FOLDER.parent / "sentence-transformers"
    python, ready = folder / "bin/python", folder / "ready"
    if not ready.exists():
        peer.run("Making an environment", sys.executable, "-m", "venv", "--clear", folder)
        peer.run("Installing sentence-transformers", python, "-m", "pip", "install", "--no-cache-dir", *PACKAGES)
        ready.touch()
    return python


def passages(folder: Path) -> list[str]:
    """Stretches of real text, whose lengths are spread evenly."""
    text = (FIXTURES / "english_and_code.txt").read_text(encoding="utf-8")
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_truncation()
    offsets = tokenizer.encode(text, add_special_tokens=False).offsets
    dice = random.Random(0)
    lengths = [dice.randint(*TOKENS) for _ in range(PASSAGES)]
    starts = [dice.randrange(len(offsets) - length) for length in lengths]
    return [text[offsets[at][0] : offsets[at + length - 1][1]] for at, length in zip(starts, lengths, strict=True)]


def embed(server: Server, texts: list[str]) -> tuple[float, Floats]:
    """Passages a second, and their embeddings."""
    started = time.perf_counter()
    with server.request("/v1/embeddings", {"input": texts, "encoding_format": "base64"}) as response:
        vectors = [np.frombuffer(base64.b64decode(one["embedding"]), np.float32) for one in json.load(response)["data"]]
    return len(texts) / (time.perf_counter() - started), np.stack(vectors)


def library_rate(folder: Path, texts: list[str], threads: int) -> float:
    script = Path(__file__).with_name("sentence_transformers_peer.py")
    command: list[str | Path] = [peer_python(), script, folder, str(threads)]
    return float(subprocess.run(command, input=json.dumps(texts), capture_output=True, text=True, check=True).stdout)


def rows(contest: Contest) -> Iterator[Row]:
    def measure() -> Pair:
        folder = Path(
            snapshot_download(
                MODEL, allow_patterns=["*config*.json", "modules.json", "*token*.json", "model.safetensors"]
            )
        )

        def convert(path: Path) -> None:
            converter = peer.source() / "convert_hf_to_gguf.py"
            peer.run(f"Converting {MODEL}", peer_python(), converter, folder, "--outtype", "f32", "--outfile", path)

        file, texts = peer.made(f"{Path(MODEL).name}-f32", convert), passages(folder)
        commands = {"Quire": contest.quire_on(str(folder))}
        for slots, batch in ((1, 512), (8, 512), (32, 2048)):
            flags = ["--embeddings", "-b", str(batch), "-ub", str(batch)]
            commands[f"llama-server with {slots} slots"] = [*contest.llama_on(file, slots, 512), *flags]
        best: dict[str, float] = {}
        with ExitStack() as stack:
            servers = {name: stack.enter_context(serving(command)) for name, command in commands.items()}
            ours = embed(servers["Quire"], texts[:50])[1]
            for name, server in servers.items():
                if (ours * embed(server, texts[:50])[1]).sum(1).min() < 0.99:
                    raise RuntimeError(f"{name} gives other embeddings")
            for _ in range(contest.rounds):
                rates = {name: embed(server, texts)[0] for name, server in servers.items()}
                rates["sentence-transformers"] = library_rate(folder, texts, contest.threads)
                best = {name: max(rate, best.get(name, 0)) for name, rate in rates.items()}
        show("passages/s", best)
        return best.pop("Quire"), max(best.values())

    yield Row("embeddings", f"MiniLM f32: {PASSAGES:,} passages, passages/s", BESIDE_BEST, Target(1.5), measure)
