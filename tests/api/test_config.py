"""Config files and keys: what is written either acts or stops the start."""

import configparser
import json
import shutil

import pytest

from harness import HELLO, MODELS, ROOT, Server, environment, run

TOML = '# Ours\nserved-model-name = "a # b"\nmax_context = 512  # short\napi-key = ["ann", "bob"]\n'
YAML = "served-model-name: 'a # b'\nmax-context: 512\napi-key:\n  - ann\n  - bob\n"
GOOD = {
    "toml": TOML.encode(),
    "yaml": YAML.encode(),
    "toml from Windows": TOML.replace("\n", "\r\n\r\n").rstrip().encode("utf-8-sig"),
    "yaml from Windows": YAML.replace("\n", "\r\n\r\n").rstrip().encode("utf-8-sig"),
    "more of toml": b"'Served-Model-Name' = '''a # b'''\nmax-context = 5_12\npeer = []\napi-key = [\n'bob', # !\n]",
    "more of yaml": b"---\nserved-model-name: >-\n  a #\n  b\nMAX_CONTEXT: 512\napi-key: [bob]\nuse-paged-cache: Yes",
}


def serve(*flags, **variables):
    """On a model that is not there, so a start that is not stopped by its settings ends all the same."""
    return run("serve", "/absent/model", "--port", "0", *flags, env=environment(**variables))


@pytest.fixture
def config(tmp_path):
    def write(content):
        (tmp_path / "config").write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / "config"

    return write


@pytest.mark.parametrize("name", GOOD)
def test_a_config_file_gives_settings(config, name):
    with Server(MODELS / "llama", "--config", config(GOOD[name]), key="bob") as server:
        [model] = server.http.get("/v1/models").json()["data"]
        assert (model["id"], model["max_model_len"]) == ("a # b", 512)
        assert server.http.get("/v1/models", headers={"Authorization": "Bearer cat"}).status_code == 401


def test_flags_replace_the_config_which_may_name_the_model(config):
    file = config(f"model = '{MODELS / 'llama'}'\nprompt = 'Hello'\nmax-tokens = 2\nseed = 1\ntop-p = 0.7\n")
    plain = run(
        "generate", MODELS / "llama", *["--prompt", "Hello", "--seed", "1", "--max-tokens", "9", "--top-p", "0.7"]
    )
    assert run("generate", "--config", file, "--max-tokens", "9").stdout == plain.stdout != ""


@pytest.mark.parametrize(
    "content",
    [
        'chat-template-kwargs: {"on": false, "n": 2, "s": "3"}',
        "chat-template-kwargs:\n  'on': no\n  n: 2\n  s: '3'",
        "[chat-template-kwargs]\non = false\nn = 2\ns = '3'",
        """chat-template-kwargs = '{"on": false, "n": 2, "s": "3"}'""",
    ],
)
def test_the_templates_variables_may_be_a_table(config, tmp_path, content):
    (tmp_path / "template").write_text("{{ [on, n, s] | tojson }}")
    with Server(MODELS / "llama", "--config", config(content), "--chat-template", tmp_path / "template") as server:
        tokens = server.post("/tokenize", messages=HELLO)["tokens"]
        assert json.loads(server.post("/detokenize", tokens=tokens)["prompt"]) == [False, 2, "3"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\nprot = 1", "line 2: 'prot' is no setting"),
        (b"api-key = 'secret", "line 1"),
        (b"api-key = secret", "quotes"),
        (b"api-key: 'secret", "line 1"),
        (b"api-key:secret", "name: value"),
        (b"disable-prefix-cache = 'secret'", "true or false"),
        (b"port = [1, 2]", "one value"),
        (b"help = true", "no setting"),
        (b"port: 1\nPort: 2", "line 2: 'port' is set twice"),
        (b"[server]\napi-key = 'secret'", "'server' is no setting"),
        (b"api-key:\n  secret: ann", "further settings"),
        (b"[chat-template-kwargs]\na = 1\napi_key = 'secret'", "holds the setting 'api-key'"),
        (b"chat-template-kwargs:\n  a: 1\n  api-key: secret", "holds the setting 'api-key'"),
        (b"port: 1\n---\napi-key: secret", "line 2: a second document"),
        (b"  port: 1\napi-key: secret", "line 2"),
        (b"host: &a secret\napi-key: *a", "line 2: aliases"),
        (b"cache-dir: ${HOME}/secret", "not expanded"),
        (b"peer: " + b"[" * 100_000, "line 1"),
        (b"peer = " + b"[" * 100_000, "line 1"),
        (b"a" + b".a" * 400_000 + b" = 1", "dots"),
        ("port = 1".encode("utf-16-le"), "UTF-16"),
    ],
    ids=range(21),
)
def test_a_bad_config_names_the_cause_and_quotes_no_value(config, content, cause):
    result = serve("--config", config(content))
    assert result.returncode == 1
    assert cause in result.stderr
    assert "secret" not in result.stderr.replace("test_a_bad_config", "")


