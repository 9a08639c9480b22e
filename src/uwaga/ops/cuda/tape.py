"""Launches recorded ops in order, each on its kernel, and lets a value go when its last reader has run."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from uwaga.ops import forms
from uwaga.ops.cuda import attention, dense, experts, recurrences
from uwaga.ops.cuda.tables import Step, constant
from uwaga.ops.symbols import Node, Symbol


def _sinusoids(positions: Tensor, frequencies: tuple[float, ...], amplitude: float, interleaved: bool) -> Tensor:
    return forms.sinusoids(positions, constant(frequencies, torch.float32, positions.device), amplitude, interleaved)


KERNELS: dict[str, Callable[..., Any]] = {
    "input": lambda name, batch: batch.tables[name],
    "embed": inspect.unwrap(forms.embed),
    "gather": inspect.unwrap(forms.gather),
    "sinusoids": _sinusoids,
    "linear": dense.linear,
    "norm": dense.normalise,
    "activate": dense.finish,
    "scale": dense.finish,
    "add": lambda x, other: dense.finish(x, residual=other),
    "multiply": lambda x, other: x * other,
    "attend": attention.attend,
    "remember": attention.remember,
    "recall": attention.recall,
    "dispatch": experts.dispatch,
    "convolve": recurrences.convolve,
    "blend": recurrences.blend,
    "scan": recurrences.scan,
    "average": recurrences.average,
}
"""Each is given those of a node's arguments that it names, and `batch` and `adapters` if it names them."""
TAKES = {op: set(inspect.signature(kernel).parameters) for op, kernel in KERNELS.items()}


class Tape:
    def __init__(self, nodes: Sequence[Node]) -> None:
        self._last_readers = {source: node for node in nodes for source in node.inputs()}
        self._nodes = nodes

    def run(self, step: Step) -> Any:
        """The last node's result."""
        values: dict[Node, Any] = {}
        of_rows = step.tables.get("adapters")
        of_outputs = None if of_rows is None else of_rows[step.tables["outputs"]]
        for node in self._nodes:
            offered = node.arguments | {"batch": step, "adapters": of_outputs if node.extent == "outputs" else of_rows}
            given = {name: _value(each, values) for name, each in offered.items() if name in TAKES[node.op]}
            values[node] = KERNELS[node.op](**given)
            for source in node.inputs():
                if self._last_readers[source] is node:
                    values.pop(source, None)
        return values[self._nodes[-1]]


def _value(argument: object, values: dict[Node, Any]) -> Any:
    if not isinstance(argument, Symbol):
        return argument
    whole = values[argument.node]
    if not argument.shape:
        return whole
    return whole.flatten(1)[:, argument.offset : argument.offset + argument.width].unflatten(1, argument.shape)
