"""GGUF repositories on a mock hub."""

import json
import os
import subprocess
from pathlib import Path

import huggingface_hub
import pytest

from gguf_file import FIXTURES, fixture
from mock_hub import REPOSITORY, Fault, MockHub
from test_hub import QUIRE, model_files

LLAMA, QWEN = ((FIXTURES / f"{name}.gguf").read_bytes() for name in ["llama", "qwen3"])
PARTS = {
    f"Q6_K/tiny-Q6_K{file.name.removeprefix('llama_odd')}": file.read_bytes()
    for file in sorted(FIXTURES.glob("llama_odd-*"))
}
DEFAULT = "tiny-Q4_K_M.gguf"
OTHERS = ["mmproj-Q4_K_M.gguf", "mmproj-F16.gguf", "mtp-tiny-Q4_K_M.gguf", "imatrix.gguf", "README.md"]


@pytest.fixture
def hub():
    names = ["tiny-UD-Q4_K_M.gguf", "tiny-Q4_K_S.gguf", "tiny.q8_0.gguf", "tiny-BF16.gguf", "tiny-f16.gguf"]
    mock = MockHub({DEFAULT: LLAMA} | dict.fromkeys(names, QWEN) | PARTS | dict.fromkeys(OTHERS, b"other"))
    yield mock
    mock.close()


