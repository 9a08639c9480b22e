"""Users' files, read into rows and written back. Everything streams, so memory does not grow with a file."""

from uwaga.data.formats import open_table
from uwaga.data.output import Output
from uwaga.data.rows import Row, Table
from uwaga.data.source import Source

__all__ = ["Output", "Row", "Source", "Table", "open_table"]
