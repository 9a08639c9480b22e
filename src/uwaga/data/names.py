"""The names that columns usually have, and how names are compared and shown."""

import re
from collections.abc import Iterable

PAIR = ("source", "target")
TEXT_NAMES = ("text", "article", "document", "sentence", "content", "body", "source", "src")
IMAGE_NAMES = ("image", "img", "file", "filename", "file_name", "path", "image_path", "photo", "picture")
FIRST_NAMES = ("premise", "sentence1", "sentence_1", "sentence_a", "text1", "text_a", "question1")
SECOND_NAMES = ("hypothesis", "sentence2", "sentence_2", "sentence_b", "text2", "text_b", "question2", "text_pair")
LABEL_NAMES = ("label", "labels", "category", "class", "intent", "sentiment", "gold_label", "target", "class_index")
SOURCE_NAMES = ("src", "text", "sentence")
TARGET_NAMES = ("tgt", "trg", "translation", "reference", "references")
QUESTION_NAMES = ("question", "query")
CONTEXT_NAMES = ("context", "passage", "paragraph")
NO_TEXT = ("id", "label", "category", "class", "score")  # never guessed to hold the text
HEADINGS = frozenset(
    (*TEXT_NAMES, *IMAGE_NAMES, *FIRST_NAMES, *SECOND_NAMES, *LABEL_NAMES, *QUESTION_NAMES, *CONTEXT_NAMES)
) | {"id", "tgt", "translation", "summary", "answer", "score", "prompt", "response", "instruction", "en", "english"}
HEADINGS |= {"input", "output", "messages", "conversations", "tokens", "ner_tags", "anchor"}  # of data to train on
HEADINGS |= {"chosen", "rejected"}

_NUMBER = re.compile(r"\s*[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?\s*")


def language_columns(code: str) -> list[str]:
    """The usual names for a column in a language. The second is that of the corpora on the Hugging Face Hub."""
    return [code, f"translation.{code}"]


def numbered(count: int) -> list[str]:
    """The names of columns that have none."""
    return [str(number) for number in range(1, count + 1)]


def is_number(text: str) -> bool:
    """With a decimal point or a decimal comma."""
    return _NUMBER.fullmatch(text) is not None


def plain(name: str) -> str:
    return name.strip().casefold()


def listed(names: Iterable[str], most: int = 12) -> str:
    shown = [f"{name!r:.40}" for name in names]
    return ", ".join(shown[:most] + ["..."] * (len(shown) > most)) or "none"
