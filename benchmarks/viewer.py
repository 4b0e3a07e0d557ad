"""The report's viewer on a large cohort: python -m benchmarks.viewer REF PRED. Needs Chromium and the browser extra."""

import argparse
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import cycle
from pathlib import Path

from playwright.sync_api import CDPSession, sync_playwright

from benchmarks.measure import SEGEVAL, process_cost

# From a change of the address until the case's three planes have reached the screen.
_SHOW = """async (name) => {
  address.amend(viewOf(name));
  await viewer.follow();
  await new Promise((drawn) => requestAnimationFrame(() => setTimeout(drawn)));
}"""


def browser_cost_ms(session: CDPSession, action: Callable[[], object]) -> tuple[float, float]:
    """The wall time, and the CPU time of all of the browser's processes."""

    def clocks_s() -> tuple[float, float]:
        processes = session.send("SystemInfo.getProcessInfo")["processInfo"]
        return time.perf_counter(), sum(process["cpuTime"] for process in processes)

    before = clocks_s()
    action()
    after = clocks_s()
    return 1000 * (after[0] - before[0]), 1000 * (after[1] - before[1])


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
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        page, session, report = browser.new_page(), browser.new_browser_cdp_session(), out / "report.html"
        wall_ms, cpu_ms = browser_cost_ms(session, partial(page.goto, report.as_uri()))
        print(f"The page has {report.stat().st_size / 1e6:.2f} MB. It opens in {wall_ms:.0f} ms, {cpu_ms:.0f} ms CPU.")
        names = page.evaluate("[...viewer.cases.keys()]")
        costs = [browser_cost_ms(session, partial(page.evaluate, _SHOW, name)) for name in names[::10]]
        print(f"It holds {len(names)} cases. To show every tenth takes:")
        for clock, times_ms in zip(("wall", "CPU"), zip(*costs, strict=True), strict=True):
            print(f"  {clock}: a median of {statistics.median(times_ms):.0f} ms, and at most {max(times_ms):.0f} ms")


if __name__ == "__main__":
    main()