@pytest.mark.parametrize(
    "content",
    [
        "api-key:",
        "api-key:\nport: 0",
        "api-key: ~",
        "api-key: null",
        "api-key: []",
        "api-key: ''",
        "api-key:\n  -",
        "api-key: ${KEY}",
        "api-key: $KEY",
        "api-key: !ENV KEY",
        "api-key: '{{ key }}'",
        "api-key: [ann, '%KEY%']",
        "api-key-file:",
        "api-key =",
        "api-key = []",
        "api-key = ['']",
        'api-key = "${KEY}"',
    ],
)
def test_a_config_that_means_to_set_a_key_and_does_not_stops_the_start(config, content):
    result = serve("--config", config(content))
    assert result.returncode == 1
    assert "api-key" in result.stderr or "line 1" in result.stderr


@pytest.mark.parametrize("key", ["", " ", "${KEY}", "$KEY_2", "$(cat key)", "--disable-prefix-cache"])
def test_an_empty_or_unfilled_key_stops_the_start(tmp_path, key):
    (tmp_path / "keys").write_text(key)
    assert "QUIRE_API_KEY" in serve(QUIRE_API_KEY=key).stderr
    assert "--api-key" in serve("--api-key", key).stderr
    assert "--api-key-file" in serve("--api-key-file", tmp_path / "keys").stderr


@pytest.mark.parametrize("key", ["$ecret", "100%", "[]", "0012", "a$B"])
def test_an_odd_key_is_a_key(config, key):
    with Server(MODELS / "llama", "--config", config(f"api-key: '{key}'"), key=key) as server:
        assert server.http.get("/v1/models").status_code == 200
        assert server.http.get("/v1/models", headers={"Authorization": ""}).status_code == 401


def test_a_second_config_does_not_silently_replace_the_first(config):
    assert "twice" in serve("--config", config("api-key = 'k'"), "--config=/dev/null").stderr


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    home = tmp_path / "home"
    shutil.copytree(MODELS / "llama", home / "model")
    (home / "template").write_text("Q")
    (home / "quire.yaml").write_text("model: ~/model\ncache-dir: ~/cache\nchat-template: ~/template\nprompt: ~/a")
    monkeypatch.chdir(tmp_path)
    result = run("generate", "--config=~/quire.yaml", "--max-tokens", "1", env=environment(HOME=str(home)))
    assert result.returncode == 0, result.stderr
    assert (home / "cache").is_dir()
    assert list(tmp_path.iterdir()) == [home]


def test_the_service_starts_again_after_a_network_fault_but_not_after_a_bad_config(config, tmp_path):
    unit = configparser.ConfigParser(interpolation=None)
    unit.read(ROOT / "packaging/quire.service")
    final = set(map(int, unit["Service"]["RestartPreventExitStatus"].split()))
    for content in ("prot = 1", "port = 'x'", "kv-bits = 3", "cache-memory = '1G'\ncache-memory-mb = 1"):
        assert serve("--config", config(content)).returncode in final

    with Server(MODELS / "llama", "--api-key", "k") as gone:
        hub = {"HF_HUB_OFFLINE": "0", "HF_ENDPOINT": gone.url, "HF_HUB_CACHE": str(tmp_path), "no_proxy": "*"}
    assert run("serve", "owner/name", "--port", "0", env=environment(**hub)).returncode not in final | {0}
