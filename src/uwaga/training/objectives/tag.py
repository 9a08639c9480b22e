"""A tag for each word, learned at the word's first token, which is where `tag` reads it."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby, pairwise

from uwaga.checkpoint import Checkpoint
from uwaga.checkpoint.refit import with_head
from uwaga.evaluation.entities import ROLES
from uwaga.training.corpus import Stored
from uwaga.training.objective import Lesson
from uwaga.training.objectives.batches import UNSCORED, lesson_of
from uwaga.training.objectives.heads import Labelling
from uwaga.training.objectives.task import Dropped, Example, Setup, Values, filled

HEAD = "ForTokenClassification"
SPREAD = {"B": "BII", "I": "III", "E": "IIE", "L": "IIL", "S": "BIE", "U": "BIL"}  # over a first, inner and last part


class Tag(Labelling):
    """A long sentence becomes several examples."""

    name = "tag"
    forms = (ROLES,)

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.take_labels(HEAD, partly=True)
        self._named = {label: at for at, label in enumerate(self.labels)}

    @staticmethod
    def fits(source: Checkpoint) -> bool:
        return with_head(source, HEAD) is not None

    def examples(self, values: Values) -> Iterator[Example]:
        words, framer = values["tokens"], self.speller.framer
        if len(words) != len(values["tags"]):
            raise Dropped("as broken", f"{len(words):,} tokens and {len(values['tags']):,} tags")
        tags, text = list(map(self.id_of, values["tags"])), filled(" ".join(words))
        (split,) = framer.tokenizer.split([text], places=True)
        starts = list(accumulate((len(word) + 1 for word in words), initial=0))
        bounds = pairwise(token for token in range(len(split.ids) + 1) if split.starts_word(text, token))
        places = ((first, *split.characters(text, first, stop)) for first, stop in bounds)
        owners = [(first, bisect_right(starts, start) - 1) for first, start, end in places if start < end]
        targets = [UNSCORED] * len(split.ids)
        for word, group in groupby(owners, lambda each: each[1]):
            firsts = [first for first, _ in group]
            for first, tag in zip(firsts, self._spread(tags[word], len(firsts)), strict=True):
                targets[first] = tag
        if not owners:
            raise Dropped("as empty")
        before, after = ([UNSCORED] * len(each) for each in (self.speller.before, self.speller.after))
        for window in (slice(start, start + self.room) for start in range(0, len(targets), self.room)):
            if max(targets[window]) != UNSCORED:
                yield Example([framer.one(split.ids[window]).tokens, before + targets[window] + after])

    def lesson(self, examples: Stored, picks: Sequence[int], seed: int | None) -> Lesson:
        texts, targets = examples.columns(picks, seed)
        return lesson_of(texts, targets)

    def shown(self, examples: Stored) -> tuple[str, str]:
        ids, targets = examples.parts(0, None)
        return self.spelled(ids), " ".join(self.labels[each] for each in targets if each != UNSCORED)

    def _spread(self, tag: int, count: int) -> list[int]:
        """Punctuation parts a word such as @paul or U.S. into several, whose tags must join them again."""
        if count == 1 or not (found := re.fullmatch(r"([BIESLU])([-_].+)", self.labels[tag])):
            return [tag] * count
        first, inner, last = (self._named.get(prefix + found[2], UNSCORED) for prefix in SPREAD[found[1]])
        return [tag if first == UNSCORED else first, *[inner] * (count - 2), last]
