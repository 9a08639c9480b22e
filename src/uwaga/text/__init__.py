"""Between text and token ids: the tokenizer, the chat template, and text as it streams."""

from uwaga.text.files import read_tokenizer
from uwaga.text.streaming import TextStream
from uwaga.text.tokenizer import Tokenizer

__all__ = ["TextStream", "Tokenizer", "read_tokenizer"]
