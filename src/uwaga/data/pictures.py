"""Images as rows: the files of a folder, or paths in a column. Nothing here opens one."""

import os
from collections.abc import Iterator
from pathlib import Path

from uwaga.data.rows import Row, Table
from uwaga.errors import UwagaError

ENDINGS = ("jpg", "jpeg", "jfif", "png", "gif", "webp", "bmp", "tif", "tiff", "ppm", "pgm", "avif", "heic", "heif")
_SUFFIXES = tuple(f".{ending}" for ending in ENDINGS)


class ImageFolder(Table):
    """Every image at any depth, by name, with its path in the folder. In a subfolder, that folder is its label."""

    shown_as = "csv"

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__()
        self.name, self.folder = os.fspath(path), Path(os.path.expanduser(path))
        if next(self.rows(), None) is None:
            raise UwagaError(f"{self.name!r} is a folder with no images; name a file in it")

    def rows(self) -> Iterator[Row]:
        seen = set()
        for folder, subfolders, files in os.walk(self.folder, onerror=_refuse, followlinks=True):
            if (real := os.path.realpath(folder)) in seen:  # a link back up would never end
                subfolders.clear()
                continue
            seen.add(real)
            subfolders[:] = sorted(name for name in subfolders if not name.startswith((".", "__MACOSX")))
            parts = Path(folder).relative_to(self.folder).parts
            for name in sorted(files):
                if has_image_ending(name) and not name.startswith("."):
                    path = "/".join((*parts, name))
                    yield Row({"image": path, "label": parts[-1]} if parts else {"image": path}, self.name)


def has_image_ending(name: str) -> bool:
    return name.strip().lower().endswith(_SUFFIXES)


def names_an_image(value: object, folder: Path) -> bool:
    """A sentence may end in "cat.jpg" too, so a name with spaces must be a file's."""
    if not isinstance(value, str) or not has_image_ending(value):
        return isinstance(value, os.PathLike)
    return len(value.split()) == 1 or os.path.isfile(folder / value.strip())


def image_columns(row: Row, folder: Path) -> list[str]:
    """Those with a path, or with an image's bytes as the Hugging Face Hub's Parquet files hold them."""
    held = [name for name, value in row.fields.items() if isinstance(value, dict) and value.keys() == {"bytes", "path"}]
    return held or [name for name, value in row.columns.items() if names_an_image(value, folder)]


def image_in(row: Row, column: str, folder: Path) -> object:
    """The path that a cell holds, which starts at the table's folder, or else the image or its bytes."""
    if isinstance(value := row.value(column), dict):
        value = value.get("bytes") or value.get("path")
    if isinstance(value, os.PathLike):
        return folder / value
    if value is not None and not isinstance(value, str):
        return value
    if not (name := (value or "").strip()):
        raise UwagaError(f"{row.where}: {column!r} is empty; fill in the path of an image")
    path = folder / os.path.expanduser(name)
    return folder / name.replace("\\", "/") if "\\" in name and not os.path.exists(path) else path  # from Windows


def _refuse(error: OSError) -> None:
    raise UwagaError(f"cannot read the folder {error.filename}: {error.strerror}")
