"""Runs a network on the CPU kernels: records it once, then for each step fills the tapes' inputs and replays them."""

import logging
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from uwaga import machine
from uwaga.config import Config, Precision
from uwaga.ops import symbols
from uwaga.ops.batch import EMPTY, PAGE, KeyValues, Recurrent, Segment, Stop
from uwaga.ops.cpu.choosing import Chooser
from uwaga.ops.cpu.fusion import fuse
from uwaga.ops.cpu.inputs import Inputs
from uwaga.ops.cpu.launch import Launch
from uwaga.ops.cpu.layout import STRIPE, Cache, Copies, round_up
from uwaga.ops.cpu.lowering import Lowering, Program
from uwaga.ops.cpu.memory import Arena, Array
from uwaga.ops.cpu.target import PANEL, TARGET
from uwaga.ops.cpu.threads import FINE, Tape
from uwaga.ops.cpu.weights import CACHE_TYPES, WEIGHT_TYPES, PackedWeights
from uwaga.ops.low_rank import banks_in
from uwaga.ops.passages import Layout, Output
from uwaga.ops.runner import Capacity, Choice, Draw, Runner, Weights, page_columns, recorded, slot_columns

log = logging.getLogger("uwaga")

LARGE_STEP = 64  # tokens from which a launch is cut finer than one part a thread, so that no thread waits long
SPACER = 1024  # elements between pages, which would otherwise often be a power of two apart and share cache sets

Lane = tuple[Inputs, dict[Output, Program]]
"""Tapes with inputs and buffers of their own. All lanes share the weights."""


