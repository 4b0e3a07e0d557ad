"""Values and names that would give a wrong number are refused, and each remedy gives the right one."""

import json
import re

import nibabel
import numpy as np
import pytest

import segeval
from segeval.labels.names import is_typo, name_key
from tests.labels.test_label_files import segments
from tests.support import boxes, read_csv, save_cohort

s = np.s_
# Two boxes of 64 voxels. The prediction finds 48 of the first and 32 of the second.
REF = boxes(s[1:5, 1:5, 1:5]) + boxes(s[8:12, 1:5, 1:5], value=2)
PRED = boxes(s[1:4, 1:5, 1:5]) + boxes(s[8:10, 1:5, 1:5], value=2)
FIRST, SECOND, BOTH = 96 / 112, 64 / 96, 160 / 208


def coded(mask, *values):
    """The mask with these values in place of 0, 1 and 2."""
    return np.array(values, np.int16)[mask]


def dices(ref, pred, **options):
    return sorted(row["dice"] for row in segeval.score(ref, pred, **options).labels.values())


def cohort(tmp_path, *pairs, **options):
    cases = {f"c{number}": pair for number, pair in enumerate(pairs)}
    return segeval.evaluate(*save_cohort(tmp_path, cases), jobs=1, **options)


def dataset(tmp_path, **labels):
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": {"background": 0} | labels}))
    return tmp_path / "dataset.json"


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize(
    ("ref_values", "pred_values"),
    [
        ((0, 1, 2), (1, 2, 3)),
        ((1, 2, 3), (0, 1, 2)),
        ((1, 2, 3), (1, 2, 3)),
        ((0, 1, 2), (-1, 1, 2)),
        ((-1, 1, 2), (-1, 1, 2)),
        ((0, 1, 2), (255, 1, 2)),
        ((255, 1, 2), (0, 1, 2)),
        ((255, 0, 128), (255, 0, 128)),
        ((2, 0, 1), (2, 0, 1)),
        ((255, 0, 0), (255, 0, 0)),
        ((0, 255, 255), (255, 0, 0)),
        ((0, 1, 1), (1, 2, 2)),
    ],
)
def test_another_background_is_refused_and_the_remedy_scores_it(ref_values, pred_values, binary):
    ref, pred = coded(REF, *ref_values), coded(PRED, *pred_values)
    with pytest.raises(segeval.CohortError, match="background") as refusal:
        segeval.score(ref, pred, binary=binary)
    labels = re.findall(r'"([^"]+)"', refusal.value.remedy.partition(". ")[0])
    is_one = binary or ref_values[1] == ref_values[2]
    assert dices(ref, pred, label=labels) == pytest.approx([BOTH] if is_one else [SECOND, FIRST])


@pytest.mark.parametrize("label", ["1", "2"])
def test_naming_labels_does_not_hide_a_prediction_counted_from_one(label):
    with pytest.raises(segeval.CohortError, match=r'label=\["1=1:2", "2=2:3"\]'):
        segeval.score(REF, PRED + 1, label=label)


def test_a_background_that_no_label_takes_is_harmless():
    assert dices(REF, coded(PRED, -1, 1, 2), label=["1", "2"]) == pytest.approx([SECOND, FIRST])
    assert dices(coded(REF, 255, 1, 2), PRED, ignore_label=255) == pytest.approx([SECOND, FIRST])


def test_a_structure_around_another_is_scored_when_named():
    scores = segeval.score(REF + 1, PRED + 1, label="1=1:1")
    assert (scores["tp"], scores["fp"]) == (REF.size - 128, 48)


@pytest.mark.parametrize("value", [1, 255])
@pytest.mark.parametrize("gap", [s[0:0], s[14:18, 2:4, 2:4]])
def test_a_model_that_predicts_everywhere_is_a_result(value, gap):
    pred = np.full(REF.shape, value)
    pred[gap] = 0
    assert segeval.score(coded(REF, 0, value, value), pred)["fp"] == np.count_nonzero(pred) - 128


