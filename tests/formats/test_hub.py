"""`quire pull` against a mock hub."""

import contextlib
import fcntl
import json
import os
import resource
import shutil
import socket
import ssl
import subprocess
from dataclasses import dataclass
from pathlib import Path

import huggingface_hub
import pytest

from mock_hub import REPOSITORY, Fault, MockHub, etag_of
from needs import missing

ROOT = Path(__file__).resolve().parents[2]
QUIRE = ROOT / os.environ.get("QUIRE_BUILD_DIR", "build/release") / "quire"
FOLDER = "models--owner--tiny"
WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"


def model_files(name):
    folder = ROOT / "tests/fixtures/models" / name
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.name != "reference.json"}


def altered(content):
    return content[:-1] + bytes([content[-1] ^ 1])


@dataclass
class User:
    """Someone with an empty home folder, who knows of no hub but the mock."""

    hub: MockHub
    home: Path

    @property
    def cache(self):
        return self.home / ".cache/huggingface/hub"

    def start(self, model=REPOSITORY, flags=(), before=None, **variables):
        environment = {"HOME": str(self.home), "HF_ENDPOINT": self.hub.url} | variables
        options = {"cwd": self.home, "env": environment, "preexec_fn": before, "restore_signals": False}
        return subprocess.Popen(
            [QUIRE, "pull", model, *flags], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, **options
        )

    def pull(self, succeeds=True, **options):
        """Returns what the command wrote to standard error."""
        with self.start(**options) as process:
            try:
                message = process.communicate(timeout=60)[1]
            finally:
                process.kill()
        assert process.returncode >= 0 and (process.returncode == 0) == succeeds, message
        return message

    def refusal(self, **options):
        return self.pull(succeeds=False, **options)

    def cached(self, cache=None):
        """The files of the main branch's snapshot."""
        folder = (cache or self.cache) / FOLDER
        snapshot = folder / "snapshots" / (folder / "refs/main").read_text()
        return {str(file.relative_to(snapshot)): file.read_bytes() for file in snapshot.rglob("*") if file.is_file()}

    def blob(self, suffix=""):
        return self.cache / FOLDER / "blobs" / (etag_of(WEIGHTS, self.hub.files[WEIGHTS]) + suffix)


@pytest.fixture
def dead_ends():
    """Two addresses: one refuses connections, and one never answers them."""
    with socket.create_server(("127.0.0.1", 0)) as listening, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield {
            name: f"http://127.0.0.1:{each.getsockname()[1]}"
            for name, each in [("silent", listening), ("shut", closed)]
        }


@pytest.mark.parametrize("is_mirror", [False, True])
@pytest.mark.parametrize("model", ["llama", "llama_odd"])
def test_only_the_needed_files_download_all_from_one_commit(hub, user, model, is_mirror):
    needed = model_files(model) | {"chat_template.jinja": b"{{ messages }}", "generation_config.json": b"{}"}
    needed |= {"additional_chat_templates/tool_use.jinja": b"{{ tools }}", "processor_config.json": b"{}"}
    hub.push({WEIGHTS: b"stray", "consolidated.safetensors": b"stray", "README.md": b"words"} | needed)
    hub.is_mirror = is_mirror
    user.pull()
    assert user.cached() == needed
    assert (hub.requests[0].revision, hub.requests[0].file) == ("main", "config.json")
    assert {request.revision for request in hub.requests[1:]} == {hub.main}


def test_a_cached_model_costs_one_request(hub, user):
    user.pull()
    hub.requests.clear()
    user.pull()
    assert [(request.method, request.file) for request in hub.requests] == [("HEAD", "config.json")]


def test_huggingface_hub_reads_what_quire_downloaded(hub, user):
    user.pull()
    file = huggingface_hub.hf_hub_download(REPOSITORY, WEIGHTS, cache_dir=user.cache, local_files_only=True)
    assert Path(file).resolve() == user.blob()
    scan = huggingface_hub.scan_cache_dir(user.cache)
    assert not scan.warnings
    assert [(repository.nb_files, set(repository.refs)) for repository in scan.repos] == [(len(hub.files), {"main"})]


def test_quire_completes_what_huggingface_hub_downloaded(hub, user):
    for file in ["config.json", WEIGHTS]:
        huggingface_hub.hf_hub_download(REPOSITORY, file, cache_dir=user.cache, endpoint=hub.url, token=False)
    assert "tokenizer.json" in user.refusal(HF_HUB_OFFLINE="1")
    user.pull()
    assert user.cached() == hub.files
    assert len(hub.downloads(WEIGHTS)) == 1


