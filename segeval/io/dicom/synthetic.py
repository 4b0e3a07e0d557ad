"""Synthetic masks and scans as DICOM. The same arguments give the same bytes.

All files of one `subject` share a study and a frame of reference. A SEG or an RTSTRUCT refers to the series that
`write_scan` writes for the same subject and grid. The grid's rows and columns must be at right angles.
"""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset

from segeval.core.grid import LPS_TO_RAS, Box, Floats, Grid, transform
from segeval.core.mask import Mask
from segeval.core.region import Array, Region
from segeval.labels.names import is_number

_RAS_TO_LPS = np.diag([*LPS_TO_RAS, 1.0])
_DATE, _TIME = "20000101", "000000"


def write_scan(folder: Path, values: Array, grid: Grid, subject: str) -> None:
    """A CT series, a file for each slice, of 16-bit whole numbers indexed slice, row, column."""
    _write_series(folder, values.astype("<i2"), grid, subject, _scan_uid(grid, subject))


def write_mask_series(folder: Path, mask: Mask, subject: str) -> None:
    """A label map. Numbered structures keep their values, and named ones are numbered in their order."""
    values = np.zeros(mask.grid.shape, "<u2")
    for number, (name, region) in enumerate(mask.structures.items(), 1):
        values[region.to_array(mask.grid.box)] = int(name) if is_number(name) else number
    _write_series(folder, values, mask.grid, subject, _mask_uid("series", mask, subject))


def write_seg(path: Path, mask: Mask, subject: str) -> None:
    """A binary SEG without its empty frames. A mask with no structure gets one empty segment, "1"."""
    grid, structures = mask.grid, _structures(mask)
    scan_uid = _scan_uid(grid, subject)
    file = _instance(uid.SegmentationStorage, "SEG", subject, _mask_uid("seg", mask, subject), 1)
    frames = [
        (number, int(plane), region)
        for number, region in enumerate(structures.values(), 1)
        for plane in np.unique(region.first_indices[0])
    ] or [(1, 0, next(iter(structures.values())))]  # the standard demands a frame
    tissue = [_item(CodeValue="85756007", CodingSchemeDesignator="SCT", CodeMeaning="Tissue")]
    dimensions_uid = _uid(file.SOPInstanceUID, "dimensions")
    pixels = [region.to_array(Box.of_shape((1, *grid.shape[1:]), (plane, 0, 0))) for _, plane, region in frames]
    file.update(_pixel_format(grid, bits=1, signed=False))
    file.update(
        _item(
            ImageType=["DERIVED", "PRIMARY"],
            SegmentationType="BINARY",
            ContentLabel="SYNTHETIC",
            ContentDescription="",
            ContentCreatorName="",
            LossyImageCompression="00",
            NumberOfFrames=len(frames),
            ReferencedSeriesSequence=[
                _item(SeriesInstanceUID=scan_uid, ReferencedInstanceSequence=_slices(scan_uid, range(grid.shape[0])))
            ],
            SegmentSequence=[
                _item(
                    SegmentNumber=number,
                    SegmentLabel=name,
                    SegmentAlgorithmType="AUTOMATIC",
                    SegmentAlgorithmName="segeval",
                    SegmentedPropertyCategoryCodeSequence=tissue,
                    SegmentedPropertyTypeCodeSequence=tissue,
                )
                for number, name in enumerate(structures, 1)
            ],
            DimensionOrganizationSequence=[_item(DimensionOrganizationUID=dimensions_uid)],
            DimensionIndexSequence=[
                _item(DimensionOrganizationUID=dimensions_uid, DimensionIndexPointer=tag, FunctionalGroupPointer=group)
                for tag, group in ((0x0062000B, 0x0062000A), (0x00200032, 0x00209113))  # segment, then position
            ],
            SharedFunctionalGroupsSequence=[
                _item(PlaneOrientationSequence=[_orientation(grid)], PixelMeasuresSequence=[_measures(grid)])
            ],
            PerFrameFunctionalGroupsSequence=[
                _item(
                    FrameContentSequence=[_item(DimensionIndexValues=[number, plane + 1])],
                    PlanePositionSequence=[_position(grid, plane)],
                    SegmentIdentificationSequence=[_item(ReferencedSegmentNumber=number)],
                )
                for number, plane, _ in frames
            ],
            PixelData=np.packbits(pixels, bitorder="little").tobytes(),
        )
    )
    _save(file, path)


