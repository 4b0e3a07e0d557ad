import re

import numpy as np
import pytest
from scipy import stats

import segeval
from segeval import compare
from tests.stats.cohorts import bar, rows_by, save_bars
from tests.support import csv_files, read_csv


def scored(folder, cases, **options):
    segeval.evaluate(*save_bars(folder.with_suffix(".in"), cases), out=folder, quiet=True, **options)
    return folder


def model(shared, clean, images):
    """Lesions of ten voxels with this many found, and lesion-free images of which this many are clean."""
    return [(10, bar(10, 10 - shared))] * images + [(0, 0)] * clean + [(0, 1)] * (images - clean)


@pytest.fixture(scope="module")
def two_models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return scored(folder / "cautious", model(5, 27, 30)), scored(folder / "eager", model(9, 15, 30))


def test_each_of_two_models_that_pool_alike_wins_one_column(cli, two_models, tmp_path):
    done = cli("compare", *two_models, "-o", tmp_path)
    rows = {row["group"]: row for row in read_csv(tmp_path / "comparison.csv") if row["metric"] == "dice"}
    names = ("mean_a", "mean_b", "difference", "better", "test", "n")
    assert [rows["lesioned"][name] for name in names] == ["0.5", "0.9", "-0.4", "eager", "sign_flip", "30"]
    assert [rows["lesion_free"][name] for name in names] == ["0.9", "0.5", "0.4", "cautious", "mcnemar", "30"]
    assert float(rows["lesion_free"]["p"]) == pytest.approx(stats.binomtest(0, 12).pvalue)
    firsts = {
        row["group"]: row["method"]
        for row in read_csv(tmp_path / "ranks.csv")
        if row["rank"] + row["metric"] == "1dice"
    }
    assert firsts == {"lesioned": "eager", "lesion_free": "cautious"}
    assert re.search(r"^Dice +30 +-0.400 +< 0.001 +eager$", done.stdout, re.MULTILINE)
    assert re.search(r"^Proportion clean .* cautious$", done.stdout, re.MULTILINE)
    assert max(map(len, done.stdout.partition("\nFiles: ")[0].splitlines())) <= 80  # paths are never wrapped


def test_names_order_and_reruns(cli, two_models, tmp_path):
    first, second = two_models
    for out in ("a", "b", "b"):
        assert cli("compare", f"x={first}", f"y={second}", "-o", tmp_path / out, "-q") == (0, "", "")
    assert csv_files(tmp_path / "a") == csv_files(tmp_path / "b")
    there, back = (compare(methods).comparison for methods in ({"x": first, "y": second}, {"y": second, "x": first}))
    assert (there.method_a[0], back.method_a[0]) == ("x", "y")
    assert there.p.equals(back.p) and there.better.equals(back.better)
    assert there.ci_low.tolist() == pytest.approx((-back.ci_high).tolist(), nan_ok=True)


CASES = [(4, 4), (6, 3), (8, 7), (5, 2), (9, 9), (7, 1), (0, 0)]


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return scored(tmp_path_factory.mktemp("base") / "base", CASES)


@pytest.mark.parametrize(
    ("cases", "options", "message"),
    [
        ([(3, 4), *CASES[1:]], {}, "references differ in content"),
        (CASES[:-1], {}, "lacks 1 case: c06"),
        ([(4, None), *CASES[1:]], {"missing": "skip"}, "lacks 1 case: c00"),
        (CASES, {"connectivity": 6}, "--connectivity 6, not 26"),
        (CASES, {"tolerance": 2}, "--tolerance 2.0, not 1.0"),
        *(
            (CASES, {name: value}, f"--{name.replace('_', '-')} {shown}, not")
            for name, value, shown in [
                ("binary", True, "set"),
                ("instances", True, "set"),
                ("label", "1", "1"),
                ("ignore_label", "2", "2"),
                ("ref_threshold", 0.5, "0.5"),
                ("outside", "ignore", "ignore"),
                ("surface", "voxel", "voxel"),
                ("label_tolerance", "1=2", "1=2"),
                ("miss_distance", 9, "9.0"),
                ("match_iou", 0.5, "0.5"),
                ("min_lesion_ml", 2, "2.0"),
            ]
        ),
        (CASES, {"slices": "axial"}, "--slices axial"),
    ],
)
def test_other_data_or_settings_are_refused(cli, base, tmp_path, cases, options, message):
    done = cli("compare", base, scored(tmp_path / "other", cases, **options), "-o", tmp_path / "out")
    assert done.status == 2 and message in done.stderr and not (tmp_path / "out").exists()


