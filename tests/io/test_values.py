"""How stored values become structures. Each remedy is followed, and must give the counts of the true masks."""

import io
import re

import nibabel as nib
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import segeval
from segeval.io.values import GradedValues
from tests.io.masks_on_disk import arrays, label_map, read
from tests.support import AFFINE, SHAPE, blobs, boxes, save, save_cohort

CUBE = boxes(np.s_[4:12, 4:12, 3:8])
LABELS = CUBE + boxes(np.s_[6:10, 6:10, 4:7]) + boxes(np.s_[14:17, 3:6, 2:9], value=3)
DISC = np.hypot(*(np.indices((64, 80)) - np.array([30.3, 37.6])[:, None, None])) < 19
ONE_HOT = np.eye(4, dtype=np.float32)[LABELS]
SOFTMAX = 0.6 * ONE_HOT + 0.1


def advice(error):
    """The first threshold that a remedy names, as a keyword argument."""
    name, value = re.search(r"((?:ref[-_])?threshold)[ =](-?\d+(?:\.\d+)?)", error.remedy).groups()
    return {name.replace("-", "_"): float(value)}


def refusal(function, *arguments, **options):
    with pytest.raises(segeval.SegevalError) as caught:
        function(*arguments, **options)
    return caught.value


def counts(scores):
    return scores["tp"], scores["fp"], scores["fn"]


def as_jpeg(image, quality):
    Image.fromarray(image.astype(np.uint8)).save(file := io.BytesIO(), "JPEG", quality=quality)
    return np.asarray(Image.open(file))


def resized(size, method):
    return np.asarray(Image.fromarray(DISC.astype(np.uint8) * 255).resize(size, method))


@pytest.mark.parametrize("where", [LABELS == 0, boxes(np.s_[:, :, -2:]) > 0], ids=["for zero", "around"])
def test_nan_is_background_beside_labels(tmp_path, where):
    assert (label_map(read(save(tmp_path / "a.nii", np.where(where, np.nan, LABELS)))) == LABELS).all()


def test_an_island_of_nan_is_refused_and_a_threshold_is_offered_only_for_one_label():
    island = boxes(np.s_[14:16, 12:14, 4:6]) > 0
    error = refusal(segeval.score, CUBE, pred := np.where(island, np.nan, CUBE))
    assert counts(segeval.score(CUBE, pred, **advice(error))) == (320, 0, 0)
    assert refusal(segeval.score, LABELS, np.where(island, np.nan, LABELS)).remedy.endswith("save them as 0")


def rescaled(path, labels, dtype):
    nib.save(nib.Nifti1Image(labels.astype(float), AFFINE, dtype=dtype), path)
    assert nib.load(path).dataobj.slope != 1
    return path


@pytest.mark.parametrize(("top", "dtype"), [(20, "u1"), (117, "u1"), (254, "u1"), (41, "i1"), (14175, "i2")])
def test_labels_that_nibabel_rescaled_are_restored(tmp_path, top, dtype):
    labels = np.array([0, 2, 11, top])[LABELS]
    assert (label_map(read(rescaled(tmp_path / "a.nii", labels, dtype))) == labels).all()


def test_rescaling_hides_neither_lost_labels_nor_probabilities(tmp_path):
    labels = np.array([0, 17, 1001, 2035])[LABELS]
    assert "16 bits" in refusal(read, rescaled(tmp_path / "a.nii", labels, "u1")).remedy
    assert (label_map(read(save(tmp_path / "a.nii", labels.astype("i2")))) == labels).all()
    assert isinstance(refusal(read, rescaled(tmp_path / "b.nii", SOFTMAX[..., 1], "u1")), GradedValues)


def test_faint_values_are_not_rounded_to_an_empty_mask():
    remedy = refusal(segeval.score, CUBE, CUBE / 255).remedy
    assert "probability map, pass threshold=0.5." in remedy
    assert "scaled down, pass threshold=0." in remedy
    assert counts(segeval.score(CUBE, CUBE / 255, threshold=0)) == (320, 0, 0)
    assert counts(segeval.score(CUBE, CUBE / 255, threshold=0.5)) == (0, 0, 320)


