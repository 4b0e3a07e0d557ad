"""Format 1 of records.jsonl and run.json. No other module knows their keys.

Released folders must open for ever. So never rename or remove a key here, and read each new key with a default.
"""

import base64
import json
import math
import re
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np

from segeval.notes import Note
from segeval.options.settings import Settings
from segeval.results.records import (
    CaseRecord,
    Confusion,
    Input,
    LabelDetails,
    LabelScores,
    ProtocolScores,
    RunDescription,
    Shard,
    SliceScores,
    SweepPoint,
)
from segeval.table import Table

Json = dict[str, Any]

VERSION = 1
SCORING_COMMANDS = ("evaluate", "summarize")  # their folders are of one kind
# The columns of CSV files that are text, even where they look like numbers.
TEXT_COLUMNS = (
    "case", "case_from", "case_to", "label", "from_label", "group", "group_by", "subject", "visit_from", "visit_to",
    "subgroup", "worst_case", "run", "file", "cause", "to",
    "region", "stratum", "method", "method_a", "method_b", "better", "require", "rater_a", "rater_b",
    "rater", "group_a", "group_b",
)  # fmt: skip

# Each is stored under the name of its option. A folder that lacks one was scored with that option's default,
# except as `decode_settings` says.
SETTINGS = (
    "min_lesion_mm",
    "missing", "missing_ref", "binary", "label", "alias", "ignore_label", "instances", "threshold", "ref_threshold",
    "interpolate_contours", "keep_contour_gaps", "outside", "ignore_geometry", "ignore_frame_of_reference", "spacing",
    "metrics", "surface", "surface_connectivity", "tolerance", "label_tolerance", "apl_tolerance", "miss_distance",
    "connectivity", "match_iou", "min_lesion_ml", "lesion_distances", "confusion", "protocol", "slices",
    "probabilities", "remove_below_ml", "keep_largest", "sweep", "invalid",
    "defined_labels", "organs", "pred_suffix", "contour_grid", "extent",
)  # fmt: skip

# The stored name of each `Source.format`. A format that is not here is stored under its own name.
STORED_FORMATS = {
    "analyze": "analyze",
    "dicom.rtstruct": "dicom.rtstruct",
    "dicom.seg": "dicom.seg",
    "dicom.series": "dicom.series",
    "itk": "itk",
    "metaimage": "metaimage",
    "mgh": "mgh",
    "nifti": "nifti",
    "nnunet": "nnunet",
    "nrrd": "nrrd",
    "picture": "picture",
    "structures": "structures",
}
_FORMATS = {stored: name for name, stored in STORED_FORMATS.items()}

# Early folders hold only the text of each note. These are the notes that a report needs, with their codes.
_EARLY_NOTES = {
    "resampled": re.compile(r"(?P<role>.*): resampled onto the common grid: .*", re.DOTALL),
    "geometry_partly_ignored": re.compile(r"only some methods were scored with --ignore-geometry: .*", re.DOTALL),
    "method_missing": re.compile(r"(?P<method>.*?) has no prediction \(--missing (?P<rule>\w+)\) for .*", re.DOTALL),
}


def encode_settings(settings: Settings) -> Json:
    options = settings.stored()
    return {key: options[key] for key in SETTINGS if key in options}


def decode_settings(stored: Json) -> Settings:
    """Raises a TypeError for a setting of a newer version."""
    return Settings.from_stored({"contour_grid": "scan"} | stored)  # without this key, contours were scored on voxels


