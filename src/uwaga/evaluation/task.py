"""What a task to evaluate declares, and the examples that it is given."""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any

from uwaga.data import Row, Table
from uwaga.errors import UwagaError
from uwaga.progress import progress

if TYPE_CHECKING:
    from uwaga.model import Model

SEARCH = ("max_tokens", "min_tokens", "beams", "length_penalty", "no_repeat_ngram", "repetition_penalty")

Scores = dict[str, Any]


@dataclass(frozen=True)
class Example:
    text: str
    references: list[str]  # any of which is right
    where: str


@dataclass(frozen=True)
class Examples:
    """A table seen through the columns of a task's roles. It is read afresh each time, and never held."""

    table: Table
    text: str
    references: Sequence[str]
    limit: int | None = None
    skip: int = 0

    def __iter__(self) -> Iterator[Example]:
        rows = islice(self.table.rows(), self.skip, None if self.limit is None else self.skip + self.limit)
        return map(self._example, rows)

    def answered(self, task: Callable[[Iterator[str]], Any], doing: str) -> Generator[tuple[Example, str], None, None]:
        """Each with the result of a task that streams. Every row is checked before the first is begun."""
        total = sum(1 for _ in self)
        waiting: deque[Example] = deque()

        def texts() -> Iterator[str]:
            for example in self:
                waiting.append(example)
                yield example.text

        with closing(task(texts())) as results, progress(doing, total, " rows") as advance:
            for result in results:
                yield waiting.popleft(), result
                advance(1)

    def _example(self, row: Row) -> Example:
        references = [text for name in self.references for text in row.texts(name) if text.strip()]
        if self.references and not references:
            raise UwagaError(f"{row.where}: {self.references[0]!r} is empty, so nothing can match it; fill or drop it")
        return Example(row.text(self.text), references, row.where)


@dataclass(frozen=True)
class Task:
    name: str
    roles: Mapping[str, Sequence[str]]  # the input's and then any reference's, each with its columns' usual names
    options: Sequence[str]
    fits: Callable[["Model"], bool]
    run: Callable[..., Scores]  # takes the model, the examples and the options


def has_task(name: str, model: "Model") -> bool:
    return name in model.tasks


def is_decoder(model: "Model") -> bool:
    return model.config.encoder is None and "generate" in model.tasks
