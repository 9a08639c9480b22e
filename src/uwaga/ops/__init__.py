"""The one seam between layers and hardware: a packed `Batch`, and the pure ops that layers are written in."""

from uwaga.ops.batch import Batch, Bias, Buckets, Grouping, KeyValues, Recurrent, Segment, Windows
from uwaga.ops.forms import (
    activate,
    add,
    align,
    attend,
    attend_windows,
    cross_entropy,
    dispatch,
    embed,
    gather,
    linear,
    logprobs,
    norm,
    recall,
    regroup,
    remember,
    rotate,
    sinusoids,
)
from uwaga.ops.recurrences import average, blend, convolve, lstm, scan

__all__ = [
    "Batch", "Bias", "Buckets", "Grouping", "KeyValues", "Recurrent", "Segment", "Windows",
    "activate", "add", "align", "attend", "attend_windows", "average", "blend", "convolve", "cross_entropy",
    "dispatch", "embed", "gather", "linear", "logprobs", "lstm", "norm", "recall",
    "regroup", "remember", "rotate", "scan", "sinusoids",
]  # fmt: skip
