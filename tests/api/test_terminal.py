"""`quire chat`, `verify`, `completion` and `manual`."""

import os
import pty
import re
import select
import subprocess
import termios

import pytest

from harness import BINARY, MODELS, PATIENCE, ROOT, environment, run, wait_for
from scripted import SCRIPTED_BINARY

FIGURES = r"tokens[^\]]*; (\d+) of (\d+) reused\]"
WAYS = ["batch", "chunk", "thread", "warm", "paused", "disk", "speculation", "placement"]


class Terminal:
    """A program on a terminal of its own."""

    def __init__(self, *command, env):
        self.screen, line = pty.openpty()
        command = ["setsid", "--ctty", *map(str, command)]
        self.process = subprocess.Popen(command, stdin=line, stdout=line, stderr=line, env=env | {"TERM": "xterm"})
        os.close(line)
        self.unread = b""

    def type(self, keys):
        os.write(self.screen, keys.encode())

    def wait_for(self, pattern):
        while not (found := re.search(pattern.encode(), self.unread)):
            assert select.select([self.screen], [], [], PATIENCE)[0], self.unread
            self.unread += os.read(self.screen, 65536)
        self.unread = self.unread[found.end() :]
        return found

    def wait_for_prompt(self):
        """libedit shows it before it takes over the terminal, which meanwhile would swallow a Ctrl-D."""
        self.wait_for("> ")
        wait_for(lambda: not termios.tcgetattr(self.screen)[3] & termios.ICANON)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.screen)


def test_chat_edits_lines_and_ctrl_c_stops_only_the_reply(roomy, tmp_path):
    (tmp_path / "script").write_text(f"apple\0Red.\0endless\0{'On and on. ' * 10_000}\0pear\0Green.\0")
    env = environment(QUIRE_SCRIPT=str(tmp_path / "script"))
    with Terminal(SCRIPTED_BINARY, "chat", roomy, "--threads", "1", env=env) as terminal:
        terminal.wait_for_prompt()
        terminal.type("aple\x1b[D\x1b[Dp\r")
        terminal.wait_for(r"Red\.")
        first_prompt = int(terminal.wait_for(FIGURES)[2])
        terminal.wait_for_prompt()
        terminal.type("endless\r")
        terminal.wait_for("On and on")
        terminal.type("\x03")
        assert int(terminal.wait_for(r"\[stopped after \d+ " + FIGURES)[1]) >= first_prompt
        terminal.wait_for_prompt()
        terminal.type("pear\r")
        terminal.wait_for(r"Green\.")
        terminal.wait_for_prompt()
        terminal.type("\x04")
        assert terminal.process.wait(PATIENCE) == 0


def chat(model, script):
    command = [BINARY, "chat", MODELS / model, "--threads", "1", "--max-tokens", "6", "--temperature", "0"]
    result = subprocess.run(command, input=script, capture_output=True, env=environment(), timeout=PATIENCE, check=True)
    return result.stdout, result.stderr.decode()


def test_a_piped_chat_reads_a_file_as_people_save_it():
    clean, figures = chat("llama", b"Hello\nAgain\n")
    assert len(re.findall(FIGURES, figures)) == 2
    assert chat("llama", b"\xef\xbb\xbfHello\r\n\r\nAgain")[0] == clean


def test_a_chat_takes_images_and_outlives_a_bad_one():
    _, figures = chat(
        "qwen3_5_vision", f"/image absent.png\nHi\n/clear\n/image {ROOT}/tests/fixtures/sign.png\nHi".encode()
    )
    assert "absent.png" in figures
    (_, without), (_, with_image) = re.findall(FIGURES, figures)
    assert int(with_image) > int(without)


def verdicts(table):
    return dict(re.findall(rf"^({'|'.join(WAYS)}) +(\S+)", table, re.MULTILINE))


@pytest.mark.parametrize("model", ["llama", "qwen3_5_vision"])
def test_verify_finds_every_way_equal_to_cold(model):
    result = run("verify", MODELS / model, "--threads", "1")
    assert result.returncode == 0, result.stdout + result.stderr
    assert verdicts(result.stdout) == dict.fromkeys(WAYS, "identical")


def test_verify_fails_on_a_build_that_is_not_exact():
    command = [SCRIPTED_BINARY, "verify", MODELS / "llama", "--threads", "1"]
    env = environment(QUIRE_INEXACT_BATCHES="1")
    result = subprocess.run(command, capture_output=True, text=True, env=env, timeout=PATIENCE)
    assert result.returncode == 1
    assert verdicts(result.stdout)["batch"] == "DIFFERENT"
    assert verdicts(result.stdout)["thread"] == "identical"


@pytest.mark.parametrize(
    ("words", "offered"),
    [("ver", "verify"), ("serve --cache-dir-s", "--cache-dir-size"), ("serve --quantize q8", "q8_0")],
)
def test_bash_completes_commands_flags_and_values(words, offered):
    *_, before, last = ["quire", *words.split()]
    script = f"""{run("completion", "bash").stdout}
        COMP_WORDS=(quire {words}); COMP_CWORD={len(words.split())}
        _quire quire {last} {before}; echo "${{COMPREPLY[@]}}" """
    assert subprocess.check_output(["bash", "-c", script], text=True).split() == [offered]


def test_the_manual_has_every_flag():
    manual = run("manual").stdout.replace("\\-", "-")
    for command in ("serve", "chat", "generate", "verify", "plan"):
        flags = set(re.findall(r"^  (--[a-z-]+)", run(command, "--help").stdout, re.MULTILINE))
        assert flags
        assert not {flag for flag in flags if flag not in manual}


@pytest.mark.parametrize(
    "paste", ["one\rtwo\rthree\r", "\x1b[200~one\r\ntwo\rthree\x1b[201~\r"], ids=["bare", "marked"]
)
def test_pasted_lines_are_one_turn(roomy, tmp_path, paste):
    (tmp_path / "script").write_text("one<\0Apart.\0one\ntwo\nthree<\0Together.\0")
    env = environment(QUIRE_SCRIPT=str(tmp_path / "script"))
    with Terminal(SCRIPTED_BINARY, "chat", roomy, "--threads", "1", env=env) as terminal:
        terminal.wait_for_prompt()
        terminal.type(paste)
        assert terminal.wait_for(r"Apart|Together")[0] == b"Together"
