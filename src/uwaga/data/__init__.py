"""Users' files, read into rows and written back. Everything streams, so memory does not grow with a file."""

from uwaga.data.formats import open_table
from uwaga.data.rows import Layout, Row, Table
from uwaga.data.source import Source

__all__ = ["Layout", "Row", "Source", "Table", "open_table"]
