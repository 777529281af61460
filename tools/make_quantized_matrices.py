"""Writes tests/fixtures/quantized/matrices: a small module in each layout of each method, and a checksum of the weights
that the method's own package reads from it. See quantizers.py for what it needs.
"""

import itertools
import json
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from safetensors.torch import save_file

import quantizers as q
from reference import FIXTURES

FOLDER = FIXTURES / "quantized" / "matrices"


@dataclass
class Case:
    name: str
    format: str  # That which Quire must keep it in.
    config: dict[str, Any]
    quantize: q.Quantizer
    shape: tuple[int, int] = (32, 128)
    count: int = 1
    transposed: bool = False


def integer_format(bits: int, sym: bool) -> str:
    return f"int{bits}" if sym and bits in (4, 8) else f"uint{bits}"


def awq_cases() -> Iterator[Case]:
    for group in (32, 128, -1):
        config = {"quant_method": "awq", "bits": 4, "group_size": group, "version": "GEMM", "zero_point": True}
        yield Case(f"awq_by_{group}", "uint4", config, q.awq(group), (32, 96 if group == -1 else 256))


def gptq_cases() -> Iterator[Case]:
    def config(bits: int, group: int, sym: bool = False, **more: Any) -> dict[str, Any]:
        return {"quant_method": "gptq", "bits": bits, "group_size": group, "sym": sym, **more}

    for bits, sym in itertools.product((2, 3, 4, 8), (False, True)):
        # The last group is partial.
        quantize = q.auto_gptq(bits, 64, sym, order_seed=None if sym else 1)
        yield Case(f"gptq_{bits}_sym_{sym}", integer_format(bits, sym), config(bits, 64, sym), quantize, (64, 160))
    yield Case("gptq_by_row", "int4", config(4, -1, True), q.auto_gptq(4, -1, True), (32, 96))
    yield Case("gptq_wrongly_called_symmetric", "uint4", config(4, 32, True), q.auto_gptq(4, 32))
    yield Case("gptq_unlike_its_config", "uint8", config(4, 128), q.auto_gptq(8, 32))
    for bits in (2, 4):
        yield Case(f"gptq_{bits}_any_zeros", f"uint{bits}", config(bits, 32), q.auto_gptq_with_any_zeros(bits, 32))
    for bits, version in itertools.product((2, 3, 4, 8), (1, 2)):
        more: dict[str, Any] = {
            "checkpoint_format": "gptq_v2" if version == 2 else "gptq",
            "meta": {"quantizer": ["gptqmodel:7"]},
        }
        quantize = q.gptqmodel_with_any_zeros(bits, 32, version)
        yield Case(f"gptqmodel_{bits}_v{version}", f"uint{bits}", config(bits, 32, **more), quantize)


def compressed_cases() -> Iterator[Case]:
    def case(name: str, form: str, group: q.Compressed, shape: tuple[int, int] = (12, 128), count: int = 1) -> Case:
        return Case(f"compressed_{name}", form, q.compressed_config(group), group, shape, count)

    for bits, sym in itertools.product((2, 3, 4, 8), (False, True)):
        group = q.Compressed("pack-quantized", {"num_bits": bits, "symmetric": sym, "group_size": 32})
        yield case(f"packed_{bits}_sym_{sym}", integer_format(bits, sym), group, (32 if bits == 3 else 12, 128))
    for form, strategy, sym in itertools.product(("pack", "int"), ("channel", "tensor"), (False, True)):
        bits = 4 if form == "pack" else 8
        weights = {"num_bits": bits, "symmetric": sym, "strategy": strategy}
        group = q.Compressed(f"{form}-quantized", weights, dtype=torch.float32)
        yield case(f"{form}_by_{strategy}_sym_{sym}", integer_format(bits, sym), group, (12, 75))
    by_group = {"num_bits": 4, "symmetric": False, "group_size": 32}
    yield case("actorder", "uint4", q.Compressed("pack-quantized", by_group, dtype=torch.float16, order_seed=1))
    yield case("stacked", "uint4", q.Compressed("pack-quantized", by_group), count=3)
    yield case("nibbles_in_bytes", "int8", q.Compressed("int-quantized", by_group | {"symmetric": True}))
    for strategy in ("tensor", "channel", "block"):
        weights = {"type": "float", "strategy": strategy, "block_structure": [8, 32] if strategy == "block" else None}
        yield case(f"fp8_by_{strategy}", "fp8", q.Compressed("float-quantized", weights), (12, 75))
    nvfp4 = {"num_bits": 4, "type": "float", "strategy": "tensor_group", "group_size": 16}
    nvfp4 |= {"scale_dtype": torch.float8_e4m3fn}
    yield case("nvfp4", "nvfp4", q.Compressed("nvfp4-pack-quantized", nvfp4), (12, 304))
    microscaled = {"type": "float", "group_size": 32, "scale_dtype": torch.uint8}
    yield case("mxfp4", "mxfp4", q.Compressed("mxfp4-pack-quantized", microscaled | {"num_bits": 4}))
    yield case("mxfp8", "fp8", q.Compressed("mxfp8-quantized", microscaled))


