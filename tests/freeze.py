"""Write every command's output into a new folder, to show that a refactoring changes nothing.

    python -m tests.freeze before      # then change the code
    python -m tests.freeze after --against before

A further file of runs (--runs) has a name and a command line on each line.
"""

import argparse
import csv
import difflib
import io
import json
import os
import re
import shlex
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

from segeval.cli import run

SAMPLE = Path(__file__).parents[1] / "sample_data"
SUBJECTS = "--metadata data/metadata.csv --subject subject"
RATERS = "data/raters/a data/raters/b data/raters/c"
RUNS = f"""
plain evaluate -r data/ref -p data/pred --report --case-files --require dice>=0.3
sensitive evaluate -r data/ref -p data/pred_sensitive
all evaluate -r data/ref -p data/pred --metrics all --tolerance 1,2 --confusion --average-labels --label stroke=1
matched evaluate -r data/ref -p data/pred --match-iou 0.25 --min-lesion-ml 0.05 --surface voxel-pooled
maps evaluate -r data/ref -p data/probabilities --threshold 0.5 --metrics overlap,lesion,soft --report
slices evaluate -r data/ref -p data/pred --slices axial
worst evaluate -r data/ref -p data/audited --missing worst
skipped evaluate -r data/ref -p data/audited --missing skip
isles evaluate -r data/ref -p data/pred --protocol isles2022
picai evaluate -r data/ref -p data/probabilities --protocol picai --threshold 0.5
nnunet evaluate -r data/ref -p data/pred --protocol nnunet
dicom evaluate -r data/dicom/ref -p data/dicom/seg
sharded evaluate -r data/ref -p data/pred --shard 1/2
sharded evaluate -r data/ref -p data/pred --shard 2/2
sharded summarize sharded
check check -r data/ref -p data/pred
groups summarize plain {SUBJECTS} --group-by site --visit visit --prevalence 0.05 --report
compare compare plain sensitive {SUBJECTS} --report
raters raters {RATERS} --pred data/pred {SUBJECTS} --report
staple raters {RATERS} --consensus staple
edits edits --auto data/pred_sensitive --corrected data/ref --audited data/audited --groups --report
applied apply-rules edits/rules.toml data/pred_sensitive
volumes volumes data/pred_sensitive --report
sure volumes data/probabilities --threshold 0.7
phantom phantom --cases 3 --shift 2 --miss 0.2 --false-positives 1 --shape 96,96,20 --lesion-ml 0.1,3
"""
UNCOMPARED = (".segeval", "records.jsonl", ".png", ".svg")  # these hold digests of the code, or repeat report.html


def write_outputs(folder, runs, only):
    folder.mkdir(parents=True)
    (folder / "data").symlink_to(SAMPLE)
    os.chdir(folder)
    for name, *arguments in map(shlex.split, filter(None, runs.splitlines())):
        if only and name not in only:
            continue
        with redirect_stdout(io.StringIO()) as stdout, redirect_stderr(io.StringIO()) as stderr:
            status = run([*arguments, "-o", name])
        Path(name).mkdir(exist_ok=True)
        Path(name, "terminal.txt").write_text(f"exit {status}\n{stdout.getvalue()}{stderr.getvalue()}")


def comparable_lines(path, folder, ignore_wording):
    if not path.exists():
        return ["(no such file)"]
    text = path.read_bytes().decode("utf-8", "backslashreplace").replace(str(folder), "")
    if path.name == "run.json":
        left_out = (
            "versions",
            "scored_with",
            "shard",
            "coded_notes",
            "case_settings",
            "roles",
            *(("notes", "failures") if ignore_wording else ()),
        )
        text = json.dumps(
            {key: value for key, value in json.loads(text).items() if key not in left_out}, indent=1, sort_keys=True
        )
        return re.sub(r'"[0-9a-f]{64}"', '"digest"', text).splitlines()
    if ignore_wording and path.suffix == ".csv":
        return [str(row | {"note": None}) for row in csv.DictReader(io.StringIO(text))]
    if ignore_wording and path.suffix in (".txt", ".md", ".tex", ".html", ".toml"):
        return re.findall(r"[0-9]+(?:\.[0-9]+)?", re.sub(r"(?s)<(svg|script|style).*?</\1>|<[^>]*>", " ", text))
    return text.splitlines()


def differences(before, after, ignore_wording):
    """The first differing lines of each file that both runs were asked to write."""
    for name in sorted(path.name for path in after.iterdir() if path.name != "data"):
        files = {path.relative_to(side) for side in (before, after) for path in (side / name).rglob("*")}
        for file in sorted(files):
            if file.name.endswith(UNCOMPARED) or (before / file).is_dir() or (after / file).is_dir():
                continue
            old, new = (comparable_lines(side / file, side, ignore_wording) for side in (before, after))
            if old != new:
                lines = list(difflib.unified_diff(old, new, n=0, lineterm=""))[2:]
                yield "\n    ".join([f"{file}: {len(lines)} lines", *(line[:200] for line in lines[:8])])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--against", type=Path, help="an earlier folder to compare with")
    parser.add_argument("--runs", type=Path, help="a file of runs, in place of those on sample_data")
    parser.add_argument("--only", nargs="+", default=(), help="the names of some runs")
    parser.add_argument("--ignore-wording", action="store_true", help="leave out notes, and the words of any text")
    options = parser.parse_args()
    folder, before = options.folder.absolute(), options.against and options.against.absolute()
    write_outputs(folder, options.runs.read_text() if options.runs else RUNS, options.only)
    found = list(differences(before, folder, options.ignore_wording)) if before else []
    print(*found, f"{len(found)} files differ" if before else f"written to {folder}", sep="\n")
    return bool(found)


if __name__ == "__main__":
    sys.exit(main())
