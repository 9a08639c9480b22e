"""AdamW (Loshchilov and Hutter 2019), and Muon (Jordan et al. 2024) for the hidden matrices.

Neither comes from torch.optim, which imports PyTorch's compiler, and whose Muon always multiplies in bfloat16.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import partial

import torch
from torch import Tensor

from uwaga.training.recipes import Recipe

MOMENTUM = 0.9
QUINTIC = (3.4445, -4.7750, 2.0315)  # five rounds of ax + bx^3 + cx^5 take singular values to between 0.7 and 1.2
ROUNDS = 5


class AdamW:
    def __init__(self, parameters: Mapping[str, Tensor], recipe: Recipe, decay: float, boost: float = 1.0) -> None:
        self._recipe, self._decay, self._boost = recipe, decay, boost
        self._slots = [(each, torch.zeros_like(each), torch.zeros_like(each)) for each in parameters.values()]
        self.state = {
            f"{kind}/{name}": moment
            for name, (_, *moments) in zip(parameters, self._slots, strict=True)
            for kind, moment in zip(("mean", "square"), moments, strict=True)
        }

    def update(self, step: int, rate: float, divisor: float) -> None:
        """`step` counts from 1. The gradients are divided by `divisor` on the way."""
        if not (slots := [(*slot, slot[0].grad) for slot in self._slots if slot[0].grad is not None]):
            return
        weights, means, squares, slopes = zip(*slots, strict=True)
        number = partial(weights[0].new_full, ())
        torch._fused_adamw_(
            weights,
            slopes,
            means,
            squares,
            [],
            [number(step)] * len(slots),
            lr=rate * self._boost,
            beta1=self._recipe.betas[0],
            beta2=self._recipe.betas[1],
            weight_decay=self._decay,
            eps=self._recipe.eps,
            amsgrad=False,
            maximize=False,
            grad_scale=number(divisor),
        )


class Muon:
    """For matrices of one shape. An update is as large as AdamW's (Liu et al. 2025), so one rate serves both."""

    def __init__(self, parameters: Mapping[str, Tensor], decay: float, dtype: torch.dtype) -> None:
        self._weights, self._decay, self._dtype = list(parameters.values()), decay, dtype
        self.state = {f"momentum/{name}": torch.zeros_like(each) for name, each in parameters.items()}

    def update(self, step: int, rate: float, divisor: float) -> None:
        weights, momenta = self._weights, list(self.state.values())
        slopes = torch.stack([torch.zeros_like(each) if each.grad is None else each.grad for each in weights])
        each = slopes.div_(divisor).unbind()
        torch._foreach_lerp_(momenta, each, 1 - MOMENTUM)
        torch._foreach_lerp_(each, momenta, MOMENTUM)  # Nesterov's look ahead
        directions = orthogonalised(slopes, self._dtype).float().unbind()
        torch._foreach_mul_(weights, 1 - rate * self._decay)
        torch._foreach_add_(weights, directions, alpha=-rate * 0.2 * math.sqrt(max(weights[0].shape)))


def orthogonalised(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """[count, rows, columns], with the same singular vectors and singular values near 1, by Newton-Schulz rounds."""
    x: Tensor = (matrices / torch.linalg.matrix_norm(matrices, keepdim=True).clamp(min=1e-12)).to(dtype)
    if tall := x.shape[1] > x.shape[2]:
        x = x.mT
    if dtype == torch.float32 and x.shape[2] >= 2 * x.shape[1]:  # on the small squares alone; bfloat16 would diverge
        gram = x @ x.mT
        factor = product = _factor(gram)
        for _ in range(ROUNDS - 1):
            gram = factor @ gram @ factor
            factor = _factor(gram)
            product = factor @ product
        return x.mT @ product.mT if tall else product @ x
    for _ in range(ROUNDS):
        x = _factor(x @ x.mT) @ x
    return x.mT if tall else x


def _factor(gram: Tensor) -> Tensor:
    """What one round multiplies X by, given X X^T."""
    first, third, fifth = QUINTIC
    factor = torch.baddbmm(gram, gram, gram, beta=third, alpha=fifth)
    factor.diagonal(dim1=1, dim2=2).add_(first)
    return factor


def optimisers(
    parameters: Mapping[str, Tensor], recipe: Recipe, dtype: torch.dtype, new: Collection[str] = ()
) -> list[AdamW | Muon]:
    """Each parameter is in one of them. Only matrices decay."""
    plain: dict[tuple[float, float], dict[str, Tensor]] = defaultdict(dict)
    hidden: dict[torch.Size, dict[str, Tensor]] = defaultdict(dict)
    for name, each in parameters.items():
        is_matrix = each.ndim == 2 and not name.endswith("log_rates")
        if is_matrix and recipe.optimizer == "muon" and _is_hidden(name.split(".")):
            hidden[each.shape][name] = each
        else:
            plain[recipe.weight_decay * is_matrix, recipe.head_boost if name in new else 1.0][name] = each
    return [
        *(AdamW(group, recipe, decay, boost) for (decay, boost), group in plain.items()),
        *(Muon(group, recipe.weight_decay, dtype) for group in hidden.values()),
    ]


def _is_hidden(path: Collection[str]) -> bool:
    """Embeddings, heads, tables of biases and routers are looked up or read a row at a time, so they are not."""
    return "blocks" in path and {"table", "router", "score"}.isdisjoint(path)
