"""The learning rate of each step: a warm-up, and then a decay."""

import math
from collections.abc import Callable

from uwaga.training.recipes import Recipe

DECAYS: dict[str, Callable[[float], float]] = {  # of the share of the run that is done
    "linear": lambda done: 1 - done,
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    "plateau": lambda done: min(1.0, (1 - done) / 0.4),
}


def rate(recipe: Recipe, step: int, done: float) -> float:
    """`step` counts from 1, and `done` is the share of the run that lies before the middle of that step."""
    warm = done / recipe.warmup_share if recipe.warmup is None else step / max(recipe.warmup, 1)
    if recipe.schedule == "paper":  # Vaswani et al. 2017, equation 3
        return recipe.lr * min(warm, 1 / math.sqrt(warm))
    return recipe.lr * min(warm, 1.0) * DECAYS[recipe.schedule](done)
