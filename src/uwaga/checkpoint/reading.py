"""A checkpoint's folder, opened: its config in our terms, and its tensors under our names."""

import math
import os
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import dropwhile
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn

from uwaga.checkpoint import files
from uwaga.checkpoint.adapters_fitting import fitted
from uwaga.checkpoint.adapters_format import AdapterFolder
from uwaga.checkpoint.hub import locate
from uwaga.checkpoint.tensors import HeldTensors, TensorFile
from uwaga.config import Config
from uwaga.errors import UwagaError
from uwaga.families import Family, Settings, family_of
from uwaga.families.family import SHARED
from uwaga.nn import outline
from uwaga.nn.lora import Layers

FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)


def read_settings(folder: Path) -> Settings:
    if not (folder / files.CONFIG).exists():
        raise UwagaError(f"{folder} has no {files.CONFIG}, so it is not a Hugging Face checkpoint")
    return Settings(files.parse(folder / files.CONFIG, files.read(folder / files.CONFIG)))


def stored_shapes(family: Family, network: nn.Module) -> dict[str, dict[str, tuple[int, ...]]]:
    """For each parameter, the names of the tensors that hold its rows, with their shapes before any transposing."""
    table = {}
    for name, parameter in network.named_parameters():
        names = family.stored(name).names
        module = network.get_submodule(name.rpartition(".")[0])
        rows = getattr(module, "sections", [1] * len(names)) if len(names) > 1 else parameter.shape[:1]
        table[name] = {each: (count, *parameter.shape[1:]) for each, count in zip(names, rows, strict=True)}
    return table


def tied_roles(config: Config) -> list[str]:
    """The parameters that a network lacks because its token embedding does their work."""
    return ["encoder.embedding.weight"] * bool(config.encoder and config.encoder.tied) + ["head.weight"] * config.tied


class Origin(NamedTuple):
    """Where a checkpoint's weights come from, as an adapter over them records it."""

    name: str
    revision: str | None
    folder: Path
    settings: Settings


def find(
    name: str | os.PathLike[str],
    revision: str | None = None,
    adapter: str | os.PathLike[str] | None = None,
    weights: bool = True,
) -> tuple[Origin, AdapterFolder | None]:
    """A base, and the adapter over it if one is given, or if `name` is one."""
    over = None if adapter is None else AdapterFolder(locate(adapter))
    if over and isinstance(name, str) and not os.path.isdir(os.path.expanduser(name)):
        revision = revision or over.revision_of(name)
    folder = locate(name, revision, weights)
    if not over and files.is_adapter(folder):
        over = AdapterFolder(folder)
        name, folder = over.find_base(weights)
    if files.is_adapter(folder):
        raise UwagaError(f"{name} is an adapter, so it cannot be another's base; merge it first, with uwaga export")
    local, settings, folder = (
        os.path.isdir(os.path.expanduser(name)),
        read_settings(folder),
        Path(os.path.abspath(folder)),
    )
    return Origin(str(folder if local else name), None if local else folder.name, folder, settings), over


