"""Few-shot exact match (Brown et al. 2020), with whole worked answers as the chain of thought (Wei et al. 2022)."""

import logging
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from decimal import Decimal
from functools import partial
from typing import TYPE_CHECKING, Any

from uwaga.errors import UwagaError, whole
from uwaga.evaluation.task import SEARCH, Example, Examples, Scores, Task, engine_of, is_decoder
from uwaga.progress import progress
from uwaga.results import Completion

if TYPE_CHECKING:
    from uwaga.model import Model
    from uwaga.tasks.generation import Stream

log = logging.getLogger("uwaga")

MARK = "####"  # stands before a worked answer's final one
MAX_TOKENS = 512  # a model that repeats itself would otherwise fill its context
AHEAD = 32  # questions in the engine at once
NUMBER = r"(?:(?<![\w.)])-\$?)?(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+)"  # the - of 16-3 is no sign


def run(
    model: "Model", questions: Examples, shots: int | None = None, examples: Examples | None = None, **search: Any
) -> Scores:
    if examples is not None and shots is None:
        raise UwagaError("say with --shots how many of the --examples to show")
    count = whole("shots", 0 if shots is None else shots, 0, model.config.context)
    if len(worked := list(replace(examples or questions, limit=count))) < count:
        name = (examples or questions).table.name
        raise UwagaError(f"{name} has only {len(worked):,} rows for {count:,} shots; lower --shots")
    questions = questions if examples else replace(questions, skip=count)
    opening = "".join(f"{_asked(each)} {each.references[0].strip()}\n\n" for each in worked)
    prompt = partial(_prompt, model, opening)
    if not (total := sum(1 for _ in map(prompt, questions))):  # a question that is too long is refused now
        raise UwagaError(f"the {count:,} shots leave no row to score; lower --shots, or give --examples")
    first = next(iter(questions))
    if not count and MARK in first.references[0]:
        log.warning("With no --shots, nothing shows the model that its final answer should follow %s.", MARK)

    greedy: dict[str, Any] = {"temperature": 0, "beams": 1, "repetition_penalty": 1, "max_tokens": MAX_TOKENS}
    options = {"stop": "\nQuestion:", **greedy, **search}
    counters = engine_of(model).scheduler.counters
    reused, exact, lenient, cut = counters.reused_tokens, 0, 0, 0
    with progress("Answering", total, " rows") as advance:
        if worked:  # questions that started together would each compute the shots for themselves
            model.generate(prompt(first), max_tokens=1, temperature=0, beams=1)
        for question, completion in _answered(questions, lambda each: model.stream(prompt(each), **options)):
            exact += any(matches(completion.text, each) for each in question.references)
            lenient += any(matches(completion.text, each, leniently=True) for each in question.references)
            cut += completion.finish_reason == "length"
            advance(1)
    return {
        "examples": total,
        "shots": count,
        "exact_match": 100 * exact / total,
        "lenient_match": 100 * lenient / total,
        "cut_off": cut,
        "cached_tokens": counters.reused_tokens - reused,
    }


def matches(output: str, reference: str, leniently: bool = False) -> bool:
    """Whether the final answers agree. Leniently, it is enough that the last number in the output is right."""
    want = _value(reference.rpartition(MARK)[2])
    if MARK in output or MARK not in reference:
        final = output.split(MARK, 1)[-1].strip().partition("\n")[0]
        if _value(final) == want:
            return True
    return leniently and [_value(each) for each in re.findall(NUMBER, output)[-1:]] == [want]


def _value(answer: str) -> Decimal | str:
    """A number however it is written, or else the words in any case. A closing full stop does not count."""
    words = " ".join(answer.casefold().split()).removesuffix(".")
    found = re.fullmatch(rf"\$? ?({NUMBER}) ?%?", words)
    return Decimal(re.sub("[$,]", "", found[1])) if found else words


def _asked(example: Example) -> str:
    if not example.text.strip():
        raise UwagaError(f"{example.where}: the question is empty; fill or drop it")
    return f"Question: {example.text.strip()}\nAnswer:"


def _prompt(model: "Model", opening: str, question: Example) -> list[int]:
    ids = model.tokenizer.encode(opening + _asked(question))
    if len(ids) >= model.config.context:
        raise UwagaError(
            f"{question.where}: with the shots, the question has {len(ids):,} tokens, but the model's context is "
            f"{model.config.context:,}; lower --shots or shorten it"
        )
    return ids


def _answered(questions: Iterable[Example], ask: Callable[[Example], "Stream"]) -> Iterator[tuple[Example, Completion]]:
    """In order. A new question joins the batch as each is answered."""
    running: deque[tuple[Example, Stream]] = deque()
    left = iter(questions)
    try:
        while True:
            while len(running) < AHEAD and (question := next(left, None)):
                running.append((question, ask(question)))
            if not running:
                return
            yield running[0][0], running[0][1].completion
            running.popleft()
    finally:
        for _, stream in running:
            stream.close()


ROLES = {
    "question": ("problem", "prompt", "query", "input"),
    "answer": ("answers", "solution", "response", "completion", "output", "target"),
}
TASK = Task("exact-match", ROLES, ("shots", "examples", *SEARCH), is_decoder, run)
