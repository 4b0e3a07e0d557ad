import numpy as np
import pytest

import segeval
from segeval.labels.names import shared_name
from segeval.labels.spec import LabelSpec
from tests.support import boxes, save_cohort

s = np.s_
A, B, C = s[1:5, 1:5, 1:5], s[8:12, 1:5, 1:5], s[14:18, 1:5, 1:5]


def labelled(*values):
    """Three boxes of 64 voxels with these values."""
    return sum(boxes(place, value=value, dtype=np.int32) for place, value in zip((A, B, C), values, strict=False))


def dice_by_label(*arrays, **options):
    return {label: row["dice"] for label, row in segeval.score(*arrays, **options).labels.items()}


def cohort(tmp_path, *pairs, **options):
    return segeval.evaluate(*save_cohort(tmp_path, {f"c{n}": pair for n, pair in enumerate(pairs)}), **options)


def test_each_value_is_a_label():
    assert dice_by_label(labelled(1, 10, 2), labelled(1, 2, 2)) == {"1": 1, "2": pytest.approx(2 / 3), "10": 0}


def test_binary_joins_all_values():
    assert dice_by_label(labelled(1, 10, 2), labelled(7, 7), binary=True) == {"1": 0.8}


def test_a_label_may_unite_values_that_differ_by_side():
    labels = ["core=1,3", "tumour = 2,3:1", "2"]
    assert dice_by_label(labelled(1, 2, 3), labelled(1, 1, 0), label=labels) == {"core": 0.5, "tumour": 0.5, "2": 0}


def test_ignored_voxels_count_for_neither_mask():
    assert dice_by_label(labelled(1, 9, 9), labelled(1, 1, 4), ignore_label=9) == {"1": 1}
    assert dice_by_label(labelled(1, 9, 0), labelled(1, 1, 1), ignore_label=9, binary=True) == {
        "1": pytest.approx(2 / 3)
    }


def test_a_value_with_decimals_is_never_another_value():
    assert dice_by_label(labelled(9, 90, 15), labelled(9), label="a=9.0") == {"a": 1}
    with pytest.raises(segeval.CohortError, match="b has no value"):
        dice_by_label(labelled(9, 90, 15), labelled(9), label="b=1.5")


def test_an_ignored_value_that_no_reference_has_is_pointed_out(tmp_path):
    (note,) = [
        note for note in cohort(tmp_path, (labelled(1, 9), labelled(1)), ignore_label="9,8").notes if "ignore" in note
    ]
    assert "no reference has 8," in note


def test_below_a_negative_threshold_zero_is_foreground_and_nan_is_not():
    log_probabilities = np.choose(labelled(1, 2, 3), [-9, 0, -0.1, np.nan])
    assert dice_by_label(labelled(1, 1), log_probabilities, threshold=-0.69) == {"1": 1}


def test_a_thresholded_reference_has_no_label_to_ignore():
    with pytest.raises(segeval.UsageError):
        segeval.score(labelled(1, 9), labelled(1), ignore_label=9, ref_threshold=0.5)


def test_a_tolerance_for_a_mistyped_label_is_refused():
    with pytest.raises(segeval.CohortError, match="nearest: liver"):
        segeval.score(labelled(1), labelled(1), label="liver=1", label_tolerance="livre=2")


def test_instances_that_touch_stay_apart():
    ref = boxes(s[1:5, 1:5, 1:5]) + boxes(s[5:9, 1:5, 1:5], value=2)
    scores = segeval.score(ref, np.choose(ref, [0, 40, 7]), instances=True)
    assert (scores["ref_lesions"], scores["pred_lesions"], scores["pq"]) == (2, 2, 1)


def test_a_threshold_is_strict_and_nan_is_background():
    pred = np.choose(labelled(1, 2, 3), np.array([0, 0.31, 0.3, np.nan], np.float32))
    assert dice_by_label(labelled(1), pred, threshold=0.3) == {"1": 1}
    assert dice_by_label(pred, labelled(1), ref_threshold=0.3) == {"1": 1}


