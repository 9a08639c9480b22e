"""Launches for attention of every kind."""

import numpy as np
from torch import Tensor

from uwaga.ops.batch import PAGE, Bias, Buckets, KeyValues, Windows, pages_for
from uwaga.ops.cpu.inputs import window_sequences
from uwaga.ops.cpu.layout import BFLOAT16, Cache, Scoring, Work, round_up
from uwaga.ops.cpu.lowering.emitter import HALF_INPUTS, NO_ROWS, Emitter
from uwaga.ops.cpu.memory import Array, absent
from uwaga.ops.cpu.target import PANEL, ROWS
from uwaga.ops.cpu.weights import CACHE_TYPES
from uwaga.ops.symbols import Symbol

NO_PLACES = absent(np.int64)
NO_SCORING = Scoring(1, 1.0, False, 0, absent(), NO_ROWS, NO_PLACES)


class Attention(Emitter):
    def rotate(self, *_: object, **__: object) -> None:
        raise TypeError("a rotation can be recorded only for the queries and keys of an attention, by the same angles")

    def attend(
        self,
        rows: Array,
        out: Array,
        queries: Symbol,
        keys: Symbol,
        values: Symbol,
        batch: object,
        state: KeyValues,
        scale: float,
        causal: bool,
        window: int | None,
        bias: Bias,
        turn: Symbol | None = None,
    ) -> None:
        sequences, context, biases = self._inputs.sequences[str(queries.node.extent)], self._inputs.context, NO_ROWS
        slopes, group = np.array(bias if isinstance(bias, tuple) else (), np.float32), queries.width // keys.width
        if isinstance(bias, Buckets):
            reach = len(bias.by_offset) // 2
            offsets = np.arange(-context - PAGE, context + PAGE).clip(-reach, reach)
            biases = self._weights.biases(bias.table, np.array(bias.by_offset)[reach + offsets])
        scoring = Scoring(group, float(scale), causal, min(window or context, context), slopes, biases, NO_PLACES)
        work = Work(sequences, self._view(queries), self._view(keys), self._view(values), self._view(turn), scoring)
        if state not in self._caches:
            self._attend_whole(work, state, context, out)
            return
        tapes, self._open = self._open, self._open - ({"one"} if group <= ROWS else set())
        self._remember(work, state)
        self._open = tapes
        self._attend("attention.attend", work, self._caches[state], context, out)

    def attend_windows(
        self,
        rows: Array,
        out: Array,
        queries: Symbol,
        keys: Symbol,
        values: Symbol,
        windows: Windows,
        table: Tensor,
        state: KeyValues,
    ) -> None:
        size = windows.rows.shape[1]
        buckets = windows.buckets.numpy().reshape(-1, size)
        kinds = {each.tobytes(): each for each in buckets}  # most windows are alike
        place = {kind: at * round_up(size, PAGE) for at, kind in enumerate(kinds)}
        biases = self._weights.biases(table, np.pad([*kinds.values()], ((0, 0), (0, -size % PAGE))).ravel())
        places = np.array([place[each.tobytes()] for each in buckets])
        scoring = Scoring(1, state.size**-0.5, False, size, absent(), biases, places)
        work = Work(
            window_sequences(windows), self._view(queries), self._view(keys), self._view(values), NO_ROWS, scoring
        )
        self._attend_whole(work, state, size, out)

    def remember(self, rows: Array, out: Array, keys: Symbol, values: Symbol, batch: object, state: KeyValues) -> None:
        sequences = self._inputs.sequences["source"]
        self._remember(Work(sequences, NO_ROWS, self._view(keys), self._view(values), NO_ROWS, NO_SCORING), state)

    def recall(
        self, rows: Array, out: Array, queries: Symbol, memory: Symbol, batch: object, state: KeyValues, scale: float
    ) -> None:
        context = self._inputs.context
        scoring = NO_SCORING._replace(group=queries.shape[0] // state.heads, scale=float(scale), window=context)
        work = Work(self._inputs.recalls, self._view(queries), NO_ROWS, NO_ROWS, NO_ROWS, scoring)
        self._attend("attention.attend", work, self._caches[state], context, out)

    def align(
        self, rows: Array, out: Array, queries: Symbol, memory: Symbol, weight: Tensor, batch: object, state: KeyValues
    ) -> None:
        with self._private(np.float32, 1, round_up(self._inputs.context, PAGE)) as scores:
            work = {
                "queries": self._view(queries),
                "weight": self._weights.vector(weight),
                "cache": self._caches[state],
            }
            self._launch("alignment.align", sequences=self._inputs.recalls, **work, scratch=scores, out=out)

    def _remember(self, work: Work, state: KeyValues) -> None:
        cache = self._caches[state]
        with self._private(cache.pages.dtype, 1, cache.padded) as key:
            self._launch("paging.remember", work=work, cache=cache, scratch=key)

    def _attend_whole(self, work: Work, state: KeyValues, longest: int, out: Array) -> None:
        count, padded = pages_for(longest) + 1, round_up(state.size, PANEL)  # a spare page keeps the workers apart
        tables = {"first_pages": np.arange(self._threads) * count, "pages": np.arange(self._threads * count)}
        work = work._replace(sequences=work.sequences._replace(**tables))
        with self._scratch(CACHE_TYPES[self._precision], self._threads * count, 2 * PAGE * padded) as pages:
            self._attend("attention.attend_whole", work, Cache(pages, state.heads, state.size, padded), longest, out)

    def _attend(self, kernel: str, work: Work, cache: Cache, longest: int, out: Array) -> None:
        dtype = HALF_INPUTS if cache.pages.dtype == BFLOAT16 else np.float32
        with (
            self._private(dtype, ROWS, cache.padded) as prepared,
            self._private(np.float32, ROWS, round_up(longest, PAGE)) as scores,
            self._private(dtype, ROWS, round_up(longest, PAGE)) as weights,
        ):
            self._launch(kernel, work=work, cache=cache, scratch=(prepared, scores, weights), out=out)
