"""Numbers as text, alike in the terminal and the report."""

from segeval.metrics.catalogue import metric_named


def number(value: float | None, unit: str = "") -> str:
    """Scores to three decimals; other values to about three digits."""
    if value is None:
        return "-"
    if isinstance(value, int):
        return str(value)
    decimals = 3 if not unit or 0 < abs(value) < 0.1 else 2 if abs(value) < 10 else 1 if abs(value) < 1000 else 0
    return f"{value:z.{decimals}f}"


def value_text(value: float | None, unit: str) -> str:
    """A value too small for three decimals, as a Brier score is, must not read as zero."""
    return f"{value:.1e}" if value and 1e-12 < abs(value) < 0.001 else number(value, unit)


def estimate_text(value: float | None, low: float | None, high: float | None, unit: str) -> str:
    shown = value_text(value, unit)
    return shown if low is None else f"{shown} [{value_text(low, unit)}, {value_text(high, unit)}]"


def unit_of(name: str) -> str:
    metric = metric_named(name)
    return metric.unit if metric else "mL" if name.endswith("_ml") else ""
