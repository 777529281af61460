"""Revisions and the other ways to name a model, rate limits and tokens, on a mock hub."""

import email.utils
import time
from pathlib import Path

import huggingface_hub
import pytest

from mock_hub import REPOSITORY, Fault
from test_gguf_hub import LLAMA, PARTS, QWEN, run, whole_downloads
from test_hub import WEIGHTS, altered

OLD = "tiny-Q8_0.gguf"


@pytest.fixture
def old(hub):
    """A commit that main has left behind, and that other revisions name."""
    hub.files |= {OLD: QWEN, "tiny-Q4_K_M.gguf": LLAMA} | PARTS
    commit = hub.main
    hub.refs = dict.fromkeys(["v1.0", "feature/x", "refs/pr/7", commit[:7]], commit)
    hub.push(hub.files | {WEIGHTS: altered(hub.files[WEIGHTS])})
    return commit


def pulled(user, *arguments, **variables):
    """The commit, and the file in it."""
    return run(user, "pull", *arguments, **variables).strip().partition("/snapshots/")[2].partition("/")[::2]


@pytest.mark.parametrize("revision", ["v1.0", "feature/x", "refs/pr/7", "{commit}", "{commit:.7}"])
def test_a_revision_is_cached_as_huggingface_hub_does_and_leaves_main_alone(hub, user, old, revision):
    revision = revision.format(commit=old)
    assert pulled(user, f"{REPOSITORY}@{revision}") == (old, "")
    assert pulled(user, REPOSITORY, "--revision", revision, HF_HUB_OFFLINE="1") == (old, "")
    assert "HF_HUB_OFFLINE is set" in user.refusal(HF_HUB_OFFLINE="1")
    assert pulled(user, REPOSITORY) == (hub.main, "")
    options = {"revision": revision, "cache_dir": user.cache, "local_files_only": True}
    file = huggingface_hub.hf_hub_download(REPOSITORY, WEIGHTS, **options)
    assert Path(file).read_bytes() == hub.commits[old][WEIGHTS]
    assert not huggingface_hub.scan_cache_dir(user.cache).warnings


@pytest.mark.parametrize(
    ("arguments", "file"),
    [
        ("owner/tiny@v1.0:Q8_0", OLD),
        ("owner/tiny:Q8_0@refs/pr/7", OLD),
        ("owner/tiny:Q8_0 --revision feature/x", OLD),
        ("owner/tiny@v1.0 --revision v1.0", ""),
        ("hf.co/owner/tiny@refs/pr/7:Q8_0", OLD),
        ("hf.co/owner/tiny:latest --revision v1.0", ""),
        ("https://huggingface.co/owner/tiny/ --revision v1.0", ""),
        ("HTTPS://www.HuggingFace.co/owner/tiny/tree/v1.0#usage", ""),
        ("https://huggingface.co/owner/tiny/tree/refs%2Fpr%2F7", ""),
        ("https://huggingface.co/owner/tiny/commit/{commit}", ""),
        ("https://huggingface.co/owner/tiny/blob/feature%2Fx/config.json", ""),
        ("https://huggingface.co/owner/tiny/tree/refs/pr/7/Q6_K", next(iter(PARTS))),
        (f"https://huggingface.co/owner/tiny/tree/v1.0?show_file_info={OLD}", OLD),
        (f"huggingface.co/owner/tiny/blob/v1.0/{OLD}", OLD),
        (f"https://hf.co/owner/tiny/resolve/v1.0/{list(PARTS)[1]}?download=true", next(iter(PARTS))),
        (f"{{mirror}}/owner/tiny/resolve/v1.0/{OLD}", OLD),
    ],
)
def test_each_form_names_the_same_model_online_and_offline(hub, user, old, arguments, file):
    words = arguments.format(commit=old, mirror=hub.url).split()
    assert pulled(user, *words) == pulled(user, *words, HF_HUB_OFFLINE="1") == (old, file)


def test_a_file_of_another_revision_does_not_stand_in_for_mains(user, old):
    user.pull(model=f"{REPOSITORY}@v1.0:Q8_0")
    user.pull(model=f"{REPOSITORY}:Q4_K_M")
    assert "HF_HUB_OFFLINE is set" in user.refusal(model=f"{REPOSITORY}:Q8_0", HF_HUB_OFFLINE="1")
    assert "HF_HUB_OFFLINE is set" in user.refusal(model=f"{REPOSITORY}@v1.0:Q4_K_M", HF_HUB_OFFLINE="1")


