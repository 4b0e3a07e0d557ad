import shutil

import numpy as np
import pytest

from segeval.results.store import read_records
from tests.support import blobs, boxes, csv_files, read_csv, save, save_cohort


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def run_shards(cohort, cli):
    def call(indices, count, *options):
        for index in indices:
            assert cli(*cohort, "--shard", f"{index}/{count}", *options).status == 0

    return call


@pytest.fixture
def refusal(cli, out):
    def call(*arguments):
        outcome = cli("summarize", *(arguments or [out]), "-o", out)
        assert outcome.status == 2
        assert not (out / "summary.csv").exists()
        return outcome.stderr

    return call


@pytest.mark.parametrize("count", [7, 33])
def test_shards_join_to_the_same_bytes_without_any_image(run_shards, cli, out, tmp_path, expected_csvs, count):
    run_shards(range(1, count + 1), count)
    assert [path.name for path in out.iterdir()] == ["shards"]
    assert not list(out.rglob("summary*"))
    sizes = [len(read_records(folder)) for folder in (out / "shards").iterdir()]
    assert max(sizes) - min(sizes) == 1
    shutil.rmtree(tmp_path / "ref"), shutil.rmtree(tmp_path / "pred")
    for _ in range(2):
        assert cli("summarize", out, "-o", out).status == 0
        assert csv_files(out) == expected_csvs


def test_single_cases_join_to_the_same_bytes(cohort, cli, out, tmp_path, expected_csvs, refusal):
    ref = tmp_path / "ref"
    for path in sorted(ref.iterdir()):
        cli("evaluate", "-r", path, "-p", tmp_path / "pred" / path.name, "-o", out / "each" / path.name[:3])
    each = sorted((out / "each").iterdir())
    assert "no result for 1 reference: 029" in refusal(*each[:-1], "--expect", ref)
    assert "duplicates" in refusal(*each, each[3])
    for results in (each, [out / "each"], [out]):
        assert cli("summarize", *results, "--expect", ref, "-o", out).status == 0
        assert csv_files(out) == expected_csvs


def test_a_result_can_be_summarised_in_place(cohort, cli, out, expected_csvs):
    cli(*cohort)
    for _ in range(2):
        assert cli("summarize", out, "-o", out).status == 0
        assert csv_files(out) == expected_csvs
    assert "reused 30" in cli(*cohort).stderr


def test_a_new_prediction_reaches_the_summary_through_its_shard(run_shards, cli, out, tmp_path):
    run_shards([1, 2], 2)
    cli("summarize", out, "-o", out)
    shutil.copy(tmp_path / "ref/001.nii.gz", tmp_path / "pred/001.nii.gz")
    run_shards([1, 2], 2)
    cli("summarize", out, "-o", out)
    assert [row["dice"] for row in read_csv(out / "cases.csv") if row["case"] == "001"] == ["1", "1", ""]


def test_gaps_are_refused_by_name(run_shards, refusal, out):
    run_shards([1, 3, 4], 5)
    (out / "shards/4-of-5/run.json").unlink()  # as in a run that was killed
    assert "Rerun --shard 2/5, 4/5, 5/5" in refusal()
    assert "Rerun --shard 2/5, 4/5, 5/5" in refusal(out / "shards/1-of-5", out / "shards/3-of-5")


def test_differing_settings_are_refused_by_name(run_shards, refusal):
    run_shards([2, 3], 3)
    run_shards([1], 3, "--connectivity", 6)
    message = refusal()
    assert "connectivity 6, not 26" in message
    assert message.rstrip().endswith("1-of-3.")


def test_shards_of_another_case_list_are_refused(run_shards, refusal, tmp_path):
    run_shards([1, 2], 2)
    (tmp_path / "ref/005.nii.gz").unlink()
    run_shards([2], 2)
    assert "Rerun --shard 1/2" in refusal()


def test_another_number_of_shards_is_refused(run_shards, cohort, cli):
    run_shards([1], 3)
    for options in (["--shard", "1/1"], []):
        outcome = cli(*cohort, *options)
        assert (outcome.status, "split into 3 shards" in outcome.stderr) == (2, True)


def test_a_failed_case_in_a_shard_stops_the_summary(cohort, cli, out, tmp_path):
    (tmp_path / "pred/004.nii.gz").write_bytes(b"")
    assert sorted(cli(*cohort, "--shard", f"{index}/2").status for index in (1, 2)) == [0, 1]
    outcome = cli("summarize", out, "-o", out)
    assert (outcome.status, "004.nii.gz" in outcome.stderr) == (1, True)
    assert not (out / "summary.csv").exists()


def test_whether_255_is_label_1_is_decided_by_the_whole_cohort(cli, out, tmp_path):
    one, other = boxes(np.s_[:3, :3, :3]), boxes(np.s_[9:, 9:, 9:])
    ref, pred = save_cohort(tmp_path, {"a": (255 * one, one), "b": (255 * one + other, 255 * one + other)})
    for index in (1, 2):
        cli("evaluate", "-r", ref, "-p", pred, "-o", out, "--shard", f"{index}/2")
    assert cli("summarize", out, "-o", out).status == 0
    assert [(row["label"], row["tp"]) for row in read_csv(out / "cases.csv")][:2] == [("1", "0"), ("255", "0")]


