"""What a model makes of a known text: each token's log-probability, or all the logits."""

from typing import Any

from uwaga import machine
from uwaga.engine import Engine, Logits, Scoring
from uwaga.errors import UwagaError
from uwaga.tasks.prompts import Reader, finish, one_or_many


def score(engine: Engine, reader: Reader, given: Any) -> Any:
    def read(prompt: Any) -> Scoring:
        if len(ids := reader.prompt(prompt)) < 2:
            raise UwagaError("a score needs at least two tokens, since nothing predicts the first")
        return Scoring(ids)

    return one_or_many(given, read, lambda work: finish(engine, work, [each.future for each in work], "Scoring"))


def logits(engine: Engine, reader: Reader, given: Any) -> Any:
    def run(prompts: list[list[int]]) -> list[Any]:
        needed = 4 * reader.vocabulary * sum(map(len, prompts))
        machine.require_memory(
            "holding the logits", needed, machine.free_memory(), "ask for fewer at once, or use score"
        )
        work = [Logits(ids, reader.vocabulary) for ids in prompts]
        return finish(engine, work, [each.future for each in work], "Computing logits")

    return one_or_many(given, reader.prompt, run)
