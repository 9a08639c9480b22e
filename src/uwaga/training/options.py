"""What a user asks of a run, checked as far as can be done without the model or the data."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any

from uwaga.errors import UwagaError, real, whole


@dataclass(frozen=True, kw_only=True)
class Options:
    """Named as on the command line. None leaves a matter to the recipe, the model or the data."""

    data: Any
    out: Path
    eval: Any = None
    model: str | os.PathLike[str] | None = None
    revision: str | None = None
    preset: str | None = None
    set: Mapping[str, Any] | Sequence[str] | None = None
    task: str | None = None
    column: Mapping[str, str | Sequence[str]] | Sequence[str] | None = None
    source: str | None = None
    target: str | None = None
    tokenizer: str | None = None
    max_length: int | None = None
    format: str | None = None
    encoding: str | None = None
    header: bool | None = None
    quoted: bool | None = None
    sheet: str | None = None
    lora: int | None = None
    lora_targets: Sequence[str] | None = None
    minutes: float | None = None
    steps: int | None = None
    epochs: float | None = None
    lr: float | None = None
    batch_size: int | None = None
    optimizer: str | None = None
    schedule: str | None = None
    warmup: int | None = None
    weight_decay: float | None = None
    clip: float | None = None
    dropout: float | None = None
    smoothing: float | None = None
    reward: str | os.PathLike[str] | Callable[..., float] | None = None
    kl: float | None = None
    max_tokens: int | None = None
    temperature: float | None = None
    samples: int | None = None
    minibatches: int | None = None
    reuse: int | None = None
    pretrain: Any = None
    pretrain_weight: float | None = None
    eval_every: int | None = None
    seed: int = 0
    precision: str = "auto"
    device: str = "cpu"
    pass_tokens: int | None = None
    recompute: bool = False
    threads: int | None = None
    resume: bool = False
    overwrite: bool = False
    began: float = field(init=False, default_factory=lambda: time.monotonic())

    @property
    def terms(self) -> dict[str, Any]:
        """The options of alignment that are given."""
        return {name: getattr(self, name) for name in TERMS if getattr(self, name) is not None}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def checked(**given: Any) -> Options:
    given = {name: value for name, value in given.items() if value is not None}
    known = [each.name for each in fields(Options) if each.init]
    for name in sorted(given.keys() - known):
        near = get_close_matches(name, known, 1)
        hint = f"did you mean {near[0]}?" if near else "help(uwaga.train) lists those that are"
        raise UwagaError(f"the option {name} is not supported; {hint}")
    given |= {name: check(flag(name), given[name]) for name, check in CHECKS.items() if name in given}
    active = {name for name, value in given.items() if value is not False and (name != "set" or value)}
    for names, need in NEEDED.items():
        if active.isdisjoint(names):
            raise UwagaError(f"training needs {need}")
    for names in EXCLUSIVE:
        if len(both := [flag(name) for name in names if name in active]) > 1:
            raise UwagaError(f"{' and '.join(both)} do not go together; give one of them")
    for name, other in DEPENDENT.items():
        if name in active and other not in active:
            raise UwagaError(f"{flag(name)} applies only with {flag(other)}; drop it, or give both")
    return Options(**given)


def _one_of(*choices: str) -> Callable[[str, Any], str]:
    def check(name: str, value: Any) -> str:
        if not isinstance(value, str) or value.lower() not in choices:
            raise UwagaError(f"{name} is one of {', '.join(choices)}, not {value!r:.60}")
        return value.lower()

    return check


def _positive(name: str, value: Any) -> float:
    if (number := real(name, value)) <= 0:
        raise UwagaError(f"{name} must be above 0, not {value!r}")
    return number


def _switch(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise UwagaError(f"{name} is True or False, not {value!r:.60}")
    return value


def _name(name: str, value: Any) -> str:
    if not isinstance(value, str | os.PathLike) or not value:
        saved = "; save the model, and give its folder" if hasattr(value, "save") else ""
        raise UwagaError(f"{name} takes a name, not {value!r:.60}{saved}")
    return str(os.fspath(value))


def _names(name: str, value: Any) -> list[str]:
    given = value if isinstance(value, list | tuple) and value else [value]
    return [part.strip() for each in given for part in _name(name, each).split(",")]


CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "out": lambda name, value: Path(os.path.expanduser(_name(name, value))),
    "lora_targets": _names,
    "optimizer": _one_of("adamw", "muon"),
    "schedule": _one_of("linear", "cosine", "plateau", "paper"),
    "precision": _one_of("auto", "float32", "bfloat16"),
    "seed": partial(whole, least=0, most=2**63 - 1),
    "warmup": partial(whole, least=0, most=10**12),
    "model": lambda name, value: _name(name, value) and value,  # a Path is never looked for on the Hub
    **dict.fromkeys(("preset", "revision", "task", "source", "target", "tokenizer"), _name),
    **dict.fromkeys(("steps", "batch_size", "max_length", "eval_every"), partial(whole, least=1, most=10**12)),
    "pass_tokens": partial(whole, least=1, most=10**12),
    "lora": partial(whole, least=1),
    "threads": partial(whole, least=1),
    **dict.fromkeys(("minutes", "epochs", "lr"), _positive),
    **dict.fromkeys(("weight_decay", "clip"), partial(real, least=0)),
    **dict.fromkeys(("dropout", "smoothing"), partial(real, least=0, most=0.9)),
    **dict.fromkeys(("recompute", "resume", "overwrite"), _switch),
    "reward": lambda name, value: (callable(value) or _name(name, value)) and value,
    "kl": partial(real, least=0),
    "temperature": partial(real, least=0.01, most=100),
    "pretrain_weight": _positive,
    "max_tokens": partial(whole, least=1),
    **dict.fromkeys(("samples", "minibatches", "reuse"), partial(whole, least=1, most=1024)),
}
TERMS = ("reward", "kl", "max_tokens", "temperature", "samples", "minibatches", "reuse", "pretrain", "pretrain_weight")
NEEDED = {
    ("model", "preset"): "--model, to fine-tune one, or --preset, such as gpt-tiny, to start from scratch",
    ("data",): "--data: a file, two line-aligned files, or a folder of images",
    ("out",): "--out, a folder for the model",
}
EXCLUSIVE = (("model", "preset"), ("minutes", "steps", "epochs"), ("resume", "overwrite"))
DEPENDENT = {
    "set": "preset",
    "revision": "model",
    "lora": "model",
    "lora_targets": "lora",
    "pretrain_weight": "pretrain",
}
