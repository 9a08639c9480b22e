"""The models that are served, under the names that requests choose them by."""

import os
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any, Self

from uwaga.checkpoint.reading import find
from uwaga.errors import UwagaError
from uwaga.model import Model, load
from uwaga.server import limits
from uwaga.server.replies import Refused


@dataclass(frozen=True)
class Served:
    """An adapter has its base's queue and threads."""

    name: str
    model: Model
    adapter: str | None = None
    queue: set[object] = field(default_factory=set)  # the requests under way
    threads: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(limits.TASK_THREADS, "uwaga-task"))
    thread_for_large: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1, "uwaga-large"))


class Catalogue:
    def __init__(self, models: Mapping[str, Model], queue: int = limits.QUEUE) -> None:
        self.queue, self.created = queue, int(time.time())
        self.bases = [Served(name, model) for name, model in models.items()]
        adapted = [replace(base, name=name, adapter=name) for base in self.bases for name in base.model.adapters]
        self.served = {each.name: each for each in (*self.bases, *adapted)}

    @classmethod
    def load(cls, models: Sequence[str], adapters: Sequence[str], queue: int, **options: Any) -> Self:
        """From [NAME=]MODEL and NAME=DIR[@MODEL]."""
        sources, folders = [_named(each) for each in models], [each.partition("=")[::2] for each in adapters]
        if not all(name and folder for name, folder in folders):
            raise UwagaError("--adapter takes NAME=DIR, where NAME is what requests give as their model")
        names = [name for name, _ in (*sources, *folders)]
        if twice := [name for name in names if names.count(name) > 1]:
            raise UwagaError(f"two models or adapters are named {twice[0]}; name one otherwise, with NAME=")
        over: dict[str, dict[str, str]] = {name: {} for name, _ in sources}
        for name, given in folders:
            base, folder = _base_of(name, given, dict(sources))
            over[base][name] = folder
        loaded = {name: load(source, adapter=over[name] or None, **options) for name, source in sources}
        for name, model in loaded.items():
            if not model.config.image and not model.has_tokenizer:
                raise UwagaError(f"{name} has no tokenizer, so it cannot be served; put a tokenizer.json in its folder")
        return cls(loaded, queue)

    def find(self, name: str, task: str | None = None) -> Served:
        if name not in self.served:
            message = f"there is no model {name!r:.100}; this server has {', '.join(self.served)}"
            raise Refused(message, "model", 404, "model_not_found")
        if task and task not in self.served[name].model.tasks:
            able = ", ".join(each.name for each in self.served.values() if task in each.model.tasks)
            way_out = f"choose from {able}" if able else "nor can any other on this server"
            raise Refused(f"the model {name} cannot {task}; {way_out}", "model")
        return self.served[name]


def _named(given: str) -> tuple[str, str]:
    """A folder may have = in its own name."""
    if "=" not in given or os.path.isdir(os.path.expanduser(given)):
        return given, given
    name, _, source = given.partition("=")
    if not name or not source:
        raise UwagaError(f"--model takes MODEL or NAME=MODEL, not {given}")
    return name, source


def _base_of(name: str, given: str, sources: Mapping[str, str]) -> tuple[str, str]:
    """The name of an adapter's model, and the adapter's folder."""
    folder, _, chosen = given.rpartition("@")
    if folder and chosen in sources:
        return chosen, folder
    fitting = list(sources)
    if len(fitting) > 1:
        recorded = find(given, weights=False)[0].name
        fitting = [each for each in sources if find(sources[each], weights=False)[0].name == recorded]
    if len(fitting) != 1:
        raise UwagaError(
            f"the adapter {name} was made for {recorded}, which is not one of the models; "
            f"choose its model, as in --adapter {name}={given}@{next(iter(sources))}"
        )
    return fitting[0], given