def run(user, *arguments, **variables):
    environment = {"HOME": str(user.home), "HF_ENDPOINT": user.hub.url} | variables
    done = subprocess.run([QUIRE, *arguments], env=environment, capture_output=True, timeout=60, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode()


def whole_downloads(hub):
    return [each.file for each in hub.requests if (each.server, each.method, each.range) == ("store", "GET", None)]


@pytest.mark.parametrize(
    ("tag", "files"),
    [
        ("", [DEFAULT]),
        (":Q4_K_M", [DEFAULT]),
        (":UD-Q4_K_M", ["tiny-UD-Q4_K_M.gguf"]),
        (":Q8_0", ["tiny.q8_0.gguf"]),
        (":F16", ["tiny-f16.gguf"]),
        (":tiny-BF16.gguf", ["tiny-BF16.gguf"]),
        (":q6_k", list(PARTS)),
    ],
)
def test_a_tag_picks_one_model_online_and_offline(hub, user, tag, files):
    path = run(user, "pull", REPOSITORY + tag)
    assert path.endswith(f"/snapshots/{hub.main}/{files[0]}\n")
    assert user.cached() == {file: hub.files[file] for file in files}
    hub.requests.clear()
    assert run(user, "pull", REPOSITORY + tag, HF_HUB_OFFLINE="1") == path
    assert not hub.requests


def test_a_tagged_model_replies_as_its_file_does(user):
    flags = ["--prompt", "Hello", "--max-tokens", "12", "--seed", "1"]
    local = run(user, "generate", FIXTURES / "llama_odd-00002-of-00003.gguf", *flags)
    assert run(user, "generate", f"{REPOSITORY}:Q6_K", *flags) == local


def test_a_cached_model_costs_one_request_and_serves_when_the_hub_fails(hub, user):
    user.pull(model=f"{REPOSITORY}:Q6_K")
    hub.requests.clear()
    user.pull(model=f"{REPOSITORY}:Q6_K")
    assert [request.file for request in hub.requests] == ["listing"]
    hub.faults["GET", "listing"] = [Fault(503)]
    assert "using the cached copy" in user.pull(model=f"{REPOSITORY}:Q6_K")


@pytest.mark.parametrize(
    ("name", "config"),
    [("owner/tiny-GGUF", b'{"model_type": "llama"}'), (REPOSITORY, model_files("llama")["config.json"])],
)
def test_a_config_beside_gguf_files_does_not_hide_them(hub, user, name, config):
    hub.repository = name
    hub.files["config.json"] = config
    assert run(user, "pull", name).endswith(f"{DEFAULT}\n")


def test_safetensors_come_first_unless_a_tag_is_given(hub, user):
    hub.files |= model_files("llama")
    assert Path(run(user, "pull", REPOSITORY).strip()).is_dir()
    assert run(user, "pull", f"{REPOSITORY}:Q4_K_M").endswith(f"{DEFAULT}\n")


def test_a_repositorys_only_model_is_its_default_but_the_caches_only_model_is_not(hub, user):
    user.pull(model=f"{REPOSITORY}:Q8_0")
    assert "HF_HUB_OFFLINE is set" in user.refusal(HF_HUB_OFFLINE="1")
    hub.push({"tiny-mxfp4.gguf": QWEN, "mmproj-F16.gguf": b"other"})
    path = run(user, "pull", REPOSITORY)
    assert path.endswith("tiny-mxfp4.gguf\n")
    assert run(user, "pull", REPOSITORY, HF_HUB_OFFLINE="1") == path


def test_a_file_of_an_older_commit_still_serves_offline(hub, user):
    path = run(user, "pull", REPOSITORY)
    hub.push(dict(hub.files))
    user.pull(model=f"{REPOSITORY}:Q8_0")
    assert run(user, "pull", REPOSITORY, HF_HUB_OFFLINE="1") == path


def test_what_huggingface_hub_downloaded_is_used_and_a_missing_part_is_named(hub, user):
    first, second, third = PARTS
    for part in [first, third]:
        huggingface_hub.hf_hub_download(REPOSITORY, part, cache_dir=user.cache, endpoint=hub.url, token=False)
    assert f"lacks {second}" in user.refusal(model=f"{REPOSITORY}:Q6_K", HF_HUB_OFFLINE="1")
    hub.requests.clear()
    user.pull(model=f"{REPOSITORY}:Q6_K")
    assert whole_downloads(hub) == [second]
    assert not huggingface_hub.scan_cache_dir(user.cache).warnings


def test_a_file_that_was_cut_in_the_cache_downloads_again(user):
    os.truncate(run(user, "pull", REPOSITORY).strip(), len(LLAMA) - 100)
    user.pull()
    assert user.cached() == {DEFAULT: LLAMA}


def altered(keys=None, tensor_type=None):
    file = fixture("llama")
    file.keys |= keys or {}
    if tensor_type is not None:
        file.tensors["blk.1.ffn_up.weight"].type = tensor_type
    return {DEFAULT: file.content()}


@pytest.mark.parametrize(
    ("tag", "files", "words"),
    [
        (":Q4_K", {"a-Q4_K_M.gguf": LLAMA, "a-Q8_0.gguf": LLAMA}, "has no Q4_K file; write owner/tiny:TAG with"),
        ("", {"a-Q5_K_M.gguf": LLAMA, "a-Q6_K.gguf": LLAMA}, "a-Q5_K_M.gguf, a-Q6_K.gguf"),
        ("", {"a-1b-Q4_K_M.gguf": LLAMA, "a-70b-Q4_K_M.gguf": LLAMA}, "has more than one Q4_K_M file"),
        (":F16", {"mmproj-F16.gguf": LLAMA}, "has no GGUF model"),
        (":Q6_K", dict(list(PARTS.items())[::2]), "has no Q6_K/tiny-Q6_K-00002-of-00003.gguf"),
        (":Q4_K_M", {"../../outside-Q4_K_M.gguf": LLAMA, "/outside-Q4_K_M.gguf": LLAMA}, "has no GGUF model"),
        ("", altered(tensor_type=34), "has type TQ1_0"),
        ("", altered({"general.architecture": "mamba"}), "is 'mamba'"),
        ("", altered({"tokenizer.ggml.pre": "unheard"}), "is 'unheard'"),
        ("", {DEFAULT: LLAMA[:3000]}, "within its header"),
    ],
    ids=["tag", "default", "ambiguous", "projector", "part", "path", "type", "family", "tokenizer", "cut"],
)
def test_a_refusal_comes_before_any_download(hub, user, tag, files, words):
    hub.push(files)
    assert words in user.refusal(model=REPOSITORY + tag)
    assert not whole_downloads(hub)


def test_an_unknown_repository_is_named(user):
    assert "owner/absent was not found" in user.refusal(model="owner/absent:Q4_K_M")


@pytest.mark.parametrize("faults", [[], [Fault(cut_after=1000), Fault(503)], [Fault(ignore_range=True)] * 9])
def test_a_plan_fetches_only_the_header(hub, user, faults):
    file = fixture("llama")
    file.keys["general.description"] = "x" * 150_000
    hub.push({DEFAULT: file.content()})
    hub.faults["GET", DEFAULT] = list(faults)
    remote = json.loads(run(user, "plan", REPOSITORY, "--json"))
    local = json.loads(run(user, "plan", FIXTURES / "llama.gguf", "--json"))
    assert (remote["weight_bytes"], remote["bytes_per_token"]) == (local["weight_bytes"], local["bytes_per_token"])
    assert max(int(each.range.partition("-")[2]) for each in hub.downloads(DEFAULT)) < 2 * len(file.header())
    assert not user.cache.exists()


def test_a_plan_fetches_only_the_config_and_then_works_offline(hub, user):
    hub.push(model_files("llama"))
    online = json.loads(run(user, "plan", REPOSITORY, "--json"))
    assert {request.file for request in hub.requests if request.method == "GET"} == {"config.json"}
    assert (
        json.loads(run(user, "plan", REPOSITORY, "--json", HF_HUB_OFFLINE="1"))["weight_bytes"]
        == online["weight_bytes"]
    )
