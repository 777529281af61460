"""Which projector a GGUF model gets, on disk and from a mock hub, and how bad ones are refused."""

import json
import re

import pytest

from gguf_file import FIXTURES, Tensor, fixture
from mock_hub import REPOSITORY, Fault, MockHub
from test_gguf_files import generate, reply, run
from test_gguf_hub import run as run_online
from test_gguf_hub import whole_downloads
from test_hub import ROOT, User

MODEL_FILE, PROJECTOR_FILE = FIXTURES / "smolvlm.gguf", FIXTURES / "mmproj-smolvlm.gguf"
MODEL, PROJECTOR = MODEL_FILE.read_bytes(), PROJECTOR_FILE.read_bytes()
TEXT_ONLY = "will read only text"


def plan(model, *flags):
    """The bytes of the weights, and the log."""
    done = run("plan", model, "--json", *flags)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["weight_bytes"], done.stderr.decode()


def refusal(model, *flags):
    done = generate(model, *flags)
    assert done.returncode == 1, done.stderr
    return done.stderr.decode()


@pytest.mark.parametrize(
    ("model", "others", "chosen"),
    [
        ("a-Q4_K_M", "mmproj-F32 mmproj-F16 mmproj-BF16 a-UD-Q2_K_XL a.i1-IQ4_XS", "mmproj-BF16"),
        ("a-Q8_0", "mmproj-a-Q8_0 mmproj-a-f16", "mmproj-a-f16"),
        ("renamed", "mmproj-a-f16", "mmproj-a-f16"),
        ("A_2B_Q8_0", "b-Q8_0 a-2b.mmproj-f16 mmproj-a-f16 mmproj-BF16", "a-2b.mmproj-f16"),
        ("Q8_0/a-Q8_0", "F16/a-F16 mmproj-model-f16", "mmproj-model-f16"),
        ("a-Q8_0", "b/b-Q8_0 b/mmproj-BF16 mmproj-F16", "mmproj-F16"),
        ("a/a-Q8_0", "mmproj-a-F16", None),
        ("a-2b-Q8_0", "a-9b-Q8_0 mmproj-a-9b-F16", None),
        ("a-2b-Q8_0", "a-9b-Q8_0 mmproj-F16", "doubt"),
        ("renamed", "mmproj-a-F16 mmproj-b-F16", "doubt"),
    ],
)
def test_names_tell_which_projector_is_a_models(tmp_path, model, others, chosen):
    for name in [model, *others.split()]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.gguf").symlink_to(PROJECTOR_FILE if "mmproj" in name else MODEL_FILE)
    log = plan(tmp_path / f"{model}.gguf")[1]
    assert re.findall(r"go through .*/(.*)\.gguf", log) == ([] if chosen in {None, "doubt"} else [chosen])
    assert ("give it with --mmproj" in log) == (chosen == "doubt")


@pytest.mark.parametrize("name", ["qwen3_5_vision", "qwen3_5_moe_vision"])
def test_a_plan_counts_the_projector(tmp_path, name):
    alone = tmp_path / "model.gguf"
    alone.symlink_to(FIXTURES / f"{name}.gguf")
    whole = plan(ROOT / "tests/fixtures/models" / name)[0]
    found = plan(FIXTURES / f"{name}.gguf")[0]
    assert found == plan(alone, "--mmproj", FIXTURES / f"mmproj-{name}.gguf")[0] == pytest.approx(whole, rel=0.1)
    assert plan(FIXTURES / f"{name}.gguf", "--no-mmproj")[0] == plan(alone)[0] < 0.9 * found


def altered(keys=None, tensors=None, name="smolvlm"):
    file = fixture(f"mmproj-{name}")
    file.keys |= keys or {}
    file.tensors = {key: tensor for key, tensor in (file.tensors | (tensors or {})).items() if tensor}
    return file.content()


VECTOR = Tensor([32], 0, bytes(128))
BAD = {
    "is 'internvl', but the supported": ("smolvlm", altered({"clip.projector_type": "internvl"})),
    "idefics3, is not for a qwen3vl model": ("qwen3_vl", PROJECTOR),
    "the model has no token <image>": ("llama", PROJECTOR),
    "features are 1 wide": ("smolvlm", altered(tensors={"mm.model.fc.weight": Tensor([1, 32], 0, bytes(128))})),
    "has 2 deepstack layers, and the model takes 0": ("qwen3_5_vision", altered(name="qwen3_vl")),
    "has no tensor v.patch_embd.weight": ("smolvlm", altered(tensors={"v.patch_embd.weight": None})),
    "mmproj.gguf lacks the tensor": ("smolvlm", altered(tensors={"v.blk.1.ln2.bias": None})),
    "mmproj.gguf holds the tensor v.pre_ln.weight": ("smolvlm", altered(tensors={"v.pre_ln.weight": VECTOR})),
    "holds the tensor v.blk.1.": ("smolvlm", altered({"clip.vision.block_count": 1})),
    "patch_size' is 0": ("smolvlm", altered({"clip.vision.patch_size": 0})),
    "must not be 0": ("smolvlm", altered({"clip.vision.image_std": [0.0, 1.0, 1.0]})),
    "it is Pixtral 12B's projector": ("mistral3", altered(tensors={"mm.patch_merger.weight": None}, name="mistral3")),
    "the model has no token <start_of_image>": ("gemma3", altered(name="gemma3_siglip")),
    "describes no usable encoder": ("gemma3_siglip", altered({"clip.vision.patch_size": 0}, name="gemma3_siglip")),
    "is no projector": ("smolvlm", MODEL),
    "mmproj.gguf is cut": ("smolvlm", PROJECTOR[:-100]),
}


