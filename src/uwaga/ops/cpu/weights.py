"""A network's weights as the kernels hold them. Room is set aside while a tape is built, and filled by `load`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor, nn

from uwaga.config import Precision
from uwaga.ops.cpu.launch import Launch
from uwaga.ops.cpu.layout import BFLOAT16, BLOCK, Norm, Panels, round_up
from uwaga.ops.cpu.memory import APART, Arena, Array, absent
from uwaga.ops.cpu.target import LANES, PANEL, TARGET
from uwaga.ops.cpu.threads import Tape
from uwaga.ops.low_rank import Bank
from uwaga.ops.runner import Weights
from uwaga.progress import progress

WEIGHT_TYPES: dict[Precision, DTypeLike] = {
    "float32": np.float32,
    "bfloat16": BFLOAT16,
    "int8": np.int8 if TARGET.isa == "portable" else np.uint8,  # x86 multiplies unsigned bytes by signed ones
}
CACHE_TYPES: dict[Precision, DTypeLike] = {"float32": np.float32, "bfloat16": BFLOAT16, "int8": BFLOAT16}


@dataclass
class Packed:
    panels: Panels
    width: int
    rows: int  # in each run
    runs: int
    smoothing: Array = field(default_factory=absent)  # what each column was multiplied by
    power: float = 1.0
    smoothed: Norm | None = None  # the norm before it, whose output is divided by the same

    def run(self, index: int) -> Panels:
        data, scales = (np.split(each, self.runs)[index] for each in self.panels[:2])
        return self.panels._replace(data=data, scales=scales)


class PackedBank(NamedTuple):
    down: Packed
    up: Packed
    ranks: Array
    spans: Array

    def measure(self) -> None:
        """Finds the inputs that each panel of `up` uses: those of its own slices, if its adapter has any here."""
        data = self.up.panels.data
        used, per_word = data.view(np.uint32).reshape(len(data), -1, PANEL).any(2), 4 // data.itemsize
        starts, ends = used.argmax(1), (used.shape[1] - used[:, ::-1].argmax(1)) * used.any(1)
        self.spans[:] = np.stack([starts, ends - starts], 1) * per_word
        self.ranks[:] = ends.reshape(len(self.ranks), -1).max(1) * per_word


class PackedWeights:
    def __init__(self, network: nn.Module, arena: Arena, threads: int) -> None:
        self._names: dict[Tensor, str] = {parameter: name for name, parameter in network.named_parameters()}
        self._arena, self._threads = arena, threads
        self._vectors: dict[
            tuple[str, int, int], tuple[Array, Callable[[Array], Array]]
        ] = {}  # with how each is laid out
        self._matrices: dict[tuple[str, ...], Packed] = {}  # by the names of those that it holds
        self._terms: list[tuple[Array, Callable[..., Tensor], list[str]]] = []
        self._banks: dict[Bank, PackedBank] = {}

    @property
    def bytes(self) -> int:
        matrices = sum(each.panels.data.nbytes + each.panels.scales.nbytes for each in self._matrices.values())
        arrays = [each[0] for each in self._vectors.values()] + [each[0] for each in self._terms]
        return int(matrices) + sum(array.nbytes for array in arrays)

    def vector(self, parameter: Tensor | None, gated: int = 0, for_matrix: Tensor | None = None) -> Array:
        """float32, padded with zeros to whole blocks. A gated product's bias is in the order of its panels.

        A smoothed matrix gets a copy of its own, which loading changes.
        """
        if parameter is None:
            return absent()
        if (key := (self._names[parameter], gated, id(for_matrix))) not in self._vectors:
            array = self._arena.zeros(np.float32, round_up(parameter.numel() + 2 * LANES * bool(gated), BLOCK))
            self._vectors[key] = array, _interleave_gates if gated else np.ravel
        return self._vectors[key][0]

    def table(self, parameter: Tensor) -> Array:
        """float32 rows, for a small table that is only looked up."""
        return self.vector(parameter)[: parameter.numel()].reshape(parameter.shape)

    def biases(self, table: Tensor, buckets: Array) -> Array:
        """[heads, buckets]: the table's row for each bucket in turn, so that a kernel looks none up. -1 hides a key."""
        if (key := (self._names[table], 0, 0)) not in self._vectors:
            array = self._arena.zeros(np.float32, table.shape[1] * len(buckets))
            self._vectors[key] = array, lambda rows: np.where(buckets < 0, -np.inf, rows.T[:, buckets]).ravel()
        return self._vectors[key][0].reshape(table.shape[1], -1)

    def terms(self, function: Callable[..., Tensor], parameters: Sequence[Tensor]) -> Array:
        """A function of some small parameters, in float32."""
        shape = function(*(torch.zeros(each.shape, device="cpu") for each in parameters)).shape
        self._terms.append((self._arena.zeros(np.float32, *shape), function, [self._names[p] for p in parameters]))
        return self._terms[-1][0]

    def matrix(self, parameter: Tensor, precision: Precision, gated: int = 0) -> Packed:
        """Held once, however many ops read it."""
        return self.bank([parameter], precision, gated)

    def bank(self, parameters: Sequence[Tensor], precision: Precision, gated: int = 0, cuts: int = 1) -> Packed:
        """Matrices of one shape, each cut into equal runs of rows. Each run starts the next panel."""
        name = tuple(self._names[each] for each in parameters)
        if name not in self._matrices:
            (rows, width), dtype = parameters[0].shape, WEIGHT_TYPES[precision]
            inputs = round_up(width, BLOCK if precision == "int8" else 2 if precision == "bfloat16" else 1)
            channels = len(name) * cuts * (2 * round_up(gated, LANES) if gated else round_up(rows // cuts, PANEL))
            data = self._arena.zeros(dtype, channels // PANEL, inputs * PANEL)
            scales = self._arena.zeros(np.float32, channels) if precision == "int8" else absent()
            self._matrices[name] = Packed(Panels(data, scales, inputs, gated), width, rows // cuts, len(name) * cuts)
        return self._matrices[name]

    def adapters(self, bank: Bank, base: Packed, precision: Precision) -> PackedBank:
        """`down` is packed as the base is, so that one staged row serves both. `up` is never int8."""
        if bank not in self._banks:
            down = self.bank([bank.down], precision, cuts=bank.count)
            up = self.bank([bank.up], "bfloat16" if precision == "int8" else precision, base.panels.gated, bank.count)
            down.smoothing = base.smoothing
            ranks, spans = np.zeros(bank.count, np.int64), np.zeros((len(up.panels.data), 2), np.int64)
            self._banks[bank] = PackedBank(down, up, ranks, spans)
        return self._banks[bank]

    def smooth(self, parameter: Tensor, gated: int, power: float) -> None:
        """Makes an int8 matrix take over the large gains of the norm before it, to some power (Xiao et al. 2022).

        BERT's norms and GPT-2's last blow a few channels up so far that their rounding error would drown all the rest.
        """
        if not (packed := self.matrix(parameter, "int8", gated)).smoothing.size:
            packed.smoothing, packed.power = self._arena.zeros(np.float32, packed.panels.inputs), power

    def load(self, weights: Weights) -> None:
        for (name, _, _), (array, arrange) in self._vectors.items():
            values = arrange(_whole(weights, name))
            array[: len(values)] = values
        for array, function, names in self._terms:
            array[:] = function(*(torch.from_numpy(_whole(weights, name)) for name in names)).numpy()
        widest = round_up(max(packed.width for packed in self._matrices.values()), BLOCK) + APART
        scratch = Arena(huge=False).rows(np.float32, 3 * self._threads, widest).reshape(3, self._threads, widest)
        with progress("Loading weights", self.bytes, "B") as advance:
            for members, packed in self._matrices.items():
                if packed.smoothed:
                    _move_gains(packed.smoothed, packed)
                first = 0
                for block in chain.from_iterable(map(weights, members)):
                    while len(block):
                        run, within = divmod(first, packed.rows)
                        piece, block = block[: packed.rows - within], block[packed.rows - within :]
                        self._pack(piece, within, packed.run(run), packed.smoothing, scratch)
                        first += len(piece)
                advance(packed.panels.data.nbytes)
        for bank in self._banks.values():
            bank.measure()

    def _pack(self, block: Tensor, first: int, weight: Panels, smoothing: Array, scratch: Array) -> None:
        source = block.view(torch.uint16).numpy() if block.dtype == torch.bfloat16 else block.float().numpy()
        launch = Launch(
            "packing.pack",
            source=source[0, :1],
            shape=source.shape,
            strides=tuple(stride // source.itemsize for stride in source.strides),
            first=first,
            smoothing=smoothing,
            weight=weight,
            copies=scratch[0].view(source.dtype),
            floats=scratch[1],
            packed=scratch[2].view(weight.data.dtype),
        )
        Tape([launch]).replay(self._threads, self._threads)


def _whole(weights: Weights, name: str) -> Array:
    return np.concatenate([block.float().numpy() for block in weights(name)])


def _interleave_gates(bias: Array) -> Array:
    halves = np.pad(bias.reshape(2, -1), ((0, 0), (0, -(len(bias) // 2) % LANES)))
    return halves.reshape(2, -1, LANES).swapaxes(0, 1).ravel()


def _move_gains(norm: Norm, packed: Packed) -> None:
    gains = np.abs(norm.gain[: packed.panels.inputs])
    typical = np.sort(gains[: packed.width])[packed.width // 2]
    packed.smoothing[:] = np.clip(gains / (typical or 1), 1, 32 ** (1 / packed.power)) ** packed.power
    for vector in (norm.gain, norm.shift):
        vector /= packed.smoothing[: len(vector)]
