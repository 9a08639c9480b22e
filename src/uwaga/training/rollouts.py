"""Replies from a network in training, drawn on the paged engine."""

import copy
from collections.abc import Collection, Sequence
from dataclasses import replace

import torch

from uwaga.checkpoint import Checkpoint
from uwaga.config import Precision
from uwaga.engine import Engine, Generation, Sampling
from uwaga.model.adapters import Adapters
from uwaga.model.loading import started
from uwaga.nn import Network, outline
from uwaga.nn.lora import layers_of
from uwaga.ops.batch import PAGE
from uwaga.results import Completion
from uwaga.tasks.prompts import finish
from uwaga.text import TextStream

MOST_AT_ONCE = 256  # replies that a GPU's pools are sized for


class Rollouts:
    """Draws from the whole softmax, whatever the checkpoint's defaults, since that is what training scores.

    The temperature is part of the engine's network, so the log-probabilities that it reports are of what it drew from.
    """

    def __init__(
        self, source: Checkpoint, network: Network, dtype: torch.dtype, temperature: float, count: int, longest: int
    ) -> None:
        """`count` replies are usually asked for at once, each of at most `longest` tokens with its prompt."""
        tempered, device, layers = copy.copy(source), network.embedding.weight.device, layers_of(network)
        tempered.config = replace(source.config, logit_scale=source.config.logit_scale / temperature)
        tempered.outline, tempered.layers = outline(tempered.config), layers
        adapters, count = Adapters(tempered), min(count, MOST_AT_ONCE)
        tokens, states = (None, None) if device.type == "cpu" else (count * (longest + 2 * PAGE), 4 * count)
        precision: Precision = "bfloat16" if dtype == torch.bfloat16 else "float32"
        model = started(lambda: adapters, precision, device, torch.get_num_threads(), tokens, states, None)
        assert isinstance(model.engine, Engine)
        self.engine, self._tokenizer = model.engine, model.tokenizer
        self._weights = adapters.weights(lambda name: iter([network.get_parameter(name).detach()]), layers)
        self.stale = True  # whether the network has changed since the engine took its weights

    def replies(
        self,
        prompts: Sequence[list[int]],
        seeds: Sequence[int],
        samples: int,
        max_tokens: int,
        ends: Collection[int],
        start: int | None,
        continues: bool,
    ) -> list[Completion]:
        """The samples of each prompt in turn, which share its pages. With a `start`, an encoder reads the prompt."""
        if self.stale:
            self.engine.reload(self._weights)
            self.stale = False
        drawn: list[Generation] = []
        for prompt, seed in zip(prompts, seeds, strict=True):
            sampling = Sampling(max_tokens, temperature=1.0, seed=seed, end_ids=frozenset(ends))
            opening, source = (prompt, None) if start is None else ([start], prompt)
            for sample in range(samples):
                text = TextStream(self._tokenizer, prompt if continues else ())
                drawn.append(Generation(opening, sampling, sample, text, source=source))
            drawn[-samples].followers = [*drawn[len(drawn) - samples + 1 :]]
        return finish(self.engine, drawn[::samples], [each.future for each in drawn], "Replying")
