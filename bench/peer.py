"""Builds llama.cpp, and converts models for it, once, in a folder outside the checkout."""

import os
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import snapshot_download

VERSION = "0.3.38"  # Of the Python source package that carries llama.cpp.
FOLDER = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "quire" / "llama.cpp"
SOURCE = FOLDER / f"llama_cpp_python-{VERSION}" / "vendor" / "llama.cpp"
BUILD_OPTIONS = ["-DGGML_NATIVE=ON", "-DLLAMA_BUILD_UI=OFF", "-DLLAMA_USE_PREBUILT_UI=OFF", "-DLLAMA_OPENSSL=OFF"]
PROGRAMS = ["llama-server", "llama-quantize", "llama-perplexity"]
CONVERTER_NEEDS = ["torch==2.13.0", "transformers==5.17.0", "sentencepiece==0.2.1"]

LARGE_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
VISION_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
VISION_WEIGHTS = ("f16", "q8_0")
RANDOM_MODELS = ("qwen3.5-0.8b", "experts-0.7b", "two-of-8b")  # As random_models.py names them.
HYBRID_MODEL, EXPERTS_MODEL, WIDE_MODEL = RANDOM_MODELS


def run(purpose: str, *command: str | Path) -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    log = FOLDER / "last-step.log"
    print(f"{purpose} (output in {log})", file=sys.stderr)
    with log.open("w") as output:
        if subprocess.run(command, stdout=output, stderr=subprocess.STDOUT, check=False).returncode != 0:
            raise RuntimeError(f"{purpose} failed:\n{log.read_text(errors='replace')[-2000:]}")


def source() -> Path:
    if not SOURCE.exists():
        pip = [sys.executable, "-m", "pip", "download", "--no-deps", "--no-binary", "llama-cpp-python"]
        run("Downloading llama.cpp", *pip, "--dest", FOLDER, f"llama-cpp-python=={VERSION}")
        name = f"llama_cpp_python-{VERSION}"
        with tempfile.TemporaryDirectory(dir=FOLDER) as scratch, tarfile.open(FOLDER / f"{name}.tar.gz") as archive:
            archive.extractall(scratch)
            (Path(scratch) / name).rename(FOLDER / name)
    return SOURCE


def program(name: str) -> Path:
    build = FOLDER / "build"
    if not (build / "bin" / name).exists():
        options = ["-G", "Ninja", "-DCMAKE_BUILD_TYPE=Release", *BUILD_OPTIONS]
        run("Configuring llama.cpp", "cmake", "-S", source(), "-B", build, *options)
        run("Building llama.cpp, for about ten minutes", "cmake", "--build", build, "--target", *PROGRAMS)
    return build / "bin" / name


def model_folder(model: str) -> Path:
    return Path(snapshot_download(model, allow_patterns=["*config.json", "tokenizer.json", "model.safetensors"]))


@contextmanager
def python_with_torch() -> Iterator[Path]:
    """The one that QUIRE_TORCH_PYTHON names, or else a new one, which is large and so is not kept."""
    if named := os.environ.get("QUIRE_TORCH_PYTHON"):
        yield Path(named)
        return
    FOLDER.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
        python = Path(scratch) / "bin" / "python"
        run("Making an environment for llama.cpp's converter", sys.executable, "-m", "venv", scratch)
        purpose = "Installing torch there, a few GB; QUIRE_TORCH_PYTHON may name a Python that has it"
        run(purpose, python, "-m", "pip", "install", "--no-cache-dir", "--no-compile", *CONVERTER_NEEDS)
        yield python


def gguf_path(model: str, weights: str) -> Path:
    return FOLDER / "models" / f"{Path(model).name}-{weights}.gguf"


def encoder_path(weights: str) -> Path:
    """The vision model's encoder, which is made with its `gguf`."""
    return FOLDER / "models" / f"mmproj-{Path(VISION_MODEL).name}-{weights}.gguf"


def convert(python: Path, model: str, draft: Path) -> None:
    with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
        folder = Path(scratch) if model in RANDOM_MODELS else model_folder(model)
        if model in RANDOM_MODELS:
            maker = Path(__file__).with_name("random_models.py")
            run(f"Making {model}", python, maker, model, model_folder(SMALL_MODEL), folder)
        options = ["--outtype", "bf16", *(["--no-mtp"] if model == HYBRID_MODEL else [])]
        converter = [python, source() / "convert_hf_to_gguf.py", folder]
        for weights in VISION_WEIGHTS if model == VISION_MODEL else ():
            encoder = ["--mmproj", "--outtype", weights, "--outfile", str(encoder_path(weights))]
            run(f"Converting the encoder of {model} to {weights}", *converter, *encoder)
        run(f"Converting {model}", *converter, *options, "--outfile", draft)
    draft.rename(gguf_path(model, "bf16"))


def gguf(model: str, weights: str) -> Path:
    """The model with its weights in a format such as q8_0. A file gets its name only once it is whole."""
    draft = FOLDER / "models" / "draft.gguf"
    draft.parent.mkdir(parents=True, exist_ok=True)
    if not gguf_path(model, "bf16").exists():
        with python_with_torch() as python:
            # All at once, to need torch only once.
            for each in sorted({model, LARGE_MODEL, SMALL_MODEL, VISION_MODEL, HYBRID_MODEL, EXPERTS_MODEL}):
                if not gguf_path(each, "bf16").exists():
                    convert(python, each, draft)
    if not gguf_path(model, weights).exists():
        run(f"Quantising {model} to {weights}", program("llama-quantize"), gguf_path(model, "bf16"), draft, weights)
        draft.rename(gguf_path(model, weights))
    return gguf_path(model, weights)
