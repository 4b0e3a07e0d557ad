import json
import math
from typing import get_args

import numpy as np
import pytest
import surface_distance
from scipy import ndimage

import segeval
from segeval.metrics.protocols import protocols
from segeval.options.settings import ProtocolName
from tests.support import ROOT, blobs, boxes, csv_files, fixture_l, fixture_s, read_csv, save, save_cohort

S = np.s_
UNIT = np.eye(4)
CUBE, BLANK = boxes(S[2:8, 2:8, 2:8]), boxes()


@pytest.fixture
def run(tmp_path_factory):
    """Score a cohort, and return protocol.csv by case and label, and protocol_summary.csv as the case `all`."""

    def call(protocol, cases, affine=UNIT, **options):
        folders = save_cohort(tmp_path_factory.mktemp("cohort"), cases, affine)
        tables = segeval.evaluate(*folders, protocol=protocol, **options).tables
        values = {}
        for row in (*tables["protocol"].rows(), *tables["protocol_summary"].rows()):
            values.setdefault((row.get("case", "all"), row["label"]), {})[row["metric"]] = row["value"]
        return values

    return call


def holds(values, expected, tolerance=1e-6):
    assert {name: values[name] for name in expected} == pytest.approx(expected, abs=tolerance)


def detections(found, false, missed):
    return {"lesion_tp": found, "lesion_fp": false, "lesion_fn": missed}


_GLI = detections(4, 2, 0) | {"lesion_dice": 0.426830, "lesion_hd95_mm": 130, "hd95_mm": 6, "ref_volume_ml": 1.568}
FIXTURE_L = {
    "brats2023-gli": _GLI,
    "brats2023-ssa": _GLI,
    "brats2023-ped": _GLI,
    "brats2023-men": detections(4, 2, 1) | {"lesion_dice": 0.369841, "lesion_hd95_mm": 164.142857},
    "brats2023-met": detections(4, 2, 2) | {"lesion_dice": 0.323611, "lesion_hd95_mm": 190.375},
    "isles2022": {"abs_volume_error_ml": 0.005, "abs_lesion_count_error": 0, "lesion_f1": 0.666667},
    "isles2024": {"lesion_f1": 0.5},
    "atlas": {"abs_volume_error_voxels": 5, "abs_lesion_count_error": 0, "lesion_f1": 0.571429},
    "wmh2017": {"hd95_mm": 6, "abs_volume_error_pct": 0.318878, "lesion_recall": 0.666667, "lesion_f1": 0.666667},
    "autopet": {"fp_lesion_ml": 0.029, "fn_lesion_ml": 0.080},
    "picai": detections(3, 2, 3) | {"ignored_candidates": 1},
    "panoptica": detections(1, 5, 5) | {"lesion_f1": 0.166667, "sq": 0.818182, "pq": 0.136364, "sq_dsc": 0.9},
    "nnunet": {"tp": 1316, "fp": 257, "fn": 252, "tn": 64 * 64 * 32 - 1825, "iou": 1316 / 1825},
}


def test_every_protocol_is_offered_and_documented():
    assert sorted(protocols()) == sorted(get_args(ProtocolName)) == sorted(FIXTURE_L)
    page = (ROOT / "docs/reference/protocols.md").read_text(encoding="utf-8")
    assert [name for name in protocols() if f"`{name}`" not in page] == []


@pytest.mark.parametrize("protocol", FIXTURE_L)
def test_fixture_l_gives_the_official_values_whatever_the_other_options(protocol, run):
    others = {"connectivity": 6, "match_iou": 0.9, "min_lesion_ml": 0.1, "surface": "voxel", "metrics": "dice"}
    values = run(protocol, {"l": fixture_l()[:2]}, **others)["l", "WT" if "brats" in protocol else "1"]
    holds(values, FIXTURE_L[protocol] | ({} if protocol == "picai" else {"dice": 0.837950}))


