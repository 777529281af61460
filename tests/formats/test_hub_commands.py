"""`quire list`, `quire rm` and `quire plan --all`, with the cache that huggingface_hub shares."""

import json
import shutil

import huggingface_hub
import pytest
from huggingface_hub.utils._shared_blobs import publish_blob_to_shared_store

from gguf_file import FIXTURES
from harness import MODELS
from mock_hub import REPOSITORY, Fault
from test_gguf_hub import LLAMA, PARTS, QWEN, run, whole_downloads
from test_gguf_hub import altered as altered_gguf
from test_hub import FOLDER, WEIGHTS, altered
from test_hub_releases import REFUSALS, REPLY, failure, model_beyond_memory

GGUF = {"tiny-Q4_K_M.gguf": LLAMA, "tiny-UD-Q8_K_XL.gguf": QWEN} | PARTS
EVERY_NAME = [REPOSITORY + end for end in ["", ":Q4_K_M", ":Q6_K", ":UD-Q8_K_XL", "@v1", "@v1:Q4_K_M"]]


@pytest.fixture
def full(hub, user):
    """A cache with two revisions, which share all but the safetensors."""
    hub.files |= GGUF
    hub.refs["v1"] = hub.main
    hub.push(hub.files | {WEIGHTS: altered(hub.files[WEIGHTS])})
    for name in EVERY_NAME:
        user.pull(model=name)
    hub.requests.clear()


def listed(user):
    """It also checks the cache as huggingface_hub does."""
    assert not user.cache.exists() or not huggingface_hub.scan_cache_dir(user.cache).warnings
    return {model["name"]: model for model in json.loads(run(user, "list", "--json"))["models"]}


def blobs(user):
    return {blob.name: blob.stat().st_size for blob in (user.cache / FOLDER).glob("blobs/*")}


def test_the_list_has_each_model_under_a_name_that_runs_it(hub, user, full):
    models = listed(user)
    assert list(models) == EVERY_NAME
    assert models[f"{REPOSITORY}:Q6_K"]["size_bytes"] == sum(map(len, PARTS.values()))
    assert models[f"{REPOSITORY}:UD-Q8_K_XL"]["family"] == "qwen3"
    for name, model in models.items():
        assert run(user, "pull", name, HF_HUB_OFFLINE="1").strip() == model["path"]
    rows = [line.split() for line in run(user, "list").splitlines()[1:]]
    assert [(row[0], row[2]) for row in rows] == [(name, "KiB") for name in EVERY_NAME]
    assert not hub.requests


def test_the_list_leaves_out_what_is_not_whole_or_cannot_run(hub, user):
    assert run(user, "list") == ""
    for name, files in {
        "owner/runs": hub.files,
        "owner/whisper": hub.files | {"config.json": b'{"model_type": "whisper"}'},
        "owner/wordlevel": hub.files | {"tokenizer.json": b'{"model": {"type": "WordLevel"}}'},
        "owner/cut": hub.files | {WEIGHTS: hub.files[WEIGHTS][:-9]},
        "owner/damaged": hub.files | {"model.safetensors.index.json": b"{"},
        "owner/part": dict(list(PARTS.items())[:2]),
        "owner/ternary": altered_gguf(tensor_type=34),
    }.items():
        hub.repository = name
        hub.push(files)
        for file in files:
            huggingface_hub.hf_hub_download(name, file, cache_dir=user.cache, endpoint=hub.url, token=False)
    assert list(listed(user)) == ["owner/runs"]
    run(user, "rm", "owner/whisper")
    assert not (user.cache / "models--owner--whisper").exists()


@pytest.mark.parametrize("order", [1, -1])
def test_rm_deletes_one_model_at_a_time_and_the_rest_still_run(hub, user, full, order):
    left = EVERY_NAME[::order]
    while left:
        run(user, "rm", left.pop())
        assert set(listed(user)) == set(left)
        used = {link.resolve().name for link in (user.cache / FOLDER).glob("snapshots/**/*") if link.is_symlink()}
        assert set(blobs(user)) == used
    assert not (user.cache / FOLDER).exists()
    assert not hub.requests


