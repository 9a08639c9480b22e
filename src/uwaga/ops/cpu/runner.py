"""Runs a network on the CPU kernels: records it once, then for each step fills the tapes' inputs and replays them."""

import logging
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from uwaga import machine
from uwaga.config import Config, Precision
from uwaga.ops import symbols
from uwaga.ops.batch import PAGE, KeyValues, Segment
from uwaga.ops.cpu.choosing import Chooser
from uwaga.ops.cpu.fusion import fuse
from uwaga.ops.cpu.inputs import Inputs
from uwaga.ops.cpu.launch import Launch
from uwaga.ops.cpu.layout import BFLOAT16, Cache, Copies, round_up
from uwaga.ops.cpu.lowering import Lowering
from uwaga.ops.cpu.memory import Arena
from uwaga.ops.cpu.target import PANEL, TARGET
from uwaga.ops.cpu.threads import FINE, Tape
from uwaga.ops.cpu.weights import WEIGHT_TYPES, PackedWeights
from uwaga.ops.runner import Capacity, Choice, Draw, Runner, Weights, page_columns

log = logging.getLogger("uwaga")

LARGE_STEP = 64  # tokens from which a launch is cut finer than one part a thread, so that no thread waits long
SPACER = 1024  # elements between pages, which would otherwise often be a power of two apart and share cache sets


class CpuRunner(Runner):
    def __init__(
        self, network: nn.Module, config: Config, precision: Precision, capacity: Capacity, threads: int
    ) -> None:
        """`network` gives only shapes and names. The weights come through `load`."""
        super().__init__(config, capacity)
        self.threads = threads
        if precision == "int8" and TARGET.isa == "portable":
            log.warning("This processor has no tuned int8 product: int8 saves memory here, but maybe no time.")
        result = symbols.record(network)
        fuse(result)
        nodes = symbols.in_order(result)
        needed = sum(each.numel() for each in network.parameters()) * np.dtype(WEIGHT_TYPES[precision]).itemsize
        caches = self._make_pool(nodes, precision, needed)

        self._inputs, self._weights = Inputs(config, capacity), PackedWeights(network, Arena(), threads)
        lowering = Lowering(self._inputs, caches, self._weights, precision, threads)
        self._logits = lowering.lower(nodes)
        self.weight_bytes = self._weights.bytes
        self._chooser = Chooser(self._logits, self._inputs.extents["outputs"], config, threads)
        self.tape, self._one_row_tape = (
            Tape([*lowering.tapes[name], self._chooser.launch]) for name in ("many", "one")
        )
        self._source_tape = Tape(lowering.tapes["source"])

        self._copies = Copies(np.zeros(1, np.int64), np.zeros((capacity.outputs, 3), np.int64))
        growing = [node.arguments["state"] for node in nodes if (node.op, node.extent) == ("attend", "tokens")]
        self._copy_tape = Tape([Launch("paging.copy", copies=self._copies, cache=caches[state]) for state in growing])
        self._asked_copies: list[tuple[int, int, int]] = []

    def __str__(self) -> str:
        return f"{TARGET.isa} kernels for {TARGET.cpu}, threads: {self.threads}"

    def _make_pool(self, nodes: list[symbols.Node], precision: Precision, weight_bytes: int) -> dict[KeyValues, Cache]:
        """A page is one row of the pool."""
        dtype = np.dtype(np.float32 if precision == "float32" else BFLOAT16)
        columns = page_columns(nodes, lambda state: 2 * state.heads * PAGE * round_up(state.size, PANEL))
        width = max((each.stop for each in columns.values()), default=0) + SPACER
        self.page_bytes, free = width * dtype.itemsize, machine.free_memory()
        way_out = "choose a smaller model" + ("" if precision == "int8" else ', or the precision "int8"')
        machine.require_memory(f"in {precision}, the model", weight_bytes + self.page_bytes, free, way_out)
        self.pages = self.capacity.pages_in(free - weight_bytes, self.page_bytes, self.config.context)
        cache = f"a cache of {self.pages * PAGE:,} tokens"
        machine.require_memory(cache, self.pages * self.page_bytes, free - weight_bytes, "lower cache_tokens")
        self._pool = Arena().zeros(dtype, self.pages, width)
        return {
            state: Cache(self._pool[:, own], state.heads, state.size, round_up(state.size, PANEL))
            for state, own in columns.items()
        }

    def load(self, weights: Weights) -> None:
        self._weights.load(weights)

    def _step(self, segments: Sequence[Segment], draws: Sequence[Draw], sources: Sequence[Segment]) -> list[Choice]:
        self._chooser.describe(draws)
        tokens = self._inputs.describe(segments)
        if self._asked_copies:
            self._copy()
        if sources:
            self._replay(self._source_tape, self._inputs.describe_sources(sources))
        self._replay(self._one_row_tape if tokens == 1 else self.tape, tokens)
        return self._chooser.choices(draws)

    def _replay(self, tape: Tape, tokens: int) -> None:
        tape.replay(self.threads, self.threads * (FINE if tokens >= LARGE_STEP and self.threads > 1 else 1))

    def logits(self, rows: slice) -> Tensor:
        return torch.from_numpy(self._logits[rows].copy())

    def copy_page(self, source: int, target: int, slots: int) -> None:
        if not (0 <= source < self.pages and 0 <= target < self.pages and 0 <= slots <= PAGE):
            raise ValueError("a copy's pages or slots are out of range")
        if len(self._asked_copies) == len(self._copies.pages):
            self._copy()
        self._asked_copies.append((source, target, slots))

    def _copy(self) -> None:
        self._copies.number[0] = count = len(self._asked_copies)
        self._copies.pages[:count], self._asked_copies = self._asked_copies, []
        self._copy_tape.replay(self.threads, self.threads)
