"""Translating a document sentence by sentence, which is how such models were trained. Its layout is kept."""

from collections.abc import Iterator

from uwaga.engine.sampling import circles
from uwaga.tasks.feeding import Job
from uwaga.tasks.rewriting import Piece, Rewriter, flag
from uwaga.text.sentences import pieces, sentences

UNSPACED = "\u2e80"  # the scripts from here on put no space between sentences


def translation(rewriter: Rewriter, language: str, text: str) -> Iterator[Job[Piece]]:
    """A sentence gets at most half of the context, since its translation may be longer than it is."""
    most, left = (rewriter.context + rewriter.frame) // 2, len(text)
    for sentence in sentences(text, language):
        for piece in pieces(sentence, lambda each: rewriter.length(each.strip()) <= most):
            left -= len(piece)
            yield _translated(rewriter, piece, followed=left > 0)


def _translated(rewriter: Rewriter, piece: str, followed: bool) -> Job[Piece]:
    if not any(map(str.isalpha, piece)):  # blanks, rules and numbers, of which a model would make something up
        return Piece(piece, len(piece))
    before, source, after = piece.partition(piece.strip())
    length = rewriter.length(source)
    (completion,) = yield from rewriter.ask([source], patience=2 * length + 16)
    text = " ".join(rewriter.text(completion).splitlines())
    if len(completion.tokens) > length and circles(completion.tokens):
        flag("translation", source, "repeats itself")
    elif completion.finish_reason == "length":
        flag(
            "translation",
            source,
            f"was cut off after {len(completion.tokens):,} tokens, by max_tokens, cache_tokens or the context",
        )
    elif not text:
        flag("translation", source, "is empty")
    if followed and not after and text[-1:] < UNSPACED and not source[-1] < UNSPACED:
        after = " "
    return Piece(before + text + after, len(piece))
