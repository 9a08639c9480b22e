"""Rows of prompts and of preferred replies, as text or as messages, and the loss that compares two replies."""

import re
from abc import abstractmethod
from typing import Any

from torch import Tensor
from torch.nn import functional

from uwaga.tasks.judging import flattened, said
from uwaga.text.template import Message
from uwaga.training.objective import Lesson
from uwaga.training.objectives.chat import CONTEXTS, PROMPTS, asked, messages_in
from uwaga.training.objectives.task import Dropped, Task, Values, filled

ASKING = (
    {"prompt": PROMPTS, "context": CONTEXTS, "system": ("system_prompt",)},
    {"prompt": ("input",), "system": ("system_prompt",)},
    {"prompt": ("messages", "conversation", "conversations")},
)
SIDES = {"chosen": ("chosen_response", "preferred"), "rejected": ("rejected_response",)}
SPEAKER = re.compile(r"(?:\A\s*|\n\n)(Human|Assistant): ?")  # in a transcript, as HH-RLHF has them


def prompt_in(values: Values) -> list[Message]:
    """A conversation loses any replies at its end."""
    if (given := values.get("prompt", values.get("text"))) is None:
        raise Dropped("with no prompt", "name its column with --column prompt=NAME")
    messages = [said("user", given)] if isinstance(given, str) else messages_in(given)
    while messages and messages[-1]["role"] == "assistant":
        messages.pop()
    filled(flattened(messages))
    return _completed(messages, values)


def _completed(prompt: list[Message], values: Values) -> list[Message]:
    """With the row's context, and with its system prompt unless it has one."""
    if context := values.get("context"):
        prompt = [*prompt[:-1], {**prompt[-1], "content": asked(prompt[-1]["content"], context)}]
    system = values.get("system")
    return [said("system", system), *prompt] if system and prompt[0]["role"] != "system" else prompt


def _side(given: Any) -> list[Message]:
    if not isinstance(given, str):
        return messages_in(given)
    before, *turns = SPEAKER.split(given)
    if before or turns[:1] != ["Human"]:
        return [said("assistant", given)]
    speakers = ("user" if each == "Human" else "assistant" for each in turns[::2])
    return list(map(said, speakers, turns[1::2]))


def preference_in(values: Values) -> tuple[list[Message], list[Message]]:
    """The prompt, and the chosen and the rejected reply. A side may be a whole conversation, with its prompt."""
    (*lead, chosen), (*other, rejected) = (_side(values[role]) for role in SIDES)
    if lead != other or not chosen["role"] == rejected["role"] == "assistant":
        raise Dropped("as the two sides are not replies to one prompt")
    for reply in (chosen, rejected):
        if not reply.get("tool_calls"):
            filled(reply["content"])
    has_prompt = any(each["role"] == "user" and each["content"].strip() for each in lead)
    return _completed(lead, values) if has_prompt else prompt_in(values) + lead, [chosen, rejected]


def check_different(chosen: object, rejected: object, cut: bool) -> None:
    if chosen == rejected:
        raise Dropped("as the two replies are the same" + (" up to the --max-length" if cut else ""))


class Comparing(Task):
    """The chosen reply wins with the probability sigmoid(its score - the other's) (Bradley and Terry 1952)."""

    forms = (*(form | SIDES for form in ASKING), SIDES)
    conversations = ("prompt", *SIDES)
    needs_header = True

    @abstractmethod
    def scores(self, network: Any, lesson: Lesson) -> Tensor:
        """[pairs, 2], with the chosen reply's first."""

    def prompt(self, values: Values) -> Values:
        return {"prompt": flattened(preference_in(values)[0])}

    def loss(self, network: Any, lesson: Lesson, smoothing: float = 0.0) -> Tensor:
        return _surprise(self.scores(network, lesson), smoothing)

    def hits(self, network: Any, lesson: Lesson) -> tuple[Tensor, int]:
        scores = self.scores(network, lesson)
        return _surprise(scores), int((scores[:, 0] > scores[:, 1]).sum())


def _surprise(scores: Tensor, smoothing: float = 0.0) -> Tensor:
    firsts = scores.new_zeros(len(scores)).long()
    return functional.cross_entropy(scores.float(), firsts, reduction="sum", label_smoothing=smoothing)