@pytest.mark.parametrize("protocol", ["brats2023-gli", "wmh2017", "picai", "panoptica", "nnunet"])
def test_the_standard_tables_stay_as_they_are_and_shards_join(protocol, tmp_path, cli):
    ref, pred = save_cohort(tmp_path, {"a": (blobs(1), blobs(2)), "b": (BLANK, CUBE), "c": (BLANK, BLANK)})
    command = ["evaluate", "-r", ref, "-p", pred, "-o"]
    cli(*command, tmp_path / "plain")
    outcome = cli(*command, tmp_path / "whole", "--protocol", protocol, "--confusion")
    plain, whole = csv_files(tmp_path / "plain"), csv_files(tmp_path / "whole")
    assert set(whole) - set(plain) == {"protocol.csv", "protocol_summary.csv", "confusion.csv"}
    assert {name: whole[name] for name in plain} == plain
    assert whole["protocol.csv"].startswith(b"case,label,metric,value\n")
    assert protocols()[protocol].definition in " ".join(outcome.stdout.split())
    assert max(map(len, outcome.stdout.partition("\nFiles: ")[0].splitlines())) <= 80  # paths are never wrapped
    for shard in ("1/2", "2/2"):
        cli(*command, tmp_path / "parts", "--protocol", protocol, "--confusion", "--shard", shard)
    assert cli("summarize", tmp_path / "parts", "-o", tmp_path / "parts").status == 0
    assert csv_files(tmp_path / "parts") == whole


@pytest.mark.parametrize(
    ("protocol", "metric", "blank_missed_false"),
    [
        ("brats2023-gli", "dice", [1, 0, 0]),
        ("brats2023-gli", "recall", [1, 0, 0]),
        ("brats2023-gli", "hd95_mm", [0, 374, 374]),
        ("brats2023-gli", "lesion_dice", [1, 0, 0]),
        ("brats2023-gli", "lesion_hd95_mm", [0, 374, 374]),
        ("isles2022", "lesion_f1", [1, 0, 0]),
        ("isles2024", "lesion_f1", [1, 0, 0]),
        ("atlas", "dice", [1, 0, 0]),
        ("wmh2017", "dice", [None, 0, 0]),
        ("wmh2017", "hd95_mm", [None, None, None]),
        ("wmh2017", "abs_volume_error_pct", [None, 100, None]),
        ("wmh2017", "lesion_recall", [1, 0, 1]),
        ("wmh2017", "lesion_f1", [1, 0, 0]),
        ("autopet", "dice", [None, 0, None]),
        ("autopet", "fn_lesion_ml", [None, 0.216, None]),
        ("autopet", "fp_lesion_ml", [0, 0, 0.216]),
        ("panoptica", "pq", [None, 0, 0]),
        ("nnunet", "dice", [None, 0, 0]),
    ],
)
def test_each_protocol_has_its_own_rules_for_empty_masks(protocol, metric, blank_missed_false, run):
    values = run(protocol, {"a": (BLANK, BLANK), "b": (CUBE, BLANK), "c": (BLANK, CUBE)})
    defined = [value for value in blank_missed_false if value is not None]
    expected = [*blank_missed_false, np.mean(defined) if defined else None]
    label = "WT" if "brats" in protocol else "1"
    assert [values[case, label][metric] for case in ("a", "b", "c", "all")] == pytest.approx(expected)


@pytest.mark.parametrize(("missing", "dice", "auroc"), [("empty", 2 / 3, 0.75), ("worst", 1 / 3, 0), ("skip", 1, None)])
def test_missing_predictions(missing, dice, auroc, run):
    cases = {"a": (CUBE, CUBE), "b": (CUBE, None), "c": (BLANK, None)}
    assert run("isles2022", cases, missing=missing)["all", "1"]["dice"] == pytest.approx(dice)
    assert run("picai", cases, missing=missing)["all", "1"]["auroc"] == auroc


