"""Which task a model and a table call for, and which columns play its roles."""

from collections.abc import Collection, Iterator, Mapping

from uwaga.data import Row, Table
from uwaga.data.names import listed
from uwaga.data.roles import Columns, Roles, announce, candidates, unfilled
from uwaga.errors import UwagaError
from uwaga.training.dataset import LISTS, OPTIONAL
from uwaga.training.objectives import TASKS, Classify, Seq2Seq, Tag
from uwaga.training.objectives.task import Task
from uwaga.training.options import flag
from uwaga.training.origin import Origin

Languages = Mapping[str, str | None]  # the source's and the target's
Kinds = list[type[Task]]


def asked_for(name: object, chosen: Columns, languages: Languages, terms: Collection[str] = ()) -> Kinds:
    """The tasks that the options and the roles leave open."""
    if not (tasks := [task for task in TASKS if name in (None, task.name)]):
        raise UwagaError(f"the task {name!r:.60} is not supported; choose one of {_names(TASKS, ', ')}")
    for term in terms:
        if not (tasks := [task for task in tasks if term in task.usual_terms]):
            takers = _names([task for task in TASKS if term in task.usual_terms])
            raise UwagaError(f"{flag(term)} applies only with --task {takers}; drop it, or change the task")
    if "reward" not in terms and not (tasks := [task for task in tasks if "reward" not in task.usual_terms]):
        raise UwagaError(f"{name or 'learning from rewards'} needs --reward: MODEL, MODEL:LABEL or FILE.py:FUNCTION")
    if any(languages.values()):
        if Seq2Seq not in tasks:
            raise UwagaError(f"--source and --target are languages for seq2seq, not for {name}; drop them")
        tasks = [Seq2Seq]
    for role, names in chosen.items():
        if len(names) > 1:
            raise UwagaError(f"the {role} is one column, not {listed(names)}")
    if not (left := [task for task in tasks if any(chosen.keys() <= form.keys() for form in task.forms)]):
        forms = "; ".join(dict.fromkeys(", ".join(form) for task in tasks for form in task.forms))
        raise UwagaError(f"{listed(chosen)} is no set of roles for {_names(tasks)}; the sets are {forms}")
    return left


def inferred(
    tasks: Kinds, origin: Origin, table: Table, first: Row, chosen: Columns, languages: Languages
) -> type[Task]:
    """Of the tasks that the model can learn, the one that has a use for the most columns."""
    if not (able := [task for task in tasks if task.fits(origin.shaped_for(task.name))]):
        own = _names([task for task in TASKS if task.fits(origin.shaped_for(task.name))]) or "none of the tasks"
        raise UwagaError(f"this model can learn {own}, not {_names(tasks)}; choose another model or task")
    if len({task.name for task in tasks}) == 1:
        return able[0]
    able = [task for task in able if table.named or not task.needs_header] or able
    ranks = {
        task: (len(found), task.leaning(origin.shaped_for(""), table))
        for task in able
        if (found := _filled(task, table, first, chosen, languages))
    }
    if not ranks:
        raise unfilled([(task.name, _required(task.forms[-1])) for task in able], table, first)
    best = [task for task, rank in ranks.items() if rank == max(ranks.values())]
    if len(best) > 1:
        raise UwagaError(f"{table.name} would suit {_names(best)}; choose one with --task")
    labelled = [task for task in (Classify, Tag) if table.named and _filled(task, table, first, chosen, languages)]
    if labelled and ranks[best[0]][0] == 1 and not chosen:
        raise UwagaError(
            f"{table.name} has labels, but this model cannot {labelled[0].name}; choose an encoder such as bert-tiny, "
            f"or give --task {best[0].name} to learn from the rest alone"
        )
    return best[0]


def columns_for(task: type[Task], table: Table, first: Row, chosen: Columns, languages: Languages) -> dict[str, str]:
    """Says on standard error which it took."""
    found = _filled(task, table, first, chosen, languages) or [*_ways(task, table, first, chosen, languages)][-1]
    announce(task.name, found, table, first)
    return {role: name for role, (name,) in found.items()}


def _filled(task: type[Task], table: Table, first: Row, chosen: Columns, languages: Languages) -> Columns | None:
    """The first form with a column for each role, of lists where it needs lists."""

    def suits(role: str, names: list[str]) -> bool:
        if not names or table.named or role in chosen:
            return bool(names)
        return isinstance(first.value(names[0]), list | tuple) == (role in LISTS)

    ways = _ways(task, table, first, chosen, languages)
    return next((found for found in ways if all(map(suits, found, found.values()))), None)


def _ways(task: type[Task], table: Table, first: Row, chosen: Columns, languages: Languages) -> Iterator[Columns]:
    """Without a header, a column is never guessed to have an optional role, or to be a negative."""
    for form in task.forms:
        if chosen.keys() <= form.keys() and (table.named or "negative" in chosen or "negative" not in form):
            roles = {role: form[role] for role in form if table.named or role in chosen or role not in OPTIONAL}
            found = candidates(roles, table, first, chosen, languages)
            yield {role: names for role, names in found.items() if names or role not in OPTIONAL}


def _required(form: Roles) -> Roles:
    return {role: names for role, names in form.items() if role not in OPTIONAL}


def _names(tasks: Kinds, between: str = " or ") -> str:
    return between.join(dict.fromkeys(task.name for task in tasks))
