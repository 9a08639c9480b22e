"""What the lowering of every op needs: tapes to add launches to, and buffers that dead results have left."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import numpy as np
from numpy.typing import DTypeLike

from uwaga.config import Precision
from uwaga.ops.batch import KeyValues, Recurrent
from uwaga.ops.cpu.inputs import Inputs
from uwaga.ops.cpu.launch import Launch
from uwaga.ops.cpu.layout import BFLOAT16, GROUP, Act, Cache, Epilogue, Norm, Panels
from uwaga.ops.cpu.memory import APART, Arena, Array, absent
from uwaga.ops.cpu.target import TARGET
from uwaga.ops.cpu.weights import PackedWeights
from uwaga.ops.symbols import Node, Symbol

SPARSE = 1 << 17  # a longer row is mostly room for a long context, and huge pages would take that memory at once
NO_ROWS = absent(dimensions=2)
NO_NORM = Norm(absent(), absent(), 0.0, False)
HALF_INPUTS = BFLOAT16 if TARGET.multiplies_bfloat16 else np.float32  # what meets bfloat16 in a product
PLAIN = Epilogue(absent(), Act.none, 1.0, NO_ROWS)


class Emitter:
    def __init__(
        self,
        inputs: Inputs,
        caches: dict[KeyValues, Cache],
        slots: dict[Recurrent, Array],
        weights: PackedWeights,
        precision: Precision,
        threads: int,
    ) -> None:
        self._tapes: dict[str, list[Launch]] = {"source": [], "many": [], "one": []}
        self._open: set[str] = set()  # the tapes that launches go to
        self._inputs, self._caches, self._weights, self._arena = inputs, caches, weights, Arena()
        self._slots = slots
        self._precision, self._threads = precision, threads
        self._sparse = Arena(huge=False)
        self._results: dict[Node, Array] = {}
        self._spare: defaultdict[tuple[object, ...], list[Array]] = defaultdict(list)

    def _stage(self, rows: Array, x: Symbol, heads: int, norm: Norm, out: Array, padded: int) -> None:
        self._launch("rowwise.stage", rows=rows, x=self._view(x), heads=heads, norm=norm, out=out, padded=padded)

    def _staged(self, precision: Precision, weight: Panels) -> tuple[DTypeLike, int]:
        """The element type and the length of a row that is ready for a product."""
        if precision == "int8":
            return np.int8, weight.inputs + 8 * -(-weight.inputs // GROUP)
        return HALF_INPUTS if precision == "bfloat16" else np.float32, weight.inputs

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
        return spare.pop() if spare else (self._sparse if width > SPARSE else self._arena).rows(dtype, rows, width)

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
