"""A phantom's files, in the format that was asked for."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

from segeval.masks.grid import Grid
from segeval.masks.mask import Mask
from segeval.masks.region import regions_by_value
from segeval.masks.runs import Runs
from segeval.studies.writing import WRITABLE, mask_bytes


def case_files(case: str, masks: Mapping[str, Runs], grid: Grid, format_name: str) -> dict[str, bytes]:
    """By name, from the voxels for each folder."""
    if format_name in WRITABLE:
        return {f"{role}/{case}.{format_name}": mask_bytes(runs, grid, format_name) for role, runs in masks.items()}
    from segeval.studies import dicom_writing

    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)
        for role, runs in masks.items():
            mask = Mask(role, grid, {str(value): region for value, region in regions_by_value(runs).items()})
            if format_name == "dicom":
                dicom_writing.write_mask_series(root / role / case, mask, case)
            elif format_name == "seg":
                dicom_writing.write_seg(root / role / f"{case}.dcm", mask, case)
            else:
                dicom_writing.write_rtstruct(root / role / f"{case}.dcm", mask, case)
        if format_name != "dicom":  # the scan that they refer to
            dicom_writing.write_scan(root / "images" / case, 100 * (masks["ref"].to_array(grid.box) > 0), grid, case)
        files = sorted(path for path in root.rglob("*") if path.is_file())
        return {path.relative_to(root).as_posix(): path.read_bytes() for path in files}
