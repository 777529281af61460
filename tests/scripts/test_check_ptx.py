"""The check of what nvcc makes of the CUDA kernels."""

import runpy
import shutil
import subprocess
from pathlib import Path

import pytest

faults = runpy.run_path(str(Path(__file__).resolve().parents[2] / "scripts/check_ptx.py"))["faults"]

INTEGER_MMA = "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%r1}, {%r2}, {%r3}, {%r4};"
FLOAT_MMA = "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%f1}, {%r2}, {%r3}, {%f4};"


def check(folder, body="", file="rows", kernel="_Z4normv", spill=0, used=""):
    (folder / f"{file}.ptx").write_text(f".visible .entry {kernel}(\n.param .u64 p\n)\n{{\n\t{body}\n\tret;\n}}\n")
    (folder / f"{file}.txt").write_text(
        f"ptxas info    : Function properties for {kernel}\n"
        f"    0 bytes stack frame, {spill} bytes spill stores, {spill} bytes spill loads\n"
        f"ptxas info    : Used 24 registers{used}\n"
    )
    return [fault.split(": ")[-1] for fault in faults(folder, [file])]


@pytest.mark.parametrize(
    ("opcode", "fault"),
    [
        ("ex2.approx.f32", "approximates"),
        ("mul.rn.ftz.f32", "flushes subnormals"),
        ("mul.f32", "has no rounding mode"),
        ("add.f64", "has no rounding mode"),
        ("sub.f32", "has no rounding mode"),
        ("div.full.f32", "has no rounding mode"),
        (FLOAT_MMA.split()[0], "rounds as the GPU likes"),
    ],
)
def test_only_a_native_kernel_may_leave_the_cpus_arithmetic(tmp_path, opcode, fault):
    for line in (f"{opcode} %f1, %f2;", f"@!%p1 {opcode} %f1, %f2;", f"{{ .reg .b32 t; {opcode} t, %f2; }}"):
        assert check(tmp_path, line) == [f"{opcode} {fault}"]
        assert check(tmp_path, line, file="alternatives") == [f"{opcode} {fault}"]
        assert check(tmp_path, line, file="attend_native") == []
        assert check(tmp_path, line, kernel="_Z13native_attendv") == []


def test_rounded_and_integer_arithmetic_passes(tmp_path):
    assert check(tmp_path, f"mul.rn.f32 %f1, %f2, %f3;\nadd.s32 %r1, %r2, 1; // mul.f32\n{INTEGER_MMA}") == []


def test_no_kernel_may_add_floats_atomically(tmp_path):
    expected = ["atom.global.add.f32 adds floats in an order that varies"]
    assert check(tmp_path, "atom.global.add.f32 %f1, [%rd1], %f2;", file="native") == expected


def test_a_tensor_core_kernel_needs_its_instruction(tmp_path):
    assert check(tmp_path, file="product_mma") == ["there is no tensor-core instruction"]
    assert check(tmp_path, kernel="_Z10mma_kernelv") == ["there is no tensor-core instruction"]
    assert check(tmp_path, INTEGER_MMA, file="product_mma") == []
    assert check(tmp_path, kernel="_Z7summaryv") == []


def test_spills_and_static_shared_memory_fail(tmp_path):
    assert check(tmp_path, spill=8) == ["8 bytes of registers spill"]
    assert check(tmp_path, used=", 64 bytes smem") == ["64 bytes of static shared memory take it over 99 KiB"]


def test_output_that_is_not_understood_fails(tmp_path):
    for suffix in ("ptx", "txt"):
        (tmp_path / f"rows.{suffix}").write_text("something else")
    assert list(faults(tmp_path, ["rows"])) == ["rows.cu: there is no kernel", "rows.cu: ptxas reports no kernel"]


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_each_rule_fails_on_what_nvcc_really_writes(tmp_path):
    (tmp_path / "bad.cu").write_text(
        """extern "C" __global__ void __launch_bounds__(1024, 2) bad_mma(volatile float* x) {
          __shared__ volatile float shared[32];
          float held[64];
          for (int i = 0; i < 64; ++i) held[i] = x[i];
          shared[threadIdx.x] = __expf(x[0]) * x[1];
          for (int i = 0; i < 64; ++i) x[i] = held[63 - i] + shared[i % 32];
        }"""
    )
    nvcc = ["nvcc", "-arch=sm_90", "--use_fast_math"]
    subprocess.run([*nvcc, "-ptx", "bad.cu"], cwd=tmp_path, check=True)
    with (tmp_path / "bad.txt").open("w") as report:
        subprocess.run([*nvcc, "-cubin", "-Xptxas=-v", "bad.ptx"], cwd=tmp_path, stderr=report, check=True)
    found = "\n".join(faults(tmp_path, ["bad"]))
    for fault in ("approximates", "flushes subnormals", "no tensor-core", "registers spill", "over 99 KiB"):
        assert fault in found
