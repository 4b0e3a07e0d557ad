import subprocess

import segeval
from tests.support import csv_files


def make(example, *arguments):
    command = ["make", "-f", f"docs/examples/{example}.mk", "OUT=out", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_one_target_is_made_once_and_never_survives_a_failed_gate(workplace):
    assert make("one-target").returncode == 0
    assert make("one-target", "--question").returncode == 0
    next((workplace / "sample_data/pred").iterdir()).touch()
    assert make("one-target", "--question").returncode == 1
    assert make("one-target", "REQUIRE=dice>=0.999").returncode != 0
    assert not (workplace / "out/summary.csv").exists()


def test_a_rule_per_case_gives_the_same_bytes_and_repeats_only_what_changed(workplace):
    assert make("per-case", "-j4").returncode == 0
    segeval.evaluate("sample_data/ref", "sample_data/pred", out="whole", binary=True)
    assert csv_files(workplace / "out") == csv_files(workplace / "whole")
    next((workplace / "sample_data/pred").iterdir()).touch()
    again = make("per-case", "-j4").stdout
    assert (again.count("segeval evaluate"), again.count("segeval summarize")) == (1, 1)
