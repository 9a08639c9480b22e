"""The ops under autograd, on CPU kernels with backward passes of their own.

Importing this replaces the forms of recurrences, which loop in Python. The rest are replaced only within `tuned`,
since a kernel has no second derivative and takes no other type than float32 and bfloat16.
"""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from uwaga.ops import forms
from uwaga.ops.cpu.training import attention, recurrences, rowwise

TRIM_THRESHOLD, MMAP_THRESHOLD = -1, -3  # glibc's numbers for these settings

forms.TUNED |= forms.on("cpu", recurrences.OPS)


@contextmanager
def tuned(threads: int) -> Iterator[None]:
    """Within it, this thread's ops run on fused kernels, and memory that a step frees is kept for the next."""
    fused = {**attention.OPS, **rowwise.OPS, "sinusoids": forms.remembered_sinusoids()}
    token = forms.KERNELS.set(forms.TUNED | forms.on("cpu", fused))
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    _keep_freed(1 << 30)
    try:
        yield
    finally:
        _keep_freed(64 << 20)
        torch.set_num_threads(before)
        forms.KERNELS.reset(token)


def _keep_freed(size: int) -> None:
    """Otherwise glibc gives each step's activations back to the system, and the next step faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.pythonapi.mallopt(MMAP_THRESHOLD, 32 << 20)
        ctypes.pythonapi.mallopt(TRIM_THRESHOLD, size)
