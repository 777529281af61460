"""Fails unless Quire's perplexity on GGUF files is within 1% of llama.cpp's, on the same tokens and windows.

With --q4, fails unless `--quantize q4` is at most 1% worse and 3% larger than the Q4_K_M file that llama.cpp makes.
"""

import argparse
import json
import math
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from bench import peer
from bench.server import Server, serving

ROOT = Path(__file__).resolve().parent.parent
BINARY = ROOT / os.environ.get("QUIRE_BUILD_DIR", "build/release") / "quire"
WINDOW = 512
TOLERANCE = 0.01
SIZE_TOLERANCE = 0.03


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
    model = peer.gguf(peer.WIDE_MODEL if weights.startswith("iq") else peer.SMALL_MODEL, weights)
    with serving([str(peer.program("llama-server")), "--model", str(model), "--ctx-size", str(WINDOW)]) as server:
        tokens = tokenize(server, text)
    theirs = peer_perplexity(model, text)
    with serving([str(BINARY), "serve", str(model)]) as server:
        if tokenize(server, text) != tokens:
            sys.exit("the two programs give this text different tokens")
        ours = quire_perplexity(server, tokens)
    difference = ours / theirs - 1
    print(f"{weights:<8}quire {ours:.4f}  llama.cpp {theirs:.4f}  {difference:+.2%} in {len(tokens) // WINDOW} windows")
    return abs(difference) <= TOLERANCE


def measure(label: str, model: list[str], text: list[str]) -> tuple[float, int]:
    """The perplexity, and the bytes of the weights."""

    def ask(*arguments: str) -> Any:
        return json.loads(subprocess.run([BINARY, *arguments, "--json"], stdout=subprocess.PIPE, check=True).stdout)

    score, size = ask("perplexity", *model, *text), ask("plan", *model)["weight_bytes"]
    print(f"{label:<8}perplexity {score['perplexity']:.4f} over {score['tokens']} tokens, {size / 2**20:.1f} MiB")
    return score["perplexity"], size


def q4_keeps_up(model: str, file: Path, tokens: int) -> bool:
    """Quire runs both, so that only the weights differ."""
    text = ["--file", str(file), "--max-tokens", str(tokens)]
    theirs, their_size = measure("Q4_K_M", [str(peer.gguf(model, "q4_k_m"))], text)
    ours, our_size = measure("q4", [str(peer.model_folder(model)), "--quantize", "q4"], text)
    print(f"q4 differs by {ours / theirs - 1:+.2%} in perplexity, and {our_size / their_size - 1:+.2%} in size")
    return ours <= theirs * (1 + TOLERANCE) and our_size <= their_size * (1 + SIZE_TOLERANCE)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.perplexity", description=__doc__)
    parser.add_argument("weights", nargs="*", default=["q8_0", "q4_0", "q4_k_m"], help="as llama-quantize names them")
    parser.add_argument("--file", type=Path, default=ROOT / "tests/fixtures/english_and_code.txt", help="UTF-8 text")
    parser.add_argument("--q4", metavar="MODEL", help="a SmolLM2, such as HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--max-tokens", type=int, default=4096, help="of the text, with --q4")
    arguments = parser.parse_args()
    if arguments.q4:
        sys.exit(0 if q4_keeps_up(arguments.q4, arguments.file, arguments.max_tokens) else "q4 falls behind Q4_K_M")
    text = arguments.file.read_text(encoding="utf-8")
    if apart := [weights for weights in arguments.weights if not agrees(weights, text)]:
        sys.exit(f"more than {TOLERANCE:.0%} apart: {', '.join(apart)}")


if __name__ == "__main__":
    main()
