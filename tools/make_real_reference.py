"""Writes tests/fixtures/smollm2_135m_reference.json: fp32 transformers' logprobs for a text of English and code.

Needs torch and transformers 5, and downloads the model into the Hugging Face cache.
"""

from pathlib import Path

from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

from reference import FIXTURES, load_fp32, score, write_reference

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def main() -> None:
    folder = Path(snapshot_download(MODEL, allow_patterns=["config.json", "tokenizer.json", "model.safetensors"]))
    text = (FIXTURES / "english_and_code.txt").read_text(encoding="utf-8")
    tokens = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids
    logprobs = score(load_fp32(folder), tokens)
    write_reference(FIXTURES / "smollm2_135m_reference.json", tokens, logprobs)
    print(f"{len(tokens)} tokens, mean logprob {sum(logprobs) / len(logprobs):.4f}")


if __name__ == "__main__":
    main()
