"""summary.csv, strata.csv and cohort.csv."""

import subprocess
import sys

import numpy as np
import pytest
from statsmodels.stats.proportion import proportion_confint

import segeval
from tests.stats.cohorts import bar, estimate, rows_by, save_bars
from tests.support import read_csv

# Five found, one predicted elsewhere, one with nothing predicted; then three clean and one not.
CASES = [(2, 2), (4, 2), (10, 15), (12, 4), (20, 20), (3, bar(3, row=4)), (5, 0), (0, 0), (0, 0), (0, 0), (0, 2)]
REF_ML, PRED_ML = np.array([2, 4, 10, 12, 20, 3, 5]), np.array([2, 2, 15, 4, 20, 3, 0])
DICE = np.array([1, 2 / 3, 0.8, 0.5, 1, 0, 0])
STRATA = ("<1", "1 to <10", ">=10")


def wilson(successes, count):
    return pytest.approx((successes / count, *proportion_confint(successes, count, method="wilson")))


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return save_bars(tmp_path_factory.mktemp("cohort"), CASES)


@pytest.fixture(scope="module")
def tables(folders):
    return segeval.evaluate(*folders, prevalence=0.1).tables


def test_summary_keeps_the_groups_apart(tables):
    row = rows_by(tables["summary"], "metric")["dice"]
    expected = (DICE.mean(), 7, DICE.std(ddof=1), *np.quantile(DICE, (0.25, 0.5, 0.75)))
    assert [row[f"lesioned{ending}"] for ending in ("", "_n", "_sd", "_q1", "_median", "_q3")] == pytest.approx(
        expected
    )
    assert (row["lesion_free"], row["lesion_free_ci_low"], row["lesion_free_ci_high"]) == wilson(3, 4)


def test_strata_hold_their_lower_edge(tables):
    rows = rows_by(tables["strata"], "by", "stratum", "metric")
    assert [
        (rows["lesion_load", stratum, "dice"]["value"], rows["lesion_load", stratum, "dice"]["n"]) for stratum in STRATA
    ] == [
        (None, 0),
        (pytest.approx((1 + 2 / 3) / 4), 4),
        (pytest.approx(2.3 / 3), 3),
    ]
    assert estimate(rows["lesion_size", "1 to <10", "detection_rate"]) == wilson(2, 4)


def test_lesions_are_stratified_by_their_own_size(tmp_path):
    ref = bar(2) + bar(8, row=4)
    result = segeval.evaluate(*save_bars(tmp_path, [(ref, bar(4, row=4) + bar(1, 30))]), size_bins=5)
    rows = rows_by(result.tables["strata"], "by", "stratum", "metric")
    values = {key[1:]: (row["value"], row["n"]) for key, row in rows.items() if key[0] == "lesion_size"}
    assert values == {
        ("<5", "detection_rate"): (0, 1),
        ("<5", "dice"): (0, 1),
        (">=5", "detection_rate"): (1, 1),
        (">=5", "dice"): (pytest.approx(2 / 3), 1),
    }


def test_image_level_detection(tables):
    rows = rows_by(tables["cohort"], "statistic")
    counts = [
        rows[name]["value"] for name in ("true_positives", "false_negatives", "false_positives", "true_negatives")
    ]
    assert counts == [6, 1, 1, 3]
    assert estimate(rows["sensitivity"]) == wilson(6, 7)
    assert estimate(rows["localised_sensitivity"]) == wilson(5, 7)
    assert estimate(rows["specificity"]) == wilson(3, 4)
    assert rows["fp_per_image"]["value"] == pytest.approx(2 / 11)


def test_predictive_values_stand_only_beside_a_prevalence(tables, folders):
    rows = rows_by(tables["cohort"], "statistic")
    found, clean = 0.1 * 6 / 7, 0.9 * 3 / 4
    expected = [0.1, found / (found + 0.9 - clean), clean / (clean + 0.1 - found), found + clean]
    assert [rows[name]["value"] for name in ("prevalence", "ppv", "npv", "accuracy")] == pytest.approx(expected)
    assert not {"ppv", "npv", "accuracy"} & set(segeval.evaluate(*folders).tables["cohort"]["statistic"])