def write_rtstruct(path: Path, mask: Mask, subject: str, **attributes: str) -> None:
    """Contours along the voxels' edges, so that filling them by voxel centre gives the mask back.

    `attributes` are set in the header, by their keywords.
    """
    grid, structures = mask.grid, _structures(mask)
    scan_uid = _scan_uid(grid, subject)
    file = _instance(uid.RTStructureSetStorage, "RTSTRUCT", subject, _mask_uid("rtstruct", mask, subject), 1)
    scan = _item(SeriesInstanceUID=scan_uid, ContourImageSequence=_slices(scan_uid, range(grid.shape[0])))
    study = _item(
        ReferencedSOPClassUID="1.2.840.10008.3.1.2.3.1",  # how an RTSTRUCT names a study
        ReferencedSOPInstanceUID=file.StudyInstanceUID,
        RTReferencedSeriesSequence=[scan],
    )
    frame_uid = file.FrameOfReferenceUID
    file.update(
        _item(
            StructureSetLabel="SYNTHETIC",
            StructureSetDate=_DATE,
            StructureSetTime=_TIME,
            ReferencedFrameOfReferenceSequence=[
                _item(FrameOfReferenceUID=frame_uid, RTReferencedStudySequence=[study])
            ],
            StructureSetROISequence=[
                _item(ROINumber=n, ROIName=name, ReferencedFrameOfReferenceUID=frame_uid, ROIGenerationAlgorithm="")
                for n, name in enumerate(structures, 1)
            ],
            ROIContourSequence=[
                _item(ReferencedROINumber=n, ContourSequence=_contours(region, grid, scan_uid))
                for n, region in enumerate(structures.values(), 1)
            ],
            RTROIObservationsSequence=[
                _item(ObservationNumber=n, ReferencedROINumber=n, RTROIInterpretedType="", ROIInterpreter="")
                for n in range(1, len(structures) + 1)
            ],
        )
    )
    file.update(_item(**attributes))
    _save(file, path)


def _contours(region: Region, grid: Grid, scan_uid: str) -> list[Dataset]:
    shapes = list(_polygons(region))
    kind = "CLOSEDPLANAR_XOR" if any(polygon.interiors for _, polygon in shapes) else "CLOSED_PLANAR"
    contours = []
    for plane, polygon in shapes:
        for ring in (polygon.exterior, *polygon.interiors):
            columns, rows = shapely.get_coordinates(ring)[:-1].T
            points_mm = transform(_RAS_TO_LPS @ grid.affine, [np.full(len(rows), plane), rows, columns])
            contours.append(
                _item(
                    ContourImageSequence=_slices(scan_uid, [plane]),
                    ContourGeometricType=kind,
                    NumberOfContourPoints=len(rows),
                    ContourData=_decimals(points_mm.T.ravel()),
                )
            )
    return contours


def _polygons(region: Region) -> Iterator[tuple[int, Any]]:
    planes, rows, columns = region.first_indices
    runs = shapely.box(columns - 0.5, rows - 0.5, columns + region.lengths - 0.5, rows + 0.5)
    for plane in np.unique(planes).tolist():
        outline = shapely.normalize(shapely.union_all(runs[planes == plane]).simplify(0))
        yield from ((plane, polygon) for polygon in shapely.get_parts(outline))