@pytest.mark.parametrize("labels", [["a="], ["=1"], ["a=1:2:3"], ["a=1,,2"], ["0"], ["background=0"], ["a=1", "A=2"]])
def test_bad_labels_are_refused(labels):
    with pytest.raises(segeval.UsageError, match=r"^`?label[`=]"):
        segeval.score(labelled(1), labelled(1), label=labels)


def test_binary_and_named_labels_exclude_each_other():
    with pytest.raises(segeval.UsageError, match="binary=True"):
        segeval.score(labelled(1), labelled(1), label="a=1", binary=True)


def members(ref, pred, labels=(), aliases=()):
    spec = LabelSpec.from_options(label=labels, alias=aliases)
    return {label.name: (label.ref, label.pred) for label in spec.labels(ref, pred)}


def test_names_match_without_case_spaces_or_punctuation():
    assert members(["Lung L"], ["LUNG_l"]) == {"Lung L": (("Lung L",), ("LUNG_l",))}


def test_punctuation_counts_where_a_mask_relies_on_it():
    assert members(["PTV+5", "PTV-5"], ["ptv-5"]) == {"PTV+5": (("PTV+5",), ()), "PTV-5": (("PTV-5",), ("ptv-5",))}
    assert members(["PTV+5", "PTV-5"], [], ["x=ptv+5"]) == {"x": (("PTV+5",), ())}


def test_an_alias_renames():
    assert members(["GTVp"], ["gtv 1"], aliases=["GTV=GTVp,gtv_1"]) == {"GTV": (("GTVp",), ("gtv 1",))}


def test_a_lone_name_and_a_lone_number_are_one_structure():
    assert [shared_name(*names) for names in (("3", "Liver"), ("Liver", "Spleen"), ("1", "2"))] == ["Liver", None, None]


def test_full_scale_values_are_one_label_also_in_cases_with_one_empty_side(tmp_path):
    cases = cohort(
        tmp_path, (labelled(255), labelled(1)), (labelled(255), labelled(0)), (labelled(0), labelled(1))
    ).cases
    assert list(cases.label) == ["1"] * 3
    assert list(zip(cases.tp, cases.fn, cases.fp, strict=True)) == [(64, 0, 0), (0, 64, 0), (0, 0, 64)]


def test_255_stays_its_own_label_beside_128(tmp_path):
    cases = cohort(tmp_path, (labelled(128, 255), labelled(128, 255)), (labelled(255), labelled(255))).cases
    assert list(zip(cases.label, cases.lesioned, strict=True)) == [("128", 1), ("255", 1), ("128", 0), ("255", 1)]


def test_a_cohort_without_foreground_has_label_1(tmp_path):
    cases = cohort(tmp_path, (labelled(0), labelled(0))).cases
    assert (list(cases.label), list(cases.clean)) == (["1"], [1])


@pytest.mark.parametrize("pairs", [[(labelled(2), labelled(1))], [(labelled(1, 2), labelled(1, 1))] * 5])
def test_labels_that_do_not_fit_fail_the_run(tmp_path, pairs):
    with pytest.raises(segeval.CohortError, match=r"references hold .*2.*predictions hold 1.*binary=True.*`?label[`=]"):
        cohort(tmp_path, *pairs, out=tmp_path / "out")
    assert not (tmp_path / "out/summary.csv").exists()


def test_a_label_on_one_side_is_pointed_out(tmp_path):
    assert "labels found only in the references: 2" in cohort(tmp_path, *[(labelled(1, 2), labelled(1))] * 4).notes


def test_a_spec_is_the_same_from_texts_and_mappings_and_stores_the_users_words():
    texts = {"label": ["core = 1, 03", "2", "gtv=4:5"], "alias": ["GTV=a,b"], "label_tolerance": ["core=2.50"]}
    spec = LabelSpec.from_options(**texts)
    mapped = LabelSpec.from_options(
        label={"core": [1, 3.0], 2: 2, "gtv": "4:5"}, alias={"GTV": ["a", "b"]}, label_tolerance={"core": 2.5}
    )
    assert {spec} == {mapped, LabelSpec.from_options(**mapped.stored())}
    assert spec.stored() == texts | {"binary": False, "instances": False, "ignore_label": []}
    assert (spec.tolerance_mm("Core", 1), spec.tolerance_mm("2", 1)) == (2.5, 1)