@pytest.mark.parametrize("words", BAD)
def test_a_bad_projector_is_an_error_if_named_and_a_warning_if_found(tmp_path, words):
    name, content = BAD[words]
    model, projector = tmp_path / "model.gguf", tmp_path / "mmproj.gguf"
    model.symlink_to(FIXTURES / f"{name}.gguf")
    projector.write_bytes(content)
    assert words in refusal(model, "--mmproj", projector)
    found = generate(model)
    assert (found.returncode, found.stdout) == (0, reply(model, "--no-mmproj"))
    assert TEXT_ONLY in found.stderr.decode() and words in found.stderr.decode()


def test_files_in_the_wrong_place_are_named():
    assert "is a projector for images, not a model" in refusal(PROJECTOR_FILE)
    assert b"is a projector for images, not a model" in run("plan", PROJECTOR_FILE).stderr
    assert "there is no file absent.gguf" in refusal(MODEL_FILE, "--mmproj", "absent.gguf")
    assert "--mmproj is for GGUF" in refusal(ROOT / "tests/fixtures/models/smolvlm", "--mmproj", PROJECTOR_FILE)


def test_an_older_file_with_up_and_down_swapped_sees_the_same(tmp_path):
    file = fixture("mmproj-smolvlm")
    other = {"ffn_up": "ffn_down", "ffn_down": "ffn_up"}
    file.tensors = {re.sub("ffn_up|ffn_down", lambda at: other[at[0]], key): one for key, one in file.tensors.items()}
    first, second = sorted((ROOT / "tests/fixtures/pictures").iterdir())[:2]
    older = reply(MODEL_FILE, "--mmproj", file.write(tmp_path / "older.gguf"), "--image", first)
    assert older == reply(MODEL_FILE, "--image", first) != reply(MODEL_FILE, "--image", second)
    assert "--mmproj" in refusal(MODEL_FILE, "--no-mmproj", "--image", first)


@pytest.fixture
def hub():
    models = {"tiny-Q4_K_M.gguf": MODEL, "Q8_0/tiny-Q8_0.gguf": MODEL}
    mock = MockHub(models | {"mmproj-F16.gguf": PROJECTOR, "mmproj-F32.gguf": altered({"general.name": "other"})})
    yield mock
    mock.close()


@pytest.fixture
def user(hub, tmp_path):
    return User(hub, tmp_path)


def planned(user, model, *flags, **variables):
    return json.loads(run_online(user, "plan", model, "--json", *flags, **variables))["weight_bytes"]


@pytest.mark.parametrize(("tag", "file"), [("", "tiny-Q4_K_M.gguf"), (":Q8_0", "Q8_0/tiny-Q8_0.gguf")])
def test_the_projector_downloads_with_the_model_and_serves_offline(hub, user, tag, file):
    user.pull(model=REPOSITORY + tag)
    assert user.cached() == {file: MODEL, "mmproj-F16.gguf": PROJECTOR}
    assert planned(user, REPOSITORY + tag, HF_HUB_OFFLINE="1") == plan(MODEL_FILE)[0]
    hub.requests.clear()
    user.pull(model=REPOSITORY + tag)
    assert {request.file for request in hub.requests} <= {"config.json", "listing"}


@pytest.mark.parametrize("flags", [[], ["--no-mmproj"], ["--mmproj", PROJECTOR_FILE]])
def test_a_plan_needs_only_the_headers(hub, user, flags):
    assert planned(user, REPOSITORY, *flags) == plan(MODEL_FILE, *flags)[0]
    assert not whole_downloads(hub)


@pytest.mark.parametrize("flags", [["--no-mmproj"], ["--mmproj", PROJECTOR_FILE]])
def test_a_flag_leaves_the_projector_for_a_later_pull(hub, user, flags):
    run_online(user, "pull", REPOSITORY, *flags)
    user.pull()
    assert whole_downloads(hub) == ["tiny-Q4_K_M.gguf", "mmproj-F16.gguf"]


@pytest.mark.parametrize("words", ["is 'internvl', but the supported", "features are 1 wide", "is no projector"])
def test_a_bad_projector_does_not_download(hub, user, words):
    hub.push({"tiny-Q4_K_M.gguf": MODEL, "mmproj-F16.gguf": BAD[words][1]})
    log = user.pull()
    assert TEXT_ONLY in log and words in log
    assert whole_downloads(hub) == ["tiny-Q4_K_M.gguf"]


def test_a_projector_that_does_not_arrive_leaves_no_blind_model(hub, user):
    hub.faults["HEAD", "mmproj-F16.gguf"] = [Fault(403)] * 9
    user.refusal()
    assert "HF_HUB_OFFLINE is set" in user.refusal(HF_HUB_OFFLINE="1")
