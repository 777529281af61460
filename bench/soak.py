"""Mixed and unruly traffic for a long time, on tight pools with a disk tier, and on models that do not all fit.

It exits with 1 on any fault.
"""

import argparse
import http.client
import json
import os
import random
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from bench.server import HOST, Server, serving
from bench.workloads import FIXTURES, MIB, image_url

ROOT = Path(__file__).resolve().parent.parent
# They have pages, sliding windows, recurrent state and images, and are quick.
MODELS = [str(FIXTURES / "models" / name) for name in ("qwen3_5_vision", "qwen3_vl", "gemma3")]
CHAT = "/v1/chat/completions"
KEYS = ("ann", "bob", "cat")
HANG_SECONDS = 120
SENTENCE = "the ferry left north pier at seven with forty hens and a crate of fog over sound"
SCHEMA = {"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]}
SAMPLE_ONE_IN = 20
MOST_MEMORY_GROWTH = 1.05
IMAGE_MEMORY = 16 * MIB
PROCESS_MEMORY = 128 * MIB  # What Quire sets aside for all that has no limit of its own.

Body = dict[str, Any]


class Tally:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.faults: list[str] = []
        self._lock = threading.Lock()

    def count(self, what: str) -> None:
        with self._lock:
            self.counts[what] += 1

    def fault(self, what: str) -> None:
        self.faults.append(what)
        print("FAULT:", what[:500], flush=True)


class Client:
    def __init__(self, number: int, server: Server, cold: Server, tally: Tally, models: list[str]) -> None:
        self.dice, self.server, self.cold, self.tally = random.Random(number), server, cold, tally
        self.headers = {"Authorization": f"Bearer {KEYS[number % len(KEYS)]}"}
        self.history: list[Body] = []
        self.models, self.model = models, models[0]

    def run(self, until: float) -> None:
        acts: dict[Callable[[], None], int] = {
            self.chat: 40,
            self.image: 12,
            self.schema: 12,
            self.cancel: 12,
            self.leave: 8,
            self.read_slowly: 2,
            self.malformed: 14,
            self.pin: 2,
        }
        while time.monotonic() < until:
            [act] = self.dice.choices(list(acts), list(acts.values()))
            try:
                act()
            except (OSError, http.client.HTTPException, ValueError, KeyError) as error:
                self.tally.fault(f"{act.__name__}: {error!r}")
                return
            self.tally.count(act.__name__)

    def words(self, most: int) -> str:
        return " ".join(self.dice.choices(SENTENCE.split(), k=self.dice.randint(1, most)))

    def ask(self, content: Any, **fields: Any) -> Body:
        if not self.history or len(self.history) > 6:
            self.model = self.dice.choice(self.models)
            self.history = [{"role": "system", "content": f"You are helper {self.dice.randrange(4)}. " * 6}]
        messages = [*self.history, {"role": "user", "content": content}]
        seed, length = self.dice.getrandbits(32), self.dice.randint(1, 24)
        return {
            "model": self.model,
            "messages": messages,
            "seed": seed,
            "max_tokens": length,
            "logprobs": True,
        } | fields

    def send(self, server: Server, path: str, body: Body | bytes) -> tuple[http.client.HTTPConnection, Any]:
        connection = http.client.HTTPConnection(HOST, server.port, timeout=HANG_SECONDS)
        connection.request("POST", path, body if isinstance(body, bytes) else json.dumps(body), self.headers)
        response = connection.getresponse()
        if response.status >= 500:
            raise ValueError(f"{path} answered {response.status}: {response.read().decode()}")
        return connection, response

    def reply(self, server: Server, body: Body) -> Body:
        connection, response = self.send(server, CHAT, body)
        with closing(connection):
            answer = json.load(response)
        if response.status != 200:
            raise ValueError(f"a good request got {answer}")
        return dict(answer["choices"][0])

    def converse(self, body: Body) -> None:
        choice = self.reply(self.server, body)
        if self.dice.randrange(SAMPLE_ONE_IN) == 0:
            self.tally.count("compared with cold")
            if choice != self.reply(self.cold, body):
                self.tally.fault(f"a reply differs from its cold run: {json.dumps(body)}")
        self.history = [*body["messages"], choice["message"]]

    def chat(self) -> None:
        self.converse(self.ask(self.words(12)))

    def image(self) -> None:
        seed = self.dice.choice([1, 2, self.dice.getrandbits(32)])  # Some come again, and some are new.
        url = image_url(seed, 24 + 20 * (seed % 3), 24 + 16 * (seed % 2))
        body = self.ask([{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "What?"}])
        connection, response = self.send(self.server, "/api/show", {"model": self.model})
        with closing(connection):
            sees = "vision" in json.load(response)["capabilities"]
        if sees:
            self.converse(body)

    def pin(self) -> None:
        """It may be refused, since the pools are small."""
        system = self.ask("")["messages"][:1]
        body = {"name": str(self.dice.randrange(2)), "model": self.model, "messages": system}
        connection, response = self.send(self.server, "/v1/cache/pins", body)
        with closing(connection):
            response.read()

    def schema(self) -> None:
        schema = SCHEMA | {"title": self.words(3)}
        self.converse(self.ask("Count.", response_format={"type": "json_schema", "json_schema": {"schema": schema}}))

    def open_stream(self, tokens: int) -> tuple[http.client.HTTPConnection, Any]:
        return self.send(self.server, CHAT, self.ask(self.words(20), stream=True, ignore_eos=True, max_tokens=tokens))

    def read_to_end(self, response: Any) -> None:
        rest = response.read()
        if not rest.endswith(b"data: [DONE]\n\n") or b'data: {"error"' in rest:
            raise ValueError(f"a stream ends with {rest[-300:]!r}")

    def cancel(self) -> None:
        connection, response = self.open_stream(200)
        with closing(connection):
            time.sleep(self.dice.random())
            self.send(self.server, f"/v1/requests/{response.headers['X-Request-Id']}/cancel", b"")[0].close()
            self.read_to_end(response)

    def leave(self) -> None:
        connection, response = self.open_stream(200)
        with closing(connection):
            response.read(self.dice.choice([1, 500, 3000]))

    def read_slowly(self) -> None:
        connection, response = self.open_stream(150)
        with closing(connection):
            for _ in range(10):
                response.read(7)
                time.sleep(0.5)
            self.read_to_end(response)

    def malformed(self) -> None:
        text = bytearray(json.dumps(self.ask(self.words(5))).encode())
        if self.dice.randrange(3) == 0:
            with socket.create_connection((HOST, self.server.port), HANG_SECONDS) as raw, suppress(ConnectionError):
                cut_short = b"POST / HTTP/1.1\r\nContent-Length: 99\r\n\r\n{"
                raw.sendall(self.dice.choice([bytes(text), cut_short, b"\0" * 70_000]))
                raw.shutdown(socket.SHUT_WR)
                if raw.recv(12).startswith(b"HTTP/1.1 5"):
                    raise ValueError("bad HTTP got a 5xx")
            return
        text[self.dice.randrange(len(text))] = self.dice.randrange(256)
        broken = self.dice.choice([bytes(text), bytes(text[: len(text) // 2]), b"[" * 5000, b'{"messages": 7}'])
        connection, response = self.send(self.server, self.dice.choice([CHAT, "/v1/messages", "/tokenize"]), broken)
        with closing(connection):
            response.read()


def open_files(server: Server) -> int:
    return len(os.listdir(f"/proc/{server.process.pid}/fd"))


def get(server: Server, path: str) -> str:
    with closing(http.client.HTTPConnection(HOST, server.port, timeout=HANG_SECONDS)) as connection:
        connection.request("GET", path, headers={"Authorization": f"Bearer {KEYS[0]}"})
        return connection.getresponse().read().decode()


def stats_of(server: Server) -> Body:
    return dict(json.loads(get(server, "/v1/cache/stats")))


def note_peaks(server: Server, peaks: Counter[str]) -> None:
    """A model's counters start again when it is loaded again, so it is their highest values that show what happened."""
    stats = stats_of(server)
    disk = {f"disk {name}": count for name, count in stats["tiers"].get("disk", {}).items()}
    peaks |= Counter({name: stats[name] for name in ("weight_bytes", "total_bytes", "evicted_bytes", "pauses")} | disk)


def judge_memory(server: Server, tally: Tally, peaks: Counter[str], limits: Body) -> None:
    loads = re.findall(r"^quire_model_loads_total\S* (\d+)", get(server, "/metrics"), re.MULTILINE)
    peak = server.resident_bytes("VmHWM")
    budget = sum(limits.values()) + len(loads) * IMAGE_MEMORY + PROCESS_MEMORY
    print(f"loads of each model: {', '.join(loads)}; peak {peak / MIB:.0f} MiB of {budget / MIB:.0f}; {dict(peaks)}")
    for fault, holds in {
        "memory is over its budget": peak <= budget and all(peaks[name] <= most for name, most in limits.items()),
        "no model had to make room": len(loads) == 1 or sum(map(int, loads)) > len(loads),
        "the pool was not tight": peaks["evicted_bytes"] > 0,
        "the disk failed, or gave nothing": peaks["disk failures"] == 0 and peaks["disk read_bytes"] > 0,
    }.items():
        if not holds:
            tally.fault(fault)


def judge(server: Server, tally: Tally, samples: list[tuple[int, int]], files_at_start: int) -> None:
    """The first third is warm-up. The second is compared with the last."""
    third = len(samples) // 3
    (memory, files), (later_memory, later_files) = (
        [statistics.median(column) for column in zip(*part, strict=True)]
        for part in (samples[third : 2 * third], samples[2 * third :])
    )
    for _ in range(100):
        stats = stats_of(server)
        if not any(stats[name] for name in ("running", "waiting", "used_bytes", "pending_writes")):
            break
        time.sleep(0.1)
    else:
        tally.fault(f"the server does not come to rest: {stats}")
    print(f"resident MiB: {memory / MIB:.1f}, then {later_memory / MIB:.1f}")
    print(f"open files: {files:.0f}, then {later_files:.0f}; at rest {files_at_start}, then {open_files(server)}")
    print(dict(tally.counts))
    for fault, holds in {
        "resident memory grows": later_memory <= MOST_MEMORY_GROWTH * memory,
        "open files grow": later_files <= files + 8 and open_files(server) <= files_at_start + 8,
        "no reply was compared": tally.counts["compared with cold"] > 0,
    }.items():
        if not holds:
            tally.fault(fault)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--pool", type=int, default=2, metavar="MIB", help="for each model (default 2)")
    parser.add_argument("models", nargs="*", default=MODELS, metavar="MODEL", help="three tiny ones by default")
    arguments = parser.parse_args()

    quire, models = str(ROOT / os.environ.get("QUIRE_BUILD_DIR", "build/release") / "quire"), arguments.models
    sizes = [json.loads(subprocess.check_output([quire, "plan", model, "--json"]))["weight_bytes"] for model in models]
    # Each of them fits, but of several not all.
    room = max(sum(sizes) - min(sizes) // 2, max(sizes) + min(sizes) // 2)
    limits = {"weight_bytes": room, "total_bytes": len(models) * arguments.pool * MIB}
    serve = [quire, "serve", *models, "--threads", "1", "--log-level", "warning"]
    tight = [f"--weight-memory={room}", f"--cache-memory={limits['total_bytes']}", f"--max-image-memory={IMAGE_MEMORY}"]
    tight += [f"--cache-dir-size={32 * arguments.pool}MiB", *(f"--api-key={key}" for key in KEYS)]
    peaks: Counter[str] = Counter()
    tally = Tally()
    with (
        tempfile.TemporaryDirectory() as folder,
        serving([*serve, *tight, "--cache-dir", folder]) as server,
        serving([*serve, "--disable-prefix-cache", "--max-num-seqs", "1", "--speculate", "off"]) as cold,
    ):
        files_at_start, until = open_files(server), time.monotonic() + 60 * arguments.minutes
        clients = [Client(number, server, cold, tally, models) for number in range(arguments.clients)]
        threads = [threading.Thread(target=client.run, args=[until], daemon=True) for client in clients]
        for thread in threads:
            thread.start()
        samples = []
        while time.monotonic() < until and not tally.faults:
            time.sleep(min(1, arguments.minutes))
            samples.append((server.resident_bytes(), open_files(server)))
            note_peaks(server, peaks)
            if len(samples) % 60 == 0:
                print(
                    f"{tally.counts.total()} acts, {samples[-1][0] / MIB:.1f} MiB, {samples[-1][1]} files", flush=True
                )
        if not tally.faults:
            for thread in threads:
                thread.join()
            judge(server, tally, samples, files_at_start)
            judge_memory(server, tally, peaks, limits)
    sys.exit(f"{len(tally.faults)} faults" if tally.faults else None)


if __name__ == "__main__":
    main()
