"""From an image, or its file, to the pixels that a checkpoint was trained on."""

import io
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from uwaga.checkpoint import files
from uwaga.config import ImageConfig
from uwaga.errors import UwagaError, real, whole

Size = tuple[int, int]  # height and width

FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF")  # Pillow has more, and some run other programs
MAX_RESIZED = 1 << 24  # pixels; a long thin image would grow to gigabytes, so only its middle is resized
ORIENTATION = 0x0112  # the EXIF tag
UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
VIT = {"do_resize": True, "resample": 2, "do_rescale": True, "rescale_factor": 1 / 255, "do_normalize": True}
VIT |= {"image_mean": 0.5, "image_std": 0.5}
DEIT = {**VIT, "resample": 3, "size": 256, "do_center_crop": True, "crop_size": 224}
CLIP: dict[str, Any] = {**DEIT, "size": 224, "default_to_square": False}
CLIP |= {"image_mean": [0.48145466, 0.4578275, 0.40821073], "image_std": [0.26862954, 0.26130258, 0.27577711]}
PROCESSORS: dict[str, Mapping[str, Any]] = {"ViT": VIT, "DeiT": DEIT, "Bit": CLIP, "CLIP": CLIP}
"""What each of transformers' processors does where a file does not say."""


@dataclass(frozen=True)
class Preparation:
    size: Size  # of the result, which is the middle of the resized image
    resized: Size | int | None  # a number is the length of the shorter side
    crops: bool
    resample: Image.Resampling
    scale: NDArray[np.float32]  # [channels, 1, 1], for the rescaling and the normalising at once
    shift: NDArray[np.float32]

    @classmethod
    def of(cls, side_files: Mapping[str, bytes], image: ImageConfig) -> Self:
        if image.channels not in (1, 3):
            raise UwagaError(f"this model reads {image.channels} channels, unlike any image; give logits its pixels")
        try:
            return cls._of(_settings(side_files), image)
        except UwagaError as error:
            raise UwagaError(f"in the checkpoint's image settings, {error}") from None

    @classmethod
    def _of(cls, stated: Mapping[str, Any], image: ImageConfig) -> Self:
        size = stated.get("size", image.size)
        if isinstance(size, int) and not stated.get("default_to_square", True):
            size = {"shortest_edge": size}
        resized, crops = _size("size", size) if stated["do_resize"] else None, bool(stated.get("do_center_crop"))
        final = _size("crop_size", stated.get("crop_size")) if crops else resized
        if isinstance(final, tuple) and final != image.size:
            raise UwagaError(f"images become {_shown(final)}, but config.json's image_size is {_shown(image.size)}")
        factor = real("rescale_factor", stated["rescale_factor"]) if stated["do_rescale"] else 1
        mean, spread = (
            _by_channel(name, stated[name] if stated["do_normalize"] else idle, image.channels, least)
            for name, idle, least in (("image_mean", 0, -1e6), ("image_std", 1, 1e-6))
        )
        resample = Image.Resampling(whole("resample", stated["resample"], 0, 5))
        scale, shift = (factor / spread).astype(np.float32), (-mean / spread).astype(np.float32)
        return cls(image.size, resized, crops, resample, scale, shift)

    def pixels(self, given: object) -> NDArray[np.float32]:
        """[channels, height, width], from a path, a file's bytes or a PIL image, which is left as it is."""
        return self.scaled(self.fitted(self.decoded(given)))

    def decoded(self, given: object) -> Image.Image:
        return read(given, "RGB" if len(self.scale) == 3 else "L")

    def fitted(self, image: Image.Image) -> Image.Image:
        """In the size that the model reads."""
        height, width = self._resized(image)
        if height < self.size[0] or width < self.size[1] or not (self.crops or (height, width) == self.size):
            raise UwagaError(
                f"the checkpoint's settings leave this image at {_shown((height, width))}, "
                f"but the model reads {_shown(self.size)}; resize it first"
            )
        return self._middle(image, height, width)

    def scaled(self, image: Image.Image) -> NDArray[np.float32]:
        levels = np.atleast_3d(np.asarray(image))
        pixels = levels.transpose(2, 0, 1).astype(np.float32, order="C")
        pixels *= self.scale
        pixels += self.shift
        return pixels

    def _middle(self, image: Image.Image, height: int, width: int) -> Image.Image:
        """Of the image, once it has this size."""
        top, left = (height - self.size[0]) // 2, (width - self.size[1]) // 2
        right, bottom = left + self.size[1], top + self.size[0]
        if height * width <= MAX_RESIZED:
            image = image if image.size == (width, height) else image.resize((width, height), self.resample)
            return image if (height, width) == self.size else image.crop((left, top, right, bottom))
        x, y = image.width / width, image.height / height  # this way rounds differently, so it is the exception
        return image.resize(self.size[::-1], self.resample, (left * x, top * y, right * x, bottom * y))

    def _resized(self, image: Image.Image) -> Size:
        if not isinstance(self.resized, int):
            return self.resized or (image.height, image.width)
        return self.resized * image.height // min(image.size), self.resized * image.width // min(image.size)