class CpuRunner(Runner):
    def __init__(
        self, network: nn.Module, config: Config, precision: Precision, capacity: Capacity, threads: int
    ) -> None:
        """`network` gives only shapes and names. The weights come through `load`."""
        super().__init__(config, capacity)
        self.threads, self.adapters = threads, max((bank.count for bank in banks_in(network)), default=1)
        if precision == "int8" and TARGET.isa == "portable":
            log.warning("This processor has no tuned int8 product: int8 saves memory here, but maybe no time.")
        smooths = precision == "int8" and config.norm_place == "after"  # Pre-LN blocks gain nothing from it
        graphs = {name: symbols.in_order(fuse(result, smooths)) for name, result in recorded(network, config).items()}
        nodes = [node for graph in graphs.values() for node in graph]
        needed = sum(each.numel() for each in network.parameters()) * np.dtype(WEIGHT_TYPES[precision]).itemsize
        caches = self._make_pool(nodes, precision, needed)
        slots = self._make_slots(nodes, needed)
        weights = self._weights = PackedWeights(network, Arena(), threads)
        capacity = self.capacity

        def lower(workers: int) -> Lane:
            inputs = Inputs(config, capacity)
            lowering = partial(Lowering, inputs, caches, slots, weights, precision, workers)
            return inputs, {name: lowering().lower(graph, config.generates, smooths) for name, graph in graphs.items()}

        self._inputs, self._programs = lower(threads)
        self._new_lane, self._idle_lanes = partial(lower, 1), list[Lane]()
        self.lanes = 1 if config.encoder or self.slots else threads  # there is only one pool of each
        self.weight_bytes = self._weights.bytes
        if config.generates:
            self._prepare_to_generate(
                [caches[node.arguments["state"]] for node in nodes if (node.op, node.extent) == ("attend", "tokens")]
            )

    def _prepare_to_generate(self, growing: list[Cache]) -> None:
        program = self._programs["head"]
        self._chooser = Chooser(program.result, self._inputs.extents["outputs"], self.config, self.threads)
        self.tape, self._one_row_tape = (
            Tape([*each.launches, self._chooser.launch]) for each in (program.many, program.one)
        )
        self._copies = Copies(np.zeros(1, np.int64), np.zeros((self.capacity.outputs, 3), np.int64))
        self._copy_tape = Tape([Launch("paging.copy", copies=self._copies, cache=cache) for cache in growing])
        self._asked_copies: list[tuple[int, int, int]] = []

    def __str__(self) -> str:
        return f"{TARGET.isa} kernels for {TARGET.cpu}, threads: {self.threads}"

    def _make_pool(self, nodes: list[symbols.Node], precision: Precision, weight_bytes: int) -> dict[KeyValues, Cache]:
        """A page is one row of the pool."""
        dtype = np.dtype(CACHE_TYPES[precision])
        columns = page_columns(nodes, self.config, lambda state: 2 * state.heads * PAGE * round_up(state.size, PANEL))
        width = max((each.stop for each in columns.values()), default=0) + SPACER
        self.page_bytes, free = width * dtype.itemsize, machine.free_memory()
        way_out = "choose a smaller model" + ("" if precision == "int8" else ', or the precision "int8"')
        machine.require_memory(f"in {precision}, the model", weight_bytes + self.page_bytes, free, way_out)
        self.pages = self.capacity.pages_in(free - weight_bytes, self.page_bytes, self.config.context if columns else 1)
        cache = f"a cache of {self.pages * PAGE:,} tokens"
        machine.require_memory(cache, self.pages * self.page_bytes, free - weight_bytes, "lower cache_tokens")
        self._pool = Arena().zeros(dtype, self.pages, width)
        return {
            state: Cache(self._pool[:, own], state.heads, state.size, round_up(state.size, PANEL))
            for state, own in columns.items()
        }

    def _make_slots(self, nodes: list[symbols.Node], weight_bytes: int) -> dict[Recurrent, Array]:
        columns = slot_columns(nodes, lambda state: state.depth * round_up(state.width, STRIPE))
        width, free = max((each.stop for each in columns.values()), default=0), machine.free_memory() - weight_bytes
        self.slot_bytes, self.slots = 4 * width, self.capacity.slots_in(free, 4 * width)
        machine.require_memory(f"{self.slots:,} states", self.slots * self.slot_bytes, free, "lower cache_states")
        pool = Arena().zeros(np.float32, 1 + self.slots, width)[1:]  # kernels find the empty slot before the first
        return {state: pool[:, own] for state, own in columns.items()}

    def load(self, weights: Weights) -> None:
        self._weights.load(weights)

    def _step(self, segments: Sequence[Segment], draws: Sequence[Draw], sources: Sequence[Segment]) -> list[Choice]:
        self._chooser.describe(draws)
        tokens = self._inputs.describe(segments)
        if self._asked_copies:
            self._copy()
        if sources:
            self._replay(self._programs["head"].source, self._inputs.describe_sources(sources))
        self._replay(self._one_row_tape if tokens == 1 else self.tape, tokens)
        return self._chooser.choices(draws)

    def _read(self, layout: Layout, pixels: Array | None, output: Output, alone: bool) -> Array:
        inputs, programs = lane = self._take_lane() if alone else (self._inputs, self._programs)
        if self.slots:
            layout = layout._replace(segments=[_in_slot(each, slot) for slot, each in enumerate(layout.segments)])
        program, tokens = programs[output], inputs.describe_passages(layout, pixels)
        if layout.sources:
            self._replay(program.source, inputs.describe_sources(layout.sources))
        program.many.run_alone() if alone else self._replay(program.many, tokens)
        rows = program.result[: len(layout.outputs)].copy()
        if alone:
            self._idle_lanes.append(lane)
        return rows

    def _take_lane(self) -> Lane:
        try:
            return self._idle_lanes.pop()
        except IndexError:
            return self._new_lane()

    def _replay(self, tape: Tape, tokens: int) -> None:
        tape.replay(self.threads, self.threads * (FINE if tokens >= LARGE_STEP and self.threads > 1 else 1))

    def logits(self, rows: slice) -> Tensor:
        return torch.from_numpy(self._programs["head"].result[rows].copy())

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


def _in_slot(whole: Segment, slot: int) -> Segment:
    return whole._replace(stops=(Stop(0, EMPTY), Stop(len(whole.tokens), slot)))
