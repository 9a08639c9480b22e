"""What a task to evaluate declares, and the examples that it is given."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from operator import attrgetter
from typing import TYPE_CHECKING, Any, cast

from uwaga.data import Row, Table
from uwaga.data.answering import Streaming, answered
from uwaga.errors import UwagaError
from uwaga.progress import note, progress

if TYPE_CHECKING:
    from uwaga.engine import Engine
    from uwaga.model import Model

SEARCH = ("max_tokens", "min_tokens", "beams", "length_penalty", "no_repeat_ngram", "repetition_penalty")

Scores = dict[str, Any]


@dataclass(frozen=True)
class Example:
    input: Any  # a text, a pair of texts, or an image
    references: list[str]  # any of which is right
    row: Row
    number: int

    @property
    def text(self) -> str:
        return str(self.input)

    @property
    def where(self) -> str:
        return self.row.where


@dataclass(frozen=True)
class Examples:
    """A table seen through the columns of a task's roles. It is read afresh each time, and never held."""

    task: "Task"
    table: Table
    inputs: Sequence[str]
    references: Sequence[str]
    limit: int | None = None
    skip: int = 0
    skipped: set[int] = field(default_factory=set)  # the numbers of the broken rows

    def __iter__(self) -> Iterator[Example]:
        for number, row in islice(
            enumerate(self.table.rows()), self.skip, None if self.limit is None else self.skip + self.limit
        ):
            if row.fault is None:
                yield self._example(row, number)
            else:
                self._leave_out(number, f"{row.where}: {row.fault}")

    def answered(
        self, task: Streaming, doing: str, read: Callable[[Example], Any] = attrgetter("input")
    ) -> Generator[tuple[Example, Any], None, None]:
        """Each with the result of a task that streams. Every row is checked before the first is begun."""
        total, scored = sum(1 for _ in self), False
        answers = answered(task, self, read, attrgetter("where"))
        with closing(answers), progress(doing, total, " rows") as advance:
            for example, result in answers:
                if isinstance(result, UwagaError):
                    self._leave_out(example.number, str(result))
                else:
                    scored = True
                    yield example, result
                advance(1)
        if not scored:
            raise UwagaError(f"no row of {self.table.name} could be scored; mend those that are named above")

    def _leave_out(self, number: int, fault: str) -> None:
        if number not in self.skipped:
            self.skipped.add(number)
            note(f"Not scored: {fault}")

    def _example(self, row: Row, number: int) -> Example:
        references = [text for name in self.references for text in row.texts(name) if text.strip()]
        if self.references and not references and not self.task.allows_none(row, self.references[0]):
            raise UwagaError(f"{row.where}: {self.references[0]!r} is empty, so nothing can match it; fill or drop it")
        return Example(self.task.read(row, self.inputs, self.table), references, row, number)


def texts_in(row: Row, columns: Sequence[str], table: Table) -> Any:
    return row.text(columns[0]) if len(columns) == 1 else tuple(map(row.text, columns))


@dataclass(frozen=True)
class Task:
    name: str
    roles: Mapping[str, Sequence[str]]  # the inputs' and then any reference's, each with its columns' usual names
    options: Sequence[str]
    fits: Callable[["Model"], bool]
    run: Callable[..., Scores]  # takes the model, the examples and the options
    read: Callable[[Row, Sequence[str], Table], Any] = texts_in  # the input, from its columns
    allows_none: Callable[[Row, str], bool] = lambda row, column: False  # whether an empty reference is meant


def has_task(name: str, model: "Model") -> bool:
    return name in model.tasks


def engine_of(decoder: "Model") -> "Engine":
    return cast("Engine", decoder.engine)


def is_decoder(model: "Model") -> bool:
    return model.config.encoder is None and "generate" in model.tasks
