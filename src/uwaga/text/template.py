"""Renders a conversation through the checkpoint's Jinja template, in a sandbox."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

import jinja2
import jinja2.ext
import jinja2.nodes
import jinja2.parser
import jinja2.sandbox

from uwaga.errors import UwagaError

Message = Mapping[str, Any]


class ChatTemplate:
    def __init__(self, source: str | Sequence[Mapping[str, str]], tokens: Mapping[str, str]) -> None:
        """`source` is one template, or a list of named ones. `tokens` has such names as bos_token."""
        environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[jinja2.ext.loopcontrols, _Generation]
        )
        environment.filters["tojson"] = _to_json
        environment.globals |= {**tokens, "raise_exception": _refuse, "strftime_now": _now}
        try:
            named = {"default": source} if isinstance(source, str) else {one["name"]: one["template"] for one in source}
            self._plain = environment.from_string(named["default"])
            for_tools = named.get("tool_use", named["default"])
            self._with_tools = environment.from_string(for_tools) if "tools" in for_tools else None
        except (jinja2.TemplateError, KeyError, TypeError) as error:
            raise UwagaError(f"the model's chat template is broken: {error!r}") from error

    def render(self, content: Mapping[str, Any], prompt: bool = True) -> str:
        """`content` has the messages and the tools. A `prompt` ends by opening the assistant's turn."""
        template = self._with_tools if content["tools"] else self._plain
        if template is None:
            raise UwagaError("this model's chat template has no place for tools")
        try:
            return template.render(content, add_generation_prompt=prompt)
        except Exception as error:  # a template is a program, and can fail in any way
            raise UwagaError(f"the model's chat template refused this conversation: {error}") from error


def checked_messages(messages: Sequence[Message]) -> list[Message]:
    """Each with its content as one string."""
    if not isinstance(messages, list | tuple) or not messages:
        raise UwagaError('a conversation is a list of messages, such as [{"role": "user", "content": "Hello"}]')
    checked: list[Message] = []
    for number, message in enumerate(messages, 1):
        if not isinstance(message, Mapping) or not isinstance(message.get("role"), str):
            raise UwagaError(f'message {number} should be a dict with a "role" and a "content"')
        content = message.get("content")
        if isinstance(content, list) and all(
            isinstance(p, Mapping) and isinstance(p.get("text"), str) for p in content
        ):
            content = "".join(part["text"] for part in content)
        if content is None and message.get("tool_calls"):
            content = ""
        if not isinstance(content, str):
            raise UwagaError(f'the "content" of message {number} should be text')
        checked.append({**message, "content": content})
    if not any(message["content"].strip() for message in checked):
        raise UwagaError("the prompt is empty")
    return checked


class _Generation(jinja2.ext.Extension):
    """Some templates mark the assistant's words, for training, with {% generation %}. It changes no text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: jinja2.parser.Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes for HTML, which is not what models saw in training."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _refuse(reason: str) -> NoReturn:
    raise jinja2.TemplateError(reason)


def _now(pattern: str) -> str:
    return datetime.now().astimezone().strftime(pattern)
