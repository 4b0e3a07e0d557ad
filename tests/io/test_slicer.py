import numpy as np
import pytest

from segeval.errors import InputError
from tests.io.masks_on_disk import OBLIQUE, SHAPE, arrays, edit, nrrd_geometry, probe, read, save_nrrd, vectors
from tests.support import boxes, read_csv, save

LIVER = boxes(np.s_[2:9, 3:8, 1:5], shape=SHAPE)
SPLEEN = boxes(np.s_[10:12, 3:6, 2:6], shape=SHAPE)
LESION = boxes(np.s_[4:6, 4:6, 2:4], shape=SHAPE)  # inside the liver
CROP, CORNER = np.s_[2:12, 3:8, 1:6], (2, 3, 1)
CROP_AFFINE = OBLIQUE @ np.block([[np.eye(3), np.array(CORNER)[:, None]], [0, 0, 0, 1]])


def segment(number, name, layer=None, value=None):
    keys = {"ID": f"Segment_{number}", "Name": name, "Layer": layer, "LabelValue": value}
    return [f"Segment{number}_{key}:={text}" for key, text in keys.items() if text is not None]


def source_image(shape, affine=OBLIQUE):
    numbers = [*affine.ravel(), *(end for size in shape for end in (0, size - 1))]
    return f"Segmentation_ConversionParameters:=Reference image geometry|{';'.join(map(str, numbers))};|Text.&"


def layered(path, *more):
    lines = [*nrrd_geometry(before="none "), "kinds: list domain domain domain", *segment(0, "Liver", 0, 1)]
    lines += [*segment(1, "Läsion: 1", 1, 1), *segment(2, "Spleen", 0, 2), *segment(3, "Kidney", 1, 2), *more]
    return save_nrrd(path, np.stack([LIVER + 2 * SPLEEN, LESION]), lines)


def assert_segments(mask, expected):
    assert list(mask.structures) == list(expected)
    for name, array in arrays(mask).items():
        np.testing.assert_array_equal(array, expected[name])


def test_layers_keep_overlapping_and_empty_segments(tmp_path):
    mask = read(layered(tmp_path / "a.seg.nrrd"))
    assert_segments(mask, {"Liver": LIVER, "Läsion: 1": LESION, "Spleen": SPLEEN, "Kidney": 0 * LIVER})


def test_segments_that_share_a_name_are_one_and_unclaimed_values_are_kept(tmp_path):
    lines = [*nrrd_geometry(), *segment(0, "organ", 0, 1), *segment(1, "organ", 0, 2)]
    mask = read(save_nrrd(tmp_path / "a.nrrd", LIVER + 2 * SPLEEN + 4 * LESION, lines))
    assert_segments(mask, {"organ": LIVER - LESION + SPLEEN, "5": LESION})
    assert "belong to no segment" in str(mask.notes[0])


def cropped_forms():
    layers, names = np.stack([LIVER[CROP], 255 * SPLEEN[CROP]]), [*segment(0, "liver"), *segment(1, "spleen")]
    extent = "Segmentation_Extent:=2 11 3 7 1 5"
    steps = vectors(*np.block([[OBLIQUE[:3, :3].T, np.zeros((3, 1))], [0, 0, 0, 1]]))
    four_axes = ["space dimension: 4", f"space directions: {steps}", f"space origin: {vectors([*OBLIQUE[:3, 3], 0])}"]
    return {
        "placed": (
            layers,
            [*nrrd_geometry(CROP_AFFINE, "none "), *names, "Segmentation_ReferenceImageExtentOffset:=2 3 1"],
        ),
        "extent": (layers, [*nrrd_geometry(before="none "), *names, extent]),
        "four spatial axes": (np.moveaxis(layers, 0, -1), [*four_axes, *names, extent]),
    }


@pytest.mark.parametrize("form", cropped_forms())
def test_a_crop_lies_where_it_was_drawn(tmp_path, cli, form):
    pred = save_nrrd(tmp_path / "a.seg.nrrd", *cropped_forms()[form])
    ref = save(tmp_path / "a.nii.gz", LIVER + 2 * SPLEEN, OBLIQUE)
    labels = ("--label", "liver=1:Liver", "--label", "spleen=2:spleen")
    assert cli("evaluate", "-r", ref, "-p", pred, "-o", tmp_path / "out", *labels).status == 0
    assert [(row["dice"], row["alignment"]) for row in read_csv(tmp_path / "out/cases.csv")] == [("1", "reindexed")] * 2
    assert probe(pred).is_crop


def test_a_file_that_stores_the_whole_image_is_no_crop(tmp_path):
    assert not read(layered(tmp_path / "a.seg.nrrd", source_image(SHAPE))).grid.is_crop
    assert read(layered(tmp_path / "b.seg.nrrd", source_image((50, 50, 50)))).grid.is_crop


@pytest.mark.parametrize(("slices", "flat_axis"), [(1, 0), (9, None)])
def test_one_slice_is_2d_only_if_its_image_is(tmp_path, slices, flat_axis):
    affine = OBLIQUE @ np.block([[np.eye(3), np.array([[2], [3], [0]])], [0, 0, 0, 1]])
    lines = [*nrrd_geometry(affine), *segment(0, "liver", 0, 1), source_image((13, 11, slices))]
    mask = read(save_nrrd(tmp_path / "a.seg.nrrd", LIVER[2:9, 3:8, 1:2], lines))
    assert mask.grid.flat_axis == flat_axis
    first_voxel = mask.grid.to_ras_mm(mask.structures["liver"].first_indices[:, :1])
    np.testing.assert_allclose(first_voxel[:, 0], affine[:3, 3])


def test_an_empty_segmentation_takes_the_other_masks_grid(tmp_path, cli):
    lines = [*nrrd_geometry(np.eye(4)), *segment(0, "liver", 0, 1)]
    ref = save_nrrd(tmp_path / "a.seg.nrrd", np.zeros((1, 1, 1), np.uint8), lines)
    assert cli("evaluate", "-r", ref, "-p", save(tmp_path / "a.nii", LIVER), "-o", tmp_path / "out").status == 0
    (row,) = read_csv(tmp_path / "out/cases.csv")
    assert (row["label"], row["lesioned"], row["alignment"], row["fp"]) == ("liver", "0", "same", "140")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b"Segment1_Layer:=1", b"Segment1_Layer:=2", "lies in layer 2"),
        (b"Segment0_ID", b"Segmentation_SourceRepresentation:=Fractional labelmap\nSegment0_ID", "fractional"),
    ],
)
def test_refusals(tmp_path, old, new, cause):
    with pytest.raises(InputError, match=cause):
        read(edit(layered(tmp_path / "a.seg.nrrd"), old, new))
