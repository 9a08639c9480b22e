"""What a command takes from each row: a text, two texts or an image."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from uwaga.data import Row
from uwaga.data.names import FIRST_NAMES, IMAGE_NAMES, SECOND_NAMES, TEXT_NAMES, listed
from uwaga.data.pictures import image_columns, image_in
from uwaga.data.rows import text_column
from uwaga.errors import UwagaError
from uwaga.progress import note


class Picker:
    """Takes one text. `chosen` are the values of --column: each a NAME, or ROLE=NAME."""

    roles: Sequence[str] = ("text",)
    images = False  # whether what it takes are images
    either = False  # whether they could be texts or images' paths, so that the model decides

    def __init__(self, chosen: Sequence[str] | None, usual: Sequence[str] = (), blanks: bool = False) -> None:
        """`usual` are more names for the column. With `blanks`, a blank text is worth asking about."""
        self.chosen, self._usual, self._blanks = _by_role(chosen or (), self.roles), usual, blanks
        self._said_text = any(each.lower().startswith("text=") for each in chosen or ())
        self.columns: list[str] = []
        self.folder = Path()

    def settle(self, row: Row) -> None:
        """Chooses the columns at the first row. Rows of JSON differ, so a later one may show a guess to be wrong."""
        if not self.columns or (
            row.json is not None and not self.chosen and len(self.columns) == 1 and not self.images
        ):
            self.columns = self._choose(row)

    def read(self, row: Row) -> Any:
        """None if the row has nothing to ask about."""
        row.check()
        self.settle(row)
        if self.images:
            return image_in(row, self.columns[0], self.folder)
        texts = [row.text(name) for name in self.columns]
        if not self._blanks and not any(map(str.strip, texts)):
            return None
        return texts[0] if len(texts) == 1 else tuple(texts)

    def _choose(self, row: Row) -> list[str]:
        if self.chosen:
            return [row.column(self.chosen[role]) for role in self.roles if role in self.chosen]
        return [text_column(row, self._usual, self.columns[0] if self.columns else None)]


class TextOrImage(Picker):
    roles: Sequence[str] = ("text", "image")

    def _choose(self, row: Row) -> list[str]:
        if self.columns:
            return super()._choose(row)
        alike = [] if self._said_text else image_columns(row, self.folder)
        pictured = [name for name in alike if name in row.among(IMAGE_NAMES) or self._is_there(row, name)]
        named = [] if self._said_text else row.among(IMAGE_NAMES[:2])
        if not self.chosen and not {*row.among(TEXT_NAMES)} - {*pictured}:
            if len(found := pictured or named) > 1:
                raise UwagaError(f"{row.where}: {listed(found)} all hold images; choose one with --column")
            if found:
                self.images, self.either = True, found[0] in row.among(TEXT_NAMES)
                return found
        columns = self._texts(row)
        self.images = "image" in self.chosen or (len(columns) == 1 and columns[0] in pictured + named)
        if len(columns) > 1 and (self.images or "pair" not in self.chosen) and self.chosen:
            raise UwagaError("--column names a text or an image, not both; give it once")
        if len(columns) == 1 and columns[0] in alike and "image" not in self.chosen:
            self.either = isinstance(row.value(columns[0]), str)
        if self.either and not self.images:
            note(
                f"{row.where}: {row.text(columns[0])!r:.80} is not a file, so a model for text is the default; "
                f"--column image={columns[0]} reads images."
            )
        return columns

    def _is_there(self, row: Row, name: str) -> bool:
        return not isinstance(row.value(name), str) or os.path.isfile(str(image_in(row, name, self.folder)))

    def _texts(self, row: Row) -> list[str]:
        return super()._choose(row)


class TextPairOrImage(TextOrImage):
    roles = ("text", "pair", "image")

    def _texts(self, row: Row) -> list[str]:
        first, second = row.among(FIRST_NAMES) or row.among(["text"]), row.among(SECOND_NAMES)
        if not self.chosen and not self.columns and len(first) == len(second) == 1:
            return first + second
        return super()._texts(row)


class Roles(Picker):
    """Takes a text for each role, from the column that is chosen for it or has one of its usual names."""

    def __init__(self, chosen: Sequence[str] | None, roles: Mapping[str, Sequence[str]]) -> None:
        self.roles, self._names = list(roles), roles
        super().__init__(chosen)

    def _choose(self, row: Row) -> list[str]:
        return self.columns or [self._column(row, role) for role in self.roles]

    def _column(self, row: Row, role: str) -> str:
        if role in self.chosen:
            return row.column(self.chosen[role])
        if len(found := row.among([role]) or row.among(self._names[role])) == 1:
            return found[0]
        if len(self.roles) == 1:
            return text_column(row)
        raise UwagaError(
            f"{row.where}: say with --column {role}=NAME which column is the {role}; it has {listed(row.columns)}"
        )


def _by_role(given: Sequence[str], roles: Sequence[str]) -> dict[str, str]:
    """Names with no role fill the roles that are left, in order."""
    parts = [each.partition("=") for each in given]
    chosen = {role.lower(): name for role, _, name in parts if name and role.lower() in roles}
    bare = [each for each, (role, _, name) in zip(given, parts, strict=True) if not (name and role.lower() in roles)]
    chosen |= dict(zip((role for role in roles if role not in chosen), bare, strict=False))
    if len(chosen) < len(given):
        raise UwagaError(f"--column is given {len(given)} times, but this command reads {' or '.join(roles)}; drop one")
    return chosen
