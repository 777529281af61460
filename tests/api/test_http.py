"""Connections: odd but legal HTTP, clients that leave or stall, limits and shutdown."""

import json
import resource
import select
import signal
import socket
import time
from contextlib import ExitStack

import pytest

from harness import (
    CHAT,
    COMPLETIONS,
    ENDLESS,
    HELLO,
    MODELS,
    PATIENCE,
    UNDER_ASAN,
    Server,
    encode_request,
    error_of,
    token_ids,
    wait_for,
)

BODY = {"prompt": "Hello", "seed": 1, "max_tokens": 5, "ignore_eos": True}
DATA = json.dumps(BODY).encode()
START = b"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\n"
HEALTH = b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"


def chunked(*pieces):
    body = b"".join(b"%x;note=1\r\n%s\r\n" % (len(piece), piece) for piece in pieces)
    return START + b"Transfer-Encoding: chunked\r\n\r\n" + body + b"0\r\nTrailer: 1\r\n\r\n"


def announce(size):
    return START + b"Content-Length: %d\r\n\r\n" % size


@pytest.fixture(scope="module")
def one_at_a_time(roomy):
    with Server(roomy, "--max-num-seqs", "1", "--max-queue", "1", "--heartbeat", "0.05") as server:
        yield server


@pytest.fixture
def single(one_at_a_time):
    """Runs one sequence, and queues one more."""
    yield one_at_a_time
    one_at_a_time.wait_until_idle()


def occupy(server, **body):
    connection = server.connect().send(encode_request(COMPLETIONS, ENDLESS | body))
    wait_for(lambda: server.stats()["running"] == 1)
    return connection


ODD_REQUESTS = {
    "chunked": chunked(DATA[:1], DATA[1:20], DATA[20:]),
    "h2c offer": encode_request(COMPLETIONS, BODY, "Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c"),
    "bom": announce(len(DATA) + 5) + b"\xef\xbb\xbf" + DATA + b"\r\n",
    "form type": encode_request(COMPLETIONS, BODY, "content-type: application/x-www-form-urlencoded"),
    "query": encode_request(COMPLETIONS + "/?api-version=1", BODY),
    "whole url": encode_request("http://localhost" + COMPLETIONS, BODY),
    "line break first": b"\r\n" + encode_request(COMPLETIONS, BODY),
    "long header": encode_request(COMPLETIONS, BODY, "Cookie: " + "c" * 50_000),
}


@pytest.mark.parametrize("name", ODD_REQUESTS)
@pytest.mark.parametrize("piece", [3, 1 << 20], ids=["in pieces", "whole"])
def test_odd_requests_get_the_usual_reply(tiny, name, piece):
    request = ODD_REQUESTS[name]
    with tiny.connect() as connection:
        connection.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for at in range(0, len(request), piece):
            connection.send(request[at : at + piece])
        assert connection.read_response().json()["choices"] == tiny.post(COMPLETIONS, **BODY)["choices"]
        assert connection.send(HEALTH).read_response().status_code == 200


def test_expect_continue_is_answered_before_the_body(tiny):
    with tiny.connect() as connection:
        connection.send(encode_request(COMPLETIONS, BODY, "Expect: 100-continue").removesuffix(DATA))
        assert connection.read_head()[0] == 100
        assert connection.send(DATA).read_response().status_code == 200


def test_pipelined_requests_are_answered_in_order(tiny):
    streamed = encode_request(COMPLETIONS, BODY | {"stream": True, "max_tokens": 300})
    large = encode_request("/tokenize", {"prompt": "a", "padding": "p" * 200_000})
    with tiny.connect() as connection:
        connection.send(streamed + HEALTH.replace(b"GET", b"HEAD") + large + HEALTH)
        assert connection.read_response().text.endswith("data: [DONE]\n\n")
        assert connection.read_head()[0] == 200
        assert connection.read_response().json()["count"] == 1
        assert connection.read_response().json() == {"status": "ok"}


def test_an_http_1_0_stream_ends_with_the_connection(tiny):
    request = encode_request(COMPLETIONS, BODY | {"stream": True}, "Connection: keep-alive")
    with tiny.connect() as connection:
        text = connection.send(request.replace(b"HTTP/1.1", b"HTTP/1.0")).read_response().text
        assert text.startswith("data: {")
        assert text.endswith("data: [DONE]\n\n")