@pytest.mark.parametrize("metrics", ["dice", "volume"])
def test_volume_agreement_is_of_lesioned_images_whatever_the_metrics(folders, metrics):
    rows = rows_by(segeval.evaluate(*folders, metrics=metrics).tables["cohort"], "statistic")
    errors, spread = PRED_ML - REF_ML, 1.96 * np.std(PRED_ML - REF_ML, ddof=1)
    # For two raters, ICC(A,1) is a ratio of these moments.
    covariance = np.cov(REF_ML, PRED_ML)
    agreement = 2 * covariance[0, 1] / (covariance.trace() + errors.mean() ** 2 - errors.var(ddof=1) / 7)
    expected = [errors.mean(), np.abs(errors).mean(), errors.mean() - spread, errors.mean() + spread, agreement]
    names = ("volume_bias_ml", "abs_volume_error_ml", "loa_low_ml", "loa_high_ml", "icc")
    assert [rows[name]["value"] for name in names] == pytest.approx(expected)


def test_names_and_lesion_free_images_change_no_lesioned_interval(tables, tmp_path):
    other = segeval.evaluate(*save_bars(tmp_path, CASES[:7][::-1])).tables
    assert other["strata"] == tables["strata"]
    for column in ("lesioned", "lesioned_ci_low", "lesioned_ci_high"):
        assert other["summary"][column] == tables["summary"][column]


@pytest.mark.parametrize(
    ("cases", "note"),
    [
        ([(0, 0), (0, 1)], "no lesioned image"),
        ([(4, 2)], "fewer than 5 lesioned images"),
        ([(4, 2), (6, 5)], "fewer than 5 lesioned images"),
    ],
)
def test_what_cannot_be_estimated_is_empty_with_a_note(cli, tmp_path, cases, note):
    ref, pred = save_bars(tmp_path, cases)
    out = tmp_path / "out"
    done = cli(
        "evaluate", "-r", ref, "-p", pred, "-o", out, "--threshold", 0.5, "--prevalence", 0.1, "--average-labels"
    )
    assert done.status == 0 and note in done.stderr
    assert read_csv(out / "summary.csv")[0]["lesioned_ci_low"] == ""
    rows = {row["statistic"]: row for row in read_csv(out / "cohort.csv")}
    assert {rows[name]["ci_low"] for name in ("volume_bias_ml", "loa_low_ml", "icc", "auroc", "ppv")} == {""}
    assert rows["icc"]["value"] == rows["ppv"]["value"] == ""


@pytest.mark.parametrize(
    ("missing", "sensitivity", "specificity", "false_lesions"),
    [("empty", 1 / 2, 2 / 3, (1 / 5, 5)), ("worst", 1 / 2, 1 / 3, (None, 0)), ("skip", 1, 1 / 2, (1 / 3, 3))],
)
def test_missing_predictions(tmp_path, missing, sensitivity, specificity, false_lesions):
    folders = save_bars(tmp_path, [(4, 4), (4, None), (0, 0), (0, 1), (0, None)])
    rows = rows_by(segeval.evaluate(*folders, missing=missing).tables["cohort"], "statistic")
    assert (rows["sensitivity"]["value"], rows["specificity"]["value"]) == (sensitivity, specificity)
    assert (rows["fp_per_image"]["value"], rows["fp_per_image"]["n"]) == false_lesions


def test_a_cohort_that_is_wholly_skipped_has_empty_cells(tmp_path):
    folders = save_bars(tmp_path, {"a": (4, None)})
    result = segeval.evaluate(*folders, missing="skip", threshold=0.5, prevalence=0.1, average_labels=True)
    assert set(result.tables["cohort"]["n"]) == {0} and set(result.tables["strata"]["value"]) == {None}


def test_labels_are_averaged_only_when_asked_and_only_where_lesioned(tmp_path):
    both = bar(4) + 2 * bar(4, row=4)
    folders = save_bars(tmp_path, [(both, 4), (bar(4), both)])
    assert "label_average" not in segeval.evaluate(*folders).tables
    row = rows_by(segeval.evaluate(*folders, average_labels=True).tables["label_average"], "metric")["dice"]
    assert (row["value"], row["n"]) == ((0.5 + 1) / 2, 2)


