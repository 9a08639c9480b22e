"""Telling which tokens a small generator has replaced (Clark et al. 2020)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from uwaga.checkpoint import Checkpoint, Fresh
from uwaga.config import AttentionConfig
from uwaga.data import Table
from uwaga.nn import outline
from uwaga.ops.eager import fill
from uwaga.training.corpus import Stored
from uwaga.training.objective import Lesson
from uwaga.training.objectives.masked import HIDDEN, Masked
from uwaga.training.objectives.task import Setup, generator

GENERATOR_WEIGHT = 1 / 50 / HIDDEN  # the paper weighs the two means 1 to 50, and its sum has fewer terms


@dataclass(frozen=True)
class Forgery(Lesson):
    draws: Tensor  # from 0 to 1, for each hidden token: they choose what the generator puts there


class Electra(Masked):
    """The generator is half as wide, starts afresh, and shares the discriminator's token embedding."""

    name = "electra"
    head = "ForPreTraining"
    masked, swapped = 0.85, 0.0

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        config, attention = self.source.config, self.source.config.mixers[0]
        assert isinstance(attention, AttentionConfig)
        heads = max(1, attention.heads // 2)
        width = heads * attention.head_size
        shape = {"vocabulary": config.vocabulary, "context": config.context, "layers": len(config.mixers)}
        keys = {"architectures": ["ElectraForMaskedLM"], "embedding_size": config.embedding_width or config.width}
        small = Fresh("bert-tiny", {**shape, "width": width, "heads": heads}, setup.seed + 1, self.name, **keys)
        self.extras = outline(small.config)
        del self.extras.embedding
        fill(self.extras, small.blocks, torch.float32, torch.device("cpu"))

    @staticmethod
    def fits(source: Checkpoint) -> bool:
        return bool(source.settings.get("model_type") == "electra")

    @staticmethod
    def leaning(source: Checkpoint, table: Table) -> int:
        return 1 if source.family.architecture == "ElectraForPreTraining" else -1

    def lesson(self, examples: Stored, picks: Sequence[int], seed: int | None) -> Forgery:
        hidden = super().lesson(examples, picks, seed)
        lengths = np.array([len(each.tokens) for each in hidden.batch.segments])
        counts = np.diff(np.searchsorted(hidden.batch.outputs.numpy(), lengths.cumsum()), prepend=0)
        randoms = (generator(seed, index).spawn(1)[0] for index in picks)
        draws = np.concatenate([each.random(count, np.float32) for each, count in zip(randoms, counts, strict=True)])
        return Forgery(hidden.batch, hidden.targets, int(lengths.sum()), torch.from_numpy(draws))

    def loss(self, network: Any, lesson: Lesson, smoothing: float = 0.0) -> Tensor:
        assert isinstance(lesson, Forgery)
        forger: Any = self.extras
        vars(forger)["embedding"] = network.embedding  # lent, so that it is not among the generator's parameters
        batch, logits = lesson.batch, forger.logits(lesson.batch).float()
        reach = logits.detach().softmax(-1).cumsum(-1)
        forged = torch.searchsorted(reach, lesson.draws[:, None] * reach[:, -1:])[:, 0]
        replaced = torch.zeros(len(batch.tokens), device=forged.device)
        replaced[batch.outputs] = (forged != lesson.targets).float()
        every = torch.arange(len(batch.tokens), device=forged.device)
        scores = network.logits(replace(batch, tokens=batch.tokens.index_put((batch.outputs,), forged), outputs=every))
        filling = functional.cross_entropy(logits, lesson.targets, reduction="sum", label_smoothing=smoothing)
        telling = functional.binary_cross_entropy_with_logits(scores[:, 0].float(), replaced, reduction="sum")
        return telling + GENERATOR_WEIGHT * filling