@pytest.mark.parametrize(
    ("variables", "cache"),
    [
        ({"XDG_CACHE_HOME": "~/xdg"}, "xdg/huggingface/hub"),
        ({"XDG_CACHE_HOME": "~/xdg", "HF_HOME": "relative/"}, "relative/hub"),
        ({"HF_HOME": "~/hf", "HF_HUB_CACHE": "~/with space"}, "with space"),
        ({"HF_HOME": "", "HF_HUB_OFFLINE": "0"}, ".cache/huggingface/hub"),
    ],
)
def test_the_usual_variables_place_the_cache(hub, user, variables, cache):
    user.pull(**variables)
    assert user.cached(user.home / cache) == hub.files


@pytest.mark.parametrize(("variables", "token"), [({}, "from_file"), ({"HF_TOKEN": "from_variable"}, "from_variable")])
def test_the_token_reaches_the_hub_and_not_the_store(hub, user, variables, token):
    user.cache.mkdir(parents=True)
    (user.cache.parent / "token").write_bytes(b"from_file\r\n")
    user.pull(**variables)
    assert {(each.server, each.authorization) for each in hub.requests} == {("hub", f"Bearer {token}"), ("store", None)}


@pytest.mark.parametrize(
    ("faults", "starts"),
    [
        ([Fault(cut_after=1000)] * 8, list(range(0, 9000, 1000))),
        ([Fault(cut_after=1000), Fault(ignore_range=True)], [0, 1000]),
        ([Fault(cut_after=1000), Fault(status=503)], [0, 1000, 1000]),
        ([Fault(cut_after=1000), Fault(status=416)], [0, 1000, 0]),
        ([Fault(cut_after=1000), Fault(headers={"Content-Range": "bytes 5000-"})], [0, 1000, 0]),
        ([Fault(stall_after=1000)], [0, 1000]),
        ([Fault(body=b"wrong")], [0, 5, 0]),
        ([Fault(body=bytes(1 << 20))], [0, 0]),
    ],
    ids=["cuts", "range ignored", "outage", "range refused", "other range", "stall", "wrong start", "too long"],
)
def test_a_cut_download_resumes_in_the_same_run(hub, user, faults, starts):
    hub.faults["GET", WEIGHTS] = list(faults)
    user.pull(HF_HUB_DOWNLOAD_TIMEOUT="1")
    assert user.cached() == hub.files
    assert [each.range for each in hub.downloads(WEIGHTS)] == [f"bytes={at}-" if at else None for at in starts]


def test_a_download_that_never_advances_stops_and_the_next_run_resumes_it(hub, user):
    hub.faults["GET", WEIGHTS] = [Fault(cut_after=1000, ignore_range=True)] * 100
    assert f"cannot get {WEIGHTS} of {REPOSITORY}" in user.refusal()
    assert user.blob(".incomplete").stat().st_size == 1000
    hub.faults.clear()
    user.pull()
    assert user.cached() == hub.files
    assert hub.downloads(WEIGHTS)[-1].range == "bytes=1000-"
    assert not user.blob(".incomplete").exists()


@pytest.mark.parametrize("extra_bytes", [-1000, 0, 1000])
def test_wrong_bytes_left_by_an_earlier_run_are_replaced(hub, user, extra_bytes):
    user.blob().parent.mkdir(parents=True)
    user.blob(".incomplete").write_bytes(bytes(len(hub.files[WEIGHTS]) + extra_bytes))
    user.pull()
    assert user.cached() == hub.files


def test_weights_that_were_cut_in_the_cache_download_again(hub, user):
    user.pull()
    os.truncate(user.blob(), 5000)
    user.pull()
    assert user.cached() == hub.files


@pytest.mark.parametrize("file", [WEIGHTS, "tokenizer.json"])
def test_a_file_with_the_wrong_checksum_never_enters_the_cache(hub, user, file):
    hub.faults["GET", file] = [Fault(body=altered(hub.files[file]))]
    assert f"{file} of {REPOSITORY} arrived with the wrong checksum" in user.refusal()
    assert not list(user.cache.rglob(file))
    user.pull()
    assert user.cached() == hub.files


def test_an_unsupported_model_is_refused_from_its_config_alone(hub, user):
    hub.files["config.json"] = json.dumps({"model_type": "no_such_family"}).encode()
    assert "no_such_family" in user.refusal()
    assert {request.file for request in hub.requests} == {"config.json"}


@pytest.mark.parametrize("kind", ["shut", "silent"])
def test_a_complete_copy_serves_when_the_hub_cannot_be_reached(user, dead_ends, kind):
    user.pull()
    message = user.pull(HF_ENDPOINT=dead_ends[kind], HF_HUB_ETAG_TIMEOUT="3600")
    assert "using the cached copy" in message
    assert "trying again" not in message


def test_an_unreachable_hub_is_named_when_there_is_no_copy(user, dead_ends):
    assert f"from {dead_ends['shut']}" in user.refusal(HF_ENDPOINT=dead_ends["shut"])


