"""Settles the options of a generation: the caller's, then the checkpoint's, then greedy decoding."""

import secrets
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from functools import cached_property
from typing import Any, NamedTuple, TypedDict

from uwaga.config import ENDLESS
from uwaga.engine import Rules, Sampling
from uwaga.engine.sampling import MAX_BEAMS
from uwaga.errors import UwagaError, real, whole
from uwaga.ops.batch import PAGE
from uwaga.tasks.prompts import Reader
from uwaga.text.schema import Guide, Schemas

MAX_STOPS, LONGEST_STOP = 256, 1024
ENDLESS_REPLY = 2048  # tokens, where no context would ever end a text that goes round in circles
THEIR_NAMES = {
    "max_new_tokens": "max_tokens",
    "stop_strings": "stop",
    "min_new_tokens": "min_tokens",
    "num_beams": "beams",
    "no_repeat_ngram_size": "no_repeat_ngram",
}
SAMPLERS = {"temperature", "top_k", "top_p", "min_p"}
AGAINST_SCHEMA = ("min_tokens", "no_repeat_ngram", "ignore_eos")  # they could ban all that a schema allows
UNSUPPORTED = {  # each with the value at which it does nothing
    "num_beam_groups": 1,
    "encoder_no_repeat_ngram_size": 0,
    "encoder_repetition_penalty": 1,
    "typical_p": 1,
    "epsilon_cutoff": 0,
    "eta_cutoff": 0,
    "penalty_alpha": 0,
    "guidance_scale": 1,
    "sequence_bias": [],
    "exponential_decay_length_penalty": None,
}


class Options(TypedDict, total=False):
    """None leaves an option unset."""

    max_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    presence_penalty: float | None
    frequency_penalty: float | None
    seed: int | None
    stop: str | int | Sequence[str | int] | None
    ignore_eos: bool | None
    logit_bias: Mapping[int, float] | None
    beams: int | None
    length_penalty: float | None
    min_tokens: int | None
    no_repeat_ngram: int | None
    schema: Mapping[str, Any] | None
    adapter: str | None


