"""A runner on the PyTorch forms, for any device that PyTorch has."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from uwaga import machine
from uwaga.config import Config, Precision
from uwaga.errors import UwagaError
from uwaga.ops.batch import PAGE, Batch, KeyValues, Segment
from uwaga.ops.runner import Capacity, Choice, Draw, Runner, Weights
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
    token = _sample(logits.clone(), draw) if draw.forced is None else draw.forced
    return Choice(token, float(logits.log_softmax(0)[token]))


def _sample(scores: Tensor, draw: Draw) -> int:
    seen = scores[list(draw.penalised)]
    scores[list(draw.penalised)] = torch.where(seen > 0, seen / draw.penalty, seen * draw.penalty)
    scores[list(draw.bias)] += scores.new_tensor(list(draw.bias.values()))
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
        states: list[KeyValues] = [module.state for module in network.modules() if hasattr(module, "state")]  # type: ignore[misc]
        self.weight_bytes = sum(each.numel() for each in network.parameters()) * self._dtype.itemsize
        self.page_bytes = sum(2 * PAGE * state.heads * state.size for state in states) * self._dtype.itemsize
        free = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else machine.free_memory()
        self.pages = capacity.pages_in(free - self.weight_bytes, self.page_bytes, config.context)
        needed = self.weight_bytes + self.pages * self.page_bytes
        machine.require_memory(
            f"in {precision} on {device}, the model", needed, free, "choose a smaller model or cache"
        )
        self._cache = {
            state: torch.empty(2, self.pages, PAGE, state.heads, state.size, dtype=self._dtype, device=device)
            for state in states
        }

    def __str__(self) -> str:
        return f"PyTorch ops on {self._device}"

    def load(self, weights: Weights) -> None:
        self._network.to("meta")
        fill(self._network, weights, self._dtype, self._device)

    @torch.no_grad()
    def _step(self, segments: Sequence[Segment], draws: Sequence[Draw]) -> list[Choice]:
        self._logits: Tensor = self._network(Batch.pack(segments, self._device, self._cache)).float()
        return [choose(row, draw) for row, draw in zip(self._logits, draws, strict=True)]

    def logits(self, rows: slice) -> Tensor:
        return self._logits[rows].to("cpu", copy=True)

    def copy_page(self, source: int, target: int) -> None:
        for pages in self._cache.values():
            pages[:, target] = pages[:, source]
