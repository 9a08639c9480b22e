"""A tokenizer on SentencePiece's own files (Kudo and Richardson 2018), as Marian and mT5 are published."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple, Self

from sentencepiece import SentencePieceProcessor

from uwaga.text.tokenizer import Encoded, Tokenizer, content, unicode

SPACE = "\u2581"


class Side(NamedTuple):
    """One language's piece model, and the network's ids for its pieces, which need not be the piece model's own."""

    pieces: SentencePieceProcessor
    ids: Mapping[str, int]


class PieceTokenizer(Tokenizer):
    def __init__(self, source: Side, target: Side, settings: Mapping[str, Any], marks: Iterable[str] = ()) -> None:
        """`marks` are further control tokens."""
        self._source, self._target = source, target
        named = {"eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<pad>"}
        self._end, self._unknown, pad = (content(settings.get(name) or usual) for name, usual in named.items())
        self._controls = {self._end, self._unknown, pad, *marks}
        self._control = re.compile(f"({'|'.join(map(re.escape, sorted(self._controls, key=len, reverse=True)))})")
        self.spaced_punctuation = bool(settings.get("clean_up_tokenization_spaces"))
        self._spellings = {at: piece for piece, at in target.ids.items()}
        self.control_ids = frozenset(target.ids[piece] for piece in self._controls if piece in target.ids)
        self.end_id, self.unknown_id = target.ids[self._end], source.ids[self._unknown]
        self.language_ids = {mark[2:-2]: source.ids[mark] for mark in self._controls if mark.startswith(">>")}

    @classmethod
    def marian(
        cls, models: Sequence[bytes], vocabularies: Sequence[Mapping[str, int]], settings: Mapping[str, Any]
    ) -> Self:
        """A model that writes several languages is told which by a token such as >>fr<<."""
        source, target = (
            Side(SentencePieceProcessor(model_proto=each), ids) for each, ids in zip(models, vocabularies, strict=True)
        )
        return cls(source, target, settings, [piece for piece in source.ids if re.fullmatch(r">>\w+<<", piece)])

    @classmethod
    def t5(cls, model: bytes, settings: Mapping[str, Any]) -> Self:
        """The tokens that stand for gaps follow the pieces, last first."""
        pieces = SentencePieceProcessor(model_proto=model)
        gaps = [f"<extra_id_{number}>" for number in reversed(range(settings.get("extra_ids", 100)))]
        side = Side(pieces, {piece: at for at, piece in enumerate([*pieces.id_to_piece([*range(len(pieces))]), *gaps])})
        return cls(side, side, settings, gaps)

    def encode(self, text: str, target: bool = False) -> list[int]:
        side, ids = self._target if target else self._source, []
        for part in self._control.split(unicode(text)):
            ids += (
                [side.ids[part]]
                if part in self._controls and part in side.ids
                else self.encode_literal(part, target).ids[:-1]
            )
        return [*ids, side.ids[self._end]]

    def encode_literal(self, text: str, target: bool = False) -> Encoded:
        model, known = self._target if target else self._source
        pieces = model.encode(unicode(text), out_type=str)
        lost = [piece for piece in pieces if piece not in known or piece in self._controls]
        unknown = dict.fromkeys(lost, self._unknown)
        return Encoded(
            [known[unknown.get(piece, piece)] for piece in pieces] + [known[self._end]],
            "".join(lost).replace(SPACE, ""),
        )

    def spell(self, ids: Sequence[int]) -> str:
        pieces, text = (self._spellings[token] for token in ids if token in self._spellings), ""
        for control, run in groupby(pieces, self._controls.__contains__):
            first, *rest = run
            if control:
                text += "".join([first, *rest])
            else:  # the piece model leaves the marks in pieces that only the other language has
                words = self._target.pieces.decode_pieces([first, *rest]).replace(SPACE, " ").lstrip(" ")
                text += f" {words}" if text and first.startswith(SPACE) else words
        return text

    def controls_among(self, texts: Iterable[str]) -> frozenset[int]:
        return self.control_ids.intersection(self._target.ids.get(text) for text in texts)
