"""JSON Lines: one object on each line. A row is written back as it was read, with the new field added at its end."""

import json
from typing import Any

from uwaga.data.rows import LineTable, Numeral, Row
from uwaga.errors import UwagaError

DEEPEST = 100  # objects and lists inside one another
RULE = 'each line must be one whole object, as in {"text": "Hello"}'

_decoder = json.JSONDecoder(parse_int=Numeral, parse_float=Numeral, parse_constant=lambda name: None)


class JsonLines(LineTable):
    def parse(self, line: str, where: str) -> Row | None:
        if not line.strip():
            return None
        try:
            fields = _decoder.decode(line)
            too_deep = line.count("{") + line.count("[") > DEEPEST and _depth(fields) > DEEPEST
        except RecursionError:
            too_deep = True
        except json.JSONDecodeError as error:
            cause = error.msg.removesuffix(" at").lower()
            raise UwagaError(f"{where}: not JSON ({cause} at character {error.colno:,}); {RULE}") from None
        if too_deep:
            raise UwagaError(f"{where}: nested more than {DEEPEST} deep; flatten it")
        if not isinstance(fields, dict):
            raise UwagaError(f"{where}: not an object; {RULE}")
        return Row(fields, where, line.strip())


def json_line(row: Row, column: str, name: str, result: str) -> str:
    written = row.json or json.dumps(row.fields, ensure_ascii=False)
    return f"{written[:-1].rstrip()}, {json.dumps({name: result}, ensure_ascii=False)[1:]}"


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [each for each in level if isinstance(each, dict | list)]:
        depth += 1
        level = [inner for each in level for inner in (each.values() if isinstance(each, dict) else each)]
    return depth
