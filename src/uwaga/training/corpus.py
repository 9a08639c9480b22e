"""Examples on disk. Each is a few arrays of int32, its parts, which lie end to end in one memory-mapped file."""

import hashlib
import json
import mmap
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence, Sized
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from uwaga.training.corpus_folder import digest_of

Ids = NDArray[np.int32]
Numbers = NDArray[np.int64]

VALUES, INDEX, ABOUT = "values.int32", "index.int64", "about.json"
RESIDENT = 128  # reads, after which the pages that they touched stop counting as this process's memory


class Entry(NamedTuple):
    parts: Sequence[ArrayLike]
    size: int = 0  # in tokens
    prompt: int = 0  # a random number that all examples with one prompt share
    stratum: int = 0


def write(folder: Path, entries: Iterable[Entry]) -> int:
    """Returns their count. A line of the index has an entry's three numbers, and then the bounds of its parts."""
    digest, count, end = hashlib.blake2b(digest_size=16), 0, 0
    with open(folder / VALUES, "wb") as values, open(folder / INDEX, "wb") as index:
        for parts, *line in entries:
            line.append(end)
            for part in parts:
                digest.update(content := np.asarray(part, "<i4").tobytes())
                line.append(end := end + values.write(content) // 4)
            digest.update(content := np.array(line, "<i8").tobytes())
            index.write(content)
            count += 1
    (folder / ABOUT).write_text(json.dumps({"count": count, "digest": digest.hexdigest()}))
    return count


class Corpus:
    """What `write` left, which must be one entry or more."""

    def __init__(self, folder: Path) -> None:
        about = json.loads((folder / ABOUT).read_text())
        self.digest: str = about["digest"]
        self._maps, self._reads = [_mapped(folder / name) for name in (VALUES, INDEX)], 0
        self._values = np.frombuffer(self._maps[0], "<i4")
        index = np.frombuffer(self._maps[1], "<i8").reshape(about["count"], -1)
        self.sizes, self.prompts, self.strata, self._bounds = index[:, 0], index[:, 1], index[:, 2], index[:, 3:]
        self.length = len(self._values)

    def parts(self, entry: int) -> list[Ids]:
        bounds = self._bounds[entry].tolist()
        return list(map(self.values, bounds, bounds[1:]))

    def values(self, start: int, stop: int) -> Ids:
        self._reads += 1
        if self._reads % RESIDENT == 0 and hasattr(mmap, "MADV_DONTNEED"):
            for each in self._maps:
                each.madvise(mmap.MADV_DONTNEED)
        return self._values[start:stop].astype(np.int32)


class Stored(ABC):
    """Some of a corpus, as examples."""

    sizes: Ids
    digest: str

    @abstractmethod
    def parts(self, index: int, seed: int | None) -> list[Ids]: ...

    def columns(self, picks: Sequence[int], seed: int | None) -> list[Sequence[Ids]]:
        """Each part, of all these examples."""
        return list(zip(*(self.parts(int(index), seed) for index in picks), strict=True))


class Rows(Stored):
    def __init__(self, corpus: Corpus, wanted: NDArray[np.bool_] | None = None) -> None:
        self._corpus = corpus
        self._entries = np.arange(len(corpus.sizes)) if wanted is None else np.flatnonzero(wanted)
        self.sizes = corpus.sizes[self._entries].astype(np.int32)
        self.digest = digest_of(corpus.digest, None if wanted is None else wanted.tobytes())

    def parts(self, index: int, seed: int | None) -> list[Ids]:
        return self._corpus.parts(self._entries[index])


class Windows(Stored):
    """A stretch of one long text. With a seed the windows shift, so that each pass cuts the text elsewhere."""

    def __init__(
        self, corpus: Corpus, stretch: range, length: int, overlap: int, size: Callable[[Sequence[Sized]], int]
    ) -> None:
        """A window has `length` tokens of its own, and then the first `overlap` of the next."""
        self._corpus, self._stretch, self._length, self._overlap = corpus, stretch, length, overlap
        self.sizes = np.full(-(-(len(stretch) - overlap) // length), size([range(length + overlap)]), np.int32)
        self.sizes[-1] = size([self._window(len(self.sizes) - 1)])
        self.digest = digest_of(corpus.digest, stretch, length, overlap)

    def parts(self, index: int, seed: int | None) -> list[Ids]:
        window, shift = self._window(index), 0
        if seed is not None:
            shift = (seed * 0x9E3779B1 >> 16) % self._length - self._length // 2
            shift = min(max(shift, self._stretch.start - window.start), self._stretch.stop - window.stop)
        return [self._corpus.values(window.start + shift, window.stop + shift)]

    def _window(self, index: int) -> range:
        return self._stretch[index * self._length :][: self._length + self._overlap]


def _mapped(path: Path) -> mmap.mmap:
    with open(path, "rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
