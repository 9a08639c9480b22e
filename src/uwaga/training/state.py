"""The checkpoint that a run goes on from: one safetensors file, with the run's standing in its header."""

import json
from collections.abc import Mapping
from dataclasses import asdict

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from uwaga.errors import UwagaError
from uwaga.training.folder import CHECKPOINT, FORMAT_VERSION, Folder, check_version
from uwaga.training.learner import Learner
from uwaga.training.pace import Standing


def save(folder: Folder, learner: Learner, standing: Standing) -> None:
    header = {"format_version": str(FORMAT_VERSION), "standing": json.dumps(asdict(standing))}
    try:
        folder.write(CHECKPOINT, lambda file: save_file(dict(_tensors(learner, standing)), file, header))
    except SafetensorError as error:
        raise OSError(str(error)) from error


def restore(folder: Folder, learner: Learner) -> Standing:
    """A run with no checkpoint is at its start."""
    if not folder.checkpoint.exists():
        return Standing()
    try:
        with safe_open(folder.checkpoint, "pt") as file:
            header = file.metadata() or {}
            check_version(folder.checkpoint, header.get("format_version"))
            standing = Standing(**json.loads(header["standing"]))
            for name, tensor in _tensors(learner, standing).items():
                tensor.copy_(file.get_tensor(name).view_as(tensor))
    except (SafetensorError, OSError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise UwagaError(
            f"{folder.checkpoint} is cut off or damaged ({error}); copy it again, or start again with --overwrite"
        ) from error
    return standing


def _tensors(learner: Learner, standing: Standing) -> Mapping[str, Tensor]:
    return learner.weights() | (learner.moments() if standing.step else {})
