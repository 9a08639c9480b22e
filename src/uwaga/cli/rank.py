"""`uwaga rerank`."""

from collections.abc import Iterator
from typing import Annotated, Any

from typer import Argument, Option

from uwaga.cli.common import load_model
from uwaga.cli.job import Job
from uwaga.cli.options import Files, Loading, ModelName, Top
from uwaga.cli.picking import Picker
from uwaga.cli.showing import RANKED
from uwaga.data import Row
from uwaga.data.names import CONTEXT_NAMES
from uwaga.errors import UwagaError
from uwaga.progress import progress

RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"


def rerank(
    texts: Annotated[
        list[str] | None, Argument(help="The query, unless --query gives it, and then any passages.")
    ] = None,
    *,
    query: Annotated[str | None, Option(help="What to search for.")] = None,
    top: Top = None,
    model: ModelName = RERANKER,
    files: Files,
    loading: Loading,
) -> None:
    """Sort passages, lines or rows by how well they suit a query. With an embedding model, this is semantic search."""
    passages = list(texts or [])
    query = passages.pop(0) if query is None and passages else query
    if query is None or not query.strip():
        raise UwagaError('say what to search for, as in --query "Where is my card?"')
    job = Job([{"text": each} for each in passages], files, Picker(files.column, CONTEXT_NAMES), RANKED)
    loaded = load_model(model, loading)
    loaded.rerank(query, [], top=top)  # refuses a wrong model or option now, however long the input takes to come
    piped: list[Row] = []
    refused: dict[int, UwagaError] = {}

    def refuse(refusal: Any) -> None:
        refused[refusal.index] = refusal

    def readable(rows: Iterator[Row], report: bool) -> Iterator[tuple[int, Row, str]]:
        for index, row in enumerate(rows):
            try:
                if (text := job.picker.read(row)) is not None:
                    yield index, row, text
            except UwagaError as error:
                if report:
                    job.report(error)

    def passed() -> Iterator[Row]:
        with progress(job.table.name, job.total, " rows") as advance:
            for row in job.checked(job.table.rows()):
                if not job.table.repeatable:
                    piped.append(row)
                yield row
                advance(1)

    with job.writing():
        ranked = loaded.rerank(query, (text for _, _, text in readable(passed(), True)), top=top, on_error=refuse)
        wanted = {hit.index for hit in ranked}  # a second pass fetches these, so that a file's other rows are not held
        again = readable(job.table.rows() if job.table.repeatable else iter(piped), False)
        found = {at: each for at, each in enumerate(again) if at in wanted or at in refused}
        for at, error in refused.items():
            job.report(UwagaError(f"{found[at][1].where}: {error}"))
        for hit in ranked:
            index, row, text = found[hit.index]
            job.write(row, (index, hit.score, text))
