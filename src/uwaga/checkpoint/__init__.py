"""Hugging Face checkpoints: finding them, reading them and writing them."""

from uwaga.checkpoint.fresh import Fresh
from uwaga.checkpoint.reading import Checkpoint
from uwaga.checkpoint.refit import Refit
from uwaga.checkpoint.writing import save

__all__ = ["Checkpoint", "Fresh", "Refit", "save"]