def _write_series(folder: Path, values: Array, grid: Grid, subject: str, series_uid: str) -> None:
    for plane, pixels in enumerate(values):
        file = _instance(uid.CTImageStorage, "CT", subject, series_uid, plane + 1)
        for part in (_orientation(grid), _measures(grid), _position(grid, plane)):
            file.update(part)
        file.update(_pixel_format(grid, bits=16, signed=values.dtype.kind == "i"))
        file.ImageType = ["DERIVED", "SECONDARY", "AXIAL"]
        file.RescaleIntercept, file.RescaleSlope, file.PixelData = 0, 1, pixels.tobytes()
        _save(file, folder / f"{plane + 1:04d}.dcm")


def _instance(sop_class: str, modality: str, subject: str, series_uid: str, number: int) -> Dataset:
    file = _item(
        SpecificCharacterSet="ISO_IR 192",
        SOPClassUID=sop_class,
        SOPInstanceUID=_uid(series_uid, str(number)),
        Modality=modality,
        Manufacturer="segeval",
        PatientName="Synthetic^Phantom",
        PatientID=subject[:64],
        PatientBirthDate="",
        PatientSex="",
        StudyInstanceUID=_uid(subject, "study"),
        StudyID="1",
        StudyDate=_DATE,
        StudyTime=_TIME,
        ContentDate=_DATE,
        ContentTime=_TIME,
        AccessionNumber="",
        ReferringPhysicianName="",
        SeriesInstanceUID=series_uid,
        SeriesNumber=1,
        InstanceNumber=number,
        FrameOfReferenceUID=_uid(subject, "frame of reference"),
        PositionReferenceIndicator="",
    )
    file.file_meta = FileMetaDataset()
    # In explicit VR, a contour could hold only 64 kB.
    file.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    return file


def _pixel_format(grid: Grid, *, bits: int, signed: bool) -> Dataset:
    return _item(
        Rows=grid.shape[1],
        Columns=grid.shape[2],
        SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2",
        BitsAllocated=bits,
        BitsStored=bits,
        HighBit=bits - 1,
        PixelRepresentation=int(signed),
    )


def _orientation(grid: Grid) -> Dataset:
    directions = (_RAS_TO_LPS @ grid.affine)[:3, :3] / grid.spacing_mm
    return _item(ImageOrientationPatient=_decimals(directions[:, [2, 1]].T.ravel()))


def _measures(grid: Grid) -> Dataset:
    step_mm, *pixel_mm = _decimals(
        np.array([grid.voxel_ml * 1000 / grid.spacing_mm[1:].prod(), *grid.spacing_mm[1:]])  # across the planes
    )
    return _item(PixelSpacing=pixel_mm, SliceThickness=step_mm, SpacingBetweenSlices=step_mm)


def _position(grid: Grid, plane: int) -> Dataset:
    return _item(ImagePositionPatient=_decimals((_RAS_TO_LPS @ grid.affine @ [plane, 0, 0, 1])[:3]))


def _slices(scan_uid: str, planes: Iterable[int]) -> list[Dataset]:
    return [
        _item(ReferencedSOPClassUID=uid.CTImageStorage, ReferencedSOPInstanceUID=_uid(scan_uid, str(plane + 1)))
        for plane in planes
    ]


def _structures(mask: Mask) -> dict[str, Region]:
    return mask.structures or {"1": Region.union(())}


def _scan_uid(grid: Grid, subject: str) -> uid.UID:
    return _uid(subject, "scan", str(grid))


def _mask_uid(kind: str, mask: Mask, subject: str) -> uid.UID:
    digest = hashlib.sha256()
    for name, region in mask.structures.items():
        digest.update(name.encode() + region.starts.tobytes() + region.stops.tobytes())
    return _uid(subject, kind, str(mask.grid), digest.hexdigest())


def _uid(*words: str) -> uid.UID:
    return uid.generate_uid(entropy_srcs=["\n".join(words)])


def _decimals(numbers: Floats) -> list[str]:
    """DICOM allows a number 16 characters."""
    return [f"{number:.10g}" for number in (numbers.round(10) + 0).tolist()]


def _item(**elements: Any) -> Dataset:
    item = Dataset()
    for keyword, value in elements.items():
        setattr(item, keyword, value)
    return item


def _save(file: Dataset, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    file.save_as(path, enforce_file_format=True)
