"""Launches one kernel on tensors, between PyTorch's own ops."""

import ctypes
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from uwaga.ops.batch import Batch
from uwaga.ops.cpu.launch import Launch
from uwaga.ops.cpu.memory import Array
from uwaga.ops.cpu.threads import MAX_THREADS, Tape


def run(kernel: str, /, **arguments: object) -> None:
    """In `parts()` parts. PyTorch's threads spin on the cores for long after each op, so they are given the work."""
    launch, (fork, gang) = Launch(kernel, **arguments), _gang()
    if fork is None:
        return Tape([launch]).replay(parts(), parts())
    job = np.concatenate(
        [np.zeros(4, np.int64), [launch.function], launch.slots]
    )  # the gang's slots, its ticket, a tape
    address = job.ctypes.data
    job[:3] = address + 24, address + 32, parts()
    fork(gang, address, parts(), 0)


def parts() -> int:
    return min(torch.get_num_threads(), MAX_THREADS)


def array(x: Tensor) -> Array:
    """The same memory if its rows are contiguous, and else a copy."""
    x = (x if x.stride(-1) == 1 else x.contiguous()).detach()
    return (x.view(torch.uint16) if x.dtype == torch.bfloat16 else x).numpy()


def bounds_of(batch: Batch) -> Array:
    """The row at which each sequence begins, and then the end of the last."""
    return np.cumsum([0, *(len(segment.tokens) for segment in batch.segments)])


def empty(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.empty(shape, dtype=dtype, device="cpu")


def zeros(*shape: int) -> Tensor:
    return empty(*shape).zero_()


@cache
def _gang() -> tuple[Any, int]:
    """OpenMP's call for running a function on all its threads, where PyTorch has loaded one; and our function."""
    fork = getattr(ctypes.pythonapi, "GOMP_parallel", None)
    kind = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint)
    launch = Launch("replay.gang", ticket=np.zeros(1, np.int64), tape=0, parts=0)
    return fork and ctypes.cast(fork, kind), launch.function
