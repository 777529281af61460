"""Writes tests/fixtures/responses_v1: a --cache-dir with one stored response, which never expires.

It is a record of what format 1 looked like, so it is not to be written again. A later format gets a folder of its own.
"""

import argparse
import json
import re
import sqlite3
import subprocess
import urllib.request
from pathlib import Path

FIXTURES = Path(__file__).resolve().parent.parent / "tests" / "fixtures"
FOLDER = FIXTURES / "responses_v1"
YEAR_9999 = 253_370_764_800_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("quire", help="the program")
    flags = ["--port", "0", "--served-model-name", "tiny", "--disable-prefix-cache", "--cache-dir", str(FOLDER)]
    command = [parser.parse_args().quire, "serve", str(FIXTURES / "models/llama"), *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        assert server.stderr is not None
        url = next(found[1] for line in server.stderr if (found := re.search(r"listening on (\S+)", line)))
        body = json.dumps({"input": "Hello", "max_output_tokens": 8, "seed": 1}).encode()
        urllib.request.urlopen(url + "/v1/responses", body).close()
        server.terminate()
        server.communicate()
    with sqlite3.connect(FOLDER / "responses/responses.sqlite") as database:
        database.execute("UPDATE responses SET expires = ?", (YEAR_9999,))


if __name__ == "__main__":
    main()
