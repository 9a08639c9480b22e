"""Which reader a file's ending calls for."""

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from uwaga.data import pictures
from uwaga.data.conll import Conll
from uwaga.data.delimited import Csv, Tsv
from uwaga.data.json_files import Json, JsonLines
from uwaga.data.memory import Records, Tuples
from uwaga.data.pairs import AlignedFiles
from uwaga.data.parquet import Parquet
from uwaga.data.rows import Layout, Table
from uwaga.data.sheets import Workbook
from uwaga.data.source import Source
from uwaga.data.text import Text
from uwaga.errors import UwagaError

READERS: dict[str, Callable[..., Table]] = {
    "txt": Text,
    "csv": Csv,
    "tsv": Tsv,
    "json": Json,
    "jsonl": JsonLines,
    "parquet": Parquet,
    "xlsx": Workbook,
    "conll": Conll,
}
OTHER_ENDINGS = {"ndjson": "jsonl", "tab": "tsv", "pq": "parquet", "xlsm": "xlsx"}
OTHER_ENDINGS |= dict.fromkeys(("conllu", "bio", "iob"), "conll")
NOT_TEXT = {  # any other ending is text, since corpora have endings such as .en and .train
    *READERS.keys() - {"txt"},
    *("xls", "xlsb", "ods", "numbers", "arrow", "feather", "npy", "npz", "gz", "bz2", "xz", "zst", "zip", "tar", "7z"),
    *("pdf", "doc", "docx", "odt", "rtf", "pptx", "epub", "htm", "html", "xml", "tmx", "srt", "vtt"),
    *pictures.ENDINGS,
}


def format_of(path: Path, known: Mapping[str, object], verb: str) -> str:
    ending = path.suffix[1:].lower()
    if (name := OTHER_ENDINGS.get(ending, ending)) in known:
        return name
    if name in NOT_TEXT:
        raise UwagaError(f"{path}: .{ending} files cannot be {verb} here; use one of .{', .'.join(known)}")
    return "txt"


def read(source: Source, layout: Layout, piped: str = "txt") -> Table:
    """`piped` is the format of standard input, unless the layout gives one."""
    if layout.format is None:
        name = piped if source.path is None else format_of(source.path, READERS, "read")
    elif (name := str(layout.format).lower().lstrip(".")) not in READERS:
        raise UwagaError(f"the format {layout.format!r:.60} is not supported; choose one of {', '.join(READERS)}")
    options = {"header": ("csv", "tsv", "xlsx"), "quoted": ("tsv",), "sheet": ("xlsx",)}
    for option, formats in options.items():
        if getattr(layout, option) is not None and name not in formats:
            raise UwagaError(f"--{option} is for {' and '.join(formats)}, but {source.name} is read as {name}; drop it")
    return READERS[name](source, layout=layout)


def open_table(data: Any, encoding: str | None = None, layout: Layout | None = None) -> Table:
    """From a file, a folder of images, a list of one or two files, or rows in memory. A string is always a path."""
    if isinstance(data, str | os.PathLike):
        data = [data]
    if not isinstance(data, Iterable) or isinstance(data, Mapping | bytes | set | frozenset):
        raise UwagaError(f"data is a file, a list of two files or a list of rows, not {type(data).__name__}")
    items = data if isinstance(data, list | tuple) else list(data)
    if not items or not all(isinstance(each, str | os.PathLike) for each in items):
        return Records(items) if items and isinstance(items[0], Mapping) else Tuples(items)
    if len(items) > 2:
        raise UwagaError(
            f"data is one file, or two that match line by line, not {len(items):,}; "
            'in Python, give texts as rows, as in [{"text": "Hello"}]'
        )
    if len(items) == 1 and os.path.isdir(os.path.expanduser(items[0])):
        return pictures.ImageFolder(items[0])
    tables = [read(Source(each, encoding), layout or Layout()) for each in items]
    if len(tables) == 1:
        return tables[0]
    if not all(isinstance(table, Text) for table in tables):
        raise UwagaError("two files must both be text, a source and its target line by line; give a table alone")
    return AlignedFiles(*(table.sources[0] for table in tables))
