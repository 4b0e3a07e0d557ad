"""Voxel surfaces, other percentiles and tolerances, distances per lesion, and added path length."""

import numpy as np
import pytest
from scipy import ndimage

import segeval
from segeval.core.grid import Box
from segeval.core.morphology import boundary, dilated
from segeval.core.region import Region
from tests.support import blobs, boxes, fixture_s, read_csv, save_cohort

S = np.s_
DISTANCES = ["hd_mm", "hd95_mm", "assd_mm", "masd_mm", "nsd"]


def score_s(**options):
    ref, pred, spacing = fixture_s()
    return segeval.score(ref, pred, spacing=spacing, **options)


def element(rank, axes=(0, 1, 2)):
    return ndimage.generate_binary_structure(3, rank)[tuple(S[:] if axis in axes else S[1:2] for axis in range(3))]


@pytest.mark.parametrize("axes", [(0, 1, 2), (0, 1), (0, 2), (1, 2)])
@pytest.mark.parametrize(("connectivity", "rank"), [(6, 1), (18, 2), (26, 3)])
def test_morphology_on_runs_agrees_with_scipy(connectivity, rank, axes):
    mask = blobs(rank, share=0.5).astype(bool)
    region, image = Region.from_array(mask), Box.of_shape(mask.shape)
    grown = ndimage.binary_dilation(np.pad(mask, 1), element(rank, axes))
    assert (dilated(region, connectivity, axes).to_array(image.grown(1)) == grown).all()
    for edge, within in ((0, None), (1, image)):
        core = ndimage.binary_erosion(mask, element(rank, axes), border_value=edge)
        assert (boundary(region, connectivity, axes, image=within).to_array(image) == mask & ~core).all()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"surface": "voxel-pooled"}, {"hd95_mm": 3.7736, "assd_mm": 2.1458, "masd_mm": 2.2210}),  # MedPy, panoptica
        ({"surface": "voxel"}, {"hd95_mm": 17.9414, "assd_mm": 2.1458, "masd_mm": 2.2210, "nsd": 0.6146}),  # MONAI
        # seg-metrics, and platipy's NSD
        ({"surface": "voxel-pooled", "surface_connectivity": 26}, {"hd95_mm": 3.5440, "assd_mm": 1.759, "nsd": 0.6967}),
        ({}, {"hd95_mm": 17.3251, "masd_mm": (1.3789 + 2.9351) / 2, "nsd": 0.6679}),  # surface-distance
    ],
)
def test_fixture_s_gives_each_tools_numbers(options, expected):
    scores = score_s(tolerance=2, **options)
    expected = expected | {"hd_mm": 21.7476, "dice": 0.733039}
    assert {name: scores[name] for name in expected} == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("seed", range(8))
def test_voxel_surfaces_agree_with_distance_transforms(seed):
    shape = (30, 26) if seed % 4 == 0 else (22, 18, 14)
    spacing = np.random.default_rng(seed).uniform(0.4, 3, len(shape))
    ref, pred = blobs(seed, shape, 0.4) > 0, blobs(seed + 20, shape, 0.1) > 0
    rims = [mask & ~ndimage.binary_erosion(mask) for mask in (ref, pred)]
    there, back = (ndimage.distance_transform_edt(~to, spacing)[of] for of, to in (rims, rims[::-1]))
    both = np.concatenate((there, back))
    options = {"spacing": spacing, "metrics": "surface,hd80_mm"}
    apart, pooled = (segeval.score(ref, pred, surface=surface, **options) for surface in ("voxel", "voxel-pooled"))
    assert apart["hd80_mm"] == pytest.approx(max(np.percentile(there, 80), np.percentile(back, 80)))
    expected = [both.max(), np.percentile(both, 95), both.mean(), (there.mean() + back.mean()) / 2, (both <= 1).mean()]
    assert [pooled[name] for name in DISTANCES] == pytest.approx(expected)


def test_other_percentiles_agree_with_surface_distance():
    import surface_distance

    ref, pred, spacing = fixture_s()
    found = surface_distance.compute_surface_distances(ref > 0, pred > 0, spacing)
    scores = score_s(metrics="hd99.5_mm,hd100_mm,HD50_mm")
    assert list(scores)[-3:] == ["hd50_mm", "hd99.5_mm", "hd100_mm"]
    for percent in (50, 99.5, 100):
        assert scores[f"hd{percent}_mm"] == pytest.approx(surface_distance.compute_robust_hausdorff(found, percent))


def test_several_tolerances_in_one_run():
    scores = score_s(tolerance="2,0.5,10")
    assert [name for name in scores if "nsd" in name] == ["nsd", "nsd_0.5mm", "nsd_2mm", "nsd_10mm"]
    assert scores["nsd"] == scores["nsd_2mm"] == pytest.approx(0.6679, abs=1e-4)
    assert scores["nsd_0.5mm"] == score_s(tolerance=0.5)["nsd"]


def test_percentiles_and_tolerances_reach_the_summary_and_the_gates(tmp_path, cli):
    ref, pred = save_cohort(tmp_path, {"a": (boxes(S[2:6, 2:6, 2:6]), boxes())})
    options = ["--metrics", "hd99.5_mm,nsd", "--tolerance", "1,2.5", "--miss-distance", 40]
    gates = ["--require", "hd99.5_mm.median<=40", "--require", "nsd_2.5mm>=0"]
    outcome = cli("evaluate", "-r", ref, "-p", pred, "-o", tmp_path / "out", *options, *gates)
    assert outcome.status == 0, outcome.stderr
    summary = {row["metric"]: row["lesioned"] for row in read_csv(tmp_path / "out/summary.csv")}
    assert (summary["hd99.5_mm"], summary["nsd_2.5mm"]) == ("40", "0")


