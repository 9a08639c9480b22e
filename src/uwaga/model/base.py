"""What every model has: an engine, a tokenizer, a network that the engine follows, and a way to save it."""

import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor

from uwaga import checkpoint, machine
from uwaga.checkpoint import Checkpoint
from uwaga.config import Precision
from uwaga.engine import EncoderEngine, Engine
from uwaga.errors import UwagaError
from uwaga.nn import Stack, outline
from uwaga.ops.cpu import training  # noqa: F401
from uwaga.ops.eager import fill
from uwaga.tasks.prompts import Reader
from uwaga.text import Tokenizer


class Base:
    engine: Engine | EncoderEngine
    tasks: frozenset[str]
    _reader: Reader

    def __init__(self, source: Checkpoint, precision: Precision) -> None:
        self.config, self.precision, self._source = source.config, precision, source
        self._network: Stack | None = None
        self._packed = b""  # the fingerprint of the network that the engine holds
        self._lock = threading.Lock()

    @property
    def tokenizer(self) -> Tokenizer:
        if self.config.image:
            raise UwagaError("this model reads images, so it has no tokenizer")
        return self._reader.need_tokenizer()

    @property
    def network(self) -> Stack:
        """The `torch.nn.Module`, in float32 on the CPU, loaded on first use.

        From then on, each call reads it once to see whether it has changed, and if so hands it to the engine.
        """
        with self._lock:
            if self._network is None:
                network = outline(self.config)
                needed = 4 * sum(parameter.numel() for parameter in network.parameters())
                machine.require_memory("in float32, the network", needed, machine.free_memory(), "use a smaller model")
                with torch.inference_mode(False):
                    fill(network, self._source.blocks, torch.float32, torch.device("cpu"))
                self._network = network.eval()
                self._packed = network.fingerprint()
            return self._network

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes a checkpoint's folder, with the float weights whatever the engine's precision."""
        if not isinstance(folder, str | os.PathLike) or not folder:
            raise UwagaError(f"save takes the name of a folder, not {folder!r:.60}")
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
                self.engine.reload(self._weights)
                self._packed = current

    def _weights(self, name: str) -> Iterator[Tensor]:
        if self._network is None:
            return self._source.blocks(name)
        shape = self._source.outline.get_parameter(name).shape
        with suppress(AttributeError):  # the parameter has been removed or replaced, as by pruning
            if (parameter := self._network.get_parameter(name)).shape == shape:
                return iter([parameter.detach().cpu()])
        raise UwagaError(f"the network no longer has a parameter {name} of the shape {list(shape)}")
