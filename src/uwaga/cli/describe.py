"""`uwaga info` and `uwaga bench`."""

import json
from collections.abc import Mapping
from typing import Annotated

from typer import Argument

from uwaga.cli.common import DEFAULT_MODEL, Device, Json, ModelName, PrecisionName, Revision, Threads, load_model


def info(
    model: Annotated[str, Argument(help="A folder, or a name on the Hugging Face Hub.")] = DEFAULT_MODEL,
    revision: Revision = None,
    as_json: Json = False,
) -> None:
    """Show a model's shape and the memory that it needs, without downloading its weights."""
    from uwaga.checkpoint.summary import summarise

    _show({"model": model, **summarise(model, revision)}, as_json)


def bench(
    model: ModelName = DEFAULT_MODEL,
    precision: PrecisionName = "auto",
    device: Device = "cpu",
    threads: Threads = None,
    revision: Revision = None,
    as_json: Json = False,
) -> None:
    """Measure a model's speed on this machine, in tokens a second."""
    from uwaga.timing import measure

    loaded = load_model(model, precision=precision, device=device, threads=threads, revision=revision)
    speeds = {name: round(speed, 1) for name, speed in measure(loaded).items()}
    _show(
        {"model": model, "precision": loaded.precision, "runner": str(loaded.engine.runner), "tokens_a_second": speeds},
        as_json,
    )


def _show(facts: Mapping[str, object], as_json: bool) -> None:
    if as_json:
        print(json.dumps(facts))
        return
    for name, value in facts.items():
        if isinstance(value, Mapping):
            print(name.replace("_", " "))
            _show({f"  {key}": each for key, each in value.items()}, as_json)
        else:
            print(f"{name.replace('_', ' '):<32}{f'{value:,}' if type(value) in (int, float) else value}")
