import copy
from dataclasses import replace

import numpy as np
import pytest
from pydicom import config, uid

from segeval.core.grid import Grid
from segeval.errors import InputError
from segeval.io.dicom.synthetic import write_rtstruct
from tests.dicom_support import GRID, OBLIQUE, SHAPE, TILTED, edited, lesions, mask_of, read, save_scan, voxels
from tests.support import boxes

BLOCK = boxes(np.s_[2:7, 3:9, 4:12], shape=SHAPE).astype(bool)  # 240 voxels of 3 mm³


@pytest.fixture
def path(tmp_path):
    write_rtstruct(tmp_path / "case" / "rs.dcm", mask_of(a=BLOCK), "s")
    return tmp_path / "case" / "rs.dcm"


def contours_of(rtstruct):
    return rtstruct.ROIContourSequence[0].ContourSequence


def move(contour, offset_mm):
    contour.ContourData = (np.reshape(contour.ContourData, (-1, 3)) + offset_mm).ravel().tolist()


def volume_ml(mask):
    return mask.structures["a"].voxels * mask.grid.voxel_ml


@pytest.mark.parametrize("grid", [GRID, OBLIQUE, TILTED], ids=["straight", "oblique", "tilted"])
def test_holes_overlaps_and_empty_structures_on_the_series_or_the_other_mask(path, grid):
    arrays = {"shell": BLOCK & ~boxes(np.s_[3:6, 4:8, 6:9], shape=SHAPE).astype(bool), "Läsion": lesions()}
    arrays["none"] = np.zeros(SHAPE, bool)
    write_rtstruct(path, mask_of(grid, **arrays), "s")
    on_other = read(path, other=grid)
    save_scan(path.parent / "scan", grid)
    for mask in (on_other, read(path)):
        assert list(mask.structures) == list(arrays)
        assert all((voxels(mask, name, grid) == array).all() for name, array in arrays.items())


def test_interpolated_contours_are_closed_ones(path):
    with edited(path) as rtstruct, config.disable_value_validation():
        contours_of(rtstruct)[2].add_new("ContourGeometricType", "CS", "INTERPOLATED_PLANAR")
    assert (voxels(read(path, other=GRID), "a") == BLOCK).all()


def test_without_any_grid_the_error_names_images(path):
    for other in (None, replace(GRID, positioned=False)):
        with pytest.raises(InputError, match="--images DIR"):
            read(path, other=other)


def test_the_series_comes_before_the_other_mask(path):
    save_scan(path.parent)
    assert read(path, other=OBLIQUE).grid.affine == pytest.approx(GRID.affine)


def test_a_series_with_a_lost_slice_is_refused(path):
    (save_scan(path.parent) / "0004.dcm").unlink()
    with pytest.raises(InputError, match="1 slice of the series is missing"):
        read(path)


def test_a_series_of_which_every_second_slice_is_lost_is_refused(path):
    for file in sorted(save_scan(path.parent / "scan").iterdir())[1::2]:
        file.unlink()
    with pytest.raises(InputError, match="it lists 9, and 5 were found"):
        read(path)


def test_contours_beyond_the_series_ends_are_kept(path):
    for file in sorted(save_scan(path.parent / "scan").iterdir())[:4]:
        file.unlink()
    assert (voxels(read(path), "a") == BLOCK).all()


def test_the_other_mask_may_be_flipped_turned_and_cropped(path):
    other = Grid((6, 4, 3), GRID.affine @ [[0, 0, -1, 4], [0, 1, 0, 2], [1, 0, 0, 0], [0, 0, 0, 1]])
    assert (voxels(read(path, other=other), "a") == BLOCK).all()


