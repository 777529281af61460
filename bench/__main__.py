"""Measures Quire through HTTP, beside native builds of its peers, and prints each ratio beside its target."""

import argparse
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

from huggingface_hub.utils.tqdm import disable_progress_bars

from bench.contest import Contest
from bench.limits import Meter
from bench.row import Row
from bench.rows import all_rows

ROOT = Path(__file__).resolve().parent.parent


def physical_cores() -> int:
    topologies = (Path(f"/sys/devices/system/cpu/cpu{cpu}/topology") for cpu in os.sched_getaffinity(0))
    return len({(topology / "thread_siblings_list").read_text() for topology in topologies})


def report(row: Row) -> str:
    figures = row.measure()
    ratio = figures[0] / figures[1]
    sides = "".join(f"{label:>11} {figure:<8.4g}" for label, figure in zip(row.labels, figures, strict=True))
    share = row.share(figures[0]) if row.share else None
    verdict = ""
    if row.target:
        verdict = f"target {row.target!s:<16}{'met' if row.target.is_met(ratio, share) else 'MISSED':<8}"
    return f"{row.title:<52}{sides} ratio {ratio:<9.3g}{verdict}{share or ''}".rstrip()


def executable(text: str) -> Path:
    path = Path(text).expanduser().absolute()
    if not (path.is_file() and os.access(path, os.X_OK)):
        raise argparse.ArgumentTypeError(f"{path} is not a program")
    return path


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument(
        "rows", nargs="*", metavar="ROW", help="a row's name, or a part of it; all but the long by default"
    )
    parser.add_argument("--list", action="store_true", help="name the rows, and measure nothing")
    parser.add_argument("--threads", type=int, help="for all servers; the physical cores by default")
    parser.add_argument("--rounds", type=int, default=3, help="each figure is the best of this many (default 3)")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="write the scaling row's plot, as SVG")
    parser.add_argument("--peer", type=executable, metavar="PATH", help="a second llama-server, such as ik_llama.cpp's")
    parser.add_argument(
        "--peer-flags", type=shlex.split, default=[], help="flags to try it with too, as --peer-flags=-rtr"
    )
    parser.add_argument(
        "--baseline", type=executable, metavar="PATH", help="another quire, for the large-baseline rows"
    )
    parser.add_argument("--layers", type=int, help="cut the large rows' models to this many, to try those rows quickly")
    arguments = parser.parse_args()
    if arguments.layers is not None and arguments.layers < 4:
        parser.error("--layers must be at least 4: llama.cpp needs Qwen3.6's fourth, which is its first with attention")
    if arguments.peer_flags and not arguments.peer:
        parser.error("--peer-flags needs --peer")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")

    binary = ROOT / os.environ.get("QUIRE_BUILD_DIR", "build/release") / "quire"
    threads = arguments.threads or physical_cores()
    meter = Meter(binary.parent / "bench" / "limits", threads)
    contest = Contest(
        binary, threads, arguments.rounds, meter, arguments.peer, arguments.peer_flags, arguments.baseline
    )
    rows = list(all_rows(contest, arguments.plot, arguments.layers))
    for part in arguments.rows:
        if not any(part in row.name for row in rows):
            parser.error(f"no row's name holds '{part}'; the rows are {', '.join(row.name for row in rows)}")
    if arguments.rows:
        rows = [
            row
            for row in rows
            if any(row.name.startswith(part) if row.is_long else part in row.name for part in arguments.rows)
        ]
    elif not arguments.list:
        rows = [row for row in rows if not row.is_long]
    if arguments.list:
        print("\n".join(f"{row.name:<32}{row.title}" for row in rows))
        return

    disable_progress_bars()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that no server or cgroup is left behind.
    print(f"{contest.threads} threads, best of {contest.rounds}. Limits: {meter.measure()}", flush=True)
    failed = []
    for row in rows:
        try:
            print(report(row), flush=True)
        except (OSError, RuntimeError, subprocess.CalledProcessError) as error:
            print(f"{row.name}: {error}", file=sys.stderr)
            failed.append(row.name)
    if failed:
        sys.exit(f"not measured: {', '.join(failed)}")


if __name__ == "__main__":
    main()