def encode_run(run: RunDescription) -> Json:
    settings = encode_settings(run.settings)
    notes = {"notes": list(map(str, run.notes)), "coded_notes": list(map(_encode_note, run.notes))}
    inputs = {
        case: {role: {"path": mask.path, **_encode_hashes(mask)} for role, mask in masks.items()}
        for case, masks in run.inputs.items()
    }
    optional = {
        "scored_with": run.scored_with,
        "joined_within": run.joined_within,
        "left_out_within": run.left_out_within,
        "shard": run.shard and _encode_shard(run.shard),
    }
    body: Json
    if run.command in SCORING_COMMANDS:
        body = {
            "settings": settings,
            "statistics": run.options,
            "require": run.require,
            "labels": run.labels,
            "counts": run.counts,
            "inputs": inputs,
            "unpaired_predictions": run.unpaired_predictions,
            "images": run.images,
            **_present(optional),
            **notes,
        }
    elif run.command == "compare":
        body = {
            "methods": run.methods,
            "settings": settings,
            "with_roi": run.with_roi,
            "thresholds": run.thresholds,
            "statistics": run.options,
            "counts": run.counts,
            "absent_references": {"structures": run.structures_without_reference, "cases": run.cases_without_reference},
            **notes,
        }
    else:
        own = {
            "raters": run.raters or None,
            "labels": run.labels or None,
            "rules": run.rules,
            "roles": run.roles or None,
            "unpaired_predictions": run.unpaired_predictions or None,
            "case_settings": settings,
        }
        body = {
            "settings": run.options,
            "inputs": inputs,
            "failures": run.failures,
            **notes,
            **_present(own | optional),
        }
    files = dict(sorted(run.files.items()))
    head = {"format_version": VERSION, "command": run.command, "versions": run.versions}
    return head | body | {"files": list(files), "file_sha256": _present(files)}


def decode_run(stored: Json) -> RunDescription:
    """May raise ValueError, KeyError, TypeError or AttributeError."""
    if "statistics" in stored or stored["command"] in SCORING_COMMANDS:
        options, settings = stored.get("statistics", {}), stored["settings"]
    else:
        options = stored["settings"]
        settings = stored.get("case_settings") or {key: options[key] for key in SETTINGS if key in options}
    inputs = {
        case: {role: _decode_input(mask) for role, mask in masks.items()}
        for case, masks in stored.get("inputs", {}).items()
    }
    notes = list(map(_decode_note, stored.get("coded_notes", ()))) or list(map(_early_note, stored.get("notes", ())))
    absent_references = stored.get("absent_references", {})
    return RunDescription(
        command=stored["command"],
        settings=decode_settings(settings),
        options=options,
        require=stored.get("require", []),
        roles=stored.get("roles", []),
        labels=stored.get("labels", []),
        counts=stored.get("counts", {}),
        inputs=inputs,
        failures=stored.get("failures", {}),
        unpaired_predictions=stored.get("unpaired_predictions", []),
        images=stored.get("images"),
        with_roi=bool(stored.get("with_roi") or options.get("roi")) or any("roi" in masks for masks in inputs.values()),
        notes=notes,
        shard=_decode_shard(stored["shard"]) if "shard" in stored else None,
        scored_with=stored.get("scored_with"),
        joined_within=stored.get("joined_within"),
        left_out_within=stored.get("left_out_within"),
        methods=stored.get("methods", {}),
        thresholds=stored.get("thresholds", {}),
        structures_without_reference=absent_references.get("structures", 0),
        cases_without_reference=absent_references.get("cases", 0),
        raters=stored.get("raters", []),
        rules=stored.get("rules"),
        versions=stored["versions"],
        files=decode_files(stored),
    )


# These three also read the run.json of a newer version, whose other keys may be unknown.
def decode_version(stored: Json) -> int:
    return int(stored["format_version"])


def decode_command(stored: Json) -> str:
    return str(stored["command"])


def decode_files(stored: Json) -> dict[str, str | None]:
    """Each file that the run wrote, with its sha256 if that was stored. Another program's run.json gives none."""
    digests = stored.get("file_sha256", {})
    return {name: digests.get(name) for name in stored["files"]} if "segeval" in stored["versions"] else {}


