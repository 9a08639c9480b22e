"""Runs a function of some tables. The first call for each shape of them is captured, and later ones replay it."""

import threading
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

from uwaga.ops.cuda.tables import Tables

ALIGNMENT = 4  # integers. Triton compiles again for a pointer that is not a multiple of 16 bytes
_capturing = threading.Lock()  # PyTorch allows one capture at a time in a process


class Graphs:
    """They share the memory of their temporary values, so a function must leave its results in buffers of its own."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._captured: dict[Hashable, tuple[Callable[[], object], Tensor]] = {}
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._pool: Any = None

    def run(self, name: Hashable, tables: Tables, function: Callable[[Mapping[str, Tensor]], object]) -> None:
        """`name` stands for all that the function's launches depend on, besides the tables' lengths."""
        lengths = [len(table) for table in tables.values()]
        *starts, end = accumulate((length + -length % ALIGNMENT for length in lengths), initial=0)
        numbers, key = np.zeros(end, np.int32), (name, *lengths)
        for start, table in zip(starts, tables.values(), strict=True):
            numbers[start : start + len(table)] = table
        if key in self._captured:
            replay, buffer = self._captured[key]
            buffer.copy_(torch.from_numpy(numbers), non_blocking=True)
            replay()
            return
        buffer = torch.from_numpy(numbers).to(self._device)
        views = {each: buffer[start : start + len(tables[each])] for each, start in zip(tables, starts, strict=True)}
        launch = partial(function, views)
        launch()  # this does the step and compiles its kernels, while a capture runs nothing
        self._captured[key] = self._capture(launch) if self._stream is not None else launch, buffer

    def _capture(self, launch: Callable[[], object]) -> Callable[[], object]:
        graph = torch.cuda.CUDAGraph()
        with _capturing, torch.cuda.stream(self._stream):
            with torch.inference_mode(False):  # it makes tensors that other code's captures write to
                graph.capture_begin(self._pool, capture_error_mode="relaxed")  # other threads go on using the device
            try:
                launch()
            finally:
                graph.capture_end()
        self._pool = graph.pool()
        return graph.replay
