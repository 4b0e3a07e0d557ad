"""Masks that lost part of their geometry are refused, and each remedy gives the right number."""

from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
from PIL import Image

import segeval
from segeval.core.alignment import align
from segeval.core.grid import Grid
from tests.support import boxes, oblique, save

s = np.s_
SHAPE = (28, 24, 10)
SPACING = (0.75, 0.875, 2.5)
ORIGIN = (-10.5, -9, -12.5)
# Boxes of 12 x 8 x 4 voxels, 2 apart. Their even corners survive halving.
REF, PRED = boxes(s[12:24, 12:20, 4:8], shape=SHAPE), boxes(s[14:26, 12:20, 4:8], shape=SHAPE)
RIGHT = pytest.approx((10 / 12, 384 * np.prod(SPACING) / 1000), rel=1e-5)


def affine(spacing=SPACING, origin=ORIGIN):
    return nib.affines.from_matvec(np.diag(np.array(spacing, float)), origin)


SCAN, ZERO = affine(), (0, 0, 0)


def resized(mask, shape):
    indices = (((np.arange(new) + 0.5) * old / new).astype(int) for old, new in zip(mask.shape, shape, strict=True))
    return mask[np.ix_(*indices)]


def with_forms(mask, sform, qform=None, pixdim=None):
    image = nib.Nifti1Image(mask, None)
    image.header.set_qform(qform, 0 if qform is None else 1)
    image.header.set_sform(sform, 2)
    if pixdim is not None:
        image.header.set_zooms(pixdim)
    return image


@pytest.fixture
def score(tmp_path):
    """Dice and the reference's mL, or the refusal. Each side is (array, affine), an image or a path."""

    def stored(role, side):
        if isinstance(side, tuple):
            return save(tmp_path / f"{role}.nii", *side)
        if isinstance(side, nib.Nifti1Image):
            nib.save(side, tmp_path / f"{role}.nii")
            return tmp_path / f"{role}.nii"
        return side

    def call(ref=(REF, SCAN), pred=(PRED, SCAN), **options):
        try:
            cases = segeval.evaluate(
                stored("ref", ref), stored("pred", pred), metrics="overlap,volume", **options
            ).cases
        except segeval.CohortError as error:
            return error.result.cases.note[0]
        return cases.dice[0], cases.ref_volume_ml[0]

    return call


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        (affine((0.75, -0.875, 2.5)), "direction was not copied"),
        (affine((1, 1, 1)), "spacing or direction was not copied"),
        (affine((0.75, 0.875, 1)), "spacing or direction was not copied"),
        (affine(SPACING[::-1]), "spacing or direction was not copied"),
        (affine(origin=ZERO), "placeholder"),
        (affine((-1, -1, 2.5), ZERO), "placeholder"),
        (oblique(affine(origin=ZERO)), "placeholder"),
        (affine(origin=(10.5, 9, -12.5)), "RAS and LPS"),
        (np.diag([-1, -1, 1, 1]) @ SCAN, "RAS and LPS"),
    ],
)
def test_a_header_that_was_partly_copied(score, header, cause):
    refusal = score(pred=(PRED, header))
    assert cause in refusal
    assert "--ignore-geometry" in refusal
    assert score(pred=(PRED, header), ignore_geometry=True) == RIGHT


def test_a_slight_tilt_that_was_lost(score):
    tilted = oblique(affine(origin=ZERO), (0, 0, 3))
    tilted[:3, 3] = ORIGIN
    assert "direction was not copied" in score(ref=(REF, tilted))
    assert score(ref=(REF, tilted), ignore_geometry=True) == RIGHT


@pytest.mark.parametrize("header", [SCAN, np.eye(4), affine(origin=ZERO)])
def test_a_transposed_array(score, header):
    for ignore_geometry in (False, True):
        refusal = score(pred=(PRED.T, header), ignore_geometry=ignore_geometry)
        assert "Transpose the array" in refusal
        assert "--ignore-geometry" not in refusal
    assert score(pred=(PRED.T.T, SCAN)) == RIGHT