@pytest.mark.parametrize(
    ("request_bytes", "status"),
    [
        (b"\x16\x03\x01\x02\x00\x01\x00\r\n\r\n", 400),
        (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 400),
        (START + b"Content-Length: -1\r\n\r\n", 400),
        (START + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\n", 400),
        (START + b"Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", 400),
        (START + b"Transfer-Encoding: gzip\r\n\r\n", 400),
        (START + b"Transfer-Encoding: chunked\r\n\r\nxyz\r\n", 400),
        (START + b"Content-Encoding: gzip\r\nContent-Length: 1\r\n\r\n", 415),
        (START + b"Cookie: " + b"c" * 70_000 + b"\r\n\r\n", 431),
        (START + b"A: b\r\n" * 30_000, 431),
        (START + b"Transfer-Encoding: chunked\r\n\r\n1;" + b"e" * 200_000, 431),
        (announce(1 << 40), 413),
        (b"GET /\xff\xfe HTTP/1.1\r\n\r\n", 404),
    ],
    ids=range(13),
)
def test_malformed_http_gets_a_clear_error(tiny, request_bytes, status):
    with tiny.connect() as connection:
        error_of(connection.send(request_bytes).read_response(), status)


def test_unknown_routes_and_methods(tiny):
    for path, advice in [
        ("/chat/completions", "must end in /v1"),
        ("/v1/v1/messages", "must not end"),
        ("/v1/api/chat", "must not end"),
    ]:
        assert advice in error_of(tiny.http.post(path, json={}), 404)["message"]
    assert "base URL" not in error_of(tiny.http.post("/v1/audio/speech", json={}), 404)["message"]
    assert tiny.http.put("/v1/responses/resp_1").headers["allow"] == "GET, DELETE"
    response = tiny.http.get(CHAT)
    error_of(response, 405)
    assert response.headers["allow"] == "POST"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("phase", ["queued", "prefill", "decode"])
def test_a_client_that_leaves_stops_its_work(single, phase, stream):
    before = single.stats()["computed_tokens"]
    if phase == "queued":
        with occupy(single):
            with single.connect().send(encode_request(COMPLETIONS, ENDLESS | {"stream": stream})):
                wait_for(lambda: single.stats()["waiting"] == 1)
            wait_for(lambda: single.stats()["waiting"] == 0)
    else:
        prompt = token_ids(100_000 if phase == "prefill" else 5, 10 + stream)
        with occupy(single, prompt=prompt, stream=stream) as connection:
            connection.send(HEALTH)  # A pipelined request must not hide the disconnect.
            wait_for(lambda: single.stats()["computed_tokens"] > before + 10)
    single.wait_until_idle()
    assert single.stats()["computed_tokens"] - before < 100_000


def test_a_waiting_stream_is_kept_alive_and_a_full_queue_says_retry(single):
    request = encode_request(CHAT, {"messages": HELLO, "stream": True, "max_tokens": 2})
    with occupy(single) as running, single.connect().send(request) as queued:
        status, headers = queued.read_head()
        first = json.loads(queued.read_chunk().removeprefix(b"data: "))
        assert (status, first["id"]) == (200, headers["X-Request-Id"])
        assert first["choices"][0]["delta"]["role"] == "assistant"
        assert [queued.read_chunk() for _ in range(3)] == [b": keep-alive\n\n"] * 3

        refused = single.http.post(COMPLETIONS, json=BODY | {"stream": True})
        assert error_of(refused, 429)["code"] == "queue_full"
        assert int(refused.headers["retry-after"]) > 0

        running.close()
        assert b"".join(iter(queued.read_chunk, b"")).endswith(b"data: [DONE]\n\n")


def test_a_stream_is_cancelled_by_its_id(single):
    with occupy(single, stream=True) as connection:
        cancel = f"/v1/requests/{connection.read_head()[1]['X-Request-Id']}/cancel"
        assert single.http.post(cancel).json()["cancelled"] is True
        assert b'"finish_reason":"abort"' in b"".join(iter(connection.read_chunk, b""))
    error_of(single.http.post(cancel), 404)


def test_a_client_that_stops_reading_is_dropped(roomy):
    with Server(roomy, "--send-timeout", "0.5") as server, occupy(server, stream=True, logprobs=20):
        assert server.post(COMPLETIONS, **BODY)["usage"]["completion_tokens"] == 5
        wait_for(lambda: "/v1/completions 499" in server.log())
        server.wait_until_idle()
        assert server.stats()["generated_tokens"] < 20_000


@pytest.mark.parametrize("start", [START + b"Cookie: ", announce(10_000)], ids=["head", "body"])
def test_a_client_that_trickles_is_dropped(start):
    with Server(MODELS / "llama", "--receive-timeout", "0.4") as server, server.connect() as connection:
        connection.send(start)
        assert server.post(COMPLETIONS, **BODY)["usage"]["completion_tokens"] == 5
        wait_for(lambda: select.select([connection.send(b"x").socket], [], [], 0.05)[0])
        error_of(connection.read_response(), 408)


def test_an_idle_connection_is_closed():
    with Server(MODELS / "llama", "--idle-timeout", "0.5") as server, server.connect() as connection:
        assert connection.send(HEALTH).read_response().status_code == 200
        assert connection.file.read() == b""


def test_sizes_are_limited():
    flags = ["--max-body-size", "1MiB", "--max-buffered", "1MiB", "--max-reply-size", "100KiB"]
    with Server(MODELS / "llama", *flags) as server:
        assert "--max-body-size" in error_of(server.http.post(COMPLETIONS, content=b" " * (8 << 20)), 413)["message"]
        with server.connect() as connection:
            error_of(connection.send(chunked(*[b" " * 300_000] * 4)).read_response(), 413)

        padded = BODY | {"padding": "p" * 600_000}
        with server.connect() as first, server.connect() as second:
            for connection in (first, second):
                connection.send(encode_request(COMPLETIONS, padded)[:-1])
            (ready, *_), _, _ = select.select([first.socket, second.socket], [], [], PATIENCE)
            refused, held = (first, second) if ready is first.socket else (second, first)
            assert "--max-buffered" in error_of(refused.read_response(), 429)["message"]
            server.post(COMPLETIONS, **BODY)
            assert held.send(b"}").read_response().status_code == 200
        server.post(COMPLETIONS, **padded)

        wordy = BODY | {"max_tokens": 500, "logprobs": 20}
        assert error_of(server.http.post(COMPLETIONS, json=wordy), 400)["param"] == "stream"
        assert server.stream(COMPLETIONS, **wordy)[-1]["choices"][0]["finish_reason"] == "length"


def test_connections_are_limited():
    with Server(MODELS / "llama", "--max-connections", "2") as server:
        with server.connect() as first, server.connect(), server.connect() as third:
            refused = third.send(HEALTH).read_response()
            assert "--max-connections" in error_of(refused, 429)["message"]
            assert "retry-after" in refused.headers
            assert first.send(HEALTH).read_response().status_code == 200
        wait_for(lambda: server.http.get("/health").status_code == 200)


@pytest.mark.skipif(UNDER_ASAN, reason="UBSan needs spare descriptors to check a pointer")
def test_a_server_sleeps_when_idle_and_when_out_of_descriptors():
    with Server(MODELS / "llama") as server:
        server.post(COMPLETIONS, **BODY)
        resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (32, 32))
        with ExitStack() as connections:
            for _ in range(40):
                connections.enter_context(server.connect())
            wait_for(lambda: "cannot accept" in server.log())
            before = server.cpu_seconds()
            time.sleep(1)
            assert server.cpu_seconds() - before < 0.05
            server.post(COMPLETIONS, **BODY)
        with server.connect() as connection:
            assert connection.send(HEALTH).read_response().status_code == 200


@pytest.mark.parametrize("sent", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_open_requests_and_frees_the_port(roomy, sent):
    with Server(roomy) as server, occupy(server) as whole, server.connect(), server.connect().send(START) as partial:
        with server.connect().send(encode_request(COMPLETIONS, ENDLESS | {"stream": True})) as streamed:
            assert streamed.read_head()[0] == 200
            server.process.send_signal(sent)
            assert b"shutting down" in b"".join(iter(streamed.read_chunk, b""))
        error_of(whole.read_response(), 503)
        error_of(partial.read_response(), 503)
        assert server.process.wait(PATIENCE) == 0
    with Server(roomy, "--port", server.port) as again:
        assert again.port == server.port
