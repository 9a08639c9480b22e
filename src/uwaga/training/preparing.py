"""From a user's files and choice of model to all that the loop needs."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from uwaga.checkpoint import Checkpoint, Refit
from uwaga.data import Layout
from uwaga.data.pairs import languages_of
from uwaga.data.roles import checked_table, chosen_columns
from uwaga.errors import UwagaError, whole
from uwaga.progress import note
from uwaga.training.corpus import Stored
from uwaga.training.dataset import Dataset
from uwaga.training.inferring import asked_for, columns_for, inferred
from uwaga.training.objective import Examples, Objective
from uwaga.training.objectives import Causal, Denoise, Ppo
from uwaga.training.objectives.task import Setup, Task
from uwaga.training.origin import Origin
from uwaga.training.tokenising import all_examples, examples_of

SHOWN = 240  # characters of each side of an example
PRETRAINING_LENGTH = 128  # tokens of each text that ppo mixes in


@dataclass(frozen=True)
class Prepared:
    task: str
    source: Checkpoint  # the first weights, with the settings and side files that the trained model is saved with
    new: frozenset[str]  # the parameters that a trained model gains, such as a head; none if it is from scratch
    from_scratch: bool
    objective: Objective
    train: Examples
    held_out: Examples


def prepare(
    *,
    model: str | os.PathLike[str] | None = None,
    preset: str | None = None,
    overrides: Mapping[str, Any] | Sequence[str] | None = None,
    revision: str | None = None,
    data: Any,
    eval_data: Any = None,
    task: str | None = None,
    column: Mapping[str, str | Sequence[str]] | Sequence[str] | None = None,
    source: str | None = None,
    target: str | None = None,
    tokenizer: str | os.PathLike[str] | None = None,
    max_length: int | None = None,
    seed: int = 0,
    layout: Layout | None = None,
    encoding: str | None = None,
    terms: Mapping[str, Any] | None = None,
    folder: Path,
) -> Prepared:
    """The same arguments give the same result. What takes long is kept in `folder`, and found there the next time."""
    max_length = None if max_length is None else whole("max_length", max_length, 4)
    chosen, languages = chosen_columns(column), {"source": source, "target": target}
    for side, code in languages.items():
        if code is not None and not (isinstance(code, str) and code.strip()):
            raise UwagaError(f'{side} must be a language code such as "de", not {code!r:.60}')
    terms = terms or {}
    tasks = asked_for(task, chosen, languages, terms)
    layout = replace(layout or Layout(), columns=[name for names in chosen.values() for name in names])
    tables = [checked_table(data, encoding, layout, merged=True)]
    tables += [checked_table(eval_data, encoding, layout, merged=True)] if eval_data is not None else []
    origin = Origin(model, preset, overrides, revision, seed)
    kind = inferred(tasks, origin, *tables[0], chosen, languages)
    train, *scored = (
        Dataset(table, columns_for(kind, table, first, chosen, languages), kind.conversations)
        for table, first in tables
    )

    spoken = _spoken(train, source, target)
    start = origin.start(kind.name, tokenizer, max_length, train, folder)
    objective = kind(Setup(start, preset is not None, train, max_length, spoken, seed, terms))
    examples, held_out = examples_of(objective, train, next(iter(scored), None), seed, folder)
    _show(objective, examples)
    if isinstance(objective, Ppo) and "pretrain" in terms:
        objective.mix_in(*_pretraining(objective.source, terms["pretrain"], encoding, seed, folder))
    new = objective.source.new if isinstance(objective.source, Refit) and preset is None else frozenset()
    return Prepared(kind.name, objective.source, new, preset is not None, objective, examples, held_out)


def _pretraining(source: Checkpoint, data: Any, encoding: str | None, seed: int, folder: Path) -> tuple[Task, Stored]:
    """The task that such a model is first trained on, and its examples."""
    kind = Denoise if source.config.encoder else Causal
    table, first = checked_table(data, encoding, Layout(), merged=True)
    texts = Dataset(table, columns_for(kind, table, first, {}, {}))
    task = kind(Setup(source, False, texts, min(PRETRAINING_LENGTH, source.config.context), (None, None), seed))
    return task, all_examples(task, texts, seed, folder, "pretrain")


def _spoken(data: Dataset, source: str | None, target: str | None) -> tuple[str | None, str | None]:
    """The languages that are given, or else those that the names of two files tell."""
    first, second = languages_of(data.table)[:: 1 if data.columns.get("source") == "source" else -1]
    if first and second and first != second and (source == second or target == first):
        raise UwagaError(f"the files go from {first} to {second}, against --source or --target; give the source first")
    return source or first, target or second


def _show(task: Task, examples: Stored) -> None:
    """A wrong column or template is plain to see in what the network really reads."""
    given, wanted = (
        each if len(each) <= SHOWN else f"{each[: SHOWN // 2]} [...] {each[-SHOWN // 2 :]}"
        for each in task.shown(examples)
    )
    note(f"First example, as given: {given!r}\n              to learn: {wanted!r}")