def test_rm_frees_only_content_that_no_other_snapshot_uses(user, full):
    assert run(user, "rm", f"{REPOSITORY}:Q4_K_M").endswith("freed 0 B\n")
    before = sum(blobs(user).values())
    assert "KiB" in run(user, "rm", "hf.co/owner/tiny:Q4_K_M", "--revision", "v1")
    assert before - sum(blobs(user).values()) == len(LLAMA)


def test_rm_keeps_files_that_another_revision_stands_for(hub, user):
    hub.refs["v1"] = hub.main
    for name in [REPOSITORY, f"{REPOSITORY}@v1"]:
        user.pull(model=name)
    run(user, "rm", f"{REPOSITORY}@v1")
    assert list(listed(user)) == [REPOSITORY]
    user.pull(model=f"{REPOSITORY}@v1")
    run(user, "rm", f"{REPOSITORY}@{hub.main}")
    assert not (user.cache / FOLDER).exists()


def test_rm_guesses_nothing_and_all_takes_the_whole_repository(hub, user):
    hub.push(GGUF)
    assert "is not downloaded" in failure(user, "rm", REPOSITORY)
    for tag in ["Q6_K", "Q8_K_XL"]:
        user.pull(model=f"{REPOSITORY}:{tag}")
    for name in ["", ":Q4_K_M", "@v1"]:
        assert "name one of owner/tiny:Q6_K, owner/tiny:UD-Q8_K_XL" in failure(user, "rm", REPOSITORY + name)
    assert "leave out the tag" in failure(user, "rm", f"{REPOSITORY}:Q6_K", "--all")
    assert len(listed(user)) == 2
    run(user, "rm", REPOSITORY, "--all")
    assert not (user.cache / FOLDER).exists()


def test_rm_takes_a_projector_with_its_last_model(hub, user):
    model, projector = ((FIXTURES / f"{prefix}smolvlm.gguf").read_bytes() for prefix in ["", "mmproj-"])
    hub.push({"m-Q4_K_M.gguf": model, "m-Q8_0.gguf": model, "mmproj-F16.gguf": projector})
    for tag in ["Q4_K_M", "Q8_0"]:
        user.pull(model=f"{REPOSITORY}:{tag}")
    run(user, "rm", f"{REPOSITORY}:Q4_K_M")
    assert listed(user)[f"{REPOSITORY}:Q8_0"]["size_bytes"] == len(model) + len(projector)
    run(user, "rm", f"{REPOSITORY}:Q8_0")
    assert not (user.cache / FOLDER).exists()


def test_no_other_file_passes_for_a_default_that_was_deleted(hub, user):
    hub.push({"m-F16.gguf": LLAMA, "m-Q8_0.gguf": QWEN})
    for name in [REPOSITORY, f"{REPOSITORY}:F16"]:
        user.pull(model=name)
    run(user, "rm", REPOSITORY)
    assert list(listed(user)) == [f"{REPOSITORY}:F16"]
    assert "HF_HUB_OFFLINE is set" in user.refusal(HF_HUB_OFFLINE="1")


def test_rm_clears_a_download_that_was_cut_short(hub, user):
    hub.faults["GET", WEIGHTS] = [Fault(cut_after=1000), Fault(400)]
    user.refusal()
    assert user.blob(".incomplete").exists()
    run(user, "rm", REPOSITORY)
    assert not (user.cache / FOLDER).exists()


def test_rm_never_deletes_outside_the_cache(hub, user):
    own = shutil.copytree(MODELS / "llama", user.home / "own")
    (own / "m-Q8_0.gguf").write_bytes(LLAMA)
    before = sorted(own.iterdir())
    for path in [own, own / "m-Q8_0.gguf"]:
        assert "is a path" in failure(user, "rm", path)
    user.pull()
    snapshot = user.cache / FOLDER / "snapshots" / hub.main
    (snapshot / "folder").symlink_to(own)
    (snapshot / "file").symlink_to(own / WEIGHTS)
    user.blob().unlink()
    user.blob().symlink_to(own / WEIGHTS)
    (snapshot.parent / ("f" * 40)).symlink_to(own)
    assert "outside the cache" in failure(user, "rm", f"{REPOSITORY}:Q8_0")
    run(user, "rm", f"{REPOSITORY}@{'f' * 40}")
    run(user, "rm", REPOSITORY, "--all")
    assert sorted(own.iterdir()) == before


