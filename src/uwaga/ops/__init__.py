"""The one seam between layers and hardware: a packed `Batch`, and the pure ops that layers are written in."""

from uwaga.ops.batch import Batch, Bias, Buckets, Grouping, KeyValues, Segment, Windows
from uwaga.ops.forms import (
    activate,
    attend,
    attend_windows,
    embed,
    gather,
    linear,
    norm,
    recall,
    regroup,
    remember,
    rotate,
    sinusoids,
)

__all__ = [
    "Batch", "Bias", "Buckets", "Grouping", "KeyValues", "Segment", "Windows",
    "activate", "attend", "attend_windows", "embed", "gather", "linear", "norm", "recall", "regroup", "remember",
    "rotate", "sinusoids",
]  # fmt: skip
