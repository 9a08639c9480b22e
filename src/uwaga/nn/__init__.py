"""The layers, each written once: they train under autograd, and are recorded for the engine."""

import torch

from uwaga.config import Config
from uwaga.nn.encoder import Encoder
from uwaga.nn.network import Network
from uwaga.nn.stack import Stack
from uwaga.nn.vision import Swin, VisionTransformer

__all__ = ["Encoder", "Network", "Stack", "build", "outline"]


def build(config: Config) -> Stack:
    """A network whose matrices are not yet set."""
    if config.image:
        return (Swin if config.stages else VisionTransformer)(config)
    return (Network if config.generates else Encoder)(config)


def outline(config: Config) -> Stack:
    """A network whose parameters have shapes and no storage."""
    with torch.device("meta"):
        return build(config)
