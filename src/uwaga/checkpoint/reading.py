"""A checkpoint's folder, opened: its config in our terms, and its tensors under our names."""

import os
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn

from uwaga.checkpoint import files
from uwaga.checkpoint.hub import locate
from uwaga.checkpoint.tensors import TensorFile
from uwaga.config import Config
from uwaga.errors import UwagaError
from uwaga.families import Family, Settings, family_of
from uwaga.families.family import SHARED
from uwaga.nn import Network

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
        rows = network.get_submodule(name.rpartition(".")[0]).sections if len(names) > 1 else parameter.shape[:1]
        table[name] = {each: (count, *parameter.shape[1:]) for each, count in zip(names, rows, strict=True)}  # type: ignore[arg-type]
    return table


class Checkpoint:
    """Every parameter has a tensor of its shape, and no tensor is left over. Opening one that differs is an error."""

    def __init__(self, name: str | os.PathLike[str], revision: str | None = None) -> None:
        folder = locate(name, revision)
        self.settings = read_settings(folder)
        self.family = family_of(self.settings)
        config = self.family.config(self.settings)
        self.side_files = {
            name: files.read(folder / name) for name in (files.GENERATION, *files.TOKENIZER) if (folder / name).exists()
        }
        self._places: dict[str, tuple[TensorFile, str]] = {}
        self._open(folder)
        self.config = self._settle(config)
        self.outline = Network.outline(self.config)
        self._check(folder)
        types = {tensor.dtype for tensor in map(self._tensor, self._places) if tensor.ndim == 2 and len(tensor) > 1}
        self.dtype = types.pop() if len(types) == 1 else torch.float32  # of the matrices

    def blocks(self, parameter: str) -> Iterator[Tensor]:
        """A parameter in blocks of rows, each valid until the next is asked for."""
        names, transposed = self.family.stored(parameter)
        for name in names:
            file, key = self._places[self._short(name)]
            yield from file.blocks(key, transposed)

    def _short(self, name: str) -> str:
        return name.removeprefix(self.family.prefix)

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

    def _settle(self, config: Config) -> Config:
        """A tied matrix may be stored under any of its names. One that differs is kept, and unties it."""
        places, head, embedding = self._places, self._name("head.weight"), self._name("embedding.weight")
        tied = [embedding, *[head] * config.tied]
        if config.encoder and config.encoder.tied:
            tied.insert(1, self._name("encoder.embedding.weight"))
            tied.insert(0, SHARED)
        if common := next((places[name] for name in tied if name in places), None):
            places.update({name: common for name in tied if name not in places})
            if config.tied:
                config = replace(config, tied=self._drop_if_same("head.weight"))
            if config.encoder and config.encoder.tied:
                del places[SHARED]
                config = replace(
                    config, encoder=replace(config.encoder, tied=self._drop_if_same("encoder.embedding.weight"))
                )
        return replace(config, head_bias=bool(config.encoder) and self._name("head_bias") in places)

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

    def _check(self, folder: Path) -> None:
        wanted = {
            self._short(name): shape[::-1] if self.family.stored(parameter).transposed else shape
            for parameter, shapes in stored_shapes(self.family, self.outline).items()
            for name, shape in shapes.items()
        }
        mismatch = f"the weights in {folder} do not match its config.json, read as a {self.family.architecture}"
        if missing := wanted.keys() - self._places.keys():
            raise UwagaError(f"{mismatch}: they lack {_some(missing)}")
        if spare := self._places.keys() - wanted.keys():
            raise UwagaError(f"{mismatch}: it has no place for {_some(spare)}")
        for name, shape in wanted.items():
            tensor = self._tensor(name)
            if tensor.shape != shape:
                raise UwagaError(f"{mismatch}: {name} has the shape {list(tensor.shape)}, not {list(shape)}")
            if tensor.dtype not in FLOATS:
                raise UwagaError(f"{name} in {folder} is {tensor.dtype}; only checkpoints of float weights load")


def _some(names: Collection[str]) -> str:
    return ", ".join(sorted(names)[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
