"""A Hugging Face hub on loopback, with faults on demand."""

import contextlib
import hashlib
import json
import ssl
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

REPOSITORY = "owner/tiny"


@dataclass
class Fault:
    """How one reply goes wrong."""

    status: int | None = None
    headers: dict[str, str] = field(default_factory=dict)
    cut_after: int | None = None
    stall_after: int | None = None
    ignore_range: bool = False
    body: bytes | None = None


@dataclass(frozen=True)
class Request:
    server: str  # "hub" or "store"
    method: str
    revision: str
    file: str
    range: str | None
    authorization: str | None


def is_large(file: str) -> bool:
    return file.endswith((".safetensors", ".gguf"))


def etag_of(file: str, content: bytes) -> str:
    if is_large(file):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


class MockHub:
    """Like the real hub, it redirects large files to a store elsewhere and small ones to itself. A mirror does not."""

    def __init__(self, files: dict[str, bytes], tls: ssl.SSLContext | None = None):
        self.commits: dict[str, dict[str, bytes]] = {}
        self.push(files)
        self.repository = REPOSITORY
        self.refs: dict[str, str] = {}  # The commits of revisions other than main.
        self.is_mirror = False
        self.is_private = False
        self.valid_tokens: list[str] | None = None  # None admits any.
        self.faults: dict[tuple[str, str], list[Fault]] = {}  # By method and file, each used once.
        self.requests: list[Request] = []
        self.closing = threading.Event()
        self._servers = []
        self.url = self._serve("hub", tls)
        self.store_url = self._serve("store", tls)

    def push(self, files: dict[str, bytes]) -> None:
        self.main = hashlib.sha1(b"%d" % len(self.commits)).hexdigest()
        self.commits[self.main] = self.files = files

    def downloads(self, file: str) -> list[Request]:
        """The GET requests for a file that reached the server that holds it."""
        holder = "store" if is_large(file) and not self.is_mirror else "hub"
        return [each for each in self.requests if (each.server, each.method, each.file) == (holder, "GET", file)]

    def close(self) -> None:
        self.closing.set()
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def _serve(self, role: str, tls: ssl.SSLContext | None) -> str:
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.hub, server.role = self, role
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        self._servers.append(server)
        return f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        hub, role = self.server.hub, self.server.role
        is_redirected = self.path.startswith("/redirected/")
        repository, _, rest = self.path.removeprefix("/redirected")[1:].partition("/resolve/")
        revision, _, file = map(unquote, rest.partition("/"))
        if repository.startswith("api/models/"):
            repository, _, revision = unquote(repository).removeprefix("api/models/").partition("/revision/")
            file = "listing"
        hub.requests.append(
            Request(role, self.command, revision, file, self.headers["Range"], self.headers["Authorization"])
        )

        commit = hub.main if revision == "main" else hub.refs.get(revision, revision)
        content = hub.commits.get(commit, {}).get(file)
        redirects = content is not None and not (hub.is_mirror or is_redirected)
        # A HEAD's faults strike where the file is described, and a GET's where it is held.
        faults = hub.faults.get((self.command, file), []) if self.command == "HEAD" or not redirects else []
        self.fault = faults.pop(0) if faults else Fault()

        if self.fault.status:
            self.reply(self.fault.status, {})
        elif role == "hub" and not self.is_admitted():
            self.reply(401, {})
        elif repository != hub.repository:
            self.reply(404, {"X-Error-Code": "RepoNotFound"})
        elif commit not in hub.commits:
            self.reply(404, {"X-Error-Code": "RevisionNotFound"})
        elif file == "listing":
            names = [{"rfilename": name} for name in hub.commits[commit]]
            self.reply(200, {}, json.dumps({"id": repository, "sha": commit, "siblings": names}).encode())
        elif content is None:
            self.reply(404, {} if hub.is_mirror else {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        elif redirects:
            headers = {"X-Repo-Commit": commit, "X-Linked-Etag": f'"{etag_of(file, content)}"'}
            headers["Location"] = f"{hub.store_url if is_large(file) else ''}/redirected{self.path}"
            if is_large(file):
                headers["X-Linked-Size"] = str(len(content))
            self.reply(302, headers, b"Found")
        elif role == "store":
            self.send_file(content, {"ETag": '"the-stores-own"'})
        else:
            self.send_file(content, {"X-Repo-Commit": commit, "ETag": f'W/"{etag_of(file, content)}"'})

    do_HEAD = do_GET

    def is_admitted(self):
        hub, header = self.server.hub, self.headers["Authorization"]
        if header is None:
            return not hub.is_private
        return hub.valid_tokens is None or header.removeprefix("Bearer ") in hub.valid_tokens

    def send_file(self, content, headers):
        content = self.fault.body or content
        if self.headers["Range"] is None or self.fault.ignore_range:
            self.reply(200, headers, content)
            return
        first, _, last = self.headers["Range"].removeprefix("bytes=").partition("-")
        start, end = int(first), min(int(last or len(content)) + 1, len(content))
        if start >= len(content):
            self.reply(416, {})
            return
        headers["Content-Range"] = f"bytes {start}-{end - 1}/{len(content)}"
        self.reply(206, headers, content[start:end])

    def reply(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in ({"Content-Length": str(len(body))} | headers | self.fault.headers).items():
            self.send_header(name, value)
        self.end_headers()
        end = self.fault.cut_after or self.fault.stall_after
        if self.command == "GET":
            self.wfile.write(body[:end])
        if self.fault.stall_after:
            self.server.hub.closing.wait()
        self.close_connection = end is not None

    def handle(self):
        with contextlib.suppress(ConnectionError):  # A client need not read a body that it has no use for.
            super().handle()

    def log_message(self, *_):
        pass
