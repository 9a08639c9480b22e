"""Writes a Hugging Face folder. Files are finished on the side and swapped in, so none is ever written over."""

import json
import os
import tempfile
from collections.abc import Iterable, Set
from contextlib import suppress
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor

from uwaga.checkpoint import files
from uwaga.checkpoint.reading import Checkpoint, read_settings, stored_shapes
from uwaga.errors import UwagaError
from uwaga.families.family import SHARED
from uwaga.ops.runner import Weights


def save(folder: Path, source: Checkpoint, weights: Weights) -> None:
    """Saves `weights` with the source's config and tokenizer: in the source's type if that loses nothing."""
    config, tensors = source.config, _stored_tensors(source, weights)
    fills = config.head and config.head.kind == "fill"
    exact = all(tensor.to(source.dtype).to(tensor.dtype).equal(tensor) for tensor in tensors.values())
    dtype = source.dtype if exact else torch.float32
    settings = {key: value for key, value in source.settings.values.items() if key not in ("torch_dtype", "auto_map")}
    settings |= {
        "architectures": [source.family.architecture],
        "dtype": str(dtype).removeprefix("torch."),
        **({"tie_word_embeddings": config.tied} if config.generates or fills else {}),
        **source.family.written(source.config),
    }
    small = {**source.side_files, files.CONFIG: json.dumps(settings, indent=2).encode()}
    replace_model(folder, files.WEIGHTS[0], {name: tensor.to(dtype) for name, tensor in tensors.items()}, small)


def replace_model(folder: Path, entry: str, tensors: dict[str, Tensor], small: dict[str, bytes]) -> None:
    """Puts a model or an adapter in place of whichever the folder has. The last of the small files is its config."""
    if (folder / files.CONFIG).exists() and not read_settings(folder).get("model_type"):
        raise UwagaError(
            f"{folder} has a config.json that is not a model's, and saving would replace it; choose another folder"
        )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        superseded = _superseded(folder, small.keys())
        with tempfile.TemporaryDirectory(dir=folder, prefix=".saving-") as temporary:
            staging = Path(temporary)
            save_file(tensors, staging / entry, {"format": "pt"})
            for name, content in small.items():
                for parent in (staging, folder):
                    (parent / name).parent.mkdir(parents=True, exist_ok=True)
                (staging / name).write_bytes(content)
            (staging / entry).chmod((staging / [*small][-1]).stat().st_mode)  # safetensors ignores the umask
            for name in (entry, *small):
                with open(staging / name, "r+b") as file:
                    os.fsync(file.fileno())
            for name in (entry, *small):
                os.replace(staging / name, folder / name)
        for path in superseded - {folder / name for name in (entry, *small)}:
            path.unlink(missing_ok=True)
    except (OSError, SafetensorError) as error:
        raise UwagaError(f"cannot save to {folder}: {error}") from error


def stored_sections(source: Checkpoint, weights: Weights, parameters: Iterable[str]) -> dict[str, Tensor]:
    """Copies of some parameters, as a checkpoint names them and lays them out."""
    tensors, table = {}, stored_shapes(source.family, source.outline)
    for parameter in parameters:
        sections = torch.cat(list(weights(parameter))).split([shape[0] for shape in table[parameter].values()])
        for name, section in zip(table[parameter], sections, strict=True):
            stored = source.family.stored(parameter).theirs(section)
            tensors[name] = stored.reshape(source.stored_shape(name) or stored.shape).clone(
                memory_format=torch.contiguous_format
            )
    return tensors


def _stored_tensors(source: Checkpoint, weights: Weights) -> dict[str, Tensor]:
    tensors = stored_sections(source, weights, dict(source.outline.named_parameters()))
    config, family = source.config, source.family
    if family.modules and (stated := family.config(source.settings).encoder) and stated.tied:
        own, encoders = (family.stored(f"{side}embedding.weight").names[0] for side in ("", "encoder."))
        shared = tensors[family.prefix + SHARED] = tensors.pop(own)
        if (
            config.generates and not config.tied
        ) or encoders in tensors:  # transformers then looks for each under its own name
            tensors = {own: shared.clone(), encoders: shared.clone(), **tensors}
    tensors |= {name: tensor.clone() for name, tensor in source.carried().items()}
    return {name.removeprefix(family.prefix * family.bare): tensor for name, tensor in tensors.items()}


def _superseded(folder: Path, new: Set[str]) -> set[Path]:
    """The files of a model saved here before, which would otherwise be read as part of the new one."""
    names = [*files.WEIGHTS, *files.ADAPTER_WEIGHTS, files.CONFIG, files.ADAPTER, files.CHANGES]
    names += [files.GENERATION, *files.PREPARATION]
    with suppress(UwagaError):  # a broken modules.json
        names += [name for module in files.module_folders(folder) for name in (module.config, *module.weights)]
    if new & {*files.TOKENIZER}:
        names += [name for name in files.TOKENIZER if name != "vocab.txt"]  # maybe the user's own, and read last
    paths = {folder / name for name in names}
    for entry in files.WEIGHTS:
        with suppress(UwagaError):  # no index, or a broken one
            paths.update(files.weight_files(folder / entry))
    return paths