def test_a_folder_that_is_no_result_is_refused(refusal, tmp_path):
    assert "no finished segeval result" in refusal(tmp_path / "nowhere")


def test_a_shard_left_over_from_another_method_is_refused(run_shards, refusal, tmp_path):
    run_shards([1, 2], 2)
    shutil.copytree(tmp_path / "ref", tmp_path / "pred", dirs_exist_ok=True)
    run_shards([1], 2)
    assert "Rerun --shard 2/2" in refusal()


def test_only_the_shard_of_a_mended_file_needs_a_rerun(cohort, cli, out, tmp_path, expected_csvs):
    mended = (tmp_path / "pred/004.nii.gz").read_bytes()
    (tmp_path / "pred/004.nii.gz").write_bytes(b"")
    (failed,) = [index for index in (1, 2, 3) if cli(*cohort, "--shard", f"{index}/3").status]
    (tmp_path / "pred/004.nii.gz").write_bytes(mended)
    cli(*cohort, "--shard", f"{failed}/3")
    assert cli("summarize", out, "-o", out).status == 0
    assert csv_files(out) == expected_csvs


def test_a_limit_given_to_the_shards_is_judged_when_they_are_joined(run_shards, cli, out):
    run_shards([1, 2], 2, "--require", "dice>1")
    assert cli("summarize", out, "-o", out).status == 3


def test_a_result_never_gives_way_to_an_unrelated_one_within_it(cohort, cli, out, tmp_path, expected_csvs):
    cli(*cohort)
    cli("evaluate", "-r", tmp_path / "ref", "-p", tmp_path / "ref", "-o", out / "perfect")
    for _ in range(2):
        cli("summarize", out, "-o", out)
    assert csv_files(out) == expected_csvs


def test_shards_from_other_code_are_refused(run_shards, refusal, monkeypatch):
    run_shards([1], 2)
    monkeypatch.setattr("segeval.results.fingerprint.code_digest", lambda: "a later release")
    run_shards([2], 2)
    assert refusal().rstrip().endswith("1-of-2.")


def test_a_case_left_out_of_a_join_does_not_come_back(cli, out, tmp_path, cohort):
    for name in ("001", "002"):
        cli("evaluate", "-r", tmp_path / "ref", "-p", tmp_path / "pred", "--case", name, "-o", out / name)
    cli("summarize", out / "002", "-o", out)
    cli("summarize", out, "-o", tmp_path / "regrouped")
    assert list(read_records(tmp_path / "regrouped")) == ["002"]


def test_a_new_shard_removes_the_summary_of_the_earlier_ones(cohort, cli, tmp_path):
    out = tmp_path / "out"
    for shard in ("1/2", "2/2"):
        cli(*cohort, "--shard", shard, "-j", 1)
    assert cli("summarize", out, "-o", out).status == 0
    for path in (tmp_path / "ref").iterdir():  # another model
        shutil.copy(path, tmp_path / "pred")
    assert cli(*cohort, "--shard", "1/2", "-j", 1).status == 0
    assert not (out / "summary.csv").exists()
    assert cli("summarize", out, "-o", out).status == 2
    cli(*cohort, "--shard", "2/2", "-j", 1)
    assert cli("summarize", out, "-o", out).status == 0
    assert (out / "summary.csv").exists()


def test_summarize_says_which_command_takes_the_options_that_it_advises(cli, tmp_path):
    for role in ("ref", "pred"):
        for name in ("a/liver", "a/tumour", "b/liver"):
            save(tmp_path / role / f"{name}.nii.gz", blobs(1, (12, 12, 8), 0.05))
    masks = ("-r", tmp_path / "ref/{case}/{label}.nii.gz", "-p", tmp_path / "pred/{case}/{label}.nii.gz")

    def joined(*options):
        for case in "ab":
            assert cli("evaluate", *masks, "--case", case, "-o", tmp_path / "jobs" / case, *options).status == 0
        return cli("summarize", tmp_path / "jobs", "-o", tmp_path / "out")

    refused = joined()
    assert refused.status == 1
    assert "--missing-ref empty" in refused.stderr
    assert "These are options of `segeval evaluate`: run it again with them" in refused.stderr
    assert joined("--missing-ref", "empty", "--missing", "empty").status == 0


def test_results_of_two_commands_are_not_joined(cli, tmp_path):
    save(tmp_path / "masks/a.nii.gz", blobs(1, (12, 12, 8), 0.05))
    cli("evaluate", "-r", tmp_path / "masks", "-p", tmp_path / "masks", "-o", tmp_path / "scores", "-j", 1)
    cli("volumes", tmp_path / "masks", "-o", tmp_path / "volumes", "-j", 1)
    outcome = cli("summarize", tmp_path / "scores", tmp_path / "volumes", "-o", tmp_path / "out")
    assert outcome.status == 2
    assert "results of both `segeval evaluate` and `segeval volumes`" in outcome.stderr
