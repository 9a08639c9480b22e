"""Which examples are kept from training, to judge it by, when the user gives none."""

import numpy as np
from numpy.typing import NDArray

from uwaga.training.corpus import Numbers

MOST_ROWS, MOST_TOKENS = 1000, 32_768


def held_count(total: int, most: int) -> int:
    """A twentieth, or of a small set a tenth."""
    return min(most, max(total // 20, min(total // 10, most // 20), 1))


def held_rows(prompts: Numbers, strata: Numbers) -> NDArray[np.bool_]:
    """An equal share of each stratum, in whole prompts, whose numbers are random. None gives its last prompt."""
    distinct, first, counts = np.unique(prompts, return_index=True, return_counts=True)
    share, order = held_count(len(prompts), MOST_ROWS) / len(prompts), np.argsort(strata[first], kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(strata[first][order])) + 1)
    chosen = np.concatenate(
        [each[:-1][(counts[each].cumsum() - counts[each] / 2)[:-1] <= share * counts[each].sum()] for each in groups]
    )
    return np.isin(prompts, distinct[chosen if len(chosen) else max(groups, key=len)[:1]])
