"""Which examples are kept from training, to judge it by, when the user gives none."""

import numpy as np
from numpy.typing import NDArray

from uwaga.training.corpus import Numbers

MOST_ROWS, MOST_TOKENS = 1000, 32_768


def held_count(total: int, most: int) -> int:
    """A twentieth, or of a small set a tenth."""
    return min(most, max(total // 20, min(total // 10, most // 20), 1))


def held_rows(prompts: Numbers, strata: Numbers, least: int = 1) -> NDArray[np.bool_]:
    """An equal share of each stratum, in whole prompts, whose numbers are random. None gives its last prompt."""
    distinct, first, counts = np.unique(prompts, return_index=True, return_counts=True)
    wanted = max(held_count(len(prompts), MOST_ROWS), min(least, len(prompts) // 2))
    share, order = wanted / len(prompts), np.argsort(strata[first], kind="stable")
    excess = np.full(len(distinct), np.inf)  # over its stratum's share, in rows, of those up to a prompt's middle
    for each in np.split(order, np.flatnonzero(np.diff(strata[first][order])) + 1):
        excess[each[:-1]] = (counts[each].cumsum() - counts[each] / 2)[:-1] - share * counts[each].sum()
    ranked, taken = np.argsort(excess, kind="stable"), int((excess <= 0).sum())
    if 2 * counts[ranked[:taken]].sum() < wanted:  # many small strata, whose shares each round to nothing
        fitting = int(counts[ranked].cumsum().searchsorted(wanted, "right"))
        taken = max(1, min(fitting, int(np.isfinite(excess).sum())))
    return np.isin(prompts, distinct[ranked[:taken]])
