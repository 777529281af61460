"""Prints how many of the passages on standard input sentence-transformers embeds in a second, at its best batch size.

It runs in an environment of its own. Its arguments are the model's folder and the number of threads.
"""

import json
import sys
import time

import torch
from sentence_transformers import SentenceTransformer

BATCH_SIZES = (8, 32)


def main() -> None:
    torch.set_num_threads(int(sys.argv[2]))
    model, texts = SentenceTransformer(sys.argv[1], device="cpu"), json.load(sys.stdin)

    def rate(batch_size: int) -> float:
        model.encode(texts[:50], batch_size=batch_size)
        started = time.perf_counter()
        model.encode(texts, batch_size=batch_size)
        return len(texts) / (time.perf_counter() - started)

    print(max(map(rate, BATCH_SIZES)))


if __name__ == "__main__":
    main()
