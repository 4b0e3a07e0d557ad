import zlib
from dataclasses import replace

import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate

from segeval.core.grid import Grid
from segeval.errors import InputError
from segeval.io.dicom.synthetic import write_seg
from tests.dicom_support import (
    GRID,
    OBLIQUE,
    SHAPE,
    TILTED,
    delimit,
    edited,
    lesions,
    mask_of,
    read,
    save_by_highdicom,
    save_scan,
    voxels,
)

SPARSE = lesions(slices=[1, 3, 7])  # every gap is a multiple of two slices


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a" / "seg" / "seg.dcm"


@pytest.fixture
def scan(tmp_path):
    """Too far away to be found without --images."""
    return save_scan(tmp_path / "images" / "scan", OBLIQUE)


def without(path, *keywords):
    with edited(path) as seg:
        for keyword in keywords:
            del seg.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0][keyword]


@pytest.mark.parametrize("omit", [True, False])
def test_overlapping_and_empty_segments_by_highdicom(path, scan, omit):
    arrays = {"Läsion": lesions(1), "oedema": lesions(2, slice(4, 9)), "none": np.zeros(SHAPE, bool)}
    save_by_highdicom(path, scan, np.stack(list(arrays.values()), -1), arrays, omit_empty_frames=omit)
    mask = read(path)
    assert list(mask.structures) == list(arrays)
    assert all((voxels(mask, name, OBLIQUE) == array).all() for name, array in arrays.items())


def test_segments_of_one_name_are_one_structure(path, scan):
    nodes = lesions(1, slice(0, 3)), lesions(2, slice(5, 8))
    save_by_highdicom(path, scan, np.stack(nodes, -1), ["node", "node"])
    assert (voxels(read(path), "node", OBLIQUE) == nodes[0] | nodes[1]).all()


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.RLELossless, uid.JPEGLSLossless])
def test_label_map(path, scan, syntax):
    labels = np.where(lesions(2), 2, lesions(1)).astype(np.uint8)
    save_by_highdicom(path, scan, labels, ["a", "b"], "LABELMAP", transfer_syntax_uid=syntax)
    mask = read(path)
    assert list(mask.structures) == ["a", "b"]
    assert (voxels(mask, "a", OBLIQUE) + 2 * voxels(mask, "b", OBLIQUE) == labels).all()


def test_a_label_maps_padding_value_is_background(path, scan):
    save_by_highdicom(path, scan, lesions().astype(np.uint8), ["a"], "LABELMAP")
    with edited(path) as seg:
        seg.PixelData = seg.PixelData.replace(b"\0", b"\5")
        seg.SegmentSequence[0].SegmentNumber = seg.PixelPaddingValue = 5
    mask = read(path)
    assert list(mask.structures) == ["a"]
    assert (voxels(mask, "a", OBLIQUE) == lesions()).all()


def test_fractions_are_cut_at_a_half_or_at_the_threshold(path, scan):
    fractions = lesions() * np.random.default_rng(0).choice([0.2, 0.4, 0.6, 1.0], SHAPE)
    save_by_highdicom(path, scan, fractions, ["a"], "FRACTIONAL")
    mask = read(path, images=scan)
    assert (voxels(mask, "a", OBLIQUE) == (fractions > 0.5)).all()
    assert mask.probability_maps["a"].to_array(OBLIQUE.box) == pytest.approx(fractions)
    assert list(map(str, mask.notes)) == ["fractions above 0.5 are foreground"]
    for threshold in (0.2, 0.3, 0.6):
        assert (voxels(read(path, threshold=threshold), "a", OBLIQUE) == (fractions > threshold)).all()


def packbits_rle(stored):
    """One segment of literal runs, after the 64 bytes that list the segments."""
    literals = (stored[start : start + 128] for start in range(0, len(stored), 128))
    return np.array([1, 64] + [0] * 14, "<u4").tobytes() + b"".join(
        bytes([len(literal) - 1]) + literal for literal in literals
    )


def packed(frame):
    return np.packbits(frame, bitorder="little").tobytes()


@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (uid.RLELossless, lambda frame: packbits_rle(packed(frame))),
        (uid.RLELossless, lambda frame: packbits_rle(frame.tobytes())),
        ("1.2.840.10008.1.2.8.1", lambda frame: zlib.compress(packed(frame), wbits=-15)),
    ],
    ids=["RLE of bits", "RLE of bytes", "deflated frames"],
)
def test_compressed_single_bits(path, syntax, encode):
    write_seg(path, mask_of(a=lesions()), "s")
    with edited(path) as seg:
        seg.PixelData = encapsulate([encode(frame) for frame in lesions()[2:7]])
        seg["PixelData"].VR, seg.file_meta.TransferSyntaxUID = "OB", uid.RLELossless
    # pydicom cannot write a syntax that it does not know, so the file meta goes in by hand.
    stored, value = path.read_bytes(), syntax.encode() + b"\0"
    old = b"UI\x14\0" + uid.RLELossless.encode() + b"\0"
    assert old in stored
    path.write_bytes(stored.replace(old, b"UI" + len(value).to_bytes(2, "little") + value))
    assert (voxels(read(path), "a") == lesions()).all()


