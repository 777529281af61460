"""Quantises a matrix with the packages that publishers use, and reads it back with the same package.

Needs torch, transformers, autoawq 0.2, auto-gptq 0.7, gptqmodel, compressed-tensors, nvidia-modelopt and mlx; install
autoawq and auto-gptq with --no-deps. Each package packs and unpacks its own tensors.
Scales are widened to f32 first, so that no weight is rounded to 16 bits.
"""

import importlib
import importlib.util
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import mlx.core as mx
import torch
from compressed_tensors import quantization as ct
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
from compressed_tensors.quantization.lifecycle.forward import dequantize
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from modelopt.torch.quantization import qtensor
from transformers.integrations.finegrained_fp8 import _dequantize_fp8_weight

Tensors = dict[str, torch.Tensor]


@dataclass
class Quantized:
    tensors: Tensors  # By what follows the module's name.
    weights: torch.Tensor  # As the package reads them.
    extras: Tensors = field(default_factory=dict)  # What it stores besides, which does not bear on the weights.


Quantizer = Callable[[torch.Tensor], Quantized]


def import_bare(package: str, **members: Any) -> None:
    """Lets a package's modules be imported without its __init__, which needs a GPU or another transformers."""
    spec = importlib.util.find_spec(package)
    assert spec, f"{package} is not installed"
    sys.modules[package] = importlib.util.module_from_spec(spec)
    vars(sys.modules[package]).update(members)


for bare in ("awq", "awq.modules.linear", "auto_gptq", "auto_gptq.nn_modules", "auto_gptq.nn_modules.qlinear"):
    import_bare(bare)
import_bare("gptqmodel", DEBUG_ON=False, DEVICE_THREAD_POOL=None)
import_bare("gptqmodel.models")


