"""Files written by ITK, or by hand from the formats' definitions."""

import re

import numpy as np
import pytest
import SimpleITK as sitk

from segeval.dataset.discovery import find_masks
from segeval.errors import InputError
from tests.io.masks_on_disk import (
    LABELS,
    LPS,
    OBLIQUE,
    SHAPE,
    assert_holds,
    edit,
    label_map,
    nrrd_geometry,
    read,
    save_itk,
    save_nrrd,
)
from tests.support import blobs, read_csv, save

ITK_FORMATS = ["nrrd", "nhdr", "mha", "mhd"]


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"])
@pytest.mark.parametrize("extension", ITK_FORMATS)
def test_what_itk_writes_is_read_back(tmp_path, extension, dtype, compress):
    assert_holds(save_itk(tmp_path / f"a.{extension}", LABELS.astype(dtype), compress=compress))


@pytest.mark.parametrize("extension", ["nrrd", "mha"])
def test_a_volume_of_many_chunks_with_three_components(tmp_path, extension):
    labels = np.zeros((150, 130, 70), np.uint8)
    labels[20:60, 30:70, 5:45], labels[100:, 90:, 60:] = blobs(3, (40, 40, 40)), 2
    assert_holds(save_itk(tmp_path / f"a.{extension}", labels), labels)
    assert_holds(save_itk(tmp_path / f"b.{extension}", np.eye(3, dtype=np.int16)[labels]), labels)


@pytest.mark.parametrize("extension", ["nrrd", "mha"])
def test_one_hot_on_a_fourth_axis(tmp_path, extension):
    one_hot = np.eye(4, dtype=np.uint8)[LABELS]
    sitk.WriteImage(sitk.GetImageFromArray(one_hot.T, isVector=False), tmp_path / f"a.{extension}")
    assert_holds(tmp_path / f"a.{extension}", affine=LPS)


@pytest.mark.parametrize("extension", ["nrrd", "mha"])
def test_a_2d_image_lies_where_its_nifti_does(tmp_path, cli, extension):
    image = sitk.GetImageFromArray(LABELS[:, :, 3].T)
    image.SetSpacing((0.5, 2))
    image.SetOrigin((4, -9))
    image.SetDirection((0.6, -0.8, 0.8, 0.6))
    ref, pred = tmp_path / "a.nii.gz", tmp_path / f"a.{extension}"
    for path in (ref, pred):
        sitk.WriteImage(image, path)
    assert cli("evaluate", "-r", ref, "-p", pred, "-o", tmp_path / "out", "--binary").status == 0
    (row,) = read_csv(tmp_path / "out/cases.csv")
    assert (row["dice"], row["alignment"]) == ("1", "same")
    assert float(row["pred_native_ml"]) == pytest.approx(np.count_nonzero(LABELS[:, :, 3]) / 1000)


@pytest.mark.parametrize("encoding", ["raw", "gzip", "bzip2", "ascii"])
def test_nrrd_encodings_and_big_endian(tmp_path, encoding):
    assert_holds(save_nrrd(tmp_path / "a.nrrd", LABELS.astype(">i2"), nrrd_geometry(), encoding))


@pytest.mark.parametrize(("space", "signs"), [("LAS", [-1, 1, 1, 1]), ("scanner-xyz", [-1, -1, 1, 1])])
def test_nrrd_spaces(tmp_path, space, signs):
    assert_holds(save_nrrd(tmp_path / "a.nrrd", LABELS, nrrd_geometry(np.diag(signs) @ OBLIQUE, space=space)))


@pytest.mark.parametrize(("unit", "mm"), [("microns", 1e-3), ("µm", 1e-3), ("cm", 10), ("m", 1000), ("mm", 1)])
def test_units_become_mm(tmp_path, unit, mm):
    in_mm = np.diag([mm, mm, mm, 1]) @ OBLIQUE
    nrrd = save_nrrd(tmp_path / "a.nrrd", LABELS, [*nrrd_geometry(), f'space units: "{unit}" "{unit}" "{unit}"'])
    mha = edit(save_itk(tmp_path / "a.mha"), b"DimSize", f"DistanceUnits = {unit}\nDimSize".encode())
    for path in (nrrd, mha):
        np.testing.assert_allclose(read(path).grid.xyz_affine, in_mm, rtol=1e-6)
        assert bool(read(path).notes) == (mm != 1)


def test_absent_geometry_is_not_invented(tmp_path):
    spaced = read(save_nrrd(tmp_path / "a.nrrd", LABELS, ["spacings: 1 2 300", 'units: "mm" "mm" "um"'])).grid
    assert (spaced.positioned, spaced.physical, spaced.voxel_ml) == (False, True, pytest.approx(0.0006))
    bare = save_nrrd(tmp_path / "b.nrrd", LABELS, [])
    assert not read(bare).grid.physical
    assert "no spacing" in str(read(bare).notes[0])
    assert "no spacing" in str(read(edit(save_itk(tmp_path / "a.mha"), b"ElementSpacing", b"Comment")).notes[0])
    assert read(bare, spacing_mm=(1, 2, 3)).grid.voxel_ml == pytest.approx(0.006)