@pytest.mark.parametrize(("step", "shift"), [(0.5, 0), (0.5, 0.25), (0.4, 0.1), (0.85, 0), (1.5, 0), (3, 1)])
def test_thinner_or_thicker_slices_in_the_other_mask_change_no_volume(path, step, shift):
    affine = GRID.affine @ [[step, 0, 0, shift], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
    assert volume_ml(read(path, other=Grid((round(9 / step), 17, 21), affine))) == pytest.approx(0.72)


def test_two_planes_in_one_slice_do_not_cancel(path):
    with edited(path) as rtstruct:
        contours_of(rtstruct).append(copy.deepcopy(contours_of(rtstruct)[0]))
        move(contours_of(rtstruct)[-1], [1, 0, 0.6])
    mask = read(path, other=GRID)
    assert (voxels(mask, "a") == BLOCK).all()
    assert "contours between slices were moved to the nearest slice (a)" in map(str, mask.notes)


def test_a_contour_that_is_stored_twice_is_no_hole(path):
    with edited(path) as rtstruct:
        contours_of(rtstruct).append(contours_of(rtstruct)[0])
    assert (voxels(read(path, other=GRID), "a") == BLOCK).all()


def test_names_follow_the_numbers_and_not_the_order(path):
    write_rtstruct(path, mask_of(a=BLOCK, b=lesions(1, slice(0, 3)), c=lesions(2, slice(3, 6))), "s")
    with edited(path) as rtstruct:
        rtstruct.ROIContourSequence = rtstruct.ROIContourSequence[::-1]
        rtstruct.StructureSetROISequence[2].ROIName = "b"
    mask = read(path, other=GRID)
    assert (voxels(mask, "a") == BLOCK).all()
    assert (voxels(mask, "b") == lesions(1, slice(0, 3)) | lesions(2, slice(3, 6))).all()


def test_points_are_no_structure(path):
    write_rtstruct(path, mask_of(isocentre=BLOCK, a=BLOCK), "s")
    with edited(path) as rtstruct:
        for contour in contours_of(rtstruct):
            contour.ContourGeometricType = "POINT"
    mask = read(path, other=GRID)
    assert list(mask.structures) == ["a"]
    assert "points and open contours were ignored (isocentre)" in map(str, mask.notes)


def test_a_file_of_empty_structures_is_a_lesion_free_mask(path):
    write_rtstruct(path, mask_of(a=np.zeros(SHAPE, bool)), "s")
    assert read(path, other=GRID).structures["a"].voxels == 0


def test_slanted_contours_are_refused(path):
    with pytest.raises(InputError, match="not parallel"):
        read(path, other=OBLIQUE)


def test_contours_far_from_the_other_mask_are_refused(path):
    with pytest.raises(InputError, match="do not overlap"):
        read(path, other=Grid(SHAPE, GRID.affine + np.outer([500, 0, 0, 0], [0, 0, 0, 1])))


@pytest.mark.filterwarnings("ignore:The value for the data element")
def test_a_contour_too_long_for_explicit_vr(path):
    angles = np.linspace(0, 2 * np.pi, 4000, endpoint=False)
    circle = np.column_stack((1 + 5.2 * np.cos(angles), -19 + 5.2 * np.sin(angles), np.full(4000, 34)))
    with edited(path) as rtstruct:
        del contours_of(rtstruct)[1:]
        contours_of(rtstruct)[0].ContourData = circle.round(6).ravel().tolist()
        rtstruct.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    assert b"\x06\x30\x50\x00UN" in path.read_bytes()
    rows, columns = np.indices(SHAPE[1:])
    assert (voxels(read(path, other=GRID), "a")[2] == (np.hypot(1.5 * (rows - 8), columns - 10) < 5.2)).all()


@pytest.mark.peers
def test_what_rt_utils_wrote_comes_back(tmp_path):
    from rt_utils import RTStructBuilder

    grid = Grid.from_xyz((40, 40, 3), np.diag([-0.8, -0.8, 2.5, 1]))
    radii = np.hypot(*(np.indices(grid.shape)[1:] - np.reshape([18, 21], (2, 1, 1, 1))))
    ring = (radii <= 14) & (radii > 5)
    rtstruct = RTStructBuilder.create_new(str(save_scan(tmp_path / "scan", grid)))
    rtstruct.add_roi(mask=ring.transpose(1, 2, 0), name="ring", approximate_contours=False)
    rtstruct.save(str(tmp_path / "rs.dcm"))
    mask = read(tmp_path / "rs.dcm")
    assert (mask.structures["ring"].to_array(mask.grid.box) == ring).all()
