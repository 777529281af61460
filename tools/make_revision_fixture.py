"""Writes tests/fixtures/cache_unrevised: a --cache-dir of models whose state was later corrected, and of their kin.

The argument is the binary of Quire 0.1.0.
"""

import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path += [str(ROOT), str(ROOT / "tests/support")]

from bench.server import serving  # noqa: E402
from yarn_models import STORED_FLAGS, STORED_PROMPT, STORED_VARIANTS  # type: ignore[import-not-found]  # noqa: E402


def main(binary: str) -> None:
    folder = ROOT / "tests/fixtures/cache_unrevised"
    folder.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        for name, (make, changes, _) in STORED_VARIANTS.items():
            model = make(Path(scratch) / name, **changes)
            with serving([binary, "serve", str(model), *STORED_FLAGS, "--cache-dir", str(folder)]) as server:
                with server.request("/v1/completions", {"prompt": STORED_PROMPT, "max_tokens": 1}) as response:
                    response.read()
                server.stop()


if __name__ == "__main__":
    main(sys.argv[1])
