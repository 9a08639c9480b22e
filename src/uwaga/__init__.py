"""uwaga runs Transformer models from Hugging Face checkpoints, fast. Start with `uwaga.load`."""

from importlib import import_module
from typing import TYPE_CHECKING

from uwaga.errors import UwagaError
from uwaga.results import Completion, Label, Ranked, Span

if TYPE_CHECKING:
    from uwaga.evaluation import evaluate
    from uwaga.model import Model, create, load

__version__ = "0.2.0"
__all__ = ["Completion", "Label", "Model", "Ranked", "Span", "UwagaError", "create", "evaluate", "load"]


def __getattr__(name: str) -> object:
    """PyTorch takes most of a second to import, which `uwaga --help` should not wait for."""
    if name not in __all__:
        raise AttributeError(f"module 'uwaga' has no attribute {name!r}")
    return getattr(import_module("uwaga.evaluation" if name == "evaluate" else "uwaga.model"), name)
