"""Which languages a checkpoint says that it translates between, and how it is told which is wanted."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from uwaga.errors import UwagaError

LISTED = 40  # pairs in a message


class Pair(NamedTuple):
    source: str | None  # None where the checkpoint does not say
    target: str | None
    settings: Mapping[str, Any] = {}
    marks: tuple[int, ...] = ()  # tokens that go before the source

    def __str__(self) -> str:
        return f"{self.source or 'an unstated language'} to {self.target or 'an unstated language'}"


def stated_pairs(tasks: Mapping[str, Any], tokenizer: Mapping[str, Any], marks: Mapping[str, int]) -> list[Pair]:
    """T5 lists them among its tasks. Marian's tokenizer names one, or has a token for each target."""
    named = ((re.fullmatch(r"translation_(.+)_to_(.+)", name), settings) for name, settings in tasks.items())
    pairs = [Pair(found[1], found[2], settings) for found, settings in named if found]
    source, target = (str(tokenizer[key]) if tokenizer.get(key) else None for key in ("source_lang", "target_lang"))
    pairs += [Pair(source, code, marks=(token,)) for code, token in sorted(marks.items())]
    return pairs or ([Pair(source, target)] if source or target else [])


def choose_pair(pairs: list[Pair], source: object, target: object) -> Pair:
    found = pairs
    for side, wanted in (("source", source), ("target", target)):
        if wanted is not None:
            if not isinstance(wanted, str):
                raise UwagaError(f'{side} must be a language code such as "de", not {wanted!r:.60}')
            code = _closest(wanted, [getattr(pair, side) for pair in found if getattr(pair, side)])
            found = [pair for pair in found if code and getattr(pair, side) == code]
    if len(found) == 1:
        return found[0]
    listed = ", ".join(map(str, pairs[:LISTED])) + (f" and {len(pairs) - LISTED} more" if pairs[LISTED:] else "")
    if found:
        raise UwagaError(
            f"say which {'source' if target else 'target'} language is wanted; this model translates {listed}"
        )
    asked = " ".join(f"{word} {code!r:.40}" for word, code in (("from", source), ("to", target)) if code is not None)
    way_out = "; if it is the only pair, and the one you mean, leave the languages out" if len(pairs) == 1 else ""
    raise UwagaError(f"this model does not translate {asked}; it translates {listed}{way_out}")


def _closest(wanted: str, codes: list[str]) -> str | None:
    """Checkpoints write one language as de, deu or de_DE."""
    if same := [code for code in codes if code.lower() == wanted.lower()]:
        return same[0]
    from langcodes import Language, closest_supported_match, tag_is_valid

    valid = [code for code in codes if tag_is_valid(code)]
    if not valid or not tag_is_valid(wanted):
        return None
    language = Language.get(wanted)
    with suppress(LookupError):  # of equally close ones, the first wins: ron and not mol for ro
        valid.sort(key=lambda code: (Language.get(code).script != language.script, code[:3] != language.to_alpha3()))
    return closest_supported_match(wanted, valid, max_distance=5)


def short_code(code: str) -> str:
    """The two letters that a language has, if it has: de for deu or de-AT."""
    if len(code) == 2:
        return code.lower()
    from langcodes import Language, tag_is_valid

    return (Language.get(code).prefer_macrolanguage().language if tag_is_valid(code) else None) or code
