"""`uwaga eval`."""

from typing import Annotated

from typer import Option

from uwaga.cli.common import show
from uwaga.cli.options import Encoding, Json, Loading, ModelName, Searching, SourceLanguage, TargetLanguage


def judge(
    *,
    model: ModelName,
    data: Annotated[list[str], Option(metavar="FILE [FILE]", help="A file, or a source and its target line by line.")],
    task: Annotated[
        str | None, Option(help="translate, summarize, perplexity or exact-match. By default, what fits.")
    ] = None,
    column: Annotated[
        list[str] | None, Option(metavar="ROLE=NAME", help="As in answer=solution. May be repeated.")
    ] = None,
    limit: Annotated[int | None, Option(help="Score only this many rows or lines.")] = None,
    source: SourceLanguage = None,
    target: TargetLanguage = None,
    shots: Annotated[int | None, Option(help="Worked examples before each question.")] = None,
    examples: Annotated[
        list[str] | None, Option(metavar="FILE [FILE]", help="Where the shots come from. By default, the first rows.")
    ] = None,
    window: Annotated[int | None, Option(help="For perplexity, the tokens read at once. By default, 2,048.")] = None,
    encoding: Encoding = None,
    as_json: Json = False,
    searching: Searching,
    loading: Loading,
) -> None:
    """Score a model on your data: BLEU and chrF, ROUGE, perplexity or exact match."""
    from uwaga.evaluation import evaluate

    scores = evaluate(
        model,
        data,
        task=task,
        column=column,
        limit=limit,
        source=source,
        target=target,
        shots=shots,
        examples=examples,
        window=window,
        encoding=encoding,
        **searching.given(),
        **loading.given(),
    )
    rounded = {name: round(value, 3) if isinstance(value, float) else value for name, value in scores.items()}
    show({"model": model, **(scores if as_json else rounded)}, as_json)
