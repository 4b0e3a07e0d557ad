"""One group's part of a row that keeps lesioned and lesion-free apart."""

from segeval.stats.intervals import Estimate


def group_cells(group: str, estimate: Estimate, n: int) -> dict[str, float | None]:
    """One group's part of a row that keeps lesioned and lesion-free apart."""
    return {
        group: estimate.value,
        f"{group}_n": n,
        f"{group}_ci_low": estimate.ci_low,
        f"{group}_ci_high": estimate.ci_high,
    }