def brats_by_arrays(ref, pred, spacing, dilations, least_mm3):
    full = np.ones((3, 3, 3))
    footprints, count = ndimage.label(
        ndimage.binary_dilation(ref, ndimage.generate_binary_structure(3, 2), dilations), full
    )
    preds, pred_count = ndimage.label(pred, full)
    dices, distances = [], []
    for footprint in (footprints == number for number in range(1, count + 1)):
        lesion, match = footprint & ref, np.isin(preds, preds[footprint]) & pred
        if lesion.sum() * np.prod(spacing) > least_mm3:
            dices.append(2 * (lesion & match).sum() / (lesion.sum() + match.sum()))
            found = match.any() and surface_distance.compute_surface_distances(lesion, match, spacing)
            distances.append(surface_distance.compute_robust_hausdorff(found, 95) if found else 374)
    false = pred_count - np.count_nonzero(np.unique(preds[footprints > 0]))
    return {
        "lesion_dice": sum(dices) / (len(dices) + false),
        "lesion_hd95_mm": (sum(distances) + 374 * false) / (len(dices) + false),
        **detections(len(dices) - distances.count(374), false, distances.count(374)),
        "specificity": 1 - pred[~ref].mean(),
    }


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("task", "dilations", "least_mm3"), [("gli", 3, 50), ("men", 1, 50), ("met", 1, 2)])
def test_brats_agrees_with_its_steps_on_arrays(task, dilations, least_mm3, seed, run):
    shape, spacing = (50, 44, 30), (1, 1.25, 2)
    ref = blobs(seed, shape, 0.01, 2) * (1 + blobs(7, shape, 0.8) + blobs(7, shape, 0.6))
    pred = np.maximum(np.roll(ref, 2, 0) * blobs(8, shape, 0.6, 4), 3 * blobs(seed + 9, shape, 0.004))
    values = run(f"brats2023-{task}", {"a": (ref, pred)}, np.diag([*spacing, 1]))
    for region, members in {"WT": (1, 2, 3), "TC": (1, 3), "ET": (3,)}.items():
        masks = np.isin(ref, members), np.isin(pred, members)
        holds(values["a", region], brats_by_arrays(*masks, spacing, dilations, least_mm3))


@pytest.mark.parametrize(("voxels", "missed"), [(50, 0), (51, 1)])
def test_brats_counts_lesions_strictly_above_its_limit(voxels, missed, run):
    ref = boxes(S[0:voxels, 1, 1], shape=(60, 4, 4))
    assert run("brats2023-gli", {"a": (ref, 0 * ref)})["a", "WT"]["lesion_fn"] == missed


@pytest.mark.parametrize(("protocol", "value"), [("brats2023-gli", 4), ("wmh2017", 255)])
def test_labels_that_do_not_fit_are_refused_once_and_can_be_named(protocol, value, tmp_path, cli):
    ref, pred = save_cohort(tmp_path, dict.fromkeys("ab", (CUBE * value, CUBE * value)))
    command = ["evaluate", "-r", ref, "-p", pred, "-o", tmp_path / "out", "--protocol", protocol]
    outcome = cli(*command)
    assert outcome.status == 1
    assert outcome.stderr.count(f"hold {value} (a, b)") == 1 and "--label" in outcome.stderr
    assert set(csv_files(tmp_path / "out")) == {"cases.csv", "lesions.csv"}
    assert cli(*command, "--label", f"ET={value}").status == 0
    rows = read_csv(tmp_path / "out/protocol_summary.csv")
    assert [(row["label"], row["value"]) for row in rows if row["metric"] == "dice"] == [("ET", "1")]


def test_wmh_hd95_of_fixture_s(run):
    ref, pred, spacing = fixture_s()
    holds(run("wmh2017", {"s": (ref.astype("f4"), pred)}, np.diag([*spacing, 1]))["s", "1"], {"hd95_mm": 18.2527}, 1e-4)