@pytest.mark.parametrize(
    "options",
    [
        {"metrics": "hd101_mm"},
        {"metrics": "hd0_mm"},
        {"tolerance": []},
        {"tolerance": "1,-2"},
        {"surface_connectivity": 26},
        {"match_iou": 50},
        {"lesion_distances": True, "metrics": "dice"},
    ],
)
def test_bad_options_are_refused_by_name(options):
    with pytest.raises(segeval.SegevalError, match=next(iter(options))):
        score_s(**options)


@pytest.mark.parametrize("surface", ["surfel", "voxel", "voxel-pooled"])
@pytest.mark.parametrize(
    ("shape", "spacing"), [((26, 22, 16), (0.7, 1, 3)), ((60, 50), (1, 2)), ((16, 22, 18), (0.001, 5, 5))]
)
def test_each_lesions_distances_are_those_of_it_and_its_predictions_alone(surface, shape, spacing):
    ref, pred = blobs(3, shape, 0.08, 1.2), blobs(4, shape, 0.15, 1.2)
    (refs, count), (preds, _) = (ndimage.label(mask, np.ones((3,) * len(shape))) for mask in (ref, pred))
    options = {"spacing": spacing, "surface": surface}
    expected = []
    for lesion in (refs == number for number in range(1, count + 1)):
        if (match := np.isin(preds, preds[lesion]) & (pred > 0)).any():
            scores = segeval.score(lesion, match, metrics="surface", **options)
            expected.append([scores[name] for name in DISTANCES])
    table = segeval.score(ref, pred, lesion_distances=True, **options).lesions
    found = table[table.outcome == "detected"][DISTANCES].to_numpy()
    assert len(expected) > 3
    assert np.sort(found, axis=0) == pytest.approx(np.sort(expected, axis=0))
    missed = table[table.outcome == "missed"]
    assert missed.hd95_mm.isna().all() and (missed.nsd == 0).all()


def test_distances_stay_in_their_lesions_row():
    ref, pred = boxes(S[1:3, 1:3, 1:3], S[8:14, 8:14, 4:9]), boxes(S[1:3, 1:3, 1:3], S[8:17, 8:14, 4:9])
    assert segeval.score(ref, pred, spacing=2, metrics="all").lesions.hd_mm.tolist() == [6, 0]


@pytest.mark.parametrize(
    ("tolerance", "expected"), [(0, 309.6), (2.25, 177.3), (3.15, 125.1), (4.05, 30.6), (1e300, 0)]
)
@pytest.mark.parametrize("order", ["C", "F"])
def test_added_path_length_of_fixture_s_is_platipys(tolerance, expected, order):
    """platipy takes the mean pixel size, 0.9 mm. Its 1, 2 and 3 mm reach 2.5, 3.5 and 4.5 pixels."""
    ref, pred, _ = fixture_s()
    spacing = (0.9, 0.9, 3)
    if tolerance > 5:
        pred[0, 0, :] = 1  # a contour on every slice
    ref = np.asarray(ref, order=order)
    assert segeval.score(ref, pred, spacing=spacing, metrics="apl_mm", apl_tolerance=tolerance)[
        "apl_mm"
    ] == pytest.approx(expected)


@pytest.mark.parametrize("spacing", [(0.9766, 0.9766, 3), (0.5, 1, 0.4), (0.2, 0.2, 1)])
@pytest.mark.parametrize("tolerance", [0.4, 1, 2])
def test_the_tolerance_of_added_path_length_is_in_mm(spacing, tolerance):
    ref, pred = blobs(1), blobs(2)
    pixels = 0
    for z in range(ref.shape[2]):
        drawn, supplied = ((mask[..., z] > 0) & ~ndimage.binary_erosion(mask[..., z]) for mask in (ref, pred))
        away_mm = ndimage.distance_transform_edt(~supplied, spacing[:2]) if supplied.any() else np.inf
        pixels += (drawn & (away_mm > tolerance + 1e-9)).sum()
    found = segeval.score(ref, pred, spacing=spacing, metrics="apl_mm", apl_tolerance=tolerance)["apl_mm"]
    assert found == pytest.approx(pixels * np.mean(spacing[:2]))


def test_added_path_length_per_slice_and_with_empty_masks():
    ref, _, spacing = fixture_s()
    assert score_s(metrics="editing")["apl_per_slice_mm"] == pytest.approx(25.8)
    assert segeval.score(ref, 0 * ref, spacing=spacing, metrics="editing")["apl_mm"] == pytest.approx(354.6)
    assert segeval.score(0 * ref, ref, spacing=spacing, metrics="editing")["apl_mm"] == 0


@pytest.mark.parametrize("shape", [(9, 9), (9, 1, 9), (1, 9, 9)])
def test_added_path_length_of_one_slice_is_in_its_plane(shape):
    square = boxes(S[2:7, 2:7], shape=(9, 9)).reshape(shape)
    assert segeval.score(square, 0 * square, spacing=2, metrics="apl_mm")["apl_mm"] == 16 * 2


def test_lesions_of_very_different_sizes_keep_their_own_distances():
    """Each prediction is longer than its rod by a different number of voxels, which is then its Hausdorff distance."""
    ref, pred = np.zeros((2, 300, 20, 3), bool)
    for row, (start, length) in enumerate([(90, 200), (0, 100), (250, 30), (7, 9), (120, 2)]):
        ref[start : start + length, 4 * row, 1] = pred[start : start + length + row + 1, 4 * row, 1] = True
    lesions = segeval.score(ref, pred, spacing=(2, 1, 1), lesion_distances=True, surface="voxel").lesions
    assert lesions.hd_mm.tolist() == pytest.approx([2, 4, 6, 8, 10])
