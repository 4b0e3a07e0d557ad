"""The values of --extent: over which slices a label is scored."""

from segeval.errors import UsageError
from segeval.labels.tables import Written, parse_entries

RULES = ("reference", "common")


def parse_extents(written: Written) -> tuple[tuple[str, str], ...]:
    """Each label with its rule."""
    extents = []
    for entry in parse_entries(written, "--extent"):
        rule = ",".join(entry.sides[0]).strip().lower()
        if not entry.name or rule not in RULES:
            raise UsageError("--extent", f"{str(entry)!r} is not valid", "Write LABEL=reference or LABEL=common")
        extents.append((entry.title, rule))
    return tuple(extents)
