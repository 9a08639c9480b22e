"""Which column of the data plays which role in a task."""

from collections.abc import Mapping, Sequence
from typing import Any

from uwaga.data import Row, Table
from uwaga.data.names import language_columns, listed
from uwaga.data.pictures import image_columns
from uwaga.errors import UwagaError
from uwaga.evaluation.task import Examples, Task
from uwaga.progress import note

Columns = dict[str, list[str]]  # by role


def chosen_columns(given: Any) -> Columns:
    """From strings such as "answer=solution", or from a dict of roles with a name or a list of names each."""
    if isinstance(given, Mapping):
        given = [f"{role}={name}" for role, names in given.items() for name in _several(names)]
    columns: Columns = {}
    for each in [] if given is None else _several(given):
        role, _, name = str(each).partition("=")
        if not role or not name:
            raise UwagaError(f"--column takes ROLE=NAME, as in answer=solution, not {each!r:.60}")
        columns.setdefault(role.strip().lower(), []).append(name)
    return columns


def candidates(task: Task, table: Table, first: Row, chosen: Columns, options: Mapping[str, Any]) -> Columns:
    """For each role, the columns that were chosen for it, or else those that could play it."""
    taken = {first.column(name) for names in chosen.values() for name in names}
    found: Columns = {}
    for at, (role, usual) in enumerate(task.roles.items()):
        if role in chosen:
            found[role] = [first.column(name) for name in chosen[role]]
            continue
        if table.named:
            language = language_columns(code) if isinstance(code := options.get(role), str) else []
            names = first.among(language) or first.among([role]) or first.among(usual)
            if not names and role == "image":
                names = image_columns(first, table.folder)
        elif len(first.fields) == len(task.roles):  # those that are not chosen, by their order
            left = [name for name in first.fields if name not in taken]
            names = left[sum(each not in chosen for each in list(task.roles)[:at]) :][:1]
        else:
            names = []
        found[role] = [name for name in names if name not in taken]
    return found


def examples_of(task: Task, table: Table, first: Row, chosen: Columns, options: Mapping[str, Any]) -> Examples:
    """Says on standard error which columns it took."""
    found = candidates(task, table, first, chosen, options)
    if not table.named and len(first.fields) == 1 < len(task.roles):
        raise UwagaError(f"{table.name} is plain text, but {task.name} needs two files or a table; see also --format")
    count = max(len(task.roles) - 1, 1)
    for at, (role, names) in enumerate(found.items()):
        if len(names) != 1 and role not in chosen:
            raise UwagaError(
                f"say with --column {role}=NAME which column of {table.name} is the {role}; "
                f"it has {listed(first.columns)}"
            )
        if len(names) > 1 and at < count:
            raise UwagaError(f"the {role} is one column, not {listed(names)}; only references may be several")
    columns = [name for names in found.values() for name in names]
    mapping = ", ".join(f"{role}={name}" for role, names in found.items() for name in names)
    note(f"Columns of {table.name} for {task.name}: {mapping}")
    return Examples(task, table, columns[:count], columns[count:])


def _several(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]
