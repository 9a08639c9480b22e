"""One label for an image."""

from collections.abc import Iterator, Sequence, Sized
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from uwaga.checkpoint import Checkpoint
from uwaga.data.names import IMAGE_NAMES, LABEL_NAMES, listed
from uwaga.data.pictures import ImageFolder
from uwaga.errors import UwagaError
from uwaga.images import Preparation
from uwaga.ops.passages import Passage, laid_out
from uwaga.progress import note
from uwaga.training.corpus import Ids, Stored
from uwaga.training.objective import Lesson
from uwaga.training.objectives.batches import joined
from uwaga.training.objectives.heads import Labelling
from uwaga.training.objectives.task import Dropped, Example, Setup, Values, generator

SHIFT = 1 / 8  # of a side, at most
PARTS = ("train", "val", "valid", "validation", "dev", "test")  # of a data set, as folders above those of the labels


class ClassifyImages(Labelling):
    """An image is stored decoded, and no larger than the model reads.

    Training shifts it, but never mirrors it: an arrow or a digit would change its class.
    """

    name = "classify"
    forms = ({"image": IMAGE_NAMES, "label": LABEL_NAMES},)

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        assert setup.source.config.image
        self._images = Preparation.of(setup.source.side_files, setup.source.config.image)
        self.take_labels("ForImageClassification")
        if isinstance(table := setup.data.table, ImageFolder):
            parts = [name for name in PARTS if any(map(Path.is_dir, (table.folder / name).glob("*")))]
            if len(parts) > 1:
                note(f"All of {listed(parts)} in {table.name} are trained on; to judge by one, give it as --eval.")

    @staticmethod
    def fits(source: Checkpoint) -> bool:
        return source.config.image is not None

    def examples(self, values: Values) -> Iterator[Example]:
        label, (height, width) = self.id_of(values["label"]), self._images.size
        try:
            image = self._images.decoded(values["image"])
        except UwagaError as error:
            raise Dropped("as unreadable", str(error)) from None
        fitted = self._images.fitted(image)
        is_fitted = image.height * image.width >= height * width
        levels = (image := fitted if is_fitted else image).tobytes()
        stored = np.frombuffer(levels + bytes(-len(levels) % 4), "<i4")
        yield Example([stored, [image.width, image.height, is_fitted], [label]])

    def size(self, parts: Sequence[Sized]) -> int:
        return self.source.config.context

    def lesson(self, examples: Stored, picks: Sequence[int], seed: int | None) -> Lesson:
        stored, shapes, labels = examples.columns(picks, seed)
        randoms = (None if seed is None else generator(seed, index) for index in picks)
        pixels = torch.from_numpy(
            np.stack([self._images.scaled(each) for each in map(self._image, stored, shapes, randoms)])
        )
        config = self.source.config
        batch = laid_out([Passage(())] * len(picks), config, "head").batch(config, pixels.device, pixels)
        return Lesson(batch, joined(labels), len(picks))

    def shown(self, examples: Stored) -> tuple[str, str]:
        _, (width, height, _), (label,) = examples.parts(0, None)
        return f"an image of {width}x{height}", self.labels[label]

    def _image(self, stored: Ids, shape: Ids, random: np.random.Generator | None) -> Image.Image:
        (width, height, is_fitted), channels = shape.tolist(), len(self._images.scale)
        levels = stored.view(np.uint8)[: height * width * channels].reshape(height, width, channels)
        if random is not None:
            levels = levels.take(_shifted(height, random), 0).take(_shifted(width, random), 1)
        image = Image.fromarray(levels if channels > 1 else levels[..., 0])
        return image if is_fitted else self._images.fitted(image)


def _shifted(side: int, random: np.random.Generator) -> Ids:
    """The places to read along one side, reflected at its ends."""
    most, last = int(side * SHIFT), side - 1
    return (last - abs(last - abs(np.arange(side) + random.integers(-most, most + 1)))).astype(np.int32)
