"""`uwaga eval`."""

from typing import Annotated

from typer import Exit, Option

from uwaga.cli.common import show
from uwaga.cli.options import (
    Json,
    Labels,
    Loading,
    ModelName,
    Reading,
    Searching,
    SourceLanguage,
    TargetLanguage,
    Template,
    split_labels,
)


def judge(
    *,
    model: ModelName,
    data: Annotated[
        list[str], Option(metavar="FILE [FILE]", help="A file, a folder of images, or two line-aligned files.")
    ],
    task: Annotated[
        str | None,
        Option(
            help="translate, summarize, perplexity, exact-match, classify, tag, answer or similarity. "
            "By default, what fits."
        ),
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
    labels: Labels = None,
    template: Template = None,
    as_json: Json = False,
    reading: Reading,
    searching: Searching,
    loading: Loading,
) -> None:
    """Score a model on your data: accuracy, F1, exact match, Spearman, BLEU, ROUGE or perplexity."""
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
        labels=split_labels(labels),
        template=template,
        **vars(reading),
        **searching.given(),
        **loading.given(),
    )
    rounded = {name: round(value, 3) if isinstance(value, float) else value for name, value in scores.items()}
    show({"model": model, **(scores if as_json else rounded)}, as_json)
    if scores.get("skipped"):
        raise Exit(1)
