"""How to train when the user does not say: the defaults, by where a run starts from and by its task."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Literal

from uwaga.config import Config, RelativePositions
from uwaga.training.hardware import CPU, Hardware
from uwaga.training.options import Options

Start = Literal["scratch", "full", "lora"]


@dataclass(frozen=True, kw_only=True)
class Recipe:
    lr: float  # the peak
    batch_size: int  # in examples
    batch_tokens: int = 4096  # a default batch of long examples is cut to about this
    epochs: float
    optimizer: str = "adamw"
    schedule: str = "linear"
    warmup: int | None = None  # in steps; if None, `warmup_share` of the run
    warmup_share: float = 0.05
    betas: tuple[float, float] = (0.9, 0.99)
    eps: float = 1e-8
    weight_decay: float = 0.01
    clip: float = 1.0
    dropout: float = 0.0
    smoothing: float = 0.0
    head_boost: float = 1.0  # of the rate, for the last layer of a head that a trained model gains
    pass_tokens: int = 0  # 0 is as many as the hardware has room for


UNRECORDED = ("epochs", "batch_tokens")  # a run records the steps and the batch size that follow from them
UNTUNED = {"head_boost": 1.0}  # for a run whose record lacks them
STARTS: dict[Start, Recipe] = {
    "scratch": Recipe(lr=3e-3, batch_size=64, epochs=5, optimizer="muon", weight_decay=0.1),
    "full": Recipe(lr=5e-5, batch_size=16, epochs=3),
    "lora": Recipe(lr=5e-4, batch_size=16, epochs=3, weight_decay=0.0),
}
PAIRS: dict[str, Any] = {"batch_size": 8, "epochs": 1}
PROMPTS: dict[str, Any] = {"batch_tokens": 1 << 30, "epochs": 1, "weight_decay": 0.0, "schedule": "plateau"}
TASKS: dict[tuple[str, Start], dict[str, Any]] = {
    ("causal", "scratch"): {"batch_tokens": 2048, "schedule": "plateau"},
    ("seq2seq", "scratch"): {"batch_size": 128, "epochs": 10, "dropout": 0.1, "smoothing": 0.1},
    ("classify", "scratch"): {"lr": 1e-3, "epochs": 10, "dropout": 0.1},
    ("tag", "scratch"): {"lr": 1e-3, "epochs": 10, "dropout": 0.1},
    ("causal", "full"): {"epochs": 1},
    ("chat", "full"): {"batch_size": 8, "epochs": 1},
    ("classify", "full"): {"lr": 1e-4, "batch_size": 32, "dropout": 0.1},
    ("tag", "full"): {"dropout": 0.1},
    ("contrastive", "full"): {"lr": 2e-5, "batch_size": 32, "epochs": 1},
    ("causal", "lora"): {"epochs": 1},
    ("chat", "lora"): {"batch_size": 8, "epochs": 1},
    ("reward", "full"): PAIRS | {"head_boost": 10},
    ("reward", "lora"): PAIRS,
    ("dpo", "full"): PAIRS | {"lr": 5e-6},
    ("dpo", "lora"): PAIRS | {"lr": 1e-4},
    ("ppo", "scratch"): PROMPTS,
    ("ppo", "full"): PROMPTS | {"lr": 2e-5, "batch_size": 32, "head_boost": 15},
    ("ppo", "lora"): PROMPTS | {"lr": 3e-4, "batch_size": 32},
    ("grpo", "scratch"): PROMPTS | {"batch_size": 8},
    ("grpo", "full"): PROMPTS | {"lr": 2e-5, "batch_size": 4},
    ("grpo", "lora"): PROMPTS | {"lr": 3e-4, "batch_size": 4},
}
IMAGES: dict[str, Any] = {"batch_size": 8, "batch_tokens": 32_768}  # for a trained model
NARROW, NARROW_RATE = 128, 0.012  # for a new language model. A wider one gets less, since Muon's steps grow with width
BASE_WIDTH = 768  # of the text encoders that the rates for labels suit. A wider one gets less, and a narrower more
HEAD_RATE, MOST_LABELS = 1e-3, 100  # times the root of the labels, since a step sees few of each among many
T5_BOOST = 4  # of the rate. T5's weights are large, since Adafactor trained them in steps relative to their size
PAPER_WARMUP = 4000
PAPER: dict[str, Any] = {"optimizer": "adamw", "betas": (0.9, 0.98), "eps": 1e-9, "weight_decay": 0.0}
PAPER |= {"dropout": 0.1, "smoothing": 0.1}  # Vaswani et al. 2017, sections 5.3 and 5.4


def recipe_for(
    options: Options, task: str, start: Start, config: Config, mean_size: float, hardware: Hardware = CPU
) -> Recipe:
    """`mean_size` is an example's, in tokens."""
    recipe = replace(STARTS[start], **TASKS.get((task, start), {}))
    if config.image and start != "scratch":
        recipe = replace(STARTS[start], **IMAGES)
    batch_size = max(1, min(recipe.batch_size, round(recipe.batch_tokens / mean_size)))
    recipe = replace(recipe, batch_size=batch_size, pass_tokens=recipe.pass_tokens or _pass_tokens(config, hardware))
    if (task, start, options.optimizer or recipe.optimizer) == ("causal", "scratch", "muon"):
        recipe = replace(recipe, lr=NARROW_RATE * min(1, math.sqrt(NARROW / config.width)))
    labels = task in ("classify", "tag") and start != "scratch"
    if labels and start == "full" and not config.image:
        recipe = replace(recipe, lr=recipe.lr * min(2, (BASE_WIDTH / config.width) ** 2))
    elif start == "full" and isinstance(config.positions, RelativePositions) and config.encoder:
        recipe = replace(recipe, lr=recipe.lr * T5_BOOST)
    if options.schedule == "paper":
        warmup = PAPER_WARMUP if options.warmup is None else options.warmup
        recipe = replace(recipe, **PAPER, warmup=warmup, lr=1 / math.sqrt(config.width * max(warmup, 1)))
    if labels and config.head:
        head_rate = HEAD_RATE * math.sqrt(min(config.head.outputs, MOST_LABELS))
        recipe = replace(recipe, head_boost=max(1.0, head_rate / max(recipe.lr, options.lr or 0)))
    given = {each.name: getattr(options, each.name, None) for each in fields(Recipe)}
    return replace(recipe, **{name: value for name, value in given.items() if value is not None})


def resumed(recipe: Recipe, options: Options, recorded: Mapping[str, Any]) -> Recipe:
    """What the user leaves unset stays as the run began, whatever today's defaults are."""
    unset = {each.name for each in fields(Recipe) if getattr(options, each.name, None) is None} - {*UNRECORDED}
    return replace(recipe, **{name: value for name, value in {**UNTUNED, **recorded}.items() if name in unset})


def _pass_tokens(config: Config, hardware: Hardware) -> int:
    """For the way back, a block keeps about twenty float32 numbers for each channel of a token."""
    if config.stages:  # whose tokens merge, so that a pass needs many for the later stages' sake
        channels = sum(len(stage.mixers) * stage.width * stage.context for stage in config.stages) / config.context
        return int(hardware.activation_bytes / (80 * channels))
    depth = max(len(config.order or config.mixers), 1)
    return min(max(int(hardware.activation_bytes / (80 * depth * config.width)), 256), hardware.most_tokens)
