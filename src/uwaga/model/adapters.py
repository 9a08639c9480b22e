"""The adapters that a model's engine holds beside its weights. Number 0 serves the calls that name none."""

import os
from collections.abc import Iterator, Mapping

from torch import Tensor

from uwaga.checkpoint import Checkpoint
from uwaga.errors import UwagaError
from uwaga.nn import Stack, outline
from uwaga.nn.lora import Layers, add_banks, bank_blocks
from uwaga.ops.runner import Weights

Name = str | os.PathLike[str]


class Adapters:
    def __init__(self, source: Checkpoint, named: Mapping[str, Layers] | None = None) -> None:
        self.source, self._named = source, named or {}
        self.names = tuple(self._named)  # of the numbers from 1 on
        self.outline = self.new_outline() if source.layers or named else source.outline

    def new_outline(self) -> Stack:
        """A runner's network, with room for them all."""
        network = outline(self.source.config)
        add_banks(network, [self.source.layers, *self._named.values()])
        return network

    def weights(self, base: Weights, layers: Layers) -> Weights:
        """For that network. `layers` are number 0's."""

        def blocks(parameter: str) -> Iterator[Tensor]:
            if ".lora." in parameter:
                return bank_blocks(self.outline, parameter, [layers, *self._named.values()])
            return base(parameter)

        return blocks


def opened(name: Name, revision: str | None, adapter: Name | Mapping[str, Name] | None) -> Adapters:
    """One adapter becomes part of the model. Named ones stand beside the base, and may bring nothing but pairs."""
    if adapter is None or isinstance(adapter, str | os.PathLike):
        return Adapters(Checkpoint(name, revision, adapter))
    if not isinstance(adapter, Mapping) or not all(isinstance(label, str) and adapter[label] for label in adapter):
        raise UwagaError(f"adapter takes a folder, or a dict from names to folders, not {adapter!r:.60}")
    base, named = Checkpoint(name, revision), {}
    if adapter and not base.config.generates:
        raise UwagaError("an encoder runs one adapter; give its folder with no name")
    for label, folder in adapter.items():
        source = Checkpoint(name, revision, folder)
        if source.replaced:
            raise UwagaError(
                f"the adapter {label} replaces {source.family.stored(min(source.replaced)).names[0]}, "
                "so it cannot share its base; give its folder alone, with no name"
            )
        named[label] = source.layers
    return Adapters(base, named)
