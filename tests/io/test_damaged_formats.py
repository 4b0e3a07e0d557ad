"""Cut and altered files, in every format but NIfTI and DICOM."""

import nibabel as nib
import numpy as np
import pytest
import tifffile
from PIL import Image

from segeval.errors import InputError
from tests.io.masks_on_disk import LABELS, OBLIQUE, arrays, nrrd_geometry, read, save_itk, save_nrrd

SEGMENTS = ["Segment0_Name:=a", "Segment0_LabelValue:=1", "Segment1_Name:=b", "Segment1_Layer:=1"]


def save_pages(path, **options):
    first, *rest = map(Image.fromarray, LABELS.T.copy())
    first.save(path, save_all=True, append_images=rest, **options)


WRITERS = {
    "gzip.nrrd": save_itk,
    "raw.nrrd": lambda path: save_itk(path, compress=False),
    "bzip2.nrrd": lambda path: save_nrrd(path, LABELS, nrrd_geometry(), "bzip2"),
    "text.nrrd": lambda path: save_nrrd(path, LABELS, nrrd_geometry(), "ascii"),
    "gzip.seg.nrrd": lambda path: save_nrrd(path, np.stack([LABELS] * 2), nrrd_geometry(before="none ") + SEGMENTS),
    "zlib.mha": save_itk,
    "raw.mha": lambda path: save_itk(path, compress=False),
    "a.nhdr": save_itk,
    "a.mhd": save_itk,
    "a.mgz": lambda path: nib.save(nib.MGHImage(LABELS, OBLIQUE), path),
    "a.mgh": lambda path: nib.save(nib.MGHImage(LABELS, OBLIQUE), path),
    "a.hdr": lambda path: nib.save(nib.Nifti1Pair(LABELS, OBLIQUE), path),
    "a.img.gz": lambda path: nib.save(nib.Nifti1Pair(LABELS, OBLIQUE), path),
    "a.png": lambda path: Image.fromarray(LABELS[:, :, 3]).save(path),
    "a.bmp": lambda path: Image.fromarray(LABELS[:, :, 3]).save(path),
    "a.gif": lambda path: Image.fromarray(LABELS[:, :, 3]).save(path),
    "thin.tif": lambda path: tifffile.imwrite(path, LABELS.T[:3], photometric="rgb", planarconfig="separate"),
    "tiled.tif": lambda path: tifffile.imwrite(path, LABELS.T, tile=(16, 16), compression="lzw", metadata=None),
    "raw.tif": save_pages,
    "lzw.tif": lambda path: save_pages(path, compression="tiff_lzw"),
    "deflate.tif": lambda path: tifffile.imwrite(path, LABELS.T, compression="zlib"),
    "imagej.tif": lambda path: tifffile.imwrite(path, LABELS.T, imagej=True, metadata={"axes": "ZYX"}),
    "wide.tif": lambda path: tifffile.imwrite(path, LABELS.T.astype(np.int64), compression="zlib"),
}


def written(tmp_path, name):
    WRITERS[name](tmp_path / name)
    return tmp_path / name, (tmp_path / name).read_bytes(), arrays(read(tmp_path / name))


def outcome(path, content):
    """The structures, or the error. Any other exception fails the test."""
    path.write_bytes(content)
    try:
        return arrays(read(path))
    except InputError as error:
        return error


def is_same(found, whole):
    return found.keys() == whole.keys() and all(np.array_equal(found[name], whole[name]) for name in whole)


def altered(stored, place, byte):
    return stored[:place] + bytes([byte]) + stored[place + 1 :]


@pytest.mark.parametrize("name", WRITERS)
def test_a_cut_file_is_refused_unless_nothing_was_lost(tmp_path, capfd, name):
    path, stored, whole = written(tmp_path, name)
    for length in {*range(0, len(stored), len(stored) // 25), *range(len(stored) - 10, len(stored))}:
        found = outcome(path, stored[:length])
        if isinstance(found, InputError):
            assert any(word in found.cause for word in ("truncated", "cut short", "empty", "missing")), found
        else:
            assert is_same(found, whole), length
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("name", ["gzip.nrrd", "bzip2.nrrd", "gzip.seg.nrrd", "zlib.mha", "a.mgz", "a.img.gz", "a.png"])
def test_no_flipped_bit_passes_a_checksum(tmp_path, name):
    path, stored, whole = written(tmp_path, name)
    outcomes = [outcome(path, altered(stored, place, stored[place] ^ 4)) for place in range(len(stored))[-80:]]
    assert all(isinstance(found, InputError) or is_same(found, whole) for found in outcomes)
    assert sum(isinstance(found, InputError) for found in outcomes) > 60


def test_no_flipped_bit_passes_a_tiff_strips_checksum(tmp_path):
    path, stored, whole = written(tmp_path, "deflate.tif")
    with tifffile.TiffFile(path) as file:
        (start,), (length,) = file.pages[3].dataoffsets, file.pages[3].databytecounts
    for place in range(start, start + length):
        found = outcome(path, altered(stored, place, stored[place] ^ 4))
        assert "corrupt" in found.cause if isinstance(found, InputError) else is_same(found, whole)


@pytest.mark.parametrize("name", WRITERS)
def test_an_altered_byte_never_crashes_or_prints(tmp_path, capfd, recwarn, name):
    path, stored, _ = written(tmp_path, name)
    random = np.random.default_rng(0)
    for place in random.integers(min(len(stored), 500), size=60):
        outcome(path, altered(stored, place, random.integers(256)))
    assert capfd.readouterr() == ("", "")
    assert not recwarn.list
