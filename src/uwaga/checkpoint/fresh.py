"""A checkpoint that is on no disk: a preset, with the weights that training starts from."""

import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from uwaga.checkpoint.reading import Checkpoint
from uwaga.errors import UwagaError
from uwaga.families import own
from uwaga.nn import outline


class Fresh(Checkpoint):
    """Holds no weights. Each is drawn when asked for, from the seed and its name, so it is the same every time."""

    def __init__(self, preset: str, overrides: Mapping[str, Any], seed: int) -> None:
        self.settings, self.family, self._seed = own.preset(preset, overrides), own.OWN, seed
        try:
            self.config = self.family.config(self.settings)
        except UwagaError as error:
            raise UwagaError(str(error).replace("config.json's", "the setting")) from None
        self.side_files, self.outline, self.dtype = {}, outline(self.config), torch.float32
        self._carried, self._reshaped = [], {}

    def blocks(self, parameter: str) -> Iterator[Tensor]:
        digest = hashlib.blake2b(f"{self._seed} {parameter}".encode(), digest_size=7).digest()
        generator = torch.Generator().manual_seed(int.from_bytes(digest))
        weight = torch.empty(self.outline.get_parameter(parameter).shape, dtype=torch.float32, device="cpu")
        if weight.ndim == 1:
            yield weight.fill_(parameter.endswith("weight"))  # a norm's gains, or biases
        elif parameter == "embedding.weight":
            yield weight.normal_(0, self.config.width**-0.5, generator=generator)  # of size 1 once scaled
        else:
            yield nn.init.xavier_uniform_(weight, generator=generator)
