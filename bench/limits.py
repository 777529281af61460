"""The least time in which this machine could do some work, from its measured limits and a model's shapes."""

import functools
import json
import math
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from gguf import GGUFReader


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


@functools.cache
def measure_machine(threads: int) -> Machine:
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / "limits"
        source = Path(__file__).with_suffix(".cpp")
        subprocess.run(["c++", "-std=c++20", "-O2", "-march=native", source, "-o", program], check=True)
        return Machine(**json.loads(subprocess.check_output([program, str(threads)])))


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

    def share_of(self, seconds: float) -> str:
        return f"{self.seconds / seconds:.0%} of {'bandwidth' if self.bandwidth > self.arithmetic else 'arithmetic'}"


class Model:
    """Only the matrices and attention count, with 16-bit KV; all else is taken to be free."""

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

        # Each key costs a product with the query and one with the value.
        widths = [(name.split(".")[2], tensor.shape) for name, tensor in tensors.items() if name.startswith("blk.")]
        self.key_multiplications = sum(2 * int(shape[0]) for kind, shape in widths if kind == "attn_output")
        self.key_bytes = sum(4 * int(shape[1]) for kind, shape in widths if kind == "attn_k")

    def step(self, rows: int, outputs: int, keys_seen: float, keys_read: float) -> Floor:
        read = self.output.n_bytes + keys_read * self.key_bytes
        seconds = outputs * self.output.n_elements / self.machine.multiplications(self.output.tensor_type.name)
        seconds += keys_seen * self.key_multiplications / self.machine.floats
        for tensor in self.layers:
            share = self.expert_share if "_exps" in tensor.name else 1
            read += tensor.n_bytes * (1 - math.pow(1 - share, rows))
            seconds += rows * share * tensor.n_elements / self.machine.multiplications(tensor.tensor_type.name)
        reading = read / self.machine.read
        return Floor(bandwidth=reading) if reading > seconds else Floor(arithmetic=seconds)

    def prefill(self, length: int, prompts: int = 1) -> Floor:
        return self.step(prompts * length, prompts, prompts * length * length / 2, 0)

    def decode(self, length: int, tokens: int, streams: int = 1, shared: int = 0) -> Floor:
        """The steps after the first token. `shared` tokens of the prompts are read once for all streams."""
        keys = length + tokens / 2
        step = self.step(streams, streams, streams * keys, shared + streams * (keys - shared))
        return Floor(step.bandwidth * (tokens - 1), step.arithmetic * (tokens - 1))
