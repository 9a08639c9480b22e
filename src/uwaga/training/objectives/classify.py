"""One label for a text, or for a pair of texts."""

from collections.abc import Iterator, Sequence, Sized

import torch

from uwaga.checkpoint import Checkpoint
from uwaga.checkpoint.refit import with_head
from uwaga.data import Table
from uwaga.data.names import FIRST_NAMES, LABEL_NAMES, SECOND_NAMES, TEXT_NAMES, is_number
from uwaga.errors import UwagaError
from uwaga.families.heads import CLASSIFIER
from uwaga.ops.passages import Passage, laid_out
from uwaga.training.corpus import Stored
from uwaga.training.objective import Lesson
from uwaga.training.objectives.batches import joined
from uwaga.training.objectives.heads import Labelling
from uwaga.training.objectives.task import Example, Setup, Values, filled

MOST_GRADES = 11  # labels with fractions, as for half stars; more are scores


class Classify(Labelling):
    name = "classify"
    forms = (
        {"text": FIRST_NAMES, "pair": SECOND_NAMES, "label": LABEL_NAMES},
        {"text": TEXT_NAMES, "label": LABEL_NAMES},
    )

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        labels = setup.data.survey.labels
        numbers = [float(each.replace(",", ".")) for each in labels if is_number(each)]
        if len(numbers) == len(labels) > MOST_GRADES and not all(map(float.is_integer, numbers)):
            raise UwagaError(f"the labels of {setup.data.name} are scores, not classes; round them to a few")
        self.take_labels(CLASSIFIER)

    @staticmethod
    def fits(source: Checkpoint) -> bool:
        reads = not source.config.generates or source.settings.get("model_type") == "bart"
        return reads and with_head(source, CLASSIFIER) is not None

    @staticmethod
    def leaning(source: Checkpoint, table: Table) -> int:
        return -1 if source.config.generates else int(source.family.architecture.endswith(CLASSIFIER))

    def examples(self, values: Values) -> Iterator[Example]:
        label, framer = self.id_of(values["label"]), self.speller.framer
        first = self.speller.ids(filled(values["text"]))
        if "pair" not in values:
            yield Example([framer.one(first[: self.room]).tokens, [], [label]], cut=len(first) > self.room)
            return
        second = self.speller.ids(filled(values["pair"]))
        room = self.room_beside(self.source.config.context - framer.pair_room)
        share = min(len(first), max(room // 2, room - len(second)))  # the longer one gives way
        passage = framer.two(first[:share], second[: room - share])
        yield Example([passage.tokens, passage.types, [label]], cut=len(first) + len(second) > room)

    def size(self, parts: Sequence[Sized]) -> int:
        return len(parts[0]) * (2 if self.source.config.encoder else 1)

    def lesson(self, examples: Stored, picks: Sequence[int], seed: int | None) -> Lesson:
        texts, types, labels = examples.columns(picks, seed)
        passages = [Passage(ids.tolist(), own.tolist()) for ids, own in zip(texts, types, strict=True)]
        config = self.source.config
        return Lesson(
            laid_out(passages, config, "head").batch(config, torch.device("cpu"), None), joined(labels), len(picks)
        )

    def shown(self, examples: Stored) -> tuple[str, str]:
        ids, _, (label,) = examples.parts(0, None)
        return self.spelled(ids), self.labels[label]
