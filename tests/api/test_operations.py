"""What an operator meets: logs, request ids, histograms, and the description of the API."""

import json
import re
import subprocess

import httpx
import jsonschema
from prometheus_client.parser import text_string_to_metric_families

from harness import (
    BINARY,
    CHAT,
    COMPLETIONS,
    ENDLESS,
    HELLO,
    MODELS,
    PATIENCE,
    ROOT,
    Server,
    environment,
    wait_for,
)


def test_every_line_of_a_json_log_is_json_and_a_request_is_found_by_either_id(tmp_path):
    log = tmp_path / "log"
    with log.open("w") as file:
        command = [BINARY, "serve", MODELS / "llama", "--port", "0", "--log-format", "json"]
        process = subprocess.Popen(command, stderr=file, env=environment())
    try:
        url = wait_for(lambda: re.search(r'listening on ([^"]+)', log.read_text()))[1]
        body = {"messages": HELLO, "max_tokens": 3, "ignore_eos": True}
        reply = httpx.post(url + CHAT, json=body, headers={"X-Request-Id": "mine-1"}, trust_env=False)
    finally:
        process.terminate()
        process.wait(PATIENCE)
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    assert all({"time", "level", "message"} <= set(line) for line in lines)
    [line] = [line for line in lines if line.get("client_id") == "mine-1"]
    assert line["id"] == reply.json()["id"]
    assert reply.headers["X-Request-Id"] == "mine-1"
    assert "Hello" not in log.read_text()


def test_a_request_is_cancelled_by_the_clients_own_id(roomy):
    with (
        Server(roomy) as server,
        server.http.stream(
            "POST", COMPLETIONS, json=ENDLESS | {"stream": True}, headers={"X-Request-Id": "m"}
        ) as reply,
    ):
        assert server.http.post("/v1/requests/m/cancel").status_code == 200
        assert b'"finish_reason":"abort"' in reply.read()


def test_histograms_count_first_tokens_gaps_and_waits():
    with Server(MODELS / "llama", "--speculate", "off") as server:
        for prompt in ("a", "b"):
            server.sample(prompt=prompt, max_tokens=5)
        server.wait_until_idle()
        families = {family.name: family for family in text_string_to_metric_families(server.http.get("/metrics").text)}
    for name, count in {"time_to_first_token": 2, "inter_token_latency": 8, "request_queue_time": 2}.items():
        samples = families[f"vllm:{name}_seconds"].samples
        buckets = [sample.value for sample in samples if sample.name.endswith("_bucket")]
        assert buckets == sorted(buckets)
        assert [buckets[-1]] == [sample.value for sample in samples if sample.name.endswith("_count")] == [count]


def test_the_description_has_every_route_and_its_examples_get_the_described_replies(tiny):
    description = tiny.http.get("/openapi.json").json()
    files = ("server/routes.cpp", "dialects/endpoints.cpp", "dialects/resources/resources.cpp")
    tables = "".join((ROOT / "src" / file).read_text() for file in files)
    routes = set(re.findall(r'{(?:"[A-Z]+", )?"(/[^"]*)", [\w&]', tables))
    assert set(description["paths"]) == {
        route for route in routes if not route.startswith(("/page/", "/v1/handovers/"))
    }
    tried = 0
    for path, item in description["paths"].items():
        for method, operation in item.items():
            body = operation.get("requestBody", {}).get("content", {}).get("application/json", {})
            schema = operation["responses"].get("200", {}).get("content", {}).get("application/json", {}).get("schema")
            if schema and "{" not in path and (not body or "example" in body):
                reply = tiny.http.request(method, path, json=body.get("example"))
                assert reply.status_code == 200, (path, reply.text)
                jsonschema.validate(reply.json(), schema | {"components": description["components"]})
                tried += 1
    assert tried >= 8
