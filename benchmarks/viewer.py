"""The report's viewer on a large cohort: python -m benchmarks.viewer REF PRED. Needs Chromium and the browser extra."""

import argparse
import shutil
import statistics
import tempfile
from itertools import cycle
from pathlib import Path

from playwright.sync_api import sync_playwright

from benchmarks.measure import SEGEVAL, process_cost

# For each case, the milliseconds from a change of the address until its three planes are drawn.
_SHOW_EVERY_CASE = """async () => {
  const times = [];
  for (const name of viewer.cases.keys()) {
    const started = performance.now();
    address.amend(viewOf(name));
    await viewer.follow();
    await new Promise((drawn) => requestAnimationFrame(() => setTimeout(drawn)));
    times.push(performance.now() - started);
  }
  return times;
}"""


def copy_cohort(ref: Path, pred: Path, folder: Path, cases: int) -> None:
    """The pairs of equal name, over and over."""
    for role, source in (("ref", ref), ("pred", pred)):
        (folder / role).mkdir()
        for number, path in zip(range(cases), cycle(sorted(ref.glob("*.nii.gz")))):
            shutil.copy(source / path.name, folder / role / f"case_{number:05}.nii.gz")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ref", type=Path)
    parser.add_argument("pred", type=Path)
    parser.add_argument("--cases", type=int, default=600)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        folder, out = Path(scratch), Path(scratch, "out")
        copy_cohort(arguments.ref, arguments.pred, folder, arguments.cases)
        evaluate = [*SEGEVAL, "evaluate", "-r", folder / "ref", "-p", folder / "pred", "-o", out, "--binary", "-q"]
        scoring = process_cost(evaluate, repeats=arguments.repeats, fresh=out)
        writing = process_cost([*SEGEVAL, "report", out, "-q"], repeats=arguments.repeats)
        print(f"evaluate {scoring}\nreport   {writing}: {writing.cpu_s / scoring.cpu_s:.2f} times the CPU time")
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto((out / "report.html").as_uri())
        opened_ms = page.evaluate("performance.getEntriesByType('navigation')[0].loadEventStart")
        print(f"The page has {(out / 'report.html').stat().st_size / 1e6:.2f} MB, and opens in {opened_ms:.0f} ms.")
        times_ms = page.evaluate(_SHOW_EVERY_CASE)
        print(
            f"{len(times_ms)} cases show in a median of {statistics.median(times_ms):.0f} ms, at most {max(times_ms):.0f}."
        )


if __name__ == "__main__":
    main()