SHADED = {
    **{f"jpeg {quality}": as_jpeg(DISC * 255, quality) for quality in (30, 75, 95, 100)},
    "jpeg of greys": as_jpeg(DISC * 128 + ndimage.binary_erosion(DISC, iterations=8) * 127, 90),
    "averaged": resized((40, 32), Image.Resampling.BOX),
    "bilinear": resized((200, 160), Image.Resampling.BILINEAR),
    "lanczos": resized((100, 90), Image.Resampling.LANCZOS),
    "blurred": ndimage.gaussian_filter(DISC * 255.0, 1).round().astype(np.uint8),
    "blurred volume": ndimage.gaussian_filter(CUBE * 255.0, 0.7).round().astype(np.int16),
    "barely blurred": ndimage.gaussian_filter(CUBE * 255.0, 0.4).round().astype(np.uint8),
    "resampled across slices": ndimage.zoom(CUBE * 255, (2, 1, 1), order=1),
    "resampled across rows": ndimage.zoom(CUBE * 255, (1, 3, 1), order=1),
    "resampled across columns": ndimage.zoom(CUBE * 255, (1, 1, 2), order=1),
    "enlarged map": np.kron(ndimage.gaussian_filter(DISC * 255.0, 3).round(), np.ones((3, 3))),
}


@pytest.mark.parametrize("name", SHADED)
def test_shades_are_refused_until_a_threshold_of_their_scale_is_given(name):
    shaded, true = SHADED[name], SHADED[name] > 127
    for options in ({}, {"binary": True}, {"threshold": 0.5}):
        error = refusal(segeval.score, true, shaded, **options)
        assert isinstance(error, GradedValues)
        assert counts(segeval.score(true, shaded, **options | advice(error))) == (true.sum(), 0, 0)
    assert advice(refusal(segeval.score, shaded, true)) == {"ref_threshold": 127}


RINGS = sum(ndimage.binary_erosion(DISC, iterations=depth) * 1 for depth in (1, 4, 7, 10, 13))
SOUND = {
    "thin rim": DISC * 128 + ndimage.binary_erosion(DISC) * 127,
    "grey rings": RINGS * 51,
    "ignored rim": np.where(DISC & (RINGS == 0), 255, RINGS),
    "tiles": np.kron(np.arange(80).reshape(8, 10), np.ones((4, 4), int)),
    "specks": ndimage.label(np.random.default_rng(0).random((64, 64)) < 0.08)[0],
    "lines": np.kron(np.arange(40), np.array([[0, 1, 0]] * 20)),
}


@pytest.mark.parametrize("name", SOUND)
def test_thin_or_many_labels_are_no_shades(tmp_path, name):
    labels = SOUND[name].astype(np.int16)[..., None]
    path = save(tmp_path / "a.nii", labels)
    assert (label_map(read(path)) == labels).all()
    assert (label_map(read(path, threshold=0.5)) == (labels > 0)).all()


@pytest.mark.parametrize(
    ("pred", "threshold"),
    [
        (CUBE * 0.9, 50),
        (CUBE * 0.9, 1),
        (CUBE * 1.0, 127),
        (CUBE, 127),
        (CUBE * 255, 255),
        (CUBE * 0.8 + 0.1, 0),
        (CUBE * 0.9, -0.5),
        (CUBE * 230.5 + 3, 0.5),
        (CUBE + 1, 0.5),
    ],
)
def test_a_threshold_of_another_scale_is_refused(pred, threshold):
    error = refusal(segeval.score, CUBE, pred, threshold=threshold)
    assert counts(segeval.score(CUBE, pred, **advice(error))) == (320, 0, 0)


@pytest.mark.parametrize(
    ("pred", "threshold", "found"),
    [
        (CUBE * 0.0, 0.5, 0),
        (CUBE * 0, 127, 0),
        (CUBE * 0.2, 0.5, 0),
        (CUBE * 40, 127, 0),
        (CUBE - 5.0, 0, 0),
        (CUBE * 255, 0.5, 320),
        (CUBE * 0.3 + 0.6, 0.5, CUBE.size),
        (CUBE + 2.5, 0, CUBE.size),
    ],
)
def test_an_unsure_or_too_sure_map_is_a_result(pred, threshold, found):
    assert sum(counts(segeval.score(CUBE, pred, threshold=threshold))[:2]) == found


