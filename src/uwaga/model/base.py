"""What every model has: an engine, a tokenizer, a network that the engine follows, and a way to save it."""

import copy
import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor

from uwaga import checkpoint, machine
from uwaga.checkpoint.adapters import install, write
from uwaga.config import Precision
from uwaga.engine import EncoderEngine, Engine
from uwaga.errors import UwagaError
from uwaga.model.adapters import Adapters
from uwaga.nn import Stack, outline
from uwaga.nn.lora import Layers, layers_of, ranks_of
from uwaga.ops.cpu import training  # noqa: F401
from uwaga.ops.eager import fill
from uwaga.tasks.prompts import Reader
from uwaga.text import Tokenizer


class Base:
    engine: Engine | EncoderEngine
    tasks: frozenset[str]
    _reader: Reader

    def __init__(self, adapters: Adapters, precision: Precision) -> None:
        self.config, self.precision, self._source = adapters.source.config, precision, adapters.source
        self._adapters, self.adapters = adapters, adapters.names
        self._network: Stack | None = None
        self._packed = b""  # the fingerprint of the network that the engine holds
        self._lock = threading.Lock()

    @property
    def has_tokenizer(self) -> bool:
        return self._reader.tokenizer is not None

    @property
    def tokenizer(self) -> Tokenizer:
        if self.config.image:
            raise UwagaError("this model reads images, so it has no tokenizer")
        return self._reader.need_tokenizer()

    @property
    def network(self) -> Stack:
        """The `torch.nn.Module`, in float32 on the CPU, loaded on first use.

        From then on, each call reads it once to see whether it has changed, and if so hands it to the engine.
        An adapter's network has its pairs, and a frozen base. With named adapters, it is the base alone.
        """
        with self._lock:
            if self._network is None:
                network = outline(self.config)
                needed = 4 * sum(parameter.numel() for parameter in network.parameters())
                machine.require_memory("in float32, the network", needed, machine.free_memory(), "use a smaller model")
                with torch.inference_mode(False):
                    fill(network, self._source.blocks, torch.float32, torch.device("cpu"))
                    if self._source.adapter:
                        install(network, copy.deepcopy(self._source.layers), self._source.replaced)
                self._network = network.eval()
                self._packed = network.fingerprint()
            return self._network

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes a checkpoint's folder, with the float weights whatever the engine's precision; or an adapter's."""
        if not isinstance(folder, str | os.PathLike) or not folder:
            raise UwagaError(f"save takes the name of a folder, not {folder!r:.60}")
        if self._source.adapter:
            write(Path(folder).expanduser(), self._source, self._layers(), self._weights, self._changed())
        else:
            checkpoint.save(Path(folder).expanduser(), self._source, self._weights)

    def _begin(self, task: str, way_out: str = "choose another model") -> None:
        """Every call starts here."""
        if task not in self.tasks:
            *others, last = sorted(self.tasks)
            has = f"{', '.join(others)} and {last}" if others else last
            raise UwagaError(f"this model cannot {task}; it can {has}, so {way_out}")
        self._follow_network()

    def _follow_network(self) -> None:
        with self._lock:
            if self._network is not None and (current := self._network.fingerprint()) != self._packed:
                self._packed = b""  # a reload that fails leaves a mix of old and new
                self.engine.reload(self._adapters.weights(self._weights, self._layers()))
                self._packed = current

    def _layers(self) -> Layers:
        if self._network is None:
            return self._source.layers
        layers = layers_of(self._network)
        if ranks_of(layers) != ranks_of(self._source.layers):
            raise UwagaError("the network's adapter is not the one that was loaded; save it, and load that")
        return layers

    def _changed(self) -> list[str]:
        """The parameters that no longer have the checkpoint's values."""
        names = [name for name, _ in self._source.outline.named_parameters()] if self._network else []
        sides = (self._weights, self._source.blocks)
        return [name for name in names if not torch.equal(*(torch.cat(list(each(name))).float() for each in sides))]

    def _weights(self, name: str) -> Iterator[Tensor]:
        if self._network is None:
            return self._source.blocks(name)
        shape = self._source.outline.get_parameter(name).shape
        with suppress(AttributeError):  # the parameter has been removed or replaced, as by pruning
            if (parameter := self._network.get_parameter(name)).shape == shape:
                return iter([parameter.detach().cpu()])
        raise UwagaError(f"the network no longer has a parameter {name} of the shape {list(shape)}")
