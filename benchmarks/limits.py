"""What the machine can do at best: stream memory, and multiply matrices."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from numba import njit, types
from numba.extending import intrinsic

from uwaga.ops.cpu.kernels.access import load
from uwaga.ops.cpu.kernels.pointers import PointerType, prefetch
from uwaga.ops.cpu.kernels.vectors import splat, total
from uwaga.ops.cpu.memory import Arena
from uwaga.ops.cpu.target import TARGET


@intrinsic
def _floats_at(_, address):
    kind = PointerType(types.float32)
    return kind(address), lambda context, builder, _, values: builder.inttoptr(*values, context.get_value_type(kind))


@njit(nogil=True)
def _read(address, count, streams, passes):
    start, length, sums = _floats_at(address), count // streams // 32 * 32, splat(0, 32)
    for _ in range(passes):
        for at in range(0, length, 32):
            for stream in range(streams):
                here = start + (stream * length + at)
                prefetch(here + 1024)
                prefetch(here + 1040)
                sums += load(here, 32)
    return total(sums)


def bandwidth(size, threads):
    """Bytes a second over a buffer of a model's size, on huge pages, by the best number of streams a thread."""
    shares = Arena().zeros(np.float32, threads, size // 4 // threads // 32 * 32)
    shares[:] = 1
    passes, best = max(2, 8_000_000_000 // size), 0.0
    _read(shares.ctypes.data, 0, 1, 1)
    with ThreadPoolExecutor(threads) as pool:
        for streams in (1, 2, 4):
            started = time.perf_counter()
            for reading in [pool.submit(_read, share.ctypes.data, len(share), streams, passes) for share in shares]:
                reading.result()
            best = max(best, passes * shares.nbytes / (time.perf_counter() - started))
    return best


def arithmetic(precision, threads):
    """Operations a second in a large product through oneDNN, and their type: float32 where torch has no fast other."""
    if not {"int8": TARGET.isa == "avx512", "bfloat16": TARGET.multiplies_bfloat16}.get(precision):
        precision = "float32"
    torch.set_num_threads(threads)
    size, times = 2048, []
    x = torch.randint(-100, 100, (size, size)).to(getattr(torch, precision))
    x = x.to_mkldnn() if precision == "float32" else x
    multiply = {"int8": torch._int_mm, "bfloat16": torch.mm, "float32": torch.nn.functional.linear}[precision]
    for _ in range(20):
        started = time.perf_counter()
        multiply(x, x)
        times.append(time.perf_counter() - started)
    return 2 * size**3 / min(times), precision
