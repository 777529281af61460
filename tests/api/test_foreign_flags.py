"""Command lines that were written for another server."""

import re
import subprocess

import pytest

from harness import BINARY, CHAT, COMPLETIONS, HELLO, MODELS, ROOT, Server, environment, run

TINY = MODELS / "llama"


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        (["-hf", "org/model"], {"-hf": "MODEL"}),
        (
            [TINY, "-c", 4096, "-ngl", 99, "--jinja"],
            {"-c": "--max-context", "-ngl": "--device", "--jinja": "leave it out"},
        ),
        (
            [TINY, "--dtype", "auto", "--tensor-parallel-size=2", "--max_num_seqs", 4, "--made-up", "--port", 0],
            {
                "--dtype": "--quantize",
                "--tensor-parallel-size": "cuda:0,1",
                "--max_num_seqs": "--max-num-seqs",
                "--made-up": "no such",
            },
        ),
    ],
)
def test_one_error_says_what_to_write_for_each_flag(line, advice):
    failed = run("serve", *line)
    assert (failed.returncode, failed.stdout) == (2, "")
    found = dict(re.findall(r"^  (\S+): (.*)$", failed.stderr, re.MULTILINE))
    assert found.keys() == advice.keys()
    assert all(advice[flag] in found[flag] for flag in advice)


def test_advice_names_only_flags_that_exist():
    source = (ROOT / "src/cli/line/foreign_flags.cpp").read_text()
    ours = set(re.findall(r"--[a-z-]+", run("serve", "--help").stdout + run("generate", "--help").stdout))
    advised = set(re.findall(r"--[a-z-]+", " ".join(re.findall(r'"((?:use|leave it out)[^"]*)"', source))))
    assert len(advised) > 20
    assert advised <= ours


def test_a_value_is_never_taken_for_a_flag():
    assert run("generate", TINY, "--prompt", "-c", "--max-tokens", 1).returncode == 0


def test_a_line_of_mlx_lm_server_works_as_typed(tiny):
    flags = ["--temp", 0, "--max-tokens", 5, "--log-level", "INFO", "--trust-remote-code", "--chat-template", ""]
    flags += ["--chat-template-args", '{"a": 1}', "--decode-concurrency", 4, "--prompt-concurrency", 2]
    flags += ["--prompt-cache-size", 10, "--prompt-cache-bytes", "8MB", "--num-draft-tokens", 3]
    with Server(f"--model={TINY}", *flags) as server:
        reply = server.post(CHAT, model="default_model", messages=HELLO, ignore_eos=True)
        assert (
            reply["choices"] == tiny.post(CHAT, messages=HELLO, ignore_eos=True, temperature=0, max_tokens=5)["choices"]
        )
        assert server.post(COMPLETIONS, prompt="a", ignore_eos=True, max_tokens=9)["usage"]["completion_tokens"] == 9
    with Server(TINY, "--chat-template", "{{ messages[0].content }}{{ eos_token }}") as server:
        assert (
            server.post("/tokenize", messages=HELLO)["tokens"]
            == server.post("/tokenize", prompt="Hello<|im_end|>")["tokens"]
        )


def test_piped_input_is_added_to_the_prompt():
    def generate(piped, *flags):
        command = [BINARY, "generate", TINY, "--temperature", "0", "--max-tokens", "12", *flags]
        ended = subprocess.run(command, input=piped, capture_output=True, env=environment(), check=True)
        return ended.stdout, re.search(rb"read \d+ tokens", ended.stderr)[0]

    whole = generate(b"", "--prompt", "Sum up:\n\nOne.\nTwo.")
    assert (
        generate(b"\xef\xbb\xbfOne.\r\nTwo.\r\n", "--prompt", "Sum up:")
        == generate(b"Sum up:\n\nOne.\nTwo.\n")
        == whole
    )
    assert generate(b"", "--prompt", "Sum up:") != whole
