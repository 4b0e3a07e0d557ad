"""All protocols, by their names for --protocol."""

from segeval.metrics.protocols import Protocol
from segeval.metrics.protocols.brats import brats
from segeval.metrics.protocols.lesion_challenges import atlas, autopet, isles2022, isles2024, wmh2017, wmh_labels
from segeval.metrics.protocols.picai import picai
from segeval.metrics.protocols.tools import nnunet, nnunet_labels, panoptica

_NO_CREDIT = {"dice": 0, "lesion_f1": 0}

PROTOCOLS = {
    "brats2023-gli": brats("GLI", dilations=3, least_mm3=50),
    "brats2023-ssa": brats("SSA", dilations=3, least_mm3=50),
    "brats2023-ped": brats("PED", dilations=3, least_mm3=50),
    "brats2023-men": brats("MEN", dilations=1, least_mm3=50),
    "brats2023-met": brats("MET", dilations=1, least_mm3=2),
    "isles2022": Protocol(
        "ISLES 2022: 26-connected lesions, detected by any overlap. Two empty masks score 1.",
        isles2022,
        worst=_NO_CREDIT,
    ),
    "isles2024": Protocol(
        "ISLES 2024: 26-connected lesions, matched greedily at IoU >= 0.2. Two empty masks score 1.",
        isles2024,
        worst=_NO_CREDIT,
    ),
    "atlas": Protocol(
        "ATLAS v2: 6-connected lesions, detected by any overlap; volumes in voxels. Two empty masks score 1.",
        atlas,
        worst=_NO_CREDIT,
    ),
    "wmh2017": Protocol(
        "WMH 2017: reference value 2 is erased from the prediction; HD95 between in-slice contours, undefined for "
        "an empty mask; lesion F1 from the shares of each mask's 26-connected lesions that touch the other.",
        wmh2017,
        wmh_labels,
        _NO_CREDIT,
    ),
    "autopet": Protocol(
        "autoPET III: 18-connected lesions, cleared by any overlap. Lesion-free images count only for the "
        "false-positive volume.",
        autopet,
    ),
    "picai": Protocol(
        "PI-CAI: 26-connected candidates, matched one to one at IoU >= 0.1. The score is the mean of case-level "
        "AUROC and lesion-level average precision.",
        picai,
        worst={"lesioned": 0},
    ),
    "panoptica": Protocol(
        "panoptica's defaults: components of each value, matched greedily at IoU >= 0.5; lesion_f1 is its RQ. "
        "Two empty masks are left out.",
        panoptica,
        worst={**_NO_CREDIT, "sq": 0, "pq": 0, "sq_dsc": 0, "pq_dsc": 0},
    ),
    "nnunet": Protocol(
        "nnU-Net v2: voxel overlap for each label or region. Two empty masks are left out, while a lesion-free "
        "image with any prediction counts as 0.",
        nnunet,
        nnunet_labels,
        {"dice": 0, "iou": 0},
    ),
}
