"""What stands around a worker: a real Redis, the real router, and a link that a test can slow down or cut into."""

import contextlib
import shutil
import signal
import socket
import socketserver
import subprocess
import sys
import threading
import time
from pathlib import Path

import httpx
import pytest

from harness import BINARY, COMPLETIONS, UNDER_ASAN, Server, environment, wait_for
from needs import missing

PEER_KEY = "the-workers-secret"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def flushed(server):
    """Waits until all that the server has computed is in its tiers."""
    wait_for(lambda: not any(map(server.stats().get, ("running", "waiting", "used_bytes", "pending_writes"))))
    return server


def traffic(server, tier):
    return server.stats()["tiers"][tier]


def skipped_restores(*servers):
    """One read that a busy machine delays is enough to have a server compute in place of reading, for a minute."""
    return sum(tier["skipped_restores"] for server in servers for tier in server.stats()["tiers"].values())


def warnings(server):
    return [line for line in server.log().splitlines() if " warning " in line]


def mounted(mount, folder):
    """The start of a command that runs Quire with a mount of its own over a folder."""
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", f'{mount} "$0" && exec "$@"', folder]
    tried = subprocess.run([*command, "true"], capture_output=True, text=True)
    if tried.returncode != 0:
        pytest.skip(f"this user cannot mount in a namespace: {tried.stderr.strip()}")
    return (*command, BINARY)


def with_faulty_disk(folder, **variables):
    """An environment in which a folder hangs, slows down or crashes on demand. faulty_disk.c says how."""
    if UNDER_ASAN:
        pytest.skip("AddressSanitizer must be the first library that is loaded")
    library = folder.with_suffix(".so")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("faulty_disk.c")], check=True)
    return environment(LD_PRELOAD=str(library), FAULTY_DISK=str(folder), **variables)


def worker(model, *flags, peers=(), peer_key=PEER_KEY, **options):
    pulls = [word for peer in peers for word in ("--peer", f"127.0.0.1:{peer.port}")]
    return Server(model, *flags, *pulls, env=environment(QUIRE_PEER_KEY=peer_key), **options)


def prefill(server, path=COMPLETIONS, headers=None, **body):
    """What a router asks of the prefiller. Gives the members to add to the decoder's request."""
    asked = {"max_tokens": 1, "min_tokens": 1, "kv_transfer_params": {"do_remote_decode": True}}
    return {"kv_transfer_params": server.post(path, headers, **body | asked)["kv_transfer_params"]}


class Program:
    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


class Redis(Program):
    def __init__(self, *flags, password=None):
        if not shutil.which("redis-server"):
            missing("redis-server is not installed")
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.flags = [*flags, *(["--requirepass", password] if password else [])]
        self.login = ["--no-auth-warning", "-a", password] if password else []
        self.start()

    def start(self):
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port), "--save", "", *self.flags]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        wait_for(lambda: self.ask("PING") == ["PONG"])

    def ask(self, *words):
        command = ["redis-cli", "-p", str(self.port), *self.login, *map(str, words)]
        return subprocess.run(command, capture_output=True, text=True).stdout.split()


class Router(Program):
    def __init__(self, *flags):
        self.port = free_port()
        command = [Path(sys.executable).with_name("vllm-router"), "--host", "127.0.0.1", "--port", self.port, *flags]
        command += ["--prometheus-host", "127.0.0.1", "--prometheus-port", free_port(), "--log-level", "error"]
        command += ["--worker-startup-check-interval", 1]
        self.process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
        self.http = httpx.Client(base_url=f"http://127.0.0.1:{self.port}", timeout=60, trust_env=False, verify=False)
        wait_for(self._is_up)

    def _is_up(self):
        assert self.process.poll() is None, "the router did not start"
        with contextlib.suppress(httpx.TransportError):
            return self.http.get("/health").status_code == 200

    stream = Server.stream


class Link(socketserver.ThreadingTCPServer):
    """Passes connections on to a port. `delay` holds back each piece of an answer."""

    daemon_threads = True
    request_queue_size = 128

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.server.target)) as far:
                threading.Thread(target=self.server.copy, args=[self.request, far, False], daemon=True).start()
                self.server.copy(far, self.request, True)

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), self.Handler)
        self.target, self.port = target.port, self.server_address[1]
        self.delay, self.connections, self.strikes = 0, 0, 0
        self._victim = None
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def strike(self, victim, sent, after_records):
        """Signals a process in the middle of an answer, and drops the rest that it had already sent."""
        self._victim, self._signal, self._records_left = victim, sent, after_records

    def copy(self, source, sink, is_answer):
        self.connections += is_answer
        with contextlib.suppress(OSError):
            while piece := source.recv(4096):
                if is_answer and self._victim:
                    self._records_left -= piece.count(b"QUIREKV\n")
                    if self._records_left < 0:
                        return self._cut(source)
                time.sleep(self.delay * is_answer)
                sink.sendall(piece)
            sink.shutdown(socket.SHUT_WR)
        return None

    def _cut(self, source):
        victim, self._victim = self._victim, None
        if victim:
            victim.process.send_signal(self._signal)
            self.strikes += 1
        while self._signal == signal.SIGSTOP and source.recv(1 << 16):
            pass

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
