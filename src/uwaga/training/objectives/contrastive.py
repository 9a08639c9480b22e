"""Vectors under which a text is nearer to its pair than to the others of its batch (Henderson et al. 2017)."""

import json
from collections.abc import Iterator, Sequence, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from uwaga.checkpoint import Checkpoint, Refit, files
from uwaga.checkpoint.refit import with_head
from uwaga.data.names import FIRST_NAMES, QUESTION_NAMES, SECOND_NAMES
from uwaga.errors import UwagaError
from uwaga.progress import note
from uwaga.tasks.modules import Recipe, read_recipe, unit
from uwaga.training.corpus import Ids, Stored
from uwaga.training.objective import Lesson
from uwaga.training.objectives.batches import packed
from uwaga.training.objectives.heads import headed
from uwaga.training.objectives.task import Dropped, Example, Setup, Task, Values, filled

SCALE = 20.0  # of the cosines
ALIKE = 0.7  # of the highest score, from which a pair counts as a match
VERDICTS = ("label", "labels", "is_duplicate")  # never taken unasked, since 0 may be a match, as in NLI
PAIR = {
    "text": (*FIRST_NAMES, *QUESTION_NAMES, "anchor"),
    "pair": (*SECOND_NAMES, "positive", "passage", "answer", "document"),
}


@dataclass(frozen=True)
class Comparison(Lesson):
    """The batch has the texts, then their pairs, then any negatives."""

    twins: Tensor  # [texts, candidates]: those that are no negatives, since they too belong with that text


class Contrastive(Task):
    name = "contrastive"
    forms = ({**PAIR, "negative": ("hard_negative",)}, {**PAIR, "score": ("similarity", "similarity_score")}, PAIR)
    splits = False

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        config, self.source = setup.source.config, headed(setup, "Model")
        if files.MODULES not in self.source.side_files:
            self.source = Refit(self.source, side_files=_mean_pooling(config.width, config.context))
        self._recipe = recipe = read_recipe(self.source.side_files, Recipe(config.width, config.context))
        plain = set(recipe.steps) <= {unit} and recipe.width == config.width and not recipe.default_prompt
        if not plain or recipe.pooling not in (("mean",), ("cls",)):
            raise UwagaError("training takes a model that pools by mean or cls, with no later layer or default prompt")
        self.limit = setup.max_length or min(self.limit, recipe.limit)
        if "score" not in setup.data.columns and (unused := setup.data.unused(VERDICTS)):
            note(f"Every pair counts as a match. If {unused[0]!r} says which are, give --column score={unused[0]}.")

    @staticmethod
    def fits(source: Checkpoint) -> bool:
        return not source.config.image and not source.config.generates and with_head(source, "Model") is not None

    def examples(self, values: Values) -> Iterator[Example]:
        if "score" in values and values["score"] < (least := ALIKE * self.setup.data.survey.top_score):
            raise Dropped(f"as unlike, with a score under {least:g}")
        texts = [filled(values["text"]), filled(values["pair"]), values.get("negative") or ""]
        ids = [self.speller.ids(each.lower() if self._recipe.lower_case else each) for each in texts]
        parts = [
            self.speller.framer.one(each[: self.room]).tokens if each or at < 2 else [] for at, each in enumerate(ids)
        ]
        yield Example(parts, cut=max(map(len, ids)) > self.room)

    def size(self, parts: Sequence[Sized]) -> int:
        return sum(map(len, parts))

    def lesson(self, examples: Stored, picks: Sequence[int], seed: int | None) -> Comparison:
        texts, pairs, negatives = examples.columns(picks, seed)
        every, count = [*texts, *pairs, *filter(len, negatives)], len(texts)
        own, candidates = np.split(_numbered(every), [count])
        belongs = (own == own[:, None]) @ (candidates[:count, None] == candidates)
        twins = belongs | (candidates == own[:, None])
        np.fill_diagonal(twins[:, :count], False)
        return Comparison(packed(every), torch.arange(count), count, torch.from_numpy(twins))

    def loss(self, network: Any, lesson: Lesson, smoothing: float = 0.0) -> Tensor:
        assert isinstance(lesson, Comparison)
        rows, opens = network.hidden(lesson.batch).float(), lesson.batch.spread(lesson.batch.positions) == 0
        if self._recipe.pooling == ("cls",):
            vectors = rows[opens]
        else:  # a sum points where the mean does
            vectors = rows.new_zeros(len(lesson.batch.segments), rows.shape[1]).index_add(0, opens.cumsum(0) - 1, rows)
        with torch.autocast(rows.device.type, enabled=False):
            texts, candidates = functional.normalize(vectors).tensor_split([lesson.count])
            scores = (SCALE * texts @ candidates.T).masked_fill(lesson.twins, -torch.inf)
        return functional.cross_entropy(scores, lesson.targets, reduction="sum")

    def shown(self, examples: Stored) -> tuple[str, str]:
        text, pair, _ = examples.parts(0, None)
        return self.spelled(text), self.spelled(pair)


def _numbered(texts: Sequence[Ids]) -> Ids:
    """Equal texts get equal numbers."""
    seen: dict[bytes, int] = {}
    return np.array([seen.setdefault(each.tobytes(), len(seen)) for each in texts], np.int32)


def _mean_pooling(width: int, limit: int) -> dict[str, bytes]:
    """In the files of sentence-transformers."""
    paths = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}
    modules = [
        {"idx": at, "name": str(at), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for at, (kind, path) in enumerate(paths.items())
    ]
    contents = {
        files.MODULES: modules,
        files.SENTENCE_BERT: {"max_seq_length": limit, "do_lower_case": False},
        f"1_Pooling/{files.CONFIG}": {"word_embedding_dimension": width, "pooling_mode_mean_tokens": True},
    }
    return {name: json.dumps(each, indent=2).encode() for name, each in contents.items()}
