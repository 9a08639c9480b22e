"""Turns recorded ops into kernel launches, and gives each result a buffer that a dead result has left."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from torch import Tensor

from uwaga.config import Precision
from uwaga.ops.batch import PAGE, Bias, Buckets, Grouping, KeyValues, Windows, pages_for
from uwaga.ops.cpu.inputs import Inputs, window_sequences
from uwaga.ops.cpu.launch import Launch
from uwaga.ops.cpu.layout import BFLOAT16, BLOCK, GROUP, Act, Cache, Epilogue, Norm, Scoring, Work, round_up
from uwaga.ops.cpu.memory import APART, Arena, Array, absent
from uwaga.ops.cpu.target import PANEL, ROWS, TARGET
from uwaga.ops.cpu.threads import Tape
from uwaga.ops.cpu.weights import CACHE_TYPES, PackedWeights
from uwaga.ops.symbols import Node, Symbol

COMPOUNDED = 1.5  # a Post-LN gain feeds the next norm, so a channel with a large one is large before it too
NO_ROWS = absent(dimensions=2)
NO_PLACES = absent(np.int64)
NO_SCORING = Scoring(1, 1.0, False, 0, absent(), NO_ROWS, NO_PLACES)
NO_NORM = Norm(absent(), absent(), 0.0, False)
HALF_INPUTS = BFLOAT16 if TARGET.multiplies_bfloat16 else np.float32  # what meets bfloat16 in a product


class Program(NamedTuple):
    source: Tape  # the encoder's part of an encoder-decoder
    many: Tape
    one: Tape  # the same as `many` in fewer launches, for a step of one token
    result: Array


class Lowering:
    """Has a method for each op, which takes the op's arguments and appends launches that fill `out`."""

    def __init__(
        self, inputs: Inputs, caches: dict[KeyValues, Cache], weights: PackedWeights, precision: Precision, threads: int
    ) -> None:
        self._tapes: dict[str, list[Launch]] = {"source": [], "many": [], "one": []}
        self._open: set[str] = set()  # the tapes that launches go to
        self._inputs, self._caches, self._weights, self._arena = inputs, caches, weights, Arena()
        self._precision, self._threads = precision, threads
        self._results: dict[Node, Array] = {}
        self._spare: defaultdict[tuple[object, ...], list[Array]] = defaultdict(list)

    def lower(self, nodes: list[Node], steps: bool, smooths: bool) -> Program:
        """`steps` says whether there will be steps of one token, and `smooths` that it is Post-LN in int8."""
        uses = Counter(node.arguments["weight"] for node in nodes if node.op == "linear")
        for each in (node.arguments for node in (nodes if smooths else nodes[-1:]) if node.op == "linear"):
            if self._precision == "int8" and "norm" in each and not each["exact"] and uses[each["weight"]] == 1:
                gates = each["weight"].shape[0] // 2 if each.get("gated") else 0
                self._weights.smooth(each["weight"], gates, COMPOUNDED if smooths else 1)
        readers = Counter(source for node in nodes for source in node.inputs())
        for node in nodes:
            if node.op == "input":
                self._results[node] = self._inputs.indices[str(node.extent), node.arguments["name"]]
                continue
            rows, most = self._inputs.extent(node.extent)
            out = self._results[node] = self._take(np.float32, round_up(most, ROWS), node.width)
            self._open = {"source"} if node.extent == "source" else {"many", "one"} if steps else {"many"}
            getattr(self, node.op)(rows, out, **node.arguments)
            for source in node.inputs():
                readers[source] -= 1
                if not readers[source] and source.op != "input":
                    self._give_back(self._results[source])
        encoder, many, one = map(Tape, self._tapes.values())
        return Program(encoder, many, one, self._results[nodes[-1]])

    def embed(self, rows: Array, out: Array, ids: Symbol, table: Tensor, offset: int) -> None:
        picks = self._results[ids.node]
        if ids.node.arguments["name"] != "tokens":
            self._launch("rowwise.gather", rows=rows, x=self._weights.table(table)[offset:], picks=picks, out=out)
            return
        packed = self._weights.matrix(table, self._precision)
        with self._private(packed.panels.data.dtype, 1, round_up(packed.width, BLOCK)) as words:
            source = {"ids": picks, "weight": packed.panels, "smoothing": packed.smoothing}
            self._launch("packing.embed", rows=rows, **source, packed=words, out=out)

    def regroup(self, rows: Array, out: Array, x: Symbol, grouping: Grouping) -> None:
        picks = grouping.picks.contiguous().numpy()
        self._launch("rowwise.regroup", rows=rows, x=self._view(x), picks=picks, mean=grouping.mean, out=out)

    def gather(self, count: Array, out: Array, x: Symbol, rows: Symbol) -> None:
        self._launch("rowwise.gather", rows=count, x=self._view(x), picks=self._results[rows.node], out=out)

    def norm(self, rows: Array, out: Array, x: Symbol, **norm: Any) -> None:
        size = x.shape[-1]
        self._stage(rows, x, x.width // size, self._norm(**norm), out, size)

    def linear(
        self,
        rows: Array,
        out: Array,
        x: Symbol,
        weight: Tensor,
        bias: Tensor | None,
        exact: bool,
        norm: dict[str, Any] | None = None,
        activation: str = "none",
        gated: bool = False,
        factor: float = 1.0,
        residual: Symbol | None = None,
    ) -> None:
        gates = out.shape[1] if gated else 0
        precision: Precision = "float32" if exact else self._precision
        packed, normed = self._weights.matrix(weight, precision, gates), NO_NORM
        if norm and packed.smoothing.size:
            normed = packed.smoothed = self._norm(**norm, for_matrix=weight)
        elif norm:
            normed = self._norm(**norm)
        inputs = packed.panels.inputs
        dtype = {"float32": np.float32, "bfloat16": HALF_INPUTS, "int8": np.int8}[precision]
        notes = 8 * -(-inputs // GROUP) if precision == "int8" else 0
        activation = "rough_gelu" if activation == "gelu" and precision != "float32" else activation
        then = Epilogue(self._weights.vector(bias, gates), Act[activation], factor, self._view(residual))
        results = {"weight": packed.panels, "then": then, "out": out}
        if "one" in self._open:
            self._open.remove("one")
            with self._private(dtype, 1, inputs + notes) as scratch:
                alone = Launch("product.one_row", rows=rows, x=self._view(x), norm=normed, scratch=scratch, **results)
                self._tapes["one"].append(alone)
        with self._scratch(dtype, len(out), inputs + notes) as staged:
            if dtype == np.float32 and not norm and inputs == x.width:
                staged = self._view(x)
            else:
                self._stage(rows, x, 1, normed, staged, inputs)
            self._launch("product.product", rows=rows, x=staged, **results)

    def activate(self, rows: Array, out: Array, x: Symbol, activation: str) -> None:
        self._pointwise(rows, out, x, activation=Act[activation])

    def scale(self, rows: Array, out: Array, x: Symbol, factor: float) -> None:
        self._pointwise(rows, out, x, factor=factor)

    def multiply(self, rows: Array, out: Array, x: Symbol, other: Symbol) -> None:
        self._pointwise(rows, out, x, times=other)

    def add(self, rows: Array, out: Array, x: Symbol, other: Symbol) -> None:
        self._pointwise(rows, out, x, plus=other)

    def sinusoids(
        self,
        rows: Array,
        out: Array,
        positions: Symbol,
        frequencies: tuple[float, ...],
        amplitude: float,
        interleaved: bool,
    ) -> None:
        self._launch(
            "rowwise.sinusoids",
            rows=rows,
            positions=self._results[positions.node],
            frequencies=np.array(frequencies, np.float32),
            amplitude=float(amplitude),
            pairs=interleaved,
            out=out,
        )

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

    def _norm(
        self,
        gain: Tensor,
        shift: Tensor | None,
        eps: float,
        centre: bool,
        x: Symbol | None = None,
        for_matrix: Tensor | None = None,
    ) -> Norm:
        return Norm(
            self._weights.vector(gain, 0, for_matrix), self._weights.vector(shift, 0, for_matrix), float(eps), centre
        )

    def _stage(self, rows: Array, x: Symbol, heads: int, norm: Norm, out: Array, padded: int) -> None:
        self._launch("rowwise.stage", rows=rows, x=self._view(x), heads=heads, norm=norm, out=out, padded=padded)

    def _pointwise(
        self,
        rows: Array,
        out: Array,
        x: Symbol,
        activation: Act = Act.none,
        factor: float = 1.0,
        times: Symbol | None = None,
        plus: Symbol | None = None,
    ) -> None:
        steps = {"activation": activation, "factor": factor, "times": self._view(times), "plus": self._view(plus)}
        self._launch("rowwise.pointwise", rows=rows, x=self._view(x), **steps, out=out)

    def _launch(self, kernel: str, /, **arguments: object) -> None:
        launch = Launch(kernel, **arguments)
        for name in self._open:
            self._tapes[name].append(launch)

    def _view(self, symbol: Symbol | None) -> Array:
        return (
            NO_ROWS if symbol is None else self._results[symbol.node][:, symbol.offset : symbol.offset + symbol.width]
        )

    def _take(self, dtype: DTypeLike, rows: int, width: int) -> Array:
        spare = self._spare[np.dtype(dtype), rows, width]
        return spare.pop() if spare else self._arena.rows(dtype, rows, width)

    def _give_back(self, buffer: Array) -> None:
        self._spare[(buffer.dtype, *buffer.shape)].append(buffer)

    def _private(self, dtype: DTypeLike, rows: int, width: int) -> AbstractContextManager[Array]:
        """That many rows for each worker."""
        return self._scratch(dtype, self._threads * rows, width + APART)

    @contextmanager
    def _scratch(self, dtype: DTypeLike, rows: int, width: int) -> Iterator[Array]:
        buffer = self._take(dtype, rows, width)
        yield buffer
        self._give_back(buffer)