@pytest.mark.parametrize(
    "options", [("--size-bins", "10,1"), ("--size-bins", "0"), ("--prevalence", "1"), ("--group-by", "site")]
)
def test_bad_options_are_refused(cli, folders, tmp_path, options):
    done = cli("evaluate", "-r", folders[0], "-p", folders[1], "-o", tmp_path / "out", *options)
    assert done.status == 2 and options[0] in done.stderr


def test_the_terminal_fits_and_says_that_the_group_is_small(cli, folders, tmp_path):
    shown = cli("evaluate", "-r", folders[0], "-p", folders[1], "-o", tmp_path, "--prevalence", 0.1).stdout
    assert "A small sample of 7" in shown and "PPV at prevalence 0.1" in shown
    assert max(map(len, shown.partition("\nFiles: ")[0].splitlines())) <= 80  # paths are never wrapped


def test_default_statistics_import_nothing_slow(folders):
    slow = "{'scipy', 'numpy.random', 'numpy.ma', 'pandas'}"
    script = f"""if True:
        import sys, segeval
        from segeval.stats import analysis
        tables = analysis.cohort_tables
        def watched(*arguments):
            before = set(sys.modules)
            made = tables(*arguments)
            print(sorted({slow} & (set(sys.modules) - before)), 'scipy.stats' in sys.modules)
            return made
        analysis.cohort_tables = watched
        segeval.evaluate(*sys.argv[1:], jobs=1)"""
    done = subprocess.run([sys.executable, "-c", script, *folders], capture_output=True, text=True, check=True)
    assert done.stdout == "[] False\n"


def test_constant_scores_have_an_interval_unless_it_is_a_bootstrap(cli, tmp_path):
    ref, pred = save_bars(tmp_path, [(4, 4)] * 10)
    done = cli("evaluate", "-r", ref, "-p", pred, "-o", tmp_path / "out", "--require", "dice.ci_low>0.77")
    assert done.status == 0 and "1.000 [0.773, 1.000]" in done.stdout and "0.00 [0.00, 0.51]" in done.stdout
    done = cli("summarize", tmp_path / "out", "-o", tmp_path / "plain", "--interval", "bootstrap")
    assert "no interval for a constant dice" in done.stderr
    assert read_csv(tmp_path / "plain/summary.csv")[0]["lesioned_ci_low"] == ""


def test_pooled_overlap_and_volume_ratios_are_of_the_lesioned_images(tmp_path):
    found = rows_by(segeval.evaluate(*save_bars(tmp_path, CASES)).tables["cohort"], "statistic")
    shared = 2 + 2 + 10 + 4 + 20
    assert found["aggregated_dice"]["value"] == pytest.approx(2 * shared / (REF_ML.sum() + PRED_ML.sum()))
    assert (found["pooled_precision"]["value"], found["pooled_precision"]["n"]) == (shared / PRED_ML.sum(), 6)
    logs = np.log(PRED_ML[:6] / REF_ML[:6])
    ratios = [found[name]["value"] for name in ("ratio_loa_low", "volume_ratio", "ratio_loa_high")]
    assert ratios == pytest.approx(np.exp(logs.mean() + np.array([-1.96, 0, 1.96]) * logs.std(ddof=1)))


def test_a_value_from_few_images_shows_its_n_and_a_stray_voxel_is_no_detection(cli, tmp_path):
    ref, pred = save_bars(tmp_path / "empty", [(4, 4), *[(4, 0)] * 5])
    done = cli("evaluate", "-r", ref, "-p", pred, "-o", tmp_path / "out", "--require", "precision>0.9")
    assert "1.000 n = 1" in done.stdout and "n = 1 of 6" in " ".join(done.stdout.split())
    assert [(gate["n"], gate["group_n"]) for gate in read_csv(tmp_path / "out/gates.csv")] == [("1", "6")]
    ref, pred = save_bars(tmp_path / "stray", [(4, bar(1, row=4))] * 6)
    lines = cli("evaluate", "-r", ref, "-p", pred, "-o", tmp_path / "other").stdout.splitlines()
    assert [line.split()[-1] for line in lines if line.startswith("Sensitivity")] == ["0/6", "6/6"]
