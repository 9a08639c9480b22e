"""`evaluate`: checks the data, loads the model, and chooses the task that fits them both."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from uwaga.data import Layout, Row, Table
from uwaga.data.pairs import languages_of
from uwaga.data.roles import Columns, candidates, checked_table, chosen_columns, unfilled
from uwaga.errors import UwagaError, whole
from uwaga.evaluation import answers, classes, entities, extracts, perplexity, similarity, summaries, translations
from uwaga.evaluation.columns import examples_of
from uwaga.evaluation.task import Scores, Task

if TYPE_CHECKING:
    from uwaga.model import Model

TASKS = [  # those of one name differ in their roles
    *(module.TASK for module in (translations, summaries, perplexity, answers)),
    *classes.TASKS,
    *(module.TASK for module in (entities, extracts, similarity)),
]
LOADING = ("precision", "device", "threads", "revision", "cache_tokens", "cache_states", "step_tokens", "adapter")


def evaluate(
    model: "Model | str | os.PathLike[str]",
    data: Any,
    *,
    task: str | None = None,
    column: Mapping[str, str | Sequence[str]] | Sequence[str] | None = None,
    limit: int | None = None,
    format: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    quoted: bool | None = None,
    sheet: str | None = None,
    **options: Any,
) -> Scores:
    """Scores a model, or the one of that name, and returns the task, the count of examples and the metrics.

    data: a file, a folder of images, a list of two line-aligned files, or rows in memory: dicts or tuples.
    task: "translate", "summarize", "perplexity", "exact-match", "classify", "tag", "answer" or "similarity".
        By default, the one that fits the model and the data.
    column: the columns for the task's roles, as in {"answer": "solution"}. By default, those with usual names.
    limit: score only this many rows or lines.
    format, encoding, header, quoted, sheet: how to read a file, where it leaves that in doubt.
    options: `source` and `target` to translate; `shots` and `examples` for exact match; `window` for perplexity;
        `labels` and `template` for zero-shot; `beams`, `max_tokens` and the other options of the search; and with
        a model's name, those of `load`.
    """
    options = {name: value for name, value in options.items() if value is not None}
    loading = {name: options.pop(name) for name in LOADING if name in options}
    limit = None if limit is None else whole("limit", limit, 1, 2**53)
    chosen = chosen_columns(column)
    tasks = _asked_for(task, chosen, options)
    layout = Layout(format, header, quoted, sheet, [name for names in chosen.values() for name in names])
    table, first = checked_table(data, encoding, layout)
    worked = checked_table(options["examples"], encoding, layout) if "examples" in options else None
    loaded = _loaded(model, loading)
    if not (able := [each for each in tasks if each.fits(loaded)]):
        own = _names([each for each in TASKS if each.fits(loaded)]) or "none of the tasks"
        raise UwagaError(f"this model is scored by {own}, not by {_names(tasks)}; choose another model or task")
    settled = _fitting(able, table, first, chosen, options)
    examples = replace(examples_of(settled, table, first, chosen, options), limit=limit)
    if worked:
        options["examples"] = examples_of(settled, *worked, chosen, options)
    scores = {"task": settled.name, **settled.run(loaded, examples, **options)}
    return scores | {"skipped": len(examples.skipped)} if examples.skipped else scores


def _asked_for(name: object, chosen: Columns, options: Mapping[str, Any]) -> list[Task]:
    """The tasks that the options and the roles leave open."""
    if not (tasks := [task for task in TASKS if name is None or task.name == str(name).replace("_", "-")]):
        raise UwagaError(f"the task {name!r:.60} is not supported; choose one of {_names(TASKS, ', ')}")
    for kind, given, known in (("option", options, "options"), ("role", chosen, "roles")):
        for word in given:
            if not (left := [task for task in tasks if word in getattr(task, known)]):
                theirs = ", ".join(dict.fromkeys(each for task in tasks for each in getattr(task, known)))
                raise UwagaError(f"the {kind} {word:.60} does not apply to {_names(tasks)}; the {known} are {theirs}")
            tasks = left
    return tasks


def _loaded(model: object, loading: Mapping[str, Any]) -> "Model":
    from uwaga.model import Model, load

    if isinstance(model, str | os.PathLike):
        return load(model, **loading)
    if not isinstance(model, Model):
        raise UwagaError(f"evaluate takes a model or its name, not {type(model).__name__}")
    if loading:
        raise UwagaError(f"{min(loading)} is set when a model is loaded; give it to load, or give evaluate a name")
    return model


def _fitting(able: list[Task], table: Table, first: Row, chosen: Columns, options: Mapping[str, Any]) -> Task:
    """Of the tasks that the model has, the only one whose roles the data can fill."""
    fitting = [task for task in able if all(candidates(task.roles, table, first, chosen, options).values())]
    if translations.TASK in fitting and all(languages_of(table)):
        return translations.TASK
    if len({task.name for task in fitting or able}) == 1:  # a pair is preferred to its first text alone
        return fitting[-1] if fitting else able[0]
    if fitting:
        raise UwagaError(f"{table.name} would suit {_names(fitting)}; choose one with --task")
    raise unfilled([(task.name, task.roles) for task in able], table, first)


def _names(tasks: list[Task], between: str = " or ") -> str:
    return between.join(dict.fromkeys(task.name for task in tasks))
