import struct
import zlib

import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from PIL import Image, ImageFile

from segeval.errors import InputError
from tests.readers.masks_on_disk import LABELS, label_map, probe, read
from tests.support import read_csv, save

PIXELS = LABELS[:, :, 3].T.copy()  # row, column
STACK = LABELS.T.copy()
OPAQUE = np.full_like(PIXELS, 255)


def with_palette(pixels, palette):
    image = Image.fromarray(pixels)
    image.putpalette(palette)
    return image


def saved(image, path, **options):
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(path, **options)
    return path


def values(path):
    return label_map(read(path)).T


@pytest.mark.parametrize("extension", ["png", "tif"])
@pytest.mark.parametrize(
    ("image", "expected"),
    [
        (PIXELS, PIXELS),
        (PIXELS > 0, PIXELS > 0),
        (PIXELS.astype(np.uint16) * 300, PIXELS.astype(int) * 300),
        (with_palette(PIXELS, [9, 9, 200, 255, 0, 0, 0, 0, 0, 0, 255, 0]), PIXELS),
        (with_palette(PIXELS, [0, 0, 0, 80, 80, 80, 9, 9, 9, 255, 255, 255]), PIXELS),
        (np.dstack([PIXELS] * 3), PIXELS),
        (np.dstack([PIXELS] * 3 + [OPAQUE]), PIXELS),
        (np.dstack([PIXELS, OPAQUE]), PIXELS),
        (np.dstack([PIXELS, OPAQUE * (PIXELS > 0)]), PIXELS),
        (np.dstack([0 * PIXELS] * 3 + [OPAQUE * (PIXELS > 0)]), 255 * (PIXELS > 0)),
    ],
    ids=["grey", "1-bit", "16-bit", "palette", "grey palette", "RGB", "RGBA", "LA", "see-through", "alpha only"],
)
def test_kinds_of_pixel(tmp_path, extension, image, expected):
    np.testing.assert_array_equal(values(saved(image, tmp_path / f"a.{extension}"))[0], expected)


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "u2", "i2", "u4", "i4", "f4", "i8", "u8", "f8", "f2"])
def test_a_stack_has_the_values_that_tifffile_stored(tmp_path, dtype, order, compression):
    stack = STACK.astype(dtype)
    tifffile.imwrite(tmp_path / "a.tif", stack, byteorder=order, compression=compression)
    np.testing.assert_array_equal(values(tmp_path / "a.tif"), stack)


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("dtype", ["u1", "u2", "i2", "i4", "f4"])
def test_so_has_a_tiled_one(tmp_path, dtype, order, compression):
    tifffile.imwrite(tmp_path / "a.tif", STACK.astype(dtype), byteorder=order, compression=compression, tile=(16, 16))
    np.testing.assert_array_equal(values(tmp_path / "a.tif"), STACK)


