"""A model on a chosen runner, with small steps and a small cache."""

import os

import pytest
import torch

import uwaga
from uwaga.model.adapters import opened
from uwaga.ops.eager import EagerRunner
from uwaga.ops.runner import Capacity

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
ON_GPU = [pytest.param(way, marks=needs_gpu) for way in ("cuda", "triton")]
os.environ["UWAGA_TRITON"] = "1"


def load(folder, way, precision="float32", adapter=None, tokens=37, pages=6):
    """The ways "cpu" and "cuda" are the PyTorch ops there, and "triton" is the kernels, as a user loads them."""
    if way == "triton":
        sizes = {"step_tokens": tokens, "cache_tokens": 32 * pages}
        return uwaga.load(folder, device="cuda", precision=precision, adapter=adapter, **sizes)
    return started(opened(folder, None, adapter), EagerRunner, way, precision, Capacity(tokens, pages=pages))


def started(held, kind, device, precision, capacity):
    source = held.source
    runner = kind(held.new_outline(), source.config, precision, capacity, torch.device(device))
    runner.load(held.weights(source.blocks, source.layers))
    return uwaga.Model(source, None, runner, precision, held)