def test_a_detached_header_may_point_into_another_format(tmp_path):
    save(tmp_path / "data.nii.gz", LABELS)
    head = ["NRRD0004", "type: unsigned char", "dimension: 3", "sizes: 13 11 7", "encoding: gz", "byte skip: 352"]
    (tmp_path / "a.nhdr").write_bytes("\r\n".join([*head, *nrrd_geometry(), "data file: data.nii.gz"]).encode())
    assert_holds(tmp_path / "a.nhdr")
    assert list(find_masks(tmp_path, "--ref")) == ["a"]


@pytest.mark.parametrize("files", ["s%02d.raw 1 7 1", "LIST\n" + "\n".join(f"s{z:02}.raw" for z in range(1, 8))])
def test_a_data_file_for_each_slice(tmp_path, files):
    for z in range(SHAPE[2]):
        (tmp_path / f"s{z + 1:02}.raw").write_bytes(b"junk" + LABELS[:, :, z].astype(">u2").tobytes("F"))
    mhd = "NDims = 3\nDimSize = 13 11 7\nElementType = MET_USHORT\nElementByteOrderMSB = True\nHeaderSize = -1\n"
    (tmp_path / "a.mhd").write_text(f"{mhd}ElementSize = 1 2 3\nElementDataFile = {files}\n")
    nhdr = "NRRD0004\ntype: unsigned short int\ndimension: 3\nsizes: 13 11 7\nencoding: raw\nendian: big\n"
    (tmp_path / "b.nhdr").write_text(f"{nhdr}spacings: 1 2 3\nbyte skip: 4\ndata file: {files}\n")
    for source in find_masks(tmp_path, "--ref").values():
        mask = read(source.path)
        np.testing.assert_array_equal(label_map(mask), LABELS)
        assert (len(source.files), mask.grid.spacing_mm.tolist()) == (8, [3, 2, 1])


@pytest.mark.parametrize("extension", ["nhdr", "mhd"])
def test_a_changed_data_file_is_scored_again_and_a_lost_one_is_named(tmp_path, cli, extension):
    ref, pred = save(tmp_path / "a.nii", LABELS, OBLIQUE), save_itk(tmp_path / f"b.{extension}", compress=False)
    command = ("evaluate", "-r", ref, "-p", pred, "-o", tmp_path / "out", "--binary")
    for content, dice in ((LABELS, "1"), (LABELS * 0, "0")):
        (tmp_path / "b.raw").write_bytes(content.tobytes("F"))
        assert cli(*command).status == 0
        assert read_csv(tmp_path / "out/cases.csv")[0]["dice"] == dice
    (tmp_path / "b.raw").unlink()
    assert re.search(r"b\.raw is missing", cli(*command).stderr)


@pytest.mark.parametrize(
    ("extension", "old", "new", "cause"),
    [
        ("nrrd", b"13 11 7", b"90000 90000 90000", "above the limit"),
        ("mha", b"13 11 7", b"90000 90000 90000", "above the limit"),
        ("nrrd", b"13 11 7", b"2000 2000 2000", "more than the file can hold"),
        ("mha", b"13 11 7", b"2000 2000 2000", "more than the file can hold"),
        ("mha", b"13 11 7", b"13 11 8", "truncated"),
        ("nrrd", b"13 11 7", b"13 11", "invalid sizes"),
        ("nrrd", b"unsigned char", b"block", "invalid type"),
        ("nrrd", b"unsigned char", b"short", "lacks the field 'endian'"),
        ("nrrd", b"gzip", b"zrl", "encoding 'zrl'"),
        ("nrrd", b"encoding", b'space units: "in" "in" "in"\nencoding', "unknown unit 'in'"),
        ("mha", b"MET_UCHAR", b"MET_STRING", "invalid ElementType"),
    ],
)
def test_a_wrong_header_is_refused_with_its_cause(tmp_path, extension, old, new, cause):
    with pytest.raises(InputError, match=cause):
        read(edit(save_itk(tmp_path / f"a.{extension}"), old, new))


@pytest.mark.parametrize("line", [b"origin = 0 1 0", b"offset = 7", b"ORIENTATION = axial", b"dim size = 1 1 1"])
def test_a_writers_own_key_never_replaces_a_metaimage_field(tmp_path, line):
    assert_holds(edit(save_itk(tmp_path / "a.mha"), b"ElementType", line + b"\nElementType"))
