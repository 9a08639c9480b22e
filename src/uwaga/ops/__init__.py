"""The one seam between layers and hardware: a packed `Batch`, and the pure ops that layers are written in."""

from uwaga.ops.batch import Batch, Bias, Buckets, KeyValues, Segment
from uwaga.ops.forms import activate, attend, embed, gather, linear, norm, recall, remember, rotate, sinusoids

__all__ = [
    "Batch", "Bias", "Buckets", "KeyValues", "Segment",
    "activate", "attend", "embed", "gather", "linear", "norm", "recall", "remember", "rotate", "sinusoids",
]  # fmt: skip
