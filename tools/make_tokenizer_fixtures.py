"""Writes small tokenizers to tests/fixtures/bpe, each with the ids that `tokenizers` gives corpus.txt."""

import json
from pathlib import Path

from tokenizers import Tokenizer

from tokenizer_families import FAMILIES, train

FOLDER = Path(__file__).resolve().parents[1] / "tests/fixtures/bpe"


def main() -> None:
    corpus = (FOLDER / "corpus.txt").read_text(encoding="utf-8")
    for name in ["llama2", "llama3", "mistral", "gemma", "qwen2", "gpt-oss"]:
        file = train(FAMILIES[name], corpus.splitlines(), size=420, alphabet=60)
        content = json.dumps(file, ensure_ascii=False, separators=(",", ":"))
        (FOLDER / f"{name}.json").write_text(content + "\n", encoding="utf-8")
        ids = Tokenizer.from_str(content).encode(corpus).ids
        (FOLDER / f"{name}.ids").write_text(" ".join(map(str, ids)) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
