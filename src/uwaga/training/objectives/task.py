"""What a task of training declares besides its loss: the models that it fits, its columns, and its examples."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
from torch import Tensor

from uwaga.checkpoint import Checkpoint, files
from uwaga.config import ENDLESS
from uwaga.data import Table
from uwaga.data.names import TEXT_NAMES
from uwaga.data.roles import Roles
from uwaga.errors import UwagaError
from uwaga.ops import Batch
from uwaga.text.long import in_pieces, runs
from uwaga.training.corpus import Ids, Stored
from uwaga.training.dataset import Dataset
from uwaga.training.objective import Lesson, Objective
from uwaga.training.spelling import Speller

Values = Mapping[str, Any]  # a row's, by role

ENDLESS_LENGTH = 256  # the usual limit for a network that has none


@dataclass(frozen=True)
class Setup:
    source: Checkpoint
    from_scratch: bool
    data: Dataset  # to train on
    max_length: int | None
    languages: tuple[str | None, str | None]
    seed: int
    terms: Values = field(default_factory=dict)  # the options of alignment that are given


class Example(NamedTuple):
    parts: Sequence[Sequence[int] | Ids]
    cut: bool = False  # whether some of its row is lost


class Dropped(Exception):
    """A row that teaches nothing. It has the reason, such as "as empty", and perhaps the particulars."""


class Task(Objective):
    name: ClassVar[str]
    forms: ClassVar[Sequence[Roles]]  # the first that a table fills is taken, and the last is the plainest
    writes: ClassVar[Sequence[str]] = ()  # the roles whose text the model learns to write
    usual_length = 512  # for a trained model, if its context allows
    conversations: ClassVar[Sequence[str]] = ()  # the roles whose cells hold either text or messages
    usual_terms: ClassVar[Values] = {}  # the options of alignment that it takes, with their defaults
    needs_header = False  # to be inferred

    def __init__(self, setup: Setup) -> None:
        """A task may put a `Refit` in the place of `source`."""
        self.setup, self.source, context = setup, setup.source, setup.source.config.context
        self.terms = {**self.usual_terms, **setup.terms}
        usual = ENDLESS_LENGTH if context == ENDLESS else context if setup.from_scratch else self.usual_length
        self.limit = setup.max_length or min(usual, context)
        if self.limit > context:
            raise UwagaError(f"--max-length is {self.limit:,}, but the model's context is {context:,}; lower it")

    @staticmethod
    @abstractmethod
    def fits(source: Checkpoint) -> bool: ...

    @staticmethod
    def leaning(source: Checkpoint, table: Table) -> int:
        """Settles a tie between tasks that both fit, where one is plainly meant."""
        return 0

    @abstractmethod
    def examples(self, values: Values) -> Iterator[Example]:
        """Or it raises `Dropped`."""

    def size(self, parts: Sequence[Sized]) -> int:
        """The tokens that the network reads for an example."""
        return len(parts[0])

    def prompt(self, values: Values) -> Values:
        """Rows that have the same are held out together, or not at all."""
        return dict([next(iter(values.items()))])

    def loss(self, network: Any, lesson: Lesson, smoothing: float = 0.0) -> Tensor:
        total: Tensor = network.cross_entropy(lesson.batch, lesson.targets, smoothing)
        return total

    def shown(self, examples: Stored) -> tuple[str, str]:
        """What the network reads in the first example, and what it is to give."""
        lesson = self.lesson(examples, [0], None)
        return self.spelled(lesson.batch.source or lesson.batch), self.spelled(lesson.targets)

    def spelled(self, ids: Batch | Tensor | Ids) -> str:
        return self.speller.tokenizer.spell((ids.tokens if isinstance(ids, Batch) else ids).tolist())

    @cached_property
    def speller(self) -> Speller:
        return Speller(self.source)

    @cached_property
    def room(self) -> int:
        """For a text's own tokens."""
        return self.room_beside(len(self.speller.before) + len(self.speller.after))

    def room_beside(self, taken: int) -> int:
        if self.limit - taken < 2:
            raise UwagaError(f"control tokens take {taken} of the {self.limit} that fit; raise --max-length")
        return self.limit - taken

    def framed(self, ids: Ids) -> Ids:
        return np.concatenate([self.speller.before, ids, self.speller.after], dtype=np.int32, casting="unsafe")

    def stated(self, key: str) -> list[int]:
        """The token ids that the checkpoint gives under a key, with those of its generation settings first."""
        source = self.source
        places = (files.parse_side(source.side_files, files.GENERATION), source.settings.values)
        found = [each[key] for each in places if each.get(key) is not None] or [source.family.generation.get(key)]
        ids = (token for each in found for token in (each if isinstance(each, list) else [each]))
        return [token for token in ids if isinstance(token, int) and 0 <= token < source.config.vocabulary]

    @cached_property
    def ends(self) -> list[int]:
        """The tokens at which the model stops writing, with the usual one first."""
        own = self.speller.tokenizer.end_id
        return [*([] if own is None else [own]), *self.stated("eos_token_id")]


class TextTask(Task):
    """Learns from text alone, in windows."""

    forms = ({"text": TEXT_NAMES},)
    writes = ("text",)
    overlap = 0  # of each window with the next

    @property
    def opening(self) -> list[int]:
        """The tokens that are stored before a text."""
        return []

    @property
    def closing(self) -> list[int]:
        """And after a row's."""
        return []

    def examples(self, values: Values) -> Iterator[Example]:
        ids = [token for run in runs(self.speller.ids, in_pieces(filled(values["text"]))) for token in run]
        if not ids or len(ids := self.opening + ids + self.closing) <= self.overlap:
            raise Dropped("as empty")
        for start in range(0, len(ids) - self.overlap, self.room):
            yield Example([ids[start : start + self.room + self.overlap]])

    def size(self, parts: Sequence[Sized]) -> int:
        return len(parts[0]) + self.limit - self.room - self.overlap


def filled(text: str) -> str:
    if not text.strip():
        raise Dropped("as empty")
    return text


def generator(seed: int | None, index: int) -> np.random.Generator:
    """An example's own, so that its batch mates do not change it."""
    return np.random.default_rng([0 if seed is None else 1 + seed % 2**64, int(index)])


def is_decoder(source: Checkpoint) -> bool:
    return source.config.generates and not source.config.encoder
