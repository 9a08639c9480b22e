"""The control tokens that a tokenizer puts around a text or a pair, as in [CLS] A [SEP] B [SEP]."""

from typing import NamedTuple, Self

import tokenizers

PLACEHOLDER = 2**32 - 2  # this id stands for the first text, and the next for the second


class Frame(NamedTuple):
    before: list[int]
    between: list[int]
    after: list[int]
    types: list[int]  # the segment ids of the whole, with one entry for each text

    @classmethod
    def of(cls, pipeline: tokenizers.Tokenizer, texts: int) -> Self:
        """Found by having the pipeline frame one or two texts of a single token."""
        probes = [pipeline.encode("", add_special_tokens=False) for _ in range(texts)]
        for number, probe in enumerate(probes):
            probe.pad(1, pad_id=PLACEHOLDER + number, pad_type_id=number)
        framed = pipeline.post_process(*probes)
        ids = framed.ids
        first, last = ids.index(PLACEHOLDER), ids.index(PLACEHOLDER + texts - 1)
        return cls(ids[:first], ids[first + 1 : last], ids[last + 1 :], framed.type_ids)

    @property
    def size(self) -> int:
        return len(self.before) + len(self.between) + len(self.after)

    def pair_types(self, first: int, second: int) -> list[int]:
        """The segment ids for two texts of these lengths."""
        types, one, two = self.types, len(self.before), len(self.before) + 1 + len(self.between)
        return types[:one] + [types[one]] * first + types[one + 1 : two] + [types[two]] * second + types[two + 1 :]
