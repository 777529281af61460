"""API keys, tenants, web pages and the log."""

import pytest

from harness import (
    CHAT,
    COMPLETIONS,
    ENDLESS,
    MODELS,
    Server,
    encode_request,
    environment,
    error_of,
    token_ids,
    wait_for,
)

APP = "https://app.example"
PREFLIGHT = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization,x-stainless-os"}
BODY = {"prompt": "Hello", "max_tokens": 1}


def bearer(key):
    return {"Authorization": f"Bearer sk-{key}"}


@pytest.fixture(scope="module")
def keyed(roomy, tmp_path_factory):
    file = tmp_path_factory.mktemp("keys") / "keys"
    file.write_bytes(b"\xef\xbb\xbfsk-ann team\r\n\r\n# sk-comment\r\n  sk-bob\tteam  # shares\r\nsk-solo")
    flags = ["--api-key", "sk-one", "--api-key", "sk-two", "--api-key-file", file]
    flags += ["--allowed-origins", f"http://localhost:3000,{APP}:443/"]
    with Server(roomy, *flags, env=environment(QUIRE_API_KEY="sk-env")) as server:
        yield server


def test_every_route_but_health_needs_a_key(keyed):
    assert keyed.http.get("/health").status_code == 200
    for path in (CHAT, COMPLETIONS, "/tokenize", "/v1/models", "/metrics", "/v1/cache", "/v1/cache/stats", "/nothing"):
        assert error_of(keyed.http.get(path), 401)["code"] == "invalid_api_key"
    for wrong in (
        "Bearer sk-on",
        "Bearer sk-one1",
        "Bearer",
        "sk-one",
        "Basic sk-one",
        "Bearer sk-comment",
        "Bearer team",
    ):
        error_of(keyed.http.post(COMPLETIONS, json=BODY, headers={"Authorization": wrong}), 401)
    for headers in [*map(bearer, ("one", "two", "ann", "bob", "solo", "env")), {"x-api-key": "sk-one"}]:
        keyed.post(COMPLETIONS, headers, **BODY)
    keyed.post(COMPLETIONS, {"authorization": "bearer  sk-two"}, **BODY)


def test_tenants_keep_and_clear_their_own_caches(keyed, cold):
    prompt = token_ids(50, 1)
    expected, _ = cold.sample(prompt=prompt)
    for key, cached in [("one", 0), ("two", 0), ("one", 49), ("ann", 0), ("bob", 49), ("solo", 0)]:
        assert keyed.sample(headers=bearer(key), prompt=prompt) == (expected, cached), key
    assert keyed.http.delete("/v1/cache", headers=bearer("one")).json()["freed_bytes"] > 0
    assert keyed.sample(headers=bearer("one"), prompt=prompt) == (expected, 0)
    assert keyed.sample(headers=bearer("two"), prompt=prompt) == (expected, 49)


def test_only_its_tenant_can_cancel_a_request(keyed):
    request = encode_request(COMPLETIONS, ENDLESS | {"stream": True}, "x-api-key: sk-ann")
    with keyed.connect().send(request) as connection:
        cancel = f"/v1/requests/{connection.read_head()[1]['X-Request-Id']}/cancel"
        error_of(keyed.http.post(cancel, headers=bearer("one")), 404)
        assert keyed.http.post(cancel, headers=bearer("bob")).status_code == 200


def test_the_log_has_one_line_a_request_without_text_or_keys(keyed):
    bodies = [{"messages": [{"role": role, "content": "private"}], "max_tokens": 1} for role in ("user", "private")]
    good, bad = (keyed.http.post(CHAT + "?key=sk-ann", json=body, headers=bearer("ann")) for body in bodies)
    wait_for(lambda: bad.headers["x-request-id"] in keyed.log())
    (line,) = [line for line in keyed.log().splitlines() if good.json()["id"] in line]
    assert f"POST {CHAT} 200" in line
    assert f"tenant=team prompt={good.json()['usage']['prompt_tokens']}" in line
    assert "private" not in keyed.log()
    assert "sk-" not in keyed.log()


def test_an_allowed_page_gets_cors_headers_even_on_errors(keyed):
    preflight = keyed.http.options(CHAT, headers={"Origin": APP} | PREFLIGHT)
    assert preflight.status_code == 204
    assert preflight.headers["access-control-allow-headers"] == PREFLIGHT["Access-Control-Request-Headers"]
    refused = keyed.http.post(COMPLETIONS, json=BODY, headers={"Origin": APP})
    streamed = keyed.http.post(COMPLETIONS, json=BODY | {"stream": True}, headers={"Origin": APP} | bearer("one"))
    assert (refused.status_code, streamed.status_code) == (401, 200)
    assert {response.headers["access-control-allow-origin"] for response in (preflight, refused, streamed)} == {APP}


@pytest.mark.parametrize("origin", ["https://other.example", APP + ".other.example", "http://localhost:3001", "null"])
def test_other_pages_are_refused(keyed, tiny, origin):
    for response in (
        keyed.http.options(CHAT, headers={"Origin": origin} | PREFLIGHT),
        tiny.http.post(COMPLETIONS, json=BODY, headers={"Origin": origin, "Content-Type": "text/plain"}),
    ):
        assert "--allowed-origins" in error_of(response, 403)["message"]
        assert "access-control-allow-origin" not in response.headers


@pytest.mark.parametrize(
    ("method", "headers", "status"),
    [
        ("POST", {"Host": "rebound.example:8000", "Origin": "http://rebound.example:8000"}, 403),
        ("POST", {"Host": "127.0.0.1.rebound.example", "Origin": "http://127.0.0.1.rebound.example"}, 403),
        ("GET", {"Host": "rebound.example:8000", "User-Agent": "Mozilla/5.0"}, 403),
        ("GET", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "no-cors"}, 403),
        ("POST", {"Host": "localhost:8000", "Origin": "http://localhost:8000"}, 200),
        ("POST", {"Host": "[::1]:8000", "Origin": "http://[::1]:8000"}, 200),
        ("GET", {"Host": "localhost:8000", "User-Agent": "Mozilla/5.0"}, 200),
        ("POST", {"Host": "proxied.example", "X-Forwarded-For": "192.0.2.1"}, 200),
        ("GET", {"Host": "proxied.example"}, 200),
    ],
)
def test_rebinding_is_refused_but_proxies_are_not(tiny, method, headers, status):
    path, body = (COMPLETIONS, BODY) if method == "POST" else ("/v1/models", None)
    assert tiny.http.request(method, path, json=body, headers=headers).status_code == status


def test_a_star_after_a_scheme_allows_its_origins():
    with Server(MODELS / "llama", "--allowed-origins", "vscode-webview://*") as server:
        for origin, status in [
            ("vscode-webview://a1b2", 200),
            ("https://vscode-webview", 403),
            ("vscode-webview2://a", 403),
        ]:
            assert server.http.post(COMPLETIONS, json=BODY, headers={"Origin": origin}).status_code == status


def test_a_star_allows_every_page():
    with Server(MODELS / "llama", "--allowed-origins", "*") as server:
        assert server.http.get("/v1/models", headers={"Origin": APP}).headers["access-control-allow-origin"] == APP
