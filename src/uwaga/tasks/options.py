"""Settles the options of a generation: the caller's, then the checkpoint's, then greedy decoding with no cap."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, TypedDict

from uwaga.engine import Sampling
from uwaga.errors import UwagaError, real, whole
from uwaga.tasks.prompts import Reader

log = logging.getLogger("uwaga")

MAX_STOPS, LONGEST_STOP = 256, 1024
RENAMED = {"max_new_tokens": "max_tokens", "min_new_tokens": "min_tokens", "no_repeat_ngram_size": "no_repeat_ngram"}
FOLLOWED = ("do_sample", "temperature", "top_k", "top_p", "min_p", "repetition_penalty", "min_length", *RENAMED)
NEUTRAL = {
    "num_beams": 1,
    "typical_p": 1,
    "epsilon_cutoff": 0,
    "eta_cutoff": 0,
    "penalty_alpha": 0,
    "guidance_scale": 1,
}
NOT_FOLLOWED = (
    *NEUTRAL,
    "bad_words_ids",
    "sequence_bias",
    "begin_suppress_tokens",
    "forced_bos_token_id",
    "forced_eos_token_id",
)


class Options(TypedDict, total=False):
    """None leaves an option unset."""

    max_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    seed: int | None
    stop: str | int | Sequence[str | int] | None
    ignore_eos: bool | None
    logit_bias: Mapping[int, float] | None


@dataclass(frozen=True)
class Settled:
    sampling: Sampling  # its seed is the caller's only if `seeded`; its max_tokens may pass the context
    stops: tuple[str, ...]
    seeded: bool
    capped: bool  # whether the caller gave max_tokens
    min_length: int  # of prompt and new tokens together


class Defaults:
    """What a checkpoint asks of generation. A `max_length` is not followed: it is a hidden cap, often of 20 tokens."""

    def __init__(self, reader: Reader, config: Mapping[str, Any], generation: Mapping[str, Any]) -> None:
        self._reader = reader
        stated = {key: value for source in (config, generation) for key, value in source.items() if value is not None}
        self._values = {RENAMED.get(key, key): stated[key] for key in FOLLOWED if key in stated}
        ends = [*_listed(config.get("eos_token_id")), *_listed(generation.get("eos_token_id"))]
        self._end_ids = self._known([*ends, reader.tokenizer and reader.tokenizer.end_id])
        self._banned = dict.fromkeys(self._known(_listed(stated.get("suppress_tokens"))), -math.inf)
        self._stops = _listed(stated.get("stop_strings"))
        if ignored := [key for key in NOT_FOLLOWED if stated.get(key) not in (None, [], NEUTRAL.get(key))]:
            log.warning(
                "The checkpoint's generation settings %s are not supported and do not apply.", ", ".join(ignored)
            )

    def settle(self, options: Options, samples: int | None) -> Settled:
        for name in options.keys() - Options.__annotations__.keys():
            near = [RENAMED.get(name, name), *get_close_matches(name, Options.__annotations__)]
            hint = next((f"did you mean {each}?" for each in near if each in Options.__annotations__), None)
            raise UwagaError(
                f"the option {name} is not supported; {hint or 'there are ' + ', '.join(Options.__annotations__)}"
            )
        given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
        values = self._values | given
        sampled = values.get("do_sample") or samples or given.keys() & {"temperature", "top_k", "top_p", "min_p"}
        stops, stop_ids = self._stop_conditions(given.get("stop", self._stops))
        if not isinstance(given.get("ignore_eos", False), bool):
            raise UwagaError(f"ignore_eos must be True or False, not {given['ignore_eos']!r:.60}")
        sampling = Sampling(
            max_tokens=whole("max_tokens", values.get("max_tokens", self._reader.context), 1),
            temperature=real("temperature", values.get("temperature", 1), 0) if sampled else 0.0,
            top_k=min(whole("top_k", values.get("top_k", 0), 0), self._reader.vocabulary),
            top_p=real("top_p", values.get("top_p", 1), 0, 1),
            min_p=real("min_p", values.get("min_p", 0), 0, 1),
            repetition_penalty=real("repetition_penalty", values.get("repetition_penalty", 1), 0.01, 100),
            seed=whole("seed", given.get("seed", 0), -(2**64), 2**64),
            end_ids=stop_ids if given.get("ignore_eos") else stop_ids | self._end_ids,
            bias=self._banned | self._bias(given.get("logit_bias", {})),
            min_tokens=whole("min_new_tokens", values.get("min_tokens", 0), 0),
            no_repeat_ngram=whole("no_repeat_ngram_size", values.get("no_repeat_ngram", 0), 0),
        )
        min_length = whole("min_length", values.get("min_length", 0), 0)
        return Settled(sampling, stops, "seed" in given, "max_tokens" in given, min_length)

    def _known(self, ids: list[Any]) -> frozenset[int]:
        return frozenset(token for token in ids if isinstance(token, int) and 0 <= token < self._reader.vocabulary)

    def _stop_conditions(self, stop: Any) -> tuple[tuple[str, ...], frozenset[int]]:
        stops = _listed(stop)
        strings = tuple(each for each in stops if isinstance(each, str))
        if len(stops) > MAX_STOPS or not all(0 < len(each) <= LONGEST_STOP for each in strings):
            raise UwagaError(f"stop takes at most {MAX_STOPS} ids or strings, each of 1 to {LONGEST_STOP} characters")
        if strings:
            self._reader.need_tokenizer()
        return strings, frozenset(self._reader.token("a stop id", each) for each in stops if not isinstance(each, str))

    def _bias(self, bias: Any) -> dict[int, float]:
        if not isinstance(bias, Mapping):
            raise UwagaError("logit_bias must be a dict from token ids to numbers")
        return {
            self._reader.token("a token id in logit_bias", token): real("a value in logit_bias", value, -100, 100)
            for token, value in bias.items()
        }


def _listed(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple | set | frozenset) else [value]