def test_bytes_that_reach_only_one_are_a_map_among_maps_and_a_mask_among_masks(tmp_path):
    maps = save_cohort(tmp_path / "maps", {"a": (CUBE, CUBE * 200 + 9), "b": (0 * CUBE, CUBE)})
    assert list(segeval.evaluate(*maps, threshold=127).cases.fp) == [0, 0]
    masks = save_cohort(tmp_path / "masks", {"a": (CUBE, CUBE * 255), "b": (CUBE, CUBE)})
    assert "--threshold 0.5" in refusal(segeval.evaluate, *masks, threshold=127).result.cases.note[1]
    assert list(segeval.evaluate(*masks, threshold=0.5).cases.dice) == [1, 1]


def test_a_soft_prediction_does_not_excuse_masks_of_0_and_1(tmp_path):
    cases = {"a": (CUBE, CUBE * 200 + 9), "b": (CUBE, CUBE)}
    error = refusal(segeval.evaluate, *save_cohort(tmp_path / "mixed", cases), threshold=127)
    assert "as 0 and 255" in error.result.cases.note[1]
    cases["b"] = (CUBE, CUBE * 255)
    assert list(segeval.evaluate(*save_cohort(tmp_path / "fixed", cases), threshold=127).cases.dice) == [1, 1]


def test_palettes_that_number_the_same_colours_differently_are_refused(tmp_path):
    labels, colours = np.minimum(RINGS, 2), np.array([[0, 0, 0], [255, 0, 0], [0, 255, 0]], np.uint8)
    for name, order in (("ref", [0, 1, 2]), ("pred", [0, 2, 1])):
        image = Image.fromarray(np.array(order, np.uint8)[labels])
        image.putpalette(colours[order].tobytes())
        image.save(tmp_path / f"{name}.png")
    ref, pred = tmp_path / "ref.png", tmp_path / "pred.png"
    assert "palette" in refusal(segeval.evaluate, ref, pred).result.cases.note[0]
    assert list(segeval.evaluate(ref, pred, binary=True).cases.dice) == [1]
    assert list(segeval.evaluate(ref, ref).cases.dice) == [1, 1]


@pytest.mark.parametrize(
    "pred",
    [SHADED["blurred volume"], np.random.default_rng(0).integers(0, 256, SHAPE, np.uint8), CUBE / 255, SOFTMAX],
    ids=["soft", "noisy", "faint", "softmax"],
)
def test_no_rule_for_missing_predictions_forgives_a_forgotten_threshold(cli, tmp_path, pred):
    ref, pred = save_cohort(tmp_path, {"a": (CUBE, pred), "b": (CUBE, CUBE)})
    outcome = cli("evaluate", "-r", ref, "-p", pred, "-o", tmp_path / "out", "--missing", "worst", "-j", 1)
    assert (outcome.status, "--threshold" in outcome.stderr) == (1, True)


@pytest.mark.parametrize("channels", [SOFTMAX, ONE_HOT, ONE_HOT[..., 1:]], ids=["softmax", "one-hot", "no background"])
def test_channels_take_a_threshold(tmp_path, channels):
    assert (label_map(read(save(tmp_path / "a.nii.gz", channels), threshold=0.5)) == LABELS).all()


def test_two_softmax_channels_are_scored_as_their_remedy_says(tmp_path):
    path = save(tmp_path / "a.nii", np.stack([0.9 - 0.7 * CUBE, 0.1 + 0.7 * CUBE], -1))
    cases = segeval.evaluate(
        save(tmp_path / "b.nii", CUBE), path, metrics="overlap,soft", **advice(refusal(read, path))
    ).cases
    assert cases.dice[0] == 1
    assert cases.soft_dice[0] == pytest.approx(2 * 0.8 * 320 / (320 + 0.7 * 320 + 0.1 * CUBE.size))


def test_binary_sums_the_foreground_channels_of_a_softmax(tmp_path):
    path = save(tmp_path / "a.nii", np.where(CUBE[..., None], [0.2, 0.4, 0.4], [0.8, 0.1, 0.1]))
    assert (arrays(read(path, threshold=0.5, binary=True))["1"] == CUBE).all()


@pytest.mark.parametrize("channels", [SOFTMAX[..., 1:], np.log(SOFTMAX)], ids=["sigmoids", "logits"])
def test_channels_without_a_known_background_are_refused(tmp_path, channels):
    assert "each structure" in refusal(read, save(tmp_path / "a.nii", channels), threshold=0.5).remedy


