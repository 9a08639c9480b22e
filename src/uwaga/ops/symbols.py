"""Values with no storage. Running `forward` on them records the ops that it would run."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any, NoReturn, cast

from torch import Tensor

from uwaga.ops.batch import Batch


@dataclass(eq=False)
class Node:
    """One recorded op. Its result has `width` columns, and as many rows as the batch has of `extent`.

    An extent that is a number is that many rows for each image.
    """

    op: str
    arguments: dict[str, Any]
    extent: str | int
    width: int

    def inputs(self) -> Iterator["Node"]:
        return (value.node for value in self.arguments.values() if isinstance(value, Symbol))


@dataclass(frozen=True)
class Symbol:
    """Some columns of a node's result. Whatever it cannot record, it refuses, so no op goes missing unseen."""

    node: Node
    shape: tuple[int, ...]  # of one row
    offset: int = 0
    recorded: dict[object, Node] = field(default_factory=dict, compare=False, repr=False)

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    def record(self, op: str, **arguments: Any) -> "Symbol":
        extent, shape = self.node.extent, self.shape
        match op:
            case "embed":
                shape = (arguments["table"].shape[1],)
            case "linear":
                shape = (arguments["weight"].shape[0],)
            case "sinusoids":
                shape = (2 * len(arguments["frequencies"]),)
            case "remember":
                shape = (0,)  # it lies in the pages
            case "activate" if arguments["gated"]:
                shape = (self.width // 2,)
            case "blend":
                shape = (len(arguments["shares"]) * self.width,)
            case "lstm":
                shape = (self.width // 4,)
            case "regroup":
                extent, parts = arguments["grouping"].picks.shape
                shape = (self.width * (1 if arguments["grouping"].mean else parts),)
            case "gather":
                extent = arguments["rows"].node.extent
        # Ops are pure, so one that is asked for twice (each layer's rotary angles) is recorded once.
        key = (op, *(id(value) if isinstance(value, Tensor | Batch) else value for value in arguments.values()))
        node = self.recorded.setdefault(key, Node(op, arguments, extent, math.prod(shape)))
        return Symbol(node, shape, 0, self.recorded)

    def __add__(self, other: object) -> "Symbol":
        return self.record("add", x=self, other=self._alike(other))

    def __mul__(self, other: object) -> "Symbol":
        if isinstance(other, int | float):
            return self if other == 1 else self.record("scale", x=self, factor=float(other))
        return self.record("multiply", x=self, other=self._alike(other))

    __rmul__ = __mul__

    def split(self, sections: Sequence[int], dim: int) -> tuple["Symbol", ...]:
        _require(dim == -1 and self.shape == (sum(sections),), "a split of anything but all the columns")
        starts = accumulate(sections, initial=self.offset)
        return tuple(replace(self, shape=(size,), offset=at) for size, at in zip(sections, starts, strict=False))

    def unflatten(self, dim: int, sizes: tuple[int, int]) -> "Symbol":
        _require(dim == -1 and self.shape == (math.prod(sizes),), "a view of anything but columns as heads")
        return replace(self, shape=sizes)

    def flatten(self, start: int) -> "Symbol":
        _require(start == -len(self.shape), "a view that merges rows")
        return replace(self, shape=(self.width,))

    def type_as(self, other: "Symbol") -> "Symbol":
        return self  # between kernels, every value is float32

    def __bool__(self) -> NoReturn:
        raise TypeError("a branch on a value cannot be recorded")

    @classmethod
    def __torch_function__(cls, function: Callable[..., object], *_: object, **__: object) -> NoReturn:
        raise TypeError(f"torch's {function.__name__} cannot be recorded; write the layer in uwaga.ops")

    def _alike(self, other: object) -> object:
        alike = isinstance(other, Symbol) and other.shape == self.shape
        alike = alike and (isinstance(extent := cast(Symbol, other).node.extent, int) or extent == self.node.extent)
        _require(alike, "arithmetic on values of different shapes")
        return other


def _require(condition: bool, what: str) -> None:
    if not condition:
        raise TypeError(f"{what} cannot be recorded")


def record(forward: Callable[[Batch], Tensor], patch_values: int = 0) -> Node:
    """The node of `forward`'s result. Each index of the batch is an "input" node, which the runner fills."""
    recorded: dict[object, Node] = {}

    def index(name: str, extent: str) -> Any:
        return Symbol(Node("input", {"name": name}, extent, 1), (), 0, recorded)

    source = Batch(index("tokens", "source"), index("positions", "source"), cast(Tensor, None))
    batch = Batch(index("tokens", "tokens"), index("positions", "tokens"), index("outputs", "outputs"), source=source)
    patches: Any = Symbol(Node("input", {"name": "patches"}, "tokens", patch_values), (patch_values,), 0, recorded)
    return cast(Symbol, forward(replace(batch, types=index("types", "tokens"), patches=patches))).node


def in_order(result: Node) -> list[Node]:
    """The nodes that `result` depends on, each after its inputs, and the encoder's before all others."""
    order: dict[Node, None] = {}
    stack = [result]
    while stack:  # not recursion: a deep network would pass Python's limit
        if waiting := [node for node in stack[-1].inputs() if node not in order]:
            stack.append(waiting[0])
        else:
            order[stack.pop()] = None
    return sorted(order, key=lambda node: node.extent != "source")
