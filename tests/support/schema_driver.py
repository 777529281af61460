"""Talks to tests/text/grammar/grammar_driver, whose source says what it answers."""

import contextlib
import itertools
import json
import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
ROUNDS = 20 if os.environ.get("QUIRE_LONG_TESTS") == "1" else 1


@contextlib.contextmanager
def driver():
    program = ROOT / os.environ.get("QUIRE_BUILD_DIR", "build/release") / "tests/text/grammar/grammar_driver"
    command = [program, ROOT / "tests/fixtures/bpe/qwen2.json"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8") as process:

        def ask(schema, texts=(), samples=0, strict=True, **more):
            request = {"schema": schema, "strict": strict, "texts": texts, "samples": samples} | more
            print(json.dumps(request), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield ask
    assert process.returncode == 0


def accepted(ask, schema, texts, **options):
    """Those of the texts that the masks allow."""
    answer = ask(schema, texts, **options)
    if "no value" in answer.get("error", ""):
        return []
    assert "error" not in answer, answer["error"]
    return list(itertools.compress(texts, answer["accepted"]))
