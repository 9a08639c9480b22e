"""Launches for a product that has a bank of adapters."""

from typing import Any

import numpy as np

from uwaga.config import Precision
from uwaga.ops.cpu.launch import Launch
from uwaga.ops.cpu.layout import Down, Norm, Up
from uwaga.ops.cpu.lowering.emitter import HALF_INPUTS, PLAIN, Emitter
from uwaga.ops.cpu.memory import Array
from uwaga.ops.cpu.target import ROWS
from uwaga.ops.cpu.weights import Packed
from uwaga.ops.low_rank import Bank
from uwaga.ops.symbols import Symbol


class Adapters(Emitter):
    def _adapted(
        self, rows: Array, x: Symbol, norm: Norm, bank: Bank, precision: Precision, base: Packed, **results: Any
    ) -> None:
        """`results` are the last arguments of the plain product."""
        packed, most = self._weights.adapters(bank, base, precision), len(results["out"]) + ROWS  # runs start anywhere
        downs, ups = packed.down.panels, packed.up.panels
        down = Down(downs, len(downs.data) // bank.count, packed.ranks, PLAIN)
        dtype, length = self._staged(precision, base.panels)
        thin = np.float32 if precision == "float32" else HALF_INPUTS

        def up(shrunk: Array) -> Up:
            return Up(self._inputs.adapters(x.node.extent), shrunk, ups.data, len(ups.data) // bank.count, packed.spans)

        if "one" in self._open:
            self._open.remove("one")
            with self._private(dtype, 1, length) as scratch, self._private(thin, 1, ups.inputs) as shrunk:
                given = {"x": self._view(x), "norm": norm, "scratch": scratch, "down": down, "up": up(shrunk)}
                self._tapes["one"].append(Launch("adapters.one_row", rows=rows, **given, **results))
        with self._scratch(dtype, most, length) as staged, self._scratch(thin, most, ups.inputs) as shrunk:
            self._stage(rows, x, 1, norm, staged, base.panels.inputs)
            self._launch("adapters.shrink", rows=rows, x=staged, down=down, up=up(shrunk))
            self._launch("adapters.product", rows=rows, x=staged, up=up(shrunk), **results)
