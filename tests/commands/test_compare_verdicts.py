"""Which tests decide, and that nothing gains by a miss or a withheld file."""

import numpy as np
import pytest
from scipy import stats

import segeval
from benchmarks.compare_error_rates import DICE, HD95, Study, verdict_rates
from segeval import SegevalError, compare
from tests.stats.cohorts import bar, rows_by, save_bars
from tests.support import read_csv


def scored(folder, cases, **options):
    return segeval.evaluate(*save_bars(folder.with_suffix(".in"), cases), out=folder, quiet=True, jobs=1, **options)


def found(lengths):
    return [(20, length) for length in lengths]


def dice(lengths):
    return 2 * np.array(lengths) / (20 + np.array(lengths))


def rows_of(result, table="comparison", *columns):
    return rows_by(result.tables[table], *(columns or ("metric", "group")))


@pytest.mark.parametrize(
    "study", [Study(12, labels=2), Study(12, measures=(HD95,)), Study(12, (3, 3), run_sd=0.3, measures=(DICE,))]
)
def test_equal_methods_are_seldom_told_apart(study):
    assert max(verdict_rates(study, 150).values()) <= stats.binom.ppf(0.99, 150, 0.05) / 150


def test_eight_organs_in_twelve_cases_show_their_difference(tmp_path):
    def organs(length):
        return sum((label + 1) * bar(length, 20 * (label % 2), label // 2) for label in range(8))

    results = {
        name: scored(tmp_path / name, [(organs(16), organs(least + case % 2)) for case in range(12)], metrics="dice")
        for name, least in (("good", 15), ("poor", 4))
    }
    tests = compare(results).comparison
    decided = tests[tests.better.notna()]
    assert list(decided.label) == ["average", *"12345678"] and set(decided.better) == {"good"}
    assert list(decided.family) == ["primary"] + ["labels"] * 8
    assert list(decided.p_holm) == pytest.approx([2 / 2**12] + [8 * 2 / 2**12] * 8)
    assert tests.query("metric != 'dice'").family.eq("exploratory").all()


LENGTHS = {"base": [10, 12, 14, 11, 13, 15, 9, 16], "ours": [14, 15, 14, 17, 12, 19, 15, 18]}


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two")
    return {name: scored(folder / name, found(lengths)) for name, lengths in LENGTHS.items()}


@pytest.mark.parametrize(
    ("options", "primary"),
    [
        ({}, {"dice"}),
        ({"metrics": "all"}, {"dice"}),
        ({"metrics": "recall,hd95_mm"}, {"recall", "hd95_mm"}),
        ({"metrics": "recall", "primary": "nsd,sensitivity"}, {"nsd", "sensitivity"}),
    ],
)
def test_the_primary_family(two, options, primary):
    tests = compare(two, **options).comparison
    assert set(tests.query("family == 'primary'").metric) == primary
    assert tests.query("family == 'exploratory'")[["p_holm", "better"]].isna().all(axis=None)


def test_differences_from_a_baseline_with_wins_and_bias(two):
    result = compare({**two, "copy": two["ours"]}, baseline="base")
    assert set(zip(result.comparison.method_a, result.comparison.method_b, strict=True)) == {
        ("ours", "base"),
        ("copy", "base"),
    }
    rows, gains = rows_of(result), dice(LENGTHS["ours"]) - dice(LENGTHS["base"])
    row = rows["dice", "lesioned"]
    assert [row[name] for name in ("wins", "ties", "losses", "worst_case", "p_z")] == [6, 1, 1, "c04", None]
    assert (row["difference"], row["worst_loss"]) == pytest.approx((gains.mean(), -gains.min()))
    assert row["least_detectable"] == pytest.approx(stats.t.ppf([0.975, 0.8], 7).sum() * stats.sem(gains))
    assert rows["volume_error_ml", "lesioned"]["difference"] == pytest.approx(3)
    assert rows["localised_sensitivity", "lesioned"]["test"] == "mcnemar"


@pytest.mark.parametrize(
    ("baseline", "margin", "verdict"),
    [
        ("base", 0.05, "non-inferior"),
        ("base", 0.3, "equivalent"),
        ("ours", 0.1, "inconclusive"),
        ("ours", 0.001, "inferior"),
    ],
)
def test_margins(two, baseline, margin, verdict):
    """The t interval of ours minus base is 0.02 to 0.19."""
    rows = rows_of(compare(two, baseline=baseline, margin={"dice": margin}))
    assert (rows["dice", "lesioned"]["margin_verdict"], rows["recall", "lesioned"]["margin_verdict"]) == (verdict, None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"baseline": "bsae"}, "nearest: base"),
        ({"primary": "dcie"}, "nearest: dice"),
        ({"margin": "dice=0,02"}, "above 0"),
        ({"margin": "dice=2"}, "below 1"),
        ({"margin": "0.02"}, "is not valid"),
        ({"external": "base=x"}, "no result of ours"),
    ],
)
def test_bad_options_are_refused(two, options, message):
    with pytest.raises(SegevalError, match=message):
        compare(two, **options)