def test_a_few_patches_may_lie_inside_a_structure(tmp_path):
    inside, usual = (coded(REF, 255, 0, 0), coded(PRED, 255, 0, 0)), (coded(REF, 0, 255, 255), coded(PRED, 0, 255, 255))
    assert list(cohort(tmp_path, inside, usual, usual).cases.tp) == [REF.size - 128, 80, 80]


def test_a_missing_prediction_does_not_predict_the_value_zero(tmp_path):
    on_white = coded(REF, 255, 0, 128)
    ref, pred = save_cohort(tmp_path, {"a": (on_white, coded(PRED, 255, 0, 128)), "b": (on_white, on_white)})
    next(pred.glob("b.*")).unlink()
    cases = segeval.evaluate(ref, pred, label="cup=0", missing="empty", confusion=True, jobs=1).cases
    assert list(zip(cases.tp, cases.fp, cases.fn, strict=True)) == [(48, 0, 16), (0, 0, 64)]


def test_a_cohort_of_two_scales_needs_binary(tmp_path):
    pairs = [(coded(REF, 0, a, a), coded(PRED, 0, b, b)) for a, b in ((1, 1), (1, 255), (255, 255))]
    with pytest.raises(segeval.CohortError, match="binary=True"):
        cohort(tmp_path, *pairs)
    with pytest.raises(segeval.CohortError, match='label="lesion=1,255"'):
        cohort(tmp_path, *pairs, label="lesion=1")
    for options in ({"binary": True}, {"label": "lesion=1,255"}):
        assert list(cohort(tmp_path, *pairs, **options).cases.dice) == pytest.approx([BOTH] * 3)


@pytest.mark.parametrize("label", [(), ["1", "core=4"]])
def test_sides_that_number_a_structure_differently_are_refused(tmp_path, label):
    pairs = [(coded(REF, 0, 1, 4), coded(PRED, 0, 1, 3))] * 3
    with pytest.raises(segeval.CohortError, match="only the references hold 4, and only the predictions hold 3"):
        cohort(tmp_path, *pairs, label=label)
    assert list(cohort(tmp_path, *pairs, label="core=4:3").cases.dice) == pytest.approx([SECOND] * 3)


def test_a_value_that_the_label_file_does_not_define_is_refused(tmp_path):
    pair, labels = (coded(REF, 0, 1, 4), coded(PRED, 0, 1, 3)), dataset(tmp_path, whole=[1, 4], core=4)
    with pytest.raises(segeval.CohortError, match="predictions hold 3"):
        cohort(tmp_path, pair, labels=labels)
    assert list(cohort(tmp_path, pair, labels=labels, label="core=4:3").cases.dice) == pytest.approx([SECOND])


def test_labels_that_take_nothing_are_refused_in_a_cohort_but_not_in_one_case(tmp_path):
    assert segeval.score(REF, PRED, label="tumour=3")["clean"] == 1
    with pytest.raises(segeval.CohortError, match="no mask has any of its values; they hold 1, 2"):
        cohort(tmp_path, *[(REF, PRED)] * 5, label="tumour=3")
    assert list(cohort(tmp_path, *[(REF, PRED)] * 5, label="tumour=3:3").cases.clean) == [1] * 5


def test_a_mistyped_ignore_label_is_refused():
    ref, pred = coded(REF, 0, 1, 255), coded(PRED, 0, 1, 1)
    with pytest.raises(segeval.CohortError, match="no reference has 225, but they hold 255"):
        segeval.score(ref, pred, ignore_label=225)
    assert dices(ref, pred, ignore_label=255) == pytest.approx([FIRST])


def test_a_tolerance_by_name_needs_labels_with_names():
    with pytest.raises(segeval.CohortError, match="there is no label liver"):
        segeval.score(REF, PRED, label_tolerance="liver=9")
    assert segeval.score(REF, PRED, spacing=1, label="liver=1", label_tolerance={"liver": 9})["nsd"] == 1


