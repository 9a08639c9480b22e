"""`uwaga info` and `uwaga bench`."""

from typing import Annotated

from typer import Argument

from uwaga.cli.common import DEFAULT_MODEL, load_generator, show
from uwaga.cli.options import MODEL_HELP, Json, Loading, ModelName, Revision


def info(
    model: Annotated[str, Argument(help=f"{MODEL_HELP} Or a preset, such as gpt3-175b.")] = DEFAULT_MODEL,
    revision: Revision = None,
    as_json: Json = False,
) -> None:
    """Show a model's shape and the memory that it needs, without downloading or allocating its weights."""
    from uwaga.checkpoint.summary import summarise

    show({"model": model, **summarise(model, revision)}, as_json)


def bench(*, model: ModelName = DEFAULT_MODEL, loading: Loading, as_json: Json = False) -> None:
    """Measure a model's speed on this machine, in tokens a second."""
    from uwaga.timing import measure

    loaded = load_generator(model, loading, "bench")
    speeds = {name: round(speed, 1) for name, speed in measure(loaded).items()}
    show(
        {"model": model, "precision": loaded.precision, "runner": str(loaded.engine.runner), "tokens_a_second": speeds},
        as_json,
    )
