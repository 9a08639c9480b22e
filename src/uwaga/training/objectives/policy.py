"""What DPO, PPO and GRPO share: a model that replies to prompts, and is held near the one that it began as."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import torch
from torch import Tensor

from uwaga.checkpoint import Checkpoint
from uwaga.nn import Network
from uwaga.tasks.judging import flattened, shortened
from uwaga.text.template import Message
from uwaga.training.corpus import Ids
from uwaga.training.objective import Lesson
from uwaga.training.objectives.batches import continuing, rewriting
from uwaga.training.objectives.chat import Conversing
from uwaga.training.objectives.seq2seq import ends_of
from uwaga.training.objectives.task import Setup

PROBED_ROWS = 1000  # in which messages are looked for


class Policy(Conversing):
    """A prompt gets the ids that `chat` would give it, or for a model that does not chat, those of `generate`."""

    usual_length = 1024
    refuses: Sequence[str] = ("dropout",)  # which would part the model from its reference, and from what it sampled
    reference: Network

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.kl: float = self.terms["kl"]
        self.start: int | None = None  # the decoder's first token, if an encoder reads the prompt
        self.chats = False
        if self.source.config.encoder:
            self.start, self.closing = ends_of(self)
        elif "text" not in setup.data.columns and (self.speller.framer.tokenizer.chats or self._has_messages()):
            self.take_template()
            self.chats, self.closing = True, [self.end_of_turn]
        else:
            self.closing = self.ends[:1]

    @staticmethod
    def fits(source: Checkpoint) -> bool:
        return source.config.generates

    def begin(self, network: Network) -> None:
        """The reference copies only what is trained, so with LoRA it shares all the base's weights."""
        if self.kl:
            frozen = {id(each): each for each in network.parameters() if not each.requires_grad}
            self.reference = copy.deepcopy(network, frozen).requires_grad_(False)

    def prompt_ids(self, prompt: Sequence[Message]) -> list[int]:
        speller = self.speller
        if self.chats:
            return speller.framer.known(speller.tokenizer.encode_chat(prompt))
        return speller.before + speller.ids(flattened(prompt)) + ([] if self.start is None else speller.after)

    def fitting(self, prompt: list[int]) -> list[int]:
        """Within the limit. A decoder keeps the end, which leads into its reply, and an encoder the start."""
        if self.start is None or len(prompt) <= self.limit:
            return shortened(prompt, self.limit, self.speller.tokenizer)
        return prompt[: self.limit - len(self.speller.after)] + self.speller.after

    def reply_ids(self, prompt: Sequence[Message], reply: Message) -> list[int]:
        """With its end token."""
        speller, text = self.speller, reply["content"]
        if self.chats:
            return speller.framer.known(self.turn([*prompt, reply])[1])
        if self.start is not None:
            return speller.before + speller.ids(text.strip(), target=True) + self.closing
        alone, whole = speller.ids(flattened(prompt)), speller.ids(flattened(prompt) + text)
        return (whole[len(alone) :] if whole[: len(alone)] == alone else speller.ids(text)) + self.closing

    def replying(self, prompts: Sequence[Ids], replies: Sequence[Ids]) -> Lesson:
        """With each token of the replies as a target."""
        return continuing(prompts, replies) if self.start is None else rewriting(prompts, replies, self.start)

    @torch.no_grad()
    def referred(self, lesson: Lesson, temperature: float = 1.0) -> Tensor:
        """The reference's log-probability of each target."""
        return logprobs(self.reference, lesson, temperature)

    def _has_messages(self) -> bool:
        rows = (record.values for record in islice(self.setup.data.records(), PROBED_ROWS))
        return any(isinstance(row.get(role), list | tuple) for row in rows for role in self.conversations)


def logprobs(network: Network, lesson: Lesson, temperature: float = 1.0) -> Tensor:
    return network.logprobs(network.hidden(replace(lesson.batch, routes=[])), lesson.targets, temperature)
