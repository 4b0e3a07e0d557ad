"""`compare --rank`, and the lists of what changed."""

import numpy as np
import pytest

import segeval
from tests.support import boxes, read_csv, save_cohort

SHAPE = (24, 12, 6)
EMPTY = boxes(shape=SHAPE)


def bar(shared, value=1):
    """Ten voxels, of which `shared` are those of bar(10). So its Dice is a tenth of that."""
    return boxes(np.s_[10 - shared : 20 - shared, value * 3, 2], shape=SHAPE, value=value)


def scored(refs, preds, **options):
    accumulator = segeval.Accumulator(quiet=True, **{"metrics": "dice,hd_mm,lesion", **options})
    accumulator.update(refs, preds, spacing=1, case=[f"c{number}" for number in range(len(refs))])
    return accumulator.compute()


def compared(refs, methods, **options):
    return segeval.compare({name: scored(refs, preds) for name, preds in methods.items()}, quiet=True, **options)


def column(table, name):
    return dict(zip(table["method"], table[name], strict=True))


# a is best in all but one case, where it fails. b is always one step above c.
TENTHS = {"a": [9, 9, 9, 9, 9, 0], "b": [8, 8, 8, 8, 8, 8], "c": [7, 7, 7, 7, 7, 7]}


@pytest.mark.parametrize(
    ("scheme", "values", "ranks"),
    [
        ("cases", [8 / 6, 11 / 6, 17 / 6], [1, 2, 3]),
        ("means", [0.75, 0.8, 0.7], [2, 1, 3]),
        ("wins", [0, 0.5, 0], [2, 1, 2]),  # a's positive ranks sum to 15 of 21, which gives a p of 0.19
    ],
)
def test_a_worked_example(scheme, values, ranks):
    result = compared([bar(10)] * 6, {name: list(map(bar, own)) for name, own in TENTHS.items()}, rank=scheme)
    assert column(result.leaderboard_tasks, "value") == pytest.approx(dict(zip("abc", values, strict=True)))
    assert column(result.leaderboard, "rank") == dict(zip("abc", ranks, strict=True))
    if scheme == "means":  # a is first if the resample lacks its failure
        assert column(result.leaderboard, "share_first")["a"] == pytest.approx((5 / 6) ** 6, abs=0.04)
        assert column(result.leaderboard, "rank_high") == {"a": 3, "b": 2, "c": 3}


def test_ranks_are_averaged_over_labels_and_metrics():
    shared = {"a": (9, 5), "b": (8, 9), "c": (7, 5)}  # ranks 1 2 3 in label 1, and 2.5 1 2.5 in label 2
    methods = {name: [bar(one) + bar(two, 2)] * 2 for name, (one, two) in shared.items()}
    result = compared([bar(10) + bar(10, 2)] * 2, methods, rank="means", metrics="dice,hd_mm")
    assert column(result.leaderboard, "mean_rank") == {"b": 1.5, "a": 1.75, "c": 2.75}
    distances = result.leaderboard_tasks.query("metric == 'hd_mm' and label == '1'")
    assert column(distances, "value") == {"a": 1, "b": 2, "c": 3}


@pytest.mark.parametrize("scheme", ["cases", "means", "wins"])
@pytest.mark.parametrize("primary", [(), "all"])
def test_an_empty_submission_comes_last(scheme, primary):
    methods = {
        "good": [bar(9)] * 6 + [bar(9)] * 3 + [EMPTY] * 9,
        "far_off": [bar(0)] * 18,
        "empty": [EMPTY] * 18,
    }
    result = compared([bar(10)] * 6 + [EMPTY] * 12, methods, rank=scheme, primary=primary)
    assert column(result.leaderboard, "rank") == {"good": 1, "far_off": 2, "empty": 3}


def test_lesion_free_images_lower_a_rank_but_never_raise_it():
    methods = {
        "noisy": [bar(9)] * 3 + [bar(9)] * 3,
        "fair": [bar(8)] * 3 + [bar(9), EMPTY, EMPTY],
        "almost_empty": [bar(1)] + [EMPTY] * 5,
    }
    result = compared([bar(10)] * 3 + [EMPTY] * 3, methods, rank="means")
    assert column(result.leaderboard, "mean_rank") == {"noisy": 2, "fair": 2, "almost_empty": 3}
    with pytest.raises(segeval.UsageError, match="empty submission would win"):
        compared([bar(10)] * 3 + [EMPTY] * 3, methods, rank="means", primary="clean")


