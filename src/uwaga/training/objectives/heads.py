"""Gives an encoder the head that a task needs, with the labels of the data."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from torch import Tensor
from torch.nn import functional

from uwaga.checkpoint import Checkpoint, Refit, files
from uwaga.checkpoint.refit import with_head
from uwaga.data.names import listed
from uwaga.errors import UwagaError
from uwaga.evaluation.classes import Classes
from uwaga.progress import note
from uwaga.tasks.labels import read_labels
from uwaga.training.objective import Lesson
from uwaga.training.objectives.task import Dropped, Setup, Task

STALE = ("num_labels", "_num_labels", "problem_type", "sentence_transformers", "sbert_ce_default_activation_function")


def headed(setup: Setup, ending: str, labels: Sequence[str] = ()) -> Checkpoint:
    """With the class that ends so. If there are `labels`, its last layer is new."""
    source, name = setup.source, with_head(setup.source, ending)
    if name == source.family.architecture and not labels:
        return source
    changes: dict[str, Any] = {
        **dict.fromkeys(STALE),
        "architectures": [name],
        "id2label": {str(at): label for at, label in enumerate(labels)} or None,
        "label2id": {label: at for at, label in enumerate(labels)} or None,
    }
    pooling = [
        file for file in source.side_files if file not in (*files.TOKENIZER, files.PREPROCESSOR, files.PROCESSOR)
    ]
    return Refit(source, changes, dict.fromkeys(pooling), setup.seed, relabelled=bool(labels))


class Labelling(Task):
    """A task that is judged by how many labels it gets right."""

    labels: Sequence[str]
    _ids: Mapping[str, int]  # by the data's spelling

    def take_labels(self, ending: str, partly: bool = False) -> None:
        """A head is kept if the data has its labels, by name or by id: all of them, or if `partly`, some."""
        data, source = self.setup.data, self.setup.source
        if len(used := data.survey.labels) < 2:
            raise UwagaError(f"{data.name} needs two labels or more to tell apart, and has {listed(used)}")
        head = source.config.head
        if head and source.family.architecture.endswith(ending) and not self.setup.from_scratch:
            classes = Classes(read_labels(source.settings, head.outputs), used)
            with suppress(UwagaError):
                ids = {label: classes.meant(label, data.name) for label in used}
                competing = source.settings.get("problem_type") in (None, "single_label_classification")
                if competing and len({*ids.values()}) == len(used) and (partly or len(used) == head.outputs):
                    self.labels, self._ids = classes.names, {name: at for at, name in enumerate(classes.names)} | ids
                    note(f"The model keeps its head, and its labels {listed(classes.names)}.")
                    return
        self.labels, self._ids = used, {label: at for at, label in enumerate(used)}
        self.source = headed(self.setup, ending, used)
        note(f"The model gets a new head, for {len(used):,} labels: {listed(used)}.")

    def id_of(self, label: str) -> int:
        if label not in self._ids:
            raise Dropped(*(["for a label that training lacks", repr(label[:60])] if label else ["with no label"]))
        return self._ids[label]

    def hits(self, network: Any, lesson: Lesson) -> tuple[Tensor, int]:
        logits = network.logits(lesson.batch).float()
        right = int((logits.argmax(-1) == lesson.targets).sum())
        return functional.cross_entropy(logits, lesson.targets, reduction="sum"), right
