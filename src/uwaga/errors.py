"""The exception for mistakes that a user can put right, and the checks of numbers that raise it."""

import math
from numbers import Integral, Real


class UwagaError(Exception):
    """Bad input, a broken checkpoint or an unsupported option. The message names the cause and the way out."""


def whole(name: str, value: object, least: int, most: float = math.inf) -> int:
    """`value` as an int, if it is a whole number from `least` to `most`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        raise UwagaError(f"{name} must be a whole number{_bounds(least, most)}, not {value!r:.60}")
    return int(value)


def real(name: str, value: object, least: float = -math.inf, most: float = math.inf) -> float:
    """`value` as a float, if it is a finite number from `least` to `most`."""
    if isinstance(value, bool) or not isinstance(value, Real) or not abs(value) < 1e30:  # type: ignore[operator]
        raise UwagaError(f"{name} must be a finite number, not {value!r:.60}")
    if not least <= float(value) <= most:
        raise UwagaError(f"{name} must be a number{_bounds(least, most)}, not {value!r}")
    return float(value)


def _bounds(least: float, most: float) -> str:
    return f" of at least {least}" if most == math.inf else f" from {least} to {most}"
