"""Fails unless Quire's perplexity on GGUF files is within 1% of llama.cpp's, on the same tokens and windows."""

import argparse
import json
import math
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from bench import peer
from bench.server import Server, serving

ROOT = Path(__file__).resolve().parent.parent
WINDOW = 512
TOLERANCE = 0.01


def tokenize(server: Server, text: str) -> list[int]:
    with server.request("/tokenize", {"prompt": text, "content": text, "add_special": True}) as response:
        return list(json.load(response)["tokens"])


def quire_perplexity(server: Server, tokens: list[int]) -> float:
    """As llama-perplexity counts: of each whole window, the tokens that its second half predicts."""
    logprobs: list[float] = []
    for start in range(0, len(tokens) - WINDOW + 1, WINDOW):
        body = {"prompt": tokens[start : start + WINDOW], "max_tokens": 0, "echo": True, "logprobs": 0}
        with server.request("/v1/completions", body) as response:
            logprobs += json.load(response)["choices"][0]["logprobs"]["token_logprobs"][WINDOW // 2 + 1 :]
    return math.exp(-sum(logprobs) / len(logprobs))


def peer_perplexity(model: Path, text: str) -> float:
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        print(text, file=file, flush=True)  # The program drops one final newline.
        flags = ["--file", file.name, "--no-escape", "--ctx-size", str(WINDOW)]
        command = [str(peer.program("llama-perplexity")), "--model", str(model), *flags]
        log = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False).stdout
    if not (found := re.search(r"Final estimate: PPL = ([\d.]+)", log)):
        sys.exit(f"llama-perplexity gave no figure:\n{log[-2000:]}")
    return float(found[1])


def agrees(weights: str, text: str) -> bool:
    model = peer.gguf(peer.SMALL_MODEL, weights)
    binary = ROOT / os.environ.get("QUIRE_BUILD_DIR", "build/release") / "quire"
    with serving([str(peer.program("llama-server")), "--model", str(model), "--ctx-size", str(WINDOW)]) as server:
        tokens = tokenize(server, text)
    theirs = peer_perplexity(model, text)
    with serving([str(binary), "serve", str(model)]) as server:
        if tokenize(server, text) != tokens:
            sys.exit("the two programs give this text different tokens")
        ours = quire_perplexity(server, tokens)
    difference = ours / theirs - 1
    print(f"{weights:<8}quire {ours:.4f}  llama.cpp {theirs:.4f}  {difference:+.2%} in {len(tokens) // WINDOW} windows")
    return abs(difference) <= TOLERANCE


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.perplexity", description=__doc__)
    parser.add_argument("weights", nargs="*", default=["q8_0", "q4_0", "q4_k_m"], help="as llama-quantize names them")
    parser.add_argument("--file", type=Path, default=ROOT / "tests/fixtures/english_and_code.txt", help="UTF-8 text")
    arguments = parser.parse_args()
    text = arguments.file.read_text(encoding="utf-8")
    if apart := [weights for weights in arguments.weights if not agrees(weights, text)]:
        sys.exit(f"more than {TOLERANCE:.0%} apart: {', '.join(apart)}")


if __name__ == "__main__":
    main()
