"""uwaga runs and trains Transformer models, fast. Start with `uwaga.load` or `uwaga.train`."""

from importlib import import_module
from typing import TYPE_CHECKING

from uwaga.errors import UwagaError
from uwaga.results import Completion, Label, Ranked, Span

if TYPE_CHECKING:
    from uwaga.evaluation import evaluate
    from uwaga.model import Model, create, load
    from uwaga.training import train

__version__ = "0.2.0"
__all__ = ["Completion", "Label", "Model", "Ranked", "Span", "UwagaError", "create", "evaluate", "load", "train"]


def __getattr__(name: str) -> object:
    """PyTorch takes most of a second to import, which `uwaga --help` should not wait for."""
    if name not in __all__:
        raise AttributeError(f"module 'uwaga' has no attribute {name!r}")
    room = {"evaluate": "evaluation", "train": "training"}.get(name, "model")
    return getattr(import_module(f"uwaga.{room}"), name)
