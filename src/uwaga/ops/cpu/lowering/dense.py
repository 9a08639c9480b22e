"""Launches for the ops that treat each row alone."""

from typing import Any

import numpy as np
from torch import Tensor

from uwaga.config import Precision
from uwaga.ops.batch import Grouping
from uwaga.ops.cpu.launch import Launch
from uwaga.ops.cpu.layout import BLOCK, Act, Epilogue, Norm, round_up
from uwaga.ops.cpu.lowering.adapters import Adapters
from uwaga.ops.cpu.lowering.emitter import NO_NORM
from uwaga.ops.cpu.memory import Array
from uwaga.ops.low_rank import Bank
from uwaga.ops.symbols import Symbol


class Dense(Adapters):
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
        bank: Bank | None = None,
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
        inputs, (dtype, length) = packed.panels.inputs, self._staged(precision, packed.panels)
        activation = "rough_gelu" if activation == "gelu" and precision != "float32" else activation
        then = Epilogue(self._weights.vector(bias, gates), Act[activation], factor, self._view(residual))
        results = {"weight": packed.panels, "then": then, "out": out}
        if bank:
            self._adapted(rows, x, normed, bank, precision, packed, **results)
            return
        if "one" in self._open:
            self._open.remove("one")
            with self._private(dtype, 1, length) as scratch:
                alone = Launch("product.one_row", rows=rows, x=self._view(x), norm=normed, scratch=scratch, **results)
                self._tapes["one"].append(alone)
        with self._scratch(dtype, len(out), length) as staged:
            if dtype == np.float32 and not norm and inputs == x.width:
                staged = self._view(x)
            else:
                self._stage(rows, x, 1, normed, staged, inputs)
            self._launch("product.product", rows=rows, x=staged, **results)

    def activate(self, rows: Array, out: Array, x: Symbol, activation: str, gated: bool) -> None:
        gate, value = x.split([x.width // 2] * 2, -1) if gated else (x, None)
        self._pointwise(rows, out, gate, activation=Act[activation], times=value)

    def scale(self, rows: Array, out: Array, x: Symbol, factor: float) -> None:
        self._pointwise(rows, out, x, factor=factor)

    def multiply(self, rows: Array, out: Array, x: Symbol, other: Symbol) -> None:
        self._pointwise(rows, out, x, times=other)

    def add(self, rows: Array, out: Array, x: Symbol, other: Symbol, dropout: float = 0.0) -> None:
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