class Settled(NamedTuple):
    sampling: Sampling
    stops: tuple[str, ...]
    given: frozenset[str]  # the options that the caller set
    guide: Guide | None = None  # at the start of a text, to be forked for each

    def for_prompt(self, length: int, context: int, cache: int) -> Sampling:
        """Generation ends where the context does. A `max_tokens` that the cache cannot hold is left to be refused."""
        if length == context:
            raise UwagaError(f"the prompt's {length:,} tokens fill the model's context of {context:,}; shorten it")
        most = min(self.sampling.max_tokens, context - length)
        if "max_tokens" not in self.given:
            shared = length // PAGE  # pages that all beams have in common
            own = (cache // PAGE - shared) // self.sampling.beams
            most = min(most, max(1, (shared + own) * PAGE + 1 - length))
        seed = self.sampling.seed if "seed" in self.given or not self.sampling.temperature else secrets.randbits(63)
        return self.sampling._replace(max_tokens=most, seed=seed)


class Defaults:
    """What a checkpoint asks of generation. A `max_length` is not followed: it is a hidden cap, often of 20 tokens."""

    def __init__(self, reader: Reader, config: Mapping[str, Any], generation: Mapping[str, Any]) -> None:
        self._reader, self._config, self._generation = reader, config, generation
        if not config.get("do_sample"):  # old files list the defaults of their day, a top_k of 50 among them
            config = {key: value for key, value in config.items() if key not in SAMPLERS}
        stated = {key: value for source in (config, generation) for key, value in source.items() if value is not None}
        self.stated = stated
        followed = ("do_sample", "repetition_penalty", "length_penalty", *SAMPLERS, *THEIR_NAMES)
        self._values = {THEIR_NAMES.get(key, key): stated[key] for key in followed if key in stated}
        if not reader.tokenizer:
            self._values.pop("stop", None)
        if self._values.get("top_k") == -1:  # as some engines write no limit
            del self._values["top_k"]
        if self._values.get("temperature") == 0:  # greedy, until the caller asks for sampling
            self._values |= {"do_sample": False, "temperature": 1}
        tokenizers_end = reader.tokenizer.end_id if reader.tokenizer else None
        ends = (config.get("eos_token_id"), generation.get("eos_token_id"), tokenizers_end)
        self._end_ids = frozenset(token for each in ends for token in self._known(each))
        bad = [_listed(each) for each in _listed(stated.get("bad_words_ids"))]
        words = [
            token for token in self._known([each[0] for each in bad if len(each) == 1]) if token not in self._end_ids
        ]
        too_many = isinstance(beams := self._values.get("beams"), int) and beams > MAX_BEAMS
        if too_many:
            del self._values["beams"]
        self._rules = Rules(
            min_length=whole("min_length", stated.get("min_length", 0), 0),
            banned=self._known([*_listed(stated.get("suppress_tokens")), *words]),
            banned_first=self._known(stated.get("begin_suppress_tokens")),
            forced_second=min(self._known(stated.get("forced_bos_token_id")), default=None),
            forced_last=min(self._known(stated.get("forced_eos_token_id")), default=None),
        )
        try:
            self.settle({}, samples=1)
            self.settle({}, samples=None)
        except UwagaError as error:
            raise UwagaError(f"in the checkpoint's generation settings, {error}") from None
        self.ignored = [key for key, idle in UNSUPPORTED.items() if stated.get(key, idle) != idle]
        self.ignored += [f"num_beams over {MAX_BEAMS}"] * too_many
        self.ignored += ["bad_words_ids of several tokens"] * any(len(each) > 1 for each in bad)

    def for_task(self, settings: Mapping[str, Any]) -> "Defaults":
        """With a task's settings on top. None takes one away."""
        config = {key: value for key, value in self._config.items() if key not in settings}
        return Defaults(self._reader, config, {**self._generation, **settings})

    def usual(self, name: str) -> Any:
        """The checkpoint's value for an option or for do_sample, or None."""
        return self._values.get(name)

    def settle(self, options: Options, samples: int | None) -> Settled:
        for name in options:
            _check_name(name)
        given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
        values = self._values | given
        sampled = values.get("do_sample") or samples or given.keys() & SAMPLERS
        single = (sampled or "schema" in given) and "beams" not in given
        beams = whole("beams", 1 if single else values.get("beams", 1), 1, MAX_BEAMS)
        if beams > 1:
            sampled = False
            if clash := [name for name in sorted(SAMPLERS) if given.get(name)]:
                raise UwagaError(f"beam search does not sample, so it takes no {clash[0]}; leave out one of the two")
            if samples and samples > beams:
                raise UwagaError(f"a search with {beams} beams cannot give n={samples} texts; raise beams")
        rules = self._rules._replace(
            min_tokens=whole("min_tokens", values.get("min_tokens", 0), 0),
            min_length=0 if "min_tokens" in given else self._rules.min_length,
            no_repeat_ngram=whole("no_repeat_ngram", values.get("no_repeat_ngram", 0), 0),
        )
        guide = None
        if "schema" in given:
            if clash := ["beams"] * (beams > 1) + [name for name in AGAINST_SCHEMA if given.get(name)]:
                raise UwagaError(f"a schema cannot be followed with {clash[0]}; leave out one of the two")
            rules, guide = Rules(), self.schemas.guide(given["schema"])
        early = self.stated.get("early_stopping")
        stops, stop_ids = self._stop_conditions(values.get("stop"))
        if not isinstance(given.get("ignore_eos", False), bool):
            raise UwagaError(f"ignore_eos must be True or False, not {given['ignore_eos']!r:.60}")
        unasked = rules.min_tokens + ENDLESS_REPLY if self._reader.context == ENDLESS else self._reader.context
        sampling = Sampling(
            max_tokens=whole("max_tokens", values.get("max_tokens", unasked), 1),
            temperature=real("temperature", values.get("temperature", 1), 0) if sampled else 0.0,
            top_k=min(whole("top_k", values.get("top_k", 0), 0), self._reader.vocabulary),
            top_p=real("top_p", values.get("top_p", 1), 0, 1),
            min_p=real("min_p", values.get("min_p", 0), 0, 1),
            repetition_penalty=real("repetition_penalty", values.get("repetition_penalty", 1), 0.01, 100),
            seed=whole("seed", given.get("seed", 0), -(2**64), 2**64),
            end_ids=stop_ids if given.get("ignore_eos") else stop_ids | self._end_ids,
            bias=self._bias(given.get("logit_bias", {})),
            rules=rules,
            beams=beams,
            length_penalty=real("length_penalty", values.get("length_penalty", 1), -10, 10),
            early_stopping="never" if early == "never" else bool(early),
            renormalised=beams > 1 and bool(self.stated.get("renormalize_logits")),
            adapter=self._reader.adapter(given.get("adapter")),
            presence_penalty=real("presence_penalty", given.get("presence_penalty", 0), -2, 2),
            frequency_penalty=real("frequency_penalty", given.get("frequency_penalty", 0), -2, 2),
        )
        return Settled(sampling, stops, frozenset(given), guide)

    @cached_property
    def schemas(self) -> Schemas:
        return Schemas(self._reader.need_tokenizer(), self._reader.vocabulary, self._end_ids)

    def _known(self, ids: Any) -> tuple[int, ...]:
        """An id that the model cannot produce can neither end a text nor need banning."""
        return tuple(each for each in _listed(ids) if isinstance(each, int) and 0 <= each < self._reader.vocabulary)

    def _stop_conditions(self, stop: Any) -> tuple[tuple[str, ...], frozenset[int]]:
        stops = _listed(stop)
        strings = tuple(each for each in stops if isinstance(each, str))
        if len(stops) > MAX_STOPS or not all(0 < len(each) <= LONGEST_STOP for each in strings):
            raise UwagaError(f"stop takes at most {MAX_STOPS} ids or strings, each of 1 to {LONGEST_STOP} characters")
        ids = {self._reader.token("a stop id", each) for each in stops if not isinstance(each, str)}
        if strings:  # a control token has no text to match, so it stops by its id
            ids |= self._reader.need_tokenizer().controls_among(strings)
        return strings, frozenset(token for token in ids if token < self._reader.vocabulary)

    def _bias(self, bias: Any) -> dict[int, float]:
        if not isinstance(bias, Mapping):
            raise UwagaError("logit_bias must be a dict from token ids to numbers")
        return {
            self._reader.token("a token id in logit_bias", token): real("a value in logit_bias", value, -100, 100)
            for token, value in bias.items()
        }


def _check_name(name: str) -> None:
    known = [*Options.__annotations__]
    if name not in known:
        near = get_close_matches(THEIR_NAMES.get(name, name), known, 1)
        hint = f"did you mean {near[0]}?" if near else f"there are {', '.join(known)}"
        raise UwagaError(f"the option {name} is not supported; {hint}")


def _listed(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple | set | frozenset) else [value]