def float_cases() -> Iterator[Case]:
    def modelopt(algorithm: str) -> dict[str, Any]:
        return {"quant_method": "modelopt", "quant_algo": algorithm}

    yield Case("modelopt_nvfp4", "nvfp4", modelopt("NVFP4"), q.modelopt_nvfp4, (12, 304))
    yield Case("modelopt_nvfp4_stacked", "nvfp4", modelopt("NVFP4"), q.modelopt_nvfp4, (12, 48), count=3)
    yield Case("modelopt_fp8", "fp8", modelopt("FP8"), q.modelopt_fp8(), (12, 75))
    yield Case("modelopt_fp8_by_row", "fp8", modelopt("FP8_PER_CHANNEL_PER_TOKEN"), q.modelopt_fp8(0), (12, 75))
    yield Case("modelopt_mxfp8", "fp8", modelopt("MXFP8"), q.modelopt_mxfp8, (12, 128))
    yield Case("fbgemm", "fp8", {"quant_method": "fbgemm_fp8"}, q.modelopt_fp8(0), (12, 75))
    static = {"quant_method": "fp8", "activation_scheme": "static", "weight_block_size": None}
    yield Case("fp8_static", "fp8", static, q.transformers_fp8(None, torch.bfloat16), (12, 75))
    yield Case("fp8_static_stacked", "fp8", static, q.transformers_fp8(None), (12, 40), count=3)
    blocks = {"quant_method": "fp8", "weight_block_size": [32, 32]}
    yield Case("fp8_stacked", "fp8", blocks, q.transformers_fp8([32, 32]), (40, 72), count=2)
    yield Case("fp8_transposed", "fp8", blocks, q.transformers_fp8([32, 32]), (40, 72), count=2, transposed=True)
    yield Case("fp8_exponents", "fp8", blocks, q.transformers_fp8([32, 32], torch.float8_e8m0fnu), (40, 72))
    yield Case("mlx_nvfp4", "nvfp4", {"bits": 4, "mode": "nvfp4"}, q.mlx_microscaled("nvfp4"), (12, 128))
    yield Case("mlx_mxfp8", "fp8", {"bits": 8, "mode": "mxfp8"}, q.mlx_microscaled("mxfp8"), (12, 128))


def make(case: Case, tensors: q.Tensors) -> dict[str, Any]:
    torch.manual_seed(zlib.crc32(case.name.encode()))
    matrices = [torch.randn(case.shape) for _ in range(case.count)]
    parts = [case.quantize(matrix) for matrix in matrices]
    weights = torch.stack([part.weights for part in parts])
    assert weights.dtype == torch.float32 and weights.isfinite().all(), case.name
    if "any_zeros" not in case.name and "gptqmodel" not in case.name:
        assert (weights - torch.stack(matrices)).std() < 0.8, f"{case.name} was not packed as its package means it"
    for ending in parts[0].tensors | parts[0].extras:
        each = [(part.tensors | part.extras)[ending] for part in parts]
        stored = torch.stack(each) if case.count > 1 else each[0]
        tensors[case.name + ending] = (stored.mT if case.transposed else stored).contiguous().clone()
    fields = {"name": case.name, "format": case.format, "count": case.count, "shape": case.shape}
    checksum = zlib.crc32((weights + 0.0).contiguous().numpy().tobytes())  # Adding 0 takes the sign off a zero.
    return fields | {"transposed": case.transposed, "crc32": checksum, "config": case.config}


def main() -> None:
    tensors: q.Tensors = {}
    cases = [make(case, tensors) for case in [*awq_cases(), *gptq_cases(), *compressed_cases(), *float_cases()]]
    FOLDER.mkdir(parents=True, exist_ok=True)
    save_file(tensors, FOLDER / "model.safetensors")
    (FOLDER / "cases.json").write_text("[\n" + ",\n".join(map(json.dumps, cases)) + "\n]\n")


if __name__ == "__main__":
    with torch.no_grad():
        main()
