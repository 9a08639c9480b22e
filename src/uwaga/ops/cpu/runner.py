"""Runs a network on the CPU kernels: records it once, then for each step fills the tape's inputs and replays it."""

import logging
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from uwaga import machine
from uwaga.config import Config, Precision
from uwaga.ops import symbols
from uwaga.ops.batch import PAGE, KeyValues, Segment, flatten, pages_for
from uwaga.ops.cpu.fusion import fuse
from uwaga.ops.cpu.launch import Launch
from uwaga.ops.cpu.layout import BFLOAT16, Cache, Draws, Sequences, Setting, round_up
from uwaga.ops.cpu.lowering import Extent, Inputs, Lowering
from uwaga.ops.cpu.memory import Arena
from uwaga.ops.cpu.target import PANEL, TARGET
from uwaga.ops.cpu.threads import FINE, Tape
from uwaga.ops.cpu.weights import WEIGHT_TYPES, PackedWeights
from uwaga.ops.runner import Capacity, Choice, Draw, Runner, Weights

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
        states = [node.arguments["state"] for node in nodes if node.op == "attend"]
        needed = sum(each.numel() for each in network.parameters()) * np.dtype(WEIGHT_TYPES[precision]).itemsize
        caches = self._make_pool(states, precision, needed)

        arena, sparse = Arena(), Arena(huge=False)
        rows = {"tokens": capacity.tokens, "outputs": capacity.outputs}
        extents = {name: Extent(arena.zeros(np.int64, 1), most) for name, most in rows.items()}
        indices = {name: arena.zeros(np.int64, capacity.tokens) for name in ("tokens", "positions", "outputs")}
        tables = sparse.zeros(np.int64, capacity.tokens, pages_for(config.context))
        first_rows = arena.zeros(np.int64, capacity.tokens + 1)
        sequences = Sequences(arena.zeros(np.int64, 1), first_rows, indices["positions"], tables)
        self._inputs = Inputs(extents, indices, sequences, caches)
        self._weights = PackedWeights(network, arena, threads)
        lowering = Lowering(self._inputs, self._weights, Arena(), precision, threads)
        self._logits = lowering.lower(nodes)
        self.weight_bytes = self._weights.bytes

        self._draws = Draws(
            settings=arena.zeros(np.float64, capacity.outputs, len(Setting)),
            penalised=sparse.zeros(np.int32, capacity.outputs, config.context),
            biased=sparse.zeros(np.int32, capacity.outputs, config.vocabulary),
            biases=sparse.zeros(np.float32, capacity.outputs, config.vocabulary),
        )
        self._choices = arena.zeros(np.float64, capacity.outputs, 2)
        choose = Launch(
            "sampling.choose",
            rows=extents["outputs"].rows,
            logits=self._logits,
            draws=self._draws,
            scratch=arena.rows(np.float32, 2 * threads, round_up(config.vocabulary, PANEL)),
            choices=self._choices,
        )
        self.tape, self._one_row_tape = Tape([*lowering.launches, choose]), Tape([*lowering.one_row_launches, choose])

    def __str__(self) -> str:
        return f"{TARGET.isa} kernels for {TARGET.cpu}, threads: {self.threads}"

    def _make_pool(self, states: list[KeyValues], precision: Precision, weight_bytes: int) -> dict[KeyValues, Cache]:
        """A page is one row of the pool, and holds its tokens' keys and values for all layers."""
        dtype = np.dtype(np.float32 if precision == "float32" else BFLOAT16)
        widths = [2 * state.heads * PAGE * round_up(state.size, PANEL) for state in states]
        self.page_bytes, free = (sum(widths) + SPACER) * dtype.itemsize, machine.free_memory()
        way_out = "choose a smaller model" + ("" if precision == "int8" else ', or the precision "int8"')
        machine.require_memory(f"in {precision}, the model", weight_bytes + self.page_bytes, free, way_out)
        self.pages = self.capacity.pages_in(free - weight_bytes, self.page_bytes, self.config.context)
        cache = f"a cache of {self.pages * PAGE:,} tokens"
        machine.require_memory(cache, self.pages * self.page_bytes, free - weight_bytes, "lower cache_tokens")
        self._pool = Arena().zeros(dtype, self.pages, sum(widths) + SPACER)
        columns = np.split(self._pool, np.cumsum(widths), axis=1)
        return {
            state: Cache(pages, state.heads, state.size, round_up(state.size, PANEL))
            for state, pages in zip(states, columns, strict=False)
        }

    def load(self, weights: Weights) -> None:
        self._weights.load(weights)

    def _step(self, segments: Sequence[Segment], draws: Sequence[Draw]) -> list[Choice]:
        extents, indices, sequences, _ = self._inputs
        tokens, positions, outputs = flatten(segments)
        extents["tokens"].rows[0], extents["outputs"].rows[0] = len(tokens), len(outputs)
        indices["tokens"][: len(tokens)] = tokens
        indices["positions"][: len(tokens)] = positions
        indices["outputs"][: len(outputs)] = outputs
        sequences.number[0], end = len(segments), 0
        for index, segment in enumerate(segments):
            end += len(segment.tokens)
            sequences.first_rows[index + 1] = end
            sequences.pages[index, : len(segment.pages)] = segment.pages
        for index, draw in enumerate(draws):
            self._describe(index, draw)
        tape = self._one_row_tape if len(tokens) == 1 else self.tape
        tape.replay(self.threads, self.threads * (FINE if len(tokens) >= LARGE_STEP and self.threads > 1 else 1))
        return [Choice(int(token), logprob) for token, logprob in self._choices[: len(draws)].tolist()]

    def _describe(self, index: int, draw: Draw) -> None:
        temperature, top_k, top_p, min_p, uniform, penalty, penalised, bias, forced = draw
        counts = len(penalised), len(bias), -1 if forced is None else forced
        self._draws.settings[index] = temperature, top_k, top_p, min_p, uniform, penalty, *counts
        if penalised:
            self._draws.penalised[index, : len(penalised)] = penalised
        if bias:
            self._draws.biased[index, : len(bias)] = list(bias)
            self._draws.biases[index, : len(bias)] = list(bias.values())

    def logits(self, rows: slice) -> Tensor:
        return torch.from_numpy(self._logits[rows].copy())

    def copy_page(self, source: int, target: int) -> None:
        self._pool[target] = self._pool[source]
