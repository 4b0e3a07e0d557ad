"""--invalid worst, for the faults that only a whole cohort or a protocol shows."""

from collections.abc import Callable
from dataclasses import replace

from segeval.errors import CohortError
from segeval.labels.spec import LabelSpec
from segeval.results.records import CaseRecord

Check = Callable[[list[CaseRecord]], CohortError | None]


def with_invalid_as_missing(records: list[CaseRecord], spec: LabelSpec, check: Check) -> list[CaseRecord]:
    """`check` says why a cohort is refused. A fault that perfect predictions would have too stays an error."""
    records = [_without_misfit(record) for record in records]
    failure = check(records)
    if failure is None or check(list(map(_as_perfect, records))):
        return records
    known = {name for record in records for name in record.ref_structures} | spec.values | spec.defined_values

    def is_suspect(record: CaseRecord) -> bool:
        backdrop = (record.backdrops or {}).get("pred")
        has_unknown = any(has_voxels and name not in known for name, has_voxels in record.pred_structures.items())
        return has_unknown or bool(backdrop and (backdrop["is_suspect"] or backdrop["is_contradicted"]))

    records = [_as_missing(record, failure.cause) if is_suspect(record) else record for record in records]
    if failure := check(records):  # no single file is the cause
        records = [_as_missing(record, failure.cause) for record in records]
    return records


def _without_misfit(record: CaseRecord) -> CaseRecord:
    own, unpredicted = (part and part.protocol and part.protocol.misfit for part in (record, record.unpredicted))
    return _as_missing(record, f"the protocol does not fit it: {own[0]}") if own and not unpredicted else record


def _as_missing(record: CaseRecord, cause: str) -> CaseRecord:
    if record.unpredicted is None:
        return record
    return replace(record.unpredicted, note=cause, inputs=record.inputs)


def _as_perfect(record: CaseRecord) -> CaseRecord:
    """As far as the checks of labels can tell."""
    if record.unpredicted is None:
        return record
    ref = (record.unpredicted.backdrops or {}).get("ref")
    backdrops = {"ref": ref, "pred": ref} if ref else {}
    return replace(record.unpredicted, status="ok", pred_structures=record.ref_structures, backdrops=backdrops)
