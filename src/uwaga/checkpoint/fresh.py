"""A checkpoint that is on no disk: a preset, with the weights that training starts from."""

import hashlib
import math
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Generator, Tensor, nn

from uwaga.checkpoint.reading import Checkpoint
from uwaga.config import Config
from uwaga.families import family_of, presets
from uwaga.nn import Stack, outline
from uwaga.nn.attention import Attention, CrossAttention
from uwaga.nn.lstm import Lstm
from uwaga.nn.mamba import Mamba
from uwaga.nn.rwkv import TimeMix


class Fresh(Checkpoint):
    """Holds no weights. Each is drawn when asked for."""

    def __init__(self, preset: str, overrides: Mapping[str, Any], seed: int, task: str = "", **keys: Any) -> None:
        """`task` chooses among the preset's variants, and `keys` are further settings, under the family's names."""
        self._preset, self._seed = presets.preset(preset, overrides, task).but(**keys), seed
        self.settings = self._preset.checked()
        self.family = family_of(self.settings)
        self.config = self.family.config(self.settings)
        self.side_files, self.outline, self.dtype = {}, outline(self.config), torch.float32
        self._carried, self._reshaped = [], dict(self.family.shapes(self.config))

    def blocks(self, parameter: str) -> Iterator[Tensor]:
        yield drawn(self.outline, parameter, self._seed, self._preset.start)


def drawn(network: Stack, parameter: str, seed: int, start: presets.Start = "gpt") -> Tensor:
    """A parameter's first value. It follows from the seed and the name, so it is the same every time."""
    digest = hashlib.blake2b(f"{seed} {parameter}".encode(), digest_size=7).digest()
    generator = torch.Generator().manual_seed(int.from_bytes(digest))
    weight = torch.empty(network.get_parameter(parameter).shape, dtype=torch.float32, device="cpu")
    _draw(weight, parameter, network.config, start, generator)
    for place in (".mixer", ".cross"):
        block, found, part = parameter.partition(f"{place}.")
        if found:
            _adapt(weight, network.get_submodule(block + place), part, generator)
    return weight


def _draw(weight: Tensor, parameter: str, config: Config, start: presets.Start, generator: Generator) -> None:
    adds = parameter.endswith("output.weight")  # to the residual
    if weight.ndim == 1:
        weight.fill_(parameter.endswith("weight"))  # a norm's gains, or biases
    elif parameter.endswith("shift.shares"):
        weight.uniform_(0, 1, generator=generator)
    elif parameter == "embedding.weight" and start != "gpt":
        weight.normal_(0, config.width**-0.5, generator=generator)  # of size 1 once scaled
    elif start in ("glorot", "damped"):
        nn.init.xavier_uniform_(weight, 0.3 if start == "damped" and adds else 1.0, generator=generator)
    elif start == "silent" and adds:
        weight.zero_()
    else:
        spread = (3 * weight.shape[-1]) ** -0.5  # GPT's and BERT's 0.02 at their width of 768
        if config.norm_place == "before" and adds:
            spread /= math.sqrt(2 * len(config.mixers))  # as in GPT-2, so that depth does not swell the residual
        weight.normal_(0, spread, generator=generator)


def _adapt(weight: Tensor, mixer: nn.Module, part: str, generator: Generator) -> None:
    """What a mixer needs besides: soft attention, and memories of many lengths."""
    match mixer, part:
        case Attention() as attention, "project.weight":  # where scores are not scaled down, queries start smaller
            weight[: attention.project.sections[0]] *= attention.config.head_size**-0.5 / attention.scale
        case CrossAttention() as cross, "query.weight":
            weight *= cross.state.size**-0.5 / cross.scale
        case Mamba(), "log_rates":
            weight[:] = torch.arange(1, weight.shape[1] + 1, device="cpu").log()
        case Mamba(), "step.bias":  # its softplus is from 0.001 to 0.1
            weight.uniform_(math.log(0.001), math.log(0.1), generator=generator).exp_().expm1_().log_()
        case Mamba(), "skip":
            weight.fill_(1)
        case TimeMix(), "log_rates":
            weight.uniform_(-5, 3, generator=generator)
        case Lstm() as lstm, "project.bias":
            weight.view(lstm.directions, 4, -1)[:, 1] = 1  # the forget gate starts open
