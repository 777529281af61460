"""Writes a GGUF file in the form that llama.cpp's converter gives it. The converter itself would need torch."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Tensors = Iterable[tuple[str, Floats]]
KEPT_AS_FLOATS = ("v.patch_embd", "v.position_embd")


def read_json(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_text(encoding="utf-8")))


def add_vocabulary(writer: gguf.GGUFWriter, folder: Path, size: int) -> None:
    """Of a tokenizer of SmolLM2's kind, padded to the model's size."""
    tokenizer = read_json(folder / "tokenizer.json")
    entries = [(f"[PAD{index}]", gguf.TokenType.UNUSED) for index in range(size)]
    for text, index in tokenizer["model"]["vocab"].items():
        entries[index] = (text, gguf.TokenType.NORMAL)
    for token in tokenizer["added_tokens"]:
        kind = gguf.TokenType.CONTROL if token["special"] else gguf.TokenType.USER_DEFINED
        entries[token["id"]] = (token["content"], kind)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([text for text, _ in entries])
    writer.add_token_types([kind for _, kind in entries])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)


def write(
    path: Path,
    architecture: str,
    settings: Mapping[str, Any],
    tensors: Tensors,
    *,
    weights: str = "bf16",
    vocabulary: tuple[Path, int] | None = None,
) -> None:
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{weights.upper()}"])
    for name, value in settings.items():
        kind = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
        writer.add_key_value(f"{architecture}.{name}", value, kind)
    if vocabulary:
        add_vocabulary(writer, *vocabulary)
    for name, values in tensors:
        is_matrix = values.ndim > 1 and not any(part in name for part in KEPT_AS_FLOATS)
        kind = gguf.GGMLQuantizationType[weights.upper() if is_matrix else "F32"]
        writer.add_tensor(name, gguf.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
