"""Measures Quire through HTTP, beside a native build of llama.cpp, and prints each ratio beside its target."""

import argparse
import os
import sys
from pathlib import Path

from huggingface_hub.utils.tqdm import disable_progress_bars

from bench.rows import Bench, Row, all_rows

ROOT = Path(__file__).resolve().parent.parent


def physical_cores() -> int:
    topologies = (Path(f"/sys/devices/system/cpu/cpu{cpu}/topology") for cpu in os.sched_getaffinity(0))
    return len({(topology / "thread_siblings_list").read_text() for topology in topologies})


def report(row: Row) -> str:
    figures = row.measure()
    ratio = figures[0] / figures[1]
    sides = "".join(f"{label:>11} {figure:<8.4g}" for label, figure in zip(row.labels, figures, strict=True))
    verdict = "met" if row.target.is_met(ratio) else "MISSED"
    return f"{row.title:<44}{sides} ratio {ratio:<7.2f} target {row.target!s:<7}{verdict}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help="a row's name, or a part of it; all by default")
    parser.add_argument("--list", action="store_true", help="name the rows, and measure nothing")
    parser.add_argument("--threads", type=int, help="for both servers; the physical cores by default")
    parser.add_argument("--rounds", type=int, default=3, help="each figure is the best of this many (default 3)")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")

    binary = ROOT / os.environ.get("QUIRE_BUILD_DIR", "build/release") / "quire"
    bench = Bench(binary, arguments.threads or physical_cores(), arguments.rounds)
    rows = all_rows(bench)
    for part in arguments.rows:
        if not any(part in row.name for row in rows):
            parser.error(f"no row's name holds '{part}'; the rows are {', '.join(row.name for row in rows)}")
    rows = [row for row in rows if not arguments.rows or any(part in row.name for part in arguments.rows)]
    if arguments.list:
        print("\n".join(f"{row.name:<24}{row.title}" for row in rows))
        return

    disable_progress_bars()
    print(f"{bench.threads} threads, best of {bench.rounds}", flush=True)
    for row in rows:
        try:
            print(report(row), flush=True)
        except (OSError, RuntimeError) as error:
            sys.exit(f"{row.name}: {error}")


if __name__ == "__main__":
    main()
