"""Runs a network on the Triton kernels: records it once, then for each step fills its tables and replays a graph."""

from collections.abc import Mapping, Sequence
from itertools import accumulate

import numpy as np
import torch
import triton
from numpy.typing import NDArray
from torch import Tensor, nn

from uwaga.config import AttentionConfig, Config, LstmConfig, Precision
from uwaga.ops import symbols
from uwaga.ops.batch import Segment
from uwaga.ops.cpu.fusion import fuse
from uwaga.ops.cuda.attention import LARGEST_HEAD, QUERIES
from uwaga.ops.cuda.choosing import choose
from uwaga.ops.cuda.graphs import Graphs
from uwaga.ops.cuda.tables import Step, padded, page_tables, rounded, row_tables, slot_tables
from uwaga.ops.cuda.tape import Tape
from uwaga.ops.eager import EagerRunner
from uwaga.ops.passages import Layout, Output, patches_of
from uwaga.ops.runner import Capacity, Choice, Draw, Weights, recorded
from uwaga.progress import progress

ALIGNMENT = 128  # elements, at which each weight starts


def check_triton(device: torch.device) -> None:
    """Raises the reason, if the kernels cannot run there."""
    if torch.version.hip or torch.cuda.get_device_capability(device) < (8, 0):
        raise RuntimeError("the kernels need an NVIDIA GPU of compute capability 8.0 or more")
    triton.runtime.driver.active.get_current_target()


def has_kernels(config: Config) -> bool:
    """LSTMs, Swin's windows, very wide heads and decoders that classify have none."""
    if config.head and config.head.last and not config.encoder:
        return False
    if config.stages or any(isinstance(each, LstmConfig) for each in config.mixers):
        return False
    return all(each.head_size <= LARGEST_HEAD for each in _attentions(config))


class CudaRunner(EagerRunner):
    """It has the pools of the PyTorch forms. On the CPU, it runs in Triton's interpreter, with no graphs."""

    def __init__(
        self, network: nn.Module, config: Config, precision: Precision, capacity: Capacity, device: torch.device
    ) -> None:
        super().__init__(network, config, precision, capacity, device)
        self._tapes: dict[str, Tape] = {}
        self._results: dict[str, Tensor] = {}
        self._copies: dict[int, int] = {}  # for each page to be written, the one whose present contents it gets
        self._graphs = Graphs(device)
        self._tile = max(1, QUERIES // max((each.heads // each.kv_heads for each in _attentions(config)), default=1))
        with self._working():
            self._allocate()
            for output, result in recorded(network, config).items():
                nodes = symbols.in_order(fuse(result, copies_norms=False))
                self._tapes["source"] = Tape([node for node in nodes if node.extent == "source"])
                self._tapes[output] = Tape([node for node in nodes if node.extent != "source"])
                self._results[output] = self._empty(self.capacity.outputs, result.width)
            image = config.image
            self._pixels = {"patches": self._empty(rounded(config.context, 4), image.values).zero_()} if image else {}

    def __str__(self) -> str:
        return f"Triton kernels on {self._device}"

    def _empty(self, *shape: int) -> Tensor:
        return torch.empty(shape, dtype=self._dtype, device=self._device)

    def _allocate(self) -> None:
        """The weights never move, since graphs hold their addresses. In one buffer, experts are evenly spaced."""
        named = dict(self._network.named_parameters())
        *starts, end = accumulate((each.numel() + -each.numel() % ALIGNMENT for each in named.values()), initial=0)
        buffer, places = self._empty(end), zip(named.items(), starts, strict=True)
        state = {name: buffer[start : start + each.numel()].view(each.shape) for (name, each), start in places}
        self._network.requires_grad_(False).load_state_dict(state, assign=True)

    def load(self, weights: Weights) -> None:
        total = self.weight_bytes // self._dtype.itemsize
        with self._working(), progress("Loading weights", total, " weights") as advance:
            for name, parameter in self._network.named_parameters():
                row = 0
                for block in weights(name):
                    parameter[row : row + len(block)] = block
                    row += len(block)
                advance(parameter.numel())

    def _step(self, segments: Sequence[Segment], draws: Sequence[Draw], sources: Sequence[Segment]) -> list[Choice]:
        if self._copies:
            targets, origins = torch.tensor([*self._copies.items()], device=self._device).T
            self._pool[targets], self._copies = self._pool[origins], {}
        if sources:
            self._run("source", sources)
        self._run("head", segments)
        self._logits = self._results["head"][: len(draws)]
        return choose(self._logits, draws) if draws else []

    def _read(
        self, layout: Layout, pixels: NDArray[np.float32] | None, output: Output, alone: bool
    ) -> NDArray[np.float32]:
        if self.config.image and pixels is not None:
            patches, end = torch.tensor(patches_of(pixels, self.config.image)[0]), self.config.context
            self._pixels["patches"][end - len(patches) : end] = patches
        if layout.sources:
            self._run("source", layout.sources)
        self._run(output, layout.segments, layout)
        return self._results[output][: len(layout.outputs)].to("cpu", torch.float32, copy=True).numpy()

    def _run(self, name: str, segments: Sequence[Segment], layout: Layout | None = None) -> None:
        tables = row_tables(segments, layout.outputs if layout else None)
        rows, tile = len(tables["tokens"]), 1 if all(len(each.tokens) == 1 for each in segments) else self._tile
        if self.adapters == 1:
            del tables["adapters"]
        if layout:
            tables["types"] = padded(layout.types, rows)
        if self.slots:
            tables |= slot_tables(segments, rows, self.slots)
        if _attentions(self.config):
            tables |= page_tables(segments, rows, tile, paged=self.grows and name != "source")
        tape, kept, pixels, cache = self._tapes[name], self._results.get(name), self._pixels, self._cache

        def launch(tables: Mapping[str, Tensor]) -> None:
            result = tape.run(Step({**tables, **pixels}, tile, cache))
            if kept is not None:
                kept[: len(result)] = result[: len(kept)]

        self._graphs.run((name, tile), tables, launch)

    def copy_page(self, source: int, target: int, slots: int) -> None:
        self._copies[target] = self._copies.get(source, source)


def _attentions(config: Config) -> list[AttentionConfig]:
    mixers = config.mixers + (config.encoder.mixers if config.encoder else ())
    return [each for each in mixers if isinstance(each, AttentionConfig)]
