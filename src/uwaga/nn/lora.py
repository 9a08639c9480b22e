"""Low-rank adaptation (Hu et al. 2021): a frozen matrix W acts as W + scale B A, where A and B are thin.

A fused projection has a pair of matrices for each of its slices that is adapted, or one for the whole.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Self

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional

from uwaga.nn.linear import Linear
from uwaga.ops.low_rank import Bank, adapted

ENDS = ("patches", "transform", "head")


class Pair(nn.Module):
    """A is `down` [rank, inputs], and B is `up` [rows, rank], for the rows of W from `start` on."""

    def __init__(self, down: Tensor, up: Tensor, scale: float, start: int = 0) -> None:
        super().__init__()
        self.down, self.up, self.scale, self.start = nn.Parameter(down), nn.Parameter(up), scale, start

    @classmethod
    def fresh(cls, inputs: int, rows: range, rank: int, scale: float, generator: Generator) -> Self:
        """B is zero, so it changes nothing yet."""
        down = (2 * torch.rand(rank, inputs, generator=generator, dtype=torch.float32, device="cpu") - 1) / inputs**0.5
        return cls(down, down.new_zeros(len(rows), rank), scale, rows.start)


class Lora(nn.Module):
    """The pairs of one matrix, which has `outputs` rows."""

    def __init__(self, pairs: Iterable[Pair], outputs: int) -> None:
        super().__init__()
        self.pairs, self.outputs = sorted(pairs, key=lambda pair: pair.start), outputs
        for index, pair in enumerate(self.pairs):
            self.add_module(str(index), pair)

    def forward(self, x: Tensor, weight: Tensor, bias: Tensor | None, exact: bool) -> Tensor:
        down = torch.cat([pair.down for pair in self.pairs])
        return adapted(x, weight, bias, down, {pair.start: pair.up * pair.scale for pair in self.pairs})

    @property
    def rank(self) -> int:
        return sum(len(pair.down) for pair in self.pairs)

    def joined(self) -> tuple[Tensor, Tensor]:
        """All the pairs as one, with their scales in its `up`."""
        down = torch.cat([pair.down for pair in self.pairs])
        up, first = down.new_zeros(self.outputs, len(down)), 0
        for pair in self.pairs:
            rows, rank = pair.up.shape
            up[pair.start : pair.start + rows, first : first + rank] = pair.up * pair.scale
            first += rank
        return down, up

    @torch.no_grad()
    def merged(self, weight: Tensor) -> Tensor:
        """In float32, whatever the weight is: a shorter type would round a light update away."""
        down, up = (each.float().cpu() for each in self.joined())
        return torch.addmm(weight.float(), up, down)


Layers = Mapping[str, Lora]
"""An adapter, by the names of the modules that it changes."""


def linears(network: nn.Module) -> dict[str, Linear]:
    """Those that can have pairs. An op reads the experts' weights directly, and the two ends are trained whole."""
    found = {name: module for name, module in network.named_modules() if isinstance(module, Linear)}
    return {name: each for name, each in found.items() if name not in ENDS and ".experts." not in name}


def layers_of(network: nn.Module) -> dict[str, Lora]:
    return {name: each.lora for name, each in linears(network).items() if isinstance(each.lora, Lora)}


def ranks_of(layers: Layers) -> dict[str, int]:
    return {name: lora.rank for name, lora in layers.items()}


def add_banks(outline: nn.Module, adapters: Sequence[Layers]) -> None:
    """Gives a runner's network room for some adapters, as the parameters `lora.down` and `lora.up` of its layers."""
    for name, linear in linears(outline).items():
        if rank := max((each[name].rank for each in adapters if name in each), default=0):
            linear.lora = Bank(len(adapters), rank, *linear.weight.shape)


@torch.no_grad()
def bank_blocks(outline: nn.Module, parameter: str, adapters: Sequence[Layers]) -> Iterator[Tensor]:
    """The rows of such a parameter, a block for each adapter."""
    name, _, kind = parameter.rpartition(".lora.")
    rows, columns = outline.get_parameter(parameter).shape
    for layers in adapters:
        block = layers[name].joined()[kind == "up"].cpu() if name in layers else torch.zeros(0, 0, device="cpu")
        yield functional.pad(block, (0, columns - block.shape[1], 0, rows // len(adapters) - len(block)))