def test_another_organ_is_no_typo():
    assert all(is_typo(*names) for names in (("livre", "Liver"), ("Brainstm", "Brainstem")))
    assert not any(is_typo(*names) for names in (("Lung_L", "Lung_R"), ("rib 12", "rib 21"), ("Lungs", "Lung")))


def test_a_mapping_keeps_its_values():
    assert dices(REF, PRED, label={"whole": np.array([1, 2]), "core": 2}) == pytest.approx([SECOND, BOTH])
    with pytest.raises(segeval.UsageError, match="not accept a mapping"):
        segeval.score(REF, PRED, ignore_label={1: 2})
    with pytest.raises(segeval.CohortError, match="NAME=VALUES"):
        segeval.score(REF, PRED, label={1: "liver"})


@pytest.mark.parametrize("names", [("PTV+5", "PTV-5"), ("ER+", "ER-"), ("ER", "ER-"), ("PTV 1.5", "PTV15")])
def test_signs_and_decimal_points_count_in_a_name(names):
    assert name_key(names[0]) != name_key(names[1])


@pytest.mark.parametrize("names", [("ER+", "ER-"), ("T-1", "T1")])
def test_a_label_files_names_stay_apart(tmp_path, names):
    labels = dataset(tmp_path, **{names[0]: 1, names[1]: 2})
    assert [dices(REF, PRED, labels=labels, label=name) for name in names] == [[FIRST], [SECOND]]


def test_a_draft_is_not_joined_with_the_final_structure(tmp_path):
    ref = segments(tmp_path / "a.seg.nrrd", REF, ["Parotid_L", "Lt Parotid"])
    pred = segments(tmp_path / "b.seg.nrrd", PRED * (PRED == 1), ["Parotid_L"])
    with pytest.raises(segeval.SegevalError) as refusal:
        segeval.evaluate(ref, pred, alias={"Parotid_L": ["Lt Parotid"]})
    assert "'Parotid_L' and 'Lt Parotid' would be joined" in refusal.value.result.cases.note[0]
    for label, fn in (("p=Parotid_L:Parotid_L", 16), ("p=Parotid_L,Lt Parotid:Parotid_L", 80)):
        assert list(segeval.evaluate(ref, pred, label=label).cases.fn) == [fn]


@pytest.mark.parametrize(
    ("labels", "keys"),
    [
        ({"edema": 1, "core": 2}, ["1", "2"]),
        ({"whole": [1, 2], "core": 2}, ["(1, 2)", "2"]),
        ({"whole": [1, 2], "core": [2]}, ["(1, 2)", "(2,)"]),
    ],
)
def test_nnunets_keys_and_the_methods_paragraph_hold_only_values(tmp_path, labels, keys):
    out = tmp_path / "out"
    cohort(tmp_path, (REF, PRED), labels=dataset(tmp_path, **labels), protocol="nnunet", out=out, report=True)
    means = json.loads((out / "summary.json").read_text())["mean"]
    assert sorted(means) == keys
    assert means[keys[1]]["Dice"] == pytest.approx(SECOND)
    assert re.search(r"(edema=1|whole=1,2); core=2\.", (out / "report.html").read_text())


def test_the_other_commands_refuse_a_white_background_and_score_zero(tmp_path):
    ref, pred = save_cohort(tmp_path, {"a": (coded(REF, 255, 0, 128), coded(PRED, 255, 0, 128))})
    with pytest.raises(segeval.CohortError, match=r'label=\[?"zero=0:0"'):
        segeval.volumes(ref, jobs=1)
    assert list(segeval.volumes(ref, label="zero=0:0", jobs=1).volumes.voxels) == [64]
    assert list(segeval.raters([ref, pred], label="cup=0", jobs=1).pair_cases.dice) == pytest.approx([FIRST] * 2)


