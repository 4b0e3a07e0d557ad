"""What the statistics add to a run, and `summarize` and `compare` beside scipy.stats.bootstrap.

Those two are timed on one core: the statistics alone, from scores in memory, and the whole process with its files.
Their inputs are put together from the scores of phantoms.
"""

import argparse
import random
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks.measure import SEGEVAL, process_cost
from segeval.results.folder import ResultFolder
from segeval.results.records import RunDescription
from segeval.results.store import load_result, write_records, write_run

PEER = [sys.executable, Path(__file__).with_name("bootstrap_loop.py")]
PARTS = ("overhead", "summarize", "compare")
ERRORS = ("--ragged", "2", "--shift", "1", "--miss", "0.1", "--split", "0.1", "--false-positives", "0.5")

# The command, with a clock around its statistics. A busy machine slows part and whole alike.
TIMED = """
import os, sys, time
from pathlib import Path
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
from segeval.cli import run
from segeval.commands.evaluate import evaluation
def timed(call):
    def timing(*arguments):
        global spent
        started = time.process_time()
        made = call(*arguments)
        spent += time.process_time() - started
        return made
    return timing
spent = 0
evaluation.cohort_tables = timed(evaluation.cohort_tables)
if sys.argv[2] == "compare":
    from segeval.commands.compare import comparison
    comparison._compare = timed(comparison._compare)
status = run(sys.argv[2:])
Path(sys.argv[1]).write_text(f"{spent} {sum(os.times()[:4])} {'scipy.stats' in sys.modules}")
sys.exit(status)
"""


def assemble(pool, out, *, cases, labels, seed):
    """A result in which each label is absent from its own share of the cases, up to half."""
    scores = [label for record in pool.records for label in record.labels.values()]
    lesioned = [label for label in scores if label.values["lesioned"]]
    free = [label for label in scores if not label.values["lesioned"]] + [
        record.absent for record in pool.records[:100]
    ]
    reference, method = random.Random(0), random.Random(seed)
    shares = {str(label + 1): reference.uniform(0.5, 1) for label in range(labels)}
    records = []
    for number in range(cases):
        own = {name: method.choice(lesioned if reference.random() < share else free) for name, share in shares.items()}
        held = dict.fromkeys(own, True)
        record = replace(pool.records[0], case=f"{number:05}", labels=own, ref_structures=held, pred_structures=held)
        records.append(record)
    with ResultFolder(out) as folder:
        write_records(folder, records)
        inputs = {record.case: {} for record in records}
        write_run(folder, RunDescription(command="evaluate", settings=pool.run.settings, inputs=inputs))
    return out


def race(title, arguments, out, table):
    """Each side writes the CPU time of its statistics to a file."""
    own, other = out.with_name("segeval_s"), out.with_name("scipy_s")
    ours = process_cost([sys.executable, "-c", TIMED, own, *arguments, "-o", out, "-q"], fresh=out, repeats=1)
    peer = process_cost([*PEER, arguments[0], out / table, other], repeats=1)
    own_s, other_s = (float(path.read_text().split()[0]) for path in (own, other))
    print(f"{title}\n  statistics: segeval {own_s:.2f} s CPU, scipy {other_s:.2f} s: {other_s / own_s:.1f}x")
    print(f"  process: segeval{ours}\n           scipy  {peer}: {peer.cpu_s / ours.cpu_s:.1f}x", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--cases", type=int, default=1000)
    parser.add_argument("--labels", type=int, default=100)
    parser.add_argument("--methods", type=int, default=10)
    parser.add_argument("--cohort", nargs=2, type=Path, metavar=("REF", "PRED"), help="by default, 600 phantoms")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        ref, pred = args.cohort or (scratch / "phantom/ref", scratch / "phantom/pred")
        if not args.cohort:
            subprocess.run([*SEGEVAL, "phantom", "-o", ref.parent, "--cases", "600", *ERRORS, "--quiet"], check=True)
        evaluate = ["evaluate", "-r", ref, "-p", pred, "-o", scratch / "pool", "--jobs", "1", "--quiet"]
        whole = process_cost([sys.executable, "-c", TIMED, scratch / "spent", *evaluate], fresh=scratch / "pool")
        spent_s, total_s, has_scipy = (scratch / "spent").read_text().split()
        share = float(spent_s) / (float(total_s) - float(spent_s))
        print(f"evaluate {whole}\n  the statistics take {float(spent_s):.3f} s, which adds {share:.1%}")
        print(f"  scipy.stats imported: {has_scipy}")
        pool, out = load_result(scratch / "pool"), scratch / "out"
        if "summarize" in args.only:
            result = assemble(pool, scratch / "labels", cases=args.cases, labels=args.labels, seed=1)
            race(f"summarize, {args.cases} cases of {args.labels} labels", ["summarize", result], out, "cases.csv")
        if "compare" in args.only:
            numbers = range(1, args.methods + 1)
            results = [assemble(pool, scratch / f"m{n}", cases=args.cases, labels=1, seed=n) for n in numbers]
            for metrics, options in (("headline", []), ("all", ["--metrics", "all"])):
                title = f"compare, {args.methods} methods on {args.cases} cases, {metrics} metrics"
                race(title, ["compare", *results, *options], out, "scores.csv")


if __name__ == "__main__":
    main()
