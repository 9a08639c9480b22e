"""`load` and `create`, and the thin `Model` that joins a checkpoint, an engine and the tasks."""

from uwaga.model.loading import create, load
from uwaga.model.model import Model

__all__ = ["Model", "create", "load"]