def test_wmh_takes_the_images_edge_for_no_contour(run):
    ref, pred = boxes(S[0:5, :, 3]), boxes(S[0:8, :, 3])
    assert run("wmh2017", {"a": (ref, pred)})["a", "1"]["hd95_mm"] == 3


@pytest.mark.parametrize("options", [{}, {"binary": True}, {"label": "1"}, {"threshold": 0.5, "ref_threshold": 0.5}])
def test_wmh_erases_other_pathology_from_the_prediction(options, run):
    other = boxes(S[12:16, 2:6, 2:6])
    pred = (CUBE + other) * (0.5 if "threshold" in options else 1.0)
    values = run("wmh2017", dict.fromkeys("abcde", (CUBE + 2.0 * other, pred)), **options)
    holds(values["all", "1"], {"dice": 1, "lesion_f1": 1, "hd95_mm": 0})


def test_wmh_keeps_other_pathology_apart_at_any_reference_threshold(run):
    other = boxes(S[12:16, 2:6, 2:6])
    values = run("wmh2017", {"a": (0.45 * CUBE + 2.0 * other, CUBE)}, ref_threshold=0.4)
    holds(values["a", "1"], {"dice": 1, "lesion_recall": 1})


def test_wmh_does_not_take_a_thresholded_255_for_background(run):
    with pytest.raises(segeval.SegevalError, match=r"label[`=]"):
        run("wmh2017", {"a": (255 * CUBE, CUBE)}, ref_threshold=0.5)


def test_wmh_precision_is_over_predicted_lesions(run):
    pred = boxes(S[2, 2, 2], S[5, 5, 5], S[15, 15, 9])
    assert run("wmh2017", {"a": (CUBE, pred)})["a", "1"]["lesion_f1"] == pytest.approx(2 * (2 / 3) / (2 / 3 + 1))


def test_picai_reads_graded_references_and_detection_maps_as_they_are(run):
    far = boxes(S[12:16, 12:16, 2:6])
    cases = {
        "a": (3 * CUBE, 0.99 * CUBE + 0.02 * far),
        "b": (2 * CUBE + 5 * far, 0.4 * far),
        "c": (BLANK, 0.98 * far),
        "d": (BLANK, 0.0 * BLANK),
        "e": (4 * CUBE, 0.01 * CUBE),
    }
    values = run("picai", cases)
    holds(values["a", "1"], {"confidence": 0.99, "lesion_fp": 1})
    # In order of confidence: hit, false, hit, false, hit; and one lesion is missed.
    precision, auroc = (1 + 2 / 3 + 3 / 5) / 4, 4 / 6
    holds(values["all", "1"], {"average_precision": precision, "auroc": auroc, "score": (precision + auroc) / 2})


@pytest.mark.parametrize("options", [{"label": "lesion=2"}, {"label": ["1", "2"]}, {"instances": True}])
def test_picai_does_not_take_classes_or_objects_for_confidences(options, tmp_path):
    mask = CUBE + boxes(S[8:12, 2:6, 2:6], value=2)
    folders = save_cohort(tmp_path, {"a": (mask, mask), "b": (BLANK, BLANK)})
    plain, tables = (segeval.evaluate(*folders, protocol=protocol, **options).tables for protocol in (None, "picai"))
    assert tables["cases"] == plain["cases"]
    assert {row["value"] for row in tables["protocol_summary"].rows() if row["metric"] == "score"} == {1}


def test_picai_keeps_a_thin_candidates_confidence_on_another_grid(tmp_path):
    moved = UNIT + 0.3 * np.eye(4, k=3)
    ref, pred = save(tmp_path / "ref.nii", CUBE, UNIT), save(tmp_path / "pred.nii", 0.8 * boxes(S[3, 2:8, 2:8]), moved)
    rows = segeval.evaluate(ref, pred, protocol="picai").protocol.set_index("metric").value
    assert (rows["confidence"], rows["lesion_tp"]) == (0.8, 1)