def _encode_shard(shard: Shard) -> Json:
    return {
        "index": shard.index,
        "count": shard.count,
        "all_cases": list(shard.case_bytes),
        "input_bytes": list(shard.case_bytes.values()),
        "run_id": shard.run_id,
        "stamps": shard.stamps,
        "outdated_runs": shard.outdated_runs,
    }


def _decode_shard(stored: Json) -> Shard:
    return Shard(
        index=stored["index"],
        count=stored["count"],
        case_bytes=dict(zip(stored["all_cases"], stored["input_bytes"], strict=True)),
        run_id=stored.get("run_id"),
        stamps=stored.get("stamps", {}),
        outdated_runs=stored.get("outdated_runs", []),
    )


def _encode_note(note: Note) -> Json:
    def plain(value: object) -> object:
        return value.item() if isinstance(value, np.generic) else str(value)

    data = json.loads(json.dumps(dict(note.data), default=plain))
    return {"code": note.code, "wording": note.wording, "cases": note.cases, "data": data}


def _decode_note(stored: Json) -> Note:
    return Note(stored["code"], stored["wording"], tuple(stored["cases"]), stored["data"])


def _early_note(text: str) -> Note:
    for code, pattern in _EARLY_NOTES.items():
        if match := pattern.fullmatch(text):
            return Note(code, "{text}", data={"text": text, **match.groupdict()})
    return Note("text", "{text}", data={"text": text})


def encode_record(record: CaseRecord) -> Json:
    stored = {
        "case": record.case,
        "status": record.status,
        "note": record.note,
        "alignment": record.alignment,
        "ref_structures": record.ref_structures,
        "pred_structures": record.pred_structures,
        "labels": {label: _encode_scores(scores) for label, scores in record.labels.items()},
        "absent": record.absent and _encode_scores(record.absent),
        "joined": record.joined and _encode_scores(record.joined),
        "details": _encode_case_details(record),
        "inputs": {role: _encode_input(mask) for role, mask in record.inputs.items()},
        "method": record.settings_hash,
    }
    optional = {
        "structures": record.role_structures or None,
        "missing_roles": record.missing_roles or None,
        "notes": list(map(_encode_note, record.notes)) or None,
        "unpredicted": record.unpredicted and encode_record(record.unpredicted),
        "result": encode_result(record.result),
        "joined_result": encode_result(record.joined_result),
    }
    return stored | _present(optional)


def decode_record(stored: Json, result_type: object = None) -> CaseRecord:
    """Without `result_type`, a command's own result is left out. May raise ValueError, KeyError or TypeError."""
    record = CaseRecord(
        case=stored["case"],
        status=stored["status"],
        note=stored["note"],
        alignment=stored["alignment"],
        ref_structures=stored["ref_structures"],
        pred_structures=stored["pred_structures"],
        labels={label: _decode_scores(scores) for label, scores in stored["labels"].items()},
        absent=stored["absent"] and _decode_scores(stored["absent"]),
        joined=stored["joined"] and _decode_scores(stored["joined"]),
        role_structures=stored.get("structures", {}),
        missing_roles=tuple(stored.get("missing_roles", ())),
        notes=list(map(_decode_note, stored.get("notes", ()))),
        inputs={role: _decode_input(mask) for role, mask in stored["inputs"].items()},
        settings_hash=stored["method"],
    )
    _decode_case_details(stored["details"], record)
    if "unpredicted" in stored:
        record.unpredicted = decode_record(stored["unpredicted"])
    if result_type is not None:
        record.result = decode_result(stored.get("result"), result_type)
        record.joined_result = decode_result(stored.get("joined_result"), result_type)
    return record


def _present(stored: Json) -> Json:
    return {key: value for key, value in stored.items() if value is not None}


