"""The inputs of a network that reads each whole and keeps nothing, and how several are laid out as one step."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from uwaga.config import Config, ImageConfig
from uwaga.ops.batch import Batch, Passage, Segment, States, pages_for

__all__ = ["MAX_PASSAGES", "Layout", "Output", "Passage", "laid_out", "patches_of"]

MAX_PASSAGES = 64  # in a step
Output = Literal["head", "hidden"]
Pixels = TypeVar("Pixels", Tensor, NDArray[np.float32])


class Layout(NamedTuple):
    segments: list[Segment]
    sources: list[Segment]  # each with pages that last for this step
    types: list[int]
    outputs: list[int]
    counts: list[int]  # of each passage's outputs

    def batch(
        self,
        config: Config,
        device: torch.device,
        pixels: Tensor | None,
        cache: States | None = None,
    ) -> Batch:
        types, outputs = (torch.tensor(each, dtype=torch.long, device=device) for each in (self.types, self.outputs))
        patches = None
        if config.image and pixels is not None:
            patches = patches_of(pixels, config.image)
            patches = torch.nn.functional.pad(patches, (0, 0, config.context - patches.shape[1], 0)).flatten(0, 1)
        return replace(
            Batch.pack(self.segments, device, cache, self.sources), types=types, outputs=outputs, patches=patches
        )


def laid_out(passages: Sequence[Passage], config: Config, output: Output) -> Layout:
    layout, first, page = Layout([], [], [], [], []), 0, 0
    head = config.head if output == "head" else None
    for tokens, types, rows, _ in passages:
        if config.image:
            tokens, types = [0] * config.context, [0, *[1] * (config.context - 1)] if config.types else ()
        source = None
        if config.encoder:  # the decoder reads the text again, one place later
            layout.sources.append(source := Segment(tokens, 0, 0, range(page, page + pages_for(len(tokens)))))
            tokens, page = [config.start, *tokens[:-1]], page + len(source.pages)
        layout.segments.append(Segment(tokens, 0, 0, (), source))
        layout.types.extend(types or [0] * len(tokens))
        length = config.stages[-1].context if config.stages else len(tokens)
        if head and head.kind == "classify":
            rows = [length - 1 if head.last else 0]
        layout.outputs.extend(range(first, first + length) if rows is None else [first + row for row in rows])
        layout.counts.append(length if rows is None else len(rows))
        first += length
    return layout


def patches_of(pixels: Pixels, image: ImageConfig) -> Pixels:
    """From [images, channels, height, width] to [images, patches, values]."""
    (down, across), (height, width) = image.grid, image.patch
    cut: Any = pixels.reshape(-1, image.channels, down, height, across, width)
    return cut.swapaxes(1, 2).swapaxes(3, 4).swapaxes(2, 3).reshape(-1, down * across, image.values)  # type: ignore[no-any-return]
