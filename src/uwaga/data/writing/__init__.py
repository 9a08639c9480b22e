"""Writes rows back with their results, in the format that the output's ending names."""

from uwaga.data.writing.output import Output
from uwaga.data.writing.plan import Plan, Results

__all__ = ["Output", "Plan", "Results"]
