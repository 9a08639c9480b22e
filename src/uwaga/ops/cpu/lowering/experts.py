"""Launches for a mixture of gated feed-forwards."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from uwaga.ops.cpu.layout import Act, Epilogue, Panels, Routes
from uwaga.ops.cpu.lowering.emitter import NO_NORM, PLAIN, Emitter
from uwaga.ops.cpu.memory import Array
from uwaga.ops.cpu.target import ROWS
from uwaga.ops.symbols import Symbol


class Experts(Emitter):
    def dispatch(
        self,
        rows: Array,
        out: Array,
        x: Symbol,
        scores: Symbol,
        experts: Sequence[Any],
        chosen: int,
        renormalised: bool,
        residual: Symbol | None = None,
    ) -> None:
        number, copies, inner = len(experts), len(out) * chosen + ROWS, experts[0].output.weight.shape[1]
        expand = self._weights.bank([each.expand.weight for each in experts], self._precision, inner).panels
        output = self._weights.bank([each.output.weight for each in experts], self._precision).panels
        (dtype, outer_length), (_, inner_length) = (self._staged(self._precision, each) for each in (expand, output))
        starts = np.zeros(number + 1, np.int64)

        def product(x: Array, bank: Panels, then: Epilogue, out: Array) -> None:
            shape = {"starts": starts, "experts": number, "panels": len(bank.data) // number}
            self._launch("experts.product", **shape, x=x, bank=bank, then=then, out=out)

        with (
            self._scratch(np.int64, len(out), chosen) as places,
            self._scratch(np.float32, len(out), chosen) as weights,
            self._scratch(dtype, copies, outer_length) as spread,
            self._scratch(np.float32, copies, inner) as expanded,
            self._scratch(dtype, copies, inner_length) as staged,
            self._scratch(np.float32, copies, x.width) as results,
        ):
            routes = Routes(places, weights, starts)
            self._launch(
                "experts.route", rows=rows, scores=self._view(scores), renormalised=renormalised, routes=routes
            )
            self._launch(
                "experts.spread",
                rows=rows,
                x=self._view(x),
                routes=routes,
                norm=NO_NORM,
                out=spread,
                padded=expand.inputs,
            )
            product(spread, expand, PLAIN._replace(activation=Act[experts[0].activation]), expanded)
            self._launch(
                "rowwise.stage", rows=starts[-1:], x=expanded, heads=1, norm=NO_NORM, out=staged, padded=output.inputs
            )
            product(staged, output, PLAIN, results)
            self._launch("experts.combine", rows=rows, x=results, routes=routes, residual=self._view(residual), out=out)
