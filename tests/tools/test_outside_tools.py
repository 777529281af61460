"""Other projects' checkers against the server. `make test-tools` installs them."""

import subprocess
import sys
from pathlib import Path

from harness import MODELS, Server, run

PROGRAMS = Path(sys.executable).parent


def call(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=900, **options)


def test_schemathesis_finds_no_server_error_and_no_undescribed_reply(tmp_path):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    with Server(MODELS / "llama", "--max-context", "128") as server:
        flags = [
            "--checks",
            checks,
            "--max-examples",
            "40",
            "--suppress-health-check",
            "all",
            "--request-timeout",
            "60",
        ]
        result = call(PROGRAMS / "schemathesis", "run", f"{server.url}/openapi.json", *flags, cwd=tmp_path)
        assert result.returncode == 0, result.stdout
        assert "POST /v1/chat/completions 200" in server.log()


def test_promtool_objects_only_to_vllms_names(tmp_path):
    with Server(MODELS / "llama", "--cache-dir", tmp_path) as server:
        server.sample(prompt="Hello")
        result = call("promtool", "check", "metrics", input=server.http.get("/metrics").text)
    complaints = result.stderr.splitlines()
    assert complaints
    assert [line for line in complaints if not (line.startswith("vllm:") and "':'" in line)] == []


def test_the_manual_and_the_completions_are_read_without_complaint():
    shown = call("man", "--warnings", "--local-file", "-", input=run("manual").stdout)
    assert (shown.returncode, shown.stderr) == (0, "")
    assert "--cache-dir" in shown.stdout
    fish = call("fish", "-c", run("completion", "fish").stdout + "complete -C 'quire serve --cache-dir-s'")
    assert fish.stdout.startswith("--cache-dir-size")
    zsh = call(
        "zsh", "-fc", "autoload compinit; compinit -uD\n" + run("completion", "zsh").stdout + "echo $_comps[quire]"
    )
    assert ("_quire" in zsh.stdout, zsh.stderr) == (True, "")
