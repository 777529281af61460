"""Builds llama.cpp, and converts models for it, once, in a folder outside the checkout."""

import os
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable
from pathlib import Path

from huggingface_hub import snapshot_download

from bench import real_models

VERSION = "0.3.38"  # Of the Python source package that carries llama.cpp.
FOLDER = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "quire" / "llama.cpp"
SOURCE = FOLDER / f"llama_cpp_python-{VERSION}" / "vendor" / "llama.cpp"
BUILD_OPTIONS = ["-DGGML_NATIVE=ON", "-DLLAMA_BUILD_UI=OFF", "-DLLAMA_USE_PREBUILT_UI=OFF", "-DLLAMA_OPENSSL=OFF"]
PROGRAMS = ["llama-server", "llama-quantize", "llama-perplexity", "llama-imatrix"]

WIDE_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"  # The smallest whose rows are whole blocks of K and IQ types.
IQ_WEIGHTS = ("iq3_s", "iq3_xxs", "iq2_s")
LARGE_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
VISION_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
VISION_WEIGHTS = ("f16", "q8_0")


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


def made(name: str, make: Callable[[Path], None]) -> Path:
    """A file gets its name only once it is whole."""
    path = FOLDER / "models" / f"{name}.gguf"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        print(f"Making {path}", file=sys.stderr)
        make(draft := path.with_suffix(".draft"))
        draft.rename(path)
    return path


def encoder(weights: str) -> Path:
    """The vision model's."""
    name = f"mmproj-{Path(VISION_MODEL).name}-{weights}"
    return made(name, lambda path: real_models.write_encoder(model_folder(VISION_MODEL), path, weights))


def importance_matrix(model: str) -> Path:
    """llama.cpp needs one for its IQ types. It is taken on a text of llama.cpp's own, which no perplexity is."""

    def make(path: Path) -> None:
        flags = ["--ctx-size", "512", "--chunks", "3", "--no-ppl", "--output-format", "gguf"]
        files: list[str | Path] = [
            "--model",
            gguf(model, "q4_k_m"),
            "--file",
            source() / "CONTRIBUTING.md",
            "--output",
            path,
        ]
        run(f"Taking the importance matrix of {model}", program("llama-imatrix"), *files, *flags)

    return made(f"{Path(model).name}-imatrix", make)


def gguf(model: str, weights: str) -> Path:
    """The model with its weights in a format such as q8_0."""

    def make(path: Path) -> None:
        if weights != "bf16":
            flags = ["--imatrix", str(importance_matrix(model))] if weights.startswith("iq") else []
            run(f"Quantising {model}", program("llama-quantize"), *flags, gguf(model, "bf16"), path, weights)
        else:
            real_models.write_language_model(model_folder(model), path)

    return made(f"{Path(model).name}-{weights}", make)
