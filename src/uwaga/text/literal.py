"""Encodes text or a conversation that spells control tokens, keeping those as ordinary text."""

import json
import re
import secrets
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import tokenizers

LONG_TEXT = 1 << 14  # characters


def encode_one(
    pipeline: tokenizers.Tokenizer, text: str, framed: bool = False, places: bool = False
) -> tokenizers.Encoding:
    """Only a batch lets other threads run meanwhile, but a short text is not worth waking the library's own for."""
    if len(text) <= LONG_TEXT:
        return pipeline.encode(text, add_special_tokens=framed)
    return (pipeline.encode_batch if places else pipeline.encode_batch_fast)([text], add_special_tokens=framed)[0]


class LiteralEncoder:
    """Works on a copy of the tokenizer that knows each control token only by an alias that nobody can guess.

    The prompt is still encoded in one piece, so spaces and merges around control tokens come out as usual.
    """

    def __init__(self, pipeline: tokenizers.Tokenizer) -> None:
        self._aliases: dict[str, str] = {}
        self._masks: dict[str, str] = {}
        control = {at: token for at, token in pipeline.get_added_tokens_decoder().items() if token.special}
        secret, stand_ins = secrets.token_hex(12), []
        description = json.loads(pipeline.to_str())
        if isinstance(pipeline.model, tokenizers.models.Unigram):  # it would find them among its ordinary pieces too
            pieces = description["model"]["vocab"]
            for token in description["added_tokens"]:
                if token["special"] and token["id"] < len(pieces):
                    token["content"] = pieces[token["id"]][0] = f"{secret}p{token['id']}"
        self._pipeline = tokenizers.Tokenizer.from_str(json.dumps(description))
        self._pipeline.encode_special_tokens = True
        for at, token in control.items():
            alias = self._aliases[token.content] = f"<{secret}a{at}>"
            self._masks[token.content] = f"{secret}m{at}x"  # letters and digits, which tojson leaves alone
            stand_ins.append(
                tokenizers.AddedToken(alias, lstrip=token.lstrip, rstrip=token.rstrip, normalized=token.normalized)
            )
        self._pipeline.add_tokens(stand_ins)
        self._real_ids = {self._pipeline.token_to_id(self._aliases[token.content]): at for at, token in control.items()}
        self._control = re.compile("|".join(map(re.escape, sorted(self._aliases, key=len, reverse=True))))
        self._mask = re.compile(rf"{secret}m(\d+)x")
        self._contents = {at: token.content for at, token in control.items()}

    def encode_plain(self, text: str) -> tokenizers.Encoding:
        return encode_one(self._pipeline, text, framed=True, places=True)

    def split(self, text: str) -> tokenizers.Encoding:
        return encode_one(self._pipeline, text, places=True)

    def encode(self, render: Callable[[Any], str], content: Any) -> list[int]:
        masked = _change_strings(content, lambda text: self._control.sub(lambda found: self._masks[found[0]], text))
        aliased = self._control.sub(lambda found: self._aliases[found[0]], render(masked))
        prompt = self._mask.sub(lambda found: self._contents[int(found[1])], aliased)
        return [self._real_ids.get(token, token) for token in encode_one(self._pipeline, prompt).ids]


def strings_in(value: Any) -> Iterator[str]:
    found: list[str] = []
    _change_strings(value, found.append)
    return iter(found)


def _change_strings(value: Any, change: Callable[[str], Any]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, Mapping):
        return {_change_strings(key, change): _change_strings(each, change) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_change_strings(each, change) for each in value]
    return value
