"""Which reader and which writer a file's ending calls for."""

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from uwaga.data.json_lines import JsonLines, json_line
from uwaga.data.memory import Pairs, Records
from uwaga.data.pairs import AlignedFiles, TabbedPairs, tabbed_line
from uwaga.data.rows import Row, Table
from uwaga.data.source import Source
from uwaga.data.text import Text, text_line
from uwaga.errors import UwagaError

Writer = Callable[[Row, str, str, str], str]
"""The line for a row, given the column that was read, the name of the new one and the result."""

READERS: dict[str, type[Table]] = {"txt": Text, "jsonl": JsonLines, "ndjson": JsonLines, "tsv": TabbedPairs}
WRITERS: dict[type[Table], Writer] = {Text: text_line, JsonLines: json_line, TabbedPairs: tabbed_line}
UNSUPPORTED = {  # any other ending is text, since corpora have endings such as .en and .train
    *("csv", "json", "xls", "xlsx", "xlsm", "ods", "parquet", "arrow", "feather", "npy", "conll", "conllu"),
    *("pdf", "doc", "docx", "odt", "rtf", "pptx", "epub", "htm", "html", "xml", "tmx", "srt", "vtt"),
    *("gz", "bz2", "xz", "zst", "zip", "tar", "7z", "png", "jpg", "jpeg", "gif", "webp", "bmp", "tif", "tiff"),
}


def format_of(path: Path | None, otherwise: type[Table] = Text) -> type[Table]:
    ending = "" if path is None else path.suffix[1:].lower()
    if ending in UNSUPPORTED:
        raise UwagaError(f"{path}: .{ending} files are not supported; use text (.txt), JSON Lines (.jsonl) or .tsv")
    return READERS.get(ending, otherwise)


def open_table(data: Any, encoding: str | None = None) -> Table:
    """From a file, a list of one or two files, or rows in memory. A string is always the name of a file."""
    if isinstance(data, str | os.PathLike):
        data = [data]
    if not isinstance(data, Iterable) or isinstance(data, Mapping | bytes | set | frozenset):
        raise UwagaError(f"data is a file, a list of two files or a list of rows, not {type(data).__name__}")
    items = data if isinstance(data, list | tuple) else list(data)
    if not items or not all(isinstance(each, str | os.PathLike) for each in items):
        return Records(items) if items and isinstance(items[0], Mapping) else Pairs(items)
    if len(items) > 2:
        raise UwagaError(
            f"data is one file, or two that match line by line, not {len(items):,}; "
            'in Python, give texts as rows, as in [{"text": "Hello"}]'
        )
    sources = [Source(each, encoding) for each in items]
    if len(sources) == 1:
        return format_of(sources[0].path)(sources[0])
    if any(format_of(source.path) is not Text for source in sources):
        raise UwagaError("two files must both be text, a source and its target line by line; give a table alone")
    return AlignedFiles(*sources)