@pytest.mark.parametrize("shape", [(14, 12, 5), (14, 12, 10), (56, 48, 20), (32, 32, 16), (40, 40, 10), (28, 24, 16)])
@pytest.mark.parametrize(("header", "remedy"), [(SCAN, "Resize it"), (np.eye(4), "Undo any resizing")])
def test_a_resized_array(score, shape, header, remedy):
    refusal = score(pred=(resized(PRED, shape), header))
    assert remedy in refusal
    assert "--ignore-geometry" not in refusal
    assert score(pred=(resized(resized(PRED, shape), SHAPE), SCAN)) == RIGHT


def test_a_reference_that_lost_its_spacing_is_not_trusted_by_index(score):
    for pred in ((PRED, SCAN), (resized(PRED, (32, 32, 16)), SCAN)):
        refusal = score((REF, np.eye(4)), pred)
        assert "Save the reference" in refusal
        assert "--ignore-geometry" not in refusal
    assert "Save the reference" in score(ref=(REF, affine(origin=ZERO)))
    assert score(ref=(REF, affine(origin=ZERO)), ignore_geometry=True) == RIGHT


def test_pictures_of_different_sizes(score, tmp_path):
    ref, pred = tmp_path / "ref.png", tmp_path / "pred.png"
    Image.fromarray(REF[..., 5]).save(ref)
    Image.fromarray(PRED[..., 5]).resize((64, 64), Image.NEAREST).save(pred)
    assert "Resize it to the reference's size" in score(ref, pred)
    Image.open(pred).resize((24, 28), Image.NEAREST).save(pred)
    assert score(ref, pred)[0] == pytest.approx(10 / 12)


SOUND = {
    "cropped at the far end": (SCAN, PRED[:26, :20, :8], SCAN),
    "padded at the far end": (SCAN, np.pad(PRED, ((0, 4), (0, 8), (0, 6))), SCAN),
    "a window of the same size": (SCAN, np.roll(PRED, -2, 0), affine(origin=(-9, -9, -12.5))),
    "rounded spacing": (SCAN, PRED, affine((0.7501, 0.88, 2.5))),
    "axes swapped": (SCAN, PRED.T, SCAN[:, [2, 1, 0, 3]]),
    "flipped about its centre": (
        affine(origin=(-10.125, -9, -12.5)),
        PRED[::-1],
        affine((-0.75, 0.875, 2.5), (10.125, -9, -12.5)),
    ),
    "finer, at the origin": (
        affine(origin=ZERO),
        PRED.repeat(2, 2),
        affine((0.75, 0.875, 1.25), ZERO),
    ),
}


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_header_is_scored(score, name):
    scan, *pred = SOUND[name]
    assert score((REF, scan), tuple(pred)) == RIGHT


def test_crops_of_a_scan_with_an_identity_affine_are_scored(score):
    crop = affine((1, 1, 1), (4, 4, 2))
    right = pytest.approx((10 / 12, 0.384))
    assert score((REF, np.eye(4)), (PRED[4:, 4:, 2:], crop)) == right
    assert score((REF[4:, 4:, 2:], crop), (PRED, np.eye(4))) == right


def test_a_bad_model_on_a_padded_grid_is_a_result(score):
    assert score(pred=(boxes(s[:3, :3, :3], shape=(32, 32, 16)), SCAN))[0] == 0


@pytest.mark.parametrize("qform", [affine((-0.75, -0.875, 2.5), ZERO), None])
def test_an_sform_with_steps_of_1_yields_to_pixdim(score, qform):
    assert score(*(with_forms(mask, np.diag([-1, -1, 1, 1]), qform, SPACING) for mask in (REF, PRED))) == RIGHT


def test_a_pixdim_of_1_yields_to_the_sform(score):
    assert score(ref=with_forms(REF, SCAN, np.eye(4))) == RIGHT


def test_pixdim_may_be_measured_across_tilted_slices(score):
    tilted = affine()
    tilted[1, 2] = 1
    assert score(*(with_forms(mask, tilted, pixdim=SPACING) for mask in (REF, PRED))) == RIGHT


