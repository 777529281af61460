"""Installs Quire with pip, in new environments outside the checkout."""

import os
import re
import subprocess
import sys

import pytest

from harness import HELLO, MODELS, ROOT, Server

SYSTEM_LIBRARIES = re.compile(r"linux-vdso|ld-linux|lib(c|m|z|dl|rt|pthread|resolv|gcc_s|stdc\+\+)\.so")


def install(folder, source):
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([folder / "bin/pip", "install", "--quiet", source, "openai"], check=True)
    return folder


def check_installed(folder):
    """With nothing on the PATH, so with no build tools."""
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | {"PATH": str(folder / "bin")}
    (example,) = re.findall(r"```python\n(from quire .*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    ran = subprocess.run(["python", "-c", example], cwd=folder, env=env, capture_output=True, text=True)
    assert ran.returncode == 0 and ran.stdout.strip(), ran.stderr
    with Server(MODELS / "llama", program=(folder / "bin/quire",), env=env) as server:
        assert server.openai.chat.completions.create(model="any", messages=HELLO, max_tokens=2).usage.prompt_tokens
        assert server.http.get("/page/lib/katex.min.js").status_code == 200


@pytest.fixture(scope="module")
def from_wheel(tmp_path_factory):
    (wheel,) = (ROOT / "build/dist").glob("*.whl")
    return install(tmp_path_factory.mktemp("wheel"), wheel)


def test_the_wheel_runs_the_readmes_example_and_the_server(from_wheel):
    check_installed(from_wheel)


def test_the_wheel_brings_its_own_libraries_and_its_types(from_wheel):
    (package,) = from_wheel.glob("lib/python*/site-packages/quire")
    assert (package / "py.typed").exists()
    for program in ("libquire.so", "bin/quire"):
        lines = subprocess.run(["ldd", package / program], capture_output=True, text=True, check=True).stdout
        foreign = [line for line in lines.splitlines() if str(from_wheel) not in line]
        assert [line for line in foreign if not SYSTEM_LIBRARIES.search(line)] == []


def test_a_git_url_compiles_and_works(tmp_path):
    check_installed(install(tmp_path, f"git+{ROOT.as_uri()}"))
