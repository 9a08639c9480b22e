"""Summarising an article of any length.

One that is past the context keeps its opening, where most writers put what matters. The rest is summarised in parts,
and those summaries take its place, until the whole fits and is summarised once more.
"""

from collections.abc import Iterator

from uwaga.errors import UwagaError
from uwaga.tasks.feeding import Job
from uwaga.tasks.rewriting import Piece, Rewriter, flag
from uwaga.text.sentences import pieces, sentences

OPENING = 0.75  # of the context


def summary(rewriter: Rewriter, text: str) -> Iterator[Job[Piece]]:
    yield _summarised(rewriter, text)


def _summarised(rewriter: Rewriter, text: str) -> Job[Piece]:
    if not (article := text.strip()):
        return Piece("", len(text))
    if rewriter.length(article) > rewriter.context:
        article = yield from _shortened(rewriter, article)
    (completion,) = yield from rewriter.ask([article])
    if completion.finish_reason == "length":
        flag("summary", text.strip(), f"was cut off after {len(completion.tokens):,} tokens; max_tokens allows more")
    return Piece(rewriter.text(completion), len(text))


def _shortened(rewriter: Rewriter, article: str) -> Job[str]:
    room = rewriter.context - rewriter.frame
    opening = next(_parts(rewriter, article, rewriter.frame + int(OPENING * room)))
    rest, most = article[len(opening) :], int((1 - OPENING) * room) - 1
    while rewriter.length(opening + rest) > rewriter.context:
        if most < 1:
            raise UwagaError(f"the model's context of {rewriter.context:,} tokens is too small to summarise in parts")
        parts = [part.strip() for part in _parts(rewriter, rest, rewriter.context) if part.strip()]
        shorter = " ".join(map(rewriter.text, (yield from rewriter.ask(parts, most=most))))
        if len(parts) == 1 or 2 * len(shorter) > len(rest):  # so that even a model which never stops makes headway
            most //= 2
        opening, rest = f"{opening.rstrip()} ", shorter
    return (opening + rest).strip()


def _parts(rewriter: Rewriter, text: str, most: int) -> Iterator[str]:
    """Runs of whole sentences, each of up to `most` tokens as a source."""

    def fits(part: str) -> bool:
        return rewriter.length(part.strip()) <= most

    frame, run, size = rewriter.frame, "", 0
    for piece in (piece for sentence in sentences(text, "en") for piece in pieces(sentence, fits)):
        cost = rewriter.length(piece) - frame
        if run and frame + size + cost > most:
            yield from pieces(run, fits)  # tokens may fall differently in the whole than in its sentences
            run, size = "", 0
        run, size = run + piece, size + cost
    yield from pieces(run, fits)