def test_picai_refuses_raw_softmax_unless_it_is_given_a_threshold(run):
    cases = {"a": (CUBE, ndimage.gaussian_filter(CUBE.astype(float), 1))}
    with pytest.raises(segeval.SegevalError, match=r"threshold[`=]"):
        run("picai", cases)
    holds(run("picai", cases, threshold=0.5)["a", "1"], detections(1, 0, 0))


@pytest.mark.parametrize(("options", "count"), [({}, 3), ({"binary": True}, 2), ({"instances": True}, 2)])
def test_panoptica_keeps_touching_values_apart(options, count, run):
    mask = boxes(S[0:4, 0:4, 0:4], S[12:14, 0:4, 0:4]) + boxes(S[4:8, 0:4, 0:4], value=2)
    holds(run("panoptica", {"a": (mask, mask)}, **options)["a", "1"], detections(count, 0, 0) | {"sq_assd_mm": 0})


def test_panoptica_scores_each_group_of_instances(run):
    ref = boxes(S[0:2, 0:4, 0:4], S[4:6, 0:4, 0:4]) + boxes(S[6:8, 0:4, 0:4], value=2) + boxes(S[12:14], value=11)
    values = run("panoptica", {"a": (ref, (ref + 1) * (ref > 0))}, instances=True, label=["bone=1,2,3", "disc=11,12"])
    holds(values["a", "bone"], detections(2, 0, 0) | {"pq": 1})
    holds(values["a", "disc"], detections(1, 0, 0) | {"pq": 1})


def test_panoptica_matches_at_exactly_a_half_and_joins_four_neighbours_in_2d(run):
    ref, pred = (boxes(*places, shape=(9, 9, 1)) for places in ((S[0, 0:2], S[5, 5], S[6, 6]), (S[0, 0],)))
    holds(run("panoptica", {"a": (ref, pred)})["a", "1"], detections(1, 0, 2) | {"sq": 0.5, "sq_rvd": -0.5})


def test_panoptica_keeps_values_apart_on_a_finer_grid(tmp_path):
    mask = boxes(S[0:4, 0:4, 0:4], S[12:14, 0:4, 0:4]) + boxes(S[4:8, 0:4, 0:4], value=2)
    finer = np.diag([0.5, 1, 1, 1]) - 0.25 * np.eye(4, k=3)
    files = save(tmp_path / "ref.nii", mask, UNIT), save(tmp_path / "pred.nii", mask.repeat(2, 0), finer)
    values = segeval.evaluate(*files, protocol="panoptica").protocol.set_index("metric").value
    holds(values, detections(3, 0, 0) | {"sq": 1, "sq_assd_mm": 0})


def test_the_aggregate_has_the_spread(tmp_path):
    cases = {str(n): (boxes(S[0:10, 0, 0]), boxes(S[0:n, 0, 0])) for n in (1, 3, 4, 10)}
    summary = segeval.evaluate(*save_cohort(tmp_path, cases), protocol="atlas").protocol_summary
    row = summary[summary.metric == "abs_volume_error_voxels"].iloc[0]
    expected = [5.5, 4, math.sqrt(15), 0, 4.5, 6.5, 7.5, 9]
    assert row[["value", "n", "sd", "min", "q1", "median", "q3", "max"]].tolist() == pytest.approx(expected)


