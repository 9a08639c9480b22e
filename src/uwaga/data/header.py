"""Which of a grid's first rows names its columns, if any does. What the rows leave in doubt is an error."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from uwaga.data.names import HEADINGS, is_number, listed, plain
from uwaga.data.rows import Layout
from uwaga.errors import UwagaError

SAMPLE = 200  # rows that are looked at
TITLES = 20  # rows that may stand above a header


@dataclass(frozen=True)
class Top:
    """One of the first rows that are not empty."""

    where: str
    cells: list[str]  # without their outer spaces
    after_gap: bool  # whether an empty row is above it

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


def known_header(rows: Sequence[Top], layout: Layout) -> int | None:
    """The first row that could be a header by a name that was asked for, or else by usual names."""
    asked = {plain(name) for name in layout.columns if not is_number(name)} - {"source", "target"}
    for names in (asked, HEADINGS):
        for at, row in enumerate(rows[: TITLES + 1]):
            if not (found := names.intersection(map(plain, row.cells))) or _is_title(rows, at, names):
                continue
            below = rows[at + 1 :]
            if names is asked or (len(found) > 1 and not found <= _repeated(row, rows)):
                return at
            if _rival(rows, at) is None and not _is_data(row, below) and not any(map(_is_sentence, row.cells)):
                return at
    return None


def find_header(rows: Sequence[Top], layout: Layout) -> int | None:
    """None if every row is data."""
    if layout.header is False or not rows:
        return None
    if (known := known_header(rows, layout)) is not None:
        return known if (rival := _rival(rows, known)) is None else _either(rows, rival, known, layout)
    usual = Counter(row.filled for row in rows[::-1]).most_common(1)[0][0]
    at = next((at for at, row in enumerate(rows[: TITLES + 1]) if row.filled >= usual), 0)
    if at and rows[0].filled > 1 and rows[0].filled == usual - 1 and not rows[0].cells[0]:
        at = 0  # pandas leaves the column of its index unnamed
    first, below = rows[at], rows[at + 1 :]
    columns = [(cell, column_of(below, place)) for place, cell in enumerate(first.cells) if cell]
    over_numbers = any(not is_number(cell) and are_numbers(column) for cell, column in columns)
    if layout.header or (over_numbers and not _is_data(first, below)):
        return at
    sentences = [cell for cell, _ in columns if _is_sentence(cell)]
    asks = all(cell.endswith("?") for cell in sentences) and len(sentences) < len(columns)  # as a survey's header does
    usual_name = HEADINGS.intersection(map(plain, first.cells))
    if not over_numbers and not usual_name and (_is_data(first, below) or (sentences and not asks)):
        return None
    if not _is_data(first, below) and len(below) >= 10 and any(are_classes(column) for _, column in columns):
        return at
    raise UwagaError(
        f"{first.where}: {listed(first.cells)} could be the columns' names or a row; give --header or --no-header"
    )


def column_of(rows: Sequence[Top], place: int) -> list[str]:
    """The cells that are not empty."""
    return [row.cells[place] for row in rows if place < len(row.cells) and row.cells[place]]


def are_numbers(cells: Sequence[str]) -> bool:
    return bool(cells) and all(map(is_number, cells))


def are_classes(cells: Sequence[str]) -> bool:
    """A few short values, each many times."""
    return 0 < 3 * len(set(cells)) <= len(cells) and not any(map(_is_sentence, cells))


def _rival(rows: Sequence[Top], at: int) -> int | None:
    """The first row above that is too full to be surely a title."""
    row, below = rows[at], rows[at + 1 :]
    like_data = _is_data(row, below)
    if row.after_gap and not like_data and not (below and below[0].after_gap):
        return None
    indexed = like_data and bool(row.cells[0])  # pandas leaves the column of its index unnamed
    widths = (above.filled + (indexed and not above.cells[0]) for above in rows[:at])
    return next((place for place, width in enumerate(widths) if width >= row.filled), None)


def _either(rows: Sequence[Top], first: int, later: int, layout: Layout) -> int:
    """Which of two equally full rows is the header."""
    asked, like_data = set(map(plain, layout.columns)), _is_data(rows[later], rows[later + 1 :])
    in_first, in_later = (asked.intersection(map(plain, rows[at].cells)) for at in (first, later))
    if layout.header:
        return later if in_later and not in_first and not like_data else first
    raise UwagaError(
        f"{rows[first].where}: the header could be {listed(rows[first].cells)} or, below it, "
        f"{listed(rows[later].cells)}; give --header and a --column of the {'first' if like_data else 'right one'}, "
        "or --no-header"
    )


def _is_title(rows: Sequence[Top], at: int, names: set[str] | frozenset[str]) -> bool:
    """A title may be a usual name too, as "Summary" is. It is then narrower than a header below it."""
    wider = (row for row in rows[at + 1 : TITLES + 1] if row.filled > rows[at].filled)
    return (row := next(wider, None)) is not None and bool(names.intersection(map(plain, row.cells)))


def _is_data(row: Top, below: Sequence[Top]) -> bool:
    """Whether it is like the rows below: a number over numbers, or a value that its column has again."""
    return any(all(map(is_number, column)) if is_number(cell) else cell in column for cell, column in _over(row, below))


def _repeated(row: Top, rows: Sequence[Top]) -> set[str]:
    others = [other for other in rows if other.cells != row.cells]
    return {plain(cell) for cell, column in _over(row, others) if cell in column}


def _over(row: Top, below: Sequence[Top]) -> Iterator[tuple[str, list[str]]]:
    """Each cell that is not empty, with the column under it."""
    others = [other for other in below if other.cells != row.cells] or below  # joined files repeat their header
    return ((cell, column_of(others, place)) for place, cell in enumerate(row.cells) if cell)


def _is_sentence(cell: str) -> bool:
    return cell.rstrip("\"'”»").endswith((".", "!", "?", "…", "。")) or len(cell.split()) > 4
