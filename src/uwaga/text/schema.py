"""Which tokens keep a text on its way to JSON of a given schema. llguidance does the parsing."""

import copy
import json
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from uwaga.errors import UwagaError
from uwaga.text.pipeline import PipelineTokenizer
from uwaga.text.tokenizer import Tokenizer

if TYPE_CHECKING:
    from llguidance import LLMatcher

MAX_DEPTH, MAX_VALUES, MAX_CHARACTERS = 64, 10_000, 1 << 18
MAX_PROPERTIES = 2048  # llguidance takes quadratic time over those of one object
MAX_COUNTED = 128  # properties, where their number is bounded: llguidance then takes cubic time over them
STACK_BYTES = 250 << 20  # enough for MAX_VALUES levels; only the part that is used takes memory

_resizing = threading.Lock()  # the size of new threads' stacks is the whole process's


class Guide(Protocol):
    """Follows one text."""

    @property
    def allowed(self) -> NDArray[np.bool_] | None:
        """For each token, whether it may come next. None allows all."""

    def push(self, token: int) -> bool:
        """Takes the next token, and says whether the text is complete."""

    def fork(self) -> Self: ...


class SchemaGuide:
    def __init__(self, matcher: "LLMatcher", size: int) -> None:
        self._matcher, self._size = matcher, size
        self.allowed = self._next()

    def push(self, token: int) -> bool:
        self._matcher.consume_token(token)
        self.allowed = self._next()
        return self._matcher.is_stopped()

    def fork(self) -> Self:
        twin = copy.copy(self)
        twin._matcher = self._matcher.deep_copy()
        return twin

    def _next(self) -> NDArray[np.bool_]:
        allowed = np.frombuffer(self._matcher.compute_logit_bias(), np.uint8)[: self._size] > 0
        if self._matcher.is_error() or not allowed.any():
            reason = self._matcher.get_error().partition("\n")[0]
            if not reason or reason.startswith("NoExtension"):
                reason = "no token of this model's vocabulary can come next"
            raise UwagaError(f"the schema cannot be followed: {reason:.300}")
        return allowed


class Schemas:
    """Compiles schemas for one vocabulary, which takes a moment to index."""

    def __init__(self, tokenizer: Tokenizer, size: int, end_ids: Collection[int]) -> None:
        from llguidance import LLTokenizer

        if not isinstance(tokenizer, PipelineTokenizer) or not end_ids:
            raise UwagaError("a schema needs a model with a tokenizer.json and an end token; choose another model")
        try:
            self._tokens = LLTokenizer(tokenizer.portable()[0].to_str(), max(size, tokenizer.size), sorted(end_ids))
        except ValueError as error:
            raise UwagaError("a schema needs a tokenizer that can spell any byte; choose another model") from error
        self._size = size

    def guide(self, schema: object) -> SchemaGuide:
        """Spacing is fixed, since a model that may write blanks can do so for ever."""
        from llguidance import LLMatcher, LLParserLimits

        try:
            grammar = LLMatcher.grammar_from_json_schema(
                _written(schema), {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
            )
        except (TypeError, ValueError) as error:
            raise UwagaError(f"the schema is not valid JSON: {error}") from None
        limits = LLParserLimits(verbose_errors=False)
        matcher = partial(LLMatcher, self._tokens, grammar, log_level=0, limits=limits)
        return _with_deep_stack(lambda: SchemaGuide(matcher(), self._size))


def _with_deep_stack(work: Callable[[], SchemaGuide]) -> SchemaGuide:
    """llguidance recurses through each $ref, and a stack that overflows ends the process."""
    with ThreadPoolExecutor(1, "uwaga-schema") as thread:
        with _resizing:
            usual = threading.stack_size(STACK_BYTES)
            try:
                done = thread.submit(work)
            finally:
                threading.stack_size(usual)
        return done.result()


def _written(schema: object) -> str:
    if not isinstance(schema, Mapping):
        raise UwagaError(f"schema must be a JSON schema as a dict, not {type(schema).__name__}")
    if "x-guidance" in schema:  # llguidance's own options, which can turn keywords off and change the punctuation
        raise UwagaError("the schema's x-guidance is not supported; leave it out")
    if len(values := list(islice(_values(schema, MAX_DEPTH), MAX_VALUES + 1))) > MAX_VALUES:
        raise UwagaError(f"the schema is over the limit of {MAX_VALUES:,} values; move repeated parts to $defs")
    objects = [each for each in values if isinstance(each, Mapping)]
    if (named := sum(map(_named, objects))) > MAX_PROPERTIES:
        raise UwagaError(f"the schema names {named:,} properties, over the limit of {MAX_PROPERTIES:,}; ask in parts")
    if named > MAX_COUNTED and any("minProperties" in each or "maxProperties" in each for each in objects):
        raise UwagaError(f"with minProperties or maxProperties, a schema may name at most {MAX_COUNTED} properties")
    if len(text := json.dumps(dict(schema), allow_nan=False)) > MAX_CHARACTERS:
        raise UwagaError(f"the schema has {len(text):,} characters, over the limit of {MAX_CHARACTERS:,}")
    return text


def _named(part: Mapping[str, object]) -> int:
    """A name that is only required is a property too."""
    listed = (part.get("properties"), part.get("required"))
    return max(len(each) if isinstance(each, Mapping | list | tuple) else 0 for each in listed)


def _values(value: object, levels: int) -> Iterator[object]:
    yield value
    if isinstance(value, Mapping | list | tuple):
        if not levels:
            raise UwagaError(f"the schema is nested more than {MAX_DEPTH} deep; move its parts to $defs")
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _values(each, levels - 1)
