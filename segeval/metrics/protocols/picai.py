"""PI-CAI's matching of lesion candidates. Its scores exist only for a cohort."""

import math
from functools import reduce

import numpy as np

from segeval.core.mask import ProbabilityMap
from segeval.core.morphology import components
from segeval.core.region import Region, Runs
from segeval.labels.spec import Label
from segeval.metrics.aligned import AlignedCase
from segeval.metrics.lesions import Lesions, best_matches
from segeval.metrics.probabilities import average_precision, placements
from segeval.metrics.protocols import Misfit, Protocol, Values, detection_counts
from segeval.metrics.registry import Better

_LEAST_IOU = 0.1


def picai(case: AlignedCase, label: Label) -> Values:
    _check_detection_map(case, label)
    masks = case.select(label)
    lesions = Lesions(components(masks.ref), components(masks.pred), best_matches(_LEAST_IOU, bonus=1))
    field = masks.pred_field
    if field is not None and case.pred.threshold is None and case.alignment.kind == "resampled":
        # Interpolation would lower a thin candidate's confidence.
        field = case.alignment.nearest_field(
            reduce(ProbabilityMap.maximum, (case.pred.probability_maps[name] for name in label.pred))
        )
    confidences = np.ones(len(lesions.pred_voxels)) if field is None else lesions.confidences(field)[1]
    # A candidate that overlaps a lesion enough, but lost it to another, is neither right nor wrong.
    false = np.bincount(lesions.link_pred, lesions.link_iou >= _LEAST_IOU, len(confidences)) == 0
    hits, false_hits = confidences[lesions.link_pred[lesions.matches]].tolist(), confidences[false].tolist()
    return {
        "lesioned": int(bool(masks.ref)),
        "confidence": float(confidences.max(initial=0)),
        **detection_counts((len(hits), len(false_hits), lesions.counts[2])),
        "ignored_candidates": len(confidences) - len(hits) - len(false_hits),
        "tp_confidences": hits,
        "fp_confidences": false_hits,
    }


def _check_detection_map(case: AlignedCase, label: Label) -> None:
    """Unless a threshold says where its candidates end, a map needs one value for each."""
    for field in (case.pred.probability_maps[name] for name in label.pred if name in case.pred.probability_maps):
        if not case.pred.threshold:
            runs = Runs.from_array(field.values)
            if runs and (
                runs.values.min() < 0 or len(np.unique(runs.values)) > components(Region.of(runs)).values.max()
            ):
                raise Misfit(
                    "a detection map has one positive confidence for each lesion, but these maps hold raw scores",
                    "Extract the candidates first. Or pass --threshold T, to use each component above T",
                )


def _totals(cases: list[Values]) -> Values:
    hits = [confidence for case in cases for confidence in case.get("tp_confidences", ())]
    false = [confidence for case in cases for confidence in case.get("fp_confidences", ())]
    missed = sum(case["lesion_fn"] or 0 for case in cases)
    precision = average_precision([True] * len(hits) + [False] * len(false), hits + false, len(hits) + missed)
    # The worst result for a benign case is the highest confidence.
    confidences = np.array([math.inf if case["confidence"] is None else case["confidence"] for case in cases], float)
    lesioned = np.array([case["lesioned"] for case in cases], bool)
    auroc = float(placements(lesioned, confidences)[lesioned].mean()) if 0 < lesioned.sum() < len(cases) else None
    return {
        "score": None if auroc is None or precision is None else (auroc + precision) / 2,
        "auroc": auroc,
        "average_precision": precision,
        **detection_counts((len(hits), len(false), missed)),
    }


PROTOCOLS = [
    Protocol(
        name="picai",
        definition="PI-CAI: 26-connected candidates, matched one to one at IoU >= 0.1. The score is the mean of "
        "case-level AUROC and lesion-level average precision.",
        score=picai,
        ranked={"score": Better.HIGHER},
        implies_binary=True,  # its references hold grades, and its predictions confidences
        detection_maps=True,
        worst={"lesioned": 0},
        totals=_totals,
    )
]
