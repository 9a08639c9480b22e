"""Which examples each step learns from. It follows from the seed and the step alone, so a resumed run agrees."""

import hashlib
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray


def derived(seed: int, *purpose: object) -> int:
    """A seed of 32 bits for one purpose."""
    return int.from_bytes(hashlib.blake2b(" ".join(map(str, (seed, *purpose))).encode(), digest_size=4).digest())


def shuffled(count: int, seed: int) -> NDArray[np.int64]:
    return np.random.RandomState(seed).permutation(count)  # the one generator whose stream NumPy never changes


class Order:
    """Each epoch is a new shuffle of all the examples, and ends with a smaller batch if they do not divide."""

    def __init__(self, count: int, batch_size: int, seed: int) -> None:
        self._count, self._batch_size, self._seed = count, batch_size, seed
        self.epoch_steps = -(-count // batch_size)
        self._epoch = -1

    def picks(self, step: int) -> list[int]:
        epoch, at = divmod(step, self.epoch_steps)
        if epoch != self._epoch:
            self._epoch, self._shuffled = epoch, shuffled(self._count, derived(self._seed, "epoch", epoch))
        picks: list[int] = self._shuffled[at * self._batch_size : (at + 1) * self._batch_size].tolist()
        return picks


def split(picks: Sequence[int], sizes: NDArray[np.int32], most: float) -> Iterator[Sequence[int]]:
    """Runs of picks with at most that many tokens each. A longer example goes alone."""
    start, tokens = 0, 0
    for at, size in enumerate(sizes[picks].tolist()):
        if at > start and tokens + size > most:
            yield picks[start:at]
            start, tokens = at, 0
        tokens += size
    yield picks[start:]
