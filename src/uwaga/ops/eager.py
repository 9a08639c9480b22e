"""A runner on the PyTorch forms, for any device that PyTorch has."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from uwaga import machine
from uwaga.config import Config, Precision
from uwaga.errors import UwagaError
from uwaga.ops import symbols
from uwaga.ops.batch import EMPTY, PAGE, Batch, KeyValues, Recurrent, Segment
from uwaga.ops.low_rank import banks_in
from uwaga.ops.passages import Layout, Output
from uwaga.ops.runner import Capacity, Choice, Draw, Runner, Weights, page_columns, recorded, slot_columns
from uwaga.progress import progress


def fill(network: nn.Module, weights: Weights, dtype: torch.dtype, device: torch.device) -> None:
    """Gives each parameter of a network storage of its own, holding `weights`."""
    state = {}
    with progress("Loading weights", sum(each.numel() for each in network.parameters()), " weights") as advance:
        for name, parameter in network.named_parameters():
            state[name] = torch.cat([block.to(device, dtype) for block in weights(name)]).contiguous()
            advance(parameter.numel())
    network.load_state_dict(state, assign=True)


def choose(logits: Tensor, draw: Draw) -> Choice:
    """The specification of a draw, for one row of float32 logits."""
    if not logits.isfinite().all():
        return Choice(0, torch.nan)
    logprobs = logits.log_softmax(0)
    if draw.forced is not None:
        return Choice(draw.forced, float(logprobs[draw.forced]))
    if not draw.ranked:
        token = _sample(_adjusted(logits, draw), draw)
        return Choice(token, float(logprobs[token]))
    scores = _adjusted(logprobs, draw)
    best, tokens = (scores.log_softmax(0) if draw.renormalised else scores).sort(descending=True, stable=True)
    ranking = torch.stack([best, tokens, logprobs[tokens]], 1)[: draw.ranked]
    return Choice(int(tokens[0]), float(logprobs[tokens[0]]), ranking[ranking[:, 0] > -torch.inf].flatten().tolist())


def _adjusted(scores: Tensor, draw: Draw) -> Tensor:
    scores = scores.clone()
    seen = scores[list(draw.penalised)]
    scores[list(draw.penalised)] = torch.where(seen > 0, seen / draw.penalty, seen * draw.penalty)
    scores[list(draw.bias)] += scores.new_tensor(list(draw.bias.values()))
    if draw.allowed is not None:
        scores[torch.from_numpy(~draw.allowed).to(scores.device)] = -torch.inf
    return scores


def _sample(scores: Tensor, draw: Draw) -> int:
    if draw.temperature == 0:
        return int(scores.argmax())
    weights = ((scores - scores.max()).double() / draw.temperature).exp()
    ranked, order = scores.sort(descending=True)
    if 0 < draw.top_k < len(scores):
        weights[scores < ranked[draw.top_k - 1]] = 0
    if draw.top_p < 1:  # at 1, rounding in the running sum would still cut the far tail
        mass = weights[order].cumsum(0)
        weights[scores < ranked[torch.searchsorted(mass, draw.top_p * mass[-1])]] = 0
    weights[weights < max(draw.min_p, 2**-126.5)] = 0  # anything lighter is 0 in a float32 kernel
    mass = weights.cumsum(0)
    return int(torch.searchsorted(mass, draw.uniform * mass[-1], right=True))


class EagerRunner(Runner):
    def __init__(
        self, network: nn.Module, config: Config, precision: Precision, capacity: Capacity, device: torch.device
    ) -> None:
        """Takes over `network`, which is on the meta device until `load`."""
        super().__init__(config, capacity)
        if precision == "int8":
            raise UwagaError(f"int8 runs on the CPU only; on {device}, choose bfloat16 or float32")
        self._network, self._device, self._dtype = network.eval(), device, getattr(torch, precision)
        self._banks = banks_in(network)
        self.adapters = self._banks[0].count if self._banks else 1
        nodes = [node for result in recorded(network, config).values() for node in symbols.in_order(result)]
        columns = page_columns(nodes, config, lambda state: 2 * PAGE * state.heads * state.size)
        width = max((each.stop for each in columns.values()), default=1)
        self.weight_bytes = sum(each.numel() for each in network.parameters()) * self._dtype.itemsize
        self.page_bytes = width * self._dtype.itemsize
        free = _free_memory(device)
        self.pages = self.capacity.pages_in(free - self.weight_bytes, self.page_bytes, config.context if columns else 1)
        states = slot_columns(nodes, lambda state: state.depth * state.width)
        self.slot_bytes = 4 * max((each.stop for each in states.values()), default=0)
        self.slots = self.capacity.slots_in(free - self.weight_bytes, self.slot_bytes)
        needed = self.weight_bytes + self.pages * self.page_bytes + self.slots * self.slot_bytes
        way_out = "choose a smaller model, or lower cache_tokens or cache_states"
        machine.require_memory(f"in {precision} on {device}, the model with its cache", needed, free, way_out)
        if device.type == "cuda":  # the pools are taken whole, so prefixes may as well fill them
            self.capacity = replace(self.capacity, pages=self.pages, slots=self.slots)
        with self._working():
            self._pool = torch.empty(self.pages, width, dtype=self._dtype, device=device)
            slots = torch.empty(self.slots + 1, self.slot_bytes // 4, dtype=torch.float32, device=device)
            slots[EMPTY] = 0
        self._cache: dict[KeyValues | Recurrent, Tensor] = {
            state: self._pool[:, own].unflatten(1, (2, PAGE, state.heads, state.size)).transpose(0, 1)
            for state, own in columns.items()
        }
        self._cache |= {state: slots[:, own].unflatten(1, (state.depth, state.width)) for state, own in states.items()}

    def __str__(self) -> str:
        return f"PyTorch ops on {self._device}"

    @contextmanager
    def _working(self) -> Iterator[None]:
        try:
            with torch.inference_mode(), torch.cuda.device(self._device if self._device.type == "cuda" else -1):
                yield
        except torch.OutOfMemoryError:
            raise UwagaError(
                f"{self._device} ran out of memory; free some, or load the model with fewer cache_tokens or step_tokens"
            ) from None

    def load(self, weights: Weights) -> None:
        with self._working():
            self._network.to("meta")
            fill(self._network, weights, self._dtype, self._device)

    def _step(self, segments: Sequence[Segment], draws: Sequence[Draw], sources: Sequence[Segment]) -> list[Choice]:
        logits = [self._pass(each, segments, sources) for each in sorted({segment.adapter for segment in segments})]
        self._logits: Tensor = logits[0]
        if logits[1:]:
            owners = torch.tensor([segment.adapter for segment in segments for _ in range(segment.outputs)])
            self._logits = torch.cat(logits)[owners.argsort(stable=True).argsort()]
        return [choose(row, draw) for row, draw in zip(self._logits, draws, strict=True)]

    def _pass(self, adapter: int, *work: Sequence[Segment]) -> Tensor:
        """The logits of one adapter's segments."""
        for bank in self._banks:
            bank.chosen = adapter
        segments, sources = ([segment for segment in each if segment.adapter == adapter] for each in work)
        logits: Tensor = self._network(Batch.pack(segments, self._device, self._cache, sources))
        return logits.float()

    def _read(
        self, layout: Layout, pixels: NDArray[np.float32] | None, output: Output, alone: bool
    ) -> NDArray[np.float32]:
        given = None if pixels is None else torch.tensor(pixels, dtype=self._dtype, device=self._device)
        forward: Any = self._network.logits if output == "head" else self._network.hidden
        result: Tensor = forward(layout.batch(self.config, self._device, given))
        return result.float().cpu().numpy()

    def logits(self, rows: slice) -> Tensor:
        return self._logits[rows].to("cpu", torch.float32, copy=True)

    def copy_page(self, source: int, target: int, slots: int) -> None:
        with self._working():
            self._pool[target] = self._pool[source]


def _free_memory(device: torch.device) -> int:
    if device.type != "cuda":
        return machine.free_memory()
    torch.cuda.empty_cache()  # what earlier models left with PyTorch's allocator counts as used until then
    return torch.cuda.mem_get_info(device)[0]
