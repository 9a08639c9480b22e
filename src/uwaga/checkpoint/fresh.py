"""A checkpoint that is on no disk: a preset, with the weights that training starts from."""

import hashlib
import math
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Generator, Tensor, nn

from uwaga.checkpoint.reading import Checkpoint
from uwaga.families import family_of, presets
from uwaga.nn import outline
from uwaga.nn.attention import Attention
from uwaga.nn.lstm import Lstm
from uwaga.nn.mamba import Mamba
from uwaga.nn.rwkv import TimeMix


class Fresh(Checkpoint):
    """Holds no weights. Each is drawn when asked for, from the seed and its name, so it is the same every time."""

    def __init__(self, preset: str, overrides: Mapping[str, Any], seed: int) -> None:
        self._preset, self._seed = presets.preset(preset, overrides), seed
        self.settings = self._preset.checked()
        self.family = family_of(self.settings)
        self.config = self.family.config(self.settings)
        self.side_files, self.outline, self.dtype = {}, outline(self.config), torch.float32
        self._carried, self._reshaped = [], {}

    def blocks(self, parameter: str) -> Iterator[Tensor]:
        digest = hashlib.blake2b(f"{self._seed} {parameter}".encode(), digest_size=7).digest()
        generator = torch.Generator().manual_seed(int.from_bytes(digest))
        weight = torch.empty(self.outline.get_parameter(parameter).shape, dtype=torch.float32, device="cpu")
        self._draw(weight, parameter, generator)
        block, found, part = parameter.partition(".mixer.")
        if found:
            _adapt(weight, self.outline.get_submodule(f"{block}.mixer"), part, generator)
        yield weight

    def _draw(self, weight: Tensor, parameter: str, generator: Generator) -> None:
        config = self.config
        if weight.ndim == 1:
            weight.fill_(parameter.endswith("weight"))  # a norm's gains, or biases
        elif parameter.endswith("shift.shares"):
            weight.uniform_(0, 1, generator=generator)
        elif not self._preset.glorot:
            spread = (3 * weight.shape[-1]) ** -0.5  # GPT's and BERT's 0.02 at their width of 768
            if config.norm_place == "before" and parameter.endswith("output.weight"):
                spread /= math.sqrt(2 * len(config.mixers))  # as in GPT-2, so that depth does not swell the residual
            weight.normal_(0, spread, generator=generator)
        elif parameter == "embedding.weight":
            weight.normal_(0, config.width**-0.5, generator=generator)  # of size 1 once scaled
        else:
            nn.init.xavier_uniform_(weight, generator=generator)


def _adapt(weight: Tensor, mixer: nn.Module, part: str, generator: Generator) -> None:
    """What a mixer needs besides: soft attention, and memories of many lengths."""
    match mixer, part:
        case Attention() as attention, "project.weight":  # where scores are not scaled down, queries start smaller
            weight[: attention.project.sections[0]] *= attention.config.head_size**-0.5 / attention.scale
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
