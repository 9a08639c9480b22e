"""A checkpoint made ready for another task: with other settings and side files, and perhaps a new head."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from torch import Tensor

from uwaga.checkpoint.fresh import drawn
from uwaga.checkpoint.reading import Checkpoint
from uwaga.errors import UwagaError
from uwaga.families import Settings, family_of
from uwaga.families.heads import stem_of
from uwaga.nn import outline

OUTPUT = ("head.weight", "head_bias")


def with_head(source: Checkpoint, ending: str) -> str | None:
    """The name of the family's class that ends so, as in ForMaskedLM, if it has one. Model is the one with no head."""
    name = stem_of(source.family.architecture) + ending
    with suppress(UwagaError):
        if family_of(Settings({**source.settings.values, "architectures": [name]})).architecture == name:
            return name
    return None


class Refit(Checkpoint):
    """Takes each tensor that the base has under the same name, such as BERT's pooler, and draws the rest."""

    def __init__(
        self,
        base: Checkpoint,
        changes: Mapping[str, Any] | None = None,
        side_files: Mapping[str, bytes | None] | None = None,
        seed: int = 0,
        relabelled: bool = False,
    ) -> None:
        """None takes a setting or a file away. If `relabelled`, even a head of the same shape starts afresh."""
        vars(self).update(vars(base))
        self._base, self._seed, changes = base, seed, changes or {}
        values = {**base.settings.values, **changes}
        self.settings = Settings({key: each for key, each in values.items() if each is not None or key not in changes})
        contents = {**base.side_files, **(side_files or {})}
        self.side_files = {name: each for name, each in contents.items() if each is not None}
        self.family = family_of(self.settings)
        stated = self.family.config(self.settings)
        if self.family.architecture == base.family.architecture:  # what the files said about ties still holds
            self.config = replace(base.config, head=stated.head)
        else:
            self.config = replace(stated, encoder=base.config.encoder)
            self._carried = [(file, key) for file, key in base._carried if self.family.bare and "pooler" in key]
        self.outline = outline(self.config)
        self._spare = {self._short(key): (file, key) for file, key in base._carried}
        held = {base._name(name): name for name, _ in base.outline.named_parameters()}
        self._kept = {name: held.get(self._name(name)) for name, _ in self.outline.named_parameters()}
        lacking = (name for name, own in self._kept.items() if own is None and self._name(name) not in self._spare)
        self._drawn = frozenset((*lacking, *OUTPUT * relabelled)).intersection(self._kept)
        self.new: frozenset[str] = self._drawn.union(base.new & self._kept.keys() if isinstance(base, Refit) else ())
        self.replaced = base.replaced.intersection(self._kept)

    def blocks(self, parameter: str) -> Iterator[Tensor]:
        if parameter in self._drawn:
            return iter([drawn(self.outline, parameter, self._seed)])
        if own := self._kept[parameter]:
            return self._base.blocks(own)
        file, key = self._spare[self._name(parameter)]
        return file.blocks(key)
