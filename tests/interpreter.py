"""A pytest plugin. With no GPU, Triton interprets its kernels, which it must be told before anything imports it."""

import os

import torch

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"