def test_nnunet_writes_its_summary(tmp_path):
    second = boxes(S[12:14, 0:2, 0:2], value=2)
    ref, pred = save_cohort(tmp_path, {"a": (CUBE + second, CUBE + second), "b": (CUBE, boxes(S[2:5, 2:8, 2:8]))})
    segeval.evaluate(ref, pred, out=tmp_path / "out", protocol="nnunet")
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert list(summary) == ["foreground_mean", "mean", "metric_per_case"]
    case = summary["metric_per_case"][1]
    assert (case["reference_file"], case["prediction_file"]) == (str(ref / "b.nii.gz"), str(pred / "b.nii.gz"))
    counts = {"TP": 108, "FP": 0, "FN": 108, "TN": 4320 - 216, "n_pred": 108, "n_ref": 216}
    assert case["metrics"]["1"] == {"Dice": 2 / 3, "IoU": 0.5, **counts}
    assert math.isnan(case["metrics"]["2"]["Dice"]) and case["metrics"]["2"]["TN"] == 4320
    assert (summary["mean"]["2"]["Dice"], summary["mean"]["2"]["TP"]) == (1, 4)
    assert summary["foreground_mean"]["Dice"] == pytest.approx((5 / 6 + 1) / 2)
    segeval.evaluate(ref, pred, out=tmp_path / "out", protocol="nnunet", label=["whole=1,2", "core=3"])
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert list(summary["mean"]) == ["(1, 2)", "(3,)"]
    assert math.isnan(summary["foreground_mean"]["Dice"])


def test_nnunet_does_not_score_255_against_1_as_a_miss(run):
    with pytest.raises(segeval.SegevalError, match=r"label[`=]"):
        run("nnunet", {"a": (255 * CUBE, CUBE)})


@pytest.mark.parametrize("labels", [{"1": [1], "2": [2], "3": [3]}, {"whole": [1, 2, 3], "core": [1, 3]}])
def test_confusion_counts_each_pair_of_labels(labels, tmp_path):
    rng = np.random.default_rng(0)
    cases = {name: tuple(rng.integers(0, top, (2, 6, 5, 4), "u1")) for name, top in (("a", 4), ("b", 3), ("c", 1))}
    named = [f"{name}={','.join(map(str, values))}" for name, values in labels.items() if len(values) > 1]
    table = segeval.evaluate(*save_cohort(tmp_path, cases), confusion=True, label=named).tables["confusion"]
    ref, pred = np.array(list(cases.values())).swapaxes(0, 1)
    expected = []
    for ref_label, ref_values in ({"0": [0]} | labels).items():
        for pred_label, pred_values in ({"0": [0]} | labels).items():
            own = np.isin(ref, ref_values)
            both = own & np.isin(pred, pred_values)
            sizes = [both.sum(), both.sum() * 0.003, both.sum() / own.sum(), both.any(axis=(1, 2, 3)).sum()]
            expected.append([ref_label, pred_label, *map(pytest.approx, sizes)])
    assert [list(row.values()) for row in table.rows()] == expected


def test_confusion_joins_the_values_that_the_cohort_takes_as_one_label(tmp_path):
    folders = save_cohort(tmp_path, {"a": (255 * CUBE, boxes(S[2:5, 2:8, 2:8])), "b": (BLANK, CUBE)})
    table = segeval.evaluate(*folders, confusion=True).confusion
    expected = [["0", "0", 2 * (4320 - 216)], ["0", "1", 216], ["1", "0", 108], ["1", "1", 108]]
    assert table[["ref_label", "pred_label", "voxels"]].to_numpy().tolist() == expected


def test_arrays_can_be_scored_by_a_protocol():
    assert segeval.score(2 * CUBE, 0.02 * CUBE, protocol="picai").protocol["1"]["confidence"] == 0.02
    scores = segeval.score(CUBE, BLANK, protocol="isles2022", confusion=True)
    assert (scores.protocol["1"]["dice"], scores.protocol["1"]["abs_volume_error_ml"]) == (0, None)
    assert scores.confusion.voxels.tolist() == [4320 - 216, 216]
    with pytest.raises(segeval.SegevalError, match=r"spacing[`=]"):
        segeval.score(CUBE, CUBE, protocol="brats2023-gli")


def test_a_protocol_cannot_score_slices(run):
    with pytest.raises(segeval.SegevalError, match=r"slices[`=]"):
        run("atlas", {"a": (CUBE, CUBE)}, slices="axial")
