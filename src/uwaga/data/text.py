"""Plain text: each line is a row, blank or not."""

from uwaga.data.rows import LineTable, Row


class Text(LineTable):
    named = False
    shown_as = "txt"

    def parse(self, line: str, where: str) -> Row:
        return Row({"text": line}, where)
