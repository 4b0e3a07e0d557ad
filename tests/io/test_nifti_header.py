"""The header's fields and affines are those that nibabel reads."""

from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from segeval.io.nifti import value_names
from segeval.io.nifti_header import parse_header

KINDS = [(kind, order) for kind in (nib.Nifti1Header, nib.Nifti2Header) for order in "<>"]
# Turns by right angles include the half turns, whose quaternion has no first part.
ROTATIONS = [*Rotation.create_group("O").as_matrix(), *Rotation.random(20, rng=0).as_matrix()]


def parsed(header):
    return parse_header(header.binaryblock, Path("a.nii"))


@pytest.mark.parametrize(("kind", "order"), KINDS)
def test_the_fields(kind, order):
    header = kind(endianness=order)
    header.set_data_shape((3, 4, 5, 6))
    header.set_slope_inter(0.5, -2)
    header.set_xyzt_units("micron", "sec")
    header.set_intent("label")
    header["vox_offset"], header["qform_code"], header["sform_code"] = 1024, 3, 4
    ours = parsed(header)
    assert (ours.dim, ours.scaling, ours.xyzt_units) == ((4, 3, 4, 5, 6, 1, 1, 1), (0.5, -2), 3 + 8)
    assert (ours.intent_code, ours.vox_offset, ours.qform_code, ours.sform_code) == (1002, 1024, 3, 4)
    assert ours.has_magic(b"+") and not ours.has_magic(b"i") and ours.least_offset == header.single_vox_offset
    for code in nib.nifti1.data_type_codes.value_set():
        header["datatype"] = code
        dtype, expected = parsed(header).dtype, header.get_data_dtype()
        if expected.names:  # colours
            assert (dtype.kind, dtype.itemsize) == (expected.kind, expected.itemsize)
        else:
            assert dtype == expected if expected.itemsize else dtype is None


@pytest.mark.parametrize(("kind", "order"), KINDS)
@pytest.mark.parametrize("handedness", [1, -1])
def test_the_affines(kind, order, handedness):
    for rotation in ROTATIONS:
        header, affine = (
            kind(endianness=order),
            nib.affines.from_matvec(rotation * [0.7, 2, 3 * handedness], [4, -5, 6]),
        )
        header.set_qform(affine, 1)
        header.set_sform(affine + np.diag([1, 2, 3, 0]), 1)
        ours = parsed(header)
        assert np.array_equal(ours.sform(), header.get_sform())
        np.testing.assert_allclose(ours.qform(np.array(ours.pixdim[1:])), header.get_qform(), rtol=0, atol=1e-12)


@pytest.mark.parametrize(("kind", "order"), KINDS)
def test_the_names_in_all_extensions(tmp_path, kind, order):
    tables = '<a><LabelTable/><LabelTable><Label Key="{}">{}</Label></LabelTable></a>'
    latin = '<?xml version="1.0" encoding="ISO-8859-1"?>' + tables.format(1, "Läsion")
    header = kind(endianness=order)
    for content in (b"a comment", latin.encode("latin-1"), tables.format(2, "Ödem").encode()):
        header.extensions.append(nib.nifti1.Nifti1Extension(0, content))
    image = nib.Nifti1Image if kind is nib.Nifti1Header else nib.Nifti2Image
    nib.save(image(np.ones((2, 2, 2), np.uint8), np.eye(4), header), tmp_path / "a.nii.gz")
    assert value_names(tmp_path / "a.nii.gz") == {"1": "Läsion", "2": "Ödem"}


@pytest.mark.parametrize("part", [1.01, np.nan, np.inf])
def test_a_quaternion_that_is_no_rotation(part):
    header = nib.Nifti1Header()
    header["quatern_c"] = part
    assert parsed(header).qform(np.ones(3)) is None
