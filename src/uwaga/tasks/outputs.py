"""An encoder's own output for one passage, as it comes from the engine: the head's logits, or the hidden states."""

from typing import Any

import numpy as np
import torch

from uwaga import machine
from uwaga.engine import Encoding
from uwaga.errors import UwagaError
from uwaga.ops.batch import Passage
from uwaga.tasks.encoder import Encoder
from uwaga.tasks.prompts import finish, one_or_many


def logits(encoder: Encoder, given: Any, target: Any) -> Any:
    config = encoder.config
    if target is not None:
        raise UwagaError("target is for an encoder-decoder that generates, and this model reads only one input")

    def run(passages: list[Passage]) -> list[torch.Tensor]:
        whole = config.head is not None and config.head.kind == "classify"  # one row for all the passage
        width = config.head.outputs if config.head else config.hidden_width
        needed = 4 * width * sum(1 if whole else len(each.tokens) for each in passages)
        machine.require_memory("holding the logits", needed, machine.free_memory(), "ask for fewer at once")
        work = [Encoding([each], "head" if config.head else "hidden") for each in passages]
        done = finish(encoder.engine, work, [each.future for each in work], "Computing logits")
        return [torch.from_numpy(rows[0] if whole else rows) for (rows,) in done]

    if not config.image:
        return one_or_many(given, lambda each: Passage(encoder.reader.prompt(each)), run)
    if isinstance(given, list) or getattr(given, "ndim", 0) == 4:
        return run([_image(encoder, each) for each in given])
    return run([_image(encoder, given)])[0]


def _image(encoder: Encoder, given: Any) -> Passage:
    """From pixels that are already prepared, or from an image."""
    if not isinstance(given, torch.Tensor | np.ndarray):
        return Passage((), pixels=encoder.images.pixels(given))
    image = encoder.config.image
    assert image
    if (shape := list(given.shape)) != (wanted := [image.channels, *image.size]):
        raise UwagaError(f"pixels must have the shape {wanted}, not {shape}; or give the image itself")
    floats = given.detach().float().cpu().numpy() if isinstance(given, torch.Tensor) else given
    if floats.dtype.kind not in "fiu" or not np.isfinite(floats).all():
        raise UwagaError("pixels must be finite numbers")
    return Passage((), pixels=np.ascontiguousarray(floats, np.float32))