@pytest.mark.parametrize("threshold", [None, 0.5])
@pytest.mark.parametrize(
    "array", [CUBE[None], boxes(np.s_[3:6, 3:6, 0])[None], CUBE[None, None], np.moveaxis(SOFTMAX, -1, 0)]
)
def test_a_leading_axis_is_named(tmp_path, array, threshold):
    assert "first axis" in refusal(read, save(tmp_path / "a.nii", array), threshold=threshold).cause


@pytest.mark.parametrize("axis", [0, 2])
@pytest.mark.parametrize("threshold", [None, 0.5])
def test_2d_channels_are_no_volume(axis, threshold):
    ref, pred = (boxes(place, shape=(30, 30)) for place in (np.s_[2:5, 2:5], np.s_[20:23, 20:23]))
    ref, pred = (np.stack([1 - mask, mask], axis) for mask in (ref, pred))
    pred = pred * 0.8 + 0.1 if threshold else pred
    assert "argmax" in refusal(segeval.score, ref, pred, threshold=threshold).remedy
    assert "argmax" in refusal(segeval.score, ref * 0, pred, threshold=threshold).remedy
    assert counts(segeval.score(ref.argmax(axis), pred.argmax(axis))) == (0, 9, 9)


def test_a_thin_volume_is_no_stack_of_channels():
    half = boxes(np.s_[:15], shape=(30, 30, 2))
    assert counts(segeval.score(half, half)) == (900, 0, 0)
    assert segeval.score(thin := blobs(0, (30, 30, 3)), thin * 0.9, threshold=0.5)["dice"] == 1


def logits(peak):
    return np.where(CUBE, peak, -9).astype(np.float32)


def shifted(millimetres):
    return AFFINE + np.outer([millimetres, 0, 0, 0], [0, 0, 0, 1])


@pytest.mark.parametrize("threshold", [0, -2.5])
@pytest.mark.parametrize("way", ["same", "resampled", "roi", "nan"])
def test_negative_peaks_of_logits_rank_the_images(tmp_path, threshold, way):
    peaks = {"a": 2.25, "b": -1.25, "c": -2.25, "d": -3.25, "e": -4.25}
    for name, peak in peaks.items():
        save(tmp_path / "ref" / f"{name}.nii", CUBE * np.uint8(peak > -3))
        save(tmp_path / "roi" / f"{name}.nii", boxes(np.s_[2:15]))
        pred = np.where(boxes(np.s_[:2]), np.nan, logits(peak)) if way == "nan" else logits(peak)
        save(tmp_path / "pred" / f"{name}.nii", pred, shifted(0.2 if way in ("resampled", "roi") else 0))
    roi = tmp_path / "roi" if way == "roi" else None
    result = segeval.evaluate(tmp_path / "ref", tmp_path / "pred", threshold=threshold, roi=roi)
    assert set(result.cases.alignment) == {"resampled" if way in ("resampled", "roi") else "same"}
    assert list(result.roc.threshold.dropna()) == list(peaks.values())
    assert list(result.cases.fp) == [0] * 5
    assert list(result.cases.tp > 0) == [peak > threshold for peak in peaks.values()]


@pytest.mark.parametrize("pred", [logits(3.5), CUBE.astype(np.int16) - 1024], ids=["logits", "labels"])
def test_the_space_around_signed_values_is_background(tmp_path, pred):
    fine = np.kron(CUBE, np.ones((2, 1, 1), np.uint8))
    ref = save(tmp_path / "a.nii", fine, shifted(-0.25) @ np.diag([0.5, 1, 1, 1]))
    threshold = -2.75 if pred.dtype.kind == "f" else -1024  # half way up an edge of logits
    cases = segeval.evaluate(ref, save(tmp_path / "b.nii", pred[:14]), threshold=threshold).cases
    assert (cases.alignment[0], cases.dice[0]) == ("resampled", 1)


def test_slices_of_logits_keep_their_negative_peaks(tmp_path):
    folders = save_cohort(tmp_path, {"a": (CUBE, logits(-1.5)[:, :, :10])})
    roc = segeval.evaluate(*folders, threshold=0, slices="axial").roc.dropna()
    assert roc[["threshold", "sensitivity", "specificity"]].to_numpy().tolist() == [[-1.5, 1, 1], [-9, 1, 0]]


def test_a_background_channel_with_gaps_is_not_taken_for_label_1(tmp_path):
    channels = ONE_HOT * (1 - boxes(np.s_[15:17, 12:14, 3:5]))[..., None]
    assert "looks like the background" in refusal(read, save(tmp_path / "a.nii", channels)).cause
    assert (label_map(read(save(tmp_path / "a.nii", channels.argmax(-1).astype("u1")))) == LABELS).all()


