"""Turns the texts of training into ids, and keeps count of what a vocabulary cannot spell."""

from collections import Counter

from uwaga.checkpoint import Checkpoint
from uwaga.errors import UwagaError
from uwaga.tasks.passages import Framer
from uwaga.tasks.prompts import report_lost
from uwaga.text import Tokenizer, read_tokenizer
from uwaga.text.pipeline import PipelineTokenizer

HOPELESS_TEXTS, HOPELESS_CHARACTERS = 0.1, 0.002  # the shares with and of lost letters, past both of which we refuse


class Speller:
    """Text that spells a control token stays ordinary text."""

    def __init__(self, source: Checkpoint) -> None:
        if (tokenizer := read_tokenizer(source.side_files, source.settings.get("model_type"))) is None:
            raise UwagaError("training needs a tokenizer.json; transformers' save_pretrained can write one")
        self.tokenizer: Tokenizer = tokenizer
        self._framer = Framer(tokenizer, source.config) if isinstance(tokenizer, PipelineTokenizer) else None
        frame = self._framer.tokenizer.frame(1) if self._framer else None
        self.before, self.after = (frame.before, frame.after) if frame else ([], tokenizer.encode(""))

    @property
    def framer(self) -> Framer:
        if self._framer is None:
            raise UwagaError("this task needs a tokenizer.json; transformers' save_pretrained can write one")
        return self._framer

    def ids(self, text: str, target: bool = False) -> list[int]:
        """With no control tokens around them."""
        if self._framer:
            return self._framer.known(self._framer.tokenizer.split([text])[0].ids)
        return self.tokenizer.encode_literal(text, target).ids[:-1]


class Losses:
    """The characters that become the unknown token. Each is tried once, alone, which costs far less than tokenising."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer, self._lost, self._letters = tokenizer, Counter[str](), Counter[str]()
        self._tried, self._unknown = ([set[str](), set[str]()] for _ in range(2))  # as read, and as written
        self._targets = self._harmed = self._characters = 0

    def see(self, text: str, written: bool) -> None:
        """A text is `written` if the model is to learn to write it."""
        if self._tokenizer.unknown_id is None or not text.strip():
            return
        own, unknown = set(text), self._unknown[written]
        if new := own - self._tried[written]:
            self._tried[written] |= new
            unknown.update(each for each in new if self._tokenizer.encode_literal(each, written).lost)
        lost = {each: text.count(each) for each in sorted(own & unknown)}
        self._lost.update(lost)
        if written:
            self._letters.update(letters := {each: count for each, count in lost.items() if each.isalpha()})
            self._targets, self._harmed = self._targets + 1, self._harmed + bool(letters)
            self._characters += len(text)

    def report(self, name: str) -> None:
        letters = self._letters
        if self._harmed > HOPELESS_TEXTS * self._targets and letters.total() > HOPELESS_CHARACTERS * self._characters:
            raise UwagaError(
                f"{self._harmed / self._targets:.0%} of the targets in {name} have a letter that the model "
                f"cannot spell ({' '.join(each for each, _ in letters.most_common(12))}), and so could never write; "
                "choose a model that knows the language, or a --preset, whose tokenizer spells anything"
            )
        report_lost(self._lost)
