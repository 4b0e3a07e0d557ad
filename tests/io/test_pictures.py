import re
import struct
import zlib

import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from PIL import Image, ImageFile, PngImagePlugin

from segeval.errors import InputError
from tests.io.masks_on_disk import LABELS, label_map, probe, read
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


@pytest.mark.parametrize("compression", [None, "zlib", "lzw"])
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


@pytest.mark.parametrize("chunk", [(b"gAMA", struct.pack(">I", 25_000)), (b"sBIT", b"\2")])
def test_hints_for_display_change_no_label(tmp_path, chunk):
    hints = PngImagePlugin.PngInfo()
    hints.add(*chunk)
    path = saved(PIXELS, tmp_path / "a.png", pnginfo=hints)
    assert chunk[0] in path.read_bytes() and np.array_equal(values(path)[0], PIXELS)


def test_a_png_file_that_only_libpng_refuses_is_read(tmp_path):
    """Its writer left out the checksum of the compressed data. That of the chunk still covers it."""
    stored = saved(PIXELS, tmp_path / "a.png").read_bytes()
    start = stored.index(b"IDAT")
    chunk = stored[start : start + int.from_bytes(stored[start - 4 : start])]
    middle = (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4)
    (tmp_path / "a.png").write_bytes(stored[: start - 4] + middle + stored[-12:])
    assert np.array_equal(values(tmp_path / "a.png")[0], PIXELS)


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
    (field,) = read(path, threshold=np.inf, is_scan=True).probability_maps.values()
    np.testing.assert_allclose(field.values, np.full((1, 4, 5), 0.299 * 200 + 0.587 * 100), atol=0.51)


def claiming(path, width, height):
    stored = bytearray(saved(PIXELS, path).read_bytes())
    stored[16:24] = struct.pack(">II", width, height)
    stored[29:33] = struct.pack(">I", zlib.crc32(stored[12:29]))
    path.write_bytes(stored)


