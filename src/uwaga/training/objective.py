"""What the loop asks of a task: examples of known sizes, lessons made of some of them, and a lesson's loss."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from uwaga.ops import Batch


class Examples(Protocol):
    """The rows of one file, ready to learn from. They lie on disk."""

    sizes: NDArray[np.int32]  # the tokens of each, with its source's
    digest: str  # of their content, so that a resumed run can tell other data


@dataclass(frozen=True)
class Lesson:
    """What one forward pass learns from."""

    batch: Batch
    targets: Tensor
    count: int  # of the terms that its loss sums, by which a step's total is divided


Held = TypeVar("Held", Lesson, Batch)


def moved(given: Held, device: torch.device) -> Held:
    """With all its tensors on a device."""
    tensors = {name: each.to(device) for name, each in vars(given).items() if isinstance(each, Tensor)}
    batches = {name: moved(each, device) for name, each in vars(given).items() if isinstance(each, Batch)}
    tables = {
        name: {key: tensor.to(device) for key, tensor in each.items()}
        for name, each in vars(given).items()
        if isinstance(each, dict)
    }
    changes: dict[str, Any] = tensors | batches | tables
    return replace(given, **changes)


class Objective(ABC):
    extras: nn.Module | None = None  # trained beside the network and not saved with it, as ELECTRA's generator is
    splits = True  # whether a step's examples may go in several lessons; not so if they are each other's negatives
    refuses: Sequence[str] = ()  # the settings of a recipe that must be 0
    terms: dict[str, Any] = {}  # noqa: RUF012  # its own settings, which a run records

    def begin(self, network: Any) -> None:  # noqa: B027
        """Sees the network as it starts, before a resumed run has put its weights in."""

    @abstractmethod
    def lesson(self, examples: Any, picks: Sequence[int], seed: int | None) -> Lesson:
        """All that is random about an example follows from the seed and its index. With no seed, it is for scoring."""

    @abstractmethod
    def loss(self, network: Any, lesson: Lesson, smoothing: float = 0.0) -> Tensor:
        """A sum, not a mean."""

    def hits(self, network: Any, lesson: Lesson) -> tuple[Tensor, int | None]:
        """The loss, and how many of the targets are predicted, for a task that is judged by that."""
        return self.loss(network, lesson), None
