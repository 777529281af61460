"""What a request's stop strings cost."""

import random
import re
import string
from pathlib import Path

import pytest

from harness import COMPLETIONS, MODELS, UNDER_ASAN, Server


def peak_bytes(server):
    return int(re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{server.process.pid}/status").read_text())[1]) << 10


@pytest.mark.skipif(UNDER_ASAN, reason="AddressSanitizer keeps what is freed")
def test_all_choices_share_their_stop_strings():
    letters = random.Random(1)
    stops = ["".join(letters.choices(string.ascii_letters, k=1024)) for _ in range(64)]
    body = {"prompt": [[5 + prompt] for prompt in range(8)], "n": 128, "max_tokens": 1}
    with Server(MODELS / "llama") as server:
        server.post(COMPLETIONS, **body)
        before = peak_bytes(server)
        assert len(server.post(COMPLETIONS, stop=stops, **body)["choices"]) == 1024
        grown = peak_bytes(server) - before
    print(f"the peak grew by {grown / 2**20:.1f} MiB")
    assert grown < 8 << 20
