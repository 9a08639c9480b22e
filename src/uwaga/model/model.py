"""The model that users hold."""

from typing import Any, overload

from torch import Tensor

from uwaga.checkpoint import Checkpoint
from uwaga.config import Precision
from uwaga.engine import EncoderEngine, Engine
from uwaga.model.adapters import Adapters
from uwaga.model.reading import Reading
from uwaga.model.writing import Prompt, Prompts, Writer, Writing
from uwaga.ops.runner import Runner
from uwaga.tasks import outputs, scoring
from uwaga.tasks.encoder import Encoder
from uwaga.text import Tokenizer


class Model(Writing, Reading):
    """One input gives one result, and a list gives a list in the same order. Any number of threads may call it."""

    def __init__(
        self,
        source: Checkpoint,
        tokenizer: Tokenizer | None,
        runner: Runner,
        precision: Precision,
        adapters: Adapters | None = None,
    ) -> None:
        super().__init__(adapters or Adapters(source), precision)
        part: Writer | Encoder
        if source.config.generates:
            part = self._writer = Writer(Engine(runner), source, tokenizer, self.adapters)
        else:
            part = self._encoder = Encoder(EncoderEngine(runner), source, tokenizer)
            self.labels = part.labels
        self.engine, self.tasks, self._reader = part.engine, part.tasks, part.reader

    @overload
    def logits(
        self, ids: Prompt | Tensor, target: list[int] | None = None, *, adapter: str | None = None
    ) -> Tensor: ...
    @overload
    def logits(
        self, ids: Prompts, target: list[list[int]] | None = None, *, adapter: str | None = None
    ) -> list[Tensor]: ...
    def logits(self, ids: Any, target: Any = None, *, adapter: str | None = None) -> Any:
        """[positions, vocabulary] in float32, from the engine. `target` is the decoder's input, after an encoder.

        A model that does not generate gives what its `network` does: its head's logits, or else its hidden states.
        """
        number = self._reader.adapter(adapter)
        self._follow_network()
        if isinstance(self.engine, EncoderEngine):
            return outputs.logits(self._encoder, ids, target)
        return scoring.logits(self.engine, self._reader, ids, target, number)