def read(given: object, mode: str = "RGB") -> Image.Image:
    """Decoded and upright, with white behind whatever is transparent."""
    if not isinstance(given, str | os.PathLike | bytes | bytearray | Image.Image):
        raise UwagaError(f"an image is a path, a file's bytes or a PIL image, not {type(given).__name__}")
    name = f"the image {os.fspath(given)!r:.200}" if isinstance(given, str | os.PathLike) else "the image"
    try:
        if isinstance(given, Image.Image):
            return _plain(given, mode)
        with (
            io.BytesIO(given) if isinstance(given, bytes | bytearray) else open(os.path.expanduser(given), "rb") as file
        ):
            return _plain(Image.open(file, formats=FORMATS), mode)
    except UnidentifiedImageError:
        raise UwagaError(f"{name} is damaged, or is none of {', '.join(FORMATS)}; save it as one of those") from None
    except Exception as error:  # Pillow's decoders raise all kinds
        raise UwagaError(
            f"cannot read {name}: {getattr(error, 'strerror', None) or str(error) or type(error).__name__}"
        ) from error


def stated_pixels(data: bytes) -> int:
    """By a file's header, with nothing decoded. It is 0 for a file that `read` refuses on opening it."""
    with suppress(Exception), Image.open(io.BytesIO(data), formats=FORMATS) as image:
        return image.width * image.height
    return 0


def _plain(image: Image.Image, mode: str) -> Image.Image:
    image.load()  # first, since loading a TIFF turns it upright and drops the tag
    if not image.width or not image.height:
        raise ValueError("it has no pixels")
    turn = None
    with suppress(Exception):  # a damaged tag leaves the pixels as good as they were
        turn = UPRIGHT.get(image.getexif().get(ORIENTATION, 1))
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))  # converting would clip to white
    elif image.mode in ("I", "F"):
        raise ValueError("its levels are signed, 32-bit or floating point, with no set white; save it in 8 or 16 bits")
    if turn is not None:
        image = image.transpose(turn)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


def _settings(side_files: Mapping[str, bytes]) -> dict[str, Any]:
    joint, own = (files.parse_side(side_files, name) for name in (files.PROCESSOR, files.PREPROCESSOR))
    stated = nested if isinstance(nested := joint.get("image_processor"), dict) else own
    named = str(stated.get("image_processor_type") or stated.get("feature_extractor_type") or "ViT")
    if (kind := re.sub(r"(ImageProcessor|FeatureExtractor)(Fast|Pil)?$", "", named)) not in PROCESSORS:
        raise UwagaError(f"the processor {named:.60} is not supported; supported: {', '.join(PROCESSORS)}")
    return {**PROCESSORS[kind], **{key: value for key, value in stated.items() if value is not None}}


def _size(name: str, value: Any) -> Size | int:
    if isinstance(value, dict):
        value = {key: each for key, each in value.items() if each is not None}
        if name == "size" and value.keys() == {"shortest_edge"}:
            return whole(name, value["shortest_edge"], 1, 1 << 16)
        if value.keys() != {"height", "width"}:
            raise UwagaError(f"{name} is {value!r:.80}, which is not supported; give a height and a width")
        value = value["height"], value["width"]
    height, width = value if isinstance(value, list | tuple) and len(value) == 2 else (value, value)
    return whole(name, height, 1, 1 << 16), whole(name, width, 1, 1 << 16)


def _by_channel(name: str, value: Any, channels: int, least: float) -> NDArray[np.float64]:
    values = value if isinstance(value, list) else [value] * channels
    if len(values) != channels:
        raise UwagaError(f"{name} has {len(values)} numbers, but the model has {channels} channels")
    return np.array([real(name, each, least) for each in values])[:, None, None]


def _shown(size: Size) -> str:
    return f"{size[1]}x{size[0]}"
