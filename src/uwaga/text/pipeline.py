"""A tokenizer on the tokenizers library. The pipeline in tokenizer.json decides, whatever class other files name."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import tokenizers

from uwaga.errors import UwagaError
from uwaga.text.frame import Frame
from uwaga.text.literal import LiteralEncoder, encode_one, strings_in
from uwaga.text.template import ChatTemplate, Message, checked_messages
from uwaga.text.tokenizer import NO_CHAT, Encoded, Tokenizer, content, unicode
from uwaga.text.words import Split

NAMED_TOKENS = ("bos_token", "eos_token", "unk_token", "pad_token", "sep_token", "cls_token", "mask_token")
TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
UNSEEN = [*range(33), *range(127, 161), 173]  # bytes that GPT-2 writes as the letters from 256 on
BYTE_OF = {chr(256 + UNSEEN.index(byte) if byte in UNSEEN else byte): byte for byte in range(256)}


class PipelineTokenizer(Tokenizer):
    def __init__(self, pipeline: tokenizers.Tokenizer, settings: Mapping[str, Any]) -> None:
        self._pipeline = pipeline
        pipeline.no_truncation()
        pipeline.no_padding()
        self._named = {name: content(settings[name]) for name in NAMED_TOKENS if settings.get(name)}
        _add_tokens(pipeline, settings, self._named.values())
        self._templates = settings.get("chat_template")
        self.control_ids = frozenset(at for at, token in pipeline.get_added_tokens_decoder().items() if token.special)
        self.end_id = pipeline.token_to_id(self._named["eos_token"]) if "eos_token" in self._named else None
        self.pad_id = pipeline.token_to_id(self._named["pad_token"]) if "pad_token" in self._named else None
        unknown = getattr(pipeline.model, "unk_token", self._named.get("unk_token", "<unk>"))  # Unigram does not say
        self.unknown_id = pipeline.token_to_id(unknown) if unknown else None
        exact = isinstance(pipeline.model, tokenizers.models.BPE)  # it spells every space, whatever the flag says
        self.spaced_punctuation = bool(settings.get("clean_up_tokenization_spaces")) and not exact
        self._frame = pipeline.num_special_tokens_to_add(False)
        self._unknown, self._marks = str(unknown).lower(), self.control_ids - {self.unknown_id}
        usual = (each for each in (self._named.get("mask_token"), "[MASK]", "<mask>") if each)
        self.mask = next((each for each in usual if pipeline.token_to_id(each) in self.control_ids), None)

    def encode(self, text: str, target: bool = False) -> list[int]:
        return self._encode(text, framed=True)

    def encode_literal(self, text: str, target: bool = False) -> Encoded:
        ids = self.encode(text)
        if sum(map(self.control_ids.__contains__, ids)) <= self._frame and self.unknown_id not in ids:
            return Encoded(ids, "")
        plain = self._literal.encode_plain(text)
        spans = (span for token, span in zip(plain.ids, plain.offsets, strict=True) if token == self.unknown_id)
        return Encoded(plain.ids, "".join("".join(text[start:end].split()) for start, end in spans))

    def split(self, texts: list[str], places: bool = False) -> list[Split]:
        """Each valid text's own tokens, with none added and no control token. `places` costs time, so is on request."""
        encode = self._pipeline.encode_batch if places else self._pipeline.encode_batch_fast
        encodings = (
            [encode_one(self._pipeline, texts[0], places=places)]
            if len(texts) == 1
            else encode(texts, add_special_tokens=False)
        )
        splits = []
        for text, encoding in zip(texts, encodings, strict=True):
            if not self.control_ids.isdisjoint(ids := encoding.ids) and self._spells_control(text, ids):
                ids = (encoding := self._literal.split(text)).ids
            splits.append(Split(ids, encoding.offsets, encoding.word_ids) if places else Split(ids))
        return splits

    def split_masked(self, parts: list[str]) -> tuple[list[int], list[int]]:
        """The ids of texts with the mask between them, and where the masks are. Each part is ordinary text."""
        mask = str(self.mask)
        mask_id, ids = self._pipeline.token_to_id(mask), self._encode(text := mask.join(parts), framed=False)
        words = [token for token in ids if token != mask_id]
        if len(ids) - len(words) != len(parts) - 1 or self._spells_control(text, words):
            ids = self._literal.encode(mask.join, parts)
        return ids, [at for at, token in enumerate(ids) if token == mask_id]

    def frame(self, texts: int) -> Frame:
        return Frame.of(self._pipeline, texts)

    @cached_property
    def size(self) -> int:
        """One more than the highest id. The ids have no gaps, but for a few added tokens."""
        return int(max(self._pipeline.get_vocab_size(False) - 1, *self._pipeline.get_added_tokens_decoder(), 0)) + 1

    def spell(self, ids: Sequence[int]) -> str:
        return str(self._pipeline.decode(ids, skip_special_tokens=False))

    def piece(self, token: int) -> bytes:
        """Part of a character is stored as <0xC3>, or with a letter for each byte."""
        piece, stored = super().piece(token), self._pipeline.id_to_token(token)
        if "\ufffd".encode() not in piece:
            return piece
        if re.fullmatch("<0x[0-9A-F]{2}>", stored):
            return bytes.fromhex(stored[3:5])
        return bytes(map(BYTE_OF.__getitem__, stored)) if BYTE_OF.keys() >= set(stored) else piece

    def controls_among(self, texts: Iterable[str]) -> frozenset[int]:
        return self.control_ids.intersection(self._pipeline.token_to_id(unicode(text)) for text in texts)

    def encode_chat(
        self, messages: Sequence[Message], tools: Sequence[Mapping[str, Any]] | None = None, prompt: bool = True
    ) -> list[int]:
        given = {"messages": checked_messages(messages), "tools": tools}
        render = partial(self._template.render, prompt=prompt)
        if any(not self.control_ids.isdisjoint(self._encode(text, framed=False)) for text in strings_in(given)):
            return self._literal.encode(render, given)
        return self._encode(render(given), framed=False)

    @property
    def chats(self) -> bool:
        return bool(self._templates)

    def portable(self) -> tuple[tokenizers.Tokenizer, dict[str, Any]]:
        """A copy of the pipeline, and the settings that go with it, for a model of any family."""
        template = {"chat_template": self._templates} if self._templates else {}
        return tokenizers.Tokenizer.from_str(self._pipeline.to_str()), {**self._named, **template}

    def _spells_control(self, text: str, ids: list[int]) -> bool:
        """The unknown token is common, and seldom because a text spells it."""
        return not self._marks.isdisjoint(ids) or (self.unknown_id in ids and self._unknown in text.lower())

    def _encode(self, text: str, framed: bool) -> list[int]:
        return list(encode_one(self._pipeline, unicode(text), framed).ids)

    @cached_property
    def _template(self) -> ChatTemplate:
        if not self._templates:
            raise UwagaError(NO_CHAT)
        return ChatTemplate(self._templates, self._named)

    @cached_property
    def _literal(self) -> LiteralEncoder:
        return LiteralEncoder(self._pipeline)


def _add_tokens(pipeline: tokenizers.Tokenizer, settings: Mapping[str, Any], named: Iterable[str]) -> None:
    """Takes in the tokens that only tokenizer_config.json lists, or marks as special."""
    listed = sorted((int(at), token) for at, token in settings.get("added_tokens_decoder", {}).items())
    for at, token in listed:
        if pipeline.id_to_token(at) is None and at == pipeline.get_vocab_size():
            flags = {flag: token[flag] for flag in TOKEN_FLAGS if flag in token}
            pipeline.add_tokens([tokenizers.AddedToken(token["content"], **flags)])
    special = {*named, *(token["content"] for _, token in listed if token.get("special"))}
    for key in ("additional_special_tokens", "extra_special_tokens"):
        more = settings.get(key) or []
        special.update(map(content, more.values() if isinstance(more, Mapping) else more))
    added = {token.content: token for token in pipeline.get_added_tokens_decoder().values()}
    known = (added.get(name, name) for name in sorted(special) if pipeline.token_to_id(name) is not None)
    pipeline.add_special_tokens([token for token in known if isinstance(token, str) or not token.special])
