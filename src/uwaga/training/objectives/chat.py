"""Answering in a conversation, with a loss on the assistant's words alone (Ouyang et al. 2022)."""

import json
from collections.abc import Iterator, Mapping, Sequence, Sized
from itertools import takewhile
from typing import Any

import numpy as np

from uwaga.checkpoint import Checkpoint, Refit, files
from uwaga.data import Table
from uwaga.data.names import plain
from uwaga.errors import UwagaError
from uwaga.progress import note
from uwaga.text.template import Message, checked_messages
from uwaga.training.corpus import Ids, Stored
from uwaga.training.objective import Lesson
from uwaga.training.objectives.batches import UNSCORED, lesson_of
from uwaga.training.objectives.task import Dropped, Example, Setup, Task, Values, filled, is_decoder
from uwaga.training.spelling import Speller

PROMPTS = ("prompt", "instruction", "question", "query", "problem")
CONTEXTS = ("input", "passage")
RESPONSES = ("response", "output", "completion", "answer", "solution")
SPEAKERS = {"human": "user", "gpt": "assistant", **{role: role for role in ("system", "user", "assistant")}}
PLAIN = (
    "{% for message in messages %}{{ message.role | capitalize }}:\n{{ message.content }}"
    "{% if message.role == 'assistant' %}END{% endif %}{{ '\\n\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}Assistant:\n{% endif %}"
)
NO_END = "the model has no control token to end an answer with; name one as eos_token in tokenizer_config.json"
PROBE = ({"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi"})


def asked(prompt: str, context: str | None) -> str:
    return f"{filled(prompt)}\n\n{context}" if context and context.strip() else filled(prompt)


class Conversing(Task):
    """A task that may put its rows in the model's chat template."""

    def take_template(self) -> None:
        """The model gets one if it has none, and stops at the end of a turn from now on."""
        if not (tokenizer := self.speller.framer.tokenizer).chats:
            if not self.ends or self.ends[0] not in tokenizer.control_ids:
                raise UwagaError(NO_END)
            note("The model has no chat template, so it gets a plain one, which is saved with it.")
            template = tokenizer.spell(self.speller.before) + PLAIN.replace("END", tokenizer.spell(self.ends[:1]))
            self.source = Refit(self.source, side_files={"chat_template.jinja": template.encode()})
            self.speller = Speller(self.source)
        self.end_of_turn, stated = self._closing_token(), self.stated("eos_token_id")
        if self.end_of_turn not in stated:  # as in a base model that has its chat model's template
            generation = files.parse_side(self.source.side_files, files.GENERATION)
            generation["eos_token_id"] = [self.end_of_turn, *stated]
            self.source = Refit(self.source, side_files={files.GENERATION: json.dumps(generation, indent=2).encode()})

    def turn(self, messages: Sequence[Message], tools: Any = None) -> tuple[list[int], list[int]]:
        """The ids that prompt the last message, and its own, up to its end token."""
        encode = self.speller.tokenizer.encode_chat
        prompt, whole = encode(messages[:-1], tools), encode(messages, tools, prompt=False)
        answer = whole[len(prompt) :] if whole[: len(prompt)] == prompt else self.speller.ids(messages[-1]["content"])
        return prompt, [*takewhile(self.end_of_turn.__ne__, answer), self.end_of_turn]

    def _closing_token(self) -> int:
        """The token that the template puts after an answer."""
        tokenizer = self.speller.tokenizer
        whole = tokenizer.encode_chat(PROBE, prompt=False)
        after = takewhile(lambda token: PROBE[1]["content"][-1] not in tokenizer.words([token]), reversed(whole))
        closing = [token for token in after if token in tokenizer.control_ids][::-1]
        if not (found := [token for token in closing if token in self.ends] or closing or self.ends):
            raise UwagaError(NO_END)
        return found[0]


