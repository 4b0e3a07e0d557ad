import nibabel as nib
import numpy as np
import pytest

from segeval.errors import InputError
from tests.io.masks_on_disk import LABELS, OBLIQUE, assert_holds, label_map, read


def saved(image, path):
    nib.save(image, path)
    return path


@pytest.mark.parametrize("dtype", ["u1", "i2", "i4", "f4"])
@pytest.mark.parametrize("name", ["a.mgz", "a.mgh"])
def test_mgh(tmp_path, name, dtype):
    assert_holds(saved(nib.MGHImage(LABELS.astype(dtype), OBLIQUE), tmp_path / name))


def test_one_hot_frames(tmp_path):
    assert_holds(saved(nib.MGHImage(np.eye(4, dtype=np.uint8)[LABELS], OBLIQUE), tmp_path / "a.mgz"))


def test_mgh_with_an_intent_long_tags_or_no_geometry(tmp_path):
    path = saved(nib.MGHImage(LABELS, OBLIQUE), tmp_path / "a.mgh")
    stored = bytearray(path.read_bytes() + b"tags" * 5000)
    stored[2] = 1
    path.write_bytes(stored)
    assert_holds(path)
    stored[28:30] = b"\0\0"
    path.write_bytes(stored)
    assert not read(path).grid.positioned


@pytest.mark.parametrize("kind", [nib.Nifti1Pair, nib.Nifti2Pair])
@pytest.mark.parametrize("name", ["a.hdr", "a.img", "a.hdr.gz", "a.img.gz"])
def test_nifti_pairs(tmp_path, kind, name):
    kind(LABELS, OBLIQUE).to_filename(tmp_path / name)
    assert_holds(tmp_path / name)


@pytest.mark.parametrize("order", "<>")
def test_plain_analyze_has_a_spacing_but_no_position(tmp_path, order):
    image = nib.Spm2AnalyzeImage(LABELS.astype("i2"), None, nib.Spm2AnalyzeHeader(endianness=order), dtype="i2")
    image.header.set_zooms((1, 2, 3))
    image.header["origin"][:3] = (7, 6, 4)  # in the bytes where NIfTI has its qform and sform codes
    mask = read(saved(image, tmp_path / "a.hdr"))
    np.testing.assert_array_equal(label_map(mask), LABELS)
    assert (mask.grid.positioned, mask.grid.spacing_mm.tolist()) == (False, [3, 2, 1])


def test_a_lost_or_doubled_img_is_refused(tmp_path):
    path = saved(nib.Nifti1Pair(LABELS, OBLIQUE), tmp_path / "a.hdr")
    (tmp_path / "a.img.gz").write_bytes(b"")
    with pytest.raises(InputError, match=r"both a\.img and a\.img\.gz"):
        read(path)
    for name in ("a.img", "a.img.gz"):
        (tmp_path / name).unlink()
    with pytest.raises(InputError, match="is missing"):
        read(path)
