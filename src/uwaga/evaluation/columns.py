"""A table seen through the columns that play a task's roles."""

from collections.abc import Mapping
from typing import Any

from uwaga.data import Row, Table
from uwaga.data.names import listed
from uwaga.data.roles import Columns, announce, candidates
from uwaga.errors import UwagaError
from uwaga.evaluation.task import Examples, Task


def examples_of(task: Task, table: Table, first: Row, chosen: Columns, options: Mapping[str, Any]) -> Examples:
    """Says on standard error which columns it took."""
    found, count = candidates(task.roles, table, first, chosen, options), max(len(task.roles) - 1, 1)
    for role, names in list(found.items())[:count]:
        if len(names) > 1 and role in chosen:
            raise UwagaError(f"the {role} is one column, not {listed(names)}; only references may be several")
    announce(task.name, found, table, first, several=chosen)
    columns = [name for names in found.values() for name in names]
    return Examples(task, table, columns[:count], columns[count:])