def tile_ranges(matrix: torch.Tensor, rows: int, columns: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The least and the greatest weight of each tile, stretched at random so that a wrong scale shows."""
    padded = torch.nn.functional.pad(matrix, (0, -matrix.shape[1] % columns, 0, -matrix.shape[0] % rows))
    tiles = padded.unflatten(1, (-1, columns)).unflatten(0, (-1, rows))
    low, high = tiles.amin((1, 3)).clamp(max=-1e-3), tiles.amax((1, 3)).clamp(min=1e-3)
    return low * (1 + torch.rand_like(low) / 2), high * (1 + torch.rand_like(high) / 2)


def groups_of(columns: int, size: int, order_seed: int | None) -> torch.Tensor:
    """A g_idx. Matrices with the same seed have the same order, as those that share an input do."""
    groups = torch.arange(columns, dtype=torch.int32) // size
    if order_seed is None:
        return groups
    return groups[torch.randperm(columns, generator=torch.Generator().manual_seed(order_seed))]


def on_grid(matrix: torch.Tensor, bits: int, groups: torch.Tensor, sym: bool) -> tuple[Any, torch.Tensor, torch.Tensor]:
    """What calibration hands to AWQ's and GPTQ's packers: a rounded layer, and its scales and zero points."""
    low, high = tile_ranges(matrix[:, groups.argsort(stable=True)], 1, int((groups == 0).sum()))
    top = 2**bits - 1
    scales = ((2 * torch.maximum(high, -low) if sym else high - low) / top).half().float()
    zeros = torch.full_like(scales, 2 ** (bits - 1)) if sym else (-low / scales).round().clamp(1, top)
    codes = (matrix / scales[:, groups] + zeros[:, groups]).round().clamp(0, top)
    layer = torch.nn.Linear(matrix.shape[1], matrix.shape[0], bias=False)
    layer.weight.data = (codes - zeros[:, groups]) * scales[:, groups]
    return layer, scales, zeros


def awq(group: int) -> Quantizer:
    def quantize(matrix: torch.Tensor) -> Quantized:
        size = matrix.shape[1] if group == -1 else group
        layer, scales, zeros = on_grid(matrix, 4, groups_of(matrix.shape[1], size, None), sym=False)
        packer = importlib.import_module("awq.modules.linear.gemm")
        packed = packer.WQLinear_GEMM.from_linear(layer, 4, size, scales=scales.T.contiguous(), zeros=zeros.T)
        weights = packer.dequantize_gemm(packed.qweight, packed.qzeros, packed.scales.float(), 4, size).T
        return Quantized({".qweight": packed.qweight, ".qzeros": packed.qzeros, ".scales": packed.scales}, weights)

    return quantize


def auto_gptq_layer(kind: str, bits: int, group: int, shape: torch.Size) -> Any:
    module = importlib.import_module(f"auto_gptq.nn_modules.qlinear.{kind}")
    return module.QuantLinear(bits, group, shape[1], shape[0], bias=False, weight_dtype=torch.float32)


def gptq_tensors(layer: Any) -> Tensors:
    return {".qweight": layer.qweight, ".qzeros": layer.qzeros, ".scales": layer.scales.half(), ".g_idx": layer.g_idx}


def random_words(like: torch.Tensor) -> torch.Tensor:
    return torch.randint(-(2**31), 2**31, like.shape).int()


def auto_gptq(bits: int, group: int, sym: bool = False, order_seed: int | None = None) -> Quantizer:
    def quantize(matrix: torch.Tensor) -> Quantized:
        packed = auto_gptq_layer("qlinear_cuda", bits, group, matrix.shape)
        groups = groups_of(matrix.shape[1], packed.group_size, order_seed)
        packed.pack(*on_grid(matrix, bits, groups, sym), groups)
        weights = packed(torch.eye(matrix.shape[1])).T
        return Quantized(gptq_tensors(packed), weights, {".bias": torch.zeros(len(matrix), dtype=torch.float16)})

    return quantize


def auto_gptq_with_any_zeros(bits: int, group: int) -> Quantizer:
    """A zero point of 0 is stored as all ones. Of AutoGPTQ's two readers, this is the one that takes it so."""

    def quantize(matrix: torch.Tensor) -> Quantized:
        layer = auto_gptq_layer("qlinear_cuda_old", bits, group, matrix.shape)
        layer.qweight, layer.qzeros = random_words(layer.qweight), random_words(layer.qzeros)
        layer.scales = torch.randn(layer.scales.shape).half().float()
        return Quantized(gptq_tensors(layer), layer(torch.eye(matrix.shape[1])).T)

    return quantize


def gptqmodel_with_any_zeros(bits: int, group: int, version: int) -> Quantizer:
    def quantize(matrix: torch.Tensor) -> Quantized:
        rows, columns = matrix.shape
        tools = importlib.import_module("gptqmodel.utils.model")
        layer = importlib.import_module("gptqmodel.nn_modules.qlinear.torch").TorchLinear(
            bits, group, False, True, columns, rows
        )
        layer.qweight, layer.qzeros = random_words(layer.qweight), random_words(layer.qzeros)
        layer.scales = torch.randn(layer.scales.shape).half().float()
        layer.g_idx = groups_of(columns, group, 1)
        weights = layer.dequantize_weight().T
        if version == 1:
            tools.convert_gptq_v2_to_v1_format_module(layer, SimpleNamespace(bits=bits, pack_dtype=torch.int32))
        return Quantized(gptq_tensors(layer), weights)

    return quantize


@dataclass
class Compressed:
    """A group of compressed-tensors' config, which is also its quantiser."""

    format: str
    weights: dict[str, Any]
    targets: tuple[str, ...] = ("Linear",)
    dtype: Any = torch.bfloat16
    order_seed: int | None = None

    def scheme(self) -> Any:
        arguments = ct.QuantizationArgs(**self.weights)
        return ct.QuantizationScheme(targets=list(self.targets), weights=arguments, format=self.format)

    def parameters(self, matrix: torch.Tensor) -> Tensors:
        arguments = self.scheme().weights
        by_tensor = arguments.strategy == "tensor"
        rows, columns = len(matrix) if by_tensor else 1, arguments.group_size or matrix.shape[1]
        low, high = tile_ranges(matrix, *arguments.block_structure or (rows, columns))
        whole = generate_gparam(low.min(), high.max()) if arguments.strategy == "tensor_group" else None
        scale, zero = calculate_qparams(low, high, arguments, whole)
        state = {"weight_scale": scale.to(self.dtype).float(), "weight_zero_point": zero}
        state = {name: tensor.flatten() if by_tensor else tensor for name, tensor in state.items()}
        return state if whole is None else state | {"weight_global_scale": whole}

    def __call__(self, matrix: torch.Tensor) -> Quantized:
        if self.order_seed is not None:
            return self.reordered(matrix)
        scheme = self.scheme()
        compressor = BaseCompressor.get_value_from_registry(self.format)
        state = compressor.compress({"weight": matrix, **self.parameters(matrix)}, scheme)
        if self.format == "nvfp4-pack-quantized":  # Its `decompress` computes in bf16.
            levels = unpack_fp4_from_uint8(state["weight_packed"], *matrix.shape, torch.float32)
            scale, whole = state["weight_scale"].float(), state["weight_global_scale"]
            weights = dequantize(levels, scale, args=scheme.weights, global_scale=whole)
        else:
            weights = compressor.decompress(state, scheme)["weight"].float()
        if state["weight_scale"].dtype == torch.float32:
            state["weight_scale"] = state["weight_scale"].to(self.dtype)
        return Quantized({f".{name}": tensor for name, tensor in state.items()}, weights)

    def reordered(self, matrix: torch.Tensor) -> Quantized:
        """`actorder: group`, which the package no longer has. It sorted the columns by group, and back again."""
        groups = groups_of(matrix.shape[1], self.weights["group_size"], self.order_seed)
        order = groups.argsort()
        result = Compressed(self.format, self.weights, dtype=self.dtype)(matrix[:, order])
        packing = importlib.import_module("compressed_tensors.compressors.pack_quantized.helpers")
        bits = self.weights["num_bits"]
        codes = packing.unpack_from_int32(result.tensors[".weight_packed"], bits, matrix.shape)
        stored = {".weight_packed": packing.pack_to_int32(codes[:, order.argsort()], bits), ".weight_g_idx": groups}
        return Quantized(result.tensors | stored, result.weights[:, order.argsort()])


def compressed_config(*groups: Compressed, ignore: tuple[str, ...] = ()) -> dict[str, Any]:
    schemes = {f"group_{number}": group.scheme() for number, group in enumerate(groups)}
    form = groups[0].format if len(groups) == 1 else "mixed-precision"
    config = ct.QuantizationConfig(
        config_groups=schemes, format=form, ignore=list(ignore), quantization_status="compressed"
    )
    result: dict[str, Any] = config.model_dump(mode="json")
    for group, written in zip(groups, result["config_groups"].values(), strict=True):
        if group.order_seed is not None:
            written["weights"]["actorder"] = "group"
    return result


def modelopt_nvfp4(matrix: torch.Tensor) -> Quantized:
    codes, scale, whole = qtensor.NVFP4QTensor.quantize(matrix, 16)
    weights = codes.dequantize(torch.float32, scale=scale, double_scale=whole, block_sizes={-1: 16})
    tensors = {".weight": codes._quantized_data, ".weight_scale": scale, ".weight_scale_2": whole}
    return Quantized(tensors, weights, {".input_scale": torch.rand(())})


def modelopt_fp8(axis: int | None = None) -> Quantizer:
    def quantize(matrix: torch.Tensor) -> Quantized:
        codes, scale = qtensor.FP8QTensor.quantize(matrix, axis=axis)
        tensors = {".weight": codes._quantized_data, ".weight_scale": scale.squeeze()}
        return Quantized(tensors, codes.dequantize(torch.float32, scale=scale), {".input_scale": torch.rand(())})

    return quantize


def modelopt_mxfp8(matrix: torch.Tensor) -> Quantized:
    codes, scale = qtensor.MXFP8QTensor.quantize(matrix)
    return Quantized(
        {".weight": codes._quantized_data, ".weight_scale": scale}, codes.dequantize(torch.float32, scale=scale)
    )


def transformers_fp8(block: list[int] | None, dtype: Any = torch.float32) -> Quantizer:
    def quantize(matrix: torch.Tensor) -> Quantized:
        rows, columns = block or matrix.shape
        low, high = tile_ranges(matrix, rows, columns)
        scales = (torch.maximum(high, -low) / 200).to(dtype)
        spread = scales.float().repeat_interleave(rows, 0).repeat_interleave(columns, 1)
        codes = (matrix / spread[: matrix.shape[0], : matrix.shape[1]]).to(torch.float8_e4m3fn)
        tensors = {".weight": codes, ".weight_scale_inv": scales if block else scales.squeeze()}
        extras = {} if block else {".activation_scale": torch.rand(()).to(dtype)}
        return Quantized(tensors, _dequantize_fp8_weight(codes, scales, block, torch.float32), extras)

    return quantize


def mlx_microscaled(mode: str) -> Quantizer:
    def quantize(matrix: torch.Tensor) -> Quantized:
        codes, scales = mx.quantize(mx.array(matrix.tolist()), mode=mode)
        tensors = {
            ".weight": torch.tensor(codes.tolist(), dtype=torch.uint32),
            ".scales": torch.tensor(scales.tolist(), dtype=torch.uint8),
        }
        return Quantized(tensors, torch.tensor(mx.dequantize(codes, scales, mode=mode, dtype=mx.float32).tolist()))

    return quantize
