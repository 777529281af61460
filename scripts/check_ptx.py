"""Fails if nvcc gave a CUDA kernel what no emulation can show: other arithmetic than the CPU's, or slow code.

Usage: check_ptx.py FOLDER SOURCE..., where FOLDER has NAME.ptx and ptxas's report NAME.txt for each source NAME.cu.

A kernel promises the CPU's bits unless its name or its file's has the word `native`. One with the word `mma` there must
use the tensor cores.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

FUNCTION = re.compile(r"^(?:\.\w+ )*\.(entry|func)\s+(?:\([^)]*\)\s*)?([\w$]+)[^{;]*\{(.*?)^\}", re.M | re.S)
OPCODE = re.compile(r"(?:^|[{;])\s*(?:@!?%?\w+\s+)?([a-z]\w*(?:\.[\w:]+)+)", re.M)
FLOATS = {"f16", "f16x2", "bf16", "bf16x2", "f32", "f32x2", "f64"}
# ptxas may fuse or approximate these unless they say how they round.
ARITHMETIC = {"add", "sub", "mul", "mad", "fma", "div", "rcp", "sqrt"}
ROUNDINGS = {"rn", "rz", "rm", "rp"}


def has_word(word: str, *names: str) -> bool:
    return any(re.search(f"(?<![a-z]){word}(?![a-z])", name) for name in names)


def fault_of(opcode: str, is_native: bool) -> str | None:
    operation, *rest = opcode.split(".")
    modifiers = set(rest)
    if operation in {"atom", "red"} and modifiers & FLOATS:
        return "adds floats in an order that varies"
    if is_native:
        return None
    if "approx" in modifiers:
        return "approximates"
    if "ftz" in modifiers:
        return "flushes subnormals"
    if operation in ARITHMETIC and modifiers & FLOATS and not modifiers & ROUNDINGS:
        return "has no rounding mode"
    if operation == "mma" and modifiers & FLOATS:
        return "rounds as the GPU likes"
    return None


def ptx_faults(file: str, ptx: str) -> Iterator[str]:
    functions = FUNCTION.findall(re.sub(r"//.*", "", ptx))
    if not functions:
        yield "there is no kernel"
    for kind, name, body in functions:
        opcodes = sorted(set(OPCODE.findall(body)))
        for opcode in opcodes:
            if fault := fault_of(opcode, has_word("native", file, name)):
                yield f"{name}: {opcode} {fault}"
        if kind == "entry" and has_word("mma", file, name) and not any(code.startswith("mma.") for code in opcodes):
            yield f"{name}: there is no tensor-core instruction"


def report_faults(report: str) -> Iterator[str]:
    functions = report.split("Function properties for ")[1:]
    if not functions:
        yield "ptxas reports no kernel"
    for function in functions:
        name = function.split()[0]
        if spilled := sum(map(int, re.findall(r"(\d+) bytes spill stores", function))):
            yield f"{name}: {spilled} bytes of registers spill"
        # `launch` lets a kernel have all 99 KiB as dynamic memory, whose size the compiler and the emulation check.
        if static := sum(map(int, re.findall(r"(\d+) bytes smem", function))):
            yield f"{name}: {static} bytes of static shared memory take it over 99 KiB"


def faults(folder: Path, names: list[str]) -> Iterator[str]:
    for name in names:
        ptx, report = ((folder / f"{name}.{suffix}").read_text(encoding="utf-8") for suffix in ("ptx", "txt"))
        yield from (f"{name}.cu: {fault}" for fault in (*ptx_faults(name, ptx), *report_faults(report)))


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    sys.exit("\n".join(faults(Path(sys.argv[1]), [Path(source).stem for source in sys.argv[2:]])) or None)
