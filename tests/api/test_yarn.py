"""YaRN's gain and context, in safetensors and GGUF."""

import math
import shutil

import pytest

from harness import COMPLETIONS, ROOT, Server, token_ids
from yarn_models import STORED_FLAGS, STORED_PROMPT, STORED_VARIANTS, yarn_folder, yarn_gguf

GAIN = 1 + 0.1 * math.log(8)


def logprobs(model, length=60):
    with Server(model) as server:
        reply = server.post(COMPLETIONS, prompt=token_ids(length, 1), max_tokens=0, echo=True, logprobs=0)
        return reply["choices"][0]["logprobs"]["token_logprobs"][1:]


@pytest.mark.parametrize(
    ("make", "rope", "gain"),
    [
        (yarn_folder, {"attn_factor": 1 / GAIN}, 1),
        (yarn_gguf, {"yarn_attn_factor": 1 / GAIN}, 1),
        (yarn_gguf, {"yarn_attn_factor": 1.0}, GAIN),
        (yarn_gguf, {"yarn_attn_factor": 1.5}, 1.5),
        (yarn_gguf, {"attn_factor": 1.25}, 1.25 * GAIN),
    ],
)
def test_a_factor_gives_the_gain_that_its_publisher_means(tmp_path, make, rope, gain):
    expected = logprobs(yarn_folder(tmp_path / "stated", attention_factor=gain))
    assert logprobs(make(tmp_path / "model", **rope)) == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize("make", [yarn_folder, yarn_gguf])
def test_yarn_extends_the_context(tmp_path, make):
    model = make(tmp_path / "short", context=256)
    with Server(model) as server:
        assert server.http.get("/v1/models").json()["data"][0]["max_model_len"] == 2048
    assert logprobs(model, 400) == logprobs(make(tmp_path / "long"), 400)


@pytest.mark.parametrize("name", STORED_VARIANTS)
def test_old_records_miss_only_where_the_state_was_corrected(tmp_path, name):
    make, changes, holds = STORED_VARIANTS[name]
    model = [make(tmp_path / "model", **changes), *STORED_FLAGS]
    cache = shutil.copytree(ROOT / "tests/fixtures/cache_unrevised", tmp_path / "cache")
    with Server(*model) as cold:
        expected, _ = cold.sample(prompt=STORED_PROMPT)
    for cached in (32 if holds else 0, 32):
        with Server(*model, "--cache-dir", cache) as server:
            assert server.sample(prompt=STORED_PROMPT) == (expected, cached)
