"""A server whose model says what a test tells it to. tests/cli/scripted_quire.cpp says how."""

import json
import os
import tempfile
from pathlib import Path

import pytest

from harness import BINARY, ROOT, Server, environment

SCRIPTED_BINARY = BINARY.parent / "tests/cli/scripted_quire"
THINKING_TEMPLATE = ROOT / "tests/fixtures/thinking_agent.jinja"


class ScriptedServer(Server):
    def __init__(self, model, *flags, launcher=(), **options):
        self.scripts = tempfile.TemporaryDirectory()
        self.script_file = Path(self.scripts.name) / "script"
        env = environment(QUIRE_SCRIPT=str(self.script_file))
        super().__init__(model, *flags, env=env, program=(*launcher, SCRIPTED_BINARY), strict=True, **options)

    def script(self, replies):
        """Each request gets the reply whose key comes last in its prompt. With none, the model is free."""
        self.script_file.write_text("".join(f"{cue}\0{reply}\0" for cue, reply in replies.items()))

    def say(self, reply):
        self.script({"": reply})

    def __exit__(self, *details):
        with self.scripts:
            super().__exit__(*details)


def sample_template(name):
    """A published template, or a skip."""
    if "QUIRE_SAMPLES" not in os.environ:
        pytest.skip("QUIRE_SAMPLES does not name a folder of published templates")
    return Path(os.environ["QUIRE_SAMPLES"]) / "templates" / f"{name}.jinja"


def template_file(name):
    """One of the project's own; or else a published one, or a skip."""
    own = ROOT / "tests/fixtures/templates" / f"{name}.jinja"
    if own.exists():
        return own
    if "QUIRE_SAMPLES" not in os.environ:
        pytest.skip("QUIRE_SAMPLES does not name a folder of published templates")
    return next(Path(os.environ["QUIRE_SAMPLES"]).glob(f"*templates/{name}.jinja"))


def think(thoughts):
    return f"<think>\n{thoughts}\n</think>\n\n"


def hermes_call(name, arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments}, ensure_ascii=False)}\n</tool_call>"


def xml_call(name, arguments):
    parameters = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in arguments.items())
    return f"<tool_call>\n<function={name}>\n{parameters}</function>\n</tool_call>"
