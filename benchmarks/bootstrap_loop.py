"""The script that segeval's statistics replace: pandas, and scipy.stats.bootstrap for each metric.

`bootstrap_loop.py summarize|compare TABLE.csv SECONDS_FILE`. It makes only the intervals of summary.csv or
comparison.csv, with as many resamples as segeval, and passes over constant columns as segeval does.
"""

import sys
import time
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

NAMES = ["method", "case", "label", "status", "lesioned", "alignment", "pred_outside_ml", "note"]


def intervals(table):
    for name in table:
        values = table[name].dropna().to_numpy(float)
        if len(values) >= 5 and np.ptp(values):
            result = stats.bootstrap((values,), np.mean, n_resamples=2000, method="percentile", rng=0)
            print(name, values.mean(), *result.confidence_interval)


def main(job, path, seconds_file):
    table = pd.read_csv(path)
    started = time.process_time()
    for _, group in table.groupby(["label", "lesioned"]):
        metrics = group.columns.difference(NAMES)
        if job == "summarize":
            intervals(group[metrics])
        else:
            methods = [rows.set_index("case")[metrics] for _, rows in group.groupby("method")]
            for first, second in combinations(methods, 2):
                intervals(first - second)
    Path(seconds_file).write_text(str(time.process_time() - started))


if __name__ == "__main__":
    main(*sys.argv[1:])