def test_offline_sends_nothing(hub, user):
    assert "HF_HUB_OFFLINE is set" in user.refusal(HF_HUB_OFFLINE="1")
    assert not hub.requests
    user.pull()
    hub.requests.clear()
    user.pull(HF_HUB_OFFLINE="True")
    assert not hub.requests


def test_the_older_copy_stays_in_use_until_an_update_is_whole(hub, user):
    user.pull()
    older = hub.files
    hub.push(model_files("llama") | {WEIGHTS: altered(older[WEIGHTS])})
    hub.faults["GET", WEIGHTS] = [Fault(status=400)]
    assert "using the cached copy" in user.pull()
    assert user.cached() == older
    user.pull()
    assert user.cached() == hub.files
    assert len(hub.downloads("tokenizer.json")) == 2  # One redirect and one reply: the same content came only once.


def test_a_download_waits_for_the_lock_and_uses_its_holders_file(hub, user):
    lock = user.cache / ".locks" / FOLDER / user.blob(".lock").name
    lock.parent.mkdir(parents=True)
    with lock.open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        process = user.start()
        assert any("waiting for another download" in line for line in process.stderr)
        user.blob().write_bytes(hub.files[WEIGHTS])
    process.communicate(timeout=60)
    assert user.cached() == hub.files
    assert not hub.downloads(WEIGHTS)


@pytest.mark.parametrize(
    ("file", "fault", "words"),
    [
        ("config.json", Fault(404), "owner/tiny was not found"),
        ("config.json", Fault(401), "private or gated (HTTP 401); check the name, or set HF_TOKEN"),
        ("config.json", Fault(403, {"X-Error-Code": "GatedRepo"}), "is gated: accept its terms"),
        ("config.json", Fault(200), "does not answer as a Hugging Face hub does"),
        ("config.json", Fault(302, {"Location": "config.json"}), "redirects more than"),
        ("config.json", Fault(headers={"X-Repo-Commit": "../../outside"}), "no valid X-Repo-Commit"),
        ("tokenizer.json", Fault(404), "has no tokenizer.json"),
        (WEIGHTS, Fault(404), "reads only safetensors"),
        (WEIGHTS, Fault(headers={"X-Linked-Etag": '"../../outside"'}), "no valid ETag"),
        (WEIGHTS, Fault(headers={"X-Repo-Commit": "f" * 40}), "when asked for commit"),
        (WEIGHTS, Fault(headers={"X-Linked-Size": str(1 << 60)}), "free some space"),
    ],
)
def test_a_refusal_names_its_cause(hub, user, file, fault, words):
    hub.faults["HEAD", file] = [fault] * 20
    assert words in user.refusal()
    assert not hub.downloads(WEIGHTS)
    assert not list(user.home.rglob("outside*"))


def test_a_failed_write_names_the_file_and_keeps_what_arrived(user):
    message = user.refusal(before=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)))
    assert f"cannot write {user.blob('.incomplete')}" in message
    assert user.blob(".incomplete").stat().st_size == 100_000


def test_an_index_may_name_a_subfolder_but_not_leave_the_snapshot(hub, user):
    weights = hub.files.pop(WEIGHTS)
    for shard, succeeds in [("../../outside.safetensors", False), ("part one/a#1.safetensors", True)]:
        index = json.dumps({"weight_map": {"model.norm.weight": shard}}).encode()
        hub.push(hub.files | {INDEX: index, shard: weights})
        user.pull(succeeds)
    assert user.cached()["part one/a#1.safetensors"] == weights
    assert not list(user.home.rglob("outside*"))


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("./absent", "there is no folder"),
        ("../absent", "there is no folder"),
        ("a/b/c", "there is no folder"),
        ("tiny", "owner/name"),
        ("notes.txt", "is a file"),
        ("owner/tiny:", "owner/name:Q4_K_M"),
        ("owner/tiny.gguf", "there is no file"),
    ],
)
def test_a_name_that_is_no_folder_and_no_repository_sends_nothing(hub, user, model, words):
    (user.home / "notes.txt").touch()
    assert words in user.refusal(model=model)
    assert not hub.requests


def test_a_certificate_is_trusted_only_through_the_usual_variables(tmp_path):
    if not shutil.which("openssl"):
        missing("the openssl command, which makes the certificate, is not installed")
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "req -x509 -newkey ed25519 -nodes -subj /CN=mock -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with contextlib.closing(MockHub(model_files("llama"), tls)) as hub:
        user = User(hub, tmp_path)
        assert "set SSL_CERT_FILE" in user.refusal()
        for variable in ["SSL_CERT_FILE", "CURL_CA_BUNDLE"]:
            user.pull(HF_HUB_CACHE=variable, **{variable: str(certificate)})
            assert user.cached(tmp_path / variable) == hub.files