@pytest.mark.parametrize(("sform", "qform"), [(SCAN, affine((2, 2, 3))), (affine((2, 2, 3)), SCAN)])
def test_spacing_chooses_between_two_voxel_sizes(score, sform, qform):
    sides = [with_forms(mask, sform, qform) for mask in (REF, PRED)]
    assert "two voxel sizes" in score(*sides)
    assert score(*sides, spacing=SPACING) == RIGHT


def test_the_other_mask_chooses_between_two_positions(score):
    shifted = affine(origin=(-7.5, -9, -12.5))
    ref = with_forms(REF, SCAN, shifted)
    assert score(ref, (PRED, SCAN)) == RIGHT
    assert score(ref, (PRED, shifted)) == RIGHT
    crop = (PRED[8:], affine(origin=(-4.5, -9, -12.5)))
    assert "both its sform and its qform" in score(ref, crop)
    assert score(with_forms(REF, SCAN, SCAN), crop) == RIGHT


def test_spacing_corrects_identity_headers(score):
    assert score((REF, np.eye(4)), (PRED, np.diag([-1, -1, 1, 1])), spacing=SPACING) == RIGHT
    assert score(ref=(REF, np.eye(4)), spacing=SPACING) == RIGHT


def test_spacing_is_never_ignored(score):
    assert "Drop --spacing" in score(spacing=(1, 1, 3))
    assert score() == RIGHT
    assert score(spacing=SPACING) == RIGHT


ORGAN = boxes(s[30:90, 34:86, 2:14], shape=(120, 120, 16))


@pytest.mark.parametrize(
    ("pred", "remedy"),
    [
        (resized(ORGAN, (128, 128, 16)), "Resize it"),
        (resized(ORGAN, (112, 112, 16)), "Resize it"),
        (resized(ORGAN, (120, 120, 24)), "Resize it"),
        (np.pad(ORGAN, ((4, 4), (4, 4), (0, 0))), "Undo the cropping or padding"),
    ],
)
def test_a_large_organ_that_was_slightly_resized(score, pred, remedy):
    assert remedy in score((ORGAN, SCAN), (pred, SCAN))


def test_padding_to_twice_the_size_is_scored(score):
    padded = np.pad(PRED, ((0, 28), (0, 24), (0, 0)))
    assert score(pred=(padded, SCAN)) == RIGHT
    assert score((0 * REF, SCAN), (padded, SCAN))[1] == 0


def test_a_resized_array_with_only_the_origin_copied(score):
    assert "spacing was not set" in score(pred=(PRED[::2, ::2, ::2], affine((1, 1, 1))))
    half_mm = affine((0.5, 0.5, 1))
    sound = np.pad(REF[::2, ::2], ((0, 9), (0, 5), (0, 3)))  # truly of 1 mm, and padded
    assert score((REF, half_mm), (sound, affine((1, 1, 1))))[0] > 0.8


def test_a_transposed_cube_is_not_compared_by_index(score):
    ref, pred = (np.pad(mask, ((0, 0), (0, 4), (0, 18))) for mask in (REF, PRED))
    assert "Transpose the array" in score((ref, SCAN), (pred.T, np.eye(4)), ignore_geometry=True)
    assert score((ref, SCAN), (pred, np.eye(4)), ignore_geometry=True) == RIGHT


def test_a_crop_of_whole_slices_still_shows_lost_geometry():
    crop = replace(Grid.from_xyz((28, 24, 4), affine(origin=(-10.5, -9, -2.5))), is_crop=True)
    assert align(Grid.from_xyz(SHAPE, SCAN), crop, "pred", "ref").kind == "reindexed"
    for header, cause in ((affine((1, 1, 1)), "spacing"), (np.diag([-1, -1, 1, 1]) @ SCAN, "RAS and LPS")):
        with pytest.raises(segeval.SegevalError, match=cause):
            align(Grid.from_xyz(SHAPE, header), crop, "pred", "ref")