def test_big_endian(path):
    write_seg(path, mask_of(a=lesions()), "s")
    seg = pydicom.dcmread(path)
    list(seg.iterall())
    seg["PixelData"].VR, seg.PixelData = "OW", np.frombuffer(seg.PixelData, "u2").byteswap().tobytes()
    seg.file_meta.TransferSyntaxUID = uid.ExplicitVRBigEndian
    pydicom.dcmwrite(path, seg, implicit_vr=False, little_endian=False, force_encoding=True)
    assert (voxels(read(path), "a") == lesions()).all()


@pytest.mark.parametrize("outer_too", [True, False])
@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian])
def test_sequences_of_undefined_length(path, outer_too, syntax):
    write_seg(path, mask_of(a=lesions(1), b=lesions(2)), "s")
    with edited(path) as seg:
        delimit(element for element in seg.iterall() if outer_too or element.tag not in seg)
        seg.file_meta.TransferSyntaxUID = syntax
    assert (voxels(read(path), "b") == lesions(2)).all()


def test_bits_across_many_chunks(path):
    grid = Grid((5, 1001, 1003), GRID.affine)
    array = np.zeros(grid.shape, bool)
    array[:, 100:900, 3:] = array[0, 0, 0] = array[-1, -1, -1] = True
    write_seg(path, mask_of(grid, a=array), "s")
    assert (voxels(read(path), "a", grid) == array).all()


@pytest.mark.parametrize("grid", [GRID, OBLIQUE, TILTED], ids=["straight", "oblique", "tilted"])
def test_alone_it_is_a_crop_with_the_stated_spacing(path, grid):
    write_seg(path, mask_of(grid, a=SPARSE), "s")
    mask = read(path)
    assert mask.grid.is_crop
    assert mask.grid.voxel_ml == pytest.approx(0.003)
    assert (voxels(mask, "a", grid) == SPARSE).all()


@pytest.mark.parametrize("slices", [[1, 3, 7], [4]])
def test_slice_thickness_stands_in_for_the_spacing(path, slices):
    write_seg(path, mask_of(a=lesions(slices=slices)), "s")
    without(path, "SpacingBetweenSlices")
    mask = read(path)
    assert mask.grid.voxel_ml == pytest.approx(0.003)
    assert mask.grid.flat_axis is None
    assert "slice thickness" in str(mask.notes[0])


def test_without_a_spacing_it_needs_the_series_or_the_other_mask(path, scan):
    write_seg(path, mask_of(OBLIQUE, a=SPARSE), "s")
    without(path, "SpacingBetweenSlices", "SliceThickness")
    with pytest.raises(InputError, match="--images"):
        read(path)
    for mask in (read(path, images=scan), read(path, other=OBLIQUE)):
        assert (mask.grid.shape, mask.grid.is_crop) == (SHAPE, False)
        assert (voxels(mask, "a", OBLIQUE) == SPARSE).all()


def test_the_series_overrules_a_wrong_spacing(path, scan):
    write_seg(path, mask_of(OBLIQUE, a=SPARSE), "s")
    with edited(path) as seg:
        seg.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].SpacingBetweenSlices = 4
    assert read(path, images=scan).grid.voxel_ml == pytest.approx(0.003)


@pytest.mark.parametrize("dropped", [(), ("SpacingBetweenSlices",)])
def test_a_finer_other_mask_does_not_thin_the_frames(path, dropped):
    write_seg(path, mask_of(a=lesions()), "s")
    without(path, *dropped)
    finer = Grid((18, 17, 21), GRID.affine @ np.diag([0.5, 1, 1, 1]))
    assert read(path, other=finer).grid.voxel_ml == pytest.approx(0.003)


def test_the_other_mask_may_be_flipped_turned_and_cropped(path):
    write_seg(path, mask_of(a=lesions()), "s")
    other = Grid((21, 10, 3), GRID.affine @ [[0, 0, -1, 4], [0, 1, 0, 2], [1, 0, 0, 0], [0, 0, 0, 1]])
    assert (voxels(read(path, other=other), "a") == lesions()).all()


def test_it_keeps_its_own_frame_of_reference_on_another_grid(path):
    write_seg(path, mask_of(a=lesions()), "s")
    mask = read(path, other=replace(GRID, frame_of_reference="1.2.3"))
    assert mask.grid.frame_of_reference == pydicom.dcmread(path).FrameOfReferenceUID


def test_frames_may_be_shifted_within_their_plane(path):
    array = np.zeros(SHAPE, bool)
    array[3:5, 5, 5] = True
    write_seg(path, mask_of(a=array), "s")
    with edited(path) as seg:
        seg.PerFrameFunctionalGroupsSequence[1].PlanePositionSequence[0].ImagePositionPatient[0] -= 3
    assert np.argwhere(voxels(read(path), "a")).tolist() == [[3, 5, 5], [4, 5, 8]]


def test_it_is_2d_only_if_its_source_is(path, tmp_path):
    flat = Grid((1, 17, 21), GRID.affine)
    write_seg(path, mask_of(flat, a=lesions()[3:4]), "s")
    assert read(path).grid.flat_axis is None
    assert read(path, images=save_scan(tmp_path / "images" / "scan", flat)).grid.flat_axis == 0


def test_a_file_that_is_not_in_the_syntax_that_it_declares(path):
    write_seg(path, mask_of(a=lesions()), "s")
    seg = pydicom.dcmread(path)
    seg.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    pydicom.dcmwrite(path, seg, implicit_vr=True, little_endian=True, force_encoding=True)
    assert (voxels(read(path), "a") == lesions()).all()
