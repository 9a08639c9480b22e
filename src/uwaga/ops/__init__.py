"""The one seam between layers and hardware: a packed `Batch`, and the pure ops that layers are written in."""

from uwaga.ops.batch import Batch, KeyValues, Segment
from uwaga.ops.forms import activate, attend, embed, gather, linear, norm, rotate, sinusoids

__all__ = [
    "Batch", "KeyValues", "Segment", "activate", "attend", "embed", "gather", "linear", "norm", "rotate", "sinusoids",
]  # fmt: skip
