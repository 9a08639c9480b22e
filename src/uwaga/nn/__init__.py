"""The layers, each written once: they train under autograd, and are recorded for the engine."""

from uwaga.nn.network import Network

__all__ = ["Network"]
