from segeval.cli.declare import Command
from segeval.cli.printing import print_summary
from segeval.options.evaluate import EvaluateOptions


def evaluate(options: EvaluateOptions) -> None:
    """Score predicted masks against reference masks.

    Files pair by name. OUT gets cases.csv, lesions.csv and summary.csv; a rerun scores only what changed.
    Exit status: 0 done, 1 a case failed, 2 refused before any work, 3 a --require limit was not met.
    """
    from segeval.api.evaluate import run_evaluate

    print_summary(lambda: run_evaluate(options), options)


command = Command(
    EvaluateOptions,
    evaluate,
    examples=(
        "segeval evaluate -r labels -p predictions -o results",
        "segeval evaluate -r labels -p predictions -o results --label core=1,3 --require 'dice>=0.7'",
        "segeval evaluate -r 'bids/{case}/anat/*_mask.nii.gz' -p maps -o results --threshold 0.5",
    ),
)