def test_settings_that_change_no_shared_score_may_differ(tmp_path):
    first = scored(tmp_path / "a", CASES, label=["x=1", "y=1"], threshold=0.5)
    others = {"threshold": 0.2, "lesion_distances": True, "ignore_geometry": True}
    result = compare([first, scored(tmp_path / "b", CASES, label=["y=1", "x=1"], **others)])
    assert set(result.comparison.difference.dropna()) == {0}
    for words in ("thresholds: a 0.5, b 0.2", "--ignore-geometry: b", "a constant difference has no interval"):
        assert any(words in note for note in result.notes)
    assert any("has no interval: Dice" in note and "lesion_f" not in note for note in result.notes)


def test_methods_that_write_1_and_255_share_their_label(tmp_path):
    folders = [
        scored(tmp_path / f"v{value}", [(255 * bar(4), value * bar(found))] * 3) for value, found in ((255, 4), (1, 1))
    ]
    row = rows_by(compare(folders).tables["comparison"], "metric", "group")["dice", "lesioned"]
    assert row["difference"] == pytest.approx(1 - 2 / 5)


def test_a_measure_that_was_not_judged_is_not_said_to_be_alike(cli, base, tmp_path):
    shy = scored(tmp_path / "shy", [(4, 0), *CASES[1:]])
    shown = cli("compare", *(f"{name}={base}" for name in "abc"), shy, "-o", tmp_path / "out", "--metrics", "precision")
    assert "Not judged where they are defined on different images: Precision." in shown.stdout


def test_bad_arguments_are_refused_and_no_result_is_lost(cli, base, two_models, tmp_path):
    before = csv_files(base)
    for arguments, message in (
        ((base, "-o", tmp_path), "at least two"),
        ((base, base, "-o", tmp_path), "two methods are called"),
        ((base, tmp_path / "absent", "-o", tmp_path), "no finished segeval result"),
        ((*two_models, "-o", base), "holds a result of `segeval evaluate`"),
        ((*two_models, "-o", tmp_path, "--metrics", "dcie"), "nearest: dice"),
    ):
        done = cli("compare", *arguments)
        assert done.status == 2 and message in done.stderr
    assert csv_files(base) == before


def test_a_metric_with_other_defined_cases_is_not_ranked(base, tmp_path):
    result = compare([base, scored(tmp_path / "shy", [(4, 0), *CASES[1:]])])
    assert {"dice", "recall"} <= set(result.ranks.metric) and "precision" not in set(result.ranks.metric)
    row = rows_by(result.tables["comparison"], "metric", "group")["precision", "lesioned"]
    assert (row["n"], row["same_cases"], row["difference"]) == (5, 0, 0)
    assert any("not ranked" in note and "Precision" in note for note in result.notes)


def test_many_methods_are_described_in_brief(cli, base, tmp_path):
    shown = cli("compare", *(f"{name}={base}" for name in "abcdefghij"), "-o", tmp_path).stdout
    assert len(shown.splitlines()) < 35
    assert {row["rank"] for row in read_csv(tmp_path / "ranks.csv")} == {"1"}


def test_the_subjects_of_a_result_are_kept(base, tmp_path):
    sheet = tmp_path / "sheet.csv"
    sheet.write_text("case,patient\n" + "".join(f"c0{index},{max(index, 2)}\n" for index in range(7)))
    perfect = scored(tmp_path / "perfect", [(ref, ref) for ref, _ in CASES], metadata=sheet, subject="patient")
    row = rows_by(compare([base, perfect]).tables["comparison"], "metric", "group")["dice", "lesioned"]
    dice = [2 * pred / (ref + pred) for ref, pred in CASES[:6]]
    assert (row["n"], row["difference"]) == (4, pytest.approx(np.mean([np.mean(dice[:3]), *dice[3:]]) - 1))


def test_areas_are_compared_by_delongs_test(tmp_path):
    truth = np.arange(14) < 8
    scores = np.random.default_rng(0).integers(1, 11, (2, 14)) / 16 + np.outer([0.25, 0.125], truth)
    folders = [
        scored(
            tmp_path / name,
            [(4 * int(is_lesioned), p * bar(4)) for is_lesioned, p in zip(truth, own, strict=True)],
            threshold=0.5,
        )
        for name, own in zip("ab", scores, strict=True)
    ]
    row = rows_by(compare(folders).tables["comparison"], "metric")["auroc"]
    wins = np.subtract(*((np.sign(own[truth][:, None] - own[~truth]) + 1) / 2 for own in scores))
    error = np.hypot(stats.sem(wins.mean(axis=0)), stats.sem(wins.mean(axis=1)))
    assert (row["difference"], row["p"]) == pytest.approx((wins.mean(), 2 * stats.norm.sf(abs(wins.mean()) / error)))


def test_areas_without_lesion_free_images_get_a_note(tmp_path):
    folder = scored(tmp_path / "maps", CASES[:3], threshold=0.5)
    result = compare({"a": folder, "b": folder}, metrics="auroc")
    assert result.comparison.empty and result.notes == ["AUROC needs both lesioned and lesion-free images: label 1"]
