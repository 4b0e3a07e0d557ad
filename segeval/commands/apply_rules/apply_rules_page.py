"""What `apply-rules` shows: how many lesions each rule deleted."""

from collections import Counter
from collections.abc import Iterator

from segeval.errors import pluralize
from segeval.report.display import Block, Notice, Presentation
from segeval.report.page import Results


def changes_summary(results: Results) -> Iterator[Block]:
    changes = results.tables["changes"]
    cases = pluralize(len(set(changes["case"])), "case")
    yield Notice("info", f"Deleted {pluralize(changes.row_count, 'lesion')} in {cases}.")
    for (rule, text), count in sorted(Counter(zip(changes["rule"], changes["delete_if"], strict=True)).items()):
        yield Notice("info", f"Rule {rule} ({text}): {count:,}")


PRESENTATION = Presentation(changes_summary)
