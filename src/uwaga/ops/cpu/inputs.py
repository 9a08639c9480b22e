"""The arrays through which a step is described to a tape, and the filling of them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from uwaga.config import Config
from uwaga.ops.batch import Segment, Windows, flatten, pages_for, transitions
from uwaga.ops.cpu.layout import Sequences, round_up
from uwaga.ops.cpu.memory import Arena, Array
from uwaga.ops.cpu.target import ROWS
from uwaga.ops.passages import Layout, patches_of
from uwaga.ops.runner import Capacity


class Extent(NamedTuple):
    rows: Array  # one cell, set before each replay
    most: int


class Inputs:
    def __init__(self, config: Config, capacity: Capacity) -> None:
        arena = Arena(huge=False)

        def cells(count: int) -> Array:
            return arena.zeros(np.int64, count)

        def sequences(extent: str) -> Sequences:
            rows = self.extents[extent].most
            positions, tables = self.indices[extent, "positions"], cells(rows * pages_for(config.context))
            return Sequences(cells(1), cells(rows + 1), positions, cells(rows), cells(rows + 1), tables, cells(0))

        most = {"tokens": capacity.tokens, "outputs": capacity.outputs, "source": capacity.source_tokens(config)}
        self.context, self._image = config.context, config.image
        self.extents = {name: Extent(cells(1), rows) for name, rows in most.items()}
        named = [(extent, name) for extent in ("tokens", "source") for name in ("tokens", "positions")]
        self.indices = {
            (extent, name): cells(most[extent])
            for extent, name in [*named, ("tokens", "types"), ("outputs", "outputs")]
        }
        if config.image:
            self.indices["tokens", "patches"] = arena.rows(
                np.float32, round_up(config.context, ROWS), config.image.values
            )
        self.sequences = {extent: sequences(extent) for extent in ("tokens", "source")}
        self.recalls = sequences("tokens")  # the decoder's rows, with their sources' pages
        self.reads, self.writes = cells(capacity.tokens), cells(capacity.tokens)  # each row's slots
        self._adapters: dict[str | int, Array] = {}

    def adapters(self, extent: str | int) -> Array:
        """Each row's adapter. These are filled only if some launch has asked for them."""
        if extent not in self._adapters:
            self._adapters[extent] = np.zeros(self.extent(extent).most, np.int64)
        return self._adapters[extent]

    def extent(self, name: str | int) -> Extent:
        """A step has one image at most, so a number of rows for each is constant."""
        return Extent(np.array([name], np.int64), name) if isinstance(name, int) else self.extents[name]

    def describe_passages(self, layout: Layout, pixels: Array | None) -> int:
        self.indices["tokens", "types"][: len(layout.types)] = layout.types
        if self._image and pixels is not None:
            (patches,) = patches_of(pixels, self._image)
            self.indices["tokens", "patches"][self.context - len(patches) : self.context] = patches
        return self.describe(layout.segments, layout.outputs)

    def describe(self, segments: Sequence[Segment], outputs: list[int] | None = None) -> int:
        """Returns the number of tokens."""
        last_rows = self._describe("tokens", segments)
        outputs = last_rows if outputs is None else outputs
        self.extents["outputs"].rows[0] = len(outputs)
        self.indices["outputs", "outputs"][: len(outputs)] = outputs
        if self._adapters:
            self.adapters("outputs")[: len(outputs)] = self.adapters("tokens")[outputs]
        if segments[0].stops:
            reads, writes = transitions(segments)
            self.reads[: len(reads)], self.writes[: len(writes)] = reads, writes
        if segments[0].source:
            runs: list[tuple[int, Segment]] = []  # the beams of a request are one run, and read its source once
            for segment in segments:
                rows = runs.pop()[0] if runs and runs[-1][1] is segment.source else 0
                runs.append((rows + len(segment.tokens), segment.source or segment))
            _fill(self.recalls, runs)
        return int(self.extents["tokens"].rows[0])

    def describe_sources(self, sources: Sequence[Segment]) -> int:
        self._describe("source", sources)
        return int(self.extents["source"].rows[0])

    def _describe(self, extent: str, segments: Sequence[Segment]) -> list[int]:
        tokens, positions, outputs = flatten(segments)
        self.extents[extent].rows[0] = len(tokens)
        self.indices[extent, "tokens"][: len(tokens)] = tokens
        self.indices[extent, "positions"][: len(tokens)] = positions
        if self._adapters:
            lengths = [len(segment.tokens) for segment in segments]
            self.adapters(extent)[: len(tokens)] = np.repeat([segment.adapter for segment in segments], lengths)
        _fill(self.sequences[extent], [(len(segment.tokens), segment) for segment in segments])
        return outputs


def _fill(sequences: Sequences, runs: Sequence[tuple[int, Segment]]) -> None:
    """Each run is a number of rows, which see the keys up to the end of a segment."""
    first_rows, first_pages, lengths, pages = [0], [0], [], list[int]()
    for rows, (tokens, _, start, own, _, _, _) in runs:
        pages += own
        first_rows.append(first_rows[-1] + rows)
        first_pages.append(len(pages))
        lengths.append(start + len(tokens))
    sequences.number[0] = count = len(runs)
    sequences.first_rows[: count + 1], sequences.first_pages[: count + 1] = first_rows, first_pages
    sequences.lengths[:count], sequences.pages[: len(pages)] = lengths, pages


def window_sequences(windows: Windows) -> Sequences:
    """Each window as a sequence, which has no pages."""
    (count, size), none = windows.rows.shape, np.empty(0, np.int64)
    positions, lengths, rows = np.arange(count * size) % size, np.full(count, size), windows.rows.numpy().flatten()
    return Sequences(np.array([count]), np.arange(count + 1) * size, positions, lengths, none, none, rows)
