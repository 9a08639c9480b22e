"""Tool calls: what a request offers, holding the model to it, and finding the calls in its reply.

Templates that have tools ask for a JSON object with a name and arguments, mostly after a marker of their own.
"""

import json
import re
import secrets
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from uwaga.errors import UwagaError
from uwaga.server.bodies import ChatBody, Function, Tool
from uwaga.server.replies import Json, Refused
from uwaga.text import Tokenizer
from uwaga.text.schema import Guide
from uwaga.text.streaming import first_of
from uwaga.text.tokenizer import unicode

MARKERS = ("<tool_call>", "<|tool_call|>", "[TOOL_CALLS]", "<|python_tag|>")  # Qwen's, Granite's, Mistral's, LLaMA's
BETWEEN = re.compile("(?:" + "|".join(map(re.escape, [*MARKERS, "</tool_call>"])) + r"|[\s\[\],;])*")
LONGEST_MARKER = max(map(len, MARKERS))


class Offer:
    def __init__(self, body: ChatBody) -> None:
        choice, tools = body.tool_choice, [] if body.tool_choice == "none" else body.tools
        self.shown = [each.model_dump(exclude_none=True, exclude={"function": {"strict"}}) for each in tools]
        self.forced, self.parallel = choice not in ("none", "auto"), body.parallel_tool_calls
        named = choice.function.name if isinstance(choice, Tool) else None
        self.functions = {each.function.name: each.function for each in tools if named in (None, each.function.name)}
        if self.forced and not self.functions:
            raise Refused(f"tool_choice asks for {named or 'a tool'}, but tools has none such", "tool_choice")

    def reply_schema(self, wanted: Json | None) -> Json | None:
        """What the whole reply must follow, if `wanted` is the schema of an answer in words."""
        if self.forced:
            return self._call_schema(all_strict=True)
        if wanted is not None and self.functions:
            return {"anyOf": [_standing_alone(wanted, "answer"), self._call_schema(all_strict=True)]}
        return wanted

    def strict_schema(self) -> Json | None:
        """What must follow a marker."""
        if not any(each.strict for each in self.functions.values()):
            return None
        call = {"$ref": "#/$defs/call"}
        one_or_more = [call, {"type": "array", "items": call, "minItems": 1}]
        return {"anyOf": one_or_more, "$defs": {"call": self._call_schema(all_strict=False)}}

    def _call_schema(self, all_strict: bool) -> Json:
        def call(number: int, function: Function) -> Json:
            fields = function.parameters or {"additionalProperties": False}
            arguments = {"type": "object", **(fields if all_strict or function.strict else {})}
            parts = {"name": {"const": function.name}, "arguments": _standing_alone(arguments, f"tool{number}")}
            return {"type": "object", "properties": parts, "required": [*parts], "additionalProperties": False}

        return {"anyOf": [call(*each) for each in enumerate(self.functions.values())]}


def _standing_alone(schema: Json, name: str) -> Json:
    """With an id, a schema inside another still finds its own $defs."""
    return {**schema, "$id": f"json-schema:///{name}"}


class CallGuide:
    """Leaves the model free until it opens a call, with a marker or with JSON as its first token."""

    def __init__(self, tokenizer: Tokenizer, start: Guide) -> None:
        self._tokenizer, self._start = tokenizer, start
        self._call: Guide | None = None
        self._recent = ""

    @property
    def allowed(self) -> NDArray[np.bool_] | None:
        return self._call.allowed if self._call else None

    def push(self, token: int) -> bool:
        if not self._call:
            piece, first = self._tokenizer.spell([token]), not self._recent
            self._recent = (self._recent + piece.rstrip())[-LONGEST_MARKER:]
            if first and piece.startswith("{") and (opening := self._start.allowed) is not None and opening[token]:
                self._call = self._start.fork()
            else:
                self._call = self._start.fork() if self._recent.endswith(MARKERS) else None
                return False
        if self._call.push(token):
            self._call, self._recent = None, "}"
        return False

    def fork(self) -> Self:
        """Only a guide at the start of a text is forked."""
        return type(self)(self._tokenizer, self._start)


class Calls:
    """Lets a reply's words through as they come, and holds all from the start of what may be a call."""

    def __init__(self, offer: Offer) -> None:
        self._offer, self._held, self._spoken, self._calling = offer, "", False, False

    def push(self, text: str) -> str:
        if not self._offer.functions:
            return text
        self._held += text
        if self._calling or not (self._spoken or self._held.strip()):
            return ""
        if not self._spoken and self._held.lstrip().startswith(("{", "[")):
            cut, self._calling = 0, True
        else:
            cut, self._calling = first_of(MARKERS, self._held)
        cut = len(self._held[:cut].rstrip())  # blanks before a call belong to it
        words, self._held = self._held[:cut], self._held[cut:]
        self._spoken |= bool(words)
        return words

    def finish(self) -> tuple[str, list[Json]]:
        """The rest of the words, and the calls. What does not read as a call to a tool on offer is words."""
        text, at, calls = self._held, 0, list[Json]()
        while self._calling:
            at = gap.end() if (gap := BETWEEN.match(text, at)) else at
            try:
                value, end = json.JSONDecoder().raw_decode(text, at)
                calls.append(_call(value, [*self._offer.functions]))
            except (ValueError, RecursionError, UwagaError):
                break
            at = end
        return text[at:] if calls else text, calls if self._offer.parallel else calls[:1]


def _call(value: Any, names: Sequence[str]) -> Json:
    """Mistral's template takes only ids of nine letters or digits."""
    if not isinstance(value, dict) or value.get("name") not in names:
        raise ValueError("not a call")
    if not isinstance(arguments := value.get("arguments", value.get("parameters")), dict):
        raise ValueError("not a call")
    function = {"name": value["name"], "arguments": unicode(json.dumps(arguments, ensure_ascii=False, allow_nan=False))}
    return {"id": secrets.token_hex(5)[:9], "type": "function", "function": function}
