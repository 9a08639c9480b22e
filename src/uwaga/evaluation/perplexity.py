"""A decoder's perplexity on text of any length, in overlapping windows and bounded memory."""

import math
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import TYPE_CHECKING

from uwaga.data.text import Text
from uwaga.errors import UwagaError, whole
from uwaga.evaluation.task import Examples, Scores, Task, engine_of, is_decoder
from uwaga.progress import progress
from uwaga.text.long import in_pieces, runs

if TYPE_CHECKING:
    from uwaga.model import Model

WINDOW = 2048  # tokens, unless the context is shorter
BATCH = 2048  # tokens that are worth a call to the engine

Window = tuple[list[int], int]  # its ids, and how many of the last are scored


def run(model: "Model", examples: Examples, window: int | None = None) -> Scores:
    most = min(model.config.context, engine_of(model).room)
    size = min(WINDOW, most) if window is None else whole("window", window, 2, most)

    def all_windows() -> Iterator[Window]:
        texts = (chain.from_iterable(runs(model.tokenizer.encode, pieces)) for pieces in _texts(examples))
        return chain.from_iterable(windows(ids, size) for ids in texts)

    if not (total := sum(scored for _, scored in all_windows())):
        raise UwagaError(f"{examples.table.name} has nothing to score; a text needs at least two tokens")
    loss = 0.0
    with progress("Scoring", total, " tokens") as advance:
        for batch in _batches(all_windows()):
            for (_, scored), logprobs in zip(batch, model.score([ids for ids, _ in batch]), strict=True):
                loss -= math.fsum(logprobs[-scored:]) / total
                advance(scored)
    return {
        "examples": sum(1 for _ in _texts(examples)),
        "tokens": total,
        "perplexity": math.exp(loss) if loss < 700 else math.inf,
        "loss": loss,
        "method": f"each token after a text's first, scored once, in windows of {size} that move by {size // 2}",
    }


def windows(ids: Iterator[int], size: int) -> Iterator[Window]:
    """Each window after the first opens with half a window that is already scored, as context."""
    window = list(islice(ids, size))
    scored, stride = len(window) - 1, size // 2
    while scored > 0:
        yield window, scored
        new = list(islice(ids, stride))
        window, scored = window[stride:] + new, len(new)


def _texts(examples: Examples) -> Iterator[Iterable[str]]:
    """Each in pieces. A text file is one text, and so is each row of a table."""
    if isinstance(examples.table, Text):
        yield _first_lines(examples.table.sources[0].pieces(), examples.limit)
    else:
        yield from (in_pieces(example.text) for example in examples if example.text)


def _first_lines(pieces: Iterable[str], count: int | None) -> Iterator[str]:
    for piece in pieces:
        if count is not None:
            if (breaks := piece.count("\n")) >= count:
                yield "\n".join(piece.split("\n")[:count]) + "\n"
                return
            count -= breaks
        yield piece


def _batches(work: Iterable[Window]) -> Iterator[list[Window]]:
    batch, size = [], 0
    for window in work:
        batch.append(window)
        if (size := size + len(window[0])) >= BATCH:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


ROLES = {"text": ("article", "document", "content", "body", "sentence")}
TASK = Task("perplexity", ROLES, ("window",), is_decoder, run)
