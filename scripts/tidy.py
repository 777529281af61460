"""Runs clang-tidy on many files at once, skipping each whose inputs have all passed together before.

A file's inputs are its compile commands, the content of every file that it includes, the checks and clang-tidy's
version. Passes are kept outside the checkout and do not depend on its path, so all checkouts share them.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build" / "release"
DATABASE = ROOT / "build" / "lint" / "compile_commands.json"
PASSES = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "quire" / "clang-tidy"
TIDY = ["clang-tidy-22", "--quiet", "-p", str(DATABASE.parent)]

Commands = dict[Path, list[list[str]]]


def sources_of(unit: Path) -> list[Path]:
    """The files that one of CMake's unity files includes. Any other file stands for itself."""
    if unit.parent.name != "Unity":
        return [unit]
    return [Path(name).resolve() for name in re.findall(r'#include "(.*)"', unit.read_text())]


def compile_commands(files: list[Path]) -> Commands:
    """The build's commands that cover these files, with GCC's warnings off. One that it leaves out gets a plain one."""
    commands: Commands = {}
    left_out = set(files)
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        unit = Path(entry["file"]).resolve()
        if covered := set(sources_of(unit)).intersection(files):
            left_out -= covered
            words = [word for word in shlex.split(entry["command"]) if not word.startswith("-W")]
            commands.setdefault(unit, []).append(words)
    plain = [
        "/usr/bin/c++",
        "-std=c++20",
        "-march=native",
        f"-I{ROOT}/src",
        f"-I{ROOT}/include",
        f"-I{ROOT}/tests",
        "-c",
    ]
    return commands | {file: [[*plain, str(file)]] for file in sorted(left_out)}


def write_database(commands: Commands) -> None:
    entries = [
        {"directory": str(BUILD), "file": str(file), "arguments": arguments}
        for file in commands
        for arguments in commands[file]
    ]
    DATABASE.parent.mkdir(parents=True, exist_ok=True)
    DATABASE.write_text(json.dumps(entries))


def included_files(jobs: int) -> dict[Path, set[Path]]:
    """What each file reads. One that cannot be preprocessed is left out, and so is always checked."""
    scan = ["clang-scan-deps-22", f"-compilation-database={DATABASE}", "-format=experimental-full", "-j", str(jobs)]
    output = subprocess.run(scan, stdout=subprocess.PIPE, text=True, check=False).stdout
    included: dict[Path, set[Path]] = {}
    for unit in json.loads(output)["translation-units"]:
        for command in unit["commands"]:
            included.setdefault(Path(command["input-file"]), set()).update(map(Path, command["file-deps"]))
    return included


@functools.cache
def digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes().replace(bytes(ROOT), b"")).hexdigest()


def pass_marker(file: Path, commands: list[list[str]], included: set[Path], version: str) -> Path:
    configs = [config for folder in file.parents if (config := folder / ".clang-tidy").exists()]
    contents = sorted(f"{path} {digest(path)}".replace(str(ROOT), "") for path in [*included, *configs])
    inputs = json.dumps([version, TIDY, commands, contents], ensure_ascii=False).replace(str(ROOT), "")
    return PASSES / hashlib.sha256(inputs.encode()).hexdigest()


def tidy(file: Path, marker: Path | None) -> bool:
    result = subprocess.run([*TIDY, str(file)], capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout + result.stderr, flush=True)
    elif marker:
        marker.touch()
    return result.returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("files", type=Path, nargs="+")
    arguments = parser.parse_args()

    commands = compile_commands([file.resolve() for file in arguments.files])
    write_database(commands)
    included = included_files(arguments.jobs)
    version = subprocess.check_output([TIDY[0], "--version"], text=True).partition("Host CPU")[0]
    markers = {file: pass_marker(file, commands[file], included[file], version) for file in included}
    stale = [file for file in commands if file not in markers or not markers[file].exists()]
    stale.sort(key=lambda file: -len(included.get(file, ())))  # The slowest start first, so that no core ends idle.

    print(f"clang-tidy: {len(stale)} of {len(commands)} units to check", flush=True)
    PASSES.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        failures = list(pool.map(tidy, stale, map(markers.get, stale))).count(False)
    sys.exit(f"clang-tidy: {failures} units failed" if failures else None)


if __name__ == "__main__":
    main()