def _encode_scores(scores: LabelScores) -> Json:
    details = scores.details
    stored: Json = {
        "predicted": details.predicted,
        "ref_ml": details.ref_ml,
        "pred_ml": details.pred_ml,
        "highest": details.highest,
        "has_shades": details.has_shades,
        "ref_voxels": details.ref_voxels,
        "above_thresholds": details.above_thresholds,
        "exceeded_thresholds": details.exceeded_thresholds,
        "calibration": details.calibration,
        "sweep": details.sweep and list(map(list, details.sweep)),
        "regions": details.regions,
    }
    if details.slices is not None:
        stored["slices"] = [{"at": part.indices, **_encode_scores(part.scores)} for part in details.slices]
    return {"values": scores.values, "lesions": scores.lesions, "details": _present(stored)}


def _decode_scores(scores: Json) -> LabelScores:
    """It runs for every case and label, so it looks for the rarer keys only where they can be."""
    stored = scores["details"]
    details = LabelDetails(stored.get("predicted"), stored.get("ref_ml"), stored.get("pred_ml"))
    if "highest" in stored:
        details.highest = stored["highest"]
        details.has_shades = stored.get("has_shades")
        details.ref_voxels = stored.get("ref_voxels")
        details.above_thresholds = stored.get("above_thresholds")
        details.exceeded_thresholds = stored.get("exceeded_thresholds")
        details.calibration = stored.get("calibration")
    details.regions = stored.get("regions")
    if "sweep" in stored:
        details.sweep = [SweepPoint(*point) for point in stored["sweep"]]
    if "slices" in stored:
        details.slices = [SliceScores(part["at"], _decode_scores(part)) for part in stored["slices"]]
    return LabelScores(scores["values"], scores["lesions"], details)


def _encode_case_details(record: CaseRecord) -> Json:
    stored: Json = {}
    if record.backdrops is not None:
        stored["backdrops"] = {
            role: {
                "value": backdrop["value"],
                "has_zero": backdrop["has_zero"],
                "is_suspect": backdrop["is_suspect"],
                "is_contradicted": backdrop["is_contradicted"],
            }
            for role, backdrop in record.backdrops.items()
        }
    if protocol := record.protocol:
        scores = {"labels": protocol.labels, "lesion_free": protocol.lesion_free}
        stored["protocol"] = {"misfit": protocol.misfit} if protocol.misfit else scores
    if confusion := record.confusion:
        sizes = {"ref_voxels": confusion.ref_voxels, "voxel_ml": confusion.voxel_ml}
        stored["confusion"] = {"cells": confusion.cells, **sizes}
    if record.ignored:
        stored["ignored"] = record.ignored
    if record.used_aliases is not None:
        stored["used_aliases"] = record.used_aliases
    if not record.has_reference:
        stored["no_reference"] = True
    if record.named_structures:
        stored["named"] = record.named_structures
    return stored


def _decode_case_details(stored: Json, record: CaseRecord) -> None:
    if "backdrops" in stored:
        record.backdrops = {
            role: {
                "value": backdrop["value"],
                "has_zero": backdrop["has_zero"],
                "is_suspect": backdrop["is_suspect"],
                "is_contradicted": backdrop["is_contradicted"],
            }
            for role, backdrop in stored["backdrops"].items()
        }
    if protocol := stored.get("protocol"):
        misfit = tuple(protocol["misfit"]) if "misfit" in protocol else None
        record.protocol = ProtocolScores(protocol.get("labels", {}), protocol.get("lesion_free", []), misfit)
    if confusion := stored.get("confusion"):
        record.confusion = Confusion(
            list(map(tuple, confusion["cells"])), confusion["ref_voxels"], confusion["voxel_ml"]
        )
    record.ignored = stored.get("ignored", [])
    record.used_aliases = stored.get("used_aliases")
    record.has_reference = not stored.get("no_reference")
    record.named_structures = stored.get("named", {})