@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True},
        {"ome": True, "metadata": {"axes": "ZYX"}},
        {"bigtiff": True},
        {"compression": "zlib", "predictor": True},
        {"photometric": "miniswhite", "tile": (16, 16)},
        {"rowsperstrip": 3},
        {"photometric": "miniswhite"},
    ],
    ids=str,
)
def test_tiff_layouts(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", STACK, **{"metadata": {"axes": "ZYX"}} | options)
    np.testing.assert_array_equal(values(tmp_path / "a.tif"), STACK)


@pytest.mark.parametrize("compression", ["tiff_lzw", "packbits", "tiff_adobe_deflate", "group4"])
def test_tiff_compressions(tmp_path, compression):
    stack = STACK > 0 if compression == "group4" else STACK
    first, *rest = map(Image.fromarray, stack)
    path = saved(first, tmp_path / "a.tiff", save_all=True, append_images=rest, compression=compression)
    np.testing.assert_array_equal(values(path), stack)


def test_a_preview_is_no_slice(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(PIXELS)
        file.write(PIXELS[::2, ::2], subfiletype=1)
    np.testing.assert_array_equal(values(tmp_path / "a.tif"), [PIXELS])


def test_only_spacing_gives_a_picture_a_size(tmp_path):
    path = saved(PIXELS, tmp_path / "a.tif", dpi=(72, 72))
    assert not probe(path).physical
    assert probe(path, spacing_mm=(0.5,)).spacing_mm.tolist() == [1, 0.5, 0.5]
    assert probe(path, spacing_mm=(0.5, 2)).spacing_mm.tolist() == [1, 2, 0.5]
    tifffile.imwrite(path, STACK)
    assert probe(path, spacing_mm=(0.5, 2, 3)).spacing_mm.tolist() == [3, 2, 0.5]
    with pytest.raises(InputError, match="7 slices"):
        probe(path, spacing_mm=(0.5, 2))


def test_a_picture_scores_against_the_nifti_of_its_slice(tmp_path, cli):
    ref, pred = save(tmp_path / "a.nii", LABELS[:, :, 3:4]), saved(PIXELS, tmp_path / "a.png")
    assert cli("evaluate", "-r", ref, "-p", pred, "-o", tmp_path / "out", "--binary").status == 0
    (row,) = read_csv(tmp_path / "out/cases.csv")
    assert (row["dice"], float(row["pred_volume_ml"])) == ("1", pytest.approx(0.003 * np.count_nonzero(PIXELS)))


@pytest.mark.parametrize("extension", ["png", "tif"])
def test_a_colour_scan_is_read_as_its_brightness(tmp_path, extension):
    path = saved(np.full((4, 5, 3), (200, 100, 0), np.uint8), tmp_path / f"a.{extension}")
    (field,) = read(path, threshold=np.inf, is_scan=True).fields.values()
    np.testing.assert_allclose(field.values, np.full((1, 4, 5), 0.299 * 200 + 0.587 * 100), atol=0.51)


def claiming(path, width, height):
    stored = bytearray(saved(PIXELS, path).read_bytes())
    stored[16:24] = struct.pack(">II", width, height)
    stored[29:33] = struct.pack(">I", zlib.crc32(stored[12:29]))
    path.write_bytes(stored)


@pytest.mark.parametrize(
    ("name", "write", "cause"),
    [
        ("a.png", lambda path: saved(np.dstack([PIXELS, 0 * PIXELS, 0 * PIXELS]), path), "colour picture"),
        ("a.png", lambda path: saved(np.dstack([PIXELS, OPAQUE * (PIXELS == 1)]), path), "transparent"),
        ("a.png", lambda path: saved(with_palette(PIXELS.clip(0, 1), [255] * 3 + [0] * 3), path), "palette is grey"),
        ("a.png", lambda path: saved(PIXELS, path, format="JPEG"), "JPEG"),
        ("a.png", lambda path: claiming(path, 60000, 60000), "fewer than 60000x60000"),
        ("a.png", lambda path: claiming(path, 13, 40), "truncated"),
        (
            "a.png",
            lambda path: sitk.WriteImage(sitk.GetImageFromArray(np.dstack([PIXELS] * 3).astype("u2"), True), path),
            "channels of 16 bits",
        ),
        ("a.tif", lambda path: saved(PIXELS, path, compression="jpeg"), "alters labels"),
        ("a.tif", lambda path: tifffile.imwrite(path, np.stack([STACK, STACK])), "fourth axis"),
        ("a.tif", lambda path: tifffile.imwrite(path, STACK[:2], imagej=True), "channels"),
        (
            "a.tif",
            lambda path: saved(PIXELS, path, save_all=True, append_images=[Image.fromarray(PIXELS[1:])]),
            "differ in size",
        ),
    ],
)
def test_an_ambiguous_or_lossy_picture_is_refused(tmp_path, name, write, cause):
    write(tmp_path / name)
    with pytest.raises(InputError, match=cause):
        read(tmp_path / name)


def test_the_callers_pillow_settings_neither_apply_nor_change(tmp_path, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    np.testing.assert_array_equal(values(saved(PIXELS, tmp_path / "a.tif"))[0], PIXELS)
    assert (ImageFile.LOAD_TRUNCATED_IMAGES, Image.MAX_IMAGE_PIXELS) == (True, 10)