def test_a_file_in_huggingface_hubs_shared_store_goes_with_its_last_repository(hub, user):
    names, content = [REPOSITORY, "owner/copy"], user.cache / "blobs/aa" / ("a" * 64)
    for name in names:
        hub.repository = name
        user.pull(model=name)
        blob = str(user.blob()).replace(FOLDER, "models--" + name.replace("/", "--"))
        size = len(hub.files[WEIGHTS])
        assert publish_blob_to_shared_store(
            blob_path=blob, xet_hash=content.name, cache_dir=user.cache, expected_size=size
        )
    run(user, "rm", names[0])
    assert list(listed(user)) == names[1:]
    assert run(user, "generate", names[1], *REPLY, HF_HUB_OFFLINE="1")
    run(user, "rm", names[1])
    assert not content.exists()


def variants(user, model, *flags, **variables):
    plan = json.loads(run(user, "plan", model, "--all", "--json", *flags, **variables))
    return {(variant["model"], variant["quantize"]): variant for variant in plan["variants"]}


def test_a_plan_of_all_gives_each_files_own_plan_without_its_weights(hub, user):
    ternary = altered_gguf(tensor_type=34)["tiny-Q4_K_M.gguf"]
    hub.files |= GGUF | {"tiny-TQ1_0.gguf": ternary, "MTP/tiny-Q8_0.gguf": LLAMA}
    found = variants(user, f"{REPOSITORY}:Q6_K")
    assert "has type TQ1_0" in found.pop((f"{REPOSITORY}:TQ1_0", None))["error"]
    assert {model for model, quantize in found if not quantize} == set(EVERY_NAME[:4])
    assert sorted(quantize for _, quantize in found if quantize) == ["q4", "q4_0", "q8_0"]
    for (model, quantize), variant in found.items():
        alone = json.loads(run(user, "plan", model, "--json", *(["--quantize", quantize] if quantize else [])))
        assert (variant["weights"], variant["weight_bytes"]) == (alone["weights"], alone["weight_bytes"])
        assert [(on["device"], on["fits"]) for on in variant["devices"]][-1] == ("cpu", True)
    assert not whole_downloads(hub)
    assert not hub.downloads(WEIGHTS)


def test_a_plan_of_all_tells_what_fits(hub, user):
    hub.files |= model_beyond_memory(user, 20)[0] | {"tiny-Q4_K_M.gguf": LLAMA}
    lines = run(user, "plan", REPOSITORY, "--all").splitlines()
    assert ["does not fit; runs with" in line for line in lines[:5]] == [True] * 4 + [False]
    assert lines[4].startswith(f"{REPOSITORY}:Q4_K_M")
    assert "cpu (context 2048)" in lines[4]
    tight = variants(user, REPOSITORY, "--cache-memory", "64KiB", "--max-context", "2000")
    assert not any(variant["fits_this_machine"] for variant in tight.values())


def test_a_plan_of_all_works_offline_and_on_a_folder(user, full):
    found = variants(user, f"{REPOSITORY}@v1", HF_HUB_OFFLINE="1")
    assert {model for model, _ in found} == set(EVERY_NAME[4:])
    assert len(variants(user, MODELS / "llama")) == 4


def test_a_plan_of_all_fails_if_nothing_runs(hub, user):
    hub.files["config.json"] = b'{"model_type": "whisper"}'
    assert "'whisper'" in failure(user, "plan", REPOSITORY, "--all")
    for kind in ["pytorch", "sentencepiece"]:
        files, words = REFUSALS[kind]
        hub.push(files)
        assert words in failure(user, "plan", REPOSITORY, "--all")