@pytest.mark.parametrize("miss_distance", [None, 1])
def test_distances_go_by_ranks_and_a_miss_is_worst(tmp_path, miss_distance):
    options = {"miss_distance": miss_distance, "metrics": "hd_mm"}
    close = scored(tmp_path / "close", found([19] * 17 + [0] * 3), **options)
    far = scored(tmp_path / "far", found([17] * 20), **options)
    result = compare({"close": close, "far": far}, metrics="hd_mm")
    row, ranks = rows_of(result)["hd_mm", "lesioned"], rows_of(result, "ranks", "method")
    assert [(own["rank"], own["value"], own["penalties"]) for own in ranks.values()] == [(1, 10, 3), (2, 30, 0)]
    assert (row["difference"], row["wins"], row["losses"], row["test"]) == (-20, 17, 3, "signed_rank")
    signs = stats.binom.pmf(np.arange(18), 17, 0.5)[:, None] * stats.binom.pmf(np.arange(4), 3, 0.5)
    sums = 9 * (2 * np.arange(18)[:, None] - 17) + 19 * (2 * np.arange(4) - 3)  # the mid-ranks are 9 and 19
    assert row["p"] == pytest.approx(signs[np.abs(sums) >= 9 * 17 - 19 * 3].sum())


def test_withholding_files_gains_nothing(tmp_path):
    noisy = [(10, bar(9) + bar(1, 20) + bar(1, 30))] * 12 + [(0, 1)] * 3
    honest = scored(tmp_path / "honest", noisy)
    sly = scored(tmp_path / "sly", [(10, None)] * 8 + noisy[8:12] + [(0, None)] * 3, missing="worst")
    result = compare({"honest": honest, "sly": sly}, metrics="all", primary="lesion_fp")
    assert result.ranks.query("method == 'honest'")["rank"].eq(1).all() and not result.comparison.losses.any()
    row = rows_of(result)["lesion_fp", "lesioned"]
    assert (row["better"], row["mean_a"], row["mean_b"], row["penalties_b"]) == ("honest", 2, None, 8)


def test_too_few_cases_are_said_to_be_so(cli, tmp_path):
    folders = [scored(tmp_path / f"m{length}", found([length] * 5), metrics="dice").folder for length in (5, 20)]
    done = cli("compare", *folders, "-o", tmp_path / "out")
    assert "too few for any test" in done.stderr and "too few" in done.stdout


RUNS = {"base": [10, 11, 12], "ours": [11, 12, 16]}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    for name, lengths in RUNS.items():
        for number, length in enumerate(lengths):
            scored(folder / f"{name}_{number}", found([length] * 8), metrics="dice")
    (folder / "base_0.log").touch()
    return folder


