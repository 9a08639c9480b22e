"""Images become the pixels that transformers' processors make, however they are stored."""

import io
import json
from unittest.mock import Mock

import numpy as np
import pytest
import transformers
from PIL import Image, ImageOps

from tests.tasks.encoders import picture
from uwaga import UwagaError
from uwaga.images import ORIENTATION, Preparation, read


def preparation(settings, size=(32, 32), name="preprocessor_config.json", channels=3):
    image = type("Shape", (), {"size": size, "channels": channels})
    return Preparation.of({name: json.dumps(settings).encode()}, image)


def stored(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


@pytest.mark.parametrize("image", [picture(90, 61), picture(20, 333), picture(32, 32)])
@pytest.mark.parametrize(
    ("kind", "settings", "size"),
    [
        ("ViT", {"size": 32}, (32, 32)),
        ("ViT", {"size": 32, "resample": 3, "image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4]}, (32, 32)),
        ("ViT", {"size": {"height": 32, "width": 48}, "do_normalize": False}, (32, 48)),
        ("ViT", {"size": 32, "do_rescale": False, "do_normalize": False}, (32, 32)),
        ("DeiT", {"size": 37, "crop_size": 32}, (32, 32)),
        ("Bit", {"size": 37, "crop_size": 32}, (32, 32)),
        ("CLIP", {"size": {"shortest_edge": 32}, "crop_size": {"height": 32, "width": 32}}, (32, 32)),
    ],
)
def test_equal_to_transformers(image, kind, settings, size):
    want = getattr(transformers, f"{kind}ImageProcessorPil")(**settings)(image).pixel_values[0]
    named = {**settings, "feature_extractor_type": f"{kind}FeatureExtractor"}
    ours = preparation(named, size)
    assert np.abs(ours.pixels(image) - want).max() < 1e-5
    assert np.array_equal(
        preparation({"image_processor": named}, size, "processor_config.json").pixels(image), ours.pixels(image)
    )


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_upright_as_path_bytes_or_image(tmp_path, kind, orientation):
    exif = Image.Exif()
    exif[ORIENTATION] = orientation
    (path := tmp_path / "photo").write_bytes(content := stored(picture(), kind, exif=exif))
    want, opened = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(content)))), Image.open(io.BytesIO(content))
    assert want.shape[0] == (90 if orientation > 4 else 60)
    for given in (path, str(path), content, opened, opened):
        assert np.array_equal(read(given), want)


def test_modes():
    grey = picture().convert("L")
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    assert np.array_equal(read(stored(deep)), grey.convert("RGB"))
    assert np.array_equal(read(stored(Image.new("RGBA", (2, 2), (9, 9, 9, 0)))), np.full((2, 2, 3), 255))
    assert np.array_equal(read(stored(Image.new("P", (2, 2)), transparency=0)), np.full((2, 2, 3), 255))
    assert np.array_equal(read(Image.new("CMYK", (1, 1), (255, 0, 0, 0))), [[[0, 255, 255]]])
    assert preparation({}, channels=1).pixels(picture()).shape == (1, 32, 32)


def test_deep_levels_are_scaled_or_refused():
    assert np.asarray(read(b"P5 2 1 65535\n\x40\x00\xff\xff", "L")).tolist() == [[64, 255]]
    for mode in "IF":
        with pytest.raises(UwagaError, match="save it in 8 or 16 bits"):
            read(stored(Image.new(mode, (2, 2), 1), "TIFF"))


def test_damaged_exif_is_ignored():
    assert np.array_equal(read(stored(picture(), exif=b"Exif\0\0not a tag at all")), picture())


def test_an_error_with_no_text_shows_its_type():
    (image := picture()).load = Mock(side_effect=AssertionError)
    with pytest.raises(UwagaError, match="the image: AssertionError"):
        read(image)


def test_a_long_thin_image_is_not_enlarged_whole():
    ours = preparation({"image_processor_type": "BitImageProcessor"}, (224, 224))
    (image := Image.new("RGB", (2_000_000, 1))).paste("red", (999_990, 0, 1_000_010, 1))
    assert np.array_equal(ours.pixels(image), ours.pixels(Image.new("RGB", (9, 9), "red")))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("nowhere.png", "nowhere.png.*No such file"),
        (b"", "damaged"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 5 5\n", "none of JPEG"),
        (stored(picture(), "JPEG")[:1500], "truncated"),
        (Image.new("RGB", (0, 4)), "no pixels"),
        (np.zeros((3, 3, 3)), "not ndarray"),
    ],
    ids=range(6),
)
def test_broken_images(given, message):
    with pytest.raises(UwagaError, match=message):
        read(given)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"size": 64}, "become 64x64, but config.json's image_size is 32x32"),
        ({"size": {"longest_edge": 32}}, "not supported"),
        ({"image_processor_type": "ConvNextImageProcessor"}, "ConvNextImageProcessor is not supported"),
        ({"image_std": [1, 0, 1]}, "image_std"),
        ({"image_mean": [1, 1]}, "2 numbers"),
        ({"resample": "bicubic"}, "resample"),
        ({"do_resize": False}, "at 90x60, but the model reads 32x32"),
    ],
)
def test_unusable_settings(settings, message):
    with pytest.raises(UwagaError, match=message):
        preparation(settings).pixels(picture())
