"""The ids of a text of any length, without holding it: a tokenizer needs a hundred times a text's size."""

from collections.abc import Callable, Iterable, Iterator

from uwaga.errors import UwagaError

UNSETTLED = 64  # tokens at the end of a piece of text, which what follows may yet change
TAIL = 4096  # characters that are tokenised again with the next piece
LONGEST_RUN = 1 << 21  # characters with no place where tokenising can start afresh


def in_pieces(text: str, size: int = 1 << 16) -> Iterator[str]:
    return (text[at : at + size] for at in range(0, len(text), size))


def runs(encode: Callable[[str], list[int]], pieces: Iterable[str]) -> Iterator[list[int]]:
    """Joined, they are the ids of the whole text.

    A piece alone would gain a start token and cut a word. So each is tokenised behind the tail of the text before it,
    and a tail is used only if it ends in the very tokens that the longer text did.
    """
    text, ids, given = "", list[int](), 0  # and how many of its ids have been yielded
    for piece in pieces:
        ids = encode(text := text + piece)
        if len(text) > 2 * TAIL:
            tail = encode(text[-TAIL:])
            if len(tail) > 2 * UNSETTLED and tail[-2 * UNSETTLED :] == ids[-2 * UNSETTLED :]:
                yield ids[given:-UNSETTLED]
                text, ids, given = text[-TAIL:], tail, len(tail) - UNSETTLED
        if len(text) > LONGEST_RUN:
            raise UwagaError(f"the text has over {LONGEST_RUN:,} characters with no break between words; remove them")
    if text:
        yield ids[given:]
