"""Fails if a file under src/ includes a header that its layer may not use."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# A layer may use these, and whatever they may use.
USES = {
    "base": [],
    "spec": ["base"],
    "formats": ["spec"],
    "text": ["formats"],
    "image": ["spec"],
    "cache": ["spec"],
    "scheduler": ["cache"],
    "backend": ["spec"],
    "models": ["formats", "backend"],
    "kv_transfer": ["scheduler", "backend"],
    "sampling": ["spec"],
    "executor": ["backend", "models", "sampling"],
    "engine": ["scheduler", "executor", "kv_transfer", "text"],
    "chat": ["engine", "text", "image"],
    "dialects": ["chat"],
    "server": ["dialects"],
    "api": ["dialects"],
    "cli": ["dialects"],
}
# Files that may use more than their layer does.
FILE_USES = {"cli/serve.cpp": ["server"]}
# Libraries that only one layer may use, by the folder of their headers. Boost means Asio and Beast.
LIBRARY_OWNERS = {"boost": "server", "prometheus": "server"}
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def allowed(layer: str) -> set[str]:
    return {layer}.union(*(allowed(used) for used in USES[layer]))


def violations(source: Path) -> Iterator[str]:
    for file in sorted(file for file in source.rglob("*") if file.suffix in {".h", ".cpp", ".cuh", ".cu"}):
        layer = file.relative_to(source).parts[0]
        if layer not in USES:
            yield f"{file}: '{layer}' is not a layer; add it to {Path(__file__).name}"
            continue
        usable = allowed(layer).union(*map(allowed, FILE_USES.get(file.relative_to(source).as_posix(), [])))
        for number, line in enumerate(file.read_text(encoding="utf-8").splitlines(), start=1):
            if match := INCLUDE.match(line):
                header = (file.parent if match[1].startswith(".") else source) / match[1]
                used = Path(os.path.relpath(header, source)).parts[0]
                if (used in USES and used not in usable) or LIBRARY_OWNERS.get(used, layer) != layer:
                    yield f"{file}:{number}: {layer} may not use {used}"


if __name__ == "__main__":
    sys.exit("\n".join(violations(Path(__file__).resolve().parent.parent / "src")) or None)
