"""The least time in which this machine could do some work, from its measured limits and a model's shapes."""

import json
import math
import os
import subprocess
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gguf import GGUFReader

# For QUIRE_CPU_KERNELS: the limits are those of the instructions that Quire may use.
COMPILER_FLAGS = {
    "avx2": ["-march=x86-64-v3"],
    "avxvnni": ["-march=x86-64-v3", "-mavxvnni"],
    "avx512bw": ["-march=x86-64-v4"],
}


@dataclass(frozen=True)
class Machine:
    """For each second: bytes read, and multiplications by weights that are floats, bytes or narrower."""

    read: float
    floats: float
    bytes: float
    nibbles: float

    def __str__(self) -> str:
        products = f"{self.floats / 1e9:.0f} in fp32, {self.bytes / 1e9:.0f} by 8-bit and {self.nibbles / 1e9:.0f}"
        return f"{self.read / 1e9:.1f} GB/s read; billions of multiplications a second: {products} by 4-bit weights"

    def multiplications(self, tensor_type: str) -> float:
        return {"F32": self.floats, "F16": self.floats, "BF16": self.floats, "Q8_0": self.bytes}.get(
            tensor_type, self.nibbles
        )


class Meter:
    """A shared machine's limits change from minute to minute. Each is taken to be the highest that was seen."""

    def __init__(self, program: Path, threads: int) -> None:
        self._program, self._threads = program, threads
        self._readings: list[dict[str, float]] = []

    @cached_property
    def _command(self) -> list[str]:
        flags = COMPILER_FLAGS.get(os.environ.get("QUIRE_CPU_KERNELS", ""), ["-march=native"])
        source = Path(__file__).with_suffix(".cpp")
        subprocess.run(["c++", "-std=c++20", "-O2", *flags, source, "-o", self._program], check=True)
        return [str(self._program), str(self._threads)]

    def restart(self) -> None:
        self._readings.clear()

    def measure(self) -> Machine:
        """The limits since the last restart, with one more reading."""
        self._readings.append(json.loads(subprocess.check_output(self._command)))
        return Machine(**{name: max(each[name] for each in self._readings) for name in self._readings[0]})


@dataclass(frozen=True)
class Share:
    part: float
    limit: str

    def __str__(self) -> str:
        return f"{self.part:.0%} of {self.limit}"


@dataclass(frozen=True)
class Floor:
    """Seconds of reading and of arithmetic. A step can do both at once, so it takes at least the larger."""

    bandwidth: float = 0
    arithmetic: float = 0

    def __add__(self, other: "Floor") -> "Floor":
        return Floor(self.bandwidth + other.bandwidth, self.arithmetic + other.arithmetic)

    @property
    def seconds(self) -> float:
        return self.bandwidth + self.arithmetic

    def share_of(self, seconds: float) -> Share:
        return Share(self.seconds / seconds, "bandwidth" if self.bandwidth > self.arithmetic else "arithmetic")


@dataclass(frozen=True)
class Attention:
    """A layer's costs for each key."""

    multiplications: int
    bytes: int
    window: float


class Model:
    """Only the matrices and attention count, with 16-bit KV; all else is taken to be free. After the last layer's
    attention, only the rows that need logits count."""

    def __init__(self, file: Path, machine: Machine) -> None:
        reader = GGUFReader(file)
        architecture = reader.fields["general.architecture"].contents()

        def value(name: str, default: int = 0) -> int:
            field = reader.fields.get(f"{architecture}.{name}")
            return int(field.contents()) if field else default

        self.machine = machine
        self.expert_share = value("expert_used_count", 1) / value("expert_count", 1)
        tensors = {tensor.name: tensor for tensor in reader.tensors if len(tensor.shape) > 1}
        self.output = tensors.get("output.weight") or tensors["token_embd.weight"]
        self.layers = [tensor for name, tensor in tensors.items() if name.startswith("blk.")]

        last = f"blk.{value('block_count') - 1}."
        self.after_attention = (f"{last}ffn_", f"{last}attn_output")

        # Each key costs a product with the query and one with the value. GPT-OSS has a window in every other layer.
        window = value("attention.sliding_window")
        self.attention = [
            Attention(
                multiplications=2 * int(tensors[f"blk.{layer}.attn_output.weight"].shape[0]),
                bytes=4 * int(tensors[f"blk.{layer}.attn_k.weight"].shape[1]),
                window=window if window and layer % 2 == 0 else math.inf,
            )
            for layer in range(value("block_count"))
            if f"blk.{layer}.attn_k.weight" in tensors
        ]

    def step(self, rows: int, outputs: int, keys: float, keys_read: float) -> Floor:
        """Each row sees `keys` on average."""
        read = self.output.n_bytes + keys_read * sum(layer.bytes for layer in self.attention)
        seconds = outputs * self.output.n_elements / self.machine.multiplications(self.output.tensor_type.name)
        for layer in self.attention:
            seconds += rows * min(keys, layer.window) * layer.multiplications / self.machine.floats
        for tensor in self.layers:
            share = self.expert_share if "_exps" in tensor.name else 1
            own_rows = outputs if tensor.name.startswith(self.after_attention) else rows
            read += tensor.n_bytes * (1 - math.pow(1 - share, own_rows))
            seconds += own_rows * share * tensor.n_elements / self.machine.multiplications(tensor.tensor_type.name)
        reading = read / self.machine.read
        return Floor(bandwidth=reading) if reading > seconds else Floor(arithmetic=seconds)

    def prefill(self, length: int, prompts: int = 1) -> Floor:
        return self.step(prompts * length, prompts, length / 2, 0)

    def decode(self, length: int, tokens: int, streams: int = 1, shared: int = 0) -> Floor:
        """The steps after the first token. `shared` tokens of the prompts are read once for all streams."""
        keys = length + tokens / 2
        step = self.step(streams, streams, keys, shared + streams * (keys - shared))
        return Floor(step.bandwidth * (tokens - 1), step.arithmetic * (tokens - 1))
