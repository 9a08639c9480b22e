"""What a family of checkpoints is: a translation of its config.json, and a table of weight names."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

from torch import Tensor

from uwaga.config import Activation, Config
from uwaga.errors import UwagaError, real, whole

ACTIVATIONS: dict[str, Activation] = {
    "relu": "relu",
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "silu": "silu",
    "swish": "silu",
}
MAX_LAYERS = 1024
MAX_SIZE = 1 << 24  # of any dimension; float32 counts positions and token ids exactly up to here
HEAD = {"head.weight": "lm_head.weight", "head_bias": "final_logits_bias"}
OLD_NORMS = {"LayerNorm.gamma": "LayerNorm.weight", "LayerNorm.beta": "LayerNorm.bias"}
SHARED = "shared.weight"  # the embedding of both an encoder and its decoder

Names = Mapping[str, str | tuple[str, ...]]
"""From our modules, or single parameters, to a checkpoint's, with {} for the block's number, and the expert's.

A module that is listed with its number is an exception to the pattern.
"""


class Settings:
    """A config.json, or a part of one. Reading a setting checks it."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        if not isinstance(values, Mapping):
            raise UwagaError(f"config.json has {values!r:.60} where it should have an object")
        self.values = values

    def get(self, key: str, default: Any = None) -> Any:
        """A setting that is null counts as unset."""
        return default if self.values.get(key) is None else self.values[key]

    def aliased(self, aliases: Mapping[str, str]) -> "Settings":
        """`aliases` leads from other names to the usual ones. As in transformers, the other name wins."""
        given = {key: self.values[alias] for alias, key in aliases.items() if self.get(alias) is not None}
        return Settings({**self.values, **given})

    def size(self, key: str, default: int | None = None, most: int = MAX_SIZE) -> int:
        return whole(f"config.json's {key}", self.get(key, default), 1, most)

    def heads(self, key: str, default: int, width: int) -> int:
        """A number of heads that share the width equally."""
        if width % (heads := self.size(key, default)):
            self.refuse(key, f"divisors of the width, which is {width}")
        return heads

    def number(self, key: str, default: float | None = None, least: float = 1e-30) -> float:
        return real(f"config.json's {key}", self.get(key, default), least)

    def flag(self, key: str, default: bool = False) -> bool:
        if not isinstance(value := self.get(key, default), bool):
            raise UwagaError(f"config.json's {key} must be true or false, not {value!r:.60}")
        return value

    def activation(self, key: str, default: str, **others: Activation) -> Activation:
        known = ACTIVATIONS | others
        return known.get(str(self.get(key, default))) or self.refuse(key, ", ".join(known))

    def architecture(self, default: str) -> str:
        names = self.get("architectures")
        return str(names[0]) if isinstance(names, list) and names else default

    def refuse(self, key: str, supported: str) -> NoReturn:
        raise UwagaError(
            f"config.json's {key} is {self.get(key)!r:.80}, which is not supported; supported: {supported}"
        )


class Stored(NamedTuple):
    """Where a parameter lies in a checkpoint: in one tensor, or in one for each section of a fused projection."""

    names: tuple[str, ...]
    transposed: bool = False
    interleaved: int = 0  # if the query, key and value of each head lie together, the number of heads

    def ours(self, tensor: Tensor) -> Tensor:
        """From the checkpoint's arrangement of a whole tensor."""
        return self._regrouped(tensor.T if self.transposed else tensor, self.interleaved, 3)

    def theirs(self, tensor: Tensor) -> Tensor:
        """The way back."""
        tensor = self._regrouped(tensor, 3, self.interleaved)
        return tensor.T if self.transposed else tensor

    def _regrouped(self, tensor: Tensor, outer: int, inner: int) -> Tensor:
        return tensor.reshape(outer, inner, -1).transpose(0, 1).reshape(tensor.shape) if self.interleaved else tensor


@dataclass(frozen=True)
class Family:
    architecture: str
    config: Callable[[Settings], Config]
    prefix: str  # of every name but the head's. A checkpoint saved without a head may lack it
    modules: Names | None  # None keeps our own names
    outside: Mapping[str, str] = field(default_factory=HEAD.copy)  # the head's parameters, with their whole names
    transposed: frozenset[str] = frozenset()  # our modules whose weights are stored as [inputs, outputs]
    interleaved: Mapping[str, int] = field(default_factory=dict)  # those stored head by head, with how many heads
    renamed: Mapping[str, str] = field(default_factory=OLD_NORMS.copy)  # parts of names in old files, with today's
    ignored: str = "(?!)"  # a pattern for spare tensors
    carried: str = "(?!)"  # the same for learned ones, which saving hands on, such as an unused head
    bare: bool = False  # whether it is saved without the prefix
    generation: Mapping[str, Any] = field(default_factory=dict)  # the settings that a file need not state
    written: Callable[[Config], Mapping[str, Any]] = lambda config: {}  # what a saved config.json must spell out
    shapes: Callable[[Config], Mapping[str, tuple[int, ...]]] = lambda config: {}  # of tensors that we read as matrices

    def stored(self, parameter: str) -> Stored:
        if self.modules is None or parameter in self.outside:
            return Stored((parameter if self.modules is None else self.outside[parameter],))
        pattern, numbers = re.sub(r"\d+", "{}", parameter), re.findall(r"\d+", parameter)
        module, _, kind = pattern.rpartition(".")
        if pattern in self.modules:
            theirs, ending = self.modules[pattern], ""
        else:
            theirs, ending = self.modules.get(parameter.rpartition(".")[0]) or self.modules[module], f".{kind}"
        names = [theirs] if isinstance(theirs, str) else theirs
        return Stored(
            tuple(f"{self.prefix}{name.format(*numbers)}{ending}" for name in names),
            kind == "weight" and module in self.transposed,
            self.interleaved.get(module, 0),
        )