def test_many_labels_under_a_threshold_do_not_swell_when_resampled(tmp_path):
    atlas = save(tmp_path / "a.nii", CUBE * np.arange(40, 40 + 18 * 12, dtype=np.int16).reshape(18, 12))
    cases = segeval.evaluate(save(tmp_path / "b.nii", CUBE, shifted(0.2)), atlas, threshold=0.5).cases
    assert (cases.alignment[0], cases.dice[0]) == ("resampled", 1)


CUBIC = ndimage.shift(CUBE * 1.0, (0.3, 0, 0), order=3)
SOFT = ndimage.gaussian_filter(DISC * 1.0, 2)


@pytest.mark.parametrize(
    ("pred", "full", "threshold"),
    [
        (CUBIC * 255, 255, 0.5),
        (CUBIC, 1, 127),
        ((SOFT * 65535).astype(np.uint16), 65535, 127),
        ((SOFT * 65535).astype(np.uint16), 65535, None),
        ((SOFT * 100).astype(np.uint8), 100, None),
    ],
)
def test_the_advised_threshold_is_half_of_the_file_s_scale(pred, full, threshold):
    true = pred > full / 2
    error = refusal(segeval.score, true, pred, threshold=threshold)
    assert counts(segeval.score(true, pred, **advice(error))) == (true.sum(), 0, 0)


def test_no_threshold_of_another_scale_empties_a_reference():
    assert counts(segeval.score(CUBE, CUBE, ref_threshold=127)) == (320, 0, 0)
    error = refusal(segeval.score, LABELS, LABELS > 0, ref_threshold=127)
    assert segeval.score(LABELS, LABELS > 0, **advice(error))["dice"] == 1


@pytest.mark.parametrize("threshold", [0, -4])
def test_zeros_around_logits_are_background(tmp_path, threshold):
    brain = boxes(np.s_[2:16, 2:16, 1:10])
    cases = {"a": (CUBE, logits(-2.5) * brain), "b": (0 * CUBE, logits(-5.5) * brain)}
    result = segeval.evaluate(*save_cohort(tmp_path, cases), threshold=threshold)
    assert list(result.roc.threshold.dropna()) == [-2.5, -5.5]
    assert list(result.cases.fp) == [0, 0]


def test_noise_is_a_result_if_labels_name_its_values(tmp_path):
    noise = np.random.default_rng(0).integers(0, 105, SHAPE, np.uint8)
    labels = {"one": [1], "rest": list(range(2, 105))}
    cases = segeval.evaluate(*save_cohort(tmp_path, {"a": (LABELS, noise)}), label=labels, metrics="overlap").cases
    assert cases.tp[0] == np.count_nonzero((noise == 1) & (LABELS == 1))


@pytest.mark.parametrize("threshold", [None, 0.5])
def test_2d_channels_with_ignored_pixels_are_no_volume(threshold):
    channels = np.stack([~DISC, DISC]) * 1.0
    channels[:, :3] = 0
    assert "argmax" in refusal(segeval.score, channels * 0, channels, threshold=threshold).remedy


@pytest.mark.parametrize("values", [(-1, 1), (1, 2), (255, 1)])
def test_the_file_of_a_structure_needs_a_background_of_0(tmp_path, values):
    ref, pred = (str(tmp_path / side / "{case}" / "{label}.nii") for side in ("ref", "pred"))
    save(tmp_path / "ref/a/liver.nii", LABELS)
    save(tmp_path / "pred/a/liver.nii", np.array(values, np.int16)[CUBE])
    assert "0 as the background" in refusal(segeval.evaluate, ref, pred).result.cases.note[0]
    save(tmp_path / "pred/a/liver.nii", CUBE)
    assert counts(segeval.evaluate(ref, pred).cases.iloc[0]) == (320, 0, 63)


@pytest.mark.parametrize("pred", [LABELS * CUBE, CUBE * 100], ids=["labels", "percent"])
def test_a_threshold_for_bytes_is_refused_if_no_prediction_has_that_scale(pred):
    error = refusal(segeval.score, 0 * CUBE, pred, threshold=127, binary=True)
    assert counts(segeval.score(CUBE, pred, binary=True, **advice(error))) == (320, 0, 0)