@pytest.mark.parametrize("missing", ["empty", "worst"])
def test_a_withheld_prediction_is_never_clean(cli, tmp_path, missing):
    for name, control in (("honest", bar(5)), ("withheld", None)):
        cases = {"a": (bar(10), bar(8)), "b": (EMPTY, control), "c": (EMPTY, EMPTY)}
        ref, pred = save_cohort(tmp_path / "masks" / name, cases)
        segeval.evaluate(ref, pred, tmp_path / name, missing=missing, jobs=1, quiet=True)
    out = tmp_path / "out"
    outcome = cli("compare", tmp_path / "honest", tmp_path / "withheld", "--rank", "cases", "-o", out)
    assert "Leaderboard" in outcome.stdout
    rows = read_csv(out / "leaderboard.csv")
    assert [(row["rank"], row["missing_predictions"]) for row in rows] == [("1", "0"), ("1", "1")]


def lesions(*places):
    """Cubes at these x, each smaller than the one before."""
    sides = {0: 4, 6: 3, 11: 2, 16: 3, 17: 3, 21: 2}
    return boxes(*(np.s_[x : x + sides[x], : sides[x], : sides[x]] for x in places), shape=SHAPE)


def test_what_changed(tmp_path):
    refs = [lesions(0, 6, 11), lesions(0), EMPTY]
    methods = {"base": [lesions(0, 16), EMPTY, EMPTY], "new": [lesions(6, 17, 21), lesions(0), lesions(21)]}
    result = compared(refs, methods, baseline="base", rank="cases", report=True, out=tmp_path)
    regressions = result.regressions[["method", "case", "group", "baseline_value", "value"]].to_numpy().tolist()
    assert regressions == [
        ["new", "c0", "lesioned", 2 * 64 / (99 + 91), 2 * 27 / (99 + 62)],
        ["new", "c2", "lesion_free", 1, 0],
    ]
    changes = result.lesion_changes[["case", "lesion", "change"]].to_numpy().tolist()
    assert changes == [["c0", 1, "newly_missed"], ["c1", 1, "newly_found"], ["c0", 2, "newly_found"]]
    review = result.reference_review
    assert review[["case", "finding"]].to_numpy().tolist() == [["c0", "predicted_by_all"], ["c0", "missed_by_all"]]
    assert (list(review["volume_ml"]), list(review["x_mm"])) == (pytest.approx([0.027, 0.008]), [17.5, 11.5])
    page = (tmp_path / "report.html").read_text("utf-8")
    assert all(title in page for title in ("Leaderboard", "Largest regressions", "Possible errors of the reference"))


def test_an_empty_submission_hides_no_error_of_the_reference():
    result = compared([lesions(0)], {"a": [lesions(0, 16)], "b": [lesions(0, 17)], "empty": [EMPTY]})
    assert result.reference_review[["finding", "methods"]].to_numpy().tolist() == [["predicted_by_all", 2]]


def test_a_change_must_hold_in_most_runs():
    refs = [lesions(0, 6)]
    runs = {"base": [(0, 6), (0, 6), (0,)], "new": [(0,), (), (0, 6)]}
    results = {name: [scored(refs, [lesions(*places)]) for places in own] for name, own in runs.items()}
    (change,) = segeval.compare(results, baseline="base", quiet=True).tables["lesion_changes"].rows()
    assert (change["lesion"], change["found_by_baseline"], change["found_by_method"]) == (2, 2 / 3, 1 / 3)


def test_autopet_counts_dice_twice_and_a_step_of_all_methods_is_noted_once(tmp_path):
    """The ranks in Dice, false volume and missed volume are 1, 2, 1.5 for `close`, and 2, 1, 1.5 for `tidy`."""
    stray = boxes(np.s_[20, 10, 4], shape=SHAPE)
    results = {
        name: segeval.evaluate(
            *save_cohort(tmp_path / name, {"a": (bar(10), pred)}), protocol="autopet", invalid="worst", quiet=True
        )
        for name, pred in {"close": bar(10) + stray, "tidy": bar(5)}.items()
    }
    result = segeval.compare(results, rank="means", quiet=True)
    assert column(result.tables["leaderboard"], "mean_rank") == {"close": 5.5 / 4, "tidy": 6.5 / 4}
    assert sum("invalid file" in str(note) for note in result.run.notes) == 1


def test_an_empty_submission_wins_no_test_and_no_rank():
    """It is clean in all 8 lesion-free images and the other method in none, so p is 2 / 2^8."""
    refs = [bar(10)] * 8 + [EMPTY] * 8
    tables = compared(refs, {"real": [bar(5)] * 16, "empty": [EMPTY] * 16}).tables
    clean = next(row for row in tables["comparison"].rows() if (row["metric"], row["group"]) == ("dice", "lesion_free"))
    assert (clean["mean_b"], clean["p"], clean["better"]) == (1, 2 / 2**8, None)
    assert {row["rank"] for row in tables["ranks"].rows() if row["method"] == "empty"} == {2}
