"""Plain text: each line is a row, blank or not."""

from uwaga.data.rows import LineTable, Row


class Text(LineTable):
    named = False

    def parse(self, line: str, where: str) -> Row:
        return Row({"text": line}, where)


def text_line(row: Row, column: str, name: str, result: str) -> str:
    """Only the result, on one line, so that the lines of the output match the rows of the input."""
    return one_line(result)


def one_line(text: str) -> str:
    return text.replace("\r\n", " ").replace("\n", " ").replace("\r", " ")
