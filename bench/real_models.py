"""Converts SmolLM2 and SmolVLM from bf16 safetensors to GGUF."""

from pathlib import Path

import gguf
import numpy as np

from bench import gguf_file
from bench.gguf_file import Floats, Tensors, read_json

ENCODER_PREFIXES = ("model.vision_model.", "model.connector.")


def read_tensors(folder: Path, architecture: gguf.MODEL_ARCH, layers: int) -> Tensors:
    """Those of the encoder, or else those of the language model, under their GGUF names."""
    names = gguf.get_tensor_name_map(architecture, layers)
    for name, tensor in gguf.utility.SafetensorsLocal(folder / "model.safetensors").tensors.items():
        if name.startswith(ENCODER_PREFIXES) != (architecture == gguf.MODEL_ARCH.MMPROJ):
            continue
        if tensor.dtype != "BF16":
            raise RuntimeError(f"{name} in {folder} is {tensor.dtype}, not BF16")
        values = (tensor.mmap_bytes().view(np.uint16).astype(np.uint32) << 16).view(np.float32)
        yield names.get_name(name.replace("text_model.", ""), (".weight", ".bias")), values.reshape(tensor.shape)


def with_pairs_adjacent(matrix: Floats, head_size: int) -> Floats:
    """llama.cpp rotates neighbouring rows of a head together, where `transformers` pairs its two halves."""
    return matrix.reshape(-1, 2, head_size // 2, matrix.shape[1]).swapaxes(1, 2).reshape(matrix.shape)


def write_language_model(folder: Path, path: Path) -> None:
    config = read_json(folder / "config.json")
    config = config.get("text_config", config)
    head_size = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    settings = {
        "block_count": config["num_hidden_layers"],
        "context_length": config["max_position_embeddings"],
        "embedding_length": config["hidden_size"],
        "feed_forward_length": config["intermediate_size"],
        "vocab_size": config["vocab_size"],
        "attention.head_count": config["num_attention_heads"],
        "attention.head_count_kv": config["num_key_value_heads"],
        "attention.key_length": head_size,
        "attention.value_length": head_size,
        "attention.layer_norm_rms_epsilon": config["rms_norm_eps"],
        "rope.dimension_count": head_size,
        "rope.freq_base": float(config.get("rope_theta", 10000)),
    }
    tensors = (
        (name, with_pairs_adjacent(values, head_size) if ".attn_q." in name or ".attn_k." in name else values)
        for name, values in read_tensors(folder, gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    )
    gguf_file.write(path, "llama", settings, tensors, vocabulary=(folder, config["vocab_size"]))


def write_encoder(folder: Path, path: Path, weights: str) -> None:
    config, preprocessing = read_json(folder / "config.json"), read_json(folder / "preprocessor_config.json")
    vision = config["vision_config"]
    settings = {
        "has_vision_encoder": True,
        "projector_type": "idefics3",
        "use_gelu": True,
        "vision.block_count": vision["num_hidden_layers"],
        "vision.embedding_length": vision["hidden_size"],
        "vision.feed_forward_length": vision["intermediate_size"],
        "vision.attention.head_count": vision["num_attention_heads"],
        "vision.attention.layer_norm_epsilon": vision.get("layer_norm_eps", 1e-6),
        "vision.image_size": vision["image_size"],
        "vision.patch_size": vision["patch_size"],
        "vision.image_mean": preprocessing["image_mean"],
        "vision.image_std": preprocessing["image_std"],
        "vision.preproc_image_size": preprocessing["size"]["longest_edge"],
        "vision.projection_dim": config["text_config"]["hidden_size"],
        "vision.projector.scale_factor": config["scale_factor"],
    }
    tensors = read_tensors(folder, gguf.MODEL_ARCH.MMPROJ, vision["num_hidden_layers"])
    gguf_file.write(path, "clip", settings, tensors, weights=weights)
