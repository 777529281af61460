"""A reply's seed and fingerprint, and `quire verify --against`."""

import shutil

import pytest

from adapters import ADAPTERS
from harness import CHAT, COMPLETIONS, HELLO, MODELS, Server, environment, run
from scripted import THINKING_TEMPLATE

TINY = MODELS / "llama"


def fingerprint(*settings, **body):
    with Server(*settings) as server:
        return server.post(COMPLETIONS, prompt=[5], max_tokens=1, **body)["system_fingerprint"]


@pytest.mark.parametrize(("path", "asked"), [(CHAT, {"messages": HELLO}), (COMPLETIONS, {"prompt": "Hello"})])
def test_a_reply_comes_again_from_its_seed_on_another_server(tiny, cold, path, asked):
    body = asked | {"max_tokens": 20, "ignore_eos": True, "n": 2}
    first = tiny.post(path, **body)
    assert 0 <= first["seed"] < 2**53 and first["seed"] != tiny.post(path, **body)["seed"]
    again = cold.post(path, seed=first["seed"], **body)
    for name in ("choices", "seed", "system_fingerprint"):
        assert again[name] == first[name]
    for seed in (-5, 2**64 - 2):
        chunks = tiny.stream(path, seed=seed, **body)
        assert {(chunk["seed"], chunk["system_fingerprint"]) for chunk in chunks} == {
            (seed, first["system_fingerprint"])
        }


def test_the_fingerprint_changes_with_the_bits_and_with_nothing_else(tmp_path):
    usual = fingerprint(TINY)
    copy = shutil.copytree(TINY, tmp_path / "copy")
    harmless = ("--threads", 2, "--cache-memory", "1MiB", "--speculate", "off", "--cache-dir", tmp_path / "cache")
    assert usual.startswith("fp_") and fingerprint(copy, *harmless) == usual

    weights = bytearray((copy / "model.safetensors").read_bytes())
    weights[-1001] ^= 1
    (copy / "model.safetensors").write_bytes(weights)
    adapted = (TINY, "--lora", f"tuned={ADAPTERS / 'llama'}")
    assert fingerprint(*adapted) == usual
    settings = [
        ("--kv-bits", 8),
        ("--quantize", "q8_0"),
        ("--max-kv-size", 64),
        ("--max-kv-size", 64, "--keep", 4),
        ("--temperature", 0.3),
        ("--max-tokens", 5),
        ("--chat-template", THINKING_TEMPLATE),
        ("--chat-template-kwargs", '{"a": 1}'),
    ]
    found = [usual, fingerprint(copy), fingerprint(*adapted, model="tuned")]
    found += [fingerprint(TINY, *flags) for flags in settings]
    assert len(set(found)) == len(found)


def test_verify_compares_with_a_server(tiny):
    same = run("verify", TINY, "--against", tiny.url + "/v1/")
    assert (same.returncode, same.stdout.count("identical")) == (0, 4), same.stderr
    assert same.stdout.count(fingerprint(TINY)) == 2
    other = run("verify", TINY, "--against", tiny.url, "--kv-bits", 4)
    assert (other.returncode, other.stdout.count("DIFFERENT")) == (1, 4)


def test_verify_sends_the_key_and_names_what_fails():
    with Server(TINY, "--api-key", "secret") as server:
        assert "QUIRE_API_KEY" in run("verify", TINY, "--against", server.url).stderr
        assert run("verify", TINY, "--against", server.url, env=environment(QUIRE_API_KEY="secret")).returncode == 0
    gone = run("verify", TINY, "--against", server.url)
    assert gone.returncode == 1 and server.url in gone.stderr
