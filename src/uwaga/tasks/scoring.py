"""What a model makes of a known text: each token's log-probability, or all the logits."""

from collections.abc import Callable
from typing import Any, TypeVar

from uwaga import machine
from uwaga.engine import Engine, Logits, Scoring
from uwaga.errors import UwagaError
from uwaga.tasks.prompts import Reader, finish, is_many, one_or_many, plain

Item = TypeVar("Item")


def score(engine: Engine, reader: Reader, given: Any, target: Any, adapter: int = 0) -> Any:
    def make(ids: list[int], source: list[int] | None) -> Scoring:
        if not source and len(ids) < 2:
            raise UwagaError("a score needs at least two tokens, since nothing predicts the first")
        return Scoring([reader.start, *ids] if source else ids, source, adapter)

    def run(work: list[Scoring]) -> list[Any]:
        return finish(engine, work, [each.future for each in work], "Scoring")

    return _each(reader, given, target, make, run)


def logits(engine: Engine, reader: Reader, given: Any, target: Any, adapter: int = 0) -> Any:
    def run(prompts: list[tuple[list[int], list[int] | None]]) -> list[Any]:
        needed = 4 * reader.vocabulary * sum(len(ids) for ids, _ in prompts)
        machine.require_memory(
            "holding the logits", needed, machine.free_memory(), "ask for fewer at once, or use score"
        )
        work = [Logits(ids, reader.vocabulary, source, adapter) for ids, source in prompts]
        return finish(engine, work, [each.future for each in work], "Computing logits")

    if any(isinstance(each, str) for each in (target if isinstance(target, list) else [target])):
        raise UwagaError("for logits, target is the decoder's input as ids, its start token first; score takes text")
    return _each(reader, given, target, lambda ids, source: (ids, source), run)


def _each(
    reader: Reader,
    given: Any,
    target: Any,
    make: Callable[[list[int], list[int] | None], Item],
    run: Callable[[list[Item]], list[Any]],
) -> Any:
    """`make` takes the decoder's ids and the encoder's."""
    if not reader.source_vocabulary:
        if target is not None:
            raise UwagaError("target is for an encoder-decoder, and this model is a decoder")
        return one_or_many(given, lambda each: make(reader.prompt(each), None), run)
    if target is None:
        raise UwagaError("this model is an encoder-decoder, so it needs a target as well as the source")
    given, target = plain(given), plain(target)
    if is_many(given) != is_many(target) or (is_many(given) and len(given) != len(target)):
        raise UwagaError("give one source and one target, or two lists of the same length")
    targets = iter(target if is_many(target) else [target])
    return one_or_many(given, lambda each: make(reader.prompt(next(targets), target=True), reader.prompt(each)), run)