def _encode_input(mask: Input, *, is_part: bool = False) -> Json:
    stored = {
        "path": mask.path,
        "format": STORED_FORMATS.get(mask.format, mask.format),
        "files": None if mask.files == (mask.path,) else mask.files,
        "series": mask.series or None,
        "structures": [[name, _encode_input(part, is_part=True)] for name, part in mask.structures] or None,
        "earlier_paths": mask.earlier_paths or None,
    }
    return _present(stored) if is_part else _present(stored) | _encode_hashes(mask)


def _encode_hashes(mask: Input) -> Json:
    optional = {"ordered_sha256": mask.ordered_sha256, "series_sha256": mask.series_sha256}
    return {"sha256": mask.sha256, **_present(optional)}


def _decode_input(stored: Json) -> Input:
    stored_format: str = stored.get("format", "")  # run.json has only the path and the hashes
    return Input(
        path=stored["path"],
        format=_FORMATS.get(stored_format, stored_format),
        files=tuple(stored.get("files", [stored["path"]])),
        series=tuple(stored.get("series", ())),
        structures=tuple((name, _decode_input(part)) for name, part in stored.get("structures", ())),
        sha256=stored.get("sha256"),
        ordered_sha256=stored.get("ordered_sha256"),
        series_sha256=stored.get("series_sha256"),
        earlier_paths=tuple(stored.get("earlier_paths", ())),
    )


_COLLECTIONS = {"tuple": tuple, "set": set, "frozenset": frozenset}


def encode_result(value: Any) -> Any:
    """A command's own result of a case, exact to the bit. A JSON object here has one key, which names the type.

    Unlike all else, it is stored under the names of its classes and fields. So only the same code may read it.
    """
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else {"float": str(value)}
    if isinstance(value, list):
        return list(map(encode_result, value))
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return {"array": [value.dtype.str, value.shape, base64.b64encode(value.tobytes()).decode()]}
    if isinstance(value, bytes):
        return {"bytes": base64.b64encode(value).decode()}
    if isinstance(value, dict):
        kind = "table" if isinstance(value, Table) else "dict"
        return {kind: [encode_result(list(value)), encode_result(list(value.values()))]}
    if names := _field_names(type(value)):
        return {"object": [type(value).__name__, {name: encode_result(getattr(value, name)) for name in names}]}
    if type(value) in _COLLECTIONS.values():
        return {type(value).__name__: encode_result(list(value))}
    raise TypeError(f"a result cannot hold {type(value).__name__}")


def decode_result(stored: Any, result_type: object) -> Any:
    """It builds no class but those that `result_type` and the annotations of its fields name."""
    classes = _classes_within(result_type)

    def decode(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(decode, value))
        if not isinstance(value, dict):
            return value
        ((kind, content),) = value.items()
        if kind == "float":
            return float(content)
        if kind == "array":
            dtype, shape, data = content
            return np.frombuffer(bytearray(base64.b64decode(data)), dtype).reshape(shape)
        if kind == "bytes":
            return base64.b64decode(content)
        if kind in ("dict", "table"):
            return (Table if kind == "table" else dict)(zip(*decode(content), strict=True))
        if kind == "object":
            name, values = content
            return classes[name](**{key: decode(item) for key, item in values.items()})
        return _COLLECTIONS[kind](decode(content))

    return decode(stored)


def _field_names(kind: Any) -> tuple[str, ...]:
    """Of a dataclass or a named tuple. Other types have none."""
    if is_dataclass(kind):
        return tuple(field.name for field in fields(kind) if field.init)
    return tuple(getattr(kind, "_fields", ()))


@cache
def _classes_within(result_type: Any) -> dict[str, Any]:
    classes: dict[str, Any] = {}
    pending = [result_type]
    while pending:
        annotation = pending.pop()
        pending += get_args(annotation)
        kind = get_origin(annotation) or annotation
        if isinstance(kind, type) and _field_names(kind) and kind.__name__ not in classes:
            classes[kind.__name__] = kind
            pending += get_type_hints(kind).values()
    return classes
