"""Turns recorded ops into kernel launches, and gives each result a buffer."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from uwaga.ops.cpu.layout import round_up
from uwaga.ops.cpu.lowering.attention import Attention
from uwaga.ops.cpu.lowering.dense import Dense
from uwaga.ops.cpu.lowering.experts import Experts
from uwaga.ops.cpu.lowering.recurrences import Recurrences
from uwaga.ops.cpu.memory import Array
from uwaga.ops.cpu.target import ROWS
from uwaga.ops.cpu.threads import Tape
from uwaga.ops.symbols import Node

COMPOUNDED = 1.5  # a Post-LN gain feeds the next norm, so a channel with a large one is large before it too


class Program(NamedTuple):
    source: Tape  # the encoder's part of an encoder-decoder
    many: Tape
    one: Tape  # the same as `many` in fewer launches, for a step of one token
    result: Array


class Lowering(Dense, Attention, Recurrences, Experts):
    """Has a method for each op, which takes the op's arguments and appends launches that fill `out`."""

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