class Checkpoint:
    """Every parameter has a tensor of its shape, and no tensor is left over. Opening one that differs is an error.

    Under an adapter, its pairs are in `layers`, and the tensors that it brings are read in place of the base's.
    """

    origin: Origin | None = None
    adapter: AdapterFolder | None = None
    layers: Layers = {}  # noqa: RUF012  # never changed in place
    replaced: frozenset[str] = frozenset()  # the parameters that the adapter brings

    def __init__(
        self, name: str | os.PathLike[str], revision: str | None = None, adapter: str | os.PathLike[str] | None = None
    ) -> None:
        self.origin, self.adapter = find(name, revision, adapter)
        folder, self.settings = self.origin.folder, self.origin.settings
        self.side_files = files.side_files(folder)
        if self.adapter:
            self.settings = self.adapter.settings(self.settings)
            self.side_files = self.adapter.side_files(self.side_files)
        self.family = family_of(self.settings)
        config = self.family.config(self.settings)
        self._places: dict[str, tuple[TensorFile, str]] = {}
        self._carried: list[tuple[TensorFile, str]] = []
        self._reshaped: dict[str, tuple[int, ...]] = {}
        self._open(folder)
        self._share(config)
        brought = self._adapt(self.adapter, config, family_of(self.origin.settings)) if self.adapter else ()
        self.config = self._settle(config)
        self.outline = outline(self.config)
        self._check(f"{folder} with the adapter {self.adapter.folder}" if self.adapter else folder)
        if brought:
            table = stored_shapes(self.family, self.outline)
            self.replaced = frozenset(own for own in table if any(self._short(each) in brought for each in table[own]))
        stored = (self._tensor(name) for name in self._places if not name.endswith("A_log"))  # Mamba's is often float32
        types = {tensor.dtype for tensor in stored if tensor.ndim == 2 and len(tensor) > 1}
        self.dtype = types.pop() if len(types) == 1 else torch.float32  # of the matrices

    def blocks(self, parameter: str) -> Iterator[Tensor]:
        """A parameter in blocks of rows, each valid until the next is asked for."""
        stored = self.family.stored(parameter)
        for name in stored.names:
            file, key = self._places[self._short(name)]
            yield from file.blocks(key, stored.ours if stored.transposed or stored.interleaved else None)

    def _short(self, name: str) -> str:
        """Without the prefix, and as it is spelled today."""
        for old, new in self.family.renamed.items():
            name = name.replace(old, new)
        return name.removeprefix(self.family.prefix)

    def stored_shape(self, name: str) -> tuple[int, ...] | None:
        """Of a tensor that is read in another shape than it has in the file."""
        return self._reshaped.get(self._short(name))

    def carried(self) -> dict[str, Tensor]:
        """The learned tensors that this network has no use for."""
        for file, _ in self._carried:
            file.check_unchanged()
        return {key: file.tensors[key] for file, key in self._carried}

    def _tensor(self, name: str) -> Tensor:
        file, key = self._places[self._short(name)]
        return file.tensors[key]

    def _open(self, folder: Path) -> None:
        entry = next((folder / entry for entry in files.WEIGHTS if (folder / entry).exists()), None)
        if entry is None:
            raise UwagaError(f"{folder} has no weights: none of {', '.join(files.WEIGHTS)}")
        for file in map(TensorFile, files.weight_files(entry)):
            for key in file.tensors:
                if self._short(key) in self._places:
                    raise UwagaError(f"{folder} holds the tensor {key} twice")
                if not re.fullmatch(self.family.ignored, self._short(key)):
                    self._places[self._short(key)] = file, key

    def _name(self, parameter: str) -> str:
        return self._short(self.family.stored(parameter).names[0])

    def _share(self, config: Config) -> None:
        """A tied matrix may be stored under any of its names."""
        places, roles = self._places, tied_roles(config)
        names = [self._name(role) for role in ("embedding.weight", *roles) if roles]
        names = [SHARED] * ("encoder.embedding.weight" in roles) + names
        if common := next((places[name] for name in names if name in places), None):
            places.update({name: common for name in names if name not in places})

    def _adapt(self, adapter: AdapterFolder, config: Config, base: Family) -> Collection[str]:
        """Returns the names of the tensors that the adapter brings. A head of another kind is dropped."""
        for name in {*base.outside.values()} - {*self.family.outside.values()}:
            self._places.pop(self._short(name), None)
        tensors = {name: self._tensor(name) for name in self._places}
        self.layers, brought = fitted(adapter, self.family, outline(config), tensors, self._short)
        held = HeldTensors(brought)
        self._places |= {name: (held, name) for name in brought if not re.fullmatch(self.family.ignored, name)}
        return brought

    def _settle(self, config: Config) -> Config:
        """A tied matrix that differs from the embedding is kept, and so untied."""
        places, shared = self._places, config.encoder if config.encoder and config.encoder.tied else None
        if tied_roles(config) and self._name("embedding.weight") in places:
            if config.tied:
                config = replace(config, tied=self._drop_if_same("head.weight"))
            if shared:
                del places[SHARED]
                config = replace(config, encoder=replace(shared, tied=self._drop_if_same("encoder.embedding.weight")))
        biased = config.encoder and config.generates and self._name("head_bias") in places
        return replace(config, head_bias=bool(biased))

    def _drop_if_same(self, parameter: str) -> bool:
        """Whether a matrix equals the token embedding."""
        name, embedding = self._name(parameter), self._name("embedding.weight")
        pairs = zip(self.blocks(parameter), self.blocks("embedding.weight"), strict=False)
        same = self._places[name] == self._places[embedding] or (
            self._tensor(name).shape == self._tensor(embedding).shape and all(a.equal(b) for a, b in pairs)
        )
        if same:
            del self._places[name]
        return same

    def _check(self, folder: Path | str) -> None:
        wanted = {
            self._short(name): shape[::-1] if self.family.stored(parameter).transposed else shape
            for parameter, shapes in stored_shapes(self.family, self.outline).items()
            for name, shape in shapes.items()
        }
        mismatch = f"the weights in {folder} do not match its config.json, read as a {self.family.architecture}"
        if missing := wanted.keys() - self._places.keys():
            raise UwagaError(f"{mismatch}: they lack {_some(missing)}")
        for name in self._places.keys() - wanted.keys():
            if re.fullmatch(self.family.carried, name):
                self._carried.append(self._places.pop(name))
        if spare := self._places.keys() - wanted.keys():
            raise UwagaError(f"{mismatch}: it has no place for {_some(spare)}")
        for name, shape in wanted.items():
            tensor = self._tensor(name)
            if tensor.ndim != len(shape) and _views_as(tensor.shape, shape):
                file, key = self._places[name]
                self._reshaped[name], file.tensors[key] = tuple(tensor.shape), tensor.reshape(shape)
            elif tensor.shape != shape:
                raise UwagaError(f"{mismatch}: {name} has the shape {list(tensor.shape)}, not {list(shape)}")
            if tensor.dtype not in FLOATS:
                raise UwagaError(f"{name} in {folder} is {tensor.dtype}; only checkpoints of float weights load")


def _views_as(stored: tuple[int, ...], wanted: tuple[int, ...]) -> bool:
    """Whether they differ only in leading ones, or the stored one is a convolution's kernel."""
    flat = (stored[0], math.prod(stored[1:])) if len(stored) == 4 else stored
    return tuple(dropwhile(lambda size: size == 1, flat)) == tuple(dropwhile(lambda size: size == 1, wanted))


def _some(names: Collection[str]) -> str:
    return ", ".join(sorted(names)[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