@pytest.mark.parametrize(
    ("name", "write", "cause"),
    [
        ("a.png", lambda path: saved(np.dstack([PIXELS, 0 * PIXELS, 0 * PIXELS]), path), "classes or slices"),
        ("a.png", lambda path: saved(np.dstack([PIXELS, OPAQUE * (PIXELS == 1)]), path), "transparent"),
        (
            "a.png",
            lambda path: saved(with_palette(PIXELS.clip(0, 1), [255] * 3 + [0] * 3), path),
            "black is not index 0",
        ),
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


DRAWN, SHIFTED = np.zeros((2, 48, 64), np.uint8)
DRAWN[11:31, 13:43] = SHIFTED[11:31, 18:48] = 1
COUNTS = ("500", "100", "100")  # 20 rows of 25 shared and 5 own columns
RED_ON_BLACK = DRAWN[..., None] * np.array([240, 40, 70], np.uint8)


def counts(cli, ref, *options):
    pred = saved(SHIFTED * 255, ref.with_name("pred.png"))
    outcome = cli("evaluate", "-r", ref, "-p", pred, "-o", ref.with_name(f"out{len(options)}"), *options)
    if outcome.status:
        return " ".join(outcome.stderr.split())
    (row,) = read_csv(ref.with_name(f"out{len(options)}") / "cases.csv")
    return row["tp"], row["fp"], row["fn"]


@pytest.mark.parametrize("extension", ["bmp", "gif"])
@pytest.mark.parametrize("pixels", [PIXELS, DRAWN * 255, 255 - DRAWN * 255, 0 * DRAWN])
def test_bmp_and_gif_keep_their_grey_values(tmp_path, extension, pixels):
    np.testing.assert_array_equal(values(saved(pixels, tmp_path / f"a.{extension}"))[0], pixels)


def test_a_palette_that_an_optimiser_made_of_grey_labels_gives_those(tmp_path):
    image = with_palette(PIXELS.clip(0, 2), [0, 0, 0, 1, 1, 1, 3, 3, 3])
    np.testing.assert_array_equal(values(saved(image, tmp_path / "a.png"))[0], PIXELS)


@pytest.mark.parametrize(
    ("name", "image", "options", "remedy"),
    [
        ("a.jpg", DRAWN * 255, {}, "--ref-threshold 127"),
        ("a.png", np.dstack([DRAWN * 255] * 3), {"format": "JPEG"}, "--ref-threshold 127"),
        ("a.tif", DRAWN * 255, {"compression": "jpeg"}, "--ref-threshold 127"),
        ("a.png", RED_ON_BLACK, {}, "--binary"),
        ("a.bmp", RED_ON_BLACK, {}, "--binary"),
        ("a.gif", RED_ON_BLACK, {}, "--binary"),
        ("a.tif", RED_ON_BLACK, {}, "--binary"),
        ("a.png", np.dstack([RED_ON_BLACK, DRAWN * 255]), {}, "--binary"),
        ("a.png", with_palette(1 - DRAWN, [240, 40, 70, 0, 0, 0]), {}, "--binary"),
        ("a.tif", with_palette(1 - DRAWN, [255, 255, 255, 0, 0, 0]), {}, "--binary"),
        ("a.png", with_palette(1 - DRAWN, [240, 40, 70, 255, 255, 255]), {"transparency": 1}, "--binary"),
    ],
)
def test_the_remedy_for_colours_and_jpeg_gives_the_right_counts(tmp_path, cli, name, image, options, remedy):
    ref = saved(image, tmp_path / name, **options)
    assert remedy in counts(cli, ref)
    assert counts(cli, ref, *remedy.split()) == COUNTS


@pytest.mark.parametrize(
    "image",
    [
        np.where(DRAWN[..., None], RED_ON_BLACK, 255).astype(np.uint8),
        np.where(DRAWN[..., None], [253, 231, 36], [68, 1, 84]).astype(np.uint8),
        with_palette(DRAWN, [255, 255, 255, 0, 0, 0]),
    ],
    ids=["on white", "colour map", "black on white"],
)
def test_binary_is_neither_advised_nor_enough_on_another_background(tmp_path, cli, image):
    ref = saved(image, tmp_path / "a.png")
    for error in (counts(cli, ref), counts(cli, ref, "--binary")):
        assert "greyscale" in error and "--binary" not in error
    assert counts(cli, saved(DRAWN * 255, ref)) == COUNTS


def test_a_dark_colour_in_a_jpeg_gets_a_threshold_of_its_own(tmp_path, cli):
    ref = saved(DRAWN[..., None] * np.array([128, 0, 0], np.uint8), tmp_path / "a.jpg", quality=95, subsampling=0)
    advised = re.search(r"too dark .* --ref-threshold (\d+)", counts(cli, ref, "--binary", "--ref-threshold", 127))[1]
    assert counts(cli, ref, "--binary", f"--ref-threshold={advised}") == COUNTS


@pytest.mark.parametrize("header", ["imagej", "ome"])
def test_pages_called_channels_are_refused_until_their_axes_are_named(tmp_path, header):
    tifffile.imwrite(tmp_path / "a.tif", STACK, **{header: True})
    with pytest.raises(InputError, match="ZYX"):
        read(tmp_path / "a.tif")
    tifffile.imwrite(tmp_path / "a.tif", STACK, metadata={"axes": "ZYX"}, **{header: True})
    np.testing.assert_array_equal(values(tmp_path / "a.tif"), STACK)


def test_a_jpeg_prediction_is_never_taken_as_missing(tmp_path, cli):
    ref, pred = saved(DRAWN, tmp_path / "a.png"), saved(DRAWN * 255, tmp_path / "b.jpg")
    outcome = cli("evaluate", "-r", ref, "-p", pred, "-o", tmp_path / "out", "--missing", "empty")
    assert outcome.status == 1 and "--threshold" in outcome.stderr


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("dtype", ["u1", "u2", "i8", "f4", "?"])
@pytest.mark.parametrize("slices", [1, 2, 3, 4, 5])
def test_a_thin_stack_as_tifffile_writes_it(tmp_path, slices, dtype):
    tifffile.imwrite(tmp_path / "a.tif", STACK[:slices].astype(dtype))
    np.testing.assert_array_equal(values(tmp_path / "a.tif"), STACK[:slices].astype(dtype))


def test_planes_that_nothing_describes_are_refused_until_they_are_saved_as_advised(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", STACK[:3], photometric="rgb", planarconfig="separate", metadata=None)
    with pytest.raises(InputError, match="minisblack"):
        read(tmp_path / "a.tif", binary=True)
    tifffile.imwrite(tmp_path / "a.tif", STACK[:3], photometric="minisblack", metadata=None)
    np.testing.assert_array_equal(values(tmp_path / "a.tif"), STACK[:3])


@pytest.mark.parametrize("name", ["a.jpg", "a.tif"])
def test_an_orientation_tag_is_refused(tmp_path, name):
    exif = Image.Exif()
    exif[274] = 3
    with pytest.raises(InputError, match="orientation"):
        read(saved(DRAWN * 255, tmp_path / name, exif=exif), threshold=127)
