"""How well a model does on a user's data. Each task is one file, with its roles, its options and its metrics."""

from uwaga.evaluation.choosing import evaluate

__all__ = ["evaluate"]
