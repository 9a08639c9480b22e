"""A sparse mixture of experts (Shazeer et al. 2017): a router sends each token to a few of many feed-forwards."""

from torch import Tensor, nn

from uwaga import ops
from uwaga.config import ExpertsConfig, FeedForwardConfig
from uwaga.nn.feed_forward import GatedFeedForward
from uwaga.nn.linear import Linear
from uwaga.ops import Batch


class Experts(nn.Module):
    def __init__(self, width: int, expert: FeedForwardConfig, config: ExpertsConfig) -> None:
        super().__init__()
        assert expert.gated
        assert not expert.bias
        self.config = config
        self.router = Linear(width, config.number, exact=True)
        self.experts = nn.ModuleList(GatedFeedForward(width, expert) for _ in range(config.number))

    def forward(self, x: Tensor, batch: Batch) -> Tensor:
        batch.routes.append(scores := self.router(x))
        return ops.dispatch(x, scores, self.experts, self.config.chosen, self.config.renormalised)


def imbalance(scores: Tensor, chosen: int) -> Tensor:
    """The load-balancing loss (Fedus et al. 2022), from scores [tokens, experts]. An even load gives `chosen`."""
    chances, experts = scores.float().softmax(-1), scores.shape[1]
    loads = chances.topk(chosen).indices.flatten().bincount(minlength=experts) / len(scores)
    return experts * (loads * chances.mean(0)).sum()
