"""Writes a folder in tests/fixtures: a --cache-dir of a program's format, with the requests that it serves.

Give it the folder's name, and the program of the release. A name that ends in `_bounded` takes the cases with
--max-kv-size. A folder is written once. From then on it stands for what users have stored.
"""

import json
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
sys.path.append(str(ROOT))

from bench.server import serving  # noqa: E402

IMAGE = (
    "data:image/png;base64,"
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)
TEXT = {"prompt": list(range(10, 50)), "cache_salt": "salt"}
CHAT = {
    "path": "/v1/chat/completions",
    "messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": IMAGE}}]}],
}
CASES: list[tuple[str, list[str], dict[str, Any]]] = [
    ("llama", [], TEXT),
    ("gemma3", ["--kv-bits", "4"], TEXT),
    ("qwen3_5", ["--kv-bits", "8"], TEXT),
    ("glm_moe_dsa", ["--kv-bits", "8", "--quantize", "q8_0"], TEXT),
    ("qwen3_vl", ["--kv-bits", "8"], CHAT),
]
LONG_TEXT = {"prompt": list(range(10, 110))}
LONG_CHAT = {
    "path": "/v1/chat/completions",
    "messages": [{"role": "system", "content": "Count the sheets."}, {"role": "user", "content": "One, two. " * 8}],
}
BOUNDED_CASES: list[tuple[str, list[str], dict[str, Any]]] = [
    ("llama", ["--max-kv-size", "40"], LONG_TEXT),
    ("qwen3_5", ["--max-kv-size", "40", "--kv-bits", "8"], LONG_TEXT),
    ("qwen2", ["--max-kv-size", "40", "--keep", "4"], LONG_CHAT),
    ("gemma3", ["--max-kv-size", "40", "--keep", "9", "--kv-bits", "4"], LONG_TEXT),
]


def main(name: str, program: str) -> None:
    folder = ROOT / "tests/fixtures" / name
    folder.mkdir()
    cases = []
    for model, flags, body in BOUNDED_CASES if name.endswith("_bounded") else CASES:
        command = [program, "serve", str(ROOT / "tests/fixtures/models" / model), *flags]
        with serving([*command, "--cache-dir", str(folder)]) as server:
            with server.request(body.get("path", "/v1/completions"), body | {"max_tokens": 1}) as response:
                length = json.load(response)["usage"]["prompt_tokens"]
            server.stop()
        cases.append({"model": model, "flags": flags, "body": body, "cached_tokens": length - 1})
    (folder / "requests.json").write_text("[\n" + ",\n".join(map(json.dumps, cases)) + "\n]\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