class Chat(Conversing):
    """Each answer follows the very ids that `chat` gives the model at that turn.

    A conversation is one example while each prompt extends the last answer. Some templates rewrite earlier turns.
    """

    name = "chat"
    forms = (
        {"messages": ("conversation", "conversations"), "tools": ()},
        {"prompt": PROMPTS, "context": CONTEXTS, "response": RESPONSES, "system": ("system_prompt",)},
        {"prompt": ("input",), "response": RESPONSES, "system": ("system_prompt",)},
    )
    writes = ("response", "messages")
    usual_length = 1024
    fits = staticmethod(is_decoder)

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.take_template()

    @staticmethod
    def leaning(source: Checkpoint, table: Table) -> int:
        return 2 if table.named else -1

    def examples(self, values: Values) -> Iterator[Example]:
        threads = list(self._threads(_messages(values), values.get("tools") or None))
        most = self.limit + 1  # the last token is never read
        if not (kept := [(ids, spans) for ids, spans in threads if spans[0] < most]):
            raise Dropped(
                f"as the --max-length of {self.limit:,} tokens ends before the answer" if threads else "with no answer"
            )
        for ids, spans in kept:
            stop = max(min(stop, most) for start, stop in zip(spans[::2], spans[1::2], strict=True) if start < most)
            yield Example([self.speller.framer.known(ids[:stop]), spans], any(len(each) > most for each, _ in threads))

    def size(self, parts: Sequence[Sized]) -> int:
        return len(parts[0]) - 1

    def prompt(self, values: Values) -> Values:
        return {"messages": list(takewhile(lambda message: message["role"] != "assistant", _messages(values)))}

    def lesson(self, examples: Stored, picks: Sequence[int], seed: int | None) -> Lesson:
        texts, spans = examples.columns(picks, seed)
        return lesson_of([ids[:-1] for ids in texts], list(map(_targets, texts, spans)))

    def _threads(self, messages: list[Message], tools: Any) -> Iterator[tuple[list[int], list[int]]]:
        """Ids, with where each answer in them starts and stops."""
        ids, spans = list[int](), list[int]()
        for turn, message in enumerate(messages):
            if message["role"] != "assistant" or not any(each["content"].strip() for each in messages[:turn]):
                continue
            if not (message["content"].strip() or message.get("tool_calls")) or message.get("weight") == 0:
                continue
            prompt, answer = self.turn(messages[: turn + 1], tools)
            if prompt[: len(ids)] != ids:
                yield ids, spans
                spans = []
            ids = prompt + answer
            spans += [len(prompt), len(ids)]
        if spans:
            yield ids, spans


def _targets(ids: Ids, spans: Ids) -> Ids:
    """A token is in an answer if an odd number of starts and stops lie at or before it."""
    answering = spans.searchsorted(np.arange(len(ids)), "right") % 2
    return np.where(answering, ids, UNSCORED)[1:]


def _messages(values: Values) -> list[Message]:
    if "messages" not in values:
        turns = {"system": values.get("system"), "user": asked(values["prompt"], values.get("context"))}
        turns["assistant"] = filled(values["response"])
        return [{"role": role, "content": text} for role, text in turns.items() if text]
    return messages_in(values["messages"])


def messages_in(given: Any) -> list[Message]:
    if not given:
        raise Dropped("as empty")
    try:
        return checked_messages([_spelled(each) for each in given] if isinstance(given, list | tuple) else given)
    except UwagaError as error:
        raise Dropped("as broken", str(error)) from None


def _spelled(message: Any) -> Any:
    """ShareGPT's files have other names. Parquet gives every message the fields of all, with nulls."""
    if not isinstance(message, Mapping):
        return message
    given = {key: value for key, value in message.items() if value is not None}
    if "from" in given and "role" not in given:
        given["role"], given["content"] = given.pop("from"), given.pop("value", None)
    return given | {"role": SPEAKERS.get(plain(str(given.get("role"))), given.get("role"))}