def test_runs_by_a_pattern_or_a_list(runs):
    ours = [runs / f"ours_{number}" for number in range(3)]
    result = compare([f"base={runs}/base_?", f"ours={','.join(map(str, ours))}"], baseline="base")
    assert result.tables == compare({"base": runs / "base_[0-9]", "ours": ours}, baseline="base").tables
    row, own = rows_of(result)["dice", "lesioned"], rows_of(result, "ranks", "method", "metric")["ours", "dice"]
    # Every case is a win, but the runs overlap.
    assert (row["wins"], row["better"], row["test"]) == (8, None, "runs_t")
    welch = stats.ttest_ind(dice(RUNS["ours"]), dice(RUNS["base"]), equal_var=False)
    assert (row["p"], row["ci_low"], row["ci_high"]) == pytest.approx((welch.pvalue, *welch.confidence_interval()))
    assert (own["value"], own["sd_runs"]) == pytest.approx((dice(RUNS["ours"]).mean(), dice(RUNS["ours"]).std(ddof=1)))


@pytest.mark.parametrize(("pattern", "message"), [("*_?", "a run of base and of ours"), ("none*", "no folder matches")])
def test_a_wrong_pattern_is_refused(runs, pattern, message):
    with pytest.raises(SegevalError, match=message):
        compare({"base": runs / "base_?", "ours": runs / pattern})


@pytest.mark.parametrize(
    ("protocol", "metric"), [("brats2023-gli", "lesion_dice"), ("nnunet", "dice"), ("picai", "score")]
)
def test_a_protocol_leads_with_its_official_values(tmp_path, protocol, metric):
    results = {
        "noisy": [(10, bar(10) + bar(1, 30))] * 5 + [(0, 1), (0, 1), (0, 0)],
        "quiet": [(10, length) for length in (5, 6, 7, 8, 9)] + [(0, 1), (0, 0), (0, 0)],
    }
    results = {name: scored(tmp_path / name, cases, protocol=protocol) for name, cases in results.items()}
    compared = compare(results)
    assert compared.comparison.query("family != 'exploratory'").metric.str.startswith("protocol:").all()
    ranks = rows_of(compared, "ranks", "method", "label", "metric")
    for name, result in results.items():
        official = result.protocol_summary.query("metric == @metric").iloc[0]
        assert ranks[name, official.label, f"protocol:{metric}"]["value"] == pytest.approx(official.value)


def test_the_table_for_a_paper_with_subgroups_and_an_external_set(cli, runs, tmp_path):
    good = scored(tmp_path / "good", found([20] * 8), metrics="dice").folder
    outside = [scored(tmp_path / f"x{length}", found([length] * 6), metrics="dice").folder for length in (20, 5)]
    (tmp_path / "sites.csv").write_text("case,site\n" + "".join(f"c0{case},0{case // 5}\n" for case in range(8)))
    done = cli(
        *("compare", f"base={runs}/base_0", f"a_&b={good}", "--baseline", "base"),
        *("--external", f"base={outside[0]}", "--external", f"a_&b={outside[1]}", "-o", tmp_path / "out"),
        *("--metadata", tmp_path / "sites.csv", "--group-by", "site"),
    )
    assert done.status == 0 and "these trained models" in done.stdout
    paper = segeval.report(tmp_path / "out", jobs=1).with_name("paper")
    assert r"a\_\&b & \textbf{1.000{*}}" in (paper / "results.tex").read_text()
    assert r"0.400$^\dagger$" in (paper / "results-test-set.tex").read_text()
    assert "| **1.000\\*** " in (paper / "results.md").read_text(encoding="utf-8")
    base, ours = read_csv(paper / "results-site.csv")
    assert (float(base["00/dice/lesioned"]), ours["01/dice/lesioned/n"]) == (pytest.approx(2 / 3), "3")
    assert not ours["00/dice/lesioned/verdict"]
