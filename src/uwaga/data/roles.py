"""Which column of the data plays which role in a task, for scoring and for training alike."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from uwaga.data.formats import open_table
from uwaga.data.names import language_columns, listed
from uwaga.data.pictures import image_columns
from uwaga.data.rows import Layout, Row, Table
from uwaga.data.text import Text
from uwaga.errors import UwagaError
from uwaga.progress import note

Roles = Mapping[str, Sequence[str]]  # in the order of a table with no header, each with its columns' usual names
Columns = dict[str, list[str]]  # by role

MOST_MERGED = 256  # columns


def checked_table(data: Any, encoding: str | None, layout: Layout, merged: bool = False) -> tuple[Table, Row]:
    """A table that has been read through once, and its first row that is not broken.

    If `merged`, later rows supply the fields which that one lacks.
    """
    table = open_table(data, encoding, layout)
    if not table.repeatable:
        raise UwagaError(f"{table.name} is read more than once, so it cannot be a pipe; save it as a file")
    first: Row | None = None
    if isinstance(table, Text):  # one long text, whose lines may be of any length
        first = Row({"text": ""}, table.name) if sum(map(len, table.sources[0].pieces())) else None
    else:
        for row in table.rows():
            if first is None or (first.fault and not row.fault):
                first = row
            elif merged and not row.fault and len(first.fields) < MOST_MERGED:
                known = first.fields
                if more := {name: each for name, each in row.fields.items() if known.get(name) is None}:
                    first = replace(first, fields={**known, **more})
    if first is None:
        raise UwagaError(f"{table.name} has no rows; give data with at least one")
    first.check()
    for name in layout.columns:
        first.column(name)
    return table, first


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


def candidates(roles: Roles, table: Table, first: Row, chosen: Columns, options: Mapping[str, Any]) -> Columns:
    """For each role, the columns that were chosen for it, or else those that could play it.

    An option with a role's name is the code of its language.
    """
    taken = {first.column(name) for names in chosen.values() for name in names}
    found: Columns = {}
    for at, (role, usual) in enumerate(roles.items()):
        if role in chosen:
            found[role] = [first.column(name) for name in chosen[role]]
            continue
        if table.named:
            language = language_columns(code) if isinstance(code := options.get(role), str) else []
            names = first.among(language) or first.among([role]) or first.among(usual)
            if not names and role == "image":
                names = image_columns(first, table.folder)
        elif len(first.fields) == len(roles):  # those that are not chosen, by their order
            left = [name for name in first.fields if name not in taken]
            names = left[sum(each not in chosen for each in list(roles)[:at]) :][:1]
        else:
            names = []
        found[role] = [name for name in names if name not in taken]
    return found


def announce(task: str, found: Columns, table: Table, first: Row, several: Collection[str] = ()) -> None:
    """Says on standard error which columns were taken, if each role has one. Those in `several` may have more."""
    if not table.named and len(first.fields) == 1 < len(found):
        raise UwagaError(f"{table.name} is plain text, but {task} needs two files or a table; see also --format")
    for role, names in found.items():
        if len(names) != 1 and role not in several:
            raise UwagaError(
                f"say with --column {role}=NAME which column of {table.name} is the {role}; "
                f"it has {listed(first.columns)}"
            )
    mapping = ", ".join(f"{role}={name}" for role, names in found.items() for name in names)
    note(f"Columns of {table.name} for {task}: {mapping}")


def unfilled(needs: Sequence[tuple[str, Roles]], table: Table, first: Row) -> UwagaError:
    """For data that suits none of these tasks."""
    wanted = "; ".join(f"{task} needs {' and '.join(roles)}" for task, roles in needs)
    advice = "name them with --column ROLE=NAME" if table.named else "give two files or a table"
    return UwagaError(f"{table.name} has {listed(first.columns)}, but {wanted}; {advice}")


def _several(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]
