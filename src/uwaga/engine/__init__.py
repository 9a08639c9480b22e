"""Continuous batching over paged state: many sequences share each step, and the pages of their common prefixes."""

from uwaga.engine.beams import BeamSearch
from uwaga.engine.encoding import EncoderEngine, Encoding
from uwaga.engine.engine import Engine
from uwaga.engine.sampling import Rules, Sampling
from uwaga.engine.sequences import Generation, Logits, OnToken, Scoring, Sequence, Written

__all__ = [
    "BeamSearch",
    "EncoderEngine",
    "Encoding",
    "Engine",
    "Generation",
    "Logits",
    "OnToken",
    "Rules",
    "Sampling",
    "Scoring",
    "Sequence",
    "Written",
]