def test_a_cached_commit_needs_no_request(hub, user, old):
    user.pull(model=f"{REPOSITORY}@{old}")
    hub.requests.clear()
    user.pull(model=f"{REPOSITORY}@{old.upper()}")
    assert not hub.requests


@pytest.mark.parametrize("tag", ["", ":Q8_0"])
def test_an_unknown_revision_is_named(user, tag):
    assert "owner/tiny has no revision 'v9'" in user.refusal(model=f"{REPOSITORY}@v9{tag}")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("owner/tiny@", "is not a revision"),
        ("owner/tiny@../../outside", "is not a revision"),
        ("owner/tiny --revision /outside", "is not a revision"),
        ("hf.co/owner/tiny/tree/..%2F..%2Foutside", "is not a revision"),
        ("owner/tiny@v1 --revision v2", "give only one"),
        (". --revision v1", "is a path"),
        ("https://huggingface.co/datasets/owner/tiny", "is not the page of a model"),
        ("https://huggingface.co/owner/tiny/discussions/7", "owner/name@refs/pr/N"),
        ("https://huggingface.co/owner", "not a Hugging Face name"),
        ("https://models.test/owner/tiny", "not a Hugging Face name"),
    ],
)
def test_a_bad_name_sends_nothing(hub, user, arguments, words):
    model, *flags = arguments.split()
    assert words in user.refusal(model=model, flags=flags)
    assert not hub.requests


@pytest.mark.parametrize(
    ("step", "headers", "notice"),
    [
        (("HEAD", "config.json"), {"RateLimit": '"pages";r=9;t=200, "resolvers";r=0;t=2'}, "waiting 2 s"),
        (("GET", WEIGHTS), {"Retry-After": "2"}, "waiting 2 s"),
        (("HEAD", WEIGHTS), {"Retry-After": "Sun, 06 Nov 1994 08:49:37 GMT"}, "waiting 1 s"),
    ],
)
def test_a_rate_limit_is_waited_out_aloud(hub, user, step, headers, notice):
    hub.faults[step] = [Fault(429, headers)]
    assert f"the rate limit is reached (HTTP 429); {notice}" in user.pull()
    assert user.cached() == hub.files


def test_waiting_is_not_a_failed_attempt(hub, user):
    hub.push({"tiny.gguf": LLAMA})
    hub.faults["GET", "listing"] = [
        Fault(429, {"Retry-After": "0"}),
        *[Fault(503)] * 3,
        Fault(503, {"Retry-After": "1"}),
    ]
    user.pull()
    assert whole_downloads(hub) == ["tiny.gguf"]


def test_a_wait_of_hours_is_reported_and_a_cached_model_never_waits(hub, user):
    limit = Fault(429, {"Retry-After": email.utils.formatdate(time.time() + 7200, usegmt=True)})
    hub.faults["HEAD", "config.json"] = [limit]
    assert "try again in 7" in user.refusal()
    user.pull()
    hub.faults["HEAD", "config.json"] = [Fault(429, {"RateLimit": '"api";r=0;t=290'})]
    assert "using the cached copy" in user.pull()


@pytest.mark.parametrize("tag", ["", ":Q8_0"])
def test_a_public_model_downloads_despite_an_expired_token(hub, user, old, tag):
    user.cache.mkdir(parents=True)
    (user.cache.parent / "token").write_text("hf_expired")
    hub.valid_tokens = ["hf_new"]
    log = user.pull(model=REPOSITORY + tag)
    assert log.count("going on without it") == 1
    assert "hf_expired" not in log
    assert [request.authorization for request in hub.requests if request.authorization] == ["Bearer hf_expired"]


def test_a_private_model_asks_for_a_new_token(hub, user):
    hub.valid_tokens, hub.is_private = ["hf_new"], True
    assert "set HF_TOKEN to a new token" in user.refusal(HF_TOKEN="hf_expired")
    user.pull(HF_TOKEN="hf_new")
