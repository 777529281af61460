"""Runs the quire binary, and speaks to it through the openai package, httpx and raw sockets."""

import http.client
import json
import os
import re
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import httpx
import openai
import pytest

from needs import missing

ROOT = Path(__file__).resolve().parents[2]
BINARY = ROOT / os.environ.get("QUIRE_BUILD_DIR", "build/release") / "quire"
UNDER_ASAN = BINARY.parent.name == "asan"
EMULATED = (BINARY.parent if UNDER_ASAN else ROOT / "build") / "cuda-emulated/quire"
MODELS = ROOT / "tests/fixtures/models"
CHAT = "/v1/chat/completions"
COMPLETIONS = "/v1/completions"
HELLO = [{"role": "user", "content": "Hello"}]
SECRETS = ("QUIRE_API_KEY", "QUIRE_PEER_KEY", "QUIRE_STORE_PASSWORD")
PATIENCE = 60  # Seconds after which a test gives up. No test measures time.

# On the `roomy` model this reply takes minutes, so it ends only by being stopped.
ENDLESS = {"prompt": [5, 6, 7], "max_tokens": 130_000, "ignore_eos": True}


def environment(**extra):
    inherited = {name: value for name, value in os.environ.items() if name not in SECRETS}
    return inherited | {"HF_HUB_OFFLINE": "1"} | extra


def run(*arguments, env=None, timeout=PATIENCE):
    command = [BINARY, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=env or environment(), timeout=timeout)


def pull(model):
    """Downloads a real model."""
    if UNDER_ASAN:
        pytest.skip(f"{model} takes minutes for a reply under AddressSanitizer")
    pulled = run("pull", model, env=dict(os.environ), timeout=600)
    if pulled.returncode != 0:
        missing(f"{model} cannot be had: {pulled.stderr.strip()}")
    return model


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)
    return result


def copy_model(name, folder, **changes):
    """A fixture's copy. `config={...}` updates config.json, and so on; a value of None removes its key."""
    shutil.copytree(MODELS / name, folder)
    for stem, members in changes.items():
        file = folder / f"{stem}.json"
        merged = (json.loads(file.read_text()) if file.exists() else {}) | members
        file.write_text(json.dumps({key: value for key, value in merged.items() if members.get(key, 0) is not None}))
    return folder


def token_ids(count, seed):
    """Ordinary tokens of the tiny vocabulary. Seeds below 300 differ from the first token on."""
    return [3 + (seed + at * at * (seed // 300 + 7) + at) % 300 for at in range(count)]


def encode_request(path, body, *headers, method="POST"):
    data = json.dumps(body).encode()
    lines = [f"{method} {path} HTTP/1.1", "Host: localhost", f"Content-Length: {len(data)}", *headers, "", ""]
    return "\r\n".join(lines).encode() + data


class Connection:
    """A socket, for what HTTP libraries will not send."""

    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=PATIENCE)
        self.file = self.socket.makefile("rb")

    def send(self, data):
        self.socket.sendall(data)
        return self

    def read_head(self):
        return int(self.file.readline().split()[1]), http.client.parse_headers(self.file)

    def read_chunk(self):
        return self.file.read(int(self.file.readline(), 16) + 2)[:-2]

    def read_response(self):
        status, headers = self.read_head()
        if headers["Transfer-Encoding"] == "chunked":
            body = b"".join(iter(self.read_chunk, b""))
        else:
            body = self.file.read(int(headers.get("Content-Length", -1)))
        return httpx.Response(status, headers=headers.items(), content=body)

    def close(self):
        self.file.close()
        self.socket.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


class Server:
    """`quire serve` on a free port. Leaving its `with` block checks that it stops cleanly."""

    def __init__(self, model, *flags, key=None, env=None, program=(BINARY,), strict=False):
        self.folder = tempfile.TemporaryDirectory()
        self.log_file = Path(self.folder.name) / "log"
        command = [*program, "serve", model, "--port", "0", "--threads", "1", *flags]
        with self.log_file.open("w") as log:
            self.process = subprocess.Popen(list(map(str, command)), stderr=log, env=env or environment())
        try:
            self.url = wait_for(self._address)[1]
        except BaseException:
            self.process.kill()
            raise
        self.port = int(self.url.rsplit(":", 1)[1])
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=PATIENCE, trust_env=False, verify=False)
        self.openai = openai.OpenAI(
            base_url=self.url + "/v1",
            api_key=key or "none",
            max_retries=0,
            http_client=self._openai_transport(),
            _strict_response_validation=strict,
        )

    @staticmethod
    def _openai_transport():
        return openai.DefaultHttpxClient(timeout=PATIENCE, trust_env=False, verify=False)

    def _address(self):
        assert self.process.poll() is None, self.log()
        return re.search(r"listening on (\S+)\n", self.log())

    def log(self):
        return self.log_file.read_text()

    def connect(self):
        return Connection(self.port)

    def post(self, path, headers=None, **body):
        response = self.http.post(path, json=body, headers=headers)
        assert response.status_code == 200, response.text
        return response.json()

    def stream(self, path, **body):
        """The chunks of a streamed reply."""
        response = self.http.post(path, json=body | {"stream": True})
        assert response.headers["content-type"].startswith("text/event-stream"), response.text
        *events, done = [line.removeprefix("data: ") for line in response.text.splitlines() if line.startswith("data")]
        assert done == "[DONE]"
        return [json.loads(event) for event in events]

    def sample(self, path=COMPLETIONS, headers=None, **body):
        """The choices of a seeded reply, with their token ids and logprobs; and how many tokens were cached."""
        logprobs = {"logprobs": True, "top_logprobs": 2} if path == CHAT else {"logprobs": 2}
        defaults = {"seed": 1, "max_tokens": 8, "ignore_eos": True, "return_token_ids": True} | logprobs
        reply = self.post(path, headers, **(defaults | body))
        return reply["choices"], reply["usage"]["prompt_tokens_details"]["cached_tokens"]

    def stats(self):
        return self.http.get("/v1/cache/stats").json()

    def metric(self, name):
        return float(re.search(rf"^{name}{{.*}} (\S+)$", self.http.get("/metrics").text, re.MULTILINE)[1])

    def wait_until_idle(self):
        wait_for(lambda: not any(map(self.stats().get, ("running", "waiting", "used_bytes"))))

    def cpu_seconds(self):
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rsplit(")", 1)[1].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def resident_bytes(self):
        return int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    def peak_resident_bytes(self):
        return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1]) << 10

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.close()
        self.openai.close()
        self.process.terminate()
        try:
            assert self.process.wait(PATIENCE) == 0, self.log()
            assert self.log().endswith("stopped\n"), "the shutdown ran into its deadline"
        finally:
            self.process.kill()
            self.folder.cleanup()


def error_of(response, status):
    """The body of an error, once it is known to have OpenAI's shape."""
    assert response.status_code == status, response.text
    error = response.json()["error"]
    assert set(error) == {"message", "type", "param", "code"}
    return error
