"""Storage for kernels: zeroed, aligned, on huge pages where there are any, and free of cost until it is touched."""

import math
import mmap
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from uwaga.errors import UwagaError
from uwaga.ops.cpu.layout import round_up

Array: TypeAlias = NDArray[Any]

LINE = 64
APART = 4096  # elements left between threads' scratch rows, or the processor would prefetch one thread's for another
SLAB = 64 << 20


class Arena:
    """Hands out arrays from large mappings, each of which lives as long as any of its arrays."""

    def __init__(self, huge: bool = True) -> None:
        self._huge = huge
        self._free: Array = np.empty(0, np.uint8)

    def zeros(self, dtype: DTypeLike, *shape: int) -> Array:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if size > len(self._free):
            self._free = self._map(max(round_up(size, LINE), SLAB))
        array, self._free = self._free[:size], self._free[round_up(size, LINE) :]
        return array.view(dtype).reshape(shape)

    def rows(self, dtype: DTypeLike, rows: int, width: int) -> Array:
        """Rows an odd number of cache lines apart, so that a column does not crowd into a few sets of the cache."""
        per_line = LINE // np.dtype(dtype).itemsize
        return self.zeros(dtype, rows, (-(-width // per_line) | 1) * per_line)[:, :width]

    def _map(self, size: int) -> Array:
        try:
            memory = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)  # private, so a forked process gets its own
        except OSError:
            raise UwagaError(f"there is no room for a buffer of {size / 1e9:,.1f} GB; choose a smaller model") from None
        if self._huge and hasattr(mmap, "MADV_HUGEPAGE"):
            with suppress(OSError):  # a system without them
                memory.madvise(mmap.MADV_HUGEPAGE)
        return np.frombuffer(memory, np.uint8)


def absent(dtype: DTypeLike = np.float32, dimensions: int = 1) -> Array:
    """What a kernel sees as a null pointer."""
    return np.empty((0,) * dimensions, dtype)