def test_a_lesion_of_value_zero_is_deleted_into_the_background(tmp_path):
    _, pred = save_cohort(tmp_path, {"a": (REF, coded(PRED, 255, 0, 0))})
    (tmp_path / "rules.toml").write_text('label = ["spot=0"]\n[[rule]]\ndelete_if = ["voxels < 40"]\n')
    segeval.apply_rules(tmp_path / "rules.toml", pred, out=tmp_path / "out", jobs=1)
    (written,) = (tmp_path / "out").rglob("a.nii*")
    assert (np.asarray(nibabel.load(written).dataobj) == coded(PRED, 255, 0, 255)).all()


def test_empty_references_on_white_do_not_hide_the_background(tmp_path):
    empty = np.full(REF.shape, 255, np.int16)
    with pytest.raises(segeval.CohortError, match=r'label=\[?"zero=0:0"'):
        cohort(tmp_path, (coded(REF, 255, 0, 0), coded(PRED, 255, 0, 0)), (empty, empty), (empty, empty))


def test_one_inverted_prediction_has_to_be_saved_again(tmp_path):
    with pytest.raises(segeval.CohortError, match=r"\(c1\).*save these files with 0"):
        cohort(tmp_path, *((coded(REF, 0, 1, 1), coded(PRED, *codes)) for codes in ((0, 1, 1), (1, 0, 0))))


def test_a_label_that_takes_the_background_is_refused_until_it_is_confirmed(tmp_path):
    ref, pred = coded(REF, 1, 2, 2), coded(PRED, 1, 2, 2)
    for options in ({"label": "lesion=1"}, {"labels": dataset(tmp_path, organ=1, lesion=2)}):
        with pytest.raises(segeval.SegevalError, match="the value 1 surrounds"):
            segeval.score(ref, pred, **options)
    assert dices(ref, pred, label="lesion=2") == pytest.approx([BOTH])
    rest = ref.size - 128
    assert dices(ref, pred, label="rest=1:1") == pytest.approx([2 * rest / (2 * rest + 48)])


def test_the_remedy_for_instances_keeps_them_and_speaks_of_no_binary():
    with pytest.raises(segeval.SegevalError, match=r"1=1,2:2,3\W*\. If"):
        segeval.score(REF, PRED + 1, instances=True)
    assert dices(REF, PRED + 1, instances=True, label="1=1,2:2,3") == pytest.approx([BOTH])


def test_the_remedy_for_an_absent_part_names_that_part(tmp_path, cli):
    ref = segments(tmp_path / "ref.seg.nrrd", REF, ["Lung_L", "Lung_Dx"])
    pred = segments(tmp_path / "pred.seg.nrrd", PRED, ["Lung_L", "Lung_R"])
    command = ("evaluate", "-r", ref, "-p", pred, "-o", tmp_path / "out", "--label", "lungs=Lung_L,Lung_R")
    assert "--alias Lung_R=OTHER_NAME" in cli(*command).stderr
    assert cli(*command, "--alias", "Lung_R=Lung_Dx").status == 0
    assert float(read_csv(tmp_path / "out/cases.csv")[0]["dice"]) == pytest.approx(BOTH)


def test_a_name_with_a_minus_is_not_scored_against_one_without(tmp_path, cli):
    ref = segments(tmp_path / "ref.seg.nrrd", REF, ["PTV-5", "Heart"])
    pred = segments(tmp_path / "pred.seg.nrrd", PRED, ["PTV5", "Heart"])
    command = ("evaluate", "-r", ref, "-p", pred, "-o", tmp_path / "out")
    assert "--alias PTV-5=PTV5" in cli(*command).stderr
    assert cli(*command, "--alias", "PTV-5=PTV5").status == 0
    assert [float(row["dice"]) for row in read_csv(tmp_path / "out/cases.csv")] == pytest.approx([SECOND, FIRST])
