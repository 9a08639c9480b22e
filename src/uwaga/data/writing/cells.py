"""A value of any format as JSON, as text or as a number, for the formats that do not have its type."""

import json
import math
from base64 import b64encode
from collections.abc import Mapping
from datetime import date, time
from decimal import Decimal
from json.encoder import encode_basestring
from typing import Any

from uwaga.data.rows import Numeral


def as_json(value: Any) -> str:
    """Unlike `json.dumps`, it keeps a number as it was typed, and never writes NaN."""
    if isinstance(value, str):
        return value if type(value) is Numeral else encode_basestring(value)
    if isinstance(value, float | Decimal):
        return str(value) if math.isfinite(value) else "null"
    if value is None or isinstance(value, int):
        return json.dumps(value)
    if isinstance(value, Mapping):
        return "{" + ", ".join([f"{encode_basestring(name)}: {as_json(each)}" for name, each in value.items()]) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(as_json, value)) + "]"
    if hasattr(value, "dtype"):
        return (
            "[" + vector_text(value, ", ").replace("-inf", "null").replace("inf", "null").replace("nan", "null") + "]"
        )
    return encode_basestring(as_text(value))


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, bytes):
        return b64encode(value).decode()
    return as_json(value) if isinstance(value, bool | dict | list | tuple) or hasattr(value, "dtype") else str(value)


def as_number(numeral: str) -> int | float | None:
    """None if a float would lose digits."""
    if numeral.lstrip("-").isdecimal():
        return int(numeral) if len(numeral) < 16 else None
    if len(numeral.lower().partition("e")[2]) > 4 or not math.isfinite(value := float(numeral)):
        return None
    return value if Decimal(repr(value)) == Decimal(numeral) else None


def vector_text(vector: Any, separator: str) -> str:
    """Nine digits give a float32 back exactly."""
    return separator.join(["%.9g"] * len(vector)) % tuple(vector.tolist())


def one_line(text: str) -> str:
    return text.replace("\r\n", " ").replace("\n", " ").replace("\r", " ")


def whole_characters(text: str) -> str:
    """Half a character, from JSON or a file's name, is spelt as its escape, since UTF-8 has no place for it."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
