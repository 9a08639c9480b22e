"""Launches for the ops that carry a state from token to token."""

from functools import partialmethod

import numpy as np
from torch import Tensor

from uwaga.ops.batch import Recurrent
from uwaga.ops.cpu import terms
from uwaga.ops.cpu.layout import Carry, Cells, Feedback
from uwaga.ops.cpu.lowering.emitter import NO_NORM, PLAIN, Emitter
from uwaga.ops.cpu.memory import Array, absent
from uwaga.ops.cpu.target import ROWS
from uwaga.ops.symbols import Symbol


class Recurrences(Emitter):
    def recur(self, op: str, rows: Array, out: Array, batch: object, state: Recurrent, **arguments: object) -> None:
        """Any op in which each channel runs alone. Its kernel takes the symbols, and the terms of the parameters."""
        inputs = tuple(self._view(each) for each in arguments.values() if isinstance(each, Symbol))
        own = self._weights.terms(getattr(terms, op), [each for each in arguments.values() if isinstance(each, Tensor)])
        self._launch(f"recurrences.{op}", rows=rows, carry=self._carry(state), inputs=inputs, terms=own, out=out)

    convolve, blend = partialmethod(recur, "convolve"), partialmethod(recur, "blend")
    scan, average = partialmethod(recur, "scan"), partialmethod(recur, "average")

    def lstm(
        self, rows: Array, out: Array, gates: Symbol, weight: Tensor, directions: int, batch: object, state: Recurrent
    ) -> None:
        packed, width = self._weights.bank([weight], self._precision, cuts=directions), weight.shape[1]
        sequences, (dtype, length) = (
            self._inputs.sequences[str(gates.node.extent)],
            self._staged(self._precision, packed.panels),
        )
        carry = self._carry(state) if state in self._slots else no_carry(width)
        with (
            self._scratch(dtype, len(out) + ROWS, length) as staged,
            self._scratch(np.float32, len(out), 9 * width) as room,
        ):
            sums, activated, held = np.hsplit(room, [4 * width, 8 * width])
            sides = zip(np.hsplit(self._view(gates), directions), np.hsplit(out, directions), strict=True)
            for side, (own, hidden) in enumerate(sides):
                self._launch(
                    "lstm.forward",
                    number=sequences.number,
                    bounds=sequences.first_rows,
                    backwards=side,
                    feedback=Feedback(packed.run(side), width, NO_NORM, PLAIN, staged, sums),
                    work=Cells(carry, own, activated, held, hidden),
                )

    def _carry(self, state: Recurrent) -> Carry:
        return Carry(self._slots[state], self._inputs.reads, self._inputs.writes, state.depth)


def no_carry(width: int) -> Carry:
    return Carry(np.zeros((2, 2 * width), np.float32)[1:], absent(np.int64), absent(np.int64), 2)
