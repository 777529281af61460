"""The real Claude Code and Codex each read a file with a tool, and answer. docs/guides/clients.md has their setup.

The tokens are scripted, since no small model can drive them; the server, template, parser and cache are the real ones.
Each agent has an empty environment, a scratch home and a dummy key, and shares with the server a network namespace
that has only loopback.
"""

import importlib.util
import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from harness import copy_model, wait_for
from scripted import THINKING_TEMPLATE, ScriptedServer, hermes_call, sample_template, think, xml_call

CONTEXT = 131072
KEY = "dummy"
TASK, SECRET, ANSWER = "Tell me what note.txt says.", "marmalade-4711", "The note has been read."
IS_ROOT = os.geteuid() == 0
UNSHARE = ["unshare", "--net", *([] if IS_ROOT else ["--map-root-user"])]
ISOLATE = [*UNSHARE, "sh", "-c", 'PATH=$PATH:/usr/sbin ip link set lo up && exec "$@"', "sh"]

# How a model of each template writes its thoughts, and a call. Qwen3.6's prompt opens the think block itself.
STYLES = {
    "own": (think, hermes_call),
    "Qwen3": (think, hermes_call),
    "Qwen3.6": (lambda thoughts: think(thoughts).removeprefix("<think>\n"), xml_call),
}


def packaged(package, path):
    return Path(importlib.util.find_spec(package).origin).parent / path


class Sandbox:
    def __init__(self, server, style, folder):
        self.server, self.style = server, style
        self.home, self.project = folder / "home", folder / "project"
        self.home.mkdir()
        self.project.mkdir()
        (self.project / "note.txt").write_text(SECRET + "\n")

    def expect_call(self, name, arguments):
        """The answer is scripted only for a prompt that holds what the file says."""
        write_thoughts, write_call = STYLES[self.style]
        call = write_thoughts("I need the file.") + write_call(name, arguments)
        self.server.script({TASK: call, SECRET: write_thoughts("There it is.") + ANSWER})

    def run(self, *command, **variables):
        enter = ["nsenter", f"--target={self.server.process.pid}", "--net"]
        enter += [] if IS_ROOT else ["--user", "--preserve-credentials"]
        env = {"HOME": str(self.home), "PATH": "/usr/bin:/bin"} | variables
        options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": 180}
        result = subprocess.run([*enter, *command], env=env, cwd=self.project, **options)
        assert result.returncode == 0, result.stdout + result.stderr + self.server.log()
        return result.stdout

    def check_two_turns(self, path):
        pattern = rf"POST {path} (\d+) .* prompt=(\d+) cached=(\d+) generated=(\d+) finish=(\w+)"
        wait_for(lambda: len(re.findall(pattern, self.server.log())) >= 2)
        first, second = re.findall(pattern, self.server.log())
        print(f"prompts of {first[1]} and {second[1]} tokens; {first[3]} generated between, and {second[2]} reused")
        assert (first[4], second[4]) == ("tool_calls", "stop")
        assert int(second[2]) >= 0.95 * int(first[1])
        assert not re.search(r"POST \S+ (400|5\d\d) ", self.server.log())


@pytest.fixture(params=STYLES)
def sandbox(request, tmp_path):
    probe = subprocess.run([*ISOLATE, "true"], capture_output=True, text=True)
    if probe.returncode != 0:
        pytest.skip(f"the agents run only in a network namespace, and none can be made: {probe.stderr.strip()}")
    template = THINKING_TEMPLATE if request.param == "own" else sample_template(request.param)
    # The tiny tokenizer makes over 30,000 tokens of an agent's prompt, which a window model reads quickly.
    model = copy_model("mistral", tmp_path / "model", config={"max_position_embeddings": CONTEXT})
    with ScriptedServer(model, "--chat-template", template, "--api-key", KEY, launcher=ISOLATE) as server:
        yield Sandbox(server, request.param, tmp_path)


def test_claude_code(sandbox):
    sandbox.expect_call("Read", {"file_path": str(sandbox.project / "note.txt")})
    output = sandbox.run(
        packaged("claude_agent_sdk", "_bundled/claude"),
        *("--print", TASK, "--output-format", "json"),
        ANTHROPIC_BASE_URL=sandbox.server.url,
        ANTHROPIC_API_KEY=KEY,
        ANTHROPIC_MODEL="quire",
        CLAUDE_CODE_MAX_CONTEXT_TOKENS=str(CONTEXT),
        CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1",
        ENABLE_TOOL_SEARCH="false",
    )
    result = json.loads(output)
    assert (result["result"], result["num_turns"]) == (ANSWER, 2)
    assert result["modelUsage"]["quire"]["contextWindow"] == CONTEXT
    assert result["usage"]["cache_read_input_tokens"] > 0
    sandbox.check_two_turns("/v1/messages")


def test_codex(sandbox):
    sandbox.expect_call("exec_command", {"cmd": "cat note.txt"})
    (sandbox.home / ".codex").mkdir()
    (sandbox.home / ".codex/config.toml").write_text(f"""
        model = "quire"
        model_provider = "quire"
        model_context_window = {CONTEXT}

        [model_providers.quire]
        name = "Quire"
        base_url = "{sandbox.server.url}/v1"
        wire_api = "responses"
        env_key = "QUIRE_API_KEY"
    """)
    command = [packaged("codex_cli_bin", "bin/codex"), "exec", "--json", "--skip-git-repo-check", TASK]
    *events, last = map(json.loads, sandbox.run(*command, QUIRE_API_KEY=KEY).splitlines())
    assert (events[-1]["item"]["type"], events[-1]["item"]["text"]) == ("agent_message", ANSWER)
    assert last["usage"]["cached_input_tokens"] > 0
    sandbox.check_two_turns("/v1/responses")
