"""Writes tests/fixtures/weight_formats.bin: random bytes in each quantised format, and what its own tools make of them.

Needs gguf, mlx and torch. Each case is a line of text (the format, the type of its scales, rows, columns, a tile's rows
and columns, and the sizes of its codes, scales and offsets), then those three, then the weights as f32.
"""

import itertools
import random
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import gguf
import mlx.core as mx
import torch

OUT = Path(__file__).parent.parent / "tests" / "fixtures" / "weight_formats.bin"
GGUF_TYPES = "Q8_0 Q4_0 Q4_1 Q5_0 Q5_1 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS MXFP4 NVFP4"
CODEBOOK_TYPES = "IQ1_S IQ1_M IQ2_XXS IQ2_XS IQ2_S IQ3_XXS IQ3_S"
FLOATS = {"f32": "float32", "f16": "float16", "bf16": "bfloat16"}


@dataclass
class Case:
    name: str
    weights: list[list[float]]
    codes: bytes
    scales: bytes = b""
    offsets: bytes = b""
    scale_type: str = "f32"
    tile: tuple[int, int] = (1, 32)

    def encode(self) -> bytes:
        stored = [self.codes, self.scales, self.offsets]
        fields = [self.name, self.scale_type, len(self.weights), len(self.weights[0]), *self.tile, *map(len, stored)]
        rows = [struct.pack(f"<{len(row)}f", *row) for row in self.weights]
        return b"".join([" ".join(map(str, fields)).encode(), b"\n", *stored, *rows])


def gguf_cases(rng: random.Random) -> Iterator[Case]:
    for name in [*GGUF_TYPES.split(), *CODEBOOK_TYPES.split()]:
        kind = gguf.GGMLQuantizationType[name]
        columns, size = gguf.GGML_QUANT_SIZES[kind]
        blocks: list[bytes] = []
        weights: list[float] = []
        while len(weights) < 1024:
            block = rng.randbytes(size)
            values = gguf.dequantize(torch.tensor(list(block), dtype=torch.uint8).numpy(), kind).tolist()
            if name == "NVFP4" and 0xFF in block[:4]:  # No writer gives this scale, which is no e4m3.
                continue
            if all(abs(value) < 1e38 for value in values):  # Random bytes can spell an infinite scale.
                blocks.append(block)
                weights += values[:columns]
        yield Case(
            ("gguf_" if name.endswith("FP4") else "") + name.lower(), [weights[:512], weights[512:]], b"".join(blocks)
        )


def mlx_cases(rng: random.Random) -> Iterator[Case]:
    def words(codes: bytes) -> mx.array:
        return mx.array(list(codes), mx.uint8).view(mx.uint32).reshape(2, -1)

    for bits, group, (scale_type, dtype) in itertools.product((2, 3, 4, 5, 6, 8), (32, 64, 128), FLOATS.items()):
        codes = rng.randbytes(2 * 256 * bits // 8)
        grids = [mx.array([rng.gauss(0, 1) for _ in range(512 // group)]).astype(getattr(mx, dtype)) for _ in range(2)]
        # MLX computes in the type of the scales. Widened, they give the weights before any rounding to 16 bits.
        widened = [grid.astype(mx.float32).reshape(2, -1) for grid in grids]
        weights = mx.dequantize(words(codes), *widened, group_size=group, bits=bits).tolist()
        scales, offsets = (bytes(grid.view(mx.uint8).tolist()) for grid in grids)
        yield Case(f"mlx{bits}", weights, codes, scales, offsets, scale_type, (1, group))

    codes = rng.randbytes(256)
    exponents = [0, 1, 2, 252, *(rng.randrange(100, 140) for _ in range(12))]
    grid = mx.array(exponents, mx.uint8).reshape(2, -1)
    weights = mx.dequantize(words(codes), grid, mode="mxfp4", dtype=mx.float32).tolist()
    yield Case("mxfp4", weights, codes, bytes(exponents))


def fp8_cases(rng: random.Random) -> Iterator[Case]:
    rows, columns, tile = 5, 200, (2, 128)
    for scale_type, dtype in FLOATS.items():
        codes = [at % 256 for at in range(rows * columns)]
        rng.shuffle(codes)
        scales = torch.tensor([rng.random() for _ in range(6)]).to(getattr(torch, dtype))
        spread = scales.float().reshape(3, 2).repeat_interleave(tile[0], 0).repeat_interleave(tile[1], 1)
        values = torch.tensor(codes, dtype=torch.uint8).view(torch.float8_e4m3fn).float().reshape(rows, columns)
        weights = (values * spread[:rows, :columns]).tolist()
        yield Case("fp8", weights, bytes(codes), bytes(scales.view(torch.uint8).tolist()), b"", scale_type, tile)


def main() -> None:
    rng = random.Random(1)
    OUT.write_bytes(b"".join(case.encode() for case in [*gguf_cases(rng), *mlx_cases(rng), *fp8_cases(rng)]))


if __name__ == "__main__":
    main()
