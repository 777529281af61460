"""Work before the engine: nobody waits behind another tenant, a client that has left, or the log."""

import os
import re
import select
import socket
import subprocess
from contextlib import ExitStack

import httpx
import pytest

from harness import (
    BINARY,
    CHAT,
    COMPLETIONS,
    HELLO,
    MODELS,
    PATIENCE,
    Server,
    encode_request,
    environment,
    error_of,
    wait_for,
)
from scripted import ScriptedServer

# With `spin`, rendering goes on to its limit of steps, which takes many seconds.
SPINNING = "{% for a in range(spin or 0) %}{% for b in range(spin) %}{% endfor %}{% endfor %}{{ messages[0].content }}"
SLOW = {"messages": HELLO, "chat_template_kwargs": {"spin": 100_000}}


@pytest.fixture
def server(tmp_path):
    (tmp_path / "template").write_text(SPINNING)
    flags = ["--api-key", "ann", "--api-key", "bob", "--chat-template", tmp_path / "template"]
    with Server(MODELS / "llama", *flags, key="bob") as running:
        yield running


def flood(server, stack, bodies, *headers):
    """As the other tenant."""
    requests = [encode_request(CHAT, body, "x-api-key: ann", *headers) for body in bodies]
    return [stack.enter_context(server.connect()).send(request) for request in requests]


def answered(connections):
    return len(select.select([connection.socket for connection in connections], [], [], 0)[0])


def costly_schema(number):
    schema = {"type": "string", "pattern": f"^[ab]*a[ab]{{{30 + number}}}$"}
    return {"messages": HELLO, "max_tokens": 1, "response_format": {"type": "json_object", "schema": schema}}


def costly_check(_):
    levels = {f"d{at}": {"allOf": [{"$ref": f"#/$defs/d{at + 1}"}] * 2} for at in range(15)} | {"d15": {}}
    schema = {"const": 1, "if": {"$ref": "#/$defs/d0"}, "then": {"minimum": 0}, "$defs": levels}
    return {"messages": HELLO, "n": 8, "response_format": {"type": "json_object", "schema": schema}}


def test_finished_values_are_checked_on_the_workers(server):
    with ExitStack() as stack:
        costly = flood(server, stack, map(costly_check, range(12)))
        wait_for(
            lambda: server.stats()["generated_tokens"] >= 12 * 8 and server.metric("quire_requests_waiting_for_workers")
        )
        assert server.http.get("/health").status_code == 200
        assert len(costly[0].read_response().json()["choices"]) == 8


@pytest.mark.parametrize("make", [costly_schema, lambda _: SLOW], ids=["patterns", "templates"])
def test_health_and_other_tenants_overtake_a_flood(server, make):
    with ExitStack() as stack:
        costly = flood(server, stack, map(make, range(100)))
        assert server.http.get("/health").status_code == 200
        server.post(CHAT, messages=HELLO, max_tokens=1)
        assert answered(costly) < 50


def test_large_bodies_do_not_hold_up_their_own_tenant(server):
    with ExitStack() as stack:
        costly = flood(server, stack, [SLOW | {"padding": "p" * 300_000}] * 20)
        server.post(CHAT, {"Authorization": "Bearer ann"}, messages=HELLO, max_tokens=1)
        assert answered(costly) == 0


def test_work_ends_when_its_client_leaves(server):
    with ExitStack() as stack:
        flood(server, stack, [SLOW] * 200)
        wait_for(lambda: server.metric("quire_requests_waiting_for_workers") > 100)
    wait_for(lambda: server.log().count(" 499 ") == 200)
    server.post(CHAT, {"Authorization": "Bearer ann"}, messages=HELLO, max_tokens=1)


def test_work_is_cancelled_by_its_id_before_it_reaches_the_engine(server):
    with ExitStack() as stack:
        [slow] = flood(server, stack, [SLOW], "X-Request-Id: mine")
        wait_for(
            lambda: server.http.post("/v1/requests/mine/cancel", headers={"Authorization": "Bearer ann"}).is_success
        )
        assert error_of(slow.read_response(), 499)["code"] == "request_cancelled"


def test_a_shutdown_does_not_wait_for_such_work(server):
    with ExitStack() as stack:
        costly = flood(server, stack, [SLOW] * 10)
        server.post(CHAT, messages=HELLO, max_tokens=1)
        server.process.terminate()
        assert {connection.read_response().status_code for connection in costly} == {503}
    assert server.process.wait(PATIENCE) == 0


def test_a_client_that_has_closed_its_sending_side_gets_a_quick_answer(tiny):
    with tiny.connect() as connection:
        connection.send(encode_request("/tokenize", {"prompt": "a"})).socket.shutdown(socket.SHUT_WR)
        assert connection.read_response().json()["count"] == 1


@pytest.mark.parametrize("filler", ["word ", "a"], ids=["words", "one word"])
@pytest.mark.parametrize("path", [COMPLETIONS, CHAT, "/v1/messages"])
def test_a_prompt_that_cannot_fit_is_not_counted_to_its_end(tiny, path, filler):
    text = filler * (4_000_000 // len(filler))
    body = {"prompt": text} if path == COMPLETIONS else {"messages": [{"role": "user", "content": text}]}
    response = tiny.http.post(path, json=body | {"max_tokens": 1})
    assert response.status_code == 400
    assert 2048 < max(map(int, re.findall(r"(\d+) tokens", response.json()["error"]["message"]))) < 3000
    assert "not counted" in response.text


def test_a_connection_past_the_limit_is_refused_without_being_read():
    with Server(MODELS / "llama", "--max-connections", "1", "--receive-timeout", "1000") as server, server.connect():
        for start in (b"", b"POST /v1/completions HTTP/1.1\r\nCookie: "):
            with server.connect() as refused:
                assert "--max-connections" in error_of(refused.send(start).read_response(), 429)["message"]


def test_a_log_that_nobody_reads_drops_lines_and_counts_them():
    command = [BINARY, "serve", MODELS / "llama", "--port", "0", "--threads", "1"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, env=environment(), text=True) as process:
        try:
            url = next(line.split()[-1] for line in process.stderr if "listening on" in line)
            with httpx.Client(base_url=url, trust_env=False, timeout=PATIENCE) as client:

                def dropped():
                    for _ in range(500):
                        assert client.get("/health").status_code == 200
                    return re.search(r"^quire_log_dropped_lines_total\S* [1-9]", client.get("/metrics").text, re.M)

                wait_for(dropped)
                log = ""
                while "lines of the log were dropped" not in log:
                    client.get("/health")
                    log = log[-100:] + os.read(process.stderr.fileno(), 1 << 16).decode()
                for _ in range(3):
                    dropped()
            process.terminate()
            assert process.wait(PATIENCE) == 0
        finally:
            process.kill()


def test_a_shutdown_that_passes_its_deadline_is_a_failure():
    server = ScriptedServer(MODELS / "llama")
    try:
        os.mkfifo(server.script_file)  # A worker that reads the script never returns.
        with server.connect().send(encode_request(COMPLETIONS, {"prompt": "a"})), server.script_file.open("w"):
            server.process.terminate()
            assert server.process.wait(PATIENCE) == 1
        assert "cut short" in server.log()
    finally:
        server.process.kill()
