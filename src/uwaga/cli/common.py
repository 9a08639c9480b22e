"""What several commands do alike: load a model, find standard input, and print facts."""

import gc
import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

from uwaga.cli.options import Loading
from uwaga.data import Source
from uwaga.errors import UwagaError

if TYPE_CHECKING:
    from uwaga.model import Model

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@contextmanager
def importing() -> Iterator[None]:
    gc.disable()  # importing PyTorch makes a million objects, none of them garbage
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def load_model(name: str, loading: Loading) -> "Model":
    with importing():
        from uwaga.model import load

        return load(name, **loading.given())


def load_generator(name: str, loading: Loading, command: str) -> "Model":
    model = load_model(name, loading)
    if not model.config.generates:
        own = ", ".join(sorted({"classify" if task == "zero-shot" else task for task in model.tasks}))
        raise UwagaError(f"{command} needs a model that writes text, but {name} is an encoder; its commands are {own}")
    return model


def standard_input(what: str, encoding: str | None) -> Source:
    if not sys.stdin or sys.stdin.isatty():
        raise UwagaError(f"give the {what} as an argument, or pipe it in")
    return Source(None, encoding)


def show(facts: Mapping[str, object], as_json: bool) -> None:
    if as_json:
        print(json.dumps(facts))
        return
    for name, value in facts.items():
        if isinstance(value, Mapping):
            print(name.replace("_", " "))
            show({f"  {key}": each for key, each in value.items()}, as_json)
        else:
            print(f"{name.replace('_', ' '):<32}{f'{value:,}' if type(value) in (int, float) else value}")
